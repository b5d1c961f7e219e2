//! Turns each `[[flink]]` entry whose `output` is a glob into an entry for each folder that it matches.
//!
//! A match is then judged exactly as if it had been written out.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::pipeline::{EntryOrigin, GlobMessages, Pipeline};
use crate::storage::{Address, FolderGlob, GlobMatches};

impl Pipeline {
    /// Whether `output` has wildcards. It may still be the real name of a folder.
    pub fn may_be_glob(&self) -> bool {
        FolderGlob::parse(&self.output).is_some()
    }

    /// Whether a target of this name could be a match of this entry. No store is asked.
    pub fn could_name_match(&self, target: &str) -> bool {
        self.match_names().is_some_and(|is_match| is_match(target))
    }

    /// [`Self::could_name_match`], for many names. `None` if `output` has no wildcard.
    pub fn match_names(&self) -> Option<impl Fn(&str) -> bool> {
        let glob = FolderGlob::parse(&self.output)?;
        Some(move |target: &str| match &self.name {
            Some(name) => target.strip_prefix(name).is_some_and(|rest| rest.starts_with('/')),
            None => target.parse().is_ok_and(|folder| glob.could_match(&folder)),
        })
    }

    /// Whether this is what is left of a glob once its matches have entries.
    pub fn is_expanded_glob(&self) -> bool {
        matches!(self.origin, EntryOrigin::Glob(_))
    }

    fn for_match(&self, glob: &FolderGlob, below_base: &Path) -> Self {
        Self {
            name: self.name.as_ref().map(|name| format!("{name}/{}", below_base.display())),
            output: glob.base.join(below_base),
            origin: EntryOrigin::Match(self.target_name()),
            ..self.clone()
        }
    }
}

/// The entries of a config, with the matches of each glob just before the glob itself.
/// `other_state` has the state folders of the config's other sections.
pub(in crate::config) fn expand<'a>(
    pipelines: &'a [Pipeline],
    other_state: impl Iterator<Item = &'a Address>,
) -> Vec<Pipeline> {
    let entries: Vec<_> =
        pipelines.iter().map(|entry| (entry, FolderGlob::resolve(&entry.output))).collect();
    let written = entries.iter().filter(|(_, glob)| glob.is_none());
    let written: HashSet<_> = written.map(|(entry, _)| entry.output.canonical()).collect();
    let state = pipelines.iter().flat_map(|entry| &entry.state).chain(other_state);
    let state: HashSet<_> = state.map(|folder| folder.canonical()).collect();

    let (mut expanded, mut incomplete) = (Vec::new(), Vec::new());
    for (entry, glob) in &entries {
        let Some(glob) = glob else {
            expanded.push((*entry).clone());
            continue;
        };
        let found = if entry.stopped { GlobMatches::default() } else { glob.matches() };
        if entry.stopped || !found.errors.is_empty() {
            incomplete.push((entry.target_name(), glob));
        }
        let mut matches: Vec<_> =
            found.folders.iter().map(|path| entry.for_match(glob, path)).collect();
        matches.retain(|one| !is_state_folder(&one.output.canonical(), glob, &state));
        let messages = messages(entry, glob, &found, matches.is_empty());
        matches.retain(|one| !written.contains(&one.output.canonical()));
        expanded.extend(matches);
        expanded.push(Pipeline { origin: EntryOrigin::Glob(messages), ..(*entry).clone() });
    }
    for pipeline in &mut expanded {
        pipeline.waits_for_glob = first_overlapping(pipeline, &incomplete);
    }
    expanded
}

/// A state folder that holds the whole glob does not count, or nothing could match.
fn is_state_folder(folder: &Path, glob: &FolderGlob, state: &HashSet<PathBuf>) -> bool {
    let base = glob.base.canonical();
    folder.ancestors().take_while(|above| *above != base).any(|above| state.contains(above))
}

/// A file that two entries cover goes only if both agree. So an entry must wait while a glob could
/// have a match that overlaps with it, and that could not be found.
fn first_overlapping(pipeline: &Pipeline, incomplete: &[(String, &FolderGlob)]) -> Option<String> {
    let could_lack_match = |(name, glob): &&(String, &FolderGlob)| match &pipeline.origin {
        EntryOrigin::Written if glob.could_match(&pipeline.output) => false,
        EntryOrigin::Match(own) if own == name => false,
        _ => glob.could_overlap(&pipeline.output),
    };
    incomplete.iter().find(could_lack_match).map(|(name, _)| name.clone())
}

fn messages(
    entry: &Pipeline,
    glob: &FolderGlob,
    found: &GlobMatches,
    is_empty: bool,
) -> GlobMessages {
    let output = &entry.output;
    let mut errors: Vec<_> = found.errors.iter().map(ToString::to_string).collect();
    if entry.stopped {
        errors.push(format!(
            "{output} is a glob, or a folder that is missing; a glob cannot be `stopped`, because it \
             also matches pipelines that start later, so give each stopped pipeline its own entry"
        ));
    } else if is_empty && errors.is_empty() {
        errors.push(format!("no output folder matches {output}; mount it, or correct `output`"));
    }
    let link = |path: &PathBuf| {
        let link = glob.base.join(path);
        format!(
            "{link} is not a plain folder, and a glob follows no link; to sweep it, give it its own entry"
        )
    };
    GlobMessages { errors, notes: found.links.iter().map(link).collect() }
}
