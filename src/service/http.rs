//! The read-only routes, and the lease API beside them.

use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router, middleware};

use super::replica::Replica;
use super::status::Source;
use super::{leases, metrics, page};

type Shared = State<Arc<Replica>>;

const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(super) fn routes(replica: &Arc<Replica>) -> Router {
    Router::new()
        .route("/", get(front_page))
        .route("/status", get(|State(replica): Shared| async move { Json(replica.status()) }))
        .route("/metrics", get(scrape))
        .route("/healthz", get(|replica| probe(replica, |source| source == Source::Watchdog)))
        // A refused reload leaves the replica working, on the config that it had.
        .route("/readyz", get(|replica| probe(replica, |source| source != Source::Reload)))
        .with_state(replica.clone())
        .merge(leases::routes(replica.config.subscribe()))
        .layer(middleware::map_response(add_headers))
}

async fn front_page(State(replica): Shared) -> Html<String> {
    Html(page::render(&replica.status(), &replica.config().schedule).into_string())
}

async fn scrape(State(replica): Shared) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, OPENMETRICS)], metrics::render(&replica.status(), &replica.counters))
}

async fn probe(State(replica): Shared, counts: fn(Source) -> bool) -> (StatusCode, String) {
    let problems =
        replica.status().live.problems.into_iter().filter(|problem| counts(problem.source));
    match problems.map(|problem| problem.message + "\n").collect::<String>() {
        none if none.is_empty() => (StatusCode::OK, "ok\n".into()),
        why => (StatusCode::SERVICE_UNAVAILABLE, why),
    }
}

async fn add_headers(mut response: Response) -> Response {
    for (name, value) in [
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (
            header::CONTENT_SECURITY_POLICY,
            "default-src 'none'; style-src 'unsafe-inline'; img-src data:",
        ),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
