//! The `[http]` section.

use std::path::Path;

use serde::Deserialize;

use super::Invalid;

/// The `[http]` section.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HttpConfig {}

impl HttpConfig {
    pub(super) fn settle(&mut self, _base: &Path) -> Result<(), Invalid> {
        Ok(())
    }
}
