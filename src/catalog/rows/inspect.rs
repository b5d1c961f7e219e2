//! Holding one of `[[catalog.tables]]` against what the database really has.

use super::keep::{Keep, blame};
use super::key::{Folding, Matcher};
use super::table::Table;
use crate::catalog::db::{Db, Dialect, params};
use crate::catalog::{Error, Result};
use crate::config::OwnTable;

pub(super) fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

fn mismatch<T>(problem: String) -> Result<T> {
    Err(Error::Mismatch(problem))
}

pub(super) fn own_table(db: &mut Db, config: &OwnTable) -> Result<(Table, Keep)> {
    let dialect = db.dialect();
    let Some(name) = resolve(db, &config.name)? else {
        return mismatch(format!("there is no table {:?}; check `catalog.tables`", config.name));
    };
    let columns = db.columns(&format!("SELECT * FROM {name}"))?;
    let column = |wanted: &String| {
        find(&columns, wanted).map(|found| quote(found)).ok_or_else(|| {
            Error::Mismatch(format!(
                "there is no column {wanted:?}; there are: {}",
                columns.join(", ")
            ))
        })
    };
    let mut table = Table {
        key: config.dataset.iter().map(column).collect::<Result<_>>()?,
        version: config.version.as_ref().map(column).transpose()?,
        address: address(db, &config.name)?,
        name,
        unreferenced: None,
        dialect,
        folds: false,
        inventory: None,
    };
    if !is_indexed(db, &table)? {
        table.inventory = Some(Default::default());
    }
    let keep = keep(db, config, &table)?;
    table.folds = !keep.matcher.is_exact();
    Ok((table, keep))
}

/// The name as it is written or, failing that, in any letter case.
fn find<'a>(names: &'a [String], wanted: &str) -> Option<&'a String> {
    let exact = names.iter().find(|name| *name == wanted);
    exact.or_else(|| names.iter().find(|name| name.eq_ignore_ascii_case(wanted)))
}

/// The one quoted name that the database has for a table.
pub(super) fn resolve(db: &mut Db, name: &str) -> Result<Option<String>> {
    if db.dialect() == Dialect::Sqlite {
        let sql =
            "SELECT name FROM pragma_table_list WHERE name = $1 COLLATE NOCASE AND type = 'table'";
        return Ok(db.scalar::<String>(sql, &params![name])?.map(|name| quote(&name)));
    }
    let quoted = name.splitn(2, '.').map(quote).collect::<Vec<_>>().join(".");
    let sql = "SELECT oid::regclass::text FROM pg_class \
               WHERE oid = coalesce(to_regclass($1), to_regclass(lower($1))) AND relkind IN ('r', 'p')";
    db.scalar(sql, &params![quoted])
}

fn address(db: &mut Db, table: &str) -> Result<Vec<String>> {
    if db.dialect() == Dialect::Postgres {
        return Ok(vec!["ctid".into()]);
    }
    let sql = "SELECT c.name FROM pragma_table_list t, pragma_table_info(t.name) c \
               WHERE t.name = $1 COLLATE NOCASE AND t.wr AND c.pk > 0 ORDER BY c.pk";
    let key = db.rows(sql, &params![table], |row| Ok(quote(&row.get::<String>(0)?)))?;
    Ok(if key.is_empty() { vec!["_rowid_".into()] } else { key })
}

/// Asks the planner, which knows about collations and partial indexes.
fn is_indexed(db: &mut Db, table: &Table) -> Result<bool> {
    let dialect = db.dialect();
    db.script(
        dialect.pick("", "SET LOCAL enable_sort = off; SET LOCAL enable_incremental_sort = off"),
    )?;
    let explain = dialect.pick("EXPLAIN QUERY PLAN", "EXPLAIN (COSTS OFF)");
    let sql = format!("{explain} {}", table.in_order(None));
    let steps: Vec<String> = db.rows(&sql, &[], |row| row.get(row.0.len() - 1))?;
    Ok(!steps.iter().any(|step| step.starts_with("USE TEMP B-TREE") || step.ends_with("Sort")))
}

