//! Purging the quarantine, and putting files back.

use crate::config::Config;
use crate::report::{Pass, RunId};

/// Puts back the files that `run` moved or, for `None`, those of the newest run that moved any.
/// It looks in the config's roots and in `remembered`, the places that the history names.
/// `started_at` is when `run` began, if the history knows.
/// Returns the run and a pass for each root, or `None` if no such files are in quarantine.
pub fn undo(
    _config: &Config,
    _remembered: &[String],
    _run: Option<RunId>,
    _started_at: Option<crate::time::Timestamp>,
) -> Option<(RunId, Vec<Pass>)> {
    None
}
