//! One thread that renews the leases of every client of an endpoint.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::endpoint::{Endpoint, Pool};
use super::{ErrorKind, Limits, Request, Result};
use crate::config::{CatalogConfig, Config};
use crate::time::brief;

/// The thread ends after this long with nothing to renew.
const IDLE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_secs(1);

/// What these locks guard is valid after every assignment, so a panic cannot leave it half-made.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Clients that are equal in this share a renewer.
#[derive(PartialEq)]
pub(super) enum Identity {
    Service { urls: Vec<String>, token: String },
    Catalog(CatalogConfig, Limits),
}

/// The time since some fixed moment. It never steps.
type Clock = Box<dyn Fn() -> Duration + Send + Sync>;

pub(super) struct Renewer {
    endpoint: Arc<dyn Endpoint>,
    clock: Clock,
    roll: Mutex<Roll>,
}

#[derive(Default)]
struct Roll {
    leases: Vec<Weak<Lease>>,
    /// When there was last a lease to renew. Unset while there is no thread.
    busy_at: Option<Duration>,
}

impl Renewer {
    fn new(endpoint: Arc<dyn Endpoint>, clock: Clock) -> Arc<Self> {
        Arc::new(Self { endpoint, clock, roll: Mutex::default() })
    }

    pub fn shared(identity: Identity, endpoint: Arc<dyn Endpoint>) -> Arc<Self> {
        static ALL: Mutex<Vec<(Identity, Weak<Renewer>)>> = Mutex::new(Vec::new());
        let mut all = lock(&ALL);
        all.retain(|(_, renewer)| renewer.strong_count() > 0);
        let found =
            all.iter().filter(|(other, _)| *other == identity).find_map(|(_, r)| r.upgrade());
        found.unwrap_or_else(|| {
            let start = Instant::now();
            let renewer = Self::new(endpoint, Box::new(move || start.elapsed()));
            all.push((identity, Arc::downgrade(&renewer)));
            renewer
        })
    }

    /// Connects to the catalog, so that one that is missing shows at once.
    pub fn of_catalog(config: &Config) -> Result<(Arc<Pool>, Arc<Self>)> {
        let pool = Arc::new(Pool::new(Arc::new(config.clone())));
        pool.with(|_| Ok(()))?;
        let identity = Identity::Catalog(config.catalog.clone(), Limits::of(&config.leases));
        Ok((pool.clone(), Self::shared(identity, pool)))
    }

    /// A lease under a name of its own. It is renewed from its first confirmation until it is dropped.
    pub fn lease(self: &Arc<Self>) -> Arc<Lease> {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let id = uuid::Uuid::new_v4().as_u64_pair().1;
        let holder = format!("{host}:{}:{id:016x}", std::process::id());
        Arc::new(Lease { holder, renewer: self.clone(), standing: Mutex::default() })
    }

    fn enrol(self: &Arc<Self>, lease: &Arc<Lease>) {
        let mut roll = lock(&self.roll);
        roll.leases.push(Arc::downgrade(lease));
        if roll.busy_at.replace((self.clock)()).is_none() {
            let renewer = self.clone();
            let thread = std::thread::Builder::new().name("lease-renewer".into());
            let renew = move || {
                while renewer.tick() {
                    std::thread::sleep(POLL);
                }
            };
            thread.spawn(renew).expect("the system has room for one more thread");
        }
    }

    /// Renews what is due, and says whether the thread goes on.
    fn tick(&self) -> bool {
        let leases: Vec<_> = {
            let (mut roll, now) = (lock(&self.roll), (self.clock)());
            roll.leases.retain(|lease| lease.strong_count() > 0);
            if !roll.leases.is_empty() {
                roll.busy_at = Some(now);
            }
            if roll.busy_at.take_if(|busy_at| now >= *busy_at + IDLE).is_some() {
                return false;
            }
            roll.leases.clone()
        };
        leases.iter().filter_map(Weak::upgrade).for_each(|lease| lease.renew_if_due());
        true
    }
}

/// One holder's lease, as its client knows it.
pub(super) struct Lease {
    pub holder: String,
    renewer: Arc<Renewer>,
    standing: Mutex<Option<Standing>>,
}

#[derive(Clone, Copy)]
struct Standing {
    limits: Limits,
    /// When the last request that renewed the lease was sent.
    renewed_at: Duration,
    due_at: Duration,
    confirmations: u64,
    is_lost: bool,
}

impl Lease {
    /// Takes a step that renews the lease if it succeeds, and that returns the limits.
    pub fn renewing<T>(self: &Arc<Self>, step: impl FnOnce() -> Result<(T, Limits)>) -> Result<T> {
        let sent_at = (self.renewer.clock)();
        let (value, limits) = step()?;
        let mut standing = lock(&self.standing);
        let renewed_at = standing.map_or(sent_at, |was| was.renewed_at.max(sent_at));
        let confirmations = standing.map_or(0, |was| was.confirmations + 1);
        let due_at = renewed_at + limits.interval();
        let now = Standing { limits, renewed_at, due_at, confirmations, is_lost: false };
        if standing.replace(now).is_none() {
            self.renewer.enrol(self);
        }
        Ok(value)
    }

    fn renew_if_due(self: &Arc<Self>) {
        let now = (self.renewer.clock)();
        let Some(before) = lock(&self.standing).filter(|was| was.due_at <= now && !was.is_lost)
        else {
            return;
        };
        let request = Request::Renew { holder: self.holder.clone() };
        let renew = || Ok(((), parse(&self.renewer.endpoint.call(&request)?)?));
        let Err(error) = self.renewing(renew) else { return };
        tracing::debug!(%error, holder = self.holder, "a renewal failed");
        // A file that was opened meanwhile has made the lease anew.
        if let Some(standing) = &mut *lock(&self.standing)
            && standing.confirmations == before.confirmations
        {
            standing.is_lost = error.kind() == ErrorKind::Lost;
            standing.due_at = now + RETRY.min(standing.limits.interval());
        }
    }

    /// Fails once the lease is known to have ended, or may have.
    pub fn check(&self) -> Result<()> {
        let Some(Standing { limits, renewed_at, is_lost, .. }) = *lock(&self.standing) else {
            return Ok(());
        };
        let silence = (self.renewer.clock)().saturating_sub(renewed_at);
        let problem = match silence >= Duration::from_millis(limits.hard_limit_ms) {
            _ if is_lost => "has expired or was taken".into(),
            true => format!("could not be renewed for {}", brief(silence)),
            false => return Ok(()),
        };
        Err(ErrorKind::Lost
            .because(format!("the lease of {:?} {problem}; stop writing", self.holder)))
    }
}

pub(super) fn parse<T: DeserializeOwned>(reply: &Value) -> Result<T> {
    T::deserialize(reply).map_err(|cause| {
        ErrorKind::Failed.because(format!("the service's answer is not understood: {cause}"))
    })
}

#[cfg(test)]
mod tests;
