//! Whether the jobs of a folder have ended. Pure.
//!
//! A folder can hold the checkpoints of several jobs, and has ended only if all of them have. It can
//! also hold none, as when its last one was claimed by the job that was restored from it.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::activity::Activity;
use super::layout::{Area, JobFolder, Layout};
use super::retained::Snapshots;
use crate::flink::jobs::{
    EndReason, Job, Liveness, LivenessFacts, folder_name, has_random_id, savepoint_job_id_prefix,
};
use crate::time::Timestamp;

/// What is known of one job folder.
#[derive(Debug)]
pub(super) struct FolderStatus {
    /// What reports call its job, and what to write in `retired`.
    pub name: Arc<str>,
    pub liveness: Liveness,
    /// The time of its newest file.
    pub last_write: Option<Timestamp>,
    /// The time of its newest checkpoint.
    pub last_checkpoint_at: Option<Timestamp>,
    /// Whether each of its jobs is `retired`, or has a successor that has completed a checkpoint.
    pub is_replaced: bool,
    /// Set if it has checkpoints.
    pub progress: Option<CheckpointProgress>,
    pub doubt: Option<Doubt>,
}

/// Why a folder holds files back although the operator might expect it not to.
#[derive(Debug)]
pub(super) enum Doubt {
    ActiveSinceRetired,
    /// The job of this name was restored from it, and has neither ended nor a checkpoint in sight.
    SuccessorUnseen(String),
    /// The last checkpoint of an earlier job in the folder, which is not known to have ended.
    EarlierJob(Arc<Path>),
}

/// How far every job of a folder that may be alive has come.
#[derive(Clone, Copy, Debug)]
pub(super) struct CheckpointProgress {
    pub checkpoint: u64,
    pub completed: Timestamp,
    /// Whether all of them take plain incremental checkpoints, as RocksDB does. Each file in
    /// `shared/` is then uploaded for one checkpoint, and used again only if that one completes.
    pub is_plain_incremental: bool,
}

impl FolderStatus {
    pub fn has_ended(&self) -> bool {
        matches!(self.liveness, Liveness::Ended(_))
    }
}

/// The folders whose job was restored, by their addresses. The files that prove a restore are
/// compacted away in time, so the catalog remembers it.
pub(super) type Restores = BTreeMap<String, Restore>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Restore {
    by: String,
    successor_snapshot_at: Timestamp,
    /// The folder's newest file then. A later one shows that a job has used it again.
    last_write: Option<Timestamp>,
    /// Whether the successor has been seen to do without the folder's files. Until then, a checkpoint
    /// of it that has left the state folders may still need them.
    #[serde(default)]
    is_outgrown: bool,
}

/// Judges job folders by the jobs that a target's snapshots show.
pub(super) struct FolderJudge<'a> {
    facts: &'a LivenessFacts<'a>,
    layout: &'a Layout,
    /// The activity of each of the layout's job folders.
    activity: &'a [Activity],
    jobs: Vec<(&'a Job, Liveness)>,
    /// Positions in `jobs`: of those with checkpoints in each job folder of the root,
    in_folder: HashMap<usize, Vec<usize>>,
    /// of those with checkpoints anywhere, by the name of their folder,
    by_folder_name: HashMap<&'a str, Vec<usize>>,
    /// and of those with only savepoints, by the start of their job id.
    by_id_prefix: HashMap<&'a str, usize>,
    by_name: HashMap<&'a str, &'a Job>,
    /// The indexes of the root's job folders, by their names.
    namesakes: HashMap<&'a str, Vec<usize>>,
}

