//! What a run has found in each table. Every table gets a pass of its own in the report.

use std::sync::{Mutex, MutexGuard};

use super::candidate::RowName;
use super::graph::{TableGraph, TableId};
use super::reason::RowReason;
use super::spool::{Spool, SpoolFile};
use crate::catalog::Result;
use crate::config::OwnTable;
use crate::report::{Action, Amount, Outcome, Pass, PassKind, Reason};
use crate::sync::lock;

/// How many rows of a table in `with` a report names.
const SAMPLE_ROWS: u64 = 3;

pub(super) struct Tally(Mutex<TallyState>);

struct TallyState {
    /// By [`TableId`].
    passes: Vec<Pass>,
    detail: RowDetail,
}

/// What is kept of single rows, besides the examples in the passes.
pub(super) enum RowDetail {
    Nothing,
    /// For `plan --list`: the table and the name of every row that goes.
    Deleted(Spool<(String, String)>),
    /// For `explain`: the verdicts on the rows with this id.
    Verdicts {
        id: String,
        verdicts: Vec<Action>,
    },
}

impl RowDetail {
    pub fn deleted() -> Self {
        Self::Deleted(Spool::new(&SpoolFile::default()))
    }

    pub fn verdicts_on(id: &str) -> Self {
        Self::Verdicts { id: id.into(), verdicts: Vec::new() }
    }
}

impl Tally {
    pub fn new(graph: &TableGraph, entries: &[OwnTable], detail: RowDetail) -> Self {
        let passes = graph.tables.iter().enumerate().map(|(id, table)| match graph.entry_of(id) {
            Some(entry) => Pass::new(&entries[entry].name, PassKind::Catalog, &entries[entry].name),
            None => Pass::new("", PassKind::Catalog, &table.name),
        });
        Self(Mutex::new(TallyState { passes: passes.collect(), detail }))
    }

    fn lock(&self) -> MutexGuard<'_, TallyState> {
        lock(&self.0)
    }

    pub fn with_pass<T>(&self, table: TableId, work: impl FnOnce(&mut Pass) -> T) -> T {
        work(&mut self.lock().passes[table])
    }

    /// Takes what has been recorded for a table, and starts afresh.
    pub fn take_pass(&self, table: TableId) -> Pass {
        self.with_pass(table, |pass| {
            let blank = Pass::new(&pass.target, pass.kind, &pass.place);
            std::mem::replace(pass, blank)
        })
    }

    /// Takes the details so far, and starts afresh.
    pub fn take_detail(&self) -> RowDetail {
        let detail = &mut self.lock().detail;
        let blank = match detail {
            RowDetail::Nothing => RowDetail::Nothing,
            RowDetail::Deleted(_) => RowDetail::deleted(),
            RowDetail::Verdicts { id, .. } => RowDetail::verdicts_on(id),
        };
        std::mem::replace(detail, blank)
    }

    pub fn record(&self, table: TableId, reason: RowReason<'_>, row: RowName<'_>) -> Result<()> {
        let (outcome, one) = (reason.outcome(), Amount::rows(1));
        let TallyState { passes, detail } = &mut *self.lock();
        let pass = &mut passes[table];
        pass.record(outcome, &reason, row, one);
        match detail {
            RowDetail::Deleted(rows) if outcome == Outcome::Deleted => {
                rows.push(&(pass.place.clone(), row.to_string()))?;
            }
            RowDetail::Verdicts { id, verdicts } if id == row.id => {
                let verdict = Action::new(outcome, &reason, &pass.place, row, one);
                let is_same = |last: &&mut Action| {
                    **last == Action { amount: last.amount, ..verdict.clone() }
                };
                match verdicts.last_mut().filter(is_same) {
                    Some(last) => last.amount += one,
                    None => verdicts.push(verdict),
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// How many more of a table's deleted rows need their ids, for [`Self::record_family`].
    pub fn ids_wanted(&self, table: TableId) -> usize {
        let state = self.lock();
        match state.detail {
            RowDetail::Deleted(_) => usize::MAX,
            _ => SAMPLE_ROWS.saturating_sub(state.passes[table].total(Outcome::Deleted).count)
                as usize,
        }
    }

    /// Counts `rows` rows that go with those of the entry `root`. `ids` are some of them.
    pub fn record_family(
        &self,
        table: TableId,
        root: &str,
        rows: u64,
        ids: &[String],
    ) -> Result<()> {
        let reason = RowReason::Family(root);
        ids.iter().try_for_each(|id| self.record(table, reason, RowName { id, version: None }))?;
        let unnamed = Amount::rows(rows.saturating_sub(ids.len() as u64));
        self.with_pass(table, |pass| {
            match pass.findings.iter_mut().find(|finding| finding.reason == reason.code()) {
                Some(finding) => finding.amount += unnamed,
                None if rows > 0 => pass.record(Outcome::Deleted, &reason, "rows", unnamed),
                None => {}
            }
        });
        Ok(())
    }
}
