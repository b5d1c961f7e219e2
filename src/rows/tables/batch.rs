//! One transaction: gather the families of some roots, check them again, and remove those that
//! can go. A plan runs the same steps, on a [`RowAccess`] that changes nothing.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use super::candidate::{Candidate, Obstacle};
use super::family::{Families, MemberId, Pointer};
use super::graph::{ChildAction, TableId};
use super::pins::Pins;
use super::reason::RowReason;
use super::scope::{Child, RemovalScope};
use super::survey::SurveyedEntry;
use crate::catalog::tables::{Deletion, Nulling, RowAccess, RowAddress};
use crate::catalog::{Cause, Error, Result};
use crate::report::{Action, Amount, Outcome};

/// No transaction follows a chain of keys further than this.
pub(super) const MAX_DEPTH: usize = 1000;
/// No transaction takes more rows than this, even if they form one cycle.
pub(super) const MAX_ROWS: u64 = 100_000;
/// A transaction of more candidates than this gets one line in the history for each table.
const MAX_LOGGED_ROWS: usize = 20;

/// Rows whose delete a trigger has vetoed.
pub(super) type Vetoes = HashSet<(TableId, RowAddress)>;

/// Fewer rows of this table were changed than were asked for.
#[derive(Debug, thiserror::Error)]
#[error("a trigger vetoed the change")]
pub(super) struct Veto(pub TableId);

#[derive(Clone, Copy)]
pub(super) enum Portion<'a> {
    /// Whole families, if together they have at most this many rows.
    Families { max_rows: u64 },
    /// The lowest rows of one large family, at most this many by each key. Once nothing else is
    /// left, the root goes too. The labels are for the archive.
    Piece { max_rows: u64, label: &'a str, last_label: &'a str },
}

pub(super) enum Attempt {
    Done(Removed),
    /// The families have more rows than the portion allows, and nothing was removed.
    TooLarge,
}

/// What a transaction did.
#[derive(Default)]
pub(super) struct Removed {
    /// For each root, what holds it, if anything does.
    pub obstacles: Vec<Option<Obstacle>>,
    pub deleted: Vec<DeletedRows>,
    /// How many rows of each table had a key set to NULL.
    pub nulled: Vec<(TableId, u64)>,
    /// Candidates of other entries that stay with a root.
    pub spared: Vec<(TableId, RowAddress, Obstacle)>,
    /// How many rows were read to decide all this.
    pub rows_read: u64,
    /// How long it took to check the rules again.
    pub check_time: Duration,
    /// Whether every other writer had to wait for that.
    pub excluded_writers: bool,
}

pub(super) struct DeletedRows {
    pub table: TableId,
    pub addresses: Vec<RowAddress>,
    /// All of them if the table has an entry, and otherwise none.
    pub candidates: Vec<Candidate>,
    /// Otherwise, as many ids as the report wants.
    pub ids: Vec<String>,
}

/// If a trigger vetoes a delete, this fails so that the transaction is rolled back, and adds to
/// `vetoes` the rows that it can tell were concerned.
pub(super) fn attempt(
    scope: RemovalScope<'_>,
    access: &mut RowAccess<'_, '_>,
    roots: &[Candidate],
    portion: Portion<'_>,
    vetoes: &mut Vetoes,
) -> Result<Attempt> {
    if roots.len() > 1 {
        access.limit_size();
    }
    let mut batch = TableBatch { scope, access, families: Families::default(), roots: roots.len() };
    for root in roots {
        batch.families.add(scope.entry.table, root.address.clone(), Some(root.clone().into()));
    }
    if !batch.gather(portion)? {
        return Ok(Attempt::TooLarge);
    }
    let check_start = Instant::now();
    if batch.access.removes() {
        // This comes last, so that as little as possible can happen between it and the delete.
        scope.entries.iter().try_for_each(|entry| batch.check_again(entry))?;
    }
    let check_time = check_start.elapsed();
    for (table, address) in vetoes.iter() {
        if let Some(member) = batch.families.find(*table, address) {
            batch.families.obstruct(member, Obstacle::Vetoed(*table));
        }
    }
    batch.families.spread_obstacles();
    Ok(Attempt::Done(Removed { check_time, ..batch.remove(portion, vetoes)? }))
}

struct TableBatch<'a, 'b, 'c, 'd> {
    scope: RemovalScope<'a>,
    access: &'b mut RowAccess<'c, 'd>,
    families: Families,
    /// How many of the members are roots.
    roots: usize,
}

