//! One transaction that brings back the rows of one batch.

use std::collections::BTreeMap;

use super::backend::{self, ArchiveBackend, BatchWriter, RowChange, RowsToRestore, TableLayout};
use super::batches::{self, ArchivedBatch, BatchContents, batch_key};
use super::families::{self, HeldKeys, RowIndex};
use super::part::{ArchivedRows, BatchId, Link, plain_name};
use super::side_effects::TriggerWatch;
use crate::catalog::db::{Db, Value, params};
use crate::catalog::{Catalog, Error, Result, damaged};

/// What a target does inside each transaction that restores its rows.
pub(crate) trait RestoreHooks: Sync {
    /// Runs before any row is inserted. It can take locks, and hold rows back.
    fn before(&self, restoration: &mut Restoration<'_>) -> Result<()>;

    /// Runs after the rows are back. `held` are those that stay in the archive.
    fn after(&self, restoration: &mut Restoration<'_>, held: &[ArchivedRows]) -> Result<()>;
}

/// What all the transactions of a target's undo have in common.
#[derive(Clone, Copy)]
pub(crate) struct RestoreSettings<'a> {
    pub hooks: &'a dyn RestoreHooks,
    /// `quarantine.derived_tables`.
    pub derived_tables: &'a [String],
}

/// For a target that has nothing to add.
pub(crate) struct NoHooks;

impl RestoreHooks for NoHooks {
    fn before(&self, _: &mut Restoration<'_>) -> Result<()> {
        Ok(())
    }

    fn after(&self, _: &mut Restoration<'_>, _: &[ArchivedRows]) -> Result<()> {
        Ok(())
    }
}

/// What to do if the database rejects some of a batch's rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OnConflict {
    /// Restore nothing, and fail with [`Error::Rejected`].
    Fail,
    /// Restore every family that it accepts, and keep the others in the archive.
    HoldFamily,
}

/// What became of one batch.
#[derive(Debug, Default)]
pub(crate) struct Restored {
    /// The number of rows that came back to each table.
    pub rows: BTreeMap<String, u64>,
    /// The number of rows that stay in the archive, by table and reason.
    pub held_counts: BTreeMap<(String, String), u64>,
    /// Those rows.
    pub held: Vec<ArchivedRows>,
    /// The number of keys that got their old value back.
    pub keys_set_back: u64,
    /// The number that did not, because their row has been changed or deleted since.
    pub keys_changed_since: u64,
}

/// A batch on its way back.
pub(crate) struct Restoration<'a> {
    pub(in crate::catalog) db: &'a mut Db,
    pub(in crate::catalog) batch: BatchId,
    backend: &'static dyn ArchiveBackend,
    parts: &'a [ArchivedRows],
    /// The present layout of each part's table.
    layouts: Vec<TableLayout>,
    /// The rows that stay in the archive, and why.
    held: BTreeMap<RowIndex, String>,
    keys_set_back: u64,
    derived_tables: &'a [String],
}

impl Catalog {
    /// Restores a batch and takes it out of the archive. It never overwrites a row. If the rows no
    /// longer fit their table, it changes nothing and fails with [`Error::Mismatch`].
    pub(crate) fn restore_batch(
        &mut self,
        batch: &ArchivedBatch,
        on_conflict: OnConflict,
        held_keys: &HeldKeys,
        RestoreSettings { hooks, derived_tables }: RestoreSettings<'_>,
    ) -> Result<Restored> {
        // The backend checks foreign keys itself, so that SQLite's need no order.
        let written = self.write_rows(false, |db| {
            // This locks the batch against a purge and against another undo.
            let sql = "UPDATE lakesweep_archive SET held = 1 WHERE id = $1 AND run = $2";
            let contents = match db.execute(sql, &batch_key(batch))? {
                0 => None,
                _ => batches::read_batch(db, batch.id)?,
            };
            let Some(BatchContents { links, parts }) = contents else {
                return Ok(Restored::default());
            };
            let mut restoration = Restoration::new(db, batch.id, &parts, derived_tables)?;
            for (row, link) in held_keys.dependents(&parts, &links) {
                let why = format!("the row of {} that it points at cannot come back", link.parent);
                restoration.held.insert(row, why);
            }
            hooks.before(&mut restoration)?;
            restoration.insert_all(&links, on_conflict)?;
            let restored = restoration.summary();
            hooks.after(&mut restoration, &restored.held)?;
            restoration.leave_in_archive(&restored.held)?;
            Ok(restored)
        });
        Ok(written?.0)
    }

