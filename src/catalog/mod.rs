//! The catalog: the only place with SQL. It is written once, for SQLite and PostgreSQL alike.

pub(crate) mod datasets;
pub(crate) mod db;
mod error;
mod fence;
mod history;
pub(crate) mod leases;
pub(crate) mod rows;
mod schema;
mod space;

use std::time::{Duration, Instant};

use db::{Access, Db};
pub use error::Error;
pub(crate) use error::Result;
pub use fence::{Epoch, Leadership};
pub(crate) use history::MAX_ACTIONS_OF_A_RUN;
pub(crate) use history::log;
pub use history::{Due, RunRecord};
pub(crate) use space::Space;

use crate::config::{CatalogConfig, Database};
use crate::report::RunId;
use crate::time::Timestamp;

/// One blocking connection to a catalog.
pub struct Catalog {
    db: Db,
    config: CatalogConfig,
    /// False only for a plan of the user's own tables, before `init`.
    initialised: bool,
    epoch: Option<Epoch>,
    run: Option<RunId>,
}

impl Catalog {
    /// Creates or upgrades a catalog, and opens it. Several processes may do so at once.
    pub fn init(config: &CatalogConfig) -> Result<Self> {
        // The user's own tables cannot be in a file that is not there.
        let access = if config.tables.is_empty() { Access::Create } else { Access::Write };
        let mut catalog = Self::new(Db::open(config, access)?, config);
        catalog.migrate()?;
        Ok(catalog)
    }

    /// Opens a catalog that exists. Only the embedded one is made on first use.
    pub fn open(config: &CatalogConfig) -> Result<Self> {
        if matches!(config.database, Database::Embedded(_)) {
            return Self::init(config);
        }
        let mut catalog = Self::new(Db::open(config, Access::Write)?, config);
        catalog.require_schema()?;
        Ok(catalog)
    }

    /// Opens a catalog with read access alone, and changes no file.
    pub fn open_read_only(config: &CatalogConfig) -> Result<Self> {
        let embedded = matches!(config.database, Database::Embedded(_)) && config.tables.is_empty();
        let mut catalog = match Db::open(config, Access::Read) {
            Err(Error::Missing(_)) if embedded => {
                let mut empty = Self::new(Db::in_memory()?, config);
                empty.migrate()?;
                empty
            }
            db => Self::new(db?, config),
        };
        match catalog.require_schema() {
            Err(Error::NotInitialised(_)) if !config.tables.is_empty() => {
                catalog.initialised = false
            }
            other => other?,
        }
        Ok(catalog)
    }

    fn new(db: Db, config: &CatalogConfig) -> Self {
        Self { db, config: config.clone(), initialised: true, epoch: None, run: None }
    }

    /// What this connection was opened with.
    pub fn config(&self) -> &CatalogConfig {
        &self.config
    }

    /// Whether the `lakesweep_` tables are there. Without them there are no leases and no history.
    pub(crate) fn is_initialised(&self) -> bool {
        self.initialised
    }

    /// The time by the database's clock, which is the one that every host goes by.
    pub fn now(&mut self) -> Result<Timestamp> {
        if self.initialised { now(&mut self.db) } else { schema::server_time(&mut self.db) }
    }

    /// Runs `work` on one snapshot, in which it cannot write.
    pub(crate) fn read<T, E: From<Error>>(
        &mut self,
        work: impl FnOnce(&mut Db) -> Result<T, E>,
    ) -> Result<T, E> {
        let begin =
            self.db.dialect().pick("BEGIN", "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY");
        self.db.transaction(begin, work)
    }

    /// Runs `work` in one durable transaction, unless this connection's epoch or run is superseded.
    pub(crate) fn write<T, E: From<Error>>(
        &mut self,
        work: impl FnOnce(&mut Db) -> Result<T, E>,
    ) -> Result<T, E> {
        let (epoch, run) = (self.epoch, self.run);
        self.db.transaction(self.db.dialect().pick("BEGIN IMMEDIATE", "BEGIN"), |db| {
            fence::check(db, epoch, run)?;
            work(db)
        })
    }

    /// [`Self::write`] for one of many transactions in a row, after which other writers get their turn.
    /// Also returns how long it held them up. A power cut may undo it.
    pub(crate) fn write_in_turn<T>(
        &mut self,
        work: impl FnOnce(&mut Db) -> Result<T>,
    ) -> Result<(T, Duration)> {
        let mut locked = Instant::now();
        self.db.relax(true)?;
        let written = self.write(|db| {
            locked = Instant::now();
            work(db)
        });
        let held = locked.elapsed();
        // A failure from here on must not look like that of work which is committed.
        let _ = self.db.relax(false).and_then(|()| self.make_room(held));
        Ok((written?, held))
    }

    /// Lets other writers in, between transactions of a long job. The last one took `held`.
    pub(crate) fn make_room(&mut self, held: Duration) -> Result<()> {
        self.db.make_room(held)
    }
}

/// The time that the triggers also see. It comes from a view so that tests can replace it.
pub(crate) fn now(db: &mut Db) -> Result<Timestamp> {
    db.scalar("SELECT now_ms FROM lakesweep_clock", &[])?.ok_or_else(|| damaged("lakesweep_clock"))
}

fn damaged(table: &str) -> Error {
    Error::Mismatch(format!(
        "{table} has been changed by another program; restore it from a backup"
    ))
}
