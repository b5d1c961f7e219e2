//! Reading a database in WAL mode without creating its `-wal` and `-shm` files.
//!
//! If the files exist, SQLite can read through them. If not, it can only read the database as
//! `immutable`, which takes no locks and gives wrong answers if a writer changes the file. So the
//! reader watches for a writer itself: it switches to the log as soon as there is one, and discards
//! a read during which the file changed.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, RawFd};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::thread::sleep;
use std::time::{Duration, SystemTime};

use super::location::with_suffix;
use super::{busy, handle};
use crate::catalog::error::{Error, Result};
use crate::sync::lock;

/// Longer than a tick of the clock that stamps files. Two writes within a tick get the same time.
const CLOCK_TICK: Duration = Duration::from_millis(20);

pub(super) struct ReadOnlyWal {
    database: PathBuf,
    lock: SharedLock,
    /// While the database is read as immutable, the modification time that it must keep.
    unchanged_since: Option<SystemTime>,
}

impl ReadOnlyWal {
    /// The URI parameters for reading through a log that exists.
    pub const THROUGH_LOG: &str = "mode=ro&readonly_shm=1";

    pub fn lock(database: &Path) -> Result<Self> {
        let unusable = |cause| Error::unusable(database.display(), cause);
        let lock = SharedLock::acquire(database).map_err(|cause| match cause.kind() {
            ErrorKind::WouldBlock => Error::Busy("database is locked".into()),
            _ => unusable(cause),
        })?;
        let mut reader = Self { database: database.into(), lock, unchanged_since: None };
        if !reader.has_log() {
            let modified = reader.modified().map_err(unusable)?;
            // After this pause, any write gives the file a later time.
            sleep(CLOCK_TICK.saturating_sub(modified.elapsed().unwrap_or_default()));
            reader.unchanged_since = Some(modified);
        }
        Ok(reader)
    }

    pub fn database(&self) -> &Path {
        &self.database
    }

    /// The URI parameters with which to open the database.
    pub fn uri_parameters(&self) -> &'static str {
        if self.unchanged_since.is_some() { "immutable=1" } else { Self::THROUGH_LOG }
    }

    /// Whether the database is read as immutable, though a writer has created a log by now.
    pub fn has_missed_log(&self) -> bool {
        self.unchanged_since.is_some() && self.has_log()
    }

    pub fn note_reading_through_log(&mut self) {
        self.unchanged_since = None;
    }

    /// Fails if what was read as immutable may be inconsistent. The next attempt will use the log.
    pub fn check_unchanged(&self) -> Result<()> {
        match self.unchanged_since {
            Some(time) if self.modified().ok() != Some(time) => {
                Err(Error::Busy("another program changed it while it was being read".into()))
            }
            _ => Ok(()),
        }
    }

    /// A writer creates an empty `-wal` a moment before the `-shm`, without which it cannot be read.
    fn has_log(&self) -> bool {
        let Ok(log) = with_suffix(&self.database, "-wal").metadata() else { return false };
        log.len() > 0 || with_suffix(&self.database, "-shm").exists()
    }

    fn modified(&self) -> io::Result<SystemTime> {
        self.lock.file.metadata()?.modified()
    }
}

/// The lock that every SQLite connection in WAL mode holds on the database. While anyone holds it, a
/// writer that closes neither checkpoints nor removes the log. It blocks no write.
struct SharedLock {
    file: &'static File,
}

/// How many [`SharedLock`]s use each descriptor. The kernel knows them as a single lock.
static LOCK_USERS: Mutex<BTreeMap<RawFd, usize>> = Mutex::new(BTreeMap::new());

impl SharedLock {
    fn acquire(database: &Path) -> io::Result<Self> {
        let file = handle::never_closed(database)?;
        let mut users = lock(&LOCK_USERS);
        let mut tries = 0;
        // A writer holds the lock exclusively for a moment while it closes.
        while let Err(error) = set_lock(file, libc::F_RDLCK) {
            if error.kind() != ErrorKind::WouldBlock || !busy::wait(tries) {
                return Err(error);
            }
            tries += 1;
        }
        *users.entry(file.as_raw_fd()).or_default() += 1;
        Ok(Self { file })
    }
}

impl Drop for SharedLock {
    fn drop(&mut self) {
        let mut users = lock(&LOCK_USERS);
        let count = users.entry(self.file.as_raw_fd()).or_insert(1);
        *count -= 1;
        if *count == 0 {
            let _ = set_lock(self.file, libc::F_UNLCK);
        }
    }
}

/// Locks or unlocks the bytes that SQLite's file format reserves for the shared lock. The lock
/// belongs to the open file, not to the process, so SQLite's own unlocking leaves it alone.
fn set_lock(file: &File, kind: libc::c_int) -> io::Result<()> {
    let range = libc::flock {
        l_type: kind as libc::c_short,
        l_whence: libc::SEEK_SET as libc::c_short,
        l_start: 0x4000_0002,
        l_len: 510,
        l_pid: 0,
    };
    // SAFETY: the descriptor is open, and `range` is a valid `flock` that outlives the call.
    match unsafe { libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &range) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}
