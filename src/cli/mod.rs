//! The command line: arguments in, reports and exit codes out.

mod archive;
mod args;
mod commands;
mod discover;
mod hold;
mod lease;
mod list;
mod render;
mod serve;
mod settings;
mod status;
mod suggest;
mod target_flags;
mod terminal;
mod undo;

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

pub(crate) use args::Global;
use args::{Cli, Command};
use clap::Parser;
use serde::Serialize;

use crate::report::{Plain, Status};
use crate::{catalog, sweep};

/// Runs the command that the process was started with.
pub fn main() -> ExitCode {
    let Cli { command, global } = Cli::parse();
    terminal::start_logging(matches!(command, Command::Serve(_)), global.verbose);
    let result = match command {
        Command::Init => commands::init(&global),
        Command::Plan { args, list: false } => commands::plan(&global, &args),
        Command::Plan { args, list: true } => list::run(&global, &args),
        Command::Discover(args) => discover::run(&global, args),
        Command::Suggest(args) => suggest::run(&global, &args),
        Command::Sweep { dry_run: true, .. } => Err(Failure::usage(
            "there is no --dry-run; `lakesweep plan` shows what a sweep would do, and writes nothing",
        )),
        Command::Sweep { args, compact, .. } => commands::sweep(&global, &args, compact),
        Command::Serve(args) => serve::run(&global, args),
        Command::Status(args) => status::run(&global, args),
        Command::Runs { run: Some(run), .. } => commands::one_run(&global, run),
        Command::Runs { run: None, limit } => commands::runs(&global, limit),
        Command::Explain { subject, targets } => commands::explain(&global, &targets, &subject),
        Command::Undo(args) => undo::run(&global, args),
        Command::Archive(args) => archive::run(&global, args),
        Command::Check(targets) => commands::check(&global, &targets),
        Command::Lease(args) => lease::run(&global, args),
        Command::Hold(args) => hold::run(&global, args),
        Command::Generate { folder } => commands::generate(&folder),
    };
    result.unwrap_or_else(|Failure { code, message }| {
        let _ = writeln!(io::stderr(), "error: {}", Plain(&message));
        // The failure is on stderr and in the exit code already.
        let _ = global.print(&serde_json::json!({ "error": message }), String::new);
        code.into()
    })
}

/// Why a command could not do its work.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Failure {
    code: u8,
    message: String,
}

impl Failure {
    pub const FAILED: u8 = 1;
    pub const USAGE: u8 = 2;
    pub const REFUSED: u8 = 3;

    pub fn failed(message: impl Display) -> Self {
        Self { code: Self::FAILED, message: message.to_string() }
    }

    pub fn usage(message: impl Display) -> Self {
        Self { code: Self::USAGE, message: message.to_string() }
    }

    pub fn refused(message: impl Display) -> Self {
        Self { code: Self::REFUSED, message: message.to_string() }
    }
}

impl From<catalog::Error> for Failure {
    fn from(error: catalog::Error) -> Self {
        match error {
            catalog::Error::RunInProgress { .. } | catalog::Error::Swept { .. } => {
                Self::refused(error)
            }
            _ => Self::failed(error),
        }
    }
}

impl From<sweep::Error> for Failure {
    fn from(error: sweep::Error) -> Self {
        match error {
            sweep::Error::Catalog(error) => error.into(),
            sweep::Error::NoGrace | sweep::Error::SeveralGuards(_) => Self::usage(error),
        }
    }
}

impl From<sweep::NoSuchTarget> for Failure {
    fn from(error: sweep::NoSuchTarget) -> Self {
        Self::usage(error)
    }
}

fn exit_code(status: Status) -> ExitCode {
    match status {
        Status::Done => ExitCode::SUCCESS,
        Status::Refused => Failure::REFUSED.into(),
        Status::Failed | Status::Interrupted | Status::Running => Failure::FAILED.into(),
    }
}

impl Global {
    /// Prints a command's result: `value` with `--json`, and otherwise the text for people.
    pub fn print(
        &self,
        value: &impl Serialize,
        text: impl FnOnce() -> String,
    ) -> Result<(), Failure> {
        let mut stdout = io::BufWriter::new(io::stdout().lock());
        let written = match self.json {
            true => serde_json::to_writer_pretty(&mut stdout, value)
                .map_err(io::Error::from)
                .and_then(|()| writeln!(stdout)),
            false => stdout.write_all(text().as_bytes()),
        };
        match written.and_then(|()| stdout.flush()) {
            // A reader such as `head` closes the pipe once it has all that it wants.
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                Err(Failure::failed(format!("cannot write the output: {error}")))
            }
            _ => Ok(()),
        }
    }
}
