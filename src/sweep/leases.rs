//! The leases pass.

use super::{Halt, Run};
use crate::catalog;
use crate::config::Config;
use crate::report::{Action, Check};

pub(super) fn sweep(_run: &mut Run<'_>) -> Result<(), Halt> {
    Ok(())
}

pub(super) fn explain(_run: &mut Run<'_>, _subject: &str) -> Result<Vec<Action>, catalog::Error> {
    Ok(Vec::new())
}

pub(super) fn check(_config: &Config) -> Vec<Check> {
    Vec::new()
}
