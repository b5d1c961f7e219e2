//! Leases for writers that cooperate: one writer for each file, and dataset versions that a sweep
//! leaves alone while they are written or read.
//!
//! | To | Use |
//! |---|---|
//! | write files | [`Client`], which renews its lease in the background |
//! | write and read dataset versions | [`Datasets`], which also renews in the background |
//! | take each step yourself, including the renewals | [`Manager`] |
//! | expire leases, as the service's leader does | [`Monitor`] |

// Each module uses only those below it.
mod target;

mod client;
mod datasets;

mod renewer;

mod endpoint;

mod request;

mod manager;
mod monitor;
mod survey;

mod expiry;
mod recovery;

mod disk;

mod permissions;
mod status;

mod path;
mod rules;

mod error;

pub use client::{Client, File};
pub use datasets::{Dataset, Datasets, Reader, Writer};
pub(crate) use endpoint::CatalogPool;
pub use error::{Error, ErrorKind, Result};
pub use manager::Manager;
pub use monitor::Monitor;
pub(crate) use request::LeaseRequest;
pub(crate) use rules::check_interval;
pub use rules::{Existing, Fate, Salvage};
pub use status::{FileStatus, Limits, Recovery};
pub(crate) use target::{last_expired_renewal, targets};

pub use crate::catalog::leases::State;
