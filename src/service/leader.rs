//! Becoming the leader, leading, and stepping down.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::error::Error;
use super::replica::{CATALOG_TIMEOUT, Replica};
use super::status::ProblemSource;
use super::tasks::{STOP_TIMEOUT, WorkerThreads};
use super::term::Term;
use crate::catalog::{self, Catalog, Epoch};
use crate::cluster::{Election, LeaderLease};
use crate::sync::lock;

/// How often a leader checks whether it should step down.
const CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// The wait after a failure to raise the epoch.
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// Without an election, another service counts as gone once a sweep has been due for this long and has
/// not begun.
const TAKEOVER_DELAY: Duration = Duration::from_secs(10);

/// Why a term ends. The message completes "no longer the leader, because ".
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
enum TermEnd {
    #[strum(to_string = "its etcd lease has expired or could not be renewed")]
    LeaseLost,
    #[strum(to_string = "another replica has taken over")]
    Fenced,
    #[strum(to_string = "it has led for `release_ownership_after`, and a standby is ready")]
    TimeLimit,
    #[strum(to_string = "it cannot reach the catalog, and a standby is ready")]
    CatalogUnreachable,
}

/// How one attempt to lead ended.
enum LeadOutcome {
    Led(TermEnd),
    /// etcd did not confirm that this replica is first in the queue.
    NotConfirmed,
    /// The epoch could not be raised.
    CatalogFailed,
}

/// Leads whenever this replica may. It returns only if the service cannot go on. Dropping the future
/// stops the leader's threads.
pub(super) async fn lead(replica: &Arc<Replica>) -> Result<Infallible, Error> {
    match &replica.election {
        Some(election) => lead_when_elected(replica, election).await,
        None => lead_alone(replica).await,
    }
}

async fn lead_when_elected(
    replica: &Arc<Replica>,
    election: &Election,
) -> Result<Infallible, Error> {
    let mut failed_epoch = None;
    loop {
        let lease = wait_until_elected(replica, election, failed_epoch).await?;
        let should_resign = match try_to_lead(replica, Some(&lease)).await? {
            LeadOutcome::Led(TermEnd::TimeLimit | TermEnd::CatalogUnreachable) => true,
            LeadOutcome::Led(TermEnd::LeaseLost | TermEnd::Fenced) => false,
            LeadOutcome::NotConfirmed => false,
            LeadOutcome::CatalogFailed => {
                failed_epoch = Some(replica.observation().overview.leadership.epoch);
                sleep(RETRY_DELAY).await;
                has_standby(replica)
            }
        };
        if should_resign {
            election.resign(&lease).await;
        }
    }
}

async fn lead_alone(replica: &Arc<Replica>) -> Result<Infallible, Error> {
    loop {
        match try_to_lead(replica, None).await? {
            LeadOutcome::Led(TermEnd::Fenced) => wait_until_other_service_is_gone(replica).await,
            LeadOutcome::CatalogFailed => sleep(RETRY_DELAY).await,
            LeadOutcome::Led(_) | LeadOutcome::NotConfirmed => {}
        }
    }
}

/// Waits until this replica is first in the queue. `failed_epoch` is the epoch that it last failed to
/// raise. That failure is shown as a problem until some replica has raised it.
async fn wait_until_elected(
    replica: &Replica,
    election: &Election,
    failed_epoch: Option<Epoch>,
) -> Result<LeaderLease, Error> {
    let mut states = election.state();
    loop {
        if let Some(lease) = states.borrow_and_update().leader_lease() {
            return Ok(lease);
        }
        if failed_epoch != Some(replica.observation().overview.leadership.epoch) {
            replica.clear_problem(ProblemSource::Leadership);
        }
        states.changed().await.map_err(|_| Error::Crashed("the election"))?;
    }
}

/// Raises the epoch, and leads until the term ends.
///
/// etcd must confirm the lease both before and after the epoch is raised:
///
/// - Before, so that an old leader which has not yet heard of its loss cannot fence its successor.
/// - After, because this replica may have been paused in between, and replaced. It would then hold the
///   highest epoch without being the leader. Instead it gives up, and the real leader, which finds
///   itself fenced, raises the epoch again.
async fn try_to_lead(
    replica: &Arc<Replica>,
    lease: Option<&LeaderLease>,
) -> Result<LeadOutcome, Error> {
    let is_confirmed = async || match replica.election.as_ref().zip(lease) {
        Some((election, lease)) => election.confirm(lease).await,
        None => true,
    };
    if !is_confirmed().await {
        return Ok(LeadOutcome::NotConfirmed);
    }
    let epoch = match raise_epoch(replica).await? {
        Ok(epoch) => epoch,
        Err(error) => {
            replica.set_problem(
                ProblemSource::Leadership,
                format!("cannot become the leader: {error}"),
            );
            return Ok(LeadOutcome::CatalogFailed);
        }
    };
    let term = Term { epoch, lease: lease.cloned(), began_at: Instant::now() };
    replica.request_refresh();
    if !is_confirmed().await {
        return Ok(LeadOutcome::NotConfirmed);
    }
    run_term(replica, term).await.map(LeadOutcome::Led)
}

