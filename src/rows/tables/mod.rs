//! The sweep of the user's own tables.
//!
//! 1. [`graph`] reads the schema: which tables an entry reaches, and what each key means for a delete.
//! 2. [`survey`] has the database find the rows that a rule lets go, and spools them to disk. For
//!    `keep`, [`grace`] then applies the grace, leases and the guard.
//! 3. [`removal`] hands these candidates to [`worker`]s. Each [`batch`] is one transaction, which
//!    gathers the families of its rows, checks the rule again, and deletes through the engine.
//!
//! A plan takes the same three steps, and deletes nothing.

mod batch;
mod candidate;
mod check;
mod explain;
mod family;
mod forecast;
mod grace;
mod graph;
mod implied_keys;
mod large;
mod pins;
mod queue;
mod reason;
mod removal;
mod round;
mod runner;
mod scope;
mod sightings;
mod slow_rule;
mod spool;
mod suggest;
mod survey;
mod sweep;
mod tally;
mod target;
mod wanted_again;
mod worker;

pub(crate) use suggest::{Suggestion, suggest};
pub(crate) use target::targets;
