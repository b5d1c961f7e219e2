//! A catalog with a stopped clock, filled as an application would fill it.

use std::ops::Deref;
use std::sync::Mutex;

use lakesweep::catalog::Catalog;
use lakesweep::report::{Outcome, PassKind, Report};
use lakesweep::sweep::{self, Control, Options};

pub use crate::support::numbers;
use crate::support::{Backend, HOUR, Lake, Sql};

pub const NOW: i64 = 1_800_000_000_000;
pub const TABLES: [&str; 2] = ["partition_chunks", "multi_splits"];

pub const fn ago(hours: i64) -> i64 {
    NOW - hours * HOUR
}

pub struct TestCatalog {
    pub sql: Sql,
    pub lake: Lake,
}

impl Deref for TestCatalog {
    type Target = Lake;

    fn deref(&self) -> &Lake {
        &self.lake
    }
}

pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

impl TestCatalog {
    /// With the source `s`, which never expires.
    pub fn new(backend: Backend) -> Self {
        Self::on(Lake::bare(backend))
    }

    pub fn on(lake: Lake) -> Self {
        lake.run(&["init"]).exits(0);
        lake.set_clock(NOW);
        let sql = lake.sql();
        sql.run("INSERT INTO sources VALUES ('s', NULL)");
        Self { sql, lake }
    }

    /// With the dataset `d`, whose current version is 50 hours old, and an orphan of 90 hours and 10 rows.
    pub fn with_an_orphan(backend: Backend) -> Self {
        let fixture = Self::new(backend);
        fixture.list("d", ago(50));
        fixture.store("d", &[ago(50)], 5);
        fixture.store_replaced("d", &[ago(90)], 5);
        fixture
    }

    /// Lists a physical dataset of `s`, or changes its current version.
    pub fn list(&self, id: &str, current: i64) {
        self.sql.run(&listing(id, current));
    }

    /// Stores so many chunks, and as many splits, for each version.
    pub fn store(&self, id: &str, versions: &[i64], keys: i64) {
        let (id, keys) = (literal(id), numbers(keys));
        let inserts = versions.iter().flat_map(|version| {
            TABLES.map(|table| {
                format!("INSERT INTO {table} SELECT {id}, {version}, 'k' || i, NULL FROM {keys};")
            })
        });
        self.sql.run(&format!("BEGIN; {} COMMIT", inserts.collect::<String>()));
    }

    /// Stores versions of a listed dataset, each of which was current for a moment 30 hours ago.
    pub fn store_replaced(&self, id: &str, versions: &[i64], keys: i64) {
        self.store(id, versions, keys);
        let (now, row) = (self.now(), format!("WHERE id = {}", literal(id)));
        let current = self.sql.number(&format!("SELECT current_version FROM datasets {row}"));
        self.set_clock(now - 30 * HOUR);
        for version in versions.iter().chain([&current]) {
            self.sql.run(&format!("UPDATE datasets SET current_version = {version} {row}"));
        }
        self.set_clock(now);
    }

    /// Changes rows of replaced versions as if that had happened before they were replaced.
    pub fn write_before_replacement(&self, sql: &str) {
        let renew_record = match self.sql {
            Sql::Sqlite(_) => "partition_chunks_size = NULL, multi_splits_size = NULL",
            Sql::Postgres(..) => "retired_at = retired_at",
        };
        self.sql.run(&format!("{sql}; UPDATE lakesweep_retired SET {renew_record}"));
    }

    /// Gives the datasets `d1` to `d{count}` a version. For a dataset that is new, that is its
    /// current version. For the others it is one that was replaced 30 hours ago.
    pub fn stock(&self, count: i64, version: i64, keys: i64) {
        let (ids, keys) = (numbers(count).replace("AS n", "AS d"), numbers(keys));
        for table in TABLES {
            self.sql.run(&format!("INSERT INTO {table} SELECT 'd' || d.i, {version}, 'k' || n.i, NULL FROM {ids}, {keys}"));
        }
        self.sql.run(&format!(
            "INSERT INTO lakesweep_retired (dataset_id, version, retired_at) SELECT id, {version}, {} FROM datasets JOIN {ids} ON id = 'd' || i;
             INSERT INTO datasets SELECT 'd' || i, 's', 'physical', {version} FROM {ids} WHERE true ON CONFLICT DO NOTHING",
            ago(30)
        ));
    }

