//! What SQLite and PostgreSQL each implement. Everything that differs between them has a name here.

use std::ops::ControlFlow;
use std::time::Duration;

use serde::Serialize;

use super::value::{Row, Value};
use crate::catalog::error::Result;
use crate::report::RunId;

/// What a connection may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
    /// Write, and create the SQLite file if it does not exist.
    Create,
}

/// What a transaction is for, which decides its isolation and its locks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TransactionKind {
    /// Reads one snapshot of the database.
    Read,
    Write,
    /// A write that SQLite syncs only with a later one, so that a power cut can undo it.
    Unsynced,
    /// One of the many write transactions of a long job. It is unsynced, and gets a large cache.
    Batch,
}

/// The size of a SQLite catalog.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Space {
    /// The whole database.
    pub total_bytes: u64,
    /// The part that is free for new rows.
    pub reusable_bytes: u64,
}

/// The same statements, as written for each database.
#[derive(Clone, Copy)]
pub(crate) struct DialectSql {
    pub sqlite: &'static str,
    pub postgres: &'static str,
}

/// The statements and clauses that each database spells in its own way.
pub(super) struct Syntax {
    /// Chooses this database's version of some statements.
    pub choose: fn(DialectSql) -> &'static str,
    /// Returns a row if the table or view `$1` exists.
    pub table_exists: &'static str,
    /// Returns a row if the name `$1` is in use in the schema where new tables are created.
    pub name_is_taken: &'static str,
    /// Returns the time in milliseconds since 1970.
    pub current_time: &'static str,
    /// Ends a `SELECT`, to keep others from changing its rows until the transaction ends.
    pub share_lock: &'static str,
    /// Like `share_lock`, and also keeps others from locking the rows.
    pub update_lock: &'static str,
}

/// Receives each row of a result, with the index of the parameter set that produced it.
pub(super) type RowVisitor<'a> = &'a mut dyn FnMut(usize, Row<'_>) -> Result<ControlFlow<()>>;

/// A connection to one kind of database. The methods that have a default are those that one of the
/// two databases does not need.
pub(super) trait Backend: Send {
    fn syntax(&self) -> &'static Syntax;

    fn begin(&mut self, kind: TransactionKind) -> Result<()>;
    fn commit(&mut self) -> Result<()>;
    /// Ends the transaction, if an error has not ended it already.
    fn rollback(&mut self);

    /// Runs statements that have no parameters.
    fn script(&mut self, sql: &str) -> Result<()>;
    /// Runs a statement once for each parameter set, and returns how many rows each run changed.
    /// Taking all the sets at once lets PostgreSQL run them in one round trip.
    fn execute(&mut self, sql: &str, sets: &[&[Value]]) -> Result<Vec<u64>>;
    /// Runs a query once for each parameter set. `Break` skips the rest of that set's rows.
    fn query(&mut self, sql: &str, sets: &[&[Value]], visit: RowVisitor<'_>) -> Result<()>;
    /// The names of a query's columns, without running it.
    fn columns(&mut self, sql: &str) -> Result<Vec<String>>;

    /// Takes the lock that shows `run` to be alive. The caller's write transaction keeps others
    /// from taking it at the same time.
    fn acquire_run_lock(&mut self, run: RunId) -> Result<()>;
    /// Releases the run lock, if this connection holds it.
    fn release_run_lock(&mut self);
    /// Whether the process that began `run` still holds the run lock.
    fn is_run_locked(&mut self, run: RunId) -> Result<bool>;

    /// From now on, commits do not wait for the disk.
    fn skip_syncs(&mut self) -> Result<()>;

    /// Waits for the transactions that have passed the fence, and holds off new ones until this
    /// transaction ends. A SQLite write transaction already excludes all other writers.
    fn lock_fence(&mut self) -> Result<()> {
        Ok(())
    }

    /// Holds off other processes' migrations until this transaction ends.
    fn lock_migrations(&mut self) -> Result<()> {
        Ok(())
    }

    /// The publications that include lakesweep's tables, if the database has any subscriber.
    fn publications_in_use(&mut self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Chooses the storage settings of a database that holds nothing yet.
    fn configure_if_empty(&mut self) -> Result<()> {
        Ok(())
    }

    /// Keeps the write-ahead log short during a stream of small writes. A server does that itself.
    fn checkpoint_if_needed(&mut self) -> Result<()> {
        Ok(())
    }

    /// Pauses after a transaction that held the write lock for `held`, so that other writers can
    /// take it. A server queues the writers that wait, so they need no pause.
    fn yield_to_writers(&mut self, _held: Duration) -> Result<()> {
        Ok(())
    }

    /// Whether no other connection is open, or has written since this one's first batch. A server
    /// cannot tell.
    fn is_only_user(&mut self) -> Result<bool> {
        Ok(false)
    }

    /// The size of the database, unless a server manages its space.
    fn space(&mut self) -> Result<Option<Space>> {
        Ok(None)
    }

    /// Whether [`Self::shrink`] can do anything.
    fn can_shrink(&mut self) -> Result<bool> {
        Ok(false)
    }

    /// Returns up to `max_bytes` of free space to the file system, and says how much it returned.
    fn shrink(&mut self, _max_bytes: u64) -> Result<u64> {
        Ok(0)
    }
}
