//! What commands print for people.

mod actions;
mod checks;
mod history;
mod jobs;
mod report;
mod summary;
mod table;

pub(super) use self::actions::verdicts;
pub(super) use self::checks::checks;
pub(super) use self::history::{one_run, runs};
pub(super) use self::report::{report, undone};
pub(super) use self::summary::overview_with_schedule;
pub(super) use self::table::table;
