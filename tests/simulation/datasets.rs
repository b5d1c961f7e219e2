//! Writers that use plain SQL: they write, commit late, roll back, import, rewrite and drop. And an
//! operator, who slips and undoes.

use std::collections::BTreeMap;

use crate::support::HOUR;
use crate::world::World;

/// The default grace, and the default `expire_after`.
const GRACE: i64 = 3 * HOUR;
/// The simulation's `quarantine.keep`.
const KEEP: i64 = 6 * HOUR;
const DATASETS: u8 = 3;
/// This dataset's versions are a counter, and the others' are times.
const COUNTED: u8 = 0;
const TABLES: [&str; 2] = ["partition_chunks", "multi_splits"];

/// A dataset and a version.
pub type Key = (u8, i64);

#[derive(Default)]
struct WrittenVersion {
    rows_written: u64,
    rows_left: u64,
    last_use: i64,
    was_current: bool,
    /// No later than the start of the first run whose deleted rows have not been restored.
    archived_since: Option<i64>,
    /// Whether some of its rows may be gone for good.
    may_be_purged: bool,
    /// Whether its dataset may have been made again, which frees the version's number.
    may_be_superseded: bool,
}

/// A `DELETE FROM datasets` that has not been put right yet. Writers wait until it has.
struct Slip {
    /// The datasets that are still missing, with the current version that they had.
    missing: BTreeMap<u8, i64>,
    /// Whether a sweep has run to its end since.
    was_noticed: bool,
}

#[derive(Default)]
pub struct Datasets {
    is_smart: bool,
    counter: i64,
    current: BTreeMap<u8, i64>,
    versions: BTreeMap<Key, WrittenVersion>,
    slip: Option<Slip>,
    /// No run that is under way began before this.
    earliest_run_start: i64,
}

impl Datasets {
    pub fn new(is_smart: bool) -> Self {
        Self { is_smart, ..Self::default() }
    }

    pub fn policy(&self) -> &'static str {
        if self.is_smart { "smart" } else { "keep-current" }
    }

    /// After a step back, no use can be known to be later than the clock says it is now.
    pub fn follow(&mut self, now: i64) {
        self.earliest_run_start = self.earliest_run_start.min(now);
        for version in self.versions.values_mut() {
            version.last_use = version.last_use.min(now);
            version.may_be_purged |=
                version.archived_since.is_some_and(|since| since + KEEP <= now);
        }
    }

    /// Notes that a run begins while no other is under way.
    pub fn begin_outermost_run(&mut self, now: i64) {
        self.earliest_run_start = now;
    }

    /// Notes that a run has ended, and whether it reported that the guard refused.
    pub fn end_run(&mut self, guard_refused: bool) {
        if let Some(slip) = &mut self.slip {
            slip.was_noticed |= guard_refused;
        }
    }

    pub fn is_slipped(&self) -> bool {
        self.slip.is_some()
    }

    fn retains(&self, (id, version): Key, now: i64) -> bool {
        let missing = self.slip.as_ref().and_then(|slip| slip.missing.get(&id));
        self.current.get(&id).or(missing).is_some_and(|&current| match (self.is_smart, id) {
            (true, COUNTED) => version >= current,
            (true, _) => version >= current.min(now - GRACE),
            (false, _) => version == current,
        })
    }

    pub fn is_whole(&self, key: Key) -> bool {
        self.versions[&key].rows_left == self.versions[&key].rows_written
    }

    fn versions_of(&mut self, id: u8) -> impl Iterator<Item = &mut WrittenVersion> {
        self.versions.range_mut((id, i64::MIN)..=(id, i64::MAX)).map(|(_, version)| version)
    }
}

impl World {
    /// Any version that was ever written, and mostly one that still has rows.
    pub fn some_version(&mut self) -> Option<Key> {
        let any = self.random.u32(..4) == 0;
        self.some_version_where(|version| {
            let is_whole = version.rows_left == version.rows_written;
            (any || version.rows_left > 0) && (is_whole || !version.may_be_superseded)
        })
    }

    fn some_version_where(&mut self, wanted: impl Fn(&WrittenVersion) -> bool) -> Option<Key> {
        let keys = self.datasets.versions.iter().filter(|(_, version)| wanted(version));
        self.random.choice(keys.map(|(&key, _)| key).collect::<Vec<_>>())
    }

