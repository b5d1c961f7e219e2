//! The `hold` command: runs a command that writes one file, under a lease.

mod child;
mod guard;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use self::guard::OverwriteGuard;
use super::lease::recovery_detail;
use super::{Failure, Global};
use crate::config::Database;
use crate::lease::{Client, ErrorKind, File, State};
use crate::report::Plain;
use crate::storage::resolve_folder;

#[derive(clap::Args)]
pub(super) struct HoldArgs {
    /// Where the file is published
    target: PathBuf,
    /// Replace an existing file, and keep its permissions
    #[arg(long)]
    overwrite: bool,
    /// If an earlier writer left a checkpoint, start the command with those bytes in the file
    #[arg(long)]
    resume: bool,
    /// The command, which writes to $LAKESWEEP_FILE
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

pub(super) fn run(global: &Global, args: HoldArgs) -> Result<ExitCode, Failure> {
    let client = Client::direct(&global.config()?)?;
    let target = resolve_folder(&args.target);
    let mut file = match client.open(&target, args.overwrite.into()) {
        Err(error) if args.resume && error.kind() == ErrorKind::Resumable => {
            client.resume(&target)?
        }
        opened => opened?,
    };
    // A resumed file that had been closed is complete, and only needs its commit.
    if file.status().state != State::Pending {
        let guard = OverwriteGuard::before_command(&target, &file.status().file);
        if let Err(error) = child::run(&mut build_command(global, &args.command, &file)) {
            global.print(&abort(file, &error.to_string()), String::new)?;
            return Ok(error.exit_code());
        }
        if let Some(reason) = guard.reason_not_to_publish() {
            abort(file, reason);
            return Err(Failure::refused(format!(
                "{} is left as it is, because {reason}; the command must write to \
                 \"$LAKESWEEP_FILE\", and nothing to the target",
                target.display()
            )));
        }
    }
    if let Err(error) = file.commit_over(args.overwrite.into()) {
        if matches!(error.kind(), ErrorKind::Exists | ErrorKind::Lost) {
            abort(file, "the commit was refused");
        }
        return Err(error.into());
    }
    global.print(file.status(), String::new)?;
    Ok(ExitCode::SUCCESS)
}

/// The user's command. Its environment lets it call `lakesweep lease checkpoint` from any folder.
fn build_command(global: &Global, words: &[OsString], file: &File) -> Command {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    command.env("LAKESWEEP_FILE", &file.status().file).env("LAKESWEEP_HOLDER", file.holder());
    if let Some(config) = global.config_file() {
        command.env("LAKESWEEP_CONFIG", std::path::absolute(config).unwrap_or(config.into()));
    }
    if let Some(catalog) = &global.catalog {
        match catalog.parse() {
            Ok(Database::Sqlite(path)) => command.env("LAKESWEEP_CATALOG", resolve_folder(&path)),
            _ => command.env("LAKESWEEP_CATALOG", catalog),
        };
    }
    command
}

/// Quarantines the file, and says why on stderr. Returns the document to print with `--json`.
fn abort(file: File, reason: &str) -> serde_json::Value {
    let target = file.status().target.to_string_lossy().into_owned();
    let (detail, document) = match file.abort() {
        Ok(recovery) => (recovery_detail(&recovery), serde_json::json!(recovery)),
        Err(error) => (
            format!("  not quarantined: {}\n", Plain(&error.to_string())),
            serde_json::json!(error),
        ),
    };
    let _ = write!(io::stderr(), "not published: {}: {}\n{detail}", Plain(&target), Plain(reason));
    document
}
