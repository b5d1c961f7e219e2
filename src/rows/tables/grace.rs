//! Which of the rows that `keep` does not retain may go now. The grace, leases and the guard hold
//! the others.

use serde::{Deserialize, Serialize};

use super::candidate::Candidate;
use super::pins::Pins;
use super::reason::RowReason;
use super::sightings::{Fingerprints, Sightings};
use super::spool::{Spool, SpoolFile};
use super::tally::Tally;
use crate::catalog::tables::{CompiledRule, GuardRecord};
use crate::catalog::{Catalog, Result};
use crate::config::OwnTable;
use crate::retention::{GuardCounts, GuardVerdict, waits_until};
use crate::run::Run;
use crate::time::Timestamp;

/// One survey of a `keep` rule.
pub(super) struct KeepSurvey<'a> {
    pub config: &'a OwnTable,
    pub table: usize,
    pub rule: &'a CompiledRule,
    /// The rows of a dataset are together, and among them those of a version.
    pub unwanted: &'a Spool<Candidate>,
    /// For each of `unwanted`, how many rows its dataset has, if any can be wanted.
    pub dataset_rows: &'a Spool<Option<u64>>,
    pub file: &'a SpoolFile,
}

pub(super) struct KeepVerdicts {
    pub candidates: Spool<Candidate>,
    pub in_grace: u64,
    pub sightings: Sightings,
    pub guard: GuardRecord,
}

/// The unwanted rows of one dataset.
#[derive(Serialize, Deserialize)]
struct DatasetSummary {
    rows: u64,
    /// Whether they are all of its rows.
    is_emptied: bool,
    /// The earliest and the latest of their sightings, in milliseconds.
    first_seen: i64,
    last_seen: i64,
}

/// The unwanted rows of one version.
#[derive(Serialize, Deserialize)]
struct VersionSummary {
    rows: u64,
    /// The latest of their sightings. A write to any row starts the grace again for all of them.
    last_seen: i64,
}

impl DatasetSummary {
    const EMPTY: Self =
        Self { rows: 0, is_emptied: false, first_seen: i64::MAX, last_seen: i64::MIN };

    /// Whether the guard is concerned with it.
    fn is_missing(&self, guard: GuardRecord) -> bool {
        self.is_emptied && !self.is_accepted(guard)
    }

    /// Whether every row of it was unwanted already at the last `--force`. A dataset that had only
    /// an old version unwanted then was not among those that the operator gave up.
    fn is_accepted(&self, guard: GuardRecord) -> bool {
        self.is_emptied && guard.accepted_at.is_some_and(|time| self.last_seen <= time.millis())
    }

    /// Whether it may have been missing when the guard last refused. One row is enough, so that a
    /// write to a missing dataset does not lift the guard.
    fn may_have_been_refused(&self, guard: GuardRecord) -> bool {
        guard.refused_at.is_some_and(|time| self.first_seen <= time.millis())
    }
}

