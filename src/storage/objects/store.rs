//! Shows the objects and uploads below a prefix as a tree of files.

use std::io::{self, ErrorKind, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use rayon::prelude::*;

use super::check;
use super::client::ObjectClient;
use super::collect::{ListingBuilder, split_path};
use super::marks::MarkQuarantine;
use super::pages::{Object, Pages, Query};
use super::prefix::{Prefix, is_plain};
use super::scan::scan;
use super::uploads::{Upload, UploadName};
use crate::storage::address::Address;
use crate::storage::folder::remove_deepest_first;
use crate::storage::listing::{
    DirEntry, EntryKind, Filter, ListedFile, Listing, Stat, Stop, check_stop, if_present,
    is_skipped_folder,
};
use crate::storage::object_address::{ObjectAddress, Provider};
use crate::storage::store::{Quarantine, Store};
use crate::storage::workers::Workers;
use crate::sync::lock;

/// What older Hadoop connectors and Presto append to a folder's name to mark it.
const OLD_FOLDER_MARKER: &str = "_$folder$";

pub(in crate::storage) struct ObjectStore {
    address: ObjectAddress,
    prefix: Prefix,
    marks: MarkQuarantine,
}

impl ObjectStore {
    /// It is an error if nothing has the prefix, as it is if a local folder is missing. Otherwise a
    /// mistyped folder of savepoints would read as one that has none.
    pub fn open(address: &ObjectAddress) -> io::Result<Self> {
        let prefix =
            Prefix { client: Arc::new(ObjectClient::new(address)?), text: address.prefix() };
        let store =
            Self { address: address.clone(), marks: MarkQuarantine::new(prefix.clone()), prefix };
        let has_objects = if_present(store.stat(Path::new("")))?.is_some();
        if has_objects
            || store.prefix.text.is_empty()
            || store.uploads().is_ok_and(|uploads| !uploads.is_empty())
        {
            return Ok(store);
        }
        let advice = "no object is in it; if it is right and still empty, create it as a folder";
        Err(io::Error::new(ErrorKind::NotFound, advice))
    }

    fn uploads(&self) -> io::Result<Vec<Upload>> {
        match self.address.provider {
            Provider::S3 => Ok(self.prefix.client.uploads_below(&self.prefix.text)?),
            Provider::Gcs | Provider::Azure => Ok(Vec::new()),
        }
    }

    /// The folder and name of a key, unless walks pass over it. A folder's marker has no name.
    fn locate<'k>(&self, key: &'k str) -> Option<(&'k str, &'k str)> {
        let path = &key[self.prefix.text.len()..];
        let (folder, name) = match path.strip_suffix(OLD_FOLDER_MARKER) {
            Some(folder) => (folder, ""),
            None => split_path(path),
        };
        let is_skipped = folder.split('/').any(|part| is_skipped_folder(part.as_ref()));
        (!is_skipped && is_plain(path.strip_suffix('/').unwrap_or(path))).then_some((folder, name))
    }

    fn add_objects(
        &self,
        objects: &[Object],
        filter: &Filter<'_>,
        listing: &Mutex<ListingBuilder>,
    ) {
        let located: Vec<_> =
            objects.iter().filter_map(|object| Some((self.locate(&object.key)?, object))).collect();
        for in_folder in located.chunk_by(|a, b| a.0.0 == b.0.0) {
            let ((path, _), _) = in_folder[0];
            let mut is_chosen = filter(Path::new(path));
            let mut files: Vec<_> =
                in_folder.iter().filter(|((_, name), _)| !name.is_empty()).collect();
            let seen = files.len() as u64;
            // An object with the name of an upload could be taken for that upload.
            files.retain(|((_, name), _)| {
                UploadName::of(name).is_none() && is_chosen(name.as_ref())
            });
            drop(is_chosen);

            let mut listing = lock(listing);
            listing.files_seen += seen;
            let folder = listing.folder(path);
            folder
                .add(files.iter().map(|((_, name), object)| (*name, object.len, object.modified)));
        }
    }

    fn add_upload(
        &self,
        upload: &Upload,
        filter: &Filter<'_>,
        listing: &Mutex<ListingBuilder>,
    ) -> io::Result<()> {
        let key = upload.listed_key();
        let Some((folder, name)) = self.locate(&key).filter(|(_, name)| !name.is_empty()) else {
            return Ok(());
        };
        lock(listing).files_seen += 1;
        if filter(Path::new(folder))(name.as_ref())
            && let Some(stat) =
                if_present(self.prefix.client.stat_upload(upload).map_err(io::Error::from))?
        {
            lock(listing).folder(folder).add([(name, stat.len, stat.modified)].into_iter());
        }
        Ok(())
    }

    fn list_everything(&self, stop: Stop<'_>, filter: &Filter<'_>) -> io::Result<Listing> {
        let listing = Mutex::default();
        let add_upload = |upload: &Upload| {
            check_stop(stop)?;
            self.add_upload(upload, filter, &listing)
        };
        // Uploads come first, so that one which is completed meanwhile is seen in one form or the other.
        let uploads = self.uploads()?;
        Workers::Remote.run(|| uploads.par_iter().try_for_each(add_upload))?;
        drop(uploads);
        scan(&self.prefix.client, &self.prefix.text, stop, &|objects| {
            self.add_objects(objects, filter, &listing)
        })?;
        Ok(listing.into_inner().unwrap_or_else(PoisonError::into_inner).build())
    }
}

