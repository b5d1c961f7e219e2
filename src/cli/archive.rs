//! The `archive` command: shows and exports the deleted rows that `undo` can bring back.

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use bytesize::ByteSize;
use indicatif::HumanCount;
use serde::Serialize;
use serde_json::json;

use super::stdout::{Pipe, check_write};
use super::which_run::WhichRun;
use super::{Failure, Global, render};
use crate::catalog::Catalog;
use crate::catalog::archive::{ArchivedRun, BatchFilter};
use crate::report::RunId;
use crate::time::Timestamp;
use crate::{rows, sweep};

#[derive(clap::Args)]
pub(super) struct ArchiveArgs {
    /// Only this run's rows: a run's number, or `last` for the newest run that has any
    run: Option<WhichRun>,
    /// Only the targets with this name, which may be a glob; repeat it for several
    #[arg(long, value_name = "NAME")]
    only: Vec<String>,
    /// Print the rows themselves, as one JSON object on each line
    #[arg(long)]
    export: bool,
}

/// What one run archived of one target.
#[derive(Serialize)]
struct ArchiveLine<'a> {
    run: RunId,
    started_at: Timestamp,
    target: &'a str,
    rows: u64,
    bytes: u64,
    purged_after: Timestamp,
}

pub(super) fn run(global: &Global, args: ArchiveArgs) -> Result<ExitCode, Failure> {
    let config = global.config()?;
    let mut catalog = Catalog::open_read_only(&config.catalog)?;
    let selected = select(catalog.archived_runs()?, &args)?;
    if args.export {
        return export(&mut catalog, &selected);
    }
    let lines = selected.iter().map(|archived| ArchiveLine {
        run: archived.run,
        started_at: archived.started_at,
        target: &archived.target,
        rows: archived.amount.count,
        bytes: archived.amount.bytes,
        purged_after: rows::purge_time(&config, archived),
    });
    let lines: Vec<_> = lines.collect();
    global.print(&json!({ "archive": lines }), || table(&lines))?;
    Ok(ExitCode::SUCCESS)
}

fn select(mut archived: Vec<ArchivedRun>, args: &ArchiveArgs) -> Result<Vec<ArchivedRun>, Failure> {
    if !args.only.is_empty() && !archived.is_empty() {
        let mut known: Vec<_> = archived.iter().map(|run| run.target.clone()).collect();
        known.sort();
        known.dedup();
        let names = sweep::matching_names(&known, &args.only)?;
        archived.retain(|run| names.contains(&run.target));
    }
    let Some(WhichRun(number)) = args.run else { return Ok(archived) };
    let number = number.or(archived.first().map(|newest| newest.run));
    archived.retain(|run| Some(run.run) == number);
    if archived.is_empty() {
        return Err(Failure::failed(
            "the archive has no rows of that run; see `lakesweep archive`",
        ));
    }
    Ok(archived)
}

fn table(lines: &[ArchiveLine<'_>]) -> String {
    if lines.is_empty() {
        return "The archive holds no rows.\n".into();
    }
    let rows = lines.iter().map(|line| {
        [
            line.run.to_string(),
            line.started_at.to_string(),
            line.target.into(),
            HumanCount(line.rows).to_string(),
            ByteSize(line.bytes).to_string(),
            line.purged_after.to_string(),
        ]
    });
    render::table([">RUN", "STARTED", "TARGET", ">ROWS", ">SIZE", "PURGED AFTER"], rows)
}

/// Streams the rows, holding one batch in memory at a time.
fn export(catalog: &mut Catalog, selected: &[ArchivedRun]) -> Result<ExitCode, Failure> {
    let mut stdout = BufWriter::new(io::stdout().lock());
    for ArchivedRun { run, target, .. } in selected {
        let filter = BatchFilter { run: Some(*run), target: Some(target), label: None };
        for batch in catalog.archived_batches(filter)?.iter().rev() {
            let parts = catalog.archived_rows(batch.id)?;
            let written = parts.iter().flat_map(|part| part.exported(*run)).try_for_each(|row| {
                serde_json::to_writer(&mut stdout, &row)?;
                writeln!(stdout)
            });
            if check_write(written.and_then(|()| stdout.flush()))? == Pipe::Closed {
                return Ok(ExitCode::SUCCESS);
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}
