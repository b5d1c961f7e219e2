//! How reports name versions, and what can become of them apart from their verdict.

use std::fmt;

use crate::catalog;
use crate::catalog::versions::DatasetVersions;
use crate::report::Reason;
use crate::retention::VersionVerdict;

impl fmt::Display for DatasetVersions<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {}", self.id, self.versions)
    }
}

/// Why a sweep did not delete rows.
#[derive(Debug, thiserror::Error)]
pub(super) enum NotDeleted {
    #[error("the catalog changed during the sweep, and now {0}")]
    CameIntoUse(VersionVerdict),
    #[error("the rows changed during the sweep, so their grace starts again")]
    RowsChanged,
    #[error("a trigger kept them from being deleted")]
    Vetoed,
    #[error("another program removed them first")]
    AlreadyGone,
    #[error("the dataset is listed, and has no rows")]
    NoRows,
    #[error(transparent)]
    Failed(catalog::Error),
}

impl Reason for NotDeleted {
    fn code(&self) -> &'static str {
        match self {
            Self::CameIntoUse(_) | Self::RowsChanged => "changed",
            Self::Vetoed => "vetoed",
            Self::AlreadyGone => "gone",
            Self::NoRows => "no_rows",
            Self::Failed(_) => "error",
        }
    }
}
