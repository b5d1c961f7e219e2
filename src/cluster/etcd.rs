//! The queue in etcd: one key for each replica, bound to its lease, in order of creation.
//!
//! That is the layout of etcd's own elections, so `etcdctl elect --listen` can watch it. Their
//! `campaign` call is not used, because it also tells a waiter whose lease has expired that it won.

use etcd_client::{GetOptions, PutOptions, WatchOptions};
use serde::{Deserialize, Serialize};

use super::Error;
use super::members::Members;
use crate::config::cluster::ClusterConfig;

/// The value of a replica's key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Candidate {
    pub replica: String,
    /// The id of its catalog.
    pub catalog: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Lease(i64);

/// The queue at one moment.
pub(super) struct Queue {
    places: Vec<(Lease, Candidate)>,
    revision: i64,
}

impl Queue {
    pub fn position(&self, lease: Lease) -> Option<usize> {
        self.places.iter().position(|(holder, _)| *holder == lease)
    }

    pub fn replicas(&self) -> Vec<String> {
        self.places.iter().map(|(_, candidate)| candidate.replica.clone()).collect()
    }

    /// The first replica's catalog is the election's.
    pub fn require_catalog(&self, catalog: &str, election: &str) -> Result<(), Error> {
        match self.places.first() {
            Some((_, first)) if first.catalog != catalog => Err(Error::OtherCatalog {
                election: election.into(),
                leader: first.replica.clone(),
            }),
            _ => Ok(()),
        }
    }
}

pub(super) struct Etcd {
    members: Members,
    prefix: String,
    ttl_seconds: i64,
}

impl Etcd {
    pub fn new(config: &ClusterConfig) -> Result<Self, Error> {
        Ok(Self {
            members: Members::new(config)?,
            prefix: format!("{}/", config.name),
            ttl_seconds: config.lease_ttl.as_secs() as i64,
        })
    }

    pub async fn grant(&mut self) -> Result<Lease, Error> {
        let ttl = self.ttl_seconds;
        let granted =
            self.members.call(|mut etcd| async move { etcd.lease_grant(ttl, None).await });
        Ok(Lease(granted.await?.id()))
    }

    /// False if the lease is gone. True says nothing about the key, which can be deleted by itself.
    pub async fn renew(&mut self, lease: Lease) -> Result<bool, Error> {
        // Opening the stream renews once, and turns etcd's "ok, with no time left" into this error.
        let renewal = self.members.call(|mut etcd| async move {
            match etcd.lease_keep_alive(lease.0).await {
                Err(etcd_client::Error::LeaseKeepAliveError(_)) => Ok(false),
                other => other.map(|_| true),
            }
        });
        renewal.await
    }

    /// Ends a lease, and with it its place in the queue.
    pub async fn revoke(&mut self, lease: Lease) -> Result<(), Error> {
        self.members
            .call(|mut etcd| async move { etcd.lease_revoke(lease.0).await })
            .await
            .map(drop)
    }

    /// Takes the last place in the queue.
    pub async fn enrol(&mut self, lease: Lease, candidate: &Candidate) -> Result<(), Error> {
        let key = format!("{}{:x}", self.prefix, lease.0);
        let value = serde_json::json!(candidate).to_string();
        let (key, value) = (key.as_str(), value.as_str());
        let put = self.members.call(|mut etcd| async move {
            etcd.put(key, value, Some(PutOptions::new().with_lease(lease.0))).await
        });
        put.await.map(drop)
    }

    /// A linearizable read: no member can answer it from a stale copy.
    pub async fn queue(&mut self) -> Result<Queue, Error> {
        let prefix = self.prefix.as_str();
        let read = self.members.call(|mut etcd| async move {
            etcd.get(prefix, Some(GetOptions::new().with_prefix())).await
        });
        let mut read = read.await?;
        let mut keys = read.take_kvs();
        // The prefix also covers an election whose name goes on below ours, and stray keys.
        keys.retain(|key| key.key() == format!("{prefix}{:x}", key.lease()).as_bytes());
        keys.sort_by_key(etcd_client::KeyValue::create_revision);
        let places = keys.iter().filter_map(|key| {
            Some((Lease(key.lease()), serde_json::from_slice(key.value()).ok()?))
        });
        let revision = read.header().map_or(0, |header| header.revision());
        Ok(Queue { places: places.collect(), revision })
    }

    /// Ends when the queue is no longer `seen`. It only saves time: if the watch fails, it never ends.
    pub async fn changed(&self, seen: &Queue) {
        let watch = async {
            let options = WatchOptions::new().with_prefix().with_start_revision(seen.revision + 1);
            let mut etcd = self.members.current()?;
            let mut changes = etcd.watch(self.prefix.as_str(), Some(options)).await.ok()?;
            while changes.message().await.ok()??.events().is_empty() {}
            Some(())
        };
        if watch.await.is_none() {
            std::future::pending().await
        }
    }
}
