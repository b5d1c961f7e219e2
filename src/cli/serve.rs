//! The `serve` command.

use std::process::ExitCode;
use std::sync::Arc;

use clap::builder::BoolishValueParser;

use super::{Failure, Global};
use crate::catalog::RunKind;
use crate::cluster;
use crate::config::Config;
use crate::service::{self, ConfigLoader, Error};

#[derive(Clone, Copy, clap::Args)]
pub(super) struct ServeArgs {
    #[command(flatten)]
    replica: ReplicaArgs,
    /// Plan on the schedule, show the results on the status page and in the metrics, and remove nothing
    #[arg(long, env = "LAKESWEEP_PLAN_ONLY", value_parser = BoolishValueParser::new())]
    plan_only: bool,
}

/// Selects one of the replicas on this host.
#[derive(Clone, Copy, clap::Args)]
pub(super) struct ReplicaArgs {
    /// The replica's port, in place of the one in `http.listen`
    #[arg(long, env = "LAKESWEEP_PORT")]
    pub port: Option<u16>,
}

impl ReplicaArgs {
    /// Reads the config, with `--port` applied.
    pub fn config(self, global: &Global) -> Result<Config, Failure> {
        let mut config = global.config()?;
        if let Some(port) = self.port {
            config.set_port(port);
        }
        Ok(config)
    }
}

pub(super) fn run(global: &Global, args: ServeArgs) -> Result<ExitCode, Failure> {
    let kind = if args.plan_only { RunKind::Plan } else { RunKind::Sweep };
    let config = args.replica.config(global)?;
    let global = global.clone();
    let load_config: ConfigLoader = Arc::new(move || Ok(args.replica.config(&global)?));
    match service::serve(config, kind, load_config) {
        Ok(()) => Ok(ExitCode::SUCCESS),
        Err(Error::Sweep(error)) => Err(error.into()),
        Err(Error::Catalog(error)) => Err(error.into()),
        // These are mistakes in the config. With their exit code, systemd does not restart the service.
        Err(Error::Cluster(
            error @ (cluster::Error::Credentials(_) | cluster::Error::OtherCatalog { .. }),
        )) => Err(Failure::usage(error)),
        Err(error) => Err(Failure::failed(error)),
    }
}
