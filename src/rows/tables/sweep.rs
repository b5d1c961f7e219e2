//! One run over the entries. Entries that can affect each other are all surveyed before any of
//! them is swept, so a sweep removes exactly what a plan has shown.

use super::candidate::{Mark, Marks};
use super::check;
use super::graph::{FamilyTables, TableGraph, TableId};
use super::removal;
use super::scope::{RemovalScope, ScopeMode};
use super::survey::SurveyedEntry;
use super::tally::{RowDetail, Tally};
use super::wanted_again;
use crate::catalog;
use crate::catalog::tables::CompiledRule;
use crate::config::tables::TableRule;
use crate::config::{Config, OwnTable};
use crate::report::{Action, Outcome, Pass};
use crate::rows::engine::{self, report_space};
use crate::run::{Halt, Run};

const ROWS_AFTER_GRACE: &str = "rows_after_grace";

pub(super) struct TableSweep<'a> {
    entries: &'a [OwnTable],
    graph: TableGraph,
    tally: Tally,
    marks: Marks,
    /// For a plan, how rows would stand if every grace had ended.
    forecast_marks: Marks,
    /// The entries that have been surveyed and not yet swept.
    surveyed: Vec<SurveyedEntry<'a>>,
    /// For a plan, the rules of the entries so far, each as it will be once those before it have been swept.
    earlier_rules: Vec<CompiledRule>,
    /// The tables of the entries whose passes have not yet been handed out.
    unreported: Vec<TableId>,
}

impl<'a> TableSweep<'a> {
    pub fn new(run: &mut Run<'_>, config: &'a Config, detail: RowDetail) -> catalog::Result<Self> {
        let entries = &config.catalog.tables;
        let graph = run.with_retry(|catalog| TableGraph::read(catalog, entries))?;
        let tally = Tally::new(&graph, entries, detail);
        let (marks, forecast_marks) = (Marks::new()?, Marks::new()?);
        Ok(Self {
            entries,
            graph,
            tally,
            marks,
            forecast_marks,
            surveyed: Vec::new(),
            earlier_rules: Vec::new(),
            unreported: Vec::new(),
        })
    }

    /// Whether this entry must be surveyed before earlier ones are swept.
    pub fn is_entangled(&self, index: usize) -> bool {
        self.graph.is_entangled(index, &self.entries[index])
    }

    /// Fails only if the entry has no table to report on, or the run must end.
    pub fn survey(&mut self, run: &mut Run<'_>, index: usize) -> Result<(), Halt> {
        let family = self.graph.entries[index].as_ref().map_err(Clone::clone)?;
        self.unreported.push(family.root);
        match self.survey_entry(run, &self.entries[index], family) {
            Ok(entry) => self.surveyed.extend(entry),
            Err(error) => self.fail(family.root, error.into())?,
        }
        Ok(())
    }

