//! Matches the names and globs of `--only` against the names of targets.

use std::collections::BTreeSet;
use std::fmt;
use std::path::Path;

use globset::Glob;

use crate::report::first_few;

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

impl NoSuchTarget {
    pub(super) fn with_glob_error(self, glob_error: Option<String>) -> Self {
        Self { glob_error, ..self }
    }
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
pub(super) fn is_path_of(pattern: &str, name: &str) -> bool {
    std::path::absolute(pattern).is_ok_and(|folder| folder == Path::new(name))
}
