//! Writing and reading dataset versions in the built-in tables, each under a lease of its own.

use std::sync::Arc;
use std::time::Duration;

use super::endpoint::Pool;
use super::manager::check_dataset;
use super::renewer::{Lease, Renewer};
use super::{Error, ErrorKind, Limits, Result};
use crate::catalog::datasets::{self, Part};
use crate::catalog::db::Db;
use crate::catalog::leases::Ledger;
use crate::config::Config;
use crate::retention::{DatasetId, Kind, Version};
use crate::time::millis;

/// What the catalog lists of a dataset.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Dataset {
    /// Its id.
    pub id: DatasetId,
    /// The name of its source. A physical dataset whose source is not listed keeps every version.
    pub source: Option<String>,
    /// What it is.
    pub kind: Kind,
}

impl Dataset {
    /// A dataset of files in a source.
    pub fn physical(id: impl Into<DatasetId>, source: impl Into<String>) -> Self {
        Self { id: id.into(), source: Some(source.into()), kind: Kind::Physical }
    }

    /// An upload.
    pub fn home(id: impl Into<DatasetId>) -> Self {
        Self { id: id.into(), source: None, kind: Kind::Home }
    }
}

/// The catalog, for writers and readers. No sweep touches a version while a [`Writer`] or a [`Reader`]
/// has it, however long that takes.
///
/// Calls block; from async code, use a blocking task. Clones share their connections.
#[derive(Clone)]
pub struct Datasets {
    pool: Arc<Pool>,
    renewer: Arc<Renewer>,
}

impl Datasets {
    /// Connects to the config's catalog.
    pub fn open(config: &Config) -> Result<Self> {
        if !config.catalog.tables.is_empty() {
            return Err(ErrorKind::Invalid.because(
                "this catalog has [[catalog.tables]] in place of the built-in ones; write those with \
                 SQL, and hold their versions with `Manager::pin`",
            ));
        }
        Renewer::of_catalog(config).map(|(pool, renewer)| Self { pool, renewer })
    }

    /// Lists a source, or changes how long its versions stay valid.
    pub fn put_source(&self, name: &str, expire_after: Option<Duration>) -> Result<()> {
        let put = |db: &mut Db| datasets::put_source(db, name, expire_after.map(millis));
        self.pool.with(|catalog| Ok(catalog.write(put)?))
    }

    /// Begins a version: the catalog's time, or the next number if the dataset has used that.
    pub fn begin(&self, dataset: Dataset) -> Result<Writer> {
        if dataset.kind == Kind::Virtual {
            return Err(ErrorKind::Invalid.because("a virtual dataset stores no versions"));
        }
        let pin = self.pin(&dataset.id, |ledger| {
            let next =
                ledger.last_version(&dataset.id)?.map_or(Some(0), |last| last.0.checked_add(1));
            Ok(next.map(|next| Version(next.max(ledger.times.now.millis()))))
        })?;
        let full = || {
            ErrorKind::Conflict
                .because(format!("{:?} has used the last version", dataset.id.as_str()))
        };
        Ok(Writer { pin: pin.ok_or_else(full)?, dataset, is_sealed: false })
    }

    /// Pins the current version, if the dataset has one.
    pub fn read(&self, dataset: impl Into<DatasetId>) -> Result<Option<Reader>> {
        let dataset = dataset.into();
        let pin =
            self.pin(&dataset, |ledger| Ok(datasets::current_version(ledger.db, &dataset)?))?;
        Ok(pin.map(Reader))
    }

    /// Unlists a dataset, and says whether it was listed. Its rows go with the first sweep after the grace.
    pub fn drop_dataset(&self, dataset: impl Into<DatasetId>) -> Result<bool> {
        let dataset = dataset.into();
        self.pool.with(|catalog| Ok(catalog.write(|db| datasets::drop_dataset(db, &dataset))?))
    }

    /// Chooses a version and pins it in one transaction, so that no sweep comes between.
    fn pin(
        &self,
        dataset: &DatasetId,
        choose: impl FnOnce(&mut Ledger<'_>) -> Result<Option<Version>>,
    ) -> Result<Option<Pin>> {
        check_dataset(dataset)?;
        let lease = self.renewer.lease();
        let version = self.write(&lease, dataset, |db| {
            let mut ledger = Ledger::lock(db)?;
            let version = choose(&mut ledger)?;
            version.map(|version| ledger.pin(&lease.holder, dataset, version)).transpose()?;
            Ok(version)
        })?;
        Ok(version.map(|version| Pin {
            datasets: self.clone(),
            lease,
            dataset: dataset.clone(),
            version,
        }))
    }

    fn write<T>(
        &self,
        lease: &Arc<Lease>,
        dataset: &DatasetId,
        work: impl FnOnce(&mut Db) -> Result<T>,
    ) -> Result<T> {
        lease.renewing(|| {
            let value = self.pool.with(|catalog| catalog.write_dataset(dataset, work))?;
            Ok((value, Limits::of(&self.pool.config.leases)))
        })
    }
}

struct Pin {
    datasets: Datasets,
    lease: Arc<Lease>,
    dataset: DatasetId,
    version: Version,
}

impl Drop for Pin {
    fn drop(&mut self) {
        // If this fails the lease is no longer renewed, and expires.
        let _ = self.datasets.pool.with(|catalog| {
            let unpin = |ledger: &mut Ledger<'_>| {
                ledger.unpin(&self.lease.holder, &self.dataset, self.version)
            };
            Ok(catalog.write_leases(unpin)?)
        });
    }
}

