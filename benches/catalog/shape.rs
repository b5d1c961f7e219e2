//! Catalogs to sweep. One is built once, and each contestant gets a fresh copy.

use std::fs;

use crate::lakes::{Backend, HOUR, Lake, Postgres, Sql};

pub const TABLES: [&str; 2] = ["partition_chunks", "multi_splits"];
/// A key is this and eight digits.
const PART_NAME: &str = "day=2026-01-01/part-";

/// Each dataset has this many versions of this many keys in both tables.
#[derive(Clone, Copy)]
pub struct Shape {
    pub datasets: u64,
    pub versions: u64,
    pub keys: u64,
    /// The share of versions that are orphans: the oldest ones, unevenly spread over the datasets.
    pub orphans: f64,
    pub payload: u64,
}

impl Shape {
    /// Datasets of 1,000 rows each.
    pub fn usual(rows: u64, orphans: f64) -> Self {
        Self { datasets: rows.div_ceil(1000), versions: 4, keys: 125, orphans, payload: 200 }
    }
}

pub struct Original<'a> {
    lake: Lake,
    server: Option<&'a Postgres>,
    /// Every orphan is older than this, and no other version is.
    pub cutoff: i64,
}

impl<'a> Original<'a> {
    pub fn build(server: Option<&'a Postgres>, shape: Shape) -> Self {
        let lake =
            server.map_or_else(|| Lake::bare(Backend::Sqlite), |s| Lake::on(&s.create_database()));
        lake.run(&["init"]).exits(0);
        let (sql, now) = (lake.sql(), lake.now());
        let Shape { datasets, versions, keys, orphans, payload } = shape;
        let (old, new) = (now - 9000 * HOUR, now - HOUR);
        // Payloads are random, so that they do not compress away. PostgreSQL cuts each from a
        // random place in 64 MB of hashes, which is quicker than making them.
        let payload = match server {
            Some(_) => format!(
                "substr((SELECT string_agg(sha512(int8send(i)), '') FROM generate_series(1, 1000000) i), \
                 (random() * 63e6)::int + 1, {payload})"
            ),
            None => format!("randomblob({payload})"),
        };
        let upto = |name: &str, count: u64| {
            format!(
                "CREATE TEMP TABLE {name} AS WITH RECURSIVE c (n) AS \
                 (SELECT CAST(0 AS BIGINT) UNION ALL SELECT n + 1 FROM c WHERE n + 1 < {count}) SELECT n FROM c"
            )
        };
        let id = "'lake.sales.table_' || (1000000 + d.n)";
        sql.run(&format!(
            "{}; {}; {}; BEGIN; INSERT INTO sources VALUES ('lake', NULL);
             INSERT INTO datasets SELECT {id}, 'lake', 'physical', {new} + {versions} - 1 FROM d",
            upto("d", datasets),
            upto("v", versions),
            upto("k", keys),
        ));
        let is_orphan = format!("v.n + 1 <= {versions} * {orphans} + (d.n * 617 % 1000) / 1000.0");
        for table in TABLES {
            // Version by version, as writers would have added them.
            sql.run(&format!(
                "INSERT INTO {table} SELECT {id}, CASE WHEN {is_orphan} THEN {old} + v.n * 1000 ELSE {new} + v.n END,
                 '{PART_NAME}' || (10000000 + k.n), {payload} FROM v CROSS JOIN d CROSS JOIN k {}",
                server.map_or("", |_| "ORDER BY v.n, d.n, k.n")
            ));
        }
        // This is what the triggers would have recorded when each orphan was replaced.
        sql.run(&format!(
            "INSERT INTO lakesweep_retired (dataset_id, version, retired_at) SELECT {id}, {old} + v.n * 1000, {old} + (v.n + 1) * 1000
             FROM d CROSS JOIN v WHERE {is_orphan}; COMMIT"
        ));
        let size = keys * (PART_NAME.len() as u64 + 8 + shape.payload);
        sql.run(&match server {
            Some(_) => "VACUUM (ANALYZE, FREEZE)".into(),
            None => format!(
                "UPDATE lakesweep_retired SET partition_chunks_size = {size}, multi_splits_size = {size}"
            ),
        });
        Self { lake, server, cutoff: now - 3 * HOUR }
    }

    /// Forgets that the orphans were ever current, and lets a sweep find them a day ago instead.
    pub fn date_by_an_earlier_sweep(&self) {
        self.lake.sql().run("DELETE FROM lakesweep_retired");
        self.lake.run(&["sweep"]).exits(0);
        self.lake.sql().run(&format!("UPDATE lakesweep_unused SET since = since - {}", 24 * HOUR));
    }

    /// A copy that is on disk and in the page cache.
    pub fn copy(&self) -> Lake {
        let Some(server) = self.server else {
            let lake = Lake::bare(Backend::Sqlite);
            fs::copy(&self.lake.database, &lake.database).unwrap();
            rustix::fs::sync();
            return lake;
        };
        let (admin, name) = (
            Sql::try_open(&server.url("postgres")).unwrap(),
            self.lake.database.rsplit('/').next(),
        );
        admin.run("DROP DATABASE IF EXISTS copy WITH (FORCE)");
        admin.run(&format!("CREATE DATABASE copy TEMPLATE {} STRATEGY FILE_COPY", name.unwrap()));
        admin.run("CHECKPOINT");
        Lake::on(&server.url("copy"))
    }
}

/// Every version that is left, with its number of rows, in short.
pub fn fingerprint(lake: &Lake) -> Vec<String> {
    let of = |table| {
        format!(
            "SELECT dataset_id, count(*), min(version), sum(version % 1000003) FROM {table} GROUP BY 1 ORDER BY 1"
        )
    };
    TABLES.iter().flat_map(|table| lake.sql().rows(&of(table))).collect()
}
