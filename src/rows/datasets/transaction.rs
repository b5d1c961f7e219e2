//! One transaction of the sweep: lock, check again, delete, and record.

use std::time::{Duration, Instant};

use super::reasons::NotDeleted;
use crate::catalog::archive::Removal;
use crate::catalog::versions::{DatasetVersions, PieceCursor, SweptGroup, VersionRemoval};
use crate::catalog::{self, Error};
use crate::report::{Action, Amount, Outcome};
use crate::retention::{
    DatasetId, MAX_GROUP_ROWS, RetentionContext, VersionEvidence, VersionGroup,
};

/// A transaction deletes in this many steps, and reads the clock after each, in case its rows
/// are slower to delete than those of the last one.
const STEPS: u64 = 2;

/// A group of versions that is waiting to be deleted.
#[derive(Clone)]
pub(super) struct PendingGroup<'a> {
    pub id: &'a DatasetId,
    pub group: &'a VersionGroup,
    /// How many of its rows earlier transactions have deleted.
    pub deleted: u64,
    /// Where the last of those stopped.
    pub cursor: Option<PieceCursor>,
}

impl<'a> PendingGroup<'a> {
    pub fn new(id: &'a DatasetId, group: &'a VersionGroup) -> Self {
        Self { id, group, deleted: 0, cursor: None }
    }

    pub fn range(&self) -> DatasetVersions<'a> {
        DatasetVersions { id: self.id, versions: self.group.versions }
    }

    pub fn rows_left(&self) -> u64 {
        self.group.rows - self.deleted
    }
}

/// How many of the first groups have at most `rows` between them. It is at least one.
pub(super) fn count_fitting(groups: &[PendingGroup<'_>], rows: u64) -> usize {
    let totals = groups.iter().scan(0, |total, pending| {
        *total += pending.rows_left();
        Some(*total)
    });
    totals.take_while(|&total| total <= rows).count().max(1)
}

/// What a transaction did with one group.
pub(super) struct GroupResult {
    pub deleted: u64,
    pub rest: GroupRest,
}

/// What became of the rows of a group that a transaction did not delete.
pub(super) enum GroupRest {
    /// There are none.
    None,
    /// The next transaction goes on from here.
    NextPiece(PieceCursor),
    /// This run leaves them.
    Left(NotDeleted),
}

/// A way to tell that a group has not been written to since the survey.
#[derive(Clone, Copy, PartialEq, Eq)]
enum WriteCheck {
    /// Its rows still have the fingerprint that a sweep recorded.
    Fingerprint,
    /// None of its versions has been written since it was replaced.
    Rewrites,
    /// It is still on record as unused, so no undo has brought a part of it back.
    Record,
}

impl WriteCheck {
    /// Whether each group passes.
    fn run(
        self,
        tables: &mut VersionRemoval<'_, '_>,
        groups: &[DatasetVersions<'_>],
    ) -> catalog::Result<Vec<bool>> {
        let mut tables = tables.read();
        match self {
            _ if groups.is_empty() => Ok(Vec::new()),
            Self::Fingerprint => tables.are_unchanged(groups),
            Self::Rewrites => Ok(tables.rewritten(groups)?.iter().map(Vec::is_empty).collect()),
            Self::Record => groups.iter().map(|&group| tables.is_on_record(group)).collect(),
        }
    }
}

/// The work of one transaction.
pub(super) struct VersionTransaction<'a> {
    pub context: &'a RetentionContext<'a>,
    pub place: &'a str,
    pub groups: &'a [PendingGroup<'a>],
    /// A single group with more rows than this goes in pieces.
    pub max_rows: u64,
    /// After this long, it takes no further step.
    pub time_limit: Duration,
    /// How long to wait for a writer's lock on a dataset.
    pub lock_wait: Duration,
}

