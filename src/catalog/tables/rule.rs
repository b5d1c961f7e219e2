//! An entry's rule as SQL. The database finds the rows that the rule does not want, and later
//! checks each batch of them again.

use std::hash::Hasher;

use siphasher::sip::SipHasher13;

use super::backend::{TableBackend, blame};
use super::conditions::ConditionsSql;
use super::keep::KeepSql;
use super::rule_sql::{RowScope, RuleSql};
use super::table::{RowAddress, UserColumn, UserTable, all_of, spell_key};
use super::{MissingIndex, backend_of};
use crate::catalog::db::{Db, Row, Value};
use crate::catalog::{Catalog, Error, Result};
use crate::config::tables::TableRule;
use crate::time::Timestamp;

/// Where a read locks writers out, a survey reads about this many rows at a time.
const PAGE_ROWS: u64 = 20_000;

/// A row that a rule does not retain.
#[derive(Clone, Debug)]
pub(crate) struct UnwantedRow {
    pub address: RowAddress,
    /// Its dataset under `keep`, and otherwise its primary key or, without one, its address.
    pub id: String,
    pub version: Option<i64>,
    /// False if its time or its id makes no sense, so that the rule proves nothing about it.
    pub is_understood: bool,
    /// Whether `keep` returns its dataset at all.
    pub is_listed: bool,
    /// How many rows its dataset has, wanted or not. `None` if none can be wanted.
    pub dataset_rows: Option<u64>,
    /// Under `keep`, a hash that changes whenever the row is written. It is stored, so it must be
    /// computed alike by every release.
    pub fingerprint: u64,
}

/// What a survey read, so that a later transaction can tell whether its result still holds.
#[derive(Clone, Debug, Default)]
pub(crate) struct SurveyBasis {
    /// The quoted names of the tables in which a write could make an unwanted row wanted, other
    /// than by changing that row.
    pub tables_read: Vec<String>,
    pub(super) change_counter: Option<i64>,
}

enum RuleKind {
    Keep(Box<KeepSql>),
    Conditions(Box<ConditionsSql>),
}

/// An entry's rule, checked against the schema.
pub(crate) struct CompiledRule {
    pub table: UserTable,
    kind: RuleKind,
    pub(super) backend: &'static dyn TableBackend,
    /// What the rule's SQL names. A survey can find more, behind functions.
    tables_read: Vec<String>,
}

impl Catalog {
    /// Checks a rule against the schema. Ages count back from `now`.
    pub(crate) fn compile_rule(
        &mut self,
        table: &UserTable,
        rule: &TableRule,
        now: Timestamp,
    ) -> Result<CompiledRule> {
        let backend = backend_of(&self.db);
        let (kind, tables_read) = match rule {
            TableRule::Keep(keep) => {
                let read = self.read(|db| KeepSql::probe(db, keep))?;
                (RuleKind::Keep(self.read(|db| KeepSql::new(db, table, keep))?.into()), read)
            }
            TableRule::Conditions(conditions) => {
                let sql = ConditionsSql::new(backend, table, conditions, now)?;
                let read = self.read(|db| sql.probe(db))?;
                self.read(|db| sql.require_readable_time(db))?;
                (RuleKind::Conditions(sql.into()), read)
            }
        };
        Ok(CompiledRule { table: table.clone(), kind, backend, tables_read })
    }

    /// Visits every row that the rule does not want. Under `keep`, the rows of a dataset come
    /// together, in the order of their versions.
    pub(crate) fn survey_table(
        &mut self,
        rule: &CompiledRule,
        mut visit: impl FnMut(UnwantedRow) -> Result<()>,
    ) -> Result<SurveyBasis> {
        let backend = rule.backend;
        let (change_counter, blocks_writers) = self.read(|db| {
            Ok::<_, Error>((backend.change_counter(db)?, backend.reads_block_writers(db)?))
        })?;
        let mut tables_read = rule.tables_read.clone();
        match rule.sql().page_column().filter(|_| blocks_writers) {
            Some(column) => self.survey_in_pages(rule, column, &mut visit)?,
            None => tables_read.extend(self.read(|db| {
                rule.each(db, RowScope::All, &[], &mut visit)?;
                backend.tables_read(db, Some(&rule.table))
            })?),
        }
        Ok(SurveyBasis { tables_read, change_counter })
    }