impl<'a> FolderJudge<'a> {
    pub fn new(
        facts: &'a LivenessFacts<'a>,
        jobs: Vec<(&'a Job, Liveness)>,
        layout: &'a Layout,
        activity: &'a [Activity],
        snapshots: &Snapshots,
    ) -> Self {
        let mut judge = Self {
            facts,
            layout,
            activity,
            jobs: Vec::new(),
            in_folder: HashMap::default(),
            by_folder_name: HashMap::default(),
            by_id_prefix: HashMap::default(),
            by_name: jobs.iter().map(|&(job, _)| (&*job.name, job)).collect(),
            namesakes: HashMap::default(),
        };
        let located = snapshots
            .all()
            .iter()
            .filter_map(|known| Some((Arc::as_ptr(&known.snapshot), known.job_folder?)));
        let job_folder_of: HashMap<_, _> = located.collect();
        for (position, &(job, _)) in jobs.iter().enumerate() {
            if job.checkpoints().next().is_none() {
                judge
                    .by_id_prefix
                    .extend(savepoint_job_id_prefix(&job.folder).map(|prefix| (prefix, position)));
                continue;
            }
            judge.by_folder_name.entry(folder_name(&job.folder)).or_default().push(position);
            if let Some(&index) =
                job.snapshots.iter().find_map(|one| job_folder_of.get(&Arc::as_ptr(one)))
            {
                judge.in_folder.entry(index).or_default().push(position);
            }
        }
        for (index, folder) in layout.job_folders.iter().enumerate() {
            judge.namesakes.entry(folder_name(&folder.address)).or_default().push(index);
        }
        Self { jobs, ..judge }
    }

    /// The status of the job folder with this index, and the restore to remember for it.
    pub fn status(
        &self,
        index: usize,
        remembered: Option<&Restore>,
    ) -> (FolderStatus, Option<Restore>) {
        let (folder, activity) = (&self.layout.job_folders[index], &self.activity[index]);
        let jobs = self.jobs_of(index);
        let (mut liveness, mut is_replaced) = self.present_liveness(index);
        let mut doubt = self.doubt_about(folder, &jobs, activity);

        // What `retired` says is not remembered, so that taking an entry out takes it back.
        let proved = restore_in(&liveness, activity).filter(|_| {
            jobs.iter().all(|(_, one)| self.has_successor(one))
                && matches!(self.with_signs_of_life(index, liveness.clone()), Liveness::Ended(_))
        });
        let mut remembered = remembered
            .filter(|restore| proved.is_none() && restore.last_write >= activity.last_write)
            .cloned();
        if let Some(restore) = &mut remembered {
            restore.is_outgrown = restore.is_outgrown || self.is_accounted_for(&restore.by);
            if !restore.is_outgrown {
                doubt = Some(Doubt::SuccessorUnseen(restore.by.clone()));
            } else if !is_replaced && matches!(liveness, Liveness::Unknown | Liveness::Ended(_)) {
                let (by, successor_snapshot_at) =
                    (restore.by.as_str().into(), restore.successor_snapshot_at);
                (liveness, is_replaced) =
                    (Liveness::Ended(EndReason::Restored { by, successor_snapshot_at }), true);
            }
        }

        let (name, newest) = (folder_name(&folder.address), newest(&jobs));
        let is_only_one = self.namesakes[name].len() == 1
            && self.by_folder_name.get(name).map_or(0, Vec::len) <= jobs.len();
        let checkpoints = jobs.iter().flat_map(|(job, _)| job.checkpoints());
        let status = FolderStatus {
            name: match (newest, &doubt) {
                // It takes a new entry to retire it again.
                (Some(job), Some(Doubt::ActiveSinceRetired)) => {
                    job.latest().path.to_string_lossy().into()
                }
                (None, Some(Doubt::ActiveSinceRetired)) => folder.address.to_string_lossy().into(),
                _ if is_only_one => name.into(),
                _ => folder.address.to_string_lossy().into(),
            },
            liveness: self.with_signs_of_life(index, liveness),
            last_write: activity.last_write,
            last_checkpoint_at: checkpoints.map(|checkpoint| checkpoint.completed).max(),
            is_replaced,
            progress: progress(folder, &jobs, activity),
            doubt,
        };
        (status, proved.or(remembered))
    }

    /// The jobs that have checkpoints in the job folder with this index.
    fn jobs_of(&self, index: usize) -> Vec<&(&'a Job, Liveness)> {
        let address = &self.layout.job_folders[index].address;
        match has_random_id(address) {
            true => self.at(self.by_folder_name.get(folder_name(address))),
            false => self.at(self.in_folder.get(&index)),
        }
    }

    /// A folder's liveness without the memory of a restore, and whether it is replaced.
    fn present_liveness(&self, index: usize) -> (Liveness, bool) {
        let (folder, activity) = (&self.layout.job_folders[index], &self.activity[index]);
        let jobs = self.jobs_of(index);
        let Some((liveness, newest)) = least_ended(&jobs).zip(newest(&jobs)) else {
            let namesakes = self.at(self.by_folder_name.get(folder_name(&folder.address)));
            return self.without_checkpoint(folder, activity, &namesakes);
        };
        // A file from after an entry in `retired` shows that the last job in the folder has run again.
        let is_retired = |job: &Job| {
            let last_write = activity.last_write.filter(|_| std::ptr::eq(job, newest));
            self.facts.retired.ends_job(job, last_write)
        };
        let has_run_again = jobs.iter().any(|(job, liveness)| {
            *liveness == Liveness::Ended(EndReason::Retired) && !is_retired(job)
        });
        let liveness = match liveness {
            Liveness::Ended(_) if has_run_again => {
                self.facts.ending_by_clusters(newest).map_or(Liveness::Unknown, Liveness::Ended)
            }
            liveness => liveness.clone(),
        };
        (liveness, jobs.iter().all(|(job, one)| self.has_successor(one) || is_retired(job)))
    }

    fn with_signs_of_life(&self, index: usize, liveness: Liveness) -> Liveness {
        let id = self.layout.job_folders[index].id();
        match liveness {
            _ if id.is_some_and(|id| self.facts.clusters.is_untracked(id)) => Liveness::Running,
            Liveness::Ended(ending) if self.shows_life(&ending, &self.activity[index]) => {
                Liveness::Revived(ending)
            }
            liveness => liveness,
        }
    }

    /// Whether the job of this name has a checkpoint in sight, or is known to have ended.
    fn is_accounted_for(&self, name: &str) -> bool {
        let has_ended =
            |&index: &usize| matches!(self.present_liveness(index).0, Liveness::Ended(_));
        self.by_folder_name.contains_key(name)
            || self.by_name.contains_key(name)
            || self.facts.retired.names(name.as_ref())
            || self.namesakes.get(name).into_iter().flatten().any(has_ended)
    }

    fn doubt_about(
        &self,
        folder: &JobFolder,
        jobs: &[&(&Job, Liveness)],
        activity: &Activity,
    ) -> Option<Doubt> {
        let (retired, silent_since) =
            (self.facts.retired, self.facts.now.minus(self.facts.min_age));
        let Some(newest) = newest(jobs) else {
            let is_outdated = retired.names(&folder.address)
                && !retired.ends_folder(&folder.address, activity.last_write);
            return is_outdated.then_some(Doubt::ActiveSinceRetired);
        };
        let is_active = newest.last_snapshot_at() > silent_since;
        if !is_active && retired.is_outdated_by(newest, activity.last_write) {
            return Some(Doubt::ActiveSinceRetired);
        }
        // One checkpoint in two places is a copy, and the older of them may well be the live job's.
        let is_same_checkpoint = |job: &Job| {
            job.folder != newest.folder && job.latest().contents.id == newest.latest().contents.id
        };
        let (earlier, _) = jobs.iter().find(|(job, liveness)| {
            *liveness == Liveness::Unknown
                && job.last_snapshot_at() <= silent_since
                && !std::ptr::eq(*job, newest)
                && !is_same_checkpoint(job)
        })?;
        Some(Doubt::EarlierJob(Arc::clone(&earlier.latest().path)))
    }

    fn at(&self, positions: Option<&Vec<usize>>) -> Vec<&(&'a Job, Liveness)> {
        positions.into_iter().flatten().map(|&position| &self.jobs[position]).collect()
    }

    /// Whether a job that was restored from this one has completed a checkpoint.
    fn has_successor(&self, liveness: &Liveness) -> bool {
        match liveness {
            Liveness::Ended(EndReason::Restored { by, .. }) => {
                self.by_name.get(&**by).is_some_and(|job| job.checkpoints().next().is_some())
            }
            Liveness::Ended(EndReason::RestoredOnCluster { by }) => {
                self.by_folder_name.contains_key(by.as_str())
            }
            _ => false,
        }
    }

    /// The liveness of a folder that no checkpoint speaks for, and whether it is replaced.
    fn without_checkpoint(
        &self,
        folder: &JobFolder,
        activity: &Activity,
        namesakes: &[&(&Job, Liveness)],
    ) -> (Liveness, bool) {
        // Deployments can share a job id, and this may be the changelog of any of them.
        if least_ended(namesakes).is_some_and(|liveness| !matches!(liveness, Liveness::Ended(_))) {
            return (Liveness::Unknown, false);
        }
        let restored = activity.inherited_by.as_ref().map(|heir| EndReason::Restored {
            by: heir.path.parent().map(folder_name).unwrap_or_default().into(),
            successor_snapshot_at: heir.completed,
        });
        // Flink discards a job's checkpoints when the job is stopped with a savepoint.
        let by_savepoint = || {
            let (job, liveness) = &self.jobs[*self.by_id_prefix.get(&folder.id()?[..6])?];
            let Liveness::Ended(ending) = liveness else { return None };
            (activity.last_write <= Some(job.last_snapshot_at())).then(|| ending.clone())
        };
        let is_replaced = restored.is_some();
        let ending = restored
            .or_else(by_savepoint)
            .or_else(|| self.facts.ending_of_folder(&folder.address, activity.last_write));
        (ending.map_or(Liveness::Unknown, Liveness::Ended), is_replaced)
    }

    /// Whether the folder has been written to since the fact that shows its job to have ended.
    fn shows_life(&self, ending: &EndReason, activity: &Activity) -> bool {
        let successor = match ending {
            EndReason::Restored { by, .. } => self.by_name.get(&**by),
            _ => None,
        };
        let young_after = self.facts.now.minus(self.facts.min_age);
        let since = successor.map_or(young_after, |job| job.first_seen_at().max(young_after));
        activity.first_unread.is_some()
            || !self.facts.clusters.tracks_every_job() && activity.last_write > Some(since)
    }
}

/// The job with the latest snapshot.
fn newest<'j>(jobs: &[&(&'j Job, Liveness)]) -> Option<&'j Job> {
    jobs.iter().map(|&&(job, _)| job).max_by_key(|job| job.last_snapshot_at())
}