    pub fn change_a_dataset(&mut self) {
        if self.datasets.is_slipped() {
            return self.repair_slip();
        }
        let id = self.random.u8(..DATASETS);
        match self.random.u32(..100) {
            0..15 => drop(self.write_new_version(id)),
            15..45 => {
                let key = self.write_new_version(id);
                self.make_current(key);
            }
            45..78 => self.some_version().into_iter().for_each(|key| self.make_current(key)),
            78..83 => self.drop_dataset(id),
            83..88 => self.import(id),
            88..94 => self.rewrite(),
            94..97 => self.slip(),
            _ => self.undo(),
        }
    }

    fn write_new_version(&mut self, id: u8) -> Key {
        self.pass(1);
        self.datasets.counter += 1;
        let version = if id == COUNTED { self.datasets.counter } else { self.now };
        self.write((id, version));
        (id, version)
    }

    /// Stores a version whose own time is long past. It may become current later.
    fn import(&mut self, id: u8) {
        self.count("imports", 1);
        self.datasets.counter += 1;
        if !self.datasets.current.contains_key(&id) {
            self.datasets.versions_of(id).for_each(|version| version.may_be_superseded = true);
        }
        let counter = self.datasets.counter;
        let age = self.random.i64(100..200) * HOUR + counter;
        self.write((id, if id == COUNTED { -counter } else { self.now / HOUR * HOUR - age }));
    }

    /// Tries a failed write again, under the same version.
    fn rewrite(&mut self) {
        let failed = |v: &WrittenVersion| !v.was_current && v.rows_left == v.rows_written;
        let Some((id, version)) = self.some_version_where(failed) else { return };
        self.count("rewrites", 1);
        self.datasets.counter += 1;
        for table in TABLES {
            self.sql.run(&format!(
                "UPDATE {table} SET payload = '{}' WHERE dataset_id = '{id}' AND version = {version}",
                self.datasets.counter
            ));
        }
        self.datasets.versions.get_mut(&(id, version)).unwrap().last_use = self.now;
    }

    fn write(&mut self, key @ (id, version): Key) {
        // A few are too large for a sweep's first transactions.
        let keys = if self.random.u32(..30) == 0 { 180 } else { self.random.u64(1..3) };
        let rows: Vec<_> =
            (0..keys).map(|key| format!("('{id}', {version}, '{key}', NULL)")).collect();
        for table in TABLES {
            self.sql.run(&format!("INSERT INTO {table} VALUES {}", rows.join(", ")));
        }
        let (rows_written, last_use) = (2 * keys, self.now);
        let written = WrittenVersion {
            rows_written,
            rows_left: rows_written,
            last_use,
            ..Default::default()
        };
        self.datasets.versions.insert(key, written);
    }

    fn make_current(&mut self, key @ (id, version): Key) {
        if let Err(refusal) = self.sql.try_run(&listing(key)) {
            assert!(refusal.contains("has been swept"), "{refusal}");
            return self.count("rollbacks refused", 1);
        }
        assert!(self.datasets.is_whole(key), "{key:?} became current with holes");
        self.datasets.versions.get_mut(&key).unwrap().was_current = true;
        if let Some(replaced) = self.datasets.current.insert(id, version) {
            self.datasets.versions.get_mut(&(id, replaced)).unwrap().last_use = self.now;
        }
    }

    fn drop_dataset(&mut self, id: u8) {
        if self.datasets.current.remove(&id).is_some() {
            self.sql.run(&format!("DELETE FROM datasets WHERE id = '{id}'"));
            let now = self.now;
            self.datasets.versions_of(id).for_each(|version| version.last_use = now);
        }
    }

    /// Deletes every row of `datasets` by mistake. From then on the guard alone keeps their rows.
    fn slip(&mut self) {
        let has_pins = self.sql.number("SELECT count(*) FROM lakesweep_pins") > 0;
        if self.depth > 0 || has_pins || self.datasets.current.is_empty() {
            return;
        }
        self.count("slips", 1);
        self.sql.run("DELETE FROM datasets");
        let missing = std::mem::take(&mut self.datasets.current);
        self.datasets.slip = Some(Slip { missing, was_noticed: false });
    }

