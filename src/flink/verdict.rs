//! Whether a file stays or goes, and why. Pure.

use std::fmt::{self, Display};
use std::sync::Arc;
use std::time::Duration;

use super::jobs::Pace;
use crate::report::Reason;
use crate::time::{Timestamp, brief};

/// What holds for all of a pipeline's files.
#[derive(Clone, Debug)]
pub(super) struct Terms {
    pub now: Timestamp,
    pub min_age: Duration,
    pub stopped: bool,
    pub force: bool,
    pub pace: Option<Pace>,
}

/// What is known of one temporary file.
#[derive(Clone, Copy, Debug)]
pub(super) struct Facts<'a> {
    pub modified: Timestamp,
    pub named_by: Option<&'a Arc<str>>,
    pub is_open: bool,
    /// No snapshot knows its writer, and that has a young or an open file.
    pub has_living_writer: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Sweep(Orphan),
    Keep(Keep),
}

/// Why a file goes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Orphan {
    Abandoned { by: Duration, job: Arc<str> },
    Stopped { age: Duration },
}

/// Why a file stays.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Keep {
    NotTemporary,
    Named(Arc<str>),
    Young(Duration),
    NoJob,
    NotPassed {
        job: Arc<str>,
        reached: Timestamp,
    },
    JobBehind {
        job: Arc<str>,
        reached: Timestamp,
    },
    Open,
    LivingWriter,
    Leased,
    Changed,
    StateUnread,
    /// The other entry's `output`, and its reason.
    Overlap(Arc<str>, Box<Keep>),
}

impl Terms {
    /// Whether a file was written within `min_age` of now, or seems to be from the future.
    pub(super) fn is_young(&self, modified: Timestamp) -> bool {
        modified > self.now.minus(self.min_age)
    }

    /// Whether the state that was read can speak for this tree.
    pub(super) fn is_vouched_for(&self) -> bool {
        self.pace.is_some() || self.stopped && self.force
    }

    pub(super) fn verdict(&self, file: Facts<'_>) -> Verdict {
        self.orphan(file).map_or_else(Verdict::Keep, Verdict::Sweep)
    }

    fn orphan(&self, file: Facts<'_>) -> Result<Orphan, Keep> {
        if let Some(snapshot) = file.named_by {
            return Err(Keep::Named(Arc::clone(snapshot)));
        }
        // Also when a snapshot seems to be from the future.
        if self.is_young(file.modified) {
            return Err(Keep::Young(self.min_age));
        }
        let orphan = match &self.pace {
            Some(pace) if !self.stopped => self.passed(pace, file.modified)?,
            _ if self.is_vouched_for() => Orphan::Stopped { age: self.now.since(file.modified) },
            _ => return Err(Keep::NoJob),
        };
        match file {
            Facts { is_open: true, .. } => Err(Keep::Open),
            Facts { has_living_writer: true, .. } => Err(Keep::LivingWriter),
            _ => Ok(orphan),
        }
    }

    fn passed(&self, pace: &Pace, modified: Timestamp) -> Result<Orphan, Keep> {
        let (job, reached) = (Arc::clone(&pace.job), pace.reached);
        if modified <= reached.minus(self.min_age) {
            Ok(Orphan::Abandoned { by: reached.since(modified), job })
        } else if modified <= pace.lead.minus(self.min_age) {
            Err(Keep::JobBehind { job, reached })
        } else {
            Err(Keep::NotPassed { job, reached })
        }
    }
}

impl Reason for Orphan {
    fn code(&self) -> &'static str {
        match self {
            Self::Abandoned { .. } => "abandoned",
            Self::Stopped { .. } => "pipeline_stopped",
        }
    }
}

impl Display for Orphan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("no snapshot names it, and it was last written ")?;
        match self {
            Self::Abandoned { by, job } => {
                write!(f, "{} before the newest of job {job}", brief(*by))
            }
            Self::Stopped { age } => {
                write!(f, "{} ago, by a pipeline that has stopped", brief(*age))
            }
        }
    }
}

impl Keep {
    /// Whether a restore needs the file, whichever entry says so.
    pub(crate) fn is_needed(&self) -> bool {
        match self {
            Self::Overlap(_, keep) => keep.is_needed(),
            keep => matches!(keep, Self::Named(_)),
        }
    }
}

impl Reason for Keep {
    fn code(&self) -> &'static str {
        match self {
            Self::NotTemporary => "not_temporary",
            Self::Named(_) => "named_by_snapshot",
            Self::Young(_) => "too_young",
            Self::NoJob => "no_job_writes_here",
            Self::NotPassed { .. } => "no_later_snapshot",
            Self::JobBehind { .. } => "job_behind",
            Self::Open => "open_for_writing",
            Self::LivingWriter => "writer_alive",
            Self::Leased => "leased",
            Self::Changed => "changed",
            Self::StateUnread => "state_unread",
            Self::Overlap(..) => "overlapping_pipeline",
        }
    }
}

impl Display for Keep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotTemporary => {
                f.write_str("only regular files named .*.inprogress.UUID are swept")
            }
            Self::Named(snapshot) => write!(f, "the snapshot {snapshot} names it"),
            Self::Young(min_age) => write!(f, "it was written within the last {}", brief(*min_age)),
            Self::NoJob => {
                f.write_str("no snapshot in the state folders is of a job that writes here")
            }
            Self::NotPassed { job, reached } => write!(
                f,
                "it is not min_age older than the newest snapshot of job {job}, of {reached}; if \
                 the pipeline will not run again, set `stopped = true`"
            ),
            Self::JobBehind { job, reached } => write!(
                f,
                "job {job} also writes here, and has no snapshot since {reached}; if it will not \
                 run again, add it to `retired = [{job:?}]`"
            ),
            Self::Open => f.write_str("it is open for writing"),
            Self::LivingWriter => f.write_str(
                "its writer is at work and in no snapshot: a batch job, or one yet to checkpoint",
            ),
            Self::Leased => f.write_str("a lease holds it"),
            Self::Changed => f.write_str("it changed during the run"),
            Self::StateUnread => f.write_str("the pipeline's state could not all be read"),
            Self::Overlap(output, keep) => {
                write!(f, "the [[flink]] entry for {output} keeps it: {keep}")
            }
        }
    }
}

#[cfg(test)]
mod tests;
