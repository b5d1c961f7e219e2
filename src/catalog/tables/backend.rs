//! What the sweep of own tables needs from a database, where the two databases differ.

use super::table::{ForeignKey, RowAddress, UserColumn, UserTable, quote};
use crate::catalog::db::{Db, Value};
use crate::catalog::{Error, Result};
use crate::config::tables::TimeUnit;
use crate::time::Timestamp;

/// A time before this is a placeholder, or a number in another unit.
pub(super) const YEAR_2000: Timestamp = Timestamp::from_millis(946_684_800_000);
/// A time from this on is a number in another unit.
pub(super) const YEAR_3000: Timestamp = Timestamp::from_millis(32_503_680_000_000);

pub(super) trait TableBackend: Sync {
    /// The quoted name of the table that the config calls `name`, if there is one.
    fn find_table(&self, db: &mut Db, name: &str) -> Result<Option<String>>;
    fn describe_table(&self, db: &mut Db, quoted_name: &str) -> Result<UserTable>;
    fn foreign_keys_to(&self, db: &mut Db, table: &UserTable) -> Result<Vec<ForeignKey>>;
    /// The names of the tables that have a column of this name.
    fn tables_with_column(&self, db: &mut Db, column: &str) -> Result<Vec<String>>;
    /// The statement that makes an index without blocking writers, as far as the database can.
    fn create_index(&self, table: &UserTable, name: &str, columns: &str) -> String;

    /// An expression for the [`RowAddress`] of the row called `alias`.
    fn address(&self, table: &UserTable, alias: &str) -> String;
    /// The condition that the row called `alias` is in the list that is parameter `$number`.
    fn has_address_in(&self, table: &UserTable, alias: &str, number: usize) -> String;
    /// The parameter for [`Self::has_address_in`].
    fn address_list(&self, table: &UserTable, addresses: &[&RowAddress]) -> Value;
    /// The fastest condition that the row called `alias` is one of these. It adds its parameters to
    /// `params`.
    fn select_rows(
        &self,
        table: &UserTable,
        alias: &str,
        addresses: &[&RowAddress],
        params: &mut Vec<Value>,
    ) -> String {
        select_by_list(self, table, alias, addresses, params)
    }
    /// An address as the database itself shows it.
    fn show_address(&self, address: &RowAddress) -> String {
        address.to_string()
    }
    /// A table of the rows in `$1`. It has these columns, and `lakesweep_place`, which counts from 0.
    fn values_table(&self, columns: &[&UserColumn]) -> String;
    /// The parameter for [`Self::values_table`], from values as the archive holds them.
    fn values_list(&self, rows: &[Vec<Value>]) -> Value;
    /// An expression that gives a column's value in a type that can be read and shown.
    fn shown(&self, column: &UserColumn, alias: &str) -> String;
    /// An expression that spells a column's value as reports do.
    fn as_text(&self, column: &UserColumn, alias: &str) -> String;
    /// Expressions whose values change whenever the row called `alias` is written.
    fn row_state(&self, table: &UserTable, alias: &str) -> String;
    /// The condition that a column of the row `c` points at one of the row `p`.
    fn points_at(&self, child: &UserColumn, parent: &UserColumn) -> String;

    /// Reads a column that holds timestamps, dates or text as times.
    fn time(&self, column: &UserColumn, alias: &str, cutoff: Timestamp) -> Option<TimeSql>;
    fn can_hold_numbers(&self, column: &UserColumn) -> bool;
    /// A `where`, changed so that preparing it fails on every unknown column.
    fn strict_filter(&self, filter: &str) -> String;
    /// A query that plans `filter` and reads no row of the table itself.
    fn filter_probe(&self, table: &UserTable, filter: &str) -> String;
    /// Works out how the rows that `keep` returns are matched with those of the table.
    fn keep_matching(&self, db: &mut Db, keep: &KeepQuery) -> Result<Box<dyn KeepMatching>>;
    /// Has the rest of this transaction read the table without its indexes. Returns what must
    /// follow the table's alias for that.
    fn avoid_indexes(&self, db: &mut Db) -> Result<&'static str>;

    /// Whether a long read would lock the application's writers out.
    fn reads_block_writers(&self, db: &mut Db) -> Result<bool>;
    /// A number that stays the same for as long as no other connection commits, if there is one.
    fn change_counter(&self, db: &mut Db) -> Result<Option<i64>>;
    /// The tables that this transaction has read, but for `except` and its partitions. It is
    /// empty where a write transaction excludes all other writers.
    fn tables_read(&self, db: &mut Db, except: Option<&UserTable>) -> Result<Vec<String>>;
    /// The open transactions that have written to any of these tables.
    fn open_writers(&self, db: &mut Db, tables: &[String]) -> Result<Vec<OpenWriter>>;
    /// Comes first in a transaction that removes rows.
    fn begin_removal(&self, db: &mut Db) -> Result<()>;
    /// Runs the user's SQL inside such a transaction, where it must not write.
    fn without_writing(
        &self,
        db: &mut Db,
        work: &mut dyn FnMut(&mut Db) -> Result<()>,
    ) -> Result<()>;
    /// What ends a `SELECT` from `t` that locks its rows and passes over busy ones. `None` if a
    /// write transaction excludes all other writers.
    fn skip_locked(&self) -> Option<&'static str>;
    /// Whether a row keeps its address when it is updated.
    fn has_stable_addresses(&self) -> bool;
}

