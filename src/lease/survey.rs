//! Predicts what a sweep would do to each leased file, for `plan` and `explain`. It changes nothing.

use std::io;
use std::path::Path;

use super::disk::{self, TargetFiles};
use super::expiry::basis_for;
use super::path::{LeasePath, generation_of};
use super::rules::{self, Fate, LeaseKeepReason, LeaseTimers, StepOutcome};
use crate::catalog::leases::FileRecord;
use crate::catalog::{Catalog, Result};
use crate::config::Config;
use crate::report::{Outcome, Reason};
use crate::storage::{self, if_present};
use crate::time::Timestamp;

const FILES_PER_PAGE: u64 = 1000;

/// What a sweep would do to one leased file.
pub(super) struct Prediction {
    pub target: String,
    /// How its recovery would end, or why it is left alone.
    verdict: Result<Fate, LeaseKeepReason>,
    pub bytes: u64,
}

impl Prediction {
    pub fn is_kept(&self) -> bool {
        self.verdict.is_err()
    }

    pub fn outcome_and_reason(&self) -> (Outcome, &dyn Reason) {
        match &self.verdict {
            Ok(fate) => (fate.outcome(), fate),
            Err(reason) => (Outcome::Held, reason),
        }
    }
}

/// Predicts a sweep at `time`, for the next page of files whose targets sort after `after`.
pub(super) fn predict_page(
    catalog: &mut Catalog,
    config: &Config,
    after: &str,
    time: Timestamp,
) -> Result<Vec<Prediction>> {
    let (times, page) = catalog.read_leases(|leases| {
        leases.page_of_files(None, after, FILES_PER_PAGE).map(|page| (leases.times, page))
    })?;
    let timers = LeaseTimers::new(times, basis_for(catalog), &config.leases).as_of(time);
    let predict_file = |(file, renewed_at)| predict(file, renewed_at, timers, config);
    Ok(page.into_iter().map(predict_file).collect())
}

/// Predicts a sweep now, for one target or temporary file. Returns `None` if it is not leased.
pub(super) fn predict_path(
    catalog: &mut Catalog,
    config: &Config,
    path: &Path,
) -> Result<Option<Prediction>> {
    let found = catalog.read_leases(|leases| -> Result<_> {
        let file = match generation_of(path) {
            Some(generation) => leases.file_by_generation(&generation)?,
            None => leases.file(&storage::resolve(path).to_string_lossy())?,
        };
        let Some(file) = file else { return Ok(None) };
        Ok(Some((leases.holder_renewed_at(&file)?, file, leases.times)))
    })?;
    let Some((renewed_at, file, times)) = found else { return Ok(None) };
    let timers = LeaseTimers::new(times, basis_for(catalog), &config.leases);
    Ok(Some(predict(file, renewed_at, timers, config)))
}

fn predict(
    file: FileRecord,
    renewed_at: Option<Timestamp>,
    timers: LeaseTimers<'_>,
    config: &Config,
) -> Prediction {
    let (verdict, bytes) = match rules::verdict(&file, renewed_at, timers) {
        Ok(taken) => {
            let (fate, quarantined_bytes) = simulate_recovery(taken, timers.now, config);
            (Ok(fate), quarantined_bytes.or(file.length))
        }
        Err(reason) => (Err(reason), file.length),
    };
    Prediction { target: file.target, verdict, bytes: bytes.unwrap_or(0) }
}

/// Applies the rules of recovery to the predicted outcome of each step. Returns the file's fate, and
/// its size if it would be quarantined.
fn simulate_recovery(mut file: FileRecord, now: Timestamp, config: &Config) -> (Fate, Option<u64>) {
    loop {
        let outcome = predict_step(&file, config)
            .unwrap_or_else(|cause| StepOutcome::Failed { message: cause.to_string() });
        let quarantined_bytes = match outcome {
            StepOutcome::Discarded { bytes } | StepOutcome::Damaged { bytes } => Some(bytes),
            _ => None,
        };
        match rules::after_step(&file, &outcome, now) {
            (Some(next), None) => file = next,
            (_, fate) => return (fate.unwrap_or(Fate::Gone), quarantined_bytes),
        }
    }
}

/// The outcome that the file's next step would have, judging by what is on disk.
fn predict_step(file: &FileRecord, config: &Config) -> io::Result<StepOutcome> {
    let path = match LeasePath::new(config, file.target.as_ref()) {
        Ok(path) => path,
        Err(error) => return Ok(rules::outcome_without_path(file, &error)),
    };
    let outcome = match if_present(TargetFiles::open(&path))?.zip(rules::next_step(file)) {
        Some((files, step)) => files.expected_outcome(file, step)?,
        None => StepOutcome::Gone,
    };
    match outcome {
        // There would be no copy to look at, so this step and the next are predicted as one.
        StepOutcome::Copied => Ok(StepOutcome::OriginalQuarantined),
        outcome => disk::reject_gone_if_unmounted(outcome, &path, file),
    }
}
