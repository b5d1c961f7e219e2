//! Own tables on PostgreSQL. No table is ever locked: rows are, and busy ones are passed over.

mod keep;
mod schema;
mod tid;
mod time;

use std::fmt::Write;

use super::backend::{KeepMatching, KeepQuery, OpenWriter, TableBackend, TimeSql};
use super::table::{
    Addressing, ColumnKind, ForeignKey, RowAddress, UserColumn, UserTable, hex, join, json_rows,
    quote,
};
use crate::catalog::db::{Db, Value, params};
use crate::catalog::{Error, Result};
use crate::time::Timestamp;

/// The key of an advisory lock that every removing transaction shares, so that the connections of
/// one sweep do not wait for each other as they do for the application's writers.
const REMOVAL_MARK: i32 = 0x6c73_7770;

/// Locks are only waited for by accident, such as behind a migration. Giving up long before the
/// server looks for deadlocks means that it never aborts the application because of us.
const REMOVAL_SETTINGS: &str = "SET LOCAL lock_timeout = '50ms'; SET LOCAL work_mem = '32MB'";

pub(super) struct PostgresTables;

impl TableBackend for PostgresTables {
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

    /// A partitioned table cannot be indexed concurrently.
    fn create_index(&self, table: &UserTable, name: &str, columns: &str) -> String {
        let is_plain = matches!(table.addressing, Addressing::SystemColumn(_));
        let manner = if is_plain { " CONCURRENTLY" } else { "" };
        format!("CREATE INDEX{manner} {name} ON {} ({columns})", table.sql)
    }

    fn address(&self, table: &UserTable, alias: &str) -> String {
        match table.addressing {
            Addressing::SystemColumn(_) => format!("{alias}.ctid"),
            Addressing::Partition => format!("({alias}.tableoid::text || {alias}.ctid::text)"),
            Addressing::PrimaryKey => {
                let parts = table.primary_key.iter().map(|c| format!("{alias}.{}::text", quote(c)));
                format!("json_build_array({})::text", join(parts, ", "))
            }
        }
    }

    /// The planner cannot see into a subquery, takes the list for a short one, and so fetches
    /// each row by its address however long the list is.
    fn has_address_in(&self, table: &UserTable, alias: &str, number: usize) -> String {
        let list = format!("${number}::text");
        match table.addressing {
            Addressing::SystemColumn(_) => {
                format!("{alias}.ctid = ANY ((SELECT ${number}::tid[])::tid[])")
            }
            Addressing::Partition => format!(
                "{alias}.ctid = ANY (ARRAY(SELECT substr(a, strpos(a, '('))::tid \
                 FROM unnest({list}::text[]) AS a)) AND ({} IN (SELECT unnest({list}::text[]))) IS TRUE",
                self.address(table, alias)
            ),
            Addressing::PrimaryKey => {
                let key = table.primary_key.iter().filter_map(|name| table.column(name).ok());
                let (columns, values): (Vec<_>, Vec<_>) = (key.enumerate())
                    .map(|(n, column)| {
                        (column.of(alias), format!("(a ->> {n})::{}", column.type_name))
                    })
                    .unzip();
                let (columns, values) = (columns.join(", "), values.join(", "));
                format!(
                    "({columns}) IN (SELECT {values} FROM jsonb_array_elements({list}::jsonb) AS a)"
                )
            }
        }
    }

    fn address_list(&self, table: &UserTable, addresses: &[&RowAddress]) -> Value {
        if let Addressing::SystemColumn(_) = table.addressing {
            let tids: Vec<_> = addresses.iter().filter_map(|address| address.number()).collect();
            return Value::Blob(tid::binary_array(&tids));
        }
        let is_json = table.addressing == Addressing::PrimaryKey;
        let (open, quote, close) = if is_json { ("[", "", "]") } else { ("{", "\"", "}") };
        let mut list = String::from(open);
        for (index, address) in addresses.iter().enumerate() {
            let separator = if index == 0 { "" } else { "," };
            write!(list, "{separator}{quote}{address}{quote}")
                .expect("writing to a string cannot fail");
        }
        Value::Text(list + close)
    }

    fn show_address(&self, address: &RowAddress) -> String {
        address.number().map_or_else(|| address.to_string(), tid::show)
    }

    fn values_table(&self, columns: &[&UserColumn]) -> String {
        let values = columns.iter().enumerate().map(|(n, column)| {
            let collation =
                column.collation.as_ref().map_or(String::new(), |c| format!("COLLATE {}", c.sql));
            format!("(a ->> {n})::{} {collation} AS {}", column.type_name, quote(&column.name))
        });
        format!(
            "(SELECT place - 1 AS lakesweep_place, {} \
             FROM jsonb_array_elements($1::text::jsonb) WITH ORDINALITY AS list (a, place))",
            join(values, ", ")
        )
    }

    fn values_list(&self, rows: &[Vec<Value>]) -> Value {
        json_rows(rows, |value| match value {
            Value::Blob(bytes) => format!("\\x{}", hex(bytes)).into(),
            other => other.to_string().into(),
        })
    }

    fn shown(&self, column: &UserColumn, alias: &str) -> String {
        format!("{}::text", column.of(alias))
    }

    fn as_text(&self, column: &UserColumn, alias: &str) -> String {
        self.shown(column, alias)
    }

    /// The transaction that wrote the row. Freezing leaves this readable.
    fn row_state(&self, _: &UserTable, alias: &str) -> String {
        format!("{alias}.xmin::text")
    }

