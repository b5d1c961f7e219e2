//! Reading a SQLite schema.

use crate::catalog::db::{Db, params};
use crate::catalog::tables::table::{
    Addressing, ColumnKind, ForeignKey, OnDelete, TableIndex, UserColumn, UserTable, quote,
};
use crate::catalog::{Error, Result};

/// The names of the rowid. A column can hide any of them.
const ROWID_NAMES: [&str; 3] = ["_rowid_", "rowid", "oid"];

pub(super) fn find_table(db: &mut Db, name: &str) -> Result<Option<String>> {
    let sql =
        "SELECT name FROM pragma_table_list WHERE name = $1 COLLATE NOCASE AND type = 'table'";
    Ok(db.scalar::<String>(sql, &params![name])?.map(|name| quote(&name)))
}

pub(super) fn tables_with_column(db: &mut Db, column: &str) -> Result<Vec<String>> {
    let sql = "SELECT t.name FROM pragma_table_list AS t, pragma_table_xinfo(t.name) AS c \
               WHERE t.type = 'table' AND c.name = $1 COLLATE NOCASE AND t.name NOT LIKE 'lakesweep%' ORDER BY 1";
    db.rows(sql, &params![column], |row| row.get(0))
}

pub(super) fn describe_table(db: &mut Db, quoted_name: &str) -> Result<UserTable> {
    let name = quoted_name[1..quoted_name.len() - 1].replace("\"\"", "\"");
    let table = params![&name];
    let sql =
        "SELECT name, type, NOT \"notnull\" AND pk = 0 FROM pragma_table_xinfo($1) ORDER BY cid";
    let columns = db.rows(sql, &table, |row| {
        let type_name: String = row.get(1)?;
        let (kind, is_nullable) = (kind_of(&type_name), row.get(2)?);
        Ok(UserColumn { name: row.get(0)?, kind, type_name, collation: None, is_nullable })
    })?;
    let sql = "SELECT name FROM pragma_table_xinfo($1) WHERE pk > 0 ORDER BY pk";
    let primary_key: Vec<String> = db.rows(sql, &table, |row| row.get(0))?;

    let sql = "SELECT i.name, i.\"unique\", coalesce(c.name, '') \
               FROM pragma_index_list($1) AS i, pragma_index_info(i.name) AS c \
               WHERE NOT i.partial ORDER BY i.name, c.seqno";
    let parts: Vec<(String, bool, String)> =
        db.rows(sql, &table, |row| Ok((row.get(0)?, row.get(1)?, row.get(2)?)))?;
    let indexes = parts.chunk_by(|a, b| a.0 == b.0).map(|parts| TableIndex {
        columns: parts.iter().map(|part| part.2.clone()).collect(),
        is_unique: parts[0].1,
    });
    // An INTEGER PRIMARY KEY is the table's own order, and is not listed as an index.
    let own_order = TableIndex { columns: primary_key.clone(), is_unique: true };
    let indexes = indexes.chain((primary_key.len() == 1).then_some(own_order)).collect();

    let sql = "SELECT wr FROM pragma_table_list WHERE name = $1";
    let is_free = |rowid: &&str| !columns.iter().any(|c| c.name.eq_ignore_ascii_case(rowid));
    let addressing = match (db.scalar(sql, &table)?, ROWID_NAMES.into_iter().find(is_free)) {
        (Some(true), _) => Addressing::PrimaryKey,
        (_, Some(rowid)) => Addressing::SystemColumn(rowid),
        (_, None) => {
            return Err(Error::Mismatch(format!("the columns of {name} hide its rowid")));
        }
    };
    Ok(UserTable {
        name,
        sql: quoted_name.into(),
        source: format!("main.{quoted_name}"),
        alias: quoted_name.into(),
        columns,
        primary_key,
        indexes,
        ancestors: Vec::new(),
        addressing,
        login: String::new(),
        lacking_rights: Vec::new(),
    })
}

/// Follows SQLite's rules for a column's affinity.
fn kind_of(declared_type: &str) -> ColumnKind {
    let declared_type = declared_type.to_uppercase();
    let mentions = |words: &[&str]| words.iter().any(|word| declared_type.contains(word));
    if mentions(&["INT"]) {
        ColumnKind::Integer
    } else if mentions(&["CHAR", "CLOB", "TEXT"]) {
        ColumnKind::Text
    } else if mentions(&["REAL", "FLOA", "DOUB"]) {
        ColumnKind::Fraction
    } else if mentions(&["DATE", "TIME"]) {
        ColumnKind::Time
    } else {
        ColumnKind::Other
    }
}

pub(super) fn foreign_keys_to(db: &mut Db, table: &UserTable) -> Result<Vec<ForeignKey>> {
    struct KeyColumnPair {
        key: (String, i64),
        on_delete: String,
        child_column: String,
        parent_column: Option<String>,
    }
    let sql = "SELECT t.name, f.id, f.on_delete, f.\"from\", f.\"to\" \
               FROM sqlite_schema AS t, pragma_foreign_key_list(t.name) AS f \
               WHERE t.type = 'table' AND f.\"table\" = $1 COLLATE NOCASE ORDER BY 1, 2, f.seq";
    let parts = db.rows(sql, &params![&table.name], |row| {
        let (key, on_delete) = ((row.get(0)?, row.get(1)?), row.get(2)?);
        Ok(KeyColumnPair { key, on_delete, child_column: row.get(3)?, parent_column: row.get(4)? })
    })?;
    let keys = parts.chunk_by(|a, b| a.key == b.key).map(|parts| {
        let child_columns: Vec<_> = parts.iter().map(|part| part.child_column.clone()).collect();
        let named: Option<Vec<_>> = parts.iter().map(|part| part.parent_column.clone()).collect();
        let parent_columns = named.unwrap_or_else(|| table.primary_key.clone());
        let child = &parts[0].key.0;
        if parent_columns.len() != child_columns.len() {
            return Err(Error::Mismatch(format!(
                "a foreign key of {child} does not fit the primary key of {}",
                table.name
            )));
        }
        let on_delete = match parts[0].on_delete.as_str() {
            "CASCADE" => OnDelete::Cascade,
            "SET NULL" => OnDelete::SetNull(child_columns.clone()),
            "SET DEFAULT" => OnDelete::SetDefault,
            _ => OnDelete::Restrict,
        };
        let child = quote(child);
        Ok(ForeignKey { child, child_columns, parent_columns, parent_partition: None, on_delete })
    });
    keys.collect()
}
