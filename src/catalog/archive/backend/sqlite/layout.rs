//! Reads a table's columns and its key from SQLite.

use crate::catalog::Result;
use crate::catalog::archive::backend::{TableLayout, no_such_table};
use crate::catalog::archive::part::ArchivedColumn;
use crate::catalog::db::{Db, params};

/// The name that pragmas take, from one that is ready for SQL.
pub(super) fn unquote(table: &str) -> String {
    let inner = table.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    inner.map_or(table.into(), |inner| inner.replace("\"\"", "\""))
}

pub(super) fn layout(db: &mut Db, table: &str) -> Result<TableLayout> {
    let name = params![unquote(table)];
    let triggers = "SELECT 1 FROM sqlite_schema WHERE type = 'trigger' \
                    AND tbl_name = $1 COLLATE NOCASE AND name NOT GLOB 'lakesweep_*'";
    let mut layout = TableLayout {
        target: table.into(),
        has_triggers: db.scalar::<i64>(triggers, &name)?.is_some(),
        counted_as: unquote(table).to_ascii_lowercase(),
        ..Default::default()
    };
    let mut names_in_use = Vec::new();
    let sql = "SELECT name, type, \"notnull\" AND dflt_value IS NULL, pk > 0, hidden = 0 \
               FROM pragma_table_xinfo($1) ORDER BY cid";
    db.each(sql, &name, |row| {
        let column = ArchivedColumn { name: row.get(0)?, type_name: row.get(1)?, is_rowid: false };
        let (is_required, is_key, holds_data): (bool, bool, bool) =
            (row.get(2)?, row.get(3)?, row.get(4)?);
        names_in_use.push(column.name.to_lowercase());
        if holds_data {
            layout.required.extend(is_required.then(|| column.name.clone()));
            layout.key.extend(is_key.then(|| column.clone()));
            layout.columns.push(column);
        }
        Ok(())
    })?;
    if layout.columns.is_empty() {
        return Err(no_such_table(table));
    }

    // A primary key with no index of its own is the rowid under another name. If its index ends
    // in the rowid (column -1), the table has a hidden one.
    let sql = "SELECT min(c.cid) FROM pragma_index_list($1) i, pragma_index_xinfo(i.name) c \
               WHERE i.origin = 'pk'";
    let lowest_key_column: Option<i64> = db.scalar(sql, &name)?.flatten();
    let has_hidden_rowid = layout.key.is_empty() || lowest_key_column == Some(-1);
    let mut rowid_names = ["_rowid_", "rowid", "oid"].into_iter();
    let rowid_name = rowid_names.find(|name| !names_in_use.iter().any(|used| used == name));
    if let Some(name) = rowid_name.filter(|_| has_hidden_rowid) {
        let rowid =
            ArchivedColumn { name: name.into(), type_name: "INTEGER".into(), is_rowid: true };
        if layout.key.is_empty() {
            layout.key.push(rowid.clone());
        }
        layout.columns.insert(0, rowid);
    }
    Ok(layout)
}
