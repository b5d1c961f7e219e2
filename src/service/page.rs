//! The read-only page. It has no script, and loads nothing.

use std::time::Duration;

use bytesize::ByteSize;
use indicatif::HumanCount;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::overview::{ENDINGS, RECENT_RUNS, Summary};
use super::status::{Role, Status};
use crate::catalog::RunRecord;
use crate::config::schedule::Schedule;
use crate::time::brief;

const LISTED_RUNS: usize = 10;

pub(super) fn render(status: &Status, schedule: &Schedule) -> Markup {
    let Status { live, overview, .. } = status;
    let replica = live.replica.as_deref().unwrap_or_default();
    let role = if live.role == Some(Role::Leader) { "leader" } else { "standby" };
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="refresh" content="15";
                link rel="icon" href="data:,";
                title { "lakesweep: " (replica) " (" (role) ")" }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                header { h1 { "lakesweep" } span { (replica) } span.role.(role) { (role) } }
                @for problem in &live.problems { p.problem role="alert" { (problem.message) } }
                @for (path, error) in &overview.leases.stuck_files {
                    p.problem { "Stuck: " (path) ": " (error) }
                }
                dl { @for (label, fact) in status.facts(schedule) { dt { (label) } dd { (fact) } } }
                h2 { "Recent runs" }
                @if overview.runs.is_empty() { p { "None yet." } } @else { (runs(&overview.runs, schedule)) }
                @if let Some(last) = &overview.last_report { (findings(last)) }
                footer {
                    "lakesweep " (env!("CARGO_PKG_VERSION")) " · as of " (schedule.local(overview.as_of))
                    " · " a href="status" { "JSON" } " · " a href="metrics" { "metrics" }
                }
            }
        }
    }
}

fn took(run: &RunRecord) -> Option<Duration> {
    run.finished_at.map(|end| end.since(run.started_at))
}

fn runs(runs: &[RunRecord], schedule: &Schedule) -> Markup {
    let millis = |run: &RunRecord| took(run).unwrap_or_default().as_millis() as u64;
    let count = |count| HumanCount(count).to_string();
    html! {
        .charts {
            (chart("Duration", runs, millis, |millis| brief(Duration::from_millis(millis))))
            (chart("Rows deleted", runs, |run| run.rows_deleted, count))
            (chart("Files moved", runs, |run| run.files_moved, count))
        }
        p.legend { @for status in ENDINGS { span.(status.name()) { "■ " (status.name()) } " " } }
        .wide { table {
            tr {
                @for heading in ["Run", "Status", "Started", "By"] { th { (heading) } }
                @for heading in ["Took", "Rows deleted", "Files moved", "Purged"] { th.number { (heading) } }
            }
            @for run in runs.iter().take(LISTED_RUNS) { tr {
                td { (run.run.0) }
                td.(run.status.name()) { (run.status.name()) }
                td { (schedule.local(run.started_at)) }
                td { (run.origin) }
                td.number { (took(run).map(brief).unwrap_or_default()) }
                @for n in [run.rows_deleted, run.files_moved, run.files_purged] { td.number { (count(n)) } }
            } }
        } }
    }
}

/// A bar for each run, the newest on the right, in the colour of its status.
fn chart(
    title: &str,
    runs: &[RunRecord],
    value: impl Fn(&RunRecord) -> u64,
    words: impl Fn(u64) -> String,
) -> Markup {
    const HEIGHT: u64 = 100;
    const SLOT: u64 = 10;
    let most = runs.iter().map(&value).max().unwrap_or(0);
    html! {
        figure {
            figcaption { span { (title) } span { "up to " (words(most)) } }
            svg viewBox={ "0 0 " (RECENT_RUNS * SLOT) " " (HEIGHT) } preserveAspectRatio="none" role="img" aria-label=(title) {
                @for (slot, run) in (0..RECENT_RUNS).rev().zip(runs) {
                    // A run that did nothing still shows.
                    @let height = (value(run).saturating_mul(HEIGHT) / most.max(1)).max(2);
                    rect.(run.status.name()) x=(slot * SLOT + 1) y=(HEIGHT - height) width=(SLOT - 2) height=(height) {
                        title { "Run " (run.run.0) ", " (run.status.name()) ": " (words(value(run))) }
                    }
                }
            }
        }
    }
}

fn findings(last: &Summary) -> Markup {
    html! {
        h2 { "What run " @if let Some(run) = last.run { (run.0) } " found" }
        @for message in &last.messages { p.problem { (message) } }
        @if last.totals.is_empty() { p { "Nothing to remove or to hold back." } } @else {
            .wide { table {
                tr { th { "Pass" } th { "Outcome" } th { "Reason" } th.number { "Count" } th.number { "Size" } }
                @for total in &last.totals { tr {
                    td { (total.pass.name()) }
                    td { (total.outcome.name().replace('_', " ")) }
                    td { (total.reason.replace('_', " ")) }
                    td.number { (HumanCount(total.amount.count).to_string()) }
                    td.number { @if total.amount.bytes > 0 { (ByteSize(total.amount.bytes).to_string()) } }
                } }
            } }
        }
    }
}
