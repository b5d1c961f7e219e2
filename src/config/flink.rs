//! The `[[flink]]` section.

use std::path::Path;

use serde::Deserialize;

use super::Invalid;

/// The `[[flink]]` section.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Pipeline {}

impl Pipeline {
    pub(super) fn settle(&mut self, _base: &Path) -> Result<(), Invalid> {
        Ok(())
    }

    /// The pipeline that `--flink-output` and `--flink-state` describe, with paths from `base`.
    pub fn from_flags(_output: &str, _state: &[String], _base: &Path) -> Result<Self, Invalid> {
        Ok(Self {})
    }
}
