//! What a run found and did. The terminal, `--json`, the history and the metrics all show these values.

mod amount;
mod escape;
mod jobs;
mod kinds;
mod pass;
mod summary;
mod trend;
mod wording;

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

pub use self::amount::Amount;
pub(crate) use self::escape::{Plain, shell_flag, shell_word};
pub use self::jobs::{JobActivity, JobState, JobUsage};
pub(crate) use self::kinds::name_methods;
pub use self::kinds::{Outcome, PassKind, Status};
pub(crate) use self::pass::Reason;
pub use self::pass::{Example, Finding, HeldGroup, Pass};
pub(crate) use self::summary::CHANGED_SINCE_MARKED;
pub use self::summary::TargetSummary;
pub(crate) use self::trend::{TREND_LENGTH, TargetTrend, TrendPoint};
pub(crate) use self::wording::{counted, first_few};
use crate::time::Timestamp;

/// Who the history says ran a sweep from the command line. No replica can have this name.
pub(crate) const SHELL_ORIGIN: &str = "shell";

/// The number of a run in the catalog's history.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RunId(pub i64);

impl Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// One run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    /// Its number in the history. A plan has none.
    pub run: Option<RunId>,
    /// How it ended.
    pub status: Status,
    /// When it began, by the catalog's clock.
    pub started_at: Timestamp,
    /// How long it took.
    pub duration_ms: u64,
    /// Why it ended early, if it did.
    pub interruption: Option<String>,
    /// Its passes, in order.
    pub passes: Vec<Pass>,
}

impl Report {
    /// The sum of everything with this outcome, in passes of one kind.
    pub fn total(&self, kind: PassKind, outcome: Outcome) -> Amount {
        self.passes.iter().filter(|pass| pass.kind == kind).map(|pass| pass.total(outcome)).sum()
    }

    /// How the run ended for one target.
    pub(crate) fn status_of(&self, target: &str) -> Status {
        let passes = self.passes.iter().filter(|pass| pass.target == target);
        Status::after(&passes.cloned().collect::<Vec<_>>())
    }
}

impl Status {
    /// How a run that made all of these passes ended.
    pub(crate) fn after(passes: &[Pass]) -> Self {
        if passes.iter().any(|pass| !pass.errors.is_empty()) {
            Self::Failed
        } else if passes.iter().any(|pass| !pass.refusals.is_empty()) {
            Self::Refused
        } else {
            Self::Done
        }
    }
}

/// What happened to one item, or would: a line of `runs RUN` or of `explain`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Action {
    /// What happened to it.
    pub outcome: Outcome,
    /// The tables or the folder.
    pub place: String,
    /// A file, or versions of a dataset.
    pub item: String,
    /// The reason's stable name.
    pub reason: String,
    /// The reason in words.
    pub why: String,
    /// How much it is.
    #[serde(flatten)]
    pub amount: Amount,
}

impl Action {
    pub(crate) fn new(
        outcome: Outcome,
        reason: &(impl Reason + ?Sized),
        place: impl Display,
        item: impl Display,
        amount: Amount,
    ) -> Self {
        let (place, item, why) = (place.to_string(), item.to_string(), reason.to_string());
        Self { outcome, place, item, reason: reason.code().into(), why, amount }
    }
}

/// One line of `check`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Check {
    /// What was checked.
    pub subject: String,
    /// Whether lakesweep can work with it.
    pub ok: bool,
    /// Whether it needs attention, although it is `ok`.
    pub warning: bool,
    /// What was found, or what to do.
    pub detail: String,
}

impl Check {
    pub(crate) fn passed(subject: impl Display, detail: impl Display) -> Self {
        Self { subject: subject.to_string(), ok: true, warning: false, detail: detail.to_string() }
    }

    pub(crate) fn warned(subject: impl Display, problem: impl Display) -> Self {
        Self { warning: true, ..Self::passed(subject, problem) }
    }

    pub(crate) fn failed(subject: impl Display, problem: impl Display) -> Self {
        Self { ok: false, ..Self::passed(subject, problem) }
    }

    pub(crate) fn new(subject: impl Display, found: Result<impl Display, impl Display>) -> Self {
        match found {
            Ok(detail) => Self::passed(subject, detail),
            Err(problem) => Self::failed(subject, problem),
        }
    }
}
