//! The rules for dataset versions: policies, the grace and the guard. Nothing here does I/O.

mod bars;
mod groups;
mod guard;
mod history;
mod ids;
mod policy;
mod ranges;
#[cfg(test)]
mod tests;
mod verdict;

pub(crate) use bars::bar_group;
pub(crate) use groups::{MAX_GROUP_ROWS, VersionGroup, VersionGroups};
pub(crate) use guard::{GuardCounts, GuardRefusal, GuardVerdict};
pub(crate) use history::{DatasetHistory, DatasetRecord, Fingerprint, UnusedRange, UnusedSince};
pub use ids::{DatasetId, Kind, Version};
pub(crate) use policy::{
    DatasetRow, ListedDatasets, Retention, RetentionBasis, SourceExpiries, SourceExpiry,
};
pub(crate) use ranges::{VersionRange, VersionSet};
pub(crate) use verdict::{RetentionContext, VersionEvidence, VersionVerdict, waits_until};
