//! What a kind of file tells the driver, and what follows for a file in quarantine. Pure.

use std::fmt::{self, Display};
use std::time::Duration;

use crate::report::Reason;
use crate::storage::{Batch, ListedFile, Operation, Stop};
use crate::time::{Timestamp, brief};

/// The rules of one kind of file, applied to the evidence of one run.
pub(crate) trait FileRules {
    type Reason: Reason;

    /// Whether a file that is in its place stays or goes.
    fn verdict(&self, file: &ListedFile) -> FileVerdict<Self::Reason>;

    /// What speaks against purging a file of `batch`, if anything does.
    fn claim(&self, batch: Batch, file: &ListedFile) -> Option<Claim<Self::Reason>>;

    /// Called once [markers](is_marker) have been put away, and before any other file is. `stayed`
    /// are those that could not be. Verdicts may turn to `Keep` now, also those on the markers.
    fn markers_removed(&self, _stayed: &[&ListedFile], _stop: Stop<'_>) {}
}

/// By Hadoop's convention, a file such as `_SUCCESS` or `_metadata` says that others are complete.
/// It must never be there without them, so it is put away and purged first, and restored last.
pub(super) fn is_marker(file: &ListedFile) -> bool {
    let word = file.name().as_encoded_bytes().strip_prefix(b"_");
    word.is_some_and(|word| word.iter().all(u8::is_ascii_alphabetic))
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum FileVerdict<R> {
    Keep(R),
    Sweep(R),
}

/// An objection to purging a quarantined file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Claim<R> {
    /// The file is needed in its old place, and is restored at once.
    Needed(R),
    /// It is not proved to be garbage now, so it stays in quarantine past its time.
    Unproved(R),
}

/// What becomes of a quarantined file, and why.
pub(super) enum QuarantineVerdict<R> {
    Wait { until: Timestamp },
    Purge { after: Duration },
    Claimed(Claim<R>),
}

/// How long a batch has been in quarantine, and when that ends.
#[derive(Clone, Copy)]
pub(super) struct Expiry {
    pub age: Duration,
    pub at: Timestamp,
    pub is_due: bool,
}

impl<R> QuarantineVerdict<R> {
    pub fn new(expiry: Expiry, claim: Option<Claim<R>>) -> Self {
        match claim {
            Some(claim @ Claim::Needed(_)) => Self::Claimed(claim),
            _ if !expiry.is_due => Self::Wait { until: expiry.at },
            Some(claim) => Self::Claimed(claim),
            None => Self::Purge { after: expiry.age },
        }
    }

    pub fn operation(&self) -> Option<Operation> {
        match self {
            Self::Purge { .. } => Some(Operation::Purge),
            Self::Claimed(Claim::Needed(_)) => Some(Operation::Restore),
            Self::Claimed(Claim::Unproved(_)) | Self::Wait { .. } => None,
        }
    }
}

impl<R: Reason> Reason for QuarantineVerdict<R> {
    fn code(&self) -> &'static str {
        match self {
            Self::Purge { .. } => "quarantine_over",
            Self::Wait { .. } => "in_quarantine",
            Self::Claimed(Claim::Needed(why) | Claim::Unproved(why)) => why.code(),
        }
    }

    fn remedy(&self) -> Option<&'static str> {
        match self {
            Self::Claimed(Claim::Unproved(why)) => why.remedy(),
            _ => None,
        }
    }
}

impl<R: Reason> Display for QuarantineVerdict<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Purge { after } => write!(f, "it has been in quarantine for {}", brief(*after)),
            Self::Wait { until } => write!(f, "it is in quarantine until {until}"),
            Self::Claimed(Claim::Needed(why) | Claim::Unproved(why)) => {
                write!(f, "it was quarantined, but {why}")
            }
        }
    }
}
