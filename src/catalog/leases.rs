//! Leases.

use std::path::Path;

use super::{Catalog, Result};

/// How many leases there are.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct LeaseCounts {
    /// Holders with a lease.
    pub holders: u64,
    /// Leased files.
    pub files: u64,
    /// Files whose recovery keeps failing.
    pub stuck: u64,
    /// The first few of those, as (path, error).
    pub stuck_files: Vec<(String, String)>,
}

impl Catalog {
    /// How many leases there are.
    pub fn lease_counts(&mut self) -> Result<LeaseCounts> {
        Ok(LeaseCounts::default())
    }

    pub(crate) fn is_leased(&mut self, _path: &Path) -> Result<bool> {
        Ok(false)
    }
}
