//! Why a temporary file stays or goes.

use std::fmt::{self, Display};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use crate::flink::jobs::{Liveness, UnseenCheckpoint};
use crate::report::Reason;
use crate::time::{Timestamp, brief};

/// A job that may be alive, and so holds back the files that it could own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct LiveJob {
    pub name: Arc<str>,
    pub last_snapshot_at: Timestamp,
    pub liveness: Liveness,
    /// Whether it has completed no snapshot for `min_age`.
    pub has_stalled: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum OutputReason {
    /// It goes. The job's latest snapshot is this much later than the file.
    Abandoned {
        job: Arc<str>,
        older_by: Duration,
    },
    /// It goes, and no job has a later snapshot.
    JobEnded {
        job: Arc<str>,
        age: Duration,
    },
    /// It goes, because the pipeline is `stopped`.
    PipelineStopped {
        age: Duration,
    },

    NotTemporary,
    /// The snapshot in this folder names it.
    Named(Arc<Path>),
    UnknownAge,
    /// It was written within this `min_age`.
    Young(Duration),
    /// No job is proved to write to its folder. This idle job may be the one that does.
    NoJob {
        idle_job: Option<Arc<str>>,
    },
    /// It was written after the job's last snapshot, and that job cannot have written it.
    AfterLastSnapshot(Arc<str>),
    /// The job could own it. `is_behind` says whether another job has checkpointed past the file.
    CouldBeOwned {
        job: Arc<LiveJob>,
        min_age: Duration,
        is_behind: bool,
    },
    /// The running job with this id has no checkpoint in the state folders.
    UntrackedJob(Arc<str>),
    UnseenCheckpoint(Arc<UnseenCheckpoint>),
    OpenForWriting,
    /// Its bucket is in no snapshot, and has another file that is young or open.
    BucketInUse,
    /// Files that no snapshot names have been appearing around it until within this `min_age`.
    UnexplainedWriter(Duration),
    Leased,
    StateUnread,
    /// A state folder that held snapshots is empty.
    StateEmpty,
    /// It is in quarantine, and its job has committed a later file of the same bucket.
    SkippedByJob,
    /// It is in quarantine, and this job, which had been counted as ended, has run since.
    JobRanAgain(Arc<str>),
    /// The target of this name also covers the file, and has this reason to keep it.
    OtherTarget(Arc<str>, Box<OutputReason>),
}

impl Reason for OutputReason {
    fn code(&self) -> &'static str {
        match self {
            Self::Abandoned { .. } | Self::JobEnded { .. } => "abandoned",
            Self::PipelineStopped { .. } => "pipeline_stopped",
            Self::NotTemporary => "not_temporary",
            Self::Named(_) => "named_by_snapshot",
            Self::UnknownAge => "unknown_age",
            Self::Young(_) => "too_young",
            Self::NoJob { .. } => "no_job_writes_here",
            Self::CouldBeOwned { job, .. } if job.liveness == Liveness::LaterStateUnseen => {
                "later_state_unseen"
            }
            Self::CouldBeOwned { is_behind: true, .. } => "job_behind",
            Self::CouldBeOwned { .. } | Self::AfterLastSnapshot(_) => "no_later_snapshot",
            Self::UntrackedJob(_) => "job_without_checkpoint",
            Self::UnseenCheckpoint(_) => "later_state_unseen",
            Self::OpenForWriting => "open_for_writing",
            Self::BucketInUse | Self::UnexplainedWriter(_) => "writer_alive",
            Self::Leased => "leased",
            Self::StateUnread | Self::StateEmpty => "state_unread",
            Self::SkippedByJob | Self::JobRanAgain(_) => "may_hold_lost_records",
            Self::OtherTarget(..) => "overlapping_pipeline",
        }
    }

    fn remedy(&self) -> Option<&'static str> {
        Some(match self {
            Self::CouldBeOwned { job, .. } => match job.liveness {
                Liveness::LaterStateUnseen => {
                    "add the folder of the job's later snapshots to `state`"
                }
                _ if !job.has_stalled => return None,
                Liveness::Running | Liveness::Revived(_) => "get the job to complete a checkpoint",
                _ => "restart the job or, if it will not run again, add it to `retired`",
            },
            Self::NoJob { idle_job: Some(_) } => {
                "sweep while the job is writing or, if another job writes here, add its checkpoints to `state`"
            }
            Self::NoJob { idle_job: None } => {
                "add the folder of the job's checkpoints to `state` or, if its snapshots are gone for \
                 good, give this output its own entry with `stopped = true` and sweep with --force"
            }
            Self::AfterLastSnapshot(_) => {
                "add the later job's checkpoints to `state` or, if no job will write here again, set `stopped = true`"
            }
            Self::UntrackedJob(_) => "add the folder of the running job's checkpoints to `state`",
            Self::UnexplainedWriter(_) => {
                "let the batch job finish, or set `rest` to the clusters that write here"
            }
            Self::UnseenCheckpoint(_) => {
                "add the folder of the ended job's checkpoints to `state`, or add the job to `retired`"
            }
            Self::UnknownAge => "give the files their real modification time",
            Self::StateUnread => "fix the cause that this target's error or refusal gives",
            Self::StateEmpty => {
                "mount the state folder or, if its snapshots are really gone, sweep with --force"
            }
            Self::SkippedByJob | Self::JobRanAgain(_) => {
                "publish or delete the files, as the error says"
            }
            Self::OtherTarget(_, why) => return why.remedy(),
            _ => return None,
        })
    }
}

