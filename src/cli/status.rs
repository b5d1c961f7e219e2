//! The `status` command.

use std::io::{self, Write};
use std::process::ExitCode;

use serde::Deserialize;
use serde_json::Value;

use super::serve::ReplicaArgs;
use super::{Failure, Global, render};
use crate::catalog::RunKind;
use crate::config::http::Listen;
use crate::report::Plain;
use crate::service::{self, ReplicaReply, ServiceStatus};

const RUNS_SHOWN: usize = 5;

pub(super) fn run(global: &Global, args: ReplicaArgs) -> Result<ExitCode, Failure> {
    let config = match args.config(global) {
        Ok(config) => config,
        Err(failure) => return run_without_config(global, args, failure),
    };
    let status = service::status(&config)?;
    global.print(&status, || describe(&status, &config.http.listen))?;
    Ok(ExitCode::SUCCESS)
}

/// Asks the replica on the default address, which keeps running even though its config file is now bad.
fn run_without_config(
    global: &Global,
    args: ReplicaArgs,
    failure: Failure,
) -> Result<ExitCode, Failure> {
    let mut listen = Listen::default();
    listen.port = args.port.unwrap_or(listen.port);
    let json = service::ask_replica::<Value>(&listen).unwrap_or_default();
    let Ok(ReplicaReply { replica, schedule }) = ReplicaReply::deserialize(&json) else {
        let message = format!("{failure}; no replica answers on {listen} either");
        return Err(Failure { message, ..failure });
    };
    let _ = writeln!(io::stderr(), "error: {}", Plain(&failure.message));
    let name = replica.name.as_deref().unwrap_or_default();
    let mut lines = vec![
        ("Replica", format!("{name} ({}) on {listen}", replica.role_name())),
        ("Leader", replica.leader.clone().unwrap_or("none".into())),
        ("Schedule", schedule.description.clone()),
        ("Next run", schedule.local(schedule.next_run)),
    ];
    lines.extend(replica.problems.into_iter().map(|problem| ("Problem", problem.message)));
    global.print(&json, || labelled_lines(&lines))?;
    Ok(failure.code.into())
}

fn describe(status: &ServiceStatus, listen: &Listen) -> String {
    let ServiceStatus { replica, overview, .. } = status;
    let mut lines = Vec::new();
    if let Some(name) = &replica.name {
        lines.push(("Replica", format!("{name} ({})", replica.role_name())));
    } else if status.epoch > 0 {
        lines.push(("Replica", format!("none of this catalog answers on {listen}")));
    }
    lines.extend(status.facts());
    for (path, error) in &overview.leases.stuck_files {
        lines.push(("Stuck", format!("{path}: {error}")));
    }
    lines.extend(replica.general_problems().map(|problem| ("Problem", problem.message.clone())));

    let is_plan = overview.kind == RunKind::Plan;
    let targets = render::overview_with_schedule(status.target_rows().collect(), is_plan);
    let mut sections = vec![targets + &labelled_lines(&lines)];
    if !overview.runs.is_empty() {
        sections.push(render::runs(&overview.runs[..overview.runs.len().min(RUNS_SHOWN)]));
    }
    sections.join("\n")
}

fn labelled_lines(lines: &[(&str, String)]) -> String {
    lines.iter().map(|(label, text)| format!("{label:<15}{}\n", Plain(text))).collect()
}
