//! One `[[flink]]` entry.

use std::path::Path;
use std::time::Duration;

use serde::Deserialize;

use super::job_keys::{addresses, default_min_age, validate_job_keys};
use super::rest::{RestEndpoint, endpoints};
use crate::config::error::Invalid;
use crate::config::value;
use crate::storage::{Address, Provider};

/// One `[[flink]]` entry: a sink's output, and the state of the jobs that write it.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Pipeline {
    /// The target's name, if that is not its output folder.
    pub name: Option<String>,
    /// The sink's base folder, or a glob that matches several.
    pub output: Address,
    /// Every folder that holds checkpoints or savepoints of those jobs.
    #[serde(deserialize_with = "addresses")]
    pub state: Vec<Address>,
    /// How much older than the last snapshot of each live job an orphan is.
    #[serde(default = "default_min_age", deserialize_with = "value::duration")]
    pub min_age: Duration,
    /// Whether the pipeline will not run again, so that age counts from now.
    #[serde(default)]
    pub stopped: bool,
    /// Jobs that will not run again, by id or by the end of their folder's path.
    #[serde(default, deserialize_with = "value::one_or_many")]
    pub retired: Vec<String>,
    /// Every cluster whose jobs use these folders.
    #[serde(default, deserialize_with = "endpoints")]
    pub rest: Vec<RestEndpoint>,
    #[serde(skip)]
    pub origin: EntryOrigin,
    /// The name of a glob that could not be fully expanded, and that may cover the same files.
    #[serde(skip)]
    pub waits_for_glob: Option<String>,
}

/// Where an entry comes from.
#[derive(Clone, Debug, Default)]
pub(crate) enum EntryOrigin {
    /// The config or the flags name its folder.
    #[default]
    Written,
    /// The glob of the entry with this name matches its folder.
    Match(String),
    /// It is a glob that has been expanded. It has no files of its own, but its `state` still
    /// protects checkpoints.
    Glob(GlobMessages),
}

/// What a run should say about the expansion of one glob.
#[derive(Clone, Debug, Default)]
pub(crate) struct GlobMessages {
    pub errors: Vec<String>,
    pub notes: Vec<String>,
}

impl Pipeline {
    pub fn target_name(&self) -> String {
        self.name.clone().unwrap_or_else(|| self.output.to_string())
    }

    /// Checks the entry, and makes its relative paths start at `base`.
    pub(in crate::config) fn validate(&mut self, base: &Path) -> Result<(), Invalid> {
        if self.state.is_empty() && !self.stopped {
            let problem = "name the folders of the job's checkpoints and savepoints; only a \
                           pipeline with `stopped = true` can have none";
            return Err(Invalid::new("flink.state", problem));
        }
        if matches!(self.output.provider(), Some(Provider::Gcs | Provider::Azure)) {
            let problem = "output on GCS or Azure is not supported, because lakesweep cannot read what \
                           Flink's sinks keep there; state and checkpoint folders can be there";
            return Err(Invalid::new("flink.output", problem));
        }
        self.output.make_absolute(base);
        validate_job_keys("flink", &mut self.state, &mut self.retired, &mut self.rest, base)
    }
}
