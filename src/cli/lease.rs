//! The `lease` command.

use std::process::ExitCode;

use super::{Failure, Global};

#[derive(clap::Args)]
pub(super) struct Args {}

pub(super) fn run(global: &Global, _args: Args) -> Result<ExitCode, Failure> {
    global.config()?;
    Err(Failure::usage("this build has no `lease`"))
}
