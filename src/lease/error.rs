//! Why a step was refused or failed, alike in this process and over HTTP.

use std::fmt::Display;
use std::io;

use serde::{Deserialize, Serialize};

use crate::catalog;

/// A step that was refused, or that failed.
#[derive(Clone, Debug, thiserror::Error, Serialize, Deserialize)]
#[error("{message}")]
pub struct Error {
    #[serde(rename = "code")]
    kind: ErrorKind,
    #[serde(rename = "error")]
    message: String,
}

/// What a program can do about an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// The request makes no sense.
    Invalid,
    /// The token is missing or wrong, or the API is off.
    Unauthorized,
    /// The path is not one that may be leased.
    Forbidden,
    /// There is nothing to resume or to recover.
    NotFound,
    /// Another writer has the file, or it is being recovered. Try again later.
    Held,
    /// The target exists, and nobody asked to overwrite it.
    Exists,
    /// An earlier writer's checkpoint waits to be resumed or discarded.
    Resumable,
    /// The file or the dataset is not in a state for this step.
    Conflict,
    /// The lease, the file or the version is no longer this holder's. Stop writing.
    Lost,
    /// The holder has as many files and pins as it may.
    Limit,
    /// The service or the catalog is away or busy. The step may or may not have been taken.
    Unavailable,
    /// The file system or the catalog failed.
    #[serde(other)]
    Failed,
}

/// The result of a step.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl ErrorKind {
    pub(crate) fn because(self, message: impl Display) -> Error {
        Error { kind: self, message: message.to_string() }
    }
}

impl Error {
    /// What a program can do about it.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl From<catalog::Error> for Error {
    fn from(error: catalog::Error) -> Self {
        let kind = match error {
            catalog::Error::Swept { .. } => ErrorKind::Lost,
            catalog::Error::Rejected(_) => ErrorKind::Conflict,
            _ if error.is_transient() => ErrorKind::Unavailable,
            _ => ErrorKind::Failed,
        };
        kind.because(error)
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::other(error)
    }
}
