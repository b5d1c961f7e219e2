//! The SQL of a `keep` rule.

use siphasher::sip::SipHasher13;

use super::backend::{KeepMatching, KeepQuery, TableBackend, UnretainedSql, blame};
use super::backend_of;
use super::rule_sql::{RowScope, RuleSql, shown_columns};
use super::table::{UserColumn, UserTable, all_of, column_list, join, spell_key};
use crate::catalog::db::Db;
use crate::catalog::{Error, Result};
use crate::config::tables::KeepRule;

pub(super) struct KeepSql {
    backend: &'static dyn TableBackend,
    query: KeepQuery,
    matching: Box<dyn KeepMatching>,
    pub inverted_ranges: Vec<String>,
}

fn in_parentheses(rule: &KeepRule) -> String {
    format!("(\n{}\n)", rule.query)
}

impl KeepSql {
    /// Checks that the query is one `SELECT`, and returns the tables that it names.
    pub fn probe(db: &mut Db, rule: &KeepRule) -> Result<Vec<String>> {
        // Text that is valid both by itself and in parentheses cannot break out of them.
        db.columns(&rule.query).map_err(|error| blame("keep", error))?;
        let sql = format!("SELECT 1 FROM {} AS k LIMIT 0", in_parentheses(rule));
        db.each(&sql, &[], |_| Ok(())).map_err(|error| blame("keep", error))?;
        backend_of(db).tables_read(db, None)
    }

    pub fn new(db: &mut Db, table: &UserTable, rule: &KeepRule) -> Result<Self> {
        let key = table.columns_named(&rule.dataset)?.into_iter().cloned().collect();
        let version = rule.version.as_ref().map(|name| table.column(name).cloned()).transpose()?;
        let returned = db.columns(&rule.query)?;
        let Some((returned_key, returned_bounds)) = assign_columns(&returned, rule) else {
            let key =
                if rule.dataset.len() == 1 { "dataset".into() } else { rule.dataset.join(", ") };
            let bounds = if rule.version.is_some() { ", min_version, max_version" } else { "" };
            return Err(Error::Mismatch(format!(
                "`keep` must return the columns ({key}{bounds}), and returns ({}); name them with AS",
                returned.join(", ")
            )));
        };
        let (table, source) = (table.clone(), in_parentheses(rule));
        let query = KeepQuery { table, key, version, source, returned_key, returned_bounds };
        let backend = backend_of(db);
        let matching = backend.keep_matching(db, &query).map_err(|error| blame("keep", error))?;
        let inverted_ranges = inverted_ranges(db, &query).map_err(|error| blame("keep", error))?;
        Ok(Self { backend, query, matching, inverted_ranges })
    }

    pub fn key(&self) -> Vec<&UserColumn> {
        self.query.key.iter().collect()
    }

    pub fn is_loose(&self) -> bool {
        self.matching.is_loose()
    }

    pub fn key_and_version(&self) -> Vec<&UserColumn> {
        self.query.key.iter().chain(&self.query.version).collect()
    }

    /// A row with NULL for its dataset or version is nobody's garbage.
    fn is_complete(&self) -> String {
        all_of(
            self.key_and_version().iter().map(|column| format!("{} IS NOT NULL", column.of("t"))),
        )
    }

    pub fn sightings_name(&self) -> String {
        // Indenting the query again, or saving it with other line ends, does not make it another.
        let words = self.query.source.split_whitespace().collect::<Vec<_>>().join(" ");
        let hash = SipHasher13::new().hash(words.as_bytes());
        format!(
            "{} ({}) {hash:016x}",
            self.query.table.sql,
            column_list("t", &self.key_and_version())
        )
    }

    pub fn missing_index(&self) -> Option<Vec<String>> {
        let names = |columns: Vec<&UserColumn>| columns.iter().map(|c| c.name.clone()).collect();
        let key: Vec<String> = names(self.key());
        (!self.query.table.is_indexed_by(&key)).then(|| names(self.key_and_version()))
    }

    /// A query for the places, in a [`TableBackend::values_table`], of the rows that `keep` does not retain.
    pub fn unretained_places(&self, values: &str) -> String {
        let mut query = self.query.clone();
        query.table.source = values.into();
        let UnretainedSql { with, from, condition, .. } =
            self.matching.unretained(&query, false, "");
        format!("{with} SELECT t.lakesweep_place FROM {from} WHERE {condition}")
    }

    /// A query with one row for each dataset that has rows.
    pub fn stored_datasets(&self) -> String {
        let (key, table) = (column_list("t", &self.key()), &self.query.table.source);
        format!("SELECT DISTINCT {key} FROM {table} AS t WHERE {}", self.is_complete())
    }

    /// A query with one row for each dataset that `keep` returns.
    pub fn listed_datasets(&self) -> String {
        let key = join(self.query.returned(), ", ");
        let is_named = all_of(self.query.returned().map(|column| format!("{column} IS NOT NULL")));
        format!("SELECT DISTINCT {key} FROM {} AS k WHERE {is_named}", self.query.source)
    }
}

