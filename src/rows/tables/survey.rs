//! Finding the rows that one entry lets go. Nothing here changes the database.

use std::num::NonZero;

use super::candidate::{Candidate, RowName};
use super::grace::{self, KeepSurvey, KeepVerdicts};
use super::graph::TableId;
use super::reason::RowReason;
use super::sightings::{Fingerprints, Sightings};
use super::spool::{Spool, SpoolFile};
use super::tally::Tally;
use crate::catalog::tables::{CompiledRule, GuardRecord, SurveyBasis, UnwantedRow};
use crate::catalog::{Error, Result};
use crate::config::OwnTable;
use crate::config::tables::{Conditions, TableRule};
use crate::report::{Action, Amount};
use crate::run::Run;
use crate::time::Timestamp;

/// A survey shows progress, and can be stopped, after this many rows.
const TICK_ROWS: NonZero<u64> = NonZero::new(1 << 14).unwrap();
/// A smaller table may be emptied without `--force`.
const FEWEST_GUARDED_ROWS: u64 = 10;

/// An entry, with the rows that its rule lets go.
pub(super) struct SurveyedEntry<'a> {
    pub config: &'a OwnTable,
    pub table: TableId,
    pub rule: CompiledRule,
    pub basis: SurveyBasis,
    pub candidates: Spool<Candidate>,
    /// How many of the candidates are still in their grace.
    pub in_grace: u64,
    /// What a sweep must store of a `keep` rule.
    pub keep_state: Option<(Sightings, GuardRecord)>,
}

impl<'a> SurveyedEntry<'a> {
    /// Records in `tally` the rows that the rule does not want and that stay all the same.
    pub fn take(
        run: &mut Run<'_>,
        tally: &Tally,
        config: &'a OwnTable,
        table: TableId,
        rule: CompiledRule,
    ) -> Result<Self> {
        if run.options.validate || run.config.retention.validate {
            validate(run, tally, table, &rule)?;
        }
        let (file, tick, is_keep) =
            (SpoolFile::default(), run.tick("reading keys"), config.is_keep());
        let (basis, found) = run.with_retry(|catalog| {
            let mut found = Found::new(&file);
            let basis = catalog.survey_table(&rule, |row| {
                let seen = found.unwanted.len() + found.not_understood.len() + 1;
                if seen % TICK_ROWS == 0 {
                    tick(seen)?;
                }
                found.add(row, is_keep)
            })?;
            Ok((basis, found))
        })?;

        let doubt = match &config.rule {
            TableRule::Conditions(Conditions { age: Some(age), .. }) => {
                RowReason::UnreadableTime(&age.column)
            }
            _ => RowReason::IncomparableId,
        };
        for row in found.not_understood.iter() {
            let (id, version) = row?;
            tally.record(table, doubt, RowName { id: &id, version })?;
        }
        let Found { unwanted, dataset_rows, fingerprints, .. } = found;
        if !is_keep {
            let mut entry = Self {
                config,
                table,
                rule,
                basis,
                candidates: unwanted,
                in_grace: 0,
                keep_state: None,
            };
            entry.guard_against_emptying(run, tally, &file)?;
            return Ok(entry);
        }
        let survey = KeepSurvey {
            config,
            table,
            rule: &rule,
            unwanted: &unwanted,
            dataset_rows: &dataset_rows,
            file: &file,
        };
        let KeepVerdicts { candidates, in_grace, sightings, guard } =
            survey.judge(run, tally, fingerprints)?;
        Ok(Self {
            config,
            table,
            rule,
            basis,
            candidates,
            in_grace,
            keep_state: Some((sightings, guard)),
        })
    }

    /// Stores what the next sweep must know.
    pub fn remember(&self, run: &mut Run<'_>) -> Result<()> {
        let (Some((sightings, guard)), now) = (&self.keep_state, run.now()) else { return Ok(()) };
        // Without its sightings, the guard's record would not know the datasets that it is about.
        sightings.save(run)?;
        run.with_retry(|catalog| catalog.save_table_guard(sightings.rule(), *guard, now))
    }

    /// The verdict on rows with this id that the rule wants.
    pub fn retained(&self, id: &str, rows: u64) -> Action {
        let reason =
            if self.config.is_keep() { RowReason::Retained } else { RowReason::ConditionsNotMet };
        Action::new(
            reason.outcome(),
            &reason,
            &self.config.name,
            RowName { id, version: None },
            Amount::rows(rows),
        )
    }

