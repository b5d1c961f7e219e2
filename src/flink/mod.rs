//! What Flink leaves behind, judged by its own checkpoints and savepoints.
//!
//! - `format` decodes Flink's bytes.
//! - `snapshots` finds and reads every checkpoint and savepoint in the state folders.
//! - `jobs` tells whose they are, and which of those jobs may still be alive.
//! - `discover` finds the outputs that they write to.
//! - `output` and `checkpoints` are the kinds of garbage: the temporary files of file sinks, and
//!   the state files that no snapshot needs.
//! - `uncovered` finds the quarantines near a target that belong to no target.

mod check;
mod checkpoints;
pub(crate) mod discover;
mod format;
mod jobs;
mod output;
mod snapshots;
mod uncovered;

use crate::config::Config;
use crate::run::Target;

/// The outputs come first. They must be listed before the state is read, which happens only once.
pub(crate) fn targets(config: &Config) -> Vec<Box<dyn Target + '_>> {
    let state = std::rc::Rc::default();
    let mut targets = output::targets(config, &state);
    targets.extend(checkpoints::targets(config, &state));
    targets
}
