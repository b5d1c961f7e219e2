//! Matching `keep` with a table in SQLite, where one column can hold values of several types.
//!
//! Ids match wherever they could be meant to: under the looser of the two collations, and an
//! integer with the text that spells it.

use super::SqliteTables;
use crate::catalog::db::{Db, Value};
use crate::catalog::tables::backend::{KeepMatching, KeepQuery, TableBackend, UnretainedSql};
use crate::catalog::tables::table::{all_of, join, quote};
use crate::catalog::{Error, Result};

/// So many rows of `keep` show which types it returns.
const SAMPLE_ROWS: u32 = 1000;

pub(super) struct SqliteMatching {
    columns: Vec<KeyColumn>,
    /// Whether an index answers `keep` for one dataset. Otherwise `keep` is run once for a query.
    has_index: bool,
}

/// What is known of one column of the key, on both sides.
#[derive(Clone, Default)]
struct KeyColumn {
    ignores_case: bool,
    ignores_trailing_spaces: bool,
    returns_integers: bool,
    /// Text that is the one spelling of an integer.
    returns_numerals: bool,
    returns_other_text: bool,
    returns_blobs: bool,
}

impl SqliteMatching {
    pub fn new(db: &mut Db, keep: &KeepQuery) -> Result<Self> {
        let mut columns = vec![KeyColumn::default(); keep.key.len()];
        for ((column, stored), returned) in columns.iter_mut().zip(&keep.key).zip(keep.returned()) {
            column.learn_collation(db, &keep.table.source, &stored.of("k"))?;
            column.learn_collation(db, &keep.source, &returned)?;
        }
        let selected = join(keep.returned().chain(keep.bounds().into_iter().flatten()), ", ");
        let sample = format!("SELECT {selected} FROM {} AS k LIMIT {SAMPLE_ROWS}", keep.source);
        db.each(&sample, &[], |row| {
            let (key, bounds) = row.0.split_at(columns.len());
            for (name, bound) in ["min_version", "max_version"].iter().zip(bounds) {
                if !matches!(bound, Value::Null | Value::Int(_)) {
                    return Err(Error::Mismatch(format!(
                        "`keep` returned the {name} {:?}, which is not an integer",
                        bound.to_string()
                    )));
                }
            }
            columns.iter_mut().zip(key).try_for_each(|(column, value)| column.learn_type(value))
        })?;

        let mut matching = Self { columns, has_index: false };
        if matching.columns.iter().all(|column| column.collation().is_some()) {
            let probe = matching.probe(keep, &covers(keep));
            let sql = format!("EXPLAIN QUERY PLAN SELECT {probe} FROM {} AS t", keep.table.source);
            let steps: Vec<String> = db.rows(&sql, &[], |row| row.get(3))?;
            // The first step is the scan of the table itself.
            matching.has_index = !steps.iter().skip(1).any(|step| reads_everything(step));
        }
        Ok(matching)
    }

    /// The condition that `keep` has a row for the dataset of `t` that meets `also`.
    fn probe(&self, keep: &KeepQuery, also: &str) -> String {
        let exists = |test: &dyn Fn(&str) -> String| {
            let sides = self.columns.iter().zip(&keep.key).zip(keep.returned());
            let tests = sides.map(|((column, stored), returned)| {
                let collation = column.collation().unwrap_or_default();
                format!("{returned}{collation} {}", test(&stored.of("t")))
            });
            format!(
                "EXISTS (SELECT 1 FROM {} AS k WHERE {} AND {also})",
                keep.source,
                all_of(tests)
            )
        };
        // The plus sign leaves the affinity to the side of `keep`, so that its index can be used.
        let as_stored = exists(&|stored| format!("= +{stored}"));
        let in_another_type = exists(&|stored| match self.columns.len() {
            1 => format!("= {}", other_type(stored)),
            _ => format!("IN (+{stored}, {})", other_type(stored)),
        });
        format!("({as_stored} OR {in_another_type})")
    }

