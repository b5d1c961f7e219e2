//! One target's part of a report, in a few figures: what goes, what stays, and what needs a person. Pure.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::pass::WANTED_AGAIN;
use super::{Amount, HeldGroup, JobActivity, Outcome, Pass, PassKind, Report, Status};

/// The reason for dropping the mark on an object that has changed or gone since it was marked.
pub(crate) const CHANGED_SINCE_MARKED: &str = "changed";

/// What a run found and did in one target or, in a plan, what it would do.
///
/// Amounts are rows if `kind` is [`PassKind::Catalog`], and files otherwise.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TargetSummary {
    /// The target's name.
    pub target: String,
    /// Its kind of garbage.
    pub kind: PassKind,
    /// `Done`, `Refused` or `Failed`.
    pub status: Status,
    /// The rows that were deleted, or the files that were quarantined.
    pub removed: Amount,
    /// What was deleted for good from the quarantine or the archive.
    pub purged: Amount,
    /// What is in the quarantine or the archive after the run.
    pub in_quarantine: Amount,
    /// What stays in its place because it is needed, or is too recent to judge. Nobody has to act.
    pub kept: Amount,
    /// What stays until a person acts, by reason, largest first.
    pub held_back: Vec<HeldGroup>,
    /// What the snapshots show of the jobs that write to a Flink output.
    pub activity: Option<JobActivity>,
    /// How many removed things have turned out to be needed: files, and runs that deleted rows.
    pub wanted_again: u64,
    /// What failed.
    pub errors: Vec<String>,
    /// What a guard refused.
    pub refusals: Vec<String>,
    /// What needs attention, although it held nothing back.
    pub warnings: Vec<String>,
}

impl Report {
    /// A summary for each target that has a pass, in the order of the run.
    pub fn summaries(&self) -> Vec<TargetSummary> {
        let (mut summaries, mut positions) = (Vec::new(), HashMap::new());
        for pass in &self.passes {
            // The passes that version 0.1 stored have no target.
            let name = if pass.target.is_empty() { &pass.place } else { &pass.target };
            let position = *positions.entry(name).or_insert_with(|| {
                summaries.push(TargetSummary::new(name, pass.kind));
                summaries.len() - 1
            });
            summaries[position].add(pass);
        }
        summaries
    }
}

impl TargetSummary {
    /// The summary of a target in which a run found nothing.
    pub(crate) fn new(target: &str, kind: PassKind) -> Self {
        Self {
            target: target.into(),
            kind,
            status: Status::Done,
            removed: Amount::default(),
            purged: Amount::default(),
            in_quarantine: Amount::default(),
            kept: Amount::default(),
            held_back: Vec::new(),
            activity: None,
            wanted_again: 0,
            errors: Vec::new(),
            refusals: Vec::new(),
            warnings: Vec::new(),
        }
    }

    /// The sum of what stays until a person acts.
    pub fn total_held_back(&self) -> Amount {
        self.held_back.iter().map(|group| group.amount).sum()
    }

    /// Whether something here will not come right by itself.
    pub fn needs_attention(&self) -> bool {
        self.status != Status::Done
            || !self.warnings.is_empty()
            || !self.held_back.is_empty()
            || self.wanted_again > 0
            || self.activity.as_ref().is_some_and(JobActivity::needs_attention)
    }

    fn add(&mut self, pass: &Pass) {
        let is_quarantine = pass.kind == PassKind::Quarantine;
        if !is_quarantine {
            self.kind = pass.kind;
        }
        for finding in &pass.findings {
            match finding.outcome {
                Outcome::Deleted => self.removed += finding.amount,
                Outcome::Quarantined => {
                    self.removed += finding.amount;
                    self.in_quarantine += finding.amount;
                }
                Outcome::Purged => self.purged += finding.amount,
                Outcome::Held | Outcome::Failed if is_quarantine => {
                    self.in_quarantine += finding.amount;
                }
                Outcome::Held => {
                    let held_back = finding.held_back.as_ref().map(|group| group.amount);
                    self.kept += finding.amount - held_back.unwrap_or_default();
                }
                // On an object store, the mark on a file that has changed or gone is dropped too.
                Outcome::Restored if is_quarantine && finding.reason != CHANGED_SINCE_MARKED => {
                    self.wanted_again += finding.amount.count;
                }
                Outcome::Restored | Outcome::Recovered | Outcome::AlreadyGone | Outcome::Failed => {
                }
            }
            finding.held_back.iter().for_each(|group| self.hold_back(group));
        }
        let measure = |name| pass.measures.get(name).copied().unwrap_or(0);
        self.in_quarantine +=
            Amount { count: measure("archived_rows"), bytes: measure("archive_bytes") };
        self.wanted_again += measure(WANTED_AGAIN);
        self.activity = self.activity.take().or_else(|| pass.activity.clone());
        self.errors.extend_from_slice(&pass.errors);
        self.refusals.extend_from_slice(&pass.refusals);
        self.warnings.extend_from_slice(&pass.warnings);
        if self.status != Status::Failed && pass.status() != Status::Done {
            self.status = pass.status();
        }
    }

