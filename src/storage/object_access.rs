//! What the addresses of one config share: the settings for S3, and a count of their requests.

use std::sync::atomic::{AtomicU64, Ordering};
use std::{fmt, io};

use url::Url;

/// How object stores are reached. What is not set here comes from the provider's usual variables.
#[derive(Debug, Default)]
pub(crate) struct ObjectAccess {
    pub(super) s3: S3Settings,
    pub requests: RequestCounts,
}

impl ObjectAccess {
    pub fn new(s3: S3Settings) -> Self {
        Self { s3, requests: RequestCounts::default() }
    }
}

#[derive(Default)]
pub(crate) struct S3Settings {
    pub endpoint: Option<Url>,
    pub region: Option<String>,
    pub profile: Option<String>,
    /// Whether the bucket goes into the path of a URL, and not into its host.
    pub path_style: Option<bool>,
    /// Reads the configured keys. Commands that do not use S3 never call it.
    pub keys: Option<Box<dyn Fn() -> io::Result<S3Keys> + Send + Sync>>,
}

pub(crate) struct S3Keys {
    pub access_key_id: String,
    pub secret_access_key: String,
    pub session_token: Option<String>,
}

impl fmt::Debug for S3Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("S3Settings").field("region", &self.region).finish_non_exhaustive()
    }
}

/// The classes in which providers bill requests.
#[derive(Clone, Copy)]
pub(super) enum RequestClass {
    List,
    Read,
    Write,
    Delete,
}

/// The requests that have been sent and not yet reported, retries included.
#[derive(Debug, Default)]
pub(crate) struct RequestCounts([AtomicU64; 4]);

impl RequestCounts {
    pub(super) fn add(&self, class: RequestClass) {
        self.0[class as usize].fetch_add(1, Ordering::Relaxed);
    }

    /// Resets the counts, and returns those that were not zero, by their names in a report.
    pub fn take(&self) -> Vec<(&'static str, u64)> {
        let names = ["list_requests", "read_requests", "write_requests", "delete_requests"];
        let counts = self.0.iter().map(|count| count.swap(0, Ordering::Relaxed));
        names.into_iter().zip(counts).filter(|&(_, count)| count > 0).collect()
    }
}
