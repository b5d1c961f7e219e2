//! What the catalog says about the service. Reading it is cheap, and touches no dataset's rows.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::schedule::{ScheduleState, ScheduledTarget};
use crate::catalog::leases::LeaseCounts;
use crate::catalog::{self, Catalog, Leadership, RunKind, RunRecord, Space};
use crate::config::Config;
use crate::config::schedule::format_local;
use crate::report::{Amount, Outcome, PassKind, Report, RunId, Status, TargetSummary, TargetTrend};
use crate::time::Timestamp;

/// The statuses with which a run can end.
pub(super) const FINAL_STATUSES: [Status; 4] =
    [Status::Done, Status::Refused, Status::Failed, Status::Interrupted];
const MAX_MESSAGES: usize = 5;

#[derive(Clone, Debug, Serialize)]
pub(crate) struct CatalogOverview {
    /// The catalog's time when this was read.
    pub as_of: Timestamp,
    /// Whether the runs and the schedule here are those of sweeps, or those of plans.
    #[serde(skip)]
    pub kind: RunKind,
    #[serde(skip)]
    pub leadership: Leadership,
    #[serde(flatten)]
    pub schedule: ScheduleStatus,
    /// The newest run that did all of its work.
    pub last_success: Option<RunRecord>,
    /// The newest runs, newest first.
    pub runs: Vec<RunRecord>,
    /// The newest run that reached its end.
    pub last_report: Option<RunSummary>,
    pub leases: LeaseCounts,
    pub space: Option<Space>,
    /// The summaries of each target's latest run, and of the latest finished run.
    #[serde(skip)]
    summaries: BTreeMap<RunId, Arc<RunSummary>>,
    #[serde(skip)]
    trends: Arc<HashMap<String, TargetTrend>>,
}

/// The part of the status that depends on the config.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ScheduleStatus {
    /// The schedule in words.
    #[serde(rename = "schedule")]
    pub description: String,
    /// The name of the time zone in which times are shown.
    #[serde(default)]
    pub timezone: String,
    /// When the first target is due.
    pub next_run: Timestamp,
    #[serde(default)]
    pub targets: Vec<TargetStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct TargetStatus {
    pub name: String,
    pub next_run: Timestamp,
    /// The last run that finished sweeping this target.
    pub last_run: Option<RunId>,
    /// How that run ended for this target.
    pub last_status: Option<Status>,
    /// When a sweep of this target last did all of its work.
    pub last_success: Option<Timestamp>,
    /// What that last run found here, if it found anything.
    #[serde(default)]
    pub summary: Option<TargetSummary>,
    #[serde(default)]
    pub trend: TargetTrend,
}

/// A report without its examples.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct RunSummary {
    pub run: Option<RunId>,
    pub status: Status,
    pub duration_ms: u64,
    pub totals: Vec<ReasonTotal>,
    /// The first few errors and refusals.
    pub messages: Vec<String>,
    #[serde(skip)]
    by_target: BTreeMap<String, TargetSummary>,
}

/// The sum of a target's items that share an outcome and a reason.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct ReasonTotal {
    pub target: String,
    pub pass: PassKind,
    pub outcome: Outcome,
    pub reason: String,
    #[serde(flatten)]
    pub amount: Amount,
}

impl CatalogOverview {
    /// Reads the catalog. The reports and trends that `previous` has are not read again.
    pub(super) fn read(
        catalog: &mut Catalog,
        config: &Config,
        kind: RunKind,
        previous: Option<&Self>,
    ) -> catalog::Result<Self> {
        let leadership = catalog.leadership()?;
        let state = ScheduleState::read(catalog, config, kind, leadership.epoch)?;
        let has_finished =
            |run: &&RunRecord| !matches!(run.status, Status::Running | Status::Interrupted);
        let last_finished = state.runs.iter().find(has_finished).map(|record| record.run);

        let targets_runs =
            state.targets.iter().filter_map(|target| Some(target.last_sweep.as_ref()?.run));
        let mut summaries = BTreeMap::new();
        for run in targets_runs.chain(last_finished).collect::<BTreeSet<_>>() {
            let summary = match previous.and_then(|previous| previous.summaries.get(&run)) {
                Some(known) => Some(known.clone()),
                None => {
                    catalog.report_of(kind, run)?.map(|report| Arc::new(RunSummary::of(&report)))
                }
            };
            summaries.extend(summary.map(|summary| (run, summary)));
        }
        // The trends change only when a run ends.
        let trends = match previous.filter(|previous| previous.runs == state.runs) {
            Some(previous) => previous.trends.clone(),
            None => catalog.trends(kind)?.into(),
        };
        let target_status = |target| TargetStatus::new(target, &summaries, &trends);
        let schedule = ScheduleStatus {
            description: config.schedule.to_string(),
            timezone: config.schedule.time_zone().into(),
            next_run: state.next_run(),
            targets: state.targets.into_iter().map(target_status).collect(),
        };
        let last_report = last_finished.and_then(|run| summaries.get(&run));
        Ok(Self {
            as_of: state.now,
            kind,
            leadership,
            schedule,
            last_success: catalog.last_success_of(kind)?,
            runs: state.runs,
            last_report: last_report.map(|summary| RunSummary::clone(summary)),
            leases: catalog.lease_counts()?,
            space: catalog.space()?,
            summaries,
            trends,
        })
    }

