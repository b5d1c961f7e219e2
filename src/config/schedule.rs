//! The `[schedule]` section.

use std::path::Path;

use serde::Deserialize;

use super::Invalid;

/// The `[schedule]` section.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Schedule {}

impl Schedule {
    pub(super) fn settle(&mut self, _base: &Path) -> Result<(), Invalid> {
        Ok(())
    }
}