/// The outer error ends the service. After the inner one, the replica tries again.
async fn raise_epoch(replica: &Replica) -> Result<catalog::Result<Epoch>, Error> {
    const ACTIVITY: &str = "recording the new leader in the catalog";
    let (config, name) = (replica.config(), replica.name.clone());
    // This never beats, so the watchdog notices if the call hangs.
    let _heartbeat = replica.heartbeats.register(ACTIVITY);
    let raised = spawn_blocking(move || Catalog::open(&config.catalog)?.raise_epoch(&name));
    raised.await.map_err(|_| Error::Crashed(ACTIVITY))
}

async fn run_term(replica: &Arc<Replica>, term: Term) -> Result<TermEnd, Error> {
    let (epoch, term) = (term.epoch.0, Arc::new(term));
    *lock(&replica.term) = Arc::downgrade(&term);
    replica.clear_problem(ProblemSource::Leadership);
    replica.counters.terms.inc();
    tracing::info!(epoch, "this replica is now the leader");

    let mut reloads = replica.config.subscribe();
    let mut tasks = WorkerThreads::start(replica, Some(&term));
    let end = loop {
        tokio::select! {
            ended = tasks.sweeper_ended() => {
                ended?;
                // The sweeper ends when it is told to below, or when it finds the lease expired.
                break if term.is_valid() { TermEnd::TimeLimit } else { TermEnd::LeaseLost };
            }
            // The new config may protect something that the current run would remove, so that run
            // is stopped, and started again.
            _ = reloads.changed() => {
                drop(tasks);
                replica.wait_for_worker_threads(STOP_TIMEOUT).await;
                tasks = WorkerThreads::start(replica, Some(&term));
            }
            () = sleep(CHECK_INTERVAL) => match reason_to_step_down(replica, &term) {
                Some(TermEnd::TimeLimit) => tasks.stop_after_run(),
                Some(end) => break end,
                None => {}
            },
        }
    };
    tracing::info!(epoch, "this replica is no longer the leader, because {end}");
    drop((tasks, term));
    replica.clear_problem(ProblemSource::Sweep);
    replica.wait_for_worker_threads(STOP_TIMEOUT).await;
    Ok(end)
}

fn reason_to_step_down(replica: &Replica, term: &Term) -> Option<TermEnd> {
    if !term.is_valid() {
        return Some(TermEnd::LeaseLost);
    }
    let observation = replica.observation();
    // A read that began before this term may still show the previous epoch.
    if observation.began_at > term.began_at && observation.overview.leadership.epoch != term.epoch {
        return Some(TermEnd::Fenced);
    }
    if !has_standby(replica) {
        return None;
    }
    let last_contact = observation.began_at.max(term.began_at);
    if last_contact.elapsed() > CATALOG_TIMEOUT {
        return Some(TermEnd::CatalogUnreachable);
    }
    let time_limit = replica.config().cluster.as_ref()?.release_ownership_after;
    (term.lease.as_ref()?.age() >= time_limit).then_some(TermEnd::TimeLimit)
}

fn has_standby(replica: &Replica) -> bool {
    replica.election_state().is_some_and(|state| state.replicas().len() > 1)
}

/// Waits while a second service, with no election between the two, sweeps this catalog. If this one
/// raised the epoch again at once, each would keep interrupting the other's runs.
async fn wait_until_other_service_is_gone(replica: &Replica) {
    replica.set_problem(
        ProblemSource::Leadership,
        "another `lakesweep serve` has taken this catalog over; stop one of the two services, or give \
         both the same [cluster] section",
    );
    let mut last_on_schedule = Instant::now();
    while last_on_schedule.elapsed() < TAKEOVER_DELAY {
        sleep(CHECK_INTERVAL).await;
        let overview = replica.observation().overview;
        if overview.schedule.next_run > overview.as_of || overview.running().is_some() {
            last_on_schedule = Instant::now();
        }
    }
}
