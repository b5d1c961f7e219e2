//! The SQLite driver.

mod file;
mod turns;

use std::collections::HashMap;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use rusqlite::types::{Assign, ValueRef};
use rusqlite::{CachedStatement, Connection, ErrorCode, ToSql};

use super::{Access, Driver, Row, Value, Visit};
use crate::catalog::{Error, Result};
use crate::report::RunId;
use turns::Turns;

const BUSY_POLL: Duration = Duration::from_micros(500);

thread_local! {
    /// How many times a connection polls for a lock.
    static PATIENCE: std::cell::Cell<i32> = const { std::cell::Cell::new(10_000) };
}

pub(super) struct Sqlite {
    /// It ends first, so that the connection is the last to close and removes the log.
    turns: Turns,
    connection: Connection,
    run_lock: Option<file::RunLock>,
    /// For each statement, the index of each parameter's value. SQLite numbers `$2` by where it first
    /// stands, not by its name, and looks each name up in a list.
    orders: HashMap<String, Vec<usize>>,
}

impl Sqlite {
    pub fn open(path: &Path, access: Access) -> Result<Self> {
        let connection = file::open(path, access)?;
        Self::new(connection, Some(file::RunLock::beside(path)?))
    }

    pub fn in_memory() -> Result<Self> {
        Self::new(Connection::open_in_memory()?, None)
    }

    fn new(mut connection: Connection, run_lock: Option<file::RunLock>) -> Result<Self> {
        // SQLite's own handler backs off to 100 ms, and would miss the gaps that a sweep leaves.
        connection.busy_handler(Some(|polls: i32| {
            sleep(BUSY_POLL);
            polls < PATIENCE.get()
        }))?;
        connection.set_prepared_statement_cache_capacity(128);
        connection
            .execute_batch("PRAGMA temp_store = MEMORY; PRAGMA journal_size_limit = 134217728")?;
        Ok(Self { turns: Turns::new(), connection, run_lock, orders: HashMap::new() })
    }

    fn prepare(&mut self, sql: &str) -> Result<(CachedStatement<'_>, &[usize])> {
        let statement = self.connection.prepare_cached(sql)?;
        let index = |n| {
            statement.parameter_name(n)?.strip_prefix('$')?.parse::<usize>().ok()?.checked_sub(1)
        };
        if !self.orders.contains_key(sql) {
            let order: Option<_> = (1..=statement.parameter_count()).map(index).collect();
            self.orders.insert(sql.into(), order.ok_or_else(unbound)?);
        }
        Ok((statement, &self.orders[sql]))
    }
}

fn bind(statement: &mut CachedStatement<'_>, order: &[usize], values: &[Value]) -> Result<()> {
    for (position, &index) in order.iter().enumerate() {
        statement.raw_bind_parameter(position + 1, values.get(index).ok_or_else(unbound)?)?;
    }
    Ok(())
}

fn unbound() -> Error {
    Error::Failed("the query has a parameter, and nothing gives it a value".into())
}

impl Driver for Sqlite {
    fn script(&mut self, sql: &str) -> Result<()> {
        Ok(self.connection.execute_batch(sql)?)
    }

    fn execute(&mut self, sql: &str, sets: &[&[Value]]) -> Result<Vec<u64>> {
        if sets.is_empty() {
            return Ok(Vec::new());
        }
        let (mut statement, order) = self.prepare(sql)?;
        let run = |values: &&[Value]| {
            bind(&mut statement, order, values)?;
            Ok(statement.raw_execute()? as u64)
        };
        sets.iter().map(run).collect()
    }

    fn query(&mut self, sql: &str, sets: &[&[Value]], visit: Visit<'_>) -> Result<()> {
        let (mut statement, order) = self.prepare(sql)?;
        let mut values = vec![Value::Null; statement.column_count()];
        for (set, params) in sets.iter().enumerate() {
            bind(&mut statement, order, params)?;
            let mut rows = statement.raw_query();
            while let Some(row) = rows.next()? {
                for (column, value) in values.iter_mut().enumerate() {
                    read(row.get_ref(column)?, value);
                }
                if visit(set, Row(&values))?.is_break() {
                    break;
                }
            }
        }
        Ok(())
    }

    fn columns(&mut self, sql: &str) -> Result<Vec<String>> {
        Ok(self.connection.prepare(sql)?.column_names().map(Into::into).collect())
    }

    fn hold_run(&mut self, _: RunId) -> Result<()> {
        self.run_lock.as_mut().map_or(Ok(()), file::RunLock::seize)
    }

    fn release_run(&mut self) {
        self.run_lock.iter_mut().for_each(file::RunLock::release);
    }

    fn run_is_held(&mut self, _: RunId) -> Result<bool> {
        self.run_lock.as_ref().map_or(Ok(false), file::RunLock::is_held)
    }

    fn relax(&mut self, relaxed: bool) -> Result<()> {
        Turns::relax(&self.connection, relaxed)
    }

    fn tend_log(&mut self) -> Result<()> {
        self.turns.tend_log(&self.connection)
    }

    fn make_room(&mut self, held: Duration) -> Result<()> {
        self.turns.make_room(&self.connection, held)
    }
}

fn read(from: ValueRef<'_>, into: &mut Value) {
    *into = match from {
        // Rows of one dataset follow each other, so most keys need no new string.
        ValueRef::Text(bytes) if matches!(into, Value::Text(same) if same.as_bytes() == bytes) => {
            return;
        }
        ValueRef::Text(bytes) => String::from_utf8(bytes.into())
            .map_or_else(|error| Value::Garbled(error.into_bytes()), Value::Text),
        ValueRef::Null => Value::Null,
        ValueRef::Integer(n) => Value::Int(n),
        ValueRef::Real(x) => Value::Real(x.to_bits()),
        ValueRef::Blob(bytes) => Value::Blob(bytes.into()),
    };
}

impl ToSql for Value {
    fn to_sql(&self, to: Assign<'_>) -> rusqlite::Result<()> {
        let value = match self {
            Self::Null => ValueRef::Null,
            Self::Int(n) => ValueRef::Integer(*n),
            Self::Real(bits) => ValueRef::Real(f64::from_bits(*bits)),
            Self::Text(text) => ValueRef::Text(text.as_bytes()),
            Self::Garbled(bytes) => ValueRef::Text(bytes),
            Self::Blob(bytes) => ValueRef::Blob(bytes),
        };
        value.to_sql(to)
    }
}

#[doc(hidden)]
impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        let message = match &error {
            rusqlite::Error::SqlInputError { msg, .. } => msg.clone(),
            other => other.to_string(),
        };
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => Self::Busy(message),
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => Self::Corrupt(message),
            Some(ErrorCode::ConstraintViolation) => Self::Rejected(message),
            Some(ErrorCode::DiskFull) => Self::Failed(format!("{message}; free some space there")),
            _ => Self::Failed(message),
        }
    }
}
