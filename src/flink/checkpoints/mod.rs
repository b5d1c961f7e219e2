//! The state files that Flink abandons in its checkpoint folders.
//!
//! `layout` finds the job folders in a root's listing, `status` tells which of them belong to jobs
//! that have ended, and `expiry` which checkpoints `keep_ended` gives up. `evidence` gathers all of
//! that, `rules` gives each file its verdict, and `usage` sums the verdicts for each job.

mod activity;
mod evidence;
mod expiry;
mod layout;
mod reason;
mod retained;
mod rules;
mod status;
mod target;
mod usage;

pub(super) use target::targets;
