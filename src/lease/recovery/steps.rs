//! The part of a recovery round that works on disk. No transaction is open meanwhile.

use std::collections::HashMap;
use std::fs::File;
use std::io;

use super::claims::RecoveryTask;
use crate::config::Config;
use crate::lease::disk::{self, TargetFiles};
use crate::lease::path::LeasePath;
use crate::lease::rules::{self, RecoveryStep, StepOutcome};
use crate::storage::Batch;
use crate::storage::if_present;

/// Copies are synced in parallel, because a file system commits syncs that arrive together as one.
const SYNC_THREADS: usize = 16;

pub(super) struct StepResult {
    pub outcome: StepOutcome,
    /// `None` if the target is no longer a valid path under this config.
    pub path: Option<LeasePath>,
    /// The copy that the step made, until it has been synced.
    unsynced_copy: Option<File>,
}

/// Takes a task's step. Its effects are durable only after [`sync_all`].
pub(super) fn take(
    task: &RecoveryTask,
    config: &Config,
    batch: Batch,
    should_continue: &mut dyn FnMut() -> bool,
) -> StepResult {
    let path = match LeasePath::new(config, task.file.target.as_ref()) {
        Ok(path) => path,
        Err(error) => {
            let outcome = rules::outcome_without_path(&task.file, &error);
            return StepResult { outcome, path: None, unsynced_copy: None };
        }
    };
    let (outcome, unsynced_copy) = match try_step(task, &path, batch, should_continue) {
        Ok(taken) => taken,
        Err(cause) => (failed(path.io_error("recover", cause)), None),
    };
    StepResult { outcome, path: Some(path), unsynced_copy }
}

/// Returns the outcome, and the copy if the step made one.
fn try_step(
    task: &RecoveryTask,
    path: &LeasePath,
    batch: Batch,
    should_continue: &mut dyn FnMut() -> bool,
) -> io::Result<(StepOutcome, Option<File>)> {
    let file = &task.file;
    let Some(files) = if_present(TargetFiles::open(path))? else {
        return Ok((disk::reject_gone_if_unmounted(StepOutcome::Gone, path, file)?, None));
    };
    let quarantine = |generation| files.quarantine(&path.temporary_name(generation), batch);
    if let Some(copy) = &task.abandoned_copy {
        files.remove_temporary(copy)?;
    }
    // This is done for every step, because a file can be discarded while it still has an original.
    if let Some(original) = &file.original {
        quarantine(original)?;
    }
    let outcome = match (task.step, files.expected_outcome(file, task.step)?) {
        (RecoveryStep::Publish, _) => files.publish(file)?,
        (RecoveryStep::Copy { length }, StepOutcome::Copied) => {
            let to = file.copy.as_ref().expect("claiming a copy gives it a generation");
            let copy = files.copy_prefix(&file.generation, to, length, should_continue)?;
            return Ok((StepOutcome::Copied, Some(copy)));
        }
        (_, outcome @ (StepOutcome::Discarded { .. } | StepOutcome::Damaged { .. })) => {
            quarantine(&file.generation)?.map_or(StepOutcome::Gone, |_| outcome)
        }
        (_, outcome) => outcome,
    };
    Ok((disk::reject_gone_if_unmounted(outcome, path, file)?, None))
}

/// Makes a round's copies and renames durable. A step that cannot be synced is marked as failed.
pub(super) fn sync_all(results: &mut [StepResult]) {
    let copies = results.iter().filter(|result| result.unsynced_copy.is_some()).count();
    if copies > 1 {
        let results_per_thread = results.len().div_ceil(SYNC_THREADS);
        std::thread::scope(|threads| {
            for chunk in results.chunks_mut(results_per_thread) {
                threads.spawn(|| sync_copies(chunk));
            }
        });
    } else {
        sync_copies(results);
    }
    sync_folders(results);
}

fn sync_copies(results: &mut [StepResult]) {
    for result in results {
        if let (Some(copy), Some(path)) = (result.unsynced_copy.take(), &result.path)
            && let Err(cause) = copy.sync_all()
        {
            result.outcome = failed(path.io_error("sync the copy of", cause));
        }
    }
}

/// Syncs each folder that a step has changed, once.
fn sync_folders(results: &mut [StepResult]) {
    let mut synced_folders = HashMap::new();
    for result in results {
        let Some(path) = &result.path else { continue };
        if matches!(result.outcome, StepOutcome::Gone | StepOutcome::Failed { .. }) {
            continue;
        }
        let synced = synced_folders
            .entry(path.root.join(&path.folder))
            .or_insert_with(|| TargetFiles::open(path).and_then(|files| files.sync_folder()));
        if let Err(cause) = synced {
            result.outcome =
                failed(format!("cannot sync the folder of {}: {cause}", path.absolute));
        }
    }
}

fn failed(error: impl ToString) -> StepOutcome {
    StepOutcome::Failed { message: error.to_string() }
}
