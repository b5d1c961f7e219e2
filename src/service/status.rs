//! The status of the service. `/status`, the page, the metrics, systemd's status line and the `status`
//! command all show this one value.

use std::sync::Arc;

use serde::{Deserialize, Serialize, Serializer};
use strum::{IntoStaticStr, VariantArray};

use super::overview::{CatalogOverview, ScheduleStatus};

#[derive(Clone, Debug, Serialize)]
pub(crate) struct ServiceStatus {
    #[serde(flatten)]
    pub replica: ReplicaStatus,
    pub epoch: i64,
    #[serde(flatten, serialize_with = "serialize_shared")]
    pub overview: Arc<CatalogOverview>,
}

fn serialize_shared<S: Serializer>(
    overview: &Arc<CatalogOverview>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    overview.as_ref().serialize(serializer)
}

/// The part of the status that only a running replica, or etcd, knows.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ReplicaStatus {
    /// The replica that answered, if one did.
    #[serde(rename = "replica")]
    pub name: Option<String>,
    pub role: Option<Role>,
    pub leader: Option<String>,
    /// The replicas in the election's queue, leader first.
    pub replicas: Vec<String>,
    pub catalog_id: String,
    /// The progress of this replica's run, if it has one under way.
    pub activity: Option<RunProgress>,
    pub problems: Vec<ServiceProblem>,
}

/// The parts of a replica's `/status` that cannot be read from the catalog and the config file.
#[derive(Deserialize)]
pub(crate) struct ReplicaReply {
    #[serde(flatten)]
    pub replica: ReplicaStatus,
    /// The schedule that the replica runs, which differs from the file's until it has been reloaded.
    #[serde(flatten)]
    pub schedule: ScheduleStatus,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Role {
    Leader,
    Standby,
    /// It was started with `--plan-only`, and takes no part in the election.
    PlanOnly,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RunProgress {
    pub stage: String,
    pub done: u64,
    pub total: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ServiceProblem {
    pub source: ProblemSource,
    pub message: String,
}

/// The part of the service that has a problem. The most serious come first.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub(crate) enum ProblemSource {
    /// Some work has made no progress for too long.
    Watchdog,
    Catalog,
    Etcd,
    /// The replica should be leading, and cannot.
    Leadership,
    /// A run cannot begin.
    Sweep,
    /// The config in the file could not be applied.
    Reload,
    /// The catalog's clock has recently jumped forward.
    Clock,
    /// The last sweep of a target gave a warning, such as for an override that matches nothing.
    Target,
}

impl ReplicaStatus {
    /// The problems that are not one target's. Those are shown with their target.
    pub fn general_problems(&self) -> impl Iterator<Item = &ServiceProblem> {
        self.problems.iter().filter(|problem| problem.source != ProblemSource::Target)
    }
}

impl ServiceStatus {
    pub(super) fn new(mut replica: ReplicaStatus, overview: Arc<CatalogOverview>) -> Self {
        replica.catalog_id = overview.leadership.catalog_id.clone();
        // A replica's reply already has these, but they are also shown when no replica answers.
        replica.problems.retain(|problem| problem.source != ProblemSource::Target);
        for message in overview.latest_warnings() {
            replica.problems.push(ServiceProblem { source: ProblemSource::Target, message });
        }
        Self { replica, epoch: overview.leadership.epoch.0, overview }
    }
}
