//! What a run found and did. The terminal, `--json`, the history and the metrics all show these values.

mod escape;
mod jobs;
mod summary;
mod trend;

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};
use strum::{EnumString, IntoStaticStr};

pub(crate) use self::escape::{Plain, shell_flag, shell_word};
pub use self::jobs::{JobActivity, JobState, JobUsage};
pub use self::summary::{HeldGroup, TargetSummary};
pub(crate) use self::trend::{TREND_LENGTH, TargetTrend, TrendPoint};
use crate::time::Timestamp;

/// A report counts every item, and names this many for each reason.
const MAX_EXAMPLES: usize = 20;
/// A pass keeps this many messages of each kind; the log has them all.
const MAX_MESSAGES: usize = 50;
/// The measure that [`Pass::count_wanted_again`] adds to.
const WANTED_AGAIN: &str = "wanted_again";

/// Why an item stays or goes.
pub(crate) trait Reason: Display {
    /// A stable `snake_case` name, for programs and metric labels.
    fn code(&self) -> &'static str;

    /// What a person must do before the item can go. `None` if the item is needed, or if time alone
    /// will settle it.
    fn remedy(&self) -> Option<&'static str> {
        None
    }
}

impl<R: Reason> Reason for &R {
    fn code(&self) -> &'static str {
        R::code(self)
    }

    fn remedy(&self) -> Option<&'static str> {
        R::remedy(self)
    }
}

/// The number of a run in the catalog's history.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RunId(pub i64);

impl Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Gives a public enum methods for the names that strum derives, so that its users need no trait.
macro_rules! name_methods {
    ($enum:ident) => {
        impl $enum {
            /// The name that JSON, the catalog and metrics use.
            pub fn name(self) -> &'static str {
                self.into()
            }

            /// The variant with this name.
            pub fn named(name: &str) -> Option<Self> {
                name.parse().ok()
            }
        }
    };
}

pub(crate) use name_methods;

/// What happened to an item or, in a plan, what would.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    EnumString,
    IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    /// Rows were deleted.
    Deleted,
    /// A file was moved into the quarantine.
    Quarantined,
    /// A quarantined file was deleted for good.
    Purged,
    /// A quarantined file was put back.
    Restored,
    /// An expired holder's file was made ready for a successor.
    Recovered,
    /// It was held back.
    Held,
    /// Something else removed it first.
    AlreadyGone,
    /// It should have gone, and could not.
    Failed,
}

name_methods!(Outcome);

/// The kind of garbage that a pass looks for.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    EnumString,
    IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum PassKind {
    /// Rows of unused dataset versions.
    Catalog,
    /// Files whose writer's lease expired.
    Leases,
    /// Flink's abandoned temporary files.
    Flink,
    /// State files in Flink's checkpoint folders.
    Checkpoints,
    /// Files that are in quarantine.
    Quarantine,
}

name_methods!(PassKind);

/// How a run stands.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    EnumString,
    IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Status {
    /// It is under way.
    Running,
    /// It did all of its work.
    Done,
    /// A guard held something back; the rest was done.
    Refused,
    /// Something failed; the rest was done.
    Failed,
    /// It was stopped, killed or fenced before its end.
    Interrupted,
}

name_methods!(Status);

/// How many rows or files, and their size where that is known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Amount {
    /// Rows in a catalog pass, otherwise files.
    pub count: u64,
    /// The size of the files; zero for rows.
    pub bytes: u64,
}

impl Amount {
    pub(crate) fn rows(count: u64) -> Self {
        Self { count, bytes: 0 }
    }

    pub(crate) fn file(bytes: u64) -> Self {
        Self { count: 1, bytes }
    }
}

impl std::ops::AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        self.count += other.count;
        self.bytes += other.bytes;
    }
}

impl std::ops::Sub for Amount {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { count: self.count - other.count, bytes: self.bytes - other.bytes }
    }
}

