//! The service: one replica, which sweeps on the schedule while it is the leader. With
//! `--plan-only` it never leads, and plans on the schedule instead.
//!
//! Everything that can block has a thread of its own, so a slow sweep delays neither the election nor
//! an HTTP request.

// Each module uses only those below it.
mod inspect;
mod leader;
mod observer;
mod plan_only;
mod reload;
mod routes;
mod watchdog;

mod tasks;

mod sweeper;

mod replica;

mod metrics;
mod page;

mod wording;

mod status;

mod overview;

mod error;
mod heartbeat;
mod leases;

mod schedule;
mod server;
mod systemd;
mod term;
mod wakeup;

use std::io;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use error::Error;
pub(crate) use inspect::{ask_replica, check, status};
pub(crate) use reload::ConfigLoader;
use sd_notify::NotifyState;
pub(crate) use status::{ReplicaReply, ServiceStatus};
use tokio::net::TcpListener;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use self::observer::CatalogObserver;
use self::replica::Replica;
use self::wakeup::Scheduler;
use crate::catalog::RunKind;
use crate::cluster::{Election, QueuedReplica};
use crate::config::Config;

/// How long a shutdown waits for etcd. After that, the etcd lease is left to expire.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a shutdown waits for requests and for the current batch. Exiting earlier loses nothing.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);

/// Runs one replica until SIGTERM or SIGINT. `load_config` is called on each SIGHUP.
pub(crate) fn serve(config: Config, kind: RunKind, load_config: ConfigLoader) -> Result<(), Error> {
    crate::memory::limit_retained_heap();
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let result = runtime.block_on(run(config.into(), kind, load_config));
    // A thread that hangs on a dead mount must not keep the process alive.
    runtime.shutdown_background();
    result
}

async fn run(config: Arc<Config>, kind: RunKind, load_config: ConfigLoader) -> Result<(), Error> {
    let mut stop_signals = StopSignals::new()?;
    let hangups = signal(SignalKind::hangup())?;
    let (replica, listener, observer) = tokio::select! {
        started = start(config, kind) => started?,
        () = stop_signals.next() => return Ok(()),
    };
    let (stop_server, server_stopped) = oneshot::channel();
    let server = tokio::spawn(server::serve(listener, routes::all(&replica), server_stopped));
    systemd::notify(&[NotifyState::Ready]);

    let work = async {
        match kind {
            RunKind::Sweep => leader::lead(&replica).await,
            RunKind::Plan => plan_only::plan_on_schedule(&replica).await,
        }
    };
    // Leaving this `select!` drops `work`, which tells its threads to stop.
    let result = tokio::select! {
        () = stop_signals.next() => Ok(()),
        Err(error) = work => Err(error),
        error = observer => Err(error.unwrap_or(Error::Crashed("reading the catalog"))),
        error = observer::observe_election(&replica) => Err(error),
        never = reload::on_hangup(hangups, &replica, load_config) => match never {},
        never = watchdog::report_to_systemd(&replica) => match never {},
    };

    tracing::info!("stopping the service");
    systemd::notify(&[NotifyState::Stopping, NotifyState::Status("Stopping")]);
    drop(stop_server);
    // A second signal cuts the shutdown short.
    tokio::select! {
        () = shut_down(&replica, server) => {}
        () = stop_signals.next() => {}
    }
    result
}

/// Returns the replica, its listener, and the thread that reads the catalog for it.
async fn start(
    config: Arc<Config>,
    kind: RunKind,
) -> Result<(Arc<Replica>, TcpListener, JoinHandle<Error>), Error> {
    reload::require_grace(&config)?;
    let (observer, first_observation) = CatalogObserver::open(config.clone(), kind).await?;

    let listen = &config.http.listen;
    let listener = TcpListener::bind(listen.to_string())
        .await
        .map_err(|source| Error::Listen { listen: listen.clone(), source })?;
    let address = listener.local_addr()?;

    let name = replica_name(&config, address.port());
    let catalog_id = first_observation.overview.leadership.catalog_id.clone();
    let candidate = QueuedReplica { replica: name.clone(), catalog: catalog_id };
    let election = match &config.cluster {
        Some(cluster) if kind == RunKind::Sweep => Some(Election::join(cluster, candidate)?),
        _ => None,
    };
    let scheduler = Scheduler::start().await.map_err(io::Error::other)?;
    let work = schedule::describe_work(kind, &config.schedule);
    tracing::info!(replica = name, "listening on http://{address}/ and {work}");

    let refresh = observer.refresh_requests();
    let replica = Replica::new(name, config, election, scheduler, first_observation, refresh);
    let replica = Arc::new(replica);
    let observer = observer.start(replica.clone());
    Ok((replica, listener, observer))
}

fn replica_name(config: &Config, port: u16) -> String {
    let configured = config.cluster.as_ref().and_then(|cluster| cluster.replica.clone());
    configured.unwrap_or_else(|| {
        format!("{}:{port}", rustix::system::uname().nodename().to_string_lossy())
    })
}

async fn shut_down(replica: &Replica, server: JoinHandle<()>) {
    replica.wait_for_worker_threads(tasks::STOP_TIMEOUT).await;
    if let Some(election) = &replica.election {
        let _ = timeout(LEAVE_TIMEOUT, election.leave()).await;
    }
    let _ = tokio::join!(
        replica.wait_for_worker_threads(DRAIN_TIMEOUT),
        timeout(DRAIN_TIMEOUT, server)
    );
}

struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
}

impl StopSignals {
    fn new() -> io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
        })
    }

    /// Waits for the next SIGTERM or SIGINT.
    async fn next(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}
