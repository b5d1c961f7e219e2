//! Lists state folders without reading any snapshot.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::contents::checkpoint_id;
use super::error::{METADATA, StateError};
use super::read::SHARED_FOLDERS;
use crate::flink::format::uuid::is_job_id;
use crate::report::PassKind;
use crate::storage::{
    Address, Batch, EntryKind, Links, QUARANTINE_FOLDER, Root, Stop, if_present, is_skipped_folder,
    resolve,
};
use crate::time::Timestamp;

/// Only a loop of links goes deeper.
const MAX_DEPTH: usize = 32;

/// Whether a state folder has any snapshot. None is read.
pub(crate) fn has_snapshot(folder: &Address) -> Result<bool, StateError> {
    let root = open_state_folder(folder)?;
    let mut unsearched = vec![PathBuf::new()];
    while let Some(path) = unsearched.pop() {
        let entries = FolderEntries::list(&root, &path)?;
        if entries.has_metadata {
            return Ok(true);
        }
        let checkpoints = entries.checkpoints.iter().map(|(_, name)| name);
        unsearched.extend(entries.to_search().chain(checkpoints).map(|name| path.join(name)));
    }
    Ok(false)
}

/// The addresses of the job folders, checkpoints and savepoints in a state folder. None is read.
pub(crate) fn job_and_snapshot_folders(folder: &Address) -> Result<Vec<PathBuf>, StateError> {
    let root = open_state_folder(folder)?;
    let (mut found, mut unsearched) = (Vec::new(), vec![PathBuf::new()]);
    while let Some(path) = unsearched.pop() {
        let (entries, address) = (FolderEntries::list(&root, &path)?, root.full_path(&path));
        found.extend(entries.checkpoints.iter().map(|(_, name)| address.join(name)));
        if entries.is_job_folder || entries.has_metadata {
            found.push(address);
        }
        unsearched.extend(entries.to_search().map(|name| path.join(name)));
    }
    Ok(found)
}

/// The address of a job's folder that has changed too recently. `limit` gives the latest time that is
/// allowed for a folder, or `None` to pass over it.
pub(crate) fn recently_changed_job_folder(
    folder: &Address,
    stop: Stop<'_>,
    limit: impl Fn(&Path) -> Option<Timestamp> + Sync,
) -> Result<Option<PathBuf>, StateError> {
    let root = open_state_folder(folder)?;
    // Returns the folders in a folder, and its address if it is one that is looked for.
    let visit = |path: &PathBuf| {
        if stop() {
            return Err(StateError::Stopped);
        }
        let (entries, address) = (FolderEntries::list(&root, path)?, root.full_path(path));
        let mut has_changed = false;
        if entries.is_job_folder
            && entries.other_folders.iter().any(|name| is_shared(name))
            && let Some(time) = limit(&address)
        {
            let stat = if_present(root.stat(path))
                .map_err(|cause| StateError::Unlisted { path: address.clone(), cause })?;
            has_changed = stat.is_some_and(|stat| stat.modified > time);
        }
        let below: Vec<_> = entries.to_search().map(|name| path.join(name)).collect();
        Ok((below, has_changed.then_some(address)))
    };
    let mut level = vec![PathBuf::new()];
    while !level.is_empty() {
        let visited: Vec<_> =
            root.workers().run(|| level.par_iter().map(visit).collect::<Result<_, _>>())?;
        level.clear();
        for (below, found) in visited {
            if found.is_some() {
                return Ok(found);
            }
            level.extend(below);
        }
    }
    Ok(None)
}

/// The batches of checkpoints in the quarantine of the folder at `path`.
pub(super) fn checkpoint_batches(root: &Root, path: &Path) -> Result<Vec<OsString>, StateError> {
    let mut names = FolderEntries::list(root, path)?.other_folders;
    names.retain(|name| {
        Batch::named(name).is_some_and(|batch| batch.origin == PassKind::Checkpoints)
    });
    Ok(names)
}

