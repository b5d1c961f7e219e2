//! Finds every snapshot in the state folders, while live jobs replace them.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use super::contents::{Contents, Snapshot, is_in_quarantine};
use super::error::{METADATA, StateError};
use super::folders::{
    FolderEntries, checkpoint_batches, job_folders_behind_links, open_state_folder,
    quarantines_above,
};
use super::index::Index;
use super::read::{SnapshotFolder, SnapshotReader};

use crate::flink::format::uuid::is_random_job_id;
use crate::storage::{Address, QUARANTINE_FOLDER, Root, Stop, if_present};
use crate::sync::lock;
use crate::time::Timestamp;

/// How often snapshots may be replaced while they are read, before the run gives up on the folder.
const MAX_ROUNDS: usize = 50;

/// Flink removes a snapshot file by file, and older versions write `_metadata` in place. So a
/// snapshot counts as damaged only once it has stayed as it is through these pauses.
const PAUSES_MS: [u64; 5] = [0, 10, 50, 200, 500];

/// What one state folder holds.
#[derive(Default)]
pub(crate) struct StateFolder {
    pub snapshots: Vec<Arc<Snapshot>>,
    /// The same snapshots, by their paths below this folder.
    pub by_path: HashMap<PathBuf, Arc<Snapshot>>,
    /// The checkpoints that a sweep has put away. They speak for no job, but `undo` can bring them
    /// back, so they still protect the output files that they name.
    pub quarantined: Vec<Arc<Snapshot>>,
    /// The checkpoints of the jobs that this folder has only a link into. They speak for no job
    /// either, and protect what they name.
    pub beside_links: Vec<Arc<Snapshot>>,
    /// The addresses of the job folders that hold no snapshot, not even a damaged one.
    pub jobs_without_snapshot: Vec<PathBuf>,
    /// What could not be read. If there is anything here, `snapshots` may be incomplete.
    pub errors: Vec<StateError>,
    /// Whether the folder has no entry at all, as a mount point without its volume has none.
    pub is_empty: bool,
}

/// Reads every snapshot in these folders once, looking for the uuids of `index`. The results are in
/// the order of `folders`.
pub(crate) fn read_all(folders: &[&Address], index: &Index, stop: Stop<'_>) -> Vec<StateFolder> {
    let mut all = scan_folders(folders, index, stop);
    for (folder, found) in folders.iter().zip(&mut all) {
        let jobs = job_folders_behind_links(folder, found.by_path.keys());
        for job in scan_folders(&Vec::from_iter(&jobs), index, stop) {
            found.beside_links.extend(job.snapshots.into_iter().chain(job.quarantined));
            found.errors.extend(job.errors);
        }
    }
    all
}

fn scan_folders(folders: &[&Address], index: &Index, stop: Stop<'_>) -> Vec<StateFolder> {
    let open_with_quarantines =
        |folder: &&Address| Ok((open_state_folder(folder)?, quarantines_above(folder)?));
    let opened: Vec<Result<_, StateError>> = folders.iter().map(open_with_quarantines).collect();
    let roots =
        opened.iter().flatten().flat_map(|(root, above)| std::iter::once(root).chain(above));
    let roots: Vec<_> = roots.collect();
    let (reader, cache) = (SnapshotReader { index, roots: &roots, stop }, Mutex::default());
    let scans: Vec<_> = roots.iter().map(|root| StateScan::new(root, reader, &cache)).collect();
    // A job that starts meanwhile may claim and remove the snapshot that it restored, and a
    // savepoint may be moved to a folder that was listed already. So the folders are searched again
    // until nothing new turns up.
    for round in 1..=MAX_ROUNDS {
        let changed: Vec<_> = scans.iter().filter(|scan| scan.search_root()).collect();
        if changed.is_empty() {
            break;
        }
        for scan in changed.into_iter().filter(|_| round == MAX_ROUNDS) {
            scan.fail(StateError::KeepsChanging(scan.root.full_path("".as_ref())));
        }
    }
    let mut scanned = scans.into_iter().map(StateScan::finish).collect::<Vec<_>>().into_iter();
    let result = |opened: Result<(Root, Vec<Root>), _>| match opened {
        Ok((_, above)) => {
            let mut found = scanned.next().expect("there is a scan for each open folder");
            for quarantine in scanned.by_ref().take(above.len()) {
                found.quarantined.extend(quarantine.snapshots);
                found.errors.extend(quarantine.errors);
            }
            found.is_empty &= found.quarantined.is_empty();
            found
        }
        Err(error) => StateFolder { errors: vec![error], ..StateFolder::default() },
    };
    opened.into_iter().map(result).collect()
}

