//! The archive on SQLite. Rows are read into this process, encoded and compressed.

mod encoder;
mod foreign_keys;
mod layout;
mod triggers;

use std::io::Read;

use snap::read::FrameDecoder;

use super::{
    ArchiveBackend, BatchWriter, ChangeCounts, RowChange, RowsToRestore, StoredPart, TableLayout,
    comma_separated, null_assignments, quote, skipped_by_trigger,
};
use crate::catalog::archive::part::{
    ArchivedColumn, ArchivedRows, BatchId, PartHeader, RowSelection,
};
use crate::catalog::db::{Db, Value, params};
use crate::catalog::{Error, Result};
use encoder::PartEncoder;
use foreign_keys::{require_parents, satisfied_keys};
use layout::{layout, unquote};

pub(super) struct SqliteArchive;

impl ArchiveBackend for SqliteArchive {
    fn has_concurrent_writers(&self) -> bool {
        false
    }

    fn enforce_foreign_keys(&self, db: &mut Db, enforce: bool) -> Result<bool> {
        let before = db.scalar("PRAGMA foreign_keys", &[])? == Some(true);
        if before != enforce {
            db.script(&format!("PRAGMA foreign_keys = {enforce}"))?;
        }
        Ok(before)
    }

    fn layouts(&self, db: &mut Db, tables: &[&str]) -> Result<Vec<TableLayout>> {
        tables.iter().map(|table| layout(db, table)).collect()
    }

