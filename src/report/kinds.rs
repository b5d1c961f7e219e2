//! The enums of a report, whose names are part of the JSON, the history and the metrics.

use serde::{Deserialize, Serialize};
use strum::{EnumString, IntoStaticStr};

/// Gives a public enum methods for the names that strum derives, so that its users need no trait.
macro_rules! name_methods {
    ($enum:ident) => {
        impl $enum {
            /// The name that JSON, the catalog and metrics use.
            pub fn name(self) -> &'static str {
                self.into()
            }

            /// The variant with this name.
            pub fn named(name: &str) -> Option<Self> {
                name.parse().ok()
            }
        }
    };
}

pub(crate) use name_methods;

/// What happened to an item or, in a plan, what would.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    EnumString,
    IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    /// Rows were deleted.
    Deleted,
    /// A file was moved into the quarantine.
    Quarantined,
    /// A quarantined file was deleted for good.
    Purged,
    /// A quarantined file was put back.
    Restored,
    /// An expired holder's file was made ready for a successor.
    Recovered,
    /// It was kept.
    Held,
    /// Something else removed it first.
    AlreadyGone,
    /// It should have gone, and could not.
    Failed,
}

name_methods!(Outcome);

/// The kind of garbage that a pass looks for.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    EnumString,
    IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum PassKind {
    /// Rows of unused dataset versions.
    Catalog,
    /// Files whose writer's lease expired.
    Leases,
    /// Flink's abandoned temporary files.
    Flink,
    /// State files in Flink's checkpoint folders.
    Checkpoints,
    /// Files that are in quarantine.
    Quarantine,
}

name_methods!(PassKind);

/// How a run stands.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    EnumString,
    IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Status {
    /// It is under way.
    Running,
    /// It did all of its work.
    Done,
    /// A guard held something back; the rest was done.
    Refused,
    /// Something failed; the rest was done.
    Failed,
    /// It was stopped, killed or fenced before its end.
    Interrupted,
}

name_methods!(Status);

impl PassKind {
    /// What people call it, at the top of a pass.
    pub(crate) fn heading(self) -> &'static str {
        match self {
            Self::Catalog => "Catalog",
            Self::Leases => "Leases",
            Self::Flink => "Flink output",
            Self::Checkpoints => "Flink checkpoints",
            Self::Quarantine => "Quarantine",
        }
    }
}
