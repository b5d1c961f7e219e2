//! Which checkpoints `keep_ended` gives up, and the watch for a restore that could still need them.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;

use super::retained::{KnownSnapshot, Snapshots};
use super::status::FolderStatus;
use crate::flink::jobs::Retirements;
use crate::flink::snapshots::{self, METADATA, StateError};
use crate::storage::{Address, ListedFile, Stop};
use crate::time::Timestamp;

/// When the checkpoints of a folder stop being retained, if they ever do.
pub(super) fn expires_at(folder: &FolderStatus, keep: Duration) -> Option<Timestamp> {
    let last = folder.last_checkpoint_at.filter(|time| time.is_plausible())?;
    (folder.has_ended() && folder.is_replaced).then(|| last.plus(keep))
}

/// The checkpoints in the folders that are due, among those whose `_metadata` is in `files`.
pub(super) fn due_checkpoints<'s>(
    snapshots: &'s Snapshots,
    files: &[ListedFile],
    is_due: impl Fn(usize) -> bool,
) -> Vec<&'s KnownSnapshot> {
    // A link to a checkpoint under another name is read as a savepoint, and keeps it like one.
    let moment = |known: &KnownSnapshot| (known.snapshot.contents.id, known.snapshot.completed);
    let savepoints = snapshots.all().iter().filter(|known| !known.snapshot.is_checkpoint());
    let linked: HashSet<_> = savepoints.map(moment).collect();
    let listed = files
        .iter()
        .filter(|file| file.name() == METADATA)
        .filter_map(|file| snapshots.read_from(file));
    listed
        .filter(|known| {
            known.job_folder.is_some_and(&is_due) && known.snapshot.completed.is_plausible()
        })
        .filter(|known| !known.snapshot.contents.is_savepoint && !linked.contains(&moment(known)))
        .collect()
}

/// Why checkpoints that are due are kept for now.
#[derive(Debug, thiserror::Error)]
pub(super) enum Postponement {
    #[error(
        "the job in {} has no checkpoint yet and may be restoring one of them; if it has ended, add \
         it to `retired`, or set `rest`",
        .0.display()
    )]
    Starting(PathBuf),
    #[error(
        "job {0} was restored from one of them, and has no checkpoint in the state folders yet"
    )]
    Restoring(Arc<str>),
    #[error("it is not known whether a job is restoring one of them: {0}")]
    Unsearched(#[from] StateError),
}

/// Looks for a job that has begun and has no checkpoint yet.
///
/// Flink makes a job's folder before it opens the snapshot to restore. So if there is no such folder
/// after a `_metadata` has been put away, no job can be restoring from it.
pub(super) struct RestoreWatch<'a> {
    pub state: &'a [Address],
    pub retired: Retirements,
    /// The addresses of the job folders that had a checkpoint, or whose job has ended.
    pub settled: HashSet<PathBuf>,
    /// A job whose folder has not changed since then is not restoring any more.
    pub since: Timestamp,
}

impl RestoreWatch<'_> {
    pub fn check(&self, stop: Stop<'_>) -> Result<(), Postponement> {
        for address in self.state {
            let limit = |folder: &Path| {
                let retired_at = self.retired.date_of(folder).unwrap_or(self.since);
                (!self.settled.contains(folder)).then_some(retired_at.max(self.since))
            };
            if let Some(folder) = snapshots::recently_changed_job_folder(address, stop, limit)? {
                return Err(Postponement::Starting(folder));
            }
        }
        Ok(())
    }
}
