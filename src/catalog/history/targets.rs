//! When each target was last swept, and under which config.

use std::collections::HashMap;
use std::path::Path;

use super::RunKind;
use crate::catalog::db::{Db, Row, params};
use crate::catalog::{Catalog, Result, damaged, now};
use crate::config::Config;
use crate::report::{RunId, Status};
use crate::time::Timestamp;

/// The `swept_by` of the service's own sweeps. They count for its schedule whichever replica made them,
/// and even after the config has changed.
pub(super) const SERVICE: &str = "service";
/// The name of the row that stands for all targets in the history of version 0.1.
const ALL_TARGETS: &str = "";
/// Sweeps from a shell are forgotten after this many runs, since each config adds rows of its own.
const SHELL_SWEEPS_KEPT: i64 = 10_000;

/// The last finished sweep of one target.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct TargetRecord {
    pub run: RunId,
    /// `Done`, `Refused` or `Failed`.
    pub status: Status,
    /// When its run began.
    pub started_at: Timestamp,
    pub finished_at: Timestamp,
    /// How many sweeps in a row have failed.
    pub failures: u64,
    /// When a sweep of this target last did all of its work.
    pub succeeded_at: Option<Timestamp>,
}

/// The sweeps that count for the schedule of a service with one particular config.
#[derive(Default)]
pub(crate) struct TargetHistory(HashMap<String, TargetRecord>);

impl TargetHistory {
    pub fn last_sweep(&self, target: &str) -> Option<&TargetRecord> {
        self.0.get(target).or_else(|| self.0.get(ALL_TARGETS))
    }

    /// The names of the targets that `run` or a later run has swept.
    pub fn swept_since(&self, run: RunId) -> impl Iterator<Item = &String> {
        self.0.iter().filter(move |(_, record)| record.run >= run).map(|(name, _)| name)
    }
}

/// What a catalog records about having been swept under a config file.
pub(crate) enum ConfigUse {
    Never,
    /// The path of the file that was used most recently.
    File(String),
    /// Version 0.1 has swept the catalog, and did not record whether it had a file.
    Unknown,
}

impl Catalog {
    /// Reads the service's own sweeps, and those from a shell with the same settings as `config`.
    /// Of plans it reads only those with the same settings, so a changed config is planned at once.
    pub(crate) fn target_history(
        &mut self,
        kind: RunKind,
        config: &Config,
    ) -> Result<TargetHistory> {
        if !self.initialised {
            return Ok(TargetHistory::default());
        }
        let sql = "SELECT run, status, started_at, finished_at, failures, succeeded_at, name \
                   FROM lakesweep_targets WHERE swept_by IN ($1, $2) ORDER BY run";
        let mut latest = HashMap::<String, TargetRecord>::new();
        let recorders = match kind {
            RunKind::Sweep => params![SERVICE, config.fingerprint()],
            RunKind::Plan => params![plan_recorder(config), plan_recorder(config)],
        };
        self.db.each(sql, &recorders, |row| {
            let (mut record, name) = (target_record(row)?, row.get::<String>(6)?);
            let earlier = latest.get(&name).or_else(|| latest.get(ALL_TARGETS));
            record.succeeded_at = record.succeeded_at.max(earlier.and_then(|e| e.succeeded_at));
            latest.insert(name, record);
            Ok(())
        })?;
        Ok(TargetHistory(latest))
    }

    /// Records which targets a run is for, and that it uses this config's file.
    pub(crate) fn record_run_targets(
        &mut self,
        run: RunId,
        config: &Config,
        targets: &[String],
    ) -> Result<()> {
        let names = serde_json::json!(targets).to_string();
        let remember_file = "INSERT INTO lakesweep_config_file VALUES (1, $1) \
                             ON CONFLICT (only_row) DO UPDATE SET path = $1";
        self.write_unsynced(|db| {
            db.execute(
                "UPDATE lakesweep_runs SET targets = $2 WHERE id = $1",
                &params![run.0, &names],
            )?;
            if let Some(path) = config.file().map(Path::to_string_lossy) {
                db.execute(remember_file, &params![&*path])?;
            }
            Ok(())
        })
    }

    /// Records how a run ended for each target that it finished.
    pub(crate) fn record_swept_targets(
        &mut self,
        run: RunId,
        config: &Config,
        started_at: Timestamp,
        targets: &[(String, Status)],
    ) -> Result<()> {
        let swept_by = if self.is_leader() { SERVICE } else { config.fingerprint() };
        let forget = "DELETE FROM lakesweep_targets \
                      WHERE swept_by <> $1 AND swept_by NOT LIKE 'plan %' AND run < $2";
        self.write_unsynced(|db| {
            record_targets(db, swept_by, run, started_at, targets)?;
            db.execute(forget, &params![SERVICE, run.0 - SHELL_SWEEPS_KEPT]).map(drop)
        })
    }

    pub(crate) fn config_use(&mut self) -> Result<ConfigUse> {
        if !self.initialised {
            return Ok(ConfigUse::Never);
        }
        Ok(match self.db.scalar("SELECT path FROM lakesweep_config_file", &[])? {
            None => ConfigUse::Never,
            Some(Some(path)) => ConfigUse::File(path),
            Some(None) => ConfigUse::Unknown,
        })
    }
}

/// The `swept_by` of the plans that were made under this config.
pub(super) fn plan_recorder(config: &Config) -> String {
    format!("plan {}", config.fingerprint())
}

/// Makes `run` the last run of each of these targets.
pub(super) fn record_targets(
    db: &mut Db,
    swept_by: &str,
    run: RunId,
    started_at: Timestamp,
    targets: &[(String, Status)],
) -> Result<()> {
    // `$7` is 1 after a failure and otherwise 0, so a success resets the count of failures.
    let upsert = "INSERT INTO lakesweep_targets AS t VALUES ($1, $2, $3, $4, $5, $6, $7, $8) \
        ON CONFLICT (swept_by, name) DO UPDATE SET run = $3, status = $4, started_at = $5, \
        finished_at = $6, failures = (t.failures + 1) * $7, \
        succeeded_at = coalesce($8, t.succeeded_at)";
    let now = now(db)?;
    let row = |(name, status): &(String, Status)| {
        let has_failed = *status == Status::Failed;
        let succeeded_at = (*status == Status::Done).then_some(now);
        params![name, swept_by, run.0, status.name(), started_at, now, has_failed, succeeded_at]
    };
    db.execute_many(upsert, &targets.iter().map(row).collect::<Vec<_>>()).map(drop)
}

/// The names of the targets whose last sweep is `run`.
pub(super) fn targets_finished_by(db: &mut Db, run: RunId) -> Result<Vec<String>> {
    let sql = "SELECT name FROM lakesweep_targets WHERE run = $1 AND swept_by NOT LIKE 'plan %'";
    db.rows(sql, &params![run.0], |row| row.get(0))
}

fn target_record(row: Row<'_>) -> Result<TargetRecord> {
    let status = Status::named(&row.get::<String>(1)?);
    Ok(TargetRecord {
        run: RunId(row.get(0)?),
        status: status.ok_or_else(|| damaged("lakesweep_targets"))?,
        started_at: row.get(2)?,
        finished_at: row.get(3)?,
        failures: row.get(4)?,
        succeeded_at: row.get(5)?,
    })
}
