//! Own tables on SQLite. A write transaction excludes all other writers, so nothing is locked.

mod keep;
mod rowid_range;
mod schema;

use std::fmt::Write;

use super::backend::{
    KeepMatching, KeepQuery, OpenWriter, TableBackend, TimeSql, YEAR_2000, YEAR_3000,
    select_by_list,
};
use super::table::{
    Addressing, ColumnKind, ForeignKey, RowAddress, UserColumn, UserTable, hex, join, json_rows,
    quote,
};
use crate::catalog::Result;
use crate::catalog::db::{Db, Value};
use crate::time::Timestamp;
use rowid_range::RowidRange;

const DAY_MS: i64 = 86_400_000;

pub(super) struct SqliteTables;

impl TableBackend for SqliteTables {
    fn find_table(&self, db: &mut Db, name: &str) -> Result<Option<String>> {
        schema::find_table(db, name)
    }

    fn describe_table(&self, db: &mut Db, quoted_name: &str) -> Result<UserTable> {
        schema::describe_table(db, quoted_name)
    }

    fn foreign_keys_to(&self, db: &mut Db, table: &UserTable) -> Result<Vec<ForeignKey>> {
        schema::foreign_keys_to(db, table)
    }

    fn tables_with_column(&self, db: &mut Db, column: &str) -> Result<Vec<String>> {
        schema::tables_with_column(db, column)
    }

    fn create_index(&self, table: &UserTable, name: &str, columns: &str) -> String {
        format!("CREATE INDEX {name} ON {} ({columns})", table.sql)
    }

    /// A primary key becomes a JSON array. Text and blobs are in hex, which carries any bytes.
    fn address(&self, table: &UserTable, alias: &str) -> String {
        if let Addressing::SystemColumn(rowid) = table.addressing {
            return format!("{alias}.{rowid}");
        }
        let encoded = table.primary_key.iter().map(|name| {
            let column = format!("{alias}.{}", quote(name));
            format!(
                "CASE typeof({column}) WHEN 'text' THEN 't' || hex({column}) \
                 WHEN 'blob' THEN 'b' || hex({column}) WHEN 'real' THEN 'r' || quote({column}) \
                 ELSE {column} END"
            )
        });
        format!("json_array({})", join(encoded, ", "))
    }

    fn has_address_in(&self, table: &UserTable, alias: &str, number: usize) -> String {
        if let Addressing::SystemColumn(rowid) = table.addressing {
            return format!("{alias}.{rowid} IN (SELECT value FROM json_each(${number}))");
        }
        let columns = table.primary_key.iter().map(|name| format!("{alias}.{}", quote(name)));
        let decoded = (0..table.primary_key.len()).map(decoded);
        let (columns, decoded) = (join(columns, ", "), join(decoded, ", "));
        format!("({columns}) IN (SELECT {decoded} FROM json_each(${number}))")
    }

    fn address_list(&self, _: &UserTable, addresses: &[&RowAddress]) -> Value {
        let mut list = String::from("[");
        for (index, address) in addresses.iter().enumerate() {
            let separator = if index == 0 { "" } else { "," };
            write!(list, "{separator}{address}").expect("writing to a string cannot fail");
        }
        Value::Text(list + "]")
    }

    fn select_rows(
        &self,
        table: &UserTable,
        alias: &str,
        addresses: &[&RowAddress],
        params: &mut Vec<Value>,
    ) -> String {
        match RowidRange::around(addresses) {
            Some(range) => range.condition(&self.address(table, alias), params),
            None => select_by_list(self, table, alias, addresses, params),
        }
    }

    fn values_table(&self, columns: &[&UserColumn]) -> String {
        let values = columns
            .iter()
            .enumerate()
            .map(|(n, column)| format!("{} AS {}", decoded(n), quote(&column.name)));
        format!(
            "(SELECT key AS lakesweep_place, {} FROM json_each($1) LIMIT -1)",
            join(values, ", ")
        )
    }

    fn values_list(&self, rows: &[Vec<Value>]) -> Value {
        json_rows(rows, |value| match value {
            Value::Int(number) => (*number).into(),
            Value::Text(text) => format!("s{text}").into(),
            Value::NonUtf8Text(bytes) => format!("t{}", hex(bytes)).into(),
            Value::Blob(bytes) => format!("b{}", hex(bytes)).into(),
            other => format!("r{other}").into(),
        })
    }

    fn shown(&self, column: &UserColumn, alias: &str) -> String {
        column.of(alias)
    }

