//! Reads one checkpoint or savepoint: its `_metadata`, and the state files that could name a file.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::io::{self, BufReader, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::prelude::*;

use super::format::metadata::{self, Owner, StateFile, Visitor};
use super::index::{Index, Searched};
use super::jobs::{Contents, Tie};
use crate::storage::walk::{Stop, walk};
use crate::storage::{self, Handle, Stat};

pub(super) const METADATA: &str = "_metadata";
/// The folders of a job in which its checkpoints share files.
pub(super) const SHARED: [&str; 2] = ["shared", "taskowned"];

/// What every snapshot of one pipeline is read with.
#[derive(Clone, Copy)]
pub(super) struct Reader<'a> {
    pub index: &'a Index,
    /// The `state` folders.
    pub roots: &'a [Handle],
    pub stop: Stop<'a>,
}

/// Where one snapshot is.
pub(super) struct Source<'a> {
    /// Its folder, for people.
    pub label: Arc<str>,
    pub folder: &'a Handle,
    /// The folder above a checkpoint.
    pub job: Option<&'a Handle>,
    /// Its `_metadata`, before it was read.
    pub stat: Stat,
}

impl Source<'_> {
    /// Whether Flink has removed or rewritten it since.
    pub(super) fn has_changed(&self) -> bool {
        storage::if_present(self.folder.stat(METADATA.as_ref()))
            .is_ok_and(|now| now != Some(self.stat))
    }

    /// Flink may have seen another mount, so only the end of a path counts.
    fn open_nearby(&self, path: &Path, file: &StateFile) -> io::Result<Box<dyn Read + Send>> {
        let above = path.parent().unwrap_or(path);
        // A merged file lies in a folder of its task manager's, in one of the job's shared folders.
        let mut near = above.ancestors().take(2);
        let shared = near.find(|folder| SHARED.iter().any(|name| folder.ends_with(name)));
        let in_job = shared.and_then(|shared| above.strip_prefix(shared.parent()?).ok());
        match self.job.zip(in_job) {
            Some((job, folder)) => open(&storage::descend(job, folder)?, file),
            None => open(self.folder, file),
        }
    }
}

impl Reader<'_> {
    /// An error says what is wrong with the snapshot, and not which one it is.
    pub(super) fn read(&self, source: &Source<'_>) -> Result<Contents, String> {
        let (summary, mut found) = metadata::read(|| {
            let bytes = source.folder.read(METADATA.as_ref(), 0..u64::MAX)?;
            let (files, contents) = Default::default();
            let found = Findings { index: self.index, label: &source.label, files, contents };
            Ok((BufReader::with_capacity(64 << 10, self.stoppable(bytes)), found))
        })
        .map_err(|error| describe(METADATA.as_ref(), &error))?;
        found.contents.checkpoint = summary.checkpoint;
        found.contents.skipped_bytes = summary.keyed_bytes;
        found.contents.read_bytes = source.stat.len;

        let files: Vec<_> = std::mem::take(&mut found.files).into_iter().collect();
        let nearby = |file| source.open_nearby(path_of(file), file);
        let mut searched: Vec<_> =
            files.par_iter().map(|(file, _)| self.search(nearby(file), file, source)).collect();
        let is_missing = |result: &io::Result<_>| {
            result.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound)
        };
        if searched.iter().any(is_missing) && !source.has_changed() {
            let missing = files.iter().zip(&mut searched).filter(|(_, result)| is_missing(result));
            let missing: Vec<_> = missing.map(|((file, _), result)| (file, result)).collect();
            let places = self.find(&missing.iter().map(|(file, _)| name_of(file)).collect());
            for (file, result) in missing {
                if let Some((root, folder)) = places.get(name_of(file)) {
                    let opened =
                        storage::descend(root, folder).and_then(|folder| open(&folder, file));
                    *result = self.search(opened, file, source);
                }
            }
        }
        for ((file, owner), result) in files.iter().zip(searched) {
            let searched = result.map_err(|error| describe(name_of(file), &error))?;
            found.contents.read_bytes += searched.len;
            found.add(*owner, searched);
        }
        Ok(found.contents)
    }

    fn search(
        &self,
        opened: io::Result<Box<dyn Read + Send>>,
        file: &StateFile,
        source: &Source<'_>,
    ) -> io::Result<Searched> {
        let searched = self.index.search(&mut self.stoppable(opened?), &source.label)?;
        if searched.len < file.len { Err(ErrorKind::UnexpectedEof.into()) } else { Ok(searched) }
    }

    /// Looks for files anywhere in the `state` folders. Their names are uuids.
    fn find(&self, names: &BTreeSet<&OsStr>) -> BTreeMap<OsString, (&Handle, PathBuf)> {
        let search = |root| {
            let files = walk::<()>(root, self.stop, |name, _| names.contains(name)).files;
            files.into_iter().map(move |file| (file.name, (root, file.folder.to_path_buf())))
        };
        self.roots.iter().flat_map(search).collect()
    }

    fn stoppable(&self, bytes: Box<dyn Read + Send>) -> Stoppable<'_> {
        Stoppable { bytes, stop: self.stop }
    }
}

fn path_of(file: &StateFile) -> &Path {
    OsStr::from_bytes(&file.path).as_ref()
}

fn name_of(file: &StateFile) -> &OsStr {
    path_of(file).file_name().unwrap_or_default()
}

fn open(folder: &Handle, file: &StateFile) -> io::Result<Box<dyn Read + Send>> {
    folder.read(name_of(file), file.start..file.start.saturating_add(file.len))
}

fn describe(name: &OsStr, error: &io::Error) -> String {
    const REPAIR: &str = "restore it from a backup or, if nothing will be restored from this \
                          snapshot, move the snapshot out of the state folder";
    let name = name.display();
    match error.kind() {
        ErrorKind::NotFound => format!("its file {name} is in no state folder; {REPAIR}"),
        ErrorKind::UnexpectedEof => format!("its file {name} is cut short; {REPAIR}"),
        ErrorKind::InvalidData => format!("its file {name} is not understood: {error}; {REPAIR}"),
        _ => format!("its file {name} cannot be read: {error}"),
    }
}

/// What a walk of `_metadata` turns up.
struct Findings<'a> {
    index: &'a Index,
    label: &'a Arc<str>,
    /// Each once, though every channel of a subtask points at the same file.
    files: BTreeMap<StateFile, Owner>,
    contents: Contents,
}

impl Findings<'_> {
    fn add(&mut self, owner: Owner, Searched { tie, writers, .. }: Searched) {
        self.contents.writers.extend(writers);
        self.contents.tie = self.contents.tie.max(tie);
        if let Owner::Operator(id) = owner
            && tie > Tie::None
        {
            self.contents.sinks.insert(id);
        }
    }
}

impl Visitor for Findings<'_> {
    fn operator(&mut self, id: u128) {
        self.contents.operators.insert(id);
    }

    fn inline(&mut self, owner: Owner, bytes: &mut dyn Read) -> io::Result<()> {
        self.index.search(bytes, self.label).map(|searched| self.add(owner, searched))
    }

    fn file(&mut self, owner: Owner, file: StateFile) {
        if file.len > 0 {
            self.files.insert(file, owner);
        }
    }
}

struct Stoppable<'a> {
    bytes: Box<dyn Read + Send>,
    stop: Stop<'a>,
}

impl Read for Stoppable<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match (self.stop)() {
            true => Err(io::Error::other("the run was stopped")),
            false => self.bytes.read(buffer),
        }
    }
}
