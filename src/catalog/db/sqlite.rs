//! The SQLite backend.
//!
//! `location` and `file` open a database, with the help of `sharing` and `read_only` if it belongs to
//! another user. `checkpoint` and `busy` keep a long job from holding up other writers.

mod acl;
mod busy;
mod checkpoint;
mod file;
mod handle;
mod location;
mod read_only;
mod run_lock;
mod sharing;
mod types;

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use checkpoint::WalCheckpointer;
use file::OpenedFile;
use run_lock::RunLockFile;
use rusqlite::CachedStatement;

use super::backend::{Access, Backend, RowVisitor, Space, Syntax, TransactionKind};
use super::value::{Row, Value};
use crate::catalog::error::{Error, Result};
use crate::report::RunId;

const SYNTAX: Syntax = Syntax {
    choose: |sql| sql.sqlite,
    table_exists: "SELECT 1 FROM sqlite_schema \
                   WHERE type IN ('table', 'view') AND name = $1 COLLATE NOCASE",
    name_is_taken: "SELECT 1 FROM sqlite_schema WHERE name = $1 COLLATE NOCASE",
    current_time: "SELECT CAST(unixepoch('subsec') * 1000 AS INTEGER)",
    // A write transaction already excludes all other writers.
    share_lock: "",
    update_lock: "",
};

pub(super) struct Sqlite {
    /// Declared first, so that it is dropped first. The connection is then the last to close, and
    /// removes the log.
    checkpointer: WalCheckpointer,
    file: OpenedFile,
    /// A database in memory has none.
    run_lock: Option<RunLockFile>,
    /// For each statement, the index of the value that each of its parameters takes. SQLite numbers
    /// `$2` by where it first appears, not by its name, and looking up names is slow.
    value_indexes: HashMap<String, Vec<usize>>,
    /// Whether syncs are off for the open transaction alone.
    is_unsynced: bool,
    /// `PRAGMA data_version` at the first batch. It changes when another connection commits.
    first_data_version: Option<u64>,
}

impl Sqlite {
    pub fn open(path: &Path, access: Access) -> Result<Self> {
        let database = location::resolve(path, access)?;
        Self::new(OpenedFile::open(&database, access)?, Some(RunLockFile::beside(&database)?))
    }

    pub fn in_memory() -> Result<Self> {
        Self::new(OpenedFile::in_memory()?, None)
    }

    fn new(file: OpenedFile, run_lock: Option<RunLockFile>) -> Result<Self> {
        file.connection.pragma_update(None, "journal_size_limit", 128 << 20)?;
        Ok(Self {
            checkpointer: WalCheckpointer::new(&file.connection),
            file,
            run_lock,
            value_indexes: HashMap::new(),
            is_unsynced: false,
            first_data_version: None,
        })
    }

    fn prepare(&mut self, sql: &str) -> Result<(CachedStatement<'_>, &[usize])> {
        let statement = self.file.connection.prepare_cached(sql)?;
        if !self.value_indexes.contains_key(sql) {
            let value_index = |position| {
                let number = statement.parameter_name(position)?.strip_prefix('$')?;
                number.parse::<usize>().ok()?.checked_sub(1)
            };
            let indexes: Option<_> = (1..=statement.parameter_count()).map(value_index).collect();
            self.value_indexes.insert(sql.into(), indexes.ok_or_else(unbound_parameter)?);
        }
        Ok((statement, &self.value_indexes[sql]))
    }

    /// Runs a query for each parameter set from `next_set` on, and advances that as they finish.
    fn visit_rows(
        &mut self,
        sql: &str,
        sets: &[&[Value]],
        next_set: &mut usize,
        visit: RowVisitor<'_>,
    ) -> Result<()> {
        let (mut statement, indexes) = self.prepare(sql)?;
        let mut values = vec![Value::Null; statement.column_count()];
        while let Some(params) = sets.get(*next_set) {
            bind(&mut statement, indexes, params)?;
            let mut rows = statement.raw_query();
            while let Some(row) = rows.next()? {
                for (column, value) in values.iter_mut().enumerate() {
                    types::read_into(value, row.get_ref(column)?);
                }
                if visit(*next_set, Row(&values))?.is_break() {
                    break;
                }
            }
            *next_set += 1;
        }
        Ok(())
    }

    /// Goes back to syncing each commit, after an unsynced transaction.
    fn resume_syncs(&mut self) {
        if std::mem::take(&mut self.is_unsynced) {
            // The transaction is over, so a failure here must not be reported as its failure.
            let _ = self.script("PRAGMA synchronous = FULL; PRAGMA wal_autocheckpoint = 1000");
        }
    }

    fn pragma(&self, name: &str) -> Result<u64> {
        let read = || Ok(self.file.connection.pragma_query_value(None, name, |row| row.get(0))?);
        let value: i64 = busy::wait_for_log_index(read)?;
        Ok(value.unsigned_abs())
    }
}

fn bind(statement: &mut CachedStatement<'_>, indexes: &[usize], values: &[Value]) -> Result<()> {
    for (position, &index) in (1..).zip(indexes) {
        let value = values.get(index).ok_or_else(unbound_parameter)?;
        statement.raw_bind_parameter::<usize, _>(position, value)?;
    }
    Ok(())
}

