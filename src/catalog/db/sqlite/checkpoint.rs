//! Checkpoints of SQLite's write-ahead log (WAL), timed so that other writers hardly wait for them.
//!
//! A checkpoint copies pages from the log into the database. The log starts over only after a
//! checkpoint has caught up with the writers, and until then it grows.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rusqlite::Connection;
use rustix::process::{Flock, FlockType, fcntl_getlk};

use super::{busy, file, handle};
use crate::catalog::error::Result;

/// Once the log has this many pages, a long job waits for a checkpoint to catch up.
const MAX_LOG_PAGES: i64 = 6000;
/// Fewer pages are not worth a checkpoint's two syncs, which would take longer than a small job.
const MIN_PAGES_TO_COPY: i64 = 500;
/// How long a checkpoint that restarts the log waits for readers.
const RESTART_TIMEOUT: Duration = Duration::from_millis(5);
/// The longest pause between two transactions of a long job.
const MAX_PAUSE: Duration = Duration::from_millis(100);

/// How many SQLite connections this process has. Each has one [`WalCheckpointer`].
static CONNECTIONS: AtomicUsize = AtomicUsize::new(0);

/// Takes over from SQLite's automatic checkpoints, which would run inside a commit.
pub(super) struct WalCheckpointer {
    database: PathBuf,
    /// A checkpoint that runs on its own connection, beside the next transactions.
    background: Option<JoinHandle<()>>,
}

/// How many pages the log has, and how many of those a checkpoint has copied.
struct LogSize {
    pages: i64,
    copied_pages: i64,
}

impl WalCheckpointer {
    pub fn new(connection: &Connection) -> Self {
        CONNECTIONS.fetch_add(1, Ordering::Relaxed);
        Self { database: connection.path().unwrap_or_default().into(), background: None }
    }

    /// Pauses after a transaction that held the write lock for `held`, and checkpoints meanwhile.
    ///
    /// A writer that SQLite's busy handler has kept waiting sleeps at most two thirds of that time
    /// before it tries again, so a pause of that length lets it in.
    pub fn yield_to_writers(&mut self, connection: &Connection, held: Duration) -> Result<()> {
        let start = Instant::now();
        if self.is_only_connection(connection)? {
            let log = log_size(connection)?;
            if log.pages >= MAX_LOG_PAGES {
                return self.checkpoint_now(connection);
            } else if log.pages - log.copied_pages >= MIN_PAGES_TO_COPY {
                self.start_background_checkpoint();
            }
            return Ok(());
        }
        self.checkpoint_now(connection)?;
        if log_size(connection)?.pages >= MAX_LOG_PAGES {
            restart_log(connection)?;
        }
        let pause = MAX_PAUSE.min(held * 2 / 3);
        thread::sleep(pause.saturating_sub(start.elapsed()));
        Ok(())
    }

    /// For a stream of small writes, which must not wait for a large checkpoint. Its limit on the
    /// log is higher than a long job's, so that a long job beside it does the restarting.
    pub fn checkpoint_if_needed(&mut self, connection: &Connection) -> Result<()> {
        let log = log_size(connection)?;
        if log.pages >= 2 * MAX_LOG_PAGES {
            self.wait_for_background_checkpoint();
            restart_log(connection)?;
        } else if log.pages - log.copied_pages >= MAX_LOG_PAGES / 4 {
            self.start_background_checkpoint();
        }
        Ok(())
    }

    /// Only WAL mode can tell: there, every connection holds a lock on the file until it closes.
    pub fn is_only_connection(&self, connection: &Connection) -> Result<bool> {
        let is_unlocked = |file| {
            let other_lock = fcntl_getlk(file, &Flock::from(FlockType::WriteLock));
            matches!(other_lock, Ok(None))
        };
        Ok(CONNECTIONS.load(Ordering::Relaxed) == 1
            && file::is_wal(connection)?
            && handle::never_closed(&self.database).is_ok_and(is_unlocked))
    }

    fn checkpoint_now(&mut self, connection: &Connection) -> Result<()> {
        self.wait_for_background_checkpoint();
        passive_checkpoint(connection, &self.database)
    }

    fn start_background_checkpoint(&mut self) {
        if self.background.as_ref().is_none_or(JoinHandle::is_finished) {
            let database = self.database.clone();
            // A failure is not reported here. The next checkpoint in the foreground meets it too.
            let checkpoint = move || {
                if let Ok(connection) = file::connect(&database, "mode=rw") {
                    let _ = passive_checkpoint(&connection, &database);
                }
            };
            self.background = thread::Builder::new().spawn(checkpoint).ok();
        }
    }

    fn wait_for_background_checkpoint(&mut self) {
        self.background.take().map(JoinHandle::join);
    }
}

impl Drop for WalCheckpointer {
    fn drop(&mut self) {
        self.wait_for_background_checkpoint();
        CONNECTIONS.fetch_sub(1, Ordering::Relaxed);
    }
}

/// A checkpoint that blocks nobody. SQLite syncs the database only in a checkpoint that catches up,
/// which may be another writer's. Syncing here spares that writer the wait.
fn passive_checkpoint(connection: &Connection, database: &Path) -> Result<()> {
    connection.execute_batch("PRAGMA wal_checkpoint(PASSIVE)")?;
    let _ = handle::never_closed(database).and_then(File::sync_data);
    Ok(())
}

/// Beside a writer that never rests, such as a stream of renewals, no passive checkpoint catches up.
/// This one blocks writers while it copies the few pages that are left, and gives up on a long reader.
fn restart_log(connection: &Connection) -> Result<()> {
    let restart = || connection.execute_batch("PRAGMA wal_checkpoint(RESTART)");
    Ok(busy::with_timeout(RESTART_TIMEOUT, restart)?)
}

fn log_size(connection: &Connection) -> Result<LogSize> {
    let mut statement = connection.prepare_cached("PRAGMA wal_checkpoint(NOOP)")?;
    Ok(statement
        .query_row([], |row| Ok(LogSize { pages: row.get(1)?, copied_pages: row.get(2)? }))?)
}
