//! The run lock on SQLite: an `flock` on a file beside the database, which ends with its process.

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::location::with_suffix;
use crate::catalog::error::{Error, Result};

pub(super) struct RunLockFile {
    path: PathBuf,
    held: Option<File>,
}

impl RunLockFile {
    pub fn beside(database: &Path) -> Result<Self> {
        let real_path = fs::canonicalize(database);
        let real_path = real_path.map_err(|cause| Error::unusable(database.display(), cause))?;
        Ok(Self { path: with_suffix(&real_path, "-run"), held: None })
    }

    /// Takes the lock from whoever has it. The caller must be in a write transaction.
    pub fn acquire(&mut self) -> Result<()> {
        self.held = Some(self.lock_new_file().map_err(|cause| self.unusable(cause))?);
        Ok(())
    }

    /// The file is replaced, so that a paused process keeps its lock on the old one and blocks nobody.
    fn lock_new_file(&self) -> io::Result<File> {
        match fs::remove_file(&self.path) {
            Err(cause) if cause.kind() != ErrorKind::NotFound => return Err(cause),
            _ => {}
        }
        let file = File::create_new(&self.path)?;
        // Whatever this user's umask is, other users must be able to test the lock.
        file.set_permissions(Permissions::from_mode(0o644))?;
        file.lock()?;
        Ok(file)
    }

    pub fn release(&mut self) {
        // Closing would not be enough while a child process that is just starting shares the file.
        if let Some(file) = self.held.take() {
            let _ = file.unlock();
        }
    }

    pub fn is_held(&self) -> Result<bool> {
        let file = match File::open(&self.path) {
            Ok(file) => file,
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(false),
            Err(cause) => return Err(self.unusable(cause)),
        };
        match file.try_lock_shared() {
            Ok(()) => Ok(false),
            Err(TryLockError::WouldBlock) => Ok(true),
            Err(TryLockError::Error(cause)) => Err(self.unusable(cause)),
        }
    }

    fn unusable(&self, cause: io::Error) -> Error {
        Error::unusable(self.path.display(), cause)
    }
}

impl Drop for RunLockFile {
    fn drop(&mut self) {
        self.release();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lock_is_released_even_if_its_file_is_still_open_elsewhere() {
        let database = tempfile::TempDir::new().unwrap();
        File::create(database.path().join("db")).unwrap();
        let open = || RunLockFile::beside(&database.path().join("db")).unwrap();
        let mut lock = open();
        lock.acquire().unwrap();
        let _inherited = lock.held.as_ref().unwrap().try_clone().unwrap();
        assert!(open().is_held().unwrap());
        drop(lock);
        assert!(!open().is_held().unwrap());
    }
}
