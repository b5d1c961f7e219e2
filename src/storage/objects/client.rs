//! Sends signed requests to one bucket, and tries again while its server is busy or unreachable.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use backon::{BlockingRetryable, ExponentialBuilder};
use base64::prelude::{BASE64_STANDARD, Engine};
use md5::{Digest, Md5};
use memchr::memmem;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use ureq::http::{self, HeaderMap, Method, Response};
use ureq::{Agent, Body};

use super::endpoint::{Endpoint, is_region};
use super::error::{ObjectError, Permission, Refusal};
use crate::storage::object_access::ObjectAccess;
use crate::storage::object_address::{ObjectAddress, Provider};
use crate::storage::workers::REMOTE_CALLS;

const CONNECT_WITHIN: Duration = Duration::from_secs(5);
const SILENT_FOR: Duration = Duration::from_secs(30);
/// How long an answer other than an object may take, so that one which trickles in cannot hold up a run.
const ANSWER_WITHIN: Duration = Duration::from_secs(120);
/// A page of 5,000 keys of the greatest length, with every character escaped, is smaller.
const MAX_ANSWER: u64 = 64 << 20;
/// The pauses between tries start here and double, which makes about ten seconds in all.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const RETRIES: usize = 7;
/// Each connection has two buffers, and each must have room for the headers of a message.
const BUFFER_BYTES: usize = 64 << 10;
const AZURE_VERSION: &str = "2021-12-02";

const IN_QUERY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const IN_PATH: &AsciiSet = &IN_QUERY.remove(b'/');

pub(super) struct Request<'a> {
    access: Permission,
    method: Method,
    /// Empty for the bucket itself.
    key: &'a str,
    query: Vec<(&'static str, &'a str)>,
    headers: Vec<(&'static str, String)>,
    body: Option<&'a [u8]>,
}

impl<'a> Request<'a> {
    pub fn new(access: Permission, method: Method, key: &'a str) -> Self {
        Self { access, method, key, query: Vec::new(), headers: Vec::new(), body: None }
    }

    /// Adds a parameter to the query, unless it is `None`.
    pub fn with(mut self, name: &'static str, value: impl Into<Option<&'a str>>) -> Self {
        self.query.extend(value.into().map(|value| (name, value)));
        self
    }

    pub fn header(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }

    pub fn body(self, bytes: &'a [u8]) -> Self {
        Self { body: Some(bytes), ..self }
            .header("content-type", "application/octet-stream")
            .header("content-length", bytes.len())
            .header("content-md5", BASE64_STANDARD.encode(Md5::digest(bytes)))
    }

    fn url(&self, bucket_url: &str) -> String {
        let mut url = bucket_url.to_owned();
        if !self.key.is_empty() {
            url.push('/');
            url.extend(utf8_percent_encode(self.key, IN_PATH));
        }
        for (index, (name, value)) in self.query.iter().enumerate() {
            url.extend([if index == 0 { "?" } else { "&" }, name, "="]);
            url.extend(utf8_percent_encode(value, IN_QUERY));
        }
        url
    }
}

pub(super) struct ObjectClient {
    pub provider: Provider,
    endpoint: Endpoint,
    agent: Agent,
    access: Arc<ObjectAccess>,
    /// Set while the last request to end ran out of retries. Others are then tried only once, or
    /// each of a million would wait in its turn.
    has_given_up: AtomicBool,
    is_minio: AtomicBool,
}

/// The body of an error, from any of the providers.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct ErrorBody {
    code: String,
    region: Option<String>,
}

impl ObjectClient {
    pub fn new(address: &ObjectAddress) -> Result<Self, ObjectError> {
        let endpoint = Endpoint::of(address)?;
        let agent = crate::tls::http_client(endpoint.url.starts_with("https:"))
            .user_agent(concat!("lakesweep/", env!("CARGO_PKG_VERSION")))
            .max_idle_connections_per_host(REMOTE_CALLS + 1)
            .max_idle_connections(REMOTE_CALLS + 1)
            .input_buffer_size(BUFFER_BYTES)
            .output_buffer_size(BUFFER_BYTES)
            .timeout_connect(Some(CONNECT_WITHIN))
            .timeout_per_read(Some(SILENT_FOR))
            .timeout_per_write(Some(SILENT_FOR))
            .build()
            .new_agent();
        let (provider, access) = (address.provider, Arc::clone(&address.access));
        Ok(Self {
            provider,
            endpoint,
            agent,
            access,
            has_given_up: false.into(),
            is_minio: false.into(),
        })
    }

    /// Whether the server has called itself MinIO in an answer.
    pub fn is_minio(&self) -> bool {
        self.is_minio.load(Ordering::Relaxed)
    }

    /// Sends a request, and returns the answer with its body still unread.
    pub fn open(&self, request: &Request<'_>) -> Result<Response<Body>, ObjectError> {
        self.with_retry(|| self.send(request, None))
    }

    /// Sends a request whose answer has nothing more to say than that it succeeded.
    pub fn call(&self, request: &Request<'_>) -> Result<(), ObjectError> {
        self.with_retry(|| self.fetch(request).map(drop))
    }

