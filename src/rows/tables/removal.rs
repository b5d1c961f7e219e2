//! Removes the candidates of one entry with their families or, in a plan, works out what would go.

use std::sync::{Mutex, PoisonError};

use super::candidate::{Candidate, Mark};
use super::graph::{ChildAction, Edge, TableId};
use super::large;
use super::queue::CandidateQueue;
use super::reason::RowReason;
use super::round::{Round, RoundState};
use super::scope::{RemovalScope, ScopeMode};
use super::spool::{Spool, SpoolFile};
use super::worker;
use crate::catalog::archive::{BatchFilter, Link, NoHooks, RemovalSettings, RestoreSettings};
use crate::catalog::tables::OnDelete;
use crate::report::{Pass, PassKind};
use crate::rows::engine;
use crate::run::{Halt, Run};

/// Fewer candidates than this are not worth another connection.
const CANDIDATES_FOR_A_CONNECTION: u64 = 500;

/// A sweep leaves no large family half deleted, even one that an earlier run began: it finishes
/// it or, if the root stays, restores it.
pub(super) fn remove(run: &mut Run<'_>, scope: RemovalScope<'_>) -> Result<(), Halt> {
    if scope.mode != ScopeMode::Sweep {
        return remove_in_rounds(run, scope, &[]);
    }
    let target = &scope.entry.config.name;
    let begun_earlier = unfinished_families(run, target)?;
    let removed = remove_in_rounds(run, scope, &begun_earlier);
    if removed.as_ref().is_err_and(Halt::ends_the_run) {
        return removed;
    }
    for id in unfinished_families(run, target)? {
        if run.with_retry(|catalog| catalog.count_with_id(&scope.entry.rule, &id))? > 0 {
            restore_pieces(run, scope, &large::piece_label(&id))?;
        }
    }
    removed
}

/// Goes through the candidates in rounds. A round leaves to the next one the rows that were busy,
/// and chains of keys that it entered from the wrong end.
fn remove_in_rounds(
    run: &mut Run<'_>,
    scope: RemovalScope<'_>,
    begun_earlier: &[String],
) -> Result<(), Halt> {
    let (entry, file) = (scope.entry, SpoolFile::default());
    let reach = scope.graph.reach(entry.table);
    let watched_tables = watched_tables(scope, &reach);
    // Several connections would then take each other's rows.
    let mut edges = reach.iter().flat_map(|&table| scope.graph.edges_to(table));
    let families_include_candidates = edges.any(|edge| scope.entry_for(edge.child).is_some());
    // Newer rows usually point at older ones, and a row can go alone once nothing points at it.
    let mut is_reversed =
        scope.graph.edges_from(entry.table).any(|edge| reach.contains(&edge.parent));
    let (mut deferred, mut idle_rounds): (Option<Spool<Candidate>>, _) = (None, 0);
    let mut is_last = false;
    loop {
        let candidates = deferred.as_ref().unwrap_or(&entry.candidates);
        if candidates.is_empty() {
            return Ok(());
        }
        let state = RoundState {
            queue: CandidateQueue::new(candidates, is_reversed),
            deferred: Spool::new(&file),
            spared: Spool::new(&file),
            to_restore: Vec::new(),
            has_removed: false,
            met_long_chain: false,
            open_writer: None,
            failures: 0,
        };
        let round = Round {
            scope,
            watched_tables: &watched_tables,
            begun_earlier,
            is_last,
            state: Mutex::new(state),
        };
        let connections = match deferred.is_some() || families_include_candidates {
            true => 1,
            false => candidates.len().div_ceil(CANDIDATES_FOR_A_CONNECTION) as usize,
        };
        run_round(run, &round, &reach, connections)?;

        let mut state = round.state.into_inner().unwrap_or_else(PoisonError::into_inner);
        for spared in state.spared.iter() {
            let (table, address, obstacle) = spared?;
            if let Some(Mark::Due(_)) = scope.marks.get(table, &address)? {
                scope.marks.set(table, &address, &Mark::Stays(obstacle))?;
            }
        }
        while let rest @ [_, ..] = &state.queue.take(1024)?[..] {
            rest.iter().try_for_each(|candidate| state.deferred.push(candidate))?;
        }
        if let Some(writer) = &state.open_writer {
            return postpone(scope, &state.deferred, writer);
        }
        idle_rounds = if state.has_removed { 0 } else { idle_rounds + 1 };
        is_last = !state.met_long_chain || idle_rounds >= 2;
        // The deferred rows are in the order of this round.
        is_reversed = state.met_long_chain;
        let RoundState { deferred: next, .. } = state;
        deferred = Some(next);
    }
}

