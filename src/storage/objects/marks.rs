//! The quarantine of stores that cannot rename: a file stays where it is, and is marked.
//!
//! The marks are listed in objects named `.lakesweep/BATCH.UUID.json`. Such a list is never changed:
//! a shorter one is written, and then the old one is deleted. A crash can therefore leave a mark
//! too many, which does no harm, because a mark alone never removes anything.

use std::io::{self, BufReader, ErrorKind, Read};
use std::ops::RangeInclusive;
use std::sync::Mutex;

use foldhash::{HashMap, HashSet};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::check;
use super::collect::{ListingBuilder, split_path};
use super::pages::{Pages, Query};
use super::prefix::{Prefix, is_plain};
use super::purge::purge;
use super::requests::KEYS_PER_DELETE;
use crate::storage::batch::{Batch, QUARANTINE_FOLDER};
use crate::storage::listing::{ListedFile, Listing, Stop, check_stop, copy_of, if_present};
use crate::storage::object_address::Provider;
use crate::storage::store::{Operation, Quarantine, SkipReason};
use crate::storage::workers::Workers;
use crate::sync::lock;
use crate::time::Timestamp;

/// How many marks one list has.
const MARKS_PER_LIST: usize = 8 * KEYS_PER_DELETE;
/// How many lists are written or purged at once on S3. Elsewhere each delete is a request, and a run
/// must not go for minutes without checking whether it should stop.
const LISTS_AT_A_TIME: usize = 8;
/// A list with the longest keys that S3 allows is smaller.
const MAX_LIST_BYTES: u64 = 64 << 20;

#[derive(Serialize, Deserialize)]
struct MarkList {
    marks: Vec<ObjectMark>,
}

/// A file, as it was when it was marked.
#[derive(Serialize, Deserialize)]
struct ObjectMark {
    path: String,
    bytes: u64,
    modified_ms: i64,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "cannot read the marks in {key} ({cause}); deleting that object only makes its files wait again"
)]
struct UnreadableMarks {
    key: String,
    #[source]
    cause: serde_json::Error,
}

pub(super) struct MarkQuarantine {
    prefix: Prefix,
    /// The first and last path in each list that has been read, by its key. A list is read again
    /// only for files in that span.
    spans: Mutex<HashMap<String, RangeInclusive<String>>>,
}

impl MarkQuarantine {
    pub fn new(prefix: Prefix) -> Self {
        Self { prefix, spans: Mutex::default() }
    }

    /// The key of every list, with its batch. Anything else in the quarantine is not ours to touch.
    fn lists(&self) -> io::Result<Vec<(Batch, String)>> {
        let folder = format!("{}{QUARANTINE_FOLDER}/", self.prefix.text);
        let batch_of = |key: &str| {
            Batch::named(key[folder.len()..].strip_suffix(".json")?.rsplit_once('.')?.0.as_ref())
        };
        let mut pages = Pages::new(
            &self.prefix.client,
            Query { prefix: &folder, is_one_folder: true, ..Query::default() },
        );
        let mut lists = Vec::new();
        while !pages.is_done() {
            lists.extend(
                pages
                    .next_page()?
                    .objects
                    .into_iter()
                    .filter_map(|object| Some((batch_of(&object.key)?, object.key))),
            );
        }
        Ok(lists)
    }

    fn lists_of(&self, batch: Batch) -> io::Result<impl Iterator<Item = String>> {
        Ok(self.lists()?.into_iter().filter(move |(of, _)| *of == batch).map(|(_, key)| key))
    }

