//! Sums the verdicts for each job, to answer "what is using my checkpoint storage?".

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::evidence::Evidence;
use super::reason::CheckpointReason;
use super::retained::KnownSnapshot;
use super::status::FolderStatus;
use crate::files::FileVerdict;
use crate::flink::jobs::Liveness;
use crate::report::{JobState, JobUsage};

/// The sums for each job folder of a root.
pub(super) struct Usage {
    jobs: Vec<JobUsage>,
    /// For each job folder, the others in which its checkpoints need files.
    dependencies: Vec<BTreeSet<usize>>,
}

impl Usage {
    pub fn new(evidence: &Evidence<'_>) -> Self {
        let folders = evidence.layout.job_folders.iter().zip(&evidence.folders);
        let jobs = folders.map(|(folder, status)| JobUsage {
            job: status.name.to_string(),
            folder: folder.address.display().to_string(),
            state: match status.liveness {
                Liveness::Ended(_) => JobState::Ended,
                Liveness::Running => JobState::Running,
                _ => JobState::MayBeAlive,
            },
            why: status.to_string(),
            ..JobUsage::default()
        });
        Self { jobs: jobs.collect(), dependencies: vec![BTreeSet::new(); evidence.folders.len()] }
    }

    /// Counts a file of `len` bytes in the job folder with this index.
    pub fn add(
        &mut self,
        evidence: &Evidence<'_>,
        index: usize,
        len: u64,
        verdict: &FileVerdict<CheckpointReason>,
    ) {
        let (job, folder) = (&mut self.jobs[index], &evidence.folders[index]);
        let could_be_given_up = folder.has_ended() || is_silent(evidence, folder);
        let FileVerdict::Keep(why) = verdict else {
            job.garbage_bytes += len;
            return;
        };
        match *why {
            CheckpointReason::Needed { id, by_own_job, .. } => {
                *(if by_own_job {
                    &mut job.needed_bytes
                } else {
                    &mut job.needed_by_others_bytes
                }) += len;
                // In an ended job's folder, it counts toward the one silent job that keeps it needed.
                let mut needing =
                    evidence.snapshots.needing(id).filter_map(|known| known.job_folder);
                let last_user = needing
                    .find(|&other| {
                        folder.has_ended() && is_silent(evidence, &evidence.folders[other])
                    })
                    .unwrap_or(index);
                let mut could_be_freed = could_be_given_up;
                for known in evidence.snapshots.needing(id) {
                    let other = known.job_folder.filter(|&other| other != index);
                    other.into_iter().for_each(|other| _ = self.dependencies[other].insert(index));
                    could_be_freed &= could_expire(evidence, known, last_user);
                }
                self.jobs[last_user].keep_ended_frees_bytes += if could_be_freed { len } else { 0 };
            }
            CheckpointReason::Retained { .. } => {
                job.needed_bytes += len;
                job.keep_ended_frees_bytes += if could_be_given_up { len } else { 0 };
            }
            CheckpointReason::JobMayBeAlive { .. } if could_be_given_up => {
                job.unproved_bytes += len;
                job.retired_frees_bytes += len;
            }
            _ => job.unproved_bytes += len,
        }
    }

    /// The jobs, largest first.
    pub fn finish(self, evidence: &Evidence<'_>) -> Vec<JobUsage> {
        let mut jobs = self.jobs;
        for ((job, others), status) in jobs.iter_mut().zip(self.dependencies).zip(&evidence.folders)
        {
            job.depends_on =
                others.into_iter().map(|other| evidence.folders[other].name.to_string()).collect();
            job.keep_ended_needs_retired =
                job.keep_ended_frees_bytes > 0 && !(status.has_ended() && status.is_replaced);
        }
        jobs.sort_by_key(|job| Reverse(job.total_bytes()));
        jobs
    }
}

/// Whether a job may be alive, but has written nothing for `min_age`.
fn is_silent(evidence: &Evidence<'_>, folder: &FolderStatus) -> bool {
    let last_active = folder.last_write.max(folder.last_checkpoint_at);
    folder.liveness == Liveness::Unknown
        && last_active <= Some(evidence.now.minus(evidence.min_age))
}

/// Whether a snapshot is a checkpoint of the folder with this index, or of one whose job has ended.
fn could_expire(evidence: &Evidence<'_>, known: &KnownSnapshot, index: usize) -> bool {
    let is_given_up = |other: usize| other == index || evidence.folders[other].has_ended();
    !known.snapshot.contents.is_savepoint && known.job_folder.is_some_and(is_given_up)
}
