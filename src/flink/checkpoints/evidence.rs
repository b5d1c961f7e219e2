//! Gathers what the listing, the snapshots, the clusters and the catalog show about one root.

use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use super::activity::Activity;
use super::expiry::{Postponement, RestoreWatch, due_checkpoints, expires_at};
use super::layout::{Area, Layout};
use super::reason::CheckpointReason;
use super::retained::{KnownSnapshot, Snapshots};
use super::status::{FolderJudge, FolderStatus, Restores};
use crate::config::checkpoints::CheckpointRoot;
use crate::flink::jobs::{
    CLOCK_SKEW, ClusterMemory, ClustersAndStateFolders, EndReason, Job, JobEvidenceInOutput,
    Liveness, LivenessFacts, Retirements,
};
use crate::storage::{Listing, Stop};
use crate::time::Timestamp;

/// What the catalog remembers about one root's jobs from one sweep to the next.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct RootMemory {
    clusters: ClusterMemory,
    restores: Restores,
    retired: Retirements,
}

/// The liveness of each job in a root's state folders, and the memory that has been brought up to
/// date for it. This is worked out before the root is listed, because both take much memory.
pub(super) struct JudgedJobs {
    liveness: Vec<Liveness>,
    memory: RootMemory,
}

impl JudgedJobs {
    pub fn new(
        observed: &ClustersAndStateFolders,
        settings: &CheckpointRoot,
        remembered: RootMemory,
        now: Timestamp,
    ) -> Self {
        let jobs = &observed.states.jobs(&settings.state, settings.min_age).jobs;
        let retired = remembered.retired.with_retired(&settings.retired, now);
        let clusters = remembered.clusters.update(
            &observed.clusters,
            &settings.rest,
            jobs,
            now,
            settings.min_age,
        );
        let with_signs: Vec<_> =
            jobs.iter().map(|job| (job, JobEvidenceInOutput::default())).collect();
        let facts = LivenessFacts {
            now,
            min_age: settings.min_age,
            retired: &retired,
            clusters: &clusters,
        };
        let liveness = facts.judge(&with_signs);
        Self { liveness, memory: RootMemory { clusters, retired, ..remembered } }
    }

    pub fn retired(&self) -> &Retirements {
        &self.memory.retired
    }
}

/// What a run has read for one root.
pub(super) struct Sources<'s> {
    pub now: Timestamp,
    pub listing: &'s Listing,
    pub observed: &'s ClustersAndStateFolders,
}

/// All that is known about one root.
pub(super) struct Evidence<'a> {
    pub now: Timestamp,
    pub min_age: Duration,
    /// It is never less than `min_age`, so that a `_metadata` is old enough to go before its files.
    pub keep_ended: Option<Duration>,
    pub layout: Layout,
    /// The status of each of the layout's job folders.
    pub folders: Vec<Rc<FolderStatus>>,
    pub snapshots: Rc<Snapshots>,
    /// Why nothing here is proved to be garbage, if that is so.
    pub obstacle: Option<CheckpointReason>,
    /// Whether `keep_ended` has passed for any checkpoint that is in its place.
    pub has_due_checkpoints: bool,
    /// Why expired checkpoints are retained after all, if they are.
    pub postponement: RefCell<Option<Postponement>>,
    /// What the catalog should remember after this run.
    pub memory: RootMemory,
    /// Set if any checkpoint is expired.
    watch: Option<RestoreWatch<'a>>,
}

impl<'a> Evidence<'a> {
    pub fn gather(
        sources: &Sources<'_>,
        settings: &'a CheckpointRoot,
        JudgedJobs { liveness, memory: remembered }: JudgedJobs,
        obstacle: Option<CheckpointReason>,
        stop: Stop<'_>,
    ) -> Self {
        let Sources { now, listing, observed: ClustersAndStateFolders { states, clusters } } =
            *sources;
        let CheckpointRoot { root, state, rest, .. } = settings;
        let min_age = settings.min_age;
        let layout = Layout::new(&listing.folders, |path| root.full_path(path));
        let snapshots = Snapshots::new(states.state_files(), states.folder(root), &layout);
        let activity = Activity::of_each(&layout, &listing.files, &snapshots);

        let jobs = &states.jobs(state, min_age).jobs;
        let (mut cluster_memory, retired) = (remembered.clusters, remembered.retired);
        let ids = layout
            .job_folders
            .iter()
            .zip(&activity)
            .filter_map(|(folder, seen)| Some((folder.id()?, seen.last_write)));
        cluster_memory.update_ids(clusters, rest, ids, now);

        let facts = LivenessFacts { now, min_age, retired: &retired, clusters: &cluster_memory };
        let judge = FolderJudge::new(
            &facts,
            jobs.iter().zip(liveness).collect(),
            &layout,
            &activity,
            &snapshots,
        );
        let mut restores = Restores::default();
        let folders = layout.job_folders.iter().enumerate().map(|(index, folder)| {
            let key = folder.address.display().to_string();
            let (status, restore) = judge.status(index, remembered.restores.get(&key));
            restores.extend(restore.map(|restore| (key, restore)));
            Rc::new(status)
        });
        let folders = folders.collect();

        let unseen_restore =
            cluster_memory.untracked().find(|(_, job)| job.writing_since.is_none());
        let unseen_checkpoint =
            cluster_memory.unseen(&retired).find(|checkpoint| checkpoint.writing_since.is_none());
        let obstacle =
            obstacle
                .or(unseen_restore.map(|(id, _)| CheckpointReason::UntrackedJob(id.into())))
                .or(unseen_checkpoint
                    .map(|one| CheckpointReason::UnseenCheckpoint(one.clone().into())));
        let mut evidence = Self {
            now,
            min_age,
            keep_ended: settings.keep_ended.map(|keep| keep.max(min_age)),
            obstacle,
            layout,
            folders,
            snapshots: Rc::new(snapshots),
            has_due_checkpoints: false,
            postponement: RefCell::default(),
            memory: RootMemory { clusters: cluster_memory, restores, retired },
            watch: None,
        };
        if evidence.obstacle.is_none() {
            evidence.expire(sources, jobs);
        }
        // A run that was killed may have put a `_metadata` away and never looked for a restore.
        if evidence.has_due_checkpoints || !states.folder(root).quarantined.is_empty() {
            evidence.watch = Some(evidence.restore_watch(sources, settings));
            evidence.watch_for_restores(stop);
        }
        evidence
    }

