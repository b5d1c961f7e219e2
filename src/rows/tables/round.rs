//! What the connections share while they work through a list of candidates, and how it is reported.

use std::sync::{Mutex, MutexGuard};

use super::batch::{DeletedRows, Removed};
use super::candidate::{Candidate, Mark, Obstacle};
use super::graph::TableId;
use super::queue::CandidateQueue;
use super::reason::RowReason;
use super::scope::{RemovalScope, ScopeMode};
use super::spool::Spool;
use crate::catalog::Result;
use crate::catalog::tables::RowAddress;
use crate::sync::lock;

/// One pass through a list of candidates, which the connections share.
pub(super) struct Round<'a> {
    pub scope: RemovalScope<'a>,
    /// The quoted names of the tables whose open writes each transaction waits for.
    pub watched_tables: &'a [String],
    /// The ids of the roots of large families that an earlier run did not finish.
    pub begun_earlier: &'a [String],
    /// Whether rows that are held for the moment are reported, rather than tried again later.
    pub is_last: bool,
    pub state: Mutex<RoundState<'a>>,
}

pub(super) struct RoundState<'a> {
    pub queue: CandidateQueue<'a>,
    /// Candidates for the next round.
    pub deferred: Spool<Candidate>,
    /// Candidates of other entries that belong to roots which stay.
    pub spared: Spool<(TableId, RowAddress, Obstacle)>,
    /// The labels of large families that became wanted halfway. While there are any, no batch begins.
    pub to_restore: Vec<String>,
    pub has_removed: bool,
    /// Whether a chain of keys was too long to follow from its far end.
    pub met_long_chain: bool,
    /// A transaction of the application's that outlasted the wait, which ends the work.
    pub open_writer: Option<String>,
    pub failures: u64,
}

impl<'a> Round<'a> {
    pub fn state(&self) -> MutexGuard<'_, RoundState<'a>> {
        lock(&self.state)
    }

    /// Reports a root that stays, or leaves it for the next round.
    pub fn hold(&self, root: &Candidate, obstacle: Obstacle) -> Result<()> {
        let RemovalScope { entry, graph, marks, tally, .. } = self.scope;
        if obstacle.may_pass() && !self.is_last {
            return self.state().deferred.push(root);
        }
        if self.scope.is_marked(entry.table) {
            marks.set(entry.table, &root.address, &Mark::Stays(obstacle))?;
        }
        tally.record(entry.table, RowReason::Held(obstacle, graph), root.name())?;
        Ok(())
    }

    /// Marks rows as gone, so that the rest of the run does not count on them.
    pub fn mark_gone(&self, rows: &DeletedRows) -> Result<()> {
        self.state().has_removed = true;
        if self.scope.is_marked(rows.table) {
            rows.addresses
                .iter()
                .try_for_each(|row| self.scope.marks.set(rows.table, row, &Mark::Gone))?;
        }
        let keep_state =
            self.scope.entry_for(rows.table).and_then(|entry| entry.keep_state.as_ref());
        match keep_state.filter(|_| self.scope.mode == ScopeMode::Sweep) {
            Some((sightings, _)) => {
                sightings.forget(rows.candidates.iter().map(|row| row.fingerprint))
            }
            None => Ok(()),
        }
    }

    pub fn record_deleted(&self, rows: &DeletedRows) -> Result<()> {
        let RemovalScope { entry, tally, .. } = self.scope;
        self.mark_gone(rows)?;
        match self.scope.entry_for(rows.table) {
            Some(own) => rows
                .candidates
                .iter()
                .try_for_each(|row| tally.record(rows.table, own.reason(row), row.name())),
            None => tally.record_family(
                rows.table,
                &entry.config.name,
                rows.addresses.len() as u64,
                &rows.ids,
            ),
        }
    }

    pub fn record_nulled(&self, nulled: &[(TableId, u64)]) {
        for &(table, rows) in nulled {
            self.scope.tally.with_pass(table, |pass| pass.measure("keys_set_to_null", rows));
        }
    }

    pub fn record(&self, removed: &Removed) -> Result<()> {
        self.record_nulled(&removed.nulled);
        for spared in
            removed.spared.iter().filter(|(.., obstacle)| self.is_last || !obstacle.may_pass())
        {
            self.state().spared.push(spared)?;
        }
        removed.deleted.iter().try_for_each(|rows| self.record_deleted(rows))
    }
}
