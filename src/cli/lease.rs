//! The `lease` command: takes one step of a lease, directly on the catalog.

use std::path::PathBuf;
use std::process::ExitCode;

use bytesize::ByteSize;
use serde_json::json;

use super::{Failure, Global, render};
use crate::catalog::Catalog;
use crate::lease::{self, ErrorKind, FileStatus, Limits, Manager, Recovery};
use crate::report::Plain;
use crate::retention::Version;
use crate::storage::resolve_folder;

#[derive(clap::Args)]
pub(super) struct LeaseArgs {
    #[command(subcommand)]
    step: LeaseCommand,
}

#[derive(clap::Subcommand)]
enum LeaseCommand {
    /// Lease a target, and print the temporary file to write
    Open {
        /// Where the file will be published
        target: PathBuf,
        #[command(flatten)]
        holder: HolderArgs,
        /// Let the commit replace an existing file
        #[arg(long)]
        overwrite: bool,
    },
    /// Renew the lease on all of a holder's files and pins
    Renew(HolderArgs),
    /// Sync a file, and record its length for a successor
    Checkpoint(SyncArgs),
    /// Sync a file, and record that it is complete
    Close(SyncArgs),
    /// Publish a file at its target; it is safe to repeat
    Commit {
        #[command(flatten)]
        sync: SyncArgs,
        /// Replace an existing file
        #[arg(long)]
        overwrite: bool,
    },
    /// Give up a file, and move it to the quarantine
    Abort(HeldFileArgs),
    /// Give up a file, and leave its last checkpoint for a successor
    Release(HeldFileArgs),
    /// Take over what a target's last writer checkpointed, and print the file to append to
    Resume {
        /// The path that the last writer leased
        target: PathBuf,
        #[command(flatten)]
        holder: HolderArgs,
    },
    /// Recover the files of every expired lease or, even if it has not expired, of one target or holder
    Recover {
        /// The path that was leased
        target: Option<PathBuf>,
        /// Quarantine its checkpointed bytes too, instead of keeping them for a successor
        #[arg(long, requires = "target")]
        discard: bool,
        /// End this holder's lease: recover all its files, and release its pins
        #[arg(long, value_name = "NAME", conflicts_with = "target")]
        holder: Option<String>,
    },
    /// Protect a dataset version from sweeps while the lease lasts
    Pin(PinArgs),
    /// Release a pin
    Unpin(PinArgs),
    /// List the leased files, and those that wait for a successor
    List {
        /// List only this holder's files
        #[arg(long, value_name = "NAME")]
        holder: Option<String>,
    },
}

#[derive(clap::Args)]
struct HolderArgs {
    /// A name that no other writer uses
    #[arg(long = "holder", value_name = "NAME", env = "LAKESWEEP_HOLDER")]
    name: String,
}

#[derive(clap::Args)]
struct HeldFileArgs {
    /// The temporary file that `open` or `resume` printed
    #[arg(env = "LAKESWEEP_FILE")]
    file: PathBuf,
    #[command(flatten)]
    holder: HolderArgs,
}

#[derive(clap::Args)]
struct SyncArgs {
    #[command(flatten)]
    held: HeldFileArgs,
    /// How many bytes to record [default: the file's length]
    #[arg(long, value_name = "BYTES")]
    length: Option<u64>,
}

#[derive(clap::Args)]
struct PinArgs {
    /// The dataset's id
    dataset: String,
    /// The version
    #[arg(id = "number", value_name = "VERSION", allow_negative_numbers = true)]
    version: i64,
    #[command(flatten)]
    holder: HolderArgs,
}

