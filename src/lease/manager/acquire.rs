//! The steps that give a writer a file: `open` and `resume`.

use std::io;
use std::path::Path;

use super::{Manager, check_holder, check_holder_limit, check_target};
use crate::catalog::leases::{FileChange, FileRecord};
use crate::lease::disk::{self, TargetFiles};
use crate::lease::error::{ErrorKind, Result};
use crate::lease::path::{LeasePath, new_generation};
use crate::lease::rules::{self, AcquireMode, Acquisition, Existing, LeaseTimers};
use crate::lease::status::FileStatus;

/// A second attempt is normal after a recovery. More are needed only if other writers get there first.
const MAX_ATTEMPTS: usize = 3;

impl Manager<'_> {
    /// Leases a target, and makes an empty temporary file beside it.
    ///
    /// It is safe to repeat: a holder that has not yet written to its file gets the same file again.
    pub fn open(&mut self, holder: &str, target: &Path, existing: Existing) -> Result<FileStatus> {
        check_holder(holder)?;
        let path = LeasePath::for_target(self.config, target)?;
        let io_error = |cause| path.io_error("open", cause);
        let files = TargetFiles::open_or_create(&path).map_err(io_error)?;
        let root_inode = disk::root_inode(&path).map_err(io_error)?;
        let generation = new_generation();
        let new_record = || {
            check_target(&files, &path, existing)?;
            Ok(rules::new_record(&path.absolute, holder, generation.clone(), existing, root_inode))
        };
        // The record is stored before the file is made, so a crash cannot leave a file with no record.
        let record = self.acquire(&path, holder, AcquireMode::Open(existing), new_record)?;
        match files.create_temporary(&record.generation, self.serves_clients) {
            Ok(()) => Ok(record.into()),
            // An earlier `open` by this holder made the file.
            Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => {
                let stat = files.stat_temporary(&record.generation).map_err(io_error)?;
                // If it has been written to, this is not a retry, and the caller expects an empty file.
                match stat.as_ref().and_then(disk::regular_file_length) {
                    Some(0) => Ok(record.into()),
                    _ => Err(rules::already_open(holder, &path.absolute)),
                }
            }
            Err(cause) => {
                // A record from an earlier `open` stays, because its caller may be writing the file.
                if record.generation == generation {
                    let _ = self.abort(holder, &FileStatus::from(record).file);
                }
                Err(io_error(cause))
            }
        }
    }

    /// Takes over the bytes that the target's last writer checkpointed or closed.
    pub fn resume(&mut self, holder: &str, target: &Path) -> Result<FileStatus> {
        check_holder(holder)?;
        let path = LeasePath::for_target(self.config, target)?;
        let record = self.acquire(&path, holder, AcquireMode::Resume, || {
            Err(ErrorKind::NotFound.because(format!(
                "cannot resume {}: it was already published, or has no checkpoint; check whether \
                 it exists, or open it",
                path.absolute
            )))
        })?;
        let stat =
            TargetFiles::open(&path).and_then(|files| files.stat_temporary(&record.generation));
        let status = FileStatus::from(record);
        let problem = match stat.map(|stat| stat.as_ref().and_then(disk::regular_file_length)) {
            Ok(length_on_disk) if length_on_disk == status.length => return Ok(status),
            Ok(_) => "was changed or removed since its last checkpoint".into(),
            Err(cause) => format!("cannot be read: {cause}"),
        };
        self.release(holder, &status.file)?;
        Err(ErrorKind::Conflict.because(format!("{} {problem}; try again", status.file.display())))
    }

    /// Makes `holder` the holder of the target. If the lease on the target has passed the soft limit,
    /// the file is recovered first. `if_unleased` gives the result for a target that has no record.
    fn acquire(
        &mut self,
        path: &LeasePath,
        holder: &str,
        mode: AcquireMode,
        if_unleased: impl Fn() -> Result<FileRecord>,
    ) -> Result<FileRecord> {
        let (config, expiry_basis) = (self.config, self.expiry_basis);
        for _ in 0..MAX_ATTEMPTS {
            // This may look at the disk, so it is called before the transaction begins.
            let if_unleased = if_unleased();
            let record = self.catalog.write_leases(|leases| -> Result<_> {
                let before = leases.file(&path.absolute)?;
                let after = match &before {
                    None => if_unleased?,
                    Some(file) => {
                        let renewed_at = leases.holder_renewed_at(file)?;
                        let timers = LeaseTimers::new(leases.times, expiry_basis, &config.leases);
                        match rules::acquire(file, renewed_at, holder, mode, timers)? {
                            Acquisition::Adopt => rules::adopt(file, holder),
                            Acquisition::Reopen => file.clone(),
                            Acquisition::RecoverFirst(taken) => *taken,
                        }
                    }
                };
                leases.save_files(&[FileChange { before, after: Some(after.clone()) }])?;
                check_holder_limit(leases, holder, config)?;
                Ok(after)
            })?;
            if record.holder.is_some() {
                return Ok(record);
            }
            // With no holder, the file must be recovered before the next attempt.
            self.recover_now(&path.absolute)?;
        }
        Err(ErrorKind::Held.because(format!("others are taking {}; try again", path.absolute)))
    }
}
