//! Where a client's requests go: to the service, or straight to the catalog.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};
use ureq::Agent;

use super::renewer::lock;
use super::{Error, ErrorKind, Manager, Request, Result};
use crate::catalog::Catalog;
use crate::config::Config;

/// A renewal that takes longer is tried on the next replica.
const RENEWAL_PATIENCE: Duration = Duration::from_secs(8);
/// Other steps sync or copy a file, which may be large.
const STEP_PATIENCE: Duration = Duration::from_secs(3600);

pub(super) trait Endpoint: Send + Sync {
    fn call(&self, request: &Request) -> Result<Value>;
}

/// Connections to the catalog, as many as are in use at once: a slow step delays no renewal.
pub(crate) struct Pool {
    pub config: Arc<Config>,
    idle: Mutex<Vec<Catalog>>,
}

impl Pool {
    pub fn new(config: Arc<Config>) -> Self {
        Self { config, idle: Mutex::default() }
    }

    pub fn with<T>(&self, work: impl FnOnce(&mut Catalog) -> Result<T>) -> Result<T> {
        let idle = lock(&self.idle).pop();
        let mut catalog = idle.map_or_else(|| Catalog::open(&self.config.catalog), Ok)?;
        let result = work(&mut catalog);
        lock(&self.idle).push(catalog);
        result
    }
}

impl Endpoint for Pool {
    fn call(&self, request: &Request) -> Result<Value> {
        self.with(|catalog| request.clone().run(&mut Manager::new(catalog, &self.config)))
    }
}

/// The replicas of one service.
pub(super) struct Service {
    agent: Agent,
    urls: Vec<String>,
    authorization: String,
    /// The replica that answered last.
    current: AtomicUsize,
}

impl Service {
    pub fn new(urls: &[String], token: &str) -> Result<Self> {
        let is_http = |url: &String| {
            url.parse::<url::Url>().is_ok_and(|url| {
                matches!(url.scheme(), "http" | "https") && url.password().is_none()
            })
        };
        if urls.is_empty() || !urls.iter().all(is_http) {
            return Err(ErrorKind::Invalid.because("name each replica as http://HOST:PORT"));
        }
        if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(ErrorKind::Invalid.because("a token is one word of printable ASCII"));
        }
        let is_secure = urls.iter().any(|url| url.to_lowercase().starts_with("https"));
        let agent = crate::tls::http_client(is_secure)
            .timeout_connect(Some(Duration::from_secs(5)))
            .build()
            .new_agent();
        let authorization = format!("Bearer {token}");
        Ok(Self { agent, urls: urls.into(), authorization, current: AtomicUsize::new(0) })
    }

    fn post(&self, url: &str, request: &Request) -> Result<Value> {
        let invalid = |cause| ErrorKind::Invalid.because(cause);
        let tagged = serde_json::to_value(request).map_err(invalid)?;
        let (step, body) = tagged.as_object().and_then(|map| map.iter().next()).unzip();
        let is_renewal = matches!(request, Request::Renew { .. });
        let away = |cause| ErrorKind::Unavailable.because(format!("cannot reach {url}: {cause}"));
        let mut response = self
            .agent
            .post(format!("{url}/v1/{}", step.map_or("", String::as_str)))
            .config()
            .timeout_global(Some(if is_renewal { RENEWAL_PATIENCE } else { STEP_PATIENCE }))
            .build()
            .header("authorization", &self.authorization)
            .send_json(json!(body))
            .map_err(away)?;
        let (status, body) = (response.status(), response.body_mut().read_to_vec().map_err(away)?);
        let reply = match status.is_success() {
            true => {
                serde_json::from_slice::<serde_json::Map<_, _>>(&body).map(|map| Ok(map.into()))
            }
            false => serde_json::from_slice::<Error>(&body).map(Err),
        };
        reply.unwrap_or_else(|_| {
            // A proxy in front of a replica that is down answers in its own words.
            let kind =
                if status.is_server_error() { ErrorKind::Unavailable } else { ErrorKind::Failed };
            Err(kind.because(format!("{url} answered {status}, and not as lakesweep does")))
        })
    }
}

impl Endpoint for Service {
    fn call(&self, request: &Request) -> Result<Value> {
        let mut index = self.current.load(Ordering::Relaxed);
        let mut left = self.urls.len();
        loop {
            left -= 1;
            match self.post(&self.urls[index], request) {
                Err(error) if error.kind() == ErrorKind::Unavailable && left > 0 => {
                    index = (index + 1) % self.urls.len();
                    self.current.store(index, Ordering::Relaxed);
                }
                // The replica that did not answer may have opened the file for this very holder.
                Err(error) if error.kind() == ErrorKind::Held && left + 1 < self.urls.len() => {
                    return Err(
                        ErrorKind::Unavailable.because(format!("a replica is away, and {error}"))
                    );
                }
                answer => return answer,
            }
        }
    }
}
