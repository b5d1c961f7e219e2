//! One run over the selected targets. `plan`, `sweep` and `serve` all come through here.

mod check;
mod clock;
mod defaults;
mod error;
mod explain;
#[cfg(test)]
mod leader_tests;
mod names;
mod targets;
mod undo;

use std::borrow::Cow;
use std::time::Instant;

pub use check::check;
pub use error::Error;
pub use explain::explain;
pub use names::NoSuchTarget;
pub(crate) use names::matching_names;
pub use targets::Selection;
pub(crate) use targets::scheduled_names;
pub(crate) use undo::{UndoFailure, UndoRequest, Undone, undo};

use crate::catalog::{self, Catalog, ClockWatch};
use crate::config::Config;
use crate::report::{Outcome, Pass, Report, RunId, Status};
pub use crate::run::{Control, Options, Progress};
use crate::run::{Halt, Run, Target, TargetInfo, with_retry};

/// Reports what [`sweep()`] would do, and writes nothing.
pub fn plan(
    catalog: &mut Catalog,
    config: &Config,
    options: Options,
    control: Control<'_>,
) -> Result<Report, Error> {
    Selection::all(config).plan(catalog, options, control)
}

/// Sweeps every target once, under the run lock, and records the run.
pub fn sweep(
    catalog: &mut Catalog,
    config: &Config,
    options: Options,
    control: Control<'_>,
) -> Result<Report, Error> {
    Selection::all(config).sweep(catalog, options, control)
}

impl Selection<'_> {
    /// [`plan()`], for these targets.
    pub fn plan(
        &self,
        catalog: &mut Catalog,
        options: Options,
        control: Control<'_>,
    ) -> Result<Report, Error> {
        let forced = self.forced_targets(catalog, options, control)?;
        let now = catalog.now()?;
        let config = self.config_after_clock_jumps(catalog)?;
        let run = Run::new(catalog, &config, control, None, now);
        let (report, _) = visit_targets(run, &self.under(&config).targets(), options, &forced);
        Ok(report)
    }

    /// [`sweep()`], for these targets.
    pub fn sweep(
        &self,
        catalog: &mut Catalog,
        options: Options,
        control: Control<'_>,
    ) -> Result<Report, Error> {
        self.sweep_watching_clock(catalog, options, control, None)
    }

    /// [`Self::sweep`] for the service. Its `clock` is read once more after the run has taken its
    /// time, so that even a jump just before the run is allowed for.
    pub(crate) fn sweep_watching_clock(
        &self,
        catalog: &mut Catalog,
        options: Options,
        control: Control<'_>,
        clock: Option<&ClockWatch>,
    ) -> Result<Report, Error> {
        if self.config.retention.lacks_grace() && !options.force {
            return Err(Error::NoGrace);
        }
        let forced = self.forced_targets(catalog, options, control)?;
        let (id, now) = catalog.begin_run(control.origin, control.due)?;
        let _span = tracing::info_span!("sweep", run = id.0).entered();
        let config = with_retry(control, || self.prepare_run(catalog, id, clock))
            .inspect_err(|_| catalog.release_run())?;
        let run = Run::new(catalog, &config, control, Some(id), now);
        let (mut report, swept) =
            visit_targets(run, &self.under(&config).targets(), options, &forced);
        let recorded =
            with_retry(control, || catalog.record_swept_targets(id, &config, now, &swept))
                .and_then(|()| with_retry(control, || catalog.end_run(&report)));
        if let Err(error) = recorded {
            report.status = Status::Interrupted;
            report.interruption.get_or_insert(format!("the report was not stored: {error}"));
        }
        catalog.release_run();
        log_summary(id, &report);
        Ok(report)
    }

    /// Records what a run that has just begun is for, and returns the config to judge by.
    fn prepare_run(
        &self,
        catalog: &mut Catalog,
        id: RunId,
        clock: Option<&ClockWatch>,
    ) -> catalog::Result<Cow<'_, Config>> {
        catalog.record_run_targets(id, &self.config, &self.names())?;
        if let Some(clock) = clock {
            clock.observe(catalog)?;
        }
        catalog.trim_reverted_clock_jumps()?;
        self.config_after_clock_jumps(catalog)
    }

    /// The names of the targets whose guards this run lifts.
    ///
    /// `--force` is meant for the one guard that its user has seen. So unless targets were asked
    /// for, or only one has a guard, a plan finds the guard that refuses, and only that is lifted.
    fn forced_targets(
        &self,
        catalog: &mut Catalog,
        options: Options,
        control: Control<'_>,
    ) -> Result<Vec<String>, Error> {
        if !options.force {
            return Ok(Vec::new());
        }
        let mut guarded = self.targets();
        guarded.retain(|target| target.info().has_guard);
        if guarded.len() <= 1 || self.is_only {
            return Ok(guarded.iter().map(|target| target.info().name).collect());
        }
        let now = catalog.now()?;
        let run = Run::new(catalog, &self.config, Control { list: None, ..control }, None, now);
        let (plan, _) = visit_targets(run, &guarded, Options::default(), &[]);
        let refusing = plan.passes.into_iter().filter(Pass::is_guarded);
        let mut refusing: Vec<_> = refusing.map(|pass| pass.target).collect();
        refusing.dedup();
        if refusing.len() > 1 { Err(Error::SeveralGuards(refusing)) } else { Ok(refusing) }
    }
}

/// Returns the report, and how each target ended that the run got to the end of.
fn visit_targets(
    mut run: Run<'_>,
    targets: &[Box<dyn Target + '_>],
    options: Options,
    forced: &[String],
) -> (Report, Vec<(String, Status)>) {
    let start = Instant::now();
    let mut finished = Vec::new();
    let ended = targets.iter().try_for_each(|target| {
        let name = target.info().name;
        run.options = Options { force: forced.contains(&name), ..options };
        visit(&mut run, &**target).map(|()| finished.push(name))
    });
    let report = run.into_report(start.elapsed(), ended.err());
    let with_status = |name: String| {
        let status = report.status_of(&name);
        (name, status)
    };
    let finished = finished.into_iter().map(with_status).collect();
    (report, finished)
}

/// Surveys one target, and then reports or removes its garbage.
fn visit(run: &mut Run<'_>, target: &dyn Target) -> Result<(), Halt> {
    run.check_stop()?;
    let TargetInfo { name, kind, place, .. } = target.info();
    let mut pass = Pass::new(name, kind, place);
    let surveyed = match defaults::config_required(run, kind) {
        Ok(None) => target.survey(run, &mut pass),
        Ok(Some(reason)) => {
            pass.refuse(reason);
            Ok(None)
        }
        Err(error) => Err(error.into()),
    };
    let ended = match surveyed {
        Ok(None) if pass.is_empty() => return Ok(()),
        Ok(None) => Ok(()),
        Ok(Some(survey)) if run.is_plan() => survey.report(run, &mut pass),
        Ok(Some(survey)) => survey.apply(run, &mut pass),
        Err(halt) => Err(halt),
    };
    run.finish_pass(pass, ended)
}

fn log_summary(id: RunId, report: &Report) {
    let (status, duration_ms) = (report.status.name(), report.duration_ms);
    let sum = |outcome| report.passes.iter().map(|pass| pass.total(outcome).count).sum::<u64>();
    let (rows, files) = (sum(Outcome::Deleted), sum(Outcome::Quarantined));
    tracing::info!(
        status,
        duration_ms,
        "run {id} {status}: {rows} rows deleted, {files} files quarantined"
    );
}
