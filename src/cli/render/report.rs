//! The report of a plan, a sweep or an undo.

use std::time::Duration;

use bytesize::ByteSize;
use indicatif::HumanCount;

use super::table::amount;
use super::{jobs, summary};
use crate::report::{
    Amount, Finding, JobActivity, Outcome, Pass, PassKind, Plain, Report, RunId, Status,
};
use crate::time::brief;

/// How many examples of each reason are shown without `--verbose`.
const FEW_EXAMPLES: usize = 3;
/// With more targets than this, a report lists their items only with `--verbose`.
const FEW_TARGETS: usize = 3;
/// The figures that are shown without `--verbose`.
const HEADLINE_MEASURES: [&str; 6] = [
    "archived_rows",
    "archive_bytes",
    "reusable_bytes",
    "returned_bytes",
    "rows_after_grace",
    "keys_set_to_null",
];

pub(in crate::cli) fn report(report: &Report, verbose: bool) -> String {
    let (plan, targets) = (report.run.is_none(), report.summaries());
    let mut text =
        if targets.len() > 1 { summary::overview(&targets, plan) } else { String::new() };
    text += &match !verbose && targets.len() > FEW_TARGETS {
        true => summary::problems(&targets) + &summary::way_to_details(report),
        false => passes(&report.passes, plan, verbose),
    };
    if let Some(why) = &report.interruption {
        text += &format!("The run ended early: {}\n", Plain(why));
    }
    let (changes, trouble) = (changes(&report.passes, plan), trouble(report.status));
    let took = brief(Duration::from_millis(report.duration_ms));
    text += &match report.run {
        None => format!("Plan: {changes}. Nothing was changed.{trouble}\n"),
        Some(run) => format!("Run {run} took {took}: {changes}.{trouble}\n"),
    };
    text
}

pub(in crate::cli) fn undone(run: RunId, undone: &[Pass], verbose: bool) -> String {
    let (details, trouble) = (passes(undone, false, verbose), trouble(Status::after(undone)));
    if undone.iter().all(|pass| pass.total(Outcome::Restored).count == 0) {
        return format!("{details}Undo of run {run}: nothing was put back.{trouble}\n");
    }
    format!(
        "{details}Undo of run {run}: {}.{trouble}\nThe next sweep will remove the same items again, unless they are needed by then or you change the config.\n",
        changes(undone, false)
    )
}

/// A sentence to follow the totals, if the run did not do all of its work.
fn trouble(status: Status) -> &'static str {
    match status {
        Status::Done | Status::Running => "",
        Status::Refused => " Some of the work was refused; see above.",
        Status::Failed => " There were errors; see above.",
        Status::Interrupted => " The run did not finish.",
    }
}

/// Such as `deleted 12 rows, quarantined 3 files (2.1 KiB)`.
fn changes(passes: &[Pass], plan: bool) -> String {
    use Outcome::*;
    let mut parts = Vec::new();
    for outcome in [Deleted, Quarantined, Recovered, Restored, Purged] {
        for of_rows in [true, false] {
            let mut total = Amount::default();
            let alike = passes.iter().filter(|pass| (pass.kind == PassKind::Catalog) == of_rows);
            alike.for_each(|pass| total += pass.total(outcome));
            if total.count > 0 {
                parts.push(format!("{} {}", verb(outcome, plan), amount(total, of_rows)));
            }
        }
    }
    match (parts.is_empty(), Status::after(passes)) {
        (true, Status::Done) => "nothing to remove".into(),
        (true, _) => format!("nothing {} removed", if plan { "would be" } else { "was" }),
        (false, _) => parts.join(", "),
    }
}

