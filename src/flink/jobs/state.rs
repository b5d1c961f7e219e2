//! The state folders of a run, and the jobs that each target finds in its own.

use std::cell::{OnceCell, RefCell};
use std::io::ErrorKind;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};

use super::group::into_jobs;
use super::job::Job;
use super::retired::Retirements;
use crate::flink::snapshots::{
    self, Damage, Index, Snapshot, StateError, StateFileIndex, StateFolder, checkpoint_id,
};
use crate::report::Pass;
use crate::storage::{Address, Stop};
use crate::time::Timestamp;

/// The state folders and the `min_age` of a target.
type JobSetKey = (Vec<Address>, Duration);

/// Every state folder that a run needs, each read once.
pub(crate) struct StateFolders {
    folders: HashMap<Address, StateFolder>,
    /// The jobs for each list of folders, which many targets may share.
    jobs: RefCell<HashMap<JobSetKey, Rc<JobSet>>>,
    state_files: OnceCell<Rc<StateFileIndex>>,
    /// The folders whose bytes some target has reported as read.
    measured: RefCell<HashSet<Address>>,
}

/// The jobs in one target's state folders.
pub(crate) struct JobSet {
    pub jobs: Vec<Job>,
    /// The snapshots that lack a state file which Flink itself cannot have removed.
    damaged: Vec<StateError>,
}

impl StateFolders {
    pub fn read<'a>(
        addresses: impl Iterator<Item = &'a Address>,
        index: &Index,
        stop: Stop<'_>,
    ) -> Self {
        let mut seen = HashSet::default();
        let addresses: Vec<_> = addresses.filter(|&address| seen.insert(address)).collect();
        let folders = snapshots::read_all(&addresses, index, stop);
        Self {
            folders: addresses.into_iter().cloned().zip(folders).collect(),
            jobs: RefCell::default(),
            state_files: OnceCell::new(),
            measured: RefCell::default(),
        }
    }

    /// One of the folders that were read.
    pub fn folder(&self, address: &Address) -> &StateFolder {
        &self.folders[address]
    }

    /// Every snapshot that was read. Any of them protects what it names, whichever target lists it.
    pub fn snapshots(&self) -> impl Iterator<Item = &Arc<Snapshot>> {
        self.folders.values().flat_map(|folder| {
            folder.snapshots.iter().chain(&folder.quarantined).chain(&folder.beside_links)
        })
    }

    /// The state files of every snapshot that was read.
    pub fn state_files(&self) -> Rc<StateFileIndex> {
        Rc::clone(self.state_files.get_or_init(|| Rc::new(StateFileIndex::new(self.snapshots()))))
    }

    /// Each folder is read once in a run, so only the first target that uses it counts its bytes.
    pub fn measure(&self, pass: &mut Pass, state: &[Address]) {
        let (mut snapshots, mut read_bytes, mut skipped_bytes) = (0, 0_u64, 0_u64);
        for address in state {
            let folder = self.folder(address);
            snapshots += folder.snapshots.len() as u64;
            if self.measured.borrow_mut().insert(address.clone()) {
                for snapshot in &folder.snapshots {
                    read_bytes = read_bytes.saturating_add(snapshot.contents.read_bytes);
                    skipped_bytes = skipped_bytes.saturating_add(snapshot.contents.skipped_bytes);
                }
            }
        }
        pass.measure("snapshots_read", snapshots);
        pass.measure("state_read_bytes", read_bytes);
        pass.measure("state_skipped_bytes", skipped_bytes);
    }

    pub fn jobs(&self, state: &[Address], min_age: Duration) -> Rc<JobSet> {
        let group = || {
            // A snapshot is in two of the folders if one of them lies in the other.
            let mut seen = HashSet::default();
            let all = state.iter().flat_map(|address| &self.folder(address).snapshots);
            let jobs = into_jobs(
                all.filter(|one| seen.insert(Arc::as_ptr(one))).cloned().collect(),
                min_age,
            );
            Rc::new(JobSet { damaged: damaged_snapshots(&jobs), jobs })
        };
        Rc::clone(self.jobs.borrow_mut().entry((state.to_vec(), min_age)).or_insert_with(group))
    }

    /// What could not be read in these folders, apart from the snapshots of `retired` jobs. Unless
    /// this is empty, nothing can be proved from them.
    pub fn errors<'a>(
        &'a self,
        state: &[Address],
        jobs: &'a JobSet,
        retired: &Retirements,
    ) -> Vec<&'a StateError> {
        let is_retired = |snapshot: &Path, completed: Timestamp| {
            let is_checkpoint = snapshot.file_name().and_then(checkpoint_id).is_some();
            let folders = snapshot.ancestors().take(if is_checkpoint { 2 } else { 1 });
            folders.into_iter().any(|folder| retired.ends_folder(folder, completed))
        };
        let all =
            state.iter().flat_map(|address| &self.folder(address).errors).chain(&jobs.damaged);
        all.filter(|error| !matches!(error, StateError::Snapshot { path, completed, .. } if is_retired(path, *completed)))
            .collect()
    }
}

/// Flink leaves a `_metadata` without its files in two ways, and neither is damage:
///
/// - It is killed while it discards a checkpoint, which it does after completing a later one.
/// - A job claims a checkpoint with merged files, and removes those once it has moved on.
fn damaged_snapshots(jobs: &[Job]) -> Vec<StateError> {
    let mut errors = Vec::new();
    for (job, snapshot) in
        jobs.iter().flat_map(|job| job.snapshots.iter().map(move |one| (job, one)))
    {
        let Some(missing) = &snapshot.contents.missing else { continue };
        let is_later = |other: &Snapshot| {
            other.contents.missing.is_none()
                && other.contents.id > snapshot.contents.id
                && other.completed >= snapshot.completed
                && !other.contents.operators.is_disjoint(&snapshot.contents.operators)
        };
        // After a long pause, a job's next checkpoint counts as another job's.
        let is_next = |other: &&Job| {
            let first = other.checkpoints().next().filter(|_| other.folder == job.folder);
            first.is_some_and(|first| {
                first.contents.id.checked_sub(1) == Some(job.latest().contents.id)
            })
        };
        let was_discarded =
            jobs.iter().filter(is_next).chain([job]).flat_map(Job::checkpoints).any(is_later);
        let was_claimed = || missing.is_merged && jobs.iter().any(|other| is_later(other.latest()));
        if !(snapshot.is_checkpoint() && (was_discarded || was_claimed())) {
            let damage = Damage { file: missing.name.clone(), cause: ErrorKind::NotFound.into() };
            let (path, completed) = (snapshot.path.to_path_buf(), snapshot.completed);
            errors.push(StateError::Snapshot { path, completed, damage });
        }
    }
    errors
}
