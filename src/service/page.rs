//! The status page. It is read-only, has no script, and loads nothing else.

mod runs;
mod targets;
mod text;

use bytesize::ByteSize;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use self::text::format_count;
use super::overview::CatalogOverview;
use super::status::ServiceStatus;
use crate::catalog::RunKind;
use crate::report::Plain;

pub(super) fn render(status: &ServiceStatus) -> Markup {
    let ServiceStatus { replica, overview, .. } = status;
    let name = Plain(replica.name.as_deref().unwrap_or_default());
    let role = replica.role_name();
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="refresh" content="15";
                link rel="icon" href="data:,";
                title { "lakesweep: " (name) " (" (role) ")" }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                header { h1 { "lakesweep" } span { (name) } span.role.(role.replace(' ', "-")) { (role) } }
                @for problem in replica.general_problems() {
                    p.problem role="alert" { (Plain(&problem.message)) }
                }
                @for (path, error) in &overview.leases.stuck_files {
                    p.problem { "Cannot recover the leased file " (Plain(path)) ": " (Plain(error)) }
                }
                dl { @for (label, fact) in status.facts() { dt { (label) } dd { (Plain(&fact)) } } }
                (targets::totals(overview))
                (targets::table(status))
                (runs::recent_runs(overview))
                (findings(overview))
                footer {
                    "lakesweep " (env!("CARGO_PKG_VERSION"))
                    " · as of " (overview.schedule.local(overview.as_of))
                    " · " a href="status" { "JSON" }
                    " · " a href="metrics" { "metrics" }
                }
            }
        }
    }
}

fn findings(overview: &CatalogOverview) -> Markup {
    let totals: Vec<_> = overview.latest_totals().collect();
    html! {
        @if !totals.is_empty() {
            h2 { @match overview.kind {
                RunKind::Sweep => "What the last sweep of each target did",
                RunKind::Plan => "What a sweep of each target would do",
            } }
            .wide { table {
                tr {
                    @for heading in ["Pass", "Outcome", "Reason"] { th { (heading) } }
                    th.number { "Count" }
                    th.number { "Size" }
                }
                @for of_target in totals.chunk_by(|a, b| a.target == b.target) {
                    tr { th.group colspan="5" { (Plain(&of_target[0].target)) } }
                    @for total in of_target { tr {
                        td { (total.pass.name()) }
                        td { (total.outcome.name().replace('_', " ")) }
                        td { (total.reason.replace('_', " ")) }
                        td.number { (format_count(total.amount.count)) }
                        td.number {
                            @if total.amount.bytes > 0 { (ByteSize(total.amount.bytes).to_string()) }
                        }
                    } }
                }
            } }
        }
    }
}