    /// Each page is a transaction of its own, so writers get in between them.
    fn survey_in_pages(
        &mut self,
        rule: &CompiledRule,
        column: &UserColumn,
        visit: &mut dyn FnMut(UnwantedRow) -> Result<()>,
    ) -> Result<()> {
        let (value, table) = (column.of("t"), &rule.table.source);
        let first = format!(
            "SELECT {value} FROM {table} AS t WHERE {value} IS NOT NULL ORDER BY 1 LIMIT 1"
        );
        let next = format!(
            "SELECT {value} FROM {table} AS t WHERE {value} > $1 ORDER BY 1 LIMIT 1 OFFSET {PAGE_ROWS}"
        );
        let bound = |db: &mut Db, sql: &str, params: &[Value]| {
            Ok::<_, Error>(db.rows(sql, params, |row| Ok(row.0[0].clone()))?.pop())
        };
        let mut start = self.read(|db| bound(db, &first, &[]))?;
        while let Some(from) = start {
            start = self.read(|db| {
                let end = bound(db, &next, std::slice::from_ref(&from))?;
                let bounds: Vec<_> = [from].into_iter().chain(end.clone()).collect();
                rule.each(db, RowScope::Page { column, is_last: end.is_none() }, &bounds, visit)?;
                Ok::<_, Error>(end)
            })?;
        }
        Ok(())
    }

    /// Finds the unwanted rows with and without indexes, in one snapshot. Returns how many rows
    /// the table has, or `None` if the two ways disagree.
    pub(crate) fn validate_table(&mut self, rule: &CompiledRule) -> Result<Option<u64>> {
        self.read(|db| {
            let digest = |db: &mut Db, scope| {
                let mut sum = 0_u64;
                rule.each(db, scope, &[], &mut |row| {
                    let mut hasher = SipHasher13::new();
                    std::hash::Hash::hash(&row.address, &mut hasher);
                    sum = sum.wrapping_add(hasher.finish());
                    Ok(())
                })?;
                Ok::<_, Error>(sum)
            };
            let with_indexes = digest(db, RowScope::All)?;
            let hint = rule.backend.avoid_indexes(db)?;
            if digest(db, RowScope::Unindexed(hint))? != with_indexes {
                return Ok(None);
            }
            db.scalar(&format!("SELECT count(*) FROM {}", rule.table.source), &[])
        })
    }

    /// How many datasets have rows or, without `keep`, how many rows there are. Counting stops
    /// at `limit`.
    pub(crate) fn count_stored(&mut self, rule: &CompiledRule, limit: u64) -> Result<u64> {
        let rows = match &rule.kind {
            RuleKind::Keep(keep) => keep.stored_datasets(),
            RuleKind::Conditions(_) => format!("SELECT 1 FROM {}", rule.table.source),
        };
        self.count_rows(&rows, limit)
    }

    /// How many datasets `keep` returns. Counting stops at `limit`.
    pub(crate) fn count_listed(&mut self, rule: &CompiledRule, limit: u64) -> Result<u64> {
        let RuleKind::Keep(keep) = &rule.kind else { return Ok(0) };
        self.count_rows(&keep.listed_datasets(), limit).map_err(|error| blame("keep", error))
    }

    pub(super) fn count_rows(&mut self, query: &str, limit: u64) -> Result<u64> {
        let sql =
            format!("SELECT count(*) FROM ({query} LIMIT {}) AS n", limit.min(i64::MAX as u64));
        self.read(|db| Ok(db.scalar(&sql, &[])?.unwrap_or(0)))
    }