fn keep(db: &mut Db, config: &OwnTable, table: &Table) -> Result<Keep> {
    let query = config.keep.trim().trim_end_matches(';');
    let returned = db.columns(query).map_err(blame)?;
    let source = format!("(\n{query}\n) AS k");
    db.each(&format!("SELECT 1 FROM {source} LIMIT 0"), &[], |_| Ok(())).map_err(blame)?;
    let Some((key, bounds)) = assign(&returned, config) else {
        let key =
            if config.dataset.len() == 1 { "dataset".into() } else { config.dataset.join(", ") };
        let bounds = if config.version.is_some() { ", min_version, max_version" } else { "" };
        return mismatch(format!(
            "`keep` must return the columns ({key}{bounds}), and returns ({}); name them with AS",
            returned.join(", ")
        ));
    };
    let stored = format!("{} AS k", table.name);
    if let Some(version) = &table.version
        && let Some(kind) = type_of(db, &stored, version)?.filter(|kind| kind != "integer")
    {
        return mismatch(format!("the version column {version} is {kind}, and must be an integer"));
    }
    let mut foldings = Vec::new();
    for (ours, theirs) in table.key.iter().zip(&key) {
        let kind = type_of(db, &stored, ours)?;
        match (kind.as_deref(), type_of(db, &source, theirs)?) {
            (Some(kind), Some(other)) if kind != other => {
                return mismatch(format!(
                    "{ours} is {kind}, and `keep` returns {theirs} as {other}; cast it in `keep`"
                ));
            }
            (None | Some("text"), _) => {
                let (a, b) = (folding(db, &stored, ours)?, folding(db, &source, theirs)?);
                let trailing_spaces = a.trailing_spaces || b.trailing_spaces;
                foldings.push(Folding { case: a.case || b.case, trailing_spaces });
            }
            _ => foldings.push(Folding::default()),
        }
    }
    Ok(Keep { source, key, bounds, matcher: Matcher::new(foldings), reads: Vec::new() })
}

/// Which of the query's columns are the key, and which the bounds.
fn assign(returned: &[String], config: &OwnTable) -> Option<(Vec<String>, Option<[String; 2]>)> {
    let [min, max] = ["min_version", "max_version"].map(|name| find(returned, name));
    let rest: Vec<_> =
        returned.iter().filter(|c| ![min, max].contains(&Some(c))).cloned().collect();
    let distinct = returned.iter().enumerate().all(|(n, c)| find(&returned[..n], c).is_none());
    let named: Vec<_> = config.dataset.iter().filter_map(|column| find(&rest, column)).collect();
    let key: Vec<&String> = match &rest[..] {
        _ if !distinct || rest.len() != config.dataset.len() => return None,
        _ if named.len() == rest.len() => named,
        [_] => vec![find(&rest, "dataset")?],
        // Several columns count by position, unless a name says otherwise.
        _ => {
            let misplaced =
                |(c, own): (&String, &String)| named.contains(&c) && !c.eq_ignore_ascii_case(own);
            (!rest.iter().zip(&config.dataset).any(misplaced)).then(|| rest.iter().collect())?
        }
    };
    let bounds = match config.version {
        Some(_) => Some([quote(min?), quote(max?)]),
        None => None,
    };
    Some((key.into_iter().map(|column| quote(column)).collect(), bounds))
}

/// A column's kind of type. In SQLite only values have one.
fn type_of(db: &mut Db, source: &str, column: &str) -> Result<Option<String>> {
    if db.dialect() == Dialect::Sqlite {
        return Ok(None);
    }
    let sql = format!(
        "SELECT CASE WHEN oid IN ('int2'::regtype, 'int4'::regtype, 'int8'::regtype) THEN 'integer' \
         WHEN typcategory = 'S' THEN 'text' ELSE typname::text END \
         FROM pg_type WHERE oid = pg_typeof((SELECT k.{column} FROM {source} LIMIT 0))"
    );
    db.scalar(&sql, &[])
}

/// Finds out what a column's collation ignores, by having it compare texts.
fn folding(db: &mut Db, source: &str, column: &str) -> Result<Folding> {
    let loose = format!(
        "SELECT 1 FROM pg_collation WHERE NOT collisdeterministic \
         AND oid = pg_collation_for((SELECT k.{column} FROM {source} LIMIT 0))::regcollation"
    );
    if db.dialect() == Dialect::Postgres && db.scalar::<i64>(&loose, &[])?.is_some() {
        return mismatch(format!(
            "{column} has a nondeterministic collation, under which lakesweep cannot tell which ids are equal"
        ));
    }
    let mut equal = |a: &str, b: &str| -> Result<bool> {
        let sql = format!(
            "SELECT count(*) FROM (SELECT k.{column} FROM {source} WHERE 1 = 0 \
             UNION SELECT '{a}' UNION SELECT '{b}') AS probe"
        );
        Ok(db.scalar::<i64>(&sql, &[])? == Some(1))
    };
    Ok(Folding { case: equal("a", "A")?, trailing_spaces: equal("a", "a ")? })
}
