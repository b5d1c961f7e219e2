//! What one connection does with the candidates of an entry: it takes batch after batch, and deals
//! with whatever keeps a batch from going as a whole.

use std::thread::sleep;
use std::time::{Duration, Instant};

use super::batch::{self, Attempt, DeletedRows, MAX_ROWS, Portion, Removed, Veto, Vetoes};
use super::candidate::{Candidate, Mark, Obstacle};
use super::large::{self, LargeFamily};
use super::reason::RowReason;
use super::round::Round;
use super::runner::Runner;
use super::scope::{RemovalScope, ScopeMode};
use super::slow_rule::{self, SlowRule};
use crate::catalog::{Error, Result};
use crate::rows::engine::TransactionSizer;
use crate::run::Halt;

/// A family of up to this many rows always goes in one transaction.
const WHOLE_FAMILY_ROWS: u64 = 5_000;
/// This bounds the memory of a batch, however long its transaction may take.
const MAX_BATCH_ROWS: u64 = 20_000;
/// One family of so few rows shows what a transaction costs however small it is.
const SMALL_FAMILY_ROWS: u64 = 2_000;
/// So many failed deletes end the pass.
const MAX_FAILURES: u64 = 100;
/// So long a time in which every transaction meets a lock ends the pass.
const MAX_BLOCKED: Duration = Duration::from_secs(15);
const PAUSE_AFTER_LOCK: Duration = Duration::from_millis(50);

/// Works until the queue is empty, or the round must pause.
pub(super) fn work(round: &Round<'_>, runner: &mut impl Runner) -> Result<(), Halt> {
    let sizer = TransactionSizer::new();
    let mut worker = BatchWorker {
        round,
        runner,
        sizer,
        rows_per_root: 1,
        blocked_since: None,
        slow_rule: SlowRule::default(),
    };
    while let Some(roots) = worker.next_batch()? {
        worker.remove_or_split(roots)?;
    }
    Ok(())
}

struct BatchWorker<'a, 'r, R> {
    round: &'a Round<'r>,
    runner: &'a mut R,
    /// It counts all the rows of a transaction, and not its roots.
    sizer: TransactionSizer,
    rows_per_root: u64,
    /// Since when every transaction has met a lock.
    blocked_since: Option<Instant>,
    slow_rule: SlowRule,
}

/// How one transaction ended.
enum Tried {
    Done(Removed),
    TooLarge,
    /// It was rolled back because of one of its rows. This is what holds it, if it is alone.
    Refused(Result<Obstacle>),
    /// It did not begin, because a write of the application's stays open.
    Postponed,
}

impl<R: Runner> BatchWorker<'_, '_, R> {
    fn rows_at_once(&self) -> u64 {
        self.sizer.rows().min(MAX_BATCH_ROWS)
    }

    /// The next roots that are due, and that no earlier batch has dealt with.
    fn next_batch(&mut self) -> Result<Option<Vec<Candidate>>, Halt> {
        let (round, scope) = (self.round, self.round.scope);
        let count = (self.rows_at_once() / self.rows_per_root).max(1) as usize;
        let (table, mut roots) = (scope.entry.table, Vec::new());
        let is_marked = scope.is_marked(table);
        while roots.len() < count {
            self.runner.stop_if_asked()?;
            let mut state = round.state();
            let must_pause =
                !state.to_restore.is_empty() || state.open_writer.is_some() || state.met_long_chain;
            let taken = if must_pause {
                Vec::new()
            } else {
                state.queue.take((count - roots.len()).max(1))?
            };
            drop(state);
            if taken.is_empty() {
                break;
            }
            for root in taken.into_iter().filter(|root| scope.is_due(root)) {
                match if is_marked { scope.marks.get(table, &root.address)? } else { None } {
                    Some(Mark::Gone) => {}
                    Some(Mark::Stays(obstacle)) => {
                        scope.tally.record(
                            table,
                            RowReason::Held(obstacle, scope.graph),
                            root.name(),
                        )?;
                    }
                    // Only a last piece shows in the archive that the family is finished.
                    _ if round.begun_earlier.contains(&root.id) => self.remove_large(&root)?,
                    _ => roots.push(root),
                }
            }
        }
        Ok((!roots.is_empty()).then_some(roots))
    }

