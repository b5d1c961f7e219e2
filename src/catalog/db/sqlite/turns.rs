//! What happens between the transactions of a long job: checkpoints, and room for other writers.

use std::collections::btree_map::{BTreeMap, Entry};
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rusqlite::Connection;
use rustix::process::{Flock, FlockType, fcntl_getlk};

use super::file;
use crate::catalog::Result;
use crate::catalog::db::Access;

/// The log starts over only if a checkpoint has caught up, so one is waited for once it has this many pages.
const MAX_LOG_PAGES: i64 = 6000;
const RESTART_POLLS: i32 = 10;
const MAX_GAP: Duration = Duration::from_millis(100);

/// How many connections this process has, each with its `Turns`.
static CONNECTIONS: AtomicUsize = AtomicUsize::new(0);

pub(super) struct Turns {
    /// A checkpoint that runs beside the next transactions.
    behind: Option<JoinHandle<()>>,
}

impl Turns {
    pub fn new() -> Self {
        CONNECTIONS.fetch_add(1, Ordering::Relaxed);
        Self { behind: None }
    }

    /// In WAL mode, a power cut can only lose a commit that was not synced, and lose it whole. The work
    /// is then done again, so a long job syncs at its checkpoints instead.
    pub fn relax(connection: &Connection, relaxed: bool) -> Result<()> {
        if relaxed {
            // A transaction's pages must fit. Seeks are faster with the usual small cache.
            connection.pragma_update(None, "cache_size", -16384)?;
        }
        Ok(connection.execute_batch(match relaxed && is_wal(connection)? {
            true => "PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 0",
            false => "PRAGMA synchronous = FULL; PRAGMA wal_autocheckpoint = 1000",
        })?)
    }

    /// A client that SQLite's own busy handler has kept waiting for a time sleeps at most two thirds
    /// as long again before its next try, so a gap of that length lets it in. The checkpoint, which
    /// does not block writers, is done in the gap. With no other client there is no need for one.
    pub fn make_room(&mut self, connection: &Connection, held: Duration) -> Result<()> {
        let start = Instant::now();
        let path = Path::new(connection.path().unwrap_or_default());
        // In WAL mode, a client holds a lock on the file for as long as it is connected.
        let is_alone = CONNECTIONS.load(Ordering::Relaxed) == 1
            && is_wal(connection)?
            && is_locked_elsewhere(path) == Some(false);
        if is_alone && log_pages(connection)?.0 < MAX_LOG_PAGES {
            self.checkpoint_behind(path);
        } else {
            self.wait();
            checkpoint(connection, path)?;
            if !is_alone && log_pages(connection)?.0 >= MAX_LOG_PAGES {
                restart_log(connection)?;
            }
        }
        if !is_alone {
            thread::sleep(MAX_GAP.min(held * 2 / 3).saturating_sub(start.elapsed()));
        }
        Ok(())
    }

    /// For a stream of small writes, which must not wait for a large checkpoint and amid which SQLite's
    /// own would never catch up. A long job beside them starts the log over before they have to.
    pub fn tend_log(&mut self, connection: &Connection) -> Result<()> {
        let (pages, copied) = log_pages(connection)?;
        if pages >= 2 * MAX_LOG_PAGES {
            self.wait();
            restart_log(connection)?;
        } else if pages - copied >= MAX_LOG_PAGES / 4 {
            self.checkpoint_behind(Path::new(connection.path().unwrap_or_default()));
        }
        Ok(())
    }

    fn checkpoint_behind(&mut self, path: &Path) {
        if self.behind.as_ref().is_none_or(JoinHandle::is_finished) {
            let path = path.to_owned();
            // If this fails, so does the next checkpoint that is waited for.
            let checkpoint =
                move || drop(file::open(&path, Access::Write).map(|c| checkpoint(&c, &path)));
            self.behind = thread::Builder::new().spawn(checkpoint).ok();
        }
    }

    fn wait(&mut self) {
        self.behind.take().map(JoinHandle::join);
    }
}

impl Drop for Turns {
    fn drop(&mut self) {
        self.wait();
        CONNECTIONS.fetch_sub(1, Ordering::Relaxed);
    }
}

/// SQLite leaves the file's sync to the checkpoint that catches up, which may be another writer's or
/// hold them all off. Syncing now spares it that wait.
fn checkpoint(connection: &Connection, path: &Path) -> Result<()> {
    connection.execute_batch("PRAGMA wal_checkpoint(PASSIVE)")?;
    drop(kept_open(path).map(File::sync_data));
    Ok(())
}

/// Beside a writer that never rests, such as a stream of renewals, no passive checkpoint catches up.
/// This one holds writers off for the few pages that are left, and gives up on a long reader.
fn restart_log(connection: &Connection) -> Result<()> {
    let usual = super::PATIENCE.replace(RESTART_POLLS);
    let restarted = connection.execute_batch("PRAGMA wal_checkpoint(RESTART)");
    super::PATIENCE.set(usual);
    Ok(restarted?)
}

/// How many pages the log has, and how many of those a checkpoint has copied.
fn log_pages(connection: &Connection) -> Result<(i64, i64)> {
    let mut statement = connection.prepare_cached("PRAGMA wal_checkpoint(NOOP)")?;
    Ok(statement.query_row([], |row| Ok((row.get(1)?, row.get(2)?)))?)
}

fn is_wal(connection: &Connection) -> Result<bool> {
    Ok(connection.pragma_query_value(None, "journal_mode", |row| row.get::<_, String>(0))? == "wal")
}

/// Whether another process has a lock on the file, if that can be told.
fn is_locked_elsewhere(path: &Path) -> Option<bool> {
    let holder = fcntl_getlk(kept_open(path)?, &Flock::from(FlockType::WriteLock));
    holder.ok().map(|holder| holder.is_some())
}

/// It is never closed: that would drop every lock that SQLite holds on the file in this process.
fn kept_open(path: &Path) -> Option<&'static File> {
    static FILES: Mutex<BTreeMap<(u64, u64), &File>> = Mutex::new(BTreeMap::new());
    let found = path.metadata().ok()?;
    match FILES.lock().unwrap_or_else(PoisonError::into_inner).entry((found.dev(), found.ino())) {
        Entry::Occupied(known) => Some(*known.get()),
        Entry::Vacant(new) => Some(*new.insert(Box::leak(Box::new(File::open(path).ok()?)))),
    }
}
