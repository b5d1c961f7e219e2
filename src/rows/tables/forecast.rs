//! Adds to a plan how many rows of each table will have gone once every grace has ended.

use super::candidate::Marks;
use super::graph::TableGraph;
use super::survey::SurveyedEntry;
use super::tally::Tally;
use crate::catalog;
use crate::catalog::tables::CompiledRule;
use crate::config::tables::TableRule;
use crate::report::Outcome;
use crate::run::Run;

const ROWS_AFTER_GRACE: &str = "rows_after_grace";

pub(super) struct Forecast {
    /// How rows would stand if every grace had ended.
    pub marks: Marks,
    /// The rules of the entries so far, each as it will be once those before it have been swept.
    earlier_rules: Vec<CompiledRule>,
}

/// `later` is the tally of a plan in which every grace had ended.
pub(super) fn add_totals(graph: &TableGraph, tally: &Tally, later: &Tally) {
    for table in 0..graph.tables.len() {
        let rows = later.take_pass(table).total(Outcome::Deleted).count;
        tally.with_pass(table, |pass| {
            if rows > pass.total(Outcome::Deleted).count {
                pass.measure(ROWS_AFTER_GRACE, rows);
            }
        });
    }
}

impl Forecast {
    pub fn new() -> catalog::Result<Self> {
        Ok(Self { marks: Marks::new()?, earlier_rules: Vec::new() })
    }

    /// Rows can become unwanted because those of an earlier entry go, if `keep` reads its table.
    pub fn add_freed_rows(
        &mut self,
        run: &mut Run<'_>,
        graph: &TableGraph,
        tally: &Tally,
        entry: SurveyedEntry<'_>,
    ) -> catalog::Result<()> {
        let (mut rule, now) = (entry.rule, run.now());
        let mut has_garbage = !entry.candidates.is_empty();
        // A parent waits for the children that point at it, so it frees none of them by going.
        if let TableRule::Keep(keep) = &entry.config.rule
            && graph.edges_from(entry.table).next().is_none()
        {
            let earlier: Vec<_> = self.earlier_rules.iter().collect();
            if let Some(keep) =
                run.with_retry(|catalog| catalog.keep_after(keep, &rule, &earlier))?
            {
                let later = TableRule::Keep(keep);
                rule = run.with_retry(|catalog| catalog.compile_rule(&rule.table, &later, now))?;
                let rows = run.with_retry(|catalog| {
                    let mut rows = 0;
                    catalog.survey_table(&rule, |row| {
                        rows += u64::from(row.is_understood);
                        Ok(())
                    })?;
                    Ok(rows)
                })?;
                if rows > entry.candidates.len() {
                    has_garbage = true;
                    tally.with_pass(entry.table, |pass| pass.peak(ROWS_AFTER_GRACE, rows));
                }
            }
        }
        if has_garbage {
            self.earlier_rules.push(rule);
        }
        Ok(())
    }
}
