//! The command line: arguments in, reports and exit codes out.

mod archive;
mod args;
mod commands;
mod discover;
mod failure;
mod global;
mod hold;
mod lease;
mod list;
mod render;
mod serve;
mod settings;
mod status;
mod stdout;
mod suggest;
mod target_flags;
mod terminal;
mod undo;
mod which_run;

use std::io::{self, Write};
use std::process::ExitCode;

use args::{Cli, Command};
use clap::Parser;
pub(crate) use failure::Failure;
use failure::exit_code;
pub(crate) use global::Global;

use crate::report::Plain;

/// Runs the command that the process was started with.
pub fn main() -> ExitCode {
    let Cli { command, global } = Cli::parse();
    terminal::start_logging(matches!(command, Command::Serve(_)), global.verbose);
    let result = match command {
        Command::Init { force } => commands::init(&global, force),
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
