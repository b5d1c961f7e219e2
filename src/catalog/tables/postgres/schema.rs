//! Reading a PostgreSQL schema.

use crate::catalog::db::{Db, Row, params};
use crate::catalog::tables::table::{
    Addressing, Collation, ColumnKind, ForeignKey, OnDelete, TableIndex, UserColumn, UserTable,
    quote,
};
use crate::catalog::{Error, Result};

/// A key that points at a partition holds rows of the partitioned table too. The copies of a key
/// that the server makes for each partition are left out.
const FOREIGN_KEYS: &str = "WITH tree AS (SELECT to_regclass($1)::oid AS id \
         UNION SELECT relid FROM pg_partition_tree(to_regclass($1))) \
     SELECT c.conrelid::regclass::text, nullif(c.confrelid, to_regclass($1))::regclass::text, c.confdeltype::text, \
         jsonb_agg(a.attname ORDER BY k.place)::text, jsonb_agg(b.attname ORDER BY k.place)::text, \
         coalesce(jsonb_agg(a.attname) FILTER (WHERE to_jsonb(c) -> 'confdelsetcols' @> to_jsonb(a.attnum)), \
             jsonb_agg(a.attname))::text \
     FROM pg_constraint AS c, unnest(c.conkey, c.confkey) WITH ORDINALITY AS k (child, parent, place), \
         pg_attribute AS a, pg_attribute AS b \
     WHERE c.contype = 'f' AND c.confrelid IN (TABLE tree) \
     AND (a.attrelid, a.attnum) = (c.conrelid, k.child) AND (b.attrelid, b.attnum) = (c.confrelid, k.parent) \
     AND NOT EXISTS (SELECT FROM pg_constraint AS p WHERE p.oid = c.conparentid AND p.confrelid IN (TABLE tree)) \
     GROUP BY c.oid, c.conrelid, c.confrelid, c.confdeltype ORDER BY 1, c.oid";

const INDEXES: &str = "SELECT i.indisprimary, i.indisunique, \
         jsonb_agg(coalesce(a.attname, '') ORDER BY k.place)::text \
     FROM pg_index AS i CROSS JOIN unnest(i.indkey::int2[]) WITH ORDINALITY AS k (number, place) \
     LEFT JOIN pg_attribute AS a ON (a.attrelid, a.attnum) = (i.indrelid, k.number) \
     WHERE i.indrelid = to_regclass($1) AND i.indisvalid AND i.indpred IS NULL AND k.place <= i.indnkeyatts \
     GROUP BY i.indexrelid, i.indisprimary, i.indisunique";

const ANCESTORS: &str = "WITH RECURSIVE line (id) AS (SELECT to_regclass($1)::oid \
         UNION SELECT inhparent FROM pg_inherits JOIN line ON inhrelid = id) \
     SELECT id::regclass::text FROM line WHERE id <> to_regclass($1)";

pub(super) fn find_table(db: &mut Db, name: &str) -> Result<Option<String>> {
    let quoted = name.splitn(2, '.').map(quote).collect::<Vec<_>>().join(".");
    let sql = "SELECT oid::regclass::text FROM pg_class \
               WHERE oid = coalesce(to_regclass($1), to_regclass(lower($1))) AND relkind IN ('r', 'p')";
    db.scalar(sql, &params![quoted])
}

pub(super) fn tables_with_column(db: &mut Db, column: &str) -> Result<Vec<String>> {
    let sql = "SELECT c.relname::text FROM pg_class AS c JOIN pg_attribute AS a ON a.attrelid = c.oid \
               WHERE c.relkind IN ('r', 'p') AND NOT c.relispartition AND pg_table_is_visible(c.oid) \
               AND lower(a.attname::text) = lower($1) AND c.relname NOT LIKE 'lakesweep%' ORDER BY 1";
    db.rows(sql, &params![column], |row| row.get(0))
}

