//! Which jobs have ended. Pure.
//!
//! A job has ended only on a fact that shows it. Equal operator ids, higher checkpoint ids and
//! silence show nothing, since a job that has only stalled can still commit its files.

use std::fmt::{self, Display};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::clusters::{AbsentJob, ClusterMemory};
use super::job::{Job, folder_name, savepoint_job_id_prefix};
use super::retired::Retirements;
use crate::time::Timestamp;

/// The fact that shows a job to have ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum EndReason {
    Retired,
    PipelineStopped,
    /// Its latest snapshot is the savepoint of a `stop`.
    StoppedWithSavepoint,
    /// The files show that a later job was restored from it.
    Restored {
        by: Arc<str>,
        successor_snapshot_at: Timestamp,
    },
    /// A cluster gave its latest snapshot as the one that this job was restored from.
    RestoredOnCluster {
        by: String,
    },
    /// A cluster listed it in this final state.
    FinalState(String),
    /// No cluster has listed it for `min_age`, since this time.
    Unlisted {
        since: Timestamp,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Liveness {
    Ended(EndReason),
    /// Nothing shows that it has ended.
    Unknown,
    /// A cluster is running it.
    Running,
    /// This fact says that it has ended, but it has shown a sign of life since.
    Revived(EndReason),
    /// A file that was in progress in its latest snapshot is finished, and no job that could have
    /// finished it is in sight. So there is later state somewhere else.
    LaterStateUnseen,
}

/// What a job's output shows about it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct JobEvidenceInOutput {
    /// A file that was in progress in its latest snapshot has been finished.
    pub has_finished_file: bool,
    /// One of its buckets has a file that no snapshot names, and that is young or open.
    pub is_writing: bool,
}

/// How sure it is that the process of an ended job is gone, so that only a restore can bring it back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum EndCertainty {
    /// The files suggest it, or the config says so.
    #[default]
    Inferred,
    /// No cluster lists it. That is proof if its own cluster is among them.
    Unlisted,
    /// Flink has recorded its end.
    Recorded,
}

/// Everything but the jobs themselves that bears on whether they have ended.
pub(crate) struct LivenessFacts<'a> {
    pub now: Timestamp,
    pub min_age: Duration,
    pub retired: &'a Retirements,
    pub clusters: &'a ClusterMemory,
}

impl LivenessFacts<'_> {
    /// The liveness of each job. A job's successor is looked for among these same jobs.
    pub fn judge(&self, jobs: &[(&Job, JobEvidenceInOutput)]) -> Vec<Liveness> {
        let successors = Successors::among(jobs.iter().map(|&(job, _)| job));
        jobs.iter()
            .map(|&(job, signs)| self.liveness(job, signs, successors.of(job, signs)))
            .collect()
    }

    fn liveness(&self, job: &Job, signs: JobEvidenceInOutput, successor: Option<&Job>) -> Liveness {
        let ending = self.ending(job, signs, successor);
        // `retired` and `stopped` are dated by the first sweep that saw them, which may be this one.
        let is_declared = matches!(ending, Some(EndReason::Retired | EndReason::PipelineStopped));
        let is_recent = job.last_snapshot_at() > self.now.minus(self.min_age);
        let is_running = self.clusters.is_running(job);
        let explains_finished_file =
            matches!(ending, Some(EndReason::Restored { .. } | EndReason::Retired));
        match ending {
            Some(ending) if is_running || signs.is_writing || is_declared && is_recent => {
                Liveness::Revived(ending)
            }
            None if is_running => Liveness::Running,
            // A job that checkpoints often may finish a file just after its snapshot was read.
            None if is_recent => Liveness::Unknown,
            _ if signs.has_finished_file && !explains_finished_file => Liveness::LaterStateUnseen,
            Some(ending) => Liveness::Ended(ending),
            None => Liveness::Unknown,
        }
    }

    fn ending(
        &self,
        job: &Job,
        signs: JobEvidenceInOutput,
        successor: Option<&Job>,
    ) -> Option<EndReason> {
        let absent = self.clusters.absent(job);
        // If the restored job has finished a file and is no successor, its state is out of sight.
        let restored_by = absent
            .and_then(|absent| absent.restored_by.clone())
            .filter(|_| !signs.has_finished_file);
        Some(if let Some(successor) = successor {
            EndReason::Restored {
                by: Arc::clone(&successor.name),
                successor_snapshot_at: successor.last_snapshot_at(),
            }
        } else if let Some(by) = restored_by {
            EndReason::RestoredOnCluster { by }
        } else if self.retired.ends_job(job, None) {
            EndReason::Retired
        } else if self.retired.stops(job) {
            EndReason::PipelineStopped
        } else if job.latest().contents.stops_job {
            EndReason::StoppedWithSavepoint
        } else {
            self.ending_by_clusters(job)?
        })
    }

    /// What the clusters alone show of a job's end.
    pub fn ending_by_clusters(&self, job: &Job) -> Option<EndReason> {
        self.ending_on_cluster(self.clusters.absent(job)?)
    }

    pub fn end_certainty(&self, job: &Job) -> EndCertainty {
        match self.clusters.absent(job) {
            _ if job.latest().contents.stops_job => EndCertainty::Recorded,
            Some(absent) if absent.final_state.is_some() => EndCertainty::Recorded,
            Some(_) if self.clusters.is_complete => EndCertainty::Unlisted,
            _ => EndCertainty::Inferred,
        }
    }

    /// What shows the job of a folder without any snapshot to have ended, if anything does.
    pub fn ending_of_folder(
        &self,
        folder: &Path,
        last_write: Option<Timestamp>,
    ) -> Option<EndReason> {
        match self.retired.ends_folder(folder, last_write) {
            true => Some(EndReason::Retired),
            false => self.ending_on_cluster(self.clusters.absent_id(folder_name(folder))?),
        }
    }

    fn ending_on_cluster(&self, absent: &AbsentJob) -> Option<EndReason> {
        // Silence on the clusters counts only in a run in which all of them answered.
        let is_unlisted = self.clusters.is_complete && self.now.since(absent.since) >= self.min_age;
        let unlisted = is_unlisted.then_some(EndReason::Unlisted { since: absent.since });
        absent.final_state.clone().map(EndReason::FinalState).or(unlisted)
    }
}

