//! The routes of `docs/openapi.json`.

use std::sync::{Arc, Mutex};

use axum::extract::{Query, Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use subtle::ConstantTimeEq;
use tokio::sync::{Semaphore, watch};

use super::renewals::Renewals;
use crate::config::Config;
use crate::lease::{self, ErrorKind, Limits, Manager, Pool, Result};
use crate::service::lock;

const MAX_BODY: usize = 16 << 10;
const MAX_LISTED: u64 = 1000;
/// Steps that run at once, each on a connection of its own. Renewals do not wait for these.
const MAX_STEPS: usize = 16;
const OPENAPI: &str = include_str!("../../../docs/openapi.json");

struct Api {
    config: watch::Receiver<Arc<Config>>,
    loaded: Mutex<Option<Arc<Loaded>>>,
    renewals: Renewals,
    steps: Arc<Semaphore>,
}

/// What a reload replaces.
struct Loaded {
    token: Option<String>,
    pool: Pool,
}

/// The routes that every replica serves. `config` changes on a reload.
pub(in crate::service) fn routes(config: watch::Receiver<Arc<Config>>) -> Router {
    let (renewals, steps) = (Renewals::start(config.clone()), Semaphore::new(MAX_STEPS).into());
    let api = Arc::new(Api { config, loaded: Mutex::default(), renewals, steps });
    let steps = lease::Request::STEPS.into_iter().fold(Router::new(), |router, name| {
        router.route(&format!("/v1/{name}"), post(move |api, request| step(api, name, request)))
    });
    steps
        .route("/v1/files", get(list))
        .route("/v1/openapi.json", get(([(header::CONTENT_TYPE, "application/json")], OPENAPI)))
        .with_state(api)
}

impl Api {
    fn admit(&self, headers: &HeaderMap) -> Result<Arc<Loaded>> {
        let loaded = self.load()?;
        let refuse = |why| Err(ErrorKind::Unauthorized.because(why));
        let Some(token) = &loaded.token else {
            return refuse("the lease API is off; set `leases.token` in the service's config");
        };
        let given = headers
            .get(header::AUTHORIZATION)
            .and_then(|value| value.to_str().ok()?.split_once(' '));
        match given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) {
            Some((_, given)) if given.trim().as_bytes().ct_eq(token.as_bytes()).into() => {
                Ok(loaded)
            }
            _ => refuse("send the service's `leases.token` as `Authorization: Bearer TOKEN`"),
        }
    }

    fn load(&self) -> Result<Arc<Loaded>> {
        let (config, mut loaded) = (self.config.borrow().clone(), lock(&self.loaded));
        if let Some(loaded) =
            loaded.as_ref().filter(|loaded| Arc::ptr_eq(&loaded.pool.config, &config))
        {
            return Ok(loaded.clone());
        }
        // The caller has shown no token yet, so it is told no path.
        let token = config.leases.reveal_token().map_err(|_| {
            ErrorKind::Unavailable
                .because("the service cannot read its token; `lakesweep check` says why")
        })?;
        Ok(loaded.insert(Arc::new(Loaded { token, pool: Pool::new(config) })).clone())
    }

    async fn run(
        &self,
        loaded: Arc<Loaded>,
        work: impl FnOnce(&mut Manager<'_>) -> Result<Value> + Send + 'static,
    ) -> Result<Value> {
        let turn = self.steps.clone().acquire_owned().await;
        let work = tokio::task::spawn_blocking(move || {
            let (_turn, pool) = (turn, &loaded.pool);
            pool.with(|catalog| work(&mut Manager::serving(catalog, &pool.config)))
        });
        work.await.unwrap_or_else(|cause| Err(ErrorKind::Failed.because(cause)))
    }
}

async fn step(
    State(api): State<Arc<Api>>,
    name: &str,
    request: Request,
) -> Result<Json<Value>, Response> {
    let loaded = api.admit(request.headers())?;
    let body = axum::body::to_bytes(request.into_body(), MAX_BODY).await.map_err(|_| {
        let error = ErrorKind::Invalid.because(format!("a body may have {MAX_BODY} bytes"));
        (StatusCode::PAYLOAD_TOO_LARGE, Json(error)).into_response()
    })?;
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body);
    let request = serde_json::from_slice::<serde_json::Map<_, _>>(body)
        .and_then(|body| serde_json::from_value(json!({ name: body })))
        .map_err(|cause| ErrorKind::Invalid.because(format!("the body of `{name}`: {cause}")))?;
    Ok(Json(match request {
        lease::Request::Renew { holder } => {
            api.renewals.renew(holder).await?;
            json!(Limits::of(&loaded.pool.config.leases))
        }
        request => api.run(loaded, |manager| request.run(manager)).await?,
    }))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Page {
    holder: Option<String>,
    #[serde(default)]
    after: String,
    limit: Option<std::num::NonZeroU64>,
}

async fn list(State(api): State<Arc<Api>>, request: Request) -> Result<Json<Value>, Response> {
    let loaded = api.admit(request.headers())?;
    let Query(Page { holder, after, limit }) =
        Query::try_from_uri(request.uri()).map_err(|cause| ErrorKind::Invalid.because(cause))?;
    let limit = limit.map_or(MAX_LISTED, |limit| limit.get().min(MAX_LISTED));
    let page = api.run(loaded, move |manager| {
        let files = manager.list(holder.as_deref(), &after, limit)?;
        let next = files.last().filter(|_| files.len() as u64 == limit).map(|last| &last.target);
        Ok(json!({ "files": files, "next": next }))
    });
    Ok(Json(page.await?))
}

#[doc(hidden)]
impl From<lease::Error> for Response {
    fn from(error: lease::Error) -> Self {
        use ErrorKind::*;
        let status = match error.kind() {
            Invalid => StatusCode::BAD_REQUEST,
            Unauthorized => {
                let challenge = [(header::WWW_AUTHENTICATE, "Bearer")];
                return (StatusCode::UNAUTHORIZED, challenge, Json(error)).into_response();
            }
            Forbidden => StatusCode::FORBIDDEN,
            NotFound => StatusCode::NOT_FOUND,
            Held | Exists | Resumable | Conflict => StatusCode::CONFLICT,
            Lost => StatusCode::GONE,
            Limit => StatusCode::TOO_MANY_REQUESTS,
            Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            Failed => StatusCode::INTERNAL_SERVER_ERROR,
        };
        (status, Json(error)).into_response()
    }
}