    /// A list that has been deleted since it was seen has no marks.
    fn read_list(&self, key: &str) -> io::Result<Vec<ObjectMark>> {
        let Some(body) =
            if_present(self.prefix.client.get(key, 0..u64::MAX).map_err(io::Error::from))?
        else {
            return Ok(Vec::new());
        };
        let mut json = Vec::new();
        BufReader::new(body).take(MAX_LIST_BYTES).read_to_end(&mut json)?;
        let list = serde_json::from_slice(&json)
            .map_err(|cause| io::Error::other(UnreadableMarks { key: key.into(), cause }));
        let MarkList { mut marks } = list?;
        marks.retain(|mark| is_plain(&mark.path));
        if let Some(span) = span_of(marks.iter().map(|mark| &mark.path)) {
            lock(&self.spans).insert(key.into(), span);
        }
        Ok(marks)
    }

    fn write_list(&self, batch: Batch, marks: Vec<ObjectMark>) -> io::Result<()> {
        let key =
            format!("{}{QUARANTINE_FOLDER}/{batch}.{}.json", self.prefix.text, Uuid::new_v4());
        Ok(self.prefix.client.put(&key, &serde_json::to_vec(&MarkList { marks })?)?)
    }

    fn read_batch(&self, batch: Batch, stop: Stop<'_>) -> io::Result<Listing> {
        let listing = Mutex::new(ListingBuilder::default());
        let add = |key: &String| -> io::Result<()> {
            check_stop(stop)?;
            let (marks, mut listing) = (self.read_list(key)?, lock(&listing));
            for in_folder in marks.chunk_by(|a, b| split_path(&a.path).0 == split_path(&b.path).0) {
                let files = in_folder.iter().map(|mark| {
                    (split_path(&mark.path).1, mark.bytes, Timestamp::from_millis(mark.modified_ms))
                });
                listing.folder(split_path(&in_folder[0].path).0).add(files);
            }
            Ok(())
        };
        // The lists are large, so only a few are in memory at once.
        for keys in self.lists_of(batch)?.collect::<Vec<_>>().chunks(LISTS_AT_A_TIME) {
            Workers::Remote.run(|| keys.par_iter().try_for_each(add))?;
        }
        Ok(std::mem::take(&mut *lock(&listing)).build())
    }

    fn mark(&self, batch: Batch, files: &[&ListedFile]) -> Vec<Result<(), SkipReason>> {
        let mark = |file: &&ListedFile| ObjectMark {
            path: path_of(file),
            bytes: file.len,
            modified_ms: file.modified.millis(),
        };
        let write = |files: &[&ListedFile]| match self
            .write_list(batch, files.iter().map(mark).collect())
        {
            Ok(()) => files.iter().map(|_| Ok(())).collect(),
            Err(error) => all_failed(files, &error),
        };
        Workers::Remote.run(|| files.par_chunks(MARKS_PER_LIST).flat_map_iter(write).collect())
    }

    /// Restores or purges the files that are still marked, and then drops their marks. The lists are
    /// read afresh, so that an `undo` since the run began is heeded.
    fn release(
        &self,
        operation: Operation,
        batch: Batch,
        files: &[&ListedFile],
    ) -> io::Result<Vec<Result<(), SkipReason>>> {
        let paths: Vec<_> = files.par_iter().map(|file| path_of(file)).collect();
        let Some(wanted) = span_of(paths.iter()) else { return Ok(Vec::new()) };
        let may_have_any = |key: &String| {
            lock(&self.spans)
                .get(key)
                .is_none_or(|span| span.start() <= wanted.end() && wanted.start() <= span.end())
        };
        let read = |key: String| Ok((self.read_list(&key)?, key));
        let keys: Vec<_> = self.lists_of(batch)?.filter(may_have_any).collect();
        let lists = Workers::Remote
            .run(|| keys.into_par_iter().map(read).collect::<io::Result<Vec<_>>>())?;
        let marked: HashSet<_> =
            lists.iter().flat_map(|(marks, _)| marks).map(|mark| &mark.path).collect();
        let is_marked: Vec<_> = paths.iter().map(|path| marked.contains(path)).collect();

        let still_marked: Vec<_> = files
            .iter()
            .zip(&is_marked)
            .filter(|(_, is_marked)| **is_marked)
            .map(|(file, _)| *file)
            .collect();
        let mut results = match operation {
            Operation::Purge => purge(&self.prefix, &still_marked),
            _ => Workers::Remote
                .run(|| still_marked.par_iter().map(|file| self.check_present(file)).collect()),
        }
        .into_iter();
        let result = |is_marked| {
            if is_marked {
                results.next().expect("there is a result for each file")
            } else {
                Err(SkipReason::Changed)
            }
        };
        let results: Vec<_> = is_marked.into_iter().map(result).collect();

        let settled = paths
            .iter()
            .zip(&results)
            .filter(|(_, result)| !matches!(result, Err(SkipReason::Failed(_))));
        let dropped = self.drop_marks(batch, lists, &settled.map(|(path, _)| path).collect());
        // The marks of purged files mean nothing any more, and the next run drops them.
        if operation == Operation::Purge { Ok(results) } else { dropped.map(|()| results) }
    }

