//! The `[[checkpoints]]` section.

use std::path::Path;
use std::time::Duration;

use serde::Deserialize;

use super::error::Invalid;
use super::flink::{RestEndpoint, addresses, default_min_age, endpoints, validate_job_keys};
use super::value;
use crate::storage::Address;

/// One `[[checkpoints]]` entry: a folder in which Flink's jobs keep their checkpoints.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct CheckpointRoot {
    /// The target's name, if that is not its root.
    pub name: Option<String>,
    /// It holds job folders, at any depth.
    pub root: Address,
    /// The folders whose snapshots may name files below the root. Once validated, the root is one.
    #[serde(default, deserialize_with = "addresses")]
    pub state: Vec<Address>,
    /// How old a file must be to go.
    #[serde(default = "default_min_age", deserialize_with = "value::duration")]
    pub min_age: Duration,
    /// How long the checkpoints of an ended job are retained. `None` is for ever.
    #[serde(default, deserialize_with = "value::optional_duration")]
    pub keep_ended: Option<Duration>,
    /// Jobs that will not run again, by id or by the end of their folder's path.
    #[serde(default, deserialize_with = "value::one_or_many")]
    pub retired: Vec<String>,
    /// Every cluster whose jobs use these folders.
    #[serde(default, deserialize_with = "endpoints")]
    pub rest: Vec<RestEndpoint>,
}

impl CheckpointRoot {
    pub fn target_name(&self) -> String {
        self.name.clone().unwrap_or_else(|| self.root.to_string())
    }

    /// Checks the entry, and makes its relative paths start at `base`.
    fn validate(&mut self, base: &Path) -> Result<(), Invalid> {
        self.root.make_absolute(base);
        validate_job_keys("checkpoints", &mut self.state, &mut self.retired, &mut self.rest, base)?;
        // A job that is restored from the one in the root makes its own folder beside it.
        let real_root = self.root.resolved();
        let name = real_root.path().file_name().and_then(|name| name.to_str()).unwrap_or_default();
        let is_one_job =
            name.len() == uuid::fmt::Simple::LENGTH && uuid::Uuid::try_parse(name).is_ok();
        let is_link = self.root.path().file_name() != real_root.path().file_name();
        let parent = if is_link { &real_root } else { &self.root }.parent().filter(|_| is_one_job);
        for folder in parent.into_iter().chain([self.root.clone()]) {
            if !self.state.contains(&folder) {
                self.state.push(folder);
            }
        }
        Ok(())
    }
}

/// Checks the entries. Doing so again changes nothing.
pub(super) fn validate(entries: &mut [CheckpointRoot], base: &Path) -> Result<(), Invalid> {
    entries.iter_mut().try_for_each(|entry| entry.validate(base))?;
    // Two entries for one job folder could disagree on whether its checkpoints are retained.
    let roots: Vec<_> = entries
        .iter()
        .map(|entry| (entry.root.resolved().full_path(Path::new("")), &entry.root))
        .collect();
    for (position, (path, root)) in roots.iter().enumerate() {
        let mut earlier = roots[..position].iter();
        if let Some((_, other)) =
            earlier.find(|(other, _)| other.starts_with(path) || path.starts_with(other))
        {
            let problem =
                format!("{root} overlaps with the root {other}; give each folder to one entry");
            return Err(Invalid::new("checkpoints.root", problem));
        }
    }
    Ok(())
}
