//! What `check` says of one output and of its entry's settings.

use super::messages;
use super::reason::OutputReason;
use super::survey::{Output, Outputs};
use super::tree::OutputTree;
use crate::config::flink::Pipeline;
use crate::flink::check;
use crate::flink::jobs::check_cluster;
use crate::flink::uncovered::UncoveredQuarantine;
use crate::report::{Check, JobActivity};

pub(super) fn output(
    subject: &str,
    all: &Outputs<'_>,
    output: &Output<'_>,
    tree: &OutputTree,
) -> Vec<Check> {
    if let Err(cause) = tree.root.quarantine().check_writable() {
        return vec![Check::failed(
            subject,
            format!("cannot write here: {}", tree.root.error(cause)),
        )];
    } else if let Some(error) = messages::errors(all, output, tree).first() {
        return vec![Check::failed(subject, error)];
    }
    let mut checks = vec![writers(subject, output)];
    checks.extend(tree.root.check_store(subject));
    checks
        .extend(messages::uncovered_quarantines(all, tree).iter().map(UncoveredQuarantine::check));
    checks
}

pub(super) fn settings(pipeline: &Pipeline) -> Vec<Check> {
    let mut checks: Vec<_> = pipeline.state.iter().map(check::state_folder).collect();
    checks.extend(check::retired(&pipeline.retired, &pipeline.state));
    checks.extend(pipeline.rest.iter().map(check_cluster));
    checks
}

/// Whether a job is seen to write to the output, and to keep checkpointing.
fn writers(subject: &str, output: &Output<'_>) -> Check {
    let Some(facts) = output.evidence.as_ref().map(|evidence| &evidence.facts) else {
        return Check::passed(subject, "no temporary file is listed");
    };
    let Some(writer) = facts.writers.values().max_by_key(|writer| writer.last_snapshot_at) else {
        let why = OutputReason::NoJob { idle_job: facts.idle_job.clone() };
        return Check::warned(subject, format!("nothing will be swept yet: {why}"));
    };
    let found = format!("job {} writes here", writer.job);
    match facts.activity() {
        JobActivity::Stalled { job, last_snapshot_at } => {
            let who = if job == *writer.job { "it".into() } else { format!("job {job}") };
            Check::warned(
                subject,
                format!("{found}, but {who} {}", JobActivity::describe_stall(last_snapshot_at)),
            )
        }
        _ => Check::passed(
            subject,
            format!("{found}, with a snapshot of {}", writer.last_snapshot_at),
        ),
    }
}
