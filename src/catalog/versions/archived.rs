//! Which versions the archive holds, and what restoring them means for their bars.

use foldhash::{HashMap, HashSet};

use super::backend;
use super::bars::BarredVersions;
use super::keys::{DatasetVersions, id_at, range_at, sorted_ids};
use super::snapshot::VersionSnapshot;
use crate::catalog::archive::{ArchivedBatch, ArchivedRows, BatchId, Restoration, RestoreHooks};
use crate::catalog::db::{Db, Value, params};
use crate::catalog::{Catalog, Result};
use crate::report::RunId;
use crate::retention::{DatasetId, Version, VersionRange, VersionSet};

/// A row of `lakesweep_archived_versions`: versions of which one batch has rows.
#[derive(Clone, Debug)]
pub(super) struct ArchivedVersions {
    id: DatasetId,
    versions: VersionRange,
    /// Whether this batch barred them. If they were barred before, rows of them had gone earlier,
    /// and restoring this batch does not make them whole.
    set_bar: bool,
    /// Whether the dataset has been made again since.
    is_superseded: bool,
}

impl ArchivedVersions {
    /// Splits `versions`, which are about to be barred, by whether they are barred already.
    pub fn split_at_bars(id: &DatasetId, versions: VersionRange, barred: &VersionSet) -> Vec<Self> {
        let entry =
            |versions, set_bar| Self { id: id.clone(), versions, set_bar, is_superseded: false };
        let range = versions.inclusive();
        let new = barred.gaps(&range).map(|gap| entry((&gap).into(), true));
        let old = barred.overlapping(&range).filter_map(|bar| versions.intersection(bar.into()));
        new.chain(old.map(|part| entry(part, false))).collect()
    }

    fn range(&self) -> DatasetVersions<'_> {
        DatasetVersions { id: &self.id, versions: self.versions }
    }

    fn with_versions(&self, versions: VersionRange) -> Self {
        Self { versions, ..self.clone() }
    }
}

pub(super) fn insert(db: &mut Db, batch: BatchId, entries: &[ArchivedVersions]) -> Result<()> {
    let rows = entries.iter().map(|ArchivedVersions { id, versions, set_bar, is_superseded }| {
        params![batch.0, id.as_str(), versions.first, versions.last, *set_bar, *is_superseded]
    });
    db.insert("INSERT INTO lakesweep_archived_versions VALUES {rows}", &rows.collect::<Vec<_>>())
}

/// Notes that these rows are lost for good. Other batches may have rows of the same versions, and their
/// undo must then not lift the bar, because it cannot make those versions whole.
pub(super) fn keep_bars(db: &mut Db, lost: &[ArchivedVersions]) -> Result<()> {
    let barred_by_others = lost.iter().filter(|entry| !entry.set_bar && !entry.is_superseded);
    let ranges = barred_by_others.map(|e| e.range().params());
    let sql = "UPDATE lakesweep_archived_versions SET set_bar = 0 \
               WHERE dataset_id = $1 AND last_version >= $2 AND first_version <= $3 AND set_bar = 1";
    db.execute_many(sql, &ranges.collect::<Vec<_>>()).map(drop)
}

impl Catalog {
    /// [`keep_bars`] for batches that are about to be purged.
    pub(crate) fn keep_bars_of(&mut self, batches: &[ArchivedBatch]) -> Result<()> {
        if !self.db.table_exists("lakesweep_archived_versions")? {
            return Ok(());
        }
        self.write_unsynced(|db| {
            batches.iter().try_for_each(|batch| {
                let lost = entries_of(db, batch.id)?;
                keep_bars(db, &lost)
            })
        })
    }
}

/// Notes that what is archived of `id` belongs to an earlier dataset of that name.
pub(super) fn supersede(db: &mut Db, id: &DatasetId) -> Result<()> {
    let sql = "UPDATE lakesweep_archived_versions SET superseded = 1 WHERE dataset_id = $1";
    db.execute(sql, &params![id.as_str()]).map(drop)
}

fn entries_of(db: &mut Db, batch: BatchId) -> Result<Vec<ArchivedVersions>> {
    let sql = "SELECT dataset_id, first_version, last_version, set_bar, superseded \
               FROM lakesweep_archived_versions WHERE batch = $1";
    db.rows(sql, &params![batch.0], |row| {
        let (id, versions) = (id_at(row, 0)?, range_at(row, 1)?);
        Ok(ArchivedVersions { id, versions, set_bar: row.get(3)?, is_superseded: row.get(4)? })
    })
}

impl VersionSnapshot<'_> {
    /// Visits the archived versions that an undo could bring back, each with the run that
    /// deleted them.
    pub fn each_archived(
        &mut self,
        mut visit: impl FnMut(RunId, DatasetVersions<'_>),
    ) -> Result<()> {
        let sql = "SELECT a.run, v.dataset_id, v.first_version, v.last_version \
                   FROM lakesweep_archive a JOIN lakesweep_archived_versions v ON v.batch = a.id \
                   WHERE v.superseded = 0";
        self.db.each(sql, &[], |row| {
            let (id, versions) = (id_at(row, 1)?, range_at(row, 2)?);
            visit(RunId(row.get(0)?), DatasetVersions { id: &id, versions });
            Ok(())
        })
    }
}

/// What the built-in tables add to each transaction of an undo.
pub(crate) struct VersionRestoreHooks;

