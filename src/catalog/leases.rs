//! Leases and their files. This stores what the rules in `lease` decide, and decides nothing.

mod pins;
mod record;

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::path::Path;

pub use record::State;
use record::{COLUMNS, WIDTH};
pub(crate) use record::{Generation, Record};

use super::db::{Db, Dialect, Value, params};
use super::{Catalog, Error, Result, damaged, now};
use crate::time::Timestamp;

/// A file is stuck once its recovery has failed this many times in a row.
pub(crate) const STUCK_AFTER: u64 = 3;

/// How many leases there are.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct LeaseCounts {
    /// Holders with a lease.
    pub holders: u64,
    /// Leased files.
    pub files: u64,
    /// Files whose recovery keeps failing.
    pub stuck: u64,
    /// The first few of those, as (path, error).
    pub stuck_files: Vec<(String, String)>,
}

impl Catalog {
    /// How many leases there are.
    pub fn lease_counts(&mut self) -> Result<LeaseCounts> {
        if !self.initialised {
            return Ok(LeaseCounts::default());
        }
        self.read(|db| {
            let stuck = format!("lakesweep_files WHERE failures > 0 AND failures >= {STUCK_AFTER}");
            let mut count = |rows: &str| -> Result<u64> {
                Ok(db.scalar(&format!("SELECT count(*) FROM {rows}"), &[])?.unwrap_or(0))
            };
            let (holders, files) = (count("lakesweep_leases")?, count("lakesweep_files")?);
            let sql = format!("SELECT target, error FROM {stuck} ORDER BY failures DESC LIMIT 10");
            let stuck = count(&stuck)?;
            let stuck_files = db.rows(&sql, &[], |row| Ok((row.get(0)?, row.get(1)?)))?;
            Ok(LeaseCounts { holders, files, stuck, stuck_files })
        })
    }

    /// The names of the leased targets that look like Flink's temporary files. No temporary name of
    /// ours does.
    pub(crate) fn leased_names(&mut self) -> Result<HashSet<OsString>> {
        if !self.initialised {
            return Ok(HashSet::new());
        }
        let sql = "SELECT target FROM lakesweep_files WHERE target LIKE '%/.%.inprogress.%'";
        let targets = self.db.rows(sql, &[], |row| row.get::<String>(0))?;
        Ok(targets.iter().filter_map(|path| Some(Path::new(path).file_name()?.into())).collect())
    }

    /// Whether this is a connection of a leader, beside which the monitor runs.
    pub(crate) fn leads(&self) -> bool {
        self.epoch.is_some()
    }

    /// Lets this connection commit without waiting for the disk. A power cut then loses its last
    /// moments, so it is only for renewals: the outage gives every lease a fresh timer.
    pub(crate) fn skip_syncs(&mut self) -> Result<()> {
        match self.db.dialect() {
            Dialect::Postgres => self.db.script("SET synchronous_commit = off"),
            Dialect::Sqlite => self.db.relax(true),
        }
    }

    pub(crate) fn read_leases<T, E: From<Error>>(
        &mut self,
        work: impl FnOnce(&mut Ledger<'_>) -> Result<T, E>,
    ) -> Result<T, E> {
        self.read(|db| work(&mut Ledger::open(db, "")?))
    }

    pub(crate) fn write_leases<T, E: From<Error>>(
        &mut self,
        work: impl FnOnce(&mut Ledger<'_>) -> Result<T, E>,
    ) -> Result<T, E> {
        let value = self.write(|db| work(&mut Ledger::lock(db)?))?;
        // The work is committed, whatever becomes of this.
        let _ = self.db.tend_log();
        Ok(value)
    }
}

/// The catalog's clock, and what the monitor has recorded by it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Times {
    pub now: Timestamp,
    pub fresh_at: Timestamp,
    pub watched_at: Timestamp,
}

/// A file's record before and after. `None` is no record.
pub(crate) type Change = (Option<Record>, Option<Record>);

/// The leases, inside one transaction.
pub(crate) struct Ledger<'a> {
    pub db: &'a mut Db,
    pub times: Times,
}

impl<'a> Ledger<'a> {
    /// Keeps every other change to a lease out, until the write transaction ends.
    pub fn lock(db: &'a mut Db) -> Result<Self> {
        Self::open(db, db.dialect().for_update())
    }

    fn open(db: &'a mut Db, lock: &str) -> Result<Self> {
        let sql = format!("SELECT fresh_at, watched_at FROM lakesweep_lease_timers{lock}");
        let timers = db.rows(&sql, &[], |row| Ok((row.get(0)?, row.get(1)?)))?.pop();
        let (fresh_at, watched_at) = timers.ok_or_else(|| damaged("lakesweep_lease_timers"))?;
        Ok(Self { times: Times { now: now(db)?, fresh_at, watched_at }, db })
    }

