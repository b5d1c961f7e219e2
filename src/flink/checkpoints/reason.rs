//! Why a file in a checkpoint folder stays or goes.

use std::fmt::{self, Display};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::retained::Snapshots;
use super::status::{Doubt, FolderStatus};
use crate::flink::jobs::{Liveness, UnseenCheckpoint};
use crate::report::Reason;
use crate::time::{Timestamp, brief};

/// The most snapshots that one reason names.
const MAX_NAMED: usize = 10;

#[derive(Clone)]
pub(super) enum CheckpointReason {
    // Reasons to keep a file.
    NotStateFile,
    StateUnread,
    StateEmpty,
    /// Retained snapshots name the file with this uuid. They are looked up only for a message.
    Needed {
        id: u128,
        snapshots: Rc<Snapshots>,
        by_own_job: bool,
    },
    /// It is the `_metadata` of a checkpoint that is retained, until this time if that is known.
    Retained {
        until: Option<Timestamp>,
    },
    Young {
        min_age: Duration,
    },
    UnknownAge,
    JobMayBeAlive {
        folder: Rc<FolderStatus>,
        /// Whether the job has written nothing for `min_age`.
        has_stalled: bool,
    },
    /// A running job was restored from a snapshot that is not in the state folders.
    UntrackedJob(Arc<str>),
    /// Such a job has ended, and left a checkpoint outside them.
    UnseenCheckpoint(Rc<UnseenCheckpoint>),

    // Reasons to sweep one.
    JobEnded(Rc<FolderStatus>),
    Expired(Rc<FolderStatus>),
    IncompleteCheckpoint {
        later: u64,
    },
    UnusedUpload {
        checkpoint: u64,
    },
}

impl Reason for CheckpointReason {
    fn code(&self) -> &'static str {
        match self {
            Self::NotStateFile => "not_a_state_file",
            Self::StateUnread => "state_unread",
            Self::StateEmpty => "state_empty",
            Self::Needed { by_own_job: true, .. } => "needed",
            Self::Needed { by_own_job: false, .. } => "needed_by_another_job",
            Self::Retained { .. } => "retained_checkpoint",
            Self::Young { .. } => "too_young",
            Self::UnknownAge => "unknown_age",
            Self::JobMayBeAlive { .. } => "job_may_be_alive",
            Self::UntrackedJob(_) | Self::UnseenCheckpoint(_) => "untracked_job",
            Self::JobEnded(_) => "job_ended",
            Self::Expired(_) => "checkpoint_expired",
            Self::IncompleteCheckpoint { .. } => "incomplete_checkpoint",
            Self::UnusedUpload { .. } => "unused_upload",
        }
    }

    fn remedy(&self) -> Option<&'static str> {
        Some(match self {
            Self::JobMayBeAlive { folder, has_stalled: true }
                if folder.liveness == Liveness::Unknown =>
            {
                "add the job to `retired` if it will not run again, or set `rest` to its cluster"
            }
            Self::UntrackedJob(_) => "add the folder of the running job's snapshots to `state`",
            Self::UnseenCheckpoint(_) => {
                "add the folder of the ended job's checkpoints to `state`, or add the job to `retired`"
            }
            Self::UnknownAge => "give the files their real modification time",
            Self::StateUnread => "fix the cause that this target's error gives",
            Self::StateEmpty => {
                "mount the folder or, if its snapshots are really gone, sweep with --force"
            }
            _ => return None,
        })
    }
}

impl Display for CheckpointReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotStateFile => f.write_str("it is not a file that Flink makes for a checkpoint"),
            Self::StateUnread => f.write_str("not every snapshot could be read"),
            Self::StateEmpty => f.write_str("a folder that should hold snapshots has none"),
            Self::Needed { id, snapshots, .. } => {
                let needing: Vec<_> = snapshots.needing(*id).collect();
                let newest = needing.iter().rev().take(MAX_NAMED);
                let paths: Vec<_> =
                    newest.map(|known| known.snapshot.path.to_string_lossy()).collect();
                write!(f, "it is needed by {}", paths.join(", "))?;
                match needing.len() - paths.len() {
                    0 => Ok(()),
                    more => write!(f, " and {more} older snapshots"),
                }
            }
            Self::Retained { until: None } => f.write_str("its checkpoint is retained"),
            Self::Retained { until: Some(time) } => {
                write!(f, "`keep_ended` retains its checkpoint until {time}")
            }
            Self::Young { min_age } => {
                write!(f, "it was written within the last {}", brief(*min_age))
            }
            Self::UnknownAge => {
                f.write_str("its time is before the year 2000, so its age is unknown")
            }
            Self::JobMayBeAlive { folder, .. } => {
                write!(f, "job {} could still use it: {folder}", folder.name)
            }
            Self::UntrackedJob(id) => write!(
                f,
                "job {id} is running and could need it, but its snapshots are not in the state \
                 folders; add their folder to `state`"
            ),
            Self::UnseenCheckpoint(checkpoint) => checkpoint.fmt(f),
            Self::JobEnded(folder) => {
                write!(f, "no snapshot needs it, and job {} has ended: {folder}", folder.name)
            }
            Self::Expired(folder) => {
                write!(
                    f,
                    "`keep_ended` has passed for its checkpoints, and job {} has ended: {folder}",
                    folder.name
                )
            }
            Self::IncompleteCheckpoint { later } => {
                write!(
                    f,
                    "its checkpoint has no _metadata, and its job has completed checkpoint {later} since"
                )
            }
            Self::UnusedUpload { checkpoint } => {
                write!(
                    f,
                    "no snapshot needs it, and its job has gone on to checkpoint {checkpoint} without it"
                )
            }
        }
    }
}

/// How it is known that the folder's job has ended, or why that is not known.
impl Display for FolderStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.liveness, self.last_checkpoint_at) {
            (Liveness::Ended(ending), _) => ending.fmt(f),
            (Liveness::Running, _) => f.write_str("a cluster is running it"),
            (Liveness::Revived(ending), _) => write!(f, "{ending}, but it has been active lately"),
            (_, Some(time)) => {
                write!(f, "its last checkpoint is of {time}, and nothing shows that it has ended")
            }
            (_, None) => f.write_str("it has no checkpoint, and nothing shows that it has ended"),
        }?;
        match self.doubt.as_ref().filter(|_| !self.has_ended()) {
            None => Ok(()),
            Some(Doubt::ActiveSinceRetired) => f.write_str(
                "; its entry in `retired` does not count, because it has been active since",
            ),
            Some(Doubt::SuccessorUnseen(job)) => write!(
                f,
                "; job {job} was restored from it, but that job's checkpoints have left the state \
                 folders; if they were moved or claimed, add their new folder to `state`"
            ),
            Some(Doubt::EarlierJob(checkpoint)) => write!(
                f,
                "; an earlier job in the same folder holds files back; if that one will not run \
                 again, set `retired = [{checkpoint:?}]`"
            ),
        }
    }
}
