//! Matching `keep` with a table in PostgreSQL. The server compares the ids, under the looser of
//! the two sides' types and collations.

use super::schema::describe_result;
use super::{PostgresTables, is_lenient};
use crate::catalog::db::Db;
use crate::catalog::tables::backend::{KeepMatching, KeepQuery, TableBackend, UnretainedSql};
use crate::catalog::tables::table::{ColumnKind, UserColumn, all_of, join, quote};
use crate::catalog::{Error, Result};

/// `keep` is selective if the planner expects one dataset to cost this many times less than all.
const SELECTIVE: f64 = 10.0;

pub(super) struct PostgresMatching {
    /// For each column of the key, the cast and the `COLLATE` that both sides get.
    conversions: Vec<String>,
    is_loose: bool,
    is_selective: bool,
}

impl PostgresMatching {
    pub fn new(db: &mut Db, keep: &KeepQuery) -> Result<Self> {
        if let Some(version) = keep.version.as_ref().filter(|v| v.kind != ColumnKind::Integer) {
            return Err(Error::Mismatch(format!(
                "the version column {:?} is {}, and must be an integer; for a time, use `time` and \
                 `older_than`",
                version.name, version.type_name
            )));
        }
        for name in keep.returned_bounds.iter().flatten() {
            let bound = describe_result(db, &keep.source, name)?;
            // A bare NULL comes out of a subquery as text.
            let sql = format!(
                "SELECT 1 FROM {} AS k WHERE {} IS NOT NULL LIMIT 1",
                keep.source,
                bound.of("k")
            );
            if bound.kind != ColumnKind::Integer && db.scalar::<i64>(&sql, &[])?.is_some() {
                return Err(Error::Mismatch(format!(
                    "`keep` returns {name} as {}, which is not an integer; cast it in `keep`",
                    bound.type_name
                )));
            }
        }
        let mut matching = Self { conversions: Vec::new(), is_loose: false, is_selective: false };
        for (stored, name) in keep.key.iter().zip(&keep.returned_key) {
            matching.add_column(stored, &describe_result(db, &keep.source, name)?)?;
        }

        let whole = format!("SELECT * FROM {} AS k", keep.source);
        let one = matching.restriction(keep, "TRUE LIMIT 1");
        let (whole_cost, one_cost) =
            (cost(db, &whole)?, cost(db, &format!("{whole} WHERE {one}"))?);
        matching.is_selective = one_cost * SELECTIVE < whole_cost;
        Ok(matching)
    }

    fn add_column(&mut self, stored: &UserColumn, returned: &UserColumn) -> Result<()> {
        let is_same_kind = stored.kind == returned.kind
            && matches!(stored.kind, ColumnKind::Integer | ColumnKind::Text);
        if !is_same_kind && stored.type_name != returned.type_name {
            return Err(Error::Mismatch(format!(
                "{:?} is {}, and `keep` returns {:?} as {}; cast it in `keep`",
                stored.name, stored.type_name, returned.name, returned.type_name
            )));
        }
        let sides = [returned, stored];
        let mut conversion = String::new();
        // A cast from `bpchar` drops its padding, so `citext` covers both.
        let lenient = sides.into_iter().filter(|side| is_lenient(side));
        if let Some(side) = lenient.min_by_key(|side| side.type_name == "bpchar") {
            conversion = format!("::{}", side.type_name);
            self.is_loose = true;
        }
        let collations = || sides.into_iter().filter_map(|side| side.collation.as_ref());
        let loose = collations().find(|collation| collation.is_loose);
        if let Some(collation) = loose.or(collations().next())
            && stored.collation != returned.collation
        {
            conversion += &format!(" COLLATE {}", collation.sql);
        }
        self.is_loose |= loose.is_some();
        self.conversions.push(conversion);
        Ok(())
    }

