//! What a sweep would do to each leased file, for `plan` and `explain`.

use std::path::Path;

use super::disk::{self, Folder};
use super::place::generation_of;
use super::rules::{self, Done, Kept, Step, Timers};
use super::{Fate, Manager, Place, real_path};
use crate::catalog::Result;
use crate::catalog::leases::Record;
use crate::config::Config;
use crate::storage::if_present;
use crate::time::Timestamp;

const PAGE: u64 = 1000;

pub(crate) struct Forecast {
    pub target: String,
    pub verdict: Result<Fate, Kept>,
    pub bytes: u64,
}

impl Manager<'_> {
    /// The next page of files after the target `after`, as a sweep at `time` would judge them.
    pub(crate) fn survey(&mut self, after: &str, time: Timestamp) -> Result<Vec<Forecast>> {
        let (times, page) = self.catalog.read_leases(|ledger| {
            ledger.page(None, after, PAGE).map(|page| (ledger.times, page))
        })?;
        let mut timers = Timers::new(times, self.trust, &self.config.leases);
        timers.now = timers.now.min(time);
        Ok(page.into_iter().map(|(file, at)| forecast(file, at, timers, self.config)).collect())
    }

    /// The forecast for a target or a temporary file, if it is leased.
    pub(crate) fn survey_one(&mut self, path: &Path) -> Result<Option<Forecast>> {
        let found = self.catalog.read_leases(|ledger| {
            let file = match generation_of(path) {
                Some(generation) => ledger.file_named(&generation)?,
                None => ledger.file(&real_path(path).to_string_lossy())?,
            };
            let holder = file.as_ref().and_then(|file| file.holder.as_ref());
            let lease = holder.map(|holder| ledger.lease(holder)).transpose()?.flatten();
            Result::<_>::Ok(file.map(|file| (ledger.times, file, lease.map(|(at, _)| at))))
        })?;
        Ok(found.map(|(times, file, renewed_at)| {
            forecast(
                file,
                renewed_at,
                Timers::new(times, self.trust, &self.config.leases),
                self.config,
            )
        }))
    }

    /// How many pins belong to leases that are past the hard limit.
    pub(crate) fn expired_pins(&mut self) -> Result<u64> {
        self.catalog.read_leases(|ledger| {
            let cutoff = Timers::new(ledger.times, self.trust, &self.config.leases).hard_cutoff();
            let holders = cutoff.map(|cutoff| ledger.silent_since(cutoff, u64::MAX)).transpose()?;
            ledger.count_pins(&holders.unwrap_or_default())
        })
    }
}

/// Runs the rules of recovery on what a look at the disk says that each step would do.
fn forecast(
    file: Record,
    renewed_at: Option<Timestamp>,
    timers: Timers<'_>,
    config: &Config,
) -> Forecast {
    let mut bytes = file.length.unwrap_or(0);
    let verdict = rules::verdict(&file, renewed_at, timers).map(|mut file| {
        loop {
            let done = foresee(&file, config).unwrap_or(Done::Failed(String::new()));
            if let Done::Discarded(size) | Done::Damaged(size) = done {
                bytes = size;
            }
            match rules::after(&file, &done, timers.now) {
                (Some(next), None) => file = next,
                (_, fate) => break fate.unwrap_or(Fate::Gone),
            }
        }
    });
    Forecast { target: file.target, verdict, bytes }
}

fn foresee(file: &Record, config: &Config) -> Option<Done> {
    let place = Place::of(config, file.target.as_ref()).ok()?;
    let Some(folder) = if_present(Folder::open(&place)).ok()? else { return Some(Done::Gone) };
    let found = folder.stat(&place.temporary(&file.generation)).ok()?;
    let length = found.as_ref().map(disk::file_length);
    Some(match (rules::step(file)?, length) {
        (Step::Publish, _) => folder.foresee_publish(file).ok()?,
        (Step::Retire, _) => Done::Retired,
        (_, None) => Done::Gone,
        (Step::Copy(wanted), Some(length)) if length >= Some(wanted) => Done::Retired,
        (Step::Copy(_), Some(length)) => Done::Damaged(length.unwrap_or(0)),
        (Step::Discard, Some(length)) => Done::Discarded(length.unwrap_or(0)),
    })
}
