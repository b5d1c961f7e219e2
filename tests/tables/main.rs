//! The sweep of users' own tables, on SQLite and on PostgreSQL.

mod app;
mod conditions;
mod families;
mod keep;
mod keep_families;
mod keep_guard;
mod large;
mod model;
mod postgres;
mod races;
mod sqlite;
mod suggest;
#[path = "../support/mod.rs"]
mod support;
mod triggers;
