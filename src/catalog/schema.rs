//! Migrations. They are recorded in a table of ours, so SQLite's `user_version` stays the user's.

use std::time::Duration;

use backon::{BlockingRetryable, ConstantBuilder};

use super::db::{Db, DialectSql, params};
use super::{Catalog, Error, Result};
use crate::config::CatalogConfig;

struct Migration {
    name: &'static str,
    sql: DialectSql,
    /// Whether it concerns the built-in tables, which a catalog with `[[catalog.tables]]` lacks.
    built_in: bool,
}

macro_rules! migration {
    ($name:literal, built_in: $built_in:literal) => {
        Migration {
            name: $name,
            sql: DialectSql {
                sqlite: include_str!(concat!("../../migrations/sqlite/", $name, ".sql")),
                postgres: include_str!(concat!("../../migrations/postgres/", $name, ".sql")),
            },
            built_in: $built_in,
        }
    };
}

const MIGRATIONS: &[Migration] = &[
    migration!("0001_service", built_in: false),
    migration!("0002_leases", built_in: false),
    migration!("0003_datasets", built_in: true),
    migration!("0004_run_lock", built_in: false),
    migration!("0005_archive", built_in: false),
    migration!("0006_retention", built_in: true),
    TRIGGERS,
    migration!("0008_facts", built_in: false),
    migration!("0009_targets", built_in: false),
    migration!("0010_own_tables", built_in: false),
    migration!("0011_plans", built_in: false),
    migration!("0012_trends", built_in: false),
];

/// The migration that creates the triggers on `datasets`. It can be run again to repair them.
const TRIGGERS: Migration = migration!("0007_triggers", built_in: true);

/// The migration that creates the built-in tables, and their names. They have no `lakesweep_`
/// prefix, so an application may already use them.
const CREATES_BUILT_IN_TABLES: &str = "0003_datasets";
const BUILT_IN_TABLES: [&str; 4] = ["sources", "datasets", "partition_chunks", "multi_splits"];

/// What is known of those who subscribe to the database through logical replication.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Subscribers {
    MayLackTables,
    AreReady,
}

impl Catalog {
    /// Applies the migrations that the catalog lacks.
    pub(super) fn migrate(&mut self, subscribers: Subscribers) -> Result<()> {
        // Turning on WAL does not wait for a lock, so another replica's `init` makes it fail at once.
        let backoff =
            ConstantBuilder::new().with_delay(Duration::from_millis(50)).with_max_times(6);
        let migrate = || self.try_migrate(subscribers);
        migrate.retry(backoff.with_jitter()).when(Error::is_transient).call()
    }

    fn try_migrate(&mut self, subscribers: Subscribers) -> Result<()> {
        if self.is_up_to_date()? {
            return Ok(());
        }
        let config = self.config.clone();
        // The settings of an application's database are its owner's to choose.
        if config.tables.is_empty() {
            self.db.configure_if_empty()?;
        }
        self.write(|db| {
            db.lock_migrations()?;
            db.script("CREATE TABLE IF NOT EXISTS lakesweep_migrations (name TEXT PRIMARY KEY)")?;
            if subscribers == Subscribers::MayLackTables {
                refuse_publications(db)?;
            }
            // Another process may have applied some while this one waited for the lock.
            pending(db, &config)?.into_iter().try_for_each(|migration| apply(db, migration))
        })
    }

    /// Puts back the triggers on `datasets` if they are missing, changed or disabled.
    pub(super) fn repair_triggers(&mut self) -> Result<()> {
        if !self.config.tables.is_empty() || self.read_versions(|tables| tables.has_triggers())? {
            return Ok(());
        }
        self.write(|db| {
            db.lock_migrations()?;
            db.dialect_script(TRIGGERS.sql)
        })
    }

    /// Fails unless the catalog has every migration that it needs.
    pub(super) fn require_schema(&mut self) -> Result<()> {
        // A user who may only read SQLite's file has to start over if a writer has just changed it.
        let backoff = ConstantBuilder::new().with_delay(Duration::ZERO).with_max_times(1);
        let is_busy = |error: &Error| matches!(error, Error::Busy(_));
        match (|| self.is_up_to_date()).retry(backoff).when(is_busy).call()? {
            true => Ok(()),
            false => Err(Error::NotInitialised(self.config.database.to_string())),
        }
    }

    fn is_up_to_date(&mut self) -> Result<bool> {
        let config = self.config.clone();
        Ok(self.read(|db| pending(db, &config))?.is_empty())
    }
}

fn apply(db: &mut Db, migration: &Migration) -> Result<()> {
    if migration.name == CREATES_BUILT_IN_TABLES {
        refuse_taken_names(db)?;
    }
    db.dialect_script(migration.sql)?;
    db.execute("INSERT INTO lakesweep_migrations VALUES ($1)", &params![migration.name]).map(drop)
}

/// A subscriber stops at the first change to a table that it lacks, and the server then keeps its log.
fn refuse_publications(db: &mut Db) -> Result<()> {
    let Some(name) = db.publications_in_use()?.into_iter().next() else { return Ok(()) };
    Err(Error::Mismatch(format!(
        "the publication {name:?} would include lakesweep's new tables, and a subscriber that lacks \
         them would stop; publish your tables by name or, once every subscriber is ready, run \
         `lakesweep init --force`"
    )))
}

fn refuse_taken_names(db: &mut Db) -> Result<()> {
    for table in BUILT_IN_TABLES {
        if db.name_is_taken(table)? {
            return Err(Error::Mismatch(format!(
                "cannot create the built-in tables: the table {table} already exists; to sweep \
                 your own, list them under [[catalog.tables]]"
            )));
        }
    }
    Ok(())
}

/// The migrations that this config needs and the database lacks, in order.
fn pending(db: &mut Db, config: &CatalogConfig) -> Result<Vec<&'static Migration>> {
    let applied: Vec<String> = match db.table_exists("lakesweep_migrations")? {
        true => db.rows("SELECT name FROM lakesweep_migrations", &[], |row| row.get(0))?,
        false => Vec::new(),
    };
    let is_known = |name: &str| MIGRATIONS.iter().any(|migration| migration.name == name);
    if let Some(unknown) = applied.iter().find(|name| !is_known(name)) {
        let catalog = config.database.to_string();
        return Err(Error::Newer { catalog, migration: unknown.clone() });
    }
    let is_needed = |migration: &&Migration| !migration.built_in || config.tables.is_empty();
    let is_missing = |migration: &&Migration| !applied.iter().any(|name| name == migration.name);
    Ok(MIGRATIONS.iter().filter(is_needed).filter(is_missing).collect())
}