    /// Only a file that is known to be gone fails to be restored.
    fn check_present(&self, file: &ListedFile) -> Result<(), SkipReason> {
        match self.prefix.stat(&file.path()) {
            Err(error) if error.kind() == ErrorKind::NotFound => Err(SkipReason::Gone),
            _ => Ok(()),
        }
    }

    fn drop_marks(
        &self,
        batch: Batch,
        lists: Vec<(Vec<ObjectMark>, String)>,
        paths: &HashSet<&String>,
    ) -> io::Result<()> {
        let shorten = |(mut marks, key): (Vec<ObjectMark>, String)| {
            let before = marks.len();
            marks.retain(|mark| !paths.contains(&mark.path));
            if marks.len() == before {
                return Ok(());
            } else if !marks.is_empty() {
                self.write_list(batch, marks)?;
            }
            Ok(self.prefix.client.delete(&key)?)
        };
        Workers::Remote.run(|| lists.into_par_iter().try_for_each(shorten))
    }
}

impl Quarantine for MarkQuarantine {
    fn leaves_files_in_place(&self) -> bool {
        true
    }

    fn files_at_a_time(&self) -> usize {
        match self.prefix.client.provider {
            Provider::S3 => LISTS_AT_A_TIME * MARKS_PER_LIST,
            Provider::Gcs | Provider::Azure => MARKS_PER_LIST,
        }
    }

    fn batches(&self) -> io::Result<Vec<Batch>> {
        let mut batches: Vec<_> = self.lists()?.into_iter().map(|(batch, _)| batch).collect();
        batches.sort();
        batches.dedup();
        Ok(batches)
    }

    fn list_batch(&self, batch: Batch, stop: Stop<'_>) -> Listing {
        self.read_batch(batch, stop).unwrap_or_else(Listing::failed)
    }

    fn apply(
        &self,
        operation: Operation,
        batch: Batch,
        files: &[&ListedFile],
    ) -> Vec<Result<(), SkipReason>> {
        let apply = |files| match operation {
            Operation::PutAway => self.mark(batch, files),
            Operation::Restore | Operation::Purge => self
                .release(operation, batch, files)
                .unwrap_or_else(|error| all_failed(files, &error)),
        };
        files.chunks(self.files_at_a_time()).flat_map(apply).collect()
    }

    /// A list goes with its last mark, so nothing is left.
    fn tidy(&self, _: Batch, _: &Listing) -> io::Result<()> {
        Ok(())
    }

    fn check_writable(&self) -> io::Result<()> {
        check::permissions(&self.prefix)
    }
}

fn all_failed(files: &[&ListedFile], error: &io::Error) -> Vec<Result<(), SkipReason>> {
    files.iter().map(|_| Err(SkipReason::Failed(copy_of(error)))).collect()
}

fn path_of(file: &ListedFile) -> String {
    file.path().to_string_lossy().into_owned()
}

fn span_of<'a>(paths: impl Iterator<Item = &'a String> + Clone) -> Option<RangeInclusive<String>> {
    Some(paths.clone().min()?.clone()..=paths.max()?.clone())
}
