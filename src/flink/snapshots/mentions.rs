//! Searches a snapshot's state, and collects the files and folders that it mentions.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode;

use super::contents::{Contents, InProgressFile, ReferencedFolder};
use super::index::Index;
use crate::flink::format::metadata::StateOwner;
use crate::flink::format::search::search;
use crate::flink::format::uploads::{UploadMention, UploadReference};
use crate::flink::format::{Mention, Reference, Wanted, uuid};

/// The most folders, and files in progress, that are kept for one snapshot. Real jobs have far fewer.
const MAX_KEPT: usize = 10_000;

impl Contents {
    /// Adds what one piece of state mentions, and returns its length.
    pub(super) fn search(
        &mut self,
        owner: StateOwner,
        state: &mut dyn Read,
        index: &Index,
    ) -> io::Result<u64> {
        let is_writer = matches!(owner, StateOwner::SinkWriter(_));
        let (mut names_a_file, mut last_listed) = (false, None);
        let mut last_folder = None;
        let wanted = Wanted { buckets: is_writer, uploads: index.uploads.is_some() };
        let len = search(state, wanted, |mention| match mention {
            Mention::Uuid { id, before } => {
                let listed = index.contains(id).then_some(id);
                self.mentioned.extend(listed);
                names_a_file |= listed.is_some();
                if let Some(reference) = Reference::ending_after(before) {
                    // The uuid in the middle of the name was the mention before this one.
                    let in_name = |&id: &u128| uuid::last_in(reference.finished_name) == Some(id);
                    let listed = listed.or(last_listed.filter(in_name));
                    self.add_reference(id, &reference, listed, is_writer, &mut last_folder);
                    names_a_file = true;
                }
                last_listed = listed;
            }
            Mention::FirstHalf(half) => self.mentioned.extend(index.starting_with(half)),
            Mention::SecondHalf(half) => self.mentioned.extend(index.ending_in(half)),
            Mention::Bucket(bucket) if self.sink_bases.len() < MAX_KEPT => {
                let depth = bytes_as_path(bucket.id).iter().filter(|part| *part != "/").count();
                if let Some(base) = path_in(bucket.path).ancestors().nth(depth) {
                    self.sink_bases.insert(base.into());
                    self.add_file_system(base, before_path(bucket.path));
                }
            }
            Mention::Bucket(_) => {}
            Mention::Upload(mention) => names_a_file |= self.add_upload(mention, owner, index),
        })?;
        if let StateOwner::Operator(operator) | StateOwner::SinkWriter(operator) = owner
            && names_a_file
        {
            self.file_operators.insert(operator);
        }
        Ok(len)
    }

    /// `last_folder` is that of the last reference, and whether it was encoded.
    fn add_reference(
        &mut self,
        id: u128,
        reference: &Reference<'_>,
        listed_uuid: Option<u128>,
        is_writer: bool,
        last_folder: &mut Option<(Vec<u8>, bool)>,
    ) {
        // A committer also carries in-progress references, to files that may have been closed since.
        let is_in_progress = is_writer && reference.is_in_progress();
        // Long runs of references are to one folder, and looking it up costs more than all the rest.
        let is_same = |(folder, is_encoded): &(Vec<u8>, bool)| {
            folder == reference.folder && *is_encoded == reference.is_encoded
        };
        if !last_folder.as_ref().is_some_and(is_same) {
            *last_folder = Some((reference.folder.to_vec(), reference.is_encoded));
        } else if listed_uuid.is_none() && !is_in_progress {
            return self.add_referenced(id);
        }
        let folder = match reference.is_encoded {
            true => percent_decode(reference.folder).into(),
            false => std::borrow::Cow::Borrowed(reference.folder),
        };
        self.add_file_system(path_in(&folder), before_path(&folder));
        let (folder, name) = (path_in(&folder), OsStr::from_bytes(reference.finished_name));
        self.add_file(id, folder, name, listed_uuid, is_in_progress);
    }

    /// Returns whether the mention is of an upload.
    fn add_upload(&mut self, mention: UploadMention<'_>, owner: StateOwner, index: &Index) -> bool {
        let is_in_pieces = owner == StateOwner::Channel;
        match (mention, &index.uploads) {
            (UploadMention::Fragment(fragment), Some(uploads)) => {
                let listed = uploads.ending_in(fragment);
                self.mentioned.extend(listed);
                if is_in_pieces {
                    self.mentioned.extend(uploads.with_middle(fragment));
                }
                listed.is_some()
            }
            (UploadMention::Reference(reference), _) if !is_in_pieces => self.add_upload_reference(
                reference,
                matches!(owner, StateOwner::SinkWriter(_)),
                index,
            ),
            _ => false,
        }
    }

