//! The cryptography behind every TLS connection, and what every HTTP client starts from.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use ureq::Agent;
use ureq::config::ConfigBuilder;
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::typestate::AgentScope;

pub(crate) fn provider() -> Arc<CryptoProvider> {
    #[expect(
        deprecated,
        reason = "ring has no post-quantum key exchange; it builds with a C compiler alone"
    )]
    Arc::new(rustls::crypto::ring::default_provider())
}

/// A client that talks only to the host that it is told: through no proxy, and after no redirect.
/// If it `is_secure`, it loads the system's roots of trust.
pub(crate) fn http_client(is_secure: bool) -> ConfigBuilder<AgentScope> {
    let roots = is_secure.then(|| rustls_native_certs::load_native_certs().certs);
    let roots = roots.iter().flatten().map(|root| Certificate::from_der(root).to_owned());
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::from(roots))
        .unversioned_rustls_crypto_provider(provider());
    Agent::config_builder()
        .tls_config(tls.build())
        .proxy(None)
        .max_redirects(0)
        .http_status_as_error(false)
}
