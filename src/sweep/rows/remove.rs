//! Working through the doomed lots in short transactions, and going on past those that fail.

use std::time::{Duration, Instant};

use backon::{BlockingRetryable, ExponentialBuilder};

use super::Turn;
use super::batch::{self, Batch, Fate, Job, Receipt};
use super::pace::Pace;
use super::survey::{Court, Survey};
use crate::catalog::rows::{self, Scope};
use crate::catalog::{Catalog, Error};
use crate::report::{Amount, Outcome, Pass};
use crate::sweep::{Halt, Run};

/// More lots than this that cannot be deleted end the pass.
const MAX_FAILURES: u32 = 100;
/// Lots in one transaction, each of which may take a lock.
const MAX_JOBS: usize = 4096;
/// How long the first and the last attempt wait for a writer's lock on PostgreSQL. Others queue behind
/// the sweep meanwhile, so it starts short. It ends long enough for autovacuum to give way.
const PATIENCE: [Duration; 2] = [Duration::from_millis(50), Duration::from_secs(2)];
const LOG_EVERY: Duration = Duration::from_secs(5);

pub(super) fn remove(
    run: &mut Run<'_>,
    pass: &mut Pass,
    scope: &Scope,
    survey: &Survey,
) -> Result<(), Halt> {
    let doomed = survey.lots().filter(|(_, lot)| lot.verdict.sweeps());
    let mut jobs: Vec<_> =
        doomed.map(|(dataset, lot)| Job { dataset, lot, deleted: 0, spent: 0 }).collect();
    let total = jobs.iter().map(Job::rows_left).sum();
    let (court, place) = (Court::new(run, scope), pass.place.clone());
    let Some(id) = run.id() else { return Ok(()) };

    let (mut next, mut pace, mut failures) = (0, Pace::FIRST, 0);
    // After a batch fails, the jobs before this index go one at a time, to find the one at fault.
    let mut suspects = 0;
    let mut logged = Instant::now();
    while next < jobs.len() {
        let done = pass.total(Outcome::Deleted).count;
        run.progress("deleting rows", done, Some(total));
        run.check_stop()?;
        if logged.elapsed() > LOG_EVERY {
            logged = Instant::now();
            tracing::info!(target: "lakesweep::progress", place, "deleted {done} of {total} rows");
        }

        let most = if next < suspects { 1 } else { MAX_JOBS.min(jobs.len() - next) };
        let taken = &jobs[next..next + batch::fitting(&jobs[next..next + most], pace.rows)];
        let batch = Batch { scope, court: &court, run: id, place: &place, jobs: taken, pace };
        match commit(run, &batch) {
            Ok((receipt, held)) => {
                let mut rows = 0;
                for (job, &fate) in jobs[next..].iter_mut().zip(&receipt.fates) {
                    rows += job.rows_left().min(pace.rows);
                    next += usize::from(account(pass, scope, job, fate, pace.rows));
                }
                for action in &receipt.cascades {
                    pass.record(Outcome::Deleted, &Turn::Cascade, &action.item, action.amount);
                }
                pace = pace.after(rows, receipt.recheck, held);
                pass.measure("transactions", 1);
                pass.measure("write_lock_ms", held.as_millis() as u64);
                pass.peak("longest_transaction_ms", held.as_millis() as u64);
            }
            Err(error) if !is_confined(&error, scope) => return Err(error.into()),
            Err(_) if taken.len() > 1 => suspects = next + taken.len(),
            Err(error) => {
                run.check_stop()?;
                next += give_up(pass, scope, &jobs[next..], error);
                failures += 1;
                if failures > MAX_FAILURES {
                    pass.note(format!(
                        "more than {MAX_FAILURES} deletes failed, so this pass ends here"
                    ));
                    break;
                }
            }
        }
    }
    Ok(())
}

/// Whether other datasets may fare better.
fn is_confined(error: &Error, scope: &Scope) -> bool {
    match error {
        Error::Rejected(_) | Error::Failed(_) | Error::Corrupt(_) => true,
        Error::Busy(_) => scope.locks_by_dataset(),
        _ => false,
    }
}

/// Commits a batch, with retries. A batch of several gives up early where splitting it may help.
fn commit(run: &mut Run<'_>, batch: &Batch<'_>) -> Result<(Receipt, Duration), Error> {
    let mut patience = PATIENCE[0];
    let mut unconfirmed: Option<Receipt> = None;
    let mut attempt = |catalog: &mut Catalog| {
        catalog.write_in_turn(|db| {
            // The connection was lost at the commit, which may have gone through all the same.
            if let Some(receipt) = &unconfirmed
                && receipt.tally == rows::tally_of_run(db, batch.run)?
            {
                return Ok(receipt.clone());
            }
            let this_time = patience;
            (unconfirmed, patience) = (None, PATIENCE[1].min(patience * 2));
            let receipt = batch.apply(db, this_time)?;
            unconfirmed = Some(receipt.clone()).filter(|r| r.fates.iter().any(|f| f.deleted() > 0));
            Ok(receipt)
        })
    };
    let confined = |error: &Error| is_confined(error, batch.scope);
    if batch.jobs.len() > 1 {
        return run.patiently(|catalog| match attempt(catalog) {
            Err(error) if confined(&error) => Ok(Err(error)),
            other => other.map(Ok),
        })?;
    }
    let backoff =
        ExponentialBuilder::new().with_min_delay(Duration::from_millis(5)).with_max_times(2);
    (|| run.patiently(&mut attempt))
        .retry(backoff)
        .when(|e| confined(e) && !e.is_transient())
        .call()
}

/// Counts what a committed transaction did to a job, and says whether the job is finished.
fn account(pass: &mut Pass, scope: &Scope, job: &mut Job<'_>, fate: Fate, budget: u64) -> bool {
    let item = job.item(scope);
    if fate.deleted() > 0 {
        pass.record(Outcome::Deleted, &job.lot.verdict, item, Amount::rows(fate.deleted()));
    }
    job.deleted += fate.deleted();
    let mut record = |outcome, turn, rows| {
        if rows > 0 {
            pass.record(outcome, &turn, item, Amount::rows(rows));
        }
    };
    match fate {
        Fate::Begun(_) => job.spent += budget,
        Fate::Spared(verdict) => record(Outcome::Held, Turn::Changed(verdict), job.rows_left()),
        Fate::Done { referenced, .. } => {
            record(Outcome::Held, Turn::Referenced, referenced);
            record(Outcome::AlreadyGone, Turn::Gone, job.rows_left().saturating_sub(referenced));
        }
    }
    !matches!(fate, Fate::Begun(_))
}

/// Reports the first job as failed, and with it the rest of its dataset if that is locked.
/// Returns how many jobs that is.
fn give_up(pass: &mut Pass, scope: &Scope, jobs: &[Job<'_>], error: Error) -> usize {
    let same_dataset = jobs.iter().take_while(|job| std::ptr::eq(job.dataset, jobs[0].dataset));
    let count = if error.is_transient() { same_dataset.count() } else { 1 };
    pass.fail(format!("cannot delete {}: {error}", jobs[0].item(scope)));
    let turn = Turn::Error(error);
    for job in &jobs[..count] {
        pass.record(Outcome::Failed, &turn, job.item(scope), Amount::rows(job.rows_left()));
    }
    count
}
