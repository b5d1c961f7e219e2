//! The tables that the entries reach, and what a delete does along each key between them.

use super::implied_keys::{implied_key, refuse_misleading_name};
use crate::catalog::tables::{ForeignKey, KeyLink, OnDelete, UserTable};
use crate::catalog::{Catalog, Error, Result};
use crate::config::OwnTable;
use crate::config::tables::{Dependent, TableColumns, TableRule};

/// An index into [`TableGraph::tables`].
pub(super) type TableId = usize;

#[derive(Default)]
pub(super) struct TableGraph {
    pub tables: Vec<UserTable>,
    pub edges: Vec<Edge>,
    /// For each entry of the config, the tables that it deletes from.
    pub entries: Vec<Result<FamilyTables>>,
    /// The table of each entry, even if the rest of the entry is wrong.
    roots: Vec<Option<TableId>>,
    /// The tables whose declared keys are in `edges`.
    explored: Vec<TableId>,
}

/// A key, from the table that points to the one that is pointed at.
pub(super) struct Edge {
    pub child: TableId,
    pub parent: TableId,
    pub key: ForeignKey,
    /// If the child table has an entry, this is only for the rows that its rule does not let go.
    pub on_delete: ChildAction,
}

/// What happens to a row when the one that it points at is to be deleted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum ChildAction {
    Delete,
    SetNull(Vec<String>),
    /// Both stay.
    Hold,
}

pub(super) struct FamilyTables {
    pub root: TableId,
    /// The root, and then the tables of `with` whose rows are deleted.
    pub tables: Vec<TableId>,
    /// The tables that are not listed, and that the database itself would change on a delete.
    pub unlisted_cascades: Vec<TableId>,
}

impl TableGraph {
    /// A mistake in one entry is recorded for that entry, and its table's rows hold others back.
    pub fn read(catalog: &mut Catalog, entries: &[OwnTable]) -> Result<Self> {
        let mut graph = Self::default();
        let mut roots = Vec::new();
        for entry in entries {
            roots.push(mistake_only(graph.named(catalog, &entry.name))?);
        }
        graph.roots = roots.iter().map(|root| root.as_ref().ok().copied()).collect();
        for (entry, root) in entries.iter().zip(roots) {
            let family = mistake_only(root.and_then(|root| graph.family(catalog, entry, root)))?;
            graph.entries.push(family);
        }
        let overlaps: Vec<_> = (0..entries.len()).map(|entry| graph.overlap(entry)).collect();
        for (entry, overlap) in graph.entries.iter_mut().zip(overlaps) {
            if let Some(overlap) = overlap {
                *entry = Err(Error::Mismatch(overlap));
            }
        }
        Ok(graph)
    }

    /// The index of the entry for this table.
    pub fn entry_of(&self, table: TableId) -> Option<usize> {
        self.roots.iter().position(|root| *root == Some(table))
    }

    /// Whether any entry deletes from this table.
    pub fn is_swept(&self, table: TableId) -> bool {
        self.entries.iter().flatten().any(|family| family.tables.contains(&table))
    }

    pub fn edges_to(&self, parent: TableId) -> impl Iterator<Item = &Edge> {
        self.edges.iter().filter(move |edge| edge.parent == parent)
    }

    /// The keys of this table that point at tables which are swept.
    pub fn edges_from(&self, child: TableId) -> impl Iterator<Item = &Edge> {
        self.edges.iter().filter(move |edge| edge.child == child && self.is_swept(edge.parent))
    }

    pub fn link<'a>(&'a self, edge: &'a Edge) -> KeyLink<'a> {
        KeyLink {
            child: &self.tables[edge.child],
            parent: &self.tables[edge.parent],
            key: &edge.key,
        }
    }

    /// The tables from which a row of `root` can take rows with it, starting with `root`.
    pub fn reach(&self, root: TableId) -> Vec<TableId> {
        let (mut reached, mut next) = (vec![root], 0);
        while let Some(&parent) = reached.get(next) {
            for edge in self.edges_to(parent) {
                let follows =
                    edge.on_delete == ChildAction::Delete || self.entry_of(edge.child).is_some();
                if follows && !reached.contains(&edge.child) {
                    reached.push(edge.child);
                }
            }
            next += 1;
        }
        reached
    }

