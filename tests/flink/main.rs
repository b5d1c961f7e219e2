//! The Flink sweep and the quarantine, on recorded output and on state made to order.

#[path = "../support/mod.rs"]
mod support;

#[path = "../leases/tracer.rs"]
mod tracer;

mod check;
mod cluster;
mod commands;
mod damage;
mod discover;
mod faults;
mod fleet;
mod globs;
mod jobs;
mod liveness;
mod metadata;
mod quarantine;
mod recorded;
mod rest;
mod rules;
mod single_checkpoint;
mod site;
mod state;
mod summary;
mod targets;
mod uncovered;
