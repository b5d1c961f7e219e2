//! The `[leases]` section.

use std::path::Path;

use serde::Deserialize;

use super::Invalid;

/// The `[leases]` section.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LeasesConfig {
    /// Files are leased only below these folders.
    pub roots: Vec<std::path::PathBuf>,
}

impl LeasesConfig {
    pub(super) fn settle(&mut self, _base: &Path) -> Result<(), Invalid> {
        Ok(())
    }
}
