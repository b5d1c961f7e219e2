//! Replicas, an etcd for them, and a sweep that lasts as long as a test needs.

// Each test binary uses a part of this.
#![allow(dead_code, unused_imports)]

mod etcd;
mod garbage;
mod pipeline;
mod process;
mod replica;

pub use etcd::Etcd;
pub use garbage::Garbage;
pub use pipeline::Pipeline;
pub use replica::{Replica, leader_among};

use crate::support::Lake;

/// An etcd lease that is longer than any test, so that it cannot expire and change the leader.
pub const LONG_LEASE: &str = "lease_ttl = '1h'";

/// Replicas of one election. `settings` continue the `[cluster]` section.
pub fn cluster(lake: &Lake, etcd: &Etcd, count: usize, settings: &str) -> Vec<Replica> {
    let config = format!("{}{settings}", etcd.section());
    (0..count).map(|_| Replica::start(lake, &config)).collect()
}

/// The history, oldest first, as `RUN STATUS`.
pub fn history(lake: &Lake) -> Vec<String> {
    lake.sql().rows("SELECT id, status FROM lakesweep_runs ORDER BY id")
}
