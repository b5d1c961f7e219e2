//! Reads which datasets are listed, which versions are stored, and what is known of them.

use foldhash::HashMap;

use super::backend::{self, IN_RANGE, VersionsBackend};
use super::keys::{DatasetVersions, StoredDataset, TABLES, VersionCount, id_at, sorted_ids};
use super::rewrites::{self, PresentStamps};
use crate::catalog::db::{Db, Row, Value};
use crate::catalog::leases::pins_in_force;
use crate::catalog::{Catalog, Result};
use crate::retention::{
    DatasetHistory, DatasetId, DatasetRecord, DatasetRow, Fingerprint, ListedDatasets, Retention,
    RetentionContext, SourceExpiries, SourceExpiry, Version, VersionRange,
};

/// How many versions of one range are read at a time.
const VERSIONS_IN_A_PAGE: usize = 2048;
/// A long read reports its progress after this many rows.
const ROWS_BETWEEN_TICKS: u64 = 1 << 14;

/// Is told how many rows a long read has seen, and can end the read with an error.
type Tick<'a> = &'a dyn Fn(u64) -> Result<()>;

/// The built-in tables, as one transaction sees them.
pub(crate) struct VersionSnapshot<'a> {
    pub(super) db: &'a mut Db,
    pub(super) backend: &'static dyn VersionsBackend,
}

/// The lowest stored versions of a range.
struct VersionPage {
    /// In rising order. It is `None` if a version is not an integer.
    counts: Option<Vec<VersionCount>>,
    /// The part of the range of which `counts` has every version.
    covers: VersionRange,
    stamps: PresentStamps,
}

impl Catalog {
    /// Runs `work` on one snapshot of the built-in tables.
    pub(crate) fn read_versions<T>(
        &mut self,
        work: impl FnOnce(&mut VersionSnapshot<'_>) -> Result<T>,
    ) -> Result<T> {
        self.read(|db| {
            backend::for_database(db).prefer_indexes(db)?;
            work(&mut VersionSnapshot::new(db))
        })
    }
}

impl<'a> VersionSnapshot<'a> {
    pub(super) fn new(db: &'a mut Db) -> Self {
        Self { backend: backend::for_database(db), db }
    }

    /// Whether all of our triggers on `datasets` exist and fire.
    pub fn has_triggers(&mut self) -> Result<bool> {
        self.backend.has_triggers(self.db)
    }

    /// The tables that a delete from the built-in ones would change through a foreign key.
    pub fn cascading_tables(&mut self) -> Result<Vec<String>> {
        self.backend.cascading_tables(self.db)
    }

    pub fn has_any_row(&mut self) -> Result<bool> {
        let sql = "SELECT 1 FROM partition_chunks UNION ALL SELECT 1 FROM multi_splits LIMIT 1";
        Ok(self.db.scalar::<i64>(sql, &[])?.is_some())
    }

    /// What the listed datasets retain: all of them, or `only` those with these ids.
    pub fn listed(
        &mut self,
        context: &RetentionContext<'_>,
        only: Option<&[&DatasetId]>,
    ) -> Result<ListedDatasets> {
        let sources = self.source_expiries()?;
        let mut listed = ListedDatasets::default();
        let add = |row: Row<'_>| {
            match &row.0[0] {
                Value::Text(id) => {
                    let (id, entry) = (DatasetId::from(id.as_str()), dataset_row(row));
                    let RetentionContext { config, now, .. } = *context;
                    let retention = Retention::by_policy(&id, entry, &sources, config, now);
                    listed.add(id, retention);
                }
                // Its rows may hold the same bytes as text, and must not look unlisted.
                Value::Blob(id) => listed.add(
                    String::from_utf8_lossy(id).into_owned().into(),
                    Retention::damaged("its id in `datasets` is a blob, not text"),
                ),
                _ => {}
            }
            Ok(())
        };
        let sql = "SELECT id, source, kind, current_version FROM datasets";
        match only.map(|ids| sorted_ids(ids.iter().copied())) {
            Some(ids) => self.db.each_in(&format!("{sql} WHERE id IN ({{list}})"), &ids, add)?,
            None => self.db.each(sql, &[], add)?,
        }
        Ok(listed)
    }

    fn source_expiries(&mut self) -> Result<SourceExpiries> {
        let mut sources = SourceExpiries::default();
        self.db.each("SELECT name, expire_after_ms FROM sources", &[], |row| {
            let expiry = match row.get::<Option<u64>>(1) {
                Ok(Some(millis)) => SourceExpiry::After(std::time::Duration::from_millis(millis)),
                Ok(None) => SourceExpiry::Never,
                Err(_) => SourceExpiry::Invalid,
            };
            sources.add(&row.0[0].to_string(), expiry);
            Ok(())
        })?;
        Ok(sources)
    }

