//! The SQL of the sweep of the built-in tables: reading versions, deleting them, and the records
//! that are kept about them.

mod archived;
mod backend;
mod bars;
mod deletion;
mod keys;
mod records;
mod rewrites;
mod snapshot;

pub(crate) use archived::VersionRestoreHooks;
pub(super) use backend::lock_datasets;
pub(crate) use deletion::{PieceCursor, SweptGroup, VersionRemoval};
pub(crate) use keys::{DatasetVersions, StoredDataset};
pub(crate) use records::GuardState;
pub(crate) use snapshot::VersionSnapshot;
