//! The `[catalog]` section.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde::Deserialize;

use super::error::Invalid;
use super::postgres::{ConnectionStringError, PostgresAddress};
use super::tables::{self, OwnTable};
use super::value::Secret;

const MAX_CONNECTIONS: usize = 64;

/// Where the catalog is, and which tables are swept.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CatalogConfig {
    /// The database.
    pub database: Database,
    /// PostgreSQL's password. It overrides one from any other place.
    pub password: Option<Secret>,
    /// The most connections on which a run works at the same time. On SQLite, only one writes.
    pub connections: usize,
    /// The user's own tables, in the order of the sweep. If there are none, the built-in tables are swept.
    pub tables: Vec<OwnTable>,
}

impl Default for CatalogConfig {
    fn default() -> Self {
        Self { database: Database::default(), password: None, connections: 3, tables: Vec::new() }
    }
}

impl CatalogConfig {
    /// A config that sweeps this database's built-in tables.
    pub fn new(database: Database) -> Self {
        Self { database, ..Self::default() }
    }

    /// Checks the section, and makes its paths absolute, starting from `base`.
    pub(super) fn validate(&mut self, base: &Path) -> Result<(), Invalid> {
        if let Database::Embedded(path) | Database::Sqlite(path) = &mut self.database {
            *path = base.join(&path);
        }
        if let Some(password) = &mut self.password {
            password.resolve_path(base);
        }
        if !(1..=MAX_CONNECTIONS).contains(&self.connections) {
            let problem = format!("it must be from 1 to {MAX_CONNECTIONS}");
            return Err(Invalid::new("catalog.connections", problem));
        }
        tables::validate(&self.tables)
    }
}

/// A database, as the config or `--catalog` names it. It prints without its password.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum Database {
    /// The default SQLite file, which is created when it is first needed.
    Embedded(PathBuf),
    /// A SQLite file that the user named.
    Sqlite(PathBuf),
    /// A database on a PostgreSQL server.
    Postgres(PostgresAddress),
}

impl Database {
    /// Whether the text that this was parsed from holds a secret, and so must not be printed.
    pub(crate) fn holds_secret(&self) -> bool {
        matches!(self, Self::Postgres(address) if address.holds_secret())
    }
}

impl Default for Database {
    fn default() -> Self {
        Self::Embedded("catalog.db".into())
    }
}

impl FromStr for Database {
    type Err = ConnectionStringError;

    fn from_str(text: &str) -> Result<Self, ConnectionStringError> {
        if text.trim().is_empty() {
            return Err(ConnectionStringError::Empty);
        }
        let address = PostgresAddress::recognise(text)?;
        Ok(address.map_or_else(|| Self::Sqlite(text.into()), Self::Postgres))
    }
}

impl TryFrom<String> for Database {
    type Error = ConnectionStringError;

    fn try_from(text: String) -> Result<Self, ConnectionStringError> {
        text.parse()
    }
}

impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Embedded(path) | Self::Sqlite(path) => path.display().fmt(f),
            Self::Postgres(address) => address.fmt(f),
        }
    }
}
