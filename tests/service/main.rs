//! The service, as real replicas beside a real etcd.

mod rig;
#[path = "../support/mod.rs"]
mod support;

mod attention;
mod clock;
mod connections;
mod credentials;
mod defaults;
mod election;
mod endpoints;
mod etcd_guest;
mod fencing;
mod globs;
mod plan_only;
mod schedule;
mod supervision;
mod targets;
mod upgrade;
