//! Finds out what the user's triggers have done on SQLite.

use crate::catalog::Result;
use crate::catalog::archive::backend::{
    ChangeCounts, RowChange, RowsToRestore, altered_by_trigger,
};
use crate::catalog::db::{Db, join, params, quote};

/// Temporary triggers do the counting, so the database itself does not change. Virtual tables, such
/// as full-text indexes, cannot have one.
pub(super) fn count_changes(db: &mut Db, change: RowChange) -> Result<ChangeCounts> {
    let counts = format!("lakesweep_{change}s");
    db.script(&format!("CREATE TEMP TABLE IF NOT EXISTS {counts} (name TEXT UNIQUE, count)"))?;
    let uncounted = format!(
        "SELECT lower(name) FROM pragma_table_list WHERE schema = 'main' AND type = 'table' \
         AND name NOT GLOB 'sqlite_*' AND name NOT GLOB 'lakesweep_*' \
         AND lower(name) NOT IN (SELECT name FROM {counts})"
    );
    for table in db.rows(&uncounted, &[], |row| row.get::<String>(0))? {
        let add = format!("INSERT INTO {counts} VALUES ($1, 0) RETURNING rowid");
        let number: i64 = db.scalar(&add, &params![&table])?.unwrap_or_default();
        db.script(&format!(
            "CREATE TEMP TRIGGER {counts}_{number} AFTER {change} ON main.{} BEGIN \
             UPDATE {counts} SET count = count + 1 WHERE rowid = {number}; END",
            quote(&table)
        ))?;
    }
    let sql = format!("SELECT name, count FROM {counts}");
    Ok(db.rows(&sql, &[], |row| Ok((row.get(0)?, row.get(1)?)))?.into_iter().collect())
}

/// Fails unless the table has each of these rows exactly as it was archived.
pub(super) fn require_unaltered(db: &mut Db, rows: &RowsToRestore<'_>) -> Result<()> {
    let table = &rows.part.table;
    let exists = |with_rowid: bool| {
        let columns = rows.columns().into_iter().filter(|(.., is)| with_rowid || !is.is_rowid);
        // The first test can use an index, and the second ignores no difference.
        let tests = columns.map(|(position, _, is)| {
            let test = format!("{} IS ${}", quote(&is.name), position + 1);
            format!("{test} AND {test} COLLATE BINARY")
        });
        format!("EXISTS (SELECT 1 FROM {table} WHERE {})", join(tests, " AND "))
    };
    // A row whose hidden rowid was taken has another one now.
    let sql = format!("SELECT 1 WHERE NOT ({} OR {})", exists(true), exists(false));
    db.each_many(&sql, &rows.rows, |_, _| Err(altered_by_trigger(table)))
}
