//! The routes of the lease API, which `docs/openapi.json` describes.

use std::num::NonZeroU64;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{Query, Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use strum::VariantNames;
use subtle::ConstantTimeEq;
use tokio::sync::{Semaphore, watch};

use super::renewals::RenewalQueue;
use crate::catalog::RunKind;
use crate::config::Config;
use crate::lease::{self, CatalogPool, ErrorKind, LeaseRequest, Limits, Manager};
use crate::sync::lock;

const MAX_BODY_BYTES: usize = 16 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_FILES_PER_PAGE: u64 = 1000;
/// How many steps run at once, each with its own connection to the catalog. Renewals do not count.
const MAX_CONCURRENT_STEPS: usize = 16;
const OPENAPI: &str = include_str!("../../../docs/openapi.json");

struct LeaseApi {
    kind: RunKind,
    config: watch::Receiver<Arc<Config>>,
    backend: Mutex<Option<Arc<ApiBackend>>>,
    renewals: RenewalQueue,
    step_permits: Arc<Semaphore>,
}

/// What the API derives from the config. The first request after a reload makes a new one.
struct ApiBackend {
    /// `None` if the API is off.
    token: Option<String>,
    pool: CatalogPool,
}

/// The routes, which every replica serves whether or not it leads.
pub(in crate::service) fn routes(config: watch::Receiver<Arc<Config>>, kind: RunKind) -> Router {
    let api = Arc::new(LeaseApi {
        kind,
        renewals: RenewalQueue::start(config.clone()),
        config,
        backend: Mutex::default(),
        step_permits: Semaphore::new(MAX_CONCURRENT_STEPS).into(),
    });
    let mut router = Router::new()
        .route("/v1/files", get(list_files))
        .route("/v1/openapi.json", get(([(header::CONTENT_TYPE, "application/json")], OPENAPI)));
    for name in LeaseRequest::VARIANTS {
        let handler = move |api, request| run_step(api, name, request);
        router = router.route(&format!("/v1/{name}"), post(handler));
    }
    router.with_state(api)
}

impl LeaseApi {
    /// Returns the backend if the request has the right token.
    fn authorize(&self, headers: &HeaderMap) -> lease::Result<Arc<ApiBackend>> {
        // Steps move and delete files. This error makes a client try its next replica.
        if self.kind == RunKind::Plan {
            let message = "this replica runs with --plan-only, so it serves no leases; use another";
            return Err(ErrorKind::Unavailable.because(message));
        }
        let backend = self.backend()?;
        let Some(expected) = &backend.token else {
            let message = "the lease API is off; set `leases.token` in the service's config";
            return Err(ErrorKind::Unauthorized.because(message));
        };
        let is_expected = |given: &str| given.as_bytes().ct_eq(expected.as_bytes()).into();
        if !bearer_token(headers).is_some_and(is_expected) {
            let message = "send the service's `leases.token` as `Authorization: Bearer TOKEN`";
            return Err(ErrorKind::Unauthorized.because(message));
        }
        Ok(backend)
    }

    /// The backend for the current config.
    fn backend(&self) -> lease::Result<Arc<ApiBackend>> {
        let config = self.config.borrow().clone();
        let mut cached = lock(&self.backend);
        if let Some(backend) = &*cached
            && Arc::ptr_eq(&backend.pool.config, &config)
        {
            return Ok(backend.clone());
        }
        // The cause names a path, which a caller that is not yet authorized must not learn.
        let token = config.leases.reveal_token().map_err(|_| {
            ErrorKind::Unavailable
                .because("the service cannot read its token; `lakesweep check` says why")
        })?;
        Ok(cached.insert(Arc::new(ApiBackend { token, pool: CatalogPool::new(config) })).clone())
    }

    /// Runs `work` on a thread that may block.
    async fn with_manager(
        &self,
        backend: Arc<ApiBackend>,
        work: impl FnOnce(&mut Manager<'_>) -> lease::Result<Value> + Send + 'static,
    ) -> lease::Result<Value> {
        let permit = self.step_permits.clone().acquire_owned().await;
        let task = tokio::task::spawn_blocking(move || {
            // The thread keeps the permit, because it goes on even if the caller hangs up.
            let _permit = permit;
            let pool = &backend.pool;
            pool.with_connection(|catalog| work(&mut Manager::serving(catalog, &pool.config)))
        });
        task.await.unwrap_or_else(|panic| Err(ErrorKind::Failed.because(panic)))
    }
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}

async fn run_step(
    State(api): State<Arc<LeaseApi>>,
    name: &str,
    request: Request,
) -> Result<Json<Value>, ApiError> {
    let backend = api.authorize(request.headers())?;
    let body = read_body(request.into_body()).await?;
    let request = LeaseRequest::from_body(name, &body)
        .map_err(|cause| ErrorKind::Invalid.because(format!("the body of `{name}`: {cause}")))?;
    let reply = match request {
        LeaseRequest::Renew { holder } => {
            api.renewals.renew(holder).await?;
            json!(Limits::of(&backend.pool.config.leases))
        }
        request => api.with_manager(backend, |manager| request.run(manager)).await?,
    };
    Ok(Json(reply))
}

async fn read_body(body: Body) -> Result<Bytes, ApiError> {
    let invalid = |status, message| ApiError { status, error: ErrorKind::Invalid.because(message) };
    match tokio::time::timeout(BODY_TIMEOUT, axum::body::to_bytes(body, MAX_BODY_BYTES)).await {
        Ok(Ok(bytes)) => Ok(bytes),
        Ok(Err(_)) => Err(invalid(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("a body may have {MAX_BODY_BYTES} bytes"),
        )),
        Err(_) => Err(invalid(
            StatusCode::REQUEST_TIMEOUT,
            format!("the body must arrive within {} s", BODY_TIMEOUT.as_secs()),
        )),
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ListFilesQuery {
    holder: Option<String>,
    #[serde(default)]
    after: String,
    limit: Option<NonZeroU64>,
}

async fn list_files(
    State(api): State<Arc<LeaseApi>>,
    request: Request,
) -> Result<Json<Value>, ApiError> {
    let backend = api.authorize(request.headers())?;
    let Query(ListFilesQuery { holder, after, limit }) =
        Query::try_from_uri(request.uri()).map_err(|cause| ErrorKind::Invalid.because(cause))?;
    let limit = limit.map_or(MAX_FILES_PER_PAGE, |limit| limit.get().min(MAX_FILES_PER_PAGE));
    let page = api.with_manager(backend, move |manager| {
        let files = manager.list(holder.as_deref(), &after, limit)?;
        let is_full = files.len() as u64 == limit;
        let next = files.last().filter(|_| is_full).map(|last| &last.target);
        Ok(json!({ "files": files, "next": next }))
    });
    Ok(Json(page.await?))
}

/// An error, and the HTTP status to send it with.
struct ApiError {
    status: StatusCode,
    error: lease::Error,
}

impl From<lease::Error> for ApiError {
    fn from(error: lease::Error) -> Self {
        use ErrorKind::*;
        let status = match error.kind() {
            Invalid => StatusCode::BAD_REQUEST,
            Unauthorized => StatusCode::UNAUTHORIZED,
            Forbidden => StatusCode::FORBIDDEN,
            NotFound => StatusCode::NOT_FOUND,
            Held | Exists | Resumable | Conflict => StatusCode::CONFLICT,
            Lost => StatusCode::GONE,
            Limit => StatusCode::TOO_MANY_REQUESTS,
            Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            Failed => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self { status, error }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let needs_token = self.status == StatusCode::UNAUTHORIZED;
        let challenge = needs_token.then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        (self.status, challenge, Json(self.error)).into_response()
    }
}
