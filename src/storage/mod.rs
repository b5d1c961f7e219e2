//! The stores that hold files, behind one boundary: local or mounted file systems, HDFS, and object
//! stores.
//!
//! [`Root::open`] gives a [`Store`](store::Store) for an [`Address`]. A store reads its files, and has a
//! [`Quarantine`](store::Quarantine) that says how it puts them away.

mod address;
mod batch;
mod folder;
mod glob;
mod hdfs;
mod listing;
mod local;
mod object_access;
mod object_address;
mod objects;
mod open_files;
mod rename;
mod root;
pub(crate) mod sandbox;
mod store;
mod tree;
mod walk;
mod workers;

pub(crate) use address::{Address, AddressError, resolve, resolve_folder};
pub(crate) use batch::{Batch, QUARANTINE_FOLDER};
pub(crate) use folder::Folder;
pub(crate) use glob::{FolderGlob, GlobMatches};
pub(crate) use listing::{
    EntryKind, ListedFile, Listing, Stat, Stop, check_stop, if_present, is_skipped_folder,
};
pub(crate) use local::{Links, LocalFolder, open as open_local};
pub(crate) use object_access::{ObjectAccess, S3Keys, S3Settings};
pub(crate) use object_address::Provider;
pub(crate) use objects::{UploadName, parse_endpoint};
pub(crate) use rename::open_in_batch;
pub(crate) use root::{ListError, Root, StorageError};
pub(crate) use store::{Operation, SkipReason};
pub(crate) use workers::Workers;
