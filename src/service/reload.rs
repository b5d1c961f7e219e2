//! SIGHUP. A new config is taken whole or not at all.

use std::sync::Arc;

use sd_notify::NotifyState;
use tokio::signal::unix::Signal;
use tokio::task::spawn_blocking;

use super::replica::Replica;
use super::status::Source;
use super::{Load, systemd};
use crate::catalog::Catalog;
use crate::config::Config;
use crate::sweep;

pub(super) async fn on(
    mut hangups: Signal,
    replica: &Arc<Replica>,
    load: Load,
) -> std::convert::Infallible {
    while hangups.recv().await.is_some() {
        systemd::reloading();
        let (shared, load) = (replica.clone(), load.clone());
        let reloaded = spawn_blocking(move || reload(&shared, load()?)).await;
        let refusal = reloaded.unwrap_or_else(|panic| Err(panic.to_string())).err();
        let problem = refusal.map(|why| format!("the old config stays in use: {why}"));
        replica.report(Source::Reload, problem);
        systemd::notify(&[NotifyState::Ready]);
    }
    std::future::pending().await
}

/// The service never forces a sweep, so it could never run on such a config.
pub(super) fn require_grace(config: &Config) -> Result<(), sweep::Error> {
    if config.retention.lacks_grace() { Err(sweep::Error::NoGrace) } else { Ok(()) }
}

fn reload(replica: &Replica, new: Config) -> Result<(), String> {
    let old = replica.config();
    if let Some(setting) = needs_a_restart(&old, &new) {
        return Err(format!("a change of {setting} takes a restart"));
    }
    require_grace(&new).map_err(|error| error.to_string())?;
    if new.catalog != old.catalog {
        Catalog::open(&new.catalog).map_err(|error| error.to_string())?;
    }
    if let (Some(election), Some(cluster)) = (&replica.election, &new.cluster) {
        election.reconnect(cluster).map_err(|error| error.to_string())?;
    }
    tracing::info!("reloaded the config; sweeping {}", new.schedule);
    replica.config.send_replace(new.into());
    replica.look_again();
    Ok(())
}

fn needs_a_restart(old: &Config, new: &Config) -> Option<&'static str> {
    let (before, after) = (old.cluster.as_ref(), new.cluster.as_ref());
    [
        ("`catalog.database`", old.catalog.database != new.catalog.database),
        ("`http.listen`", old.http.listen != new.http.listen),
        ("[cluster]", before.is_some() != after.is_some()),
        ("`cluster.name`", before.map(|c| &c.name) != after.map(|c| &c.name)),
        ("`cluster.replica`", before.map(|c| &c.replica) != after.map(|c| &c.replica)),
        ("`cluster.lease_ttl`", before.map(|c| c.lease_ttl) != after.map(|c| c.lease_ttl)),
    ]
    .into_iter()
    .find_map(|(setting, differs)| differs.then_some(setting))
}