    pub fn mark_watched(&mut self) -> Result<()> {
        self.times.watched_at = self.times.now;
        let sql = "UPDATE lakesweep_lease_timers SET watched_at = $1";
        self.db.execute(sql, &params![self.times.now]).map(drop)
    }

    /// Gives every lease a fresh timer, and brings back the times that a clock step left ahead.
    /// No recovery waits until after `latest`.
    pub fn refresh(&mut self, latest: Timestamp) -> Result<()> {
        let sql = "UPDATE lakesweep_files SET retry_at = $1 WHERE retry_at > $1";
        self.db.execute(sql, &params![latest])?;
        self.times.fresh_at = self.times.now;
        let statements = [
            "UPDATE lakesweep_lease_timers SET fresh_at = $1",
            "UPDATE lakesweep_leases SET renewed_at = $1 WHERE renewed_at > $1",
        ];
        let now = params![self.times.now];
        statements.iter().try_for_each(|sql| self.db.execute(sql, &now).map(drop))
    }

    /// Returns the holders that had a lease to renew.
    pub fn renew(
        &mut self,
        holders: impl Iterator<Item = impl Into<Value>>,
    ) -> Result<HashSet<String>> {
        let sql = "UPDATE lakesweep_leases SET renewed_at = (SELECT now_ms FROM lakesweep_clock) \
                   WHERE holder IN ({list}) RETURNING holder";
        let (holders, mut renewed) = (Vec::from_iter(holders.map(Into::into)), HashSet::new());
        self.db
            .each_in(sql, &holders, |row| row.get(0).map(|holder| _ = renewed.insert(holder)))?;
        Ok(renewed)
    }

    /// When the holder last renewed, and how many files and pins it has.
    pub fn lease(&mut self, holder: &str) -> Result<Option<(Timestamp, u64)>> {
        let sql = "SELECT renewed_at, held FROM lakesweep_leases WHERE holder = $1";
        Ok(self.db.rows(sql, &params![holder], |row| Ok((row.get(0)?, row.get(1)?)))?.pop())
    }

    /// The holders that last renewed at or before `cutoff`, oldest first.
    pub fn silent_since(&mut self, cutoff: Timestamp, limit: u64) -> Result<Vec<String>> {
        let sql = "SELECT holder FROM lakesweep_leases WHERE renewed_at <= $1 \
                   ORDER BY renewed_at LIMIT $2";
        self.db.rows(sql, &params![cutoff, limit], |row| row.get(0))
    }

    /// Whether any timer is running: a lease's, or a recovered file's.
    pub fn has_timers(&mut self) -> Result<bool> {
        let sql = "SELECT 1 WHERE (SELECT min(renewed_at) FROM lakesweep_leases) IS NOT NULL OR \
                   (SELECT min(ready_at) FROM lakesweep_files WHERE ready_at IS NOT NULL) IS NOT NULL";
        Ok(self.db.scalar::<i64>(sql, &[])?.is_some())
    }

    fn select(&mut self, filter: &str, params: &[Value]) -> Result<Vec<Record>> {
        let sql = format!("SELECT {COLUMNS} FROM lakesweep_files WHERE {filter}");
        self.db.rows(&sql, params, Record::read)
    }

    pub fn file(&mut self, target: &str) -> Result<Option<Record>> {
        Ok(self.select("target = $1", &params![target])?.pop())
    }

    /// The records of those targets that have one, in the same order.
    pub fn files(&mut self, targets: &[impl AsRef<str>]) -> Result<Vec<Record>> {
        let sql = format!("SELECT {COLUMNS} FROM lakesweep_files WHERE target = $1");
        let sets: Vec<_> = targets.iter().map(|target| params![target.as_ref()]).collect();
        let mut files = Vec::new();
        self.db.each_many(&sql, &sets, |_, row| Record::read(row).map(|file| files.push(file)))?;
        Ok(files)
    }

    /// The record that has this temporary file in any of its roles.
    pub fn file_named(&mut self, generation: &Generation) -> Result<Option<Record>> {
        Ok(self
            .select("generation = $1 OR original = $1 OR copy = $1", &params![&generation.0])?
            .pop())
    }

    pub fn files_of(&mut self, holder: &str, limit: u64) -> Result<Vec<Record>> {
        self.select("holder = $1 ORDER BY target LIMIT $2", &params![holder, limit])
    }