    /// Every row of both tables.
    pub fn contents(&self) -> [Vec<String>; 2] {
        TABLES.map(|table| self.sql.rows(&format!("SELECT * FROM {table} ORDER BY 1, 2, 3")))
    }

    /// The number of rows in all tables of the archive.
    pub fn archive_table_rows(&self) -> i64 {
        ["archive", "archive_parts", "archived_versions"]
            .map(|t| self.count(&format!("lakesweep_{t}")))
            .iter()
            .sum()
    }

    /// Takes the catalog from a run that was killed, once its last commit has gone through.
    pub fn fence(&self) {
        self.sql.run(
            "UPDATE lakesweep_state SET epoch = epoch;
             UPDATE lakesweep_runs SET status = 'interrupted' WHERE status = 'running'",
        );
    }

    /// A dataset's stored versions, in which chunks and splits must agree.
    #[track_caller]
    pub fn versions(&self, id: &str) -> Vec<i64> {
        let [chunks, splits] = TABLES.map(|table| {
            let id = literal(id);
            self.sql.rows(&format!("SELECT version, count(*) FROM {table} WHERE dataset_id = {id} GROUP BY 1 ORDER BY 1"))
        });
        assert_eq!(chunks, splits, "chunks and splits");
        chunks.iter().map(|row| row.split(' ').next().unwrap().parse().unwrap()).collect()
    }

    /// Pins a version under a lease that has just been renewed.
    pub fn pin(&self, id: &str, version: i64) {
        self.sql.run(&format!(
            "INSERT INTO lakesweep_leases VALUES ('reader', {}, 1);
             INSERT INTO lakesweep_pins VALUES ({}, {version}, 'reader')",
            self.now(),
            literal(id)
        ));
    }

    pub fn rows(&self) -> i64 {
        TABLES.iter().map(|table| self.count(table)).sum()
    }

    pub fn count(&self, table: &str) -> i64 {
        self.sql.number(&format!("SELECT count(*) FROM {table}"))
    }

    /// Sweeps with the real binary, expects success, and returns the number of rows deleted.
    #[track_caller]
    pub fn sweep(&self) -> u64 {
        self.run(&["--json", "sweep"]).exits(0).count("deleted")
    }

    #[track_caller]
    pub fn sweep_at(&self, now: i64) -> u64 {
        self.set_clock(now);
        self.sweep()
    }

    /// Sweeps in this process, and calls `between` before each transaction that deletes rows, with
    /// the number of those before it.
    pub fn sweep_with(&self, between: impl FnMut(usize, &Sql) + Send) -> Report {
        let (config, state) = (self.config(), Mutex::new((between, 0)));
        let database = &self.database;
        let before_delete = || {
            let (between, count) = &mut *state.lock().unwrap();
            between(*count, &Sql::try_open(database).unwrap());
            *count += 1;
        };
        let control = Control { before_delete: &before_delete, ..Control::default() };
        sweep::sweep(
            &mut Catalog::open(&config.catalog).unwrap(),
            &config,
            Options::default(),
            control,
        )
        .unwrap()
    }
}

pub fn listing(id: &str, current: i64) -> String {
    format!(
        "INSERT INTO datasets VALUES ({}, 's', 'physical', {current}) \
         ON CONFLICT (id) DO UPDATE SET current_version = excluded.current_version",
        literal(id)
    )
}

pub fn total(report: &Report, outcome: Outcome) -> u64 {
    report.total(PassKind::Catalog, outcome).count
}
