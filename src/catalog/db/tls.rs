//! libpq's `sslmode` and `sslrootcert`, on rustls.

use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

/// Splits a URL into the part that tokio-postgres understands and the TLS settings that it leaves to us.
pub(super) fn split(url: &str) -> Result<(String, ClientConfig), String> {
    let (base, query) = url.split_once('?').unwrap_or((url, ""));
    let (mut roots, mut certificate, mut key, mut verify) = (None, None, None, false);
    let mut rest = Vec::new();
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let decode =
            |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
        match pair.split_once('=') {
            Some(("sslrootcert", path)) => roots = Some(decode(path)),
            Some(("sslcert", path)) => certificate = Some(decode(path)),
            Some(("sslkey", path)) => key = Some(decode(path)),
            Some(("sslmode", "verify-ca" | "verify-full")) => verify = true,
            _ => rest.push(pair),
        }
    }
    let provider = crate::tls::provider();
    let verifier: Arc<dyn ServerCertVerifier> = if verify || roots.is_some() {
        rest.push("sslmode=require");
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(match roots.as_deref() {
            None | Some("system") => rustls_native_certs::load_native_certs().certs,
            Some(path) => certificates(path)?,
        });
        let builder = WebPkiServerVerifier::builder_with_provider(store.into(), provider.clone());
        builder.build().map_err(|cause| format!("sslrootcert: {cause}"))?
    } else {
        Arc::new(AnyServer(provider.signature_verification_algorithms))
    };
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder
        .map_err(|cause| cause.to_string())?
        .dangerous()
        .with_custom_certificate_verifier(verifier);
    let config = match (certificate, key) {
        (None, None) => builder.with_no_client_auth(),
        (Some(certificate), Some(key)) => {
            let key =
                PrivateKeyDer::from_pem_file(&key).map_err(|cause| format!("{key}: {cause}"))?;
            let config = builder.with_client_auth_cert(certificates(&certificate)?, key);
            config.map_err(|cause| format!("{certificate}: {cause}"))?
        }
        _ => return Err("sslcert and sslkey go together".into()),
    };
    Ok((format!("{base}?{}", rest.join("&")), config))
}

fn certificates(path: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .map_err(|cause| format!("cannot read the certificates in {path}: {cause}"))
}

/// As in libpq, `prefer` and `require` encrypt without asking who the server is.
#[derive(Debug)]
struct AnyServer(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyServer {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
