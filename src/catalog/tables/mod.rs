//! The SQL for the user's own tables: their schema, their rules, and the rows of their families.

mod access;
mod backend;
mod conditions;
mod hypothetical;
mod keep;
mod marks;
mod postgres;
mod rule;
mod rule_sql;
mod sightings;
mod sqlite;
mod table;

pub(crate) use access::{Deletion, KeyLink, Nulling, RowAccess};
pub(crate) use backend::OpenWriter;
pub(crate) use hypothetical::ArchivedKeys;
pub(crate) use marks::RowMarks;
pub(crate) use rule::{CompiledRule, SurveyBasis, UnwantedRow};
pub(crate) use sightings::{GuardRecord, SightingBucket};
pub(crate) use table::{ColumnKind, ForeignKey, OnDelete, RowAddress, UserColumn, UserTable};

use super::db::{Access, Db};
use super::{Catalog, Error, Result};
use crate::config::CatalogConfig;
use backend::TableBackend;
use table::{join, quote};

fn backend_of(db: &Db) -> &'static dyn TableBackend {
    db.dialect().pick::<&dyn TableBackend>(&sqlite::SqliteTables, &postgres::PostgresTables)
}

/// An index that a sweep would use, and that a table lacks.
pub(crate) struct MissingIndex<'a> {
    pub table: &'a UserTable,
    pub columns: Vec<String>,
}

impl Catalog {
    /// Opens a database with read access alone, whether or not it has seen `init`.
    pub(crate) fn open_to_inspect(config: &CatalogConfig) -> Result<Self> {
        Ok(Self { initialised: false, ..Self::connect(config, Access::Read)? })
    }

    /// The table that the config calls `name`.
    pub(crate) fn find_table(&mut self, name: &str) -> Result<UserTable> {
        self.read(|db| match backend_of(db).find_table(db, name)? {
            Some(quoted_name) => backend_of(db).describe_table(db, &quoted_name),
            None => {
                Err(Error::Mismatch(format!("there is no table {name:?}; check `catalog.tables`")))
            }
        })
    }

    /// The table that has this foreign key.
    pub(crate) fn child_table(&mut self, key: &ForeignKey) -> Result<UserTable> {
        self.read(|db| backend_of(db).describe_table(db, &key.child))
    }

    pub(crate) fn foreign_keys_to(&mut self, table: &UserTable) -> Result<Vec<ForeignKey>> {
        self.read(|db| backend_of(db).foreign_keys_to(db, table))
    }

    pub(crate) fn tables_with_column(&mut self, column: &str) -> Result<Vec<String>> {
        self.read(|db| backend_of(db).tables_with_column(db, column))
    }

    /// The highest value, as text, that a column has in the first rows of its table.
    pub(crate) fn sample_value(
        &mut self,
        table: &UserTable,
        column: &UserColumn,
    ) -> Result<Option<String>> {
        let (value, table) = (column.of("t"), &table.source);
        let sql = format!(
            "SELECT max(CAST({value} AS TEXT)) FROM (SELECT {value} FROM {table} AS t LIMIT 1000) AS t"
        );
        self.read(|db| Ok(db.rows(&sql, &[], |row| Ok(row.get(0).ok()))?.pop().flatten()))
    }

    /// The statement that makes an index.
    pub(crate) fn create_index_statement(&self, index: &MissingIndex<'_>) -> String {
        let name = format!("{}_by_{}", index.table.name, index.columns.join("_"));
        let name = name.replace(|c: char| !c.is_alphanumeric(), "_");
        let columns = join(index.columns.iter().map(|column| quote(column)), ", ");
        backend_of(&self.db).create_index(index.table, &quote(&name), &columns)
    }

    /// The open transactions that have written to any of these tables, which have quoted names.
    pub(crate) fn open_writers(&mut self, tables: &[String]) -> Result<Vec<OpenWriter>> {
        let backend = backend_of(&self.db);
        if tables.is_empty() || backend.skip_locked().is_none() {
            return Ok(Vec::new());
        }
        self.read(|db| backend.open_writers(db, tables))
    }
}