    fn hold_back(&mut self, group: &HeldGroup) {
        match self.held_back.iter_mut().find(|known| known.reason == group.reason) {
            Some(known) => known.amount += group.amount,
            None => self.held_back.push(group.clone()),
        }
        self.held_back
            .sort_by_key(|group| std::cmp::Reverse((group.amount.bytes, group.amount.count)));
    }
}

#[cfg(test)]
mod tests {
    use std::fmt;

    use super::*;
    use crate::report::Reason;
    use crate::time::Timestamp;

    struct Stated(&'static str, Option<&'static str>);

    impl Reason for Stated {
        fn code(&self) -> &'static str {
            self.0
        }

        fn remedy(&self) -> Option<&'static str> {
            self.1
        }
    }

    impl fmt::Display for Stated {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            write!(f, "because {}", self.0)
        }
    }

    fn pass(target: &str, kind: PassKind, files: &[(Outcome, Stated, u64)]) -> Pass {
        let mut pass = Pass::new(target, kind, "/out");
        for (outcome, why, bytes) in files {
            pass.record(*outcome, why, "file", Amount::file(*bytes));
        }
        pass
    }

    fn summaries(passes: Vec<Pass>) -> Vec<TargetSummary> {
        let (status, started_at) = (Status::after(&passes), Timestamp::from_millis(0));
        Report { run: None, status, started_at, duration_ms: 0, interruption: None, passes }
            .summaries()
    }

    #[test]
    fn tells_what_waits_for_a_person_from_what_waits_for_time() {
        let files = [
            (Outcome::Held, Stated("too_young", None), 1),
            (Outcome::Held, Stated("no_later_snapshot", None), 2),
            (Outcome::Held, Stated("no_later_snapshot", Some("retire it")), 4),
            (Outcome::Held, Stated("no_job", Some("correct `state`")), 8),
        ];
        let all = summaries(vec![
            pass("healthy", PassKind::Flink, &files[..2]),
            pass("stalled", PassKind::Flink, &files),
        ]);
        assert!(!all[0].needs_attention() && all[1].needs_attention());
        assert_eq!([all[0].kept, all[1].kept], [Amount { count: 2, bytes: 3 }; 2]);
        assert_eq!(all[1].total_held_back(), Amount { count: 2, bytes: 12 });
        let remedies: Vec<_> = all[1].held_back.iter().map(|group| &group.remedy).collect();
        assert_eq!(remedies, ["correct `state`", "retire it"]);
    }

    #[test]
    fn joins_the_pass_over_a_quarantine_to_its_target() {
        let quarantine = [
            (Outcome::Held, Stated("in_quarantine", None), 1),
            (Outcome::Purged, Stated("quarantine_over", None), 2),
            (Outcome::Restored, Stated("named_by_snapshot", None), 4),
            (Outcome::Restored, Stated("changed", None), 8),
        ];
        let all = summaries(vec![
            pass("orders", PassKind::Quarantine, &quarantine),
            pass(
                "orders",
                PassKind::Flink,
                &[(Outcome::Quarantined, Stated("abandoned", None), 16)],
            ),
        ]);
        let expected = TargetSummary {
            removed: Amount::file(16),
            purged: Amount::file(2),
            in_quarantine: Amount { count: 2, bytes: 17 },
            wanted_again: 1,
            ..TargetSummary::new("orders", PassKind::Flink)
        };
        assert_eq!(all, [expected]);
    }

    #[test]
    fn a_failure_outweighs_a_later_refusal() {
        let [mut failed, mut refused] = [0, 1].map(|_| pass("runs", PassKind::Catalog, &[]));
        failed.fail("no such column");
        refused.refuse("wanted again");
        refused.count_wanted_again();
        let summary = summaries(vec![failed, refused]).remove(0);
        assert_eq!((summary.status, summary.wanted_again), (Status::Failed, 1));
        assert_eq!((summary.errors.len(), summary.refusals.len()), (1, 1));
    }
}
