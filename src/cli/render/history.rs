//! The runs that the catalog has recorded.

use indicatif::HumanCount;

use super::actions::action_table;
use super::report::report;
use super::table::table;
use crate::catalog::RunRecord;
use crate::report::{Action, Amount, Report, first_few};
use crate::time::brief;

/// How many lines `runs RUN` shows without `--verbose`.
const FEW_ACTIONS: usize = 100;

pub(in crate::cli) fn runs(runs: &[RunRecord]) -> String {
    if runs.is_empty() {
        return "No run has been recorded yet.\n".into();
    }
    let rows = runs.iter().map(|record| {
        [
            record.run.to_string(),
            record.started_at.to_string(),
            record.finished_at.map_or("-".into(), |end| brief(end.since(record.started_at))),
            record.status.name().into(),
            record.origin.clone(),
            HumanCount(record.rows_deleted).to_string(),
            HumanCount(record.files_moved).to_string(),
            HumanCount(record.files_purged).to_string(),
            first_few(&record.targets, 3),
        ]
    });
    table(
        [
            ">RUN",
            "STARTED",
            ">TOOK",
            "STATUS",
            "BY",
            ">ROWS DELETED",
            ">FILES MOVED",
            ">PURGED",
            "TARGETS",
        ],
        rows,
    )
}

pub(in crate::cli) fn one_run(
    record: &RunRecord,
    stored: Option<&Report>,
    actions: &[Action],
    verbose: bool,
) -> String {
    let mut text = runs(std::slice::from_ref(record)) + "\n";
    let (listed, mut actions) = (actions.len() as u64, actions.to_vec());
    // The history has a line for each piece of a large item.
    actions.dedup_by(|next, kept| {
        let same = *next == Action { amount: next.amount, ..kept.clone() };
        kept.amount += if same { next.amount } else { Amount::default() };
        same
    });
    let shown = &actions[..actions.len().min(if verbose { usize::MAX } else { FEW_ACTIONS })];
    if !shown.is_empty() {
        text += &(action_table(shown, false) + "\n");
    }
    if shown.len() < actions.len() {
        text += &format!("--verbose lists {} actions.\n\n", HumanCount(actions.len() as u64));
    }
    if listed < record.actions {
        let (kept, all) = (HumanCount(listed), HumanCount(record.actions));
        text += &format!("The history keeps {kept} of this run's {all} actions.\n\n");
    }
    text + &stored.map(|stored| report(stored, verbose)).unwrap_or_default()
}