fn run_round(
    run: &mut Run<'_>,
    round: &Round<'_>,
    reach: &[TableId],
    connections: usize,
) -> Result<(), Halt> {
    let scope = round.scope;
    if scope.mode != ScopeMode::Sweep {
        return worker::work(round, run);
    }
    let target = &scope.entry.config.name;
    // Every key is checked here. SQLite must not cascade, because its application may not.
    let settings = RemovalSettings {
        target: target.clone(),
        links: links(scope, reach),
        enforce_foreign_keys: false,
    };
    loop {
        let mut figures = Pass::new(target, PassKind::Catalog, target);
        let worked = engine::with_workers(run, &mut figures, &settings, connections, |worker| {
            worker::work(round, worker)
        });
        scope.tally.with_pass(scope.entry.table, |pass| {
            for (name, value) in figures.measures {
                if name.starts_with("longest_") {
                    pass.peak(&name, value)
                } else {
                    pass.measure(&name, value)
                }
            }
        });
        let labels = std::mem::take(&mut round.state().to_restore);
        labels.iter().try_for_each(|label| restore_pieces(run, scope, label))?;
        if worked.is_err() || labels.is_empty() {
            return worked;
        }
    }
}

/// The ids of the roots of large families that have lost pieces and have not gone.
pub(super) fn unfinished_families(run: &mut Run<'_>, target: &str) -> Result<Vec<String>, Halt> {
    let filter = BatchFilter { target: Some(target), ..BatchFilter::default() };
    let batches = run.with_retry(|catalog| catalog.archived_batches(filter))?;
    Ok(large::unfinished(batches.iter().filter_map(|batch| batch.label.as_deref())))
}

fn restore_pieces(run: &mut Run<'_>, scope: RemovalScope<'_>, label: &str) -> Result<(), Halt> {
    let (entry, control) = (scope.entry, run.control);
    let filter = BatchFilter { run: None, target: Some(&entry.config.name), label: Some(label) };
    scope.tally.with_pass(entry.table, |pass| {
        match run.config.quarantine.rows {
            true => pass.note(format!(
                "a large family must stay after all, so the archived {label} is restored"
            )),
            false => pass.fail(format!(
                "a large family must stay after all, but {label} has been deleted with no archive"
            )),
        }
        let derived_tables = &run.config.quarantine.derived_tables;
        let settings = RestoreSettings { hooks: &NoHooks, derived_tables };
        engine::restore(run.catalog(), control, pass, filter, settings)
    })
}

/// Leaves these candidates for the next run.
fn postpone(
    scope: RemovalScope<'_>,
    candidates: &Spool<Candidate>,
    writer: &str,
) -> Result<(), Halt> {
    let table = scope.entry.table;
    for candidate in candidates.iter() {
        let candidate = candidate?;
        let mark =
            if scope.is_marked(table) { scope.marks.get(table, &candidate.address)? } else { None };
        if scope.is_due(&candidate) && !matches!(mark, Some(Mark::Gone)) {
            scope.tally.record(table, RowReason::OpenWriter(writer), candidate.name())?;
        }
    }
    Ok(())
}

/// The tables in which an open write could make a row wanted, or give it a child that no lock on
/// the row keeps out.
fn watched_tables(scope: RemovalScope<'_>, reach: &[TableId]) -> Vec<String> {
    let mut tables = Vec::new();
    for &table in reach {
        if let Some(entry) = scope.entry_for(table) {
            tables.extend(entry.basis.tables_read.iter().cloned());
            tables.extend(entry.config.is_keep().then(|| "lakesweep_pins".into()));
        }
        let undeclared =
            scope.graph.edges_to(table).filter(|edge| edge.key.on_delete == OnDelete::Undeclared);
        tables.extend(undeclared.map(|edge| scope.graph.tables[edge.child].sql.clone()));
    }
    tables.sort();
    tables.dedup();
    tables
}

/// The keys by which undo keeps a family together.
fn links(scope: RemovalScope<'_>, reach: &[TableId]) -> Vec<Link> {
    let graph = scope.graph;
    let is_nulled = |edge: &&Edge| {
        matches!(edge.on_delete, ChildAction::SetNull(_)) && reach.contains(&edge.parent)
    };
    let edges = graph.edges.iter().filter(|edge| graph.is_swept(edge.parent));
    let edges = edges.filter(|edge| reach.contains(&edge.child) || is_nulled(edge));
    let link = |edge: &Edge| Link {
        child: graph.tables[edge.child].sql.clone(),
        child_columns: edge.key.child_columns.clone(),
        parent: graph.tables[edge.parent].sql.clone(),
        parent_columns: edge.key.parent_columns.clone(),
    };
    edges.map(link).collect()
}
