//! Lease operations. The command line, the HTTP API and the client all come through here.
//!
//! No transaction is open while a file is touched, so a slow disk never delays another holder's renewal.

mod acquire;
mod commit;
mod recover;

use std::path::Path;

use super::disk::{self, TargetFiles};
use super::error::{ErrorKind, Result};
use super::expiry::basis_for;
use super::path::{LeasePath, generation_of};
use super::rules::{self, Existing, ExpiryBasis};
use super::status::FileStatus;
use crate::catalog::Catalog;
use crate::catalog::leases::{FileRecord, Generation, LeaseTransaction};
use crate::config::Config;
use crate::retention::{DatasetId, Version};

const MAX_HOLDER_BYTES: usize = 200;
const MAX_DATASET_BYTES: usize = 2048;

/// Runs lease operations, using the catalog's clock. It keeps no state, and the caller must renew.
///
/// A `holder` is any name that no other writer uses. A `file` is the temporary path that
/// [`open`](Self::open) or [`resume`](Self::resume) returned. A `target` is the final path that a
/// commit publishes the file to.
pub struct Manager<'a> {
    catalog: &'a mut Catalog,
    config: &'a Config,
    expiry_basis: ExpiryBasis,
    /// Whether the writers are other processes, which may belong to other users.
    serves_clients: bool,
}

impl<'a> Manager<'a> {
    /// A manager for writers in this process. A lease's age is the time since its stored renewal.
    pub fn new(catalog: &'a mut Catalog, config: &'a Config) -> Self {
        Self { expiry_basis: basis_for(catalog), catalog, config, serves_clients: false }
    }

    /// A manager as the service runs it. A lease ages only while a [`Monitor`](super::Monitor) is
    /// running, and new files can be written by every user who can write to their folder.
    pub fn serving(catalog: &'a mut Catalog, config: &'a Config) -> Self {
        Self { catalog, config, expiry_basis: ExpiryBasis::MonitoredTime, serves_clients: true }
    }

    pub(super) fn config(&self) -> &Config {
        self.config
    }

    /// Renews the lease on all of a holder's files and pins.
    pub fn renew(&mut self, holder: &str) -> Result<()> {
        self.renew_all(&[holder]).remove(0)
    }

    /// Renews several leases in one transaction. Returns one result for each holder, in order.
    pub(crate) fn renew_all(&mut self, holders: &[&str]) -> Vec<Result<()>> {
        let valid_holders = holders.iter().copied().filter(|holder| check_holder(holder).is_ok());
        let renewed = self.catalog.write_leases(|leases| leases.renew(valid_holders));
        let result_for = |holder: &&str| {
            check_holder(holder)?;
            match &renewed {
                Ok(renewed) if renewed.contains(*holder) => Ok(()),
                Ok(_) => Err(ErrorKind::Lost.because(format!(
                    "{holder:?} has no lease: it expired, was taken, or covers nothing any more"
                ))),
                Err(error) => Err(error.clone().into()),
            }
        };
        holders.iter().map(result_for).collect()
    }

    /// Keeps a version from the sweep while the holder's lease lasts. Fails if it has been swept.
    pub fn pin(&mut self, holder: &str, dataset: &DatasetId, version: Version) -> Result<()> {
        check_holder(holder)?;
        check_dataset(dataset)?;
        self.catalog.write_dataset(dataset, |transaction| {
            let mut leases = transaction.lock_leases()?;
            leases.pin(holder, dataset, version)?;
            check_holder_limit(&mut leases, holder, self.config)
        })
    }

    /// Releases a pin. It is safe to repeat.
    pub fn unpin(&mut self, holder: &str, dataset: &DatasetId, version: Version) -> Result<()> {
        check_holder(holder)?;
        check_dataset(dataset)?;
        Ok(self.catalog.write_leases(|leases| leases.unpin(holder, dataset, version))?)
    }

    /// Lists up to `limit` files whose targets sort after `after`, of one holder or of all.
    pub fn list(
        &mut self,
        holder: Option<&str>,
        after: &str,
        limit: u64,
    ) -> Result<Vec<FileStatus>> {
        holder.map_or(Ok(()), check_holder)?;
        // PostgreSQL refuses a NUL. No target has one, so cutting there selects the same targets.
        let after = after.split('\0').next().unwrap_or_default();
        let page = self.catalog.read_leases(|leases| leases.page_of_files(holder, after, limit))?;
        let status = |(file, renewed_at)| FileStatus { renewed_at, ..FileStatus::from(file) };
        Ok(page.into_iter().map(status).collect())
    }
}

/// The record of a temporary file that its holder may use.
struct HeldFile {
    /// The record as it is in the catalog.
    stored: FileRecord,
    /// The record with this holder in it. It differs from `stored` when a successor uses a recovered
    /// file without having resumed it.
    held: FileRecord,
}

/// Finds the record of the temporary file at `path`. Fails unless `holder` may use that file.
fn held_file(leases: &mut LeaseTransaction<'_>, holder: &str, path: &Path) -> Result<HeldFile> {
    check_holder(holder)?;
    let generation = require_generation(path)?;
    let Some(stored) = leases.file_by_generation(&generation)? else {
        return Err(rules::lease_lost(&path.to_string_lossy()));
    };
    let held = rules::require_holder(&stored, holder, &generation)?;
    Ok(HeldFile { stored, held })
}

fn require_generation(path: &Path) -> Result<Generation> {
    generation_of(path).ok_or_else(|| {
        ErrorKind::Invalid.because(format!(
            "{path:?} is not a temporary file; give the path that `open` or `resume` returned"
        ))
    })
}

/// Fails if something is at the target that a commit may not replace.
fn check_target(files: &TargetFiles<'_>, path: &LeasePath, existing: Existing) -> Result<()> {
    let problem = match files.stat_target().map_err(|cause| path.io_error("look at", cause))? {
        Some(stat) if disk::regular_file_length(&stat).is_none() => {
            "exists and is not a regular file"
        }
        Some(_) if existing == Existing::Keep => {
            "exists; replace it with `--overwrite` (in the API, `overwrite`), or choose another name"
        }
        _ => return Ok(()),
    };
    Err(ErrorKind::Exists.because(format!("{} {problem}", path.absolute)))
}

/// Fails if the holder now has too many files and pins. The error rolls the transaction back.
fn check_holder_limit(
    leases: &mut LeaseTransaction<'_>,
    holder: &str,
    config: &Config,
) -> Result<()> {
    let limit = config.leases.max_per_holder;
    if leases.lease(holder)?.is_some_and(|lease| lease.held > limit) {
        return Err(ErrorKind::Limit.because(format!(
            "{holder:?} has {limit} files and pins; finish some, or raise `leases.max_per_holder`"
        )));
    }
    Ok(())
}

fn check_holder(holder: &str) -> Result<()> {
    if (1..=MAX_HOLDER_BYTES).contains(&holder.len()) && !holder.contains(char::is_control) {
        return Ok(());
    }
    Err(ErrorKind::Invalid.because(format!(
        "a holder's name has 1 to {MAX_HOLDER_BYTES} bytes, and no control character"
    )))
}

pub(super) fn check_dataset(dataset: &DatasetId) -> Result<()> {
    if dataset.as_str().len() <= MAX_DATASET_BYTES && !dataset.as_str().contains('\0') {
        return Ok(());
    }
    Err(ErrorKind::Invalid
        .because(format!("a dataset's id has at most {MAX_DATASET_BYTES} bytes, and no NUL")))
}