    /// Whether an entry's outcome can depend on another entry's deletes, or the other way round,
    /// within one run.
    pub fn is_entangled(&self, index: usize, entry: &OwnTable) -> bool {
        let Ok(own) = &self.entries[index] else { return false };
        let is_linked = |other: &FamilyTables| {
            let points = |a: &FamilyTables, b: &FamilyTables| {
                self.edges
                    .iter()
                    .any(|e| a.tables.contains(&e.child) && b.tables.contains(&e.parent))
            };
            other.root != own.root && (points(own, other) || points(other, own))
        };
        // A `where` can read any table, and has no grace to wait for.
        matches!(entry.rule, TableRule::Conditions(_))
            || self.entries.iter().flatten().any(is_linked)
    }

    /// Whether the entry for `parent` must be swept before that for `child`. In a cycle of keys,
    /// the parent is the table that the other cannot do without.
    pub fn comes_before(&self, parent: TableId, child: TableId) -> bool {
        if parent == child || !self.reach(parent).contains(&child) {
            return false;
        }
        let depends = |child: TableId, parent: TableId| {
            self.edges_to(parent).any(|edge| {
                let columns = self.tables[child].columns_named(&edge.key.child_columns);
                let is_required = columns.is_ok_and(|all| all.iter().all(|c| !c.is_nullable));
                edge.child == child && (is_required || edge.key.on_delete == OnDelete::Cascade)
            })
        };
        !self.reach(child).contains(&parent) || depends(child, parent) && !depends(parent, child)
    }

    fn named(&mut self, catalog: &mut Catalog, name: &str) -> Result<TableId> {
        let table = catalog.find_table(name)?;
        Ok(self.id_of(&table.sql).unwrap_or_else(|| self.add(table)))
    }

    fn id_of(&self, quoted_name: &str) -> Option<TableId> {
        self.tables.iter().position(|table| table.sql == quoted_name)
    }

    fn add(&mut self, table: UserTable) -> TableId {
        self.tables.push(table);
        self.tables.len() - 1
    }

    /// Adds the declared keys that point at `parent`, once.
    fn explore(&mut self, catalog: &mut Catalog, parent: TableId) -> Result<()> {
        if self.explored.contains(&parent) {
            return Ok(());
        }
        let mut edges = Vec::new();
        for mut key in catalog.foreign_keys_to(&self.tables[parent])? {
            let child = match self.id_of(&key.child) {
                Some(known) => known,
                None => self.add(catalog.child_table(&key)?),
            };
            key.child_columns = self.spelled(child, &key.child_columns)?;
            key.parent_columns = self.spelled(parent, &key.parent_columns)?;
            edges.push(Edge { child, parent, key, on_delete: ChildAction::Hold });
        }
        self.edges.extend(edges);
        self.explored.push(parent);
        Ok(())
    }

    /// Column names as the table itself spells them.
    fn spelled(&self, table: TableId, names: &[String]) -> Result<Vec<String>> {
        Ok(self.tables[table].columns_named(names)?.iter().map(|c| c.name.clone()).collect())
    }

    fn family(
        &mut self,
        catalog: &mut Catalog,
        entry: &OwnTable,
        root: TableId,
    ) -> Result<FamilyTables> {
        let mut listed = Vec::new();
        for item in &entry.with {
            match item {
                Dependent::All => {}
                Dependent::Declared(name) => listed.push(self.named(catalog, name)?),
                Dependent::Undeclared { child, parent } => {
                    listed.push(self.add_undeclared(catalog, root, child, parent.as_ref())?);
                }
            }
        }
        let is_listed = |table| entry.with.contains(&Dependent::All) || listed.contains(&table);

        let mut family = FamilyTables { root, tables: vec![root], unlisted_cascades: Vec::new() };
        // An unlisted table that cascades is followed too, so that all of them are named at once.
        let (mut pending, mut actions) = (vec![root], Vec::new());
        while let Some(parent) = pending.pop() {
            self.explore(catalog, parent)?;
            for (index, edge) in self.edges.iter().enumerate().filter(|(_, e)| e.parent == parent) {
                let (child, has_entry) = (edge.child, self.entry_of(edge.child).is_some());
                if is_listed(child) {
                    let action = self.action(edge, has_entry);
                    if action == ChildAction::Delete && !family.tables.contains(&child) {
                        family.tables.push(child);
                        pending.push(child);
                    }
                    actions.push((index, action));
                } else if !has_entry
                    && !matches!(edge.key.on_delete, OnDelete::Restrict | OnDelete::Undeclared)
                    && !family.unlisted_cascades.contains(&child)
                {
                    family.unlisted_cascades.push(child);
                    pending.extend((edge.key.on_delete == OnDelete::Cascade).then_some(child));
                }
            }
        }
        let is_reached =
            |table: &&TableId| actions.iter().any(|(e, _)| self.edges[*e].child == **table);
        if let Some(&stray) = listed.iter().find(|table| !is_reached(table)) {
            let (stray, root) = (&self.tables[stray].name, &self.tables[root].name);
            return Err(Error::Mismatch(format!(
                "no foreign key leads from {stray} to {root} or to a table in `with`; list the tables \
                 between them or, if it declares no key, write \"{stray}(COLUMN)\""
            )));
        }
        for item in &entry.with {
            if let Dependent::Undeclared { child, parent: None } = item
                && let [column] = &child.columns[..]
            {
                let own = self.named(catalog, &child.table)?;
                let others = family.tables[1..].iter().filter(|&&table| table != own);
                let others = others.map(|&table| &self.tables[table]);
                refuse_misleading_name((&child.table, column), &self.tables[root], others)?;
            }
        }
        for (edge, action) in actions {
            self.edges[edge].on_delete = action;
        }
        Ok(family)
    }

