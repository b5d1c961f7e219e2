//! Renewals, stored together: all that arrive during one transaction share the next.

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot, watch};

use crate::catalog::Catalog;
use crate::config::Config;
use crate::lease::{ErrorKind, Manager, Result};

const MAX_WAITING: usize = 65_536;
const MAX_TOGETHER: usize = 1024;

type Renewal = (String, oneshot::Sender<Result<()>>);

pub(super) struct Renewals(mpsc::Sender<Renewal>);

impl Renewals {
    /// Its thread ends when this is dropped.
    pub fn start(config: watch::Receiver<Arc<Config>>) -> Self {
        let (sender, mut waiting) = mpsc::channel::<Renewal>(MAX_WAITING);
        std::thread::spawn(move || {
            let (mut connection, mut batch) = (None, Vec::new());
            while waiting.blocking_recv_many(&mut batch, MAX_TOGETHER) > 0 {
                let config = config.borrow().clone();
                let holders: Vec<_> = batch.iter().map(|(holder, _)| holder.as_str()).collect();
                let answers = match connection.take().map_or_else(|| connect(&config), Ok) {
                    Ok(catalog) => {
                        Manager::serving(connection.insert(catalog), &config).renew_all(&holders)
                    }
                    Err(error) => vec![Err(error); holders.len()],
                };
                for ((_, caller), answer) in batch.drain(..).zip(answers) {
                    // A caller that has hung up is renewed all the same.
                    let _ = caller.send(answer);
                }
            }
        });
        Self(sender)
    }

    pub async fn renew(&self, holder: String) -> Result<()> {
        let busy = || ErrorKind::Unavailable.because("too many renewals are waiting; try again");
        let (caller, answer) = oneshot::channel();
        self.0.try_send((holder, caller)).map_err(|_| busy())?;
        answer.await.map_err(|_| busy())?
    }
}

fn connect(config: &Config) -> Result<Catalog> {
    let mut catalog = Catalog::open(&config.catalog)?;
    catalog.skip_syncs()?;
    Ok(catalog)
}
