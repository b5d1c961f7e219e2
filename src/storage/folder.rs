//! Open folders, on the stores that have real ones.

use std::any::Any;
use std::cmp::Reverse;
use std::ffi::OsStr;
use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::prelude::*;

use super::listing::{DirEntry, Stat, if_present};
use super::workers::Workers;

/// An open folder, shared between threads.
pub(crate) type Handle = Arc<dyn Folder>;

/// A folder and what lies directly in it. Every `name` is one component of a path.
///
/// The error kinds `NotFound`, `AlreadyExists` and `DirectoryNotEmpty` must mean just what they say.
pub(crate) trait Folder: Any + Send + Sync {
    /// The threads that suit the file system that this folder is on.
    fn workers(&self) -> Workers;

    /// Opens a folder in this one. One that is missing is `NotFound`, now or when it is first used.
    fn child(&self, name: &OsStr) -> io::Result<Handle>;

    /// Opens a folder in this one, first making it with the permissions of `like` if it is missing.
    /// `like` is from the same root.
    fn create_child(&self, name: &OsStr, like: &dyn Folder) -> io::Result<Handle>;

    /// Visits every entry, in any order. A listing that could not be finished is an error.
    fn list(&self, visit: &mut dyn FnMut(DirEntry<'_>)) -> io::Result<()>;

    fn stat(&self, name: &OsStr) -> io::Result<Stat>;

    /// Streams these bytes of a file. The stream ends early if the file does.
    fn read(&self, name: &OsStr, range: Range<u64>) -> io::Result<Box<dyn Read + Send>>;

    /// Whether a writer has the file open, as far as can be seen without disturbing it.
    fn is_being_written(&self, name: &OsStr) -> io::Result<bool>;

    /// Moves a file, under the same name, to a folder of the same root. It never replaces anything:
    /// that is `AlreadyExists`.
    fn move_file(&self, name: &OsStr, to: &dyn Folder) -> io::Result<()>;

    /// Deletes a file for good.
    fn remove_file(&self, name: &OsStr) -> io::Result<()>;

    /// Removes a folder if it is empty, and is `DirectoryNotEmpty` if not.
    fn remove_empty_folder(&self, name: &OsStr) -> io::Result<()>;

    /// Fails if this process could not make a folder in this one.
    fn check_writable(&self) -> io::Result<()>;
}

/// Opens the folder at a relative path, one component at a time.
pub(super) fn descend(root: &Handle, path: &Path) -> io::Result<Handle> {
    path.iter().try_fold(Arc::clone(root), |folder, name| folder.child(name))
}

/// Opens the folder that holds the entry at a relative path, and returns it with the entry's name.
pub(super) fn open_parent<'p>(root: &Handle, path: &'p Path) -> io::Result<(Handle, &'p OsStr)> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::NotFound)?;
    Ok((descend(root, parent)?, name))
}

/// Removes those of these folders that are empty, deepest first, and counts them.
pub(super) fn remove_empty_folders(root: &Handle, folders: &[PathBuf]) -> io::Result<u64> {
    remove_deepest_first(folders, |path| {
        let removed =
            open_parent(root, path).and_then(|(parent, name)| parent.remove_empty_folder(name));
        match if_present(removed) {
            Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => Ok(false),
            removed => removed.map(|found| found.is_some()),
        }
    })
}

/// Calls `remove` for each folder after those in it, and counts the calls that removed one.
pub(super) fn remove_deepest_first(
    folders: &[PathBuf],
    remove: impl Fn(&Path) -> io::Result<bool> + Sync,
) -> io::Result<u64> {
    let remove = |path: &&PathBuf| remove(path).map(u64::from);
    // Removing a folder waits for the disk or the server, so each level goes at once.
    let mut paths: Vec<_> = folders.iter().collect();
    paths.sort_by_cached_key(|path| Reverse(path.iter().count()));
    let levels = paths.chunk_by(|a, b| a.iter().count() == b.iter().count());
    let remove_level = |level: &[&PathBuf]| {
        Workers::for_removing(level.len())
            .run(|| level.par_iter().map(remove).sum::<io::Result<u64>>())
    };
    levels.map(remove_level).sum()
}
