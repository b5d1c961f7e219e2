//! Looks at the service from another process, for the `status` and `check` commands.

use std::time::Duration;

use serde::de::DeserializeOwned;

use super::overview::CatalogOverview;
use super::status::{
    ProblemSource, ReplicaReply, ReplicaStatus, Role, ServiceProblem, ServiceStatus,
};
use crate::catalog::{self, Catalog, RunKind};
use crate::cluster;
use crate::config::Config;
use crate::config::cluster::ClusterConfig;
use crate::config::http::Listen;
use crate::report::Check;
use crate::time::Timestamp;

/// A replica answers from memory, so one that takes longer than this is paused.
const REPLY_TIMEOUT: Duration = Duration::from_secs(1);

/// Reads the history from the catalog. The leader and the schedule come from the local replica. If none
/// answers, the leader comes from etcd and the schedule from `config`.
pub(crate) fn status(config: &Config) -> catalog::Result<ServiceStatus> {
    let mut catalog = Catalog::open_read_only(&config.catalog)?;
    let mut overview = CatalogOverview::read(&mut catalog, config, RunKind::Sweep, None)?;
    let catalog_id = &overview.leadership.catalog_id;
    let may_have_replica = overview.leadership.leader.is_some()
        || config.cluster.is_some()
        || !catalog.runs_of(RunKind::Plan, 1)?.is_empty();
    let reply =
        may_have_replica.then(|| ask_replica::<ReplicaReply>(&config.http.listen)).flatten();
    // Whatever answers on that port may serve another catalog.
    let reply = reply.filter(|reply| reply.replica.catalog_id == *catalog_id);
    let replica = match (reply, &config.cluster) {
        (Some(reply), _) => {
            if reply.replica.role == Some(Role::PlanOnly) {
                overview = CatalogOverview::read(&mut catalog, config, RunKind::Plan, None)?;
            }
            overview.schedule = reply.schedule;
            reply.replica
        }
        (None, Some(cluster)) => ask_etcd(cluster, catalog_id),
        (None, None) => ReplicaStatus::default(),
    };
    Ok(ServiceStatus::new(replica, overview.into()))
}

/// The lines of `check` for the schedule, and for each member of etcd.
pub(crate) fn check(config: &Config) -> Vec<Check> {
    // If the catalog cannot be read, another line of `check` says so.
    let overview = read_overview(config).ok();
    let next_run = match &overview {
        Some(overview) => overview.schedule.next_run.max(overview.as_of),
        None => Timestamp::now(),
    };
    let mut checks = vec![config.schedule.check(next_run)];
    if let Some(cluster) = &config.cluster {
        let catalog_id = overview.as_ref().map(|overview| overview.leadership.catalog_id.as_str());
        checks.extend(block_on(cluster::check(cluster, catalog_id)));
    }
    checks
}

fn read_overview(config: &Config) -> catalog::Result<CatalogOverview> {
    CatalogOverview::read(
        &mut Catalog::open_read_only(&config.catalog)?,
        config,
        RunKind::Sweep,
        None,
    )
}

/// Fetches `/status` from the replica at this address. Returns `None` if none answers.
pub(crate) fn ask_replica<T: DeserializeOwned>(listen: &Listen) -> Option<T> {
    let request = ureq::get(format!("http://{listen}/status")).config();
    let request = request.proxy(None).max_redirects(0).timeout_global(Some(REPLY_TIMEOUT)).build();
    request.call().ok()?.body_mut().read_json().ok()
}

fn ask_etcd(cluster: &ClusterConfig, catalog_id: &str) -> ReplicaStatus {
    let mut status = ReplicaStatus::default();
    match block_on(cluster::replicas(cluster, catalog_id)) {
        Ok(replicas) => {
            status.leader = replicas.first().cloned();
            status.replicas = replicas;
        }
        Err(error) => {
            let message = error.to_string();
            status.problems.push(ServiceProblem { source: ProblemSource::Etcd, message });
        }
    }
    status
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.expect("a runtime needs only a few descriptors").block_on(work)
}
