//! The plans of `serve --plan-only`. They are kept apart from the sweeps, so a plan takes no run lock,
//! uses up no sweep's turn, and is never what `undo last` or `runs` finds.

use super::targets::{plan_recorder, record_targets};
use super::trends::extend_trends;
use super::{RunKind, RunRecord, parse_report, read_record};
use crate::catalog::db::{Value, params};
use crate::catalog::{Catalog, Error, Result, now};
use crate::config::Config;
use crate::report::{Report, RunId, Status};

/// The history keeps this many plans, and also the last one of each target.
const MAX_PLANS: i64 = 30;
/// A target's last plan is forgotten after this many others. Its config is then no longer in use.
const PLANNED_TARGETS_KEPT: i64 = 500;

impl Catalog {
    /// The newest runs of one kind, newest first. All the counts of a plan are zero.
    pub(crate) fn runs_of(&mut self, kind: RunKind, limit: u64) -> Result<Vec<RunRecord>> {
        match kind {
            RunKind::Sweep => self.runs(limit),
            RunKind::Plan => self.plans("ORDER BY id DESC LIMIT $1", &params![limit]),
        }
    }

    /// The newest run of one kind that did all of its work.
    pub(crate) fn last_success_of(&mut self, kind: RunKind) -> Result<Option<RunRecord>> {
        let newest = "WHERE status = $1 ORDER BY id DESC LIMIT 1";
        match kind {
            RunKind::Sweep => self.last_success(),
            RunKind::Plan => Ok(self.plans(newest, &params![Status::Done.name()])?.pop()),
        }
    }

    pub(crate) fn report_of(&mut self, kind: RunKind, run: RunId) -> Result<Option<Report>> {
        let sql = "SELECT report FROM lakesweep_plans WHERE id = $1";
        match kind {
            RunKind::Sweep => self.report(run),
            RunKind::Plan => parse_report(self.db.scalar(sql, &params![run.0])?, "lakesweep_plans"),
        }
    }

    /// Stores a plan of `targets` that has reached its end, and returns its number.
    pub(crate) fn record_plan(
        &mut self,
        origin: &str,
        config: &Config,
        targets: &[String],
        report: &Report,
    ) -> Result<RunId> {
        let json = serde_json::to_string(report).map_err(Error::failed)?;
        let names = serde_json::json!(targets).to_string();
        let with_status = |name: &String| (name.clone(), report.status_of(name));
        let statuses: Vec<_> = targets.iter().map(with_status).collect();
        let (status, started_at) = (report.status.name(), report.started_at);
        self.write(|db| {
            let next = db.scalar("SELECT coalesce(max(id), 0) + 1 FROM lakesweep_plans", &[])?;
            let (id, finished_at) = (RunId(next.unwrap_or(1)), now(db)?);
            let inserted = db.execute(
                "INSERT INTO lakesweep_plans VALUES ($1, $2, $3, $4, $5, $6, $7) \
                 ON CONFLICT DO NOTHING",
                &params![id.0, origin, status, started_at, finished_at, &names, &json],
            )?;
            if inserted == 0 {
                // Another replica is storing its plan at this moment.
                return Err(Error::NotDue);
            }
            record_targets(db, &plan_recorder(config), id, started_at, &statuses)?;
            extend_trends(db, RunKind::Plan, id, report, targets)?;
            db.execute(
                "DELETE FROM lakesweep_targets WHERE swept_by LIKE 'plan %' AND run < $1",
                &params![id.0 - PLANNED_TARGETS_KEPT],
            )?;
            db.execute(
                "DELETE FROM lakesweep_plans WHERE id <= $1 \
                 AND id NOT IN (SELECT run FROM lakesweep_targets WHERE swept_by LIKE 'plan %')",
                &params![id.0 - MAX_PLANS],
            )?;
            Ok(id)
        })
    }

    /// `filter` is the end of the query: a `WHERE`, an `ORDER BY` or a `LIMIT`.
    fn plans(&mut self, filter: &str, params: &[Value]) -> Result<Vec<RunRecord>> {
        if !self.initialised {
            return Ok(Vec::new());
        }
        let sql = format!(
            "SELECT id, origin, zero, status, started_at, finished_at, zero, zero, zero, zero, \
             targets FROM lakesweep_plans, (SELECT CAST(0 AS BIGINT) AS zero) AS counts {filter}"
        );
        self.db.rows(&sql, params, read_record)
    }
}
