//! The jobs of a checkpoint root, as people read them.

use bytesize::ByteSize;

use super::table::table;
use crate::report::{JobState, JobUsage, Plain};

/// How many jobs are shown without `--verbose`, and how many other folders of each.
const FEW_JOBS: usize = 20;
const FEW_DEPENDENCIES: usize = 3;

/// A table of the largest jobs, and then what is known of each.
pub(super) fn usage(jobs: &[JobUsage], verbose: bool) -> String {
    if jobs.is_empty() {
        return String::new();
    }
    let (shown, others) =
        jobs.split_at(if verbose { jobs.len() } else { jobs.len().min(FEW_JOBS) });
    let mut rows: Vec<_> = shown
        .iter()
        .map(|job| row(&job.job, state(job.state), std::slice::from_ref(job)))
        .collect();
    if !others.is_empty() {
        rows.push(row(&format!("{} more, which --verbose lists", others.len()), "", others));
    }
    let sizes = table(["JOB", "STATE", ">NEEDED", ">BY OTHERS", ">GARBAGE", ">UNPROVED"], rows);
    let mut text: String = sizes.lines().map(|line| format!("  {line}\n")).collect();
    text.push('\n');
    for job in shown {
        text += &format!("  {}\n", Plain(&job.job));
        text.extend(facts(job, verbose).iter().map(|fact| format!("    {}\n", Plain(fact))));
    }
    text + "\n"
}

fn state(state: JobState) -> &'static str {
    match state {
        JobState::Ended => "ended",
        JobState::Running => "running",
        JobState::MayBeAlive => "may be alive",
    }
}

fn row(name: &str, state: &str, jobs: &[JobUsage]) -> [String; 6] {
    let sum = |bytes: fn(&JobUsage) -> u64| match jobs.iter().map(bytes).sum() {
        0 => "-".into(),
        sum => ByteSize(sum).to_string(),
    };
    [
        name.into(),
        state.into(),
        sum(|job| job.needed_bytes),
        sum(|job| job.needed_by_others_bytes),
        sum(|job| job.garbage_bytes),
        sum(|job| job.unproved_bytes),
    ]
}

fn facts(job: &JobUsage, verbose: bool) -> Vec<String> {
    let mut facts = vec![job.why.clone()];
    let named = job.depends_on.len().min(if verbose { usize::MAX } else { FEW_DEPENDENCIES });
    facts.extend(
        job.depends_on[..named]
            .iter()
            .map(|other| format!("it needs files in the folder of {other}")),
    );
    if named < job.depends_on.len() {
        facts.push(format!("and in {} more folders", job.depends_on.len() - named));
    }
    let retire = format!("if it will not run again, `retired = {:?}`", job.job);
    let (by_retired, by_keep_ended) =
        (ByteSize(job.retired_frees_bytes), ByteSize(job.keep_ended_frees_bytes));
    facts.extend(match (job.retired_frees_bytes, job.keep_ended_frees_bytes) {
        (0, 0) => None,
        (_, 0) => Some(format!("{retire} frees {by_retired}")),
        (0, _) if job.keep_ended_needs_retired => {
            Some(format!("{retire} with `keep_ended` frees {by_keep_ended}, by removing its last checkpoints"))
        }
        (0, _) => Some(format!("`keep_ended` frees {by_keep_ended} once it has passed")),
        _ => Some(format!("{retire} frees {by_retired}, and `keep_ended` {by_keep_ended} more, by removing its last checkpoints")),
    });
    facts
}
