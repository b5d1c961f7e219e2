//! Lists keys page by page, and notices a listing that breaks off, repeats or ignores its prefix.

use std::hash::{BuildHasher, Hash};

use chrono::DateTime;
use foldhash::HashSet;
use serde::Deserialize;
use ureq::http::Method;

use super::client::{ObjectClient, Request};
use super::error::{ObjectError, Permission};
use crate::storage::object_address::Provider;
use crate::time::Timestamp;

/// A server may send pages with nothing in them while it passes over deleted keys, but not for ever.
const MAX_EMPTY_PAGES: usize = 1000;

pub(super) struct Object {
    /// It ends in a slash if the object only marks a folder.
    pub key: String,
    pub len: u64,
    pub modified: Timestamp,
}

pub(super) struct Page {
    pub objects: Vec<Object>,
    /// The prefixes of the subfolders, each ending in a slash, if the listing is of one folder.
    pub folders: Vec<String>,
}

/// Which keys to list.
#[derive(Clone, Copy, Default)]
pub(super) struct Query<'a> {
    pub prefix: &'a str,
    /// Whether keys in subfolders are rolled up into [`Page::folders`].
    pub is_one_folder: bool,
    /// Only S3 and GCS can start in the middle.
    pub start_after: Option<&'a str>,
    pub page_size: Option<&'a str>,
}

/// The pages of one listing.
pub(super) struct Pages<'a> {
    client: &'a ObjectClient,
    query: Query<'a>,
    token: Option<String>,
    is_done: bool,
    progress: ListingProgress,
}

impl<'a> Pages<'a> {
    pub fn new(client: &'a ObjectClient, query: Query<'a>) -> Self {
        Self { client, query, token: None, is_done: false, progress: ListingProgress::default() }
    }

    pub fn is_done(&self) -> bool {
        self.is_done
    }

    /// The next page that has something in it, or an empty one at the end.
    pub fn next_page(&mut self) -> Result<Page, ObjectError> {
        loop {
            let (page, token) = match self.client.provider {
                Provider::S3 | Provider::Gcs => self.list_objects()?,
                Provider::Azure => self.list_blobs()?,
            };
            let keys = || page.objects.iter().map(|object| &object.key).chain(&page.folders);
            if !keys().all(|key| key.starts_with(self.query.prefix)) {
                return Err(IGNORES_PREFIX);
            }
            let first_key = keys().next();
            self.progress.check(first_key, token.as_ref())?;
            (self.is_done, self.token) = (token.is_none(), token);
            if first_key.is_some() || self.is_done {
                return Ok(page);
            }
        }
    }

    fn request(&self) -> Request<'_> {
        let prefix = Some(self.query.prefix).filter(|prefix| !prefix.is_empty());
        Request::new(Permission::List, Method::GET, "")
            .with("prefix", prefix)
            .with("delimiter", self.query.is_one_folder.then_some("/"))
    }

    fn list_objects(&self) -> Result<(Page, Option<String>), ObjectError> {
        let request = (self.request().with("list-type", "2"))
            .with("max-keys", self.query.page_size)
            .with("start-after", self.query.start_after.filter(|_| self.token.is_none()))
            .with("continuation-token", self.token.as_deref());
        let answer: ListBucketResult = self.client.ask(&request)?;
        let token =
            answer.next_continuation_token.filter(|token| answer.is_truncated && !token.is_empty());
        if answer.is_truncated && token.is_none() {
            return Err(BREAKS_OFF);
        }
        let object = |ListedKey { key, size, last_modified }| Object {
            key,
            len: size,
            modified: iso_time(&last_modified),
        };
        let objects = answer.contents.into_iter().map(object).collect();
        let folders = answer.common_prefixes.into_iter().map(|folder| folder.prefix).collect();
        Ok((Page { objects, folders }, token))
    }

    fn list_blobs(&self) -> Result<(Page, Option<String>), ObjectError> {
        let request = (self.request().with("restype", "container").with("comp", "list"))
            .with("include", "metadata")
            .with("maxresults", self.query.page_size)
            .with("marker", self.token.as_deref());
        let EnumerationResults { blobs, next_marker } = self.client.ask(&request)?;
        let object = |Blob { name, properties, metadata }| Object {
            key: if metadata.is_folder.eq_ignore_ascii_case("true") { name + "/" } else { name },
            len: properties.content_length,
            modified: http_time(&properties.last_modified),
        };
        let objects = blobs.blob.into_iter().map(object).collect();
        let folders = blobs.blob_prefix.into_iter().map(|folder| folder.name).collect();
        Ok((Page { objects, folders }, Some(next_marker).filter(|marker| !marker.is_empty())))
    }
}

pub(super) const IGNORES_PREFIX: ObjectError =
    ObjectError::Listing("has keys outside the prefix that was asked for");
pub(super) const BREAKS_OFF: ObjectError =
    ObjectError::Listing("breaks off without saying where to go on");

/// Tells whether a listing of any kind is getting anywhere.
#[derive(Default)]
pub(super) struct ListingProgress {
    /// The hashes of each page's first item, and of each token.
    seen: HashSet<u64>,
    empty_pages: usize,
}

impl ListingProgress {
    pub fn check(
        &mut self,
        first_item: Option<impl Hash>,
        next_token: Option<impl Hash>,
    ) -> Result<(), ObjectError> {
        self.empty_pages = if first_item.is_some() { 0 } else { self.empty_pages + 1 };
        let item = first_item.map(|item| self.seen.hasher().hash_one(("item", item)));
        let token = next_token.map(|token| self.seen.hasher().hash_one(("token", token)));
        let is_new = item.into_iter().chain(token).all(|hash| self.seen.insert(hash));
        match is_new && self.empty_pages <= MAX_EMPTY_PAGES {
            true => Ok(()),
            false => Err(ObjectError::Listing("repeats itself")),
        }
    }
}

/// A time that cannot be read is 0, which the rules take for an unknown age.
pub(super) fn iso_time(text: &str) -> Timestamp {
    Timestamp::from_millis(
        DateTime::parse_from_rfc3339(text).map_or(0, |time| time.timestamp_millis()),
    )
}

pub(super) fn http_time(text: &str) -> Timestamp {
    Timestamp::from_millis(
        DateTime::parse_from_rfc2822(text).map_or(0, |time| time.timestamp_millis()),
    )
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ListBucketResult {
    is_truncated: bool,
    next_continuation_token: Option<String>,
    #[serde(default)]
    contents: Vec<ListedKey>,
    #[serde(default)]
    common_prefixes: Vec<CommonPrefix>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ListedKey {
    key: String,
    size: u64,
    #[serde(default)]
    last_modified: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct CommonPrefix {
    prefix: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct EnumerationResults {
    blobs: Blobs,
    #[serde(default)]
    next_marker: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Blobs {
    blob: Vec<Blob>,
    blob_prefix: Vec<BlobPrefix>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Blob {
    name: String,
    properties: BlobProperties,
    #[serde(default)]
    metadata: BlobMetadata,
}

#[derive(Deserialize)]
struct BlobProperties {
    #[serde(rename = "Content-Length")]
    content_length: u64,
    #[serde(rename = "Last-Modified")]
    last_modified: String,
}

#[derive(Default, Deserialize)]
struct BlobMetadata {
    /// Azure lists a folder as an empty blob with this mark.
    #[serde(default, rename = "hdi_isfolder")]
    is_folder: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct BlobPrefix {
    name: String,
}
