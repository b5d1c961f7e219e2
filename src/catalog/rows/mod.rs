//! The tables that the sweep deletes from, and the evidence about their rows.

mod evidence;
mod inspect;
mod keep;
mod key;
mod ledger;
mod references;
mod table;

use std::collections::BTreeSet;
use std::time::Duration;

pub(crate) use key::Owner;
pub(crate) use ledger::{mark_swept, tally_of_run};
pub(crate) use references::Cascaded;
pub(crate) use table::{Slice, Tick};

use super::datasets::{self, Part};
use super::db::{Db, Dialect, Value};
use super::{Catalog, Result};
use crate::config::RetentionConfig;
use crate::retention::{DatasetId, History, RetainRanges, Retained, Version, Versions};
use crate::time::Timestamp;
use keep::Keep;
use references::References;
use table::{PAGE, Table};

/// Tables whose rows share their verdicts: the two built-in ones, or one of the user's.
pub(crate) struct Scope {
    /// In the order in which a version's rows go.
    tables: Vec<Table>,
    own: Option<Own>,
    dialect: Dialect,
    /// Whether the `lakesweep_` tables are there.
    initialised: bool,
    /// The pins of leases that were last renewed by this time do not count.
    pub expired_by: Option<Timestamp>,
}

struct Own {
    keep: Keep,
    references: References,
}

/// A dataset that has rows.
pub(crate) struct Stored {
    pub owner: Owner,
    /// Its lowest version, or `None` if that is not an integer.
    pub head: Option<Version>,
}

/// A version and its number of rows.
pub(crate) type Tally = (Version, u64);

impl Catalog {
    /// Whether the built-in tables hold any row.
    pub(crate) fn stores_rows(&mut self) -> Result<bool> {
        let sql = "SELECT 1 FROM partition_chunks UNION ALL SELECT 1 FROM multi_splits LIMIT 1";
        Ok(self.db.scalar::<i64>(sql, &[])?.is_some())
    }

    /// The scope of the `index`th of `[[catalog.tables]]` or, for `None`, of the built-in tables.
    pub(crate) fn scope(&mut self, index: Option<usize>) -> Result<Scope> {
        let (dialect, initialised) = (self.db.dialect(), self.initialised);
        let Some(index) = index else {
            let tables = Part::ALL.map(|part| Table::built_in(part, dialect)).into();
            return Ok(Scope { tables, own: None, dialect, initialised, expired_by: None });
        };
        let listed = self.config.tables.clone();
        self.read(|db| {
            let (mut table, keep) = inspect::own_table(db, &listed[index])?;
            let references = References::to(db, &table, &listed)?;
            table.unreferenced = references.unreferenced(false);
            Ok(Scope {
                tables: vec![table],
                own: Some(Own { keep, references }),
                dialect,
                initialised,
                expired_by: None,
            })
        })
    }
}

impl Scope {
    pub fn is_built_in(&self) -> bool {
        self.own.is_none()
    }

    pub fn has_versions(&self) -> bool {
        self.tables[0].version.is_some()
    }

    /// The statement that makes the index that a table lacks.
    pub fn missing_index(&self) -> Option<String> {
        self.tables.iter().find_map(Table::missing_index)
    }

    /// Why nothing may be deleted here, if so.
    pub fn refusal(&self) -> Option<&str> {
        self.own.as_ref()?.references.refusal.as_deref()
    }

    /// What every listed dataset retains.
    pub fn retained(
        &mut self,
        db: &mut Db,
        config: &RetentionConfig,
        now: Timestamp,
    ) -> Result<RetainRanges> {
        let Some(Own { keep, references }) = &mut self.own else {
            return evidence::retained(db, config, now, None);
        };
        references.keeps().try_for_each(|keep| keep.read_all(db).map(drop))?;
        keep.read_all(db)
    }

    /// What these datasets retain at this moment.
    pub fn retained_by(
        &self,
        db: &mut Db,
        config: &RetentionConfig,
        now: Timestamp,
        owners: &[&Owner],
    ) -> Result<RetainRanges> {
        match &self.own {
            Some(own) => own.keep.read_some(db, owners),
            None => evidence::retained(db, config, now, Some(&ids(owners))),
        }
    }

