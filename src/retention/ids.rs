//! The names of things in a catalog.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The id of a dataset: any text.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct DatasetId(String);

impl DatasetId {
    /// The id as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<String> for DatasetId {
    fn from(id: String) -> Self {
        Self(id)
    }
}

impl From<&str> for DatasetId {
    fn from(id: &str) -> Self {
        Self(id.into())
    }
}

impl fmt::Display for DatasetId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A version of a dataset: usually the time, in milliseconds, at which its write began.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Version(pub i64);

impl Version {
    pub(crate) const MIN: Self = Self(i64::MIN);
    pub(crate) const MAX: Self = Self(i64::MAX);

    pub(crate) fn next(self) -> Option<Self> {
        self.0.checked_add(1).map(Self)
    }

    pub(crate) fn previous(self) -> Option<Self> {
        self.0.checked_sub(1).map(Self)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// What a dataset is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Files in a source.
    Physical,
    /// An upload, which has no source to expire it.
    Home,
    /// A view, which stores nothing.
    Virtual,
}

impl Kind {
    /// Its name in the `kind` column.
    pub fn name(self) -> &'static str {
        match self {
            Self::Physical => "physical",
            Self::Home => "home",
            Self::Virtual => "virtual",
        }
    }

    pub(crate) fn named(name: &str) -> Option<Self> {
        let kinds = [Self::Physical, Self::Home, Self::Virtual];
        kinds.into_iter().find(|kind| kind.name().eq_ignore_ascii_case(name.trim_matches(' ')))
    }
}