    /// The keys that a batch's tables had when it was written.
    pub(crate) fn archived_links(&mut self, batch: BatchId) -> Result<Vec<Link>> {
        let sql = "SELECT links FROM lakesweep_archive WHERE id = $1";
        let json = self.db.scalar::<String>(sql, &params![batch.0])?.unwrap_or("[]".into());
        serde_json::from_str(&json).map_err(|_| damaged("lakesweep_archive"))
    }
}

impl<'a> Restoration<'a> {
    fn new(
        db: &'a mut Db,
        batch: BatchId,
        parts: &'a [ArchivedRows],
        derived_tables: &'a [String],
    ) -> Result<Self> {
        let backend = backend::for_database(db);
        let tables: Vec<_> = parts.iter().map(|part| part.table.as_str()).collect();
        let layouts = backend.layouts(db, &tables)?;
        for (part, layout) in parts.iter().zip(&layouts) {
            require_fit(db, part, layout)?;
        }
        Ok(Self {
            db,
            batch,
            backend,
            parts,
            layouts,
            held: BTreeMap::new(),
            keys_set_back: 0,
            derived_tables,
        })
    }

    /// Keeps the rows that `selects` picks in the archive, with their families.
    pub(in crate::catalog) fn hold(
        &mut self,
        why: &str,
        selects: impl Fn(&ArchivedRows, &[Value]) -> bool,
    ) {
        for index in families::all_rows(self.parts) {
            let part = &self.parts[index.part];
            if selects(part, &part.rows[index.row]) {
                self.held.insert(index, why.into());
            }
        }
    }

    fn insert_all(&mut self, links: &[Link], on_conflict: OnConflict) -> Result<()> {
        if self.held.is_empty() {
            let everything: Vec<_> = families::all_rows(self.parts).collect();
            match self.try_insert(&everything) {
                Err(Error::Rejected(_)) if on_conflict == OnConflict::HoldFamily => {}
                inserted => return inserted,
            }
        }
        let mut candidates = Vec::new();
        for family in families::families(self.parts, links) {
            match family.iter().find_map(|row| self.held.get(row)).cloned() {
                Some(why) => self.hold_family(&family, &why),
                None => candidates.push(family),
            }
        }
        self.insert_by_halves(&candidates)
    }

    /// Finds the families that the database rejects by bisection, and inserts all others.
    fn insert_by_halves(&mut self, families: &[Vec<RowIndex>]) -> Result<()> {
        let mut rows = families.concat();
        rows.sort_unstable();
        match (self.try_insert(&rows), families) {
            (Err(Error::Rejected(cause)), [family]) => {
                self.hold_family(family, &cause.to_string());
                Ok(())
            }
            (Err(Error::Rejected(_)), [_, _, ..]) => {
                let (first, second) = families.split_at(families.len() / 2);
                self.insert_by_halves(first)?;
                self.insert_by_halves(second)
            }
            (inserted, _) => inserted,
        }
    }

    fn hold_family(&mut self, family: &[RowIndex], why: &str) {
        self.held.extend(family.iter().map(|&row| (row, why.to_owned())));
    }

    /// Inserts all of `rows`, which are sorted, or none of them.
    fn try_insert(&mut self, rows: &[RowIndex]) -> Result<()> {
        let of_one_part = |rows: &[RowIndex]| {
            let (part, layout) = (&self.parts[rows[0].part], &self.layouts[rows[0].part]);
            let rows = rows.iter().map(|index| &part.rows[index.row][..]).collect();
            RowsToRestore { part, layout, rows }
        };
        // Parents were deleted last, so they come back first.
        let tables = rows.chunk_by(|a, b| a.part == b.part).rev().map(of_one_part);
        let (deleted, nulled): (Vec<_>, Vec<_>) = tables.partition(|rows| rows.part.is_deleted());

        let (db, backend) = (&mut *self.db, self.backend);
        db.script("SAVEPOINT lakesweep_restore")?;
        let inserted = insert(db, &deleted, self.derived_tables);
        let set_back: Result<u64> =
            inserted.and_then(|()| nulled.iter().map(|keys| backend.set_back(db, keys)).sum());
        match &set_back {
            Ok(_) => db.script("RELEASE lakesweep_restore")?,
            Err(Error::Rejected(_)) => {
                db.script("ROLLBACK TO lakesweep_restore; RELEASE lakesweep_restore")?
            }
            Err(_) => {}
        }
        self.keys_set_back += set_back?;
        Ok(())
    }

