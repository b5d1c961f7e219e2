//! The lease API under `/v1/`, and the leader's monitor.

use std::sync::Arc;

use tokio::sync::watch;

use crate::catalog::Epoch;
use crate::config::Config;

/// The routes that every replica serves. `config` changes on a reload.
pub(super) fn routes(_config: watch::Receiver<Arc<Config>>) -> axum::Router {
    axum::Router::new()
}

/// Recovers expired leases until `stop` says so or `epoch` is superseded. It blocks, and asks `stop`
/// at least every 100 ms.
pub(super) fn monitor(
    _config: watch::Receiver<Arc<Config>>,
    _epoch: Option<Epoch>,
    _stop: &(dyn Fn() -> bool + Sync),
) {
}
