//! What the archive does differently on SQLite and on PostgreSQL.

mod postgres;
mod sqlite;

use std::collections::BTreeMap;

use super::part::{ArchivedColumn, ArchivedRows, BatchId, RowSelection};
use crate::catalog::db::{Db, Dialect, Value, comma_separated, quote};
use crate::catalog::{Error, Result};

pub(super) fn for_database(db: &Db) -> &'static dyn ArchiveBackend {
    match db.dialect() {
        Dialect::Sqlite => &sqlite::SqliteArchive,
        Dialect::Postgres => &postgres::PostgresArchive,
    }
}

/// A table as it is now.
#[derive(Clone, Debug, Default)]
pub(super) struct TableLayout {
    /// The table as `DELETE FROM` and `UPDATE` must name it to reach its rows and no others.
    pub target: String,
    /// The columns that hold data. Generated ones are left out, since they are computed again.
    pub columns: Vec<ArchivedColumn>,
    /// The columns that identify a row. It is empty if there are none.
    pub key: Vec<ArchivedColumn>,
    /// The names of the columns for which an `INSERT` must give a value.
    pub required: Vec<String>,
    /// Whether the user has put any trigger on it.
    pub has_triggers: bool,
    /// The name under which [`ArchiveBackend::count_changes`] counts its rows.
    pub counted_as: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub(super) enum RowChange {
    Insert,
    Delete,
}

/// How many rows have had one [`RowChange`] in each of the user's tables, by its unquoted name.
pub(super) type ChangeCounts = BTreeMap<String, u64>;

impl TableLayout {
    pub fn column(&self, name: &str) -> Option<&ArchivedColumn> {
        self.columns.iter().find(|column| column.name == name)
    }
}

/// The batch that is being written, and how much it holds so far.
#[derive(Debug)]
pub(super) struct BatchWriter {
    pub id: BatchId,
    /// The size of the values before compression.
    pub raw_bytes: u64,
    pub stored_bytes: u64,
    pub parts: u64,
    /// The most that `raw_bytes` may reach.
    pub max_raw_bytes: u64,
}

impl BatchWriter {
    pub fn new(id: BatchId) -> Self {
        Self { id, raw_bytes: 0, stored_bytes: 0, parts: 0, max_raw_bytes: u64::MAX }
    }

    /// How much more may be archived, before compression.
    fn room(&self) -> u64 {
        self.max_raw_bytes.saturating_sub(self.raw_bytes)
    }

    fn count_part(&mut self, raw_bytes: u64, stored_bytes: u64) {
        self.raw_bytes += raw_bytes;
        self.stored_bytes += stored_bytes;
        self.parts += 1;
    }
}

/// Rows of one part that are to be put back.
pub(super) struct RowsToRestore<'a> {
    pub part: &'a ArchivedRows,
    pub layout: &'a TableLayout,
    pub rows: Vec<&'a [Value]>,
}

impl<'a> RowsToRestore<'a> {
    /// Each archived column that the table still has: its index in a row, what it was, and what
    /// it is now.
    pub fn columns(&self) -> Vec<(usize, &'a ArchivedColumn, &'a ArchivedColumn)> {
        let archived = self.part.columns().iter().enumerate();
        archived.filter_map(|(i, was)| Some((i, was, self.layout.column(&was.name)?))).collect()
    }
}

/// All methods run inside the caller's transaction, unless they say otherwise.
pub(super) trait ArchiveBackend: Sync {
    /// Whether several connections can write at the same time.
    fn has_concurrent_writers(&self) -> bool;

    /// Turns the checking of foreign keys on or off where a connection can choose, and returns
    /// the earlier setting. It runs outside any transaction.
    fn enforce_foreign_keys(&self, db: &mut Db, enforce: bool) -> Result<bool>;

    /// Reads the layout of each table, which then cannot change until the transaction ends.
    fn layouts(&self, db: &mut Db, tables: &[&str]) -> Result<Vec<TableLayout>>;

    /// Deletes the selections once for each set of parameters, and archives the rows if there is
    /// a `batch`. Returns how many rows went from each selection.
    fn delete(
        &self,
        db: &mut Db,
        selections: &[(RowSelection<'_>, &TableLayout)],
        sets: &[&[Value]],
        batch: Option<&mut BatchWriter>,
    ) -> Result<Vec<u64>>;

    /// This connection's inserts or deletes, by any statement or trigger. Only the difference between
    /// two calls in one transaction means anything.
    fn count_changes(&self, db: &mut Db, change: RowChange) -> Result<ChangeCounts>;

    /// Sets `columns` to NULL, and archives their values if there is a `batch`.
    fn set_null(
        &self,
        db: &mut Db,
        selection: (RowSelection<'_>, &TableLayout),
        columns: &[ArchivedColumn],
        params: &[Value],
        batch: Option<&mut BatchWriter>,
    ) -> Result<u64>;

    /// Adds a part whose rows are in memory.
    fn store(&self, db: &mut Db, part: &ArchivedRows, batch: &mut BatchWriter) -> Result<()>;

    /// The parts of a batch that this login may read, in the order in which they were written.
    fn stored_parts(&self, db: &mut Db, batch: BatchId) -> Result<Vec<StoredPart>>;

    /// Deletes the parts of a batch, and leaves the batch.
    fn forget_parts(&self, db: &mut Db, batch: BatchId) -> Result<()>;

    /// Whether `values`, which were archived from `was`, stay the same in the column `is`.
    fn values_fit(
        &self,
        db: &mut Db,
        values: Vec<Value>,
        was: &ArchivedColumn,
        is: &ArchivedColumn,
    ) -> Result<bool>;

    /// Inserts the rows, which may point at each other in any order. Fails with
    /// [`Error::Rejected`] if the database does not take all of them, and with [`Error::Mismatch`] if
    /// a trigger alters any.
    fn insert(&self, db: &mut Db, tables: &[RowsToRestore<'_>]) -> Result<()>;

    /// Gives keys that are still NULL their old values, and returns how many rows that changed.
    fn set_back(&self, db: &mut Db, keys: &RowsToRestore<'_>) -> Result<u64>;
}

/// A row of `lakesweep_archive_parts`.
pub(super) struct StoredPart {
    pub table: String,
    pub header: String,
    pub row_count: u64,
    /// The values after decompression, or `None` if that failed.
    pub data: Option<Vec<u8>>,
}

fn null_assignments(columns: &[ArchivedColumn]) -> String {
    comma_separated(columns.iter().map(|column| format!("{} = NULL", quote(&column.name))))
}

fn no_such_table(table: &str) -> Error {
    Error::Mismatch(format!("there is no table {table}"))
}

fn altered_by_trigger(table: &str) -> Error {
    Error::Mismatch(format!(
        "a trigger would change the values of the rows of {table} as they come back; disable it \
         during the undo"
    ))
}

fn skipped_by_trigger() -> Error {
    Error::Rejected("a trigger skipped the insert".into())
}