impl std::iter::Sum for Amount {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        let mut total = Self::default();
        amounts.for_each(|amount| total += amount);
        total
    }
}

/// One item, with its reason in words.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Example {
    /// A file, or versions of a dataset.
    pub item: String,
    /// The reason, with this item's particulars.
    pub why: String,
    /// How much it is.
    #[serde(flatten)]
    pub amount: Amount,
}

/// All items of a pass that share an outcome and a reason.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    /// What happened to them.
    pub outcome: Outcome,
    /// The reason's stable name.
    pub reason: String,
    /// Their sum.
    #[serde(flatten)]
    pub amount: Amount,
    /// The first few of them.
    pub examples: Vec<Example>,
    /// Those of them that stay until a person acts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held_back: Option<HeldGroup>,
}

/// What a run found and did in one place of one target.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pass {
    /// The name of the target. It is empty in reports that version 0.1 stored.
    #[serde(default)]
    pub target: String,
    /// What it looked for.
    pub kind: PassKind,
    /// The tables or the folder.
    pub place: String,
    /// What it found.
    pub findings: Vec<Finding>,
    /// What failed.
    pub errors: Vec<String>,
    /// What a guard refused.
    pub refusals: Vec<String>,
    /// What needs an operator's attention, although it held nothing back.
    #[serde(default)]
    pub warnings: Vec<String>,
    /// What else an operator should know.
    pub notes: Vec<String>,
    /// Figures about the work. A name that ends in `_bytes` or `_ms` has that unit.
    pub measures: BTreeMap<String, u64>,
    /// In a pass over checkpoint folders, what each job uses, largest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub jobs: Vec<JobUsage>,
    /// In a pass over a Flink output, what the snapshots show of the jobs that write there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub activity: Option<JobActivity>,
    #[serde(skip)]
    is_guarded: bool,
}

impl Pass {
    pub(crate) fn new(target: impl Display, kind: PassKind, place: impl Display) -> Self {
        Self {
            target: target.to_string(),
            is_guarded: false,
            kind,
            place: place.to_string(),
            findings: Vec::new(),
            errors: Vec::new(),
            refusals: Vec::new(),
            warnings: Vec::new(),
            notes: Vec::new(),
            measures: BTreeMap::new(),
            jobs: Vec::new(),
            activity: None,
        }
    }

    /// Counts an item. It is put into words only if it becomes an example.
    pub(crate) fn record(
        &mut self,
        outcome: Outcome,
        reason: &(impl Reason + ?Sized),
        item: impl Display,
        amount: Amount,
    ) {
        let key = (outcome, reason.code());
        let place = self.findings.binary_search_by(|f| (f.outcome, f.reason.as_str()).cmp(&key));
        let index = place.unwrap_or_else(|index| {
            let (reason, amount, examples) = (key.1.into(), Amount::default(), Vec::new());
            self.findings
                .insert(index, Finding { outcome, reason, amount, examples, held_back: None });
            index
        });
        let finding = &mut self.findings[index];
        finding.amount += amount;
        if let Some(remedy) = reason.remedy().filter(|_| outcome == Outcome::Held) {
            let group = finding.held_back.get_or_insert_with(|| HeldGroup {
                reason: key.1.into(),
                amount: Amount::default(),
                why: reason.to_string(),
                remedy: remedy.into(),
            });
            group.amount += amount;
        }
        if finding.examples.len() < MAX_EXAMPLES {
            let (item, why) = (item.to_string(), reason.to_string());
            match finding.examples.last_mut() {
                // A large item goes in pieces.
                Some(last) if last.item == item && last.why == why => last.amount += amount,
                _ => finding.examples.push(Example { item, why, amount }),
            }
        }
    }

    /// Something failed: the run goes on, and exits 1.
    pub(crate) fn fail(&mut self, message: impl Display) {
        let message = message.to_string();
        tracing::error!(target = self.target, place = self.place, "{}", Plain(&message));
        keep(&mut self.errors, message);
    }

