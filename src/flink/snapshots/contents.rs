//! What is kept of a snapshot that has been read.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use crate::storage::QUARANTINE_FOLDER;
use crate::time::Timestamp;

/// A completed checkpoint or savepoint.
#[derive(Clone, Debug)]
pub(crate) struct Snapshot {
    /// The whole address of its folder.
    pub path: Arc<Path>,
    /// The end of that path, from the state folder down. Flink may see the rest differently.
    pub below_state: PathBuf,
    /// The time of its `_metadata`.
    pub completed: Timestamp,
    /// For a checkpoint, the oldest time in its job's folder. The job began no later.
    pub folder_created: Option<Timestamp>,
    pub contents: Contents,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Contents {
    /// Its checkpoint id, which savepoints have too. A restored job counts on from it.
    pub id: u64,
    /// Whether it is the savepoint with which its job was stopped.
    pub stops_job: bool,
    /// Whether it says that it is a savepoint, whatever its folder is called.
    pub is_savepoint: bool,
    /// Whether its keyed state is incremental, with no changelog and no merged files.
    pub is_plain_incremental: bool,
    pub operators: BTreeSet<u128>,
    /// The operators that keep state under the name of a sink's writer, each with whether that
    /// state has any entry. The writer of an idle file sink has none.
    pub sink_writers: BTreeMap<u128, bool>,
    /// The operators whose state mentions a listed file or refers to a temporary one.
    pub file_operators: BTreeSet<u128>,
    /// The uuids of the [`Index`](super::index::Index) that it holds.
    pub mentioned: HashSet<u128>,
    /// The folders of the temporary files that it refers to, as Flink saw them.
    pub folders: HashMap<PathBuf, ReferencedFolder>,
    /// Whether there were too many folders to keep them all.
    pub has_more_folders: bool,
    /// The base folders of its file sinks, as Flink saw them, where its state shows them.
    pub sink_bases: BTreeSet<PathBuf>,
    /// What came before the path of each of those folders and base folders, unless that was nothing:
    /// `file:`, `hdfs://HOST`, or `s3:/` with any of its schemes. It is `s3:` if the bucket is unknown.
    pub file_systems: HashMap<PathBuf, String>,
    /// The folders on S3 for which it has references in an unknown layout. The empty path is any folder.
    pub unreadable_folders: BTreeSet<PathBuf>,
    /// The files that its sinks were still writing.
    pub in_progress: Vec<InProgressFile>,
    /// The uuids of the temporary files that it refers to, whether they are still there or not.
    pub referenced: HashSet<u128>,
    /// The uuids that name its state files.
    pub state_files: Vec<u128>,
    /// A state file that it names and that is gone, if there is one.
    pub missing: Option<MissingFile>,
    pub read_bytes: u64,
    pub skipped_bytes: u64,
}

/// What helps to find a folder, as Flink saw it, in an output tree.
#[derive(Clone, Debug)]
pub(crate) struct ReferencedFolder {
    /// The finished name of one of the files in it.
    pub finished_name: OsString,
    /// A uuid of the [`Index`](super::index::Index) from the name of one of those files.
    pub listed_uuid: Option<u128>,
}

#[derive(Clone, Debug)]
pub(crate) struct InProgressFile {
    pub id: u128,
    /// Where it will be once it is finished, as Flink saw it.
    pub finished_path: PathBuf,
}

#[derive(Clone, Debug)]
pub(crate) struct MissingFile {
    pub name: OsString,
    /// Whether it is a merged file, which holds state of several checkpoints.
    pub is_merged: bool,
}

impl Snapshot {
    pub fn is_quarantined(&self) -> bool {
        is_in_quarantine(&self.path)
    }

    /// Whether its folder is named as a checkpoint's is. Every other snapshot is a savepoint.
    pub fn is_checkpoint(&self) -> bool {
        self.path.file_name().and_then(checkpoint_id).is_some()
    }
}

pub(super) fn is_in_quarantine(path: &Path) -> bool {
    path.iter().any(|name| name == QUARANTINE_FOLDER)
}

/// The number in the folder name `chk-N`.
pub(crate) fn checkpoint_id(folder: &OsStr) -> Option<u64> {
    folder.to_str()?.strip_prefix("chk-")?.parse().ok()
}
