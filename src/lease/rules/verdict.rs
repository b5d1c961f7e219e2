//! Whether a sweep recovers a leased file or leaves it alone.

use std::fmt;
use std::time::Duration;

use super::recovery::{mark_discarded, take_from_holder};
use super::timers::LeaseTimers;
use crate::catalog::leases::FileRecord;
use crate::report::Reason;
use crate::time::{Timestamp, brief};

/// Why a sweep leaves a leased file alone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum LeaseKeepReason {
    Leased {
        holder: String,
        time_left: Duration,
    },
    /// With no `resume_within`, there is no limit on the time left.
    AwaitsSuccessor {
        time_left: Option<Duration>,
    },
}

/// Returns the record that a sweep would go on to recover, or why it leaves the file alone.
/// `renewed_at` is the last renewal of the file's holder.
pub(crate) fn verdict(
    file: &FileRecord,
    renewed_at: Option<Timestamp>,
    timers: LeaseTimers<'_>,
) -> Result<FileRecord, LeaseKeepReason> {
    let time_left = |limit: Duration, started_at| limit.saturating_sub(timers.age(started_at));
    if let (Some(holder), Some(renewed_at)) = (&file.holder, renewed_at)
        && timers.hard_limit_cutoff().is_none_or(|cutoff| renewed_at > cutoff)
    {
        let time_left = time_left(timers.config.hard_limit, renewed_at);
        return Err(LeaseKeepReason::Leased { holder: holder.clone(), time_left });
    }
    let Some(ready_at) = file.ready_at else { return Ok(take_from_holder(file, timers.now)) };
    if timers.resume_cutoff().is_none_or(|cutoff| ready_at > cutoff) {
        let time_left = timers.config.resume_within.map(|limit| time_left(limit, ready_at));
        return Err(LeaseKeepReason::AwaitsSuccessor { time_left });
    }
    Ok(mark_discarded(file, timers.now))
}

impl Reason for LeaseKeepReason {
    fn code(&self) -> &'static str {
        match self {
            Self::Leased { .. } => "leased",
            Self::AwaitsSuccessor { .. } => "awaits_successor",
        }
    }

    fn remedy(&self) -> Option<&'static str> {
        matches!(self, Self::AwaitsSuccessor { time_left: None })
            .then_some("run `lakesweep lease resume`, or `lakesweep lease recover --discard`")
    }
}

impl fmt::Display for LeaseKeepReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Leased { holder, time_left } => {
                write!(f, "{holder:?} holds it, for {} more unless it renews", brief(*time_left))
            }
            Self::AwaitsSuccessor { time_left: Some(time_left) } => {
                write!(f, "a successor can resume it for {} more", brief(*time_left))
            }
            Self::AwaitsSuccessor { time_left: None } => {
                f.write_str("it waits for `lease resume`, or for `lease recover --discard`")
            }
        }
    }
}
