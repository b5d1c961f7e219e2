//! Where the transactions of a removal run: on a connection that deletes or, for a plan, on one
//! that only reads.

use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::catalog::archive::TransactionCost;
use crate::catalog::tables::RowAccess;
use crate::catalog::{Catalog, Result};
use crate::rows::engine::Worker;
use crate::run::{Halt, Run};

/// How long a batch waits for the writes that were open when its turn came.
const MAX_WAIT: Duration = Duration::from_secs(10);
const FIRST_POLL: Duration = Duration::from_millis(1);
const LONGEST_POLL: Duration = Duration::from_millis(100);

pub(super) trait Runner {
    fn transaction<T>(
        &mut self,
        work: impl FnMut(&mut RowAccess<'_, '_>) -> Result<T>,
    ) -> Result<(T, TransactionCost)>;
    fn with_catalog<T>(&mut self, work: impl FnMut(&mut Catalog) -> Result<T>) -> Result<T>;
    fn stop_if_asked(&self) -> Result<(), Halt>;
    fn show_progress(&self, done: u64, total: u64);

    /// Waits for the end of every transaction that has written to these tables by now, as
    /// `CREATE INDEX CONCURRENTLY` does. It holds no lock meanwhile, so nobody waits for us.
    /// Returns a transaction that outlasts the wait, if one does.
    fn wait_for_writers(&mut self, tables: &[String]) -> Result<Option<String>, Halt> {
        let start = Instant::now();
        // More writes can begin during a wait, so one that took any time is followed by another.
        for _ in 0..2 {
            let mut awaited = self.with_catalog(|catalog| catalog.open_writers(tables))?;
            let mut pause = FIRST_POLL;
            while let Some(writer) = awaited.first() {
                if start.elapsed() > MAX_WAIT {
                    return Ok(Some(writer.description.clone()));
                }
                if pause == FIRST_POLL * 8 {
                    tracing::debug!(writer = writer.description, "waiting for an open write");
                }
                self.stop_if_asked()?;
                sleep(pause);
                pause = LONGEST_POLL.min(pause * 2);
                let open = self.with_catalog(|catalog| catalog.open_writers(tables))?;
                awaited.retain(|writer| open.contains(writer));
            }
            if pause <= FIRST_POLL * 4 {
                break;
            }
        }
        Ok(None)
    }
}

impl Runner for Worker<'_, '_> {
    fn transaction<T>(
        &mut self,
        mut work: impl FnMut(&mut RowAccess<'_, '_>) -> Result<T>,
    ) -> Result<(T, TransactionCost)> {
        let committed =
            Worker::transaction(self, |removal| work(&mut RowAccess::removing(removal)?))?;
        Ok((committed.value, committed.cost))
    }

    fn with_catalog<T>(&mut self, work: impl FnMut(&mut Catalog) -> Result<T>) -> Result<T> {
        self.with_retry(work)
    }

    fn stop_if_asked(&self) -> Result<(), Halt> {
        self.check_stop()
    }

    fn show_progress(&self, done: u64, total: u64) {
        self.progress("deleting rows", done, Some(total));
    }
}

impl Runner for Run<'_> {
    fn transaction<T>(
        &mut self,
        mut work: impl FnMut(&mut RowAccess<'_, '_>) -> Result<T>,
    ) -> Result<(T, TransactionCost)> {
        let start = Instant::now();
        let value = self.with_retry(|catalog| catalog.read_rows(&mut work))?;
        let duration = start.elapsed();
        Ok((value, TransactionCost { duration, archived_bytes: 0, may_delay_writers: true }))
    }

    fn with_catalog<T>(&mut self, work: impl FnMut(&mut Catalog) -> Result<T>) -> Result<T> {
        self.with_retry(work)
    }

    fn stop_if_asked(&self) -> Result<(), Halt> {
        self.check_stop()
    }

    fn show_progress(&self, done: u64, total: u64) {
        self.progress("following keys", done, Some(total));
    }

    /// A plan deletes nothing, so it need not wait.
    fn wait_for_writers(&mut self, _: &[String]) -> Result<Option<String>, Halt> {
        Ok(None)
    }
}
