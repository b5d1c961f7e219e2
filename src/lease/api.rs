//! Requests and replies, as `docs/openapi.json` describes them.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::place::temporary_path;
use super::{Existing, Fate, Manager, Result, Salvage, State};
use crate::catalog::leases::Record;
use crate::config::leases::LeasesConfig;
use crate::retention::{DatasetId, Version};
use crate::time::{Timestamp, millis};

/// One step. Its name is the end of its URL, and its fields are the body.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(crate) enum Request {
    Open {
        holder: String,
        target: PathBuf,
        #[serde(default)]
        overwrite: Existing,
    },
    Resume {
        holder: String,
        target: PathBuf,
    },
    Renew {
        holder: String,
    },
    Checkpoint {
        holder: String,
        file: PathBuf,
        length: Option<u64>,
    },
    Close {
        holder: String,
        file: PathBuf,
        length: Option<u64>,
    },
    Commit {
        holder: String,
        file: PathBuf,
        length: Option<u64>,
        #[serde(default)]
        overwrite: Existing,
    },
    Abort {
        holder: String,
        file: PathBuf,
    },
    Release {
        holder: String,
        file: PathBuf,
    },
    Recover {
        target: PathBuf,
        #[serde(default)]
        discard: Salvage,
    },
    Pin {
        holder: String,
        dataset: DatasetId,
        version: Version,
    },
    Unpin {
        holder: String,
        dataset: DatasetId,
        version: Version,
    },
}

impl Request {
    pub const STEPS: [&str; 11] = [
        "open",
        "resume",
        "renew",
        "checkpoint",
        "close",
        "commit",
        "abort",
        "release",
        "recover",
        "pin",
        "unpin",
    ];

    /// Takes the step. Every reply also tells the limits.
    pub fn run(self, manager: &mut Manager<'_>) -> Result<Value> {
        let mut reply = match self {
            Self::Open { holder, target, overwrite } => {
                json!(manager.open(&holder, &target, overwrite)?)
            }
            Self::Resume { holder, target } => json!(manager.resume(&holder, &target)?),
            Self::Renew { holder } => manager.renew(&holder).map(|()| json!({}))?,
            Self::Checkpoint { holder, file, length } => {
                json!(manager.checkpoint(&holder, &file, length)?)
            }
            Self::Close { holder, file, length } => json!(manager.close(&holder, &file, length)?),
            Self::Commit { holder, file, length, overwrite } => {
                json!(manager.commit(&holder, &file, length, overwrite)?)
            }
            Self::Abort { holder, file } => json!(manager.abort(&holder, &file)?),
            Self::Release { holder, file } => json!(manager.release(&holder, &file)?),
            Self::Recover { target, discard } => json!(manager.recover(&target, discard)?),
            Self::Pin { holder, dataset, version } => {
                manager.pin(&holder, &dataset, version).map(|()| json!({}))?
            }
            Self::Unpin { holder, dataset, version } => {
                manager.unpin(&holder, &dataset, version).map(|()| json!({}))?
            }
        };
        let limits = Limits::of(&manager.config.leases);
        reply["soft_limit_ms"] = limits.soft_limit_ms.into();
        reply["hard_limit_ms"] = limits.hard_limit_ms.into();
        Ok(reply)
    }
}

/// How long a lease lasts without a renewal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    /// After this a rival can take a file.
    pub soft_limit_ms: u64,
    /// After this the lease ends.
    pub hard_limit_ms: u64,
}

impl Limits {
    pub(crate) fn of(config: &LeasesConfig) -> Self {
        let ms = |limit| millis(limit).unsigned_abs();
        Self { soft_limit_ms: ms(config.soft_limit), hard_limit_ms: ms(config.hard_limit) }
    }

    /// The time between renewals, which lets one of them fail.
    pub(super) fn interval(self) -> Duration {
        Duration::from_millis(self.soft_limit_ms / 3)
    }
}

/// A leased file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileStatus {
    /// Where it is published.
    pub target: PathBuf,
    /// The temporary file, which is what the later steps are given.
    pub file: PathBuf,
    /// How far it has come.
    pub state: State,
    /// Whose it is.
    pub holder: Option<String>,
    /// The bytes that are known to be durable.
    pub length: Option<u64>,
    /// When its holder last renewed. Only a listing says.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub renewed_at: Option<Timestamp>,
    /// Why its last recovery failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
}

impl From<Record> for FileStatus {
    fn from(record: Record) -> Self {
        Self {
            file: temporary_path(&record.target, &record.generation),
            target: record.target.into(),
            state: record.state,
            holder: record.holder,
            length: record.length,
            renewed_at: None,
            problem: record.error,
        }
    }
}

/// What became of a file that lost its holder.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Recovery {
    /// How it ended.
    pub fate: Fate,
    /// The path that was leased.
    pub target: PathBuf,
    /// Where its bytes are now: the successor's copy, the target, or the quarantine.
    pub file: Option<PathBuf>,
    /// How many bytes those are.
    pub length: u64,
    /// Why it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
}