impl Store for ObjectStore {
    fn workers(&self) -> Workers {
        Workers::Remote
    }

    /// Uploads are left out. A folder that has nothing in it lists as empty, whether it is marked or not.
    fn list(&self, folder: &Path, visit: &mut dyn FnMut(DirEntry<'_>)) -> io::Result<()> {
        let prefix = self.prefix.of_folder(folder)?;
        let mut pages = Pages::new(
            &self.prefix.client,
            Query { prefix: &prefix, is_one_folder: true, ..Query::default() },
        );
        while !pages.is_done() {
            let page = pages.next_page()?;
            let mut visit_key = |key: &str, kind, stat| {
                let name = key[prefix.len()..].strip_suffix('/').unwrap_or(&key[prefix.len()..]);
                if name.contains('/') {
                    return Err(io::Error::other(
                        "the server's listing ignores its delimiter, so it cannot be trusted",
                    ));
                } else if is_plain(name) && !name.ends_with(OLD_FOLDER_MARKER) {
                    visit(DirEntry { name: name.as_ref(), kind, stat });
                }
                Ok(())
            };
            for Object { key, len, modified } in &page.objects {
                match key.ends_with('/') {
                    true if page.folders.contains(key) => {}
                    true => visit_key(key, EntryKind::Folder, None)?,
                    false => visit_key(
                        key,
                        EntryKind::File,
                        Some(Stat { kind: EntryKind::File, len: *len, modified: *modified }),
                    )?,
                }
            }
            page.folders.iter().try_for_each(|key| visit_key(key, EntryKind::Folder, None))?;
        }
        Ok(())
    }

    /// A failure cannot be put down to one folder, so then nothing is listed.
    fn walk(&self, stop: Stop<'_>, filter: &Filter<'_>) -> Listing {
        self.list_everything(stop, filter).unwrap_or_else(Listing::failed)
    }

    fn stat(&self, path: &Path) -> io::Result<Stat> {
        self.prefix.stat(path)
    }

    fn read(&self, path: &Path, range: Range<u64>) -> io::Result<Box<dyn Read + Send>> {
        Ok(self.prefix.client.get(&self.prefix.key(path)?, range)?)
    }

    fn read_in_bucket(
        &self,
        address: &Address,
        range: Range<u64>,
    ) -> io::Result<Box<dyn Read + Send>> {
        let Address::Objects(object) = address else { return Err(ErrorKind::NotFound.into()) };
        Ok(self
            .prefix
            .client
            .get(self.address.key_of(object).ok_or(ErrorKind::NotFound)?, range)?)
    }

    /// An object appears whole. An upload's writer shows only in the times of its parts.
    fn open_for_writing<'f>(&self, _: &[&'f ListedFile]) -> Vec<&'f ListedFile> {
        Vec::new()
    }

    fn remove_empty_folders(&self, folders: &[PathBuf]) -> io::Result<u64> {
        remove_deepest_first(folders, |folder| self.prefix.remove_marker_if_empty(folder))
    }

    fn quarantine(&self) -> &dyn Quarantine {
        &self.marks
    }

    fn blind_spot(&self) -> Option<&'static str> {
        self.prefix.client.is_minio().then_some(
            "this server, MinIO, cannot list open uploads by prefix, and forgets to list them at all \
             after a restart, so there may be more of them than this report shows",
        )
    }

    fn warnings(&self) -> Vec<String> {
        check::warnings(&self.prefix)
    }
}
