//! Checks the foreign keys of restored rows. SQLite's own enforcement is off for an undo.

use super::layout::unquote;
use crate::catalog::archive::backend::{RowsToRestore, comma_separated, quote};
use crate::catalog::archive::part::{Link, RowSelection};
use crate::catalog::db::{Db, Value, params};
use crate::catalog::{Error, Result};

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
pub(super) fn satisfied_keys(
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

pub(super) fn require_parents(db: &mut Db, rows: &RowsToRestore<'_>) -> Result<()> {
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
