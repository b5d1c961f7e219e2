//! The `[[flink]]` section.

mod glob;
mod job_keys;
mod pipeline;
mod rest;

pub(super) use self::glob::expand;
pub(crate) use self::job_keys::DEFAULT_MIN_AGE;
pub(super) use self::job_keys::{addresses, default_min_age, validate_job_keys};
pub(crate) use self::pipeline::{EntryOrigin, GlobMessages, Pipeline};
pub(crate) use self::rest::RestEndpoint;
pub(super) use self::rest::endpoints;
