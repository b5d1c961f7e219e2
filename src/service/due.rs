//! When the next sweep is due. Only the history decides, so every replica comes to the same answer.

use std::time::Duration;

use crate::catalog::{Epoch, RunRecord};
use crate::config::schedule::Schedule;
use crate::report::Status;
use crate::sweep::Control;
use crate::time::Timestamp;

/// How many of the newest runs the rules need.
pub(super) const RUNS_NEEDED: u64 = 12;

const FIRST_RETRY: Duration = Duration::from_secs(15);
const LONGEST_RETRY: Duration = Duration::from_secs(3600);
/// So many interruptions in a row are restarts. More may be a run that kills its process.
const PROMPT_RESUMES: usize = 3;
/// A run that began further ahead than this was timed by a wrong clock.
const CLOCK_SLACK: Duration = Duration::from_secs(60);

/// `runs` has the newest first, and `epoch` is the newest epoch. A time in the past means at once.
pub(super) fn next_run(
    runs: &[RunRecord],
    schedule: &Schedule,
    epoch: Epoch,
    now: Timestamp,
) -> Timestamp {
    let by_hand = |run: &RunRecord| run.origin == Control::default().origin;
    // Whoever pressed Ctrl-C does not want the service to carry on with that run.
    let runs = runs.iter().filter(|run| !(by_hand(run) && run.status == Status::Interrupted));
    let Some(last) = runs.clone().next().filter(|last| last.started_at <= now.plus(CLOCK_SLACK))
    else {
        return now;
    };
    // A replaced leader may still hold the run lock, but it can commit nothing.
    let status = |run: &RunRecord| match run.status {
        Status::Running if run.epoch < epoch && !by_hand(run) => Status::Interrupted,
        status => status,
    };
    let in_a_row = runs.take_while(|run| status(run) == status(last)).count();
    let delay = match status(last) {
        Status::Running | Status::Done | Status::Refused => Duration::MAX,
        Status::Failed => backoff(in_a_row),
        Status::Interrupted if in_a_row <= PROMPT_RESUMES => Duration::ZERO,
        Status::Interrupted => backoff(in_a_row - PROMPT_RESUMES),
    };
    let ended = last.finished_at.unwrap_or(last.started_at);
    schedule.next_after(last.started_at).min(ended.plus(delay))
}

fn backoff(failures: usize) -> Duration {
    FIRST_RETRY.saturating_mul(2u32.saturating_pow(failures as u32 - 1)).min(LONGEST_RETRY)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::RunId;
    use Status::*;

    const DAY: i64 = 86_400;

    fn at(seconds: i64) -> Timestamp {
        Timestamp::from_millis(seconds * 1000)
    }

    /// A run of epoch 1 that began at second 1,000 and, if it has ended, took 10 s.
    fn run(status: Status, origin: &str) -> RunRecord {
        RunRecord {
            run: RunId(1),
            origin: origin.into(),
            epoch: Epoch(1),
            status,
            started_at: at(1000),
            finished_at: (status != Running).then_some(at(1010)),
            rows_deleted: 0,
            files_moved: 0,
            files_purged: 0,
            actions: 0,
        }
    }

    fn due(runs: &[RunRecord], epoch: i64, now: i64) -> i64 {
        next_run(runs, &Schedule::default(), Epoch(epoch), at(now)).millis() / 1000
    }

    #[test]
    fn the_first_run_is_due_at_once() {
        assert_eq!(due(&[], 1, 77), 77);
    }

    #[test]
    fn a_new_leader_keeps_the_schedule_of_the_old_one() {
        for status in [Done, Refused] {
            assert_eq!(due(&[run(status, "a")], 2, 2000), 1000 + DAY);
        }
    }

    #[test]
    fn failures_are_retried_soon_and_then_less_often() {
        let after = |failures| due(&vec![run(Failed, "a"); failures], 1, 2000) - 1010;
        assert_eq!([1, 2, 3, RUNS_NEEDED as usize, 500].map(after), [15, 30, 60, 3600, 3600]);
    }

    #[test]
    fn an_interrupted_run_is_resumed_at_once_unless_that_keeps_happening() {
        let after = |times| due(&vec![run(Interrupted, "a"); times], 1, 2000) - 1010;
        assert_eq!([1, 3, 4, RUNS_NEEDED as usize].map(after), [0, 0, 15, 3600]);
    }

    #[test]
    fn a_new_leader_takes_over_from_a_paused_leader_and_waits_for_a_shell() {
        assert_eq!(due(&[run(Running, "a")], 1, 2000), 1000 + DAY);
        assert_eq!(due(&[run(Running, "a")], 2, 2000), 1000);
        assert_eq!(due(&[run(Running, "shell")], 2, 2000), 1000 + DAY);
    }

    #[test]
    fn a_sweep_that_was_stopped_by_hand_does_not_move_the_schedule() {
        assert_eq!(due(&[run(Interrupted, "shell"), run(Done, "a")], 1, 2000), 1000 + DAY);
    }

    #[test]
    fn a_run_from_the_future_does_not_stall_the_schedule() {
        assert_eq!(due(&[run(Done, "a")], 1, 5), 5);
    }
}
