//! The service as `status` and `check` see it, from outside.

use std::time::Duration;

use serde::de::DeserializeOwned;

use super::overview::Overview;
use super::status::{Live, Problem, Source, Status};
use crate::catalog::{self, Catalog};
use crate::cluster;
use crate::config::Config;
use crate::config::http::Listen;
use crate::report::Check;
use crate::time::Timestamp;

/// A replica answers from memory, so one that takes longer is paused.
const PATIENCE: Duration = Duration::from_secs(1);

/// The history comes from the catalog. Who leads now comes from the local replica or else from etcd.
pub(crate) fn status(config: &Config) -> Result<Status, catalog::Error> {
    let overview = read(config)?;
    let (id, has_been_led) =
        (&overview.leadership.catalog_id, overview.leadership.leader.is_some());
    let local =
        (has_been_led || config.cluster.is_some()).then(|| ask::<Live>(&config.http.listen));
    let live = match (local.flatten().filter(|live| live.catalog_id == *id), &config.cluster) {
        (Some(live), _) => live,
        (None, Some(cluster)) => match block_on(cluster::replicas(cluster, id)) {
            Ok(replicas) => Live { leader: replicas.first().cloned(), replicas, ..Live::default() },
            Err(error) => {
                let problem = Problem { source: Source::Etcd, message: error.to_string() };
                Live { problems: vec![problem], ..Live::default() }
            }
        },
        (None, None) => Live::default(),
    };
    Ok(Status::new(live, overview.into()))
}

/// The next runs, and each member of etcd.
pub(crate) fn check(config: &Config) -> Vec<Check> {
    // A catalog that cannot be read has a line of its own.
    let overview = read(config).ok();
    let first =
        overview.as_ref().map_or_else(Timestamp::now, |known| known.next_run.max(known.as_of));
    let mut checks = vec![config.schedule.check(first)];
    if let Some(cluster) = &config.cluster {
        let id = overview.as_ref().map(|known| known.leadership.catalog_id.as_str());
        checks.extend(block_on(cluster::check(cluster, id)));
    }
    checks
}

fn read(config: &Config) -> Result<Overview, catalog::Error> {
    Overview::read(&mut Catalog::open_read_only(&config.catalog)?, &config.schedule, None)
}

/// What the replica at this address says of itself.
pub(crate) fn ask<T: DeserializeOwned>(listen: &Listen) -> Option<T> {
    let request = ureq::get(format!("http://{listen}/status")).config();
    let request = request.proxy(None).max_redirects(0).timeout_global(Some(PATIENCE)).build();
    request.call().ok()?.body_mut().read_json().ok()
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.expect("a runtime needs only a few descriptors").block_on(work)
}