    fn remove_or_split(&mut self, mut roots: Vec<Candidate>) -> Result<(), Halt> {
        let max_rows = (2 * self.rows_at_once()).max(WHOLE_FAMILY_ROWS);
        match self.try_transaction(&roots, Portion::Families { max_rows })? {
            Tried::Done(removed) => {
                self.round.record(&removed)?;
                for (root, obstacle) in roots.iter().zip(&removed.obstacles) {
                    obstacle.map_or(Ok(()), |obstacle| self.round.hold(root, obstacle))?;
                }
                // Sizes vary, so one batch of small families does not undo what a large one taught.
                let seen = removed.rows_read.div_ceil(roots.len() as u64);
                self.rows_per_root = seen.max(self.rows_per_root / 2).max(1);
            }
            Tried::Postponed => self.round.state().queue.put_back(roots),
            Tried::TooLarge if roots.len() == 1 => self.remove_large(&roots[0])?,
            Tried::TooLarge => {
                self.rows_per_root = (2 * max_rows).div_ceil(roots.len() as u64);
                self.round.state().queue.put_back(roots);
            }
            Tried::Refused(cause) if roots.len() == 1 => self.give_up(&roots[0], cause)?,
            Tried::Refused(_) => {
                // The second half may have lost rows to the first, so the queue checks it again.
                let second_half = roots.split_off(roots.len() / 2);
                self.rows_per_root = self.rows_at_once().div_ceil(second_half.len() as u64);
                self.round.state().queue.put_back(second_half);
                self.remove_or_split(roots)?;
            }
        }
        Ok(())
    }

    fn give_up(&mut self, root: &Candidate, cause: Result<Obstacle>) -> Result<()> {
        let RemovalScope { entry, tally, marks, .. } = self.round.scope;
        let error = match cause {
            Ok(obstacle) => return self.round.hold(root, obstacle),
            Err(error) => error,
        };
        if self.round.scope.is_marked(entry.table) {
            marks.set(entry.table, &root.address, &Mark::Stays(Obstacle::Vetoed(entry.table)))?;
        }
        tally.record(entry.table, RowReason::Failed(&error), root.name())?;
        let mut state = self.round.state();
        state.failures += 1;
        if state.failures > MAX_FAILURES {
            return Err(error);
        }
        tally.with_pass(entry.table, |pass| {
            pass.fail(format_args!("cannot delete {}: {error}", root.name()))
        });
        Ok(())
    }

    /// Tries again without the rows that a trigger vetoes, for as long as it learns of new ones.
    fn try_transaction(
        &mut self,
        roots: &[Candidate],
        portion: Portion<'_>,
    ) -> Result<Tried, Halt> {
        let (round, scope) = (self.round, self.round.scope);
        let mut vetoes = Vetoes::new();
        loop {
            self.slow_rule.rest(|| self.runner.stop_if_asked())?;
            let (done, total) = round.state().queue.progress();
            self.runner.show_progress(done.saturating_sub(roots.len() as u64), total);
            if let Some(writer) = self.runner.wait_for_writers(round.watched_tables)? {
                round.state().open_writer = Some(writer);
                return Ok(Tried::Postponed);
            }
            let known_vetoes = vetoes.len();
            let attempt = self
                .runner
                .transaction(|access| batch::attempt(scope, access, roots, portion, &mut vetoes));
            if !matches!(attempt, Err(Error::Busy(_))) {
                self.blocked_since = None;
            }
            let error = match attempt {
                Ok((Attempt::TooLarge, _)) => return Ok(Tried::TooLarge),
                Ok((Attempt::Done(removed), mut cost)) => {
                    // Locks on the rows that go are in nobody's way.
                    cost.may_delay_writers &=
                        removed.excluded_writers || scope.mode != ScopeMode::Sweep;
                    let is_smallest = roots.len() == 1 && removed.rows_read <= SMALL_FAMILY_ROWS;
                    let is_piece = matches!(portion, Portion::Piece { .. });
                    let rows = if is_smallest && !is_piece {
                        removed.rows_read.min(8)
                    } else {
                        removed.rows_read
                    };
                    self.sizer.observe(rows, cost);
                    if self.slow_rule.observe(removed.check_time, removed.excluded_writers) {
                        scope.tally.with_pass(scope.entry.table, slow_rule::advise);
                    }
                    return Ok(Tried::Done(removed));
                }
                Err(Error::TooLarge) => {
                    self.sizer = TransactionSizer::new();
                    return Ok(Tried::TooLarge);
                }
                Err(_) if vetoes.len() > known_vetoes => continue,
                Err(error) => error,
            };
            return self.classify(error).map(Tried::Refused);
        }
    }

