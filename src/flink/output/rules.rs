//! Whether a temporary file stays or goes. Pure.
//!
//! A file that no snapshot names can still be committed by a job that is running. So a file goes
//! only if some job is proved to write to its folder, every job that may be alive has checkpointed
//! well after it, and no writer without state is at work around it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};

use super::name::TemporaryName;
use super::reason::{LiveJob, OutputReason};
use crate::files::{Claim, FileVerdict};
use crate::flink::jobs::{Liveness, UnseenCheckpoint};
use crate::report::JobActivity;
use crate::time::Timestamp;

/// What is known of one output tree. Each map is keyed by a sink's base folder, below the root.
#[derive(Clone, Debug)]
pub(super) struct TreeFacts {
    pub now: Timestamp,
    pub min_age: Duration,
    pub is_stopped: bool,
    /// The jobs that are proved to write here.
    pub writers: HashMap<PathBuf, ProvedWriter>,
    /// Of the jobs that may be alive and may write here, the one that is furthest behind.
    pub slowest: HashMap<PathBuf, Arc<LiveJob>>,
    /// The latest snapshot of any job that may write here.
    pub latest_snapshot_at: Timestamp,
    /// A job whose sink is idle, if there is one.
    pub idle_job: Option<Arc<str>>,
    /// Of the running jobs without a checkpoint in sight, the one that could own the oldest files,
    /// and the time from which it could.
    pub untracked_job: Option<(Arc<str>, Timestamp)>,
    /// The checkpoints outside the state folders that ended jobs have left.
    pub unseen_checkpoints: Vec<Arc<UnseenCheckpoint>>,
    /// Since when files that no snapshot names have been appearing without a pause.
    pub busy_since: HashMap<PathBuf, Timestamp>,
    /// The uuids of the files that are open for writing.
    pub open: HashSet<u128>,
    /// The buckets that no snapshot knows, and that have a young or open file.
    pub unknown_busy_buckets: HashSet<u128>,
}

#[derive(Clone, Debug)]
pub(super) struct ProvedWriter {
    pub job: Arc<str>,
    pub last_snapshot_at: Timestamp,
    /// A later file cannot be this job's, so its snapshots say nothing of that file.
    pub covers_files_until: Timestamp,
}

/// What is known of one temporary file.
#[derive(Clone, Copy, Debug)]
pub(super) struct FileFacts<'a> {
    pub folder: &'a Path,
    pub name: TemporaryName,
    pub modified: Timestamp,
    /// The folder of a snapshot that names it.
    pub named_by: Option<&'a Arc<Path>>,
}

impl TreeFacts {
    /// `is_forced` lets the files of a stopped pipeline go though no job is proved to write there.
    pub fn verdict(&self, file: FileFacts<'_>, is_forced: bool) -> FileVerdict<OutputReason> {
        self.prove_abandoned(file, is_forced).map_or_else(FileVerdict::Keep, FileVerdict::Sweep)
    }

    fn prove_abandoned(
        &self,
        file: FileFacts<'_>,
        is_forced: bool,
    ) -> Result<OutputReason, OutputReason> {
        if let Some(snapshot) = file.named_by {
            return Err(OutputReason::Named(Arc::clone(snapshot)));
        } else if !file.modified.is_plausible() {
            return Err(OutputReason::UnknownAge);
        } else if self.is_young(file.modified) {
            return Err(OutputReason::Young(self.min_age));
        }
        let writer = self.writer_of(file, is_forced);
        // That a writer may be alive is the stronger reason, which overlapping targets must hear.
        if let Some(objection) = self.job_objection(file).or_else(|| self.writer_objection(file)) {
            let is_idle_or_elsewhere = matches!(objection, OutputReason::CouldBeOwned { .. });
            return Err(writer
                .err()
                .filter(|_| is_idle_or_elsewhere && self.writers.is_empty())
                .unwrap_or(objection));
        }
        let age = self.now.since(file.modified);
        Ok(match writer?.filter(|_| !self.is_stopped) {
            None => OutputReason::PipelineStopped { age },
            Some(ProvedWriter { job, last_snapshot_at, .. })
                if *last_snapshot_at > file.modified =>
            {
                OutputReason::Abandoned {
                    job: Arc::clone(job),
                    older_by: last_snapshot_at.since(file.modified),
                }
            }
            Some(ProvedWriter { job, .. }) => OutputReason::JobEnded { job: Arc::clone(job), age },
        })
    }