    /// `keep` as a temporary table with its key in one spelling, which SQLite then indexes.
    fn materialize(&self, keep: &KeepQuery, only_listed: bool) -> String {
        let key = self.columns.iter().zip(keep.returned()).zip(&keep.returned_key);
        let key = key.map(|((column, returned), name)| {
            format!("{} AS {}", column.normalized(&returned), quote(name))
        });
        let selected = join(key.chain(keep.bounds().into_iter().flatten()), ", ");
        let mut condition = "TRUE".to_owned();
        if let (true, Some(collation), Some(returned)) =
            (only_listed, self.columns[0].collation(), keep.returned().next())
        {
            let (stored, table) = (keep.key[0].of("t"), &keep.table);
            let rows = format!(
                "{} AS t WHERE {}",
                table.source,
                SqliteTables.has_address_in(table, "t", 1)
            );
            condition = format!(
                "{returned}{collation} IN (SELECT +{stored} FROM {rows} UNION ALL SELECT {} FROM {rows})",
                other_type(&stored)
            );
        }
        format!(
            "WITH lakesweep_keep AS MATERIALIZED (SELECT {selected} FROM {} AS k WHERE {condition})",
            keep.source
        )
    }

    /// The condition that the row `alias` of the temporary table is of the dataset of `t`.
    fn same_dataset(&self, keep: &KeepQuery, alias: &str) -> String {
        let sides = self.columns.iter().zip(&keep.key).zip(&keep.returned_key);
        all_of(sides.map(|((column, stored), name)| {
            format!("{alias}.{} = {}", quote(name), column.normalized(&stored.of("t")))
        }))
    }
}

impl KeepMatching for SqliteMatching {
    fn unretained(&self, keep: &KeepQuery, only_listed: bool, hint: &str) -> UnretainedSql {
        let table = format!("{} AS t {hint}", keep.table.source);
        let stored = self.columns.iter().zip(&keep.key);
        let comparable = stored.map(|(column, stored)| column.is_comparable(&stored.of("t")));
        let is_whole = keep.version.iter().map(|v| format!("typeof({}) = 'integer'", v.of("t")));
        let is_comparable = all_of(comparable.chain(is_whole));
        let asks_if_listed = keep.version.is_some() && !only_listed;
        let mut sql = UnretainedSql {
            with: String::new(),
            from: table,
            condition: String::new(),
            is_listed: "FALSE".into(),
            is_comparable,
        };
        if self.has_index && hint.is_empty() {
            sql.condition = format!("NOT {}", self.probe(keep, &covers(keep)));
            if asks_if_listed {
                sql.is_listed = self.probe(keep, "TRUE");
            }
        } else {
            let first = quote(&keep.returned_key[0]);
            sql.with = self.materialize(keep, only_listed);
            let retains = format!("{} AND {}", self.same_dataset(keep, "k"), covers(keep));
            sql.from += &format!(" LEFT JOIN lakesweep_keep AS k ON {retains}");
            sql.condition = format!("k.{first} IS NULL");
            if asks_if_listed {
                let (key, same) = (join(keep.returned(), ", "), self.same_dataset(keep, "listed"));
                sql.from += &format!(
                    " LEFT JOIN (SELECT DISTINCT {key} FROM lakesweep_keep AS k) AS listed ON {same}"
                );
                sql.is_listed = format!("listed.{first} IS NOT NULL");
            }
        }
        if only_listed {
            sql.condition += &format!(" AND {}", SqliteTables.has_address_in(&keep.table, "t", 1));
        }
        sql
    }

    fn can_be_paged(&self) -> bool {
        self.has_index
    }

    fn is_loose(&self) -> bool {
        self.columns.iter().any(|column| column.ignores_case || column.ignores_trailing_spaces)
    }
}