    /// Every dataset that has rows, sorted by id.
    pub fn stored(&mut self, tick: Tick<'_>) -> Result<Vec<StoredDataset>> {
        let mut found = Vec::new();
        let mut count_row = row_counter(tick);
        for table in TABLES {
            self.backend.each_lowest_version(self.db, table, &mut |row| {
                let is_text = matches!(row.0[0], Value::Text(_));
                let lowest = row.get(1).ok().filter(|_| is_text);
                found.push(StoredDataset { id: row.0[0].to_string().into(), lowest });
                count_row()
            })?;
        }
        // `None` sorts first, so a dataset that is faulty in either table counts as faulty.
        found.sort_by(|a, b| (&a.id, a.lowest).cmp(&(&b.id, b.lowest)));
        found.dedup_by(|next, kept| next.id == kept.id);
        Ok(found)
    }

    /// Visits every row's dataset and its version, which is `None` where [`Self::stored`] would
    /// find a fault. It uses no index.
    pub fn each_key(
        &mut self,
        tick: Tick<'_>,
        mut visit: impl FnMut(&DatasetId, Option<Version>),
    ) -> Result<()> {
        let (mut last_value, mut id) = (Value::Null, DatasetId::from(""));
        let mut count_row = row_counter(tick);
        for table in TABLES {
            self.backend.each_key(self.db, table, &mut |row| {
                if row.0[0] != last_value {
                    (last_value, id) = (row.0[0].clone(), row.0[0].to_string().into());
                }
                visit(&id, row.get(1).ok().filter(|_| matches!(last_value, Value::Text(_))));
                count_row()
            })?;
        }
        Ok(())
    }