    fn summary(&self) -> Restored {
        let mut restored = Restored { keys_set_back: self.keys_set_back, ..Default::default() };
        let mut keys_tried = 0;
        for (number, part) in self.parts.iter().enumerate() {
            let first_row_of = |part| RowIndex { part, row: 0 };
            let (table, mut held_rows) = (plain_name(&part.table), Vec::new());
            for (index, why) in self.held.range(first_row_of(number)..first_row_of(number + 1)) {
                held_rows.push(part.rows[index.row].clone());
                *restored.held_counts.entry((table.into(), why.clone())).or_default() +=
                    u64::from(part.is_deleted());
            }
            let not_held = (part.rows.len() - held_rows.len()) as u64;
            if !part.is_deleted() {
                keys_tried += not_held;
            } else if not_held > 0 {
                *restored.rows.entry(table.into()).or_default() += not_held;
            }
            if !held_rows.is_empty() {
                restored.held.push(part.with_rows(held_rows));
            }
        }
        restored.keys_changed_since = keys_tried.saturating_sub(self.keys_set_back);
        restored
    }

    /// Replaces the batch's contents with `held`, or drops the batch if nothing is held.
    fn leave_in_archive(&mut self, held: &[ArchivedRows]) -> Result<()> {
        let id = self.batch.0;
        if held.is_empty() {
            self.db.execute("DELETE FROM lakesweep_archive WHERE id = $1", &params![id])?;
            return Ok(());
        }
        self.backend.forget_parts(self.db, self.batch)?;
        let mut batch = BatchWriter::new(self.batch);
        for part in held {
            self.backend.store(self.db, part, &mut batch)?;
        }
        let row_count: u64 = held.iter().map(ArchivedRows::deleted_rows).sum();
        let sql =
            "UPDATE lakesweep_archive SET row_count = $2, bytes = $3, parts = $4 WHERE id = $1";
        self.db.execute(sql, &params![id, row_count, batch.stored_bytes, batch.parts])?;
        Ok(())
    }
}

/// Inserts these rows, and fails if a trigger inserts further ones.
fn insert(db: &mut Db, tables: &[RowsToRestore<'_>], derived_tables: &[String]) -> Result<()> {
    if tables.is_empty() {
        return Ok(());
    }
    let has_triggers = tables.iter().any(|table| table.layout.has_triggers);
    let watch = has_triggers.then(|| TriggerWatch::begin(db, RowChange::Insert)).transpose()?;
    backend::for_database(db).insert(db, tables)?;
    let Some(mut watch) = watch else { return Ok(()) };
    tables.iter().for_each(|table| watch.add_own(table.layout, table.rows.len() as u64));
    watch.finish(db, derived_tables)
}

/// Fails if the table has changed so that restoring `part` would lose or alter a value.
fn require_fit(db: &mut Db, part: &ArchivedRows, layout: &TableLayout) -> Result<()> {
    let table = &part.table;
    for (position, was) in part.columns().iter().enumerate() {
        let values = || part.rows.iter().map(|row| row[position].clone());
        let name = &was.name;
        let problem = match layout.column(name) {
            Some(is) if is.type_name == was.type_name => continue,
            Some(is)
                if backend::for_database(db).values_fit(db, values().collect(), was, is)? =>
            {
                continue;
            }
            Some(is) => format!(
                "the column {name:?} of {table} was {} and is now {}, which would alter its values",
                was.type_name, is.type_name
            ),
            None if part.is_deleted() && (was.is_rowid || values().all(|v| v == Value::Null)) => {
                continue;
            }
            None => format!("{table} no longer has the column {name:?}"),
        };
        return Err(Error::Mismatch(problem));
    }
    let is_new = |name: &&String| part.columns().iter().all(|was| was.name != **name);
    match layout.required.iter().find(is_new).filter(|_| part.is_deleted()) {
        Some(name) => Err(Error::Mismatch(format!(
            "{table} has a new column {name:?} that is NOT NULL and has no default"
        ))),
        None => Ok(()),
    }
}
