//! The archive on SQLite. Rows are read into this process, encoded and compressed.

use std::io::{Read, Write};

use snap::read::FrameDecoder;
use snap::write::FrameEncoder;

use super::{
    ArchiveBackend, BatchWriter, DeleteCounts, RowsToRestore, StoredPart, TableLayout,
    comma_separated, no_such_table, null_assignments, quote, skipped_by_trigger,
};
use crate::catalog::archive::format;
use crate::catalog::archive::part::{
    ArchivedColumn, ArchivedRows, BatchId, Link, PartHeader, RowSelection,
};
use crate::catalog::db::{Db, Value, params};
use crate::catalog::{Error, Result};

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
            let part = if layout.has_delete_trigger {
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

    /// Temporary triggers do the counting, so the database itself does not change. Virtual tables,
    /// such as full-text indexes, cannot have one.
    fn count_deletes(&self, db: &mut Db) -> Result<DeleteCounts> {
        db.script("CREATE TEMP TABLE IF NOT EXISTS lakesweep_deletes (name TEXT UNIQUE, count)")?;
        let uncounted = "SELECT lower(name) FROM pragma_table_list \
                         WHERE schema = 'main' AND type = 'table' AND name NOT GLOB 'sqlite_*' \
                         AND name NOT GLOB 'lakesweep_*' \
                         AND lower(name) NOT IN (SELECT name FROM lakesweep_deletes)";
        for table in db.rows(uncounted, &[], |row| row.get::<String>(0))? {
            let add = "INSERT INTO lakesweep_deletes VALUES ($1, 0) RETURNING rowid";
            let number: i64 = db.scalar(add, &params![&table])?.unwrap_or_default();
            db.script(&format!(
                "CREATE TEMP TRIGGER lakesweep_count_{number} AFTER DELETE ON main.{} BEGIN \
                 UPDATE lakesweep_deletes SET count = count + 1 WHERE rowid = {number}; END",
                quote(&table)
            ))?;
        }
        let counts = "SELECT name, count FROM lakesweep_deletes";
        Ok(db.rows(counts, &[], |row| Ok((row.get(0)?, row.get(1)?)))?.into_iter().collect())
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

/// Encodes and compresses the rows of one part.
struct PartEncoder {
    compressor: FrameEncoder<Vec<u8>>,
    row: Vec<u8>,
    row_count: u64,
    raw_bytes: u64,
}

impl PartEncoder {
    fn new() -> Self {
        Self {
            compressor: FrameEncoder::new(Vec::new()),
            row: Vec::new(),
            row_count: 0,
            raw_bytes: 0,
        }
    }

    fn of_query(db: &mut Db, sql: &str, sets: &[&[Value]], max_bytes: u64) -> Result<Self> {
        let mut encoder = Self::new();
        db.each_many(sql, sets, |_, row| {
            encoder.add(row.0);
            if encoder.raw_bytes > max_bytes { Err(Error::TooLarge) } else { Ok(()) }
        })?;
        Ok(encoder)
    }

    fn add(&mut self, row: &[Value]) {
        self.row.clear();
        format::encode(row, &mut self.row);
        self.compressor.write_all(&self.row).expect("writing to memory cannot fail");
        self.row_count += 1;
        self.raw_bytes += self.row.len() as u64;
    }

    fn store(
        self,
        db: &mut Db,
        table: &str,
        header: &PartHeader,
        batch: &mut BatchWriter,
    ) -> Result<()> {
        if self.row_count == 0 {
            return Ok(());
        }
        let data = self.compressor.into_inner().expect("writing to memory cannot fail");
        batch.count_part(self.raw_bytes, data.len() as u64);
        let sql = "INSERT INTO lakesweep_archive_parts (batch, table_name, header, row_count, data) \
                   VALUES ($1, $2, $3, $4, $5)";
        db.execute(sql, &params![batch.id.0, table, header.to_json(), self.row_count, data])?;
        Ok(())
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

/// The name that pragmas take, from one that is ready for SQL.
fn unquote(table: &str) -> String {
    let inner = table.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    inner.map_or(table.into(), |inner| inner.replace("\"\"", "\""))
}

fn layout(db: &mut Db, table: &str) -> Result<TableLayout> {
    let name = params![unquote(table)];
    let triggers = "SELECT 1 FROM sqlite_schema WHERE type = 'trigger' \
                    AND tbl_name = $1 COLLATE NOCASE AND sql LIKE '%delete%'";
    let mut layout = TableLayout {
        target: table.into(),
        has_delete_trigger: db.scalar::<i64>(triggers, &name)?.is_some(),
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

/// The declared foreign keys of a table, where their parent table and its key exist.
fn foreign_keys(db: &mut Db, table: &str) -> Result<Vec<Link>> {
    let sql = "SELECT k.id, k.\"table\", k.\"from\", \
                   (SELECT c.name FROM pragma_table_xinfo(k.\"table\") c \
                    WHERE coalesce(c.name = k.\"to\" COLLATE NOCASE, c.pk = k.seq + 1)) \
               FROM pragma_foreign_key_list($1) k ORDER BY k.id, k.seq";
    let pairs: Vec<(i64, String, String, Option<String>)> =
        db.rows(sql, &params![unquote(table)], |row| {
            Ok((row.get(0)?, row.get(1)?, row.get(2)?, row.get(3)?))
        })?;
    let keys = pairs.chunk_by(|a, b| a.0 == b.0).filter_map(|pairs| {
        Some(Link {
            child: table.into(),
            child_columns: pairs.iter().map(|pair| pair.2.clone()).collect(),
            parent: quote(&pairs[0].1),
            parent_columns: pairs.iter().map(|pair| pair.3.clone()).collect::<Option<_>>()?,
        })
    });
    Ok(keys.collect())
}

/// The condition that `values`, none of which is NULL, match no row of a key's parent table.
fn lacks_parent(key: &Link, values: &[String]) -> String {
    let present: Vec<_> = values.iter().map(|value| format!("{value} IS NOT NULL")).collect();
    let columns = comma_separated(key.parent_columns.iter().map(|c| format!("p.{}", quote(c))));
    let (present, parent, values) = (present.join(" AND "), &key.parent, values.join(", "));
    format!("{present} AND NOT EXISTS (SELECT 1 FROM {parent} AS p WHERE ({columns}) = ({values}))")
}

/// The foreign keys that all selected rows satisfy, leaving out keys into `deleted_together`.
///
/// An application that runs with foreign keys off can have rows that never had a parent. Those
/// must come back as they were, so undo insists only on the keys that are returned here.
fn satisfied_keys(
    db: &mut Db,
    RowSelection { table, condition, .. }: RowSelection<'_>,
    sets: &[&[Value]],
    deleted_together: &[&str],
) -> Result<Vec<Link>> {
    let mut satisfied = Vec::new();
    for key in foreign_keys(db, table)? {
        let parent = unquote(&key.parent);
        if deleted_together.iter().any(|table| unquote(table).eq_ignore_ascii_case(&parent)) {
            continue;
        }
        let values: Vec<_> = key.child_columns.iter().map(|c| format!("t.{}", quote(c))).collect();
        let dangling = lacks_parent(&key, &values);
        let sql = format!("SELECT 1 FROM {table} AS t WHERE ({condition}) AND {dangling} LIMIT 1");
        if !returns_any_row(db, &sql, sets)? {
            satisfied.push(key);
        }
    }
    Ok(satisfied)
}

fn require_parents(db: &mut Db, rows: &RowsToRestore<'_>) -> Result<()> {
    let satisfied = &rows.part.header.satisfied_keys;
    if satisfied.is_empty() {
        return Ok(());
    }
    for key in foreign_keys(db, &rows.part.table)?.iter().filter(|key| satisfied.contains(key)) {
        let Some(positions) = rows.part.positions(&key.child_columns) else { continue };
        let values: Vec<_> =
            positions.iter().map(|position| format!("${}", position + 1)).collect();
        let sql = format!("SELECT 1 WHERE {}", lacks_parent(key, &values));
        if returns_any_row(db, &sql, &rows.rows)? {
            let problem = format!("{} points at a row of {} that is gone", key.child, key.parent);
            return Err(Error::Rejected(problem.into()));
        }
    }
    Ok(())
}

fn returns_any_row(db: &mut Db, sql: &str, sets: &[&[Value]]) -> Result<bool> {
    let mut found = false;
    db.each_many(sql, sets, |_, _| {
        found = true;
        Ok(())
    })?;
    Ok(found)
}
