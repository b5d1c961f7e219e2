//! The part of the status page that lists the targets. Those that need a person come first.

use std::cmp::Reverse;
use std::fmt::Write;

use bytesize::ByteSize;
use maud::{Markup, html};

use super::text::format_count;
use crate::catalog::RunKind;
use crate::report::{
    Amount, JobActivity, PassKind, Plain, Status, TREND_LENGTH, TargetSummary, TrendPoint, counted,
};
use crate::service::overview::{CatalogOverview, TargetStatus};
use crate::service::status::ServiceStatus;
use crate::service::wording::span;
use crate::time::Timestamp;

/// How many errors, refusals or warnings of one target are shown.
const MAX_MESSAGES: usize = 3;

/// One of the figures that the page shows for each target.
struct Column {
    heading: &'static str,
    /// The figure in one run.
    of_run: fn(&TrendPoint) -> Amount,
    /// Whether the page shows all that was ever freed, in place of the last run's figure.
    is_total_freed: bool,
}

impl Column {
    fn all(kind: RunKind) -> [Self; 4] {
        let is_sweep = kind == RunKind::Sweep;
        let last = |heading, of_run| Self { heading, of_run, is_total_freed: false };
        let purged = if is_sweep { "Total freed" } else { "Would free" };
        [
            last(if is_sweep { "Last removed" } else { "Would remove" }, |point| point.removed),
            last("In quarantine", |point| point.in_quarantine),
            Self { is_total_freed: is_sweep, ..last(purged, |point| point.purged) },
            last("Held back", |point| point.held_back),
        ]
    }

    fn amount(&self, target: &TargetStatus) -> Amount {
        match self.is_total_freed {
            true => target.trend.freed,
            false => target.trend.points.last().map(self.of_run).unwrap_or_default(),
        }
    }
}

/// Each figure, summed over all targets.
pub(super) fn totals(overview: &CatalogOverview) -> Markup {
    let targets = &overview.schedule.targets;
    let needing_attention = targets.iter().filter(|target| target.needs_attention()).count();
    html! {
        .totals {
            .attention[needing_attention > 0] {
                small { "Need attention" } b { (needing_attention) } small { "of " (targets.len()) " targets" }
            }
            @for column in Column::all(overview.kind) {
                @let sum = |of_rows| -> Amount {
                    let chosen = targets.iter().filter(|target| has_rows(target) == of_rows);
                    chosen.map(|target| column.amount(target)).sum()
                };
                @let (files, rows) = (sum(false), sum(true));
                div {
                    small { (column.heading) }
                    b { (ByteSize(files.bytes + rows.bytes).to_string()) }
                    small {
                        (counted(files.count, false))
                        @if rows.count > 0 { ", " (counted(rows.count, true)) }
                    }
                }
            }
        }
    }
}

pub(super) fn table(status: &ServiceStatus) -> Markup {
    let (columns, now) = (Column::all(status.overview.kind), status.overview.as_of);
    let mut targets: Vec<_> = status.overview.schedule.targets.iter().collect();
    targets.sort_by_key(|target| {
        let held_back = target.summary.as_ref().map(TargetSummary::total_held_back);
        Reverse((is_broken(target), target.needs_attention(), held_back.unwrap_or_default().bytes))
    });
    html! {
        h2 { "Targets" }
        table.targets {
            thead { tr {
                th { "Target" }
                @for column in &columns { th.number { (column.heading) } }
            } }
            @for target in targets {
                tbody.attention[target.needs_attention()].broken[is_broken(target)] {
                    tr {
                        th scope="row" {
                            b { (with_line_breaks(&target.name)) }
                            small { (status.describe_last_run(target)) " · " (target.describe_next_run(now)) }
                        }
                        @for column in &columns { (figure(target, column)) }
                    }
                    @if let Some(summary) = target.summary.as_ref().filter(|of| of.needs_attention()) {
                        tr { td colspan="5" { (what_to_do(target, summary, now)) } }
                    }
                }
            }
        }
        p { small {
            "The bars show each target's last " (TREND_LENGTH) " " (status.overview.run_word())
            "s, each chart on its own scale. Held back is what stays until a person acts."
        } }
    }
}

