//! What the database says of one of the user's tables.

use serde::{Deserialize, Serialize};

use crate::catalog::db::Value;
pub(super) use crate::catalog::db::{hex, join, quote};
use crate::catalog::{Error, Result};

/// A table of the user's.
#[derive(Clone, Debug)]
pub(crate) struct UserTable {
    /// Its name in reports and in the config.
    pub name: String,
    /// Its quoted name. Two tables are the same if this is.
    pub sql: String,
    /// What follows `FROM` to read its own rows, and none of a table that inherits from it.
    pub(super) source: String,
    /// Its quoted name without a schema, by which a `where` can refer to it.
    pub(super) alias: String,
    pub columns: Vec<UserColumn>,
    pub primary_key: Vec<String>,
    pub(super) indexes: Vec<TableIndex>,
    /// The quoted names of the tables that it is a partition of, or inherits from.
    pub ancestors: Vec<String>,
    pub(super) addressing: Addressing,
    /// The privileges on it that the login lacks, of `SELECT`, `DELETE`, `UPDATE` and `INSERT`.
    pub lacking_rights: Vec<&'static str>,
    /// The quoted name of the login.
    pub login: String,
}

#[derive(Clone, Debug)]
pub(crate) struct UserColumn {
    pub name: String,
    pub kind: ColumnKind,
    /// Its type as SQL names it. For a domain, that is the base type.
    pub(super) type_name: String,
    pub(super) collation: Option<Collation>,
    pub is_nullable: bool,
}

/// The distinctions between types that rules care about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ColumnKind {
    Integer,
    /// A float or a decimal.
    Fraction,
    Text,
    /// A timestamp or a date.
    Time,
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Collation {
    pub sql: String,
    /// Whether texts that are spelt differently can be equal.
    pub is_loose: bool,
}

/// An index that covers every row.
#[derive(Clone, Debug)]
pub(super) struct TableIndex {
    /// Its columns in order. An expression has an empty name.
    pub columns: Vec<String>,
    pub is_unique: bool,
}

/// What tells one row of a table from all the others.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Addressing {
    /// A column that the database keeps itself, by this name.
    SystemColumn(&'static str),
    PrimaryKey,
    /// The partition, and the position in it.
    Partition,
}

/// Finds one row again. It may later find no row or another one, so a rule is always checked again.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum RowAddress {
    /// A rowid of SQLite, or a `ctid` of PostgreSQL.
    Number(i64),
    Text(Box<str>),
}

/// A foreign key that the schema declares, or that `with` states.
#[derive(Clone, Debug)]
pub(crate) struct ForeignKey {
    /// The quoted name of the table that points.
    pub child: String,
    pub child_columns: Vec<String>,
    pub parent_columns: Vec<String>,
    /// The quoted name of a partition of the parent, if the key points at that partition alone.
    pub parent_partition: Option<String>,
    pub on_delete: OnDelete,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum OnDelete {
    /// Also `NO ACTION`.
    Restrict,
    Cascade,
    /// These columns are set to NULL.
    SetNull(Vec<String>),
    SetDefault,
    /// The database does not know of the key.
    Undeclared,
}

impl UserTable {
    /// The column with this name or, failing that, with this name in another letter case.
    pub fn column(&self, name: &str) -> Result<&UserColumn> {
        let exact = self.columns.iter().find(|column| column.name == name);
        let found =
            exact.or_else(|| self.columns.iter().find(|c| c.name.eq_ignore_ascii_case(name)));
        found.ok_or_else(|| {
            let names: Vec<_> = self.columns.iter().map(|column| column.name.as_str()).collect();
            Error::Mismatch(format!(
                "there is no column {name:?} in {}; there are: {}",
                self.name,
                names.join(", ")
            ))
        })
    }

    /// [`Self::column`] for each of several names.
    pub fn columns_named(&self, names: &[String]) -> Result<Vec<&UserColumn>> {
        names.iter().map(|name| self.column(name)).collect()
    }

    /// Whether an index finds the rows that have given values in these columns.
    pub fn is_indexed_by(&self, columns: &[String]) -> bool {
        self.indexes.iter().any(|index| {
            let leading = &index.columns[..columns.len().min(index.columns.len())];
            let uses_only_these = leading.iter().all(|column| columns.contains(column));
            uses_only_these && (leading.len() == columns.len() || index.is_unique)
        })
    }

    /// Whether an index starts with this column.
    pub(super) fn is_ordered_by(&self, column: &str) -> bool {
        self.indexes.iter().any(|index| index.columns.first().is_some_and(|first| first == column))
    }

    /// Whether no two rows can have the same values in these columns.
    pub fn is_unique_by(&self, columns: &[String]) -> bool {
        let is_implied = |index: &TableIndex| index.columns.iter().all(|c| columns.contains(c));
        self.indexes.iter().any(|index| index.is_unique && is_implied(index))
    }
}

impl UserColumn {
    /// A column that the database keeps itself, such as the rowid.
    pub(super) fn system(name: &str) -> Self {
        let (kind, type_name) = (ColumnKind::Other, String::new());
        Self { name: name.into(), kind, type_name, collation: None, is_nullable: false }
    }

    /// Whether the types allow a value of this column to equal one of the other.
    pub fn may_match(&self, other: &Self) -> bool {
        self.kind == other.kind || self.type_name.is_empty() || other.type_name.is_empty()
    }

    /// Such as `t."id"`.
    pub(super) fn of(&self, alias: &str) -> String {
        format!("{alias}.{}", quote(&self.name))
    }
}

impl RowAddress {
    pub(super) fn number(&self) -> Option<i64> {
        if let Self::Number(number) = self { Some(*number) } else { None }
    }

    pub(super) fn read(value: &Value) -> Result<Self> {
        match value {
            Value::Int(number) => Ok(Self::Number(*number)),
            Value::Text(text) => Ok(Self::Text(text.as_str().into())),
            other => Err(Error::Mismatch(format!("a row has the unusable address {other}"))),
        }
    }
}

impl std::fmt::Display for RowAddress {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Text(text) => f.write_str(text),
        }
    }
}

/// Such as `t."a", t."b"`.
pub(super) fn column_list(alias: &str, columns: &[&UserColumn]) -> String {
    join(columns.iter().map(|column| column.of(alias)), ", ")
}

/// A condition that holds if all of these do.
pub(super) fn all_of(conditions: impl IntoIterator<Item = String>) -> String {
    match join(conditions, " AND ") {
        none if none.is_empty() => "TRUE".into(),
        all => all,
    }
}

/// A key as text: one column's value, or a JSON array of several.
pub(super) fn spell_key(values: &[Value]) -> String {
    let spell = |value: &Value| match value {
        Value::Blob(bytes) => hex(bytes),
        other => other.to_string(),
    };
    match values {
        [only] => spell(only),
        several => serde_json::Value::from_iter(several.iter().map(spell)).to_string(),
    }
}

/// Rows as a JSON array of arrays.
pub(super) fn json_rows(
    rows: &[Vec<Value>],
    encode: impl Fn(&Value) -> serde_json::Value,
) -> Value {
    let encoded =
        rows.iter().map(|row| serde_json::Value::from_iter(row.iter().map(&encode)).to_string());
    Value::Text(format!("[{}]", join(encoded, ",")))
}