    /// Sends a request, and parses the XML of its answer.
    pub fn ask<T: DeserializeOwned>(&self, request: &Request<'_>) -> Result<T, ObjectError> {
        self.with_retry(|| self.ask_once(request))
    }

    pub fn ask_once<T: DeserializeOwned>(&self, request: &Request<'_>) -> Result<T, ObjectError> {
        Ok(parse_xml(&self.fetch(request)?)?)
    }

    pub fn with_retry<T>(
        &self,
        attempt: impl FnMut() -> Result<T, ObjectError>,
    ) -> Result<T, ObjectError> {
        let backoff = ExponentialBuilder::new()
            .with_min_delay(FIRST_PAUSE)
            .with_max_times(RETRIES)
            .with_jitter();
        let result = attempt
            .retry(backoff)
            .when(|error| error.is_transient() && !self.has_given_up.load(Ordering::Relaxed))
            .notify(|error, _| tracing::debug!(%error, "trying again"))
            .call();
        self.has_given_up
            .store(result.as_ref().is_err_and(ObjectError::is_transient), Ordering::Relaxed);
        result
    }

    fn fetch(&self, request: &Request<'_>) -> Result<Vec<u8>, ObjectError> {
        let (head, mut body) = self.send(request, Some(ANSWER_WITHIN))?.into_parts();
        let bytes = body
            .with_config()
            .limit(MAX_ANSWER)
            .read_to_vec()
            .map_err(|cause| self.unanswered(cause))?;
        // S3 sends its status before it does the work, so an error can follow a 200.
        if root_element(&bytes) == Some(b"Error") {
            return Err(self.refused(request, head.status.as_u16(), &head.headers, &bytes));
        }
        Ok(bytes)
    }

    fn send(
        &self,
        request: &Request<'_>,
        deadline: Option<Duration>,
    ) -> Result<Response<Body>, ObjectError> {
        let mut builder =
            http::Request::builder().method(&request.method).uri(request.url(&self.endpoint.url));
        for (name, value) in &request.headers {
            builder = builder.header(*name, value);
        }
        if self.provider == Provider::Azure {
            builder = builder.header("x-ms-version", AZURE_VERSION);
        }
        let (mut head, ()) = builder.body(())?.into_parts();
        (self.endpoint.sign)(&mut head)
            .map_err(|cause| ObjectError::Credentials { provider: self.provider, cause })?;

        self.access.requests.add(request.access.class());
        let sent = match request.body {
            Some(body) => self.run(http::Request::from_parts(head, body), deadline),
            None => self.run(http::Request::from_parts(head, ()), deadline),
        };
        let mut answer = sent.map_err(|cause| self.unanswered(cause))?;
        if header(answer.headers(), "server").is_some_and(|server| server.starts_with("MinIO")) {
            self.is_minio.store(true, Ordering::Relaxed);
        }
        if answer.status().is_success() {
            return Ok(answer);
        }
        let body =
            answer.body_mut().with_config().limit(64 << 10).read_to_vec().unwrap_or_default();
        Err(self.refused(request, answer.status().as_u16(), answer.headers(), &body))
    }

    fn run(
        &self,
        request: http::Request<impl ureq::AsSendBody>,
        deadline: Option<Duration>,
    ) -> Result<Response<Body>, ureq::Error> {
        self.agent.run(self.agent.configure_request(request).timeout_global(deadline).build())
    }

    fn unanswered(&self, cause: ureq::Error) -> ObjectError {
        ObjectError::Unanswered { url: self.endpoint.url.clone(), cause }
    }

    fn refused(
        &self,
        request: &Request<'_>,
        status: u16,
        headers: &HeaderMap,
        body: &[u8],
    ) -> ObjectError {
        let body: ErrorBody = parse_xml(body).unwrap_or_default();
        let code = header(headers, "x-ms-error-code").unwrap_or(&body.code);
        let region = header(headers, "x-amz-bucket-region").or(body.region.as_deref());
        let is_other = |region: &&str| {
            is_region(region) && self.endpoint.region.as_deref().is_some_and(|own| own != *region)
        };
        let other_region =
            region.filter(is_other).filter(|_| matches!(status, 301 | 307 | 400)).map(Into::into);
        ObjectError::Refused(Refusal { status, other_region, ..self.refusal(request.access, code) })
    }

    /// An error with this code, inside an answer that succeeded.
    pub fn refusal(&self, access: Permission, code: &str) -> Refusal {
        let code = code.chars().take_while(char::is_ascii_alphanumeric).take(64).collect();
        Refusal { provider: self.provider, access, status: 200, code, other_region: None }
    }
}

pub(super) fn header<'h>(headers: &'h HeaderMap, name: &str) -> Option<&'h str> {
    headers.get(name)?.to_str().ok()
}

fn parse_xml<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, quick_xml::DeError> {
    quick_xml::de::from_reader(bytes)
}

/// The name of the first element in some XML.
fn root_element(xml: &[u8]) -> Option<&[u8]> {
    let mut tags = memmem::find_iter(xml, b"<").map(|start| &xml[start + 1..]);
    let tag = tags.find(|tag| tag.first().is_some_and(u8::is_ascii_alphabetic))?;
    tag.split(|byte| !byte.is_ascii_alphanumeric()).next()
}
