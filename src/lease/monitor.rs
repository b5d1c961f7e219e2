//! Expiry: the leader's monitor, and the part of it that a one-off sweep shares.

use std::time::Instant;

use super::manager::check_holder;
use super::recovery::ROUND;
use super::rules::{self, Timers};
use super::{Effort, ErrorKind, Manager, Recovery};
use crate::catalog::leases::{Change, Ledger, Record};
use crate::catalog::{Catalog, Result};
use crate::config::Config;
use crate::time::Timestamp;

/// Expires leases for one term of leadership.
///
/// It goes by the catalog's clock alone. Tick it every 2 s, or every tenth of the soft limit if that
/// is less. A gap of more than five ticks is an outage or a clock step, after which every lease gets a
/// fresh timer, as it does at the first tick.
#[derive(Debug, Default)]
pub struct Monitor {
    has_begun: bool,
}

impl Monitor {
    /// Ends the leases that are past the hard limit, and recovers every file that is due.
    pub fn tick(&mut self, catalog: &mut Catalog, config: &Config) -> Result<Vec<Recovery>> {
        self.watch(catalog, config, &|| false)?;
        let mut recovered = Vec::new();
        Self::recover(catalog, config, &|| false, &mut |one| recovered.push(one))?;
        Ok(recovered)
    }

    /// The half of a tick that touches no file, and so is never slow.
    pub(crate) fn watch(
        &mut self,
        catalog: &mut Catalog,
        config: &Config,
        stop: &dyn Fn() -> bool,
    ) -> Result<()> {
        // With no timer running there is nothing to vouch for, and an idle service writes nothing.
        let mut goes_on = catalog.read_leases(|ledger| ledger.has_timers())?;
        while goes_on && !stop() {
            let start = Instant::now();
            goes_on = catalog
                .write_leases(|ledger| {
                    if !self.has_begun || !rules::is_watched(ledger.times, &config.leases) {
                        tracing::debug!("every lease gets a fresh timer");
                        ledger.refresh(ledger.times.now.plus(rules::MAX_BACKOFF))?;
                    }
                    ledger.mark_watched()?;
                    expire_some(
                        ledger,
                        Timers::new(ledger.times, rules::Trust::Watched, &config.leases),
                    )
                })?
                .is_some();
            self.has_begun = true;
            if goes_on {
                catalog.make_room(start.elapsed())?;
            }
        }
        Ok(())
    }

    /// The other half.
    pub(crate) fn recover(
        catalog: &mut Catalog,
        config: &Config,
        stop: &dyn Fn() -> bool,
        tell: &mut dyn FnMut(Recovery),
    ) -> Result<()> {
        let due = catalog.read_leases(|ledger| ledger.due_by(ledger.times.now))?;
        let mut manager = Manager::new(catalog, config);
        let effort = Effort { batch: manager.batch()?, insist: false, stop };
        due.chunks(ROUND).try_for_each(|targets| manager.recover_files(targets, effort, tell))
    }
}

impl Manager<'_> {
    /// Recovers the files of every lease that is past the hard limit, and any that are stuck.
    pub fn recover_expired(&mut self) -> super::Result<Vec<Recovery>> {
        let batch = self.batch()?;
        while self.expire(batch.at)?.is_some() {}
        let (effort, mut recovered) = (Effort { batch, insist: true, stop: &|| false }, Vec::new());
        for targets in self.unrecovered()? {
            self.recover_files(&targets, effort, &mut |one| recovered.push(one))?;
        }
        Ok(recovered)
    }

    /// Ends a holder's lease at once, however fresh it is: recovers its files, and releases its pins.
    pub fn recover_holder(&mut self, holder: &str) -> super::Result<Vec<Recovery>> {
        check_holder(holder)?;
        if self.catalog.read_leases(|ledger| ledger.lease(holder))?.is_none() {
            return Err(ErrorKind::NotFound.because(format!("{holder:?} has no lease")));
        }
        let effort = Effort { batch: self.batch()?, insist: true, stop: &|| false };
        let mut recovered = Vec::new();
        loop {
            let taken =
                self.catalog.write_leases(|ledger| end_some(ledger, &[holder.into()], None))?;
            let Some(Ended { targets, .. }) = taken.filter(|ended| !ended.targets.is_empty())
            else {
                return Ok(recovered);
            };
            self.recover_files(&targets, effort, &mut |one| recovered.push(one))?;
        }
    }

    /// Ends some of the leases that had expired by `time`. Says how many pins that released, or
    /// nothing once none is left.
    pub(crate) fn expire(&mut self, time: Timestamp) -> Result<Option<u64>> {
        let (start, trust, config) = (Instant::now(), self.trust, &self.config.leases);
        let released = self.catalog.write_leases(|ledger| {
            expire_some(ledger, Timers::new(ledger.times, trust, config).by(time))
        })?;
        released.map(|pins| self.catalog.make_room(start.elapsed()).map(|()| pins)).transpose()
    }

    /// Every target with a recovery to finish, in rounds, including those that are backing off.
    pub(crate) fn unrecovered(&mut self) -> Result<Vec<Vec<String>>> {
        let all =
            self.catalog.read_leases(|ledger| ledger.due_by(Timestamp::from_millis(i64::MAX)))?;
        Ok(all.chunks(ROUND).map(<[_]>::to_vec).collect())
    }
}

/// One transaction's worth, oldest first. It seeks through an index, so live leases cost nothing.
fn expire_some(ledger: &mut Ledger<'_>, timers: Timers<'_>) -> Result<Option<u64>> {
    let expired = timers.hard_cutoff().map(|cutoff| ledger.silent_since(cutoff, ROUND as u64));
    let ended =
        end_some(ledger, &expired.transpose()?.unwrap_or_default(), timers.resume_cutoff())?;
    Ok(ended.map(|ended| ended.pins))
}

struct Ended {
    targets: Vec<String>,
    pins: u64,
}

/// Takes up to a round of files: from these holders in turn, and then those that have waited for a
/// successor since `unclaimed`. Returns nothing if there was nothing to do.
fn end_some(
    ledger: &mut Ledger<'_>,
    holders: &[String],
    unclaimed: Option<Timestamp>,
) -> Result<Option<Ended>> {
    let (now, mut changes, mut ended) = (ledger.times.now, Vec::<Change>::new(), Vec::new());
    let mut change = |files: Vec<Record>, rule: fn(&Record, Timestamp) -> Record| {
        changes.extend(files.into_iter().map(|file| (Some(file.clone()), Some(rule(&file, now)))));
        (ROUND - changes.len()) as u64
    };
    let mut room = ROUND as u64;
    for holder in holders {
        room = change(ledger.files_of(holder, room)?, rules::taken);
        if room == 0 {
            break;
        }
        ended.push(holder.as_str());
    }
    if let Some(cutoff) = unclaimed {
        change(ledger.recoverable_since(cutoff, room)?, rules::discarded);
    }
    if changes.is_empty() && ended.is_empty() {
        return Ok(None);
    }
    ledger.save(&changes)?;
    let targets = changes.into_iter().filter_map(|(before, _)| Some(before?.target)).collect();
    Ok(Some(Ended { targets, pins: ledger.end(&ended)? }))
}