    fn survey_entry(
        &self,
        run: &mut Run<'_>,
        config: &'a OwnTable,
        family: &FamilyTables,
    ) -> catalog::Result<Option<SurveyedEntry<'a>>> {
        let (graph, root, now) = (&self.graph, family.root, run.now());
        let rule =
            run.with_retry(|catalog| catalog.compile_rule(&graph.tables[root], &config.rule, now))?;
        if let Some(refusal) = check::unlisted_cascades(graph, family) {
            self.tally.with_pass(root, |pass| pass.refuse(refusal));
            return Ok(None);
        }
        if let Some(missing) =
            check::missing_rights(graph, family, config).filter(|_| !run.is_plan())
        {
            return Err(catalog::Error::Mismatch(missing));
        }
        let advice = check::index_advice(run.catalog(), graph, family, &rule);
        self.tally.with_pass(root, |pass| {
            advice.iter().for_each(|advice| pass.note(advice));
            for id in rule.inverted_ranges() {
                pass.note(format!("the dataset {id:?} keeps everything: `keep` gave it a min_version above its max_version"));
            }
        });
        SurveyedEntry::take(run, &self.tally, config, root, rule).map(Some)
    }

    /// Records a failure that concerns one table, and returns one that ends the run.
    fn fail(&self, table: TableId, halt: Halt) -> Result<(), Halt> {
        if halt.ends_the_run() {
            return Err(halt);
        }
        self.tally.with_pass(table, |pass| pass.fail(halt));
        Ok(())
    }

    /// Sweeps the entries that have been surveyed or, in a plan, works out what that would do.
    pub fn sweep(&mut self, run: &mut Run<'_>) -> Result<(), Halt> {
        let entries = self.parents_first();
        for entry in entries.iter().filter(|entry| entry.config.is_keep()) {
            // Its rows may have gone with those of any entry that they point at.
            let has_reach =
                |other: &&SurveyedEntry<'_>| self.graph.reach(other.table).contains(&entry.table);
            let targets: Vec<_> =
                entries.iter().filter(has_reach).map(|other| other.config.name.as_str()).collect();
            let noticed = self
                .tally
                .with_pass(entry.table, |pass| wanted_again::report(run, pass, entry, &targets));
            noticed.or_else(|error| self.fail(entry.table, error.into()))?;
        }
        if run.is_plan() {
            self.remove(run, &entries, &self.marks, &self.tally, ScopeMode::Plan)?;
            if let (RowDetail::Deleted(rows), Some(list)) =
                (self.tally.take_detail(), run.control.list)
            {
                rows.iter().try_for_each(|row| row.map(|(table, key)| list(&table, &key)))?;
            }
            self.forecast(run, &entries)?;
            for entry in entries {
                let table = entry.table;
                self.forecast_knock_on(run, entry)
                    .or_else(|error| self.fail(table, error.into()))?;
            }
        } else {
            let removed = self.remove(run, &entries, &self.marks, &self.tally, ScopeMode::Sweep);
            // What was found is worth storing even if the run is ending.
            for entry in &entries {
                entry.remember(run).or_else(|error| self.fail(entry.table, error.into()))?;
            }
            removed?;
        }
        for &table in &self.unreported {
            let tidied = self.tally.with_pass(table, |pass| {
                let has_problems = !(pass.errors.is_empty() && pass.refusals.is_empty());
                if has_problems && !removal::unfinished_families(run, &pass.target)?.is_empty() {
                    pass.note(
                        "the archive is not purged while a large family is only partly deleted",
                    );
                    return Ok(());
                }
                engine::purge_and_measure(run, pass, &pass.target.clone())?;
                if run.is_plan() { Ok(()) } else { report_space(run, pass) }
            });
            tidied.or_else(|halt| self.fail(table, halt))?;
        }
        Ok(())
    }

    /// The surveyed entries in the order of the config, except that a parent comes before its
    /// children. It then takes its family with it, or keeps it whole.
    fn parents_first(&mut self) -> Vec<SurveyedEntry<'a>> {
        let (mut waiting, mut ordered) = (std::mem::take(&mut self.surveyed), Vec::new());
        while !waiting.is_empty() {
            let has_parent = |child: &SurveyedEntry<'_>| {
                waiting.iter().any(|parent| self.graph.comes_before(parent.table, child.table))
            };
            let next = waiting.iter().position(|entry| !has_parent(entry)).unwrap_or(0);
            ordered.push(waiting.remove(next));
        }
        ordered
    }

    fn remove(
        &self,
        run: &mut Run<'_>,
        entries: &[SurveyedEntry<'_>],
        marks: &Marks,
        tally: &Tally,
        mode: ScopeMode,
    ) -> Result<(), Halt> {
        let scope_of =
            |entry| RemovalScope { graph: &self.graph, entry, entries, marks, tally, mode };
        for scope in entries.iter().map(scope_of).filter(|scope| scope.is_marked(scope.entry.table))
        {
            for candidate in scope.entry.candidates.iter() {
                let candidate = candidate?;
                if scope.is_due(&candidate) {
                    marks.set(
                        scope.entry.table,
                        &candidate.address.clone(),
                        &Mark::Due(candidate),
                    )?;
                }
            }
        }
        for scope in entries.iter().map(scope_of) {
            removal::remove(run, scope).or_else(|halt| self.fail(scope.entry.table, halt))?;
        }
        Ok(())
    }

    /// Adds to a plan how many rows of each table will have gone once every grace has ended.
    fn forecast(&self, run: &mut Run<'_>, entries: &[SurveyedEntry<'_>]) -> Result<(), Halt> {
        if entries.iter().all(|entry| entry.in_grace == 0) {
            return Ok(());
        }
        let later = Tally::new(&self.graph, self.entries, RowDetail::Nothing);
        self.remove(run, entries, &self.forecast_marks, &later, ScopeMode::Forecast)?;
        for table in 0..self.graph.tables.len() {
            let rows = later.take_pass(table).total(Outcome::Deleted).count;
            self.tally.with_pass(table, |pass| {
                if rows > pass.total(Outcome::Deleted).count {
                    pass.measure(ROWS_AFTER_GRACE, rows);
                }
            });
        }
        Ok(())
    }

    /// Rows can become unwanted because those of an earlier entry go, if `keep` reads its table.
    fn forecast_knock_on(
        &mut self,
        run: &mut Run<'_>,
        entry: SurveyedEntry<'_>,
    ) -> catalog::Result<()> {
        let (mut rule, now) = (entry.rule, run.now());
        let mut has_garbage = !entry.candidates.is_empty();
        // A parent waits for the children that point at it, so it frees none of them by going.
        if let TableRule::Keep(keep) = &entry.config.rule
            && self.graph.edges_from(entry.table).next().is_none()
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
                    self.tally.with_pass(entry.table, |pass| pass.peak(ROWS_AFTER_GRACE, rows));
                }
            }
        }
        if has_garbage {
            self.earlier_rules.push(rule);
        }
        Ok(())
    }

    /// The pass of each entry that has been swept, followed by those of the tables of its family.
    pub fn take_passes(&mut self) -> Vec<Pass> {
        let mut passes = Vec::new();
        for root in std::mem::take(&mut self.unreported) {
            let main = self.tally.take_pass(root);
            let reach = self.graph.reach(root);
            let edges = self.graph.edges.iter().filter(|edge| reach.contains(&edge.parent));
            let children =
                edges.map(|edge| edge.child).filter(|&table| self.graph.entry_of(table).is_none());
            let mut children: Vec<_> = children.map(|table| self.tally.take_pass(table)).collect();
            children.retain(|pass| !pass.is_empty() || !pass.measures.is_empty());
            children.iter_mut().for_each(|pass| pass.target.clone_from(&main.target));
            passes.push(main);
            passes.extend(children);
        }
        passes
    }

    /// Says why the rows of one entry with this id stay or go. Its detail must be the verdicts on that id.
    pub fn explain(
        mut self,
        run: &mut Run<'_>,
        index: usize,
        id: &str,
    ) -> Result<Vec<Action>, Halt> {
        let root = self.graph.entries[index].as_ref().map_err(Clone::clone)?.root;
        let (table, rule, now) = (&self.graph.tables[root], &self.entries[index].rule, run.now());
        let rule = run.with_retry(|catalog| catalog.compile_rule(table, rule, now))?;
        let stored = run.with_retry(|catalog| catalog.count_with_id(&rule, id))?;
        if stored == 0 {
            return Ok(Vec::new());
        }
        self.survey(run, index)?;
        if self.surveyed.is_empty() {
            let pass = self.take_passes().remove(0);
            return Err(
                catalog::Error::Mismatch([pass.errors, pass.refusals].concat().join("; ")).into()
            );
        }
        // Whether a row can go depends on the entries whose rows point at it.
        for table in self.graph.reach(root).into_iter().skip(1) {
            if let Some(other) =
                self.graph.entry_of(table).filter(|&other| self.graph.entries[other].is_ok())
            {
                self.survey(run, other)?;
            }
        }
        let entries = self.parents_first();
        self.remove(run, &entries, &self.marks, &self.tally, ScopeMode::Plan)?;
        let Some(entry) = entries.iter().find(|entry| entry.table == root) else {
            return Ok(Vec::new());
        };
        let RowDetail::Verdicts { mut verdicts, .. } = self.tally.take_detail() else {
            return Ok(Vec::new());
        };
        verdicts.retain(|verdict| verdict.place == entry.config.name);
        let judged: u64 = verdicts.iter().map(|verdict| verdict.amount.count).sum();
        verdicts.extend((stored > judged).then(|| entry.retained(id, stored - judged)));
        Ok(verdicts)
    }
}
