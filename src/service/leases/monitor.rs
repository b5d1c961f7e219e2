//! Runs the lease monitor while this replica leads.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tokio::sync::watch;

use crate::catalog::{self, Catalog, Epoch};
use crate::config::Config;
use crate::lease::{self, Monitor, Recovery};
use crate::report::Plain;

/// How often a sleeping thread checks whether it should stop.
const STOP_POLL_INTERVAL: Duration = Duration::from_millis(50);
/// How long the end of a term waits for the round of recovery that is under way.
const RECOVERY_STOP_TIMEOUT: Duration = Duration::from_secs(1);

/// Expires leases and recovers their files, and blocks until `stop` returns true.
pub(in crate::service) fn run_monitor(
    config: watch::Receiver<Arc<Config>>,
    epoch: Epoch,
    stop: &dyn Fn() -> bool,
) {
    // Files are moved and copied on a second thread. Otherwise a long copy or a dead mount would delay
    // the checks, which would count as an outage, and no lease would ever expire.
    let stop_recovery = Arc::new(AtomicBool::new(false));
    let recovery_thread = std::thread::spawn({
        let (config, stop_recovery) = (config.clone(), stop_recovery.clone());
        move || {
            let stop = || stop_recovery.load(Ordering::Relaxed);
            repeat_at_check_interval(&config, epoch, &stop, |catalog, config| {
                Monitor::recover_due_files(catalog, config, &stop, &mut log_recovery)
            });
        }
    });

    let mut monitor = Monitor::default();
    // The recovery thread ends by itself only if it panics.
    let stop = || stop() || recovery_thread.is_finished();
    repeat_at_check_interval(&config, epoch, &stop, |catalog, config| {
        monitor.expire_leases(catalog, config, &stop)
    });

    stop_recovery.store(true, Ordering::Relaxed);
    sleep_unless(RECOVERY_STOP_TIMEOUT, &|| recovery_thread.is_finished());
    if recovery_thread.is_finished() {
        recovery_thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    }
}

fn repeat_at_check_interval(
    config: &watch::Receiver<Arc<Config>>,
    epoch: Epoch,
    stop: &dyn Fn() -> bool,
    mut work: impl FnMut(&mut Catalog, &Config) -> Result<(), catalog::Error>,
) {
    let (mut connection, mut was_failing) = (None, false);
    while !stop() {
        let config = config.borrow().clone();
        let catalog = match connection.take() {
            Some(catalog) => Ok(catalog),
            None => Catalog::open_as_leader(&config.catalog, epoch),
        };
        let result = catalog.and_then(|catalog| work(connection.insert(catalog), &config));
        match &result {
            // A fenced leader soon ends its term, and logs why.
            Ok(()) | Err(catalog::Error::Fenced) => {}
            Err(_) if was_failing => {}
            Err(error) => {
                let error = error.to_string();
                tracing::warn!(
                    "cannot check the leases, so none will expire for now: {}",
                    Plain(&error)
                );
            }
        }
        was_failing = result.is_err();
        sleep_unless(lease::check_interval(&config.leases), stop);
    }
}

/// Sleeps for `duration`, or until `stop` returns true.
fn sleep_unless(duration: Duration, stop: &dyn Fn() -> bool) {
    let start = Instant::now();
    while start.elapsed() < duration && !stop() {
        std::thread::sleep(STOP_POLL_INTERVAL.min(duration.saturating_sub(start.elapsed())));
    }
}

fn log_recovery(Recovery { fate, target, length, problem, .. }: Recovery) {
    let target = target.to_string_lossy();
    match problem {
        Some(problem) => tracing::error!(fate = fate.name(), "{}", Plain(&problem)),
        None => tracing::info!(fate = fate.name(), length, "{}: {fate}", Plain(&target)),
    }
}
