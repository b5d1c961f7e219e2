//! An open store together with its address, which its errors name.

use std::io;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::address::Address;
use super::local::{self, Links};
use super::objects::ObjectStore;
use super::store::Store;
use super::tree::FolderTree;
use super::{hdfs, sandbox};
use crate::report::Check;

/// The store at one address.
#[derive(Clone)]
pub(crate) struct Root {
    pub address: Address,
    store: Arc<dyn Store>,
}

/// A store's error, with what to do if systemd's sandbox may be its cause.
#[derive(Debug, thiserror::Error)]
#[error("{}", match root {
    Address::Local(path) => sandbox::explain(cause, path),
    _ => cause.to_string(),
})]
pub(crate) struct StorageError {
    root: Address,
    #[source]
    pub cause: io::Error,
}

impl StorageError {
    /// What to append to the message if the folder in the config's `key` could not be opened. An
    /// object store's other errors say themselves what to do.
    pub fn advice_on(&self, key: &str) -> String {
        match self.root {
            Address::Objects(_) if self.cause.kind() != io::ErrorKind::NotFound => String::new(),
            Address::Objects(_) => format!("; otherwise correct `{key}`"),
            _ => format!("; mount it, or correct `{key}`"),
        }
    }
}

/// A folder that could not be listed.
#[derive(Debug, thiserror::Error)]
#[error("cannot list {}, so its files stay until it can be read: {cause}", folder.display())]
pub(crate) struct ListError {
    folder: PathBuf,
    #[source]
    cause: StorageError,
}

impl Root {
    pub fn open(address: &Address, links: Links) -> Result<Self, StorageError> {
        let tree = |folder| Arc::new(FolderTree::new(folder)) as Arc<dyn Store>;
        let store = match address {
            Address::Local(path) => local::open(path, links).map(tree),
            Address::Hdfs(url) => hdfs::open(url).map(tree),
            Address::Objects(objects) => {
                ObjectStore::open(objects).map(|store| Arc::new(store) as _)
            }
        };
        let store = store.map_err(|cause| StorageError { root: address.clone(), cause })?;
        Ok(Self { address: address.clone(), store })
    }

    /// The whole address of something at a relative path, for people.
    pub fn full_path(&self, relative: &Path) -> PathBuf {
        self.address.full_path(relative)
    }

    /// What `check` should warn of in the store itself.
    pub fn check_store(&self, subject: &str) -> Vec<Check> {
        let warnings = self.blind_spot().map(String::from).into_iter().chain(self.warnings());
        warnings.map(|warning| Check::warned(subject, warning)).collect()
    }

    pub fn error(&self, cause: io::Error) -> StorageError {
        StorageError { root: self.address.clone(), cause }
    }

    pub fn list_error(&self, folder: &Path, cause: io::Error) -> ListError {
        ListError { folder: self.full_path(folder), cause: self.error(cause) }
    }
}

impl Deref for Root {
    type Target = dyn Store;

    fn deref(&self) -> &Self::Target {
        &*self.store
    }
}