/// The liveness of the job that is furthest from having ended.
fn least_ended<'j>(jobs: &[&'j (&Job, Liveness)]) -> Option<&'j Liveness> {
    jobs.iter().map(|(_, liveness)| liveness).min_by_key(|liveness| match liveness {
        Liveness::Running => 0,
        Liveness::Revived(_) => 1,
        Liveness::Unknown | Liveness::LaterStateUnseen => 2,
        Liveness::Ended(_) => 3,
    })
}

fn restore_in(liveness: &Liveness, activity: &Activity) -> Option<Restore> {
    let Liveness::Ended(EndReason::Restored { by, successor_snapshot_at }) = liveness else {
        return None;
    };
    Some(Restore {
        by: by.to_string(),
        successor_snapshot_at: *successor_snapshot_at,
        last_write: activity.last_write,
        is_outgrown: false,
    })
}

fn progress(
    folder: &JobFolder,
    jobs: &[&(&Job, Liveness)],
    activity: &Activity,
) -> Option<CheckpointProgress> {
    let live = jobs.iter().filter(|(_, liveness)| !matches!(liveness, Liveness::Ended(_)));
    let latest: Vec<_> = live.filter_map(|(job, _)| job.checkpoints().last()).collect();
    let checkpoint = latest.iter().map(|one| one.contents.id).min()?;
    let has_task_folders = folder.subfolders.iter().any(|&(_, area)| area == Area::BelowShared);
    let progress = CheckpointProgress {
        checkpoint,
        completed: latest.iter().map(|one| one.completed).min()?,
        is_plain_incremental: !has_task_folders
            && latest.iter().all(|one| one.contents.is_plain_incremental),
    };
    // A job's next checkpoint adds only new files. An earlier one that turns up could name any.
    activity.first_unread.is_none_or(|unread| unread > checkpoint).then_some(progress)
}
