//! The SQL of `older_than`, `keep_last` and `where`.

use super::backend::{TableBackend, TimeSql, blame};
use super::rule_sql::{RowScope, RuleSql, shown_columns};
use super::table::{
    Addressing, ColumnKind, UserColumn, UserTable, all_of, column_list, join, quote,
};
use crate::catalog::db::Db;
use crate::catalog::{Error, Result};
use crate::config::tables::{AgeLimit, Conditions};
use crate::time::Timestamp;

/// The alias of the rows among which `keep_last` looks for the newest.
const PEER: &str = "lakesweep_peer";

/// A new table may have this many rows whose times are all placeholders, such as 0.
const PLACEHOLDER_ROWS: u64 = 9;

pub(super) struct ConditionsSql {
    backend: &'static dyn TableBackend,
    table: UserTable,
    filter: Option<String>,
    age: Option<AgeSql>,
    primary_key: Vec<UserColumn>,
    /// The table's own order, in which neighbouring rows share a page.
    storage_order: Option<UserColumn>,
}

struct AgeSql {
    column: UserColumn,
    /// The time of the row that is judged.
    time: TimeSql,
    /// The time of a row called [`PEER`].
    peer_time: TimeSql,
    has_older_than: bool,
    keep_last: Option<u64>,
    per: Vec<UserColumn>,
}

impl ConditionsSql {
    pub fn new(
        backend: &'static dyn TableBackend,
        table: &UserTable,
        conditions: &Conditions,
        now: Timestamp,
    ) -> Result<Self> {
        let age = conditions.age.as_ref().map(|age| AgeSql::new(backend, table, age, now));
        let primary_key: Vec<_> =
            table.columns_named(&table.primary_key)?.into_iter().cloned().collect();
        let storage_order = match table.addressing {
            Addressing::SystemColumn(name) => Some(UserColumn::system(name)),
            _ => primary_key.first().cloned(),
        };
        let (table, filter) = (table.clone(), conditions.filter.clone());
        Ok(Self { backend, table, filter, age: age.transpose()?, primary_key, storage_order })
    }

    pub fn has_filter(&self) -> bool {
        self.filter.is_some()
    }

    /// Checks that `where` is one condition, and returns the tables on whose other rows the rule
    /// depends.
    pub fn probe(&self, db: &mut Db) -> Result<Vec<String>> {
        let mut tables_read = Vec::new();
        if let Some(filter) = &self.filter {
            let try_query = |db: &mut Db, condition: String| {
                let sql = self.backend.filter_probe(&self.table, &condition);
                db.each(&sql, &[], |_| Ok(())).map_err(|error| blame("where", error))
            };
            // Text that is valid both by itself and in parentheses cannot break out of them.
            try_query(db, format!("(\n{filter}\n)"))?;
            try_query(db, format!("{}\n", self.backend.strict_filter(filter)))?;
            tables_read = self.backend.tables_read(db, None)?;
        }
        if self.age.as_ref().is_some_and(|age| age.keep_last.is_some()) {
            tables_read.push(self.table.sql.clone());
        }
        Ok(tables_read)
    }

    /// Fails if the column of times has values, and none is a time. The rule would never match.
    pub fn require_readable_time(&self, db: &mut Db) -> Result<()> {
        let Some(AgeSql { column, time, .. }) = &self.age else { return Ok(()) };
        let (alias, table) = (&self.table.alias, &self.table.source);
        let sql = format!(
            "SELECT {} FROM {table} AS {alias} WHERE {} IS NOT NULL \
             AND NOT EXISTS (SELECT 1 FROM {table} AS {alias} WHERE {}) LIMIT 1 OFFSET {PLACEHOLDER_ROWS}",
            self.backend.as_text(column, alias),
            column.of(alias),
            time.is_readable
        );
        match db.rows(&sql, &[], |row| Ok(row.0[0].to_string()))?.pop() {
            None => Ok(()),
            Some(value) => Err(Error::Mismatch(format!(
                "no value of {} is a time between the years 2000 and 3000, and one is {value:.40}; check \
                 `time` and `time_unit`, or see what `lakesweep suggest` finds",
                quote(&column.name)
            ))),
        }
    }

