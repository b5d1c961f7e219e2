//! One replica's part in the election.
//!
//! Each round renews the lease, reads the queue, and mends whatever is missing. A lost lease, a
//! deleted key and a wiped etcd are therefore no special cases.

use std::time::{Duration, Instant};

use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::sleep;

use super::Error;
use super::etcd::{Candidate, Etcd, Lease, Queue};
use super::tenure::{Proof, Tenure};
use crate::config::cluster::ClusterConfig;

/// The longest pause between rounds.
const MAX_PAUSE: Duration = Duration::from_secs(1);

/// Where a replica stands after its last round.
#[derive(Clone, Debug, Default)]
pub(crate) struct Standing {
    /// Why the round failed.
    pub problem: Option<Error>,
    /// Whether it has ever had a place in the queue.
    pub admitted: bool,
    tenure: Option<Tenure>,
    queue: Option<(Proof, Vec<String>)>,
}

impl Standing {
    /// The queue, leader first. Empty if what is known of it may be out of date.
    pub fn replicas(&self) -> &[String] {
        match &self.queue {
            Some((proof, replicas)) if proof.is_good() => replicas,
            _ => &[],
        }
    }

    pub fn tenure(&self) -> Option<Tenure> {
        self.tenure.clone().filter(Tenure::holds)
    }
}

enum Request {
    Round,
    Reconnect(Etcd),
    /// Go to the back of the queue.
    Resign,
    Leave(oneshot::Sender<()>),
}

/// A handle on the task that keeps this replica in the queue.
pub(crate) struct Election {
    standing: watch::Receiver<Standing>,
    requests: mpsc::UnboundedSender<Request>,
}

impl Election {
    /// Fails only for bad credentials: etcd itself may come up later.
    pub fn join(config: &ClusterConfig, candidate: Candidate) -> Result<Self, Error> {
        let (publish, standing) = watch::channel(Standing::default());
        let (requests, inbox) = mpsc::unbounded_channel();
        let etcd = Etcd::new(config)?;
        let (name, ttl) = (config.name.clone(), config.lease_ttl);
        tokio::spawn(Campaign { etcd, name, ttl, candidate, lease: None, publish }.run(inbox));
        Ok(Self { standing, requests })
    }

    /// Is marked as changed after every round.
    pub fn standing(&self) -> watch::Receiver<Standing> {
        self.standing.clone()
    }

    /// Asks etcd afresh whether `tenure` still holds.
    pub async fn confirm(&self, tenure: &Tenure) -> bool {
        let now = Instant::now();
        self.send(Request::Round);
        tenure.proven_after(now).await
    }

    /// Takes up new endpoints and credentials, and keeps its place.
    pub fn reconnect(&self, config: &ClusterConfig) -> Result<(), Error> {
        Etcd::new(config).map(|etcd| self.send(Request::Reconnect(etcd)))
    }

    /// Lets the next replica lead, and queues again.
    pub async fn resign(&self, tenure: &Tenure) {
        self.send(Request::Resign);
        tenure.ended().await;
    }

    /// Leaves the queue for good.
    pub async fn leave(&self) {
        let (done, left) = oneshot::channel();
        self.send(Request::Leave(done));
        let _ = left.await;
    }

    fn send(&self, request: Request) {
        // The task is gone only after `leave`, when there is nothing left to ask of it.
        let _ = self.requests.send(request);
    }
}

struct Campaign {
    etcd: Etcd,
    name: String,
    ttl: Duration,
    candidate: Candidate,
    lease: Option<Lease>,
    publish: watch::Sender<Standing>,
}

impl Campaign {
    async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<Request>) {
        let pause = MAX_PAUSE.min(self.ttl / 8);
        loop {
            let round = self.round().await;
            if matches!(round, Err(Error::OtherCatalog { .. })) {
                self.withdraw().await;
            }
            self.publish.send_modify(|standing| standing.problem = round.as_ref().err().cloned());
            let changed = async {
                match &round {
                    Ok(queue) => self.etcd.changed(queue).await,
                    Err(_) => std::future::pending().await,
                }
            };
            let request = tokio::select! {
                request = inbox.recv() => request,
                () = changed => continue,
                () = sleep(pause) => continue,
            };
            match request {
                Some(Request::Round) => {}
                Some(Request::Reconnect(etcd)) => self.etcd = etcd,
                Some(Request::Resign) => self.withdraw().await,
                Some(Request::Leave(_done)) => return self.withdraw().await,
                None => return self.withdraw().await,
            }
        }
    }

    async fn round(&mut self) -> Result<Queue, Error> {
        let proof = Proof::begin(self.ttl);
        let lease = match self.lease {
            Some(lease) if self.etcd.renew(lease).await? => lease,
            _ => {
                self.step_down();
                let lease = self.etcd.grant().await?;
                *self.lease.insert(lease)
            }
        };
        let mut queue = self.etcd.queue().await?;
        if queue.position(lease).is_none() {
            self.step_down();
            queue.require_catalog(&self.candidate.catalog, &self.name)?;
            self.etcd.enrol(lease, &self.candidate).await?;
            queue = self.etcd.queue().await?;
        }
        queue.require_catalog(&self.candidate.catalog, &self.name)?;
        if queue.position(lease) != Some(0) {
            self.step_down();
        }
        self.publish.send_modify(|standing| {
            let extended = standing.tenure.as_ref().is_some_and(|tenure| tenure.extend(proof));
            if queue.position(lease) == Some(0) && !extended {
                standing.tenure = Some(Tenure::new(proof));
            }
            standing.queue = Some((proof, queue.replicas()));
            standing.admitted = true;
        });
        Ok(queue)
    }

    fn step_down(&self) {
        self.publish.send_if_modified(|standing| {
            let Some(tenure) = standing.tenure.take() else { return false };
            tenure.end();
            standing.queue = None;
            true
        });
    }

    async fn withdraw(&mut self) {
        self.step_down();
        if let Some(lease) = self.lease.take()
            && let Err(error) = self.etcd.revoke(lease).await
        {
            tracing::debug!(%error, "the lease is left to expire");
        }
    }
}
