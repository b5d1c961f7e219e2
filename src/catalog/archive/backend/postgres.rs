//! The archive on PostgreSQL. The statement that deletes rows also encodes and stores them.

use super::{
    ArchiveBackend, BatchWriter, ChangeCounts, RowChange, RowsToRestore, StoredPart, TableLayout,
    altered_by_trigger, comma_separated, no_such_table, null_assignments, quote,
    skipped_by_trigger,
};
use crate::catalog::archive::format;
use crate::catalog::archive::part::{
    ArchivedColumn, ArchivedRows, BatchId, PartHeader, RowSelection,
};
use crate::catalog::db::{Db, Row, Value, params};
use crate::catalog::{Error, Result};

/// Makes the text of a value exact, and readable under any other settings, as `pg_dump` does.
/// With that `work_mem`, the rows that a transaction deletes do not pass through a temporary file.
const SETTINGS: &str = "SET LOCAL DateStyle = ISO; SET LOCAL IntervalStyle = postgres; \
    SET LOCAL extra_float_digits = 3; SET LOCAL xmloption = content; SET LOCAL array_nulls = on; \
    SET LOCAL work_mem = '32MB'";

const COLUMNS: &str = "SELECT a.attname::text, format_type(a.atttypid, a.atttypmod), \
        a.attnotnull AND NOT a.atthasdef AND a.attidentity = '', \
        EXISTS (SELECT FROM pg_index i \
                WHERE i.indrelid = c.oid AND i.indisprimary AND a.attnum = ANY (i.indkey)), \
        c.relkind = 'p', \
        EXISTS (SELECT FROM pg_trigger WHERE NOT tgisinternal AND tgrelid = ANY ( \
                c.oid || ARRAY(SELECT relid::oid FROM pg_partition_tree(c.oid)))), \
        translate(coalesce(pg_partition_root(c.oid), c.oid::regclass)::text, '\"', '') \
    FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid \
    WHERE c.oid = to_regclass($1::text) \
        AND a.attnum > 0 AND NOT a.attisdropped AND a.attgenerated = '' \
    ORDER BY a.attnum";

/// The statistics that the server keeps for autovacuum, through the function `{count}`. A partition
/// counts toward its topmost table.
const CHANGE_COUNTS: &str = "SELECT \
        translate(coalesce(pg_partition_root(oid), oid::regclass)::text, '\"', ''), \
        sum({count}(oid))::bigint \
    FROM pg_class WHERE {count}(oid) > 0 AND relkind = 'r' \
        AND relpersistence <> 't' AND relnamespace <> 'pg_catalog'::regnamespace \
        AND relname NOT LIKE 'lakesweep\\_%' \
    GROUP BY 1";

pub(super) struct PostgresArchive;

impl ArchiveBackend for PostgresArchive {
    fn has_concurrent_writers(&self) -> bool {
        true
    }

    fn enforce_foreign_keys(&self, _: &mut Db, _: bool) -> Result<bool> {
        Ok(true)
    }

    fn layouts(&self, db: &mut Db, tables: &[&str]) -> Result<Vec<TableLayout>> {
        // Any write takes this lock anyway. Taking it first means that no column can be added
        // between this read and the delete, whose values would then be missing from the archive.
        let names = comma_separated(tables.iter().map(|table| format!("ONLY {table}")));
        db.script(&format!("{SETTINGS}; LOCK TABLE {names} IN ROW EXCLUSIVE MODE"))?;

        let mut layouts = vec![TableLayout::default(); tables.len()];
        let sets: Vec<_> = tables.iter().map(|&table| params![table]).collect();
        db.each_many(COLUMNS, &sets, |index, row| {
            let column =
                ArchivedColumn { name: row.get(0)?, type_name: row.get(1)?, is_rowid: false };
            let (is_required, is_key, is_partitioned) = (row.get(2)?, row.get(3)?, row.get(4)?);
            let layout = &mut layouts[index];
            // ONLY spares tables that inherit, but would also hide a partitioned table's rows.
            let only = if is_partitioned { "" } else { "ONLY " };
            layout.target = format!("{only}{}", tables[index]);
            (layout.has_triggers, layout.counted_as) = (row.get(5)?, row.get(6)?);
            if is_required {
                layout.required.push(column.name.clone());
            }
            if is_key {
                layout.key.push(column.clone());
            }
            layout.columns.push(column);
            Ok(())
        })?;
        match layouts.iter().position(|layout| layout.columns.is_empty()) {
            Some(missing) => Err(no_such_table(tables[missing])),
            None => Ok(layouts),
        }
    }

