//! What the clusters' lists of jobs say about the jobs in the state folders. Pure.
//!
//! A cluster forgets a job an hour after it ends, so what it said is remembered in the catalog.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};
use std::path::{Path, PathBuf};
use std::time::Duration;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::job::{CLOCK_SKEW, Job, folder_name};
use super::rest::{Clusters, ListedJob};
use super::retired::Retirements;
use crate::config::flink::RestEndpoint;
use crate::flink::snapshots::checkpoint_id;
use crate::time::Timestamp;

/// What one target has learnt from its clusters, up to and including this run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ClusterMemory {
    /// The clusters that were asked. With another list of them, being unlisted starts afresh.
    urls: BTreeSet<String>,
    /// The jobs that were not running, by [`Job::key`].
    absent: BTreeMap<String, AbsentJob>,
    /// The same, for the job ids that name folders without any snapshot.
    absent_ids: BTreeMap<String, AbsentJob>,
    /// The running jobs whose snapshots are not in the state folders, by job id.
    untracked: BTreeMap<String, UntrackedJob>,
    /// The checkpoints that such jobs had when they ended, by job id.
    unseen: BTreeMap<String, UnseenCheckpoint>,
    /// The jobs that are running now, by [`Job::key`].
    #[serde(skip)]
    running: BTreeSet<String>,
    /// Whether there are clusters, and all of them answered in this run.
    #[serde(skip)]
    pub is_complete: bool,
}

/// A job that no cluster was running.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct AbsentJob {
    /// When that was first seen.
    pub since: Timestamp,
    /// Its latest snapshot then or, if it had none, its latest file. A later one shows that it has
    /// run again.
    last_snapshot_at: Timestamp,
    /// The final state that a cluster listed it in.
    pub final_state: Option<String>,
    /// The id of a job that was restored from its latest snapshot.
    pub restored_by: Option<String>,
}

/// A running job with no checkpoint in the state folders. Nothing shows which files are its own.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct UntrackedJob {
    /// When it began. `None` if it may have taken over older files, from a snapshot that is not in
    /// the state folders.
    pub writing_since: Option<Timestamp>,
    /// The [`Job::key`] of the job whose snapshot it was restored from.
    pub restored_from: Option<String>,
    /// When it was first missing from the lists. A cluster that restarts lists nothing for a while.
    unlisted_since: Option<Timestamp>,
    /// The id and the folder of its latest checkpoint, if that can outlast it.
    checkpoint: Option<(u64, PathBuf)>,
}

/// The last known checkpoint of an untracked job that has ended. It may be restored, and nothing shows
/// which files it needs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct UnseenCheckpoint {
    pub job_id: String,
    id: u64,
    folder: PathBuf,
    /// As in [`UntrackedJob`].
    pub writing_since: Option<Timestamp>,
    /// The first sweep that found its job not running.
    pub ended_by: Timestamp,
    /// As in [`UntrackedJob`].
    pub restored_from: Option<String>,
}

impl Display for UnseenCheckpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { job_id, folder, .. } = self;
        write!(
            f,
            "job {job_id} has ended with a checkpoint outside the state folders, which could need \
             it; add that checkpoint's folder to `state` or, if nothing will be restored from it, \
             set `retired = [{folder:?}]`"
        )
    }
}

impl ClusterMemory {
    /// Brings what was remembered up to date with this run's answers from the clusters in `rest`.
    pub fn update(
        self,
        clusters: &Clusters,
        rest: &[RestEndpoint],
        jobs: &[Job],
        now: Timestamp,
        min_age: Duration,
    ) -> Self {
        let urls = rest.iter().map(|endpoint| endpoint.url.clone()).collect();
        let is_complete = !rest.is_empty() && clusters.errors(rest).next().is_none();
        let remembered = if self.urls == urls { self } else { Self::default() };
        Self { urls, is_complete, ..remembered }.with_listed(
            &clusters.jobs(rest),
            jobs,
            now,
            min_age,
        )
    }

