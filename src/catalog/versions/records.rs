//! What one sweep writes down for the next: which versions it found unused, and the guard's state.

use foldhash::HashMap;

use super::keys::{DatasetVersions, id_at, range_at};
use super::snapshot::VersionSnapshot;
use crate::catalog::db::{Row, params};
use crate::catalog::{self, Catalog, Result};
use crate::retention::{DatasetId, Fingerprint, UnusedRange, UnusedSince, Version};

/// What the guard remembers of a dataset that would be left with no row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum GuardState {
    /// The guard refused, and stays on until this dataset is back.
    Missing,
    /// A `sweep --force` accepted that it is gone.
    Accepted,
}

impl VersionSnapshot<'_> {
    /// What earlier sweeps found unused, sorted for each dataset: of all, or `only` of one.
    pub fn unused_ranges(
        &mut self,
        only: Option<&DatasetId>,
    ) -> Result<HashMap<DatasetId, Vec<UnusedRange>>> {
        let mut ranges: HashMap<_, Vec<_>> = HashMap::default();
        let add = |row: Row<'_>| {
            let since = UnusedSince { time: Some(row.get(3)?), after_change: row.get(4)? };
            let fingerprint = Option::zip(row.get(5)?, row.get(6)?);
            let fingerprint = fingerprint.map(|(rows, checksum)| Fingerprint { rows, checksum });
            let range = UnusedRange { versions: range_at(row, 1)?, since, fingerprint };
            ranges.entry(id_at(row, 0)?).or_default().push(range);
            Ok(())
        };
        let select = "SELECT dataset_id, first_version, last_version, since, after_change, \
                      row_count, checksum FROM lakesweep_unused";
        let (filter, params) = match only {
            Some(id) => ("WHERE dataset_id = $1", &params![id.as_str()][..]),
            None => ("", &[][..]),
        };
        self.db.each(&format!("{select} {filter} ORDER BY 1, 2"), params, add)?;
        Ok(ranges)
    }

    /// Whether the rows of each group are still those that `lakesweep_unused` has on record.
    pub fn are_unchanged(&mut self, groups: &[DatasetVersions<'_>]) -> Result<Vec<bool>> {
        let present = self.fingerprints(groups)?;
        let mut unchanged = vec![false; groups.len()];
        let sql = "SELECT row_count, checksum FROM lakesweep_unused WHERE dataset_id = {id} \
                   AND first_version = {first} AND last_version = {last} AND checksum IS NOT NULL";
        self.backend.query_ranges(self.db, sql, groups, &mut |index, row| {
            unchanged[index] =
                present[index] == Fingerprint { rows: row.get(0)?, checksum: row.get(1)? };
            Ok(())
        })?;
        Ok(unchanged)
    }

    /// Whether `lakesweep_unused` still has this group. An undo removes a partly deleted one.
    pub fn is_on_record(&mut self, group: DatasetVersions<'_>) -> Result<bool> {
        let sql = "SELECT 1 FROM lakesweep_unused \
                   WHERE dataset_id = $1 AND first_version = $2 AND last_version = $3";
        Ok(self.db.scalar::<i64>(sql, &group.params())?.is_some())
    }

    pub fn guard_states(&mut self) -> Result<HashMap<DatasetId, GuardState>> {
        let mut states = HashMap::default();
        self.db.each("SELECT dataset_id, accepted FROM lakesweep_guarded", &[], |row| {
            let state = if row.get(1)? { GuardState::Accepted } else { GuardState::Missing };
            states.insert(id_at(row, 0)?, state);
            Ok(())
        })?;
        Ok(states)
    }
}

impl Catalog {
    /// Deletes rows of `lakesweep_unused`, by dataset and first version.
    pub(crate) fn forget_unused_ranges(&mut self, keys: &[(DatasetId, Version)]) -> Result<()> {
        let keys: Vec<_> = keys.iter().map(|(id, first)| params![id.as_str(), *first]).collect();
        let sql = "DELETE FROM lakesweep_unused WHERE dataset_id = $1 AND first_version = $2";
        self.write_batch(|db| db.execute_many(sql, &keys)).map(drop)
    }

    /// Adds or replaces rows of `lakesweep_unused`. One that has no time yet gets the present,
    /// which is later than the read that found it.
    pub(crate) fn save_unused_ranges(&mut self, ranges: &[(DatasetId, UnusedRange)]) -> Result<()> {
        let sql = "INSERT INTO lakesweep_unused VALUES {rows} \
                   ON CONFLICT (dataset_id, first_version) DO UPDATE SET \
                   last_version = excluded.last_version, since = excluded.since, \
                   after_change = excluded.after_change, row_count = excluded.row_count, \
                   checksum = excluded.checksum";
        self.write_batch(|db| {
            let now = catalog::now(db)?;
            let rows = ranges.iter().map(|(id, UnusedRange { versions, since, fingerprint })| {
                params![
                    id.as_str(),
                    versions.first,
                    versions.last,
                    since.time.unwrap_or(now),
                    since.after_change,
                    fingerprint.map(|fingerprint| fingerprint.rows),
                    fingerprint.map(|fingerprint| fingerprint.checksum),
                ]
            });
            db.insert(sql, &rows.collect::<Vec<_>>())
        })?;
        Ok(())
    }

    /// Sets what the guard remembers of each dataset. `None` makes it forget the dataset.
    pub(crate) fn save_guard_states(
        &mut self,
        changes: &[(DatasetId, Option<GuardState>)],
    ) -> Result<()> {
        let (mut forgotten, mut saved) = (Vec::new(), Vec::new());
        for (id, state) in changes {
            match state {
                Some(state) => saved.push(params![id.as_str(), *state == GuardState::Accepted]),
                None => forgotten.push(params![id.as_str()]),
            }
        }
        self.write_batch(|db| {
            db.execute_many("DELETE FROM lakesweep_guarded WHERE dataset_id = $1", &forgotten)?;
            let sql = "INSERT INTO lakesweep_guarded VALUES {rows} \
                       ON CONFLICT (dataset_id) DO UPDATE SET accepted = excluded.accepted";
            db.insert(sql, &saved)
        })?;
        Ok(())
    }
}
