//! What the sweep of the built-in tables does differently on SQLite and on PostgreSQL.

mod postgres;
mod sqlite;

use std::time::Duration;

use super::keys::DatasetVersions;
use crate::catalog::Result;
use crate::catalog::db::{Db, Dialect, Row, Value};
use crate::retention::Fingerprint;

pub(super) fn for_database(db: &Db) -> &'static dyn VersionsBackend {
    match db.dialect() {
        Dialect::Sqlite => &sqlite::SqliteVersions,
        Dialect::Postgres => &postgres::PostgresVersions,
    }
}

/// Locks datasets, given their sorted ids, until the transaction ends. The triggers on `datasets`
/// take the same lock, so whoever comes second sees what the first did, or fails to serialize.
pub(in crate::catalog) fn lock_datasets(db: &mut Db, ids: &[Value]) -> Result<()> {
    for_database(db).lock_datasets(db, ids)
}

/// Selects the rows of `t` that lie in any of several ranges.
pub(super) struct RangeCondition {
    /// What the condition joins, as after `USING`.
    pub using: Option<&'static str>,
    pub condition: String,
    /// The statement must run once for each of these sets of parameters.
    pub sets: Vec<Vec<Value>>,
}

/// A stamp is a number that changes when one table's rows of a version are written.
pub(super) struct WriteStamps {
    /// An aggregate over those rows, which are called `t`.
    pub present: &'static str,
    /// What to compare it with for each table, from the row `t` of `lakesweep_retired`.
    pub recorded: &'static str,
    /// The present stamp is `None` if the table has no row of the version.
    pub shows_write: fn(recorded: i64, present: Option<i64>) -> bool,
    /// Whether the stamp also changes when a sweep deletes some of the rows.
    pub changes_with_deletes: bool,
}

/// All methods run inside the caller's transaction.
pub(super) trait VersionsBackend: Sync {
    /// Makes the rest of the transaction seek through indexes, whatever the statistics say.
    fn prefer_indexes(&self, db: &mut Db) -> Result<()>;

    /// Limits how long the rest of the transaction waits for another one's row lock.
    fn limit_lock_wait(&self, db: &mut Db, limit: Duration) -> Result<()>;

    /// See [`lock_datasets`].
    fn lock_datasets(&self, db: &mut Db, ids: &[Value]) -> Result<()>;

    /// Visits each `dataset_id` of a table with its lowest version, at about one seek each.
    fn each_lowest_version(
        &self,
        db: &mut Db,
        table: &str,
        visit: &mut dyn FnMut(Row<'_>) -> Result<()>,
    ) -> Result<()>;

    /// Visits the `dataset_id` and `version` of every row, without the help of an index.
    fn each_key(
        &self,
        db: &mut Db,
        table: &str,
        visit: &mut dyn FnMut(Row<'_>) -> Result<()>,
    ) -> Result<()>;

    /// Runs a query for each range, and visits its rows with the index of that range. In `sql`,
    /// `{id}`, `{first}` and `{last}` stand for the range.
    fn query_ranges(
        &self,
        db: &mut Db,
        sql: &str,
        ranges: &[DatasetVersions<'_>],
        visit: &mut dyn FnMut(usize, Row<'_>) -> Result<()>,
    ) -> Result<()>;

    /// Turns a condition with the placeholders of [`Self::query_ranges`] into one for `ranges`.
    fn range_condition(&self, condition: &str, ranges: &[DatasetVersions<'_>]) -> RangeCondition;

    /// The fingerprint of a table's rows in each range.
    fn fingerprints(
        &self,
        db: &mut Db,
        table: &str,
        ranges: &[DatasetVersions<'_>],
    ) -> Result<Vec<Fingerprint>>;

    /// How this database shows that a version has been written since it was replaced.
    fn write_stamps(&self) -> WriteStamps;

    /// Whether all of our triggers on `datasets` exist and fire.
    fn has_triggers(&self, db: &mut Db) -> Result<bool>;

    /// The tables that a delete from the built-in ones would change through a foreign key.
    fn cascading_tables(&self, db: &mut Db) -> Result<Vec<String>>;
}

/// The condition that a row of a table with a `version` column lies in a range.
pub(super) const IN_RANGE: &str = "t.dataset_id = {id} AND t.version BETWEEN {first} AND {last}";

fn fill_in(sql: &str, [id, first, last]: [&str; 3]) -> String {
    sql.replace("{id}", id).replace("{first}", first).replace("{last}", last)
}
