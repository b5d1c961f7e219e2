//! One transaction that deletes rows and archives them.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use foldhash::HashMap;

use super::backend::{self, BatchWriter, RowChange, TableLayout};
use super::part::{BatchId, Link, RowSelection};
use super::progress::WorkerProgress;
use super::side_effects::TriggerWatch;
use crate::catalog::db::{Db, Value, params};
use crate::catalog::{Catalog, Error, Result, damaged};
use crate::report::{Action, RunId};
use crate::time::{self, Timestamp};

/// Numbers batches just before they commit. A batch that saw another one's deletes therefore has
/// the higher number, even if it began first.
static COMMIT_ORDER: AtomicU64 = AtomicU64::new(0);

/// The most that a transaction which could be made smaller may archive, before compression.
const MAX_LIMITED_BYTES: u64 = 8 << 20;

/// What all of a target's transactions have in common.
#[derive(Clone, Debug)]
pub(crate) struct RemovalSettings {
    /// The name of the target.
    pub target: String,
    /// The keys from the target's tables to any table that is swept. Undo uses them to restore a
    /// family whole or not at all.
    pub links: Vec<Link>,
    /// If this is false, SQLite neither checks foreign keys nor cascades.
    pub enforce_foreign_keys: bool,
}

/// What a batch records about the run that wrote it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ArchiveSettings<'a> {
    pub run: RunId,
    pub run_started_at: Timestamp,
    /// `quarantine.keep`, if the config states it.
    pub keep: Option<Duration>,
    /// `quarantine.derived_tables`.
    pub derived_tables: &'a [String],
}

/// What a committed transaction cost.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct TransactionCost {
    /// How long it held its locks.
    pub duration: Duration,
    /// The size of the archived values before compression.
    pub archived_bytes: u64,
    /// Whether the application's writers may have had to wait for it.
    pub may_delay_writers: bool,
}

/// A write transaction in which every deleted row is archived, unless the archive is turned off.
pub(crate) struct Removal<'a> {
    db: &'a mut Db,
    settings: &'a RemovalSettings,
    archive: Option<ArchiveSettings<'a>>,
    layouts: HashMap<String, TableLayout>,
    batch: Option<BatchWriter>,
    trigger_watch: Option<TriggerWatch>,
    label: Option<String>,
    max_raw_bytes: u64,
    rows_deleted: u64,
    has_set_null: bool,
    actions: Vec<Action>,
}

