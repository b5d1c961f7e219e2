//! Flink's bytes: the structure of `_metadata`, and the uuids in a piece of state.
//!
//! Everything here streams, and uses nothing else of this crate, so that the fuzzer can build it alone.

mod java;
pub(crate) mod metadata;
pub(crate) mod search;
mod text;
pub(crate) mod uuid;
mod wire;

pub(crate) use text::Mention;