/// [`TableBackend::select_rows`] by a list of their addresses.
pub(super) fn select_by_list(
    backend: &(impl TableBackend + ?Sized),
    table: &UserTable,
    alias: &str,
    addresses: &[&RowAddress],
    params: &mut Vec<Value>,
) -> String {
    params.push(backend.address_list(table, addresses));
    backend.has_address_in(table, alias, params.len())
}

/// Another connection's transaction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct OpenWriter {
    pub(super) transaction: String,
    /// How an operator can find it.
    pub description: String,
}

/// The SQL that reads one row's time.
pub(super) struct TimeSql {
    /// A value that sorts as the time does. It is meaningful only if the time is readable.
    pub value: String,
    /// What to sort by to find the newest rows. An index on the column can serve this.
    pub order: String,
    /// Whether it is a time from the year 2000 on. It can be NULL for false.
    pub is_readable: String,
    /// Whether it is before the cutoff.
    pub is_old: String,
    /// A cheap test that holds for every row that is old, and for those that are plainly unreadable.
    pub may_be_old: String,
}

impl TimeSql {
    /// For a column that can be compared with these three bounds as it is.
    pub fn between(column: &str, earliest: &str, cutoff: &str, latest: &str) -> Self {
        Self {
            value: column.into(),
            order: column.into(),
            is_readable: format!("{column} >= {earliest} AND {column} < {latest}"),
            is_old: format!("{column} < {cutoff}"),
            may_be_old: format!(
                "({column} < {cutoff} OR {column} IS NULL OR {column} >= {latest})"
            ),
        }
    }

    /// For a column of numbers since 1970. In SQLite, text sorts after all of them.
    pub fn numeric(column: &str, unit: TimeUnit, cutoff: Timestamp) -> Self {
        let [earliest, cutoff, latest] = [YEAR_2000, cutoff, YEAR_3000]
            .map(|time| unit.convert_millis(time.millis()).to_string());
        Self::between(column, &earliest, &cutoff, &latest)
    }
}

/// A `keep` query, and the columns of the table that it speaks of.
#[derive(Clone)]
pub(super) struct KeepQuery {
    pub table: UserTable,
    pub key: Vec<UserColumn>,
    pub version: Option<UserColumn>,
    /// The query in parentheses, which leaves it no way to be anything but a `SELECT`.
    pub source: String,
    /// The names of its columns for the key, in the order of [`Self::key`].
    pub returned_key: Vec<String>,
    /// The names of its columns for the lowest and the highest version.
    pub returned_bounds: Option<[String; 2]>,
}

impl KeepQuery {
    /// The columns of the key, of the query called `k`.
    pub fn returned(&self) -> impl Iterator<Item = String> {
        self.returned_key.iter().map(|name| format!("k.{}", quote(name)))
    }

    /// The two bounds, of the query called `k`.
    pub fn bounds(&self) -> Option<[String; 2]> {
        let names = self.returned_bounds.as_ref()?;
        Some(names.each_ref().map(|name| format!("k.{}", quote(name))))
    }

    /// The condition that the range of `k` retains the row `t`. A range that ends before it
    /// begins is a mistake, and retains everything.
    pub fn covers(&self) -> String {
        let (Some([min, max]), Some(version)) = (self.bounds(), &self.version) else {
            return "TRUE".into();
        };
        let version = version.of("t");
        format!(
            "({min} > {max} OR ({min} IS NULL OR {min} <= {version}) \
             AND ({max} IS NULL OR {max} >= {version}))"
        )
    }
}

/// How a database finds the rows that a `keep` query does not retain.
pub(super) trait KeepMatching: Send + Sync {
    /// The parts of a query for all such rows, or for those in the list `$1`.
    fn unretained(&self, keep: &KeepQuery, only_listed: bool, hint: &str) -> UnretainedSql;
    /// Whether [`Self::unretained`] costs little for each part of the table.
    fn can_be_paged(&self) -> bool;
    /// Whether ids that are spelt differently can be one dataset.
    fn is_loose(&self) -> bool;
}

/// The parts of a query over the table `t`.
pub(super) struct UnretainedSql {
    /// A `WITH` clause, or nothing.
    pub with: String,
    pub from: String,
    pub condition: String,
    /// Whether `keep` returns the row's dataset at all. It is not worked out for a list.
    pub is_listed: String,
    /// Whether the row's id is of a type that can be compared with those of `keep`.
    pub is_comparable: String,
}

/// Blames the user's SQL under the config's `key` for a failure that is its own.
pub(super) fn blame(key: &str, error: Error) -> Error {
    let form = if key == "keep" { "SELECT" } else { "condition" };
    match error {
        Error::Failed(cause) | Error::Rejected(cause) => Error::Mismatch(format!(
            "`{key}` failed, so nothing more is deleted: {cause}; it must be one {form} that only reads"
        )),
        other => other,
    }
}
