//! Brings archived rows back.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use super::connections::write_in_parallel;
use crate::catalog::archive::{
    ArchivedBatch, BatchFilter, HeldKeys, OnConflict, RestoreHooks, RestoreSettings, Restored,
};
use crate::catalog::{self, Catalog, Error};
use crate::config::Config;
use crate::report::{Amount, Outcome, Pass, PassKind, Reason, RunId};
use crate::run::{Control, Halt, RunKey, Undo, UndoError, with_retry};
use crate::sync::lock;

/// The archive of one target, as `undo` sees it.
pub(crate) struct UndoRows<'a> {
    pub config: &'a Config,
    pub target: String,
    /// The target's tables, as reports name them.
    pub place: String,
    pub hooks: &'a dyn RestoreHooks,
}

impl Undo for UndoRows<'_> {
    fn place(&self) -> String {
        self.place.clone()
    }

    fn runs(&self) -> Result<Vec<RunKey>, UndoError> {
        let runs = match Catalog::open_read_only(&self.config.catalog) {
            // A catalog that is gone or has not been upgraded has no archive.
            Err(Error::Missing(_) | Error::NotInitialised(_)) => Vec::new(),
            // A run's files must still come back when its catalog has been destroyed.
            Err(error @ Error::Corrupt(_)) => {
                tracing::warn!("no rows can be brought back: {error}");
                Vec::new()
            }
            opened => opened?.archived_runs()?,
        };
        let ours = runs.into_iter().filter(|archived| archived.target == self.target);
        Ok(ours.map(|run| RunKey { started_at: run.started_at, id: run.run }).collect())
    }

    fn restore(&self, run: RunKey, pass: &mut Pass) {
        let filter = BatchFilter { run: Some(run.id), target: Some(&self.target), label: None };
        let derived_tables = &self.config.quarantine.derived_tables;
        let settings = RestoreSettings { hooks: self.hooks, derived_tables };
        let restored =
            Catalog::open(&self.config.catalog).map_err(Halt::from).and_then(|mut catalog| {
                restore(&mut catalog, Control::default(), pass, filter, settings)
            });
        if let Err(halt) = restored {
            pass.fail(halt);
        }
    }

    fn kind(&self) -> PassKind {
        PassKind::Catalog
    }
}

/// What an undo did with rows.
#[derive(Debug, thiserror::Error)]
enum UndoReason<'a> {
    #[error("run {0} had deleted them")]
    Undone(RunId),
    #[error("{0}")]
    Conflict(&'a str),
    #[error("{0}")]
    DoesNotFit(&'a str),
}

impl Reason for UndoReason<'_> {
    fn code(&self) -> &'static str {
        match self {
            Self::Undone(_) => "undone",
            Self::Conflict(_) => "conflict",
            Self::DoesNotFit(_) => "does_not_fit",
        }
    }
}

/// Restores the batches that `filter` selects. Rows that cannot come back stay in the archive,
/// and `pass` gets a refusal that says why.
pub(crate) fn restore(
    catalog: &mut Catalog,
    control: Control<'_>,
    pass: &mut Pass,
    filter: BatchFilter<'_>,
    settings: RestoreSettings<'_>,
) -> Result<(), Halt> {
    let batches = with_retry(control, || catalog.archived_batches(filter))?;
    let Some(newest) = batches.first() else { return Ok(()) };
    let links = with_retry(control, || catalog.archived_links(newest.id))?;

    // Parents can belong to another target, whose undo came first.
    let mut held_keys = HeldKeys::default();
    let whole_run = BatchFilter { run: Some(newest.run), ..Default::default() };
    for other in with_retry(control, || catalog.archived_batches(whole_run))? {
        if other.is_held && other.target != newest.target {
            held_keys.add(&with_retry(control, || catalog.archived_rows(other.id))?, &links);
        }
    }

    let mut report = UndoReport { pass, refusals: BTreeSet::new(), keys_changed_since: 0 };
    let batches =
        restore_concurrently(catalog, control, &mut report, batches, &held_keys, settings);
    for batch in &batches {
        if (control.stop)() {
            return Err(Halt::Stopped);
        }
        let attempt = || catalog.restore_batch(batch, OnConflict::HoldFamily, &held_keys, settings);
        match with_retry(control, attempt) {
            Ok(restored) => {
                held_keys.add(&restored.held, &links);
                report.add(batch, &restored);
            }
            Err(error @ (Error::Mismatch(_) | Error::Failed(_) | Error::Rejected(_))) => {
                report.add_misfit(batch, &error);
                // The other pieces of its family must not come back without it.
                if let Ok(rows) = catalog.archived_rows(batch.id) {
                    held_keys.add(&rows, &links);
                }
            }
            Err(error) => return Err(error.into()),
        }
    }
    report.finish();
    Ok(())
}

