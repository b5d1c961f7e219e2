//! The `rest` key: the REST APIs of Flink's clusters.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Deserializer, de};
use url::Url;

use crate::config::error::Invalid;
use crate::config::pem::{PemFiles, TlsUse};
use crate::config::value::Secret;

/// One cluster, written as its URL or as a table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct RestEndpoint {
    /// Once validated, it has a scheme and no slash at the end.
    pub url: String,
    /// What is sent as `Authorization: Bearer`.
    pub token: Option<Secret>,
    /// The authorities to trust instead of the system's, in PEM.
    pub ca_file: Option<PathBuf>,
    /// The client's certificate and its key, in PEM.
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
}

impl RestEndpoint {
    pub fn at(url: String) -> Self {
        Self { url, ..Self::default() }
    }

    /// Checks the entry, and makes its relative paths start at `base`. No message repeats the URL,
    /// which may hold a password.
    pub(super) fn validate(&mut self, base: &Path) -> Result<(), Invalid> {
        let invalid = |problem| Invalid::new("rest", problem);
        let Self { ca_file, cert_file, key_file, .. } = self;
        let tls = PemFiles { ca_file, cert_file, key_file }.validate(base).map_err(invalid)?;
        let typed = self.url.trim();
        let with_scheme = if typed.contains("://") {
            typed.into()
        } else {
            format!("{}://{typed}", tls.default_scheme())
        };
        let mut url = Url::parse(&with_scheme)
            .ok()
            .filter(|url| ["http", "https"].contains(&url.scheme()) && url.query().is_none())
            .ok_or_else(|| invalid("write a URL such as \"http://jobmanager:8081\""))?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err(invalid("a URL cannot hold a login; use `token`"));
        } else if tls == TlsUse::Required && url.scheme() == "http" {
            return Err(invalid("an http:// URL would not use the certificates; write https://"));
        }
        // An address that was copied from the web UI ends in something like `/#/overview`.
        url.set_fragment(None);
        self.url = url.as_str().trim_end_matches('/').into();
        self.token.iter_mut().for_each(|token| token.resolve_path(base));
        Ok(())
    }
}

/// For `#[serde(deserialize_with)]`: one cluster, or a list of them.
pub(crate) fn endpoints<'de, D: Deserializer<'de>>(
    input: D,
) -> Result<Vec<RestEndpoint>, D::Error> {
    let endpoint = |value| match value {
        toml::Value::String(url) => Ok(RestEndpoint::at(url)),
        table => {
            table.try_into().map_err(|error: toml::de::Error| de::Error::custom(error.message()))
        }
    };
    match toml::Value::deserialize(input)? {
        toml::Value::Array(many) => many.into_iter().map(endpoint).collect(),
        one => Ok(vec![endpoint(one)?]),
    }
}
