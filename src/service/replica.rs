//! The state that a replica's threads share. HTTP requests are answered from it, with no I/O.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::{Arc, Mutex, Weak, mpsc};
use std::time::{Duration, Instant};

use tokio::sync::watch;

use super::heartbeat::Heartbeats;
use super::metrics::ProcessCounters;
use super::overview::CatalogOverview;
use super::status::{
    ProblemSource, ReplicaStatus, Role, RunProgress, ServiceProblem, ServiceStatus,
};
use super::systemd;
use super::term::Term;
use super::wakeup::Scheduler;
use crate::catalog::{ClockWatch, RunKind};
use crate::cluster::{Election, ElectionState};
use crate::config::Config;
use crate::report::Plain;
use crate::sync::lock;
use crate::time::brief;

/// The catalog counts as unreachable once no read has succeeded for this long.
pub(super) const CATALOG_TIMEOUT: Duration = Duration::from_secs(10);

/// One successful read of the catalog.
#[derive(Clone)]
pub(super) struct Observation {
    /// When the read began. It shows everything that was committed before then.
    pub began_at: Instant,
    pub overview: Arc<CatalogOverview>,
}

pub(super) struct Replica {
    pub name: String,
    /// Whether it sweeps or only plans.
    pub kind: RunKind,
    /// The config in use, which a reload replaces.
    pub config: watch::Sender<Arc<Config>>,
    /// There is none without `[cluster]`, or with `--plan-only`.
    pub election: Option<Election>,
    pub scheduler: Scheduler,
    pub counters: ProcessCounters,
    pub heartbeats: Heartbeats,
    pub clock: ClockWatch,
    /// The current term. It is dropped when the replica stops leading.
    pub term: Mutex<Weak<Term>>,
    /// The progress of this replica's run, if it has one under way.
    pub progress: Mutex<Option<RunProgress>>,
    observation: Mutex<Observation>,
    refresh_requests: mpsc::Sender<()>,
    problems: Mutex<BTreeMap<ProblemSource, String>>,
    /// Nothing is sent on this channel. Each worker thread holds a receiver until it ends.
    worker_threads: watch::Sender<()>,
    stall_limit: Duration,
}

impl Replica {
    pub fn new(
        name: String,
        config: Arc<Config>,
        election: Option<Election>,
        scheduler: Scheduler,
        observation: Observation,
        refresh_requests: mpsc::Sender<()>,
    ) -> Self {
        Self {
            name,
            kind: observation.overview.kind,
            config: watch::Sender::new(config),
            election,
            scheduler,
            counters: ProcessCounters::new(),
            heartbeats: Heartbeats::default(),
            clock: ClockWatch::default(),
            term: Mutex::default(),
            progress: Mutex::default(),
            observation: Mutex::new(observation),
            refresh_requests,
            problems: Mutex::default(),
            worker_threads: watch::Sender::new(()),
            stall_limit: systemd::stall_limit(),
        }
    }

    pub fn config(&self) -> Arc<Config> {
        self.config.borrow().clone()
    }

    /// The latest successful read of the catalog.
    pub fn observation(&self) -> Observation {
        lock(&self.observation).clone()
    }

    pub fn set_observation(&self, observation: Observation) {
        *lock(&self.observation) = observation;
    }

    /// Has the catalog read again at once, so that the status shows a change without delay.
    pub fn request_refresh(&self) {
        let _ = self.refresh_requests.send(());
    }

    pub fn election_state(&self) -> Option<ElectionState> {
        self.election.as_ref().map(|election| election.state().borrow().clone())
    }

    /// Returns a value that a worker thread must keep until it ends.
    pub fn register_worker_thread(&self) -> watch::Receiver<()> {
        self.worker_threads.subscribe()
    }

    /// Waits until all worker threads have ended, but no longer than `limit`.
    pub async fn wait_for_worker_threads(&self, limit: Duration) {
        let _ = tokio::time::timeout(limit, self.worker_threads.closed()).await;
    }

    /// Shows a problem in the status. It is logged unless it is already being shown.
    pub fn set_problem(&self, source: ProblemSource, message: impl Display) {
        let message = message.to_string();
        let previous = lock(&self.problems).insert(source, message.clone());
        if previous.as_ref() != Some(&message) {
            tracing::warn!(?source, "{}", Plain(&message));
        }
    }

    pub fn clear_problem(&self, source: ProblemSource) {
        let previous = lock(&self.problems).remove(&source);
        if let Some(message) = previous {
            tracing::info!(?source, "this problem is over: {}", Plain(&message));
        }
    }

    /// Says which work has hung, if any has.
    pub fn stall_message(&self) -> Option<String> {
        let activity = self.heartbeats.stalled(self.stall_limit)?;
        let limit = brief(self.stall_limit);
        Some(format!(
            "{activity} has made no progress for {limit}; check for a mount or a query that hangs"
        ))
    }

    pub fn status(&self) -> ServiceStatus {
        let Observation { began_at, overview } = self.observation();
        let election = self.election_state();
        let term = lock(&self.term).upgrade();
        let is_leader =
            term.is_some_and(|term| term.is_valid() && overview.leadership.epoch <= term.epoch);
        let role = match self.kind {
            RunKind::Plan => Role::PlanOnly,
            RunKind::Sweep if is_leader => Role::Leader,
            RunKind::Sweep => Role::Standby,
        };
        let leader = match &election {
            _ if role == Role::PlanOnly => None,
            _ if is_leader => Some(self.name.clone()),
            // This replica is first in the queue, but has not raised the epoch yet.
            Some(election) if election.leader_lease().is_some() => None,
            Some(election) => election.replicas().first().cloned(),
            None => overview.leadership.leader.clone().filter(|last| *last != self.name),
        };
        let replica = ReplicaStatus {
            name: Some(self.name.clone()),
            role: Some(role),
            leader,
            replicas: election.as_ref().map_or(Vec::new(), |election| election.replicas().to_vec()),
            activity: lock(&self.progress).clone().filter(|_| role != Role::Standby),
            problems: self.current_problems(began_at, election.as_ref()),
            ..ReplicaStatus::default()
        };
        ServiceStatus::new(replica, overview)
    }

    /// The problems that were reported, and those that show only as a missing answer.
    fn current_problems(
        &self,
        catalog_read_at: Instant,
        election: Option<&ElectionState>,
    ) -> Vec<ServiceProblem> {
        let mut problems = lock(&self.problems).clone();
        if let Some(message) = self.stall_message() {
            problems.insert(ProblemSource::Watchdog, message);
        }
        if catalog_read_at.elapsed() > CATALOG_TIMEOUT {
            problems
                .entry(ProblemSource::Catalog)
                .or_insert("the catalog's database is not responding".into());
        }
        if election.is_some_and(|election| election.replicas().is_empty()) {
            problems
                .entry(ProblemSource::Etcd)
                .or_insert("etcd has not answered yet, so the leader is unknown".into());
        }
        problems.into_iter().map(|(source, message)| ServiceProblem { source, message }).collect()
    }
}
