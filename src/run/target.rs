//! The traits that a kind of garbage implements.

use super::{Halt, Run};
use crate::catalog;
use crate::report::{Action, Check, Pass, PassKind, RunId};
use crate::time::Timestamp;

/// One thing to sweep, such as a table or the output of a pipeline.
pub(crate) trait Target {
    fn info(&self) -> TargetInfo;

    /// Is called on every selected target before any is used, so that targets can share their reads.
    fn select(&self) {}

    /// Finds the garbage and changes nothing. Records in `pass` what stays, and why.
    /// Returns `None` if there is nothing to remove and nothing to report.
    fn survey(
        &self,
        run: &mut Run<'_>,
        pass: &mut Pass,
    ) -> Result<Option<Box<dyn Survey + '_>>, Halt>;

    /// Says why `subject`, a dataset or a path, stays or goes.
    fn explain(&self, run: &mut Run<'_>, subject: &str) -> Result<Explanation, catalog::Error>;

    /// Checks that everything which a sweep of this target needs is accessible.
    fn check(&self) -> Vec<Check>;

    /// The places from which what this target removed can be brought back.
    fn undo(&self) -> Vec<Box<dyn Undo + '_>>;
}

/// A target's name and location, for reports and `--only`.
pub(crate) struct TargetInfo {
    pub name: String,
    pub kind: PassKind,
    /// Its tables or its folder.
    pub place: String,
    /// Whether it can refuse with [`Pass::guard`].
    pub has_guard: bool,
}

/// The garbage that a target found.
pub(crate) trait Survey {
    /// Records in `pass` what [`Self::apply`] would do. `plan` calls this instead.
    fn report(&self, run: &mut Run<'_>, pass: &mut Pass) -> Result<(), Halt>;

    /// Removes the garbage, checking each item again, and records in `pass` what happened.
    fn apply(&self, run: &mut Run<'_>, pass: &mut Pass) -> Result<(), Halt>;
}

/// What one target has to say about the subject of `explain`.
#[derive(Default)]
pub(crate) struct Explanation {
    pub verdicts: Vec<Action>,
    /// Why this target ignores the subject. It is shown only if no target has a verdict.
    pub ignored: Option<Action>,
}

impl From<Vec<Action>> for Explanation {
    fn from(verdicts: Vec<Action>) -> Self {
        Self { verdicts, ignored: None }
    }
}

/// Identifies a run anywhere. Its number alone does not, because every catalog counts from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RunKey {
    pub started_at: Timestamp,
    pub id: RunId,
}

/// Why a quarantine or an archive could not be searched.
pub(crate) type UndoError = Box<dyn std::error::Error + Send + Sync>;

/// A quarantine of files or an archive of rows.
pub(crate) trait Undo {
    /// The folder or the tables, as the history names them.
    fn place(&self) -> String;

    /// The runs that still have something to restore here.
    fn runs(&self) -> Result<Vec<RunKey>, UndoError>;

    /// Brings back what `run` removed, never over anything else, and records it in `pass`.
    fn restore(&self, run: RunKey, pass: &mut Pass);

    /// The kind of pass under which [`Self::restore`] is reported.
    fn kind(&self) -> PassKind {
        PassKind::Quarantine
    }
}
