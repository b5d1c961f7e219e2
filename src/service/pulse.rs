//! Signs of life from the threads that do the work, so that a wedged one is noticed.

use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use super::lock;

/// Watched for as long as it is held.
pub(super) struct Pulse {
    name: &'static str,
    last: Mutex<Instant>,
}

impl Pulse {
    pub fn beat(&self) {
        *lock(&self.last) = Instant::now();
    }
}

#[derive(Default)]
pub(super) struct Pulses(Mutex<Vec<Weak<Pulse>>>);

impl Pulses {
    pub fn add(&self, name: &'static str) -> Arc<Pulse> {
        let pulse = Arc::new(Pulse { name, last: Mutex::new(Instant::now()) });
        let mut all = lock(&self.0);
        all.retain(|pulse| pulse.strong_count() > 0);
        all.push(Arc::downgrade(&pulse));
        pulse
    }

    /// One that has not beaten within `limit`.
    pub fn silent(&self, limit: Duration) -> Option<&'static str> {
        let is_silent = |pulse: &Arc<Pulse>| lock(&pulse.last).elapsed() > limit;
        lock(&self.0).iter().filter_map(Weak::upgrade).find(is_silent).map(|pulse| pulse.name)
    }
}
