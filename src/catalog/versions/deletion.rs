//! One transaction that deletes versions from the built-in tables.

use std::time::Duration;

use super::archived::{self, ArchivedVersions};
use super::backend::{self, IN_RANGE, RangeCondition};
use super::bars::BarredVersions;
use super::keys::{DatasetVersions, TABLES, sorted_ids};
use super::snapshot::VersionSnapshot;
use crate::catalog::archive::{Link, Removal, RemovalSettings, RowSelection};
use crate::catalog::db::{Value, params};
use crate::catalog::{self, Result};
use crate::retention::{DatasetId, Version, VersionEvidence, VersionGroup, bar_group};
use crate::time::Timestamp;

/// Where the next piece of a group that is too large for one transaction begins.
#[derive(Clone, Debug, Default)]
pub(crate) struct PieceCursor {
    /// The index of the table in which the last piece ended.
    table: usize,
    /// The version and the split key at which it ended there.
    after: Option<[Value; 2]>,
}

/// A group of which a transaction has deleted rows.
pub(crate) struct SweptGroup<'a> {
    pub id: &'a DatasetId,
    pub group: &'a VersionGroup,
    pub evidence: VersionEvidence<'a>,
    /// Whether these were the first rows of the group that this run deleted.
    pub is_first_piece: bool,
    /// Whether none of the group's rows is left.
    pub is_finished: bool,
}

impl<'a> SweptGroup<'a> {
    fn range(&self) -> DatasetVersions<'a> {
        DatasetVersions { id: self.id, versions: self.group.versions }
    }
}

/// A [`Removal`] on the built-in tables.
pub(crate) struct VersionRemoval<'a, 'r>(&'a mut Removal<'r>);

impl<'a, 'r> VersionRemoval<'a, 'r> {
    pub fn settings(target: &str) -> RemovalSettings {
        // This makes a version's chunks and splits one family, which undo restores whole.
        let columns = || vec!["dataset_id".into(), "version".into()];
        let link = |[child, parent]: [&str; 2]| Link {
            child: child.into(),
            child_columns: columns(),
            parent: parent.into(),
            parent_columns: columns(),
        };
        RemovalSettings {
            target: target.into(),
            links: vec![link(TABLES)],
            enforce_foreign_keys: true,
        }
    }

    /// Locks the datasets against changes to `datasets` and against new pins, waiting at most
    /// `lock_wait` for each. Whatever is read afterwards holds until the commit.
    pub fn lock(
        removal: &'a mut Removal<'r>,
        ids: &[&DatasetId],
        lock_wait: Duration,
    ) -> Result<Self> {
        let db = removal.db();
        let backend = backend::for_database(db);
        backend.prefer_indexes(db)?;
        backend.limit_lock_wait(db, lock_wait)?;
        backend.lock_datasets(db, &sorted_ids(ids.iter().copied()))?;
        Ok(Self(removal))
    }

