//! Why state could not be read, and what to do about it.

use std::ffi::OsString;
use std::fmt;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::storage::{Address, StorageError};
use crate::time::Timestamp;

pub(crate) const METADATA: &str = "_metadata";

#[derive(Debug, thiserror::Error)]
pub(crate) enum StateError {
    #[error(
        "cannot open the state folder {folder}: {cause}{}",
        if folder.path().ends_with(METADATA) { "; give the folder that holds this file".into() }
        else { cause.advice_on("state") }
    )]
    Unopened {
        folder: Address,
        #[source]
        cause: StorageError,
    },
    #[error(
        "cannot read {}: {cause}; everything in a state folder must be readable, or `state` must \
         name narrower folders",
        path.display()
    )]
    Unlisted {
        path: PathBuf,
        #[source]
        cause: io::Error,
    },
    #[error(
        "the state folder {folder} is a single checkpoint, and the job's other checkpoints may need \
         files that it does not; give the job's folder {job}, or the one that holds all jobs"
    )]
    SingleCheckpoint { folder: Address, job: Address },
    #[error("{} lies in a loop of links; remove the link", .0.display())]
    LinkLoop(PathBuf),
    #[error(
        "{} replaces its checkpoints faster than they can be read; raise the job's \
         `execution.checkpointing.num-retained`",
        .0.display()
    )]
    TooFast(PathBuf),
    #[error("the snapshots in {} keep changing; the next run will try again", .0.display())]
    KeepsChanging(PathBuf),
    #[error("the run was stopped")]
    Stopped,
    #[error("{}", damage.describe(path, "add its path to `retired`, or move it out of the state folder"))]
    Snapshot {
        path: PathBuf,
        /// The time of its `_metadata`.
        completed: Timestamp,
        #[source]
        damage: Damage,
    },
}

/// What is wrong with one file of a snapshot.
#[derive(Debug, thiserror::Error)]
pub(crate) struct Damage {
    pub file: OsString,
    #[source]
    pub cause: io::Error,
}

impl Damage {
    /// The whole message about the snapshot at `path`. `remedy` says how to do without it.
    pub fn describe(&self, path: &Path, remedy: &str) -> String {
        let give_up = format!("if nothing will be restored from this snapshot, {remedy}");
        let advice = match self.cause.kind() {
            ErrorKind::Unsupported => format!("; {give_up}"),
            ErrorKind::NotFound | ErrorKind::UnexpectedEof | ErrorKind::InvalidData => {
                format!("; restore it from a backup or, {give_up}")
            }
            _ => String::new(),
        };
        format!("cannot use the snapshot {}: {self}{advice}", path.display())
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (file, cause) = (self.file.display(), &self.cause);
        match cause.kind() {
            ErrorKind::Unsupported => cause.fmt(f),
            ErrorKind::NotFound => write!(f, "its file {file} is in no state folder"),
            ErrorKind::UnexpectedEof => write!(f, "its file {file} is cut short"),
            ErrorKind::InvalidData => write!(f, "its file {file} is not understood: {cause}"),
            _ => write!(f, "its file {file} cannot be read: {cause}"),
        }
    }
}