    fn delete(
        &self,
        db: &mut Db,
        selections: &[(RowSelection<'_>, &TableLayout)],
        sets: &[&[Value]],
        mut batch: Option<&mut BatchWriter>,
    ) -> Result<Vec<u64>> {
        let mut deleted = vec![0; selections.len()];
        for set in sets {
            // Foreign keys are checked when a statement ends, so one statement can delete a cycle.
            let mut params = set.to_vec();
            let (mut deletes, mut results) = (Vec::new(), Vec::new());
            for (index, (selection, layout)) in selections.iter().enumerate() {
                let name = format!("lakesweep_deleted_{index}");
                let header = PartHeader { columns: layout.columns.clone(), ..Default::default() };
                let returned = if batch.is_some() { record(&header) } else { "1".into() };
                let using = selection.using.map_or(String::new(), |using| format!("USING {using}"));
                deletes.push(format!(
                    "{name} AS (DELETE FROM {} AS t {using} WHERE {} RETURNING {returned} AS record)",
                    layout.target, selection.condition
                ));
                let part = batch.as_ref().map(|batch| (batch.id, selection.table, &header));
                results.push(count_and_store(&name, part, &mut params));
            }
            let sql = format!("WITH {} {}", deletes.join(", "), results.join(" UNION ALL "));
            let counts = db.rows(&sql, &params, |row| read_count(row, batch.as_deref_mut()))?;
            deleted.iter_mut().zip(counts).for_each(|(total, count)| *total += count);
        }
        Ok(deleted)
    }

    fn count_changes(&self, db: &mut Db, change: RowChange) -> Result<ChangeCounts> {
        if db.scalar("SELECT current_setting('track_counts')::bool", &[])? != Some(true) {
            let problem = "cannot tell what the table's triggers do; turn `track_counts` on";
            return Err(Error::Mismatch(problem.into()));
        }
        // Deferred triggers would otherwise fire unseen, at the commit.
        db.script("SET CONSTRAINTS ALL IMMEDIATE")?;
        let function = match change {
            RowChange::Insert => "pg_stat_get_xact_tuples_inserted",
            RowChange::Delete => "pg_stat_get_xact_tuples_deleted",
        };
        let sql = CHANGE_COUNTS.replace("{count}", function);
        Ok(db.rows(&sql, &[], |row| Ok((row.get(0)?, row.get(1)?)))?.into_iter().collect())
    }

    fn set_null(
        &self,
        db: &mut Db,
        (selection, layout): (RowSelection<'_>, &TableLayout),
        columns: &[ArchivedColumn],
        params: &[Value],
        mut batch: Option<&mut BatchWriter>,
    ) -> Result<u64> {
        let RowSelection { table, using, condition } = selection;
        let joined = |keyword| using.map_or(String::new(), |using| format!("{keyword} {using}"));
        let (target, assignments) = (&layout.target, null_assignments(columns));
        let update =
            format!("UPDATE {target} AS t SET {assignments} {} WHERE {condition}", joined("FROM"));
        let Some(id) = batch.as_ref().map(|batch| batch.id) else {
            return db.execute(&update, params);
        };

        // Without a primary key, a row is known by all of its other values.
        let identifying = if layout.key.is_empty() { &layout.columns } else { &layout.key };
        let key = identifying.iter().filter(|column| !columns.contains(column));
        let header = PartHeader {
            columns: key.chain(columns).cloned().collect(),
            nulled: columns.len(),
            ..Default::default()
        };
        let mut params = params.to_vec();
        let store = count_and_store("lakesweep_old", Some((id, table, &header)), &mut params);
        // Both read one snapshot, so the SELECT sees the values from before the UPDATE.
        let sql = format!(
            "WITH lakesweep_updated AS ({update}), \
             lakesweep_old AS (SELECT {} AS record FROM {target} AS t {} WHERE {condition}) {store}",
            record(&header),
            joined(","),
        );
        Ok(db.rows(&sql, &params, |row| read_count(row, batch.as_deref_mut()))?.iter().sum())
    }

    fn store(&self, db: &mut Db, part: &ArchivedRows, batch: &mut BatchWriter) -> Result<()> {
        let mut data = Vec::new();
        part.rows.iter().for_each(|row| format::encode(row, &mut data));
        let raw_bytes = data.len() as u64;
        let (header, row_count) = (part.header.to_json(), part.rows.len() as u64);
        let sql = "SELECT lakesweep_archive_store($1, $2, $3, $4, $5)";
        let stored = db.scalar(sql, &params![batch.id.0, &part.table, header, row_count, data])?;
        batch.count_part(raw_bytes, stored.unwrap_or(0));
        Ok(())
    }

    fn stored_parts(&self, db: &mut Db, batch: BatchId) -> Result<Vec<StoredPart>> {
        // A part counts only under the name of the table whose rights were checked for it.
        let sql = "SELECT table_name, header, row_count, data \
                   FROM lakesweep_archive_parts WHERE batch = $1 \
                   AND (to_regclass(table_name) = source \
                        OR to_regclass(table_name) IS NULL \
                        OR NOT EXISTS (SELECT FROM pg_class WHERE oid = source)) \
                   ORDER BY id";
        let part = |row: Row<'_>| {
            Ok(StoredPart {
                table: row.get(0)?,
                header: row.get(1)?,
                row_count: row.get(2)?,
                data: row.get(3)?,
            })
        };
        under_policies(db, |db| db.rows(sql, &params![batch.0], part))
    }

    fn forget_parts(&self, db: &mut Db, batch: BatchId) -> Result<()> {
        let sql = "DELETE FROM lakesweep_archive_parts WHERE batch = $1";
        under_policies(db, |db| db.execute(sql, &params![batch.0])).map(drop)
    }

    fn values_fit(
        &self,
        db: &mut Db,
        values: Vec<Value>,
        was: &ArchivedColumn,
        is: &ArchivedColumn,
    ) -> Result<bool> {
        let converted = format!("v::text::{}", is.type_name);
        let differs = match is_number(was) && is_number(is) {
            true => format!("{converted}::text::numeric <> v::text::numeric"),
            false => format!("format('%s', {converted}) <> v::text"),
        };
        let sql = format!(
            "SELECT count(*) FROM unnest($1::{}[]) AS v WHERE v IS NOT NULL AND {differs}",
            stored_type(was)
        );
        Ok(db.scalar(&sql, &[Value::Array(values)])? == Some(0_u64))
    }

    fn insert(&self, db: &mut Db, tables: &[RowsToRestore<'_>]) -> Result<()> {
        let (mut inserts, mut counts, mut params) = (Vec::new(), Vec::new(), Vec::new());
        for (index, table) in tables.iter().enumerate() {
            let (names, rows) = rows_query(table, &mut params);
            inserts.push(format!(
                "lakesweep_inserted_{index} AS (INSERT INTO {} ({}) OVERRIDING SYSTEM VALUE \
                 {rows} RETURNING 1)",
                table.part.table,
                names.join(", "),
            ));
            counts.push(format!("(SELECT count(*) FROM lakesweep_inserted_{index})"));
        }
        // One statement can insert a cycle of keys. Even deferred keys are to be checked at its
        // end, where a failure can still be traced to these rows.
        db.script("SET CONSTRAINTS ALL IMMEDIATE")?;
        let sql = format!("WITH {} SELECT {}", inserts.join(", "), counts.join(" + "));
        let expected: u64 = tables.iter().map(|table| table.rows.len() as u64).sum();
        if db.scalar(&sql, &params)? != Some(expected) {
            return Err(skipped_by_trigger());
        }
        // One table's trigger can also change another's rows, as when it keeps a count there.
        match tables.iter().any(|table| table.layout.has_triggers) {
            true => tables.iter().try_for_each(|table| require_unaltered(db, table)),
            false => Ok(()),
        }
    }

    fn set_back(&self, db: &mut Db, keys: &RowsToRestore<'_>) -> Result<u64> {
        let key_width = keys.part.header.key_and_nulled().0.len();
        let (mut assignments, mut tests) = (Vec::new(), Vec::new());
        let columns = keys.columns();
        for (number, &(position, was, is)) in (1..).zip(&columns) {
            let (name, parameter) = (quote(&is.name), format!("${number}::{}", stored_type(was)));
            if position >= key_width {
                assignments.push(format!("{name} = {}", restored(&parameter, was, is)));
                tests.push(format!("t.{name} IS NULL"));
            } else if keys.layout.key.contains(is) {
                tests.push(format!("t.{name} = {}", restored(&parameter, was, is)));
            } else {
                tests.push(format!("{} IS NOT DISTINCT FROM {parameter}", archived(is)));
            }
        }
        // Rows that are alike each have an entry of their own, so an entry changes only one.
        let (target, tests) = (&keys.layout.target, tests.join(" AND "));
        let sql = format!(
            "UPDATE {target} AS t SET {} WHERE {tests} AND (t.tableoid, t.ctid) = \
             (SELECT t.tableoid, t.ctid FROM {target} AS t WHERE {tests} LIMIT 1)",
            assignments.join(", ")
        );
        let arguments = |row: &&[Value]| columns.iter().map(|c| row[c.0].clone()).collect();
        let sets: Vec<Vec<Value>> = keys.rows.iter().map(arguments).collect();
        Ok(db.execute_many(&sql, &sets)?.iter().sum())
    }
}

/// The quoted names of the columns, and a query for the rows. It adds what it needs to `params`.
fn rows_query(table: &RowsToRestore<'_>, params: &mut Vec<Value>) -> (Vec<String>, String) {
    let (mut names, mut values, mut arrays) = (Vec::new(), Vec::new(), Vec::new());
    for (position, was, is) in table.columns() {
        params.push(Value::Array(table.rows.iter().map(|row| row[position].clone()).collect()));
        arrays.push(format!("unnest(${}::{}[]) AS c{position}", params.len(), stored_type(was)));
        values.push(restored(&format!("c{position}"), was, is));
        names.push(quote(&is.name));
    }
    let (values, arrays) = (values.join(", "), arrays.join(", "));
    (names, format!("SELECT {values} FROM (SELECT {arrays}) AS archived"))
}

/// Fails unless the table has each of these rows exactly as it was archived.
fn require_unaltered(db: &mut Db, table: &RowsToRestore<'_>) -> Result<()> {
    let mut params = Vec::new();
    let (names, rows) = rows_query(table, &mut params);
    // Not every type can be compared, but every type has a text.
    let [stored, archived] =
        ["t", "a"].map(|alias| comma_separated(names.iter().map(|name| format!("{alias}.{name}"))));
    let key = table.layout.key.iter().map(|column| quote(&column.name));
    let same_key = key.filter(|name| names.contains(name)).map(|n| format!("t.{n} = a.{n} AND "));
    let sql = format!(
        "SELECT count(*) FROM ({rows}) AS a ({}) WHERE NOT EXISTS (SELECT FROM {} AS t \
         WHERE {} ROW({stored})::text = ROW({archived})::text)",
        names.join(", "),
        table.layout.target,
        same_key.collect::<String>(),
    );
    match db.scalar(&sql, &params)? {
        Some(0_u64) => Ok(()),
        _ => Err(altered_by_trigger(&table.part.table)),
    }
}

/// Runs `work` with row security on, as `lakesweep_archive_parts` needs of all but its owner.
fn under_policies<T>(db: &mut Db, work: impl FnOnce(&mut Db) -> Result<T>) -> Result<T> {
    db.script("SET LOCAL row_security = on")?;
    let value = work(db)?;
    db.script("SET LOCAL row_security = off")?;
    Ok(value)
}

/// The type in which the archive holds a column's values.
fn stored_type(column: &ArchivedColumn) -> &'static str {
    match column.type_name.as_str() {
        "smallint" | "integer" | "bigint" => "bigint",
        "bytea" => "bytea",
        _ => "text",
    }
}

fn is_number(column: &ArchivedColumn) -> bool {
    let name = column.type_name.split('(').next().unwrap_or_default();
    let is_scalar = !column.type_name.ends_with(']');
    is_scalar
        && ["smallint", "integer", "bigint", "numeric", "real", "double precision"].contains(&name)
}

/// The SQL for a column of `t` as the archive holds it.
fn archived(column: &ArchivedColumn) -> String {
    let value = format!("t.{}", quote(&column.name));
    if stored_type(column) != "text" || column.type_name == "text" {
        return value;
    }
    // A cast to text can drop padding, and IS NULL is also true of a composite of NULLs.
    format!("(CASE WHEN num_nonnulls({value}) = 1 THEN format('%s', {value}) END)")
}

/// The SQL that turns an archived `value` into one for the column as it `is` now.
fn restored(value: &str, was: &ArchivedColumn, is: &ArchivedColumn) -> String {
    let through_text = if was.type_name == is.type_name { "" } else { "::text" };
    format!("{value}{through_text}::{}", is.type_name)
}

/// The SQL for a row of `t` in the archive's format.
fn record(header: &PartHeader) -> String {
    format!("record_send(ROW({}))", comma_separated(header.columns.iter().map(archived)))
}

/// A query for [`read_count`] that counts the rows of `source`. Given a batch, a table and a
/// header, it also stores their column `record` as a part, and adds what it needs to `params`.
fn count_and_store(
    source: &str,
    part: Option<(BatchId, &str, &PartHeader)>,
    params: &mut Vec<Value>,
) -> String {
    let Some((batch, table, header)) = part else {
        return format!("SELECT count(*) FROM {source}");
    };
    let [batch_at, table_at, header_at] = [1, 2, 3].map(|offset| params.len() + offset);
    params.extend(params![batch.0, table, header.to_json()]);
    format!(
        "SELECT row_count, octet_length(data), \
         lakesweep_archive_store(${batch_at}, ${table_at}, ${header_at}, row_count, data) \
         FROM (SELECT count(*) AS row_count, string_agg(record, ''::bytea) AS data \
               FROM {source}) AS part"
    )
}

fn read_count(row: Row<'_>, batch: Option<&mut BatchWriter>) -> Result<u64> {
    let count = row.get(0)?;
    if let Some(batch) = batch.filter(|_| count > 0) {
        let (raw_bytes, stored_bytes) = (row.get(1)?, row.get(2)?);
        if raw_bytes > batch.room() {
            return Err(Error::TooLarge);
        }
        batch.count_part(raw_bytes, stored_bytes);
    }
    Ok(count)
}
