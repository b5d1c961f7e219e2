//! Reading, locking and removing the rows of families, inside one transaction.

use std::ops::ControlFlow;

use super::backend::TableBackend;
use super::backend_of;
use super::rule::{CompiledRule, SurveyBasis, UnwantedRow};
use super::rule_sql::{RowScope, shown_columns};
use super::table::{ForeignKey, RowAddress, UserTable, all_of, spell_key};
use crate::catalog::archive::{Removal, RowSelection};
use crate::catalog::db::Db;
use crate::catalog::{Catalog, Result};
use crate::report::Action;
use crate::time::Timestamp;

/// One transaction on the user's tables. That of a plan locks nothing and changes nothing.
pub(crate) struct RowAccess<'a, 'r> {
    transaction: Transaction<'a, 'r>,
    backend: &'static dyn TableBackend,
}

enum Transaction<'a, 'r> {
    Read(&'a mut Db),
    Remove(&'a mut Removal<'r>),
}

/// A foreign key with its two tables.
#[derive(Clone, Copy)]
pub(crate) struct KeyLink<'a> {
    pub child: &'a UserTable,
    pub parent: &'a UserTable,
    pub key: &'a ForeignKey,
}

/// A row that points at another.
pub(crate) struct PointingRow {
    pub address: RowAddress,
    pub parent: RowAddress,
}

/// Rows of one table to delete.
pub(crate) struct Deletion<'a> {
    pub table: &'a UserTable,
    pub rows: Vec<&'a RowAddress>,
}

/// Rows of one table in which to set some columns to NULL.
pub(crate) struct Nulling<'a> {
    pub table: &'a UserTable,
    pub rows: Vec<&'a RowAddress>,
    pub columns: &'a [String],
}

impl Catalog {
    /// [`RowAccess::pins`]. There are none before `init`.
    pub(crate) fn pins_in_force(
        &mut self,
        expired_by: Option<Timestamp>,
    ) -> Result<Vec<(String, i64)>> {
        if self.initialised {
            self.read_rows(|access| access.pins(expired_by))
        } else {
            Ok(Vec::new())
        }
    }

    /// Runs `work` on one snapshot of the user's tables.
    pub(crate) fn read_rows<T>(
        &mut self,
        work: impl FnOnce(&mut RowAccess<'_, '_>) -> Result<T>,
    ) -> Result<T> {
        self.read(|db| {
            let backend = backend_of(db);
            work(&mut RowAccess { transaction: Transaction::Read(db), backend })
        })
    }
}

impl<'a, 'r> RowAccess<'a, 'r> {
    pub fn removing(removal: &'a mut Removal<'r>) -> Result<Self> {
        let backend = backend_of(removal.db());
        backend.begin_removal(removal.db())?;
        Ok(Self { transaction: Transaction::Remove(removal), backend })
    }

    fn db(&mut self) -> &mut Db {
        match &mut self.transaction {
            Transaction::Read(db) => db,
            Transaction::Remove(removal) => removal.db(),
        }
    }

    /// Whether this is the transaction of a sweep.
    pub fn removes(&self) -> bool {
        matches!(self.transaction, Transaction::Remove(_))
    }

    /// Whether no other connection can write while this transaction is open.
    pub fn excludes_writers(&self) -> bool {
        self.removes() && self.backend.skip_locked().is_none()
    }

    /// Whether a row that is not at its address any more must have been deleted.
    pub fn has_stable_addresses(&self) -> bool {
        self.backend.has_stable_addresses()
    }

    /// Whether it is certain that no other connection has written since the survey.
    pub fn is_unchanged_since(&mut self, survey: &SurveyBasis) -> Result<bool> {
        let backend = self.backend;
        Ok(survey.change_counter.is_some()
            && backend.change_counter(self.db())? == survey.change_counter)
    }

    /// Locks these rows, without waiting for any. Returns those that it locked, or `None` if no
    /// lock is needed or allowed. A row that is locked cannot get a new child.
    pub fn lock(
        &mut self,
        table: &UserTable,
        rows: &[&RowAddress],
    ) -> Result<Option<Vec<RowAddress>>> {
        match self
            .backend
            .skip_locked()
            .filter(|_| self.removes() && !table.lacking_rights.contains(&"UPDATE"))
        {
            Some(clause) => self.select_addresses(table, rows, clause).map(Some),
            None => Ok(None),
        }
    }

    /// Those of these rows that are still there.
    pub fn existing(&mut self, table: &UserTable, rows: &[&RowAddress]) -> Result<Vec<RowAddress>> {
        self.select_addresses(table, rows, "")
    }

    fn select_addresses(
        &mut self,
        table: &UserTable,
        rows: &[&RowAddress],
        ending: &str,
    ) -> Result<Vec<RowAddress>> {
        let (address, mut params) = (self.backend.address(table, "t"), Vec::new());
        let is_listed = self.backend.select_rows(table, "t", rows, &mut params);
        let sql = format!("SELECT {address} FROM {} AS t WHERE {is_listed} {ending}", table.source);
        self.db().rows(&sql, &params, |row| RowAddress::read(&row.0[0]))
    }

    /// The primary keys of these rows as text, or their addresses if the table has none.
    pub fn ids(&mut self, table: &UserTable, rows: &[&RowAddress]) -> Result<Vec<String>> {
        let (backend, mut params) = (self.backend, Vec::new());
        if table.primary_key.is_empty() || rows.is_empty() {
            let name =
                |address: &&RowAddress| format!("the row at {}", backend.show_address(address));
            return Ok(rows.iter().map(name).collect());
        }
        let key = shown_columns(backend, &table.columns_named(&table.primary_key)?, "t");
        let is_listed = backend.select_rows(table, "t", rows, &mut params);
        let sql = format!("SELECT 0{key} FROM {} AS t WHERE {is_listed}", table.source);
        self.db().rows(&sql, &params, |row| Ok(spell_key(&row.0[1..])))
    }

