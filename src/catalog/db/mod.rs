//! One connection that runs the same SQL on SQLite and on PostgreSQL. Parameters are `$1`, `$2`, ...
//!
//! A PostgreSQL connection may go through a pooler that lends it a different session for each
//! transaction. So SQL that is run here must leave nothing in the session: use `SET LOCAL`,
//! `pg_advisory_xact_lock` and `ON COMMIT DROP`, and never their session-wide forms.

mod backend;
mod postgres;
mod sqlite;
mod text;
mod value;

use std::ops::ControlFlow;
use std::time::Duration;

use backend::Backend;
pub(crate) use backend::{Access, DialectSql, Space, TransactionKind};
pub(crate) use text::{comma_separated, hex, join, placeholders, quote};
pub(crate) use value::{FromValue, Row, Value, params};

use super::error::{Error, Result};
use crate::config::{CatalogConfig, Database};
use crate::report::RunId;
use crate::time::Timestamp;

/// The kind of database, for the code that generates different SQL for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialect {
    Sqlite,
    Postgres,
}

impl Dialect {
    pub fn pick<T>(self, sqlite: T, postgres: T) -> T {
        match self {
            Self::Sqlite => sqlite,
            Self::Postgres => postgres,
        }
    }
}

/// A blocking connection to the catalog's database.
pub(crate) struct Db {
    backend: Box<dyn Backend>,
    dialect: Dialect,
}

/// Running statements.
impl Db {
    pub fn dialect(&self) -> Dialect {
        self.dialect
    }

    /// Runs statements that have no parameters.
    pub fn script(&mut self, sql: &str) -> Result<()> {
        self.backend.script(sql)
    }

    /// Runs one statement, and returns the number of rows that it changed.
    pub fn execute(&mut self, sql: &str, params: &[Value]) -> Result<u64> {
        Ok(self.backend.execute(sql, &[params])?[0])
    }

    /// [`Self::execute`] for each set of parameters, in order.
    pub fn execute_many(&mut self, sql: &str, sets: &[impl AsRef<[Value]>]) -> Result<Vec<u64>> {
        self.backend.execute(sql, &sets.iter().map(AsRef::as_ref).collect::<Vec<_>>())
    }