    fn add_upload_reference(
        &mut self,
        reference: UploadReference<'_>,
        is_writer: bool,
        index: &Index,
    ) -> bool {
        let uri = reference.uri.map(|uri| percent_decode(uri).collect::<Vec<_>>());
        let Some((key, upload)) = reference.upload else {
            let folder =
                uri.as_deref().map_or(Some(Path::new("")), |uri| path_in_s3(uri)?.parent());
            self.unreadable_folders.extend(
                folder.filter(|_| self.unreadable_folders.len() < MAX_KEPT).map(Into::into),
            );
            self.unreadable_folders
                .extend((self.unreadable_folders.len() == MAX_KEPT).then(PathBuf::new));
            return false;
        };
        // Only the URI has the bucket, and only the key is spelt as it is stored.
        let bucket =
            uri.as_deref().and_then(|uri| path_in_s3(uri)?.iter().nth(1)).unwrap_or_default();
        let path = Path::new("/").join(bucket).join(bytes_as_path(key));
        let Some((folder, name)) = path.parent().zip(path.file_name()) else { return false };
        self.add_file_system(folder, uri.as_deref().map_or(b"s3:", before_path));
        let listed = [Some(upload.as_uuid()), uuid::last_in(name.as_bytes())]
            .into_iter()
            .flatten()
            .find(|&id| index.contains(id));
        self.add_file(
            upload.as_uuid(),
            folder,
            name,
            listed,
            is_writer && reference.is_in_progress,
        );
        true
    }

    /// Adds the temporary file `id`, which will be finished as `name` in `folder`.
    fn add_file(
        &mut self,
        id: u128,
        folder: &Path,
        name: &OsStr,
        listed_uuid: Option<u128>,
        is_in_progress: bool,
    ) {
        match self.folders.get_mut(folder) {
            Some(known) => known.listed_uuid = known.listed_uuid.or(listed_uuid),
            None => self.add_folder(
                folder.into(),
                ReferencedFolder { finished_name: name.into(), listed_uuid },
            ),
        }
        self.add_referenced(id);
        if is_in_progress && self.in_progress.len() < MAX_KEPT {
            self.in_progress.push(InProgressFile { id, finished_path: folder.join(name) });
        }
    }

    fn add_referenced(&mut self, id: u128) {
        if self.referenced.len() < MAX_KEPT {
            self.referenced.insert(id);
        }
    }

    fn add_file_system(&mut self, folder: &Path, start: &[u8]) {
        let known = &mut self.file_systems;
        if !start.is_empty() && known.len() < 2 * MAX_KEPT && !known.contains_key(folder) {
            known.insert(folder.into(), String::from_utf8_lossy(start).into());
        }
    }

    fn add_folder(&mut self, path: PathBuf, folder: ReferencedFolder) {
        if let Some(known) = self.folders.get_mut(&path) {
            known.listed_uuid = known.listed_uuid.or(folder.listed_uuid);
        } else if self.folders.len() < MAX_KEPT {
            self.folders.insert(path, folder);
        } else {
            self.has_more_folders = true;
        }
    }

    /// Adds what [`Self::search`] found in another piece of the same snapshot.
    pub(super) fn merge(&mut self, piece: Self) {
        self.file_operators.extend(piece.file_operators);
        self.mentioned.extend(piece.mentioned);
        piece.folders.into_iter().for_each(|(path, folder)| self.add_folder(path, folder));
        self.has_more_folders |= piece.has_more_folders;
        self.sink_bases.extend(piece.sink_bases);
        self.file_systems.extend(piece.file_systems);
        self.unreadable_folders.extend(piece.unreadable_folders);
        self.in_progress.extend(piece.in_progress);
        self.referenced.extend(piece.referenced);
        self.read_bytes += piece.read_bytes;
    }
}

pub(super) fn bytes_as_path(bytes: &[u8]) -> &Path {
    OsStr::from_bytes(bytes).as_ref()
}

/// `/BUCKET/KEY`, if this is a URI on S3.
fn path_in_s3(uri: &[u8]) -> Option<&Path> {
    [&b"s3:/"[..], b"s3a:/", b"s3p:/"]
        .iter()
        .find_map(|scheme| uri.strip_prefix(*scheme))
        .map(bytes_as_path)
}

/// What [`path_in`] leaves out.
fn before_path(uri: &[u8]) -> &[u8] {
    &uri[..uri.len() - path_in(uri).as_os_str().len()]
}

/// The path in what Flink wrote, as [`Address::path`](crate::storage::Address::path) would give it.
fn path_in(uri: &[u8]) -> &Path {
    if let Some(path) = path_in_s3(uri) {
        return path;
    }
    let from_first_slash = |text: &[u8]| memchr::memchr(b'/', text).unwrap_or(text.len());
    let path = &uri[from_first_slash(uri)..];
    bytes_as_path(match path.strip_prefix(b"//") {
        Some(host_and_path) => &host_and_path[from_first_slash(host_and_path)..],
        None => path,
    })
}
