//! Where a folder is on an object store.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::object_access::ObjectAccess;

/// What Flink's documentation uses as `s3.entropy.key`.
const ENTROPY_MARKER: &str = "_entropy_";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Provider {
    S3,
    Gcs,
    Azure,
}

impl Provider {
    /// The provider that a scheme in lower case stands for.
    pub fn of_scheme(scheme: &str) -> Option<Self> {
        match scheme {
            "s3" | "s3a" | "s3p" => Some(Self::S3),
            "gs" => Some(Self::Gcs),
            "abfs" | "abfss" => Some(Self::Azure),
            _ => None,
        }
    }
}

/// The objects of one bucket whose keys start with a prefix.
#[derive(Clone, Debug)]
pub(crate) struct ObjectAddress {
    pub provider: Provider,
    scheme: String,
    /// `/BUCKET/FOLDER`, with no slash at the end. On Azure the bucket is `CONTAINER@HOST`.
    path: String,
    /// How the store is reached. It is no part of the address's identity.
    pub(super) access: Arc<ObjectAccess>,
}

/// Why some text is no address on an object store. It never repeats the text.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ObjectAddressError {
    #[error("name a bucket after the two slashes, as in {0}://lake/events")]
    Bucket(String),
    #[error("write an Azure address as abfss://CONTAINER@ACCOUNT.dfs.core.windows.net/FOLDER")]
    Container,
    #[error("an address on an object store cannot have `.` or `..` as a folder")]
    Dots,
    #[error("leave {ENTROPY_MARKER} out of the address, as Flink does when it writes `_metadata`")]
    Entropy,
}

impl ObjectAddress {
    /// `rest` is what follows `SCHEME:`.
    pub fn parse(provider: Provider, scheme: &str, rest: &str) -> Result<Self, ObjectAddressError> {
        let mut parts = rest.strip_prefix("//").unwrap_or_default().split('/');
        let bucket = parts.next().unwrap_or_default();
        if provider == Provider::Azure {
            let is_container = |(name, host): (&str, &str)| is_name(name) && is_name(host);
            bucket
                .split_once('@')
                .filter(|&both| is_container(both))
                .ok_or(ObjectAddressError::Container)?;
        } else if !is_name(bucket) {
            return Err(ObjectAddressError::Bucket(scheme.into()));
        }
        let mut path = format!("/{bucket}");
        for folder in parts.filter(|folder| !folder.is_empty()) {
            if matches!(folder, "." | "..") {
                return Err(ObjectAddressError::Dots);
            } else if folder.contains(ENTROPY_MARKER) {
                return Err(ObjectAddressError::Entropy);
            }
            path.extend(["/", folder]);
        }
        Ok(Self { provider, scheme: scheme.into(), path, access: Arc::default() })
    }

    /// `/BUCKET/FOLDER`.
    pub fn path(&self) -> &Path {
        Path::new(&self.path)
    }

    /// A path that is the same for each of a provider's schemes.
    pub fn canonical(&self) -> PathBuf {
        self.with_usual_scheme().to_string().into()
    }

    pub fn with_usual_scheme(&self) -> Self {
        let scheme = match self.provider {
            Provider::S3 => "s3",
            Provider::Gcs => "gs",
            Provider::Azure => "abfss",
        };
        Self { scheme: scheme.into(), ..self.clone() }
    }

    /// Another folder of the same bucket, by what [`Self::path`] would give for it.
    pub fn with_path(&self, path: &Path) -> Self {
        Self { path: path.to_string_lossy().trim_end_matches('/').into(), ..self.clone() }
    }

    pub(super) fn bucket(&self) -> &str {
        self.path[1..].split('/').next().unwrap_or_default()
    }

    /// What the keys in the folder start with: nothing, or a path that ends in a slash.
    pub(super) fn prefix(&self) -> String {
        self.path[1..].split_once('/').map_or_else(String::new, |(_, folder)| format!("{folder}/"))
    }

    /// The key of another address, if that is in the same bucket.
    pub(super) fn key_of<'a>(&self, other: &'a Self) -> Option<&'a str> {
        let (bucket, key) = other.path[1..].split_once('/')?;
        (self.provider == other.provider && self.bucket() == bucket).then_some(key)
    }
}

/// Whether this can be the name of a bucket or a host, and can go into a URL as it is.
fn is_name(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
}

impl PartialEq for ObjectAddress {
    fn eq(&self, other: &Self) -> bool {
        (&self.scheme, &self.path) == (&other.scheme, &other.path)
    }
}

impl Eq for ObjectAddress {}

impl Hash for ObjectAddress {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.path.hash(state);
    }
}

impl fmt::Display for ObjectAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:/{}", self.scheme, self.path)
    }
}
