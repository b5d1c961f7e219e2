//! The lease API under `/v1/`, and the leader's monitor.

mod api;
mod renewals;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

pub(super) use api::routes;
use tokio::sync::watch;

use crate::catalog::{self, Catalog, Epoch};
use crate::config::Config;
use crate::lease::{Monitor, Recovery, rules};
use crate::report::Plain;

const STOP_POLL: Duration = Duration::from_millis(50);
/// How long the end of a term waits for the round of recovery that is under way.
const LAST_ROUND: Duration = Duration::from_secs(1);

/// Recovers expired leases until `stop` says so. It blocks, and asks `stop` at least every 100 ms.
pub(super) fn monitor(
    config: watch::Receiver<Arc<Config>>,
    epoch: Option<Epoch>,
    stop: &(dyn Fn() -> bool + Sync),
) {
    // Files are moved and copied on a thread of their own. A long copy or a dead mount would otherwise
    // look like an outage, and no lease would expire.
    let has_ended = Arc::new(AtomicBool::new(false));
    let (ended, watched) = (has_ended.clone(), config.clone());
    let recoverer = std::thread::spawn(move || {
        let stop = || ended.load(Ordering::Relaxed);
        each_tick(&watched, epoch, &stop, |catalog, config| {
            Monitor::recover(catalog, config, &stop, &mut log)
        });
    });
    let mut monitor = Monitor::default();
    let stop = || stop() || recoverer.is_finished();
    each_tick(&config, epoch, &stop, |catalog, config| monitor.watch(catalog, config, &stop));
    has_ended.store(true, Ordering::Relaxed);
    sleep(LAST_ROUND, &|| recoverer.is_finished());
    if recoverer.is_finished() {
        recoverer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    }
}

fn each_tick(
    config: &watch::Receiver<Arc<Config>>,
    epoch: Option<Epoch>,
    stop: &dyn Fn() -> bool,
    mut work: impl FnMut(&mut Catalog, &Config) -> Result<(), catalog::Error>,
) {
    let (mut connection, mut was_failing) = (None, false);
    while !stop() {
        let config = config.borrow().clone();
        let catalog = connection.take().map_or_else(|| Catalog::open(&config.catalog), Ok);
        let result = catalog.and_then(|catalog| {
            let catalog = connection.insert(catalog);
            catalog.set_fence(epoch);
            work(catalog, &config)
        });
        match &result {
            // The election ends a term that is superseded.
            Ok(()) | Err(catalog::Error::Fenced) => {}
            Err(_) if was_failing => {}
            Err(error) => tracing::warn!(%error, "no lease expires until the catalog answers"),
        }
        was_failing = result.is_err();
        sleep(rules::tick(&config.leases), stop);
    }
}

fn sleep(span: Duration, stop: &dyn Fn() -> bool) {
    let start = Instant::now();
    while start.elapsed() < span && !stop() {
        std::thread::sleep(STOP_POLL.min(span.saturating_sub(start.elapsed())));
    }
}

fn log(Recovery { fate, target, length, problem, .. }: Recovery) {
    let (target, fate_name) = (target.to_string_lossy(), fate.name());
    match problem {
        Some(problem) => tracing::error!(fate = fate_name, "{}", Plain(&problem)),
        None => tracing::info!(fate = fate_name, length, "{}: {fate}", Plain(&target)),
    }
}
