//! The command line. Help, man pages and completions all come from here.

use std::path::PathBuf;

use clap::builder::Resettable;
use clap::{Args, Parser, Subcommand};

pub(super) use super::target_flags::TargetFlags;
use super::which_run::WhichRun;
use super::{Global, archive, hold, lease, serve};
use crate::time::Timestamp;

/// A garbage collector for Flink's files and for database tables. It removes only what it can prove that nothing needs
#[derive(Parser)]
#[command(name = "lakesweep", version, max_term_width = 100)]
#[command(after_help = "Start with `lakesweep plan`, which changes nothing.\n\n\
        Exit codes: 0 success, 1 something failed, 2 wrong command line or config, 3 part of the work was refused.")]
pub(super) struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub global: Global,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Create or upgrade lakesweep's own tables in the database
    Init {
        /// Create the tables even though PostgreSQL publishes them to subscribers
        #[arg(long)]
        force: bool,
    },
    /// Show what a sweep would remove and keep, and why; nothing is changed
    Plan {
        #[command(flatten)]
        args: SweepArgs,
        /// Print the table and key of every row of your own tables that would be deleted; the report then goes to stderr
        #[arg(long)]
        list: bool,
    },
    /// Draft a config entry for one of your own tables, with the indexes that it needs
    Suggest(super::suggest::SuggestArgs),
    /// Find the folders that Flink jobs write to, from their checkpoints, and print a config for them
    Discover(super::discover::DiscoverArgs),
    /// Remove the garbage of every target once; `undo` can bring it back
    Sweep {
        #[command(flatten)]
        args: SweepArgs,
        /// Give a SQLite catalog's free space back to the file system
        #[arg(long)]
        compact: bool,
        /// Accepted only to answer that `plan` is the dry run
        #[arg(long, hide = true)]
        dry_run: bool,
    },
    /// Run as a service, and sweep on the schedule
    Serve(serve::ServeArgs),
    /// Show the state of the service and of each target, and what needs attention
    Status(serve::ReplicaArgs),
    /// List recent runs, or show what one run did
    Runs {
        /// A run's number, or `last`
        run: Option<WhichRun>,
        /// How many runs to list
        #[arg(long, default_value_t = 20)]
        limit: u64,
    },
    /// Say why a file, a row or each version of a dataset is kept or removed
    Explain {
        /// A dataset's id, or a file's path
        #[arg(value_name = "DATASET-OR-PATH")]
        subject: String,
        #[command(flatten)]
        targets: TargetFlags,
    },
    /// Bring back the files and rows that a run removed; nothing is overwritten
    Undo(UndoArgs),
    /// Show or export the deleted rows that `undo` can bring back
    Archive(archive::ArchiveArgs),
    /// Validate the config, and test every database, folder and etcd server in it
    Check(TargetFlags),
    /// Protect a file from sweeps while a script writes it, one step at a time
    Lease(lease::LeaseArgs),
    /// Run a command that writes a file under a lease, and publish the file if it succeeds
    Hold(hold::HoldArgs),
    /// Write man pages and shell completions into a folder
    #[command(hide = true)]
    Generate { folder: PathBuf },
}

#[derive(Args)]
pub(super) struct SweepArgs {
    /// Override one target's guard against mass deletion; read the plan first
    #[arg(long)]
    pub force: bool,
    /// Read every key, check that the usual faster search finds the same rows, and log the versions that each dataset retains
    #[arg(long)]
    pub validate: bool,
    #[command(flatten)]
    pub targets: TargetFlags,
}

#[derive(Args)]
// A sweep's flags can be repeated for `undo`, which needs only the folder.
#[command(mut_arg("flink_output", |output| output.requires(Resettable::Reset)))]
pub(super) struct UndoArgs {
    /// A run's number, or `last` for the newest run that still has something to restore
    pub run: WhichRun,
    /// When that run began, as the sweep printed it; needed only if several runs have the same number
    #[arg(long, value_name = "TIME")]
    pub started: Option<Timestamp>,
    #[command(flatten)]
    pub targets: TargetFlags,
}
