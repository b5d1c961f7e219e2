//! The tables that are swept, and the plain SQL that does the same job.

use std::fs;

use rusqlite::Connection;

use crate::lakes::{HOUR, Lake, Postgres, Sql};

const NOW: i64 = 1_800_000_000_000;
const CUTOFF: i64 = NOW - 30 * 24 * HOUR;
const JOBS: u64 = 1000;
const AGE: &str = "[[catalog.tables]]\nname = 'runs'\ntime = 'at'\ntime_unit = 'ms'\n";

pub struct Case {
    /// In it, `{numbers}` is a table of the numbers from 1 to `size`, with the column `i`.
    schema: String,
    size: u64,
    pub entry: String,
    /// Each table, parents first, with the condition on its rows that go.
    going: Vec<(&'static str, String)>,
    /// Whether the peer keeps a copy when lakesweep does.
    peer_copies: bool,
}

/// Runs in the order of their times, of which the first fifth are old. Their jobs take turns.
fn runs(size: u64) -> String {
    format!(
        "CREATE TABLE runs (id INTEGER PRIMARY KEY, job INTEGER, at BIGINT, state TEXT, note TEXT);
         INSERT INTO runs SELECT i, i % {JOBS}, {CUTOFF} + (i - 1 - {size} / 5) * 100, 'done', {} FROM {{numbers}};
         CREATE INDEX runs_by_time ON runs (at);",
        noise("i")
    )
}

/// Some 40 bytes of text that differ from row to row.
fn noise(number: &str) -> String {
    format!(
        "({number} * 2654435761 % 4294967291) || '-' || ({number} * 40503 * 7919 % 9999999967) || '-' || ({number} * 2246822519 % 99999999977) || '-payload'"
    )
}

impl Case {
    pub fn families(size: u64) -> Self {
        let schema = format!(
            "{} CREATE TABLE steps (id INTEGER PRIMARY KEY, run INTEGER, note TEXT {{key}});
             INSERT INTO steps SELECT 2 * i + j, i, {} FROM {{numbers}} CROSS JOIN (SELECT 0 AS j UNION ALL SELECT 1) AS two ORDER BY 1;
             CREATE INDEX steps_by_run ON steps (run); {{later_key}}",
            runs(size),
            noise("(i + j)")
        );
        let old = format!("at < {CUTOFF}");
        let going = vec![
            ("runs", old.clone()),
            ("steps", format!("run IN (SELECT id FROM runs WHERE {old})")),
        ];
        Self {
            schema,
            size,
            entry: format!("{AGE}older_than = '30d'\nwith = 'steps'"),
            going,
            peer_copies: true,
        }
    }

    pub fn older_than(size: u64) -> Self {
        let schema = runs(size) + "CREATE INDEX runs_by_job ON runs (job, at);";
        let going = vec![("runs", format!("at < {CUTOFF}"))];
        Self { schema, size, entry: format!("{AGE}older_than = '30d'"), going, peer_copies: true }
    }

    /// The same rows go as under [`Self::older_than`].
    pub fn keep_last(size: u64) -> Self {
        let rows = size / JOBS * 4 / 5;
        let ranked =
            "SELECT id, rank() OVER (PARTITION BY job ORDER BY at DESC) AS place FROM runs";
        let going =
            vec![("runs", format!("id IN (SELECT id FROM ({ranked}) AS r WHERE place > {rows})"))];
        Self {
            entry: format!("{AGE}keep_last = {rows}\nper = 'job'"),
            going,
            ..Self::older_than(size)
        }
    }

    /// One row for each owner, and a tenth of the owners have gone.
    pub fn orphans(size: u64) -> Self {
        let schema = "CREATE TABLE blobs (id INTEGER PRIMARY KEY); CREATE TABLE posts (id INTEGER PRIMARY KEY);
             INSERT INTO blobs SELECT i FROM {numbers}; INSERT INTO posts SELECT id FROM blobs WHERE id % 10 <> 0;";
        let entry = "[[catalog.tables]]\nname = 'blobs'\ndataset = 'id'\nkeep = 'SELECT id AS dataset FROM posts'";
        let going =
            vec![("blobs", "NOT EXISTS (SELECT 1 FROM posts WHERE posts.id = blobs.id)".into())];
        Self { schema: schema.into(), size, entry: entry.into(), going, peer_copies: false }
    }