    /// The condition that the first column of `k` is that of a row `t` that meets `rows`. The
    /// planner pushes this down into groups and windows, which it does not do with a join.
    fn restriction(&self, keep: &KeepQuery, rows: &str) -> String {
        let (conversion, stored) = (&self.conversions[0], keep.key[0].of("t"));
        format!(
            "k.{}{conversion} = ANY (ARRAY(SELECT {stored}{conversion} FROM {} AS t WHERE {rows}))",
            quote(&keep.returned_key[0]),
            keep.table.source
        )
    }

    /// The rows of `keep` that name a dataset and meet `condition`, in the types of the match.
    fn ranges(&self, keep: &KeepQuery, condition: &str) -> String {
        let key = keep.returned_key.iter().map(|name| quote(name)).zip(&self.conversions);
        let key = key.map(|(name, conversion)| format!("k.{name}{conversion} AS {name}"));
        let bounds = keep.returned_bounds.iter().flatten().map(|name| quote(name));
        let bounds = bounds.map(|name| format!("k.{name}::bigint AS {name}"));
        let is_named = all_of(keep.returned().map(|column| format!("{column} IS NOT NULL")));
        let selected = join(key.chain(bounds), ", ");
        format!("(SELECT {selected} FROM {} AS k WHERE {is_named} AND {condition})", keep.source)
    }

    fn same_dataset(&self, keep: &KeepQuery, alias: &str) -> String {
        let sides = keep.key.iter().zip(&keep.returned_key).zip(&self.conversions);
        all_of(sides.map(|((stored, name), conversion)| {
            format!("{alias}.{} = {}{conversion}", quote(name), stored.of("t"))
        }))
    }
}

impl KeepMatching for PostgresMatching {
    fn unretained(&self, keep: &KeepQuery, only_listed: bool, _: &str) -> UnretainedSql {
        let (table, first) = (&keep.table, quote(&keep.returned_key[0]));
        let retains = format!("{} AND {}", self.same_dataset(keep, "k"), keep.covers());
        let mut sql = UnretainedSql {
            with: String::new(),
            from: format!("{} AS t", table.source),
            condition: String::new(),
            is_listed: "FALSE".into(),
            is_comparable: "TRUE".into(),
        };
        if only_listed {
            let has_address = PostgresTables.has_address_in(table, "t", 1);
            let restriction = self.is_selective.then(|| self.restriction(keep, &has_address));
            let ranges = self.ranges(keep, restriction.as_deref().unwrap_or("TRUE"));
            // The planner takes the list for a short one, and would compare each of its rows with
            // each of `keep`. A full join cannot be run that way.
            sql.from = format!(
                "(SELECT t.*, t.ctid, t.tableoid, t.xmin FROM {} WHERE {has_address}) AS t \
                 FULL JOIN {ranges} AS k ON {retains}",
                sql.from
            );
            sql.condition = format!("k.{first} IS NULL");
            return sql;
        }
        let mut ranges = self.ranges(keep, "TRUE");
        if keep.version.is_some() {
            sql.with = format!("WITH lakesweep_keep AS MATERIALIZED {ranges}");
            ranges = "lakesweep_keep".into();
            let (key, same) = (join(keep.returned(), ", "), self.same_dataset(keep, "listed"));
            sql.from += &format!(
                " LEFT JOIN (SELECT DISTINCT {key} FROM {ranges} AS k) AS listed ON {same}"
            );
            sql.is_listed = format!("listed.{first} IS NOT NULL");
        }
        sql.condition = format!("NOT EXISTS (SELECT FROM {ranges} AS k WHERE {retains})");
        sql
    }

    fn can_be_paged(&self) -> bool {
        false
    }

    fn is_loose(&self) -> bool {
        self.is_loose
    }
}

/// What the planner expects a query to cost.
fn cost(db: &mut Db, query: &str) -> Result<f64> {
    // Such as `Seq Scan on k  (cost=0.00..35.50 rows=2550 width=4)`.
    let step: String = db.scalar(&format!("EXPLAIN {query}"), &[])?.unwrap_or_default();
    let total = step.rsplit_once("..").and_then(|(_, rest)| rest.split(' ').next()?.parse().ok());
    Ok(total.unwrap_or(f64::INFINITY))
}