impl RestoreHooks for VersionRestoreHooks {
    fn before(&self, restoration: &mut Restoration<'_>) -> Result<()> {
        let (db, batch) = (&mut *restoration.db, restoration.batch);
        backend::for_database(db).prefer_indexes(db)?;
        let ids = sorted_ids(entries_of(db, batch)?.iter().map(|entry| &entry.id));
        backend::lock_datasets(db, &ids)?;

        // Read again, since a dataset can have been made again until it was locked.
        let mut entries = entries_of(db, batch)?;
        entries.retain(|entry| entry.is_superseded);
        let superseded: HashSet<_> = entries.iter().map(|entry| entry.id.as_str()).collect();
        if !superseded.is_empty() {
            let why = "the dataset has been made again, and uses these version numbers anew";
            restoration.hold(why, |part, row| {
                key_of(part, row).is_some_and(|(id, _)| superseded.contains(id))
            });
        }
        Ok(())
    }

    fn after(&self, restoration: &mut Restoration<'_>, held: &[ArchivedRows]) -> Result<()> {
        let (db, batch) = (&mut *restoration.db, restoration.batch);
        let (restored, still_archived) = split_by_held(entries_of(db, batch)?, held);
        db.execute("DELETE FROM lakesweep_archived_versions WHERE batch = $1", &params![batch.0])?;
        insert(db, batch, &still_archived)?;
        lift_bars(db, restored.iter().filter(|entry| entry.set_bar).collect())?;

        // A sweep that deleted only a part of a version left its record, with no fingerprint.
        let ranges = restored.iter().map(|e| e.range().params());
        let sql = "DELETE FROM lakesweep_unused WHERE dataset_id = $1 \
                   AND first_version BETWEEN $2 AND $3 AND checksum IS NULL";
        db.execute_many(sql, &ranges.collect::<Vec<_>>())?;

        // These datasets have old rows again, and emptying them again needs a new `--force`.
        let ids = sorted_ids(restored.iter().map(|entry| &entry.id));
        for sql in [
            "UPDATE lakesweep_datasets SET reusable_up_to = NULL \
             WHERE id IN ({list}) AND reusable_up_to IS NOT NULL",
            "DELETE FROM lakesweep_guarded WHERE dataset_id IN ({list}) AND accepted = 1",
        ] {
            db.each_in(sql, &ids, |_| Ok(()))?;
        }
        Ok(())
    }
}

/// The dataset and the version of an archived row.
fn key_of<'a>(part: &ArchivedRows, row: &'a [Value]) -> Option<(&'a str, Version)> {
    let positions = part.positions(&["dataset_id", "version"])?;
    match (&row[positions[0]], &row[positions[1]]) {
        (Value::Text(id), &Value::Int(version)) => Some((id, Version(version))),
        _ => None,
    }
}

/// Splits a batch's entries into the versions that are back, and those of which rows are `held`.
fn split_by_held(
    entries: Vec<ArchivedVersions>,
    held: &[ArchivedRows],
) -> (Vec<ArchivedVersions>, Vec<ArchivedVersions>) {
    let mut held_versions: HashMap<&str, VersionSet> = HashMap::default();
    for part in held {
        for (id, version) in part.rows.iter().filter_map(|row| key_of(part, row)) {
            held_versions.entry(id).or_default().insert(version..=version);
        }
    }
    let (mut restored, mut still_archived) = (Vec::new(), Vec::new());
    for entry in entries {
        let Some(held) = held_versions.get(entry.id.as_str()) else {
            restored.push(entry);
            continue;
        };
        let range = entry.versions.inclusive();
        if !entry.is_superseded {
            restored.extend(held.gaps(&range).map(|gap| entry.with_versions((&gap).into())));
        }
        let parts = held.overlapping(&range).filter_map(|v| entry.versions.intersection(v.into()));
        still_archived.extend(parts.map(|versions| entry.with_versions(versions)));
    }
    (restored, still_archived)
}

/// Lifts the bars that the restored entries had set. Where another batch still has rows of a
/// version, the bar stays and passes to that batch, whose undo will lift it.
fn lift_bars(db: &mut Db, restored: Vec<&ArchivedVersions>) -> Result<()> {
    let ranges: Vec<_> = restored.iter().map(|e| e.range()).collect();
    let sql = "SELECT batch, first_version, last_version FROM lakesweep_archived_versions AS t \
               WHERE t.dataset_id = {id} AND t.last_version >= {first} \
               AND t.first_version <= {last} AND t.superseded = 0";
    let mut heirs = Vec::new();
    backend::for_database(db).query_ranges(db, sql, &ranges, &mut |index, row| {
        if let Some(shared) = range_at(row, 1)?.intersection(ranges[index].versions) {
            heirs.push((BatchId(row.get(0)?), restored[index].with_versions(shared)));
        }
        Ok(())
    })?;

    let mut barred = BarredVersions::read(db, ranges.iter().map(|range| range.id))?;
    for range in &ranges {
        barred.of(range.id).remove(range.versions.inclusive());
    }
    // One heir for each version is enough, since it passes the bar on in its turn.
    for (batch, entry) in heirs {
        let (barred, range) = (barred.of(&entry.id), entry.versions.inclusive());
        if barred.gaps(&range).next().is_some() {
            barred.insert(range);
            insert(db, batch, &[entry])?;
        }
    }
    barred.save(db)
}
