//! The `[http]` section.

use std::fmt;
use std::net::Ipv6Addr;

use serde::Deserialize;

/// The `[http]` section.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HttpConfig {
    /// Where the service listens.
    pub listen: Listen,
}

/// A host and a port. A name is looked up only when it is used.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Listen {
    /// An address or a name. An IPv6 address has its brackets.
    pub host: String,
    /// The port; 0 takes a free one.
    pub port: u16,
}

impl Default for Listen {
    fn default() -> Self {
        Self { host: "127.0.0.1".into(), port: 9474 }
    }
}

impl TryFrom<String> for Listen {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let parse = || {
            let (host, port) = text.trim().rsplit_once(':')?;
            let is_host = match host.strip_prefix('[') {
                Some(rest) => rest.strip_suffix(']')?.parse::<Ipv6Addr>().is_ok(),
                None => host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)),
            };
            let host = if host.is_empty() { "0.0.0.0" } else { host };
            is_host.then_some(Self { host: host.to_lowercase(), port: port.parse().ok()? })
        };
        parse().ok_or_else(|| {
            format!("{text:?} is not an address and a port, such as \"127.0.0.1:9474\"")
        })
    }
}

impl fmt::Display for Listen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_taken_as_people_write_it() {
        let parse = |text: &str| Listen::try_from(text.to_owned()).map(|l| l.to_string()).ok();
        assert_eq!(parse(" LocalHost:80 ").as_deref(), Some("localhost:80"));
        assert_eq!(parse(":9474").as_deref(), Some("0.0.0.0:9474"));
        assert_eq!(parse("[::1]:9474").as_deref(), Some("[::1]:9474"));
        for wrong in ["9474", "localhost", "::1:9474", "http://a:1", "a:65536", ""] {
            assert_eq!(parse(wrong), None, "{wrong}");
        }
    }
}
