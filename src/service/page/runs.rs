//! The part of the status page that shows the recent runs.

use std::time::Duration;

use maud::{Markup, html};

use super::text::format_count;
use crate::catalog::{RunKind, RunRecord};
use crate::report::Plain;
use crate::service::overview::{CatalogOverview, FINAL_STATUSES};
use crate::service::schedule::RECENT_RUNS;
use crate::time::brief;

const RUNS_IN_TABLE: usize = 10;

pub(super) fn recent_runs(overview: &CatalogOverview) -> Markup {
    let runs = &overview.runs;
    let duration_ms = |run: &RunRecord| duration(run).unwrap_or_default().as_millis() as u64;
    html! {
        h2 { "Recent " (overview.run_word()) "s" }
        @if runs.is_empty() {
            p { "None yet." }
        } @else {
            .charts {
                (bar_chart("Duration", runs, duration_ms, |ms| brief(Duration::from_millis(ms))))
                @if overview.kind == RunKind::Sweep {
                    (bar_chart("Rows deleted", runs, |run| run.rows_deleted, format_count))
                    (bar_chart("Files moved", runs, |run| run.files_moved, format_count))
                }
            }
            p.legend {
                @for status in FINAL_STATUSES { span.(status.name()) { "■ " (status.name()) } " " }
            }
            (run_table(overview))
        }
    }
}

fn run_table(overview: &CatalogOverview) -> Markup {
    let is_sweep = overview.kind == RunKind::Sweep;
    html! {
        .wide { table {
            tr {
                th { @if is_sweep { "Run" } @else { "Plan" } }
                @for heading in ["Status", "Started", "By"] { th { (heading) } }
                th.number { "Took" }
                @if is_sweep {
                    @for heading in ["Rows deleted", "Files moved", "Files purged"] {
                        th.number { (heading) }
                    }
                }
                th { "Targets" }
            }
            @for run in overview.runs.iter().take(RUNS_IN_TABLE) { tr {
                td { (run.run.0) }
                td.(run.status.name()) { (run.status.name()) }
                td { (overview.schedule.local(run.started_at)) }
                td { (Plain(&run.origin)) }
                td.number { (duration(run).map(brief).unwrap_or_default()) }
                @if is_sweep {
                    @for count in [run.rows_deleted, run.files_moved, run.files_purged] {
                        td.number { (format_count(count)) }
                    }
                }
                td { @match &run.targets[..] {
                    [only] => (Plain(only)),
                    several => (several.len()),
                } }
            } }
        } }
    }
}

/// One bar for each run, in the colour of its status. The newest is on the right.
fn bar_chart(
    title: &str,
    runs: &[RunRecord],
    value: impl Fn(&RunRecord) -> u64,
    format_value: impl Fn(u64) -> String,
) -> Markup {
    const HEIGHT: u64 = 100;
    /// A run that did nothing still gets a visible bar.
    const MIN_BAR_HEIGHT: u64 = 2;
    const BAR_SPACING: u64 = 10;
    let largest = runs.iter().map(&value).max().unwrap_or(0);
    let view_box = format!("0 0 {} {HEIGHT}", RECENT_RUNS * BAR_SPACING);
    html! {
        figure {
            figcaption { span { (title) } span { "up to " (format_value(largest)) } }
            svg viewBox=(view_box) preserveAspectRatio="none" role="img" aria-label=(title) {
                @for (position, run) in (0..RECENT_RUNS).rev().zip(runs) {
                    @let scaled = value(run).saturating_mul(HEIGHT) / largest.max(1);
                    @let height = scaled.max(MIN_BAR_HEIGHT);
                    @let status = run.status.name();
                    rect.(status) x=(position * BAR_SPACING + 1) y=(HEIGHT - height)
                        width=(BAR_SPACING - 2) height=(height) {
                        title { "Run " (run.run.0) ", " (status) ": " (format_value(value(run))) }
                    }
                }
            }
        }
    }
}

/// How long a run took, if it has ended.
fn duration(run: &RunRecord) -> Option<Duration> {
    run.finished_at.map(|finished_at| finished_at.since(run.started_at))
}
