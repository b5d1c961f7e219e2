//! The threads that do a replica's work: the sweeper and, on the leader, the lease monitor.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use tokio::task::JoinSet;

use super::error::Error;
use super::leases;
use super::replica::Replica;
use super::sweeper::Sweeper;
use super::term::Term;

/// How long the threads get to record the end of their run, before a new epoch fences them.
pub(super) const STOP_TIMEOUT: Duration = Duration::from_millis(400);

/// A handle to the threads. Dropping it stops each of them at its next batch.
pub(super) struct WorkerThreads {
    flags: Arc<TaskFlags>,
    sweeper_waker: mpsc::Sender<()>,
    threads: JoinSet<WorkerThread>,
}

#[derive(Default)]
struct TaskFlags {
    /// Both threads stop at their next batch.
    stop: AtomicBool,
    /// The sweeper ends once it has no run under way.
    stop_after_run: AtomicBool,
}

#[derive(PartialEq, Eq)]
enum WorkerThread {
    Sweeper,
    LeaseMonitor,
}

impl WorkerThreads {
    /// Without a term as the leader, the sweeper only plans.
    pub fn start(replica: &Arc<Replica>, term: Option<&Term>) -> Self {
        let flags = Arc::new(TaskFlags::default());
        let epoch = term.map(|term| term.epoch);
        let mut threads = JoinSet::new();

        if let Some(epoch) = epoch {
            let stop = stop_check(replica, term, &flags, "the lease monitor");
            let config = replica.config.subscribe();
            threads.spawn_blocking(move || {
                leases::run_monitor(config, epoch, &stop);
                WorkerThread::LeaseMonitor
            });
        }

        let stop = stop_check(replica, term, &flags, "the sweep");
        let sleeper = replica.scheduler.new_sleeper();
        let sweeper_waker = sleeper.waker();
        let (config, replica, sweeper_flags) = (replica.config(), replica.clone(), flags.clone());
        threads.spawn_blocking(move || {
            let sweeper = Sweeper { replica: &replica, config: &config, epoch, stop: &stop };
            sweeper.run(&sleeper, &sweeper_flags.stop_after_run);
            WorkerThread::Sweeper
        });
        Self { flags, sweeper_waker, threads }
    }

    /// Lets the run that is under way finish, and starts no other.
    pub fn stop_after_run(&self) {
        self.set_flag(&self.flags.stop_after_run);
    }

    /// Waits until the sweeper has ended. Fails if either thread panics.
    pub async fn sweeper_ended(&mut self) -> Result<(), Error> {
        while let Some(joined) = self.threads.join_next().await {
            if joined.map_err(|_| Error::Crashed("a worker thread"))? == WorkerThread::Sweeper {
                break;
            }
        }
        Ok(())
    }

    fn set_flag(&self, flag: &AtomicBool) {
        let was_set = flag.swap(true, Ordering::Relaxed);
        if !was_set {
            let _ = self.sweeper_waker.send(());
        }
    }
}

impl Drop for WorkerThreads {
    fn drop(&mut self) {
        self.set_flag(&self.flags.stop);
    }
}

/// Returns the function with which a thread asks, before each batch, whether it must stop. Each call is
/// also the thread's heartbeat, and the thread counts as running until the function is dropped.
fn stop_check(
    replica: &Replica,
    term: Option<&Term>,
    flags: &Arc<TaskFlags>,
    activity: &'static str,
) -> impl Fn() -> bool + Send + Sync + use<> {
    let heartbeat = replica.heartbeats.register(activity);
    let registration = replica.register_worker_thread();
    let (flags, lease) = (flags.clone(), term.and_then(|term| term.lease.clone()));
    move || {
        // Mentioning the registration moves it into the closure.
        let _registration = &registration;
        heartbeat.beat();
        let has_lost_election = lease.as_ref().is_some_and(|lease| !lease.is_valid());
        has_lost_election || flags.stop.load(Ordering::Relaxed)
    }
}
