//! Foreign keys that point at one of the user's tables.

use super::inspect::{self, quote};
use super::keep::Keep;
use super::table::{Table, qualified};
use super::{Owner, Slice};
use crate::catalog::db::{Db, Dialect, params};
use crate::catalog::{Error, Result};
use crate::config::OwnTable;
use crate::retention::Version;

const SQLITE_KEYS: &str = "SELECT t.name, f.id, f.on_delete, f.\"from\", coalesce(f.\"to\", \
     (SELECT name FROM pragma_table_info(f.\"table\") WHERE pk = f.seq + 1)) \
     FROM sqlite_schema t, pragma_foreign_key_list(t.name) f WHERE t.type = 'table' \
     AND '\"' || replace(f.\"table\", '\"', '\"\"') || '\"' = $1 COLLATE NOCASE ORDER BY 1, 2, f.seq";

/// A partition has its own copy of each key, which is left out.
const POSTGRES_KEYS: &str = "SELECT c.conrelid::regclass::text, c.oid::int8, \
     CASE c.confdeltype WHEN 'c' THEN 'CASCADE' WHEN 'n' THEN 'SET NULL' WHEN 'd' THEN 'SET DEFAULT' \
     ELSE 'RESTRICT' END, a.attname::text, b.attname::text \
     FROM pg_constraint c, unnest(c.conkey, c.confkey) AS k (child, parent), pg_attribute a, pg_attribute b \
     WHERE c.contype = 'f' AND (a.attrelid, a.attnum) = (c.conrelid, k.child) \
     AND (b.attrelid, b.attnum) = (c.confrelid, k.parent) \
     AND (c.confrelid = to_regclass($1) \
         OR c.conparentid = 0 AND c.confrelid IN (SELECT relid FROM pg_partition_tree(to_regclass($1)))) \
     AND NOT EXISTS (SELECT FROM pg_constraint p WHERE p.oid = c.conparentid AND p.confrelid = c.confrelid) \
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

    /// The parent comes first, because its collation is the one that counts.
    fn joins(&self, parent: &str, child: &str) -> String {
        let (from, to) = (self.columns.iter().map(|c| &c.0), self.columns.iter().map(|c| &c.1));
        format!("({}) = ({})", qualified(parent, to), qualified(child, from))
    }
}

/// A listed table that a delete reaches, directly or through others.
struct Cascade {
    table: Table,
    keep: Keep,
    /// The joins from `t` to it.
    joins: String,
    alias: String,
}

/// Rows that went with their parents.
pub(crate) struct Cascaded {
    pub table: String,
    pub rows: u64,
}