    fn as_text(&self, column: &UserColumn, alias: &str) -> String {
        let column = column.of(alias);
        format!(
            "CASE typeof({column}) WHEN 'blob' THEN lower(hex({column})) ELSE CAST({column} AS TEXT) END"
        )
    }

    /// SQLite does not record when a row was written, so this is all of the row.
    fn row_state(&self, table: &UserTable, alias: &str) -> String {
        match table.addressing {
            Addressing::SystemColumn(rowid) => format!("{alias}.{rowid}, {alias}.*"),
            _ => format!("{alias}.*"),
        }
    }

    /// The parent comes first, because its collation is the one that counts.
    fn points_at(&self, child: &UserColumn, parent: &UserColumn) -> String {
        format!("{} = {}", parent.of("p"), child.of("c"))
    }

    fn time(&self, column: &UserColumn, alias: &str, cutoff: Timestamp) -> Option<TimeSql> {
        let (column, cutoff) = (column.of(alias), cutoff.millis());
        // A date counts from its end. SQLite would read 30 February as a day in March.
        let millis = format!(
            "(CASE WHEN typeof({column}) = 'text' \
             AND {column} GLOB '[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]*' \
             AND (substr({column}, 9, 2) < '29' OR date(substr({column}, 1, 10)) = substr({column}, 1, 10)) \
             THEN unixepoch({column}, 'subsec') * 1000 + (length({column}) = 10) * {} END)",
            DAY_MS - 1
        );
        // No offset from UTC is as long as a day, so text from this date on is not old.
        let young = format!("date({}, 'unixepoch', '+2 days')", cutoff.max(0) / 1000);
        Some(TimeSql {
            is_readable: format!(
                "{millis} BETWEEN {} AND {}",
                YEAR_2000.millis(),
                YEAR_3000.millis()
            ),
            is_old: format!("{millis} < {cutoff}"),
            may_be_old: format!("({column} < {young} OR {column} IS NULL OR {column} >= '3000-')"),
            value: millis,
            order: column,
        })
    }

    fn can_hold_numbers(&self, column: &UserColumn) -> bool {
        column.kind != ColumnKind::Text
    }

    /// SQLite takes an unknown name in double quotes for a string, but not one in backticks.
    fn strict_filter(&self, filter: &str) -> String {
        filter.replace('"', "`")
    }

    fn filter_probe(&self, table: &UserTable, filter: &str) -> String {
        format!("SELECT 1 FROM {} AS {} WHERE {filter} LIMIT 0", table.source, table.alias)
    }

    fn keep_matching(&self, db: &mut Db, keep: &KeepQuery) -> Result<Box<dyn KeepMatching>> {
        Ok(Box::new(keep::SqliteMatching::new(db, keep)?))
    }

    fn avoid_indexes(&self, _: &mut Db) -> Result<&'static str> {
        Ok("NOT INDEXED")
    }

    fn reads_block_writers(&self, db: &mut Db) -> Result<bool> {
        Ok(db.scalar::<String>("PRAGMA journal_mode", &[])?.as_deref() != Some("wal"))
    }

    fn change_counter(&self, db: &mut Db) -> Result<Option<i64>> {
        db.scalar("PRAGMA data_version", &[])
    }

    fn tables_read(&self, _: &mut Db, _: Option<&UserTable>) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn open_writers(&self, _: &mut Db, _: &[String]) -> Result<Vec<OpenWriter>> {
        Ok(Vec::new())
    }

    fn begin_removal(&self, _: &mut Db) -> Result<()> {
        Ok(())
    }

    /// A `SELECT` has no way to write.
    fn without_writing(
        &self,
        db: &mut Db,
        work: &mut dyn FnMut(&mut Db) -> Result<()>,
    ) -> Result<()> {
        work(db)
    }

    fn skip_locked(&self) -> Option<&'static str> {
        None
    }

    fn has_stable_addresses(&self) -> bool {
        true
    }
}

/// The value at `index` of a JSON array from `json_each`. A letter in front of a string gives its type.
fn decoded(index: usize) -> String {
    let (part, rest) = (format!("(value ->> {index})"), format!("substr(value ->> {index}, 2)"));
    format!(
        "CASE substr({part}, 1, 1) WHEN 's' THEN {rest} WHEN 't' THEN CAST(unhex({rest}) AS TEXT) \
         WHEN 'b' THEN unhex({rest}) WHEN 'r' THEN CAST({rest} AS REAL) ELSE {part} END"
    )
}
