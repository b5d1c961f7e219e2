//! A run as the command line names it.

use std::str::FromStr;

use crate::report::RunId;

/// A run's number, or none for `last`.
#[derive(Clone, Copy)]
pub(super) struct WhichRun(pub Option<RunId>);

impl FromStr for WhichRun {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.eq_ignore_ascii_case("last") {
            return Ok(Self(None));
        }
        let number = text.parse().map_err(|_| "give a number from `lakesweep runs`, or `last`")?;
        Ok(Self(Some(RunId(number))))
    }
}
