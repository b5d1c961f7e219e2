//! Deletes the garbage in short transactions, and goes on past datasets that fail.

use std::slice;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use super::reasons::NotDeleted;
use super::transaction::{GroupRest, GroupResult, PendingGroup, VersionTransaction, count_fitting};
use crate::catalog::Error;
use crate::catalog::versions::VersionRemoval;
use crate::report::{Amount, Outcome, Pass};
use crate::retention::{DatasetId, RetentionContext, VersionGroup};
use crate::rows::engine::{Committed, TransactionSizer, Worker, with_workers};
use crate::run::{Halt, Run};
use crate::sync::lock;

/// More groups than this that cannot be deleted end the pass.
const MAX_FAILURES: u32 = 100;
/// The most groups in one transaction, each of which may take a lock.
const MAX_GROUPS: usize = 4096;
/// It is worth opening a further connection for this many rows.
const ROWS_FOR_A_CONNECTION: u64 = 20_000;
/// How long each attempt waits for a writer's lock on a dataset, in milliseconds. Other writers
/// queue behind the sweep meanwhile, so a transaction with several groups makes only the first.
const LOCK_WAITS_MS: [u64; 5] = [50, 200, 800, 2000, 2000];
const LOG_EVERY: Duration = Duration::from_secs(5);

/// A dataset that has versions which it does not retain.
pub(super) struct DatasetGarbage {
    pub id: DatasetId,
    /// Those versions, in rising order.
    pub groups: Vec<VersionGroup>,
    /// Whether the dataset would have no row left once every grace has ended.
    pub would_be_emptied: bool,
}

impl DatasetGarbage {
    fn due_groups(&self) -> impl Iterator<Item = &VersionGroup> {
        self.groups.iter().filter(|group| group.verdict.sweeps())
    }
}

/// What the connections share. Each takes whole datasets, so none waits for another's locks.
struct SharedQueue<'a> {
    context: &'a RetentionContext<'a>,
    place: String,
    datasets: Mutex<slice::Iter<'a, DatasetGarbage>>,
    total_rows: u64,
    failures: AtomicU32,
    last_logged: Mutex<Instant>,
}

pub(super) fn remove(
    run: &mut Run<'_>,
    pass: &mut Pass,
    context: &RetentionContext<'_>,
    datasets: &[DatasetGarbage],
) -> Result<(), Halt> {
    let total_rows = datasets.iter().flat_map(DatasetGarbage::due_groups).map(|g| g.rows).sum();
    if total_rows == 0 {
        return Ok(());
    }
    let queue = SharedQueue {
        context,
        place: pass.place.clone(),
        datasets: Mutex::new(datasets.iter()),
        total_rows,
        failures: AtomicU32::new(0),
        last_logged: Mutex::new(Instant::now()),
    };
    let connections = datasets.len().min(total_rows.div_ceil(ROWS_FOR_A_CONNECTION) as usize);
    let settings = VersionRemoval::settings(&pass.target);
    with_workers(run, pass, &settings, connections, |worker| {
        let (pending, sizer) = (Vec::new(), TransactionSizer::new());
        DatasetWorker { queue: &queue, pending, sizer, one_by_one: 0 }.run(worker)
    })?;
    if queue.has_too_many_failures() {
        pass.note(format!("more than {MAX_FAILURES} deletes failed, so this pass ends here"));
    }
    Ok(())
}

impl SharedQueue<'_> {
    fn has_too_many_failures(&self) -> bool {
        self.failures.load(Ordering::Relaxed) > MAX_FAILURES
    }

    fn show_progress(&self, worker: &Worker<'_, '_>) {
        let (done, total) =
            (worker.report(|pass| pass.total(Outcome::Deleted).count), self.total_rows);
        worker.progress("deleting rows", done, Some(total));
        let mut last_logged = lock(&self.last_logged);
        if last_logged.elapsed() > LOG_EVERY {
            *last_logged = Instant::now();
            let place = &self.place;
            tracing::info!(target: "lakesweep::progress", place, "deleted {done} of {total} rows");
        }
    }
}

/// One connection's share of the work.
struct DatasetWorker<'a> {
    queue: &'a SharedQueue<'a>,
    /// The groups that it has taken from the queue, in order.
    pending: Vec<PendingGroup<'a>>,
    sizer: TransactionSizer,
    /// After a transaction fails, this many groups go one at a time, to find the one at fault.
    one_by_one: usize,
}

