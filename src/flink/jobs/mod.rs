//! Whose the snapshots are, and which of those jobs may still be alive.

mod clusters;
mod group;
mod held;
mod job;
mod liveness;
mod rest;
mod retired;
mod shared;
mod state;

pub(super) use clusters::{ClusterMemory, UnseenCheckpoint};
pub(super) use held::HeldSnapshots;
pub(super) use job::{CLOCK_SKEW, Job, folder_name, has_random_id, id_prefix, names_folder};
pub(super) use liveness::{EndProof, Ending, Liveness, LivenessFacts, OutputSigns};
pub(super) use rest::{Clusters, check_cluster};
pub(super) use retired::Retirements;
pub(super) use shared::{Observed, SharedState};
pub(super) use state::States;
