//! The keys below one prefix, by their paths from there.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

use super::client::ObjectClient;
use super::pages::{Pages, Query};
use super::uploads::UploadName;
use crate::storage::listing::{EntryKind, Stat};
use crate::storage::object_address::Provider;

#[derive(Clone)]
pub(super) struct Prefix {
    pub client: Arc<ObjectClient>,
    /// Empty, or ending in a slash.
    pub text: String,
}

impl Prefix {
    /// The key at a relative path. Paths also come from the bytes of Flink's state, and none may
    /// lead out of the prefix.
    pub fn key(&self, path: &Path) -> io::Result<String> {
        let path =
            path.to_str().map(|path| path.trim_end_matches('/')).filter(|path| is_plain(path));
        Ok(format!("{}{}", self.text, path.ok_or(ErrorKind::NotFound)?))
    }

    /// What the keys in the folder at a relative path start with.
    pub fn of_folder(&self, path: &Path) -> io::Result<String> {
        if path == "" { Ok(self.text.clone()) } else { Ok(self.key(path)? + "/") }
    }

    /// Deletes the object that marks a folder, if nothing else is in that folder.
    pub fn remove_marker_if_empty(&self, folder: &Path) -> io::Result<bool> {
        let (client, key, prefix) = (&self.client, self.key(folder)?, self.of_folder(folder)?);
        let mut pages =
            Pages::new(client, Query { prefix: &prefix, page_size: Some("2"), ..Query::default() });
        let is_azure_folder = || {
            Ok::<_, io::Error>(
                client.provider == Provider::Azure
                    && client.head(&key)?.is_some_and(|stat| stat.kind == EntryKind::Folder),
            )
        };
        let marker = match &pages.next_page()?.objects[..] {
            [only] if only.key == prefix && only.len == 0 && pages.is_done() => &prefix,
            [] if is_azure_folder()? => &key,
            _ => return Ok(false),
        };
        client.delete(marker)?;
        Ok(true)
    }

    /// Looks up an object, an upload or a folder.
    pub fn stat(&self, path: &Path) -> io::Result<Stat> {
        if path != "" {
            let key = self.key(path)?;
            if let Some(name) = UploadName::of(&key) {
                let upload = self.client.find_upload(&name)?.ok_or(ErrorKind::NotFound)?;
                return Ok(self.client.stat_upload(&upload)?);
            } else if let Some(stat) = self.client.head(&key)? {
                return Ok(stat);
            }
        }
        // A folder has no time of its own. It existed no later than any object in it.
        let prefix = self.of_folder(path)?;
        let page = Pages::new(
            &self.client,
            Query { prefix: &prefix, page_size: Some("16"), ..Query::default() },
        )
        .next_page()?;
        let modified =
            page.objects.iter().map(|object| object.modified).min().ok_or(ErrorKind::NotFound)?;
        Ok(Stat { kind: EntryKind::Folder, len: 0, modified })
    }
}

/// Whether a path means the same as a key, as a file's path and in XML. Flink writes no other.
pub(super) fn is_plain(path: &str) -> bool {
    !path.bytes().any(|byte| byte.is_ascii_control())
        && path.split('/').all(|part| !matches!(part, "" | "." | ".."))
}
