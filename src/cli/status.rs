//! The `status` command.

use std::process::ExitCode;

pub(super) use super::serve::Args;
use super::{Failure, Global, render};
use crate::config::Config;
use crate::report::Plain;
use crate::service::{self, Role, Status};

const LISTED_RUNS: usize = 5;

pub(super) fn run(global: &Global, args: Args) -> Result<ExitCode, Failure> {
    let config = args.config(global)?;
    let status = service::status(&config)?;
    global.print(&status, || text(&status, &config));
    Ok(ExitCode::SUCCESS)
}

fn text(status: &Status, config: &Config) -> String {
    let Status { live, overview, .. } = status;
    let mut lines = Vec::new();
    match (&live.replica, live.role) {
        (Some(name), Some(Role::Leader)) => lines.push(("Replica", format!("{name} (leader)"))),
        (Some(name), _) => lines.push(("Replica", format!("{name} (standby)"))),
        (None, _) if status.epoch > 0 => {
            lines.push((
                "Replica",
                format!("none of this catalog answers on {}", config.http.listen),
            ));
        }
        (None, _) => {}
    }
    lines.extend(status.facts(&config.schedule));
    let stuck = overview.leases.stuck_files.iter();
    lines.extend(stuck.map(|(path, error)| ("Stuck", format!("{path}: {error}"))));
    lines.extend(live.problems.iter().map(|problem| ("Problem", problem.message.clone())));
    let messages = overview.last_report.iter().flat_map(|last| &last.messages);
    lines.extend(messages.map(|message| ("Last run said", message.clone())));

    let mut text: String =
        lines.iter().map(|(label, fact)| format!("{label:<15}{}\n", Plain(fact))).collect();
    if !overview.runs.is_empty() {
        text += "\n";
        text += &render::runs(&overview.runs[..overview.runs.len().min(LISTED_RUNS)]);
    }
    text
}