pub(super) fn describe_table(db: &mut Db, quoted_name: &str) -> Result<UserTable> {
    let table = params![quoted_name];
    let sql = format!(
        "SELECT a.attname::text, NOT a.attnotnull, {TYPE_COLUMNS}, \
             nullif(a.attcollation, 0)::regcollation::text, NOT coalesce(c.collisdeterministic, TRUE) \
         FROM pg_attribute AS a JOIN pg_type AS base ON base.oid = {} \
         LEFT JOIN pg_collation AS c ON c.oid = a.attcollation \
         WHERE a.attrelid = to_regclass($1) AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum",
        base_type("a.atttypid")
    );
    let columns = db.rows(&sql, &table, |row| {
        let (type_name, kind) = read_type(Row(&row.0[2..]))?;
        let (collation, is_nullable) = (read_collation(Row(&row.0[4..]))?, row.get(1)?);
        Ok(UserColumn { name: row.get(0)?, kind, type_name, collation, is_nullable })
    })?;
    let mut primary_key = Vec::new();
    let indexes = db.rows(INDEXES, &table, |row| {
        let index = TableIndex { columns: names(row, 2)?, is_unique: row.get(1)? };
        if row.get(0)? {
            primary_key.clone_from(&index.columns);
        }
        Ok(index)
    })?;
    let ancestors = db.rows(ANCESTORS, &table, |row| row.get(0))?;

    let sql = "SELECT n.nspname::text, c.relname::text, pg_table_is_visible(c.oid), c.relkind = 'p', \
                   quote_ident(current_user), has_any_column_privilege(c.oid, 'SELECT'), \
                   has_table_privilege(c.oid, 'DELETE'), has_any_column_privilege(c.oid, 'UPDATE'), \
                   has_table_privilege(c.oid, 'INSERT') \
               FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = c.relnamespace \
               WHERE c.oid = to_regclass($1)";
    let found = db.rows(sql, &table, |row| {
        let (schema, name): (String, String) = (row.get(0)?, row.get(1)?);
        let (is_visible, is_partitioned): (bool, bool) = (row.get(2)?, row.get(3)?);
        let only = if is_partitioned { "" } else { "ONLY " };
        let rights = (5..).zip(["SELECT", "DELETE", "UPDATE", "INSERT"]);
        let lacking = rights.filter(|&(column, _)| row.get(column).ok() != Some(true));
        Ok(UserTable {
            sql: quoted_name.into(),
            source: format!("{only}{}.{}", quote(&schema), quote(&name)),
            alias: quote(&name),
            name: if is_visible { name } else { format!("{schema}.{name}") },
            // Partitions repeat each other's ctids. The primary key leads to just one of them.
            addressing: match (is_partitioned, primary_key.is_empty()) {
                (false, _) => Addressing::SystemColumn("ctid"),
                (true, false) => Addressing::PrimaryKey,
                (true, true) => Addressing::Partition,
            },
            columns: columns.clone(),
            primary_key: primary_key.clone(),
            indexes: indexes.clone(),
            ancestors: ancestors.clone(),
            login: row.get(4)?,
            lacking_rights: lacking.map(|(_, right)| right).collect(),
        })
    })?;
    let dropped = || Error::Mismatch(format!("the table {quoted_name} has been dropped"));
    found.into_iter().next().ok_or_else(dropped)
}

/// Describes the column `name` of the query `source`, without running it.
pub(super) fn describe_result(db: &mut Db, source: &str, name: &str) -> Result<UserColumn> {
    let value = format!("(SELECT k.{} FROM {source} AS k LIMIT 0)", quote(name));
    let base = base_type(&format!("pg_typeof({value})"));
    let sql = format!("SELECT {TYPE_COLUMNS} FROM pg_type AS base WHERE base.oid = {base}");
    let (type_name, kind) = db.rows(&sql, &[], read_type)?.remove(0);
    let mut collation = None;
    if kind == ColumnKind::Text {
        let sql = format!(
            "SELECT oid::regcollation::text, NOT collisdeterministic FROM pg_collation \
             WHERE oid = pg_collation_for({value})::regcollation"
        );
        collation = db.rows(&sql, &[], read_collation)?.pop().flatten();
    }
    Ok(UserColumn { name: name.into(), kind, type_name, collation, is_nullable: true })
}

pub(super) fn foreign_keys_to(db: &mut Db, table: &UserTable) -> Result<Vec<ForeignKey>> {
    db.rows(FOREIGN_KEYS, &params![&table.sql], |row| {
        Ok(ForeignKey {
            child: row.get(0)?,
            parent_partition: row.get(1)?,
            on_delete: match row.get::<String>(2)?.as_str() {
                "c" => OnDelete::Cascade,
                "n" => OnDelete::SetNull(names(row, 5)?),
                "d" => OnDelete::SetDefault,
                _ => OnDelete::Restrict,
            },
            child_columns: names(row, 3)?,
            parent_columns: names(row, 4)?,
        })
    })
}

/// What [`read_type`] reads, of the row `base` of `pg_type`. The name implies no length.
const TYPE_COLUMNS: &str = "format_type(base.oid, -1), base.typcategory::text";

/// An expression for the type under any number of domains.
fn base_type(type_id: &str) -> String {
    format!(
        "(WITH RECURSIVE chain (id, next) AS (SELECT oid, typbasetype FROM pg_type WHERE oid = {type_id} \
         UNION ALL SELECT oid, typbasetype FROM pg_type JOIN chain ON oid = next) \
         SELECT id FROM chain WHERE next = 0)"
    )
}

fn read_type(row: Row<'_>) -> Result<(String, ColumnKind)> {
    let (name, category): (String, String) = (row.get(0)?, row.get(1)?);
    let kind = match (name.as_str(), category.as_str()) {
        ("smallint" | "integer" | "bigint", _) => ColumnKind::Integer,
        ("real" | "double precision" | "numeric", _) => ColumnKind::Fraction,
        ("timestamp with time zone" | "timestamp without time zone" | "date", _) => {
            ColumnKind::Time
        }
        (_, "S") => ColumnKind::Text,
        _ => ColumnKind::Other,
    };
    Ok((name, kind))
}

fn read_collation(row: Row<'_>) -> Result<Option<Collation>> {
    let is_loose = row.get(1)?;
    Ok(row.get::<Option<String>>(0)?.map(|sql| Collation { sql, is_loose }))
}

/// A column that holds a JSON array of names.
fn names(row: Row<'_>, column: usize) -> Result<Vec<String>> {
    serde_json::from_str(&row.get::<String>(column)?)
        .map_err(|cause| Error::Mismatch(format!("cannot read the schema: {cause}")))
}
