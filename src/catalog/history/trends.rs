//! Stores each target's trend, so that showing it takes no reading of old reports.

use std::collections::HashMap;

use super::RunKind;
use crate::catalog::db::{Db, params};
use crate::catalog::{Catalog, Error, Result, damaged};
use crate::report::{PassKind, Report, RunId, TargetSummary, TargetTrend};

/// A target that has been in none of this many runs is gone, and its trend and last report go too.
pub(super) const RUNS_UNTIL_TARGET_IS_GONE: i64 = 10_000;

impl Catalog {
    /// The trend of every target that has one, by name.
    pub(crate) fn trends(&mut self, kind: RunKind) -> Result<HashMap<String, TargetTrend>> {
        if !self.initialised {
            return Ok(HashMap::new());
        }
        read_trends(&mut self.db, kind)
    }
}

/// Adds a run to the trends of the targets that it finished. Adding it twice changes nothing.
pub(super) fn extend_trends(
    db: &mut Db,
    kind: RunKind,
    run: RunId,
    report: &Report,
    targets: &[String],
) -> Result<()> {
    let mut trends = read_trends(db, kind)?;
    let mut summaries: HashMap<_, _> =
        report.summaries().into_iter().map(|summary| (summary.target.clone(), summary)).collect();
    let mut rows = Vec::new();
    for name in targets {
        // A target in which the run found nothing has no pass. With no amounts, its kind is moot.
        let summary =
            summaries.remove(name).unwrap_or_else(|| TargetSummary::new(name, PassKind::Catalog));
        let mut trend = trends.remove(name).unwrap_or_default();
        match kind {
            RunKind::Sweep => trend.add_sweep(run, report.started_at, &summary),
            RunKind::Plan => trend.add_plan(run, report.started_at, &summary),
        }
        let json = serde_json::to_string(&trend).map_err(Error::failed)?;
        rows.push(params![kind.to_string(), name, run.0, json]);
    }
    let upsert = "INSERT INTO lakesweep_trends AS t VALUES ($1, $2, $3, $4) \
                  ON CONFLICT (kind, name) DO UPDATE SET run = $3, trend = $4 WHERE t.run < $3";
    db.execute_many(upsert, &rows)?;
    let forget = "DELETE FROM lakesweep_trends WHERE kind = $1 AND run < $2";
    db.execute(forget, &params![kind.to_string(), run.0 - RUNS_UNTIL_TARGET_IS_GONE]).map(drop)
}

fn read_trends(db: &mut Db, kind: RunKind) -> Result<HashMap<String, TargetTrend>> {
    let sql = "SELECT name, trend FROM lakesweep_trends WHERE kind = $1";
    let rows = db.rows(sql, &params![kind.to_string()], |row| {
        let trend = serde_json::from_str(&row.get::<String>(1)?);
        Ok((row.get(0)?, trend.map_err(|_| damaged("lakesweep_trends"))?))
    });
    Ok(rows?.into_iter().collect())
}
