//! Ranges and sets of versions.

use std::fmt;
use std::ops::RangeInclusive;

use rangemap::{RangeInclusiveSet, StepLite};

use super::ids::Version;

/// A set of versions, held as ranges that do not touch.
pub(crate) type VersionSet = RangeInclusiveSet<Version>;

#[doc(hidden)]
impl StepLite for Version {
    fn add_one(&self) -> Self {
        Self(self.0.saturating_add(1))
    }

    fn sub_one(&self) -> Self {
        Self(self.0.saturating_sub(1))
    }
}

/// The versions from `first` to `last`, both included. It is never empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct VersionRange {
    pub first: Version,
    pub last: Version,
}

impl VersionRange {
    pub const ALL: Self = Self::starting_at(Version::MIN);

    pub fn new(first: Version, last: Version) -> Option<Self> {
        (first <= last).then_some(Self { first, last })
    }

    pub fn only(version: Version) -> Self {
        Self { first: version, last: version }
    }

    pub const fn starting_at(first: Version) -> Self {
        Self { first, last: Version::MAX }
    }

    /// The versions above `low` and below `high`, if there are any.
    pub fn between(low: Version, high: Version) -> Option<Self> {
        Self::new(low.next()?, high.previous()?)
    }

    pub fn is_single(self) -> bool {
        self.first == self.last
    }

    pub fn contains(self, version: Version) -> bool {
        self.first <= version && version <= self.last
    }

    /// The versions that are in both ranges, if there are any.
    pub fn intersection(self, other: Self) -> Option<Self> {
        Self::new(self.first.max(other.first), self.last.min(other.last))
    }

    /// The part of this range below `other`, and the part above it.
    pub fn without(self, other: Self) -> [Option<Self>; 2] {
        let below = other.first.previous().and_then(|last| Self::new(Version::MIN, last));
        let above = other.last.next().map(Self::starting_at);
        [below, above].map(|side| self.intersection(side?))
    }

    pub fn inclusive(self) -> RangeInclusive<Version> {
        self.first..=self.last
    }
}

impl From<&RangeInclusive<Version>> for VersionRange {
    fn from(range: &RangeInclusive<Version>) -> Self {
        Self { first: *range.start(), last: *range.end() }
    }
}

impl fmt::Display for VersionRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.first, self.last) {
            (first, last) if first == last => write!(f, "version {first}"),
            (Version::MIN, Version::MAX) => f.write_str("all versions"),
            (Version::MIN, last) => write!(f, "versions up to {last}"),
            (first, Version::MAX) => write!(f, "versions from {first}"),
            (first, last) => write!(f, "versions {first} to {last}"),
        }
    }
}