/// Restores, on several connections, the batches that need no order and meet no conflict. Returns
/// the others, in order.
fn restore_concurrently(
    catalog: &mut Catalog,
    control: Control<'_>,
    report: &mut UndoReport<'_>,
    batches: Vec<ArchivedBatch>,
    held_keys: &HeldKeys,
    settings: RestoreSettings<'_>,
) -> Vec<ArchivedBatch> {
    let queue = Mutex::new(batches.iter().filter(|batch| batch.is_independent));
    let done = Mutex::new((report, BTreeSet::new()));
    let next = || lock(&queue).next();
    write_in_parallel(catalog, batches.len(), |catalog| {
        while let Some(batch) = next().filter(|_| !(control.stop)()) {
            match catalog.restore_batch(batch, OnConflict::Fail, held_keys, settings) {
                Ok(restored) => {
                    let (report, ids) = &mut *lock(&done);
                    report.add(batch, &restored);
                    ids.insert(batch.id);
                }
                Err(Error::Rejected(_)) => {}
                // The caller meets this error again, and then retries or reports it.
                Err(_) => return,
            }
        }
    });
    let (_, restored) = done.into_inner().unwrap_or_else(PoisonError::into_inner);
    batches.iter().filter(|batch| !restored.contains(&batch.id)).cloned().collect()
}

/// Collects what became of each batch, and says each thing once.
struct UndoReport<'a> {
    pass: &'a mut Pass,
    refusals: BTreeSet<String>,
    keys_changed_since: u64,
}

impl UndoReport<'_> {
    fn add(&mut self, batch: &ArchivedBatch, restored: &Restored) {
        for (table, &rows) in &restored.rows {
            let reason = UndoReason::Undone(batch.run);
            self.pass.record(Outcome::Restored, &reason, table, Amount::rows(rows));
        }
        for ((table, why), &rows) in &restored.held_counts {
            self.pass.record(Outcome::Held, &UndoReason::Conflict(why), table, Amount::rows(rows));
            self.refusals.insert(format!(
                "some rows conflict with what the tables hold now, and stay in the archive; \
                 remove the cause and undo again, or see them with `lakesweep archive {} --export`",
                batch.run
            ));
        }
        if restored.keys_set_back > 0 {
            self.pass.measure("keys_set_back", restored.keys_set_back);
        }
        self.keys_changed_since += restored.keys_changed_since;
    }

    fn add_misfit(&mut self, batch: &ArchivedBatch, error: &catalog::Error) {
        let (why, rows) = (error.to_string(), Amount::rows(batch.amount.count));
        self.pass.record(Outcome::Held, &UndoReason::DoesNotFit(&why), &batch.target, rows);
        self.refusals.insert(format!(
            "{why}; the rows stay in the archive, so put that right and undo again, or see them \
             with `lakesweep archive {} --export`",
            batch.run
        ));
    }

    fn finish(self) {
        self.refusals.iter().for_each(|refusal| self.pass.refuse(refusal));
        if self.keys_changed_since > 0 {
            self.pass.note(format!(
                "{} keys that were set to NULL were not set back, because their rows have been \
                 changed or deleted since",
                self.keys_changed_since
            ));
        }
    }
}