fn passes(passes: &[Pass], plan: bool, verbose: bool) -> String {
    let mut text = String::new();
    for pass in passes {
        let mut body: String =
            pass.findings.iter().map(|f| finding(pass, f, plan, verbose)).collect();
        let activity = Vec::from_iter(activity_warning(pass));
        for (label, messages) in [
            ("error", &pass.errors),
            ("refused", &pass.refusals),
            ("warning", &pass.warnings),
            ("warning", &activity),
            ("note", &pass.notes),
        ] {
            body.extend(messages.iter().map(|message| format!("  {label}: {}\n", Plain(message))));
        }
        if body.is_empty() {
            body += "  nothing to remove\n";
        }
        let shown = pass
            .measures
            .iter()
            .filter(|(name, _)| verbose || HEADLINE_MEASURES.contains(&name.as_str()));
        let figures: Vec<_> = shown.map(|(name, &value)| measure(name, value)).collect();
        if !figures.is_empty() {
            body += &format!("  {}\n", figures.join(", "));
        }
        body.insert_str(0, &jobs::usage(&pass.jobs, verbose));
        text += &format!("{}\n{body}\n", Plain(&heading(pass)));
    }
    text
}

/// What the table says of a pass's jobs. Files that are held back already say that no job was seen.
fn activity_warning(pass: &Pass) -> Option<String> {
    let holds_back = pass.findings.iter().any(|finding| finding.held_back.is_some());
    let is_said = |activity: &JobActivity| holds_back && *activity == JobActivity::NoJobSeen;
    pass.activity.as_ref().filter(|activity| !is_said(activity))?.warning()
}

/// The kind and the place of a pass, and its target if that has another name.
fn heading(Pass { kind, place, target, .. }: &Pass) -> String {
    match target.is_empty() || target == place {
        true => format!("{}: {place}", kind.heading()),
        false => format!("{}: {place} (target {target})", kind.heading()),
    }
}

fn finding(pass: &Pass, finding: &Finding, plan: bool, verbose: bool) -> String {
    let rows = pass.kind == PassKind::Catalog;
    let mut text = format!(
        "  {} {}: {}\n",
        verb(finding.outcome, plan),
        amount(finding.amount, rows),
        finding.reason.replace('_', " ")
    );
    let mut unnamed = finding.amount.count;
    for example in finding.examples.iter().take(if verbose { usize::MAX } else { FEW_EXAMPLES }) {
        text += &format!("    {}\n      {}\n", Plain(&example.item), Plain(&example.why));
        unnamed -= example.amount.count;
    }
    if unnamed > 0 {
        text += &format!("    and {} more\n", HumanCount(unnamed));
    }
    if let Some(group) = &finding.held_back {
        text += &format!("    to free it: {}\n", Plain(&group.remedy));
    }
    text
}

pub(super) fn verb(outcome: Outcome, plan: bool) -> &'static str {
    let (done, planned) = match outcome {
        Outcome::Deleted => ("deleted", "would delete"),
        Outcome::Quarantined => ("quarantined", "would quarantine"),
        Outcome::Purged => ("purged", "would purge"),
        Outcome::Restored => ("put back", "would put back"),
        Outcome::Recovered => ("recovered", "would recover"),
        Outcome::Held => ("kept", "would keep"),
        Outcome::AlreadyGone => ("already gone", "already gone"),
        Outcome::Failed => ("failed on", "would fail on"),
    };
    if plan { planned } else { done }
}

fn measure(name: &str, value: u64) -> String {
    let (name, value) = match (name, name.strip_suffix("_bytes"), name.strip_suffix("_ms")) {
        ("archived_rows", ..) => ("rows in the archive", HumanCount(value).to_string()),
        ("archive_bytes", ..) => ("size of the archive", ByteSize(value).to_string()),
        ("reusable_bytes", ..) => ("space that new rows can reuse", ByteSize(value).to_string()),
        ("rows_after_grace", ..) => {
            ("rows to delete once every grace period has ended", HumanCount(value).to_string())
        }
        ("returned_bytes", ..) => ("given back to the file system", ByteSize(value).to_string()),
        (_, Some(name), _) => (name, ByteSize(value).to_string()),
        (_, _, Some(name)) => (name, brief(Duration::from_millis(value))),
        _ => (name, HumanCount(value).to_string()),
    };
    format!("{}: {value}", name.replace('_', " "))
}