/// The places in which checkpoints from `folder` are kept, if it lies below a checkpoint root.
pub(super) fn quarantines_above(folder: &Address) -> Result<Vec<Root>, StateError> {
    let open_if_present = |address: &Address| match open(address) {
        Err(StateError::Unopened { cause, .. }) if cause.cause.kind() == ErrorKind::NotFound => {
            Ok(None)
        }
        opened => opened.map(Some),
    };
    let (folder, mut found) = (folder.resolved(), Vec::new());
    // A store that only marks its files leaves them in place, where they are read like any other.
    if !matches!(folder, Address::Local(_) | Address::Hdfs(_)) {
        return Ok(found);
    }
    for above in std::iter::successors(folder.parent(), Address::parent) {
        let Some(quarantine) = open_if_present(&above.join(QUARANTINE_FOLDER.as_ref()))? else {
            continue;
        };
        let below = folder.path().strip_prefix(above.path()).expect("it lies below its ancestors");
        for batch in checkpoint_batches(&quarantine, Path::new(""))? {
            found
                .extend(open_if_present(&quarantine.address.join(&Path::new(&batch).join(below)))?);
        }
    }
    Ok(found)
}

/// The job folders outside `folder` to whose checkpoints it has links. `snapshots` are the paths of
/// its snapshots, from `folder` down.
pub(super) fn job_folders_behind_links<'a>(
    folder: &Address,
    snapshots: impl Iterator<Item = &'a PathBuf>,
) -> Vec<Address> {
    let Address::Local(folder) = folder.resolved() else { return Vec::new() };
    let job_folder = |snapshot: &PathBuf| {
        let snapshot = folder.join(snapshot);
        let metadata = resolve(&snapshot.join(METADATA));
        let checkpoint = metadata.parent()?;
        let job = checkpoint.file_name().and_then(checkpoint_id).and(checkpoint.parent())?;
        // A link to the whole of a job's folder hides nothing.
        let is_read = job.starts_with(&folder) || job == resolve(snapshot.parent()?);
        (!is_read).then(|| job.to_path_buf())
    };
    let jobs: BTreeSet<_> = snapshots.filter_map(job_folder).collect();
    jobs.into_iter().map(Address::Local).collect()
}

fn is_shared(name: &OsStr) -> bool {
    SHARED_FOLDERS.iter().any(|shared| name == *shared)
}

/// Refuses a `chk-N` folder, or a link to one, because the checkpoints beside it would not be read.
pub(super) fn open_state_folder(folder: &Address) -> Result<Root, StateError> {
    let job_folder = |address: &Address| {
        address.path().file_name().and_then(checkpoint_id).and_then(|_| address.parent())
    };
    match job_folder(&folder.resolved()).or_else(|| job_folder(folder)) {
        Some(job) => Err(StateError::SingleCheckpoint { folder: folder.clone(), job }),
        None => open(folder),
    }
}

fn open(folder: &Address) -> Result<Root, StateError> {
    Root::open(folder, Links::Follow)
        .map_err(|cause| StateError::Unopened { folder: folder.clone(), cause })
}

/// What is in one folder. A folder that is gone has nothing.
#[derive(Default)]
pub(super) struct FolderEntries {
    pub has_metadata: bool,
    pub has_any: bool,
    pub has_quarantine: bool,
    pub is_job_folder: bool,
    /// The `chk-N` folders, oldest first.
    pub checkpoints: Vec<(u64, OsString)>,
    pub other_folders: Vec<OsString>,
}

impl FolderEntries {
    pub fn list(root: &Root, path: &Path) -> Result<Self, StateError> {
        let full_path = root.full_path(path);
        if path.iter().count() > MAX_DEPTH {
            return Err(StateError::LinkLoop(full_path));
        }
        let mut entries = Self::default();
        let listed = root.list(path, &mut |entry| {
            entries.has_quarantine |=
                entry.name == QUARANTINE_FOLDER && entry.kind == EntryKind::Folder;
            if is_skipped_folder(entry.name) {
                return;
            }
            entries.has_any = true;
            match (entry.kind, checkpoint_id(entry.name)) {
                (EntryKind::Folder, Some(id)) => entries.checkpoints.push((id, entry.name.into())),
                (EntryKind::Folder, None) => entries.other_folders.push(entry.name.into()),
                _ => entries.has_metadata |= entry.name == METADATA,
            }
        });
        let name = full_path.file_name().unwrap_or_default().as_encoded_bytes();
        let has_task_folder = entries.other_folders.iter().any(|name| name == "taskowned");
        entries.is_job_folder =
            !entries.checkpoints.is_empty() || has_task_folder || is_job_id(name);
        entries.checkpoints.sort();
        if_present(listed)
            .map(|_| entries)
            .map_err(|cause| StateError::Unlisted { path: full_path, cause })
    }

    /// The other folders that could hold a snapshot. A job's shared folders never do, and can hold
    /// millions of files.
    pub fn to_search(&self) -> impl Iterator<Item = &OsString> {
        self.other_folders.iter().filter(|name| !(self.is_job_folder && is_shared(name)))
    }
}
