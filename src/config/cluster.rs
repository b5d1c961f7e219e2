//! The `[cluster]` section.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use url::Url;

use super::{Invalid, Secret, value};

/// etcd grants no shorter lease.
const MIN_TTL: Duration = Duration::from_secs(2);
const MAX_NAME: usize = 200;

/// The `[cluster]` section.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ClusterConfig {
    /// The client URLs of etcd's members.
    #[serde(deserialize_with = "value::one_or_many")]
    pub etcd: Vec<String>,
    /// The election, and the prefix of its keys.
    pub name: String,
    /// What this replica is called. The default is its host's name and its port.
    pub replica: Option<String>,
    /// How long a silent leader keeps its place.
    #[serde(deserialize_with = "value::duration")]
    pub lease_ttl: Duration,
    /// How long a leader stays while another replica waits.
    #[serde(deserialize_with = "value::duration")]
    pub release_ownership_after: Duration,
    /// The etcd user.
    pub user: Option<String>,
    /// That user's password.
    pub password: Option<Secret>,
    /// The authorities to trust instead of the system's, in PEM.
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
    pub(super) fn settle(&mut self, base: &Path) -> Result<(), Invalid> {
        self.password.iter_mut().for_each(|password| password.settle(base));
        for path in
            [&mut self.ca_file, &mut self.cert_file, &mut self.key_file].into_iter().flatten()
        {
            *path = base.join(&path);
        }
        let needs_tls = self.ca_file.is_some() || self.cert_file.is_some();
        // etcd's own tools take one string with commas.
        let typed = self.etcd.iter().flat_map(|list| list.split(',')).map(str::trim);
        self.etcd = typed
            .filter(|typed| !typed.is_empty())
            .map(|typed| endpoint(typed, needs_tls))
            .collect::<Result<_, _>>()
            .map_err(|problem| Invalid::new("cluster.etcd", problem))?;
        self.flaw()
            .map_or(Ok(()), |(key, problem)| Err(Invalid::new(format!("cluster.{key}"), problem)))
    }

    fn flaw(&self) -> Option<(&'static str, &'static str)> {
        const NAME: &str = "write 1 to 200 printable characters";
        let is_bad = |name: &str| {
            name.trim().is_empty() || name.len() > MAX_NAME || name.contains(char::is_control)
        };
        let ttl = self.lease_ttl;
        Some(if self.etcd.is_empty() {
            ("etcd", "list etcd's client URLs, or remove [cluster] to run one replica")
        } else if is_bad(&self.name) {
            ("name", NAME)
        } else if self.replica.as_deref().is_some_and(is_bad) {
            ("replica", NAME)
        } else if self.replica.as_deref() == Some("shell") {
            ("replica", "the history calls a sweep by hand \"shell\"; choose another name")
        } else if !(MIN_TTL..=value::HOUR).contains(&ttl) || ttl.subsec_nanos() != 0 {
            ("lease_ttl", "write whole seconds, from \"2s\" to \"1h\"")
        } else if self.release_ownership_after < Duration::from_secs(1) {
            ("release_ownership_after", "write at least \"1s\"")
        } else if self.user.is_some() != self.password.is_some() {
            ("user", "`user` and `password` go together")
        } else if self.cert_file.is_some() != self.key_file.is_some() {
            ("cert_file", "`cert_file` and `key_file` go together")
        } else {
            return None;
        })
    }
}

/// `scheme://host:port`, with etcd's defaults for the parts that were left out.
fn endpoint(typed: &str, needs_tls: bool) -> Result<String, String> {
    if typed.contains('@') {
        return Err("a URL cannot hold a login; use `user` and `password`".into());
    }
    let wrong = || format!("{typed:?} is not a URL such as \"http://127.0.0.1:2379\"");
    let default = if needs_tls { "https" } else { "http" };
    let (scheme, rest) = typed.split_once("://").unwrap_or((default, typed));
    // Under a scheme of our own, a port of 80 or 443 is not dropped as the default.
    let url = Url::parse(&format!("etcd://{rest}")).map_err(|_| wrong())?;
    let is_bare = matches!(url.path(), "" | "/") && url.query().is_none();
    let host = url.host_str().filter(|_| is_bare).ok_or_else(wrong)?;
    match scheme.to_lowercase().as_str() {
        "http" if needs_tls => {
            Err(format!("{typed:?} would not use the certificates; write https://"))
        }
        scheme @ ("http" | "https") => {
            Ok(format!("{scheme}://{host}:{}", url.port().unwrap_or(2379)))
        }
        _ => Err(wrong()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settled(text: &str) -> Result<ClusterConfig, Invalid> {
        let mut config: ClusterConfig = toml::from_str(text).unwrap();
        config.settle(Path::new("/etc")).map(|()| config)
    }

    #[test]
    fn endpoints_are_taken_as_people_write_them() {
        let config = settled("etcd = 'HTTP://a:1/, b, https://[::1]:443,'").unwrap();
        assert_eq!(config.etcd, ["http://a:1", "http://b:2379", "https://[::1]:443"]);
        assert_eq!(settled("etcd = 'b'\nca_file = 'ca'").unwrap().etcd, ["https://b:2379"]);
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
        ] {
            let said = settled(text).unwrap_err().to_string();
            assert!(said.contains(cause) && !said.contains("hunter2"), "{text}: {said}");
        }
    }
}
