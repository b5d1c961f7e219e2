//! The catalog: the only place with SQL. It is written once, for SQLite and PostgreSQL alike.

pub(crate) mod archive;
mod clock;
pub(crate) mod datasets;
mod db;
mod error;
mod facts;
mod fence;
mod history;
pub(crate) mod leases;
mod schema;
mod space;
pub(crate) mod tables;
pub(crate) mod versions;

use std::time::{Duration, Instant};

pub(crate) use clock::ClockWatch;
pub(crate) use db::Space;
use db::{Access, Db, TransactionKind};
pub(crate) use error::Result;
use error::damaged;
pub use error::{Cause, Error};
pub(crate) use facts::FactKind;
pub use fence::{Epoch, Leadership};
pub(crate) use history::{ConfigUse, MAX_ACTIONS_OF_A_RUN, RunKind, TargetHistory, TargetRecord};
pub use history::{Due, RunRecord};
pub(crate) use schema::Subscribers;

use crate::config::{CatalogConfig, Database};
use crate::report::RunId;
use crate::time::Timestamp;

/// One blocking connection to a catalog.
pub struct Catalog {
    db: Db,
    config: CatalogConfig,
    access: Access,
    /// False only for a plan of the user's own tables, before `init`.
    initialised: bool,
    /// The leader's epoch, if this is a connection of the leader.
    epoch: Option<Epoch>,
    /// The run that this connection works for, if any.
    run: Option<RunId>,
}

impl Catalog {
    /// Creates or upgrades a catalog, and opens it. Several processes may do so at once.
    pub fn init(config: &CatalogConfig) -> Result<Self> {
        Self::init_with(config, Subscribers::MayLackTables)
    }

    pub(crate) fn init_with(config: &CatalogConfig, subscribers: Subscribers) -> Result<Self> {
        // A file that should hold the user's own tables must exist already.
        let access = if config.tables.is_empty() { Access::Create } else { Access::Write };
        let mut catalog = Self::connect(config, access)?;
        catalog.migrate(subscribers)?;
        catalog.repair_triggers()?;
        Ok(catalog)
    }

    /// Opens a catalog that exists. Only the default SQLite file is created on first use.
    pub fn open(config: &CatalogConfig) -> Result<Self> {
        if matches!(config.database, Database::Embedded(_)) {
            return Self::init(config);
        }
        let mut catalog = Self::connect(config, Access::Write)?;
        catalog.require_schema()?;
        Ok(catalog)
    }

    /// Opens a catalog for reading only. It needs no right to write, and changes no file.
    pub fn open_read_only(config: &CatalogConfig) -> Result<Self> {
        let has_own_tables = !config.tables.is_empty();
        let is_made_on_first_use =
            matches!(config.database, Database::Embedded(_)) && !has_own_tables;
        let mut catalog = match Self::connect(config, Access::Read) {
            Err(Error::Missing(_)) if is_made_on_first_use => return Self::empty_in_memory(config),
            connected => connected?,
        };
        match catalog.require_schema() {
            // The user's own tables can be planned before `init`.
            Err(Error::NotInitialised(_)) if has_own_tables => catalog.initialised = false,
            result => result?,
        }
        Ok(catalog)
    }

    /// Opens another connection for the same run. Its writes are fenced as this one's are, and it
    /// does not hold the run lock itself.
    pub(crate) fn connect_worker(&self) -> Result<Self> {
        let worker = Self::connect(&self.config, self.access)?;
        Ok(Self { initialised: self.initialised, epoch: self.epoch, run: self.run, ..worker })
    }

    fn connect(config: &CatalogConfig, access: Access) -> Result<Self> {
        Ok(Self::new(Db::open(config, access)?, config, access))
    }

    /// Stands in for a catalog that does not exist yet.
    fn empty_in_memory(config: &CatalogConfig) -> Result<Self> {
        let mut catalog = Self::new(Db::in_memory()?, config, Access::Read);
        catalog.migrate(Subscribers::AreReady)?;
        Ok(catalog)
    }

    fn new(db: Db, config: &CatalogConfig, access: Access) -> Self {
        Self { db, config: config.clone(), access, initialised: true, epoch: None, run: None }
    }

    /// What this connection was opened with.
    pub fn config(&self) -> &CatalogConfig {
        &self.config
    }

    /// Whether the `lakesweep_` tables are there. Without them there are no leases and no history.
    pub(crate) fn is_initialised(&self) -> bool {
        self.initialised
    }

    /// The time by the database's clock, so that all hosts agree on it.
    pub fn now(&mut self) -> Result<Timestamp> {
        if self.initialised { now(&mut self.db) } else { self.db.current_time() }
    }

    /// Runs `work` on one snapshot, in which it cannot write.
    fn read<T, E: From<Error>>(
        &mut self,
        work: impl FnOnce(&mut Db) -> Result<T, E>,
    ) -> Result<T, E> {
        self.db.transaction(TransactionKind::Read, work)
    }

    /// Runs `work` in one durable transaction. It fails if this connection's epoch or run is no
    /// longer the latest.
    fn write<T, E: From<Error>>(
        &mut self,
        work: impl FnOnce(&mut Db) -> Result<T, E>,
    ) -> Result<T, E> {
        self.fenced_transaction(TransactionKind::Write, work)
    }

    /// Like [`Self::write`], for a record that may be lost in a power cut.
    fn write_unsynced<T>(&mut self, work: impl FnOnce(&mut Db) -> Result<T>) -> Result<T> {
        self.fenced_transaction(TransactionKind::Unsynced, work)
    }

    /// Like [`Self::write`], for one of the many transactions of a long job. Afterwards it pauses for
    /// other writers, and returns how long it held its locks. On SQLite, a power cut may undo it.
    fn write_batch<T>(&mut self, work: impl FnOnce(&mut Db) -> Result<T>) -> Result<(T, Duration)> {
        let mut locked_at = Instant::now();
        let written = self.fenced_transaction(TransactionKind::Batch, |db| {
            locked_at = Instant::now();
            work(db)
        });
        let held = locked_at.elapsed();
        // The transaction is over, so a failure here must not be reported as its failure.
        let _ = self.yield_to_writers(held);
        Ok((written?, held))
    }

    /// Pauses between two transactions of a long job, so that other writers can take the lock. The
    /// last transaction held it for `held`.
    pub(crate) fn yield_to_writers(&mut self, held: Duration) -> Result<()> {
        self.db.yield_to_writers(held)
    }

    fn fenced_transaction<T, E: From<Error>>(
        &mut self,
        kind: TransactionKind,
        work: impl FnOnce(&mut Db) -> Result<T, E>,
    ) -> Result<T, E> {
        let (epoch, run) = (self.epoch, self.run);
        self.db.transaction(kind, |db| {
            fence::check(db, epoch, run)?;
            work(db)
        })
    }
}

/// The catalog's time, as its triggers also see it. It comes from a view so that tests can replace it.
fn now(db: &mut Db) -> Result<Timestamp> {
    db.scalar("SELECT now_ms FROM lakesweep_clock", &[])?.ok_or_else(|| damaged("lakesweep_clock"))
}