impl TableBatch<'_, '_, '_, '_> {
    /// Follows the keys down from the roots. Each row is locked before its children are read, so
    /// it cannot get another. Returns false if there are too many rows.
    fn gather(&mut self, portion: Portion<'_>) -> Result<bool> {
        let (graph, is_piece) = (self.scope.graph, matches!(portion, Portion::Piece { .. }));
        let mut pending =
            VecDeque::from([(self.scope.entry.table, Vec::from_iter(0..self.roots), 0)]);
        while let Some((table, parents, depth)) = pending.pop_front() {
            let parents = self.lock(table, parents)?;
            if parents.is_empty() {
                continue;
            }
            for edge in (0..graph.edges.len()).filter(|&edge| graph.edges[edge].parent == table) {
                let rows = (self.families.members.len() + self.families.pointers.len()) as u64;
                let limit = match portion {
                    Portion::Families { max_rows } => max_rows.saturating_sub(rows),
                    Portion::Piece { max_rows, .. } => max_rows.min(MAX_ROWS.saturating_sub(rows)),
                };
                let limit = if depth < MAX_DEPTH { limit } else { 0 };
                let first_new = self.families.members.len();
                if !self.add_children(edge, &parents, limit)? {
                    if !is_piece {
                        return Ok(false);
                    }
                    parents
                        .iter()
                        .for_each(|&parent| self.families.obstruct(parent, Obstacle::Unexplored));
                }
                let added = Vec::from_iter(first_new..self.families.members.len());
                if limit == 0 {
                    added
                        .iter()
                        .for_each(|&child| self.families.obstruct(child, Obstacle::Unexplored));
                } else if !added.is_empty() {
                    pending.push_back((graph.edges[edge].child, added, depth + 1));
                }
            }
        }
        Ok(true)
    }

    /// Returns the members that are locked, or need no lock.
    fn lock(&mut self, table: TableId, members: Vec<MemberId>) -> Result<Vec<MemberId>> {
        let user_table = &self.scope.graph.tables[table];
        let locked = self.access.lock(user_table, &self.families.addresses(&members))?;
        let Some(locked) = locked.filter(|locked| locked.len() < members.len()) else {
            return Ok(members);
        };
        let locked: HashSet<_> = locked.into_iter().collect();
        let (locked, missed): (Vec<_>, Vec<_>) = members
            .into_iter()
            .partition(|&member| locked.contains(&self.families.members[member].address));
        self.obstruct_by_presence(table, &missed, Obstacle::Busy(table))?;
        Ok(locked)
    }

    /// Gives `if_present` to those of these members that are still there, and explains the others.
    fn obstruct_by_presence(
        &mut self,
        table: TableId,
        members: &[MemberId],
        if_present: Obstacle,
    ) -> Result<()> {
        let user_table = &self.scope.graph.tables[table];
        let present = self.access.existing(user_table, &self.families.addresses(members))?;
        let present: HashSet<_> = present.into_iter().collect();
        for &member in members {
            let obstacle = if present.contains(&self.families.members[member].address) {
                if_present
            } else if member >= self.roots {
                // It was there a moment ago, so another attempt will find the family as it is now.
                Obstacle::Busy(table)
            } else if self.access.has_stable_addresses() {
                Obstacle::Missing
            } else {
                Obstacle::Changed
            };
            self.families.obstruct(member, obstacle);
        }
        Ok(())
    }

    /// Returns false if more than `limit` rows point at the parents by this key.
    fn add_children(
        &mut self,
        edge_index: usize,
        parents: &[MemberId],
        limit: u64,
    ) -> Result<bool> {
        let (edge, mut children) = (&self.scope.graph.edges[edge_index], Vec::new());
        let addresses = self.families.addresses(parents);
        let is_complete =
            self.scope.each_child(self.access, edge, &addresses, limit, |parent, child| {
                children
                    .extend(self.families.find(edge.parent, &parent).map(|parent| (parent, child)));
                Ok(ControlFlow::Continue(()))
            })?;
        for (parent, child) in children {
            match child {
                Child::Obstacle(obstacle) => self.families.obstruct(parent, obstacle),
                Child::Pointer(address) => {
                    self.families.pointers.push(Pointer {
                        edge: edge_index,
                        address,
                        target: parent,
                    });
                }
                Child::Member(address, candidate) => {
                    let known = self.families.find(edge.child, &address);
                    let child =
                        known.unwrap_or_else(|| self.families.add(edge.child, address, candidate));
                    self.families.tie(parent, child);
                }
            }
        }
        Ok(is_complete)
    }