    /// Marks the checkpoints that `keep_ended` gives up.
    fn expire(&mut self, sources: &Sources<'_>, jobs: &[Job]) {
        let Some(keep) = self.keep_ended else { return };
        let is_due = |index: usize| {
            expires_at(&self.folders[index], keep).is_some_and(|time| time <= self.now)
        };
        let mut due = due_checkpoints(&self.snapshots, &sources.listing.files, is_due);
        self.has_due_checkpoints = !due.is_empty();
        let RootMemory { clusters, retired, .. } = &self.memory;
        let running = clusters.untracked().map(|(id, job)| (id, &job.restored_from));
        let ended = clusters.unseen(retired).map(|one| (one.job_id.as_str(), &one.restored_from));
        for (id, restored_from) in running.chain(ended) {
            let Some(source) = jobs.iter().find(|job| Some(&job.key) == restored_from.as_ref())
            else {
                continue;
            };
            let is_source = |known: &mut &KnownSnapshot| {
                source.snapshots.iter().any(|one| one.path == known.snapshot.path)
            };
            if due.extract_if(.., is_source).count() > 0 {
                self.postponement.replace(Some(Postponement::Restoring(id.into())));
            }
        }
        due.iter().for_each(|known| known.is_expired.set(true));
    }

    fn restore_watch(
        &self,
        sources: &Sources<'_>,
        settings: &'a CheckpointRoot,
    ) -> RestoreWatch<'a> {
        let mut settled = HashSet::<PathBuf>::default();
        for address in &settings.state {
            let snapshots = sources.observed.states.folder(address).by_path.iter();
            let job_paths = snapshots
                .filter(|(_, one)| one.is_checkpoint())
                .filter_map(|(path, _)| path.parent());
            settled.extend(job_paths.map(|path| address.full_path(path)));
        }
        for (folder, status) in self.layout.job_folders.iter().zip(&self.folders) {
            // A new deployment may have made the folder of a retired job id again.
            let has_ended =
                status.has_ended() && status.liveness != Liveness::Ended(EndReason::Retired);
            let paths =
                folder.paths.iter().filter(|_| has_ended || status.last_checkpoint_at.is_some());
            settled.extend(paths.map(|path| settings.root.full_path(path)));
        }
        // The clusters have listed every job that began before they were asked.
        let knows_every_job = self.memory.clusters.tracks_every_job();
        let since = self.now.minus(if knows_every_job {
            CLOCK_SKEW.min(self.min_age)
        } else {
            self.min_age
        });
        RestoreWatch {
            state: &settings.state,
            retired: self.memory.retired.clone(),
            settled,
            since,
        }
    }

    /// Retains every expired checkpoint after all, if a job could be restoring one.
    pub fn watch_for_restores(&self, stop: Stop<'_>) {
        if let Some(Err(why)) = self.watch.as_ref().map(|watch| watch.check(stop)) {
            self.snapshots.all().iter().for_each(|known| known.is_expired.set(false));
            self.postponement.replace(Some(why));
        }
    }

    /// Whether a snapshot is of the job that has this folder.
    pub fn is_own(&self, known: &KnownSnapshot, job_folder: usize) -> bool {
        match known.job_folder {
            Some(index) => index == job_folder,
            None => known
                .job_folder_name()
                .is_some_and(|name| Some(name) == self.layout.job_folders[job_folder].id()),
        }
    }

    /// The folders of ended jobs, which go if they are empty. While a job has a retained checkpoint,
    /// only the folders of its other checkpoints do.
    pub fn removable_folders(&self) -> Vec<PathBuf> {
        let retained = self.snapshots.all().iter().filter(|known| !known.is_expired.get());
        let retaining: HashSet<_> = retained.filter_map(|known| known.job_folder).collect();
        let mut removable = Vec::new();
        for (index, folder) in self.layout.job_folders.iter().enumerate() {
            if self.obstacle.is_some() || !self.folders[index].has_ended() {
                continue;
            }
            let is_whole = !retaining.contains(&index);
            let is_unused = |path, area| {
                matches!(area, Area::Checkpoint(_))
                    && self.snapshots.in_folder(path).is_none_or(|known| known.is_expired.get())
            };
            let subfolders =
                folder.subfolders.iter().filter(|(path, area)| is_whole || is_unused(path, *area));
            removable.extend(subfolders.map(|(path, _)| path.to_path_buf()));
            let below_root = folder.paths.iter().filter(|path| is_whole && path.parent().is_some());
            removable.extend(below_root.map(|path| path.to_path_buf()));
        }
        removable
    }
}
