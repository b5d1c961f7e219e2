//! The command line. Help, man pages and completions all come from here.

use std::path::PathBuf;
use std::str::FromStr;

use clap::{Args, Parser, Subcommand};

use super::{hold, lease, serve, status};
use crate::config::flink::Location;
use crate::report::RunId;

/// Removes what a data lake's writers leave behind, and only on proof
#[derive(Parser)]
#[command(name = "lakesweep", version, max_term_width = 100)]
#[command(
    after_help = "Exit codes: 0 done, 1 something failed, 2 bad usage or config, 3 a guard refused."
)]
pub(super) struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub global: Global,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Global options")]
pub(crate) struct Global {
    /// The config file [default: ./lakesweep.toml, then /etc/lakesweep/lakesweep.toml]
    #[arg(long, short, global = true, value_name = "FILE", env = "LAKESWEEP_CONFIG")]
    pub config: Option<PathBuf>,
    /// A SQLite file or a postgres:// URL, in place of the config's catalog
    #[arg(
        long,
        global = true,
        value_name = "PATH-OR-URL",
        env = "LAKESWEEP_CATALOG",
        hide_env_values = true
    )]
    pub catalog: Option<String>,
    /// Print one JSON document; logs and progress still go to stderr
    #[arg(long, global = true)]
    pub json: bool,
    /// Show more examples and figures, and log more
    #[arg(long, short, global = true)]
    pub verbose: bool,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Create or upgrade the catalog
    Init,
    /// Show what would go and what is held back, and why; write nothing
    Plan(Scope),
    /// Sweep once: expired leases, the catalog, Flink output and old quarantine
    Sweep {
        #[command(flatten)]
        scope: Scope,
        /// Give a SQLite catalog's free space back to the file system
        #[arg(long)]
        compact: bool,
        /// Only there to point to `plan`
        #[arg(long, hide = true)]
        dry_run: bool,
    },
    /// Run as a service, and sweep on the schedule
    Serve(serve::Args),
    /// Show the leader, the next run and anything that is stuck
    Status(status::Args),
    /// List recent runs, or show what one run did
    Runs {
        /// A run's number, or `last`
        run: Option<Which>,
        /// How many runs to list
        #[arg(long, default_value_t = 20)]
        limit: u64,
    },
    /// Say why each version of a dataset, or one file, stays or goes
    Explain {
        /// A dataset's id, or a file's path
        #[arg(value_name = "DATASET-OR-PATH")]
        subject: String,
        #[command(flatten)]
        pipeline: PipelineFlags,
    },
    /// Put a run's files back from the quarantine, never over an existing file
    Undo {
        /// A run's number, or `last` for the newest run that moved any
        run: Which,
        /// The Flink output folder that was swept; no config file is read unless --config names one
        #[arg(long, value_name = "DIR")]
        flink_output: Option<Location>,
        /// Not needed, and accepted so that a sweep's flags can be repeated
        #[arg(long = "flink-state", hide = true, requires = "flink_output")]
        _flink_state: Vec<String>,
    },
    /// Validate the config, and reach every database, root and etcd in it
    Check(PipelineFlags),
    /// Lease files, one step at a time
    Lease(lease::Args),
    /// Run a command that writes a file under a lease, and publish the file if it succeeds
    Hold(hold::Args),
    /// Write man pages and shell completions into a folder
    #[command(hide = true)]
    Generate { folder: PathBuf },
}

#[derive(Args)]
pub(super) struct Scope {
    /// Lift the guards against mass deletion; read the plan first
    #[arg(long)]
    pub force: bool,
    /// Visit every key of the catalog, check that seeking finds the same, and log the retain ranges
    #[arg(long)]
    pub validate: bool,
    #[command(flatten)]
    pub pipeline: PipelineFlags,
}

/// A pipeline without a config file.
#[derive(Args, Default)]
pub(super) struct PipelineFlags {
    /// A Flink sink's output folder; no config file is read unless --config names one
    #[arg(long, value_name = "DIR", requires = "flink_state")]
    pub flink_output: Option<String>,
    /// A folder of that job's checkpoints or savepoints; repeat it for each
    #[arg(long, value_name = "DIR", requires = "flink_output")]
    pub flink_state: Vec<String>,
}

/// A run's number, or none for `last`.
#[derive(Clone, Copy)]
pub(super) struct Which(pub Option<RunId>);

impl FromStr for Which {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.eq_ignore_ascii_case("last") {
            return Ok(Self(None));
        }
        let number = text.parse().map_err(|_| "give a number from `lakesweep runs`, or `last`")?;
        Ok(Self(Some(RunId(number))))
    }
}
