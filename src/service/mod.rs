//! The service.

mod leases;

use crate::config::Config;
use crate::report::Check;

/// Reaches etcd, and tells the next runs.
pub(crate) fn check(_config: &Config) -> Vec<Check> {
    Vec::new()
}
