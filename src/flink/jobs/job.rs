//! One job, as far as its snapshots show it.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use crate::flink::format::uuid::{is_job_id, is_random_job_id};
use crate::flink::snapshots::Snapshot;
use crate::time::Timestamp;

/// How much later than its job's end a snapshot may seem, since two clocks give those times.
pub(crate) const CLOCK_SKEW: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub(crate) struct Job {
    /// What reports call it, and what to write in `retired` for it alone.
    pub name: Arc<str>,
    /// What the catalog remembers it by. It stays the same as the job checkpoints, unless another
    /// job has the same folder and operators.
    pub key: String,
    /// The folder of its checkpoints or, if it has none, of its first savepoint.
    pub folder: Arc<Path>,
    /// Its job id, if that names its folder and no other job's.
    pub id: Option<String>,
    /// In the order of their checkpoint ids. It is never empty.
    pub snapshots: Vec<Arc<Snapshot>>,
}

impl Job {
    /// The snapshot with the highest checkpoint id.
    pub fn latest(&self) -> &Snapshot {
        self.snapshots.last().expect("a job has a snapshot")
    }

    pub fn checkpoints(&self) -> impl Iterator<Item = &Snapshot> {
        self.snapshots
            .iter()
            .map(|snapshot| &**snapshot)
            .filter(|snapshot| snapshot.is_checkpoint())
    }

    /// When it last completed a snapshot. A copy of a savepoint has a new time but the same id, so
    /// only the oldest copy of the latest savepoint counts.
    pub fn last_snapshot_at(&self) -> Timestamp {
        let latest = self.latest();
        let copies =
            self.snapshots.iter().rev().take_while(|copy| copy.contents.id == latest.contents.id);
        let original = copies.map(|copy| copy.completed).fold(latest.completed, Ord::min);
        self.checkpoints().map(|checkpoint| checkpoint.completed).fold(original, Ord::max)
    }

    /// The earliest time at which it is known to have been running.
    pub fn first_seen_at(&self) -> Timestamp {
        let times = self
            .snapshots
            .iter()
            .flat_map(|one| one.folder_created.into_iter().chain([one.completed]));
        times.fold(self.latest().completed, Ord::min)
    }

    /// Whether it has a sink that names no file in any of its snapshots.
    pub fn has_idle_sink(&self) -> bool {
        let is_ever_active = |sink| {
            self.snapshots.iter().any(|one| one.contents.sink_writers.get(sink) == Some(&true))
        };
        !self.latest().contents.sink_writers.keys().all(is_ever_active)
    }

    /// Whether the job with this id could be this one.
    pub fn could_have_id(&self, id: &str) -> bool {
        entry_matches_folder(id, &self.folder)
    }
}

/// Whether `entry` is the end of a folder's path, or the id of the job whose savepoint is in it.
pub(crate) fn entry_matches_folder(entry: &str, folder: &Path) -> bool {
    let is_its_job = |prefix| is_job_id(entry.as_bytes()) && entry.starts_with(prefix);
    folder.ends_with(entry) || savepoint_job_id_prefix(folder).is_some_and(is_its_job)
}

pub(crate) fn folder_name(folder: &Path) -> &str {
    folder.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// The start of the job's id in a name such as `savepoint-c4e486-3a97b81394a1`, if that tells one
/// job from another. In application mode with high availability, every id starts with zeros or `f`s.
pub(crate) fn savepoint_job_id_prefix(savepoint: &Path) -> Option<&str> {
    let (prefix, _) = folder_name(savepoint).strip_prefix("savepoint-")?.split_once('-')?;
    (prefix.len() == 6 && !["000000", "ffffff"].contains(&prefix)).then_some(prefix)
}

/// Whether a folder is named after a job id that no other job can have.
pub(crate) fn has_random_id(folder: &Path) -> bool {
    is_random_job_id(folder_name(folder).as_bytes())
}
