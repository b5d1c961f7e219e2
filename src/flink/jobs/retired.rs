//! What `retired` and `stopped` say, and since when. Pure.
//!
//! Neither setting carries a date, and nobody tidies them up. A job id can be used again, as it is
//! under high availability. So each counts only for what happened before the first sweep that saw it.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::job::{CLOCK_SKEW, Job, entry_matches_folder};
use crate::time::Timestamp;

/// The `retired` and `stopped` of one target, with the dates that the catalog remembers for them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Retirements {
    /// When each entry was first seen. None is forgotten, because a run with other flags or another
    /// config would then give a stale entry a new date.
    first_seen: BTreeMap<String, Timestamp>,
    stopped_since: Option<Timestamp>,
    /// The entries of this run, each with its date.
    #[serde(skip)]
    entries: Vec<(String, Timestamp)>,
    #[serde(skip)]
    is_stopped: bool,
}

impl Retirements {
    /// Takes on the `retired` of the run that began `now`.
    pub fn with_retired(mut self, retired: &[String], now: Timestamp) -> Self {
        let dated =
            |entry: &String| (entry.clone(), *self.first_seen.entry(entry.clone()).or_insert(now));
        self.entries = retired.iter().map(dated).collect();
        self
    }

    /// Takes on the `stopped` of the run that began `now`. Its date is forgotten once the pipeline is
    /// seen at work without it, so that the pipeline can be stopped again.
    pub fn set_stopped(&mut self, is_stopped: bool, is_at_work: bool, now: Timestamp) {
        self.is_stopped = is_stopped;
        if is_stopped {
            self.stopped_since.get_or_insert(now);
        } else if is_at_work {
            self.stopped_since = None;
        }
    }

    /// Whether an entry ends a job whose folder was last written at `last_write`. An entry that names
    /// the job's latest snapshot goes by that snapshot alone.
    pub fn ends_job(&self, job: &Job, last_write: Option<Timestamp>) -> bool {
        let last_snapshot_at = job.last_snapshot_at();
        let last_used = last_write.max(Some(last_snapshot_at));
        self.ends_folder(&job.latest().path, last_snapshot_at)
            || self.ends_folder(&job.folder, last_used)
    }

    /// Whether an entry names a folder that was last in use at this time, if ever.
    pub fn ends_folder(&self, folder: &Path, last_used: impl Into<Option<Timestamp>>) -> bool {
        covers(self.date_of(folder), last_used.into())
    }

    /// Whether any entry names a folder, however long ago it was added.
    pub fn names(&self, folder: &Path) -> bool {
        self.date_of(folder).is_some()
    }

    /// The date of the latest entry that names a folder.
    pub fn date_of(&self, folder: &Path) -> Option<Timestamp> {
        let naming = self.entries.iter().filter(|(entry, _)| entry_matches_folder(entry, folder));
        naming.map(|&(_, date)| date).max()
    }

    /// Whether `stopped` ends a job.
    pub fn stops(&self, job: &Job) -> bool {
        self.is_stopped && covers(self.stopped_since, Some(job.last_snapshot_at()))
    }

    /// Whether a setting would end a job, if the job had not been active since it was made.
    pub fn is_outdated_by(&self, job: &Job, last_write: Option<Timestamp>) -> bool {
        (self.is_stopped || self.names(&job.folder))
            && !self.stops(job)
            && !self.ends_job(job, last_write)
    }
}

/// Whether there is a setting, and it is no older than the last use of what it names.
fn covers(date: Option<Timestamp>, last_used: Option<Timestamp>) -> bool {
    date.is_some_and(|date| last_used <= Some(date.plus(CLOCK_SKEW)))
}
