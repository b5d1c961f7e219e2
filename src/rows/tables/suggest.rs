//! An entry to start from, worked out from the schema.

use serde::Serialize;

use super::check;
use super::graph::{ChildAction, TableGraph};
use super::implied_keys::pointer_names;
use crate::catalog::tables::{ColumnKind, OnDelete, UserColumn, UserTable};
use crate::catalog::{Catalog, Error, Result};
use crate::config::OwnTable;
use crate::config::tables::TimeUnit;

/// Words in the name of a time column, from the best to count an age from to the worst.
const TIME_WORDS: [&str; 13] = [
    "expir", "finish", "complet", "end", "updat", "modif", "creat", "start", "time", "date", "_at",
    "_ms", "_ts",
];
const UNITS: [(&str, TimeUnit); 4] = [
    ("s", TimeUnit::Seconds),
    ("ms", TimeUnit::Milliseconds),
    ("us", TimeUnit::Microseconds),
    ("ns", TimeUnit::Nanoseconds),
];

#[derive(Serialize)]
pub(crate) struct Suggestion {
    /// The entry as TOML, with comments.
    pub entry: String,
    /// The statements that make the indexes which it needs.
    pub indexes: Vec<String>,
}

pub(crate) fn suggest(catalog: &mut Catalog, name: &str) -> Result<Suggestion> {
    let table = catalog.find_table(name)?;
    let times = time_columns(catalog, &table)?;
    let mut entry = format!("[[catalog.tables]]\nname = {}\n", toml_string(&table.name));
    match times.split_first() {
        Some(((column, unit), others)) => {
            entry += &format!("time = {}", toml_string(&column.name));
            let others: Vec<_> =
                others.iter().map(|(column, _)| toml_string(&column.name)).collect();
            if !others.is_empty() {
                entry += &format!("    # or {}", others.join(", "));
            }
            entry += &unit.map_or(String::new(), |unit| format!("\ntime_unit = \"{unit}\""));
            entry += "\nolder_than = \"30d\"\n";
        }
        None => {
            entry += "# No column looks like a time, so say in SQL which rows may go.\nwhere = \"1 = 0\"\n"
        }
    }

    let everything: OwnTable =
        toml::from_str(&format!("{}with = '*'", entry.trim_start_matches("[[catalog.tables]]")))
            .map_err(|error| Error::Mismatch(error.message().into()))?;
    let graph = TableGraph::read(catalog, std::slice::from_ref(&everything))?;
    let family = graph.entries[0].as_ref().map_err(Clone::clone)?;
    let mut listed = Vec::new();
    for edge in family.tables.iter().flat_map(|&table| graph.edges_to(table)) {
        let effect = match edge.on_delete {
            ChildAction::Delete if edge.key.on_delete == OnDelete::Restrict => {
                "review this, as its key does not cascade: its rows go with those of"
            }
            ChildAction::Delete => "its rows go with those of",
            ChildAction::SetNull(_) => "it gets NULL in place of a deleted row of",
            ChildAction::Hold => continue,
        };
        let [child, parent] =
            [edge.child, edge.parent].map(|table| toml_string(&graph.tables[table].name));
        if !listed.iter().any(|(known, _)| *known == child) {
            listed.push((child, format!("{effect} {parent}")));
        }
    }
    if !listed.is_empty() {
        entry += "# Take a table out of this list if its rows should instead keep what they point at.\nwith = [\n";
        entry.extend(listed.iter().map(|(child, effect)| format!("    {child},    # {effect}\n")));
        entry += "]\n";
    }
    let mut lookalikes = Vec::new();
    for &parent in &family.tables {
        lookalikes.extend(undeclared_children(catalog, &graph, &graph.tables[parent])?);
    }
    if !lookalikes.is_empty() {
        entry += "# These declare no key, but may belong in `with` too:\n";
        entry.extend(lookalikes.iter().map(|item| format!("#   {}\n", toml_string(item))));
    }

    let now = catalog.now()?;
    let rule = catalog.compile_rule(&table, &everything.rule, now)?;
    let indexes = check::missing_indexes(&graph, family, &rule);
    let indexes = indexes.iter().map(|(_, index)| catalog.create_index_statement(index)).collect();
    Ok(Suggestion { entry, indexes })
}

/// Escapes line breaks too, so the result is also safe in a comment.
fn toml_string(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// The columns that hold times, best first, each with its `time_unit` if it needs one.
fn time_columns<'a>(
    catalog: &mut Catalog,
    table: &'a UserTable,
) -> Result<Vec<(&'a UserColumn, Option<&'static str>)>> {
    let mut found = Vec::new();
    for column in &table.columns {
        let name = column.name.to_lowercase();
        let rank = TIME_WORDS.iter().position(|word| name.contains(word));
        if rank.is_none() && column.kind != ColumnKind::Time {
            continue;
        }
        let sample = catalog.sample_value(table, column)?;
        let as_date = sample
            .as_ref()
            .and_then(|text| chrono::NaiveDate::parse_and_remainder(text, "%Y-%m-%d").ok());
        let unit = sample.as_ref().and_then(|text| unit_of(text.parse().ok()?));
        let is_number = matches!(column.kind, ColumnKind::Integer | ColumnKind::Fraction);
        let unit = match (unit, column.kind) {
            (Some(unit), kind) if kind != ColumnKind::Text => Some(unit),
            (_, ColumnKind::Time) => None,
            _ if as_date.is_some() && !is_number => None,
            _ => continue,
        };
        // A column that is NULL everywhere is of least use.
        found.push(((sample.is_none(), rank.unwrap_or(TIME_WORDS.len())), column, unit));
    }
    found.sort_by_key(|(rank, ..)| *rank);
    Ok(found.into_iter().map(|(_, column, unit)| (column, unit)).collect())
}

/// The unit in which a number is a time between the years 2000 and 2200.
fn unit_of(number: f64) -> Option<&'static str> {
    let fits = |unit: TimeUnit| {
        let [from, to] =
            [946_684_800_000, 7_258_118_400_000].map(|millis| unit.convert_millis(millis) as f64);
        (from..to).contains(&number)
    };
    UNITS.into_iter().find(|&(_, unit)| fits(unit)).map(|(name, _)| name)
}

/// Items for `with` whose column is named as if it pointed at the table, and that declare no key.
fn undeclared_children(
    catalog: &mut Catalog,
    graph: &TableGraph,
    table: &UserTable,
) -> Result<Vec<String>> {
    let mut items = Vec::new();
    for (name, key) in pointer_names(table) {
        for child in catalog.tables_with_column(&name)? {
            let is_known = graph.tables.iter().any(|known| known.name == child);
            let has_namesake = name != key && table.column(&name).is_ok();
            if !is_known && !has_namesake {
                items.push(format!("{child}({name}) -> {}({})", table.name, key));
            }
        }
    }
    Ok(items)
}