pub(super) fn run(global: &Global, LeaseArgs { step }: LeaseArgs) -> Result<ExitCode, Failure> {
    let config = global.config()?;
    let mut catalog = match step {
        LeaseCommand::List { .. } => Catalog::open_read_only(&config.catalog)?,
        _ => Catalog::open(&config.catalog)?,
    };
    let is_initialised = catalog.is_initialised();
    let mut manager = Manager::new(&mut catalog, &config);

    // `open` and `resume` print only the path, so that a script can capture it.
    let print_path =
        |file: FileStatus| global.print(&file, || format!("{}\n", file.file.display()));
    let print_status = |file: FileStatus| global.print(&file, || describe_file(&file));
    let print_recovery = |file: Recovery| global.print(&file, || describe_recovery(&file));
    let print_limits = || global.print(&Limits::of(&config.leases), String::new);
    match step {
        LeaseCommand::Open { target, holder, overwrite } => {
            print_path(manager.open(&holder.name, &resolve_folder(&target), overwrite.into())?)?;
        }
        LeaseCommand::Resume { target, holder } => {
            print_path(manager.resume(&holder.name, &resolve_folder(&target))?)?;
        }
        LeaseCommand::Renew(holder) => {
            manager.renew(&holder.name)?;
            print_limits()?;
        }
        LeaseCommand::Checkpoint(SyncArgs { held, length }) => {
            print_status(manager.checkpoint(&held.holder.name, &held.file, length)?)?;
        }
        LeaseCommand::Close(SyncArgs { held, length }) => {
            print_status(manager.close(&held.holder.name, &held.file, length)?)?;
        }
        LeaseCommand::Commit { sync: SyncArgs { held, length }, overwrite } => {
            print_status(manager.commit(
                &held.holder.name,
                &held.file,
                length,
                overwrite.into(),
            )?)?;
        }
        LeaseCommand::Abort(held) => {
            print_recovery(manager.abort(&held.holder.name, &resolve_folder(&held.file))?)?;
        }
        LeaseCommand::Release(held) => {
            print_recovery(manager.release(&held.holder.name, &held.file)?)?;
        }
        LeaseCommand::Recover { target: Some(target), discard, .. } => {
            print_recovery(manager.recover(&resolve_folder(&target), discard.into())?)?;
        }
        LeaseCommand::Recover { target: None, holder: Some(holder), .. } => {
            return print_recoveries(global, &manager.recover_holder(&holder)?);
        }
        LeaseCommand::Recover { target: None, holder: None, .. } => {
            return print_recoveries(global, &manager.recover_expired()?);
        }
        LeaseCommand::Pin(PinArgs { dataset, version, holder }) => {
            manager.pin(&holder.name, &dataset.into(), Version(version))?;
            print_limits()?;
        }
        LeaseCommand::Unpin(PinArgs { dataset, version, holder }) => {
            manager.unpin(&holder.name, &dataset.into(), Version(version))?;
            print_limits()?;
        }
        LeaseCommand::List { holder } => {
            let files = match is_initialised {
                true => manager.list(holder.as_deref(), "", u64::MAX)?,
                false => Vec::new(),
            };
            global.print(&json!({ "files": files }), || file_table(&files))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Returns the exit code, which is a failure if any of the recoveries failed.
fn print_recoveries(global: &Global, recoveries: &[Recovery]) -> Result<ExitCode, Failure> {
    global.print(&json!({ "recovered": recoveries }), || match recoveries {
        [] => "No file needed recovery.\n".into(),
        _ => recoveries.iter().map(describe_recovery).collect(),
    })?;
    let has_failed = recoveries.iter().any(|recovery| recovery.problem.is_some());
    Ok(if has_failed { Failure::FAILED.into() } else { ExitCode::SUCCESS })
}

fn describe_file(file: &FileStatus) -> String {
    let (target, state) = (file.target.to_string_lossy(), file.state.name().replace('_', " "));
    format!("{}: {state}, {} bytes\n", Plain(&target), file.length.unwrap_or(0))
}

fn describe_recovery(recovery: &Recovery) -> String {
    let target = recovery.target.to_string_lossy();
    format!("{}: {}\n{}", Plain(&target), recovery.fate, recovery_detail(recovery))
}

/// An indented line that says where the file's bytes are, or what went wrong. It may be empty.
pub(super) fn recovery_detail(recovery: &Recovery) -> String {
    let detail = match (&recovery.file, &recovery.problem) {
        (Some(file), _) => format!("{} bytes are at {}", recovery.length, file.display()),
        (None, Some(problem)) => problem.clone(),
        (None, None) => return String::new(),
    };
    format!("  {}\n", Plain(&detail))
}

fn file_table(files: &[FileStatus]) -> String {
    if files.is_empty() {
        return "No file is leased.\n".into();
    }
    let rows = files.iter().map(|file| {
        let state = file.state.name().replace('_', " ");
        [
            file.target.display().to_string(),
            file.problem.as_ref().map_or(state.clone(), |problem| format!("{state}: {problem}")),
            file.holder.clone().unwrap_or("-".into()),
            file.renewed_at.map_or("-".into(), |at| at.to_string()),
            file.length.map_or("-".into(), |length| ByteSize(length).to_string()),
        ]
    });
    render::table(["TARGET", "STATE", "HOLDER", "RENEWED", ">DURABLE"], rows)
}

impl From<lease::Error> for Failure {
    fn from(error: lease::Error) -> Self {
        use ErrorKind::*;
        match error.kind() {
            Invalid | Forbidden => Self::usage(error),
            Held | Exists | Resumable | Conflict | Lost | Limit => Self::refused(error),
            Unauthorized | NotFound | Unavailable | Failed => Self::failed(error),
        }
    }
}
