//! Finds where in an output tree a job writes.
//!
//! State names files by the paths that Flink saw, and Flink may have had the tree on another mount.
//! So the uuids in those names are what ties a job to the tree, and shows how the mounts relate.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use super::name;
use crate::flink::format::uuid;
use crate::flink::jobs::Job;
use crate::flink::snapshots::{Contents, InProgressFile, Index, IndexEntry};
use crate::storage::{Address, Root, if_present};

/// The most files that are looked for in the tree for one question about one job.
const MAX_LOOKUPS: usize = 16;

/// Where a job writes, as folders below the tree's root. The empty path is the whole tree.
#[derive(Debug, Default)]
pub(super) struct Placement {
    /// The job is proved to write below these. Its snapshots speak for the files there.
    pub proved: BTreeSet<PathBuf>,
    /// The job may write below these, which include the proved ones. It could own files there.
    pub possible: BTreeSet<PathBuf>,
    /// Whether it has a sink that names no file, which could therefore write anywhere.
    pub has_idle_sink: bool,
    /// Whether a file that was in progress in its latest snapshot has been finished since.
    pub has_finished_file: bool,
}

/// One folder, as Flink sees it and as a path below the tree's root.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Mount {
    in_flink: PathBuf,
    in_tree: PathBuf,
}

impl Mount {
    /// The highest folder that two paths of the same folder have in common.
    fn common_to(in_flink: &Path, in_tree: &Path) -> Self {
        let above = |path: &Path| {
            path.ancestors().nth(common_ending(in_flink, in_tree)).unwrap_or(path).into()
        };
        Self { in_flink: above(in_flink), in_tree: above(in_tree) }
    }

    /// The path in the tree of one that Flink wrote, if it is below this mount.
    fn translate(&self, path: &Path) -> Option<PathBuf> {
        let below = path.strip_prefix(&self.in_flink).ok()?;
        let is_plain = below.components().all(|part| matches!(part, Component::Normal(_)));
        is_plain.then(|| self.in_tree.iter().chain(below).collect())
    }

    /// The part of the tree that a sink with this base folder writes to, if that can be told.
    fn translate_base(&self, base: &Path) -> Option<PathBuf> {
        let holds_whole_tree = self.in_tree == Path::new("") && self.in_flink.starts_with(base);
        self.translate(base).or_else(|| holds_whole_tree.then(PathBuf::new))
    }
}

/// How many last components two paths share.
fn common_ending(a: &Path, b: &Path) -> usize {
    a.iter().rev().zip(b.iter().rev()).take_while(|(a, b)| a == b).count()
}

/// Places jobs in one tree.
pub(super) struct Locator<'a> {
    root: &'a Root,
    /// The tree's number in `index`.
    tree: usize,
    index: &'a Index,
    /// The root's own paths, and then the mounts that any of the jobs shows.
    mounts: BTreeSet<Mount>,
}

impl<'a> Locator<'a> {
    pub fn new(root: &'a Root, tree: usize, index: &'a Index, jobs: &[Job]) -> Self {
        let own_paths = [root.address.path().into(), root.address.canonical()];
        let own_paths = own_paths.into_iter().take(if matches!(root.address, Address::Local(_)) {
            2
        } else {
            1
        });
        let mounts =
            own_paths.map(|in_flink| Mount { in_flink, in_tree: PathBuf::new() }).collect();
        let mut locator = Self { root, tree, index, mounts };
        for (folder, referenced) in
            jobs.iter().flat_map(contents_of).flat_map(|contents| &contents.folders)
        {
            let mount = locator.mount_shown_by(folder, referenced.listed_uuid);
            locator.mounts.extend(mount);
        }
        locator
    }

    /// `None` if nothing suggests that the job writes here.
    pub fn place(&self, job: &Job) -> Option<Placement> {
        let mut placement = Placement::default();
        for contents in contents_of(job) {
            self.place_references(contents, &mut placement);
        }
        for contents in contents_of(job) {
            self.place_mentions(contents, &mut placement);
        }
        placement.has_idle_sink = job.has_idle_sink();
        if placement.possible.is_empty() && !placement.has_idle_sink {
            return None;
        }
        let unlisted =
            job.latest().contents.in_progress.iter().filter(|file| !self.index.contains(file.id));
        placement.has_finished_file = unlisted.take(MAX_LOOKUPS).any(|file| self.is_finished(file));
        Some(placement)
    }

