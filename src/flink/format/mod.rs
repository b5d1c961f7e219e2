//! Flink's bytes: the names of its files, the structure of `_metadata`, and what a piece of state mentions.
//!
//! Everything here streams, and uses nothing else of this crate, so that the fuzzer can build it alone.

mod buckets;
pub(crate) mod file_name;
mod java;
pub(crate) mod metadata;
mod reference;
pub(crate) mod search;
mod text;
pub(crate) mod uploads;
pub(crate) mod uuid;
mod wire;

pub(crate) use reference::Reference;
pub(crate) use text::{Mention, Wanted};
