//! What leases do on disk: create, sync, publish, copy and quarantine a target's temporary files.
//!
//! No link below a root is followed, so a link that is swapped into a path cannot lead out of the root.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;

use rustix::fs::{FileType, Stat};

use super::path::LeasePath;
use super::permissions;
use super::rules::{RecoveryStep, StepOutcome, SyncedFile};
use crate::catalog::leases::{FileRecord, Generation, State};
use crate::storage::Batch;
use crate::storage::{self, Folder, Links, LocalFolder, if_present};

/// A large copy is made in pieces of this size. After each, it is synced and can be cancelled.
const COPY_PIECE_BYTES: u64 = 32 << 20;

pub(super) fn root_inode(path: &LeasePath) -> io::Result<i64> {
    Ok(path.root.metadata()?.ino().cast_signed())
}

/// Turns `Gone` into an error if the root is no longer the folder in which the file was opened. The
/// root is then probably not mounted, and the file may well still exist.
pub(super) fn reject_gone_if_unmounted(
    outcome: StepOutcome,
    path: &LeasePath,
    file: &FileRecord,
) -> io::Result<StepOutcome> {
    if outcome == StepOutcome::Gone
        && file.state != State::Discarding
        && root_inode(path)? != file.root_inode
    {
        return Err(io::Error::other(
            "it is missing, and its root is not the folder that it was; mount that again, or give \
             the file up with `lakesweep lease recover --discard`",
        ));
    }
    Ok(outcome)
}

/// The length of a regular file. Returns `None` for anything else.
pub(super) fn regular_file_length(stat: &Stat) -> Option<u64> {
    let is_regular = FileType::from_raw_mode(stat.st_mode) == FileType::RegularFile;
    stat.st_size.try_into().ok().filter(|_| is_regular)
}

fn is_folder(stat: &Stat) -> bool {
    FileType::from_raw_mode(stat.st_mode) == FileType::Directory
}

/// One target and its temporary files, which are all in the same folder.
pub(super) struct TargetFiles<'a> {
    path: &'a LeasePath,
    folder: LocalFolder,
}

impl<'a> TargetFiles<'a> {
    /// Opens the target's folder.
    pub fn open(path: &'a LeasePath) -> io::Result<Self> {
        let root = LocalFolder::open_root(&path.root, Links::Ignore)?;
        Ok(Self { path, folder: root.into_descendant(&path.folder)? })
    }

    /// Opens the target's folder, and first makes it if it is missing.
    pub fn open_or_create(path: &'a LeasePath) -> io::Result<Self> {
        if let Some(files) = if_present(Self::open(path))? {
            return Ok(files);
        }
        let root = LocalFolder::open_root(&path.root, Links::Ignore)?;
        Ok(Self { path, folder: root.create_descendant(&path.folder)? })
    }

    pub fn sync_folder(&self) -> io::Result<()> {
        self.folder.sync()
    }

    fn stat(&self, name: &str) -> io::Result<Option<Stat>> {
        if_present(self.folder.raw_stat(name.as_ref()))
    }

    pub fn stat_target(&self) -> io::Result<Option<Stat>> {
        self.stat(&self.path.name)
    }

    pub fn stat_temporary(&self, generation: &Generation) -> io::Result<Option<Stat>> {
        self.stat(&self.path.temporary_name(generation))
    }

    /// The regular file at the target, which a commit would replace.
    fn replaced_file(&self) -> io::Result<Option<Stat>> {
        Ok(self.stat_target()?.filter(|stat| regular_file_length(stat).is_some()))
    }

    /// Creates an empty temporary file. If `is_for_client`, the writer may be another user.
    pub fn create_temporary(&self, generation: &Generation, is_for_client: bool) -> io::Result<()> {
        let replaced = self.replaced_file()?;
        // Until it has the permissions of the file that it replaces, nobody else may open it.
        let mode = if replaced.is_some() { 0o600 } else { 0o666 };
        let file = self.folder.create_file(self.path.temporary_name(generation).as_ref(), mode)?;
        if is_for_client {
            permissions::share(&file, &self.folder.own_stat()?, replaced.as_ref());
        } else if let Some(replaced) = &replaced {
            permissions::inherit(&file, replaced, self.path.absolute.as_ref());
        }
        Ok(())
    }

    /// Makes sure that a temporary file is open to no more users than the file that it will replace.
    pub fn restrict_to_replaced(&self, generation: &Generation) -> io::Result<()> {
        let Some(replaced) = self.replaced_file()? else { return Ok(()) };
        let (file, _) = self.folder.open_file(self.path.temporary_name(generation).as_ref())?;
        permissions::restrict_to(&file, &replaced, self.path.absolute.as_ref())
    }

    /// Makes a temporary file and its name durable.
    pub fn sync_temporary(&self, generation: &Generation) -> io::Result<SyncedFile> {
        // The length is read before the sync, so every byte that it counts has been synced.
        let (file, metadata) =
            self.folder.open_file(self.path.temporary_name(generation).as_ref())?;
        file.sync_all()?;
        self.sync_folder()?;
        Ok(SyncedFile { length: metadata.len(), inode: metadata.ino().cast_signed() })
    }

