//! The built-in tables on SQLite. A prepared statement is cheap, so it runs once for each range.

use std::ops::ControlFlow;
use std::time::Duration;

use siphasher::sip::SipHasher13;

use super::{IN_RANGE, RangeCondition, VersionsBackend, WriteStamps, fill_in};
use crate::catalog::Result;
use crate::catalog::db::{Db, Row, Value};
use crate::catalog::versions::keys::DatasetVersions;
use crate::retention::Fingerprint;

const RANGE_PARAMETERS: [&str; 3] = ["$1", "$2", "$3"];
/// After this many rows of one dataset, a seek to the next is cheaper than stepping on.
const STEPS_BEFORE_SEEK: usize = 4;
const TRIGGERS_SCRIPT: &str = include_str!("../../../../migrations/sqlite/0007_triggers.sql");

pub(super) struct SqliteVersions;

impl VersionsBackend for SqliteVersions {
    fn prefer_indexes(&self, _: &mut Db) -> Result<()> {
        Ok(())
    }

    fn limit_lock_wait(&self, _: &mut Db, _: Duration) -> Result<()> {
        Ok(())
    }

    /// A write transaction already excludes all other writers.
    fn lock_datasets(&self, _: &mut Db, _: &[Value]) -> Result<()> {
        Ok(())
    }

    fn each_lowest_version(
        &self,
        db: &mut Db,
        table: &str,
        visit: &mut dyn FnMut(Row<'_>) -> Result<()>,
    ) -> Result<()> {
        let select = format!("SELECT dataset_id, version FROM {table}");
        let from_start = format!("{select} WHERE dataset_id IS NOT NULL ORDER BY 1, 2");
        let after_id = format!("{select} WHERE dataset_id > $1 ORDER BY 1, 2");
        let mut last_id = Value::Null;
        loop {
            let sql = if last_id == Value::Null { &from_start } else { &after_id };
            let mut steps = 0;
            db.scan(sql, &[last_id.clone()], |row| {
                if row.0[0] == last_id {
                    steps += 1;
                } else {
                    (last_id, steps) = (row.0[0].clone(), 0);
                    visit(row)?;
                }
                let should_seek = steps == STEPS_BEFORE_SEEK;
                Ok(if should_seek { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
            })?;
            if steps < STEPS_BEFORE_SEEK {
                return Ok(());
            }
        }
    }

    fn each_key(
        &self,
        db: &mut Db,
        table: &str,
        visit: &mut dyn FnMut(Row<'_>) -> Result<()>,
    ) -> Result<()> {
        db.each(&format!("SELECT dataset_id, version FROM {table} NOT INDEXED"), &[], visit)
    }

    fn query_ranges(
        &self,
        db: &mut Db,
        sql: &str,
        ranges: &[DatasetVersions<'_>],
        visit: &mut dyn FnMut(usize, Row<'_>) -> Result<()>,
    ) -> Result<()> {
        let parameter_sets: Vec<_> = ranges.iter().map(DatasetVersions::params).collect();
        db.each_many(&fill_in(sql, RANGE_PARAMETERS), &parameter_sets, visit)
    }

    fn range_condition(&self, condition: &str, ranges: &[DatasetVersions<'_>]) -> RangeCondition {
        let sets = ranges.iter().map(|range| range.params().into()).collect();
        RangeCondition { using: None, condition: fill_in(condition, RANGE_PARAMETERS), sets }
    }

    fn fingerprints(
        &self,
        db: &mut Db,
        table: &str,
        ranges: &[DatasetVersions<'_>],
    ) -> Result<Vec<Fingerprint>> {
        let sql = format!("SELECT version, split_key, payload FROM {table} AS t WHERE {IN_RANGE}");
        let mut fingerprints = vec![Fingerprint::default(); ranges.len()];
        self.query_ranges(db, &sql, ranges, &mut |index, row| {
            fingerprints[index].rows += 1;
            fingerprints[index].checksum += i64::from(checksum(row.0));
            Ok(())
        })?;
        Ok(fingerprints)
    }

    /// SQLite does not record when a row was written, and a trigger on these tables would make every
    /// insert several times slower. So this compares their size with the one on record.
    fn write_stamps(&self) -> WriteStamps {
        WriteStamps {
            present: "CAST(total(octet_length(t.split_key)) + total(length(t.payload)) AS INTEGER)",
            recorded: "t.partition_chunks_size, t.multi_splits_size",
            shows_write: |recorded, present| recorded != present.unwrap_or(0),
            changes_with_deletes: true,
        }
    }

    fn has_triggers(&self, db: &mut Db) -> Result<bool> {
        // Renaming a table rewrites the triggers that mention it, so their text is compared too.
        let sql =
            "SELECT sql FROM sqlite_schema WHERE type = 'trigger' AND name GLOB 'lakesweep_on_*'";
        let found: Vec<String> = db.rows(sql, &[], |row| row.get(0))?;
        let intact = found.iter().filter(|trigger| TRIGGERS_SCRIPT.contains(*trigger));
        Ok(intact.count() == TRIGGERS_SCRIPT.matches("CREATE TRIGGER").count())
    }

    fn cascading_tables(&self, db: &mut Db) -> Result<Vec<String>> {
        let sql = "SELECT DISTINCT t.name FROM sqlite_schema t, pragma_foreign_key_list(t.name) k \
                   WHERE t.type = 'table' AND t.name <> 'partition_chunks' \
                   AND lower(k.\"table\") IN ('partition_chunks', 'multi_splits') \
                   AND k.on_delete NOT IN ('NO ACTION', 'RESTRICT')";
        db.rows(sql, &[], |row| row.get(0))
    }
}

/// A number for one row, which is summed over a range of rows.
fn checksum(row: &[Value]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    for value in row {
        // Marks where the value begins, and tells NULL from an empty value.
        hasher.update(&[u8::from(*value == Value::Null)]);
        match value {
            Value::Int(number) => hasher.update(&number.to_le_bytes()),
            Value::Real(bits) => hasher.update(&bits.to_le_bytes()),
            Value::Text(text) => hasher.update(text.as_bytes()),
            Value::NonUtf8Text(bytes) | Value::Blob(bytes) => hasher.update(bytes),
            _ => {}
        }
    }
    // A CRC is linear, so the same change to every row could cancel out in the sum.
    SipHasher13::new().hash(&hasher.finalize().to_le_bytes()) as u32
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_same_change_to_every_row_changes_the_sum() {
        let sum = |payload: u32| -> i64 {
            let text = |number: u32| Value::Text(number.to_string());
            let row = |key| [Value::Int(1_800_068_712_639), text(key), text(payload)];
            (0..180).map(|key| i64::from(checksum(&row(key)))).sum()
        };
        assert_eq!((0..1000).map(sum).collect::<BTreeSet<_>>().len(), 1000);
    }
}