    /// Why one of this entry's candidates goes.
    pub fn reason(&self, row: &Candidate) -> RowReason<'a> {
        let since = Timestamp::from_millis(row.unwanted_since);
        match &self.config.rule {
            TableRule::Conditions(conditions) => RowReason::MeetsConditions(conditions),
            TableRule::Keep(_) if row.is_listed => RowReason::NotRetained { since },
            TableRule::Keep(_) => RowReason::Unlisted { since },
        }
    }

    fn guard_against_emptying(
        &mut self,
        run: &mut Run<'_>,
        tally: &Tally,
        file: &SpoolFile,
    ) -> Result<()> {
        let (unwanted, max_percent) = (self.candidates.len(), self.config.max_vanished);
        if unwanted == 0 || run.options.force {
            return Ok(());
        }
        let enough =
            grace::enough_to_pass(unwanted, max_percent.unwrap_or(100.0)).max(FEWEST_GUARDED_ROWS);
        let stored = run.with_retry(|catalog| catalog.count_stored(&self.rule, enough))?;
        if !removes_too_much(unwanted, stored, max_percent) {
            return Ok(());
        }
        let name = &self.config.name;
        let refusal = format!(
            "this would delete {unwanted} of the {stored} rows of {name}; if that is meant"
        );
        tally.with_pass(self.table, |pass| pass.guard(refusal));
        for row in std::mem::replace(&mut self.candidates, Spool::new(file)).iter() {
            tally.record(self.table, RowReason::Guarded, row?.name())?;
        }
        Ok(())
    }
}

/// The guard of an entry without `keep`. Unless the entry sets a share, it only refuses to empty
/// the table.
fn removes_too_much(unwanted: u64, stored: u64, max_percent: Option<f64>) -> bool {
    let is_too_much = match max_percent {
        None => unwanted >= stored,
        Some(percent) => unwanted.min(stored) as f64 * 100.0 > stored as f64 * percent,
    };
    stored >= FEWEST_GUARDED_ROWS && is_too_much
}

/// What one pass over a rule's query has found.
struct Found {
    unwanted: Spool<Candidate>,
    not_understood: Spool<(String, Option<i64>)>,
    /// Under `keep`, [`UnwantedRow::dataset_rows`] for each of `unwanted`.
    dataset_rows: Spool<Option<u64>>,
    fingerprints: Fingerprints,
}

impl Found {
    fn new(file: &SpoolFile) -> Self {
        Self {
            unwanted: Spool::new(file),
            not_understood: Spool::new(file),
            dataset_rows: Spool::new(file),
            fingerprints: Fingerprints::new(file),
        }
    }

    fn add(&mut self, row: UnwantedRow, is_keep: bool) -> Result<()> {
        let UnwantedRow { address, id, version, is_listed, fingerprint, .. } = row;
        if !row.is_understood {
            return self.not_understood.push(&(id, version));
        }
        if is_keep {
            self.fingerprints.add(fingerprint)?;
            self.dataset_rows.push(&row.dataset_rows)?;
        }
        let (unwanted_since, is_in_grace) = (0, false);
        self.unwanted.push(&Candidate {
            address,
            id,
            version,
            fingerprint,
            is_listed,
            unwanted_since,
            is_in_grace,
        })
    }
}

/// `--validate`. Both ways read one snapshot, so they can differ only through a damaged index.
fn validate(run: &mut Run<'_>, tally: &Tally, table: TableId, rule: &CompiledRule) -> Result<()> {
    let Some(keys) = run.with_retry(|catalog| catalog.validate_table(rule))? else {
        return Err(Error::Mismatch(
            "seeking and scanning find different rows, so nothing is deleted here; rebuild the \
             indexes of the table, and of those that its rule reads, with REINDEX"
                .into(),
        ));
    };
    tally.with_pass(table, |pass| {
        pass.measure("keys_validated", keys);
        pass.note(format!("seeking agrees with a visit to all {keys} keys"));
    });
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn conditions_may_take_all_but_the_last_row_unless_the_entry_sets_a_share() {
        assert!(removes_too_much(10, 10, None));
        assert!(!removes_too_much(9, 9, None) && !removes_too_much(999, 1000, None));
        assert!(removes_too_much(21, 100, Some(20.0)) && !removes_too_much(20, 100, Some(20.0)));
        assert!(!removes_too_much(100, 100, Some(100.0)));
    }
}
