//! Finds the versions that have been written again since they were replaced.
//!
//! Each table is read once, in order, and compared here. A look-up for each version would take most of
//! a sweep's time where versions are small.

use super::backend::{self, IN_RANGE};
use super::bars::BarredVersions;
use super::keys::{DatasetVersions, TABLES};
use crate::catalog::Result;
use crate::catalog::db::Db;
use crate::retention::Version;

/// For each table, the [write stamp](backend::WriteStamps) of each stored version, in rising order.
pub(super) type PresentStamps = [Vec<(Version, i64)>; 2];

/// A query for each version of a range in one table, with its number of rows and its stamp.
pub(super) fn stored_versions_sql(db: &Db, table: &str) -> String {
    let stamp = backend::for_database(db).write_stamps().present;
    format!(
        "SELECT t.version, count(*), {stamp} FROM {table} AS t WHERE {IN_RANGE} \
         GROUP BY t.version ORDER BY t.version"
    )
}

/// Reads every row of the ranges.
pub(super) fn read_stamps(
    db: &mut Db,
    ranges: &[DatasetVersions<'_>],
) -> Result<Vec<PresentStamps>> {
    let mut stamps = vec![PresentStamps::default(); ranges.len()];
    for (number, table) in TABLES.into_iter().enumerate() {
        let sql = stored_versions_sql(db, table);
        backend::for_database(db).query_ranges(db, &sql, ranges, &mut |index, row| {
            // A version that is no integer has no record to compare with.
            if let Ok(version) = row.get(0) {
                stamps[index][number].push((version, row.get(2)?));
            }
            Ok(())
        })?;
    }
    Ok(stamps)
}

/// For each range, the versions whose `present` stamps show a write, sorted.
pub(super) fn rewritten(
    db: &mut Db,
    ranges: &[DatasetVersions<'_>],
    present: &[PresentStamps],
) -> Result<Vec<Vec<Version>>> {
    let backend = backend::for_database(db);
    let (stamps, mut rewritten) = (backend.write_stamps(), vec![Vec::new(); ranges.len()]);
    let sql = format!(
        "SELECT t.version, {} FROM lakesweep_retired AS t WHERE {IN_RANGE} ORDER BY t.version",
        stamps.recorded
    );
    backend.query_ranges(db, &sql, ranges, &mut |index, row| {
        let version: Version = row.get(0)?;
        for (column, stored) in (1..).zip(&present[index]) {
            let found = stored.binary_search_by_key(&version, |&(version, _)| version);
            let present = found.ok().map(|position| stored[position].1);
            let recorded: Option<i64> = row.get(column)?;
            if recorded.is_some_and(|recorded| (stamps.shows_write)(recorded, present)) {
                rewritten[index].push(version);
                break;
            }
        }
        Ok(())
    })?;
    // A version that a sweep has begun to delete is barred.
    if stamps.changes_with_deletes && rewritten.iter().any(|versions| !versions.is_empty()) {
        let mut barred = BarredVersions::read(db, ranges.iter().map(|range| range.id))?;
        for (range, versions) in ranges.iter().zip(&mut rewritten) {
            versions.retain(|version| !barred.of(range.id).contains(version));
        }
    }
    Ok(rewritten)
}
