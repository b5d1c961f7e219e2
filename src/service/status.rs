//! The status: one value behind `/status`, the page, the metrics, systemd's status line and `status`.

use std::fmt;
use std::sync::Arc;

use indicatif::HumanCount;
use serde::{Deserialize, Serialize, Serializer};

use super::overview::Overview;
use crate::catalog::RunRecord;
use crate::config::schedule::Schedule;
use crate::report::Plain;
use crate::time::{Timestamp, brief};

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Status {
    #[serde(flatten)]
    pub live: Live,
    pub epoch: i64,
    #[serde(flatten, serialize_with = "shared")]
    pub overview: Arc<Overview>,
}

fn shared<S: Serializer>(overview: &Arc<Overview>, output: S) -> Result<S::Ok, S::Error> {
    overview.as_ref().serialize(output)
}

/// What the catalog cannot tell.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Live {
    /// The replica that answers, if one does.
    pub replica: Option<String>,
    pub role: Option<Role>,
    pub leader: Option<String>,
    /// The election's queue.
    pub replicas: Vec<String>,
    pub catalog_id: String,
    /// The run that this replica is making.
    pub activity: Option<Activity>,
    pub problems: Vec<Problem>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Role {
    Leader,
    Standby,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Activity {
    pub stage: String,
    pub done: u64,
    pub total: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Problem {
    pub source: Source,
    pub message: String,
}

/// The part of the service that has a problem.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Source {
    /// Some work has made no progress for too long.
    Watchdog,
    Catalog,
    Etcd,
    /// It should lead, and cannot.
    Leadership,
    /// A run cannot begin.
    Sweep,
    /// The config on disk is not the one in use.
    Reload,
}

impl Source {
    pub const ALL: [(Self, &str); 6] = [
        (Self::Watchdog, "watchdog"),
        (Self::Catalog, "catalog"),
        (Self::Etcd, "etcd"),
        (Self::Leadership, "leadership"),
        (Self::Sweep, "sweep"),
        (Self::Reload, "reload"),
    ];
}

impl Status {
    pub(super) fn new(live: Live, overview: Arc<Overview>) -> Self {
        let catalog_id = overview.leadership.catalog_id.clone();
        Self { live: Live { catalog_id, ..live }, epoch: overview.leadership.epoch.0, overview }
    }

    /// The headline facts in words, each under its label.
    pub fn facts(&self, schedule: &Schedule) -> Vec<(&'static str, String)> {
        let Overview { as_of, leadership, leases, .. } = &*self.overview;
        let when = |time| format!("{} ({})", schedule.local(time), relative(time, *as_of));
        let run = |run: &RunRecord| format!("run {}, {}", run.run, when(run.started_at));
        let leader = match (&self.live.leader, &leadership.leader, leadership.since) {
            (Some(leader), Some(last), Some(since)) if leader == last => {
                format!("{leader}, for {} (epoch {})", age(since, *as_of), self.epoch)
            }
            (Some(leader), ..) => leader.clone(),
            (None, Some(last), _) => format!("none found; the last was {last}"),
            (None, None, _) => "none; `lakesweep serve` has not led this catalog yet".into(),
        };
        let mut facts = vec![("Leader", leader)];
        if let [_, waiting @ ..] = &self.live.replicas[..] {
            facts.push((
                "Standbys",
                if waiting.is_empty() { "none".into() } else { waiting.join(", ") },
            ));
        }
        if let Some(running) = self.overview.running() {
            let stage =
                self.live.activity.as_ref().map_or(String::new(), |doing| format!(": {doing}"));
            let (run, age) = (running.run, age(running.started_at, *as_of));
            facts.push(("Running", format!("run {run} on {}, for {age}{stage}", running.origin)));
        }
        let next = match self.overview.next_run {
            next if next <= *as_of => "due now".into(),
            next => when(next),
        };
        facts.push(("Next run", format!("{next}; {schedule}")));
        facts
            .push(("Last success", self.overview.last_success.as_ref().map_or("none".into(), run)));
        let (holders, files, stuck) = (leases.holders, leases.files, leases.stuck);
        facts.push(("Leases", format!("holders {holders}, files {files}, stuck {stuck}")));
        facts
    }

    /// One line, for `systemctl status`.
    pub(super) fn line(&self, schedule: &Schedule) -> String {
        let Live { role, leader, activity, problems, .. } = &self.live;
        let state = match (role, activity, leader) {
            (Some(Role::Leader), Some(activity), _) => format!("Leader; {activity}"),
            (Some(Role::Leader), None, _) => {
                format!("Leader; next run {}", schedule.local(self.overview.next_run))
            }
            (_, _, Some(leader)) => format!("Standby; {leader} leads"),
            (_, _, None) => "Standby".into(),
        };
        let problem =
            problems.first().map_or(String::new(), |first| format!("; {}", first.message));
        Plain(&(state + &problem)).to_string()
    }
}

fn age(then: Timestamp, now: Timestamp) -> String {
    match now.since(then) {
        age if age.as_secs() == 0 => "under 1s".into(),
        age => brief(age),
    }
}

fn relative(time: Timestamp, now: Timestamp) -> String {
    if time > now { format!("in {}", age(now, time)) } else { format!("{} ago", age(time, now)) }
}

impl fmt::Display for Activity {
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
