//! The `[cluster]` section.

use std::path::Path;

use serde::Deserialize;

use super::Invalid;

/// The `[cluster]` section.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ClusterConfig {}

impl ClusterConfig {
    pub(super) fn settle(&mut self, _base: &Path) -> Result<(), Invalid> {
        Ok(())
    }
}
