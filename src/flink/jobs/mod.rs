//! Groups snapshots by job, and decides which jobs may still be alive.

mod clusters;
mod group;
mod had_snapshots;
mod job;
mod liveness;
mod rest;
mod retired;
mod shared;
mod state;

pub(super) use clusters::{ClusterMemory, UnseenCheckpoint};
pub(super) use had_snapshots::FoldersThatHadSnapshots;
pub(super) use job::{
    CLOCK_SKEW, Job, entry_matches_folder, folder_name, has_random_id, savepoint_job_id_prefix,
};
pub(super) use liveness::{EndCertainty, EndReason, JobEvidenceInOutput, Liveness, LivenessFacts};
pub(super) use rest::{Clusters, check_cluster};
pub(super) use retired::Retirements;
pub(super) use shared::{ClustersAndStateFolders, SharedState};
pub(super) use state::StateFolders;
