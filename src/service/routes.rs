//! The read-only HTTP routes, and the lease API beside them.

use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router, middleware};

use super::metrics::{self, MetricsFormat};
use super::replica::Replica;
use super::status::{ProblemSource, ServiceStatus};
use super::{leases, page};
use crate::report::Plain;

pub(super) fn all(replica: &Arc<Replica>) -> Router {
    Router::new()
        .route("/", get(status_page))
        .route("/status", get(status))
        .route("/metrics", get(metrics))
        .route("/healthz", get(liveness))
        .route("/readyz", get(readiness))
        .with_state(replica.clone())
        .merge(leases::routes(replica.config.subscribe(), replica.kind))
        .layer(middleware::map_response(add_security_headers))
}

async fn status_page(State(replica): State<Arc<Replica>>) -> Html<String> {
    Html(page::render(&replica.status()).into_string())
}

async fn status(State(replica): State<Arc<Replica>>) -> Json<ServiceStatus> {
    Json(replica.status())
}

async fn metrics(State(replica): State<Arc<Replica>>, headers: HeaderMap) -> impl IntoResponse {
    let accept = headers.get(header::ACCEPT).and_then(|value| value.to_str().ok());
    let format = MetricsFormat::for_accept_header(accept.unwrap_or_default());
    let text = metrics::render(&replica.status(), &replica.counters, format);
    ([(header::CONTENT_TYPE, format.content_type())], text)
}

async fn liveness(State(replica): State<Arc<Replica>>) -> (StatusCode, String) {
    fail_on_problems(&replica, |source| source == ProblemSource::Watchdog)
}

async fn readiness(State(replica): State<Arc<Replica>>) -> (StatusCode, String) {
    // These problems need an operator, but the replica goes on working.
    fail_on_problems(&replica, |source| {
        !matches!(source, ProblemSource::Reload | ProblemSource::Clock | ProblemSource::Target)
    })
}

/// Answers 200, or 503 with the message of each problem that `is_relevant`.
fn fail_on_problems(
    replica: &Replica,
    is_relevant: fn(ProblemSource) -> bool,
) -> (StatusCode, String) {
    let problems = replica.status().replica.problems;
    let relevant = problems.iter().filter(|problem| is_relevant(problem.source));
    let messages: String =
        relevant.map(|problem| format!("{}\n", Plain(&problem.message))).collect();
    if messages.is_empty() {
        (StatusCode::OK, "ok\n".into())
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, messages)
    }
}

async fn add_security_headers(mut response: Response) -> Response {
    let content_policy = "default-src 'none'; style-src 'unsafe-inline'; img-src data:";
    for (name, value) in [
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CONTENT_SECURITY_POLICY, content_policy),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