    /// Sets the failures that single rows can cause apart from those that end the pass.
    fn classify(&mut self, error: Error) -> Result<Result<Obstacle>, Halt> {
        const FOREIGN_KEY_VIOLATION: &str = "23503";
        let table = self.round.scope.entry.table;
        match &error {
            Error::Busy(_)
                if self.blocked_since.get_or_insert_with(Instant::now).elapsed() < MAX_BLOCKED =>
            {
                sleep(PAUSE_AFTER_LOCK);
                Ok(Ok(Obstacle::Busy(table)))
            }
            Error::Rejected(cause) => Ok(match cause.downcast_ref() {
                Some(&Veto(vetoing)) => Ok(Obstacle::Vetoed(vetoing)),
                // Every child was deleted in the same statement, unless a trigger spared one.
                None if error.sql_state() == Some(FOREIGN_KEY_VIOLATION) => {
                    Ok(Obstacle::Vetoed(table))
                }
                None => Err(error),
            }),
            _ => Err(error.into()),
        }
    }

    fn remove_large(&mut self, root: &Candidate) -> Result<(), Halt> {
        let (round, scope) = (self.round, self.round.scope);
        let family = LargeFamily::read(scope, self.runner, root)?;
        match family.obstacle {
            Some(Obstacle::TooLarge) if !round.is_last => {
                round.state().met_long_chain = true;
                Ok(round.hold(root, Obstacle::TooLarge)?)
            }
            Some(obstacle) => {
                for rows in family.pages() {
                    let DeletedRows { table, addresses, .. } = rows?;
                    for address in addresses.into_iter().filter(|_| scope.stays_with_root(table)) {
                        round.state().spared.push(&(table, address, obstacle))?;
                    }
                }
                Ok(round.hold(root, obstacle)?)
            }
            None if scope.mode == ScopeMode::Sweep => self.remove_in_pieces(root),
            None => {
                round.record_nulled(&family.nulled);
                for rows in family.pages() {
                    let mut rows = rows?;
                    let named: Vec<_> =
                        rows.addresses.iter().take(scope.ids_wanted(rows.table)).collect();
                    let table = &scope.graph.tables[rows.table];
                    let ids = self.runner.with_catalog(|catalog| {
                        catalog.read_rows(|access| access.ids(table, &named))
                    })?;
                    rows.ids = ids;
                    round.record_deleted(&rows)?;
                }
                Ok(())
            }
        }
    }

    /// Children go first. Every transaction locks the root and checks it again.
    fn remove_in_pieces(&mut self, root: &Candidate) -> Result<(), Halt> {
        let (label, last_label) = (large::piece_label(&root.id), large::last_piece_label(&root.id));
        let (mut fewest_rows, mut has_begun) = (1, false);
        let cause = loop {
            let max_rows = self.rows_at_once().max(fewest_rows);
            let portion = Portion::Piece { max_rows, label: &label, last_label: &last_label };
            let removed = match self.try_transaction(std::slice::from_ref(root), portion)? {
                Tried::Done(removed) => removed,
                Tried::Refused(cause) => break cause,
                Tried::TooLarge => break Ok(Obstacle::TooLarge),
                Tried::Postponed => {
                    self.round.state().queue.put_back(vec![root.clone()]);
                    return Ok(());
                }
            };
            self.round.record(&removed)?;
            let has_progressed = !removed.deleted.is_empty() || !removed.nulled.is_empty();
            has_begun |= has_progressed;
            match removed.obstacles[0] {
                None => return Ok(()),
                Some(Obstacle::Unexplored) if has_progressed => {}
                // All that was read is in one cycle, or in a chain that goes on.
                Some(Obstacle::Unexplored) if max_rows < MAX_ROWS => fewest_rows = max_rows * 4,
                Some(obstacle) => break Ok(obstacle),
            }
        };
        // A family that is only busy gets another round, and one whose root has gone needs no children.
        if has_begun && !matches!(cause, Ok(Obstacle::Busy(_) | Obstacle::Missing)) {
            self.round.state().to_restore.push(label);
        }
        Ok(self.give_up(root, cause)?)
    }
}
