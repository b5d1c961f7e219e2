//! Single items with their outcomes, for `explain` and `runs RUN`.

use bytesize::ByteSize;
use indicatif::HumanCount;

use super::report::verb;
use super::table::table;
use crate::report::{Action, Amount, Plain};

pub(in crate::cli) fn verdicts(verdicts: &[Action]) -> String {
    action_table(verdicts, true)
}

pub(super) fn action_table(actions: &[Action], plan: bool) -> String {
    let by_place = actions.chunk_by(|a, b| a.place == b.place).map(|actions| {
        let rows = actions.iter().map(|action| {
            let size = match action.amount {
                Amount { count, bytes: 0 } => HumanCount(count).to_string(),
                Amount { bytes, .. } => ByteSize(bytes).to_string(),
            };
            [verb(action.outcome, plan).into(), action.item.clone(), size, action.why.clone()]
        });
        format!(
            "{}\n{}",
            Plain(&actions[0].place),
            table(["OUTCOME", "ITEM", ">SIZE", "WHY"], rows)
        )
    });
    by_place.collect::<Vec<_>>().join("\n")
}
