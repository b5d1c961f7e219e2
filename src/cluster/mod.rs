//! The election: replicas queue in etcd, and the first in the queue may lead.
//!
//! etcd cannot stop a leader that is paused. That takes the catalog's epoch, which the service raises.

mod election;
mod etcd;
mod members;
mod tenure;

pub(crate) use election::{Election, Standing};
pub(crate) use etcd::Candidate;
pub(crate) use tenure::Tenure;

use crate::config::cluster::ClusterConfig;
use crate::report::Check;
use etcd::Etcd;

/// Why a replica cannot take part in the election.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// A password or a certificate cannot be read.
    #[error("cannot use the credentials in [cluster]: {0}")]
    Credentials(String),
    /// No member gave an answer.
    #[error("cannot use etcd ({0}); check that it runs and has a quorum, and check [cluster]")]
    Unreachable(String),
    /// The replicas disagree about what they sweep.
    #[error(
        "{leader} leads the election {election:?} with a different catalog; point every replica at \
         one catalog, or give this one another `cluster.name`"
    )]
    OtherCatalog {
        /// The election's name.
        election: String,
        /// The replica that was there first.
        leader: String,
    },
}

/// The replicas in the election, leader first, as seen from outside it.
pub(crate) async fn replicas(config: &ClusterConfig, catalog: &str) -> Result<Vec<String>, Error> {
    let queue = Etcd::new(config)?.queue().await?;
    queue.require_catalog(catalog, &config.name)?;
    Ok(queue.replicas())
}

/// Reaches each member by itself, because a call to all of them hides one that is down.
pub(crate) async fn check(config: &ClusterConfig, catalog: Option<&str>) -> Vec<Check> {
    let checks = config.etcd.iter().map(|url| async move {
        let member = ClusterConfig { etcd: vec![url.clone()], ..config.clone() };
        let found = async {
            let queue = Etcd::new(&member)?.queue().await?;
            catalog.map_or(Ok(()), |catalog| queue.require_catalog(catalog, &config.name))?;
            Ok::<_, Error>(match queue.replicas().first() {
                Some(leader) => format!("{leader} leads the election {:?}", config.name),
                None => format!("no replica is in the election {:?}", config.name),
            })
        };
        Check::new(format!("etcd {url}"), found.await)
    });
    futures_util::future::join_all(checks).await
}