    /// How many rows have the id that a report shows as `id`.
    pub(crate) fn count_with_id(&mut self, rule: &CompiledRule, id: &str) -> Result<u64> {
        let columns = match &rule.kind {
            RuleKind::Keep(keep) => keep.key(),
            RuleKind::Conditions(_) => rule.table.columns_named(&rule.table.primary_key)?,
        };
        let parts: Vec<String> = match columns.len() {
            1 => vec![id.into()],
            _ => serde_json::from_str(id).unwrap_or_default(),
        };
        if parts.len() != columns.len() || parts.is_empty() {
            return Ok(0);
        }
        let tests =
            (1..).zip(columns).map(|(n, c)| format!("{} = ${n}", rule.backend.as_text(c, "t")));
        let sql =
            format!("SELECT count(*) FROM {} AS t WHERE {}", rule.table.source, all_of(tests));
        let parts: Vec<Value> = parts.into_iter().map(Value::from).collect();
        self.read(|db| Ok(db.scalar(&sql, &parts)?.unwrap_or(0)))
    }
}

impl CompiledRule {
    pub(super) fn keep(&self) -> Option<&KeepSql> {
        if let RuleKind::Keep(keep) = &self.kind { Some(keep) } else { None }
    }

    pub(super) fn sql(&self) -> &dyn RuleSql {
        match &self.kind {
            RuleKind::Keep(keep) => &**keep,
            RuleKind::Conditions(conditions) => &**conditions,
        }
    }

    /// Under `keep`, the name under which its sightings are stored. They say nothing of other
    /// columns or another query.
    pub fn sightings_name(&self) -> Option<String> {
        self.keep().map(KeepSql::sightings_name)
    }

    /// Whether ids that are spelt differently can be one dataset.
    pub fn has_loose_ids(&self) -> bool {
        self.keep().is_some_and(KeepSql::is_loose)
    }

    /// Some of the datasets to which `keep` gives a range that ends before it begins.
    pub fn inverted_ranges(&self) -> &[String] {
        self.keep().map_or(&[], |keep| &keep.inverted_ranges)
    }

    pub fn missing_index(&self) -> Option<MissingIndex<'_>> {
        let columns = match &self.kind {
            RuleKind::Keep(keep) => keep.missing_index(),
            RuleKind::Conditions(conditions) => conditions.missing_index(),
        };
        columns.map(|columns| MissingIndex { table: &self.table, columns })
    }

    pub(super) fn each(
        &self,
        db: &mut Db,
        scope: RowScope<'_>,
        params: &[Value],
        visit: &mut dyn FnMut(UnwantedRow) -> Result<()>,
    ) -> Result<()> {
        let sql = self.sql();
        let found = db.each(&sql.select(scope), params, |row| visit(read_row(self, row)?));
        match &self.kind {
            RuleKind::Keep(_) => found.map_err(|error| blame("keep", error)),
            RuleKind::Conditions(conditions) if conditions.has_filter() => {
                found.map_err(|error| blame("where", error))
            }
            RuleKind::Conditions(_) => found,
        }
    }
}

fn read_row(rule: &CompiledRule, row: Row<'_>) -> Result<UnwantedRow> {
    let sql = rule.sql();
    let (address, version, rest) = (RowAddress::read(&row.0[0])?, &row.0[4], &row.0[5..]);
    let hashed = sql.hashed_from().map(|first| [version].into_iter().chain(&rest[first..]));
    Ok(UnwantedRow {
        id: if sql.id_width() == 0 {
            rule.backend.show_address(&address)
        } else {
            spell_key(&rest[..sql.id_width()])
        },
        address,
        version: row.get(4).ok(),
        is_understood: row.get::<Option<bool>>(1)?.unwrap_or(false),
        is_listed: row.get(2)?,
        dataset_rows: row.get(3)?,
        fingerprint: hashed.map_or(0, fingerprint),
    })
}

fn fingerprint<'a>(values: impl Iterator<Item = &'a Value>) -> u64 {
    let mut hasher = SipHasher13::new();
    for value in values {
        let (tag, number, bytes): (u8, u64, &[u8]) = match value {
            Value::Int(number) => (1, number.cast_unsigned(), &[]),
            Value::Real(bits) => (2, *bits, &[]),
            Value::Text(text) => (3, text.len() as u64, text.as_bytes()),
            Value::NonUtf8Text(bytes) | Value::Blob(bytes) => (4, bytes.len() as u64, bytes),
            _ => (0, 0, &[]),
        };
        hasher.write(&[tag]);
        hasher.write(&number.to_le_bytes());
        hasher.write(bytes);
    }
    hasher.finish()
}
