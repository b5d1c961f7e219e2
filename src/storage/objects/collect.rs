//! Sorts files that arrive in any order into a [`Listing`].

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use crate::storage::listing::{FolderNames, LARGE_LISTING, ListedFile, Listing};
use crate::time::Timestamp;

/// A folder with fewer files than this is cheap to copy.
const SMALL_FOLDER: usize = 4096;

#[derive(Default)]
pub(super) struct ListingBuilder {
    /// By their paths. The top one's is empty.
    folders: BTreeMap<String, FolderBuilder>,
    pub files_seen: u64,
}

#[derive(Default)]
pub(super) struct FolderBuilder {
    names: Vec<u8>,
    files: Vec<(Range<u32>, u64, Timestamp)>,
}

impl ListingBuilder {
    /// The folder at a path, which is added with those above it if it is new.
    pub fn folder(&mut self, path: &str) -> &mut FolderBuilder {
        let mut missing = path;
        while !self.folders.contains_key(missing) {
            self.folders.insert(missing.into(), FolderBuilder::default());
            missing = split_path(missing).0;
        }
        self.folders.get_mut(path).expect("the folder has been added")
    }

    /// A file that was added twice is listed once.
    pub fn build(mut self) -> Listing {
        self.folder("");
        let mut listing = Listing { files_seen: self.files_seen, ..Listing::default() };
        let count = self.folders.values().map(|folder| folder.files.len()).sum();
        listing.files.reserve_exact(count);
        let mut released_at = 0;
        for (path, FolderBuilder { mut names, mut files }) in self.folders {
            let name_at = |at: &Range<u32>| &names[at.start as usize..at.end as usize];
            files.sort_by(|a, b| name_at(&a.0).cmp(name_at(&b.0)).then(b.2.cmp(&a.2)));
            files.dedup_by(|a, b| name_at(&a.0) == name_at(&b.0));
            // Small blocks lie scattered in the heaps of the threads that listed them. Those pages
            // can be given back only once all their blocks have been moved.
            match files.len() < SMALL_FOLDER {
                true => names = names.to_vec(),
                false => names.shrink_to_fit(),
            }
            let folder = Arc::new(FolderNames { path: Path::new(&path).into(), names });
            let file = |(name, len, modified)| ListedFile {
                folder: Arc::clone(&folder),
                name,
                len,
                modified,
            };
            listing.files.extend(files.into_iter().map(file));
            listing.folders.push(Arc::clone(&folder.path));
            if listing.files.len() - released_at > LARGE_LISTING {
                crate::memory::release_free_pages();
                released_at = listing.files.len();
            }
        }
        if released_at > 0 {
            crate::memory::release_free_pages();
        }
        listing
    }
}

impl FolderBuilder {
    /// Adds files by their names, sizes and times. A file past the first 4 GiB of a folder's names is
    /// left out, and so waits for a later run.
    pub fn add<'n>(
        &mut self,
        files: impl ExactSizeIterator<Item = (&'n str, u64, Timestamp)> + Clone,
    ) {
        // A small folder's files mostly arrive in one go, so it needs no room to grow.
        if self.files.len() < SMALL_FOLDER {
            self.names.reserve_exact(files.clone().map(|(name, ..)| name.len()).sum());
            self.files.reserve_exact(files.len());
        }
        for (name, len, modified) in files {
            if let Ok(end) = u32::try_from(self.names.len() + name.len()) {
                self.files.push((self.names.len() as u32..end, len, modified));
                self.names.extend_from_slice(name.as_bytes());
            }
        }
    }
}

/// The folder and the name in a relative path.
pub(super) fn split_path(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}
