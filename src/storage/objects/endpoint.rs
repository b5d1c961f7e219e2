//! Works out a bucket's URL, and how requests to it are signed.

use std::env;

use reqsign_aws_v4::{self as aws, SharedConfig};
use reqsign_azure_storage as azure;
use reqsign_core::{Signer, SigningCredential};
use reqsign_google as google;
use ureq::http::request::Parts;
use url::Url;

use super::error::ObjectError;
use super::host;
use crate::storage::object_access::S3Settings;
use crate::storage::object_address::{ObjectAddress, Provider};

const DEFAULT_REGION: &str = "us-east-1";
const GCS_SCOPE: &str = "https://www.googleapis.com/auth/devstorage.read_write";

type Sign = Box<dyn Fn(&mut Parts) -> reqsign_core::Result<()> + Send + Sync>;

pub(super) struct Endpoint {
    /// The bucket's URL, with no slash at the end.
    pub url: String,
    /// The region that S3 requests are signed for.
    pub region: Option<String>,
    /// Signs a request. It finds the credentials on first use, and renews them before they expire.
    pub sign: Sign,
}

impl Endpoint {
    pub fn of(address: &ObjectAddress) -> Result<Self, ObjectError> {
        match address.provider {
            Provider::S3 => Self::s3(address.bucket(), &address.access.s3),
            Provider::Gcs => Self::gcs(address.bucket()),
            Provider::Azure => Self::azure(address.bucket()),
        }
    }

    fn s3(bucket: &str, settings: &S3Settings) -> Result<Self, ObjectError> {
        let (mut shared, mut chain) =
            (SharedConfig::new(), aws::DefaultCredentialProvider::builder());
        if let Some(name) = &settings.profile {
            // As with the AWS command line, a named profile overrides credentials in the environment.
            (shared, chain) = (shared.with_profile(name), chain.with_profile(name).no_env());
        }
        let context = host::context();
        let profile = pollster::block_on(shared.load(&context)).map_err(ObjectError::Profile)?;
        let region = settings.region.as_deref().or(profile.region()).unwrap_or(DEFAULT_REGION);
        if !is_region(region) {
            return Err(ObjectError::Region);
        }

        let custom = match &settings.endpoint {
            Some(endpoint) => Some(endpoint.clone()),
            None => {
                let named = variable("AWS_ENDPOINT_URL_S3")
                    .or_else(|| profile.endpoint_url().map(Into::into));
                named
                    .map(|text| {
                        endpoint_from(
                            "AWS_ENDPOINT_URL, AWS_ENDPOINT_URL_S3 or the profile's endpoint_url",
                            &text,
                        )
                    })
                    .transpose()?
            }
        };
        // A certificate for `*.s3...` does not cover a bucket with a dot in its name.
        let is_path_style = settings.path_style.unwrap_or(custom.is_some() || bucket.contains('.'));
        let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
        let service = custom.map_or_else(|| format!("https://s3.{region}.{domain}"), without_slash);
        let url = match is_path_style {
            true => format!("{service}/{bucket}"),
            false => service.replacen("://", &format!("://{bucket}."), 1),
        };

        let signature = aws::RequestSigner::new("s3", region);
        let signer = match &settings.keys {
            None => Signer::new(context, chain.build(), signature),
            Some(read_keys) => {
                let keys = read_keys().map_err(ObjectError::Keys)?;
                let mut fixed = aws::StaticCredentialProvider::new(
                    &keys.access_key_id,
                    &keys.secret_access_key,
                );
                if let Some(token) = &keys.session_token {
                    fixed = fixed.with_session_token(token);
                }
                Signer::new(context, fixed, signature)
            }
        };
        Ok(Self { url, region: Some(region.into()), sign: blocking(signer) })
    }

    fn gcs(bucket: &str) -> Result<Self, ObjectError> {
        let service = service_from("STORAGE_EMULATOR_HOST")?
            .unwrap_or_else(|| "https://storage.googleapis.com".into());
        let signature = google::RequestSigner::new("storage").with_scope(GCS_SCOPE);
        let signer =
            Signer::new(host::context(), google::DefaultCredentialProvider::new(), signature);
        Ok(Self { url: format!("{service}/{bucket}"), region: None, sign: blocking(signer) })
    }

    /// Flink talks to an account's Data Lake endpoint. Its Blob endpoint shows the same files.
    fn azure(container_at_host: &str) -> Result<Self, ObjectError> {
        let (container, host) = container_at_host.split_once('@').unwrap_or_default();
        let service = service_from("AZURE_STORAGE_SERVICE_ENDPOINT")?;
        let service =
            service.unwrap_or_else(|| format!("https://{}", host.replacen(".dfs.", ".blob.", 1)));
        let signature =
            azure::RequestSigner::new().with_account_name(host.split('.').next().unwrap_or(host));
        let signer =
            Signer::new(host::context(), azure::DefaultCredentialProvider::new(), signature);
        Ok(Self { url: format!("{service}/{container}"), region: None, sign: blocking(signer) })
    }
}

fn blocking<C: SigningCredential>(signer: Signer<C>) -> Sign {
    Box::new(move |request| pollster::block_on(signer.sign(request, None)))
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.trim().is_empty())
}

fn service_from(name: &'static str) -> Result<Option<String>, ObjectError> {
    variable(name).map(|text| endpoint_from(name, &text).map(without_slash)).transpose()
}

fn endpoint_from(name: &'static str, text: &str) -> Result<Url, ObjectError> {
    parse_endpoint(text).ok_or(ObjectError::Endpoint(name))
}

fn without_slash(url: Url) -> String {
    url.as_str().trim_end_matches('/').into()
}

/// Parses an HTTP(S) URL. It rejects a user, password, query or fragment, so the URL is safe to print.
pub(crate) fn parse_endpoint(text: &str) -> Option<Url> {
    let url =
        Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
    let has_user = !url.username().is_empty() || url.password().is_some();
    (!has_user && url.query().is_none() && url.fragment().is_none()).then_some(url)
}

pub(super) fn is_region(text: &str) -> bool {
    (1..64).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}
