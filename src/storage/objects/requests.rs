//! Reads, writes and deletes objects by their keys.

use std::fmt::Write;
use std::io::{self, ErrorKind, Read};
use std::ops::Range;

use foldhash::{HashMap, HashSet};
use rayon::prelude::*;
use serde::Deserialize;
use ureq::BodyReader;
use ureq::http::{Method, StatusCode};

use super::client::{ObjectClient, Request, header};
use super::error::{ObjectError, Permission, Refusal};
use super::pages::http_time;
use crate::storage::listing::{EntryKind, Stat, copy_of};
use crate::storage::object_address::Provider;
use crate::storage::workers::Workers;

/// The most keys that S3 deletes in one request.
pub(super) const KEYS_PER_DELETE: usize = 1000;

impl ObjectClient {
    /// `None` if the answer is a 404. That has no body, so it could also mean a missing bucket.
    pub fn head(&self, key: &str) -> Result<Option<Stat>, ObjectError> {
        let answer = match self.open(&Request::new(Permission::Read, Method::HEAD, key)) {
            Err(ObjectError::Refused(Refusal { status: 404, .. })) => return Ok(None),
            answer => answer?,
        };
        let header = |name| header(answer.headers(), name);
        // SeaweedFS and Azure answer for their folders too.
        let is_folder = header("x-ms-meta-hdi_isfolder") == Some("true")
            || header("content-type") == Some("httpd/unix-directory");
        let len = header("x-goog-stored-content-length").or(header("content-length"));
        Ok(Some(Stat {
            kind: if is_folder { EntryKind::Folder } else { EntryKind::File },
            len: len
                .and_then(|len| len.parse().ok())
                .ok_or(ObjectError::Lacks("Content-Length"))?,
            modified: http_time(header("last-modified").unwrap_or_default()),
        }))
    }

    pub fn get(&self, key: &str, range: Range<u64>) -> Result<Box<dyn Read + Send>, ObjectError> {
        let request = Request::new(Permission::Read, Method::GET, key);
        let request = match (range.start, range.end) {
            (start, end) if start >= end => return Ok(Box::new(io::empty())),
            (0, u64::MAX) => request,
            (start, end) => request
                .header("range", format!("bytes={start}-{}", (end - 1).min(i64::MAX as u64 / 2))),
        };
        let answer = match self.open(&request) {
            Err(ObjectError::Refused(Refusal { status: 416, .. })) => {
                return Ok(Box::new(io::empty()));
            }
            answer => answer?,
        };
        let sent_range = header(answer.headers(), "content-range")
            .filter(|_| answer.status() == StatusCode::PARTIAL_CONTENT);
        if !sent_range
            .map_or(range.start == 0, |sent| sent.starts_with(&format!("bytes {}-", range.start)))
        {
            return Err(ObjectError::Lacks("Content-Range"));
        }
        Ok(Box::new(Download(answer.into_body().into_reader()).take(range.end - range.start)))
    }

    pub fn put(&self, key: &str, bytes: &[u8]) -> Result<(), ObjectError> {
        let request = Request::new(Permission::Write, Method::PUT, key).body(bytes);
        self.call(&if self.provider == Provider::Azure {
            request.header("x-ms-blob-type", "BlockBlob")
        } else {
            request
        })
    }

    /// An object that is not there counts as deleted, as it does on S3.
    pub fn delete(&self, key: &str) -> Result<(), ObjectError> {
        match self.call(&Request::new(Permission::Delete, Method::DELETE, key)) {
            Err(ObjectError::Refused(refusal)) if refusal.is_not_found() => Ok(()),
            deleted => deleted,
        }
    }

    /// Deletes objects with as few requests as the provider allows. The results are in their order.
    pub fn delete_all(&self, keys: &[&str]) -> Vec<io::Result<()>> {
        Workers::Remote.run(|| match self.provider {
            Provider::S3 => keys
                .par_chunks(KEYS_PER_DELETE)
                .with_max_len(1)
                .flat_map_iter(|keys| self.delete_together(keys))
                .collect(),
            Provider::Gcs | Provider::Azure => {
                keys.par_iter().map(|key| Ok(self.delete(key)?)).collect()
            }
        })
    }

    /// A key counts as deleted only if the answer says so. S3 can throttle single keys of a request,
    /// and those are sent again.
    fn delete_together(&self, keys: &[&str]) -> Vec<io::Result<()>> {
        let (mut deleted, mut refused) =
            (HashSet::default(), HashMap::<String, Refusal>::default());
        let attempt = || {
            let is_open = |key: &&str| !deleted.contains(*key) && !refused.contains_key(*key);
            let body = delete_request(keys.iter().copied().filter(is_open));
            let request = Request::new(Permission::Delete, Method::POST, "")
                .with("delete", "")
                .body(body.as_bytes());
            let answer: DeleteResult = self.ask_once(&request)?;
            deleted.extend(answer.deleted.into_iter().map(|entry| entry.key));
            let errors = answer
                .error
                .into_iter()
                .map(|entry| (entry.key, self.refusal(Permission::Delete, &entry.code)));
            let (mut passing, lasting): (Vec<_>, Vec<_>) =
                errors.partition(|(_, why)| why.is_transient());
            refused.extend(lasting);
            passing.pop().map_or(Ok(()), |(_, why)| Err(ObjectError::Refused(why)))
        };
        let failure = self.with_retry(attempt).err().map(io::Error::from);
        let result = |key: &&str| match (refused.remove(*key), &failure) {
            (Some(refusal), _) => Err(ObjectError::Refused(refusal).into()),
            _ if deleted.contains(*key) => Ok(()),
            (None, Some(failure)) => Err(copy_of(failure)),
            (None, None) => Err(io::Error::other("the server did not say that it deleted it")),
        };
        keys.iter().map(result).collect()
    }
}

fn delete_request<'k>(keys: impl Iterator<Item = &'k str>) -> String {
    let mut xml = String::from(r#"<Delete xmlns="http://s3.amazonaws.com/doc/2006-03-01/">"#);
    for key in keys {
        write!(xml, "<Object><Key>{}</Key></Object>", quick_xml::escape::escape(key))
            .expect("a string takes any text");
    }
    xml + "</Delete>"
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct DeleteResult {
    deleted: Vec<DeleteEntry>,
    error: Vec<DeleteEntry>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct DeleteEntry {
    key: String,
    code: String,
}

/// The body of an object. A connection that breaks must not look like an object that is cut short.
struct Download(BodyReader<'static>);

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|cause| match cause.kind() {
            ErrorKind::Interrupted => cause,
            _ => io::Error::new(
                ErrorKind::ConnectionAborted,
                format!("the download broke off: {cause}"),
            ),
        })
    }
}