    pub fn read(&mut self) -> VersionSnapshot<'_> {
        VersionSnapshot::new(self.0.db())
    }

    pub fn now(&mut self) -> Result<Timestamp> {
        catalog::now(self.0.db())
    }

    /// Deletes all rows in the ranges, and returns how many there were.
    pub fn delete(&mut self, ranges: &[DatasetVersions<'_>]) -> Result<u64> {
        let RangeCondition { using, condition, sets } =
            backend::for_database(self.0.db()).range_condition(IN_RANGE, ranges);
        let selections = TABLES.map(|table| RowSelection { table, using, condition: &condition });
        let sets: Vec<_> = sets.iter().map(Vec::as_slice).collect();
        Ok(self.0.delete_many(&selections, &sets)?.iter().sum())
    }

    /// Deletes about `limit` rows of a range, from `cursor` on. Returns how many went, and the
    /// cursor for the next piece unless this was the last.
    pub fn delete_piece(
        &mut self,
        range: DatasetVersions<'_>,
        mut cursor: PieceCursor,
        limit: u64,
    ) -> Result<(u64, Option<PieceCursor>)> {
        let (mut deleted, mut allowance) = (0, limit);
        while let Some(&table) = TABLES.get(cursor.table) {
            let keys = self.next_keys(table, range, cursor.after.as_ref(), allowance)?;
            // One key range for each version, since an index scan stops only at a plain bound.
            let bounds = keys.chunk_by(|a, b| a[0] == b[0]).map(|keys| {
                let [[version, first], [_, last]] = [keys[0].clone(), keys[keys.len() - 1].clone()];
                [range.id.as_str().into(), version, first, last]
            });
            let bounds: Vec<_> = bounds.collect();
            let sets: Vec<_> = bounds.iter().map(<[_; 4]>::as_slice).collect();
            let condition =
                "t.dataset_id = $1 AND t.version = $2 AND t.split_key BETWEEN $3 AND $4";
            deleted +=
                self.0.delete_many(&[RowSelection { table, using: None, condition }], &sets)?[0];

            allowance -= keys.len() as u64;
            if allowance == 0 {
                cursor.after = keys.into_iter().next_back();
                return Ok((deleted, Some(cursor)));
            }
            cursor = PieceCursor { table: cursor.table + 1, after: None };
        }
        Ok((deleted, None))
    }

    /// The version and the split key of the next `limit` rows of a range.
    fn next_keys(
        &mut self,
        table: &str,
        range: DatasetVersions<'_>,
        after: Option<&[Value; 2]>,
        limit: u64,
    ) -> Result<Vec<[Value; 2]>> {
        let mut params = params![range.id.as_str(), range.versions.last, limit].to_vec();
        let start = match after {
            Some(key) => {
                params.extend_from_slice(key);
                "(version, split_key) > ($4, $5)"
            }
            None => {
                params.push(range.versions.first.into());
                "version >= $4"
            }
        };
        let sql = format!(
            "SELECT version, split_key FROM {table} WHERE dataset_id = $1 AND version <= $2 \
             AND {start} ORDER BY version, split_key LIMIT $3"
        );
        self.0.db().rows(&sql, &params, |row| Ok([row.0[0].clone(), row.0[1].clone()]))
    }

    /// Records what was deleted. This commits with the delete, so that no crash can leave a
    /// version that has lost rows and can still become current.
    pub fn record_swept(&mut self, swept: &[SweptGroup<'_>]) -> Result<()> {
        let (dropped, batch) =
            (|s: &&SweptGroup<'_>| s.evidence.history.is_dropped(), self.0.batch_id());
        let mut barred = BarredVersions::read(self.0.db(), swept.iter().map(|swept| swept.id))?;
        let mut archived = Vec::new();
        for piece in swept {
            let SweptGroup { id, group, evidence, .. } = piece;
            if dropped(&piece) {
                self.notice_failed_remake(piece, &mut barred)?;
            }
            archived.extend(ArchivedVersions::split_at_bars(id, group.versions, barred.of(id)));
            bar_group(barred.of(id), group, evidence);
        }
        barred.save(self.0.db())?;
        match batch {
            Some(batch) => archived::insert(self.0.db(), batch, &archived)?,
            None => archived::keep_bars(self.0.db(), &archived)?,
        }

        let (finished, begun): (Vec<_>, Vec<_>) = swept.iter().partition(|swept| swept.is_finished);
        let replaced = finished.iter().filter(|swept| !swept.evidence.history.replaced.is_empty());
        self.delete_records("lakesweep_retired", IN_RANGE, replaced.map(|swept| swept.range()))?;
        let remembered = finished.iter().filter(|swept| swept.group.unused.is_some());
        self.forget_unused(remembered.map(|swept| swept.range()))?;
        let remembered = begun.iter().filter(|swept| swept.group.unused.is_some());
        for swept in remembered {
            self.update_fingerprint(swept.range())?;
        }

        self.free_version_numbers(finished.into_iter().filter(dropped).map(|swept| swept.id))
    }

    /// Brings the record of a partly deleted group up to date, so that a write to one of its versions
    /// that is still whole is noticed. A single version can be too large to read, and needs none.
    fn update_fingerprint(&mut self, range: DatasetVersions<'_>) -> Result<()> {
        let fingerprint = match range.versions.is_single() {
            true => None,
            false => self.read().fingerprints(&[range])?.pop(),
        };
        let sql = "UPDATE lakesweep_unused SET row_count = $3, checksum = $4 \
                   WHERE dataset_id = $1 AND first_version = $2";
        let (rows, checksum) = fingerprint.map(|left| (left.rows, left.checksum)).unzip();
        let params = params![range.id.as_str(), range.versions.first, rows, checksum];
        self.0.db().execute(sql, &params).map(drop)
    }

    /// Forgets that groups were found unused, so that their versions get a new grace.
    pub fn forget_unused<'v>(
        &mut self,
        groups: impl Iterator<Item = DatasetVersions<'v>>,
    ) -> Result<()> {
        let overlaps = "t.dataset_id = {id} AND t.first_version BETWEEN {first} AND {last}";
        self.delete_records("lakesweep_unused", overlaps, groups)
    }

    fn delete_records<'v>(
        &mut self,
        table: &str,
        condition: &str,
        ranges: impl Iterator<Item = DatasetVersions<'v>>,
    ) -> Result<()> {
        let db = self.0.db();
        let RangeCondition { using, condition, sets } =
            backend::for_database(db).range_condition(condition, &ranges.collect::<Vec<_>>());
        let using = using.map_or(String::new(), |using| format!("USING {using}"));
        db.execute_many(&format!("DELETE FROM {table} AS t {using} WHERE {condition}"), &sets)?;
        Ok(())
    }

    /// Lets dropped datasets that have no rows left be made again with their old version numbers.
    fn free_version_numbers<'v>(&mut self, ids: impl Iterator<Item = &'v DatasetId>) -> Result<()> {
        let ids: Vec<_> = sorted_ids(ids).into_iter().map(|id| [id]).collect();
        let sql = "UPDATE lakesweep_datasets SET reusable_up_to = current_version \
                   WHERE id = $1 AND dropped_at IS NOT NULL \
                   AND NOT EXISTS (SELECT 1 FROM partition_chunks WHERE dataset_id = $1) \
                   AND NOT EXISTS (SELECT 1 FROM multi_splits WHERE dataset_id = $1)";
        let freed = self.0.db().execute_many(sql, &ids)?;
        // A record for a version that had no rows must not date a new version of that number.
        let freed: Vec<_> =
            ids.iter().zip(freed).filter(|(_, n)| *n > 0).map(|(id, _)| id).collect();
        self.0.db().execute_many("DELETE FROM lakesweep_retired WHERE dataset_id = $1", &freed)?;
        Ok(())
    }

    /// Handles rows that were written under a dropped dataset's old version numbers, and never
    /// became current. Their writer may yet commit, so these numbers must not be freed for it.
    fn notice_failed_remake(
        &mut self,
        swept: &SweptGroup<'_>,
        barred: &mut BarredVersions,
    ) -> Result<()> {
        if swept.group.has_recorded_end || !swept.is_first_piece {
            return Ok(());
        }
        let (db, id) = (self.0.db(), params![swept.id.as_str()]);
        let sql = "SELECT reusable_up_to FROM lakesweep_datasets WHERE id = $1";
        let barred = barred.of(swept.id);
        match db.scalar::<Option<Version>>(sql, &id)?.flatten() {
            // The old dataset is gone entirely, so only what goes from now on needs a bar.
            Some(reusable_up_to) if swept.group.versions.first <= reusable_up_to => {
                barred.remove(Version::MIN..=reusable_up_to);
                archived::supersede(db, swept.id)?;
            }
            None if barred.overlaps(&swept.group.versions.inclusive()) => {}
            _ => return Ok(()),
        }
        let sql = "UPDATE lakesweep_datasets SET reusable_up_to = NULL, current_version = NULL \
                   WHERE id = $1";
        db.execute(sql, &id).map(drop)
    }
}
