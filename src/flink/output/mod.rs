//! The temporary files that Flink's file sinks abandon.
//!
//! `survey` lists the output trees and reads the state. `placement` finds the jobs that write to a
//! tree, `evidence` gathers what is known of them, and `rules` gives each file its verdict.

mod check;
mod evidence;
mod glob;
mod judge;
mod memory;
mod messages;
mod name;
mod placement;
mod reason;
mod rules;
mod survey;
mod target;
mod tree;
mod unnamed;
mod uploads;

pub(super) use placement::above_partitions;
pub(crate) use target::targets;
