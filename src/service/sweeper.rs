//! The thread that sweeps each target when it is due or, with `--plan-only`, plans it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::overview::RunSummary;
use super::replica::Replica;
use super::schedule::ScheduleState;
use super::status::{ProblemSource, RunProgress};
use super::wakeup::Sleeper;
use crate::catalog::{self, Catalog, Due, Epoch};
use crate::config::Config;
use crate::report::{Report, Status};
use crate::sweep::{self, Control, Options, Progress, Selection};
use crate::sync::lock;

/// How long to wait when another run is under way, or the catalog has failed.
const RETRY_DELAY: Duration = Duration::from_secs(1);

pub(super) struct Sweeper<'a> {
    pub replica: &'a Replica,
    pub config: &'a Config,
    /// The leader's epoch. A sweeper without one only plans.
    pub epoch: Option<Epoch>,
    /// Returns true once the sweeper must stop, even in the middle of a run.
    pub stop: &'a (dyn Fn() -> bool + Sync),
}

/// What one iteration of the sweeper's loop did.
enum SweeperProgress {
    /// It swept or compacted, and there may be more to do at once.
    Worked,
    /// There is nothing to do for this long.
    Idle(Duration),
}

impl Sweeper<'_> {
    /// Blocks until `stop` returns true, or until `stop_after_run` is set and no run is under way.
    pub fn run(&self, sleeper: &Sleeper, stop_after_run: &AtomicBool) {
        let mut connection = None;
        let mut has_just_worked = false;
        while !(self.stop)() && !stop_after_run.load(Ordering::Relaxed) {
            let result = self.do_due_work(&mut connection);
            self.report_problem(result.as_ref().err());
            match result {
                Ok(SweeperProgress::Worked) => has_just_worked = true,
                Ok(SweeperProgress::Idle(duration)) => {
                    if std::mem::take(&mut has_just_worked) {
                        disconnect(&mut connection);
                    }
                    sleeper.sleep(duration);
                }
                Err(_) => {
                    disconnect(&mut connection);
                    sleeper.sleep(RETRY_DELAY);
                }
            }
        }
        disconnect(&mut connection);
    }

    /// Sweeps the targets that are due. If none is, the leader compacts the catalog a little.
    fn do_due_work(
        &self,
        connection: &mut Option<Catalog>,
    ) -> Result<SweeperProgress, sweep::Error> {
        let catalog = match connection {
            Some(catalog) => catalog,
            None => connection.insert(match self.epoch {
                Some(epoch) => Catalog::open_as_leader(&self.config.catalog, epoch)?,
                None => Catalog::open(&self.config.catalog)?,
            }),
        };
        // This makes sure that a run has an earlier reading of the clock to compare its own with.
        self.replica.clock.observe(catalog)?;
        let epoch = self.epoch.unwrap_or(Epoch(0));
        let schedule = ScheduleState::read(catalog, self.config, self.replica.kind, epoch)?;
        if schedule.is_busy || (self.stop)() {
            return Ok(SweeperProgress::Idle(RETRY_DELAY));
        }
        let due_targets = schedule.due_targets();
        if !due_targets.is_empty() {
            // If another run begins first, this one is refused, and the schedule is read again.
            let due = Due::After(schedule.runs.first().map(|newest| newest.run));
            self.run_targets(catalog, due_targets, due)?;
            Ok(SweeperProgress::Worked)
        } else if self.epoch.is_some() && catalog.compact_step()? > 0 {
            Ok(SweeperProgress::Worked)
        } else {
            Ok(SweeperProgress::Idle(schedule.next_run().since(schedule.now)))
        }
    }

    fn run_targets(
        &self,
        catalog: &mut Catalog,
        targets: Vec<String>,
        due: Due,
    ) -> Result<(), sweep::Error> {
        let replica = self.replica;
        let show_progress = |Progress { stage, done, total }: Progress<'_>| {
            // The result is not needed here. The call is this thread's heartbeat.
            (self.stop)();
            let progress = RunProgress { stage: stage.into(), done, total };
            let has_just_begun = lock(&replica.progress).replace(progress).is_none();
            if has_just_begun {
                replica.clear_problem(ProblemSource::Sweep);
                replica.request_refresh();
            }
        };
        let control = Control {
            origin: &replica.name,
            due,
            stop: self.stop,
            progress: &show_progress,
            ..Control::default()
        };
        let selection = Selection::named(self.config, targets);
        let (options, clock) = (Options::default(), Some(&replica.clock));
        let result = match self.epoch {
            Some(_) => selection.sweep_watching_clock(catalog, options, control, clock),
            None => self.plan(catalog, &selection, control),
        };
        *lock(&replica.progress) = None;
        replica.request_refresh();
        replica.counters.count_run(replica.kind, &RunSummary::of(&result?));
        Ok(())
    }

    /// Plans on a connection that cannot write, and then stores the report through `catalog`.
    fn plan(
        &self,
        catalog: &mut Catalog,
        selection: &Selection<'_>,
        control: Control<'_>,
    ) -> Result<Report, sweep::Error> {
        let mut read_only = Catalog::open_read_only(&self.config.catalog)?;
        let report = selection.plan(&mut read_only, Options::default(), control)?;
        drop(read_only);
        if report.status != Status::Interrupted {
            let id =
                catalog.record_plan(control.origin, self.config, &selection.names(), &report)?;
            let (status, duration_ms) = (report.status.name(), report.duration_ms);
            tracing::info!(status, duration_ms, "plan {id} {status}; nothing was removed");
        }
        Ok(report)
    }

    /// Shows `error` as a problem, unless it is a normal part of sharing the catalog or of stopping.
    fn report_problem(&self, error: Option<&sweep::Error>) {
        use catalog::Error::{Fenced, NotDue, RunInProgress};
        match error {
            None | Some(sweep::Error::Catalog(Fenced | NotDue | RunInProgress { .. })) => {
                self.replica.clear_problem(ProblemSource::Sweep);
            }
            Some(_) if (self.stop)() => self.replica.clear_problem(ProblemSource::Sweep),
            Some(error) => self.replica.set_problem(ProblemSource::Sweep, error),
        }
    }
}

/// Frees the megabytes that a run leaves in the connection's caches and on the heap. The next
/// connection also reads its password again.
fn disconnect(connection: &mut Option<Catalog>) {
    *connection = None;
    crate::memory::release_free_pages();
}
