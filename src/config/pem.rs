//! The keys `ca_file`, `cert_file` and `key_file`, which etcd and Flink's REST APIs both have.

use std::path::{Path, PathBuf};

/// The three keys of one section.
pub(super) struct PemFiles<'a> {
    pub ca_file: &'a mut Option<PathBuf>,
    pub cert_file: &'a mut Option<PathBuf>,
    pub key_file: &'a mut Option<PathBuf>,
}

/// Whether a section's URLs must use TLS. They must if it names any certificate.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TlsUse {
    Required,
    Optional,
}

impl PemFiles<'_> {
    /// Makes relative paths start at `base`. Fails unless a certificate and its key come together.
    pub fn validate(self, base: &Path) -> Result<TlsUse, &'static str> {
        if self.cert_file.is_some() != self.key_file.is_some() {
            return Err("`cert_file` and `key_file` go together");
        }
        let has_certificate = self.ca_file.is_some() || self.cert_file.is_some();
        for path in [self.ca_file, self.cert_file, self.key_file].into_iter().flatten() {
            *path = base.join(&path);
        }
        Ok(if has_certificate { TlsUse::Required } else { TlsUse::Optional })
    }
}

impl TlsUse {
    /// The scheme of a URL that is written without one.
    pub fn default_scheme(self) -> &'static str {
        match self {
            Self::Required => "https",
            Self::Optional => "http",
        }
    }
}
