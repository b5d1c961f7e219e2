//! How one target's figures have changed from run to run. Pure.

use serde::{Deserialize, Serialize};

use super::{Amount, JobActivity, PassKind, RunId, Status, TargetSummary};
use crate::time::Timestamp;

/// A trend has the figures of this many runs.
pub(crate) const TREND_LENGTH: usize = 30;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct TargetTrend {
    /// What all sweeps so far have purged from the quarantine or the archive.
    pub freed: Amount,
    /// Since when every run has held something back.
    pub held_back_since: Option<Timestamp>,
    /// The last snapshot of a job that has stalled, or else the first run that found no job.
    pub no_job_since: Option<Timestamp>,
    /// The recent runs, oldest first.
    pub points: Vec<TrendPoint>,
}

/// One target's figures in one run. They mean what they do in [`TargetSummary`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct TrendPoint {
    pub run: RunId,
    pub removed: Amount,
    pub purged: Amount,
    pub in_quarantine: Amount,
    pub held_back: Amount,
}

impl TargetTrend {
    pub fn add_sweep(&mut self, run: RunId, started_at: Timestamp, summary: &TargetSummary) {
        self.freed += summary.purged;
        self.add(run, started_at, summary, summary.in_quarantine);
    }

    /// A plan frees nothing, and leaves the quarantine as it found it.
    pub fn add_plan(&mut self, run: RunId, started_at: Timestamp, summary: &TargetSummary) {
        let mut in_quarantine = match summary.kind {
            PassKind::Catalog => summary.in_quarantine,
            _ => summary.in_quarantine - summary.removed,
        };
        in_quarantine += summary.purged;
        self.add(run, started_at, summary, in_quarantine);
    }

    fn add(
        &mut self,
        run: RunId,
        started_at: Timestamp,
        summary: &TargetSummary,
        mut in_quarantine: Amount,
    ) {
        // A run that failed may not have looked, so it does not show that a wait has ended, or that
        // the quarantine is empty.
        let has_failed = summary.status == Status::Failed;
        if has_failed && in_quarantine.count + summary.purged.count == 0 {
            in_quarantine = self.points.last().map(|last| last.in_quarantine).unwrap_or_default();
        }
        let unless_ended = |since: Option<_>| since.filter(|_| has_failed);
        self.held_back_since = match summary.held_back.is_empty() {
            true => unless_ended(self.held_back_since),
            false => self.held_back_since.or(Some(started_at)),
        };
        self.no_job_since = match summary.activity {
            Some(JobActivity::Stalled { last_snapshot_at, .. }) => Some(last_snapshot_at),
            Some(JobActivity::NoJobSeen) => self.no_job_since.or(Some(started_at)),
            _ => unless_ended(self.no_job_since),
        };
        let TargetSummary { removed, purged, .. } = *summary;
        let held_back = summary.total_held_back();
        self.points.push(TrendPoint { run, removed, purged, in_quarantine, held_back });
        self.points.drain(..self.points.len().saturating_sub(TREND_LENGTH));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::HeldGroup;

    fn healthy() -> TargetSummary {
        TargetSummary::new("orders", PassKind::Flink)
    }

    fn without_job() -> TargetSummary {
        let (reason, why, remedy) = Default::default();
        let held_back = vec![HeldGroup { reason, amount: Amount::file(1), why, remedy }];
        TargetSummary { held_back, activity: Some(JobActivity::NoJobSeen), ..healthy() }
    }

    /// Run N begins at the time N.
    fn after_sweeps(summaries: &[TargetSummary]) -> TargetTrend {
        let mut trend = TargetTrend::default();
        for (number, summary) in (1..).zip(summaries) {
            trend.add_sweep(RunId(number), Timestamp::from_millis(number), summary);
        }
        trend
    }

    #[test]
    fn a_wait_counts_from_its_first_run_until_one_that_did_not_fail_finds_it_over() {
        let since = |summaries: &[TargetSummary]| {
            let trend = after_sweeps(summaries);
            [trend.held_back_since, trend.no_job_since].map(|time| time.map(Timestamp::millis))
        };
        let failed = TargetSummary { status: Status::Failed, ..healthy() };
        assert_eq!(since(&[healthy(), without_job(), failed, without_job()]), [Some(2); 2]);
        assert_eq!(since(&[without_job(), healthy()]), [None; 2]);
        assert_eq!(since(&[without_job(), healthy(), without_job()]), [Some(3); 2]);
        assert_eq!(since(&vec![without_job(); 100]), [Some(1); 2]);
    }

    #[test]
    fn a_failure_to_look_does_not_empty_the_quarantine() {
        let full = TargetSummary { in_quarantine: Amount::file(5), ..healthy() };
        let failed = TargetSummary { status: Status::Failed, ..healthy() };
        let points = after_sweeps(&[full, failed, healthy()]).points;
        assert_eq!(Vec::from_iter(points.iter().map(|point| point.in_quarantine.bytes)), [5, 5, 0]);
    }

    #[test]
    fn keeps_the_newest_points_and_the_sum_of_all_that_was_freed() {
        let trend =
            after_sweeps(&vec![TargetSummary { purged: Amount::file(2), ..healthy() }; 100]);
        assert_eq!(trend.freed, Amount { count: 100, bytes: 200 });
        assert_eq!((trend.points.len(), trend.points[0].run), (TREND_LENGTH, RunId(71)));
    }

    #[test]
    fn a_plan_frees_nothing_and_puts_nothing_in_quarantine() {
        let [removed, purged] = [1, 2].map(Amount::file);
        let summary = TargetSummary { removed, purged, in_quarantine: removed, ..healthy() };
        let mut trend = TargetTrend::default();
        trend.add_plan(RunId(1), Timestamp::from_millis(0), &summary);
        assert_eq!((trend.freed, trend.points[0].in_quarantine), (Amount::default(), purged));
    }
}