impl DatasetWorker<'_> {
    fn run(mut self, worker: &mut Worker<'_, '_>) -> Result<(), Halt> {
        while let Some(count) = self.next_group_count() {
            self.queue.show_progress(worker);
            worker.check_stop()?;
            match self.delete_first(worker, count) {
                Ok(committed) => self.account_for(worker, committed),
                Err(Error::TooLarge) => self.sizer.shrink(),
                Err(error) if !concerns_only_some_datasets(&error) => return Err(error.into()),
                Err(_) if count > 1 => self.one_by_one = count,
                Err(error) => {
                    worker.check_stop()?;
                    self.give_up_on_first(worker, error);
                }
            }
        }
        Ok(())
    }

    /// Takes datasets from the queue until there are enough rows for a transaction. Returns how
    /// many of the pending groups that transaction is for, or `None` if the work is over.
    fn next_group_count(&mut self) -> Option<usize> {
        let mut datasets = lock(&self.queue.datasets);
        let mut rows: u64 = self.pending.iter().take(MAX_GROUPS).map(PendingGroup::rows_left).sum();
        while rows < self.sizer.rows()
            && self.pending.len() < MAX_GROUPS
            && let Some(dataset) = datasets.next()
        {
            for group in dataset.due_groups() {
                rows += group.rows;
                self.pending.push(PendingGroup::new(&dataset.id, group));
            }
        }
        if self.pending.is_empty() || self.queue.has_too_many_failures() {
            return None;
        }
        let most = if self.one_by_one > 0 { 1 } else { MAX_GROUPS.min(self.pending.len()) };
        Some(count_fitting(&self.pending[..most], self.sizer.rows()))
    }

    fn delete_first(
        &self,
        worker: &mut Worker<'_, '_>,
        count: usize,
    ) -> Result<Committed<Vec<GroupResult>>, Error> {
        let mut lock_waits =
            LOCK_WAITS_MS.into_iter().take(if count == 1 { usize::MAX } else { 1 });
        let mut result = Err(Error::Stopped);
        while let Some(lock_wait) = lock_waits.next().filter(|_| worker.check_stop().is_ok()) {
            let transaction = VersionTransaction {
                context: self.queue.context,
                place: &self.queue.place,
                groups: &self.pending[..count],
                max_rows: self.sizer.rows(),
                time_limit: self.sizer.target(),
                lock_wait: Duration::from_millis(lock_wait),
            };
            result = worker.transaction(|removal| {
                if transaction.max_rows > 1 {
                    removal.limit_size();
                }
                transaction.run(removal)
            });
            if !matches!(result, Err(Error::Busy(_))) {
                break;
            }
        }
        result
    }

    /// Reports what a transaction did, and drops the groups that it finished.
    fn account_for(&mut self, worker: &Worker<'_, '_>, mut committed: Committed<Vec<GroupResult>>) {
        // With row locks, only a dataset that fills whole transactions keeps its writers waiting again
        // and again. On SQLite, these tables gain nothing from long transactions, even with no writer.
        let locked = &self.pending[..committed.value.len()];
        let has_several = locked.iter().any(|pending| pending.id != locked[0].id);
        committed.cost.may_delay_writers = !(worker.locks_only_rows() && has_several);
        let (mut rows_handled, mut finished) = (0, 0);
        worker.report(|pass| {
            for (pending, GroupResult { deleted, rest }) in
                self.pending.iter_mut().zip(committed.value)
            {
                rows_handled += pending.rows_left().min(self.sizer.rows());
                pending.deleted += deleted;
                if deleted > 0 {
                    let (verdict, rows) = (&pending.group.verdict, Amount::rows(deleted));
                    pass.record(Outcome::Deleted, verdict, pending.range(), rows);
                }
                match rest {
                    GroupRest::NextPiece(cursor) => {
                        pending.cursor = Some(cursor);
                        continue;
                    }
                    GroupRest::Left(reason) => record_rest(pass, pending, &reason),
                    GroupRest::None => {}
                }
                finished += 1;
            }
        });
        self.sizer.observe(rows_handled, committed.cost);
        self.drop_first(finished);
    }

    /// Reports the first group as left, and with it the rest of its dataset if that is locked.
    fn give_up_on_first(&mut self, worker: &Worker<'_, '_>, error: Error) {
        let first = &self.pending[0];
        let of_same_dataset = self.pending.iter().take_while(|pending| pending.id == first.id);
        let count = if matches!(error, Error::Busy(_)) { of_same_dataset.count() } else { 1 };
        worker.report(|pass| {
            let reason = match error {
                Error::RowsChanged => NotDeleted::RowsChanged,
                error => {
                    pass.fail(format!("cannot delete {}: {error}", first.range()));
                    self.queue.failures.fetch_add(1, Ordering::Relaxed);
                    NotDeleted::Failed(error)
                }
            };
            self.pending[..count].iter().for_each(|pending| record_rest(pass, pending, &reason));
        });
        self.drop_first(count);
    }

    fn drop_first(&mut self, count: usize) {
        self.pending.drain(..count);
        self.one_by_one = self.one_by_one.saturating_sub(count);
    }
}

/// Whether other datasets may fare better after this error.
fn concerns_only_some_datasets(error: &Error) -> bool {
    matches!(
        error,
        Error::Busy(_)
            | Error::Rejected(_)
            | Error::Failed(_)
            | Error::Corrupt(_)
            | Error::RowsChanged
    )
}

fn record_rest(pass: &mut Pass, pending: &PendingGroup<'_>, reason: &NotDeleted) {
    let outcome = match reason {
        NotDeleted::AlreadyGone => Outcome::AlreadyGone,
        NotDeleted::Failed(_) => Outcome::Failed,
        _ => Outcome::Held,
    };
    pass.record(outcome, reason, pending.range(), Amount::rows(pending.rows_left()));
}
