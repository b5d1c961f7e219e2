//! `lakesweep plan --list`.

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;
use std::sync::{Mutex, PoisonError};

use super::args::SweepArgs;
use super::stdout::check_write;
use super::{Failure, Global, exit_code, render};
use crate::catalog::Catalog;
use crate::report::Plain;
use crate::sweep::{Control, Options};
use crate::sync::lock;

/// The list has stdout to itself, so that it can be piped.
pub(super) fn run(global: &Global, args: &SweepArgs) -> Result<ExitCode, Failure> {
    let settings = global.settings(&args.targets)?;
    let (config, selection) = (&settings.config, settings.selection()?);
    if global.json {
        return Err(Failure::usage("--list prints lines, so it cannot be used with --json"));
    }
    if config.catalog.tables.is_empty() {
        return Err(Failure::usage("--list is for [[catalog.tables]], and the config has none"));
    }
    // After the first failure, nothing more is written.
    let output = Mutex::new(io::Result::Ok(BufWriter::new(io::stdout())));
    let list = |table: &str, key: &str| {
        let mut output = lock(&output);
        if let Ok(stdout) = &mut *output
            && let Err(error) = writeln!(stdout, "{}\t{}", Plain(table), Plain(key))
        {
            *output = Err(error);
        }
    };
    let options = Options { force: args.force, validate: args.validate, ..Options::default() };
    let control = Control { list: Some(&list), ..Control::default() };
    let report =
        selection.plan(&mut Catalog::open_read_only(&config.catalog)?, options, control)?;

    let output = output.into_inner().unwrap_or_else(PoisonError::into_inner);
    check_write(output.and_then(|mut stdout| stdout.flush()))?;
    let _ = write!(io::stderr(), "{}", render::report(&report, global.verbose));
    Ok(exit_code(report.status))
}
