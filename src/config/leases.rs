//! The `[leases]` section.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Deserializer};

use super::{Invalid, Secret, value};

/// The `[leases]` section.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LeasesConfig {
    /// Files are leased only below these folders.
    #[serde(deserialize_with = "folders")]
    pub roots: Vec<PathBuf>,
    /// For this long after a renewal, nobody else can take a holder's files.
    #[serde(deserialize_with = "value::duration")]
    pub soft_limit: Duration,
    /// This long after a renewal, a holder's files are recovered and its pins released.
    #[serde(deserialize_with = "value::duration")]
    pub hard_limit: Duration,
    /// How long a recovered file waits for a successor. Unset: for ever.
    #[serde(deserialize_with = "value::some_duration")]
    pub resume_within: Option<Duration>,
    /// How many files and pins one holder may have.
    pub max_per_holder: u64,
    /// What callers of the HTTP API must present. Unset: the API is off.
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

fn folders<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<PathBuf>, D::Error> {
    let local = |text: String| match text.parse::<url::Url>() {
        _ if text.trim().is_empty() => Err("a root is empty; name a folder".into()),
        Ok(url) if url.scheme() == "file" || url.has_host() => url
            .to_file_path()
            .ok()
            .filter(|_| url.scheme() == "file")
            .ok_or(format!("a root must be a local or mounted folder, not {}://", url.scheme())),
        _ => Ok(text.into()),
    };
    let folders = value::one_or_many(input)?.into_iter().map(local);
    folders.collect::<Result<_, String>>().map_err(serde::de::Error::custom)
}

impl LeasesConfig {
    pub(super) fn settle(&mut self, base: &Path) -> Result<(), Invalid> {
        self.roots.iter_mut().for_each(|root| *root = base.join(&root).components().collect());
        self.token.iter_mut().for_each(|token| token.settle(base));
        let (key, problem) = if self.soft_limit < Duration::from_secs(1) {
            ("soft_limit", "it must be at least 1s, or no holder could renew in time")
        } else if self.hard_limit < self.soft_limit {
            ("hard_limit", "it must be at least as long as `soft_limit`")
        } else if self.resume_within == Some(Duration::ZERO) {
            ("resume_within", "no successor could be that quick; leave it out to wait for ever")
        } else if self.max_per_holder == 0 {
            ("max_per_holder", "it must be at least 1")
        } else {
            return Ok(());
        };
        Err(Invalid::new(format!("leases.{key}"), problem))
    }

    /// Reads the token, if the API is on.
    pub(crate) fn reveal_token(&self) -> Result<Option<String>, String> {
        let Some(token) = self.token.as_ref().map(Secret::reveal).transpose()? else {
            return Ok(None);
        };
        match token.trim() {
            token if !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()) => {
                Ok(Some(token.into()))
            }
            _ => Err("`leases.token` must be one word of printable ASCII".into()),
        }
    }
}
