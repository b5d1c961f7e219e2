//! A parallel walk of a tree of folders.

use std::ffi::{OsStr, OsString};
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use rayon::prelude::*;

use super::batch::QUARANTINE_FOLDER;
use super::folder::Handle;
use super::listing::{
    EntryKind, Filter, FolderNames, LARGE_LISTING, ListedFile, Listing, Stat, Stop, check_stop,
    if_present, is_skipped_folder,
};
use super::workers::Workers;
use crate::sync::lock;

/// Only a loop of links or mounts goes deeper.
const MAX_DEPTH: usize = 256;
/// A thread reads the times and sizes of at least this many local files before it shares the work.
/// In most trees the other threads are busy with other folders.
const STATS_AT_A_TIME: usize = 2048;

/// Lists the regular files below `root` that `filter` chooses.
pub(super) fn walk(
    root: &Handle,
    workers: Workers,
    stop: Stop<'_>,
    filter: &Filter<'_>,
) -> Listing {
    let walk = Walk { workers, stop, filter, listed: Mutex::default() };
    workers.run(|| {
        rayon::in_place_scope(|scope| walk.visit(scope, Ok(Arc::clone(root)), PathBuf::new(), 0));
    });
    let mut folders = walk.listed.into_inner().unwrap_or_else(PoisonError::into_inner);
    folders.sort_unstable_by(|a, b| a.folders[0].as_os_str().cmp(b.folders[0].as_os_str()));
    let mut all = Listing::default();
    all.files.reserve_exact(folders.iter().map(|folder| folder.files.len()).sum());
    for folder in folders {
        all.files.extend(folder.files);
        all.folders.extend(folder.folders);
        all.with_quarantine.extend(folder.with_quarantine);
        all.failures.extend(folder.failures);
        all.files_seen += folder.files_seen;
    }
    // The folders' own lists were in the heaps of the worker threads, which this one cannot reuse.
    if all.files.len() > LARGE_LISTING {
        crate::memory::release_free_pages();
    }
    all
}

/// Splits listed files into groups for one thread each. The files of a group share a folder.
pub(super) fn in_groups<'a, 'f>(
    files: &'a [&'f ListedFile],
    workers: Workers,
) -> Vec<&'a [&'f ListedFile]> {
    let folders = files.chunk_by(|a, b| a.is_in_same_folder(b));
    folders.flat_map(|files| files.chunks(workers.files_at_a_time())).collect()
}

struct Walk<'a, 'f> {
    workers: Workers,
    stop: Stop<'a>,
    filter: &'a Filter<'f>,
    /// A listing of each folder alone.
    listed: Mutex<Vec<Listing>>,
}

impl Walk<'_, '_> {
    fn visit<'s>(
        &'s self,
        scope: &rayon::Scope<'s>,
        opened: io::Result<Handle>,
        path: PathBuf,
        depth: usize,
    ) {
        let mut listing = Listing { folders: vec![path.as_path().into()], ..Listing::default() };
        let listed = opened.and_then(|folder| {
            check_stop(self.stop)?;
            if depth > MAX_DEPTH {
                return Err(io::Error::other(format!("it lies over {MAX_DEPTH} folders deep")));
            }
            self.list(&folder, &mut listing, |name| {
                // A subfolder is opened only when it is visited, so a wide tree needs few descriptors.
                let (parent, path) = (Arc::clone(&folder), path.join(&name));
                scope.spawn(move |scope| self.visit(scope, parent.child(&name), path, depth + 1));
            })
        });
        if let Err(error) = if_present(listed) {
            listing.failures.push((path, error));
        }
        lock(&self.listed).push(listing);
    }

    /// Lists one folder, and hands the name of each subfolder to `enter`.
    fn list(
        &self,
        folder: &Handle,
        listing: &mut Listing,
        mut enter: impl FnMut(OsString),
    ) -> io::Result<()> {
        let path: Arc<Path> = Arc::clone(&listing.folders[0]);
        let mut is_chosen = (self.filter)(&path);
        let (mut names, mut chosen) = (Vec::new(), Vec::new());
        folder.list(&mut |entry| match entry.kind {
            EntryKind::Folder if !is_skipped_folder(entry.name) => enter(entry.name.to_owned()),
            EntryKind::Folder if entry.name == QUARANTINE_FOLDER && *path != *Path::new("") => {
                listing.with_quarantine.push(path.to_path_buf());
            }
            EntryKind::File => {
                listing.files_seen += 1;
                if is_chosen(entry.name) {
                    let start = names.len() as u32;
                    names.extend_from_slice(entry.name.as_bytes());
                    chosen.push((start..names.len() as u32, entry.stat));
                }
            }
            _ => {}
        })?;
        if u32::try_from(names.len()).is_err() {
            return Err(io::Error::other("the names of its files take more than 4 GiB"));
        }
        names.shrink_to_fit();

        let name_at = |at: &Range<u32>| &names[at.start as usize..at.end as usize];
        chosen.sort_unstable_by(|a, b| name_at(&a.0).cmp(name_at(&b.0)));
        let at_a_time = if self.workers == Workers::Local { STATS_AT_A_TIME } else { 1 };
        chosen.par_iter_mut().with_min_len(at_a_time).try_for_each(|(name, stat)| {
            if stat.is_none() {
                *stat = if_present(folder.stat(OsStr::from_bytes(name_at(name))))?;
            }
            io::Result::Ok(())
        })?;

        let folder = Arc::new(FolderNames { path, names });
        let listed_file = |(name, stat): (Range<u32>, Option<Stat>)| {
            let Stat { len, modified, .. } = stat.filter(|stat| stat.kind == EntryKind::File)?;
            Some(ListedFile { folder: Arc::clone(&folder), name, len, modified })
        };
        listing.files = chosen.into_iter().filter_map(listed_file).collect();
        listing.files.shrink_to_fit();
        Ok(())
    }
}
