//! When each unwanted row was first found so, in the state that it is in now.
//!
//! A sighting is a row's fingerprint with a time. A row that is written gets another fingerprint,
//! so its grace starts again. Fingerprints are split into buckets by their first bits, and only
//! one bucket is in memory at a time.

use std::collections::HashMap;
use std::sync::Mutex;

use super::spool::{Spool, SpoolFile};
use crate::catalog::Result;
use crate::catalog::tables::SightingBucket;
use crate::run::Run;
use crate::sync::lock;
use crate::time::Timestamp;

/// This is part of the stored format.
const BUCKET_BITS: u32 = 6;
const BUCKETS: usize = 1 << BUCKET_BITS;
/// A transaction stores about this many fingerprints.
const FINGERPRINTS_AT_ONCE: usize = 100_000;

fn bucket_of(fingerprint: u64) -> usize {
    (fingerprint >> (u64::BITS - BUCKET_BITS)) as usize
}

/// Fingerprints in their buckets, each in the order in which they were added.
pub(super) struct Fingerprints(Vec<Spool<[u8; 8]>>);

impl Fingerprints {
    pub fn new(file: &SpoolFile) -> Self {
        Self((0..BUCKETS).map(|_| Spool::new(file)).collect())
    }

    pub fn add(&mut self, fingerprint: u64) -> Result<()> {
        self.0[bucket_of(fingerprint)].push(&fingerprint.to_le_bytes())
    }

    fn bucket(&self, bucket: usize) -> impl Iterator<Item = Result<u64>> {
        self.0[bucket].iter().map(|bytes| bytes.map(u64::from_le_bytes))
    }
}

/// The sightings of the rows that one survey found unwanted.
pub(super) struct Sightings {
    rule: String,
    found: Fingerprints,
    /// The time of each of `found`, in milliseconds before `now`.
    ages: Vec<Spool<i64>>,
    now: Timestamp,
    /// Whether each bucket differs from what is stored.
    is_changed: Vec<bool>,
    removed: Mutex<Fingerprints>,
}

impl Sightings {
    /// Looks up every row that was found. One that is not on record is dated `now`.
    pub fn look_up(
        run: &mut Run<'_>,
        rule: String,
        found: Fingerprints,
        now: Timestamp,
        file: &SpoolFile,
    ) -> Result<Self> {
        let stored_buckets = run.with_retry(|catalog| catalog.sighting_buckets(&rule))?;
        let (mut ages, mut is_changed) = (Vec::new(), Vec::new());
        for bucket in 0..BUCKETS {
            let stored = match stored_buckets.contains(&bucket) {
                true => run.with_retry(|catalog| catalog.sightings(&rule, bucket))?,
                false => SightingBucket::new(),
            };
            let stored_count: usize = stored.values().map(Vec::len).sum();
            let mut times =
                foldhash::HashMap::with_capacity_and_hasher(stored_count, Default::default());
            for (seen_at, fingerprints) in stored {
                times.extend(fingerprints.into_iter().map(|fingerprint| (fingerprint, seen_at)));
            }
            let (mut bucket_ages, mut has_new) = (Spool::new(file), false);
            for fingerprint in found.bucket(bucket) {
                let seen_at = times.get(&fingerprint?);
                has_new |= seen_at.is_none();
                bucket_ages.push(&seen_at.map_or(0, |time| now.millis() - time.millis()))?;
            }
            is_changed.push(has_new || bucket_ages.len() != stored_count as u64);
            ages.push(bucket_ages);
        }
        Ok(Self {
            rule,
            found,
            ages,
            now,
            is_changed,
            removed: Mutex::new(Fingerprints::new(file)),
        })
    }

    pub fn rule(&self) -> &str {
        &self.rule
    }

    /// A function from a fingerprint to its time. It must be called once for each row that was
    /// found, in the same order.
    pub fn times(&self) -> impl FnMut(u64) -> Result<Timestamp> {
        let mut readers: Vec<_> = self.ages.iter().map(Spool::iter).collect();
        move |fingerprint| Ok(self.time(readers[bucket_of(fingerprint)].expect_next()?))
    }

    fn time(&self, age: i64) -> Timestamp {
        Timestamp::from_millis(self.now.millis() - age)
    }

    /// Notes rows that have been deleted. If they come back, their grace starts again.
    pub fn forget(&self, fingerprints: impl IntoIterator<Item = u64>) -> Result<()> {
        let mut removed = lock(&self.removed);
        fingerprints.into_iter().try_for_each(|fingerprint| removed.add(fingerprint))
    }

    /// Stores the sightings of the rows that are still there, and no others.
    pub fn save(&self, run: &mut Run<'_>) -> Result<()> {
        let removed = lock(&self.removed);
        let (mut pending, mut size) = (Vec::new(), 0);
        for bucket in 0..BUCKETS {
            if self.is_changed[bucket] || !removed.0[bucket].is_empty() {
                pending.push((bucket, self.remaining(bucket, &removed)?));
                size += self.ages[bucket].len() as usize;
            }
            if !pending.is_empty() && (size >= FINGERPRINTS_AT_ONCE || bucket + 1 == BUCKETS) {
                run.with_retry(|catalog| catalog.replace_sightings(&self.rule, &pending))?;
                (pending, size) = (Vec::new(), 0);
            }
        }
        Ok(())
    }

    fn remaining(&self, bucket: usize, removed: &Fingerprints) -> Result<SightingBucket> {
        let mut remaining = SightingBucket::new();
        if removed.0[bucket].len() == self.ages[bucket].len() {
            return Ok(remaining);
        }
        // Rows that one transaction wrote can share a fingerprint, so these are counted.
        let mut to_skip: HashMap<u64, u64> = HashMap::new();
        for fingerprint in removed.bucket(bucket) {
            *to_skip.entry(fingerprint?).or_default() += 1;
        }
        for (fingerprint, age) in self.found.bucket(bucket).zip(self.ages[bucket].iter()) {
            let fingerprint = fingerprint?;
            match to_skip.get_mut(&fingerprint) {
                Some(count @ 1..) => *count -= 1,
                _ => remaining.entry(self.time(age?)).or_default().push(fingerprint),
            }
        }
        Ok(remaining)
    }
}
