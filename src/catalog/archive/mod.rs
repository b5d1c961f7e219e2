//! The archive of deleted rows, and the only SQL that deletes, archives and restores them.
//!
//! A *batch* is what one transaction removed. It has one or more *parts*, each with rows of one
//! table. A batch is written by the transaction that deletes its rows, and is dropped by the one
//! that restores them, so a crash never leaves a row in both places or in neither.

mod backend;
mod batches;
mod export;
mod families;
mod format;
mod part;
mod progress;
mod removal;
mod restore;
mod side_effects;

pub(crate) use batches::{ArchivedBatch, ArchivedRun, BatchFilter};
pub(crate) use families::HeldKeys;
pub(in crate::catalog) use part::RowSelection;
pub(crate) use part::{ArchivedRows, BatchId, Link};
pub(crate) use progress::WorkerProgress;
pub(crate) use removal::{ArchiveSettings, Removal, RemovalSettings, TransactionCost};
pub(crate) use restore::{
    NoHooks, OnConflict, Restoration, RestoreHooks, RestoreSettings, Restored,
};
