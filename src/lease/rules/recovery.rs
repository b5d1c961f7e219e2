//! The states that a file goes through after it has lost its holder.
//!
//! A file with a checkpoint is never handed to a successor as it is, because the old holder may still
//! have it open. Its checkpointed bytes are copied to a new generation, and the original is quarantined.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use strum::{EnumString, IntoStaticStr};

use crate::catalog::leases::{FileRecord, State};
use crate::lease::error::{Error, ErrorKind};
use crate::report::{Outcome, Reason, name_methods};
use crate::time::Timestamp;

/// The longest wait before a failed recovery is tried again.
pub(crate) const MAX_RETRY_DELAY: Duration = Duration::from_secs(300);
/// How long the monitor leaves a recovery to the process that began it.
const MONITOR_DELAY: Duration = Duration::from_secs(10);

/// When the monitor takes over a recovery that a caller begins at `now` and does not finish.
pub(crate) fn monitor_takes_over_at(now: Timestamp) -> Timestamp {
    now.plus(MONITOR_DELAY)
}

/// Whether some process has claimed the copy of this file, and that claim has not expired.
pub(crate) fn is_being_copied(file: &FileRecord, now: Timestamp) -> bool {
    file.copy.is_some() && file.retry_at > Some(now)
}

/// The record without its holder, due for recovery at `due`. A commit that has begun still goes ahead.
pub(crate) fn take_from_holder(file: &FileRecord, due: Timestamp) -> FileRecord {
    let state = match file.state {
        State::InProgress | State::Pending => State::Recovering,
        _ if file.holder.is_none() => return file.clone(),
        other => other,
    };
    FileRecord { holder: None, state, retry_at: Some(due), ..file.clone() }
}

/// The record of a file that is to be quarantined at `due`, whether or not it has a checkpoint.
pub(crate) fn mark_discarded(file: &FileRecord, due: Timestamp) -> FileRecord {
    FileRecord {
        holder: None,
        state: State::Discarding,
        length: None,
        retry_at: Some(due),
        ready_at: None,
        ..file.clone()
    }
}

/// One action on disk for a file that has no holder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RecoveryStep {
    /// Finish the commit that the holder began.
    Publish,
    /// Copy the first `length` bytes, which are the checkpoint, for a successor.
    Copy { length: u64 },
    /// Quarantine the old holder's file, now that it has been copied.
    QuarantineOriginal,
    /// Quarantine the file, which has nothing to keep.
    Discard,
}

/// The next step for this file. Returns `None` if it needs no recovery.
pub(crate) fn next_step(file: &FileRecord) -> Option<RecoveryStep> {
    let step = match (file.state, file.length) {
        (State::Committing, _) if file.holder.is_none() => RecoveryStep::Publish,
        (State::Recovering, Some(_)) if file.original.is_some() => RecoveryStep::QuarantineOriginal,
        (State::Recovering, Some(length)) => RecoveryStep::Copy { length },
        (State::Recovering | State::Discarding, _) => RecoveryStep::Discard,
        _ => return None,
    };
    Some(step)
}

/// How an action on disk ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum StepOutcome {
    Published,
    /// The file was not renamed, because the target exists or the file's length has changed.
    Blocked,
    Copied,
    OriginalQuarantined,
    /// The file was quarantined.
    Discarded {
        bytes: u64,
    },
    /// The file was quarantined, because it is shorter than its checkpoint.
    Damaged {
        bytes: u64,
    },
    /// The file does not exist.
    Gone,
    /// The message is stored in the record.
    Failed {
        message: String,
    },
}

/// The outcome of any step for a file whose path the config does not allow. If its root has been
/// removed from the config, the file may not be touched, but a discard can still forget it.
pub(crate) fn outcome_without_path(file: &FileRecord, error: &Error) -> StepOutcome {
    match (file.state, error.kind()) {
        (State::Discarding, ErrorKind::Forbidden) => StepOutcome::Gone,
        _ => StepOutcome::Failed { message: error.to_string() },
    }
}

/// How the recovery of a file ended.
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
pub enum Fate {
    /// Its commit had begun, and was completed.
    #[serde(rename = "rolled_forward")]
    #[strum(serialize = "rolled_forward")]
    Published,
    /// Its checkpointed bytes wait for a successor.
    Recoverable,
    /// It had no checkpoint, and is in quarantine.
    #[serde(rename = "never_checkpointed")]
    #[strum(serialize = "never_checkpointed")]
    Abandoned,
    /// It was aborted, or no successor came in time, and is in quarantine.
    Discarded,
    /// It had lost checkpointed bytes, and is in quarantine.
    Damaged,
    /// Something else deleted or renamed it.
    Gone,
    /// It could not be recovered, and will be tried again.
    #[serde(rename = "recovery_failed")]
    #[strum(serialize = "recovery_failed")]
    Failed,
}

name_methods!(Fate);

/// Returns the record to store after a step, or `None` to delete it. Also returns the file's fate,
/// unless another step follows at once.
pub(crate) fn after_step(
    file: &FileRecord,
    outcome: &StepOutcome,
    now: Timestamp,
) -> (Option<FileRecord>, Option<Fate>) {
    let mut next = FileRecord { copy: None, failures: 0, error: None, ..file.clone() };
    match outcome {
        StepOutcome::Published => (None, Some(Fate::Published)),
        StepOutcome::Blocked => {
            next.state = if file.holder.is_some() { State::Pending } else { State::Recovering };
            (Some(next), None)
        }
        StepOutcome::Copied => {
            if let Some(copy) = &file.copy {
                next.original = Some(file.generation.clone());
                next.generation = copy.clone();
            }
            next.retry_at = Some(monitor_takes_over_at(now));
            (Some(next), None)
        }
        StepOutcome::OriginalQuarantined => {
            next.state = State::Recoverable;
            next.original = None;
            next.retry_at = None;
            next.ready_at = Some(now);
            (Some(next), Some(Fate::Recoverable))
        }
        StepOutcome::Discarded { .. } if file.state == State::Discarding => {
            (None, Some(Fate::Discarded))
        }
        StepOutcome::Discarded { .. } => (None, Some(Fate::Abandoned)),
        StepOutcome::Damaged { .. } => (None, Some(Fate::Damaged)),
        StepOutcome::Gone => (None, Some(Fate::Gone)),
        StepOutcome::Failed { message } => {
            next.failures = file.failures + 1;
            next.error = Some(message.clone());
            let delay = Duration::from_secs(1 << next.failures.min(16)).min(MAX_RETRY_DELAY);
            next.retry_at = Some(now.plus(delay));
            (Some(next), Some(Fate::Failed))
        }
    }
}

impl Fate {
    pub(crate) fn outcome(self) -> Outcome {
        match self {
            Self::Published | Self::Recoverable => Outcome::Recovered,
            Self::Abandoned | Self::Discarded | Self::Damaged => Outcome::Quarantined,
            Self::Gone => Outcome::AlreadyGone,
            Self::Failed => Outcome::Failed,
        }
    }
}

impl Reason for Fate {
    fn code(&self) -> &'static str {
        self.name()
    }
}

impl fmt::Display for Fate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Published => "its writer had committed it, so it goes to its target",
            Self::Recoverable => "its lease has ended, and a successor can resume its checkpoint",
            Self::Abandoned => "its lease has ended, and it was never checkpointed",
            Self::Discarded => "it was aborted, or nobody resumed it in time",
            Self::Damaged => "its lease has ended, and it no longer has its checkpointed bytes",
            Self::Gone => "its lease has ended, and something else deleted or renamed it",
            Self::Failed => "it cannot be recovered, and is tried again later",
        })
    }
}
