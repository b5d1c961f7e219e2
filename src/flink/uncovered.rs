//! Finds the quarantines that a change of `output` or `root` has left without a target.
//!
//! They are only reported. A purge first checks each file against the state, and which state that
//! was is no longer known.

use std::path::{Path, PathBuf};

use crate::report::{Check, PassKind, shell_flag};
use crate::storage::{Address, Links, QUARANTINE_FOLDER, Root};

/// A quarantine that no target restores from or purges.
pub(super) struct UncoveredQuarantine {
    /// The folder that holds it.
    folder: Address,
    kind: PassKind,
}

impl UncoveredQuarantine {
    /// Those above and below `root` that have a batch of this kind. `below` comes from a walk of the
    /// root, and `is_covered` says whether a target has the folder with this canonical path.
    pub fn around(
        root: &Root,
        below: &[PathBuf],
        kind: PassKind,
        is_covered: impl Fn(&Path) -> bool,
    ) -> Vec<Self> {
        // Marked files are still in their places, where the present target judges them.
        if root.quarantine().leaves_files_in_place() {
            return Vec::new();
        }
        // A target does not need the right to read the folders above it, so an error is no failure.
        let has_batch = |folder: &Address| {
            let batches = Root::open(folder, Links::Ignore).map(|root| root.quarantine().batches());
            matches!(batches, Ok(Ok(batches)) if batches.iter().any(|batch| batch.origin == kind))
        };
        std::iter::successors(root.address.resolved().parent(), Address::parent)
            .chain(below.iter().map(|path| root.address.join(path)))
            .filter(|folder| has_batch(folder) && !is_covered(&folder.canonical()))
            .map(|folder| Self { folder, kind })
            .collect()
    }

    /// The same words for every target that finds it, so that a report can print them once.
    pub fn warning(&self) -> String {
        let (folder, quarantine) = (&self.folder, self.folder.join(QUARANTINE_FOLDER.as_ref()));
        let (flag, entry) = match self.kind {
            PassKind::Checkpoints => ("flink-checkpoints", "a [[checkpoints]] entry whose `root`"),
            _ => ("flink-output", "a [[flink]] entry whose `output`"),
        };
        format!(
            "no target covers the quarantine {quarantine}, so its files are never purged, nor put \
             back if a job needs them; run `lakesweep undo RUN {}` for each run that its folders \
             name, or sweep it with {entry} is {folder} and whose `state` is what it was",
            shell_flag(flag, &folder.to_string())
        )
    }

    pub fn check(&self) -> Check {
        Check::warned("quarantine", self.warning())
    }
}