impl Display for OutputReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const UNNAMED: &str = "no snapshot names it, and it was last written";
        match self {
            Self::Abandoned { job, older_by } => {
                write!(f, "{UNNAMED} {} before the newest snapshot of job {job}", brief(*older_by))
            }
            Self::JobEnded { job, age } => {
                write!(f, "{UNNAMED} {} ago; job {job} has ended", brief(*age))
            }
            Self::PipelineStopped { age } => {
                write!(f, "{UNNAMED} {} ago, by a pipeline that has stopped", brief(*age))
            }
            Self::NotTemporary => {
                f.write_str("only regular files named .*.inprogress.UUID, and Flink's uploads and tails on S3, are swept")
            }
            Self::Named(snapshot) => write!(f, "the snapshot {} names it", snapshot.display()),
            Self::UnknownAge => {
                f.write_str("its time is before the year 2000, so its age is unknown")
            }
            Self::Young(min_age) => write!(f, "it was written within the last {}", brief(*min_age)),
            Self::NoJob { idle_job: None } => {
                f.write_str("no snapshot in the state folders belongs to a job that writes here")
            }
            Self::NoJob { idle_job: Some(job) } => write!(
                f,
                "job {job} may write here, but it is idle and its snapshots name no file; a sweep \
                 while it writes will show that it does"
            ),
            Self::AfterLastSnapshot(job) => write!(
                f,
                "it is later than the last snapshot of job {job}, so a job whose snapshots are not in the state \
                 folders may have written it; correct `state` or, if no job will write here again, set \
                 `stopped = true`"
            ),
            Self::CouldBeOwned { job, min_age, .. } => could_be_owned(f, job, *min_age),
            Self::UntrackedJob(id) => write!(
                f,
                "job {id} is running with no checkpoint in the state folders, so it could own any \
                 file; if it has checkpoints, add their folder to `state`"
            ),
            Self::UnseenCheckpoint(checkpoint) => checkpoint.fmt(f),
            Self::OpenForWriting => f.write_str("it is open for writing"),
            Self::BucketInUse => f.write_str(
                "its writer is still active and has no snapshot; it may be a batch job, or a job that has yet to checkpoint",
            ),
            Self::UnexplainedWriter(min_age) => write!(
                f,
                "files that no snapshot names have been appearing here without a pause of {}, so a \
                 batch job may be writing; if a job keeps crashing instead, set `rest` to its cluster",
                brief(*min_age)
            ),
            Self::Leased => f.write_str("a lease holds it"),
            Self::StateUnread => f.write_str("part of the pipeline's state could not be read"),
            Self::StateEmpty => f.write_str("a state folder that held snapshots is now empty"),
            Self::SkippedByJob => {
                f.write_str("its job was alive, and has committed later files without it")
            }
            Self::JobRanAgain(job) => {
                write!(f, "job {job}, which could own it, has run again since")
            }
            Self::OtherTarget(target, why) => {
                write!(f, "the [[flink]] entry for {target} keeps it: {why}")
            }
        }
    }
}

fn could_be_owned(f: &mut fmt::Formatter<'_>, job: &LiveJob, min_age: Duration) -> fmt::Result {
    let LiveJob { name, last_snapshot_at, liveness, has_stalled } = job;
    if *liveness == Liveness::LaterStateUnseen {
        return write!(
            f,
            "a file that job {name} was writing at its last known snapshot has been finished, so \
             later state exists; add its folder to `state` or, if it is gone, set `retired = [{name:?}]`"
        );
    }
    let min_age = brief(min_age);
    write!(
        f,
        "job {name} has not checkpointed since {min_age} after this file was written (its last snapshot is of {last_snapshot_at})"
    )?;
    match liveness {
        Liveness::Running => f.write_str(", and its cluster is running it"),
        Liveness::Revived(ending) => write!(f, ", and it shows signs of life although {ending}"),
        _ if *has_stalled => {
            write!(
                f,
                "; if it will not run again, set `retired = [{name:?}]`, or set `rest` to its cluster"
            )
        }
        _ => Ok(()),
    }
}
