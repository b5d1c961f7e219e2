//! The status of the service in words, for the page, systemd and the `status` command.

use std::fmt;

use indicatif::HumanCount;

use super::overview::{CatalogOverview, TargetStatus};
use super::status::{ReplicaStatus, Role, RunProgress, ServiceStatus};
use crate::catalog::RunKind;
use crate::report::{PassKind, Plain, TargetSummary};
use crate::time::{Timestamp, brief};

impl ReplicaStatus {
    pub fn role_name(&self) -> &'static str {
        match self.role.unwrap_or(Role::Standby) {
            Role::Leader => "leader",
            Role::Standby => "standby",
            Role::PlanOnly => "plan only",
        }
    }
}

impl ServiceStatus {
    /// The main facts in words, each with its label.
    pub fn facts(&self) -> Vec<(&'static str, String)> {
        let CatalogOverview { schedule, leases, last_success, .. } = &*self.overview;
        let run_word = self.overview.run_word();
        let mut facts = vec![match self.overview.kind {
            RunKind::Sweep => ("Leader", self.describe_leader()),
            RunKind::Plan => ("Plan only", self.describe_plan_only()),
        }];
        match &self.replica.replicas[..] {
            [] => {}
            [_leader] => facts.push(("Standbys", "none".into())),
            [_leader, standbys @ ..] => facts.push(("Standbys", standbys.join(", "))),
        }
        facts.extend(self.describe_current_run().map(|run| ("Running", run)));
        let next_run = self.describe_due_time(schedule.next_run);
        facts.push(("Next run", format!("{next_run}; {}", schedule.description)));
        let last_success = last_success.as_ref().map_or("none".into(), |record| {
            format!("{run_word} {}, {}", record.run, self.describe_time(record.started_at))
        });
        facts.push(("Last success", last_success));
        let (holders, files, stuck) = (leases.holders, leases.files, leases.stuck);
        facts.push((
            "Leases",
            format!("holders: {holders}, leased files: {files}, stuck files: {stuck}"),
        ));
        facts
    }

    /// For each target: what its last sweep found, how that ended, and when it is next due.
    pub fn target_rows(&self) -> impl Iterator<Item = (TargetSummary, [String; 2])> {
        self.overview.schedule.targets.iter().map(|target| {
            // With no amounts to show, the kind makes no difference.
            let nothing = || TargetSummary::new(&target.name, PassKind::Flink);
            let next_run = target.describe_next_run(self.overview.as_of);
            (
                target.summary.clone().unwrap_or_else(nothing),
                [self.describe_last_run(target), next_run],
            )
        })
    }

    /// Such as `run 7, done`.
    pub(super) fn describe_last_run(&self, target: &TargetStatus) -> String {
        match target.last_run.zip(target.last_status) {
            Some((run, status)) => format!("{} {run}, {}", self.overview.run_word(), status.name()),
            None => "none".into(),
        }
    }

    /// The line for `systemctl status`.
    pub(super) fn one_line(&self) -> String {
        let ReplicaStatus { role, leader, activity, problems, .. } = &self.replica;
        let schedule = &self.overview.schedule;
        let mut line = match (role, activity, leader) {
            (Some(Role::Leader), Some(progress), _) => format!("Leader; {progress}"),
            (Some(Role::Leader), None, _) => {
                format!("Leader; next run {}", schedule.local(schedule.next_run))
            }
            (Some(Role::PlanOnly), Some(progress), _) => format!("Plan only; {progress}"),
            (Some(Role::PlanOnly), None, _) => {
                format!("Plan only; next plan {}", schedule.local(schedule.next_run))
            }
            (_, _, Some(leader)) => format!("Standby; the leader is {leader}"),
            (_, _, None) => "Standby".into(),
        };
        if let Some(problem) = problems.first() {
            line += &format!("; {}", problem.message);
        }
        Plain(&line).to_string()
    }

    fn describe_leader(&self) -> String {
        let recorded = &self.overview.leadership;
        match (&self.replica.leader, &recorded.leader, recorded.since) {
            (Some(leader), Some(last), Some(since)) if leader == last => {
                format!("{leader}, for {} (epoch {})", span(since, self.overview.as_of), self.epoch)
            }
            (Some(leader), ..) => leader.clone(),
            (None, Some(last), _) => format!("none is known; the last leader was {last}"),
            (None, None, _) => "none; no service has swept this catalog yet".into(),
        }
    }

    fn describe_plan_only(&self) -> String {
        let mut text =
            String::from("this replica reports what a sweep would do, and removes nothing");
        if let Some(leader) = &self.overview.leadership.leader {
            text +=
                &format!("; if the service {leader} is still running, it does sweep this catalog");
        }
        text
    }

    fn describe_current_run(&self) -> Option<String> {
        // The catalog learns of a plan only when it has ended.
        if self.overview.kind == RunKind::Plan {
            return Some(format!("a plan: {}", self.replica.activity.as_ref()?));
        }
        let record = self.overview.running()?;
        let elapsed = span(record.started_at, self.overview.as_of);
        let mut text = format!("run {} on {}, for {elapsed}", record.run, record.origin);
        if let Some(progress) = &self.replica.activity {
            text += &format!(": {progress}");
        }
        Some(text)
    }

    fn describe_due_time(&self, time: Timestamp) -> String {
        if time <= self.overview.as_of { "due now".into() } else { self.describe_time(time) }
    }

    /// Such as `Sat 2026-10-24 03:00:00 CEST (in 3h 5m)`.
    fn describe_time(&self, time: Timestamp) -> String {
        let (now, local) = (self.overview.as_of, self.overview.schedule.local(time));
        if time > now {
            format!("{local} (in {})", span(now, time))
        } else {
            format!("{local} ({} ago)", span(time, now))
        }
    }
}

impl TargetStatus {
    pub(super) fn describe_next_run(&self, now: Timestamp) -> String {
        match self.next_run > now {
            true => format!("next in {}", span(now, self.next_run)),
            false => "due now".into(),
        }
    }
}

/// The time from `start` to `end`, in words.
pub(super) fn span(start: Timestamp, end: Timestamp) -> String {
    let length = end.since(start);
    if length.as_secs() == 0 { "under 1s".into() } else { brief(length) }
}

impl fmt::Display for RunProgress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.done, self.total) {
            (0, None) => f.write_str(&self.stage),
            (done, None) => write!(f, "{} ({})", self.stage, HumanCount(done)),
            (done, Some(total)) => {
                write!(f, "{} ({} of {})", self.stage, HumanCount(done), HumanCount(total))
            }
        }
    }
}
