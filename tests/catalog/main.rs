//! The catalog sweep, on SQLite and PostgreSQL.

#[path = "../support/mod.rs"]
mod support;

mod commands;
mod config;
mod crashes;
mod failures;
mod fixture;
mod grace;
mod guard;
mod manual;
mod model;
mod policies;
mod postgres;
mod races;
mod round_trip;
mod swept;
mod triggers;
mod undo;
mod upgrade;
mod upgrade_files;
