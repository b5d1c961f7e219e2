//! Finds and reads the checkpoints and savepoints in state folders.

mod contents;
mod error;
mod folders;
mod index;
mod mentions;
mod read;
mod scan;
mod state_files;

pub(super) use contents::{Contents, InProgressFile, Snapshot, checkpoint_id};
pub(super) use error::{Damage, METADATA, StateError};
pub(super) use folders::{has_snapshot, job_and_snapshot_folders, recently_changed_job_folder};
pub(super) use index::{Index, IndexBuilder, IndexEntry};
pub(super) use scan::{StateFolder, read_all};
pub(super) use state_files::StateFileIndex;
