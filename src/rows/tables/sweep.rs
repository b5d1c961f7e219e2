//! One run over the entries. Entries that can affect each other are all surveyed before any of
//! them is swept, so a sweep removes exactly what a plan has shown.

use super::candidate::{Mark, Marks};
use super::check;
use super::forecast::{self, Forecast};
use super::graph::{FamilyTables, TableGraph, TableId};
use super::removal;
use super::scope::{RemovalScope, ScopeMode};
use super::survey::SurveyedEntry;
use super::tally::{RowDetail, Tally};
use super::wanted_again;
use crate::catalog;
use crate::config::{Config, OwnTable};
use crate::report::Pass;
use crate::rows::engine::{self, report_space};
use crate::run::{Halt, Run};

pub(super) struct TableSweep<'a> {
    pub entries: &'a [OwnTable],
    pub graph: TableGraph,
    pub tally: Tally,
    marks: Marks,
    forecast: Forecast,
    /// The entries that have been surveyed and not yet swept.
    pub surveyed: Vec<SurveyedEntry<'a>>,
    /// The tables of the entries whose passes have not yet been handed out.
    unreported: Vec<TableId>,
}

impl<'a> TableSweep<'a> {
    pub fn new(run: &mut Run<'_>, config: &'a Config, detail: RowDetail) -> catalog::Result<Self> {
        let entries = &config.catalog.tables;
        let graph = run.with_retry(|catalog| TableGraph::read(catalog, entries))?;
        let tally = Tally::new(&graph, entries, detail);
        Ok(Self {
            entries,
            graph,
            tally,
            marks: Marks::new()?,
            forecast: Forecast::new()?,
            surveyed: Vec::new(),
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
            if entries.iter().any(|entry| entry.in_grace > 0) {
                let later = Tally::new(&self.graph, self.entries, RowDetail::Nothing);
                self.remove(run, &entries, &self.forecast.marks, &later, ScopeMode::Forecast)?;
                forecast::add_totals(&self.graph, &self.tally, &later);
            }
            for entry in entries {
                let table = entry.table;
                self.forecast
                    .add_freed_rows(run, &self.graph, &self.tally, entry)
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

    /// Works out what a sweep of the surveyed entries would do, and returns them.
    pub fn plan(&mut self, run: &mut Run<'_>) -> Result<Vec<SurveyedEntry<'a>>, Halt> {
        let entries = self.parents_first();
        self.remove(run, &entries, &self.marks, &self.tally, ScopeMode::Plan)?;
        Ok(entries)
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
}
