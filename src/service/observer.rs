//! Keeps a replica's view of the catalog and of the election up to date, whether or not it leads.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;
use tokio::task::{JoinHandle, spawn_blocking};

use super::error::Error;
use super::overview::CatalogOverview;
use super::replica::{Observation, Replica};
use super::status::ProblemSource;
use crate::catalog::{self, Catalog, RunKind};
use crate::cluster;
use crate::config::Config;
use crate::time::{Timestamp, brief};

const READ_INTERVAL: Duration = Duration::from_secs(1);
/// How long a jump of the clock is shown as a problem.
const CLOCK_JUMP_SHOWN_FOR: Duration = Duration::from_secs(3600);

/// The thread that reads the catalog, between its first read and the start of the replica.
///
/// The thread opens its own connection, because even closing one blocks.
pub(super) struct CatalogObserver {
    thread: JoinHandle<Error>,
    replica_sender: mpsc::Sender<Arc<Replica>>,
    refresh_sender: mpsc::Sender<()>,
}

impl CatalogObserver {
    /// Opens the catalog, and reads it once.
    pub async fn open(config: Arc<Config>, kind: RunKind) -> Result<(Self, Observation), Error> {
        let (first_sender, first_observation) = oneshot::channel();
        let (replica_sender, replica_receiver) = mpsc::channel::<Arc<Replica>>();
        let (refresh_sender, refresh_requests) = mpsc::channel();
        let observe = move || -> catalog::Result<Error> {
            let mut catalog = Catalog::open(&config.catalog)?;
            let _ = first_sender.send(read_catalog(&mut catalog, &config, kind, None)?);
            Ok(match replica_receiver.recv() {
                Ok(replica) => observe_catalog(&replica, catalog, &refresh_requests),
                Err(_) => Error::Crashed("starting the service"),
            })
        };
        let thread = spawn_blocking(|| observe().unwrap_or_else(Error::from));
        match first_observation.await {
            Ok(observation) => Ok((Self { thread, replica_sender, refresh_sender }, observation)),
            Err(_) => Err(thread.await.unwrap_or(Error::Crashed("reading the catalog"))),
        }
    }

    /// Sending on this channel has the catalog read again at once.
    pub fn refresh_requests(&self) -> mpsc::Sender<()> {
        self.refresh_sender.clone()
    }

    /// Begins to read the catalog for `replica`. The thread ends only if the service cannot go on.
    pub fn start(self, replica: Arc<Replica>) -> JoinHandle<Error> {
        replica.request_refresh();
        let _ = self.replica_sender.send(replica);
        self.thread
    }
}

fn observe_catalog(
    replica: &Replica,
    catalog: Catalog,
    refresh_requests: &mpsc::Receiver<()>,
) -> Error {
    let heartbeat = replica.heartbeats.register("reading the catalog");
    let catalog_id = replica.observation().overview.leadership.catalog_id.clone();
    let mut connection = Some(catalog);
    loop {
        let _ = refresh_requests.recv_timeout(READ_INTERVAL);
        // One read answers all the requests that have come in.
        refresh_requests.try_iter().for_each(drop);
        heartbeat.beat();
        match refresh(replica, &mut connection) {
            Ok(observation) if observation.overview.leadership.catalog_id != catalog_id => {
                return Error::CatalogReplaced;
            }
            Ok(observation) => {
                replica.set_observation(observation);
                replica.clear_problem(ProblemSource::Catalog);
            }
            Err(error) => {
                // Connect again next time, because the password may have changed.
                connection = None;
                replica.set_problem(ProblemSource::Catalog, error);
            }
        }
    }
}

fn refresh(replica: &Replica, connection: &mut Option<Catalog>) -> catalog::Result<Observation> {
    let config = replica.config();
    let catalog = match connection {
        Some(catalog) => catalog,
        None => connection.insert(Catalog::open(&config.catalog)?),
    };
    replica.clock.observe(catalog)?;
    let observation =
        read_catalog(catalog, &config, replica.kind, Some(&replica.observation().overview))?;
    report_clock_jump(replica, catalog, observation.overview.as_of)?;
    Ok(observation)
}

fn read_catalog(
    catalog: &mut Catalog,
    config: &Config,
    kind: RunKind,
    previous: Option<&CatalogOverview>,
) -> catalog::Result<Observation> {
    let began_at = Instant::now();
    Ok(Observation {
        began_at,
        overview: CatalogOverview::read(catalog, config, kind, previous)?.into(),
    })
}

/// Shows a problem if any replica has recently seen the catalog's clock jump forward.
fn report_clock_jump(
    replica: &Replica,
    catalog: &mut Catalog,
    now: Timestamp,
) -> catalog::Result<()> {
    let jumps = catalog.clock_jumps()?;
    if jumps.has_reverted() {
        catalog.trim_reverted_clock_jumps()?;
    }
    match jumps.latest().filter(|jump| now.since(jump.to) < CLOCK_JUMP_SHOWN_FOR) {
        Some(jump) => {
            let message = format!(
                "the catalog's clock jumped forward by {}, to {}; the skipped time does not count \
                 towards any grace period or quarantine; check that the clock is now correct",
                brief(jump.length()),
                jump.to
            );
            replica.set_problem(ProblemSource::Clock, message);
        }
        None => replica.clear_problem(ProblemSource::Clock),
    }
    Ok(())
}

/// Shows the election's errors as problems. Returns only if the service cannot go on.
pub(super) async fn observe_election(replica: &Replica) -> Error {
    let Some(election) = &replica.election else { return std::future::pending().await };
    let mut states = election.state();
    while states.changed().await.is_ok() {
        let state = states.borrow_and_update().clone();
        match state.error {
            // A replica that finds another catalog in the election when it starts has the wrong
            // config, and exits. One that had already joined only waits for the other to go.
            Some(error @ cluster::Error::OtherCatalog { .. }) if !state.has_joined => {
                return error.into();
            }
            Some(error) => replica.set_problem(ProblemSource::Etcd, error),
            None => replica.clear_problem(ProblemSource::Etcd),
        }
    }
    Error::Crashed("the election")
}
