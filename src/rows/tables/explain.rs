//! The `explain` command for an entry.

use super::sweep::TableSweep;
use super::tally::RowDetail;
use crate::catalog;
use crate::report::Action;
use crate::run::{Halt, Run};

/// Says why the rows of one entry with this id stay or go. The sweep's detail must be the
/// verdicts on that id.
pub(super) fn explain(
    mut sweep: TableSweep<'_>,
    run: &mut Run<'_>,
    index: usize,
    id: &str,
) -> Result<Vec<Action>, Halt> {
    let root = sweep.graph.entries[index].as_ref().map_err(Clone::clone)?.root;
    let (table, rule, now) = (&sweep.graph.tables[root], &sweep.entries[index].rule, run.now());
    let rule = run.with_retry(|catalog| catalog.compile_rule(table, rule, now))?;
    let stored = run.with_retry(|catalog| catalog.count_with_id(&rule, id))?;
    if stored == 0 {
        return Ok(Vec::new());
    }
    sweep.survey(run, index)?;
    if sweep.surveyed.is_empty() {
        let pass = sweep.take_passes().remove(0);
        return Err(
            catalog::Error::Mismatch([pass.errors, pass.refusals].concat().join("; ")).into()
        );
    }
    // Whether a row can go depends on the entries whose rows point at it.
    for table in sweep.graph.reach(root).into_iter().skip(1) {
        if let Some(other) =
            sweep.graph.entry_of(table).filter(|&other| sweep.graph.entries[other].is_ok())
        {
            sweep.survey(run, other)?;
        }
    }
    let entries = sweep.plan(run)?;
    let Some(entry) = entries.iter().find(|entry| entry.table == root) else {
        return Ok(Vec::new());
    };
    let RowDetail::Verdicts { mut verdicts, .. } = sweep.tally.take_detail() else {
        return Ok(Vec::new());
    };
    verdicts.retain(|verdict| verdict.place == entry.config.name);
    let judged: u64 = verdicts.iter().map(|verdict| verdict.amount.count).sum();
    verdicts.extend((stored > judged).then(|| entry.retained(id, stored - judged)));
    Ok(verdicts)
}
