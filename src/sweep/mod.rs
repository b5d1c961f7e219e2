//! One run: its passes, in order. `plan`, `sweep` and `serve` all come through here.

mod files;
mod flink;
mod leases;
mod quarantine;
mod rows;
mod run;
mod undo;

use std::time::Instant;

pub use run::{Control, Options, Progress};
pub(crate) use run::{Halt, Run};
pub use undo::undo;

use crate::catalog::{self, Catalog};
use crate::config::Config;
use crate::report::{Action, Check, Outcome, Report, Status};

/// Why a run could not begin. What goes wrong later is in its [`Report`].
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The catalog failed, or another run holds the lock.
    #[error(transparent)]
    Catalog(#[from] catalog::Error),
    /// The config has no grace, and the run is not forced.
    #[error(
        "grace = \"0s\" would delete writes that are under way, so only `sweep --force` accepts it; \
         set a grace longer than your longest write or query"
    )]
    NoGrace,
}

/// Reports what [`sweep`] would do, and writes nothing.
pub fn plan(
    catalog: &mut Catalog,
    config: &Config,
    options: Options,
    control: Control<'_>,
) -> Result<Report, Error> {
    let now = catalog.now()?;
    Ok(make_passes(Run::new(catalog, config, options, control, None, now)))
}

/// Sweeps once, under the run lock, and records the run.
pub fn sweep(
    catalog: &mut Catalog,
    config: &Config,
    options: Options,
    control: Control<'_>,
) -> Result<Report, Error> {
    if config.retention.lacks_grace() && !options.force {
        return Err(Error::NoGrace);
    }
    let (id, now) = catalog.begin_run(control.origin, control.due)?;
    let _span = tracing::info_span!("sweep", run = id.0).entered();
    let mut report = make_passes(Run::new(catalog, config, options, control, Some(id), now));
    if let Err(error) = run::retry(control, || catalog.end_run(&report)) {
        report.status = Status::Interrupted;
        report.interruption.get_or_insert(format!("the report was not stored: {error}"));
    }
    catalog.release_run();
    let (status, duration_ms) = (report.status.name(), report.duration_ms);
    let sum = |outcome| report.passes.iter().map(|pass| pass.total(outcome).count).sum::<u64>();
    let (rows, files) = (sum(Outcome::Deleted), sum(Outcome::Quarantined));
    tracing::info!(
        status,
        duration_ms,
        "run {id} {status}: {rows} rows deleted, {files} files quarantined"
    );
    Ok(report)
}

fn make_passes(mut run: Run<'_>) -> Report {
    let start = Instant::now();
    // Leases come first, so that an expired one no longer pins a version.
    let passes = [leases::sweep, rows::sweep, flink::sweep, quarantine::sweep];
    let halt = passes.into_iter().try_for_each(|pass| pass(&mut run)).err();
    run.into_report(start.elapsed(), halt)
}

/// Says why each version of a dataset, or one file, stays or goes. Empty if it is unknown.
pub fn explain(
    catalog: &mut Catalog,
    config: &Config,
    subject: &str,
) -> Result<Vec<Action>, Error> {
    let now = catalog.now()?;
    let mut run = Run::new(catalog, config, Options::default(), Control::default(), None, now);
    let mut lines = rows::explain(&mut run, subject)?;
    let leased = leases::explain(&mut run, subject)?;
    if leased.is_empty() {
        lines.extend(flink::explain(&mut run, subject)?);
    }
    lines.extend(leased);
    if lines.is_empty() {
        lines.extend(leases::explain_unleased(config, subject));
    }
    Ok(lines)
}

/// Reaches the catalog and every root in the config.
pub fn check(config: &Config) -> Vec<Check> {
    [rows::check, leases::check, flink::check].iter().flat_map(|check| check(config)).collect()
}
