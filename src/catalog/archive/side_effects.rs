//! Notices rows that the user's triggers delete along with ours. Those are not in the archive, so the
//! transaction must not commit.

use super::backend::{self, DeleteCounts};
use crate::catalog::db::Db;
use crate::catalog::{Error, Result};

/// Compares the deletes that the database counts in a transaction with those that were archived.
pub(super) struct TriggerWatch {
    /// What the database's counts should be.
    expected: DeleteCounts,
}

impl TriggerWatch {
    pub fn begin(db: &mut Db) -> Result<Self> {
        Ok(Self { expected: backend::for_database(db).count_deletes(db)? })
    }

    /// `table` is a [`backend::TableLayout::counted_as`].
    pub fn add_archived(&mut self, table: &str, rows: u64) {
        *self.expected.entry(table.into()).or_default() += rows;
    }

    /// Fails if further rows have been deleted, unless their tables are among `derived_tables`.
    pub fn finish(self, db: &mut Db, derived_tables: &[String]) -> Result<()> {
        let counted = backend::for_database(db).count_deletes(db)?;
        let tables = unarchived(&self.expected, &counted, derived_tables).join(", ");
        if tables.is_empty() {
            return Ok(());
        }
        Err(Error::Mismatch(format!(
            "a trigger would also delete rows of {tables}, which undo could not restore, so nothing \
             more is deleted; add those rows to the entry's `with` or, if they can be rebuilt, list \
             the table in `quarantine.derived_tables`"
        )))
    }
}

fn unarchived<'a>(
    expected: &DeleteCounts,
    counted: &'a DeleteCounts,
    derived_tables: &[String],
) -> Vec<&'a str> {
    let has_lost_more = |table: &String| counted[table] > expected.get(table).copied().unwrap_or(0);
    let is_derived =
        |table: &str| derived_tables.iter().any(|name| name.eq_ignore_ascii_case(table));
    let tables = counted.keys().filter(|table| has_lost_more(table) && !is_derived(table));
    tables.map(String::as_str).collect()
}
