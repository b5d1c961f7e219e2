//! A parallel walk of a tree that picks files by name.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use rayon::prelude::*;

use super::{Handle, Kind, Stat, quarantine};

/// Only a loop of links or mounts goes deeper.
const MAX_DEPTH: usize = 256;
/// With fewer files than this to `stat`, the other threads have other folders to do.
const CROWDED: usize = 4096;

/// Asked before each folder is listed and each block is read. Once it says so, the work fails.
pub(crate) type Stop<'a> = &'a (dyn Fn() -> bool + Sync);

/// A regular file, as it was when it was listed.
#[derive(Clone, Debug)]
pub(crate) struct Found {
    /// From the top of the walk.
    pub folder: Arc<Path>,
    pub name: OsString,
    pub stat: Stat,
}

impl Found {
    pub(crate) fn path(&self) -> PathBuf {
        self.folder.join(&self.name)
    }

    pub(crate) fn is_beside(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.folder, &other.folder)
    }
}

impl fmt::Display for Found {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path().display().fmt(f)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Listing<T = ()> {
    /// The picked files. Those of one folder are together.
    pub files: Vec<Found>,
    /// Every folder, before those in it.
    pub folders: Vec<Arc<Path>>,
    /// What the picker noted.
    pub notes: Vec<T>,
    /// How many regular files there were.
    pub seen: u64,
    /// What could not be listed. The rest of the tree still was.
    pub failures: Vec<(PathBuf, io::Error)>,
}

/// Whether a folder with this name is passed over at any depth: the quarantine of this root or of one
/// inside it, or the folder that `mkfs` makes for root alone.
pub(crate) fn is_foreign(name: &OsStr) -> bool {
    name == quarantine::FOLDER || name == "lost+found"
}

/// Lists the regular files that `pick` accepts.
pub(crate) fn walk<T: Default + Send>(
    root: &Handle,
    stop: Stop<'_>,
    pick: impl Fn(&OsStr, &mut Vec<T>) -> bool + Sync,
) -> Listing<T> {
    let walk = Walk { stop, pick, parts: Mutex::default() };
    rayon::in_place_scope(|scope| walk.visit(scope, Ok(Arc::clone(root)), PathBuf::new(), 0));
    let mut parts = walk.parts.into_inner().unwrap_or_else(PoisonError::into_inner);
    parts.sort_unstable_by(|a, b| a.folders[0].as_os_str().cmp(b.folders[0].as_os_str()));
    let mut all = Listing::default();
    for part in parts {
        all.files.extend(part.files);
        all.folders.extend(part.folders);
        all.notes.extend(part.notes);
        all.failures.extend(part.failures);
        all.seen += part.seen;
    }
    all
}

struct Walk<'a, T, P> {
    stop: Stop<'a>,
    pick: P,
    /// One for each folder.
    parts: Mutex<Vec<Listing<T>>>,
}

impl<T: Default + Send, P: Fn(&OsStr, &mut Vec<T>) -> bool + Sync> Walk<'_, T, P> {
    fn visit<'s>(
        &'s self,
        scope: &rayon::Scope<'s>,
        opened: io::Result<Handle>,
        path: PathBuf,
        depth: usize,
    ) {
        let mut part = Listing { folders: vec![path.as_path().into()], ..Listing::default() };
        let listed = opened.and_then(|folder| {
            if (self.stop)() {
                return Err(io::Error::other("the run was stopped"));
            } else if depth > MAX_DEPTH {
                return Err(io::Error::other(format!("it lies over {MAX_DEPTH} folders deep")));
            }
            self.list(&folder, &mut part, |name| {
                // It is opened when its turn comes, so a wide tree needs few descriptors.
                let (parent, path) = (Arc::clone(&folder), path.join(&name));
                scope.spawn(move |scope| self.visit(scope, parent.child(&name), path, depth + 1));
            })
        });
        match listed {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                part.failures.push((path, error))
            }
            _ => {}
        }
        self.parts.lock().unwrap_or_else(PoisonError::into_inner).push(part);
    }

    fn list(
        &self,
        folder: &Handle,
        part: &mut Listing<T>,
        mut enter: impl FnMut(OsString),
    ) -> io::Result<()> {
        let mut picked = Vec::new();
        folder.list(&mut |entry| match entry.kind {
            Kind::Folder if !is_foreign(entry.name) => enter(entry.name.to_owned()),
            Kind::File => {
                part.seen += 1;
                if (self.pick)(entry.name, &mut part.notes) {
                    picked.push((entry.name.to_owned(), entry.stat));
                }
            }
            _ => {}
        })?;
        picked.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let path = &part.folders[0];
        let found = |(name, listed): (OsString, Option<Stat>)| match listed
            .map_or_else(|| folder.stat(&name), Ok)
        {
            Ok(stat) if stat.kind == Kind::File => {
                Some(Ok(Found { folder: Arc::clone(path), name, stat }))
            }
            Err(error) if error.kind() != io::ErrorKind::NotFound => Some(Err(error)),
            _ => None,
        };
        part.files = match picked.len() < CROWDED {
            true => picked.into_iter().filter_map(found).collect::<io::Result<_>>()?,
            false => picked.into_par_iter().filter_map(found).collect::<io::Result<_>>()?,
        };
        Ok(())
    }
}
