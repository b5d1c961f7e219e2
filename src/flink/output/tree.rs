//! Lists one output tree: its temporary files, in place and in quarantine.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use foldhash::HashMap;

use super::name::{self, PartNumber, TemporaryName};
use crate::files::Quarantined;
use crate::flink::format::file_name::checked_by;
use crate::flink::format::uploads::UploadId;
use crate::flink::format::uuid;
use crate::flink::snapshots::IndexBuilder;
use crate::report::PassKind;
use crate::storage::{
    Address, Links, ListError, ListedFile, Provider, Root, Stop, StorageError, UploadName,
};
use crate::sync::lock;
use crate::time::Timestamp;

/// How many of a folder's buckets are remembered while it is listed, to add each to the index once.
const RECENT_BUCKETS: usize = 16;

pub(super) struct OutputTree {
    pub root: Root,
    /// The temporary files, and the checksum files that belong to them.
    pub files: Vec<ListedFile>,
    /// The time of each temporary file that has a checksum file, by its uuid.
    pub with_checksum: HashMap<u128, Timestamp>,
    pub quarantined: Quarantined,
    /// The folders below it that have a quarantine of their own.
    pub with_quarantine: Vec<PathBuf>,
    /// For each bucket that has a file in quarantine, the number after that of its last finished file.
    pub finished_parts: HashMap<u128, u64>,
    /// Committed files that wait for their compaction.
    pub uncompacted: Vec<ListedFile>,
    /// The folders in which batch jobs of the SQL connector collect their files, with their times.
    pub staging_folders: Vec<(Box<Path>, Timestamp)>,
    /// How many files it has, of any kind.
    pub files_seen: u64,
    /// The folders that could not be listed.
    pub errors: Vec<ListError>,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot open the output folder {0}: {1}{advice}", advice = .1.advice_on("output"))]
pub(super) struct OutputError(Address, #[source] StorageError);

impl OutputTree {
    /// Lists the tree, and adds the uuids in its files' names to `index` under the number `tree`.
    pub fn list(
        output: &Address,
        tree: usize,
        index: &Mutex<IndexBuilder>,
        stop: Stop<'_>,
    ) -> Result<Self, OutputError> {
        let root = Root::open(output, Links::Ignore)
            .map_err(|cause| OutputError(output.clone(), cause))?;
        let mut quarantined =
            Quarantined::list(&root, stop, |batch| batch.origin == PassKind::Flink);
        for (_, listing) in &mut quarantined.batches {
            listing.files.retain(|file| TemporaryName::of_file_or_checksum(file.name()).is_some());
        }
        let watched = quarantined.files().filter_map(|file| PartNumber::of(file.name()));
        let finished_parts: HashMap<_, _> =
            watched.map(|part| (part.bucket, AtomicU64::new(0))).collect();

        let is_on_s3 = output.provider() == Some(Provider::S3);
        let listing = root.walk(stop, &|folder| match folder.iter().any(name::is_staging_folder) {
            true => Box::new(|_| false),
            false => Box::new(folder_filter(folder, is_on_s3, tree, index, &finished_parts)),
        });
        let mut files = listing.files;
        let is_finished = |file: &mut ListedFile| {
            name::is_uncompacted(file.name()) && TemporaryName::of(file.name()).is_none()
        };
        let uncompacted = files.extract_if(.., is_finished).collect();
        let with_checksum = pair_checksums(&mut files);
        add_to_index(&mut lock(index), tree, &files);
        if is_on_s3 {
            add_uploads(&mut lock(index), &files);
        }
        quarantined
            .batches
            .iter()
            .for_each(|(_, batch)| add_to_index(&mut lock(index), tree, &batch.files));

        let staging = listing
            .folders
            .iter()
            .filter(|folder| folder.file_name().is_some_and(name::is_staging_folder));
        let with_time = |folder: &Path| Some((folder.into(), root.stat(folder).ok()?.modified));
        let unlisted =
            listing.failures.into_iter().map(|(folder, cause)| root.list_error(&folder, cause));
        Ok(Self {
            errors: unlisted.chain(std::mem::take(&mut quarantined.errors)).collect(),
            staging_folders: staging.filter_map(|folder| with_time(folder)).collect(),
            finished_parts: finished_parts
                .into_iter()
                .map(|(bucket, next)| (bucket, next.into_inner()))
                .collect(),
            files_seen: listing.files_seen,
            with_quarantine: listing.with_quarantine,
            root,
            files,
            with_checksum,
            quarantined,
            uncompacted,
        })
    }

    /// Whether there is any file that the state would have to be read for.
    pub fn has_candidates(&self) -> bool {
        !self.files.is_empty() || self.quarantined.files().next().is_some()
    }
}

/// Chooses the files of one folder that are worth a `stat`, and notes the buckets of all the rest.
fn folder_filter<'a>(
    folder: &Path,
    is_on_s3: bool,
    tree: usize,
    index: &'a Mutex<IndexBuilder>,
    finished_parts: &'a HashMap<u128, AtomicU64>,
) -> impl FnMut(&OsStr) -> bool + use<'a> {
    let folder = Arc::<Path>::from(folder);
    let folder_number = lock(index).add_folder(tree, Arc::clone(&folder));
    let mut recent = Vec::new();
    move |name| {
        let temporary = TemporaryName::in_folder(&folder, name, is_on_s3);
        let bucket =
            temporary.map_or_else(|| uuid::last_in(name.as_encoded_bytes()), |name| name.bucket);
        if let Some(bucket) = bucket {
            if !recent.contains(&bucket) {
                recent.truncate(RECENT_BUCKETS - 1);
                recent.insert(0, bucket);
                lock(index).add(bucket, folder_number, false);
            }
            if let Some(next) = finished_parts.get(&bucket).filter(|_| temporary.is_none())
                && let Some(part) = PartNumber::of(name)
            {
                next.fetch_max(part.number.saturating_add(1), Ordering::Relaxed);
            }
        }
        temporary.is_some() || name::is_uncompacted(name) && UploadName::of(name).is_none()
    }
}

/// Drops each checksum file whose temporary file is not beside it, and returns the times of the
/// temporary files that have one.
fn pair_checksums(files: &mut Vec<ListedFile>) -> HashMap<u128, Timestamp> {
    let mut times = HashMap::default();
    for folder in files.chunk_by(ListedFile::is_in_same_folder) {
        for checked in folder.iter().filter_map(|file| checked_by(file.name())) {
            if let Ok(found) = folder.binary_search_by(|file| file.name().cmp(checked)) {
                times.extend(
                    TemporaryName::of(checked).map(|name| (name.id, folder[found].modified)),
                );
            }
        }
    }
    let has_its_file = |checked: &OsStr| {
        TemporaryName::of(checked).is_some_and(|name| times.contains_key(&name.id))
    };
    files.retain(|file| checked_by(file.name()).is_none_or(has_its_file));
    times
}

fn add_uploads(index: &mut IndexBuilder, files: &[ListedFile]) {
    let (uploads, names) =
        (index.uploads(), files.iter().filter_map(|file| UploadName::of(file.name())));
    names.filter_map(|name| UploadId::of(name.id.as_bytes())).for_each(|id| uploads.add(id));
}

fn add_to_index(index: &mut IndexBuilder, tree: usize, files: &[ListedFile]) {
    for folder in files.chunk_by(ListedFile::is_in_same_folder) {
        let folder_number = index.add_folder(tree, folder[0].folder().clone());
        let names = folder.iter().filter_map(|file| TemporaryName::of(file.name()));
        names.for_each(|name| index.add(name.id, folder_number, true));
    }
}