    /// Holds the members of this entry's table that its rule, or a lease, now wants.
    fn check_again(&mut self, entry: &SurveyedEntry<'_>) -> Result<()> {
        let members = self.families.members.iter().enumerate();
        let members: Vec<_> =
            members.filter(|(_, m)| m.table == entry.table).map(|(id, _)| id).collect();
        if members.is_empty() || self.access.is_unchanged_since(&entry.basis)? {
            return Ok(());
        }
        let pins = if entry.config.is_keep() { self.access.pins(None)? } else { Vec::new() };
        let pins = Pins::new(pins, entry.rule.has_loose_ids());
        let mut is_confirmed = vec![false; self.families.members.len()];
        for row in self.access.still_unwanted(&entry.rule, &self.families.addresses(&members))? {
            let Some(member) = self.families.find(entry.table, &row.address) else { continue };
            let surveyed = self.families.members[member].candidate.as_ref();
            is_confirmed[member] = surveyed.is_some_and(|surveyed| {
                surveyed.fingerprint == row.fingerprint
                    && (entry.config.is_keep() || surveyed.id == row.id)
            });
            if pins.holds(&row.id, row.version) {
                self.families.obstruct(member, Obstacle::Leased);
            }
        }
        let changed: Vec<_> = members.into_iter().filter(|&member| !is_confirmed[member]).collect();
        match changed.is_empty() {
            true => Ok(()),
            false => self.obstruct_by_presence(entry.table, &changed, Obstacle::Changed),
        }
    }

    fn remove(mut self, portion: Portion<'_>, vetoes: &mut Vetoes) -> Result<Removed> {
        let obstacles: Vec<_> =
            self.families.members[..self.roots].iter().map(|root| root.obstacle).collect();
        let is_partial = obstacles == [Some(Obstacle::Unexplored)];
        let goes = match is_partial {
            true => self.families.free_branches(),
            false => self.families.whole_families(self.roots),
        };
        if let Portion::Piece { label, last_label, .. } = portion {
            self.access.label(if is_partial { label } else { last_label });
        }
        let nulled = self.set_pointers_to_null(&goes, is_partial)?;
        let ids = self.delete(&goes, vetoes)?;
        let spared = self.spared(&goes);

        let rows_read = (self.families.members.len() + self.families.pointers.len()) as u64;
        let mut deleted: Vec<_> = ids
            .into_iter()
            .map(|(table, ids)| DeletedRows {
                table,
                addresses: Vec::new(),
                candidates: Vec::new(),
                ids,
            })
            .collect();
        for (member, _) in self.families.members.into_iter().zip(goes).filter(|(_, goes)| *goes) {
            if let Some(rows) = deleted.iter_mut().find(|rows| rows.table == member.table) {
                rows.addresses.push(member.address);
                rows.candidates.extend(member.candidate.map(|candidate| *candidate));
            }
        }
        if self.access.removes() {
            self.access
                .log(deleted.iter().flat_map(|rows| history_lines(self.scope, rows)).collect());
        }
        let excluded_writers = self.access.excludes_writers();
        Ok(Removed {
            obstacles,
            deleted,
            nulled,
            spared,
            rows_read,
            check_time: Duration::ZERO,
            excluded_writers,
        })
    }

    /// In a piece of a large family, every target is going to go.
    fn set_pointers_to_null(
        &mut self,
        goes: &[bool],
        is_partial: bool,
    ) -> Result<Vec<(TableId, u64)>> {
        let (graph, families) = (self.scope.graph, &self.families);
        let mut by_edge: BTreeMap<usize, Vec<&RowAddress>> = BTreeMap::new();
        for pointer in families.pointers.iter().filter(|pointer| is_partial || goes[pointer.target])
        {
            let itself = families.find(graph.edges[pointer.edge].child, &pointer.address);
            if !itself.is_some_and(|member| goes[member]) {
                by_edge.entry(pointer.edge).or_default().push(&pointer.address);
            }
        }
        // An update can move a row, so one that has several such keys gets a single update.
        let mut columns_of: BTreeMap<TableId, foldhash::HashMap<&RowAddress, Vec<String>>> =
            BTreeMap::new();
        for (edge, rows) in by_edge {
            let edge = &graph.edges[edge];
            let ChildAction::SetNull(columns) = &edge.on_delete else { continue };
            for row in rows {
                let all = columns_of.entry(edge.child).or_default().entry(row).or_default();
                let added: Vec<_> =
                    columns.iter().filter(|column| !all.contains(column)).cloned().collect();
                all.extend(added);
            }
        }
        let mut updates: BTreeMap<(TableId, Vec<String>), Vec<&RowAddress>> = BTreeMap::new();
        for (table, rows) in columns_of {
            rows.into_iter()
                .for_each(|(row, columns)| updates.entry((table, columns)).or_default().push(row));
        }
        let mut nulled = Vec::new();
        for ((table, columns), rows) in updates {
            let nulling = Nulling { table: &graph.tables[table], rows, columns: &columns };
            if self.access.set_null(&nulling)? != nulling.rows.len() as u64 {
                return Err(Error::Rejected(Cause::new(Veto(table))));
            }
            nulled.push((table, nulling.rows.len() as u64));
        }
        Ok(nulled)
    }

