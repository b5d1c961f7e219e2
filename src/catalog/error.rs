//! What can go wrong in the catalog, in words that name the fix.

use crate::report::RunId;

/// A failure of the catalog.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Error {
    #[error("the catalog {0} does not exist; check the name, or create it with `lakesweep init`")]
    Missing(String),
    #[error("the catalog {0} lacks tables that this lakesweep needs; run `lakesweep init`")]
    NotInitialised(String),
    #[error(
        "the catalog {catalog} was upgraded by a newer lakesweep (it has the migration {migration}); \
         upgrade this binary"
    )]
    Newer { catalog: String, migration: String },
    #[error("cannot open the catalog {catalog}: {problem}")]
    Unusable { catalog: String, problem: String },
    #[error(
        "the catalog is damaged or is not a SQLite database ({0}); check `catalog.database`, or \
         restore a backup"
    )]
    Corrupt(String),
    /// Another connection holds a lock. Trying again may work.
    #[error("the catalog is busy ({0}); look for a program with a transaction open")]
    Busy(String),
    /// The server is away. Trying again may work.
    #[error("cannot reach the catalog: {0}")]
    Unreachable(String),
    /// A constraint or a trigger refused a statement.
    #[error("the catalog refused a change: {0}")]
    Rejected(String),
    #[error("the catalog failed: {0}")]
    Failed(String),
    /// The tables or their contents are not what the config says.
    #[error("{0}")]
    Mismatch(String),
    #[error("version {version} of {dataset:?} has been swept; write a new version")]
    Swept { dataset: String, version: i64 },
    #[error("another replica has become the leader, so this one changes nothing more")]
    Fenced,
    #[error("run {run}, started by {origin}, is under way; try again when it has ended")]
    RunInProgress { run: RunId, origin: String },
    #[error("another run has been recorded since this one was found due")]
    NotDue,
    #[error("it was asked to stop")]
    Stopped,
}

impl Error {
    /// Whether the same request may succeed in a moment.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Busy(_) | Self::Unreachable(_))
    }
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;
