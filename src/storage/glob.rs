//! Addresses with wildcards, such as `s3://lake/*/events`, and the folders that they match.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

use globset::{Glob, GlobMatcher};
use rayon::prelude::*;

use super::address::Address;
use super::listing::{EntryKind, if_present, is_skipped_folder};
use super::local::Links;
use super::root::{Root, StorageError};

/// A run keeps every match open, and a shell usually allows a process 1,024 open files.
const MAX_MATCHES: usize = 500;

/// An address of which some names have `*`, `?`, `[…]` or `{…}`. A wildcard never crosses a `/`.
#[derive(Clone, Debug)]
pub(crate) struct FolderGlob {
    /// The folder above the first wildcard.
    pub base: Address,
    /// One for each level below `base`. The first has a wildcard.
    levels: Vec<NamePattern>,
}

#[derive(Clone, Debug)]
struct NamePattern {
    text: OsString,
    /// `None` for a plain name.
    matcher: Option<GlobMatcher>,
}

/// What a glob matches now.
#[derive(Default)]
pub(crate) struct GlobMatches {
    /// Their paths below the glob's base, in order.
    pub folders: Vec<PathBuf>,
    /// The links that would have matched. They are not followed, since they could lead anywhere.
    pub links: Vec<PathBuf>,
    /// If there are any, `folders` may be incomplete.
    pub errors: Vec<GlobError>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum GlobError {
    #[error("cannot list {0} to find the folders that match: {1}")]
    Unlisted(Address, #[source] StorageError),
    #[error("the glob matches more than {MAX_MATCHES} folders; write a narrower one")]
    TooMany,
    #[error("a glob cannot have `{0}` as a folder; write `*` or a name for each level")]
    Unsupported(String),
}

impl NamePattern {
    fn new(text: &OsStr) -> Self {
        let wild = text.to_str().filter(|text| text.contains(['*', '?', '[', '{']));
        let matcher = wild.and_then(|text| Some(Glob::new(text).ok()?.compile_matcher()));
        Self { text: text.into(), matcher }
    }

    /// As in a shell, a wildcard does not match a hidden name. Nothing matches a quarantine.
    fn matches(&self, name: &OsStr) -> bool {
        let is_hidden = name.as_encoded_bytes().starts_with(b".");
        let fits = |matcher: &GlobMatcher| !is_hidden && matcher.is_match(name);
        !is_skipped_folder(name) && (name == self.text || self.matcher.as_ref().is_some_and(fits))
    }
}

impl FolderGlob {
    /// The glob that an address could be, going by its text alone.
    pub fn parse(address: &Address) -> Option<Self> {
        let mut levels: Vec<_> = address.path().iter().map(NamePattern::new).collect();
        levels.drain(..levels.iter().position(|level| level.matcher.is_some())?);
        let base = levels.iter().try_fold(address.clone(), |folder, _| folder.parent())?;
        Some(Self { base, levels })
    }

    /// The glob that an address is. A folder that really has a name such as `events[eu]` is meant
    /// by that name, so this looks in the store.
    pub fn resolve(address: &Address) -> Option<Self> {
        let Self { mut base, mut levels } = Self::parse(address)?;
        loop {
            let NamePattern { text, matcher } = levels.first()?;
            let literal = base.join(text.as_ref());
            if matcher.is_some() && Root::open(&literal, Links::Ignore).is_err() {
                return Some(Self { base, levels });
            }
            base = literal;
            levels.remove(0);
        }
    }

    /// Whether the glob would match this folder, if it existed.
    pub fn could_match(&self, folder: &Address) -> bool {
        let below = folder.path().strip_prefix(self.base.path());
        below.is_ok_and(|below| {
            self.base.join(below) == *folder
                && below.iter().count() == self.levels.len()
                && self.fits(below)
        })
    }

    /// Whether a match could be this folder, lie in it, or hold it.
    pub fn could_overlap(&self, folder: &Address) -> bool {
        let (base, folder) = (self.base.canonical(), folder.canonical());
        base.starts_with(&folder) || folder.strip_prefix(&base).is_ok_and(|below| self.fits(below))
    }

    /// Whether a path below the base agrees with the glob as far as both go.
    fn fits(&self, below: &Path) -> bool {
        self.levels.iter().zip(below).all(|(level, name)| level.matches(name))
    }

    /// Lists the store, one level at a time.
    pub fn matches(&self) -> GlobMatches {
        let failed = |error| GlobMatches { errors: vec![error], ..GlobMatches::default() };
        if let Some(level) =
            self.levels.iter().find(|level| level.text == "**" || level.text == "..")
        {
            return failed(GlobError::Unsupported(level.text.display().to_string()));
        }
        let root = match Root::open(&self.base, Links::Ignore) {
            Ok(root) => root,
            Err(cause) => return failed(GlobError::Unlisted(self.base.clone(), cause)),
        };
        let mut found = GlobMatches { folders: vec![PathBuf::new()], ..GlobMatches::default() };
        for level in &self.levels {
            let parents = std::mem::take(&mut found.folders);
            let look_in = |parent: &PathBuf| if_present(matching_entries(&root, parent, level));
            let listed: Vec<_> = root.workers().run(|| parents.par_iter().map(look_in).collect());
            for (parent, entries) in parents.iter().zip(listed) {
                let unlisted =
                    |cause| GlobError::Unlisted(self.base.join(parent), root.error(cause));
                let entries = entries.map_err(|cause| found.errors.push(unlisted(cause)));
                for (name, kind) in entries.ok().flatten().unwrap_or_default() {
                    match kind {
                        EntryKind::Folder => found.folders.push(parent.join(name)),
                        EntryKind::Other => found.links.push(parent.join(name)),
                        EntryKind::File => {}
                    }
                }
            }
            if found.folders.len() > MAX_MATCHES {
                return failed(GlobError::TooMany);
            }
        }
        found.folders.sort();
        found.folders.dedup();
        found
    }
}

/// The entries of `parent` that match and are no regular files, up to one more than the limit.
fn matching_entries(
    root: &Root,
    parent: &Path,
    level: &NamePattern,
) -> io::Result<Vec<(OsString, EntryKind)>> {
    let mut entries = Vec::new();
    let mut add = |name: &OsStr, kind| {
        if kind != EntryKind::File && entries.len() <= MAX_MATCHES && level.matches(name) {
            entries.push((name.into(), kind));
        }
    };
    match level.matcher {
        Some(_) => root.list(parent, &mut |entry| add(entry.name, entry.kind))?,
        None => add(&level.text, root.stat(&parent.join(&level.text))?.kind),
    }
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(text: &str) -> Address {
        text.parse().unwrap()
    }

    #[test]
    fn the_base_is_the_folder_above_the_first_wildcard_on_every_store() {
        for (text, base) in [
            ("/lake/eu-*/out", Some("/lake")),
            ("/*", Some("/")),
            ("s3a://lake/{a,b}", Some("s3a://lake")),
            ("webhdfs://[::1]:9870/lake/?/x/", Some("webhdfs://[::1]:9870/lake")),
            ("webhdfs://[::1]:9870/lake", None),
            ("/lake/unclosed[", None),
        ] {
            let found = FolderGlob::parse(&address(text)).map(|glob| glob.base.to_string());
            assert_eq!(found.as_deref(), base, "{text}");
        }
    }

    #[test]
    fn a_match_has_the_depth_of_the_glob_and_an_overlap_has_any() {
        let glob = FolderGlob::parse(&address("s3://lake/eu/*/out")).unwrap();
        for (folder, matches, overlaps) in [
            ("s3://lake/eu/a/out", true, true),
            ("s3://lake", false, true),
            ("s3://lake/eu/a", false, true),
            ("s3a://lake/eu/a/out/p", false, true),
            ("s3://lake/eu/a/in", false, false),
            ("s3://lake/eu/.a/out", false, false),
            ("/lake/eu/a/out", false, false),
        ] {
            let found = (glob.could_match(&address(folder)), glob.could_overlap(&address(folder)));
            assert_eq!(found, (matches, overlaps), "{folder}");
        }
    }
}
