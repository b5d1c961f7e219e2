//! `serve --plan-only`: a replica that plans on the schedule, and removes nothing.
//!
//! It stays out of the election and never raises the epoch. So it cannot displace or fence a service
//! that sweeps the same catalog, and it runs no lease monitor.

use std::convert::Infallible;
use std::sync::Arc;

use super::error::Error;
use super::replica::Replica;
use super::tasks::{STOP_TIMEOUT, WorkerThreads};

/// Returns only if the service cannot go on. Dropping the future stops the plan that is under way.
pub(super) async fn plan_on_schedule(replica: &Arc<Replica>) -> Result<Infallible, Error> {
    let mut reloads = replica.config.subscribe();
    loop {
        let mut threads = WorkerThreads::start(replica, None);
        tokio::select! {
            _ = threads.sweeper_ended() => return Err(Error::Crashed("the thread that plans")),
            _ = reloads.changed() => drop(threads),
        }
        replica.wait_for_worker_threads(STOP_TIMEOUT).await;
    }
}
