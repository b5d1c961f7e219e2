//! Why a replica cannot take part in the election.

use std::error::Error as _;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use crate::config::value::SecretError;
use crate::time::brief;

/// A failure of the election. Causes are in `Arc`s because the latest error is shared between tasks.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("cannot use the credentials in [cluster]: {0}")]
    Credentials(#[source] Arc<CredentialsError>),
    /// Every member failed or timed out.
    #[error(
        "cannot use etcd ({0}); check that etcd is running and has a quorum, and that [cluster] is correct"
    )]
    Unreachable(Arc<MemberFailures>),
    #[error(
        "etcd is out of space (its NOSPACE alarm is raised), so no replica can join the election; \
         compact and defragment it, then run `etcdctl alarm disarm`"
    )]
    OutOfSpace,
    #[error(
        "{leader} leads the election {election:?} with a different catalog; point every replica at \
         one catalog, or give this one another `cluster.name`"
    )]
    OtherCatalog { election: String, leader: String },
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum CredentialsError {
    #[error(transparent)]
    Password(#[from] SecretError),
    #[error("cannot read {}: {source}", path.display())]
    Unreadable { path: PathBuf, source: io::Error },
    #[error("cannot read {}: it is not in PEM format", path.display())]
    NotPem { path: PathBuf },
}

impl From<CredentialsError> for Error {
    fn from(error: CredentialsError) -> Self {
        Self::Credentials(error.into())
    }
}

/// Why one member of etcd did not answer a request.
#[derive(Debug, thiserror::Error)]
pub(super) enum MemberError {
    #[error("{}", root_cause(.0))]
    Failed(#[from] etcd_client::Error),
    #[error("no answer in {}", brief(*.0))]
    TimedOut(Duration),
}

impl MemberError {
    fn is_out_of_space(&self) -> bool {
        matches!(self, Self::Failed(error) if server_said(error, "database space exceeded"))
    }
}

/// The failure of each member, with the member's URL.
#[derive(Debug)]
pub(crate) struct MemberFailures(Vec<(String, MemberError)>);

impl Error {
    /// The error for a request that no member carried out.
    pub(super) fn from_members(mut failures: Vec<(String, MemberError)>) -> Self {
        if failures.iter().any(|(_, failure)| failure.is_out_of_space()) {
            return Self::OutOfSpace;
        }
        // A stable order keeps the message the same from one round to the next, so it is logged once.
        failures.sort_by(|(a, _), (b, _)| a.cmp(b));
        Self::Unreachable(MemberFailures(failures).into())
    }
}

impl fmt::Display for MemberFailures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<_> = self.0.iter().map(|(url, error)| format!("{url}: {error}")).collect();
        f.write_str(&lines.join("; "))
    }
}

/// Whether etcd refused a request with these words. Its errors share a few gRPC codes, so its own
/// client also tells them apart by their text.
pub(super) fn server_said(error: &etcd_client::Error, words: &str) -> bool {
    matches!(error, etcd_client::Error::GRpcStatus(status) if status.message().contains(words))
}

/// The message of the innermost error. The errors that wrap it say only "transport error".
fn root_cause(error: &etcd_client::Error) -> String {
    let (message, source) = match error {
        etcd_client::Error::GRpcStatus(status) => (status.message().into(), status.source()),
        etcd_client::Error::TransportError(error) => (error.to_string(), error.source()),
        other => (other.to_string(), None),
    };
    let innermost = std::iter::successors(source, |&error| error.source()).last();
    innermost.map_or(message, ToString::to_string)
}
