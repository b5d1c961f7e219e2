//! How long a replica may go on believing that it is first in the queue.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use tokio::sync::watch;

/// An answer from etcd, trusted for less than a lease lasts, counted from when it was asked for.
#[derive(Clone, Copy, Debug)]
pub(super) struct Proof {
    asked: Instant,
    /// The monotonic clock stands still while the host is suspended.
    asked_by_the_wall: SystemTime,
    good_for: Duration,
}

impl Proof {
    /// To be made before the lease is renewed.
    pub fn begin(ttl: Duration) -> Self {
        // The rest is for the last batch of work to end, and for clocks that run at different rates.
        Self { asked: Instant::now(), asked_by_the_wall: SystemTime::now(), good_for: ttl * 4 / 5 }
    }

    pub fn is_good(&self) -> bool {
        let by_the_wall = self.asked_by_the_wall.elapsed().unwrap_or_default();
        self.asked.elapsed().max(by_the_wall) < self.good_for
    }
}

/// An unbroken stay at the head of the queue. Once over, it is over for good.
#[derive(Clone, Debug)]
pub(crate) struct Tenure {
    began: Instant,
    proof: Arc<watch::Sender<Option<Proof>>>,
}

impl Tenure {
    pub(super) fn new(proof: Proof) -> Self {
        Self { began: proof.asked, proof: Arc::new(watch::Sender::new(Some(proof))) }
    }

    /// Reads the clock itself, so it is right in the first instant after a pause.
    pub fn holds(&self) -> bool {
        self.proof.borrow().is_some_and(|proof| proof.is_good())
    }

    pub fn age(&self) -> Duration {
        self.began.elapsed()
    }

    /// False if the proof comes too late.
    pub(super) fn extend(&self, proof: Proof) -> bool {
        let in_time = self.holds();
        self.proof.send_replace(in_time.then_some(proof));
        in_time
    }

    pub(super) fn end(&self) {
        self.proof.send_replace(None);
    }

    /// Waits for the answer to a question asked after `moment`. False if the tenure ends instead.
    pub(super) async fn proven_after(&self, moment: Instant) -> bool {
        let mut proofs = self.proof.subscribe();
        loop {
            let Some(proof) = proofs.borrow_and_update().filter(Proof::is_good) else {
                return false;
            };
            if proof.asked > moment {
                return true;
            }
            let _ =
                tokio::time::timeout_at((proof.asked + proof.good_for).into(), proofs.changed())
                    .await;
        }
    }

    /// Waits for its end.
    pub async fn ended(&self) {
        while self.proven_after(Instant::now()).await {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TTL: Duration = Duration::from_secs(100);

    #[test]
    fn a_tenure_ends_before_its_lease_can_and_is_not_revived() {
        let asked = SystemTime::now() - TTL * 9 / 10;
        let tenure = Tenure::new(Proof { asked_by_the_wall: asked, ..Proof::begin(TTL) });
        assert!(!tenure.holds());
        assert!(!tenure.extend(Proof::begin(TTL)) && !tenure.holds());
    }

    #[test]
    fn a_clock_set_back_does_not_end_a_tenure() {
        let asked = SystemTime::now() + TTL;
        assert!(Tenure::new(Proof { asked_by_the_wall: asked, ..Proof::begin(TTL) }).holds());
    }
}
