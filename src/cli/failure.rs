//! Failures of commands, and exit codes.

use std::fmt::Display;
use std::process::ExitCode;

use crate::report::Status;
use crate::{catalog, sweep};

/// Why a command could not do its work.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Failure {
    pub code: u8,
    pub message: String,
}

impl Failure {
    pub const FAILED: u8 = 1;
    pub const USAGE: u8 = 2;
    pub const REFUSED: u8 = 3;

    pub fn failed(message: impl Display) -> Self {
        Self { code: Self::FAILED, message: message.to_string() }
    }

    pub fn usage(message: impl Display) -> Self {
        Self { code: Self::USAGE, message: message.to_string() }
    }

    pub fn refused(message: impl Display) -> Self {
        Self { code: Self::REFUSED, message: message.to_string() }
    }
}

impl From<catalog::Error> for Failure {
    fn from(error: catalog::Error) -> Self {
        match error {
            catalog::Error::RunInProgress { .. } | catalog::Error::Swept { .. } => {
                Self::refused(error)
            }
            _ => Self::failed(error),
        }
    }
}

impl From<sweep::Error> for Failure {
    fn from(error: sweep::Error) -> Self {
        match error {
            sweep::Error::Catalog(error) => error.into(),
            sweep::Error::NoGrace | sweep::Error::SeveralGuards(_) => Self::usage(error),
        }
    }
}

impl From<sweep::NoSuchTarget> for Failure {
    fn from(error: sweep::NoSuchTarget) -> Self {
        Self::usage(error)
    }
}

pub(super) fn exit_code(status: Status) -> ExitCode {
    match status {
        Status::Done => ExitCode::SUCCESS,
        Status::Refused => Failure::REFUSED.into(),
        Status::Failed | Status::Interrupted | Status::Running => Failure::FAILED.into(),
    }
}
