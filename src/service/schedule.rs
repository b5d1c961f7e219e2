//! When each target is next due.
//!
//! That follows only from the config and from what the catalog records, so every replica comes to the
//! same answer, and a new leader keeps the old one's schedule.

use std::time::Duration;

use crate::catalog::{self, Catalog, Epoch, RunKind, RunRecord, TargetRecord};
use crate::config::Config;
use crate::config::schedule::Schedule;
use crate::report::Status;
use crate::sweep::{Control, scheduled_names};
use crate::time::Timestamp;

/// How many of the newest runs are read.
pub(super) const RECENT_RUNS: u64 = 30;

const FIRST_RETRY_DELAY: Duration = Duration::from_secs(15);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(3600);
/// After up to this many interrupted runs in a row, the next one starts at once. More than that
/// suggests a run that crashes its process, so further runs back off.
const IMMEDIATE_RESTARTS: u64 = 3;
/// A run that began more than this far in the future was timed by a wrong clock, and is ignored.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(60);

/// The state of the schedule at one moment.
#[derive(Clone, Debug)]
pub(super) struct ScheduleState {
    pub now: Timestamp,
    /// The newest runs, newest first.
    pub runs: Vec<RunRecord>,
    /// Whether a run is under way that the leader has to wait for.
    pub is_busy: bool,
    pub targets: Vec<ScheduledTarget>,
}

#[derive(Clone, Debug)]
pub(super) struct ScheduledTarget {
    pub name: String,
    pub last_sweep: Option<TargetRecord>,
    /// A time in the past means at once.
    pub due_at: Timestamp,
}

impl ScheduleState {
    /// `epoch` is the latest epoch.
    pub fn read(
        catalog: &mut Catalog,
        config: &Config,
        kind: RunKind,
        epoch: Epoch,
    ) -> catalog::Result<Self> {
        // A run records its targets before it ends. So with the runs read first, a run that is seen
        // as finished is also seen in the targets' records.
        let runs = catalog.runs_of(kind, RECENT_RUNS)?;
        let history = catalog.target_history(kind, config)?;
        let now = catalog.now()?;
        let rules = DueRules { schedule: &config.schedule, runs: &runs, epoch, now };
        let schedule_target = |name: String| {
            let last_sweep = history.last_sweep(&name).cloned();
            ScheduledTarget { due_at: rules.due_at(&name, last_sweep.as_ref()), name, last_sweep }
        };
        let targets = scheduled_names(config, &history).into_iter().map(schedule_target).collect();
        let is_busy = rules.active_run().is_some();
        Ok(Self { now, runs, is_busy, targets })
    }

    /// When the first target is due.
    pub fn next_run(&self) -> Timestamp {
        self.targets.iter().map(|target| target.due_at).min().unwrap_or(self.now)
    }

    pub fn due_targets(&self) -> Vec<String> {
        let due = self.targets.iter().filter(|target| target.due_at <= self.now);
        due.map(|target| target.name.clone()).collect()
    }
}

struct DueRules<'a> {
    schedule: &'a Schedule,
    /// Newest first.
    runs: &'a [RunRecord],
    epoch: Epoch,
    now: Timestamp,
}

impl DueRules<'_> {
    fn due_at(&self, target: &str, last_sweep: Option<&TargetRecord>) -> Timestamp {
        if let Some(run) = self.active_run()
            && !is_from_shell(run)
            && run.targets.iter().any(|name| name == target)
        {
            return self.schedule.next_after(run.started_at);
        }
        let due_at = match last_sweep.filter(|last| self.is_plausible(last.started_at)) {
            None => self.now,
            Some(last) if last.status == Status::Failed => {
                self.retry_at(last.started_at, last.finished_at, last.failures)
            }
            Some(last) => self.schedule.next_after(last.started_at),
        };
        self.restart_at().map_or(due_at, |restart_at| due_at.max(restart_at))
    }

    fn active_run(&self) -> Option<&RunRecord> {
        self.runs.first().filter(|run| self.status_of(run) == Status::Running)
    }

    /// A replaced leader may still hold the run lock, but it can commit nothing. So its run counts as
    /// interrupted.
    fn status_of(&self, run: &RunRecord) -> Status {
        match run.status {
            Status::Running if run.epoch < self.epoch && !is_from_shell(run) => Status::Interrupted,
            status => status,
        }
    }

    /// The earliest time for the next run, if the service's runs keep being interrupted.
    fn restart_at(&self) -> Option<Timestamp> {
        let own_runs = self.runs.iter().filter(|run| !is_from_shell(run));
        let last = own_runs.clone().next().filter(|last| self.is_plausible(last.started_at))?;
        let in_a_row =
            own_runs.take_while(|run| self.status_of(run) == Status::Interrupted).count();
        let failures = (in_a_row as u64).saturating_sub(IMMEDIATE_RESTARTS);
        let ended_at = last.finished_at.unwrap_or(last.started_at);
        (failures > 0).then(|| self.retry_at(last.started_at, ended_at, failures))
    }

    /// When to try again after `failures` in a row. It is never later than the schedule's next time.
    fn retry_at(&self, started_at: Timestamp, ended_at: Timestamp, failures: u64) -> Timestamp {
        let doublings = failures.saturating_sub(1).min(16);
        let delay = (FIRST_RETRY_DELAY * (1 << doublings)).min(MAX_RETRY_DELAY);
        ended_at.plus(delay).min(self.schedule.next_after(started_at))
    }

    fn is_plausible(&self, started_at: Timestamp) -> bool {
        started_at <= self.now.plus(CLOCK_TOLERANCE)
    }
}

/// What the service does and when, for the log.
pub(super) fn describe_work(kind: RunKind, schedule: &Schedule) -> String {
    match kind {
        RunKind::Sweep => format!("sweeping {schedule}"),
        RunKind::Plan => format!("planning {schedule}; with --plan-only, nothing is removed"),
    }
}

fn is_from_shell(run: &RunRecord) -> bool {
    run.origin == Control::default().origin
}

#[cfg(test)]
mod tests;