    /// What speaks against purging a file that no snapshot names from the quarantine.
    pub fn claim_on_unnamed(&self, file: FileFacts<'_>) -> Option<Claim<OutputReason>> {
        let objection = self.job_objection(file).or_else(|| self.writer_of(file, true).err())?;
        // A job that turns out to be alive commits the file only if it is back before its next checkpoint.
        let is_alive = matches!(&objection, OutputReason::CouldBeOwned { job, .. }
            if matches!(job.liveness, Liveness::Running | Liveness::Revived(_)));
        Some(if is_alive { Claim::Needed(objection) } else { Claim::Unproved(objection) })
    }

    /// How the jobs that write here stand, for the target's summary.
    pub fn activity(&self) -> JobActivity {
        match self.slowest.values().min_by_key(|job| job.last_snapshot_at) {
            _ if self.is_stopped => JobActivity::Ended,
            _ if self.writers.is_empty() && self.idle_job.is_none() => JobActivity::NoJobSeen,
            Some(job) if job.has_stalled => JobActivity::Stalled {
                job: job.name.to_string(),
                last_snapshot_at: job.last_snapshot_at,
            },
            Some(_) => JobActivity::Checkpointing,
            None => JobActivity::Ended,
        }
    }

    /// Whether a file was written within `min_age` of now, or seems to be from the future.
    pub fn is_young(&self, modified: Timestamp) -> bool {
        modified > self.now.minus(self.min_age)
    }

    /// The outermost base folder at or above `folder` that a job is proved to write to.
    pub fn base_of<'a>(&self, folder: &'a Path) -> &'a Path {
        let bases = folder.ancestors().filter(|above| self.writers.contains_key(*above));
        bases.last().unwrap_or(Path::new(""))
    }

    /// The job whose snapshots speak for the file. A stopped pipeline needs none if it is forced.
    fn writer_of(
        &self,
        file: FileFacts<'_>,
        is_forced: bool,
    ) -> Result<Option<&ProvedWriter>, OutputReason> {
        let writers = file.folder.ancestors().filter_map(|above| self.writers.get(above));
        match writers.max_by_key(|writer| writer.covers_files_until) {
            Some(writer) if self.is_stopped || file.modified <= writer.covers_files_until => {
                Ok(Some(writer))
            }
            Some(writer) => Err(OutputReason::AfterLastSnapshot(Arc::clone(&writer.job))),
            None if self.is_stopped && is_forced => Ok(None),
            None => Err(OutputReason::NoJob { idle_job: self.idle_job.clone() }),
        }
    }

    /// A job that may be alive could own any file from `min_age` before its last snapshot on.
    fn job_objection(&self, file: FileFacts<'_>) -> Option<OutputReason> {
        let has_passed = |snapshot_at: Timestamp| file.modified <= snapshot_at.minus(self.min_age);
        let jobs = file.folder.ancestors().filter_map(|above| self.slowest.get(above));
        let slowest = jobs.min_by_key(|job| job.last_snapshot_at);
        if let Some(job) = slowest.filter(|job| !has_passed(job.last_snapshot_at)) {
            let is_behind = has_passed(self.latest_snapshot_at);
            return Some(OutputReason::CouldBeOwned {
                job: Arc::clone(job),
                min_age: self.min_age,
                is_behind,
            });
        }
        if let Some((id, _)) = self.untracked_job.as_ref().filter(|(_, since)| !has_passed(*since))
        {
            return Some(OutputReason::UntrackedJob(Arc::clone(id)));
        }
        let unseen = self.unseen_checkpoints.iter().find(|one| {
            !one.writing_since.is_some_and(has_passed)
                && file.modified <= one.ended_by.plus(self.min_age)
        });
        unseen.cloned().map(OutputReason::UnseenCheckpoint)
    }

    /// Signs of a writer that no snapshot knows, such as a batch job.
    fn writer_objection(&self, file: FileFacts<'_>) -> Option<OutputReason> {
        let is_busy = || {
            self.busy_since
                .get(self.base_of(file.folder))
                .is_some_and(|&since| since <= file.modified)
        };
        if self.open.contains(&file.name.id) {
            Some(OutputReason::OpenForWriting)
        } else if file.name.bucket.is_some_and(|bucket| self.unknown_busy_buckets.contains(&bucket))
        {
            Some(OutputReason::BucketInUse)
        } else {
            is_busy().then_some(OutputReason::UnexplainedWriter(self.min_age))
        }
    }
}

/// Goes back from `from` through these times, for as long as each is within `min_age` of the one
/// after it, and returns the earliest that it reaches. Whoever wrote a file at a time before that
/// has since been silent for `min_age`.
pub(super) fn start_of_activity(
    mut times: Vec<Timestamp>,
    from: Timestamp,
    min_age: Duration,
) -> Option<Timestamp> {
    times.sort_unstable();
    let mut start = None;
    for time in times.into_iter().rev() {
        if time <= start.unwrap_or(from).min(from).minus(min_age) {
            break;
        }
        start = Some(time);
    }
    start
}