/// Whether something has failed, or data may be missing. That is worse than garbage that stays.
fn is_broken(target: &TargetStatus) -> bool {
    target.last_status == Some(Status::Failed)
        || target.summary.as_ref().is_some_and(|summary| summary.wanted_again > 0)
}

fn has_rows(target: &TargetStatus) -> bool {
    target.summary.as_ref().is_some_and(|summary| summary.kind == PassKind::Catalog)
}

fn what_to_do(target: &TargetStatus, summary: &TargetSummary, now: Timestamp) -> Markup {
    let messages = [
        ("Failed", &summary.errors),
        ("Refused", &summary.refusals),
        ("Warning", &summary.warnings),
    ];
    html! { ul {
        @if summary.wanted_again > 0 {
            li { strong { "Something that was removed is needed again." } }
        }
        @match &summary.activity {
            Some(JobActivity::Stalled { job, last_snapshot_at }) => li {
                strong { "Stalled: no checkpoint for " (span(*last_snapshot_at, now)) "." }
                @if summary.held_back.is_empty() {
                    " Restart job " code { (Plain(job)) } " or, if it will not run again, add it to " code { "retired" } "."
                }
            },
            Some(JobActivity::NoJobSeen) => li {
                strong { "No job seen." }
                @if let Some(since) = target.trend.no_job_since {
                    " This was first noticed " (span(since, now)) " ago."
                }
            },
            _ => {},
        }
        @for (label, messages) in messages {
            @for message in messages.iter().take(MAX_MESSAGES) {
                li { strong { (label) ": " } (with_code(message)) }
            }
            @if messages.len() > MAX_MESSAGES { li { small { "The log has more." } } }
        }
        @for group in &summary.held_back {
            li {
                "To free " (counted(group.amount.count, has_rows(target)))
                @if group.amount.bytes > 0 { " (" (ByteSize(group.amount.bytes).to_string()) ")" }
                ": " b { (with_code(&group.remedy)) } "."
                small { "Why: " (with_code(&group.why)) }
            }
        }
    } }
}

/// Lets a long path wrap after its slashes.
fn with_line_breaks(name: &str) -> Markup {
    html! { @for part in name.split_inclusive('/') { (Plain(part)) @if part.ends_with('/') { wbr; } } }
}

/// Sets the words between backticks as code.
fn with_code(text: &str) -> Markup {
    html! {
        @for (index, part) in text.split('`').enumerate() {
            @if index % 2 == 1 { code { (Plain(part)) } } @else { (Plain(part)) }
        }
    }
}

fn figure(target: &TargetStatus, column: &Column) -> Markup {
    let Amount { count, bytes } = column.amount(target);
    let amounts: Vec<_> = target.trend.points.iter().map(column.of_run).collect();
    html! {
        td.figure.number data-label=(column.heading) { div {
            @match (count, bytes) {
                (0, _) => span.none { "–" },
                (_, 0) => span { (counted(count, has_rows(target))) },
                _ => span { (ByteSize(bytes).to_string()) small { (counted(count, has_rows(target))) } },
            }
            (trend_chart(&amounts))
        } }
    }
}

/// One bar for each run, with the newest on the right. It is a single path, to keep the page small.
fn trend_chart(amounts: &[Amount]) -> Markup {
    const HEIGHT: u64 = 20;
    let has_bytes = amounts.iter().any(|amount| amount.bytes > 0);
    let values = amounts.iter().map(|amount| if has_bytes { amount.bytes } else { amount.count });
    let Some(largest) = values.clone().max().filter(|&largest| largest > 0) else {
        return html! {};
    };
    let mut outline = format!("M{TREND_LENGTH} {HEIGHT}");
    for value in values.rev() {
        let height = value.saturating_mul(HEIGHT).div_ceil(largest);
        let _ = write!(outline, "V{}h-1", HEIGHT - height);
    }
    let largest = if has_bytes { ByteSize(largest).to_string() } else { format_count(largest) };
    html! {
        svg viewBox={ "0 0 " (TREND_LENGTH) " " (HEIGHT) } preserveAspectRatio="none" role="img" {
            title { "Up to " (largest) " in recent runs" }
            path d={ (outline) "V" (HEIGHT) } {}
        }
    }
}
