//! The `[cluster]` section.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use url::Url;

use super::error::Invalid;
use super::pem::{PemFiles, TlsUse};
use super::value::{self, Secret};
use crate::report::SHELL_ORIGIN;

/// etcd grants no shorter lease.
const MIN_TTL: Duration = Duration::from_secs(2);
const MAX_NAME_BYTES: usize = 200;
const DEFAULT_PORT: u16 = 2379;

/// The `[cluster]` section.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ClusterConfig {
    /// The client URLs of etcd's members.
    #[serde(deserialize_with = "value::one_or_many")]
    pub etcd: Vec<String>,
    /// The name of the election, which is also the prefix of its keys in etcd.
    pub name: String,
    /// What this replica is called. The default is its host's name and its port.
    pub replica: Option<String>,
    /// How long a leader that stops renewing its etcd lease keeps its place.
    #[serde(deserialize_with = "value::duration")]
    pub lease_ttl: Duration,
    /// How long a replica leads before it hands over to one that is waiting.
    #[serde(deserialize_with = "value::duration")]
    pub release_ownership_after: Duration,
    /// The etcd user.
    pub user: Option<String>,
    /// That user's password.
    pub password: Option<Secret>,
    /// The certificate authorities to trust instead of the system's, in PEM.
    pub ca_file: Option<PathBuf>,
    /// This replica's certificate, in PEM.
    pub cert_file: Option<PathBuf>,
    /// That certificate's key, in PEM.
    pub key_file: Option<PathBuf>,
}

impl Default for ClusterConfig {
    fn default() -> Self {
        Self {
            etcd: Vec::new(),
            name: "lakesweep".into(),
            replica: None,
            lease_ttl: Duration::from_secs(10),
            release_ownership_after: 36 * value::HOUR,
            user: None,
            password: None,
            ca_file: None,
            cert_file: None,
            key_file: None,
        }
    }
}

impl ClusterConfig {
    /// Makes paths absolute, starting from `base`, completes the URLs, and validates the settings.
    pub(super) fn validate(&mut self, base: &Path) -> Result<(), Invalid> {
        if let Some(password) = &mut self.password {
            password.resolve_path(base);
        }
        let Self { ca_file, cert_file, key_file, .. } = self;
        let tls = PemFiles { ca_file, cert_file, key_file }
            .validate(base)
            .map_err(|problem| Invalid::new("cluster.cert_file", problem))?;
        // etcd's own tools take several URLs in one string, with commas between them.
        let urls = self.etcd.iter().flat_map(|list| list.split(',')).map(str::trim);
        self.etcd = urls
            .filter(|url| !url.is_empty())
            .map(|url| complete_url(url, tls))
            .collect::<Result<_, _>>()?;
        self.check_values()
    }

    fn check_values(&self) -> Result<(), Invalid> {
        const NAME_RULE: &str = "write 1 to 200 printable characters";
        let is_bad_name = |name: &str| {
            name.trim().is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control)
        };
        let ttl = self.lease_ttl;
        let (key, problem) = if self.etcd.is_empty() {
            ("etcd", "list etcd's client URLs, or remove [cluster] to run one replica")
        } else if is_bad_name(&self.name) {
            ("name", NAME_RULE)
        } else if self.replica.as_deref().is_some_and(is_bad_name) {
            ("replica", NAME_RULE)
        } else if self.replica.as_deref() == Some(SHELL_ORIGIN) {
            (
                "replica",
                "\"shell\" is reserved for sweeps from the command line; choose another name",
            )
        } else if !(MIN_TTL..=value::HOUR).contains(&ttl) || ttl.subsec_nanos() != 0 {
            ("lease_ttl", "write whole seconds, from \"2s\" to \"1h\"")
        } else if self.release_ownership_after < Duration::from_secs(1) {
            ("release_ownership_after", "write at least \"1s\"")
        } else if self.user.is_some() != self.password.is_some() {
            ("user", "`user` and `password` go together")
        } else {
            return Ok(());
        };
        Err(Invalid::new(format!("cluster.{key}"), problem))
    }
}

/// Returns `scheme://host:port`, with etcd's defaults for the parts that `text` leaves out.
fn complete_url(text: &str, tls: TlsUse) -> Result<String, Invalid> {
    let invalid = |problem: String| Invalid::new("cluster.etcd", problem);
    // This comes first, because the other messages quote the text.
    if text.contains('@') {
        return Err(invalid("a URL cannot hold a login; use `user` and `password`".into()));
    }
    let malformed = || invalid(format!("{text:?} is not a URL such as \"http://127.0.0.1:2379\""));
    let (scheme, rest) = text.split_once("://").unwrap_or((tls.default_scheme(), text));
    // Parsed as http or https, a URL would lose a port of 80 or 443, and then get etcd's default.
    let url = Url::parse(&format!("etcd://{rest}")).map_err(|_| malformed())?;
    if !matches!(url.path(), "" | "/") || url.query().is_some() {
        return Err(malformed());
    }
    let (host, port) = (url.host_str().ok_or_else(malformed)?, url.port().unwrap_or(DEFAULT_PORT));
    match scheme.to_lowercase().as_str() {
        "http" if tls == TlsUse::Required => {
            Err(invalid(format!("{text:?} would not use the certificates; write https://")))
        }
        scheme @ ("http" | "https") => Ok(format!("{scheme}://{host}:{port}")),
        _ => Err(malformed()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(text: &str) -> Result<ClusterConfig, Invalid> {
        let mut config: ClusterConfig = toml::from_str(text).unwrap();
        config.validate(Path::new("/etc")).map(|()| config)
    }

    #[test]
    fn endpoints_are_taken_as_people_write_them() {
        let config = load("etcd = 'HTTP://a:1/, b, https://[::1]:443,'").unwrap();
        assert_eq!(config.etcd, ["http://a:1", "http://b:2379", "https://[::1]:443"]);
        assert_eq!(load("etcd = 'b'\nca_file = 'ca'").unwrap().etcd, ["https://b:2379"]);
    }

    #[test]
    fn a_cluster_that_cannot_work_is_refused_without_quoting_a_password() {
        for (text, cause) in [
            ("", "cluster.etcd"),
            ("etcd = 'http://root:hunter2@a'", "cannot hold a login"),
            ("etcd = 'ftp://a'", "not a URL"),
            ("etcd = 'http://a/v3'", "not a URL"),
            ("etcd = 'http://a'\nca_file = 'ca'", "write https://"),
            ("etcd = 'a'\nlease_ttl = '1s'", "cluster.lease_ttl"),
            ("etcd = 'a'\nreplica = ''", "cluster.replica"),
            ("etcd = 'a'\npassword = 'hunter2'", "go together"),
            ("etcd = 'a'\nkey_file = 'key'", "cluster.cert_file"),
        ] {
            let said = load(text).unwrap_err().to_string();
            assert!(said.contains(cause) && !said.contains("hunter2"), "{text}: {said}");
        }
    }
}
