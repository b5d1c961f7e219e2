//! The built-in tables on PostgreSQL. A statement costs more than a seek, so each one takes many
//! ranges, as arrays.

use std::time::Duration;

use super::{IN_RANGE, RangeCondition, VersionsBackend, WriteStamps, fill_in};
use crate::catalog::Result;
use crate::catalog::db::{Db, Row, Value};
use crate::catalog::versions::keys::DatasetVersions;
use crate::retention::Fingerprint;

const RANGES: &str = "unnest($1::text[], $2::bigint[], $3::bigint[]) \
                      WITH ORDINALITY AS r (id, first, last, position)";
const RANGE_COLUMNS: [&str; 3] = ["r.id", "r.first", "r.last"];

pub(super) struct PostgresVersions;

impl VersionsBackend for PostgresVersions {
    fn prefer_indexes(&self, db: &mut Db) -> Result<()> {
        db.script(
            "SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; \
             SET LOCAL enable_sort = off; SET LOCAL enable_hashjoin = off; \
             SET LOCAL enable_mergejoin = off; SET LOCAL enable_material = off; \
             SET LOCAL plan_cache_mode = force_generic_plan",
        )
    }

    fn limit_lock_wait(&self, db: &mut Db, limit: Duration) -> Result<()> {
        db.script(&format!("SET LOCAL lock_timeout = {}", limit.as_millis()))
    }

    fn lock_datasets(&self, db: &mut Db, ids: &[Value]) -> Result<()> {
        let sql = "INSERT INTO lakesweep_datasets AS d (id) SELECT unnest($1::text[]) \
                   ON CONFLICT (id) DO UPDATE SET dropped_at = d.dropped_at";
        db.execute(sql, &[Value::Array(ids.to_vec())]).map(drop)
    }

    fn each_lowest_version(
        &self,
        db: &mut Db,
        table: &str,
        visit: &mut dyn FnMut(Row<'_>) -> Result<()>,
    ) -> Result<()> {
        let select = format!("SELECT t.dataset_id, t.version FROM {table} AS t");
        let first_row = "ORDER BY t.dataset_id, t.version LIMIT 1";
        let sql = format!(
            "WITH RECURSIVE lowest AS (({select} {first_row}) UNION ALL \
             SELECT next.* FROM lowest, \
             LATERAL ({select} WHERE t.dataset_id > lowest.dataset_id {first_row}) AS next) \
             SELECT * FROM lowest"
        );
        db.each(&sql, &[], visit)
    }

    fn each_key(
        &self,
        db: &mut Db,
        table: &str,
        visit: &mut dyn FnMut(Row<'_>) -> Result<()>,
    ) -> Result<()> {
        db.script("SET LOCAL enable_indexscan = off; SET LOCAL enable_seqscan = on")?;
        db.each(&format!("SELECT dataset_id, version FROM {table}"), &[], visit)?;
        db.script("SET LOCAL enable_indexscan = on; SET LOCAL enable_seqscan = off")
    }

    fn query_ranges(
        &self,
        db: &mut Db,
        sql: &str,
        ranges: &[DatasetVersions<'_>],
        visit: &mut dyn FnMut(usize, Row<'_>) -> Result<()>,
    ) -> Result<()> {
        if ranges.is_empty() {
            return Ok(());
        }
        // OFFSET keeps the planner from turning the seek for each range into some other join.
        let query = fill_in(sql, RANGE_COLUMNS);
        let sql =
            format!("SELECT r.position - 1, q.* FROM {RANGES}, LATERAL ({query} OFFSET 0) AS q");
        db.each(&sql, &arrays(ranges), |row| visit(row.get::<u64>(0)? as usize, Row(&row.0[1..])))
    }

    fn range_condition(&self, condition: &str, ranges: &[DatasetVersions<'_>]) -> RangeCondition {
        let sets = if ranges.is_empty() { Vec::new() } else { vec![arrays(ranges)] };
        RangeCondition { using: Some(RANGES), condition: fill_in(condition, RANGE_COLUMNS), sets }
    }

    fn fingerprints(
        &self,
        db: &mut Db,
        table: &str,
        ranges: &[DatasetVersions<'_>],
    ) -> Result<Vec<Fingerprint>> {
        // `xmin` is the transaction that last wrote a row, so no payload needs to be read.
        let sql = format!(
            "SELECT count(*), coalesce(sum(hashtext(t.xmin::text)), 0) FROM {table} AS t \
             WHERE {IN_RANGE}"
        );
        let mut fingerprints = vec![Fingerprint::default(); ranges.len()];
        self.query_ranges(db, &sql, ranges, &mut |index, row| {
            fingerprints[index] = Fingerprint { rows: row.get(0)?, checksum: row.get(1)? };
            Ok(())
        })?;
        Ok(fingerprints)
    }

    /// A trigger would slow every insert. A row so old that its transaction id has wrapped around
    /// can look newer, which only gives it one more grace.
    fn write_stamps(&self) -> WriteStamps {
        // Within one transaction, all ages count from the same point.
        WriteStamps {
            present: "min(age(t.xmin))::bigint",
            recorded: "age(t.xmin)::bigint, age(t.xmin)::bigint",
            shows_write: |recorded, present| present.is_some_and(|age| age < recorded),
            changes_with_deletes: false,
        }
    }

    fn has_triggers(&self, db: &mut Db) -> Result<bool> {
        let sql = "SELECT count(*) = 2 FROM pg_trigger WHERE tgrelid = to_regclass('datasets') \
                   AND tgname IN ('lakesweep_on_change', 'lakesweep_on_commit') \
                   AND tgenabled IN ('O', 'A')";
        Ok(db.scalar(sql, &[])? == Some(true))
    }

    fn cascading_tables(&self, db: &mut Db) -> Result<Vec<String>> {
        let sql = "SELECT DISTINCT conrelid::regclass::text FROM pg_constraint \
                   WHERE confrelid IN ('partition_chunks'::regclass, 'multi_splits'::regclass) \
                   AND conrelid <> 'partition_chunks'::regclass AND confdeltype IN ('c', 'n', 'd')";
        db.rows(sql, &[], |row| row.get(0))
    }
}

/// The parameters of [`RANGES`].
fn arrays(ranges: &[DatasetVersions<'_>]) -> Vec<Value> {
    let mut columns: [Vec<Value>; 3] = Default::default();
    for range in ranges {
        columns.iter_mut().zip(range.params()).for_each(|(column, value)| column.push(value));
    }
    columns.map(Value::Array).into()
}
