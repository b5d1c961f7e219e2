//! The service, as real replicas beside a real etcd.

mod rig;
#[path = "../support/mod.rs"]
mod support;

mod credentials;
mod election;