impl Catalog {
    /// Runs `work` in one fenced transaction, and commits it with its archive and its progress.
    /// `on_commit` is handed the result just before the commit, whose answer can be lost.
    /// Returns how long the transaction held its locks.
    pub(crate) fn remove_rows<T>(
        &mut self,
        (settings, archive): (&RemovalSettings, Option<ArchiveSettings<'_>>),
        progress: &WorkerProgress,
        work: impl FnOnce(&mut Removal<'_>) -> Result<T>,
        on_commit: impl FnOnce(T, u64),
    ) -> Result<Duration> {
        let ((), duration) = self.write_rows(settings.enforce_foreign_keys, |db| {
            let mut removal = Removal {
                db,
                settings,
                archive,
                layouts: HashMap::default(),
                batch: None,
                trigger_watch: None,
                label: None,
                max_raw_bytes: u64::MAX,
                rows_deleted: 0,
                has_set_null: false,
                actions: Vec::new(),
            };
            let value = work(&mut removal)?;
            if let (Some(watch), Some(archive)) = (removal.trigger_watch.take(), archive) {
                watch.finish(removal.db, archive.derived_tables)?;
            }
            let archived_bytes = removal.close_batch()?;
            progress.record(removal.db, &removal.actions)?;
            on_commit(value, archived_bytes);
            Ok(())
        })?;
        Ok(duration)
    }

    /// Whether the database shows no sign of any other user. If that cannot be told, it has one.
    pub(crate) fn is_only_user(&mut self) -> bool {
        self.db.is_only_user().unwrap_or(false)
    }

    /// Whether several connections can delete or restore rows at the same time.
    pub(crate) fn has_concurrent_writers(&self) -> bool {
        backend::for_database(&self.db).has_concurrent_writers()
    }

    /// [`Self::write_batch`], with SQLite's foreign keys on or off.
    pub(super) fn write_rows<T>(
        &mut self,
        enforce_foreign_keys: bool,
        work: impl FnOnce(&mut Db) -> Result<T>,
    ) -> Result<(T, Duration)> {
        let backend = backend::for_database(&self.db);
        let before = backend.enforce_foreign_keys(&mut self.db, enforce_foreign_keys)?;
        let written = self.write_batch(work);
        // A failure here must not make committed work look as if it had failed.
        let _ = backend.enforce_foreign_keys(&mut self.db, before);
        written
    }
}

impl Removal<'_> {
    /// The connection, for locks and rechecks.
    pub(in crate::catalog) fn db(&mut self) -> &mut Db {
        self.db
    }

    /// Deletes and archives rows, and returns how many went from each selection. A row that a
    /// trigger spares is neither counted nor archived.
    ///
    /// List children before their parents. On PostgreSQL all selections are one statement, so
    /// they see one snapshot and may form a cycle of keys. On SQLite they run in order.
    pub(in crate::catalog) fn delete(
        &mut self,
        selections: &[RowSelection<'_>],
        params: &[Value],
    ) -> Result<Vec<u64>> {
        self.delete_many(selections, &[params])
    }

    /// [`Self::delete`] for each set of parameters. No two sets may select the same row.
    pub(in crate::catalog) fn delete_many(
        &mut self,
        selections: &[RowSelection<'_>],
        sets: &[&[Value]],
    ) -> Result<Vec<u64>> {
        if selections.is_empty() {
            return Ok(Vec::new());
        }
        self.prepare(selections)?;
        let selections: Vec<_> = selections.iter().map(|&s| (s, &self.layouts[s.table])).collect();
        let backend = backend::for_database(self.db);
        let deleted = backend.delete(self.db, &selections, sets, self.batch.as_mut())?;
        if let Some(watch) = &mut self.trigger_watch {
            for ((_, layout), &rows) in selections.iter().zip(&deleted) {
                watch.add_own(layout, rows);
            }
        }
        self.rows_deleted += deleted.iter().sum::<u64>();
        Ok(deleted)
    }

    /// Sets `columns` to NULL in the selected rows, and archives the values that they had.
    pub(in crate::catalog) fn set_null(
        &mut self,
        selection: RowSelection<'_>,
        columns: &[String],
        params: &[Value],
    ) -> Result<u64> {
        self.prepare(&[selection])?;
        let layout = &self.layouts[selection.table];
        let column = |name: &String| {
            let loosely = || layout.columns.iter().find(|c| c.name.eq_ignore_ascii_case(name));
            let missing = || Error::Mismatch(format!("{} has no column {name:?}", selection.table));
            layout.column(name).or_else(loosely).cloned().ok_or_else(missing)
        };
        let columns = columns.iter().map(column).collect::<Result<Vec<_>>>()?;
        let (backend, batch) = (backend::for_database(self.db), self.batch.as_mut());
        let updated = backend.set_null(self.db, (selection, layout), &columns, params, batch)?;
        self.has_set_null |= updated > 0;
        Ok(updated)
    }

    /// Makes the deletes that follow fail with [`Error::TooLarge`] if their rows are far larger
    /// than expected. Call it first, and only if the work can be tried again with fewer rows.
    pub fn limit_size(&mut self) {
        self.max_raw_bytes = MAX_LIMITED_BYTES;
    }

    /// Marks this transaction as one piece of a family that is too large for a single one.
    pub fn label(&mut self, label: &str) {
        self.label = Some(label.into());
    }

    /// Adds to the run's list of actions and to its count of deleted rows.
    pub fn log(&mut self, actions: Vec<Action>) {
        self.actions.extend(actions);
    }

    /// The batch that holds what this transaction has archived, if it has archived anything.
    pub fn batch_id(&self) -> Option<BatchId> {
        self.batch.as_ref().filter(|batch| batch.parts > 0).map(|batch| batch.id)
    }

    /// Reads the layouts that are not known yet, opens the batch, and begins to watch any triggers.
    fn prepare(&mut self, selections: &[RowSelection<'_>]) -> Result<()> {
        let tables = selections.iter().map(|selection| selection.table);
        let unknown: Vec<_> = tables.filter(|&table| !self.layouts.contains_key(table)).collect();
        if !unknown.is_empty() {
            let layouts = backend::for_database(self.db).layouts(self.db, &unknown)?;
            self.layouts.extend(unknown.into_iter().map(String::from).zip(layouts));
        }
        if let (Some(archive), None) = (self.archive, &self.batch) {
            self.batch = Some(self.open_batch(archive)?);
        }
        let has_triggers = self.layouts.values().any(|layout| layout.has_triggers);
        if has_triggers && self.archive.is_some() && self.trigger_watch.is_none() {
            self.trigger_watch = Some(TriggerWatch::begin(self.db, RowChange::Delete)?);
        }
        Ok(())
    }

    fn open_batch(&mut self, archive: ArchiveSettings<'_>) -> Result<BatchWriter> {
        let RemovalSettings { target, links, .. } = self.settings;
        let links = serde_json::to_string(links).expect("links hold only strings");
        let keep_ms = archive.keep.map(time::millis);
        let sql = "INSERT INTO lakesweep_archive (run, run_started_at, target, keep_ms, links) \
                   VALUES ($1, $2, $3, $4, $5) RETURNING id";
        let params = params![archive.run.0, archive.run_started_at, target, keep_ms, links];
        let id = self.db.scalar(sql, &params)?.ok_or_else(|| damaged("lakesweep_archive"))?;
        Ok(BatchWriter { max_raw_bytes: self.max_raw_bytes, ..BatchWriter::new(BatchId(id)) })
    }

    /// Completes the batch, or drops it if it is empty. Returns its size before compression.
    fn close_batch(&mut self) -> Result<u64> {
        let Some(batch) = self.batch.take() else { return Ok(0) };
        if batch.parts == 0 {
            self.db.execute("DELETE FROM lakesweep_archive WHERE id = $1", &params![batch.id.0])?;
            return Ok(0);
        }
        let is_self_referencing = self.settings.links.iter().any(|link| link.child == link.parent);
        let is_independent = self.label.is_none() && !self.has_set_null && !is_self_referencing;
        let order = COMMIT_ORDER.fetch_add(1, Ordering::Relaxed);
        let sql = "UPDATE lakesweep_archive SET label = $2, commit_order = $3, independent = $4, \
                   row_count = $5, bytes = $6, parts = $7 WHERE id = $1";
        let BatchWriter { id, stored_bytes, parts, .. } = batch;
        let (label, rows) = (self.label.as_ref(), self.rows_deleted);
        self.db.execute(
            sql,
            &params![id.0, label, order, is_independent, rows, stored_bytes, parts],
        )?;
        Ok(batch.raw_bytes)
    }
}