    /// One transaction, in which the children go by their key's cascade.
    pub fn run_peer(&self, lake: &Lake, copies: bool) {
        let is_postgres = lake.database.contains("://");
        let mut sql = String::from("BEGIN;");
        for (table, condition) in self.going.iter().filter(|_| copies && self.peer_copies) {
            sql += &format!(
                "CREATE TABLE deleted_{table} AS SELECT * FROM {table} WHERE {condition};"
            );
        }
        let (table, mut condition) = self.going[0].clone();
        if condition.contains("rank()") && copies {
            condition = format!("id IN (SELECT id FROM deleted_{table})");
        }
        sql += &format!("DELETE FROM {table} WHERE {condition}; COMMIT");
        if is_postgres {
            return lake.sql().run(&format!("SET work_mem = '256MB'; {sql}"));
        }
        let tuning = "PRAGMA synchronous = NORMAL; PRAGMA temp_store = MEMORY; PRAGMA foreign_keys = ON; \
                      PRAGMA mmap_size = 2000000000; PRAGMA cache_size = -1000000; PRAGMA busy_timeout = 60000;";
        Connection::open(&lake.database)
            .unwrap()
            .execute_batch(&format!("{tuning} {sql}"))
            .unwrap();
    }

    pub fn rows_left(&self, lake: &Lake) -> Vec<String> {
        let summary = |(table, _): &(&str, String)| {
            lake.sql().rows(&format!("SELECT count(*), sum(id) FROM {table}"))
        };
        self.going.iter().flat_map(summary).collect()
    }
}

/// A filled database, of which each contestant gets a copy.
pub struct Database<'a> {
    server: Option<&'a Postgres>,
    pub original: Lake,
}

impl<'a> Database<'a> {
    pub fn build(server: Option<&'a Postgres>, case: &Case) -> Self {
        let original = Lake::on(&server.map_or("app.db".into(), Postgres::create_database));
        let (size, key) = (case.size, "FOREIGN KEY (run) REFERENCES runs ON DELETE CASCADE");
        let sql = match server {
            Some(_) => case
                .schema
                .replace("{numbers}", &format!("generate_series(1::bigint, {size}) AS i"))
                .replace("{key}", "")
                .replace("{later_key}", &format!("ALTER TABLE steps ADD {key};")),
            None => format!("PRAGMA journal_mode = WAL; {}", case.schema)
                .replace("{numbers}", &format!("(WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {size}) SELECT i FROM n)"))
                .replace("{key}", &format!(", {key}"))
                .replace("{later_key}", ""),
        };
        original.sql().run(&sql);
        original.configure(&case.entry);
        original.run(&["init"]).exits(0);
        if case.entry.contains("keep =") {
            original.set_clock(NOW - 24 * HOUR);
            original.run(&["sweep"]).exits(0);
        }
        original.set_clock(NOW);
        original.sql().run(if server.is_some() { "VACUUM (FREEZE, ANALYZE)" } else { "ANALYZE" });
        Self { server, original }
    }

    pub fn copy(&self, case: &Case, archives: bool) -> Lake {
        let lake = match self.server {
            Some(server) => {
                let (admin, name) = (
                    Sql::try_open(&server.url("postgres")).unwrap(),
                    self.original.database.rsplit('/').next().unwrap(),
                );
                admin.run("DROP DATABASE IF EXISTS copy WITH (FORCE)");
                admin.run(&format!("CREATE DATABASE copy TEMPLATE {name} STRATEGY FILE_COPY"));
                Lake::on(&server.url("copy"))
            }
            None => {
                let lake = Lake::on("app.db");
                fs::copy(&self.original.database, &lake.database).unwrap();
                fs::File::open(&lake.database).unwrap().sync_all().unwrap();
                lake
            }
        };
        lake.configure(&format!("{}\n[quarantine]\nrows = {archives}", case.entry));
        lake
    }
}
