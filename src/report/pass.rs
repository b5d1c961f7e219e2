//! What a run found and did in one place.

use std::collections::BTreeMap;
use std::fmt::Display;

use serde::{Deserialize, Serialize};

use super::{Amount, JobActivity, JobUsage, Outcome, PassKind, Plain, Status, shell_flag};

/// A report counts every item, and names this many for each reason.
const MAX_EXAMPLES: usize = 20;
/// A pass keeps this many messages of each kind; the log has them all.
const MAX_MESSAGES: usize = 50;
/// The measure that [`Pass::count_wanted_again`] adds to.
pub(super) const WANTED_AGAIN: &str = "wanted_again";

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

/// Items that stay, for one reason, until a person supplies a fact or fixes something.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeldGroup {
    /// The reason's stable name.
    pub reason: String,
    /// Their sum.
    #[serde(flatten)]
    pub amount: Amount,
    /// Why the first of them stays, with particulars such as the name of a job.
    pub why: String,
    /// What would free them.
    pub remedy: String,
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
    /// The measure of what this pass added to the archive. It is absent if that was nothing.
    pub(crate) const NEWLY_ARCHIVED_BYTES: &str = "newly_archived_bytes";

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
            // A large item goes in pieces.
            match finding.examples.iter_mut().find(|known| known.item == item && known.why == why) {
                Some(known) => known.amount += amount,
                None => finding.examples.push(Example { item, why, amount }),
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
        self.refuse(format!(
            "{message}, run `lakesweep sweep --force {only}` with the same config or flags"
        ));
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

    pub(super) fn status(&self) -> Status {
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
