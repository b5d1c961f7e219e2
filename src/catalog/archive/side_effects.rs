//! Notices rows that the user's triggers delete along with those of a sweep, or insert along with those
//! of an undo. Nothing could reverse that, so the transaction must not commit.

use super::backend::{self, ChangeCounts, RowChange, TableLayout};
use crate::catalog::db::Db;
use crate::catalog::{Error, Result};

/// Compares the inserts or deletes that the database counts in a transaction with our own.
pub(super) struct TriggerWatch {
    change: RowChange,
    /// What the database's counts should be.
    expected: ChangeCounts,
}

impl TriggerWatch {
    pub fn begin(db: &mut Db, change: RowChange) -> Result<Self> {
        Ok(Self { change, expected: backend::for_database(db).count_changes(db, change)? })
    }

    pub fn add_own(&mut self, table: &TableLayout, rows: u64) {
        *self.expected.entry(table.counted_as.clone()).or_default() += rows;
    }

    /// Fails if further rows have changed, unless their tables are among `derived_tables`.
    pub fn finish(self, db: &mut Db, derived_tables: &[String]) -> Result<()> {
        let mut counted = backend::for_database(db).count_changes(db, self.change)?;
        counted.retain(|table, count| {
            let is_derived = derived_tables.iter().any(|name| name.eq_ignore_ascii_case(table));
            !is_derived && *count > self.expected.get(table).copied().unwrap_or(0)
        });
        if counted.is_empty() {
            return Ok(());
        }
        let tables = Vec::from_iter(counted.into_keys()).join(", ");
        Err(Error::Mismatch(match self.change {
            RowChange::Delete => format!(
                "a trigger would also delete rows of {tables}, which undo could not restore, so \
                 nothing more is deleted; add those rows to the entry's `with` or, if they can be \
                 rebuilt, list the table in `quarantine.derived_tables`"
            ),
            RowChange::Insert => format!(
                "a trigger would also insert rows into {tables}; disable it during the undo or, if \
                 that is wanted, list the table in `quarantine.derived_tables`"
            ),
        }))
    }
}