impl KeyColumn {
    /// Finds out what a column's collation ignores, by having it compare texts.
    fn learn_collation(&mut self, db: &mut Db, source: &str, column: &str) -> Result<()> {
        let mut are_equal = |a: &str, b: &str| -> Result<bool> {
            let sql = format!(
                "SELECT count(*) FROM (SELECT {column} FROM {source} AS k WHERE 1 = 0 \
                 UNION SELECT '{a}' UNION SELECT '{b}')"
            );
            Ok(db.scalar::<i64>(&sql, &[])? == Some(1))
        };
        self.ignores_case |= are_equal("a", "A")?;
        self.ignores_trailing_spaces |= are_equal("a", "a ")?;
        Ok(())
    }

    fn learn_type(&mut self, returned: &Value) -> Result<()> {
        let is_numeral = |text: &str| text.parse::<i64>().is_ok_and(|n| n.to_string() == text);
        match returned {
            Value::Null => {}
            Value::Int(_) => self.returns_integers = true,
            Value::Text(text) if is_numeral(text) => self.returns_numerals = true,
            Value::Text(_) | Value::NonUtf8Text(_) => self.returns_other_text = true,
            Value::Blob(_) => self.returns_blobs = true,
            other => {
                return Err(Error::Mismatch(format!(
                    "`keep` returned the dataset {other}, which is neither text, an integer nor a uuid"
                )));
            }
        }
        Ok(())
    }

    /// The `COLLATE` clause that ignores all that either side does, if one collation does that.
    fn collation(&self) -> Option<&'static str> {
        match (self.ignores_case, self.ignores_trailing_spaces) {
            (false, false) => Some(""),
            (true, false) => Some(" COLLATE NOCASE"),
            (false, true) => Some(" COLLATE RTRIM"),
            (true, true) => None,
        }
    }

    /// An expression that is equal for all ids that match.
    fn normalized(&self, id: &str) -> String {
        let mut text = id.to_owned();
        if self.ignores_trailing_spaces {
            text = format!("rtrim({text}, ' ')");
        }
        if self.ignores_case {
            text = format!("lower({text})");
        }
        format!(
            "(CASE WHEN typeof({id}) <> 'text' THEN {id} WHEN {} THEN CAST({id} AS INTEGER) ELSE {text} END)",
            is_numeral(id)
        )
    }

    /// The condition that finding no match for a stored id proves anything. It does not if the id
    /// is, say, a number while `keep` returns names.
    fn is_comparable(&self, id: &str) -> String {
        let as_integer = !self.returns_other_text && !self.returns_blobs;
        let as_text = match (self.returns_blobs, self.returns_integers) {
            (true, _) => "FALSE".into(),
            (false, true) => is_numeral(id),
            (false, false) => "TRUE".into(),
        };
        let as_blob = !(self.returns_integers || self.returns_numerals || self.returns_other_text);
        format!(
            "CASE typeof({id}) WHEN 'integer' THEN {as_integer} WHEN 'text' THEN {as_text} \
             WHEN 'blob' THEN {as_blob} ELSE FALSE END"
        )
    }
}

/// [`KeepQuery::covers`], where a bound that is not an integer retains everything.
fn covers(keep: &KeepQuery) -> String {
    let Some([min, max]) = keep.bounds() else { return keep.covers() };
    format!(
        "({} OR typeof(coalesce({min}, 0)) <> 'integer' OR typeof(coalesce({max}, 0)) <> 'integer')",
        keep.covers()
    )
}

fn is_numeral(text: &str) -> String {
    format!("CAST(CAST({text} AS INTEGER) AS TEXT) = +{text}")
}

/// An integer as text, a numeral as an integer, and otherwise NULL.
fn other_type(id: &str) -> String {
    format!(
        "CASE WHEN typeof({id}) = 'integer' THEN CAST({id} AS TEXT) \
         WHEN typeof({id}) = 'text' AND {} THEN CAST({id} AS INTEGER) END",
        is_numeral(id)
    )
}

/// Whether a step of a query plan reads a whole table, or builds one.
fn reads_everything(step: &str) -> bool {
    let is_scan = step.starts_with("SCAN") && step != "SCAN CONSTANT ROW";
    is_scan || ["AUTOMATIC", "MATERIALIZE", "ANY("].iter().any(|word| step.contains(word))
}