    /// Deletes a temporary file, if it exists.
    pub fn remove_temporary(&self, generation: &Generation) -> io::Result<()> {
        let name = self.path.temporary_name(generation);
        if_present(self.folder.remove_file(name.as_ref())).map(drop)
    }

    /// Renames a file to its target. It is safe for several processes to do this at once, and to
    /// repeat it after a crash.
    pub fn publish(&self, file: &FileRecord) -> io::Result<StepOutcome> {
        let name = self.path.temporary_name(&file.generation);
        let (from, to) = (name.as_ref(), self.path.name.as_ref());
        let renamed = match self.stat(&name)? {
            None => Err(ErrorKind::NotFound.into()),
            Some(stat) if regular_file_length(&stat) != file.length => {
                return Ok(StepOutcome::Blocked);
            }
            Some(_) if file.overwrite => self.folder.rename_over(from, to),
            Some(_) => self.folder.rename(from, to),
        };
        let Err(error) = renamed else { return Ok(StepOutcome::Published) };
        match error.kind() {
            ErrorKind::NotFound | ErrorKind::AlreadyExists if self.is_published(file)? => {
                // Where a rename is a hard link and an unlink, a crash can leave both names.
                self.remove_temporary(&file.generation)?;
                Ok(StepOutcome::Published)
            }
            ErrorKind::NotFound => Ok(StepOutcome::Gone),
            ErrorKind::AlreadyExists | ErrorKind::IsADirectory => Ok(StepOutcome::Blocked),
            _ => Err(error),
        }
    }

    /// How a step of recovery would end if it were taken now. It changes nothing.
    pub fn expected_outcome(
        &self,
        file: &FileRecord,
        step: RecoveryStep,
    ) -> io::Result<StepOutcome> {
        // A folder may have taken the file's name. It was never leased.
        let stat = self.stat_temporary(&file.generation)?.filter(|stat| !is_folder(stat));
        let size = stat.as_ref().and_then(regular_file_length);
        let bytes = size.unwrap_or(0);
        let is_target_taken = || {
            Ok::<_, io::Error>(
                self.stat_target()?.is_some_and(|found| !file.overwrite || is_folder(&found)),
            )
        };
        Ok(match step {
            RecoveryStep::Publish if self.is_published(file)? => StepOutcome::Published,
            _ if stat.is_none() => StepOutcome::Gone,
            RecoveryStep::Publish if size != file.length || is_target_taken()? => {
                StepOutcome::Blocked
            }
            RecoveryStep::Publish => StepOutcome::Published,
            RecoveryStep::Copy { length } if size < Some(length) => StepOutcome::Damaged { bytes },
            RecoveryStep::Copy { .. } => StepOutcome::Copied,
            RecoveryStep::QuarantineOriginal => StepOutcome::OriginalQuarantined,
            RecoveryStep::Discard => StepOutcome::Discarded { bytes },
        })
    }

    /// Whether the file at the target is the one that this record's commit renames.
    fn is_published(&self, file: &FileRecord) -> io::Result<bool> {
        Ok(self.stat_target()?.is_some_and(|stat| {
            stat.st_ino.cast_signed() == file.inode && regular_file_length(&stat) == file.length
        }))
    }

    /// Copies the first `length` bytes of one temporary file to a new one. The caller must then sync
    /// the copy, or remove it if this fails.
    pub fn copy_prefix(
        &self,
        from: &Generation,
        to: &Generation,
        length: u64,
        should_continue: &mut dyn FnMut() -> bool,
    ) -> io::Result<File> {
        let (original, _) = self.folder.open_file(self.path.temporary_name(from).as_ref())?;
        let mut copy = self.folder.create_file(self.path.temporary_name(to).as_ref(), 0o600)?;
        let mut remaining = length;
        while remaining > 0 {
            let mut piece = (&original).take(remaining.min(COPY_PIECE_BYTES));
            match io::copy(&mut piece, &mut copy)? {
                0 => return Err(ErrorKind::UnexpectedEof.into()),
                copied => remaining -= copied,
            }
            if remaining > 0 {
                copy.sync_data()?;
            }
            if !should_continue() {
                return Err(ErrorKind::Interrupted.into());
            }
        }
        let (original, folder) = (rustix::fs::fstat(&original)?, self.folder.own_stat()?);
        permissions::copy_for_successor(&copy, &original, &folder);
        Ok(copy)
    }

    /// Moves a file of this folder to the quarantine. Returns its size, or `None` if there is no such
    /// file.
    pub fn quarantine(&self, name: &str, batch: Batch) -> io::Result<Option<u64>> {
        let Some(stat) = self.stat(name)? else { return Ok(None) };
        // A folder may have taken the file's name. Its contents were never leased, so it stays.
        if is_folder(&stat) {
            return Ok(None);
        }
        let root = storage::open_local(&self.path.root, Links::Ignore)?;
        let folders = storage::open_in_batch(&root, batch, &self.path.folder);
        match folders.and_then(|(from, to)| from.move_file(name.as_ref(), &*to)) {
            Ok(()) => Ok(Some(regular_file_length(&stat).unwrap_or(0))),
            // Another process has moved it first.
            Err(_) if self.stat(name)?.is_none() => Ok(None),
            Err(error) => Err(error),
        }
    }
}