impl VersionTransaction<'_> {
    /// Returns a result for each of the first groups; time may run out before the rest.
    ///
    /// It fails with [`Error::RowsChanged`] if the rows are not those that the survey counted, and
    /// either it cannot tell in which group, or there are more of them.
    pub fn run(&self, removal: &mut Removal<'_>) -> catalog::Result<Vec<GroupResult>> {
        let ids: Vec<_> = self.groups.iter().map(|pending| pending.id).collect();
        let ranges: Vec<_> = self.groups.iter().map(PendingGroup::range).collect();

        // Lock before reading: a writer that has yet to commit is then either seen or refused.
        let mut tables = VersionRemoval::lock(removal, &ids, self.lock_wait)?;
        // Had the clock stepped back since the run began, a fresh record would look old.
        let context =
            RetentionContext { now: self.context.now.min(tables.now()?), ..*self.context };
        let listed = tables.read().listed(&context, Some(&ids))?;
        let histories = tables.read().histories(&context, &ranges)?;
        let evidence = ids.iter().zip(&histories);
        let evidence = evidence.map(|(id, h)| context.evidence(id, listed.retention_of(id), h));
        let evidence: Vec<_> = evidence.collect();

        let results = self.delete(&mut tables, &evidence)?;
        self.record(&mut tables, &results, &evidence)?;
        let deleted = self.groups.iter().zip(&results).filter(|(_, result)| result.deleted > 0);
        let actions = deleted.map(|(pending, result)| {
            let (verdict, rows) = (&pending.group.verdict, Amount::rows(result.deleted));
            Action::new(Outcome::Deleted, verdict, self.place, pending.range(), rows)
        });
        removal.log(actions.collect());
        Ok(results)
    }

    /// For each group, the reason to keep it that has come up since the survey, if there is one.
    fn objections(
        &self,
        tables: &mut VersionRemoval<'_, '_>,
        evidence: &[VersionEvidence<'_>],
    ) -> catalog::Result<Vec<Option<NotDeleted>>> {
        let verdict = |(pending, evidence): (&PendingGroup<'_>, &VersionEvidence<'_>)| {
            evidence.objection(pending.group.versions, pending.group.unused_since())
        };
        let verdicts = self.groups.iter().zip(evidence).map(verdict);
        let mut objections: Vec<_> = verdicts.map(|v| v.map(NotDeleted::CameIntoUse)).collect();
        for check in [WriteCheck::Fingerprint, WriteCheck::Rewrites, WriteCheck::Record] {
            let applies = |&index: &usize| {
                objections[index].is_none() && self.write_check(&self.groups[index]) == Some(check)
            };
            let indexes: Vec<_> = (0..self.groups.len()).filter(applies).collect();
            let ranges: Vec<_> = indexes.iter().map(|&index| self.groups[index].range()).collect();
            for (index, is_unchanged) in indexes.into_iter().zip(check.run(tables, &ranges)?) {
                objections[index] = (!is_unchanged).then_some(NotDeleted::RowsChanged);
            }
        }
        Ok(objections)
    }

    fn write_check(&self, pending: &PendingGroup<'_>) -> Option<WriteCheck> {
        let group = pending.group;
        // Reading all of a very large version would hold the locks for too long.
        let is_small = group.rows <= self.max_rows.max(MAX_GROUP_ROWS);
        let may_have_whole_version = pending.cursor.is_none() || !group.versions.is_single();
        match (is_small && may_have_whole_version, group.unused) {
            (true, Some(_)) => Some(WriteCheck::Fingerprint),
            (true, None) => Some(WriteCheck::Rewrites),
            (false, Some(_)) => Some(WriteCheck::Record),
            (false, None) => None,
        }
    }

    fn delete(
        &self,
        tables: &mut VersionRemoval<'_, '_>,
        evidence: &[VersionEvidence<'_>],
    ) -> catalog::Result<Vec<GroupResult>> {
        let mut objections = self.objections(tables, evidence)?;
        let (mut results, start) = (Vec::new(), Instant::now());
        while let Some(objection) = objections.get_mut(results.len()) {
            if let Some(reason) = objection.take() {
                results.push(GroupResult { deleted: 0, rest: GroupRest::Left(reason) });
                continue;
            }
            let cleared = objections[results.len()..].iter().take_while(|o| o.is_none()).count();
            let groups = &self.groups[results.len()..][..cleared];
            match &groups[..count_fitting(groups, self.max_rows.div_ceil(STEPS))] {
                [pending] => results.push(self.delete_one(tables, pending)?),
                several => results.extend(delete_several(tables, several)?),
            }
            let is_unfinished = matches!(results[results.len() - 1].rest, GroupRest::NextPiece(_));
            if is_unfinished || start.elapsed() > self.time_limit {
                break;
            }
        }
        Ok(results)
    }

    fn delete_one(
        &self,
        tables: &mut VersionRemoval<'_, '_>,
        pending: &PendingGroup<'_>,
    ) -> catalog::Result<GroupResult> {
        let (range, expected) = (pending.range(), pending.rows_left());
        let (deleted, next_piece) = match expected > self.max_rows {
            true => {
                // A piece must not take the rows of a version that has been added in between.
                if !range.versions.is_single()
                    && tables.read().fingerprints(&[range])?[0].rows > expected
                {
                    return Err(Error::RowsChanged);
                }
                let cursor = pending.cursor.clone().unwrap_or_default();
                tables.delete_piece(range, cursor, self.max_rows)?
            }
            false => (tables.delete(&[range])?, None),
        };
        let rest = match next_piece {
            _ if deleted > expected => return Err(Error::RowsChanged),
            Some(cursor) => GroupRest::NextPiece(cursor),
            None if deleted == expected => GroupRest::None,
            None if tables.read().have_rows(&[range])?[0] => GroupRest::Left(NotDeleted::Vetoed),
            None => GroupRest::Left(NotDeleted::AlreadyGone),
        };
        Ok(GroupResult { deleted, rest })
    }

    fn record(
        &self,
        tables: &mut VersionRemoval<'_, '_>,
        results: &[GroupResult],
        evidence: &[VersionEvidence<'_>],
    ) -> catalog::Result<()> {
        let (mut swept, mut no_longer_unused) = (Vec::new(), Vec::new());
        for ((pending, result), &evidence) in self.groups.iter().zip(results).zip(evidence) {
            let is_finished =
                matches!(result.rest, GroupRest::None | GroupRest::Left(NotDeleted::AlreadyGone));
            if result.deleted > 0 {
                let (id, group, is_first_piece) = (pending.id, pending.group, pending.deleted == 0);
                swept.push(SweptGroup { id, group, evidence, is_first_piece, is_finished });
            } else if is_finished
                || matches!(result.rest, GroupRest::Left(NotDeleted::CameIntoUse(_)))
            {
                no_longer_unused.push(pending.range());
            }
        }
        tables.record_swept(&swept)?;
        tables.forget_unused(no_longer_unused.into_iter())
    }
}

fn delete_several(
    tables: &mut VersionRemoval<'_, '_>,
    groups: &[PendingGroup<'_>],
) -> catalog::Result<Vec<GroupResult>> {
    let ranges: Vec<_> = groups.iter().map(PendingGroup::range).collect();
    if tables.delete(&ranges)? != groups.iter().map(PendingGroup::rows_left).sum::<u64>() {
        return Err(Error::RowsChanged);
    }
    let whole = |pending: &PendingGroup<'_>| GroupResult {
        deleted: pending.rows_left(),
        rest: GroupRest::None,
    };
    Ok(groups.iter().map(whole).collect())
}