/// The search of one state folder.
struct StateScan<'a> {
    root: &'a Root,
    canonical: PathBuf,
    reader: SnapshotReader<'a>,
    /// The snapshots of all scans by canonical path, since one state folder may lie in another.
    cache: &'a Mutex<HashMap<PathBuf, Arc<Snapshot>>>,
    progress: Mutex<ScanProgress>,
}

#[derive(Default)]
struct ScanProgress {
    found: StateFolder,
    /// The snapshots that have been dealt with, and how that went.
    snapshots: HashMap<PathBuf, ReadResult>,
    /// Every job folder that has been listed.
    listed_jobs: HashSet<PathBuf>,
    /// The job folders of which a current checkpoint has been read.
    jobs: HashSet<PathBuf>,
    /// The folders that jobs may share, and that have been read for the first time.
    read_once: HashSet<PathBuf>,
    /// Whether a snapshot has appeared or vanished in this round.
    has_changed: bool,
    /// Whether a folder could not be searched, which makes the rest pointless.
    has_failed: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ReadResult {
    Complete,
    Damaged,
    /// It has no `_metadata`, because it is not complete yet or is being removed.
    Absent,
    /// It was removed or replaced while it was read.
    Vanished,
}

impl<'a> StateScan<'a> {
    fn new(
        root: &'a Root,
        reader: SnapshotReader<'a>,
        cache: &'a Mutex<HashMap<PathBuf, Arc<Snapshot>>>,
    ) -> Self {
        // On HDFS a canonical path leaves out the cluster, so it cannot identify a snapshot.
        let canonical = match root.address {
            Address::Local(_) => root.address.canonical(),
            _ => root.full_path("".as_ref()),
        };
        Self { root, canonical, reader, cache, progress: Mutex::default() }
    }

    fn progress(&self) -> MutexGuard<'_, ScanProgress> {
        lock(&self.progress)
    }

    fn fail(&self, error: StateError) {
        let mut progress = self.progress();
        progress.found.errors.push(error);
        progress.has_failed = true;
    }

    fn finish(self) -> StateFolder {
        let ScanProgress { mut found, snapshots, mut listed_jobs, has_failed, .. } =
            self.progress.into_inner().unwrap_or_else(PoisonError::into_inner);
        if !has_failed {
            let in_place = snapshots.keys().filter(|path| !is_in_quarantine(path));
            for folder in in_place.flat_map(|path| path.ancestors()) {
                listed_jobs.remove(folder);
            }
            found.jobs_without_snapshot =
                listed_jobs.iter().map(|job| self.root.full_path(job)).collect();
        }
        found.snapshots.sort_by(|a, b| a.path.as_os_str().cmp(b.path.as_os_str()));
        found
    }

    /// Searches the whole folder once, and returns whether anything had changed.
    fn search_root(&self) -> bool {
        if !self.progress().has_failed
            && let Err(error) = self.root.workers().run(|| self.search(Path::new("")))
        {
            self.fail(error);
        }
        std::mem::take(&mut self.progress().has_changed)
    }

    fn search(&self, path: &Path) -> Result<(), StateError> {
        let mut entries = self.list(path)?;
        if path == "" {
            self.progress().found.is_empty = !entries.has_any;
        }
        if entries.is_job_folder && !is_in_quarantine(path) {
            self.progress().listed_jobs.insert(path.into());
        }
        if entries.has_metadata {
            self.read_snapshot(path, None)?;
        }
        if !entries.checkpoints.is_empty() && !self.progress().jobs.contains(path) {
            entries = self.read_checkpoints(path, entries)?;
        }
        let mut folders: Vec<_> = entries.to_search().map(|name| path.join(name)).collect();
        if entries.has_quarantine {
            let quarantine = path.join(QUARANTINE_FOLDER);
            let batches = checkpoint_batches(self.root, &quarantine)?;
            folders.extend(batches.iter().map(|batch| quarantine.join(batch)));
        }
        folders.par_iter().try_for_each(|folder| self.search(folder))
    }