fn unbound_parameter() -> Error {
    Error::failed("the query has a parameter, and nothing gives it a value")
}

impl Backend for Sqlite {
    fn syntax(&self) -> &'static Syntax {
        &SYNTAX
    }

    fn begin(&mut self, kind: TransactionKind) -> Result<()> {
        if kind == TransactionKind::Read {
            self.file.follow_new_log()?;
            return self.script("BEGIN");
        }
        if kind == TransactionKind::Batch && self.first_data_version.is_none() {
            // 16 MiB holds all the pages of one transaction. Reading is faster with the usual small
            // cache, so it is raised only now.
            self.file.connection.pragma_update(None, "cache_size", -16384)?;
            self.first_data_version = Some(self.pragma("data_version")?);
        }
        if kind != TransactionKind::Write {
            self.is_unsynced = true;
            self.skip_syncs()?;
        }
        self.script("BEGIN IMMEDIATE")?;
        self.file.after_write_lock()
    }

    fn commit(&mut self) -> Result<()> {
        self.file.before_unlock();
        self.script("COMMIT")?;
        self.resume_syncs();
        Ok(())
    }

    fn rollback(&mut self) {
        self.file.before_unlock();
        // This fails only if an error has already ended the transaction.
        let _ = self.script("ROLLBACK");
        self.resume_syncs();
    }

    fn script(&mut self, sql: &str) -> Result<()> {
        Ok(self.file.connection.execute_batch(sql)?)
    }

    fn execute(&mut self, sql: &str, sets: &[&[Value]]) -> Result<Vec<u64>> {
        if sets.is_empty() {
            return Ok(Vec::new());
        }
        let (mut statement, indexes) = self.prepare(sql)?;
        let run = |values: &&[Value]| {
            bind(&mut statement, indexes, values)?;
            Ok(statement.raw_execute()? as u64)
        };
        sets.iter().map(run).collect()
    }

    fn query(&mut self, sql: &str, sets: &[&[Value]], visit: RowVisitor<'_>) -> Result<()> {
        self.file.follow_new_log()?;
        let mut next_set = 0;
        let outcome = busy::wait_for_log_index(|| self.visit_rows(sql, sets, &mut next_set, visit));
        // If the file changed under the query, even an error that it met means nothing.
        self.file.check_unchanged()?;
        outcome
    }

    fn columns(&mut self, sql: &str) -> Result<Vec<String>> {
        let statement = busy::wait_for_log_index(|| Ok(self.file.connection.prepare(sql)?))?;
        Ok(statement.column_names().map(Into::into).collect())
    }

    fn acquire_run_lock(&mut self, _: RunId) -> Result<()> {
        self.run_lock.as_mut().map_or(Ok(()), RunLockFile::acquire)
    }

    fn release_run_lock(&mut self) {
        if let Some(lock) = &mut self.run_lock {
            lock.release();
        }
    }

    fn is_run_locked(&mut self, _: RunId) -> Result<bool> {
        self.run_lock.as_ref().map_or(Ok(false), RunLockFile::is_held)
    }

    fn skip_syncs(&mut self) -> Result<()> {
        // Only in WAL mode does a power cut undo unsynced commits whole, and damage nothing.
        if file::is_wal(&self.file.connection)? {
            self.script("PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 0")?;
        }
        Ok(())
    }

    fn configure_if_empty(&mut self) -> Result<()> {
        if self.file.connection.prepare("SELECT 1 FROM sqlite_schema")?.exists([])? {
            return Ok(());
        }
        // Ranges of rows are deleted a third faster with these pages than with SQLite's usual ones.
        self.script(
            "PRAGMA page_size = 8192; PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL",
        )
    }

    fn checkpoint_if_needed(&mut self) -> Result<()> {
        self.checkpointer.checkpoint_if_needed(&self.file.connection)
    }

    fn yield_to_writers(&mut self, held: Duration) -> Result<()> {
        self.checkpointer.yield_to_writers(&self.file.connection, held)
    }

    fn is_only_user(&mut self) -> Result<bool> {
        Ok(self.checkpointer.is_only_connection(&self.file.connection)?
            && self.first_data_version == Some(self.pragma("data_version")?))
    }

    fn space(&mut self) -> Result<Option<Space>> {
        let page_size = self.pragma("page_size")?;
        Ok(Some(Space {
            total_bytes: page_size * self.pragma("page_count")?,
            reusable_bytes: page_size * self.pragma("freelist_count")?,
        }))
    }

    fn can_shrink(&mut self) -> Result<bool> {
        const INCREMENTAL: u64 = 2;
        Ok(self.pragma("auto_vacuum")? == INCREMENTAL)
    }

    fn shrink(&mut self, max_bytes: u64) -> Result<u64> {
        let page_size = self.pragma("page_size")?;
        let pages_before = self.pragma("page_count")?;
        // The pragma frees one page for each row that is read from it.
        let max_pages = (max_bytes / page_size) as i64;
        self.file.connection.pragma(None, "incremental_vacuum", max_pages, |_| Ok(()))?;
        Ok(page_size * (pages_before - self.pragma("page_count")?))
    }
}
