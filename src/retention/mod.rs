//! The rules for dataset versions: policies, retain ranges and the grace. Nothing here does I/O.

mod ids;

pub use ids::{DatasetId, Kind, Version};
