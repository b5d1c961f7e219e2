//! The history of runs: a record and a report for each, and a list of what it did. Its size is bounded.

mod plans;
mod recording;
mod targets;
mod trends;

use serde::Serialize;
pub(crate) use targets::{ConfigUse, TargetHistory, TargetRecord};

use super::db::{Db, Row, Value, params};
use super::{Catalog, Epoch, Result, damaged};
use crate::report::{Action, Amount, Outcome, Report, RunId, Status};
use crate::time::Timestamp;

/// The history lists this many actions of one run, and only counts the rest.
pub(crate) const MAX_ACTIONS_OF_A_RUN: u64 = 10_000;

/// A run that is under way, or was killed, still has some of its counts in `lakesweep_progress`.
const SELECT_RUNS: &str = "SELECT id, origin, epoch, status, started_at, finished_at, \
    CAST(rows_deleted + coalesce(more_rows, 0) AS BIGINT), files_moved, files_purged, \
    CAST(actions + coalesce(more_actions, 0) AS BIGINT), targets FROM lakesweep_runs LEFT JOIN \
    (SELECT run, sum(rows_deleted) AS more_rows, sum(actions) AS more_actions \
     FROM lakesweep_progress GROUP BY run) AS progress ON run = id";

/// What the history records about one run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct RunRecord {
    /// The run's number.
    pub run: RunId,
    /// The replica that ran it, or `shell`.
    pub origin: String,
    /// The leader's epoch when the run began.
    pub epoch: Epoch,
    /// Whether it is under way, and otherwise how it ended.
    pub status: Status,
    /// When it began.
    pub started_at: Timestamp,
    /// When it ended, unless it is under way or was killed.
    pub finished_at: Option<Timestamp>,
    /// How many rows it deleted.
    pub rows_deleted: u64,
    /// How many files it quarantined or recovered.
    pub files_moved: u64,
    /// How many files it deleted from the quarantine for good.
    pub files_purged: u64,
    /// How many actions it took, of which the history may list only the first.
    pub actions: u64,
    /// The names of the targets that it was for. Runs of version 0.1 have none.
    pub targets: Vec<String>,
}

/// The catalog keeps one history for each of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum RunKind {
    Sweep,
    /// A run of `serve --plan-only`.
    Plan,
}

/// The condition on which a run begins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Due {
    /// Unconditionally, because somebody asked for the run.
    #[default]
    Now,
    /// Only if this is still the newest run. Otherwise another replica has done the scheduled work.
    After(Option<RunId>),
}

impl Catalog {
    /// The newest runs, newest first.
    pub fn runs(&mut self, limit: u64) -> Result<Vec<RunRecord>> {
        self.records("ORDER BY id DESC LIMIT $1", &params![limit])
    }

    /// One run, if the history still has it.
    pub fn run(&mut self, run: RunId) -> Result<Option<RunRecord>> {
        Ok(self.records("WHERE id = $1", &params![run.0])?.pop())
    }

    /// The newest run that did all of its work.
    pub fn last_success(&mut self) -> Result<Option<RunRecord>> {
        let newest = "WHERE status = $1 ORDER BY id DESC LIMIT 1";
        Ok(self.records(newest, &params![Status::Done.name()])?.pop())
    }

    /// Like [`select_runs`], but a run whose process has died is shown as interrupted.
    fn records(&mut self, filter: &str, params: &[Value]) -> Result<Vec<RunRecord>> {
        if !self.initialised {
            return Ok(Vec::new());
        }
        let records = select_runs(&mut self.db, filter, params)?;
        let running = records.iter().find(|record| record.status == Status::Running);
        let Some(run) = running.map(|record| record.run) else { return Ok(records) };
        if self.db.is_run_locked(run)? {
            return Ok(records);
        }
        // The run may have ended normally since it was read, so read it again.
        let mut records = select_runs(&mut self.db, filter, params)?;
        for record in &mut records {
            if record.run == run && record.status == Status::Running {
                record.status = Status::Interrupted;
            }
        }
        Ok(records)
    }

    /// The report of a run that reached its end.
    pub fn report(&mut self, run: RunId) -> Result<Option<Report>> {
        let sql = "SELECT report FROM lakesweep_reports WHERE run = $1";
        parse_report(self.db.scalar(sql, &params![run.0])?, "lakesweep_reports")
    }