    /// What a delete does to a table in `with`.
    fn action(&self, edge: &Edge, has_entry: bool) -> ChildAction {
        let can_be_null = |names: &[String]| {
            let columns = self.tables[edge.child].columns_named(names);
            columns.is_ok_and(|columns| columns.iter().all(|column| column.is_nullable))
        };
        match &edge.key.on_delete {
            OnDelete::SetNull(columns) if can_be_null(columns) => {
                ChildAction::SetNull(columns.clone())
            }
            OnDelete::SetNull(_) | OnDelete::SetDefault => ChildAction::Hold,
            _ if has_entry => ChildAction::Hold,
            _ => ChildAction::Delete,
        }
    }

    /// Adds the key that `TABLE(COLUMN)` states, unless the schema has it. Returns the table.
    fn add_undeclared(
        &mut self,
        catalog: &mut Catalog,
        root: TableId,
        written: &TableColumns,
        written_parent: Option<&TableColumns>,
    ) -> Result<TableId> {
        let child = self.named(catalog, &written.table)?;
        let child_columns = self.spelled(child, &written.columns)?;
        let parent =
            written_parent.map_or(Ok(root), |parent| self.named(catalog, &parent.table))?;
        self.explore(catalog, parent)?;
        if self.edges_to(parent).any(|e| e.child == child && e.key.child_columns == child_columns) {
            return Ok(child);
        }
        let parent_columns = match written_parent {
            Some(written) => self.spelled(parent, &written.columns)?,
            None => implied_key(&self.tables[child], &child_columns, &self.tables[parent])?,
        };
        let key = ForeignKey {
            child: self.tables[child].sql.clone(),
            child_columns,
            parent_columns,
            parent_partition: None,
            on_delete: OnDelete::Undeclared,
        };
        self.edges.push(Edge { child, parent, key, on_delete: ChildAction::Hold });
        Ok(child)
    }

    /// Why an entry cannot be swept beside the others, if its rows are also another table's.
    fn overlap(&self, index: usize) -> Option<String> {
        let family = self.entries[index].as_ref().ok()?;
        if self.roots.iter().filter(|root| **root == Some(family.root)).count() > 1 {
            return Some("the table is listed twice, under two names".into());
        }
        let is_listed = |&id: &TableId| self.entry_of(id).is_some() || self.is_swept(id);
        let listed: Vec<_> =
            (0..self.tables.len()).filter(is_listed).map(|id| &self.tables[id]).collect();
        family.tables.iter().map(|&id| &self.tables[id]).find_map(|own| {
            let (part, whole) = listed.iter().find_map(|&other| {
                let is_part = own.ancestors.contains(&other.sql).then_some((own, other));
                is_part.or(other.ancestors.contains(&own.sql).then_some((other, own)))
            })?;
            Some(format!(
                "{} is a partition of {}, or inherits from it, so their rules overlap; list only one",
                part.name, whole.name
            ))
        })
    }
}

/// Sets a mistake in the config apart from a failure of the database.
fn mistake_only<T>(result: Result<T>) -> Result<Result<T>> {
    match result {
        Err(error) if error.is_transient() => Err(error),
        result => Ok(result),
    }
}
