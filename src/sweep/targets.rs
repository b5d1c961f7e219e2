//! The kinds of garbage, and the targets that `--only` selects among them.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;

use globset::Glob;

use crate::catalog::TargetHistory;
use crate::config::Config;
use crate::config::flink::{EntryOrigin, Pipeline};
use crate::report::PassKind;
use crate::report::first_few;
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

/// How many targets an error lists.
const MAX_LISTED: usize = 20;

/// A name or glob that selects no target.
#[derive(Debug, thiserror::Error)]
pub struct NoSuchTarget {
    pattern: String,
    known: Vec<String>,
    /// Why a glob's matches may be missing from `known`.
    glob_error: Option<String>,
}

impl fmt::Display for NoSuchTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let known = first_few(&self.known, MAX_LISTED);
        write!(f, "no target matches {:?}", self.pattern)?;
        if let Some(nearest) = nearest_name(&self.known, &self.pattern) {
            write!(f, "; the nearest name is {nearest:?}")?;
        }
        write!(f, "; the targets are {known}")?;
        self.glob_error.iter().try_for_each(|error| write!(f, "; {error}"))
    }
}

/// The name of which `pattern` may be a misspelling, as a whole or after one of its slashes.
fn nearest_name<'a>(known: &'a [String], pattern: &str) -> Option<&'a String> {
    let pattern = pattern.to_lowercase();
    let distance = |text: &str| strsim::osa_distance(&pattern, &text.to_lowercase());
    let ranked = known.iter().map(|name| {
        let ends = name.match_indices('/').map(|(slash, _)| distance(&name[slash + 1..]));
        let whole = distance(name);
        (ends.fold(whole, usize::min), whole, name)
    });
    let (edits, _, name) = ranked.min()?;
    (edits <= pattern.chars().count().div_ceil(3)).then_some(name)
}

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
            .map_err(|error| NoSuchTarget { glob_error: self.first_glob_error(), ..error })?;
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

/// The names that any of `patterns` matches. Every pattern must match one.
pub(crate) fn matching_names(
    known: &[String],
    patterns: &[String],
) -> Result<BTreeSet<String>, NoSuchTarget> {
    let mut selected = BTreeSet::new();
    for pattern in patterns {
        let matched = matches(known, pattern);
        if matched.is_empty() {
            return Err(NoSuchTarget {
                pattern: pattern.clone(),
                known: known.to_vec(),
                glob_error: None,
            });
        }
        selected.extend(matched.into_iter().cloned());
    }
    Ok(selected)
}

fn matches<'a>(known: &'a [String], pattern: &str) -> Vec<&'a String> {
    // An exact name selects nothing else, even if it could be read as a glob.
    if let Some(exact) = known.iter().find(|name| *name == pattern) {
        return vec![exact];
    }
    let glob = Glob::new(pattern).ok().map(|glob| glob.compile_matcher());
    let is_match = |name: &&String| {
        glob.as_ref().is_some_and(|glob| glob.is_match(name)) || is_path_of(pattern, name)
    };
    known.iter().filter(is_match).collect()
}

/// A target that is named after its folder can also be given as a relative path.
fn is_path_of(pattern: &str, name: &str) -> bool {
    std::path::absolute(pattern).is_ok_and(|folder| folder == Path::new(name))
}