    /// Reads the checkpoints in a job's folder until one of its latest has been read whole. That is
    /// enough, because a file that a later checkpoint needs is named in that one or younger than it.
    fn read_checkpoints(
        &self,
        job: &Path,
        mut entries: FolderEntries,
    ) -> Result<FolderEntries, StateError> {
        use ReadResult::*;
        let created = self.oldest_time(job, &entries)?;
        for _ in 0..MAX_ROUNDS {
            // Oldest first, because Flink removes a checkpoint only after it has completed the next.
            let read = |(_, name): &(u64, OsString)| self.read_snapshot(&job.join(name), created);
            let results = entries.checkpoints.iter().map(read).collect::<Result<Vec<_>, _>>()?;
            let has_current = matches!(results[..], [.., Complete] | [.., Complete, Absent]);
            let listed = entries.checkpoints.clone();
            if results.iter().any(|&result| result != Complete) {
                entries = self.list(job)?;
            }
            // Where jobs share a folder, one of the earlier checkpoints may have been another job's
            // latest. Its replacement then has an id below the last one too.
            let mut new =
                entries.checkpoints.iter().filter(|one| listed.binary_search(one).is_err());
            if has_current && new.all(|one| Some(one) > listed.last()) {
                // A new deployment can claim a snapshot that has yet to be read, and checkpoint into a
                // folder whose name is not its own. So such a folder is read again after all others.
                let name = job.file_name().unwrap_or_default().as_encoded_bytes();
                let mut progress = self.progress();
                if is_random_job_id(name) || !progress.read_once.insert(job.into()) {
                    progress.jobs.insert(job.into());
                }
                return Ok(entries);
            } else if listed == entries.checkpoints && !results.contains(&Vanished) {
                return Ok(entries);
            }
        }
        Err(StateError::TooFast(self.root.full_path(job)))
    }

    fn read_snapshot(
        &self,
        path: &Path,
        folder_created: Option<Timestamp>,
    ) -> Result<ReadResult, StateError> {
        if let Some(&result) = self.progress().snapshots.get(path) {
            return Ok(result);
        }
        let stat = if_present(self.root.stat(&path.join(METADATA)));
        let Some(metadata) = stat.map_err(|cause| self.unlisted(path, cause))? else {
            return Ok(ReadResult::Absent);
        };

        let (full_path, canonical) = (self.root.full_path(path), self.canonical.join(path));
        let cached = lock(self.cache).get(&canonical).cloned();
        let read = match cached {
            Some(snapshot) => Ok(snapshot),
            None => {
                let folder = SnapshotFolder { root: self.root, path, metadata };
                let contents = self.reader.read(&folder);
                let is_whole = matches!(contents, Ok(Contents { missing: None, .. }));
                if !is_whole && self.is_being_removed(&folder) {
                    self.progress().has_changed = true;
                    return Ok(ReadResult::Vanished);
                }
                contents.map(|contents| {
                    let (below_state, completed) = (path.into(), metadata.modified);
                    let path = full_path.as_path().into();
                    Arc::new(Snapshot { path, below_state, completed, folder_created, contents })
                })
            }
        };

        let is_whole = read.as_ref().is_ok_and(|snapshot| snapshot.contents.missing.is_none());
        let result = if is_whole { ReadResult::Complete } else { ReadResult::Damaged };
        let mut progress = self.progress();
        progress.snapshots.insert(path.into(), result);
        progress.has_changed = true;
        match read {
            Ok(snapshot) => {
                lock(self.cache).insert(canonical, Arc::clone(&snapshot));
                if is_in_quarantine(path) {
                    progress.found.quarantined.push(snapshot);
                } else {
                    progress.found.by_path.insert(path.into(), Arc::clone(&snapshot));
                    progress.found.snapshots.push(snapshot);
                }
            }
            Err(damage) => {
                let (path, completed) = (full_path, metadata.modified);
                progress.found.errors.push(StateError::Snapshot { path, completed, damage })
            }
        }
        Ok(result)
    }

    /// Waits a moment to see whether a snapshot that seems damaged is just being removed or written.
    fn is_being_removed(&self, folder: &SnapshotFolder<'_>) -> bool {
        PAUSES_MS.into_iter().take_while(|_| !(self.reader.stop)()).any(|pause| {
            std::thread::sleep(Duration::from_millis(pause));
            folder.has_changed()
        })
    }

    fn list(&self, path: &Path) -> Result<FolderEntries, StateError> {
        if (self.reader.stop)() {
            Err(StateError::Stopped)
        } else {
            FolderEntries::list(self.root, path)
        }
    }

    /// The oldest time of the folders in a job's folder.
    fn oldest_time(
        &self,
        job: &Path,
        entries: &FolderEntries,
    ) -> Result<Option<Timestamp>, StateError> {
        let names =
            entries.checkpoints.par_iter().map(|(_, name)| name).chain(&entries.other_folders);
        let stats: Result<Vec<_>, _> =
            names.map(|name| if_present(self.root.stat(&job.join(name)))).collect();
        let stats = stats.map_err(|cause| self.unlisted(job, cause))?;
        Ok(stats.into_iter().flatten().map(|stat| stat.modified).min())
    }

    fn unlisted(&self, path: &Path, cause: std::io::Error) -> StateError {
        StateError::Unlisted { path: self.root.full_path(path), cause }
    }
}
