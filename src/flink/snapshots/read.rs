//! Reads one checkpoint or savepoint: its `_metadata`, and the state files that could name a file.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::{self, BufReader, ErrorKind, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};

use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use super::contents::{Contents, MissingFile};
use super::error::{Damage, METADATA};
use super::index::Index;
use super::mentions::bytes_as_path;
use crate::flink::format::metadata::{self, StateFile, StateOwner, Visitor};
use crate::flink::format::uuid;
use crate::storage::{Root, Stat, Stop, check_stop, if_present};

/// The folders of a job in which its checkpoints share files.
pub(super) const SHARED_FOLDERS: [&str; 2] = ["shared", "taskowned"];

/// What every snapshot of a run is read with.
#[derive(Clone, Copy)]
pub(super) struct SnapshotReader<'a> {
    pub index: &'a Index,
    /// All state folders, in which a file is looked for that is not where it should be.
    pub roots: &'a [&'a Root],
    pub stop: Stop<'a>,
}

/// Where one snapshot is.
pub(super) struct SnapshotFolder<'a> {
    pub root: &'a Root,
    /// Its folder below the root.
    pub path: &'a Path,
    /// Its `_metadata`, before it was read.
    pub metadata: Stat,
}

impl SnapshotFolder<'_> {
    /// Whether Flink has removed or rewritten the snapshot since it was found.
    pub fn has_changed(&self) -> bool {
        let now = if_present(self.root.stat(&self.path.join(METADATA)));
        now.is_ok_and(|now| now != Some(self.metadata))
    }

    /// Where a state file should be. Flink may have seen another mount, so only the end of its
    /// path counts.
    fn expected_path(&self, file: &StateFile) -> PathBuf {
        let path = bytes_as_path(&file.path);
        // A merged file lies one level further down, in a folder of its task manager.
        let mut folders = path.ancestors().skip(1).take(2);
        let shared =
            folders.find(|folder| SHARED_FOLDERS.iter().any(|name| folder.ends_with(name)));
        let in_job = shared.and_then(|shared| path.strip_prefix(shared.parent()?).ok());
        match self.path.parent().zip(in_job) {
            Some((job, in_job)) => job.join(in_job),
            None => self.path.join(name_of(file)),
        }
    }
}

