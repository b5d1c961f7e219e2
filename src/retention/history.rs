//! What the catalog remembers of a dataset's past.

use super::ids::Version;
use super::ranges::VersionRange;
use crate::time::Timestamp;

/// What the triggers on `datasets` last saw of a dataset.
#[derive(Clone, Debug)]
pub(crate) struct DatasetRecord {
    pub source: Option<String>,
    pub current: Option<Version>,
    pub is_listed: bool,
    /// When it was last dropped or made virtual.
    pub dropped_at: Option<Timestamp>,
}

/// What triggers and leases have recorded about a dataset, for the versions that are being judged.
#[derive(Clone, Debug, Default)]
pub(crate) struct DatasetHistory {
    pub record: Option<DatasetRecord>,
    /// When versions last stopped being current, sorted by version.
    pub replaced: Vec<(Version, Timestamp)>,
    /// Those of `replaced` whose rows have been written again since, sorted.
    pub rewritten: Vec<Version>,
    /// The versions that leases hold, sorted.
    pub pins: Vec<Version>,
}

impl DatasetHistory {
    /// Whether the dataset was dropped, and has not been listed since.
    pub fn is_dropped(&self) -> bool {
        self.record.as_ref().is_some_and(|record| !record.is_listed && record.dropped_at.is_some())
    }

    /// The replacements of versions in `range`.
    pub fn replaced_in(&self, range: VersionRange) -> &[(Version, Timestamp)] {
        let start = self.replaced.partition_point(|&(version, _)| version < range.first);
        let end = self.replaced.partition_point(|&(version, _)| version <= range.last);
        &self.replaced[start..end]
    }

    pub fn has_pin_in(&self, range: VersionRange) -> bool {
        let next_pin = self.pins.get(self.pins.partition_point(|&pin| pin < range.first));
        next_pin.is_some_and(|&pin| pin <= range.last)
    }
}

/// Summarizes some rows, so that a later sweep can tell whether they have changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Fingerprint {
    pub rows: u64,
    pub checksum: i64,
}

/// Since when sweeps have found some rows unused and unchanged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct UnusedSince {
    /// `None` stands for this sweep.
    pub time: Option<Timestamp>,
    /// Whether the rows were found changed at that time. If so, it starts the grace again even
    /// for a version whose replacement was recorded earlier.
    pub after_change: bool,
}

impl UnusedSince {
    /// For rows that no earlier sweep has seen unused.
    pub const THIS_SWEEP: Self = Self { time: None, after_change: false };
    /// For rows that are not as an earlier sweep saw them.
    pub const CHANGED: Self = Self { time: None, after_change: true };
}

/// A row of `lakesweep_unused`: stored versions that a sweep found unused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct UnusedRange {
    pub versions: VersionRange,
    pub since: UnusedSince,
    /// `None` once a sweep has begun to delete a single version, which can then never be current.
    pub fingerprint: Option<Fingerprint>,
}
