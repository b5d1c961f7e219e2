//! Wakes the sweeper when its turn is near.
//!
//! tokio-cron-scheduler gets one-shot jobs that only wake our own thread. Its cron and repeated jobs
//! overlap, drift with daylight saving, and end for good after a suspend.

use std::sync::mpsc::{Receiver, Sender};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio_cron_scheduler::{Job, JobScheduler, JobSchedulerError};

/// The sweeper looks up at least this often: a sweep from a shell, or a step of the catalog's clock,
/// moves its turn.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);
/// The scheduler counts in whole seconds, and ticks twice in each.
const SCHEDULER_GRAIN: Duration = Duration::from_secs(1);

pub(super) struct Scheduler(JobScheduler);

impl Scheduler {
    pub async fn start() -> Result<Self, JobSchedulerError> {
        let scheduler = JobScheduler::new().await?;
        scheduler.start().await?;
        Ok(Self(scheduler))
    }

    /// Anything else that is sent on the channel also ends a sleep.
    pub fn alarm(&self, ring: Sender<()>, rung: Receiver<()>) -> Alarm {
        Alarm { scheduler: self.0.clone(), runtime: Handle::current(), ring, rung }
    }
}

pub(super) struct Alarm {
    scheduler: JobScheduler,
    runtime: Handle,
    ring: Sender<()>,
    rung: Receiver<()>,
}

impl Alarm {
    /// Blocks for `span` at the most. The caller then asks the catalog what is due.
    pub fn sleep(&self, span: Duration) {
        let span = span.min(LONGEST_SLEEP);
        if span > 2 * SCHEDULER_GRAIN {
            let (scheduler, ring) = (self.scheduler.clone(), self.ring.clone());
            self.runtime.spawn(async move {
                let job = Job::new_one_shot(span - SCHEDULER_GRAIN, move |_, _| {
                    let _ = ring.send(());
                });
                scheduler.add(job?).await
            });
        }
        // The scheduler goes by the wall clock, which may be set back.
        let _ = self.rung.recv_timeout(span);
    }
}