#[derive(Default)]
pub(super) struct References {
    /// Keys whose rows hold their parent back, and whether their table is swept before this one.
    holding: Vec<(ForeignKey, bool)>,
    cascades: Vec<Cascade>,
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
        // Each entry is the path of tables to one that a delete reaches, its alias, and the joins to it.
        let mut reached = vec![(vec![table.name.clone()], "t".to_owned(), String::new())];
        while let Some((path, parent, joins)) = reached.pop() {
            for key in ForeignKey::all_to(db, &path[path.len() - 1])? {
                let restricts = matches!(key.on_delete.as_str(), "RESTRICT" | "NO ACTION");
                let follows = key.on_delete == "CASCADE" && !path.contains(&key.child);
                match position(&key.child) {
                    Some(index) if follows => {
                        let alias = format!("c{}", found.cascades.len());
                        let on = key.joins(&parent, &alias);
                        let joins = format!("{joins} JOIN {} AS {alias} ON {on}", key.child);
                        reached.push((
                            [&path[..], &[key.child]].concat(),
                            alias.clone(),
                            joins.clone(),
                        ));
                        let (table, keep) = inspect::own_table(db, &listed[index])?;
                        found.cascades.push(Cascade { table, keep, joins, alias });
                    }
                    index if path.len() == 1 && (restricts || index.is_some()) => {
                        found.chained |= key.child == table.name;
                        found
                            .holding
                            .push((key, index.is_some() && index <= position(&table.name)));
                    }
                    // The database refuses such a delete by itself.
                    _ if restricts => {}
                    index => {
                        let fix = match index {
                            Some(_) => "lakesweep cannot check that change",
                            None => "list that table under [[catalog.tables]], before this one",
                        };
                        let (child, action) = (key.child, key.on_delete);
                        found.refusal = Some(format!(
                            "a delete here would cascade into {child} (ON DELETE {action}); {fix}"
                        ));
                    }
                }
            }
        }
        Ok(found)
    }

    pub fn is_simple(&self) -> bool {
        self.cascades.is_empty() && !self.chained
    }

    pub fn keeps(&mut self) -> impl Iterator<Item = &mut Keep> {
        self.cascades.iter_mut().map(|cascade| &mut cascade.keep)
    }

    /// The tables that must hold still while cascades are checked.
    pub fn reads(&self) -> impl Iterator<Item = &String> {
        let cascades =
            self.cascades.iter().flat_map(|c| c.keep.reads.iter().chain([&c.table.name]));
        // A child that came in after the check would be changed by the delete, and not stop it.
        let changing = self.holding.iter().filter(|(key, _)| key.on_delete != "RESTRICT");
        cascades.chain(changing.map(|(key, _)| &key.child))
    }

    /// The condition that no row points at `t`, if any can.
    pub fn unreferenced(&self, ignore_earlier: bool) -> Option<String> {
        let holding = self.holding.iter().filter(|(_, earlier)| !(ignore_earlier && *earlier));
        let tests = holding.map(|(key, _)| {
            format!("NOT EXISTS (SELECT 1 FROM {} AS r WHERE {})", key.child, key.joins("t", "r"))
        });
        tests.reduce(|all, test| format!("{all} AND {test}"))
    }

    pub fn with_cascades<T>(
        &self,
        db: &mut Db,
        parent: &Table,
        slices: &[Slice<'_>],
        delete: impl FnOnce(&mut Db) -> Result<T>,
    ) -> Result<(T, Vec<Cascaded>)> {
        let mut doomed = Vec::new();
        for Cascade { table, joins, alias, .. } in &self.cascades {
            let (columns, name, rows) = (table.columns(alias), &parent.name, parent.within());
            let sql = format!("SELECT {columns} FROM {name} AS t{joins} WHERE {rows}");
            let sets = parent.arguments(slices).1;
            let read = move |db: &mut Db| -> Result<Vec<(Vec<_>, Option<Version>)>> {
                let (mut rows, width) = (Vec::new(), table.key.len());
                db.each_many(&sql, &sets, |_, row| {
                    rows.push((row.0[..width].to_vec(), row.get(width).ok()));
                    Ok(())
                })?;
                rows.sort();
                Ok(rows)
            };
            doomed.push((read(db)?, read));
        }
        let result = delete(db)?;
        let mut cascaded = Vec::new();
        // A child's `keep` usually reads the parent, so it is asked once the parent has gone.
        for (Cascade { table, keep, .. }, (before, read)) in self.cascades.iter().zip(doomed) {
            let mut left = read(db)?.into_iter().peekable();
            let gone = before.into_iter().filter(|row| left.next_if_eq(row).is_none());
            let gone: Vec<_> = gone.map(|(key, version)| (Owner::new(key), version)).collect();
            let ranges = keep.read_some(db, &gone.iter().map(|row| &row.0).collect::<Vec<_>>())?;
            let retained = gone.iter().find(|(owner, version)| {
                version.is_none_or(|v| keep.matcher.look_up(&ranges, owner).ranges.contains(v))
            });
            if let Some((owner, _)) = retained {
                return Err(Error::Rejected(format!(
                    "it would cascade into rows of {:?} in {}, which that table's `keep` retains",
                    owner.id.as_str(),
                    table.name
                )));
            }
            cascaded.push(Cascaded { table: table.name.clone(), rows: gone.len() as u64 });
        }
        cascaded.retain(|cascaded| cascaded.rows > 0);
        Ok((result, cascaded))
    }
}
