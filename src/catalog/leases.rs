//! The tables of leases and leased files. This module only stores them; the rules are in `lease`.

mod commits;
mod counts;
mod datasets;
mod files;
mod pins;
mod record;

use std::collections::HashSet;

pub use counts::LeaseCounts;
pub(crate) use datasets::{DatasetTransaction, SplitRow};
pub(super) use pins::pins_in_force;
pub use record::State;
pub(crate) use record::{FileChange, FileRecord, Generation};

use super::db::{Db, Value, params};
use super::{Catalog, Error, Result, damaged, now};
use crate::time::Timestamp;

const SELECT_TIMERS: &str = "SELECT fresh_at, watched_at FROM lakesweep_lease_timers";

impl Catalog {
    /// Lets this connection commit without waiting for the disk, so a crash may lose its latest
    /// commits. That is harmless only for renewals: every lease gets a fresh timer after an outage.
    pub(crate) fn skip_syncs(&mut self) -> Result<()> {
        self.db.skip_syncs()
    }

    /// Runs `work` on one snapshot of the leases.
    pub(crate) fn read_leases<T, E: From<Error>>(
        &mut self,
        work: impl FnOnce(&mut LeaseTransaction<'_>) -> Result<T, E>,
    ) -> Result<T, E> {
        self.read(|db| work(&mut LeaseTransaction::begin(db, SELECT_TIMERS)?))
    }

    /// Runs `work` in a write transaction, while no other transaction can change a lease.
    pub(crate) fn write_leases<T, E: From<Error>>(
        &mut self,
        work: impl FnOnce(&mut LeaseTransaction<'_>) -> Result<T, E>,
    ) -> Result<T, E> {
        let value = self.write(|db| work(&mut LeaseTransaction::lock(db)?))?;
        // The work is committed, so a failure here must not be reported as a failure of the work.
        let _ = self.db.checkpoint_if_needed();
        Ok(value)
    }
}

/// The times by which leases are judged. All are by the catalog's clock.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LeaseTimes {
    pub now: Timestamp,
    /// When every lease last got a fresh timer. No lease counts as older than this.
    pub timers_reset_at: Timestamp,
    /// When the monitor last checked the leases.
    pub last_check_at: Timestamp,
}

/// One holder's lease.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LeaseRecord {
    pub renewed_at: Timestamp,
    /// How many files and pins it covers.
    pub held: u64,
}

/// Access to the leases, inside one transaction.
pub(crate) struct LeaseTransaction<'a> {
    db: &'a mut Db,
    /// The times as they were read when the transaction began.
    pub times: LeaseTimes,
}

impl<'a> LeaseTransaction<'a> {
    /// Locks the single row of timers until the write transaction ends. Every change to a lease takes
    /// that lock first, so changes happen one at a time.
    fn lock(db: &'a mut Db) -> Result<Self> {
        let select = db.with_update_lock(SELECT_TIMERS);
        Self::begin(db, &select)
    }

    fn begin(db: &'a mut Db, select_timers: &str) -> Result<Self> {
        let row = db.rows(select_timers, &[], |row| Ok((row.get(0)?, row.get(1)?)))?.pop();
        let (timers_reset_at, last_check_at) =
            row.ok_or_else(|| damaged("lakesweep_lease_timers"))?;
        let times = LeaseTimes { now: now(db)?, timers_reset_at, last_check_at };
        Ok(Self { db, times })
    }

    /// Records that the monitor has checked the leases now.
    pub fn record_check(&mut self) -> Result<()> {
        self.times.last_check_at = self.times.now;
        let sql = "UPDATE lakesweep_lease_timers SET watched_at = $1";
        self.db.execute(sql, &params![self.times.now]).map(drop)
    }

    /// Gives every lease a fresh timer. If the clock has stepped back, stored times lie in the future:
    /// renewals are moved back to now, and retries of a recovery to `latest_retry`.
    pub fn reset_timers(&mut self, latest_retry: Timestamp) -> Result<()> {
        let now = self.times.now;
        self.times.timers_reset_at = now;
        for (sql, time) in [
            ("UPDATE lakesweep_lease_timers SET fresh_at = $1", now),
            ("UPDATE lakesweep_leases SET renewed_at = $1 WHERE renewed_at > $1", now),
            ("UPDATE lakesweep_files SET retry_at = $1 WHERE retry_at > $1", latest_retry),
        ] {
            self.db.execute(sql, &params![time])?;
        }
        Ok(())
    }

