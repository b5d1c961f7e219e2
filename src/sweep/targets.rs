//! The kinds of garbage, and the targets that `--only` selects among them.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use super::names::{NoSuchTarget, is_path_of, matching_names};
use crate::catalog::TargetHistory;
use crate::config::Config;
use crate::config::flink::{EntryOrigin, Pipeline};
use crate::report::PassKind;
use crate::run::Target;
use crate::{flink, lease, rows};

type Targets<'a> = Vec<Box<dyn Target + 'a>>;

/// Every kind of garbage, in the order of a run. Each gives its targets in a config.
const KINDS: &[fn(&Config) -> Targets<'_>] = &[
    // Leases come first, so that one that has expired no longer pins a version.
    lease::targets,
    rows::targets,
    flink::targets,
];

/// The targets of a config that a command is for. The others still protect what they protect.
///
/// Each `output` glob is expanded when the selection is made, so make a new one for each run.
pub struct Selection<'a> {
    pub(super) config: Cow<'a, Config>,
    /// `None` selects them all.
    pub(super) names: Option<BTreeSet<String>>,
    /// Whether the targets were asked for by name, as with `--only`.
    pub(super) is_only: bool,
}

impl<'a> Selection<'a> {
    /// Every target.
    pub fn all(config: &'a Config) -> Self {
        Self { config: config.with_globs_expanded(), names: None, is_only: false }
    }

    /// The targets that any of these names or globs matches or, if there are none, every target.
    pub fn only(config: &'a Config, patterns: &[String]) -> Result<Self, NoSuchTarget> {
        Self::enough_for(config, patterns).narrow(patterns)
    }

    /// The targets with exactly these names. For a match that has gone, its glob is selected, so
    /// that the history shows it to have gone.
    pub(crate) fn named(config: &'a Config, names: Vec<String>) -> Self {
        let all = Self::enough_for(config, &names);
        let (known, mut selected) = (BTreeSet::from_iter(all.names()), BTreeSet::from_iter(names));
        let gone = &selected - &known;
        let globs =
            config.flink.iter().filter(|glob| gone.iter().any(|name| glob.could_name_match(name)));
        selected.extend(globs.map(Pipeline::target_name));
        let exact = Vec::from_iter(selected.iter().cloned());
        Self { is_only: true, ..all.select(selected, &exact) }
    }

    /// The target that flags describe or, if its folder is a glob, each match.
    pub(crate) fn described(config: &'a Config, name: &str) -> Self {
        Self::all(config).select([name.into()].into(), &[name.into()])
    }

    /// Those of these targets that any of the names or globs matches or, if there are none, all.
    pub(crate) fn narrow(self, patterns: &[String]) -> Result<Self, NoSuchTarget> {
        if patterns.is_empty() {
            return Ok(self);
        }
        let names = matching_names(&self.names(), patterns)
            .map_err(|error| error.with_glob_error(self.first_glob_error()))?;
        Ok(Self { is_only: true, ..self.select(names, patterns) })
    }

    /// Every target, or at least those that `patterns` could mean. A sweep of some table need not
    /// wait for an object store to list a glob.
    fn enough_for(config: &'a Config, patterns: &[String]) -> Self {
        let mut others = targets_of(config).map(|target| target.info()).collect::<Vec<_>>();
        others.retain(|info| info.kind != PassKind::Flink);
        let is_other = |pattern: &String| others.iter().any(|info| info.name == *pattern);
        match !patterns.is_empty() && patterns.iter().all(is_other) {
            true => Self { config: Cow::Borrowed(config), names: None, is_only: false },
            false => Self::all(config),
        }
    }

    /// Selects `names`. A glob entry whose name is in `exact` brings its matches along. The entry
    /// itself is selected only with all of them, since the schedule takes its sweep for theirs.
    fn select(self, mut names: BTreeSet<String>, exact: &[String]) -> Self {
        let mut matches = BTreeMap::<_, Vec<_>>::new();
        for pipeline in &self.config.flink {
            if let EntryOrigin::Match(glob) = &pipeline.origin {
                matches.entry(glob).or_default().push(pipeline.target_name());
            }
        }
        for (glob, matches) in matches {
            if exact.iter().any(|pattern| pattern == glob || is_path_of(pattern, glob)) {
                names.extend(matches);
            } else if matches.iter().all(|name| names.contains(name)) {
                names.insert(glob.clone());
            } else {
                names.remove(glob);
            }
        }
        Self { names: Some(names), ..self }
    }

    fn first_glob_error(&self) -> Option<String> {
        self.config.flink.iter().find_map(|pipeline| match &pipeline.origin {
            EntryOrigin::Glob(messages) => messages.errors.first().cloned(),
            _ => None,
        })
    }

    /// The names of the selected targets, in the order in which they are swept.
    pub fn names(&self) -> Vec<String> {
        self.targets().iter().map(|target| target.info().name).collect()
    }

    /// Makes the targets anew. They may remember what they read, so they serve for one run.
    pub(super) fn targets(&self) -> Targets<'_> {
        let is_selected = |name: &String| self.names.as_ref().is_none_or(|all| all.contains(name));
        targets_of(&self.config)
            .filter(|target| is_selected(&target.info().name))
            .inspect(|target| target.select())
            .collect()
    }
}

fn targets_of(config: &Config) -> impl Iterator<Item = Box<dyn Target + '_>> {
    KINDS.iter().flat_map(|targets_in| targets_in(config))
}

/// The targets that a service keeps a schedule for: those that the config names, and the matches
/// that each glob had at its last sweep. No store is asked, so one that hangs cannot stall the status.
pub(crate) fn scheduled_names(config: &Config, history: &TargetHistory) -> Vec<String> {
    let mut names: Vec<_> = targets_of(config).map(|target| target.info().name).collect();
    let mut matches = BTreeSet::new();
    for entry in &config.flink {
        let Some(is_match) = entry.match_names() else { continue };
        let Some(last) = history.last_sweep(&entry.target_name()) else { continue };
        matches.extend(history.swept_since(last.run).filter(|name| is_match(name)));
    }
    matches.retain(|name| !names.contains(name));
    names.extend(matches.into_iter().cloned());
    names
}
