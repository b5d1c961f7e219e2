//! Asks `keep` about rows and tables that are not as they are stored: rows in the archive, and
//! tables as they will be once other entries have been swept.

use super::rule::CompiledRule;
use super::rule_sql::RowScope;
use super::table::{all_of, join, spell_key};
use crate::catalog::archive::ArchivedRows;
use crate::catalog::db::Value;
use crate::catalog::{Catalog, Result};
use crate::config::tables::KeepRule;

/// Where a read locks writers out, no forecast is made for a table of so many rows.
const MAX_BLOCKING_ROWS: u64 = 50_000;

/// The datasets and versions of archived rows.
#[derive(Default)]
pub(crate) struct ArchivedKeys(Vec<Vec<Value>>);

impl ArchivedKeys {
    /// Adds those of `archived`, if they are deleted rows of the rule's table.
    pub fn add(&mut self, rule: &CompiledRule, archived: &ArchivedRows) {
        let Some(keep) =
            rule.keep().filter(|_| archived.is_deleted() && archived.table == rule.table.sql)
        else {
            return;
        };
        let names: Vec<_> = keep.key_and_version().iter().map(|column| &column.name).collect();
        let Some(positions) = archived.positions(&names) else { return };
        for row in &archived.rows {
            let key: Vec<_> = positions.iter().map(|&position| row[position].clone()).collect();
            if self.0.last() != Some(&key) && !key.contains(&Value::Null) {
                self.0.push(key);
            }
        }
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }
}

impl Catalog {
    /// One of these datasets and versions that `keep` retains, and that has no rows.
    pub(crate) fn first_wanted_again(
        &mut self,
        rule: &CompiledRule,
        keys: &ArchivedKeys,
    ) -> Result<Option<(String, Option<i64>)>> {
        let Some(keep) = rule.keep().filter(|_| keys.len() > 0) else { return Ok(None) };
        let (columns, backend) = (keep.key_and_version(), rule.backend);
        let listed = backend.values_table(&columns);
        let same =
            all_of(columns.iter().map(|column| format!("{} = {}", column.of("s"), column.of("t"))));
        let stored = format!(
            "SELECT DISTINCT t.lakesweep_place FROM {listed} AS t JOIN {} AS s ON {same}",
            rule.table.source
        );
        let list = [backend.values_list(&keys.0)];
        let mut is_wanted = vec![true; keys.len()];
        for sql in [keep.unretained_places(&listed), stored] {
            if is_wanted.contains(&true) {
                self.read(|db| {
                    db.each(&sql, &list, |row| {
                        row.get(0).map(|place: u64| is_wanted[place as usize] = false)
                    })
                })?;
            }
        }
        Ok(is_wanted.iter().position(|&is_wanted| is_wanted).map(|place| {
            let (key, version) = keys.0[place].split_at(keep.key().len());
            (
                spell_key(key),
                if let [Value::Int(version)] = version { Some(*version) } else { None },
            )
        }))
    }

    /// `keep` as it will read once the rows that the `earlier` rules do not want have gone. `None`
    /// if it names none of their tables, or if asking would hold up the application.
    pub(crate) fn keep_after(
        &mut self,
        keep: &KeepRule,
        own: &CompiledRule,
        earlier: &[&CompiledRule],
    ) -> Result<Option<KeepRule>> {
        let text = keep.query.to_lowercase();
        let is_named = |rule: &&&CompiledRule| {
            text.contains(&rule.table.alias.trim_matches('"').to_lowercase())
        };
        let named: Vec<_> = earlier.iter().filter(is_named).copied().collect();
        if named.is_empty() {
            return Ok(None);
        }
        if self.read(|db| own.backend.reads_block_writers(db))? {
            for rule in named.iter().chain([&own]) {
                if self.count_rows(
                    &format!("SELECT 1 FROM {}", rule.table.source),
                    MAX_BLOCKING_ROWS,
                )? == MAX_BLOCKING_ROWS
                {
                    return Ok(None);
                }
            }
        }
        // A table expression of the same name hides each table from the query.
        let (gone, left): (Vec<_>, Vec<_>) = (named.iter().enumerate())
            .map(|(index, rule)| {
                let (name, table) = (format!("lakesweep_gone_{index}"), &rule.table);
                let gone = format!(
                    "{name} AS MATERIALIZED (SELECT lakesweep_address FROM ({}) AS u WHERE lakesweep_understood)",
                    rule.sql().select(RowScope::All)
                );
                let left = format!(
                    "{} AS (SELECT t.* FROM {} AS t LEFT JOIN {name} ON lakesweep_address = {} \
                     WHERE lakesweep_address IS NULL)",
                    table.alias,
                    table.source,
                    rule.backend.address(table, "t")
                );
                (gone, left)
            })
            .unzip();
        let (gone, left) = (join(gone, ", "), join(left, ", "));
        let query = format!(
            "WITH {gone} SELECT * FROM (WITH {left} SELECT * FROM (\n{}\n) AS k) AS k",
            keep.query
        );
        Ok(Some(KeepRule { query, ..keep.clone() }))
    }
}