    /// Finds a dataset among the ranges. One whose key cannot be compared with theirs keeps everything.
    pub fn look_up<'a>(&self, ranges: &'a RetainRanges, owner: &Owner) -> &'a Retained {
        match &self.own {
            Some(own) => own.keep.matcher.look_up(ranges, owner),
            None if matches!(owner.key[0], Value::Text(_)) => ranges.of(&owner.id),
            None => key::incomparable(),
        }
    }

    /// The spelling that all ids share which the database takes for this one.
    pub fn common_id(&self, owner: &Owner) -> DatasetId {
        let folded = self.own.as_ref().and_then(|own| own.keep.matcher.fold(&owner.key));
        folded.unwrap_or_else(|| owner.id.clone())
    }

    /// Whether a dataset has rows.
    pub fn stores(&self, db: &mut Db, owner: &Owner) -> Result<bool> {
        Ok(self.pages(db, &[Slice { owner, versions: Versions::ALL }])?[0].found_any())
    }

    /// Every dataset that has rows, at the cost of about one seek each. Afterwards a table without an
    /// index knows only the rows that are not retained, and all those of `subject`.
    pub fn stored(
        &mut self,
        db: &mut Db,
        ranges: &RetainRanges,
        subject: Option<&str>,
        tick: Tick<'_>,
    ) -> Result<Vec<Stored>> {
        if let (Some(own), [table]) = (&self.own, &mut self.tables[..]) {
            table.take_inventory(db, tick, |owner, version| {
                subject == Some(owner.id.as_str())
                    || !own.keep.matcher.look_up(ranges, owner).ranges.contains(version)
            })?;
        }
        let mut heads = Vec::new();
        for table in &self.tables {
            table.heads(db, tick, |key, head| heads.push((key.to_vec(), head)))?;
        }
        // `None` sorts first, so a version that is no integer wins over the other table's.
        heads.sort();
        heads.dedup_by(|next, kept| next.0 == kept.0);
        Ok(heads.into_iter().map(|(key, head)| Stored { owner: Owner::new(key), head }).collect())
    }

    /// Visits every row's dataset and version, which is `None` if it is not an integer.
    pub fn scan(
        &self,
        db: &mut Db,
        tick: Tick<'_>,
        mut visit: impl FnMut(&Owner, Option<Version>),
    ) -> Result<()> {
        self.tables.iter().try_for_each(|table| table.scan(db, tick, |o, v, _| visit(o, v)))
    }

    /// Visits the stored versions of each slice in rising pages, each with the history that bears on
    /// it. A page of `None` says that the slice holds a version that is not an integer.
    pub fn versions(
        &self,
        db: &mut Db,
        slices: &[Slice<'_>],
        mut visit: impl FnMut(usize, Option<&[Tally]>, &History),
    ) -> Result<()> {
        let pages = self.pages(db, slices)?;
        let found = pages.iter().enumerate().filter(|(_, page)| page.found_any());
        let (indexes, covered): (Vec<_>, Vec<_>) = found
            .map(|(index, page)| (index, Slice { versions: page.covers, ..slices[index] }))
            .unzip();
        for (index, history) in indexes.into_iter().zip(self.histories(db, &covered)?) {
            let (Slice { owner, versions }, page) = (slices[index], &pages[index]);
            visit(index, page.tallies.as_deref(), &history);
            let mut done = page.covers.last;
            while let Some(rest) = done.next().and_then(|next| Versions::new(next, versions.last)) {
                let page = self.pages(db, &[Slice { owner, versions: rest }])?.remove(0);
                let history = self.histories(db, &[Slice { owner, versions: page.covers }])?;
                visit(index, page.tallies.as_deref(), &history[0]);
                done = page.covers.last;
            }
        }
        Ok(())
    }

    /// The first page of each slice, summed over the tables.
    fn pages(&self, db: &mut Db, slices: &[Slice<'_>]) -> Result<Vec<Page>> {
        let blank = |slice: &Slice<'_>| Page { tallies: Some(Vec::new()), covers: slice.versions };
        let mut pages: Vec<_> = slices.iter().map(blank).collect();
        for table in &self.tables {
            for (page, found) in pages.iter_mut().zip(table.tallies(db, slices)?) {
                page.tallies = page.tallies.take().zip(found).map(|(mut tallies, found)| {
                    if let Some(&(last, _)) = found.get(PAGE - 1) {
                        page.covers.last = page.covers.last.min(last);
                    }
                    tallies.extend(found);
                    tallies
                });
            }
        }
        for Page { tallies, covers } in &mut pages {
            let Some(tallies) = tallies else { continue };
            tallies.retain(|&(version, _)| covers.contains(version));
            tallies.sort();
            tallies.dedup_by(|next, kept| {
                kept.1 += if next.0 == kept.0 { next.1 } else { 0 };
                next.0 == kept.0
            });
        }
        Ok(pages)
    }

    /// What the catalog remembers of each slice.
    pub fn histories(&self, db: &mut Db, slices: &[Slice<'_>]) -> Result<Vec<History>> {
        match self.initialised && !slices.is_empty() {
            true => evidence::histories(db, slices, self.is_built_in(), self.expired_by),
            false => Ok(vec![History::default(); slices.len()]),
        }
    }

    /// How many of these datasets were dropped.
    pub fn dropped(&self, db: &mut Db, owners: &[&Owner]) -> Result<usize> {
        if self.is_built_in() { evidence::dropped(db, &ids(owners)) } else { Ok(0) }
    }

    /// Waits for writers that could change what these datasets retain, and holds off the next ones
    /// until the transaction ends. On SQLite the transaction alone does that.
    pub fn lock(&self, db: &mut Db, owners: &[&Owner], patience: Duration) -> Result<()> {
        if self.dialect == Dialect::Sqlite {
            return Ok(());
        }
        db.script(&format!("SET LOCAL lock_timeout = {}", patience.as_millis()))?;
        let Some(own) = &self.own else { return datasets::lock(db, &ids(owners)) };
        let read = own.keep.reads.iter().chain(own.references.reads());
        let tables: Vec<_> = read.map(String::as_str).chain(["lakesweep_pins"]).collect();
        db.script(&format!("LOCK TABLE {} IN SHARE MODE", tables.join(", ")))
    }

    /// Whether a lock that one dataset waits for leaves the others free.
    pub fn locks_by_dataset(&self) -> bool {
        self.dialect == Dialect::Postgres && self.is_built_in()
    }

    /// Deletes whole slices, and says how many rows of each.
    pub fn delete(&self, db: &mut Db, slices: &[Slice<'_>]) -> Result<Vec<u64>> {
        let mut deleted = vec![0; slices.len()];
        for table in &self.tables {
            // Where rows point at others of their own table, each round frees the next.
            let chained = self.own.as_ref().is_some_and(|own| own.references.chained);
            loop {
                let round = table.delete(db, slices)?;
                deleted.iter_mut().zip(&round).for_each(|(sum, rows)| *sum += rows);
                if !chained || round.iter().all(|&rows| rows == 0) {
                    break;
                }
            }
        }
        Ok(deleted)
    }

    /// Whether [`Self::delete_piece`] may be used. A cascade is checked for a whole slice at once.
    pub fn allows_pieces(&self) -> bool {
        self.own.as_ref().is_none_or(|own| own.references.is_simple())
    }

    /// Deletes up to `limit` rows of a slice, of which earlier pieces were allowed `spent`.
    /// Returns how many, and whether that was the last piece.
    pub fn delete_piece(
        &self,
        db: &mut Db,
        slice: Slice<'_>,
        spent: u64,
        limit: u64,
    ) -> Result<(u64, bool)> {
        let mut deleted = 0;
        for table in &self.tables {
            let (rows, finished) = table.delete_piece(db, slice, spent, limit - deleted)?;
            deleted += rows;
            if !finished {
                return Ok((deleted, false));
            }
        }
        Ok((deleted, true))
    }

    /// Runs `delete`, and says what it took along in other tables. It fails if those rows are retained.
    pub fn with_cascades<T>(
        &self,
        db: &mut Db,
        slices: &[Slice<'_>],
        delete: impl FnOnce(&mut Db) -> Result<T>,
    ) -> Result<(T, Vec<Cascaded>)> {
        match &self.own {
            Some(own) => own.references.with_cascades(db, &self.tables[0], slices, delete),
            None => Ok((delete(db)?, Vec::new())),
        }
    }

    /// How many rows of each slice a foreign key holds. A plan leaves out the keys of tables that are
    /// swept before this one, since it has not deleted their rows.
    pub fn referenced(&self, db: &mut Db, slices: &[Slice<'_>], plan: bool) -> Result<Vec<u64>> {
        match self.own.as_ref().and_then(|own| own.references.unreferenced(plan)) {
            Some(free) => self.tables[0].count(db, slices, &format!("NOT ({free})")),
            None => Ok(vec![0; slices.len()]),
        }
    }
}

struct Page {
    /// `None` if a version is not an integer.
    tallies: Option<Vec<Tally>>,
    /// The part of the slice that the page accounts for.
    covers: Versions,
}

impl Page {
    fn found_any(&self) -> bool {
        self.tallies.as_ref().is_none_or(|tallies| !tallies.is_empty())
    }
}

/// Sorted and distinct, so that locks are always taken in one order.
fn ids(owners: &[&Owner]) -> Vec<Value> {
    let ids: BTreeSet<_> = owners.iter().map(|owner| &owner.id).collect();
    ids.into_iter().map(|id| id.as_str().into()).collect()
}
