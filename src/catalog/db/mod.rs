//! One connection that runs the same SQL on SQLite and on PostgreSQL. Parameters are `$1`, `$2`, ...

mod postgres;
mod sqlite;
mod tls;
mod value;

use std::ops::ControlFlow;
use std::time::Duration;

pub(crate) use value::{FromValue, Row, Value, params};

use super::Result;
use crate::config::{CatalogConfig, Database};
use crate::report::RunId;

/// What a connection may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
    /// Write, and make the SQLite file if it is not there.
    Create,
}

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

    /// Ends a `SELECT` that locks its rows. A SQLite write transaction holds the only lock there is.
    pub fn for_update(self) -> &'static str {
        self.pick("", " FOR UPDATE")
    }
}

/// Is handed the index of a set of parameters, and one row of its result.
type Visit<'a> = &'a mut dyn FnMut(usize, Row<'_>) -> Result<ControlFlow<()>>;

/// What differs between the databases. A statement runs once for each set of parameters, which lets
/// PostgreSQL do all of them in one round trip.
trait Driver: Send {
    fn script(&mut self, sql: &str) -> Result<()>;
    fn execute(&mut self, sql: &str, sets: &[&[Value]]) -> Result<Vec<u64>>;
    fn query(&mut self, sql: &str, sets: &[&[Value]], visit: Visit<'_>) -> Result<()>;
    /// The names of a query's columns, without running it.
    fn columns(&mut self, sql: &str) -> Result<Vec<String>>;
    /// Takes the lock that shows a run to be alive, and that dies with this process.
    fn hold_run(&mut self, run: RunId) -> Result<()>;
    fn release_run(&mut self);
    fn run_is_held(&mut self, run: RunId) -> Result<bool>;
    /// Says whether the next commits need not be synced one by one.
    fn relax(&mut self, _relaxed: bool) -> Result<()> {
        Ok(())
    }
    /// Keeps the write-ahead log short, where no server does.
    fn tend_log(&mut self) -> Result<()> {
        Ok(())
    }
    /// Lets other writers in after a transaction that took this long. A server queues those who wait
    /// for a lock, so they need no gap.
    fn make_room(&mut self, _held: Duration) -> Result<()> {
        Ok(())
    }
}

pub(crate) struct Db {
    driver: Box<dyn Driver>,
    dialect: Dialect,
}

impl Db {
    pub(super) fn open(config: &CatalogConfig, access: Access) -> Result<Self> {
        Ok(match &config.database {
            Database::Embedded(path) | Database::Sqlite(path) => Self {
                driver: Box::new(sqlite::Sqlite::open(path, access)?),
                dialect: Dialect::Sqlite,
            },
            Database::Postgres(url) => {
                let driver = postgres::Postgres::open(url, config, access)?;
                Self { driver: Box::new(driver), dialect: Dialect::Postgres }
            }
        })
    }

    pub(super) fn in_memory() -> Result<Self> {
        Ok(Self { driver: Box::new(sqlite::Sqlite::in_memory()?), dialect: Dialect::Sqlite })
    }

    pub fn dialect(&self) -> Dialect {
        self.dialect
    }

    /// Runs statements that have no parameters.
    pub fn script(&mut self, sql: &str) -> Result<()> {
        self.driver.script(sql)
    }

    /// Returns the number of rows changed.
    pub fn execute(&mut self, sql: &str, params: &[Value]) -> Result<u64> {
        Ok(self.driver.execute(sql, &[params])?[0])
    }

    /// [`Self::execute`] for each set of parameters, in order.
    pub fn execute_many(&mut self, sql: &str, sets: &[impl AsRef<[Value]>]) -> Result<Vec<u64>> {
        self.driver.execute(sql, &sets.iter().map(AsRef::as_ref).collect::<Vec<_>>())
    }

    /// Visits rows until told to stop.
    pub fn scan(
        &mut self,
        sql: &str,
        params: &[Value],
        mut visit: impl FnMut(Row<'_>) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        self.driver.query(sql, &[params], &mut |_, row| visit(row))
    }

    pub fn each(
        &mut self,
        sql: &str,
        params: &[Value],
        mut visit: impl FnMut(Row<'_>) -> Result<()>,
    ) -> Result<()> {
        self.scan(sql, params, |row| visit(row).map(ControlFlow::Continue))
    }

    /// [`Self::each`] for each set of parameters, whose index the visitor is handed.
    pub fn each_many(
        &mut self,
        sql: &str,
        sets: &[impl AsRef<[Value]>],
        mut visit: impl FnMut(usize, Row<'_>) -> Result<()>,
    ) -> Result<()> {
        let sets: Vec<_> = sets.iter().map(AsRef::as_ref).collect();
        self.driver.query(sql, &sets, &mut |set, row| visit(set, row).map(ControlFlow::Continue))
    }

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
        // Lists of a few lengths only, padded with NULL, so that their statements stay prepared.
        let width = [1, 16, 128].into_iter().find(|&width| values.len() <= width).unwrap_or(512);
        let pad =
            |list: &[Value]| list.iter().chain([&Value::Null; 512]).take(width).cloned().collect();
        let sets: Vec<Vec<Value>> = values.chunks(width).map(pad).collect();
        self.each_many(&sql.replace("{list}", &placeholders(1, width)), &sets, |_, row| visit(row))
    }

    /// Runs an `INSERT` in which `{rows}` stands for the rows after `VALUES`.
    pub fn insert<const N: usize>(&mut self, sql: &str, rows: &[[Value; N]]) -> Result<()> {
        const GROUP: usize = 32;
        let (groups, rest) = rows.split_at(rows.len() / GROUP * GROUP);
        for (rows, size) in [(groups, GROUP), (rest, rest.len().max(1))] {
            let tuples: Vec<_> =
                (0..size).map(|row| format!("({})", placeholders(1 + row * N, N))).collect();
            let sets: Vec<_> = rows.chunks(size).map(<[_]>::as_flattened).collect();
            self.driver.execute(&sql.replace("{rows}", &tuples.join(", ")), &sets)?;
        }
        Ok(())
    }

    pub(super) fn columns(&mut self, sql: &str) -> Result<Vec<String>> {
        self.driver.columns(sql)
    }

    pub(super) fn hold_run(&mut self, run: RunId) -> Result<()> {
        self.driver.hold_run(run)
    }

    pub(super) fn release_run(&mut self) {
        self.driver.release_run();
    }

    pub(super) fn run_is_held(&mut self, run: RunId) -> Result<bool> {
        self.driver.run_is_held(run)
    }

    pub(super) fn relax(&mut self, relaxed: bool) -> Result<()> {
        self.driver.relax(relaxed)
    }

    pub(super) fn tend_log(&mut self) -> Result<()> {
        self.driver.tend_log()
    }

    pub(super) fn make_room(&mut self, held: Duration) -> Result<()> {
        self.driver.make_room(held)
    }

    /// Commits if `work` succeeds, and otherwise rolls back.
    pub(super) fn transaction<T, E: From<super::Error>>(
        &mut self,
        begin: &str,
        work: impl FnOnce(&mut Self) -> Result<T, E>,
    ) -> Result<T, E> {
        let result = self.script(begin).map_err(E::from).and_then(|()| {
            let value = work(self)?;
            self.script("COMMIT")?;
            Ok(value)
        });
        if result.is_err() {
            // This fails where the error has already ended the transaction, or the connection.
            let _ = self.script("ROLLBACK");
        }
        result
    }
}

/// `count` parameters from `$first` on, with commas between them.
pub(crate) fn placeholders(first: usize, count: usize) -> String {
    (first..first + count).map(|n| format!("${n}")).collect::<Vec<_>>().join(", ")
}