    /// The parent's source as `p`, and the condition that `c` points at `p`.
    fn join_parts(&self, link: KeyLink<'_>) -> Result<(String, String)> {
        let children = link.child.columns_named(&link.key.child_columns)?;
        let parents = link.parent.columns_named(&link.key.parent_columns)?;
        let pairs = children.into_iter().zip(parents);
        let points = all_of(pairs.map(|(child, parent)| self.backend.points_at(child, parent)));
        let source = link.key.parent_partition.as_ref().unwrap_or(&link.parent.source);
        Ok((format!("{source} AS p"), points))
    }

    /// Visits the rows that point at these parents, up to `limit` of them.
    pub fn each_child(
        &mut self,
        link: KeyLink<'_>,
        parents: &[&RowAddress],
        limit: u64,
        mut visit: impl FnMut(PointingRow) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let (backend, (parent, points)) = (self.backend, self.join_parts(link)?);
        let mut params = vec![limit.into()];
        let sql = format!(
            "SELECT {}, {} FROM {parent} JOIN {} AS c ON {points} WHERE {} LIMIT (SELECT CAST($1 AS BIGINT))",
            backend.address(link.child, "c"),
            backend.address(link.parent, "p"),
            link.child.source,
            backend.select_rows(link.parent, "p", parents, &mut params)
        );
        self.db().scan(&sql, &params, |row| {
            visit(PointingRow {
                address: RowAddress::read(&row.0[0])?,
                parent: RowAddress::read(&row.0[1])?,
            })
        })
    }

    /// Those of these parents at which any row points.
    pub fn pointed_at(
        &mut self,
        link: KeyLink<'_>,
        parents: &[&RowAddress],
    ) -> Result<Vec<RowAddress>> {
        let (backend, (parent, points)) = (self.backend, self.join_parts(link)?);
        let (address, child) = (backend.address(link.parent, "p"), &link.child.source);
        let mut params = Vec::new();
        let is_listed = backend.select_rows(link.parent, "p", parents, &mut params);
        // Without an index, a join reads the child once, and `EXISTS` may read it for each parent.
        let sql = match link.child.is_indexed_by(&link.key.child_columns) {
            true => format!(
                "SELECT {address} FROM {parent} WHERE {is_listed} \
                 AND EXISTS (SELECT 1 FROM {child} AS c WHERE {points})"
            ),
            false => format!(
                "SELECT DISTINCT {address} FROM {parent} JOIN {child} AS c ON {points} WHERE {is_listed}"
            ),
        };
        self.db().rows(&sql, &params, |row| RowAddress::read(&row.0[0]))
    }

    /// Those of these rows that the rule does not want at this moment.
    pub fn still_unwanted(
        &mut self,
        rule: &CompiledRule,
        rows: &[&RowAddress],
    ) -> Result<Vec<UnwantedRow>> {
        let backend = self.backend;
        let (list, mut unwanted) = (backend.address_list(&rule.table, rows), Vec::new());
        backend.without_writing(self.db(), &mut |db| {
            rule.each(db, RowScope::Listed, std::slice::from_ref(&list), &mut |row| {
                unwanted.extend(row.is_understood.then_some(row));
                Ok(())
            })
        })?;
        Ok(unwanted)
    }

    /// The dataset and version of every pin whose lease was renewed after `expired_by`.
    pub fn pins(&mut self, expired_by: Option<Timestamp>) -> Result<Vec<(String, i64)>> {
        crate::catalog::leases::pins_in_force(self.db(), expired_by, None)
    }

    /// Sets columns to NULL and archives their values. Returns how many rows it changed.
    pub fn set_null(&mut self, nulling: &Nulling<'_>) -> Result<u64> {
        let Transaction::Remove(removal) = &mut self.transaction else {
            return Ok(nulling.rows.len() as u64);
        };
        let mut params = Vec::new();
        let condition = self.backend.select_rows(nulling.table, "t", &nulling.rows, &mut params);
        let rows = RowSelection { table: &nulling.table.sql, using: None, condition: &condition };
        removal.set_null(rows, nulling.columns, &params)
    }

    /// Deletes and archives rows, whose children must come first. Returns how many went of each.
    pub fn delete(&mut self, deletions: &[Deletion<'_>]) -> Result<Vec<u64>> {
        let Transaction::Remove(removal) = &mut self.transaction else {
            return Ok(deletions.iter().map(|deletion| deletion.rows.len() as u64).collect());
        };
        let mut params = Vec::new();
        let conditions: Vec<_> = (deletions.iter())
            .map(|Deletion { table, rows }| self.backend.select_rows(table, "t", rows, &mut params))
            .collect();
        let selections = deletions.iter().zip(&conditions);
        let selections: Vec<_> = selections
            .map(|(deletion, condition)| RowSelection {
                table: &deletion.table.sql,
                using: None,
                condition,
            })
            .collect();
        removal.delete(&selections, &params)
    }

    /// Lists what this transaction did, for `runs RUN`.
    pub fn log(&mut self, actions: Vec<Action>) {
        if let Transaction::Remove(removal) = &mut self.transaction {
            removal.log(actions);
        }
    }

    /// Makes a delete fail with [`crate::catalog::Error::TooLarge`] if its rows have too many bytes.
    pub fn limit_size(&mut self) {
        if let Transaction::Remove(removal) = &mut self.transaction {
            removal.limit_size();
        }
    }

    /// Gives what this transaction archives a name, by which it can be restored alone.
    pub fn label(&mut self, label: &str) {
        if let Transaction::Remove(removal) = &mut self.transaction {
            removal.label(label);
        }
    }
}
