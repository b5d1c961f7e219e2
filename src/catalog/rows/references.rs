//! Foreign keys that point at one of the user's tables.

use super::inspect::{self, quote};
use super::table::{Table, qualified};
use crate::catalog::db::{Db, Dialect, params};
use crate::catalog::{Error, Result};
use crate::config::OwnTable;

const SQLITE_KEYS: &str = "SELECT t.name, f.id, f.on_delete, f.\"from\", coalesce(f.\"to\", \
     (SELECT name FROM pragma_table_info(f.\"table\") WHERE pk = f.seq + 1)) \
     FROM sqlite_schema t, pragma_foreign_key_list(t.name) f WHERE t.type = 'table' \
     AND '\"' || replace(f.\"table\", '\"', '\"\"') || '\"' = $1 COLLATE NOCASE ORDER BY 1, 2, f.seq";

/// A delete also reaches the tables that inherit from this one. A partition's copy of a key is left out.
const POSTGRES_KEYS: &str = "WITH RECURSIVE family (member) AS (SELECT to_regclass($1)::oid \
         UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = member) \
     SELECT c.conrelid::regclass::text, c.oid::int8, \
     CASE c.confdeltype WHEN 'c' THEN 'CASCADE' WHEN 'n' THEN 'SET NULL' WHEN 'd' THEN 'SET DEFAULT' \
     ELSE 'RESTRICT' END, a.attname::text, b.attname::text \
     FROM pg_constraint c, unnest(c.conkey, c.confkey) AS k (child, parent), pg_attribute a, pg_attribute b \
     WHERE c.contype = 'f' AND (a.attrelid, a.attnum) = (c.conrelid, k.child) \
     AND (b.attrelid, b.attnum) = (c.confrelid, k.parent) \
     AND c.confrelid IN (TABLE family) AND NOT EXISTS \
         (SELECT FROM pg_constraint p WHERE p.oid = c.conparentid AND p.confrelid IN (TABLE family)) \
     ORDER BY 1, 2";

struct ForeignKey {
    child: String,
    on_delete: String,
    /// The child's columns, each with the parent's that it points at.
    columns: Vec<(String, String)>,
}

impl ForeignKey {
    fn all_to(db: &mut Db, table: &str) -> Result<Vec<Self>> {
        let dialect = db.dialect();
        let rows: Vec<(String, i64, String, String, String)> =
            db.rows(dialect.pick(SQLITE_KEYS, POSTGRES_KEYS), &params![table], |row| {
                Ok((row.get(0)?, row.get(1)?, row.get(2)?, row.get(3)?, row.get(4)?))
            })?;
        let keys = rows.chunk_by(|a, b| (&a.0, a.1) == (&b.0, b.1)).map(|rows| Self {
            child: if dialect == Dialect::Sqlite { quote(&rows[0].0) } else { rows[0].0.clone() },
            on_delete: rows[0].2.clone(),
            columns: rows.iter().map(|row| (quote(&row.3), quote(&row.4))).collect(),
        });
        Ok(keys.collect())
    }

    fn restricts(&self) -> bool {
        matches!(self.on_delete.as_str(), "RESTRICT" | "NO ACTION")
    }

    /// The parent comes first, because its collation is the one that counts.
    fn joins(&self) -> String {
        let (from, to) = (self.columns.iter().map(|c| &c.0), self.columns.iter().map(|c| &c.1));
        format!("({}) = ({})", qualified("t", to), qualified("r", from))
    }
}

/// No delete ever cascades: a child goes only in its own table's pass, on its own proof.
#[derive(Default)]
pub(super) struct References {
    /// Keys whose rows hold their parent back, and whether their table is swept before this one.
    holding: Vec<(ForeignKey, bool)>,
    /// Whether rows of the table point at others of it.
    pub chained: bool,
    pub refusal: Option<String>,
}

impl References {
    pub fn to(db: &mut Db, table: &Table, listed: &[OwnTable]) -> Result<Self> {
        let names = listed.iter().map(|own| inspect::resolve(db, &own.name));
        let names: Vec<_> = names.collect::<Result<_>>()?;
        let position = |name: &str| names.iter().position(|known| known.as_deref() == Some(name));
        if names.iter().flatten().filter(|name| **name == table.name).count() > 1 {
            return Err(Error::Mismatch("the table is listed twice, under two names".into()));
        }
        let mut found = Self::default();
        for key in ForeignKey::all_to(db, &table.name)? {
            let index = position(&key.child);
            if index.is_none() && !key.restricts() {
                found.refusal = Some(format!(
                    "a delete here would cascade into {} (ON DELETE {}); list that table under \
                     [[catalog.tables]], before this one",
                    key.child, key.on_delete
                ));
            }
            found.chained |= key.child == table.name;
            found.holding.push((key, index.is_some() && index <= position(&table.name)));
        }
        Ok(found)
    }

    /// The tables in which a row that came in after the check would be changed by a delete, and not stop it.
    pub fn changing(&self) -> impl Iterator<Item = &String> {
        self.holding.iter().filter(|(key, _)| !key.restricts()).map(|(key, _)| &key.child)
    }

    /// The condition that no row points at `t`, if any can.
    pub fn unreferenced(&self, ignore_earlier: bool) -> Option<String> {
        let holding = self.holding.iter().filter(|(_, earlier)| !(ignore_earlier && *earlier));
        let tests = holding.map(|(key, _)| {
            format!("NOT EXISTS (SELECT 1 FROM {} AS r WHERE {})", key.child, key.joins())
        });
        tests.reduce(|all, test| format!("{all} AND {test}"))
    }
}