    pub(super) fn with_listed(
        mut self,
        listed: &[&ListedJob],
        jobs: &[Job],
        now: Timestamp,
        min_age: Duration,
    ) -> Self {
        let (ended, running): (Vec<&ListedJob>, Vec<_>) =
            listed.iter().partition(|job| job.has_ended());
        let mut restored_by = HashMap::default();
        for listed in running.iter().copied() {
            let candidates = candidates_for(listed, jobs, min_age);
            self.running.extend(candidates.iter().map(|job| job.key.clone()));
            let source = listed.restored_from.as_deref().map(|path| owner_of(jobs, path));
            if let Some(Some((source, true))) = source {
                restored_by.insert(&source.key, &listed.id);
            }
            if candidates.iter().any(|job| has_checkpoint_of(job, listed)) {
                self.untracked.remove(&listed.id);
            } else {
                let known = self.untracked.get(&listed.id);
                // A batch job keeps its files through a failover of its cluster, but not its start time.
                let known_start = known.and_then(|known| known.writing_since);
                let started_at =
                    known_start.map_or(listed.started_at, |known| known.min(listed.started_at));
                let (writing_since, restored_from) = match (source, known) {
                    (Some(None), _) => (None, None),
                    (Some(Some((job, _))), _) => (Some(started_at), Some(job.key.clone())),
                    // While it starts again, a job cannot say what it was restored from.
                    (None, Some(known)) => {
                        (known_start.and(Some(started_at)), known.restored_from.clone())
                    }
                    (None, None) => (Some(started_at), None),
                };
                let checkpoint = (listed.checkpoint.clone())
                    .filter(|(_, path)| path.file_name().and_then(checkpoint_id).is_some())
                    .or_else(|| known?.checkpoint.clone());
                self.untracked.insert(
                    listed.id.clone(),
                    UntrackedJob { writing_since, restored_from, unlisted_since: None, checkpoint },
                );
            }
        }

        // A cluster that did not answer could be running any job, so only signs of life count.
        let mut was_absent = std::mem::take(&mut self.absent);
        for job in jobs.iter().filter(|job| !self.running.contains(&job.key)) {
            let end = ended.iter().find(|listed| is_end_of(job, listed));
            let (known, successor) = (was_absent.remove(&job.key), restored_by.get(&job.key));
            let absent = self.still_absent(
                known,
                job.last_snapshot_at(),
                now,
                end.copied(),
                successor.copied(),
            );
            self.absent.extend(absent.map(|absent| (job.key.clone(), absent)));
        }
        if self.is_complete {
            self.drop_ended(listed, now, min_age);
        }
        self.unseen.retain(|_, one| !jobs.iter().any(|job| has_reached(job, one.id, &one.folder)));
        for unseen in self.unseen.values_mut() {
            // Once the snapshot that it was restored from is gone, it could need any older file.
            if unseen.restored_from.take_if(|key| jobs.iter().all(|job| job.key != *key)).is_some()
            {
                unseen.writing_since = None;
            }
        }
        self
    }

    /// Drops the untracked jobs that have ended, and remembers the checkpoints that they may have left.
    fn drop_ended(&mut self, listed: &[&ListedJob], now: Timestamp, min_age: Duration) {
        for (job_id, mut job) in std::mem::take(&mut self.untracked) {
            let listed = listed.iter().filter(|one| one.id == job_id);
            let listed = listed.min_by_key(|one| one.has_ended());
            let has_ended = match listed {
                Some(listed) => listed.has_ended(),
                None => now.since(*job.unlisted_since.get_or_insert(now)) >= min_age,
            };
            if !has_ended {
                self.untracked.insert(job_id, job);
            } else if let Some((id, folder)) = job.checkpoint
                // Flink discards the checkpoints of a job that finishes.
                && listed.is_none_or(|listed| listed.state != "FINISHED")
            {
                let UntrackedJob { writing_since, restored_from, unlisted_since, .. } = job;
                let ended_by = unlisted_since.unwrap_or(now);
                self.unseen.insert(
                    job_id.clone(),
                    UnseenCheckpoint { job_id, id, folder, writing_since, ended_by, restored_from },
                );
            }
        }
    }

    /// Does for the job ids that name folders what [`Self::update`] does for jobs with snapshots.
    /// Each id comes with the time of the latest file in its folder.
    pub fn update_ids<'a>(
        &mut self,
        clusters: &Clusters,
        rest: &[RestEndpoint],
        ids: impl Iterator<Item = (&'a str, Option<Timestamp>)>,
        now: Timestamp,
    ) {
        let mut last_writes = BTreeMap::new();
        for (id, last_write) in ids {
            let latest = last_writes.entry(id).or_insert(Timestamp::from_millis(0));
            *latest = last_write.map_or(*latest, |time| time.max(*latest));
        }
        let mut ended = HashMap::default();
        for listed in clusters.jobs(rest) {
            match listed.has_ended() {
                true => _ = ended.insert(listed.id.as_str(), listed),
                false => _ = last_writes.remove(listed.id.as_str()),
            }
        }
        let mut was_absent = std::mem::take(&mut self.absent_ids);
        for (id, last_write) in last_writes {
            let end = ended.get(id).filter(|listed| last_write <= listed.ended_at.plus(CLOCK_SKEW));
            let absent =
                self.still_absent(was_absent.remove(id), last_write, now, end.copied(), None);
            self.absent_ids.extend(absent.map(|absent| (id.into(), absent)));
        }
    }

