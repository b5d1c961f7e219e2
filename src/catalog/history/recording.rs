//! Records the start and the end of a run, and drops the oldest runs from the history.

use super::targets::{SERVICE, targets_finished_by};
use super::trends::{RUNS_UNTIL_TARGET_IS_GONE, extend_trends};
use super::{Due, RunKind, RunRecord, select_runs};
use crate::catalog::db::{Db, params};
use crate::catalog::{Catalog, Epoch, Error, Result, damaged, now};
use crate::report::{Outcome, PassKind, Report, RunId, Status};
use crate::time::Timestamp;

/// The history keeps this many runs, and also the newest one that succeeded.
const MAX_RUNS: i64 = 500;
/// The history keeps the actions of this many runs, counting only runs that had any.
const MAX_RUNS_WITH_ACTIONS: i64 = 20;

impl Catalog {
    /// Takes the run lock and records a new run. Returns the run's number and its start time.
    pub(crate) fn begin_run(&mut self, origin: &str, due: Due) -> Result<(RunId, Timestamp)> {
        let own_epoch = self.epoch;
        let begun = self.move_fence(|db| {
            let last_run = db.scalar("SELECT last_run FROM lakesweep_state", &[])?;
            let last_run: i64 = last_run.ok_or_else(|| damaged("lakesweep_state"))?;
            let previous = select_runs(db, "WHERE id = $1", &params![last_run])?.pop();
            if let Due::After(expected) = due
                && expected != previous.as_ref().map(|record| record.run)
            {
                return Err(Error::NotDue);
            }
            if let Some(unfinished) = previous.filter(|record| record.status == Status::Running) {
                take_over_from(db, unfinished, own_epoch)?;
            }
            let run = RunId(last_run + 1);
            let started_at = insert_run(db, run, origin)?;
            add_progress_to_runs(db)?;
            forget_old_runs(db, run)?;
            db.acquire_run_lock(run)?;
            Ok((run, started_at))
        });
        match begun {
            Ok((run, _)) => self.run = Some(run),
            // The commit may have failed after the lock was taken.
            Err(_) => self.db.release_run_lock(),
        }
        begun
    }

    /// Stores the status and the report of this connection's run, unless the run has been fenced.
    pub(crate) fn end_run(&mut self, report: &Report) -> Result<()> {
        let Some(run) = self.run else { return Ok(()) };
        let json = serde_json::to_string(report).map_err(Error::failed)?;
        let count_files = |outcome| -> u64 {
            let passes = report.passes.iter().filter(|pass| pass.kind != PassKind::Catalog);
            passes.map(|pass| pass.total(outcome).count).sum()
        };
        let moved = count_files(Outcome::Quarantined) + count_files(Outcome::Recovered);
        let purged = count_files(Outcome::Purged);
        self.write(|db| {
            let finished_at = now(db)?;
            add_progress_to_runs(db)?;
            db.execute(
                "UPDATE lakesweep_runs SET status = $2, finished_at = $3, files_moved = $4, \
                 files_purged = $5 WHERE id = $1",
                &params![run.0, report.status.name(), finished_at, moved, purged],
            )?;
            let finished = targets_finished_by(db, run)?;
            extend_trends(db, RunKind::Sweep, run, report, &finished)?;
            // The report is there already if this is a retry of a commit whose answer was lost.
            let sql = "INSERT INTO lakesweep_reports VALUES ($1, $2) ON CONFLICT DO NOTHING";
            db.execute(sql, &params![run.0, json]).map(drop)
        })
    }

    /// Releases the run lock. The connection then belongs to no run.
    pub(crate) fn release_run(&mut self) {
        self.run = None;
        self.db.release_run_lock();
    }
}

/// Marks a run that has not ended as interrupted. That is refused while the run is alive, except to
/// a leader that was elected after it began.
fn take_over_from(db: &mut Db, unfinished: RunRecord, own_epoch: Option<Epoch>) -> Result<()> {
    let RunRecord { run, origin, epoch, .. } = unfinished;
    let is_newer_leader = own_epoch.is_some_and(|own_epoch| own_epoch > epoch);
    if !is_newer_leader && db.is_run_locked(run)? {
        return Err(Error::RunInProgress { run, origin });
    }
    let sql = "UPDATE lakesweep_runs SET status = $2 WHERE id = $1";
    db.execute(sql, &params![run.0, Status::Interrupted.name()]).map(drop)
}

/// Makes `run` the latest run, which fences all earlier ones. Returns its start time.
fn insert_run(db: &mut Db, run: RunId, origin: &str) -> Result<Timestamp> {
    let started_at = now(db)?;
    db.execute("UPDATE lakesweep_state SET last_run = $1", &params![run.0])?;
    db.execute(
        "INSERT INTO lakesweep_runs (id, origin, status, started_at, epoch) \
         SELECT last_run, $1, $2, $3, epoch FROM lakesweep_state",
        &params![origin, Status::Running.name(), started_at],
    )?;
    Ok(started_at)
}

/// Moves the counts of the connections that deleted rows into their runs' records.
fn add_progress_to_runs(db: &mut Db) -> Result<()> {
    db.script(
        "UPDATE lakesweep_runs SET \
         rows_deleted = rows_deleted + (SELECT sum(rows_deleted) FROM lakesweep_progress WHERE run = id), \
         actions = actions + (SELECT sum(actions) FROM lakesweep_progress WHERE run = id) \
         WHERE id IN (SELECT run FROM lakesweep_progress); \
         DELETE FROM lakesweep_progress",
    )
}

fn forget_old_runs(db: &mut Db, newest: RunId) -> Result<()> {
    let last_run_to_forget = newest.0 - MAX_RUNS;
    db.execute(
        "DELETE FROM lakesweep_runs WHERE id <= $1 \
         AND id <> (SELECT coalesce(max(id), 0) FROM lakesweep_runs WHERE status = $2)",
        &params![last_run_to_forget, Status::Done.name()],
    )?;
    // The service shows each target's last report, however often other targets have been retried since.
    db.execute(
        "DELETE FROM lakesweep_reports WHERE run <= $1 \
         AND run NOT IN (SELECT run FROM lakesweep_targets WHERE swept_by = $2 AND run > $3)",
        &params![last_run_to_forget, SERVICE, newest.0 - RUNS_UNTIL_TARGET_IS_GONE],
    )?;

    // The new run has no actions yet, so one place is left for it.
    let sql = "SELECT id FROM lakesweep_runs WHERE actions > 0 ORDER BY id DESC LIMIT 1 OFFSET $1";
    let last_run_to_unlist = db.scalar(sql, &params![MAX_RUNS_WITH_ACTIONS - 1])?.unwrap_or(0);
    let sql = "DELETE FROM lakesweep_actions WHERE run <= $1";
    db.execute(sql, &params![last_run_to_forget.max(last_run_to_unlist)]).map(drop)
}
