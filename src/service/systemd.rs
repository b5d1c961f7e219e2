//! What systemd is told. Without a `NOTIFY_SOCKET`, all of this does nothing.

use std::time::Duration;

use sd_notify::NotifyState;

use super::replica::Replica;

/// The `WatchdogSec=` of the units.
const USUAL_WATCHDOG: Duration = Duration::from_secs(30);
/// One query or one folder may take far longer than the process may stay silent.
const STALL_FACTOR: u32 = 30;

pub(super) fn notify(state: &[NotifyState<'_>]) {
    if let Err(error) = sd_notify::notify(state) {
        tracing::debug!(%error, "cannot notify systemd");
    }
}

/// How long work may make no progress before the service counts as wedged.
pub(super) fn stall_limit() -> Duration {
    sd_notify::watchdog_enabled().unwrap_or(USUAL_WATCHDOG).saturating_mul(STALL_FACTOR)
}

pub(super) fn reloading() {
    if let Ok(now) = NotifyState::monotonic_usec_now() {
        notify(&[NotifyState::Reloading, now]);
    }
}

/// Keeps the status line true, and feeds the watchdog for as long as no work is wedged.
pub(super) async fn keep_informed(replica: &Replica) -> std::convert::Infallible {
    let watchdog = sd_notify::watchdog_enabled();
    let pause = Duration::from_secs(1).min(watchdog.unwrap_or(Duration::MAX) / 4);
    let (mut shown, mut was_wedged) = (String::new(), false);
    loop {
        let line = replica.status().line(&replica.config().schedule);
        if line != shown {
            notify(&[NotifyState::Status(&line)]);
            shown = line;
        }
        let wedged = replica.wedged();
        match &wedged {
            Some(what) if !was_wedged => tracing::error!("{what}"),
            None if watchdog.is_some() => notify(&[NotifyState::Watchdog]),
            _ => {}
        }
        was_wedged = wedged.is_some();
        tokio::time::sleep(pause).await;
    }
}