    /// Returns the tables that it deleted from, each with the ids that the report wants.
    fn delete(
        &mut self,
        goes: &[bool],
        vetoes: &mut Vetoes,
    ) -> Result<Vec<(TableId, Vec<String>)>> {
        let graph = self.scope.graph;
        let (mut tables, mut deletions) = (Vec::new(), Vec::<Deletion<'_>>::new());
        for (member, _) in self.families.members.iter().zip(goes).filter(|(_, goes)| **goes) {
            let place =
                tables.iter().position(|&table| table == member.table).unwrap_or_else(|| {
                    tables.push(member.table);
                    deletions
                        .push(Deletion { table: &graph.tables[member.table], rows: Vec::new() });
                    tables.len() - 1
                });
            deletions[place].rows.push(&member.address);
        }
        // Parents were found first, and children go first.
        tables.reverse();
        deletions.reverse();

        let mut ids = Vec::new();
        for (&table, deletion) in tables.iter().zip(&deletions) {
            let wanted = self.scope.ids_wanted(table);
            let named = &deletion.rows[..wanted.min(deletion.rows.len())];
            ids.push((table, self.access.ids(deletion.table, named)?));
        }
        let counts =
            if deletions.is_empty() { Vec::new() } else { self.access.delete(&deletions)? };
        for ((&table, deletion), count) in tables.iter().zip(&deletions).zip(counts) {
            if count != deletion.rows.len() as u64 {
                let survivors = self.access.existing(deletion.table, &deletion.rows)?;
                vetoes.extend(survivors.into_iter().map(|address| (table, address)));
                return Err(Error::Rejected(Cause::new(Veto(table))));
            }
        }
        Ok(ids)
    }

    fn spared(&self, goes: &[bool]) -> Vec<(TableId, RowAddress, Obstacle)> {
        let members = &self.families.members;
        let mut spared = Vec::new();
        if !self.scope.entries.iter().any(|entry| self.scope.stays_with_root(entry.table)) {
            return spared;
        }
        let mut held: BTreeMap<Obstacle, Vec<MemberId>> = BTreeMap::new();
        for (root, member) in members[..self.roots].iter().enumerate() {
            if let Some(obstacle) =
                member.obstacle.filter(|&obstacle| obstacle != Obstacle::Missing)
            {
                held.entry(obstacle).or_default().push(root);
            }
        }
        for (obstacle, roots) in held {
            for ((member, is_below), goes) in
                members.iter().zip(self.families.below(roots)).zip(goes)
            {
                if is_below && !goes && self.scope.stays_with_root(member.table) {
                    spared.push((member.table, member.address.clone(), obstacle));
                }
            }
        }
        spared
    }
}

/// What `runs RUN` lists for these rows.
fn history_lines(scope: RemovalScope<'_>, rows: &DeletedRows) -> Vec<Action> {
    let line = |reason: RowReason<'_>, place: &str, item: String, count: usize| {
        Action::new(Outcome::Deleted, &reason, place, item, Amount::rows(count as u64))
    };
    let ends = rows.candidates.first().zip(rows.candidates.last());
    let Some((entry, (first, last))) = scope.entry_for(rows.table).zip(ends) else {
        let (reason, place) =
            (RowReason::Family(&scope.entry.config.name), &scope.graph.tables[rows.table].name);
        return vec![line(reason, place, "rows".into(), rows.addresses.len())];
    };
    let place = &entry.config.name;
    if rows.candidates.len() > MAX_LOGGED_ROWS {
        let item = format!("{}, and others up to {}", first.name(), last.name());
        return vec![line(entry.reason(first), place, item, rows.candidates.len())];
    }
    rows.candidates
        .iter()
        .map(|row| line(entry.reason(row), place, row.name().to_string(), 1))
        .collect()
}