    /// Whether anything can expire: a lease, or a recovered file that waits for a successor.
    pub fn has_timers(&mut self) -> Result<bool> {
        let sql = "SELECT 1 WHERE (SELECT min(renewed_at) FROM lakesweep_leases) IS NOT NULL OR \
                   (SELECT min(ready_at) FROM lakesweep_files WHERE ready_at IS NOT NULL) IS NOT NULL";
        Ok(self.db.scalar::<i64>(sql, &[])?.is_some())
    }

    /// Renews these holders' leases. Returns the holders that had one.
    pub fn renew<'h>(&mut self, holders: impl Iterator<Item = &'h str>) -> Result<HashSet<String>> {
        let sql = "UPDATE lakesweep_leases SET renewed_at = (SELECT now_ms FROM lakesweep_clock) \
                   WHERE holder IN ({list}) RETURNING holder";
        let holders: Vec<_> = holders.map(Value::from).collect();
        let mut renewed = HashSet::new();
        self.db.each_in(sql, &holders, |row| {
            renewed.insert(row.get(0)?);
            Ok(())
        })?;
        Ok(renewed)
    }

    pub fn lease(&mut self, holder: &str) -> Result<Option<LeaseRecord>> {
        let sql = "SELECT renewed_at, held FROM lakesweep_leases WHERE holder = $1";
        let mut leases = self.db.rows(sql, &params![holder], |row| {
            Ok(LeaseRecord { renewed_at: row.get(0)?, held: row.get(1)? })
        })?;
        Ok(leases.pop())
    }

    /// Up to `limit` holders whose last renewal was at or before `cutoff`, oldest first.
    pub fn holders_not_renewed_since(
        &mut self,
        cutoff: Timestamp,
        limit: u64,
    ) -> Result<Vec<String>> {
        let sql = "SELECT holder FROM lakesweep_leases WHERE renewed_at <= $1 \
                   ORDER BY renewed_at LIMIT $2";
        self.db.rows(sql, &params![cutoff, limit], |row| row.get(0))
    }

    /// Deletes the leases and the pins of holders that have no files left. Returns the number of pins.
    pub fn end_leases(&mut self, holders: &[&str]) -> Result<u64> {
        let holders: Vec<_> = holders.iter().map(|&holder| params![holder]).collect();
        self.db.execute_many("DELETE FROM lakesweep_leases WHERE holder = $1", &holders)?;
        let pins =
            self.db.execute_many("DELETE FROM lakesweep_pins WHERE holder = $1", &holders)?;
        Ok(pins.iter().sum())
    }

    /// Adds to the number of files and pins that each holder has, and creates or renews its lease.
    fn add_held<'h>(&mut self, counts: impl IntoIterator<Item = (&'h str, u64)>) -> Result<()> {
        let sql = "INSERT INTO lakesweep_leases AS l (holder, held, renewed_at) VALUES ($1, $2, $3) \
                   ON CONFLICT (holder) DO UPDATE SET held = l.held + $2, renewed_at = $3";
        let now = self.times.now;
        let sets: Vec<_> =
            counts.into_iter().map(|(holder, count)| params![holder, count, now]).collect();
        self.db.execute_many(sql, &sets).map(drop)
    }

    /// Subtracts from the number of files and pins that each holder has. A lease with none left ends.
    fn subtract_held<'h>(
        &mut self,
        counts: impl IntoIterator<Item = (&'h str, u64)>,
    ) -> Result<()> {
        let sets: Vec<_> =
            counts.into_iter().map(|(holder, count)| params![holder, count]).collect();
        for sql in [
            "DELETE FROM lakesweep_leases WHERE holder = $1 AND held <= $2",
            "UPDATE lakesweep_leases SET held = held - $2 WHERE holder = $1",
        ] {
            self.db.execute_many(sql, &sets)?;
        }
        Ok(())
    }
}
