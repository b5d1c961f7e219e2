//! Puts a run's files back, going by the quarantine alone.

use std::io::ErrorKind;

use super::operation::{BatchOperation, StatedReason};
use super::quarantine::{Quarantined, tidy};
use super::rules::is_marker;
use crate::report::{Outcome, Pass, PassKind};
use crate::run::{RunKey, Undo, UndoError};
use crate::storage::{Address, Batch, Links, Operation, QUARANTINE_FOLDER, Root, StorageError};

/// The quarantine of one root.
#[derive(Clone)]
pub(crate) struct UndoFiles {
    address: Address,
    /// Whose batches are restored. `None` stands for those of any kind.
    origin: Option<PassKind>,
    may_be_gone: bool,
}

impl UndoFiles {
    /// The files that one kind of target put away below `address`.
    pub fn of_target(address: Address, origin: PassKind) -> Self {
        Self { address, origin: Some(origin), may_be_gone: false }
    }

    /// All files that were put away below a folder that the user names.
    pub fn in_folder(address: Address) -> Self {
        Self { address, origin: None, may_be_gone: false }
    }

    /// All files that were put away below a folder that the history names, if it still exists.
    pub fn remembered(address: Address) -> Self {
        Self { address, origin: None, may_be_gone: true }
    }

    /// The run that put a batch away, if it is a batch that this restores.
    fn run_of(&self, batch: &Batch) -> Option<RunKey> {
        let id = batch.run.filter(|_| self.origin.is_none_or(|origin| origin == batch.origin))?;
        Some(RunKey { started_at: batch.at, id })
    }

    fn open(&self) -> Result<Root, Unopened> {
        Root::open(&self.address, Links::Ignore).map_err(|cause| Unopened(self.place(), cause))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("cannot open {0} to look into its quarantine: {1}")]
struct Unopened(String, #[source] StorageError);

impl Undo for UndoFiles {
    fn place(&self) -> String {
        self.address.to_string()
    }

    fn runs(&self) -> Result<Vec<RunKey>, UndoError> {
        let root = match self.open() {
            Err(Unopened(_, error))
                if self.may_be_gone && error.cause.kind() == ErrorKind::NotFound =>
            {
                return Ok(Vec::new());
            }
            opened => opened?,
        };
        let batches = root.quarantine().batches();
        let batches =
            batches.map_err(|cause| root.list_error(QUARANTINE_FOLDER.as_ref(), cause))?;
        Ok(batches.iter().filter_map(|batch| self.run_of(batch)).collect())
    }

    fn restore(&self, run: RunKey, pass: &mut Pass) {
        let root = match self.open() {
            Ok(root) => root,
            Err(error) => return pass.fail(error),
        };
        let listed =
            Quarantined::list_with_marks(&root, &|| false, |batch| self.run_of(batch) == Some(run));
        listed.errors.iter().for_each(|error| pass.fail(error));
        let reason =
            StatedReason { code: "undone", why: format!("run {} had quarantined it", run.id) };
        for &(batch, ref listing) in &listed.batches {
            let files = listing.files.iter().map(|file| (file, &reason));
            let (markers, others): (Vec<_>, Vec<_>) = files.partition(|(file, _)| is_marker(file));
            let mut restore = BatchOperation::new(&root, batch, Operation::Restore);
            restore.apply(pass, others);
            if pass.errors.is_empty() {
                restore.apply(pass, markers);
            } else if let Some((first, _)) = markers.first() {
                pass.note(format!("files such as {first} mark other files as complete, so they stay in quarantine until those are back"));
            }
            tidy(pass, &root, batch, listing);
        }
        if pass.total(Outcome::Held).count > 0 {
            pass.refuse("other files are at some of the old paths; move those away and undo again");
        }
    }
}
