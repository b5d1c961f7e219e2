//! Reloads the config on SIGHUP. A new config is either applied in full, or not at all.

use std::convert::Infallible;
use std::sync::Arc;

use sd_notify::NotifyState;
use tokio::signal::unix::Signal;
use tokio::task::{JoinError, spawn_blocking};

use super::replica::Replica;
use super::schedule::describe_work;
use super::status::ProblemSource;
use super::systemd;
use crate::catalog::{self, Catalog};
use crate::config::Config;
use crate::{cluster, sweep};

type LoadError = Box<dyn std::error::Error + Send + Sync>;

/// Reads the config again, with the same flags as at the start.
pub(crate) type ConfigLoader = Arc<dyn Fn() -> Result<Config, LoadError> + Send + Sync>;

#[derive(Debug, thiserror::Error)]
enum ReloadError {
    #[error(transparent)]
    Load(#[from] LoadError),
    #[error("changing {0} needs a restart of the service")]
    NeedsRestart(&'static str),
    #[error(transparent)]
    Sweep(#[from] sweep::Error),
    #[error(transparent)]
    Catalog(#[from] catalog::Error),
    #[error(transparent)]
    Cluster(#[from] cluster::Error),
    #[error(transparent)]
    Panicked(#[from] JoinError),
}

pub(super) async fn on_hangup(
    mut hangups: Signal,
    replica: &Arc<Replica>,
    load_config: ConfigLoader,
) -> Infallible {
    while hangups.recv().await.is_some() {
        systemd::notify_reloading();
        match reload(replica.clone(), load_config.clone()).await {
            Ok(()) => replica.clear_problem(ProblemSource::Reload),
            Err(error) => {
                let message =
                    format!("cannot reload the config, so the old one stays in use: {error}");
                replica.set_problem(ProblemSource::Reload, message);
            }
        }
        systemd::notify(&[NotifyState::Ready]);
    }
    std::future::pending().await
}

async fn reload(replica: Arc<Replica>, load_config: ConfigLoader) -> Result<(), ReloadError> {
    spawn_blocking(move || apply(&replica, load_config()?)).await?
}

fn apply(replica: &Replica, new: Config) -> Result<(), ReloadError> {
    let old = replica.config();
    if let Some(setting) = setting_that_needs_restart(&old, &new) {
        return Err(ReloadError::NeedsRestart(setting));
    }
    require_grace(&new)?;
    if new.catalog != old.catalog {
        Catalog::open(&new.catalog)?;
    }
    // This takes effect at once, so nothing that can fail comes after it.
    if let (Some(election), Some(cluster)) = (&replica.election, &new.cluster) {
        election.reconnect(cluster)?;
    }
    tracing::info!("reloaded the config; now {}", describe_work(replica.kind, &new.schedule));
    replica.config.send_replace(new.into());
    replica.request_refresh();
    Ok(())
}

/// Fails for a config with no grace. Only `sweep --force` accepts one, and the service never forces.
pub(super) fn require_grace(config: &Config) -> Result<(), sweep::Error> {
    if config.retention.lacks_grace() { Err(sweep::Error::NoGrace) } else { Ok(()) }
}

fn setting_that_needs_restart(old: &Config, new: &Config) -> Option<&'static str> {
    if old.catalog.database != new.catalog.database {
        return Some("`catalog.database`");
    }
    if old.http.listen != new.http.listen {
        return Some("`http.listen`");
    }
    match (&old.cluster, &new.cluster) {
        (Some(_), None) | (None, Some(_)) => Some("[cluster]"),
        (Some(old), Some(new)) if old.name != new.name => Some("`cluster.name`"),
        (Some(old), Some(new)) if old.replica != new.replica => Some("`cluster.replica`"),
        (Some(old), Some(new)) if old.lease_ttl != new.lease_ttl => Some("`cluster.lease_ttl`"),
        _ => None,
    }
}