    pub fn missing_index(&self) -> Option<Vec<String>> {
        let age = self.age.as_ref()?;
        let columns: Vec<_> = age.per.iter().chain([&age.column]).map(|c| c.name.clone()).collect();
        (!self.table.is_indexed_by(&columns)).then_some(columns)
    }

    fn in_scope(&self, scope: RowScope<'_>, alias: &str) -> Option<String> {
        match scope {
            RowScope::Listed => Some(self.backend.has_address_in(&self.table, alias, 1)),
            _ => scope.page_condition(alias),
        }
    }

    fn has_group_index(&self, age: &AgeSql) -> bool {
        self.table.is_indexed_by(&age.per.iter().map(|c| c.name.clone()).collect::<Vec<_>>())
    }

    /// A query for each group in scope, with the time of the oldest of its `rows` newest rows.
    /// That time is NULL, or the group is missing, if it has fewer.
    fn cutoffs(&self, age: &AgeSql, rows: u64, scope: RowScope<'_>) -> String {
        let TimeSql { value, order, is_readable, .. } = &age.peer_time;
        let peers = format!("{} AS {PEER} {}", self.table.source, scope.hint());
        let cutoff = format!("CASE WHEN count(*) = {rows} THEN min(time) END");
        let cutoff_of = |group: &str| {
            let newest_first = format!(
                "SELECT {value} AS time FROM {peers} \
                 WHERE {group} AND {is_readable} ORDER BY {order} DESC"
            );
            // Text with different offsets does not sort exactly as its times do.
            match rows.checked_sub(1).filter(|_| value == order) {
                Some(newer) => format!("({newest_first} LIMIT 1 OFFSET {newer})"),
                None => format!("(SELECT {cutoff} FROM ({newest_first} LIMIT {rows}) AS newest)"),
            }
        };
        if age.per.is_empty() {
            return format!("SELECT {} AS lakesweep_cutoff", cutoff_of("TRUE"));
        }
        let per: Vec<_> = age.per.iter().collect();
        let names = join((0..per.len()).map(group_column), ", ");
        let named = |alias| {
            join(
                per.iter()
                    .enumerate()
                    .map(|(n, c)| format!("{} AS {}", c.of(alias), group_column(n))),
                ", ",
            )
        };
        let in_scope = self.in_scope(scope, "t");
        let groups = format!(
            "SELECT DISTINCT {} FROM {} AS t WHERE {}",
            named("t"),
            self.table.source,
            all_of(in_scope.clone())
        );
        if self.has_group_index(age) && !matches!(scope, RowScope::Unindexed(_)) {
            let same = per
                .iter()
                .enumerate()
                .map(|(n, c)| format!("{} = g.{}", c.of(PEER), group_column(n)));
            return format!(
                "SELECT g.*, {} AS lakesweep_cutoff FROM ({groups}) AS g",
                cutoff_of(&all_of(same))
            );
        }
        // Without an index, one sort of the table costs less than a scan for each group.
        let columns = column_list(PEER, &per);
        let is_in_groups = all_of(in_scope.map(|_| format!("({columns}) IN ({groups})")));
        format!(
            "SELECT {names}, {cutoff} AS lakesweep_cutoff FROM (SELECT {}, {value} AS time, \
             row_number() OVER (PARTITION BY {columns} ORDER BY {order} DESC) AS place \
             FROM {peers} WHERE {is_in_groups} AND {is_readable}) AS ranked \
             WHERE place <= {rows} GROUP BY {names}",
            named(PEER)
        )
    }
}

/// The names are ours, so that they cannot make a column in `where` ambiguous.
fn group_column(index: usize) -> String {
    format!("lakesweep_per_{index}")
}

