//! The folders and file names that Flink makes below a checkpoint root. Pure.
//!
//! ```text
//! JOB/chk-N/_metadata          a complete checkpoint
//! JOB/chk-N/UUID               state that only this checkpoint uses
//! JOB/shared/UUID              state that incremental checkpoints share
//! JOB/shared/op_*/db/UUID      ForSt's live files
//! JOB/shared/job_*/UUID        merged files, and likewise below taskowned/
//! JOB/taskowned/UUID           the changelog's materialized state
//! JOB/dstl/UUID                the changelog itself
//! ```

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use crate::flink::format::file_name::{checked_by, split_in_progress};
use crate::flink::format::uuid;
use crate::flink::jobs::{folder_name, has_random_id};
use crate::flink::snapshots::{METADATA, checkpoint_id};
use crate::storage::UploadName;

/// How the folders of operators and task managers in `shared/` and `taskowned/` begin.
const TASK_FOLDER_PREFIXES: [&[u8]; 3] = [b"op_", b"job_", b"tm_"];

/// A part of a job's folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Area {
    /// `chk-N/`.
    Checkpoint(u64),
    /// `shared/` itself.
    Shared,
    /// A folder in `shared/`, which only ForSt and file merging make.
    BelowShared,
    /// `taskowned/` and `dstl/`.
    TaskOwned,
}

impl Area {
    fn named(name: &OsStr) -> Option<Self> {
        match name.as_encoded_bytes() {
            b"shared" => Some(Self::Shared),
            b"taskowned" | b"dstl" => Some(Self::TaskOwned),
            _ => checkpoint_id(name).map(Self::Checkpoint),
        }
    }
}

/// Whether a folder could lie in a part of a job's folder, going by its path alone.
pub(super) fn could_hold_state(folder: &Path) -> bool {
    folder.iter().any(|name| Area::named(name).is_some())
}

/// The name of a file that Flink writes. A checksum file counts as the file that it belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FlinkName {
    State(u128),
    Metadata,
    /// A `_metadata` that was still being written. On S3 that is an open upload.
    UnfinishedMetadata,
}

impl FlinkName {
    pub fn of(name: &OsStr) -> Option<Self> {
        if let Some(upload) = UploadName::of(name) {
            return (upload.target == METADATA).then_some(Self::UnfinishedMetadata);
        }
        let name = checked_by(name).unwrap_or(name);
        if name == METADATA {
            Some(Self::Metadata)
        } else if let Some((finished, _)) = split_in_progress(name) {
            (finished == METADATA.as_bytes()).then_some(Self::UnfinishedMetadata)
        } else {
            uuid::whole(name.as_encoded_bytes())
                .filter(|_| name.len() == uuid::LEN)
                .map(Self::State)
        }
    }
}

/// Whose a folder is, and which part of that job's folder.
#[derive(Clone, Copy, Debug)]
pub(super) struct Place {
    /// An index into [`Layout::job_folders`].
    pub job_folder: usize,
    pub area: Area,
}

/// The folder of a job's checkpoints, together with every other that is named after the same
/// random job id. The changelog and entropy injection both give a job further folders.
pub(super) struct JobFolder {
    /// Their paths from the root. There is at least one.
    pub paths: Vec<Arc<Path>>,
    /// The whole address of the first.
    pub address: PathBuf,
    /// The paths of the folders that Flink made in them, each with its area.
    pub subfolders: Vec<(Arc<Path>, Area)>,
}

impl JobFolder {
    /// The job id that it is named after, if any.
    pub fn id(&self) -> Option<&str> {
        Some(folder_name(&self.address)).filter(|name| uuid::is_job_id(name.as_bytes()))
    }
}

/// The job folders below one root.
#[derive(Default)]
pub(super) struct Layout {
    pub job_folders: Vec<JobFolder>,
    by_path: HashMap<Arc<Path>, usize>,
    places: HashMap<Arc<Path>, Place>,
}

impl Layout {
    /// `folders` are all those below the root, each before the folders in it.
    pub fn new(folders: &[Arc<Path>], address_of: impl Fn(&Path) -> PathBuf) -> Self {
        let mut layout = Self::default();
        let (job_paths, mut by_id) = (job_paths(folders, &address_of), HashMap::default());
        for folder in folders {
            if job_paths.contains(&**folder) {
                layout.add_job_folder(folder, address_of(folder), &mut by_id);
            } else if let Some(place) = layout.place_of_new(folder) {
                layout.places.insert(Arc::clone(folder), place);
                let subfolders = &mut layout.job_folders[place.job_folder].subfolders;
                subfolders.push((Arc::clone(folder), place.area));
            }
        }
        layout
    }

    /// `None` for a folder in which Flink keeps no state files.
    pub fn place(&self, folder: &Path) -> Option<Place> {
        self.places.get(folder).copied()
    }

    /// The index of the job folder with this path.
    pub fn job_folder_at(&self, path: &Path) -> Option<usize> {
        self.by_path.get(path).copied()
    }

    fn add_job_folder(
        &mut self,
        path: &Arc<Path>,
        address: PathBuf,
        by_id: &mut HashMap<String, usize>,
    ) {
        let next = self.job_folders.len();
        let index = match has_random_id(&address) {
            true => *by_id.entry(folder_name(&address).into()).or_insert(next),
            false => next,
        };
        if index == next {
            self.job_folders.push(JobFolder { paths: Vec::new(), address, subfolders: Vec::new() });
        }
        self.job_folders[index].paths.push(Arc::clone(path));
        self.by_path.insert(Arc::clone(path), index);
    }

    /// Works out a folder's place from that of its parent.
    fn place_of_new(&self, folder: &Path) -> Option<Place> {
        let (parent, name) = (folder.parent()?, folder.file_name()?);
        if let Some(job_folder) = self.job_folder_at(parent) {
            return Some(Place { job_folder, area: Area::named(name)? });
        }
        let above = self.place(parent)?;
        let name = name.as_encoded_bytes();
        let is_task_folder = TASK_FOLDER_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
        let is_forst_folder = name == b"db" || name.starts_with(b"_dummy_dir_");
        let area = match above.area {
            Area::Shared if is_task_folder => Area::BelowShared,
            Area::BelowShared if is_forst_folder => Area::BelowShared,
            Area::TaskOwned if is_task_folder => Area::TaskOwned,
            _ => return None,
        };
        Some(Place { area, ..above })
    }
}

/// The paths of the folders that Flink made for a job. Anyone can have a folder called `shared`,
/// so that alone is not enough.
fn job_paths<'a>(
    folders: &'a [Arc<Path>],
    address_of: impl Fn(&Path) -> PathBuf,
) -> HashSet<&'a Path> {
    let job_path = |folder: &'a Arc<Path>| {
        let (parent, name) = (folder.parent()?, folder.file_name()?);
        let only_flink_makes_it =
            matches!(Area::named(name)?, Area::Checkpoint(_)) || name == "taskowned";
        let has_job_id = || uuid::is_job_id(folder_name(&address_of(parent)).as_bytes());
        (only_flink_makes_it || has_job_id()).then_some(parent)
    };
    folders.iter().filter_map(job_path).collect()
}
