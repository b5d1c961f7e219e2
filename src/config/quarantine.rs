//! The `[quarantine]` section.

use std::time::Duration;

use serde::Deserialize;

use super::value;
use crate::time::ClockJumps;

/// The `[quarantine]` section.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct QuarantineConfig {
    /// Whether deleted rows are archived, so that `undo` can bring them back.
    pub rows: bool,
    /// How long files and rows stay before they are purged, if the config says.
    #[serde(deserialize_with = "value::optional_duration")]
    pub keep: Option<Duration>,
    /// Tables in which triggers may delete rows during a sweep, and insert rows during an undo.
    #[serde(deserialize_with = "value::one_or_many")]
    pub derived_tables: Vec<String>,
    #[serde(skip)]
    pub(super) clock_jumps: ClockJumps,
}

impl Default for QuarantineConfig {
    fn default() -> Self {
        Self {
            rows: true,
            keep: None,
            derived_tables: Vec::new(),
            clock_jumps: ClockJumps::default(),
        }
    }
}

impl QuarantineConfig {
    /// How long something stays that was removed while `keep` was `recorded`. A `keep` in this
    /// config applies as it is, but the default never cuts short what another config asked for.
    pub(crate) fn keep_for(&self, recorded: Option<Duration>) -> Duration {
        match self.keep {
            Some(keep) => self.clock_jumps.lengthen(keep),
            None => self.default_keep_for(recorded),
        }
    }

    /// Like [`Self::keep_for`], as if this config had no `keep`.
    pub(crate) fn default_keep_for(&self, recorded: Option<Duration>) -> Duration {
        self.clock_jumps.lengthen(recorded.unwrap_or_default().max(7 * 24 * value::HOUR))
    }
}
