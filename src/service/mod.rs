//! The service: one replica, which sweeps on the schedule while it leads.
//!
//! Everything that can block has a thread of its own, so a slow sweep delays neither the election nor
//! a request.

mod alarm;
mod due;
mod duties;
mod http;
mod inquiry;
mod leader;
mod leases;
mod memory;
mod metrics;
mod observer;
mod overview;
mod page;
mod pulse;
mod reload;
mod replica;
mod status;
mod systemd;

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::Duration;

pub(crate) use inquiry::{ask, check, status};
use sd_notify::NotifyState;
pub(crate) use status::{Role, Status};
use tokio::net::TcpListener;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use self::alarm::Scheduler;
use self::overview::Overview;
use self::replica::Replica;
use crate::catalog::{self, Catalog};
use crate::cluster::{self, Candidate, Election};
use crate::config::Config;
use crate::config::http::Listen;
use crate::sweep;

/// How long a stop waits for etcd. After that the lease is left to expire.
const LEAVE_PATIENCE: Duration = Duration::from_secs(2);
/// How long it waits for requests and for the last batch. Ending without them loses nothing.
const DRAIN_PATIENCE: Duration = Duration::from_secs(10);

/// Why the service cannot start, or cannot go on.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    Sweep(#[from] sweep::Error),
    #[error(transparent)]
    Catalog(#[from] catalog::Error),
    #[error(transparent)]
    Cluster(#[from] cluster::Error),
    #[error("cannot listen on {listen}: {cause}; change `http.listen`, or give --port")]
    Listen { listen: Listen, cause: io::Error },
    #[error("cannot start: {0}")]
    Start(#[from] io::Error),
    #[error("the database now holds a different catalog; start the service again")]
    CatalogReplaced,
    #[error("{0} ended unexpectedly, which is a bug; the log has the cause")]
    Crashed(&'static str),
}

/// Reads the config afresh.
pub(crate) type Load = Arc<dyn Fn() -> Result<Config, String> + Send + Sync>;

/// Runs one replica until SIGTERM or SIGINT.
pub(crate) fn serve(config: Config, load: Load) -> Result<(), Error> {
    memory::keep_little();
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let served = runtime.block_on(run(config.into(), load));
    // A thread that hangs on a dead mount must not keep the process alive.
    runtime.shutdown_background();
    served
}

async fn run(config: Arc<Config>, load: Load) -> Result<(), Error> {
    let (mut stops, hangups) = (Stops::new()?, signal(SignalKind::hangup())?);
    let (replica, listener, observer) = tokio::select! {
        started = start(config) => started?,
        () = stops.next() => return Ok(()),
    };
    let (close, closed) = tokio::sync::oneshot::channel::<()>();
    let server = axum::serve(listener, http::routes(&replica));
    let server =
        tokio::spawn(server.with_graceful_shutdown(async { drop(closed.await) }).into_future());
    systemd::notify(&[NotifyState::Ready]);

    let outcome = tokio::select! {
        () = stops.next() => Ok(()),
        Err(error) = leader::lead(&replica) => Err(error),
        error = observer => Err(error.unwrap_or(Error::Crashed("reading the catalog"))),
        error = observer::watch_election(&replica) => Err(error),
        never = reload::on(hangups, &replica, load) => match never {},
        never = systemd::keep_informed(&replica) => match never {},
    };

    tracing::info!("stopping");
    systemd::notify(&[NotifyState::Stopping, NotifyState::Status("Stopping")]);
    drop(close);
    let wind_down = async {
        let _ = timeout(leader::WIND_DOWN, replica.at_work.closed()).await;
        if let Some(election) = &replica.election {
            let _ = timeout(LEAVE_PATIENCE, election.leave()).await;
        }
        let _ =
            timeout(DRAIN_PATIENCE, async { tokio::join!(replica.at_work.closed(), server) }).await;
    };
    tokio::select! {
        () = wind_down => {}
        () = stops.next() => {}
    }
    outcome
}

type Observer = tokio::task::JoinHandle<Error>;

async fn start(config: Arc<Config>) -> Result<(Arc<Replica>, TcpListener, Observer), Error> {
    reload::require_grace(&config)?;
    let (hand_over, handed_over) = mpsc::channel::<Arc<Replica>>();
    let (look_again, asked_again) = mpsc::channel();
    let (opened, first_look) = tokio::sync::oneshot::channel();
    // A connection blocks even as it closes, so it never leaves the thread that opened it.
    let observed = config.clone();
    let observer = spawn_blocking(move || {
        let open = || -> Result<Error, catalog::Error> {
            let mut catalog = Catalog::open(&observed.catalog)?;
            let _ = opened.send(Overview::read(&mut catalog, &observed.schedule, None)?);
            let Ok(replica) = handed_over.recv() else { return Ok(Error::Crashed("the start")) };
            Ok(observer::watch_catalog(&replica, catalog, &asked_again))
        };
        open().unwrap_or_else(Error::from)
    });
    let Ok(overview) = first_look.await else {
        return Err(observer.await.unwrap_or(Error::Crashed("reading the catalog")));
    };

    let listen = &config.http.listen;
    let listener = TcpListener::bind(listen.to_string()).await;
    let listener = listener.map_err(|cause| Error::Listen { listen: listen.clone(), cause })?;
    let address = listener.local_addr()?;
    let name =
        config.cluster.as_ref().and_then(|cluster| cluster.replica.clone()).unwrap_or_else(|| {
            format!("{}:{}", rustix::system::uname().nodename().to_string_lossy(), address.port())
        });
    let candidate =
        Candidate { replica: name.clone(), catalog: overview.leadership.catalog_id.clone() };
    let election =
        config.cluster.as_ref().map(|cluster| Election::join(cluster, candidate)).transpose()?;
    let scheduler = Scheduler::start().await.map_err(io::Error::other)?;
    tracing::info!(
        replica = name,
        "listening on http://{address}/ and sweeping {}",
        config.schedule
    );
    let replica = Arc::new(Replica::new(name, config, election, scheduler, overview, look_again));
    let _ = hand_over.send(replica.clone());
    Ok((replica, listener, observer))
}

/// SIGTERM and SIGINT. The first stops the service, and the second ends the wait for that.
struct Stops([Signal; 2]);

impl Stops {
    fn new() -> io::Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

/// What these locks guard is replaced whole, so a panic cannot leave it half-made.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
