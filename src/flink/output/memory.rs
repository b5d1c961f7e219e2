//! What the catalog remembers about one output's jobs from one sweep to the next. Pure.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::flink::jobs::{ClusterMemory, EndCertainty, Retirements};
use crate::time::Timestamp;

/// How many times a job is remembered to have run again after it had ended.
const MAX_REVIVALS: usize = 16;

/// When each upload without a time was first listed, by its id in hex.
pub(super) type FirstSeen = BTreeMap<String, Timestamp>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct OutputMemory {
    /// The quarantined files that a live job went on without, by their uuids. The evidence goes
    /// away with the job's snapshots and finished files, and these must still not be purged.
    pub missed_files: BTreeMap<Uuid, MissedFile>,
    pub clusters: ClusterMemory,
    pub retired: Retirements,
    /// The jobs that may write here, by their keys.
    pub jobs: BTreeMap<String, JobMemory>,
    /// The keys of the jobs whose sinks were all seen at work in other folders. Their snapshots do
    /// not show that while they are idle.
    pub writing_elsewhere: BTreeSet<String>,
    #[serde(skip_serializing_if = "FirstSeen::is_empty")]
    pub uploads_first_seen: FirstSeen,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct JobMemory {
    /// The base folders that it was last proved to write to. Its snapshots do not show them while
    /// it is idle.
    pub bases: BTreeSet<String>,
    /// Set while sweeps count the job as ended.
    ended: Option<EndedPeriod>,
    /// The periods in which sweeps counted it as ended, after which it checkpointed again
    /// with nothing to show that it had been restored.
    pub revivals: Vec<EndedPeriod>,
}

/// The evidence that a live job went on without a file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum MissedFile {
    /// A later file of its bucket was committed.
    Skipped,
    /// The job of this name, which could own it, ran again after it was counted as ended.
    JobRanAgain(String),
}

/// The sweeps that counted a job as ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct EndedPeriod {
    pub first_sweep: Timestamp,
    pub last_sweep: Timestamp,
    /// The job's last snapshot at that time.
    pub last_snapshot_at: Timestamp,
    #[serde(default, rename = "proof")]
    certainty: EndCertainty,
}

impl JobMemory {
    /// Notes that the job's last snapshot is of this time, and whether a cluster is running it.
    pub fn observe(&mut self, last_snapshot_at: Timestamp, is_running: bool) {
        let Some(period) = self.ended.take_if(|period| period.last_snapshot_at < last_snapshot_at)
        else {
            return;
        };
        // A restored job writes the records after its snapshot again, so it misses no file.
        let was_restored = match period.certainty {
            EndCertainty::Recorded => true,
            EndCertainty::Unlisted => is_running,
            EndCertainty::Inferred => false,
        };
        if !was_restored {
            self.revivals.insert(0, period);
            self.revivals.truncate(MAX_REVIVALS);
        }
    }

    /// Notes that the sweep that began `now` counts the job as ended.
    pub fn count_as_ended(
        &mut self,
        now: Timestamp,
        last_snapshot_at: Timestamp,
        certainty: EndCertainty,
    ) {
        let first_sweep = self.ended.map_or(now, |period| period.first_sweep);
        self.ended =
            Some(EndedPeriod { first_sweep, last_sweep: now, last_snapshot_at, certainty });
    }
}
