//! What a report says about Flink's jobs.

use serde::{Deserialize, Serialize};

use crate::time::Timestamp;

/// What the snapshots show of the jobs that write to one output.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum JobActivity {
    /// Every job that may be alive has completed a snapshot within `min_age`.
    Checkpointing,
    /// A job has not, and nothing shows that it has ended.
    Stalled {
        /// The job that is furthest behind, as `retired` takes it.
        job: String,
        /// When it completed its last snapshot.
        last_snapshot_at: Timestamp,
    },
    /// All of them have ended.
    Ended,
    /// The output has temporary files, but no snapshot is of a job that writes there.
    NoJobSeen,
}

impl JobActivity {
    /// Whether new garbage will stay until a person acts.
    pub fn needs_attention(&self) -> bool {
        matches!(self, Self::Stalled { .. } | Self::NoJobSeen)
    }

    /// What needs attention, and what to do about it.
    pub(crate) fn warning(&self) -> Option<String> {
        match self {
            Self::Stalled { job, last_snapshot_at } => {
                Some(format!("job {job} {}", Self::describe_stall(*last_snapshot_at)))
            }
            Self::NoJobSeen => {
                Some("no snapshot belongs to a job that writes here; is `state` right?".into())
            }
            Self::Checkpointing | Self::Ended => None,
        }
    }

    /// What follows the name of a stalled job in a warning.
    pub(crate) fn describe_stall(since: Timestamp) -> String {
        format!(
            "has stopped checkpointing (stalled since {since}); restart it or, if it will not run \
             again, add it to `retired`"
        )
    }
}

/// Whether a job has ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobState {
    /// A fact shows that it has.
    Ended,
    /// A cluster is running it.
    Running,
    /// Nothing shows either.
    #[default]
    MayBeAlive,
}

/// The bytes in one job's folder, as they were before the run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobUsage {
    /// The job's name, as `retired` takes it.
    pub job: String,
    /// The address of its folder.
    pub folder: String,
    /// Whether it has ended.
    pub state: JobState,
    /// How that is known, in words.
    pub why: String,
    /// What its own checkpoints need.
    pub needed_bytes: u64,
    /// What only the snapshots of other jobs need.
    pub needed_by_others_bytes: u64,
    /// What a sweep moves.
    pub garbage_bytes: u64,
    /// What no snapshot needs, but is not proved to be garbage.
    pub unproved_bytes: u64,
    /// The other jobs in whose folders its checkpoints need files.
    pub depends_on: Vec<String>,
    /// What would become garbage if it were `retired`.
    pub retired_frees_bytes: u64,
    /// What more would become garbage once `keep_ended` has passed.
    pub keep_ended_frees_bytes: u64,
    /// Whether it must be `retired` for that.
    pub keep_ended_needs_retired: bool,
}

impl JobUsage {
    pub(crate) fn total_bytes(&self) -> u64 {
        self.needed_bytes + self.needed_by_others_bytes + self.garbage_bytes + self.unproved_bytes
    }
}
