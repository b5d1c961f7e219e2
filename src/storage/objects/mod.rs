//! Folders on S3, Google Cloud Storage and Azure.
//!
//! `client` sends requests, which `reqsign` signs. `pages`, `scan`, `uploads` and `requests` are the
//! calls that a sweep needs. `store` shows the keys below a prefix as a tree of files, and `marks`
//! is its quarantine.

mod check;
mod client;
mod collect;
mod endpoint;
mod error;
mod host;
mod marks;
mod pages;
mod prefix;
mod purge;
mod requests;
mod scan;
mod store;
mod uploads;

pub(crate) use endpoint::parse_endpoint;
pub(super) use store::ObjectStore;
pub(crate) use uploads::UploadName;
