//! The sweep of Flink's checkpoint folders, on recorded checkpoints and on ones made to order.

#[path = "../flink/cluster.rs"]
#[allow(dead_code)]
mod cluster;
#[path = "../flink/metadata.rs"]
#[allow(dead_code)]
mod metadata;
#[path = "../flink/site.rs"]
#[allow(dead_code)]
mod site;
#[path = "../support/mod.rs"]
mod support;

mod commands;
mod ended;
mod expiry;
mod live;
mod reader;
mod recorded;
mod rest;
mod retired;
mod root;
mod shared_folder;
