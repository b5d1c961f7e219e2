//! Runs the transactions of a sweep on one or more connections, each exactly once.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

use super::connections::write_in_parallel;
use crate::catalog::archive::{
    ArchiveSettings, Removal, RemovalSettings, TransactionCost, WorkerProgress,
};
use crate::catalog::{self, Catalog, Error};
use crate::report::Pass;
use crate::run::{self, Control, Halt, Run};
use crate::sync::lock;

/// The result of a transaction that has committed.
pub(crate) struct Committed<T> {
    pub value: T,
    pub cost: TransactionCost,
}

/// One connection that removes rows.
pub(crate) struct Worker<'a, 'p> {
    catalog: &'a mut Catalog,
    progress: WorkerProgress,
    shared: &'a SharedByWorkers<'p>,
}

struct SharedByWorkers<'a> {
    control: Control<'a>,
    settings: &'a RemovalSettings,
    archive: Option<ArchiveSettings<'a>>,
    pass: Mutex<&'a mut Pass>,
    /// The error of the first worker that failed. It ends the others too.
    failure: Mutex<Option<Halt>>,
    has_failed: AtomicBool,
}

/// Runs `work` once on each of up to `at_most` connections, and returns the first error.
pub(crate) fn with_workers(
    run: &mut Run<'_>,
    pass: &mut Pass,
    settings: &RemovalSettings,
    at_most: usize,
    work: impl Fn(&mut Worker<'_, '_>) -> Result<(), Halt> + Sync,
) -> Result<(), Halt> {
    let id = run.id().expect("a plan removes nothing");
    let quarantine = &run.config.quarantine;
    let archive = ArchiveSettings {
        run: id,
        run_started_at: run.now(),
        keep: quarantine.keep,
        derived_tables: &quarantine.derived_tables,
    };
    let shared = SharedByWorkers {
        control: run.control,
        settings,
        archive: quarantine.rows.then_some(archive),
        pass: Mutex::new(pass),
        failure: Mutex::new(None),
        has_failed: AtomicBool::new(false),
    };
    let first_progress = run.with_retry(|catalog| catalog.begin_progress(id))?;
    write_in_parallel(run.catalog(), at_most, |catalog| {
        let progress = first_progress.for_another_worker();
        if let Err(halt) = work(&mut Worker { catalog, progress, shared: &shared }) {
            lock(&shared.failure).get_or_insert(halt);
            shared.has_failed.store(true, Ordering::Relaxed);
        }
    });
    shared.failure.into_inner().unwrap_or_else(PoisonError::into_inner).map_or(Ok(()), Err)
}

impl Worker<'_, '_> {
    /// Runs `work` in a transaction that commits exactly once, or not at all.
    ///
    /// It tries again while the database is away or cannot begin or commit. If `work` itself
    /// fails in any other way, as when it meets a lock, the error is returned after a rollback.
    pub fn transaction<T>(
        &mut self,
        mut work: impl FnMut(&mut Removal<'_>) -> catalog::Result<T>,
    ) -> catalog::Result<Committed<T>> {
        let SharedByWorkers { control, settings, archive, .. } = *self.shared;
        (control.before_delete)();
        // The result of the last attempt that got as far as its commit.
        let mut sent: Option<Committed<T>> = None;
        let attempt = || {
            if sent.is_some() && self.catalog.has_unconfirmed_commit(&self.progress)? {
                return Ok(Ok(Default::default()));
            }
            let work_is_busy = Cell::new(false);
            let committed = self.catalog.remove_rows(
                (settings, archive),
                &self.progress,
                |removal| {
                    work(removal).inspect_err(|e| work_is_busy.set(matches!(e, Error::Busy(_))))
                },
                |value, archived_bytes| {
                    let cost = TransactionCost { archived_bytes, ..Default::default() };
                    sent = Some(Committed { value, cost });
                },
            );
            // Only the outer error is retried.
            if work_is_busy.get() { Ok(committed) } else { committed.map(Ok) }
        };
        let duration = run::with_retry(control, attempt)??;

        let mut committed = sent.expect("the transaction got as far as its commit");
        committed.cost.duration = duration;
        committed.cost.may_delay_writers = !self.catalog.is_only_user();
        self.progress.confirm_commit();
        self.report(|pass| {
            if committed.cost.archived_bytes > 0 {
                pass.measure(Pass::NEWLY_ARCHIVED_BYTES, committed.cost.archived_bytes);
            }
            pass.measure("transactions", 1);
            pass.measure("write_lock_ms", duration.as_millis() as u64);
            pass.peak("longest_transaction_ms", duration.as_millis() as u64);
        });
        Ok(committed)
    }

    /// Whether a transaction keeps waiting only those writers that want its own rows.
    pub fn locks_only_rows(&self) -> bool {
        self.catalog.has_concurrent_writers()
    }

    /// Uses this worker's connection between transactions, with retries.
    pub fn with_retry<T>(
        &mut self,
        mut work: impl FnMut(&mut Catalog) -> catalog::Result<T>,
    ) -> catalog::Result<T> {
        run::with_retry(self.shared.control, || work(self.catalog))
    }

    /// Adds to the report, which all workers share.
    pub fn report<T>(&self, record: impl FnOnce(&mut Pass) -> T) -> T {
        record(&mut lock(&self.shared.pass))
    }

    /// Fails once the run has been asked to stop, or another worker has failed.
    pub fn check_stop(&self) -> Result<(), Halt> {
        let must_stop =
            self.shared.has_failed.load(Ordering::Relaxed) || (self.shared.control.stop)();
        if must_stop { Err(Halt::Stopped) } else { Ok(()) }
    }

    pub fn progress(&self, stage: &str, done: u64, total: Option<u64>) {
        (self.shared.control.progress)(run::Progress { stage, done, total });
    }
}