    /// Whether each range has any row.
    pub fn have_rows(&mut self, ranges: &[DatasetVersions<'_>]) -> Result<Vec<bool>> {
        let [chunks, splits] =
            TABLES.map(|table| format!("EXISTS (SELECT 1 FROM {table} AS t WHERE {IN_RANGE})"));
        let mut have_rows = vec![false; ranges.len()];
        let sql = format!("SELECT {chunks} OR {splits}");
        self.backend.query_ranges(self.db, &sql, ranges, &mut |index, row| {
            have_rows[index] = row.get(0)?;
            Ok(())
        })?;
        Ok(have_rows)
    }

    /// The fingerprint of the rows in each range.
    pub fn fingerprints(&mut self, ranges: &[DatasetVersions<'_>]) -> Result<Vec<Fingerprint>> {
        let mut totals = vec![Fingerprint::default(); ranges.len()];
        for table in TABLES {
            let of_table = self.backend.fingerprints(self.db, table, ranges)?;
            for (total, fingerprint) in totals.iter_mut().zip(of_table) {
                total.rows += fingerprint.rows;
                total.checksum = total.checksum.wrapping_add(fingerprint.checksum);
            }
        }
        Ok(totals)
    }

    /// Visits the stored versions of each range, a page at a time and in rising order. `visit` is
    /// handed the index of the range, the page, and the history that bears on it. A page of `None`
    /// means that the range has a version that is not an integer.
    pub fn each_page(
        &mut self,
        context: &RetentionContext<'_>,
        ranges: &[DatasetVersions<'_>],
        mut visit: impl FnMut(usize, Option<&[VersionCount]>, &DatasetHistory),
    ) -> Result<()> {
        // Most ranges fit in one page, so the first pages are read together.
        let mut first_pages: Vec<_> = self.first_pages(ranges)?.into_iter().enumerate().collect();
        first_pages.retain(|(_, page)| page.counts.as_ref().is_none_or(|c| !c.is_empty()));
        let covered = first_pages
            .iter()
            .map(|(index, page)| DatasetVersions { id: ranges[*index].id, versions: page.covers });
        let covered: Vec<_> = covered.collect();
        let stamps = first_pages.iter_mut().map(|(_, page)| std::mem::take(&mut page.stamps));
        let histories = self.histories_with_rewrites(context, &covered, &Vec::from_iter(stamps))?;

        for ((index, mut page), history) in first_pages.into_iter().zip(histories) {
            let DatasetVersions { id, versions } = ranges[index];
            visit(index, page.counts.as_deref(), &history);
            while let [_, Some(rest)] = versions.without(page.covers) {
                page = self.first_pages(&[DatasetVersions { id, versions: rest }])?.remove(0);
                let covered = DatasetVersions { id, versions: page.covers };
                let stamps = std::slice::from_ref(&page.stamps);
                let history = self.histories_with_rewrites(context, &[covered], stamps)?.remove(0);
                visit(index, page.counts.as_deref(), &history);
            }
        }
        Ok(())
    }

    /// The first page of each range, summed over both tables.
    fn first_pages(&mut self, ranges: &[DatasetVersions<'_>]) -> Result<Vec<VersionPage>> {
        let empty_page = |range: &DatasetVersions<'_>| VersionPage {
            counts: Some(Vec::new()),
            covers: range.versions,
            stamps: PresentStamps::default(),
        };
        let mut pages: Vec<_> = ranges.iter().map(empty_page).collect();
        for (number, table) in TABLES.into_iter().enumerate() {
            let versions = rewrites::stored_versions_sql(self.db, table);
            let sql = format!("{versions} LIMIT {VERSIONS_IN_A_PAGE}");
            self.backend.query_ranges(self.db, &sql, ranges, &mut |index, row| {
                let page = &mut pages[index];
                let (Some(counts), Ok(version)) = (&mut page.counts, row.get(0)) else {
                    page.counts = None;
                    return Ok(());
                };
                counts.push((version, row.get(1)?));
                page.stamps[number].push((version, row.get(2)?));
                if page.stamps[number].len() == VERSIONS_IN_A_PAGE {
                    page.covers.last = page.covers.last.min(version);
                }
                Ok(())
            })?;
        }
        for VersionPage { counts, covers, .. } in &mut pages {
            let Some(counts) = counts else { continue };
            counts.retain(|&(version, _)| covers.contains(version));
            counts.sort();
            let sum = |same: &[VersionCount]| (same[0].0, same.iter().map(|count| count.1).sum());
            *counts = counts.chunk_by(|a, b| a.0 == b.0).map(sum).collect();
        }
        Ok(pages)
    }

    fn histories_with_rewrites(
        &mut self,
        context: &RetentionContext<'_>,
        ranges: &[DatasetVersions<'_>],
        stamps: &[PresentStamps],
    ) -> Result<Vec<DatasetHistory>> {
        let rewritten = rewrites::rewritten(self.db, ranges, stamps)?;
        let histories = self.histories(context, ranges)?.into_iter().zip(rewritten);
        Ok(histories.map(|(history, rewritten)| DatasetHistory { rewritten, ..history }).collect())
    }

    /// For each range, the versions that have been written again since they were replaced, sorted.
    /// It reads every row of the ranges.
    pub fn rewritten(&mut self, ranges: &[DatasetVersions<'_>]) -> Result<Vec<Vec<Version>>> {
        let stamps = rewrites::read_stamps(self.db, ranges)?;
        rewrites::rewritten(self.db, ranges, &stamps)
    }

    /// What triggers and leases have recorded about each range.
    pub fn histories(
        &mut self,
        context: &RetentionContext<'_>,
        ranges: &[DatasetVersions<'_>],
    ) -> Result<Vec<DatasetHistory>> {
        let ids = sorted_ids(ranges.iter().map(|range| range.id));
        let mut of_dataset: HashMap<DatasetId, DatasetHistory> = HashMap::default();

        for (id, version) in pins_in_force(self.db, context.leases_expired_by, Some(&ids))? {
            of_dataset.entry(id.into()).or_default().pins.push(Version(version));
        }
        of_dataset.values_mut().for_each(|history| history.pins.sort_unstable());

        let sql = "SELECT id, source, current_version, listed, dropped_at FROM lakesweep_datasets \
                   WHERE id IN ({list})";
        self.db.each_in(sql, &ids, |row| {
            of_dataset.entry(id_at(row, 0)?).or_default().record = Some(DatasetRecord {
                source: row.get(1).ok(),
                current: row.get(2).ok(),
                is_listed: row.get(3)?,
                dropped_at: row.get(4)?,
            });
            Ok(())
        })?;

        let history_of = |range: &DatasetVersions<'_>| of_dataset.get(range.id).cloned();
        let mut histories: Vec<_> =
            ranges.iter().map(|r| history_of(r).unwrap_or_default()).collect();
        let sql = format!(
            "SELECT version, retired_at FROM lakesweep_retired AS t WHERE {IN_RANGE} ORDER BY version"
        );
        self.backend.query_ranges(self.db, &sql, ranges, &mut |index, row| {
            histories[index].replaced.push((row.get(0)?, row.get(1)?));
            Ok(())
        })?;
        Ok(histories)
    }
}

fn dataset_row(row: Row<'_>) -> DatasetRow {
    DatasetRow {
        source: (row.0[1] != Value::Null).then(|| row.0[1].to_string()),
        kind: row.get::<String>(2).ok().and_then(|kind| kind.trim_matches(' ').parse().ok()),
        current: row.get(3).ok(),
    }
}

/// A function to call for each row, which calls `tick` now and then.
fn row_counter(tick: Tick<'_>) -> impl FnMut() -> Result<()> {
    let mut seen = 0;
    move || {
        seen += 1;
        if seen % ROWS_BETWEEN_TICKS == 0 { tick(seen) } else { Ok(()) }
    }
}
