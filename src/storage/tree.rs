//! The store for a tree of real folders, whether they are local or on HDFS.

use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::folder::{Handle, descend, open_parent, remove_empty_folders};
use super::listing::{DirEntry, Filter, ListedFile, Listing, Stat, Stop};
use super::rename::RenameQuarantine;
use super::store::{Quarantine, Store};
use super::walk::{in_groups, walk};
use super::workers::Workers;

pub(super) struct FolderTree {
    root: Handle,
    workers: Workers,
    quarantine: RenameQuarantine,
}

impl FolderTree {
    pub fn new(root: Handle) -> Self {
        let workers = root.workers();
        Self { quarantine: RenameQuarantine { root: root.clone(), workers }, root, workers }
    }
}

impl Store for FolderTree {
    fn workers(&self) -> Workers {
        self.workers
    }

    fn list(&self, folder: &Path, visit: &mut dyn FnMut(DirEntry<'_>)) -> io::Result<()> {
        descend(&self.root, folder)?.list(visit)
    }

    fn walk(&self, stop: Stop<'_>, filter: &Filter<'_>) -> Listing {
        walk(&self.root, self.workers, stop, filter)
    }

    fn stat(&self, path: &Path) -> io::Result<Stat> {
        open_parent(&self.root, path).and_then(|(folder, name)| folder.stat(name))
    }

    fn read(&self, path: &Path, range: Range<u64>) -> io::Result<Box<dyn Read + Send>> {
        open_parent(&self.root, path).and_then(|(folder, name)| folder.read(name, range))
    }

    fn open_for_writing<'f>(&self, files: &[&'f ListedFile]) -> Vec<&'f ListedFile> {
        let open_among = |group: &[&'f ListedFile]| -> Vec<&'f ListedFile> {
            let Ok(folder) = descend(&self.root, group[0].folder()) else { return Vec::new() };
            let is_open =
                |file: &&ListedFile| folder.is_being_written(file.name()).unwrap_or(false);
            group.iter().copied().filter(is_open).collect()
        };
        let groups = in_groups(files, self.workers);
        self.workers.run(|| groups.into_par_iter().flat_map_iter(open_among).collect())
    }

    fn remove_empty_folders(&self, folders: &[PathBuf]) -> io::Result<u64> {
        remove_empty_folders(&self.root, folders)
    }

    fn quarantine(&self) -> &dyn Quarantine {
        &self.quarantine
    }
}