    /// A guard that `--force` lifts has refused. The command that lifts it is appended to
    /// `message`, which should lead up to it, as in "...; if they are really gone".
    pub(crate) fn guard(&mut self, message: impl Display) {
        let only = shell_flag("only", &self.target);
        self.refuse(format!("{message}, run `lakesweep sweep --force {only}`"));
        self.is_guarded = true;
    }

    /// Whether `--force` would lift a guard here.
    pub(crate) fn is_guarded(&self) -> bool {
        self.is_guarded
    }

    /// Whether it has no finding and no message.
    pub(crate) fn is_empty(&self) -> bool {
        let messages = [&self.errors, &self.refusals, &self.warnings, &self.notes];
        self.findings.is_empty() && messages.iter().all(|list| list.is_empty())
    }

    /// Something was refused for safety: the run goes on, and exits 3.
    pub(crate) fn refuse(&mut self, message: impl Display) {
        let message = message.to_string();
        tracing::warn!(target = self.target, place = self.place, "{}", Plain(&message));
        keep(&mut self.refusals, message);
    }

    /// Something needs attention: the exit code is not affected, but the service shows a problem.
    pub(crate) fn warn(&mut self, message: impl Display) {
        let message = message.to_string();
        tracing::warn!(target = self.target, place = self.place, "{}", Plain(&message));
        keep(&mut self.warnings, message);
    }

    pub(crate) fn note(&mut self, message: impl Display) {
        let message = message.to_string();
        tracing::info!(target = self.target, place = self.place, "{}", Plain(&message));
        keep(&mut self.notes, message);
    }

    /// Counts something that an earlier run removed, that has turned out to be needed, and that only
    /// a person can bring back. A message must say how.
    pub(crate) fn count_wanted_again(&mut self) {
        self.measure(WANTED_AGAIN, 1);
    }

    fn status(&self) -> Status {
        Status::after(std::slice::from_ref(self))
    }

    /// Adds to a figure.
    pub(crate) fn measure(&mut self, name: &str, value: u64) {
        *self.measures.entry(name.into()).or_default() += value;
    }

    /// Raises a figure to at least this.
    pub(crate) fn peak(&mut self, name: &str, value: u64) {
        let peak = self.measures.entry(name.into()).or_default();
        *peak = value.max(*peak);
    }

    /// The sum of everything with this outcome.
    pub fn total(&self, outcome: Outcome) -> Amount {
        self.findings.iter().filter(|f| f.outcome == outcome).map(|f| f.amount).sum()
    }
}

fn keep(messages: &mut Vec<String>, message: String) {
    match messages.len() {
        n if n < MAX_MESSAGES => messages.push(message),
        MAX_MESSAGES => messages.push("there are more messages like these in the log".into()),
        _ => {}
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

impl PassKind {
    /// What people call it, at the top of a pass.
    pub(crate) fn heading(self) -> &'static str {
        match self {
            Self::Catalog => "Catalog",
            Self::Leases => "Leases",
            Self::Flink => "Flink output",
            Self::Checkpoints => "Flink checkpoints",
            Self::Quarantine => "Quarantine",
        }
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
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Check {
    /// What was checked.
    pub subject: String,
    /// Whether lakesweep can work with it.
    pub ok: bool,
    /// What was found, or what to do.
    pub detail: String,
}

impl Check {
    pub(crate) fn passed(subject: impl Display, detail: impl Display) -> Self {
        Self { subject: subject.to_string(), ok: true, detail: detail.to_string() }
    }

    pub(crate) fn failed(subject: impl Display, problem: impl Display) -> Self {
        Self { subject: subject.to_string(), ok: false, detail: problem.to_string() }
    }

    pub(crate) fn new(subject: impl Display, found: Result<impl Display, impl Display>) -> Self {
        match found {
            Ok(detail) => Self::passed(subject, detail),
            Err(problem) => Self::failed(subject, problem),
        }
    }
}
