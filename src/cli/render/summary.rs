//! Several targets at a glance: a line for each, and then whatever needs a person.

use std::collections::HashMap;

use super::table::{amount, table};
use crate::report::{Amount, JobActivity, PassKind, Plain, Report, TargetSummary, first_few};

/// How many targets are named above the messages that they share.
const FEW_NAMES: usize = 3;

/// A table with a line for each target. Those that need attention come first.
pub(super) fn overview(targets: &[TargetSummary], plan: bool) -> String {
    let mut targets: Vec<_> = targets.iter().collect();
    targets.sort_by_key(|target| !target.needs_attention());
    table(headings(plan), targets.into_iter().map(row)) + "\n"
}

/// The same for the last run of each target, with two more cells: that run, and when the next is due.
pub(in crate::cli) fn overview_with_schedule(
    mut targets: Vec<(TargetSummary, [String; 2])>,
    plan: bool,
) -> String {
    targets.sort_by_key(|(target, _)| !target.needs_attention());
    let (targets, schedule): (Vec<_>, Vec<_>) = targets.into_iter().unzip();
    let rows = targets.iter().map(row).zip(schedule);
    let rows = rows.map(|([name, removed, kept, held, attention], [last, next])| {
        [name, removed, kept, held, attention, last, next]
    });
    let [name, removed, kept, held, attention] = headings(plan);
    let text = table([name, removed, kept, held, attention, "LAST RUN", "SCHEDULE"], rows);
    format!("{text}\n{}", problems(&targets))
}

fn headings(plan: bool) -> [&'static str; 5] {
    let removed = if plan { ">TO REMOVE" } else { ">REMOVED" };
    ["TARGET", removed, ">KEPT", ">HELD BACK", "NEEDS ATTENTION"]
}

fn row(target: &TargetSummary) -> [String; 5] {
    let [removed, kept, held_back] =
        [target.removed, target.kept, target.total_held_back()].map(|sum| cell(target, sum));
    [target.target.clone(), removed, kept, held_back, attention(target)]
}

/// One of a target's amounts, in its own unit.
fn cell(target: &TargetSummary, sum: Amount) -> String {
    if sum.count == 0 { "-".into() } else { amount(sum, target.kind == PassKind::Catalog) }
}

/// In a few words, why a target needs a person. It is empty if it does not.
fn attention(target: &TargetSummary) -> String {
    let mut words = Vec::new();
    let mut add = |applies: bool, word: &str| words.extend(applies.then(|| word.to_owned()));
    add(!target.errors.is_empty(), "failed");
    add(!target.refusals.is_empty(), "refused");
    add(target.wanted_again > 0, "removed data is needed again");
    add(!target.warnings.is_empty(), "warning");
    match target.activity {
        Some(JobActivity::Stalled { last_snapshot_at, .. }) => {
            words.push(format!("stalled since {last_snapshot_at}"));
        }
        Some(JobActivity::NoJobSeen) => words.push("no job seen".into()),
        _ => {}
    }
    if words.is_empty() {
        words.extend(target.held_back.first().map(|group| group.reason.replace('_', " ")));
    }
    words.join(", ")
}

/// The messages of the targets that need a person. Targets with the same messages, such as about a
/// state folder that they share, are listed together.
pub(super) fn problems(targets: &[TargetSummary]) -> String {
    let (mut groups, mut positions) = (Vec::<(String, Vec<&str>)>::new(), HashMap::new());
    for target in targets.iter().filter(|target| target.needs_attention()) {
        let position = *positions.entry(messages(target)).or_insert_with_key(|text| {
            groups.push((text.clone(), Vec::new()));
            groups.len() - 1
        });
        groups[position].1.push(&target.target);
    }
    let section = |(messages, names): (String, Vec<&str>)| {
        format!("{}\n{messages}\n", Plain(&first_few(&names, FEW_NAMES)))
    };
    groups.into_iter().map(section).collect()
}

fn messages(target: &TargetSummary) -> String {
    let mut text = String::new();
    let mut add = |label: &str, message: &str| text += &format!("  {label}: {}\n", Plain(message));
    target.errors.iter().for_each(|message| add("error", message));
    target.refusals.iter().for_each(|message| add("refused", message));
    target.warnings.iter().for_each(|message| add("warning", message));
    for group in &target.held_back {
        add("held back", &group.why);
        add("to free it", &group.remedy);
    }
    if target.held_back.is_empty()
        && let Some(warning) = target.activity.as_ref().and_then(JobActivity::warning)
    {
        add("warning", &warning);
    }
    if target.wanted_again > 0 && target.errors.is_empty() && target.refusals.is_empty() {
        add("warning", "files in quarantine turned out to be needed, and a sweep puts them back");
    }
    text
}

/// Says how to see what the table leaves out.
pub(super) fn way_to_details(report: &Report) -> String {
    let notes = match report.passes.iter().map(|pass| pass.notes.len()).sum() {
        0 => String::new(),
        1 => " and 1 note".into(),
        count => format!(" and {count} notes"),
    };
    match report.run {
        None => format!("For the details{notes}, add --verbose or --only TARGET.\n"),
        Some(run) => format!("For the details{notes}, see `lakesweep runs {run} --verbose`.\n"),
    }
}