    /// What a run did, as far as the history lists it.
    pub fn actions(&mut self, run: RunId) -> Result<Vec<Action>> {
        let sql = "SELECT outcome, place, item, reason, why, count, bytes FROM lakesweep_actions \
                   WHERE run = $1 ORDER BY position";
        self.db.rows(sql, &params![run.0], |row| {
            let outcome = Outcome::named(&row.get::<String>(0)?);
            Ok(Action {
                outcome: outcome.ok_or_else(|| damaged("lakesweep_actions"))?,
                place: row.get(1)?,
                item: row.get(2)?,
                reason: row.get(3)?,
                why: row.get(4)?,
                amount: Amount { count: row.get(5)?, bytes: row.get(6)? },
            })
        })
    }

    /// The folders in which the runs of the history quarantined files.
    pub(crate) fn quarantine_places(&mut self) -> Result<Vec<String>> {
        if !self.initialised {
            return Ok(Vec::new());
        }
        let sql = "SELECT DISTINCT place FROM lakesweep_actions WHERE outcome = $1";
        self.db.rows(sql, &params![Outcome::Quarantined.name()], |row| row.get(0))
    }

    /// Adds to the list of what this connection's run did.
    pub(crate) fn log_actions(&mut self, actions: &[Action]) -> Result<()> {
        match self.run {
            Some(run) if !actions.is_empty() => self.write(|db| log(db, run, actions).map(drop)),
            _ => Ok(()),
        }
    }
}

/// `filter` is the end of the query: a `WHERE`, an `ORDER BY` or a `LIMIT`.
fn select_runs(db: &mut Db, filter: &str, params: &[Value]) -> Result<Vec<RunRecord>> {
    db.rows(&format!("{SELECT_RUNS} {filter}"), params, read_record)
}

fn parse_report(json: Option<String>, table: &'static str) -> Result<Option<Report>> {
    json.map(|json| serde_json::from_str(&json).map_err(|_| damaged(table))).transpose()
}

fn read_record(row: Row<'_>) -> Result<RunRecord> {
    Ok(RunRecord {
        run: RunId(row.get(0)?),
        origin: row.get(1)?,
        epoch: Epoch(row.get(2)?),
        status: Status::named(&row.get::<String>(3)?).ok_or_else(|| damaged("lakesweep_runs"))?,
        started_at: row.get(4)?,
        finished_at: row.get(5)?,
        rows_deleted: row.get(6)?,
        files_moved: row.get(7)?,
        files_purged: row.get(8)?,
        actions: row.get(9)?,
        targets: match row.get::<Option<String>>(10)? {
            Some(json) => serde_json::from_str(&json).map_err(|_| damaged("lakesweep_runs"))?,
            None => Vec::new(),
        },
    })
}

/// Adds actions to a run's list and to its counts. Returns how many actions the run has now.
pub(crate) fn log(db: &mut Db, run: RunId, actions: &[Action]) -> Result<u64> {
    let sum = |outcome| -> u64 {
        let matching = actions.iter().filter(|action| action.outcome == outcome);
        matching.map(|action| action.amount.count).sum()
    };
    let count = actions.len() as u64;
    let moved = sum(Outcome::Quarantined) + sum(Outcome::Recovered);
    let total: Option<u64> = db.scalar(
        "UPDATE lakesweep_runs SET actions = actions + $2, rows_deleted = rows_deleted + $3, \
         files_moved = files_moved + $4, files_purged = files_purged + $5 \
         WHERE id = $1 RETURNING actions",
        &params![run.0, count, sum(Outcome::Deleted), moved, sum(Outcome::Purged)],
    )?;
    let first = next_action_position(db, run)?;
    list_actions(db, run, first, actions)?;
    total.ok_or_else(|| damaged("lakesweep_runs"))
}

/// The position in a run's list of actions that follows all those in use.
pub(super) fn next_action_position(db: &mut Db, run: RunId) -> Result<u64> {
    let sql = "SELECT coalesce(max(position) + 1, 0) FROM lakesweep_actions WHERE run = $1";
    Ok(db.scalar(sql, &params![run.0])?.unwrap_or(0))
}

/// Lists actions from the position `first` on, as far as the list has room.
pub(super) fn list_actions(db: &mut Db, run: RunId, first: u64, actions: &[Action]) -> Result<()> {
    // PostgreSQL's text cannot hold a NUL.
    let storable = |text: &str| text.replace('\0', "\\0");
    let rows = (first..MAX_ACTIONS_OF_A_RUN).zip(actions).map(|(position, action)| {
        params![
            run.0,
            position,
            action.outcome.name(),
            storable(&action.place),
            storable(&action.item),
            &action.reason,
            storable(&action.why),
            action.amount.count,
            action.amount.bytes,
        ]
    });
    db.insert("INSERT INTO lakesweep_actions VALUES {rows}", &rows.collect::<Vec<_>>())
}