    /// The parent's type and collation decide what is equal, as they do for a declared key.
    fn points_at(&self, child: &UserColumn, parent: &UserColumn) -> String {
        let mut pointer = child.of("c");
        if child.type_name != parent.type_name && (is_lenient(child) || is_lenient(parent)) {
            pointer = format!("{pointer}::{}", parent.type_name);
        }
        if let (Some(ours), Some(theirs)) = (&child.collation, &parent.collation)
            && ours != theirs
        {
            // Between two exact collations, the child's lets its index be used.
            let collation = if ours.is_loose || theirs.is_loose { theirs } else { ours };
            pointer = format!("{pointer} COLLATE {}", collation.sql);
        }
        format!("{} = {pointer}", parent.of("p"))
    }

    fn time(&self, column: &UserColumn, alias: &str, cutoff: Timestamp) -> Option<TimeSql> {
        time::time(column, alias, cutoff)
    }

    fn can_hold_numbers(&self, column: &UserColumn) -> bool {
        matches!(column.kind, ColumnKind::Integer | ColumnKind::Fraction)
    }

    fn strict_filter(&self, filter: &str) -> String {
        filter.into()
    }

    fn filter_probe(&self, table: &UserTable, filter: &str) -> String {
        let UserTable { sql, alias, .. } = table;
        format!(
            "SELECT 1 FROM (SELECT (NULL::{sql}).*, NULL::tid AS ctid, NULL::oid AS tableoid) AS {alias} \
             WHERE {filter} LIMIT 0"
        )
    }

    fn keep_matching(&self, db: &mut Db, keep: &KeepQuery) -> Result<Box<dyn KeepMatching>> {
        Ok(Box::new(keep::PostgresMatching::new(db, keep)?))
    }

    fn avoid_indexes(&self, db: &mut Db) -> Result<&'static str> {
        db.script("SET LOCAL enable_indexscan = off; SET LOCAL enable_bitmapscan = off")?;
        Ok("")
    }

    fn reads_block_writers(&self, _: &mut Db) -> Result<bool> {
        Ok(false)
    }

    fn change_counter(&self, _: &mut Db) -> Result<Option<i64>> {
        Ok(None)
    }

    /// The locks show them, even those that a view or a function has read.
    fn tables_read(&self, db: &mut Db, except: Option<&UserTable>) -> Result<Vec<String>> {
        let sql = "SELECT DISTINCT c.oid::regclass::text, c.relkind::text \
                   FROM pg_locks AS l JOIN pg_class AS c ON c.oid = l.relation \
                   WHERE l.pid = pg_backend_pid() AND c.relkind IN ('r', 'p', 'm', 'f') \
                   AND c.relnamespace <> 'pg_catalog'::regnamespace AND c.relname NOT LIKE 'lakesweep\\_%' \
                   AND (c.relkind = 'f' OR c.oid IS DISTINCT FROM to_regclass($1) \
                        AND c.oid NOT IN (SELECT relid FROM pg_partition_tree(to_regclass($1))))";
        db.rows(sql, &params![except.map(|table| &table.sql)], |row| {
            let name: String = row.get(0)?;
            let kind = match row.get::<String>(1)?.as_str() {
                "m" => "materialized view",
                "f" => "foreign table",
                _ => return Ok(name),
            };
            Err(Error::Mismatch(format!(
                "the rule reads the {kind} {name}, which can be out of date or change unseen, so \
                 nothing is deleted; read ordinary tables instead"
            )))
        })
    }

    /// Every writer holds a lock on the table that it wrote until its transaction ends. Looking
    /// at those locks, rather than asking for one, keeps us out of their queue.
    fn open_writers(&self, db: &mut Db, tables: &[String]) -> Result<Vec<OpenWriter>> {
        let sql = format!(
            "WITH locks AS MATERIALIZED (SELECT * FROM pg_locks WHERE granted \
                 AND database = (SELECT oid FROM pg_database WHERE datname = current_database())), \
             watched AS (SELECT to_regclass(name) AS id FROM jsonb_array_elements_text($1::text::jsonb) AS name) \
             SELECT DISTINCT CASE WHEN pid IS NULL THEN '' ELSE virtualtransaction END, \
                 coalesce('process ' || pid, 'a prepared transaction') || ' on ' || relation::regclass::text \
             FROM locks WHERE locktype = 'relation' \
             AND mode IN ('RowExclusiveLock', 'ShareRowExclusiveLock', 'ExclusiveLock', 'AccessExclusiveLock') \
             AND relation IN (SELECT id FROM watched UNION SELECT relid FROM watched, pg_partition_tree(id)) \
             AND virtualtransaction NOT IN (SELECT virtualtransaction FROM locks \
                 WHERE locktype = 'advisory' AND classid = {REMOVAL_MARK} AND objsubid = 2)"
        );
        let tables = serde_json::Value::from(tables).to_string();
        db.rows(&sql, &params![tables], |row| {
            Ok(OpenWriter { transaction: row.get(0)?, description: row.get(1)? })
        })
    }

    fn begin_removal(&self, db: &mut Db) -> Result<()> {
        db.script(&format!(
            "{REMOVAL_SETTINGS}; SELECT pg_advisory_xact_lock_shared({REMOVAL_MARK}, 0)"
        ))
    }

    fn without_writing(
        &self,
        db: &mut Db,
        work: &mut dyn FnMut(&mut Db) -> Result<()>,
    ) -> Result<()> {
        db.script("SAVEPOINT rule; SET LOCAL transaction_read_only = on")?;
        work(db)?;
        db.script("ROLLBACK TO rule; RELEASE rule")
    }

    fn skip_locked(&self) -> Option<&'static str> {
        Some("FOR UPDATE OF t SKIP LOCKED")
    }

    fn has_stable_addresses(&self) -> bool {
        false
    }
}

/// Whether the type itself takes texts for equal that are spelt differently.
fn is_lenient(column: &UserColumn) -> bool {
    column.type_name == "bpchar" || column.type_name.ends_with("citext")
}