    fn delete(
        &self,
        db: &mut Db,
        selections: &[(RowSelection<'_>, &TableLayout)],
        sets: &[&[Value]],
        mut batch: Option<&mut BatchWriter>,
    ) -> Result<Vec<u64>> {
        let tables: Vec<_> = selections.iter().map(|(selection, _)| selection.table).collect();
        let mut deleted = Vec::new();
        for &(selection, layout) in selections {
            let RowSelection { table, condition, .. } = selection;
            let delete = format!("DELETE FROM {table} AS t WHERE {condition}");
            let Some(batch) = batch.as_deref_mut() else {
                deleted.push(db.execute_many(&delete, sets)?.iter().sum());
                continue;
            };
            let header = PartHeader {
                columns: layout.columns.clone(),
                nulled: 0,
                satisfied_keys: satisfied_keys(db, selection, sets, &tables)?,
            };
            // RETURNING buffers every row first, so it is used only where a trigger could spare some.
            let part = if layout.has_triggers {
                let sql = format!("{delete} RETURNING {}", column_names(&header));
                PartEncoder::of_query(db, &sql, sets, batch.room())?
            } else {
                read_and_delete(db, selection, &header, &delete, sets, batch.room())?
            };
            deleted.push(part.row_count);
            part.store(db, table, &header, batch)?;
        }
        Ok(deleted)
    }

    fn count_changes(&self, db: &mut Db, change: RowChange) -> Result<ChangeCounts> {
        triggers::count_changes(db, change)
    }

    fn set_null(
        &self,
        db: &mut Db,
        (selection, layout): (RowSelection<'_>, &TableLayout),
        columns: &[ArchivedColumn],
        params: &[Value],
        batch: Option<&mut BatchWriter>,
    ) -> Result<u64> {
        let RowSelection { table, condition, .. } = selection;
        if let Some(batch) = batch {
            let header = PartHeader {
                columns: layout.key.iter().chain(columns).cloned().collect(),
                nulled: columns.len(),
                ..Default::default()
            };
            let part =
                PartEncoder::of_query(db, &select(selection, &header), &[params], batch.room())?;
            part.store(db, table, &header, batch)?;
        }
        let assignments = null_assignments(columns);
        db.execute(&format!("UPDATE {table} AS t SET {assignments} WHERE {condition}"), params)
    }

    fn store(&self, db: &mut Db, part: &ArchivedRows, batch: &mut BatchWriter) -> Result<()> {
        let mut encoder = PartEncoder::new();
        part.rows.iter().for_each(|row| encoder.add(row));
        encoder.store(db, &part.table, &part.header, batch)
    }

    fn stored_parts(&self, db: &mut Db, batch: BatchId) -> Result<Vec<StoredPart>> {
        let sql = "SELECT table_name, header, row_count, data FROM lakesweep_archive_parts \
                   WHERE batch = $1 ORDER BY id";
        db.rows(sql, &params![batch.0], |row| {
            let compressed: Vec<u8> = row.get(3)?;
            let mut data = Vec::with_capacity(compressed.len() * 2);
            let is_intact = FrameDecoder::new(&compressed[..]).read_to_end(&mut data).is_ok();
            Ok(StoredPart {
                table: row.get(0)?,
                header: row.get(1)?,
                row_count: row.get(2)?,
                data: is_intact.then_some(data),
            })
        })
    }

    fn forget_parts(&self, db: &mut Db, batch: BatchId) -> Result<()> {
        db.execute("DELETE FROM lakesweep_archive_parts WHERE batch = $1", &params![batch.0])?;
        Ok(())
    }

    fn values_fit(
        &self,
        db: &mut Db,
        values: Vec<Value>,
        _: &ArchivedColumn,
        is: &ArchivedColumn,
    ) -> Result<bool> {
        // What a declared type does to a value shows only when the value is stored.
        db.script(&format!("CREATE TEMP TABLE lakesweep_trial (v {})", quote(&is.type_name)))?;
        let rows: Vec<_> = values.iter().map(|value| [value.clone()]).collect();
        db.insert("INSERT INTO lakesweep_trial VALUES {rows}", &rows)?;
        let sql = "SELECT v FROM lakesweep_trial ORDER BY rowid";
        let stored = db.rows(sql, &[], |row| Ok(row.0[0].clone()))?;
        db.script("DROP TABLE lakesweep_trial")?;
        Ok(stored == values)
    }

    fn insert(&self, db: &mut Db, tables: &[RowsToRestore<'_>]) -> Result<()> {
        for table in tables {
            let sql = insert_statement(db, table)?;
            if db.execute_many(&sql, &table.rows)?.contains(&0) {
                return Err(skipped_by_trigger());
            }
            // This comes before the children, whose triggers may bring counts here back up.
            if table.layout.has_triggers {
                triggers::require_unaltered(db, table)?;
            }
        }
        tables.iter().try_for_each(|table| require_parents(db, table))
    }

    fn set_back(&self, db: &mut Db, keys: &RowsToRestore<'_>) -> Result<u64> {
        let (key, nulled) = keys.part.header.key_and_nulled();
        let equals = |(number, column): (usize, &ArchivedColumn)| {
            format!("{} = ${number}", quote(&column.name))
        };
        let assignments = comma_separated((key.len() + 1..).zip(nulled).map(equals));
        let still_null = nulled.iter().map(|column| format!("{} IS NULL", quote(&column.name)));
        let tests: Vec<_> = (1..).zip(key).map(equals).chain(still_null).collect();
        let (table, conflict) = (&keys.part.table, never_replace(db, &keys.part.table)?);
        let sql =
            format!("UPDATE {conflict} {table} SET {assignments} WHERE {}", tests.join(" AND "));
        Ok(db.execute_many(&sql, &keys.rows)?.iter().sum())
    }
}

/// Runs `delete`, and returns exactly the rows that it removed.
fn read_and_delete(
    db: &mut Db,
    selection: RowSelection<'_>,
    header: &PartHeader,
    delete: &str,
    sets: &[&[Value]],
    max_bytes: u64,
) -> Result<PartEncoder> {
    let part = PartEncoder::of_query(db, &select(selection, header), sets, max_bytes)?;
    let deleted: u64 = db.execute_many(delete, sets)?.iter().sum();
    if deleted != part.row_count {
        let (table, read) = (selection.table, part.row_count);
        let problem = format!("{read} rows of {table} were to be archived, but {deleted} matched");
        return Err(Error::Failed(problem.into()));
    }
    Ok(part)
}

fn column_names(header: &PartHeader) -> String {
    comma_separated(header.columns.iter().map(|column| quote(&column.name)))
}

fn select(RowSelection { table, condition, .. }: RowSelection<'_>, header: &PartHeader) -> String {
    let columns = header.columns.iter().map(|column| format!("t.{}", quote(&column.name)));
    format!("SELECT {} FROM {table} AS t WHERE {condition}", comma_separated(columns))
}

/// The clause that overrules a table's own `ON CONFLICT REPLACE`. It would overrule those in
/// triggers too, so it is empty for a table that has none.
fn never_replace(db: &mut Db, table: &str) -> Result<&'static str> {
    let sql = "SELECT 1 FROM sqlite_schema \
               WHERE type = 'table' AND name = $1 COLLATE NOCASE AND sql LIKE '%conflict%'";
    Ok(db.scalar::<i64>(sql, &params![unquote(table)])?.map_or("", |_| "OR ABORT"))
}

/// An `INSERT` that takes one archived row as its parameters.
fn insert_statement(db: &mut Db, rows: &RowsToRestore<'_>) -> Result<String> {
    let (table, columns) = (&rows.part.table, rows.columns());
    let value = |&(position, _, is): &(usize, _, &ArchivedColumn)| {
        let (name, parameter) = (quote(&is.name), format!("${}", position + 1));
        match is.is_rowid {
            // SQLite reuses hidden rowids. If this one is taken, the row gets a new one.
            true => format!(
                "(SELECT {parameter} WHERE NOT EXISTS \
                 (SELECT 1 FROM {table} WHERE {name} = {parameter}))"
            ),
            false => parameter,
        }
    };
    let names = comma_separated(columns.iter().map(|(_, _, is)| quote(&is.name)));
    let (values, conflict) =
        (comma_separated(columns.iter().map(value)), never_replace(db, table)?);
    Ok(format!("INSERT {conflict} INTO {table} ({names}) VALUES ({values})"))
}