/// A version that is being written. Dropped without a commit, its rows are left to the sweep.
///
/// A writer that stalled past the hard limit carries on if no sweep has touched its version, and
/// otherwise gets [`ErrorKind::Lost`]: a version with holes never becomes current.
pub struct Writer {
    pin: Pin,
    dataset: Dataset,
    /// Readers may see the version from the first try at a commit on.
    is_sealed: bool,
}

impl Writer {
    /// Its number.
    pub fn version(&self) -> Version {
        self.pin.version
    }

    /// Stores partition chunks, as (split key, payload), in one transaction. A key may come only once.
    pub fn add_chunks<K: AsRef<str>, P: AsRef<[u8]>>(
        &mut self,
        rows: impl IntoIterator<Item = (K, P)>,
    ) -> Result<()> {
        self.add(Part::Chunks, &Vec::from_iter(rows))
    }

    /// Stores multi-splits, as [`Self::add_chunks`] does chunks.
    pub fn add_splits<K: AsRef<str>, P: AsRef<[u8]>>(
        &mut self,
        rows: impl IntoIterator<Item = (K, P)>,
    ) -> Result<()> {
        self.add(Part::Splits, &Vec::from_iter(rows))
    }

    fn add(&mut self, part: Part, rows: &[(impl AsRef<str>, impl AsRef<[u8]>)]) -> Result<()> {
        let (Pin { datasets, lease, dataset, version }, is_sealed) = (&self.pin, self.is_sealed);
        datasets.write(lease, dataset, |db| {
            if is_sealed {
                return Err(ErrorKind::Conflict
                    .because(format!("version {version} is committed; begin another")));
            }
            let rows = rows.iter().map(|(key, payload)| (key.as_ref(), payload.as_ref()));
            datasets::add(db, part, dataset, *version, rows)?;
            Ok(Ledger::lock(db)?.pin(&lease.holder, dataset, *version)?)
        })
    }

    /// Makes this version the current one, unless a later one has been committed meanwhile. It is safe
    /// to repeat.
    pub fn commit(&mut self) -> Result<Version> {
        self.is_sealed = true;
        let (Dataset { id, source, kind }, version) = (&self.dataset, self.pin.version);
        self.pin.datasets.pool.with(|catalog| {
            catalog.write_dataset(id, |db| match datasets::current_version(db, id)? {
                Some(current) if current > version => Err(ErrorKind::Conflict.because(format!(
                    "version {current} of {:?} was committed while {version} was being written; \
                     begin another if it is still needed",
                    id.as_str()
                ))),
                _ => Ok(datasets::make_current(db, id, source.as_deref(), *kind, version)?),
            })
        })?;
        Ok(version)
    }
}

/// A version that stays whole while this lives, even once it is replaced or its dataset is dropped.
pub struct Reader(Pin);

/// A split key, and its payload.
type Row = (String, Option<Vec<u8>>);

impl Reader {
    /// Its number.
    pub fn version(&self) -> Version {
        self.0.version
    }

    /// Its partition chunks, as (split key, payload), in the order of their keys.
    pub fn chunks(&self) -> Result<Vec<Row>> {
        self.list(Part::Chunks)
    }

    /// Its multi-splits, likewise.
    pub fn splits(&self) -> Result<Vec<Row>> {
        self.list(Part::Splits)
    }

    fn list(&self, part: Part) -> Result<Vec<Row>> {
        let Pin { datasets, lease, dataset, version } = &self.0;
        datasets.pool.with(|catalog| {
            // The pin is seen in the same snapshot as the rows, so they are all there.
            catalog.read_leases(|ledger| {
                match ledger.has_pin(&lease.holder, dataset, *version)? {
                    true => Ok::<_, Error>(datasets::list(ledger.db, part, dataset, *version)?),
                    false => Err(ErrorKind::Lost.because(format!(
                        "the lease on version {version} of {:?} has expired; read it again",
                        dataset.as_str()
                    ))),
                }
            })
        })
    }
}