    /// Visits rows until the visitor returns `Break`.
    pub fn scan(
        &mut self,
        sql: &str,
        params: &[Value],
        mut visit: impl FnMut(Row<'_>) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        self.backend.query(sql, &[params], &mut |_, row| visit(row))
    }

    /// Visits every row.
    pub fn each(
        &mut self,
        sql: &str,
        params: &[Value],
        mut visit: impl FnMut(Row<'_>) -> Result<()>,
    ) -> Result<()> {
        self.scan(sql, params, |row| visit(row).map(ControlFlow::Continue))
    }

    /// [`Self::each`] for each set of parameters. The visitor also receives the set's index.
    pub fn each_many(
        &mut self,
        sql: &str,
        sets: &[impl AsRef<[Value]>],
        mut visit: impl FnMut(usize, Row<'_>) -> Result<()>,
    ) -> Result<()> {
        let sets: Vec<_> = sets.iter().map(AsRef::as_ref).collect();
        self.backend.query(sql, &sets, &mut |set, row| visit(set, row).map(ControlFlow::Continue))
    }

    /// Converts every row with `read`, and collects the results.
    pub fn rows<T>(
        &mut self,
        sql: &str,
        params: &[Value],
        mut read: impl FnMut(Row<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut rows = Vec::new();
        self.each(sql, params, |row| read(row).map(|value| rows.push(value)))?;
        Ok(rows)
    }

    /// The first column of the first row.
    pub fn scalar<T: FromValue>(&mut self, sql: &str, params: &[Value]) -> Result<Option<T>> {
        Ok(self.rows(sql, params, |row| row.get(0))?.into_iter().next())
    }

    /// Runs a query in which `{list}` stands for `$1, $2, ...`, over all of `values`.
    pub fn each_in(
        &mut self,
        sql: &str,
        values: &[Value],
        mut visit: impl FnMut(Row<'_>) -> Result<()>,
    ) -> Result<()> {
        // Lists are padded with NULL to one of a few lengths, so that few statements are prepared.
        let length = [1, 16, 128].into_iter().find(|&fits| values.len() <= fits).unwrap_or(512);
        let pad = |list: &[Value]| {
            let mut padded = list.to_vec();
            padded.resize(length, Value::Null);
            padded
        };
        let sets: Vec<Vec<Value>> = values.chunks(length).map(pad).collect();
        let sql = sql.replace("{list}", &placeholders(1, length));
        self.each_many(&sql, &sets, |_, row| visit(row))
    }

    /// Runs an `INSERT` in which `{rows}` stands for the rows after `VALUES`.
    pub fn insert<const N: usize>(&mut self, sql: &str, rows: &[[Value; N]]) -> Result<()> {
        const ROWS_PER_STATEMENT: usize = 32;
        let (full_groups, rest) = rows.split_at(rows.len() - rows.len() % ROWS_PER_STATEMENT);
        self.insert_in_groups(sql, full_groups, ROWS_PER_STATEMENT)?;
        self.insert_in_groups(sql, rest, rest.len())
    }

    fn insert_in_groups<const N: usize>(
        &mut self,
        sql: &str,
        rows: &[[Value; N]],
        group_size: usize,
    ) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let tuple = |row| format!("({})", placeholders(1 + row * N, N));
        let tuples: Vec<_> = (0..group_size).map(tuple).collect();
        let sets: Vec<_> = rows.chunks(group_size).map(<[_]>::as_flattened).collect();
        self.backend.execute(&sql.replace("{rows}", &tuples.join(", ")), &sets).map(drop)
    }

    /// The names of a query's columns, without running it.
    pub(super) fn columns(&mut self, sql: &str) -> Result<Vec<String>> {
        self.backend.columns(sql)
    }
}

/// Connections and transactions.
impl Db {
    pub(super) fn open(config: &CatalogConfig, access: Access) -> Result<Self> {
        Ok(match &config.database {
            Database::Embedded(path) | Database::Sqlite(path) => {
                let backend = sqlite::Sqlite::open(path, access)?;
                Self { backend: Box::new(backend), dialect: Dialect::Sqlite }
            }
            Database::Postgres(address) => {
                let backend = postgres::Postgres::open(address, config.password.as_ref(), access)?;
                Self { backend: Box::new(backend), dialect: Dialect::Postgres }
            }
        })
    }

    pub(super) fn in_memory() -> Result<Self> {
        Ok(Self { backend: Box::new(sqlite::Sqlite::in_memory()?), dialect: Dialect::Sqlite })
    }

    /// Commits if `work` succeeds, and otherwise rolls back.
    pub(super) fn transaction<T, E: From<Error>>(
        &mut self,
        kind: TransactionKind,
        work: impl FnOnce(&mut Self) -> Result<T, E>,
    ) -> Result<T, E> {
        let result = self.backend.begin(kind).map_err(E::from).and_then(|()| {
            let value = work(self)?;
            self.backend.commit()?;
            Ok(value)
        });
        if result.is_err() {
            self.backend.rollback();
        }
        result
    }
}

/// The operations that each database does in its own way. Methods that only delegate are
/// documented on [`Backend`].
impl Db {
    /// Runs this database's version of statements that have no parameters.
    pub(super) fn dialect_script(&mut self, sql: DialectSql) -> Result<()> {
        self.script((self.backend.syntax().choose)(sql))
    }

    /// Whether a table or view of this unquoted name exists.
    pub(super) fn table_exists(&mut self, name: &str) -> Result<bool> {
        Ok(self.scalar::<i64>(self.backend.syntax().table_exists, &params![name])?.is_some())
    }

    /// Whether creating a table of this unquoted name would collide with something that exists.
    pub(super) fn name_is_taken(&mut self, name: &str) -> Result<bool> {
        Ok(self.scalar::<i64>(self.backend.syntax().name_is_taken, &params![name])?.is_some())
    }

    /// The time by the database's own clock.
    pub(super) fn current_time(&mut self) -> Result<Timestamp> {
        let time = self.scalar(self.backend.syntax().current_time, &[])?;
        time.ok_or_else(|| Error::failed("the database did not return the time"))
    }

    /// Extends a `SELECT` so that nobody can change its rows until the transaction ends.
    pub(super) fn with_share_lock(&self, select: &str) -> String {
        format!("{select}{}", self.backend.syntax().share_lock)
    }

    /// Extends a `SELECT` so that nobody else can change or lock its rows until the transaction ends.
    pub(super) fn with_update_lock(&self, select: &str) -> String {
        format!("{select}{}", self.backend.syntax().update_lock)
    }

    pub(super) fn acquire_run_lock(&mut self, run: RunId) -> Result<()> {
        self.backend.acquire_run_lock(run)
    }

    pub(super) fn release_run_lock(&mut self) {
        self.backend.release_run_lock();
    }

    pub(super) fn is_run_locked(&mut self, run: RunId) -> Result<bool> {
        self.backend.is_run_locked(run)
    }

    pub(super) fn skip_syncs(&mut self) -> Result<()> {
        self.backend.skip_syncs()
    }

    pub(super) fn lock_fence(&mut self) -> Result<()> {
        self.backend.lock_fence()
    }

    pub(super) fn lock_migrations(&mut self) -> Result<()> {
        self.backend.lock_migrations()
    }

    pub(super) fn publications_in_use(&mut self) -> Result<Vec<String>> {
        self.backend.publications_in_use()
    }

    pub(super) fn configure_if_empty(&mut self) -> Result<()> {
        self.backend.configure_if_empty()
    }

    pub(super) fn checkpoint_if_needed(&mut self) -> Result<()> {
        self.backend.checkpoint_if_needed()
    }

    pub(super) fn yield_to_writers(&mut self, held: Duration) -> Result<()> {
        self.backend.yield_to_writers(held)
    }

    pub(super) fn is_only_user(&mut self) -> Result<bool> {
        self.backend.is_only_user()
    }

    pub(super) fn space(&mut self) -> Result<Option<Space>> {
        self.backend.space()
    }

    pub(super) fn can_shrink(&mut self) -> Result<bool> {
        self.backend.can_shrink()
    }

    pub(super) fn shrink(&mut self, max_bytes: u64) -> Result<u64> {
        self.backend.shrink(max_bytes)
    }
}
