//! Writers that use plain SQL: they write, commit late, roll back and drop.

use std::collections::BTreeMap;

use crate::support::HOUR;
use crate::world::World;

/// The default grace, and the default window of `smart`.
const GRACE: i64 = 3 * HOUR;
/// This dataset's versions are a counter, and the others' are times.
const COUNTED: u8 = 0;

pub type Key = (u8, i64);

struct Stored {
    written: u64,
    left: u64,
    last_use: i64,
}

pub struct Datasets {
    is_smart: bool,
    counter: i64,
    current: BTreeMap<u8, i64>,
    versions: BTreeMap<Key, Stored>,
}

impl Datasets {
    pub fn new(is_smart: bool) -> Self {
        Self { is_smart, counter: 0, current: BTreeMap::new(), versions: BTreeMap::new() }
    }

    pub fn policy(&self) -> &'static str {
        if self.is_smart { "smart" } else { "keep-current" }
    }

    /// After a step back, no use can be known to be later than the clock says it is now.
    pub fn follow(&mut self, now: i64) {
        self.versions.values_mut().for_each(|stored| stored.last_use = stored.last_use.min(now));
    }

    fn retains(&self, (id, version): Key, now: i64) -> bool {
        self.current.get(&id).is_some_and(|&current| match self.is_smart {
            true => version >= current.min(now - GRACE),
            false => version == current,
        })
    }

    pub fn is_whole(&self, key: Key) -> bool {
        self.versions[&key].left == self.versions[&key].written
    }
}

impl World {
    /// Any version that was ever written, and mostly one that still has rows.
    pub fn some_version(&mut self) -> Option<Key> {
        let any = self.random.u32(..4) == 0;
        let keys = self.datasets.versions.iter().filter(|(_, stored)| any || stored.left > 0);
        self.random.choice(keys.map(|(&key, _)| key).collect::<Vec<_>>())
    }

    pub fn change_a_dataset(&mut self) {
        let id = self.random.u8(..3);
        match self.random.u32(..20) {
            0..4 => drop(self.write(id)),
            4..10 => {
                let key = self.write(id);
                self.make_current(key);
            }
            10..19 => self.some_version().into_iter().for_each(|key| self.make_current(key)),
            _ if self.datasets.current.remove(&id).is_some() => {
                self.sql.run(&format!("DELETE FROM datasets WHERE id = '{id}'"));
                let dropped = self.datasets.versions.range_mut((id, i64::MIN)..=(id, i64::MAX));
                dropped.for_each(|(_, stored)| stored.last_use = self.now);
            }
            _ => {}
        }
    }

    fn write(&mut self, id: u8) -> Key {
        self.pass(1);
        self.datasets.counter += 1;
        let version = if id == COUNTED { self.datasets.counter } else { self.now };
        // A few are too large for a sweep's first transaction.
        let keys = if self.random.u32(..40) == 0 { 280 } else { self.random.u64(1..3) };
        let rows: Vec<_> =
            (0..keys).map(|key| format!("('{id}', {version}, '{key}', NULL)")).collect();
        let rows = rows.join(", ");
        self.sql.run(&format!(
            "INSERT INTO partition_chunks VALUES {rows}; INSERT INTO multi_splits VALUES {rows}"
        ));
        let stored = Stored { written: 2 * keys, left: 2 * keys, last_use: self.now };
        self.datasets.versions.insert((id, version), stored);
        (id, version)
    }

    fn make_current(&mut self, key @ (id, version): Key) {
        if let Err(refusal) = self.sql.try_run(&format!(
            "INSERT INTO datasets VALUES ('{id}', 's', 'physical', {version}) \
             ON CONFLICT (id) DO UPDATE SET current_version = {version}"
        )) {
            assert!(refusal.contains("has been swept"), "{refusal}");
            return self.count("rollbacks refused", 1);
        }
        assert!(self.datasets.is_whole(key), "{key:?} became current with holes");
        if let Some(replaced) = self.datasets.current.insert(id, version) {
            self.datasets.versions.get_mut(&(id, replaced)).unwrap().last_use = self.now;
        }
    }

    pub fn audit_rows(&mut self) -> u64 {
        let counts = self.sql.rows(
            "SELECT dataset_id, version, sum(n) FROM (
                SELECT dataset_id, version, count(*) AS n FROM partition_chunks GROUP BY 1, 2
                UNION ALL SELECT dataset_id, version, count(*) FROM multi_splits GROUP BY 1, 2
            ) AS counts GROUP BY 1, 2",
        );
        let counts: BTreeMap<_, _> = counts.iter().filter_map(|row| row.rsplit_once(' ')).collect();
        let mut lost = 0;
        for key @ (id, version) in self.datasets.versions.keys().copied().collect::<Vec<_>>() {
            let left =
                counts.get(&*format!("{id} {version}")).map_or(0, |count| count.parse().unwrap());
            let stored = &self.datasets.versions[&key];
            if left < stored.left {
                assert!(
                    !self.datasets.retains(key, self.now),
                    "{key:?} was retained, and lost rows"
                );
                assert!(!self.holders.pins(key), "{key:?} was pinned, and lost rows");
                assert!(
                    stored.last_use + GRACE <= self.now,
                    "{key:?} was within grace, and lost rows"
                );
                lost += stored.left - left;
                self.datasets.versions.get_mut(&key).unwrap().left = left;
            }
        }
        lost
    }

    pub fn expect_no_orphan_rows(&self) {
        for (&key, stored) in &self.datasets.versions {
            assert!(
                stored.left == 0 || self.datasets.retains(key, self.now),
                "{key:?} is an orphan"
            );
        }
    }
}