    /// Now and then lists the missing datasets again: one at a time if the guard has refused,
    /// since it must then stay on, and otherwise all at once.
    fn repair_slip(&mut self) {
        let Some(slip) = &self.datasets.slip else { return };
        let count = if slip.was_noticed { 1 } else { slip.missing.len() };
        if self.is_calm || self.random.u32(..6) == 0 {
            (0..count).for_each(|_| self.relist_one());
        }
    }

    fn relist_one(&mut self) {
        let slip = self.datasets.slip.as_mut().unwrap();
        let key @ (id, version) = slip.missing.pop_first().unwrap();
        if slip.missing.is_empty() {
            self.datasets.slip = None;
        }
        self.sql.run(&listing(key));
        self.datasets.current.insert(id, version);
    }

    /// Undoes every run that has rows in the archive, in any order.
    fn undo(&mut self) {
        let mut runs = self.sql.rows("SELECT DISTINCT run FROM lakesweep_archive ORDER BY run");
        self.random.shuffle(&mut runs);
        let mut reported = 0;
        for run in runs {
            let ran = self.lake.run(&["--json", "undo", &run, "--only", "catalog"]);
            assert!(ran.code == 0 || ran.stdout.contains("made again"), "{ran:?}");
            reported += ran.count("restored");
        }
        let (counts, mut restored) = (self.count_rows(), 0);
        for (key, version) in &mut self.datasets.versions {
            let rows = counts.get(key).copied().unwrap_or(0);
            restored += rows - version.rows_left;
            version.rows_left = rows;
            if rows == version.rows_written {
                (version.archived_since, version.may_be_purged) = (None, false);
            } else {
                assert!(
                    version.may_be_purged || version.may_be_superseded,
                    "{key:?} did not come back"
                );
            }
        }
        assert_eq!(reported, restored, "the undo's report is not what happened");
        self.count("rows restored", restored);
    }

    fn count_rows(&self) -> BTreeMap<Key, u64> {
        let counts = self.sql.rows(
            "SELECT dataset_id, version, count(*) FROM (
                SELECT dataset_id, version FROM partition_chunks
                UNION ALL SELECT dataset_id, version FROM multi_splits
            ) AS both_tables GROUP BY 1, 2",
        );
        let parse = |row: &String| {
            let numbers: Vec<i64> = row.split(' ').map(|number| number.parse().unwrap()).collect();
            ((numbers[0] as u8, numbers[1]), numbers[2] as u64)
        };
        counts.iter().map(parse).collect()
    }

    /// Fails if rows that are needed have gone. Returns how many others have, since the last audit.
    pub fn audit_rows(&mut self) -> u64 {
        let (counts, mut lost) = (self.count_rows(), 0);
        for key in self.datasets.versions.keys().copied().collect::<Vec<_>>() {
            let rows = counts.get(&key).copied().unwrap_or(0);
            let version = &self.datasets.versions[&key];
            if rows < version.rows_left {
                assert!(
                    !self.datasets.retains(key, self.now),
                    "{key:?} was retained, and lost rows"
                );
                assert!(!self.holders.pins(key), "{key:?} was pinned, and lost rows");
                assert!(
                    version.last_use + GRACE <= self.now,
                    "{key:?} was within grace, and lost rows"
                );
                lost += version.rows_left - rows;
                let run_start = self.datasets.earliest_run_start;
                let version = self.datasets.versions.get_mut(&key).unwrap();
                version.rows_left = rows;
                version.archived_since =
                    version.archived_since.into_iter().chain([run_start]).min();
            }
        }
        self.datasets.follow(self.now);
        lost
    }

    /// Puts any slip right, and accepts that the datasets which are not listed are gone.
    pub fn accept_dropped_datasets(&mut self) {
        while self.datasets.is_slipped() {
            self.repair_slip();
        }
        // The pin of an expired lease would hide a dataset from the guard until the next sweep.
        self.lake.run(&["sweep", "--force", "--only", "leases", "--only", "catalog"]);
        self.audit();
    }

    pub fn expect_no_orphan_rows(&self) {
        for (&key, version) in &self.datasets.versions {
            assert!(
                version.rows_left == 0 || self.datasets.retains(key, self.now),
                "{key:?} is an orphan"
            );
        }
    }
}

fn listing((id, version): Key) -> String {
    format!(
        "INSERT INTO datasets VALUES ('{id}', 's', 'physical', {version}) \
         ON CONFLICT (id) DO UPDATE SET current_version = {version}"
    )
}
