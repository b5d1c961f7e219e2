//! The `[s3]` section.

use std::io;
use std::path::Path;

use serde::Deserialize;

use super::error::Invalid;
use super::value::Secret;
use crate::storage::{S3Keys, S3Settings, parse_endpoint};

/// How S3 is reached. What is left out comes from the standard AWS variables, profiles and roles.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct S3Config {
    endpoint: Option<String>,
    region: Option<String>,
    profile: Option<String>,
    path_style: Option<bool>,
    access_key_id: Option<Secret>,
    secret_access_key: Option<Secret>,
    session_token: Option<Secret>,
}

impl S3Config {
    /// Checks the section. The relative paths of its secrets start at `base`.
    pub(super) fn settings(&self, base: &Path) -> Result<S3Settings, Invalid> {
        let endpoint = |text: &str| {
            let problem = "write it as https://HOST:PORT, with no user and no query";
            parse_endpoint(text).ok_or_else(|| Invalid::new("s3.endpoint", problem))
        };
        let mut secrets =
            [&self.access_key_id, &self.secret_access_key, &self.session_token].map(Clone::clone);
        secrets.iter_mut().flatten().for_each(|secret| secret.resolve_path(base));
        let keys = match secrets {
            [None, None, None] => None,
            [Some(_), Some(_), _] if self.profile.is_some() => {
                return Err(Invalid::new("s3.profile", "give either a profile or keys, not both"));
            }
            [Some(id), Some(key), token] => {
                Some(Box::new(move || read_keys(&id, &key, token.as_ref())) as _)
            }
            _ => {
                return Err(Invalid::new(
                    "s3",
                    "give both `access_key_id` and `secret_access_key`",
                ));
            }
        };
        let trimmed = |text: &Option<String>| text.as_deref().map(|text| text.trim().to_owned());
        Ok(S3Settings {
            endpoint: self.endpoint.as_deref().map(endpoint).transpose()?,
            region: trimmed(&self.region),
            profile: trimmed(&self.profile),
            path_style: self.path_style,
            keys,
        })
    }
}

fn read_keys(id: &Secret, key: &Secret, token: Option<&Secret>) -> io::Result<S3Keys> {
    let reveal = |secret: &Secret| {
        secret.reveal().map(|text| text.trim().to_owned()).map_err(io::Error::other)
    };
    Ok(S3Keys {
        access_key_id: reveal(id)?,
        secret_access_key: reveal(key)?,
        session_token: token.map(reveal).transpose()?,
    })
}
