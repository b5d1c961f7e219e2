//! Migrations. They are recorded in a table of ours, so `user_version` stays the user's.

use std::time::Duration;

use backon::{BlockingRetryable, ConstantBuilder};

use super::db::{Db, Dialect, params};
use super::{Catalog, Error, Result, damaged};
use crate::time::Timestamp;

struct Migration {
    name: &'static str,
    sqlite: &'static str,
    postgres: &'static str,
    /// Whether it concerns the four built-in tables, which `[[catalog.tables]]` replaces.
    built_in: bool,
}

macro_rules! migration {
    ($name:literal, built_in: $built_in:literal) => {
        Migration {
            name: $name,
            sqlite: include_str!(concat!("../../migrations/sqlite/", $name, ".sql")),
            postgres: include_str!(concat!("../../migrations/postgres/", $name, ".sql")),
            built_in: $built_in,
        }
    };
}

const MIGRATIONS: [Migration; 3] = [
    migration!("0001_service", built_in: false),
    migration!("0002_leases", built_in: false),
    migration!("0003_datasets", built_in: true),
];

impl Catalog {
    pub(super) fn migrate(&mut self) -> Result<()> {
        // Turning on WAL does not wait for a lock, so another replica's `init` makes it fail at once.
        let patience =
            ConstantBuilder::new().with_delay(Duration::from_millis(50)).with_max_times(6);
        (|| self.migrate_once()).retry(patience.with_jitter()).when(Error::is_transient).call()
    }

    fn migrate_once(&mut self) -> Result<()> {
        let config = self.config.clone();
        if self.read(|db| pending(db, &config))?.is_empty() {
            return Ok(());
        }
        let dialect = self.db.dialect();
        // The modes of a database that holds anything else are its owner's to choose.
        if dialect == Dialect::Sqlite
            && config.tables.is_empty()
            && self.db.scalar::<i64>("SELECT 1 FROM sqlite_schema", &[])?.is_none()
        {
            // Ranges of rows go a third faster with these pages than with SQLite's usual ones.
            self.db.script("PRAGMA page_size = 8192; PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL")?;
        }
        self.write(|db| {
            db.script(
                dialect.pick("", "SELECT pg_advisory_xact_lock(hashtext('lakesweep init'))"),
            )?;
            db.script("CREATE TABLE IF NOT EXISTS lakesweep_migrations (name TEXT PRIMARY KEY)")?;
            for migration in pending(db, &config)? {
                db.script(dialect.pick(migration.sqlite, migration.postgres))
                    .map_err(name_taken)?;
                db.execute(
                    "INSERT INTO lakesweep_migrations VALUES ($1)",
                    &params![migration.name],
                )?;
            }
            Ok(())
        })
    }

    pub(super) fn require_schema(&mut self) -> Result<()> {
        let config = self.config.clone();
        match self.read(|db| pending(db, &config))?.is_empty() {
            true => Ok(()),
            false => Err(Error::NotInitialised(config.database.to_string())),
        }
    }
}

fn name_taken(error: Error) -> Error {
    match error {
        Error::Failed(cause) if cause.contains("already exists") => Error::Mismatch(format!(
            "cannot create the built-in tables: {cause}; to sweep your own, list them under \
             [[catalog.tables]]"
        )),
        other => other,
    }
}

fn pending(db: &mut Db, config: &crate::config::CatalogConfig) -> Result<Vec<&'static Migration>> {
    let exists = db.dialect().pick(
        "SELECT 1 FROM sqlite_schema WHERE name = 'lakesweep_migrations'",
        "SELECT 1 WHERE to_regclass('lakesweep_migrations') IS NOT NULL",
    );
    let applied: Vec<String> = match db.scalar::<i64>(exists, &[])? {
        Some(_) => db.rows("SELECT name FROM lakesweep_migrations", &[], |row| row.get(0))?,
        None => Vec::new(),
    };
    if let Some(unknown) = applied.iter().find(|name| MIGRATIONS.iter().all(|m| m.name != *name)) {
        return Err(Error::Newer {
            catalog: config.database.to_string(),
            migration: unknown.clone(),
        });
    }
    let wanted = MIGRATIONS.iter().filter(|m| !m.built_in || config.tables.is_empty());
    Ok(wanted.filter(|m| applied.iter().all(|name| name != m.name)).collect())
}

/// The database's clock, where the view `lakesweep_clock` has yet to be made.
pub(super) fn server_time(db: &mut Db) -> Result<Timestamp> {
    let sql = db.dialect().pick(
        "SELECT CAST(unixepoch('subsec') * 1000 AS INTEGER)",
        "SELECT (extract(epoch FROM clock_timestamp()) * 1000)::bigint",
    );
    db.scalar(sql, &[])?.ok_or_else(|| damaged("the clock"))
}