impl KeepSurvey<'_> {
    pub fn judge(
        &self,
        run: &mut Run<'_>,
        tally: &Tally,
        found: Fingerprints,
    ) -> Result<KeepVerdicts> {
        let name = self.rule.sightings_name().unwrap_or_default();
        // This is after the survey, so no sighting is dated earlier than it was made.
        let surveyed_at = run.with_retry(Catalog::now)?;
        let sightings = Sightings::look_up(run, name, found, surveyed_at, self.file)?;
        let (datasets, versions) = self.summarize(&sightings)?;
        let mut guard = run.with_retry(|catalog| catalog.table_guard(sightings.rule()))?;
        let is_guarded = self.run_guard(run, tally, &datasets, &mut guard, surveyed_at)?;
        let expired_by = crate::lease::last_expired_renewal(run)?;
        let pins = run.with_retry(|catalog| catalog.pins_in_force(expired_by))?;
        let pins = Pins::new(pins, self.rule.has_loose_ids());

        let mut verdicts =
            KeepVerdicts { candidates: Spool::new(self.file), in_grace: 0, sightings, guard };
        let (mut rows, mut versions) = (self.unwanted.iter(), versions.iter());
        for dataset in datasets.iter() {
            let dataset = dataset?;
            let mut rows_left = dataset.rows;
            while rows_left > 0 {
                let version = versions.expect_next()?;
                let since = Timestamp::from_millis(version.last_seen);
                rows_left -= version.rows;
                for _ in 0..version.rows {
                    let mut row =
                        Candidate { unwanted_since: version.last_seen, ..rows.expect_next()? };
                    let grace = run.config.retention.settings_for(&row.id, None).grace;
                    if pins.holds(&row.id, row.version) {
                        tally.record(self.table, RowReason::Leased, row.name())?;
                    } else if is_guarded && dataset.is_missing(guard) {
                        tally.record(self.table, RowReason::Guarded, row.name())?;
                    } else {
                        if let Some(until) = waits_until(since, grace, run.now()) {
                            tally.record(
                                self.table,
                                RowReason::InGrace { since, until },
                                row.name(),
                            )?;
                            row.is_in_grace = true;
                            verdicts.in_grace += 1;
                        }
                        verdicts.candidates.push(&row)?;
                    }
                }
            }
        }
        Ok(verdicts)
    }

    fn summarize(
        &self,
        sightings: &Sightings,
    ) -> Result<(Spool<DatasetSummary>, Spool<VersionSummary>)> {
        let (mut datasets, mut versions) = (Spool::new(self.file), Spool::new(self.file));
        let (mut time_of, mut dataset_rows) = (sightings.times(), self.dataset_rows.iter());
        let mut dataset = DatasetSummary::EMPTY;
        let mut version = VersionSummary { rows: 0, last_seen: i64::MIN };
        let mut rows = self.unwanted.iter();
        let mut next = rows.next().transpose()?;
        while let Some(row) = next {
            next = rows.next().transpose()?;
            let (seen_at, stored_rows) =
                (time_of(row.fingerprint)?.millis(), dataset_rows.expect_next()?);
            dataset.rows += 1;
            dataset.first_seen = dataset.first_seen.min(seen_at);
            dataset.last_seen = dataset.last_seen.max(seen_at);
            (version.rows, version.last_seen) = (version.rows + 1, version.last_seen.max(seen_at));

            let next_of_dataset = next.as_ref().filter(|next| next.id == row.id);
            if next_of_dataset.is_none_or(|next| next.version != row.version) {
                versions.push(&version)?;
                version = VersionSummary { rows: 0, last_seen: i64::MIN };
            }
            if next_of_dataset.is_none() {
                dataset.is_emptied = stored_rows.is_none_or(|stored| dataset.rows >= stored);
                datasets.push(&dataset)?;
                dataset = DatasetSummary::EMPTY;
            }
        }
        Ok((datasets, versions))
    }

    /// Returns whether the guard holds the missing datasets, and brings its record up to date.
    fn run_guard(
        &self,
        run: &mut Run<'_>,
        tally: &Tally,
        datasets: &Spool<DatasetSummary>,
        record: &mut GuardRecord,
        now: Timestamp,
    ) -> Result<bool> {
        let mut counts = GuardCounts::default();
        for dataset in datasets.iter() {
            let dataset = dataset?;
            counts.accepted += u64::from(dataset.is_accepted(*record));
            if dataset.is_missing(*record) {
                counts.emptied += 1;
                counts.still_missing += u64::from(dataset.may_have_been_refused(*record));
            }
        }
        let max_percent = self.config.max_vanished.unwrap_or(run.config.retention.max_vanished);
        if counts.emptied > 0 {
            let enough =
                enough_to_pass(counts.emptied, max_percent).saturating_add(counts.accepted);
            counts.listed = run.with_retry(|catalog| catalog.count_listed(self.rule, 1))?;
            counts.stored = run.with_retry(|catalog| catalog.count_stored(self.rule, enough))?;
        }
        let refusal = match counts.verdict(max_percent, run.options.force) {
            GuardVerdict::Pass => {
                record.refused_at = None;
                return Ok(false);
            }
            GuardVerdict::Accept => {
                *record = GuardRecord { refused_at: None, accepted_at: Some(now) };
                return Ok(false);
            }
            GuardVerdict::Refuse(refusal) => refusal,
        };
        if refusal.records_missing() {
            record.refused_at = Some(now);
        }
        let refusal = refusal.describe();
        tally.with_pass(self.table, |pass| {
            pass.guard(format!("{refusal}; those rows are held; mend `keep` or what it reads or, if they are really gone"));
        });
        Ok(true)
    }
}

/// So many stored items make `going` of them no more than `max_percent`, and counting can stop.
pub(super) fn enough_to_pass(going: u64, max_percent: f64) -> u64 {
    ((going as f64 * 100.0 / max_percent) as u64).saturating_add(2)
}
