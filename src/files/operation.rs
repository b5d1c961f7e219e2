//! Applies one operation to many files, a part at a time, and reports what happened to each.

use std::collections::HashSet;
use std::fmt::{self, Display};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::rules::is_marker;
use crate::catalog::MAX_ACTIONS_OF_A_RUN;
use crate::report::{Action, Amount, Outcome, Pass, Reason};
use crate::run::{Halt, Run};
use crate::storage::{Batch, ListedFile, Operation, Root, SkipReason};

/// How far the history may lag. The quarantine is its own record, so a crash loses no file by that.
const LOG_EVERY: Duration = Duration::from_millis(250);

/// Whether operations are only reported, as in a plan, or carried out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    Report,
    Apply,
}

/// One operation, on files that go into one batch or are in one.
pub(super) struct BatchOperation<'a> {
    root: &'a Root,
    batch: Batch,
    operation: Operation,
    /// The errors that have been reported. A read-only root fails every file alike.
    errors: HashSet<String>,
    /// The paths of the markers that stayed where they were.
    pub skipped_markers: HashSet<PathBuf>,
}

impl<'a> BatchOperation<'a> {
    pub fn new(root: &'a Root, batch: Batch, operation: Operation) -> Self {
        Self { root, batch, operation, errors: HashSet::new(), skipped_markers: HashSet::new() }
    }

    /// Reports or applies the operation as part of a run. Each file comes with its reason.
    pub fn run<'f, R: Reason>(
        &mut self,
        mode: Mode,
        run: &mut Run<'_>,
        pass: &mut Pass,
        mut files: impl ExactSizeIterator<Item = (&'f ListedFile, R)>,
    ) -> Result<(), Halt> {
        let outcome = outcome_of(self.operation);
        if mode == Mode::Report {
            files.for_each(|(file, why)| record(pass, outcome, &why, file));
            return Ok(());
        }
        let (total, mut succeeded) = (files.len(), 0);
        let (mut actions, mut last_logged) = (Vec::new(), Instant::now());
        let mut apply_all = || {
            while files.len() > 0 {
                run.check_fence()?;
                run.progress(self.stage(), (total - files.len()) as u64, Some(total as u64));
                let some = files.by_ref().take(self.root.quarantine().files_at_a_time()).collect();
                for (file, why) in self.apply(pass, some) {
                    succeeded += 1;
                    let amount = Amount::file(file.len);
                    actions.push(match succeeded <= MAX_ACTIONS_OF_A_RUN {
                        true => Action::new(outcome, &why, &pass.place, file, amount),
                        false => counted_only(outcome, amount),
                    });
                }
                if last_logged.elapsed() > LOG_EVERY {
                    last_logged = Instant::now();
                    run.log(&std::mem::take(&mut actions))?;
                }
            }
            Ok(())
        };
        let ended = apply_all();
        ended.and(run.log(&actions))
    }

    /// Applies the operation, records each result, and returns the files for which it succeeded.
    pub fn apply<'f, R: Reason>(
        &mut self,
        pass: &mut Pass,
        mut files: Vec<(&'f ListedFile, R)>,
    ) -> Vec<(&'f ListedFile, R)> {
        let listed: Vec<_> = files.iter().map(|&(file, _)| file).collect();
        let mut results =
            self.root.quarantine().apply(self.operation, self.batch, &listed).into_iter();
        files.retain(|(file, why)| {
            match results.next().expect("there is a result for each file") {
                Ok(()) => {
                    record(pass, outcome_of(self.operation), why, file);
                    true
                }
                Err(skipped) => {
                    self.skipped_markers.extend(is_marker(file).then(|| file.path()));
                    self.record_skipped(pass, skipped, file);
                    false
                }
            }
        });
        files
    }

    fn record_skipped(&mut self, pass: &mut Pass, skipped: SkipReason, file: &ListedFile) {
        let (outcome, code, why) = match skipped {
            SkipReason::OpenForWriting => {
                (Outcome::Held, "open_for_writing", "it is open for writing".into())
            }
            SkipReason::Changed => (Outcome::Held, "changed", "it changed during the run".into()),
            SkipReason::DestinationExists => {
                let why = "another file is at its old path, so it stays in quarantine";
                (Outcome::Held, "place_taken", why.into())
            }
            SkipReason::Gone => {
                let why = "something else moved or removed it first";
                (Outcome::AlreadyGone, "removed_by_another", why.into())
            }
            SkipReason::Failed(cause) => {
                let error = self.root.error(cause).to_string();
                if self.errors.insert(error.clone()) {
                    pass.fail(format!("cannot {} {file}, so it stays: {error}", self.verb()));
                }
                (Outcome::Failed, "storage_error", error)
            }
        };
        record(pass, outcome, &StatedReason { code, why }, file);
    }

    fn verb(&self) -> &'static str {
        match self.operation {
            Operation::PutAway => "quarantine",
            Operation::Restore => "put back",
            Operation::Purge => "purge",
        }
    }

    fn stage(&self) -> &'static str {
        match self.operation {
            Operation::PutAway => "quarantining files",
            Operation::Restore => "putting files back",
            Operation::Purge => "purging files",
        }
    }
}

/// An action past those that the history lists. Putting it into words would only slow the run.
fn counted_only(outcome: Outcome, amount: Amount) -> Action {
    let [place, item, reason, why] = Default::default();
    Action { outcome, place, item, reason, why, amount }
}

pub(super) fn outcome_of(operation: Operation) -> Outcome {
    match operation {
        Operation::PutAway => Outcome::Quarantined,
        Operation::Restore => Outcome::Restored,
        Operation::Purge => Outcome::Purged,
    }
}

pub(super) fn record(pass: &mut Pass, outcome: Outcome, why: &impl Reason, file: &ListedFile) {
    pass.record(outcome, why, file, Amount::file(file.len));
}

/// A reason that is already in words.
#[derive(Clone)]
pub(crate) struct StatedReason {
    pub code: &'static str,
    pub why: String,
}

impl Reason for StatedReason {
    fn code(&self) -> &'static str {
        self.code
    }
}

impl Display for StatedReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.why.fmt(f)
    }
}