/// Finds the job that was restored from another, without comparing every pair of jobs.
#[derive(Default)]
struct Successors<'a> {
    /// For each temporary file and state file, the latest job that names it.
    by_file: HashMap<u128, &'a Job>,
    /// For each operator, its jobs in the order of their last snapshots, without those that a later
    /// one has overtaken in checkpoint ids. So of the jobs after any time, the first has the highest id.
    by_operator: HashMap<u128, Vec<&'a Job>>,
}

impl<'a> Successors<'a> {
    fn among(jobs: impl Iterator<Item = &'a Job>) -> Self {
        let mut oldest_first: Vec<_> = jobs.collect();
        oldest_first.sort_by_cached_key(|job| (job.last_snapshot_at(), job.latest().contents.id));
        let mut successors = Self::default();
        for job in oldest_first {
            for contents in job.snapshots.iter().map(|snapshot| &snapshot.contents) {
                let files = contents.referenced.iter().chain(&contents.state_files);
                successors.by_file.extend(files.map(|&file| (file, job)));
            }
            for &operator in &job.latest().contents.operators {
                let jobs = successors.by_operator.entry(operator).or_default();
                // A mere savepoint may not count as a successor, so it must not hide one.
                let overtakes = |earlier: &mut &Job| {
                    earlier.latest().contents.id <= job.latest().contents.id
                        && !is_anonymous_savepoint(job)
                };
                while jobs.pop_if(overtakes).is_some() {}
                jobs.push(job);
            }
        }
        successors
    }

    fn of(&self, job: &Job, signs: JobEvidenceInOutput) -> Option<&'a Job> {
        let latest = &job.latest().contents;
        // A restored job counts on from the id of its snapshot.
        let is_later = |other: &&Job| {
            other.latest().contents.id > latest.id
                && other.last_snapshot_at() >= job.last_snapshot_at()
                && !(is_anonymous_savepoint(other) && job.checkpoints().next().is_some())
        };
        // Two jobs that were restored from one snapshot also share files, and both may be alive.
        // They give that away by checkpointing side by side.
        let began_after = |other: &&Job| {
            let last_checkpoint = job.checkpoints().last().filter(|_| other.folder != job.folder);
            last_checkpoint.is_none_or(|checkpoint| checkpoint.completed <= other.first_seen_at())
        };
        let files = latest.in_progress.iter().map(|file| &file.id).chain(&latest.state_files);
        let mut sharing = files.filter_map(|file| self.by_file.get(file).copied());
        sharing.find(|other| is_later(other) && began_after(other)).or_else(|| {
            // Only this job or one restored from it can have finished the file. If it was this job,
            // its later checkpoint would be here.
            let sinks = latest.file_operators.iter().filter(|_| signs.has_finished_file);
            sinks.filter_map(|sink| self.by_operator.get(sink)).find_map(|jobs| {
                let earlier =
                    jobs.partition_point(|other| other.last_snapshot_at() < job.last_snapshot_at());
                jobs[earlier..].iter().copied().find(is_later)
            })
        })
    }
}

/// Whether all that is known of a job is a savepoint that does not say whose it is. Any job with
/// checkpoints may have taken it, and gone on.
fn is_anonymous_savepoint(job: &Job) -> bool {
    job.checkpoints().next().is_none()
        && savepoint_job_id_prefix(&job.folder).is_none()
        && !job.latest().contents.stops_job
}

impl Display for EndReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Retired => f.write_str("it is in `retired`"),
            Self::PipelineStopped => f.write_str("its pipeline is `stopped`"),
            Self::StoppedWithSavepoint => f.write_str("it was stopped with a savepoint"),
            Self::Restored { by, .. } => write!(f, "job {by} was restored from its state"),
            Self::RestoredOnCluster { by } => write!(f, "job {by} was restored from it"),
            Self::FinalState(state) => write!(f, "its cluster listed it as {state}"),
            Self::Unlisted { since } => write!(f, "no cluster has listed it since {since}"),
        }
    }
}