    /// What people call one of these runs.
    pub fn run_word(&self) -> &'static str {
        match self.kind {
            RunKind::Sweep => "run",
            RunKind::Plan => "plan",
        }
    }

    /// The run that is under way, on any replica or in a shell.
    pub fn running(&self) -> Option<&RunRecord> {
        self.runs.first().filter(|run| run.status == Status::Running)
    }

    /// What the last sweep of each target found.
    pub(super) fn latest_totals(&self) -> impl Iterator<Item = &ReasonTotal> {
        self.schedule.targets.iter().flat_map(|target| {
            let totals = self.last_summary(target).into_iter().flat_map(|summary| &summary.totals);
            totals.filter(|total| total.target == target.name)
        })
    }

    /// The first few warnings from the last sweep of each target, as `TARGET: MESSAGE`.
    pub(super) fn latest_warnings(&self) -> Vec<String> {
        let summaries = self.schedule.targets.iter().filter_map(|target| target.summary.as_ref());
        let lines = summaries.flat_map(|summary| {
            let shown = summary.warnings.iter().take(MAX_MESSAGES);
            shown.map(|message| format!("{}: {message}", summary.target))
        });
        lines.collect()
    }

    fn last_summary(&self, target: &TargetStatus) -> Option<&RunSummary> {
        self.summaries.get(&target.last_run?).map(Arc::as_ref)
    }
}

impl ScheduleStatus {
    /// Formats a time in the schedule's time zone.
    pub fn local(&self, time: Timestamp) -> String {
        format_local(time, &self.timezone)
    }
}

impl TargetStatus {
    fn new(
        ScheduledTarget { name, last_sweep, due_at }: ScheduledTarget,
        summaries: &BTreeMap<RunId, Arc<RunSummary>>,
        trends: &HashMap<String, TargetTrend>,
    ) -> Self {
        let last_run = last_sweep.as_ref().map(|last| last.run);
        let summary = last_run.and_then(|run| summaries.get(&run)?.by_target.get(&name));
        Self {
            next_run: due_at,
            last_run,
            last_status: last_sweep.as_ref().map(|last| last.status),
            last_success: last_sweep.and_then(|last| last.succeeded_at),
            summary: summary.cloned(),
            trend: trends.get(&name).cloned().unwrap_or_default(),
            name,
        }
    }

    pub fn needs_attention(&self) -> bool {
        self.last_status.is_some_and(|status| status != Status::Done)
            || self.summary.as_ref().is_some_and(TargetSummary::needs_attention)
    }
}

impl RunSummary {
    pub(super) fn of(report: &Report) -> Self {
        let mut sums = BTreeMap::<_, Amount>::new();
        for pass in &report.passes {
            for finding in &pass.findings {
                let key = (&pass.target, pass.kind, finding.outcome, &finding.reason);
                *sums.entry(key).or_default() += finding.amount;
            }
        }
        let totals = sums.into_iter().map(|((target, pass, outcome, reason), amount)| {
            ReasonTotal { target: target.clone(), pass, outcome, reason: reason.clone(), amount }
        });
        let passes = report.passes.iter();
        let messages = passes.flat_map(|pass| pass.errors.iter().chain(&pass.refusals));
        let by_target = report.summaries().into_iter().map(|of| (of.target.clone(), of));
        Self {
            run: report.run,
            status: report.status,
            duration_ms: report.duration_ms,
            totals: totals.collect(),
            messages: messages.take(MAX_MESSAGES).cloned().collect(),
            by_target: by_target.collect(),
        }
    }
}
