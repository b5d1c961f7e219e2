//! The `undo` command, and the hint that leads to it.

use std::process::ExitCode;

use serde_json::json;

use super::args::{TargetFlags, UndoArgs};
use super::which_run::WhichRun;
use super::{Failure, Global, exit_code, render};
use crate::catalog::{Catalog, RunRecord};
use crate::config::{Config, Database};
use crate::files::UndoFiles;
use crate::report::{Outcome, Pass, Plain, Report, RunId, Status, shell_flag};
use crate::run::RunKey;
use crate::storage::{Address, FolderGlob};
use crate::sweep::{self, Selection, UndoFailure, UndoRequest, Undone};

pub(super) fn run(global: &Global, args: UndoArgs) -> Result<ExitCode, Failure> {
    let UndoArgs { run: WhichRun(run), started, targets } = args;
    let folder = targets.folder();
    let config = if folder.is_some() { global.named_config()? } else { global.config()? };
    let (remembered, record) = read_history(&config, run);

    let other_folders = match folder.cloned() {
        Some(mut folder) => {
            folder.make_absolute(&std::env::current_dir().map_err(Failure::failed)?);
            folder.set_access(&config.object_access);
            folders_meant(folder, &targets)?.into_iter().map(UndoFiles::in_folder).collect()
        }
        None if targets.only.is_empty() => remembered,
        None => Vec::new(),
    };
    let knows_a_folder = config.has_file() || !other_folders.is_empty();
    let request = UndoRequest {
        run,
        started_at: started,
        started_at_in_history: record.as_ref().map(|record| record.started_at),

        other_folders,
    };
    // A flag that names a folder selects that folder, and none of the targets in a config.
    let selection =
        folder.is_none().then(|| Selection::only(&config, &targets.only)).transpose()?;
    let Undone { run, passes } =
        sweep::undo(selection.as_ref(), request).map_err(|why| match why {
            UndoFailure::Unsearched(error) => Failure::failed(error),
            UndoFailure::Ambiguous(choices) => Failure::refused(ambiguous(&choices)),
            UndoFailure::NothingLeft => Failure::failed(nothing_left(run, record, knows_a_folder)),
        })?;

    let status = Status::after(&passes);
    let document = json!({ "run": run, "status": status, "passes": passes });
    global.print(&document, || render::undone(run, &passes, global.verbose))?;
    Ok(exit_code(status))
}

/// The folder that a flag names or, if `--flink-output` is a glob, the matches that `--only` selects.
fn folders_meant(folder: Address, flags: &TargetFlags) -> Result<Vec<Address>, Failure> {
    let glob = flags.flink_output.as_ref().and_then(|_| FolderGlob::resolve(&folder));
    let Some(glob) = glob else { return Ok(vec![folder]) };
    let found = glob.matches();
    if let Some(error) = found.errors.first() {
        return Err(Failure::failed(error));
    } else if found.folders.is_empty() {
        return Err(Failure::failed(format!("no folder matches {folder}")));
    }
    let mut folders: Vec<_> = found.folders.iter().map(|path| glob.base.join(path)).collect();
    if !flags.only.is_empty() {
        let names: Vec<_> = folders.iter().map(ToString::to_string).collect();
        let selected = sweep::matching_names(&names, &flags.only)?;
        folders.retain(|folder| selected.contains(&folder.to_string()));
    }
    Ok(folders)
}

/// The folders in which the history's runs put files away, and its record of `run`.
fn read_history(config: &Config, run: Option<RunId>) -> (Vec<UndoFiles>, Option<RunRecord>) {
    let history = Catalog::open_read_only(&config.catalog).and_then(|mut catalog| {
        let record = run.map(|run| catalog.run(run)).transpose()?.flatten();
        Ok((catalog.quarantine_places()?, record))
    });
    // A quarantine is its own record, so a catalog that is lost must not stand in the way.
    let (places, record) = history.unwrap_or_default();
    let mut folders: Vec<Address> = places.iter().filter_map(|place| place.parse().ok()).collect();
    folders.iter_mut().for_each(|folder| folder.set_access(&config.object_access));
    (folders.into_iter().map(UndoFiles::remembered).collect(), record)
}

fn ambiguous(choices: &[RunKey]) -> String {
    let flags: Vec<_> =
        choices.iter().map(|key| format!("`--started {}`", key.started_at.precise())).collect();
    format!(
        "the number {} is also that of a run of another catalog, so nothing was put back; say which \
         run you mean by adding {}",
        choices[0].id,
        flags.join(" or ")
    )
}

fn nothing_left(run: Option<RunId>, record: Option<RunRecord>, knows_a_folder: bool) -> String {
    match (run, record) {
        (Some(run), Some(record)) if record.rows_deleted > 0 => format!(
            "nothing of run {run} is left; it was put back already, or purged after \
             `quarantine.keep`, or its rows were deleted with `quarantine.rows = false`; \
             `lakesweep archive` shows which rows are left"
        ),
        (Some(run), Some(record)) if record.files_moved == 0 && record.finished_at.is_some() => {
            format!("run {run} moved no file and deleted no row")
        }
        _ if !knows_a_folder => {
            "no folder is known to search for quarantined files; give the --config, --catalog or \
                                 --flink-output that the sweep had"
                .into()
        }
        (Some(run), Some(_)) => format!(
            "no file of run {run} is left in quarantine; they were put back already, or purged \
             after `quarantine.keep`"
        ),
        (Some(run), None) => {
            format!("there is no run {run} in the history or the quarantine; see `lakesweep runs`")
        }
        (None, _) => {
            "there is nothing to undo: no file is in quarantine, and no row is in the archive"
                .into()
        }
    }
}

/// The command that undoes a run, if it can be undone. Every catalog has a run of this number, so the
/// command repeats the flags that chose the catalog, and gives the time at which the run began.
pub(super) fn hint(global: &Global, targets: &TargetFlags, report: &Report) -> String {
    let moved = report.passes.iter().any(|pass| pass.total(Outcome::Quarantined).count > 0);
    let archived =
        report.passes.iter().any(|pass| pass.measures.contains_key(Pass::NEWLY_ARCHIVED_BYTES));
    let what = match (moved, archived) {
        (true, true) => "files and rows",
        (true, false) => "files",
        (false, true) => "rows",
        (false, false) => return String::new(),
    };
    let Some(run) = report.run else { return String::new() };
    let catalog = global.catalog.clone().filter(|catalog| !may_hold_password(catalog));
    let reminder = if catalog == global.catalog { "" } else { ", with the same --catalog," };
    let flags = [
        ("config", global.config.as_ref().map(|path| path.to_string_lossy().into())),
        ("catalog", catalog),
        ("flink-output", targets.flink_output.as_ref().map(ToString::to_string)),
        ("flink-checkpoints", targets.flink_checkpoints.as_ref().map(ToString::to_string)),
        ("started", Some(report.started_at.precise())),
    ];
    let given = flags.iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
    let flags: String =
        given.map(|(name, value)| format!(" {}", shell_flag(name, value))).collect();
    format!("`lakesweep undo {run}{}`{reminder} puts the {what} back.\n", Plain(&flags))
}

fn may_hold_password(catalog: &str) -> bool {
    catalog.parse::<Database>().map_or(true, |database| database.holds_secret())
}
