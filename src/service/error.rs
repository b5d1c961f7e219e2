//! Why the service cannot start, or cannot go on.

use std::io;

use crate::config::http::Listen;
use crate::{catalog, cluster, sweep};

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    Sweep(#[from] sweep::Error),
    #[error(transparent)]
    Catalog(#[from] catalog::Error),
    #[error(transparent)]
    Cluster(#[from] cluster::Error),
    #[error("cannot listen on {listen}: {source}; change `http.listen`, or use --port")]
    Listen { listen: Listen, source: io::Error },
    #[error("cannot start: {0}")]
    Start(#[from] io::Error),
    #[error("the catalog has been replaced by a different one; restart the service to use it")]
    CatalogReplaced,
    /// The named task or thread has panicked.
    #[error("{0} has crashed; this is a bug in lakesweep, and the log shows its cause")]
    Crashed(&'static str),
}