impl RuleSql for KeepSql {
    fn select(&self, scope: RowScope<'_>) -> String {
        let Self { backend, query, .. } = self;
        let (key, only_listed) = (self.key(), matches!(scope, RowScope::Listed));
        let UnretainedSql { with, mut from, condition, is_listed, is_comparable } =
            self.matching.unretained(query, only_listed, scope.hint());
        let in_scope = all_of(scope.page_condition("t").into_iter().chain([self.is_complete()]));

        // Each dataset's row count tells whether any row would be left, and its group gives all
        // spellings of its id one name.
        let (mut dataset_rows, mut id_from) = ("CAST(NULL AS BIGINT)", "t");
        if !only_listed && (query.version.is_some() || self.is_loose()) {
            let columns = column_list("t", &key);
            let same = all_of(key.iter().map(|c| format!("{} = {}", c.of("dataset"), c.of("t"))));
            from += &format!(
                " LEFT JOIN (SELECT {columns}, count(*) AS lakesweep_rows FROM {} AS t {} \
                 WHERE {in_scope} GROUP BY {columns}) AS dataset ON {same}",
                query.table.source,
                scope.hint()
            );
            dataset_rows = "dataset.lakesweep_rows";
            id_from = if self.is_loose() { "dataset" } else { "t" };
        }
        let mut id = shown_columns(*backend, &key, id_from);
        if self.is_loose() {
            id += &shown_columns(*backend, &key, "t");
        }
        let (address, state) =
            (backend.address(&query.table, "t"), backend.row_state(&query.table, "t"));
        let version = match &query.version {
            Some(version) => format!("CAST({} AS BIGINT)", version.of("t")),
            None => "CAST(NULL AS BIGINT)".into(),
        };
        let order = match only_listed {
            true => String::new(),
            false => format!("ORDER BY {}", column_list("t", &self.key_and_version())),
        };
        format!(
            "{with} SELECT {address} AS lakesweep_address, {is_comparable} AS lakesweep_understood, \
             {is_listed}, {dataset_rows}, {version}{id}, {state} \
             FROM {from} WHERE {in_scope} AND {condition} {order}"
        )
    }

    fn id_width(&self) -> usize {
        self.query.key.len()
    }

    /// The name that a loose id gets can change from one survey to the next.
    fn hashed_from(&self) -> Option<usize> {
        Some(if self.is_loose() { self.id_width() } else { 0 })
    }

    fn page_column(&self) -> Option<&UserColumn> {
        let first = &self.query.key[0];
        (self.matching.can_be_paged() && self.query.table.is_ordered_by(&first.name))
            .then_some(first)
    }
}

/// Looks only at the first rows of `keep`, since such a range is harmless and this is only advice.
fn inverted_ranges(db: &mut Db, query: &KeepQuery) -> Result<Vec<String>> {
    let Some([min, max]) = query.bounds() else { return Ok(Vec::new()) };
    let key = join(query.returned().map(|column| format!("CAST({column} AS TEXT)")), ", ");
    let sql = format!(
        "SELECT {key} FROM (SELECT * FROM {} AS k LIMIT 10000) AS k \
         WHERE CAST({min} AS BIGINT) > CAST({max} AS BIGINT) LIMIT 10",
        query.source
    );
    db.rows(&sql, &[], |row| Ok(spell_key(row.0)))
}

/// Which of the query's columns are the key, and which are the two bounds.
fn assign_columns(
    returned: &[String],
    rule: &KeepRule,
) -> Option<(Vec<String>, Option<[String; 2]>)> {
    let find = |columns: &[String], name: &str| {
        columns.iter().find(|column| column.eq_ignore_ascii_case(name)).cloned()
    };
    if (0..returned.len()).any(|index| find(&returned[..index], &returned[index]).is_some()) {
        return None;
    }
    let [min, max] = ["min_version", "max_version"].map(|name| find(returned, name));
    let is_bound =
        |column: &String| [&min, &max].iter().any(|bound| bound.as_ref() == Some(column));
    let others: Vec<_> = returned.iter().filter(|column| !is_bound(column)).cloned().collect();
    if others.len() != rule.dataset.len() {
        return None;
    }
    let named: Vec<_> = rule.dataset.iter().filter_map(|name| find(&others, name)).collect();
    let key = if named.len() == others.len() {
        named
    } else if others.len() == 1 {
        vec![find(&others, "dataset")?]
    } else {
        // Several columns count by position, unless a name says otherwise.
        let is_misplaced = |(column, name): (&String, &String)| {
            named.contains(column) && !column.eq_ignore_ascii_case(name)
        };
        if others.iter().zip(&rule.dataset).any(is_misplaced) {
            return None;
        }
        others
    };
    let bounds = if rule.version.is_some() { Some([min?, max?]) } else { None };
    Some((key, bounds))
}
