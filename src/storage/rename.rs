//! The quarantine of stores that can rename: a file moves to `ROOT/.lakesweep/BATCH/PATH`, where
//! `PATH` is where it was below `ROOT`.
//!
//! The folder is its own record, so there is no manifest that a crash could leave out of step.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

use rayon::prelude::*;

use super::batch::{Batch, QUARANTINE_FOLDER};
use super::folder::{Handle, descend, open_parent, remove_empty_folders};
use super::listing::{EntryKind, ListedFile, Listing, Stop, copy_of, if_present};
use super::store::{Operation, Quarantine, SkipReason};
use super::walk::{in_groups, walk};
use super::workers::Workers;

pub(super) struct RenameQuarantine {
    pub root: Handle,
    pub workers: Workers,
}

impl Quarantine for RenameQuarantine {
    fn batches(&self) -> io::Result<Vec<Batch>> {
        let mut batches = Vec::new();
        // Anything else in the quarantine is not ours to touch.
        let listed = self.root.child(QUARANTINE_FOLDER.as_ref()).and_then(|quarantine| {
            quarantine.list(&mut |entry| {
                batches
                    .extend(Batch::named(entry.name).filter(|_| entry.kind == EntryKind::Folder));
            })
        });
        if_present(listed)?;
        batches.sort();
        Ok(batches)
    }

    fn list_batch(&self, batch: Batch, stop: Stop<'_>) -> Listing {
        match if_present(descend(&self.root, &batch.path(Path::new("")))) {
            Ok(Some(folder)) => walk(&folder, self.workers, stop, &|_| Box::new(|_| true)),
            Ok(None) => Listing::default(),
            Err(error) => Listing::failed(error),
        }
    }

    fn apply(
        &self,
        operation: Operation,
        batch: Batch,
        files: &[&ListedFile],
    ) -> Vec<Result<(), SkipReason>> {
        let apply = |group| self.apply_in_folder(operation, batch, group);
        let groups = in_groups(files, self.workers);
        let workers = match operation {
            Operation::Purge => Workers::for_removing(groups.len()),
            Operation::PutAway | Operation::Restore => self.workers,
        };
        workers.run(|| groups.into_par_iter().flat_map_iter(apply).collect())
    }

    fn tidy(&self, batch: Batch, listing: &Listing) -> io::Result<()> {
        let paths: Vec<_> = listing.folders.iter().map(|folder| batch.path(folder)).collect();
        remove_empty_folders(&self.root, &paths).map(drop)
    }

    fn check_writable(&self) -> io::Result<()> {
        self.root.check_writable()
    }
}

impl RenameQuarantine {
    fn apply_in_folder(
        &self,
        operation: Operation,
        batch: Batch,
        files: &[&ListedFile],
    ) -> Vec<Result<(), SkipReason>> {
        let folders = self.open_folders(operation, batch, files[0].folder());
        let apply = |file: &&ListedFile| {
            let applied = match &folders {
                Ok((from, to)) => apply_to_file(operation, from, to, file),
                Err(error) => Err(copy_of(error)),
            };
            applied.unwrap_or_else(|error| Err(self.skip_reason(operation, batch, file, error)))
        };
        files.iter().map(apply).collect()
    }

    /// The folder that the files are in, and the one that they go to. A purge has only the first.
    fn open_folders(
        &self,
        operation: Operation,
        batch: Batch,
        folder: &Path,
    ) -> io::Result<(Handle, Handle)> {
        let root = &self.root;
        match operation {
            Operation::PutAway => open_in_batch(root, batch, folder),
            Operation::Restore => mirror(&descend(root, &batch.path(Path::new("")))?, root, folder),
            Operation::Purge => descend(root, &batch.path(folder)).map(|from| (from.clone(), from)),
        }
    }

    fn skip_reason(
        &self,
        operation: Operation,
        batch: Batch,
        file: &ListedFile,
        error: io::Error,
    ) -> SkipReason {
        // What was not found could also be the folder that the file should go to.
        let is_gone = || {
            let path = match operation {
                Operation::PutAway => file.path(),
                Operation::Restore | Operation::Purge => batch.path(&file.path()),
            };
            let stat = open_parent(&self.root, &path).and_then(|(parent, name)| parent.stat(name));
            matches!(if_present(stat), Ok(None))
        };
        match error.kind() {
            ErrorKind::NotFound if is_gone() => SkipReason::Gone,
            ErrorKind::AlreadyExists if operation == Operation::Restore => {
                SkipReason::DestinationExists
            }
            _ => SkipReason::Failed(error),
        }
    }
}

fn apply_to_file(
    operation: Operation,
    from: &Handle,
    to: &Handle,
    file: &ListedFile,
) -> io::Result<Result<(), SkipReason>> {
    // Restoring loses nothing, so it needs no last check.
    if operation != Operation::Restore {
        if from.is_being_written(file.name())? {
            return Ok(Err(SkipReason::OpenForWriting));
        } else if !file.is_unchanged(from.stat(file.name())?) {
            return Ok(Err(SkipReason::Changed));
        }
    }
    match operation {
        Operation::Purge => from.remove_file(file.name()).map(Ok),
        Operation::PutAway | Operation::Restore => from.move_file(file.name(), &**to).map(Ok),
    }
}

/// Opens `folder` below `root`, and the same path in a batch, which is made if it is missing.
pub(crate) fn open_in_batch(
    root: &Handle,
    batch: Batch,
    folder: &Path,
) -> io::Result<(Handle, Handle)> {
    let quarantine = root.create_child(QUARANTINE_FOLDER.as_ref(), &**root)?;
    mirror(root, &quarantine.create_child(batch.to_string().as_ref(), &**root)?, folder)
}

/// Opens `path` below both `from` and `to`. A folder that is missing below `to` is made with the
/// permissions of its counterpart.
fn mirror(from: &Handle, to: &Handle, path: &Path) -> io::Result<(Handle, Handle)> {
    path.iter().try_fold((Arc::clone(from), Arc::clone(to)), |(from, to), name| {
        let from = from.child(name)?;
        let to = to.create_child(name, &*from)?;
        Ok((from, to))
    })
}