    pub fn recoverable_since(&mut self, cutoff: Timestamp, limit: u64) -> Result<Vec<Record>> {
        self.select("ready_at <= $1 ORDER BY ready_at LIMIT $2", &params![cutoff, limit])
    }

    /// The targets whose recovery is due by `time`, oldest first.
    pub fn due_by(&mut self, time: Timestamp) -> Result<Vec<String>> {
        let sql = "SELECT target FROM lakesweep_files WHERE retry_at <= $1 ORDER BY retry_at";
        self.db.rows(sql, &params![time], |row| row.get(0))
    }

    /// Files in the order of their targets, each with its holder's last renewal.
    pub fn page(
        &mut self,
        holder: Option<&str>,
        after: &str,
        limit: u64,
    ) -> Result<Vec<(Record, Option<Timestamp>)>> {
        let whose = if holder.is_some() { "holder = $3 AND" } else { "" };
        let sql = format!(
            "SELECT {COLUMNS}, (SELECT renewed_at FROM lakesweep_leases l WHERE l.holder = f.holder) \
             FROM lakesweep_files f WHERE {whose} target > $1 ORDER BY target LIMIT $2"
        );
        let params = params![after, limit, holder];
        let used = &params[..2 + usize::from(holder.is_some())];
        self.db.rows(&sql, used, |row| Ok((Record::read(row)?, row.get(WIDTH)?)))
    }

    /// Stores changes. A holder that keeps or gains a file is renewed, and one left with nothing
    /// has no lease.
    pub fn save(&mut self, changes: &[Change]) -> Result<()> {
        let (mut gained, mut lost) = (BTreeMap::<_, u64>::new(), BTreeMap::<_, u64>::new());
        let (mut removed, mut added) = (Vec::new(), Vec::new());
        for (before, after) in changes {
            removed.extend(before.iter().map(|file| params![&file.target]));
            added.extend(after.iter().map(Record::values));
            let [was, is] = [before, after].map(|file| file.as_ref()?.holder.as_deref());
            is.into_iter()
                .for_each(|is| *gained.entry(is).or_default() += u64::from(was != Some(is)));
            was.filter(|_| was != is)
                .into_iter()
                .for_each(|was| *lost.entry(was).or_default() += 1);
        }
        self.db.execute_many("DELETE FROM lakesweep_files WHERE target = $1", &removed)?;
        self.db
            .insert(&format!("INSERT INTO lakesweep_files ({COLUMNS}) VALUES {{rows}}"), &added)?;
        self.add_held(&Vec::from_iter(gained))?;
        self.remove_held(&Vec::from_iter(lost))
    }

    fn add_held(&mut self, counts: &[(&str, u64)]) -> Result<()> {
        let sql = "INSERT INTO lakesweep_leases AS l (holder, held, renewed_at) VALUES ($1, $2, $3) \
                   ON CONFLICT (holder) DO UPDATE SET held = l.held + $2, renewed_at = $3";
        let sets = counts.iter().map(|&(holder, count)| params![holder, count, self.times.now]);
        self.db.execute_many(sql, &sets.collect::<Vec<_>>()).map(drop)
    }

    fn remove_held(&mut self, counts: &[(&str, u64)]) -> Result<()> {
        let sets: Vec<_> = counts.iter().map(|&(holder, count)| params![holder, count]).collect();
        let statements = [
            "DELETE FROM lakesweep_leases WHERE holder = $1 AND held <= $2",
            "UPDATE lakesweep_leases SET held = held - $2 WHERE holder = $1",
        ];
        statements.iter().try_for_each(|sql| self.db.execute_many(sql, &sets).map(drop))
    }

    pub fn record_commit(&mut self, file: &Record) -> Result<()> {
        let sql = "INSERT INTO lakesweep_commits VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING";
        let commit = params![&file.generation.0, &file.target, file.length, self.times.now];
        self.db.execute(sql, &commit).map(drop)
    }

    /// The target and the length, if this temporary file was published.
    pub fn commit_of(&mut self, generation: &Generation) -> Result<Option<(String, u64)>> {
        let sql = "SELECT target, length FROM lakesweep_commits WHERE generation = $1";
        Ok(self.db.rows(sql, &params![&generation.0], |row| Ok((row.get(0)?, row.get(1)?)))?.pop())
    }

    /// Forgets a few of the commits made before `cutoff`. Called for each new one, it keeps up.
    pub fn forget_commits(&mut self, cutoff: Timestamp) -> Result<()> {
        let sql = "DELETE FROM lakesweep_commits WHERE generation IN (SELECT generation \
                   FROM lakesweep_commits WHERE committed_at < $1 ORDER BY committed_at LIMIT 16)";
        self.db.execute(sql, &params![cutoff]).map(drop)
    }
}
