//! Rows of old versions. A trigger makes deleting them slow, until the test turns that off.

use crate::support::{Lake, Sql, eventually};

pub struct Garbage(Sql);

impl Garbage {
    pub const ROWS: i64 = 20_000;
    /// The settings of a replica that would delete none of it.
    pub const SPARED: &str = "[retention]\ngrace = '100 years'\n";

    pub fn slow(lake: &Lake) -> Self {
        let sql = lake.sql();
        let trigger = match sql {
            Sql::Sqlite(_) => {
                "WHEN (SELECT slow FROM test_pace) BEGIN \
                 SELECT sum(a.n * b.n) FROM test_numbers a, test_numbers b; END"
            }
            Sql::Postgres(..) => {
                sql.run(
                    "CREATE FUNCTION slow_down() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                     PERFORM pg_sleep(0.005) FROM test_pace WHERE slow = 1; RETURN NULL; END $$",
                );
                "FOR EACH ROW EXECUTE FUNCTION slow_down()"
            }
        };
        sql.run(&format!(
            "CREATE TABLE test_pace AS SELECT 1 AS slow;
             CREATE TABLE test_numbers AS WITH RECURSIVE numbers (n) AS
                 (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 200) SELECT n FROM numbers;
             INSERT INTO sources VALUES ('s', NULL);
             INSERT INTO datasets SELECT 'd' || n, 's', 'physical', 1700000000000 FROM test_numbers;
             INSERT INTO multi_splits SELECT id, current_version, 'k', NULL FROM datasets;
             INSERT INTO partition_chunks (dataset_id, version, split_key)
                 SELECT 'd' || a.n, 1600000000000 + b.n, 'k' FROM test_numbers a, test_numbers b
                 WHERE b.n <= 100;
             INSERT INTO lakesweep_retired (dataset_id, version, retired_at) SELECT id, 1600000000000 + n, 0 FROM datasets, test_numbers WHERE n <= 100;
             CREATE TRIGGER slow_down AFTER DELETE ON partition_chunks {trigger}"
        ));
        Self(sql)
    }

    /// The same rows, with nothing to slow their sweep.
    pub fn quick(lake: &Lake) -> Self {
        let garbage = Self::slow(lake);
        garbage.speed_up();
        garbage
    }

    pub fn speed_up(&self) {
        self.0.run("UPDATE test_pace SET slow = 0");
    }

    pub fn left(&self) -> i64 {
        self.0.number("SELECT count(*) FROM partition_chunks")
    }

    /// Waits until a sweep commits some more of its work.
    #[track_caller]
    pub fn wait_for_deletes(&self) {
        let before = self.left();
        eventually("a sweep is under way", || self.left() < before);
    }
}
