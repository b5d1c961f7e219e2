//! The `hold` command: one command writes one file, under a lease.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode, ExitStatus};

use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use super::lease::{describe_recovery, located};
use super::{Failure, Global};
use crate::lease::{Client, ErrorKind, File, State};
use crate::report::Plain;

const PASSED_ON: [i32; 6] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];

#[derive(clap::Args)]
pub(super) struct Args {
    /// Where the file is published
    target: PathBuf,
    /// Replace an existing file
    #[arg(long)]
    overwrite: bool,
    /// If an earlier writer left a checkpoint, start the command with those bytes in the file
    #[arg(long)]
    resume: bool,
    /// The command, which writes to $LAKESWEEP_FILE
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

pub(super) fn run(global: &Global, args: Args) -> Result<ExitCode, Failure> {
    let (client, target) = (Client::direct(&global.config()?)?, located(&args.target));
    let mut file = match client.open(&target, args.overwrite.into()) {
        Err(error) if args.resume && error.kind() == ErrorKind::Resumable => {
            client.resume(&target)?
        }
        opened => opened?,
    };
    // A file that was closed is complete, and only its commit is missing.
    let code = match file.status().state {
        State::Pending => 0,
        _ => match attend(&mut command(global, &args.command, &file)) {
            Ok(status) => status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1),
            Err(cause) => {
                complain(&format!("error: cannot run {}: {cause}", args.command[0].display()));
                if cause.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
            }
        },
    };
    if code != 0 {
        give_up(global, file, true);
        return Ok(ExitCode::from(code as u8));
    }
    match file.commit_over(args.overwrite.into()) {
        Ok(_) => global.print(file.status(), String::new),
        Err(error) => {
            if matches!(error.kind(), ErrorKind::Exists | ErrorKind::Lost) {
                give_up(global, file, false);
            }
            return Err(error.into());
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// The command, with what it needs to call `lakesweep lease checkpoint` from any folder.
fn command(global: &Global, words: &[OsString], file: &File) -> Command {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    command.env("LAKESWEEP_FILE", &file.status().file).env("LAKESWEEP_HOLDER", file.holder());
    if let Some(config) = global.config_file() {
        command.env("LAKESWEEP_CONFIG", std::path::absolute(config).unwrap_or(config.into()));
    }
    if let Some(catalog) = &global.catalog {
        let is_url = catalog.contains("://");
        command.env(
            "LAKESWEEP_CATALOG",
            if is_url { catalog.into() } else { located(catalog.as_ref()) },
        );
    }
    command
}

/// Runs the command to its end, and passes signals on to it.
fn attend(command: &mut Command) -> io::Result<ExitStatus> {
    // A handler would undo `nohup` for the command too.
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    let heeded =
        PASSED_ON.into_iter().filter(|signal| ignored.unwrap_or(0) >> (signal - 1) & 1 == 0);
    let mut signals = SignalsInfo::<WithRawSiginfo>::new(heeded.chain([SIGCHLD]))?;
    let mut child = command.spawn()?;
    loop {
        // Only this reaps the child, so its id cannot have passed to another process.
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        for info in signals.wait() {
            // The terminal sends Ctrl-C to the command itself, which must not get it twice.
            let is_from_keyboard = info.si_code > 0 && [SIGINT, SIGQUIT].contains(&info.si_signo);
            if let Some(signal) = Signal::from_named_raw(info.si_signo)
                && info.si_signo != SIGCHLD
                && !is_from_keyboard
            {
                let _ = kill_process(Pid::from_child(&child), signal);
            }
        }
    }
}

fn give_up(global: &Global, file: File, is_the_result: bool) {
    let document = match file.abort() {
        Ok(recovery) => {
            let _ = write!(io::stderr(), "not published: {}", describe_recovery(&recovery));
            serde_json::json!(recovery)
        }
        Err(error) => {
            complain(&format!("not quarantined: {error}"));
            serde_json::json!(error)
        }
    };
    if is_the_result {
        global.print(&document, String::new);
    }
}

fn complain(message: &str) {
    let _ = writeln!(io::stderr(), "{}", Plain(message));
}