    /// Places the folders in which a snapshot's sinks have temporary files.
    fn place_references(&self, contents: &Contents, placement: &mut Placement) {
        let mut lookups = 0..MAX_LOOKUPS;
        for (folder, referenced) in &contents.folders {
            let shown = self.mount_shown_by(folder, referenced.listed_uuid);
            let mounts: Vec<_> =
                shown.as_ref().map_or_else(|| self.mounts.iter().collect(), |shown| vec![shown]);
            let mut is_placed = false;
            for (mount, in_tree) in
                mounts.iter().filter_map(|mount| Some((mount, mount.translate(folder)?)))
            {
                is_placed = true;
                let base = contents.sink_bases.iter().rev().find(|base| folder.starts_with(base));
                let base = base.and_then(|base| mount.translate_base(base));
                placement.possible.insert(base.clone().unwrap_or_default());
                let base = base.unwrap_or_else(|| above_partitions(&in_tree).into());
                let mut has_the_file = || {
                    lookups.next().is_some() && self.has(&in_tree.join(&referenced.finished_name))
                };
                if !placement.proved.contains(&base) && (shown.is_some() || has_the_file()) {
                    placement.proved.insert(base);
                }
            }
            // The legacy sink's finished files have no uuid to find them by, on an unknown mount.
            let has_uuid = uuid::last_in(referenced.finished_name.as_encoded_bytes()).is_some();
            if !is_placed
                && !has_uuid
                && lookups.next().is_some()
                && self.has_ending(&folder.join(&referenced.finished_name))
            {
                placement.possible.insert(PathBuf::new());
            }
        }
        // A sink whose files are elsewhere just now may still have this tree below its base folder.
        for base in &contents.sink_bases {
            placement
                .possible
                .extend(self.mounts.iter().filter_map(|mount| mount.translate_base(base)).take(1));
        }
        if contents.has_more_folders {
            placement.possible.insert(PathBuf::new());
        }
    }

    /// Places the listed files that a snapshot mentions in any other way.
    fn place_mentions(&self, contents: &Contents, placement: &mut Placement) {
        let is_below = |bases: &BTreeSet<PathBuf>, folder: &Path| {
            folder.ancestors().any(|above| bases.contains(above))
        };
        for entry in contents.mentioned.iter().flat_map(|&id| self.entries(id)) {
            if !is_below(&placement.possible, entry.folder) {
                placement.possible.insert(PathBuf::new());
            }
            // A bucket's uuid proves nothing, because a job that only reads the tree has it too.
            if entry.is_file && !is_below(&placement.proved, entry.folder) {
                placement.proved.insert(above_partitions(entry.folder).into());
            }
        }
    }

    /// The mount that follows from a uuid which is both in a reference to `folder` and in the tree.
    fn mount_shown_by(&self, folder: &Path, listed_uuid: Option<u128>) -> Option<Mount> {
        // The SQL connector uses one uuid in all of a job's folders.
        let entry =
            self.entries(listed_uuid?).max_by_key(|entry| common_ending(folder, entry.folder))?;
        Some(Mount::common_to(folder, entry.folder))
    }

    fn entries(&self, id: u128) -> impl Iterator<Item = IndexEntry<'a>> {
        self.index.entries(id).filter(|entry| entry.tree == self.tree)
    }

    fn is_finished(&self, file: &InProgressFile) -> bool {
        let mut paths = self.mounts.iter().filter_map(|mount| mount.translate(&file.finished_path));
        paths.any(|path| {
            self.has(&path)
                || name::after_compaction(&path).is_some_and(|path| self.has(&path))
                || self.was_compacted(&path, file.id)
        })
    }

    /// A sink that compacts its files merges them under another name once a checkpoint has covered
    /// them. All that shows of most is that its temporary file has gone from its folder.
    fn was_compacted(&self, finished: &Path, id: u128) -> bool {
        let Some((folder, name)) = finished.parent().zip(finished.file_name()) else {
            return false;
        };
        let is_gone = || {
            let temporary = folder.join(name::temporary_name(name, id));
            matches!(if_present(self.root.stat(&temporary)), Ok(None))
        };
        // An upload that is not listed may only be hidden from us.
        let has_real_files = matches!(self.root.address, Address::Local(_) | Address::Hdfs(_));
        has_real_files
            && name::awaits_compaction(name)
            && (folder == "" || self.has(folder))
            && is_gone()
    }

    fn has(&self, path: &Path) -> bool {
        self.root.stat(path).is_ok()
    }

    /// Whether the tree has a file at any ending of this path.
    fn has_ending(&self, path: &Path) -> bool {
        let endings = path.ancestors().skip(1).filter_map(|above| path.strip_prefix(above).ok());
        endings.take(MAX_LOOKUPS).any(|ending| ending.is_relative() && self.has(ending))
    }
}

fn contents_of(job: &Job) -> impl Iterator<Item = &Contents> {
    job.snapshots.iter().map(|snapshot| &snapshot.contents)
}

/// A sink's base folder, where its state does not show it: the folder above any that are named like
/// partitions, as `day=2027-01-01` and `2027-01-01--03` are. Any other name could be a pipeline's.
pub(crate) fn above_partitions(folder: &Path) -> &Path {
    let is_partition = |folder: &&Path| {
        let name = folder.file_name().unwrap_or_default().as_encoded_bytes();
        let is_date = !name.is_empty()
            && name.iter().all(|byte| byte.is_ascii_digit() || b"-_".contains(byte));
        is_date || name.contains(&b'=')
    };
    folder.ancestors().find(|folder| !is_partition(folder)).unwrap_or(folder)
}