    /// What to remember of a job that no cluster which answered is running.
    fn still_absent(
        &self,
        known: Option<AbsentJob>,
        last_snapshot_at: Timestamp,
        now: Timestamp,
        end: Option<&ListedJob>,
        restored_by: Option<&String>,
    ) -> Option<AbsentJob> {
        let known = known.filter(|known| known.last_snapshot_at >= last_snapshot_at);
        if !self.is_complete {
            return known;
        }
        let new = AbsentJob { since: now, last_snapshot_at, final_state: None, restored_by: None };
        let mut absent = known.unwrap_or(new);
        absent.final_state = end.map(|listed| listed.state.clone()).or(absent.final_state);
        absent.restored_by = restored_by.cloned().or(absent.restored_by);
        Some(absent)
    }

    /// Whether every job that is running is known, and has a checkpoint in the state folders.
    pub fn tracks_every_job(&self) -> bool {
        self.is_complete && self.untracked.is_empty()
    }

    pub fn is_untracked(&self, id: &str) -> bool {
        self.untracked.contains_key(id)
    }

    pub(super) fn absent_id(&self, id: &str) -> Option<&AbsentJob> {
        self.absent_ids.get(id)
    }

    pub fn untracked(&self) -> impl Iterator<Item = (&str, &UntrackedJob)> {
        self.untracked.iter().map(|(id, job)| (id.as_str(), job))
    }

    /// The checkpoints outside the state folders that are not `retired`.
    pub fn unseen<'a>(
        &'a self,
        retired: &'a Retirements,
    ) -> impl Iterator<Item = &'a UnseenCheckpoint> {
        self.unseen.values().filter(|one| {
            !retired.names(&one.folder) && !retired.ends_folder(one.job_id.as_ref(), one.ended_by)
        })
    }

    pub fn is_running(&self, job: &Job) -> bool {
        self.running.contains(&job.key)
    }

    pub(super) fn absent(&self, job: &Job) -> Option<&AbsentJob> {
        self.absent.get(&job.key)
    }
}

/// The jobs in the state folders that could be one that a cluster is running.
fn candidates_for<'a>(listed: &ListedJob, jobs: &'a [Job], min_age: Duration) -> Vec<&'a Job> {
    let mut candidates: Vec<_> = jobs.iter().filter(|job| could_be(job, listed, min_age)).collect();
    // Of several jobs in one folder, it is the one with that very checkpoint, if that is still there.
    let listed_id = listed.checkpoint.as_ref().map(|&(id, _)| id);
    let has_it =
        |job: &Job| job.checkpoints().any(|checkpoint| Some(checkpoint.contents.id) == listed_id);
    if candidates.iter().any(|job| has_it(job)) {
        candidates.retain(|job| has_it(job));
    }
    // A savepoint that did not join those checkpoints is of an earlier deployment with the same id.
    if candidates.iter().any(|job| has_checkpoint_of(job, listed)) {
        candidates.retain(|job| has_checkpoint_of(job, listed));
    }
    candidates
}

fn could_be(job: &Job, listed: &ListedJob, min_age: Duration) -> bool {
    if listed.checkpoint.is_none() || job.checkpoints().next().is_none() {
        return job.could_have_id(&listed.id);
    }
    // Earlier jobs may have left checkpoints in the same folder.
    has_checkpoint_of(job, listed) && job.last_snapshot_at() >= listed.started_at.minus(min_age)
}

/// Whether a job has the checkpoint that the cluster gave as the latest, or a later one. The cluster
/// is asked before the state is read.
fn has_checkpoint_of(job: &Job, listed: &ListedJob) -> bool {
    listed.checkpoint.as_ref().is_some_and(|(id, path)| has_reached(job, *id, path))
}

/// Whether a job has the checkpoint with this id and folder, as Flink sees it, or a later one.
fn has_reached(job: &Job, id: u64, path: &Path) -> bool {
    job.checkpoints().last().is_some_and(|latest| {
        let folders = path.parent().zip(latest.below_state.parent());
        let is_same_folder = folders.is_some_and(|(theirs, ours)| {
            theirs.ends_with(ours) && folder_name(theirs) == folder_name(&job.folder)
        });
        is_same_folder && latest.contents.id >= id
    })
}

/// The job that has the snapshot at a path as Flink sees it, and whether that is its latest.
fn owner_of<'a>(jobs: &'a [Job], path: &Path) -> Option<(&'a Job, bool)> {
    jobs.iter().find_map(|job| {
        let snapshot = job.snapshots.iter().find(|snapshot| {
            // `chk-N` says little without the name of the folder above it.
            let depth = snapshot.below_state.iter().count().max(if snapshot.is_checkpoint() {
                2
            } else {
                1
            });
            snapshot.path.iter().rev().take(depth).eq(path.iter().rev().take(depth))
        })?;
        Some((job, snapshot.contents.id == job.latest().contents.id))
    })
}

fn is_end_of(job: &Job, listed: &ListedJob) -> bool {
    let has_only_savepoints = job.checkpoints().next().is_none();
    let is_same =
        job.id.as_ref() == Some(&listed.id) || has_only_savepoints && job.could_have_id(&listed.id);
    is_same && job.last_snapshot_at() <= listed.ended_at.plus(CLOCK_SKEW)
}
