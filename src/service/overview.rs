//! What the catalog says of the service. Reading it touches none of the datasets' rows.

use std::collections::BTreeMap;

use serde::Serialize;

use super::due;
use crate::catalog::leases::LeaseCounts;
use crate::catalog::{self, Catalog, Leadership, RunRecord, Space};
use crate::config::schedule::Schedule;
use crate::report::{Amount, Outcome, PassKind, Report, RunId, Status};
use crate::time::Timestamp;

pub(super) const RECENT_RUNS: u64 = 30;
pub(super) const ENDINGS: [Status; 4] =
    [Status::Done, Status::Refused, Status::Failed, Status::Interrupted];
const MAX_MESSAGES: usize = 5;
const _: () = assert!(RECENT_RUNS >= due::RUNS_NEEDED);

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Overview {
    /// The catalog's clock when this was read.
    pub as_of: Timestamp,
    #[serde(skip)]
    pub leadership: Leadership,
    pub schedule: String,
    pub next_run: Timestamp,
    pub last_success: Option<RunRecord>,
    /// Newest first.
    pub runs: Vec<RunRecord>,
    /// The newest run that reached its end.
    pub last_report: Option<Summary>,
    pub leases: LeaseCounts,
    pub space: Option<Space>,
}

/// A report without its places and examples.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Summary {
    pub run: Option<RunId>,
    pub status: Status,
    pub duration_ms: u64,
    pub totals: Vec<Total>,
    /// The first few errors and refusals.
    pub messages: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Total {
    pub pass: PassKind,
    pub outcome: Outcome,
    pub reason: String,
    #[serde(flatten)]
    pub amount: Amount,
}

impl Overview {
    /// `known` saves parsing the same report again.
    pub(super) fn read(
        catalog: &mut Catalog,
        schedule: &Schedule,
        known: Option<&Summary>,
    ) -> Result<Self, catalog::Error> {
        let (leadership, runs) = (catalog.leadership()?, catalog.runs(RECENT_RUNS)?);
        let now = catalog.now()?;
        let complete =
            runs.iter().find(|run| !matches!(run.status, Status::Running | Status::Interrupted));
        let last_report = match (complete, known) {
            (Some(record), Some(known)) if known.run == Some(record.run) => Some(known.clone()),
            (Some(record), _) => catalog.report(record.run)?.as_ref().map(Summary::of),
            (None, _) => None,
        };
        Ok(Self {
            as_of: now,
            schedule: schedule.to_string(),
            next_run: due::next_run(&runs, schedule, leadership.epoch, now),
            last_success: catalog.last_success()?,
            leases: catalog.lease_counts()?,
            space: catalog.space()?,
            leadership,
            runs,
            last_report,
        })
    }

    pub fn running(&self) -> Option<&RunRecord> {
        self.runs.first().filter(|run| run.status == Status::Running)
    }
}

impl Summary {
    pub(super) fn of(report: &Report) -> Self {
        let mut sums = BTreeMap::<_, Amount>::new();
        for pass in &report.passes {
            for found in &pass.findings {
                *sums.entry((pass.kind, found.outcome, &found.reason)).or_default() += found.amount;
            }
        }
        let totals = sums.into_iter().map(|((pass, outcome, reason), amount)| Total {
            pass,
            outcome,
            reason: reason.clone(),
            amount,
        });
        let messages =
            report.passes.iter().flat_map(|pass| pass.errors.iter().chain(&pass.refusals));
        Self {
            run: report.run,
            status: report.status,
            duration_ms: report.duration_ms,
            totals: totals.collect(),
            messages: messages.take(MAX_MESSAGES).cloned().collect(),
        }
    }
}
