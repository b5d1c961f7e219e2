//! The `[leases]` section.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Deserializer};
use url::Url;

use super::error::Invalid;
use super::value::{self, Secret, SecretError};
use crate::storage::{Address, AddressError};

/// The `[leases]` section.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LeasesConfig {
    /// Files are leased only below these folders.
    #[serde(deserialize_with = "deserialize_roots")]
    pub roots: Vec<PathBuf>,
    /// For this long after a renewal, nobody else can take a holder's files.
    #[serde(deserialize_with = "value::duration")]
    pub soft_limit: Duration,
    /// This long after a renewal, a holder's files are recovered and its pins released.
    #[serde(deserialize_with = "value::duration")]
    pub hard_limit: Duration,
    /// How long a recovered file waits for a successor. If unset, it waits for ever.
    #[serde(deserialize_with = "value::optional_duration")]
    pub resume_within: Option<Duration>,
    /// How many files and pins one holder may have.
    pub max_per_holder: u64,
    /// The token that callers of the HTTP API must send. If unset, the API is off.
    pub token: Option<Secret>,
}

impl Default for LeasesConfig {
    fn default() -> Self {
        Self {
            roots: Vec::new(),
            soft_limit: Duration::from_secs(60),
            hard_limit: Duration::from_secs(20 * 60),
            resume_within: None,
            max_per_holder: 100_000,
            token: None,
        }
    }
}

/// Why a value of `roots` cannot be used.
#[derive(Debug, thiserror::Error)]
enum LeaseRootError {
    #[error("a root is empty; name a folder")]
    Empty,
    #[error("a root must be a local or mounted folder, such as /srv/lake or file:///srv/lake")]
    NotLocal,
}

fn deserialize_roots<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<PathBuf>, D::Error> {
    let roots = value::one_or_many(input)?;
    roots.iter().map(|root| parse_root(root).map_err(serde::de::Error::custom)).collect()
}

/// Parses a path or a `file:` URL.
fn parse_root(text: &str) -> Result<PathBuf, LeaseRootError> {
    match text.parse() {
        Ok(Address::Local(path)) => Ok(decode_file_url(text).unwrap_or(path)),
        Err(AddressError::Empty) => Err(LeaseRootError::Empty),
        _ => Err(LeaseRootError::NotLocal),
    }
}

/// An [`Address`] takes `%20` literally, as Flink does. In a root's URL it stands for a space.
fn decode_file_url(text: &str) -> Option<PathBuf> {
    Url::parse(text).ok().filter(|url| url.scheme() == "file")?.to_file_path().ok()
}

/// Why the API's token cannot be used.
#[derive(Debug, thiserror::Error)]
pub(crate) enum TokenError {
    #[error(transparent)]
    Unreadable(#[from] SecretError),
    #[error("`leases.token` must be one word of printable ASCII")]
    Malformed,
}

impl LeasesConfig {
    /// Makes paths absolute, starting from `base`, and validates the settings.
    pub(super) fn validate(&mut self, base: &Path) -> Result<(), Invalid> {
        for root in &mut self.roots {
            // Collecting the components drops `.` and doubled slashes.
            *root = base.join(&root).components().collect();
        }
        if let Some(token) = &mut self.token {
            token.resolve_path(base);
        }
        let (key, problem) = if self.soft_limit < Duration::from_secs(1) {
            ("soft_limit", "it must be at least 1s, or no holder could renew in time")
        } else if self.hard_limit < self.soft_limit {
            ("hard_limit", "it must be at least as long as `soft_limit`")
        } else if self.resume_within == Some(Duration::ZERO) {
            ("resume_within", "it must be longer than zero; leave it out to wait for ever")
        } else if self.max_per_holder == 0 {
            ("max_per_holder", "it must be at least 1")
        } else {
            return Ok(());
        };
        Err(Invalid::new(format!("leases.{key}"), problem))
    }

    /// Reads the API's token. Returns `None` if the API is off.
    pub(crate) fn reveal_token(&self) -> Result<Option<String>, TokenError> {
        let Some(secret) = &self.token else { return Ok(None) };
        let token = secret.reveal()?.trim().to_owned();
        if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(TokenError::Malformed);
        }
        Ok(Some(token))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_root_is_a_path_or_a_file_url() {
        for (text, path) in [
            ("lake", "lake"),
            ("lake:2", "lake:2"),
            ("/srv/my%20lake", "/srv/my%20lake"),
            ("file:/srv/lake", "/srv/lake"),
            ("FILE://localhost/srv/lake", "/srv/lake"),
            ("file:///srv/my%20lake/", "/srv/my lake"),
        ] {
            assert_eq!(parse_root(text).unwrap(), Path::new(path), "{text}");
        }
    }

    #[test]
    fn no_spelling_of_a_remote_folder_is_taken_for_a_relative_path() {
        for text in ["hdfs:/x", "hdfs:///x", "hdfs://host/x", "s3:/b/x", "ftp:/x", "file://host/x"]
        {
            assert!(matches!(parse_root(text), Err(LeaseRootError::NotLocal)), "{text}");
        }
    }
}
