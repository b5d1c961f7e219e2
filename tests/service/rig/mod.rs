//! Replicas, an etcd for them, and a sweep that lasts as long as a test needs.

// Each test binary uses a part of this.
#![allow(dead_code, unused_imports)]

mod etcd;
mod garbage;
mod process;
mod replica;

use std::time::{Duration, Instant};

pub use etcd::Etcd;
pub use garbage::Garbage;
pub use replica::{Replica, leader_among};

use crate::support::Lake;

/// A lease that no test outlasts, so a change of leader cannot come from its expiry.
pub const LONG_LEASE: &str = "lease_ttl = '1h'";

/// Replicas of one election. `settings` go on from `[cluster]`.
pub fn cluster(lake: &Lake, etcd: &Etcd, count: usize, settings: &str) -> Vec<Replica> {
    let config = format!("{}{settings}", etcd.section());
    (0..count).map(|_| Replica::start(lake, &config)).collect()
}

/// Checks a promise for as long as it takes every part of a replica to have a few turns.
pub fn for_a_while(mut check: impl FnMut()) {
    let start = Instant::now();
    while start.elapsed() < Duration::from_millis(2500) {
        check();
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// The history, oldest first, as `RUN STATUS`.
pub fn history(lake: &Lake) -> Vec<String> {
    lake.sql().rows("SELECT id, status FROM lakesweep_runs ORDER BY id")
}