impl SnapshotReader<'_> {
    /// A state file that is missing is no error here, but is noted in [`Contents::missing`].
    pub fn read(&self, snapshot: &SnapshotFolder<'_>) -> Result<Contents, Damage> {
        let open = || {
            let bytes = snapshot.root.read(&snapshot.path.join(METADATA), 0..u64::MAX)?;
            let (files, contents) = Default::default();
            let visitor = MetadataVisitor { index: self.index, files, contents };
            Ok((BufReader::with_capacity(64 << 10, Stoppable { bytes, stop: self.stop }), visitor))
        };
        let (summary, MetadataVisitor { files, contents, .. }) =
            metadata::read(open).map_err(|cause| Damage { file: METADATA.into(), cause })?;
        let mut contents = Contents {
            id: summary.checkpoint,
            stops_job: summary.stops_job,
            is_savepoint: summary.is_savepoint,
            is_plain_incremental: summary.has_incremental
                && !summary.has_changelog
                && !summary.has_merged_files,
            read_bytes: snapshot.metadata.len,
            skipped_bytes: summary.keyed_bytes,
            ..contents
        };

        contents.state_files.shrink_to_fit();

        let files: Vec<_> = files.into_iter().collect();
        for ((file, _), piece) in files.iter().zip(self.search_files(snapshot, &files)) {
            let name = name_of(file).to_owned();
            match piece {
                Ok(piece) => contents.merge(piece),
                Err(cause) if cause.kind() == ErrorKind::NotFound => {
                    // One missing file that is not merged is enough to rule out Flink's own doing.
                    let is_merged = contents.missing.as_ref().is_none_or(|other| other.is_merged);
                    contents.missing =
                        Some(MissingFile { name, is_merged: is_merged && file.is_segment });
                }
                Err(cause) => return Err(Damage { file: name, cause }),
            }
        }
        Ok(contents)
    }

    /// Searches each state file where it should be or, failing that, wherever it has been moved.
    fn search_files(
        &self,
        snapshot: &SnapshotFolder<'_>,
        files: &[(StateFile, StateOwner)],
    ) -> Vec<io::Result<Contents>> {
        let in_place = |(file, owner): &(StateFile, StateOwner)| {
            let bytes = match snapshot.root.read(&snapshot.expected_path(file), range_of(file)) {
                Err(error) if error.kind() == ErrorKind::NotFound => self.read_by_address(file),
                bytes => bytes,
            };
            self.search_file(bytes?, file, *owner)
        };
        let mut pieces: Vec<_> = files.par_iter().map(in_place).collect();
        let is_missing =
            |piece: &io::Result<_>| piece.as_ref().is_err_and(|e| e.kind() == ErrorKind::NotFound);
        if pieces.iter().any(is_missing) && !snapshot.has_changed() {
            let missing: Vec<_> =
                files.iter().zip(&mut pieces).filter(|(_, piece)| is_missing(piece)).collect();
            let found = self.find(&missing.iter().map(|((file, _), _)| name_of(file)).collect());
            for ((file, owner), piece) in missing {
                if let Some((root, path)) = found.get(name_of(file)) {
                    *piece = root
                        .read(path, range_of(file))
                        .and_then(|bytes| self.search_file(bytes, file, *owner));
                }
            }
        }
        pieces
    }

    /// With entropy injection, a state file lies in the bucket of its snapshot but outside the state
    /// folder. An address in any bucket that is not configured is never followed.
    fn read_by_address(&self, file: &StateFile) -> io::Result<Box<dyn Read + Send>> {
        let address = str::from_utf8(&file.path)
            .ok()
            .and_then(|text| text.parse().ok())
            .ok_or(ErrorKind::NotFound)?;
        let mut reads =
            self.roots.iter().map(|root| if_present(root.read_in_bucket(&address, range_of(file))));
        reads.find_map(Result::transpose).unwrap_or(Err(ErrorKind::NotFound.into()))
    }

    fn search_file(
        &self,
        bytes: Box<dyn Read + Send>,
        file: &StateFile,
        owner: StateOwner,
    ) -> io::Result<Contents> {
        let mut piece = Contents::default();
        piece.read_bytes =
            piece.search(owner, &mut Stoppable { bytes, stop: self.stop }, self.index)?;
        if piece.read_bytes < file.len { Err(ErrorKind::UnexpectedEof.into()) } else { Ok(piece) }
    }

    /// Looks for files anywhere in the state folders. Their names are uuids.
    fn find(&self, names: &HashSet<&OsStr>) -> HashMap<OsString, (&Root, PathBuf)> {
        let mut found = HashMap::default();
        for &root in self.roots {
            let listing = root.walk(self.stop, &|_| Box::new(|name| names.contains(name)));
            found
                .extend(listing.files.iter().map(|file| (file.name().into(), (root, file.path()))));
        }
        found
    }
}

fn range_of(file: &StateFile) -> Range<u64> {
    file.start..file.start.saturating_add(file.len)
}

fn name_of(file: &StateFile) -> &OsStr {
    bytes_as_path(&file.path).file_name().unwrap_or_default()
}

/// Collects what `_metadata` itself holds, and the state files that remain to be searched.
struct MetadataVisitor<'a> {
    index: &'a Index,
    /// Each file once, though every channel of a subtask points at the same one.
    files: BTreeMap<StateFile, StateOwner>,
    contents: Contents,
}

impl Visitor for MetadataVisitor<'_> {
    fn operator(&mut self, id: u128) {
        self.contents.operators.insert(id);
    }

    fn sink_writer(&mut self, operator: u128, has_entries: bool) {
        *self.contents.sink_writers.entry(operator).or_default() |= has_entries;
    }

    fn inline(&mut self, owner: StateOwner, bytes: &mut dyn Read) -> io::Result<()> {
        self.contents.search(owner, bytes, self.index).map(drop)
    }

    fn file(&mut self, owner: Option<StateOwner>, file: StateFile) {
        self.contents.state_files.extend(uuid::whole(name_of(&file).as_encoded_bytes()));
        if let Some(owner) = owner.filter(|_| file.len > 0) {
            self.files.insert(file, owner);
        }
    }
}

/// A stream that fails once the run has been asked to stop.
struct Stoppable<'a> {
    bytes: Box<dyn Read + Send>,
    stop: Stop<'a>,
}

impl Read for Stoppable<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        check_stop(self.stop)?;
        self.bytes.read(buffer)
    }
}
