//! Why a run cannot begin.

use crate::catalog;

/// Why a run could not begin. What goes wrong later is in its report.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The catalog failed, or another run holds the lock.
    #[error(transparent)]
    Catalog(#[from] catalog::Error),
    /// The config has no grace, and the run is not forced.
    #[error(
        "grace = \"0s\" would delete writes that are under way, so only `sweep --force` accepts it; \
         set a grace period longer than your longest write or query"
    )]
    NoGrace,
    /// The run is forced, selects no target, and the guards of these targets all refuse.
    #[error(
        "--force would override the guards of several targets ({}), so nothing was done; read the \
         plan, and add --only with the target that you mean",
        .0.join(", ")
    )]
    SeveralGuards(Vec<String>),
}
