//! The `[[flink]]` section.

mod glob;
mod rest;

use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Deserializer, de};

pub(super) use self::glob::expand;
pub(crate) use self::glob::{EntryOrigin, GlobMessages};
pub(crate) use self::rest::RestEndpoint;
pub(super) use self::rest::endpoints;
use super::{Invalid, value};
use crate::storage::{Address, Provider};

pub(crate) const DEFAULT_MIN_AGE: Duration = Duration::from_secs(24 * 3600);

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

pub(super) fn default_min_age() -> Duration {
    DEFAULT_MIN_AGE
}

impl Pipeline {
    pub fn target_name(&self) -> String {
        self.name.clone().unwrap_or_else(|| self.output.to_string())
    }

    /// Checks the entry, and makes its relative paths start at `base`.
    pub(super) fn validate(&mut self, base: &Path) -> Result<(), Invalid> {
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

/// Checks the keys that tell which jobs there are, which `[[checkpoints]]` has too.
pub(super) fn validate_job_keys(
    section: &str,
    state: &mut [Address],
    retired: &mut [String],
    rest: &mut [RestEndpoint],
    base: &Path,
) -> Result<(), Invalid> {
    state.iter_mut().for_each(|address| address.make_absolute(base));
    rest.iter_mut().try_for_each(|endpoint| endpoint.validate(base))?;
    for job in retired {
        *job = job.trim().into();
        if job.is_empty() {
            return Err(Invalid::new(
                format!("{section}.retired"),
                "an entry is empty; give a job's id",
            ));
        } else if let Ok(id) = uuid::Uuid::try_parse(job) {
            *job = id.simple().to_string();
        }
    }
    Ok(())
}

pub(super) fn addresses<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Address>, D::Error> {
    value::one_or_many(input)?.iter().map(|text| text.parse().map_err(de::Error::custom)).collect()
}
