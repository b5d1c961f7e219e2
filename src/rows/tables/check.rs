//! What `check` says of an entry: everything that is wrong or missing, at once.

use std::ops::ControlFlow;

use super::graph::{ChildAction, FamilyTables, TableGraph, TableId};
use crate::catalog::tables::{CompiledRule, MissingIndex, UserTable};
use crate::catalog::{Catalog, Result};
use crate::config::{Config, OwnTable};
use crate::report::Check;

pub(super) fn check(config: &Config, index: usize) -> Vec<Check> {
    let subject = format!("table {}", config.catalog.tables[index].name);
    // A catalog that cannot be opened is reported once, for all targets.
    let Ok(mut catalog) = Catalog::open_read_only(&config.catalog) else { return Vec::new() };
    let mut checks = Vec::new();
    if let Err(error) = check_entry(&mut catalog, config, index, &subject, &mut checks) {
        checks.push(Check::failed(&subject, error));
    }
    checks
}

fn check_entry(
    catalog: &mut Catalog,
    config: &Config,
    index: usize,
    subject: &str,
    checks: &mut Vec<Check>,
) -> Result<()> {
    let entry = &config.catalog.tables[index];
    let graph = TableGraph::read(catalog, &config.catalog.tables)?;
    let family = graph.entries[index].as_ref().map_err(Clone::clone)?;
    let problems = [unlisted_cascades(&graph, family), missing_rights(&graph, family, entry)];
    checks.extend(problems.into_iter().flatten().map(|problem| Check::failed(subject, problem)));
    // Another login can do the undo, so this is no failure.
    let for_undo = grants(&graph, family.tables.iter().map(|&table| ("INSERT", table)).collect());
    if let Some(grants) = for_undo.filter(|_| config.quarantine.rows) {
        checks
            .push(Check::warned(subject, format!("this login cannot undo a sweep; run: {grants}")));
    }

    let now = catalog.now()?;
    let rule = catalog.compile_rule(&graph.tables[family.root], &entry.rule, now)?;
    // The queries of a sweep, on no rows, show a type that cannot be compared or a table that
    // cannot be read.
    catalog.read_rows(|access| {
        access.still_unwanted(&rule, &[])?;
        let mut edges = family.tables.iter().flat_map(|&table| graph.edges_to(table));
        edges.try_for_each(|edge| {
            access.each_child(graph.link(edge), &[], 0, |_| Ok(ControlFlow::Break(())))
        })
    })?;
    let mut summary = match entry.is_keep() {
        true => format!("`keep` lists {} datasets", catalog.count_listed(&rule, u64::MAX)?),
        false => "the rule fits the table".into(),
    };
    if family.tables.len() > 1 {
        summary += &format!("; rows of {} go with it", names(&graph, &family.tables[1..]));
    }
    let mut holders = holding_tables(&graph, family);
    holders.retain(|table| !family.unlisted_cascades.contains(table));
    if !holders.is_empty() {
        summary +=
            &format!("; a row stays while one of {} points at its family", names(&graph, &holders));
    }
    checks.push(Check::passed(subject, summary));
    let advice = index_advice(catalog, &graph, family, &rule);
    checks.extend(advice.into_iter().map(|advice| Check::warned(subject, advice)));
    Ok(())
}

fn names(graph: &TableGraph, tables: &[TableId]) -> String {
    tables.iter().map(|&table| graph.tables[table].name.as_str()).collect::<Vec<_>>().join(", ")
}

fn holding_tables(graph: &TableGraph, family: &FamilyTables) -> Vec<TableId> {
    let edges = family.tables.iter().flat_map(|&table| graph.edges_to(table));
    let mut tables: Vec<_> =
        edges.filter(|edge| edge.on_delete == ChildAction::Hold).map(|edge| edge.child).collect();
    tables.sort_unstable();
    tables.dedup();
    tables
}

/// Why nothing may be deleted, if the database would change tables that the config does not name.
pub(super) fn unlisted_cascades(graph: &TableGraph, family: &FamilyTables) -> Option<String> {
    let tables = &family.unlisted_cascades;
    let quoted: Vec<_> = tables.iter().map(|&table| &graph.tables[table].name).collect();
    (!tables.is_empty()).then(|| {
        format!(
            "a delete here would cascade into {}; add {} to `with`, or give each an entry of its own",
            names(graph, tables),
            serde_json::json!(quoted)
        )
    })
}

/// The rights that a sweep needs and that the login lacks.
pub(super) fn missing_rights(
    graph: &TableGraph,
    family: &FamilyTables,
    entry: &OwnTable,
) -> Option<String> {
    let mut needed = Vec::new();
    for &table in &family.tables {
        needed.extend([("SELECT", table), ("DELETE", table)]);
        // Locking a row takes the right to update it. Under `keep`, a row that nothing points at
        // can do without a lock, since other rows decide whether it is wanted.
        if !entry.is_keep() || graph.edges_to(family.root).next().is_some() {
            needed.push(("UPDATE", table));
        }
        for edge in graph.edges_to(table) {
            needed.push(("SELECT", edge.child));
            if matches!(edge.on_delete, ChildAction::SetNull(_)) {
                needed.push(("UPDATE", edge.child));
            }
        }
    }
    Some(format!("the login lacks rights that a sweep needs: {}", grants(graph, needed)?))
}

/// The statements that grant those of these rights which the login lacks.
fn grants(graph: &TableGraph, needed: Vec<(&str, TableId)>) -> Option<String> {
    let mut grants = Vec::new();
    for (right, table) in needed {
        let UserTable { sql, login, lacking_rights, .. } = &graph.tables[table];
        let grant = format!("GRANT {right} ON {sql} TO {login}");
        if lacking_rights.contains(&right) && !grants.contains(&grant) {
            grants.push(grant);
        }
    }
    (!grants.is_empty()).then(|| grants.join("; "))
}

/// The indexes that a sweep lacks, each with what reads the whole table for want of it.
pub(super) fn missing_indexes<'a>(
    graph: &'a TableGraph,
    family: &FamilyTables,
    rule: &'a CompiledRule,
) -> Vec<(&'static str, MissingIndex<'a>)> {
    let for_rule = rule.missing_index().map(|index| ("every sweep", index));
    let edges = family.tables.iter().flat_map(|&table| graph.edges_to(table));
    let for_keys = edges.filter_map(|edge| {
        let (table, columns) = (&graph.tables[edge.child], edge.key.child_columns.clone());
        (!table.is_indexed_by(&columns))
            .then_some(("every transaction", MissingIndex { table, columns }))
    });
    for_rule.into_iter().chain(for_keys).collect()
}

pub(super) fn index_advice(
    catalog: &Catalog,
    graph: &TableGraph,
    family: &FamilyTables,
    rule: &CompiledRule,
) -> Vec<String> {
    let advice = |(reader, index): (&str, MissingIndex<'_>)| {
        let statement = catalog.create_index_statement(&index);
        format!("without an index, {reader} reads all of {}; run: {statement}", index.table.name)
    };
    missing_indexes(graph, family, rule).into_iter().map(advice).collect()
}
