//! What listing a folder or a tree gives.

use std::ffi::OsStr;
use std::fmt;
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::batch::QUARANTINE_FOLDER;
use crate::time::Timestamp;

/// A listing of more files than this leaves megabytes of freed memory behind.
pub(super) const LARGE_LISTING: usize = 200_000;

/// Called before each folder is listed and each block is read. Once it returns true, the work fails.
pub(crate) type Stop<'a> = &'a (dyn Fn() -> bool + Sync);

/// Fails if the run has been stopped.
pub(crate) fn check_stop(stop: Stop<'_>) -> io::Result<()> {
    if stop() { Err(io::Error::other("the run was stopped")) } else { Ok(()) }
}

/// Chooses the files that a walk lists. It is called with the path of each folder, and returns the
/// function that is asked about the name of each regular file in it.
pub(crate) type Filter<'a> = dyn Fn(&Path) -> Box<dyn FnMut(&OsStr) -> bool + 'a> + Sync + 'a;

/// One name in a folder.
pub(crate) struct DirEntry<'a> {
    pub name: &'a OsStr,
    pub kind: EntryKind,
    /// Set by stores whose listings include it.
    pub stat: Option<Stat>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EntryKind {
    /// A regular file.
    File,
    Folder,
    /// A link, a pipe, a device or a socket.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stat {
    pub kind: EntryKind,
    pub len: u64,
    pub modified: Timestamp,
}

/// A folder, with the names of its listed files end to end. One buffer for each folder takes a
/// third less memory than one for each name.
#[derive(Debug)]
pub(super) struct FolderNames {
    pub path: Arc<Path>,
    pub names: Vec<u8>,
}

/// A regular file, as it was when it was listed.
#[derive(Clone, Debug)]
pub(crate) struct ListedFile {
    pub(super) folder: Arc<FolderNames>,
    /// Where its name is in the folder's buffer.
    pub(super) name: Range<u32>,
    pub len: u64,
    pub modified: Timestamp,
}

impl ListedFile {
    /// The path of its folder, from the top of the walk.
    pub fn folder(&self) -> &Arc<Path> {
        &self.folder.path
    }

    pub fn name(&self) -> &OsStr {
        OsStr::from_bytes(&self.folder.names[self.name.start as usize..self.name.end as usize])
    }

    pub fn path(&self) -> PathBuf {
        self.folder().join(self.name())
    }

    pub fn is_in_same_folder(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.folder, &other.folder)
    }

    /// Whether the file is now as it was when it was listed.
    pub fn is_unchanged(&self, now: Stat) -> bool {
        now == Stat { kind: EntryKind::File, len: self.len, modified: self.modified }
    }
}

impl fmt::Display for ListedFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path().display().fmt(f)
    }
}

/// The result of a walk. Its paths start at the top of the walk.
#[derive(Debug, Default)]
pub(crate) struct Listing {
    /// The files that the filter chose. Those of one folder are together, and sorted by name.
    pub files: Vec<ListedFile>,
    /// Every folder, each before the folders in it.
    pub folders: Vec<Arc<Path>>,
    /// The folders below the top that have a quarantine of their own. Object stores list none.
    pub with_quarantine: Vec<PathBuf>,
    /// How many regular files there were, chosen or not.
    pub files_seen: u64,
    /// The folders that could not be listed. The rest of the tree still was.
    pub failures: Vec<(PathBuf, io::Error)>,
}

impl Listing {
    /// The result of a walk that could not list its top folder.
    pub(super) fn failed(error: io::Error) -> Self {
        Self { failures: vec![(PathBuf::new(), error)], ..Self::default() }
    }
}

/// Whether walks pass over a folder with this name, at any depth: the quarantine of this root or of
/// one inside it, or the folder that `mkfs` makes and only root can read.
pub(crate) fn is_skipped_folder(name: &OsStr) -> bool {
    name == QUARANTINE_FOLDER || name == "lost+found"
}

/// The same error for another file, where one call was for many.
pub(super) fn copy_of(error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), error.to_string())
}

/// Turns the error `NotFound` into `None`.
pub(crate) fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