impl RuleSql for ConditionsSql {
    fn select(&self, scope: RowScope<'_>) -> String {
        let alias = &self.table.alias;
        let mut from = format!("{} AS {alias} {}", self.table.source, scope.hint());
        let mut conditions = Vec::from_iter(self.in_scope(scope, alias));
        let (mut with, mut order, mut is_understood) = (String::new(), String::new(), "TRUE");
        if let Some(age) = &self.age {
            let mut limits = Vec::new();
            if age.has_older_than {
                // For a list, the addresses are the way in, and not an index on the time.
                if !matches!(scope, RowScope::Listed) {
                    conditions.push(age.time.may_be_old.clone());
                }
                limits.push(age.time.is_old.clone());
            }
            if let Some(rows) = age.keep_last {
                with = format!(
                    "WITH lakesweep_cutoffs AS MATERIALIZED ({})",
                    self.cutoffs(age, rows, scope)
                );
                let per = age.per.iter().map(|column| column.of(alias));
                let same =
                    per.clone().enumerate().map(|(n, c)| format!("{} = {c}", group_column(n)));
                from += &format!(" LEFT JOIN lakesweep_cutoffs ON {}", all_of(same));
                // Rows that tie with the last one that is kept stay too.
                limits.push(format!("{} < lakesweep_cutoff", age.time.value));
                // A batch of few groups is cheap to check again.
                if !age.per.is_empty() && !matches!(scope, RowScope::Listed) {
                    order =
                        format!("ORDER BY {}", join((0..age.per.len()).map(group_column), ", "));
                }
                conditions.extend(per.map(|column| format!("{column} IS NOT NULL")));
            }
            is_understood = &age.time.is_readable;
            conditions.push(format!("({} OR ({is_understood}) IS NOT TRUE)", all_of(limits)));
        }
        conditions.extend(self.filter.iter().map(|filter| format!("(\n{filter}\n)")));
        let address = self.backend.address(&self.table, alias);
        let id = shown_columns(self.backend, &self.primary_key.iter().collect::<Vec<_>>(), alias);
        format!(
            "{with} SELECT {address} AS lakesweep_address, ({is_understood}) AS lakesweep_understood, \
             FALSE, CAST(NULL AS BIGINT), CAST(NULL AS BIGINT){id} \
             FROM {from} WHERE {} {order}",
            all_of(conditions)
        )
    }

    fn id_width(&self) -> usize {
        self.primary_key.len()
    }

    fn hashed_from(&self) -> Option<usize> {
        None
    }

    /// A page must hold whole groups, and find their newest rows without a scan.
    fn page_column(&self) -> Option<&UserColumn> {
        let Some(age) = self.age.as_ref().filter(|age| age.keep_last.is_some()) else {
            return self.storage_order.as_ref();
        };
        let is_ordered = |column: &&UserColumn| self.table.is_ordered_by(&column.name);
        match age.per.is_empty() {
            true => self.storage_order.as_ref().filter(|_| is_ordered(&&age.column)),
            false => age.per.iter().find(is_ordered).filter(|_| self.has_group_index(age)),
        }
    }
}

impl AgeSql {
    fn new(
        backend: &dyn TableBackend,
        table: &UserTable,
        limit: &AgeLimit,
        now: Timestamp,
    ) -> Result<Self> {
        let column = table.column(&limit.column)?;
        let cutoff = now.minus(limit.older_than.unwrap_or_default());
        let wrong_type = |advice: &str| {
            let (name, type_name) = (quote(&column.name), &column.type_name);
            Error::Mismatch(format!("the `time` column {name} is {type_name}; {advice}"))
        };
        let time_of = |alias: &str| match (column.kind, limit.unit) {
            (ColumnKind::Integer | ColumnKind::Fraction, None) => Err(wrong_type(
                "say what it counts, with time_unit = \"s\", \"ms\", \"us\" or \"ns\"",
            )),
            (_, Some(unit)) if backend.can_hold_numbers(column) => {
                Ok(TimeSql::numeric(&column.of(alias), unit, cutoff))
            }
            (_, Some(_)) => Err(wrong_type("`time_unit` is only for numbers")),
            (_, None) => backend.time(column, alias, cutoff).ok_or_else(|| {
                wrong_type("it must be a timestamp, a date, ISO 8601 text or a number")
            }),
        };
        Ok(Self {
            column: column.clone(),
            time: time_of(&table.alias)?,
            peer_time: time_of(PEER)?,
            has_older_than: limit.older_than.is_some(),
            keep_last: limit.keep_last,
            per: table.columns_named(&limit.per)?.into_iter().cloned().collect(),
        })
    }
}
