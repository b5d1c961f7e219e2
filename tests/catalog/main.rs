//! The catalog sweep, on SQLite and PostgreSQL.

#[path = "../support/mod.rs"]
mod support;

use support::{Backend, Lake, on_both};

on_both!(records_a_run);

fn records_a_run(backend: Backend) {
    let lake = Lake::new(backend);
    lake.set_clock(1_000_000_000_000);
    lake.sql().run("INSERT INTO datasets VALUES ('d', 's', 'physical', 1); UPDATE datasets SET current_version = 2");
    lake.run(&["sweep"]).exits(0);
    assert_eq!(lake.json(&["runs"])["runs"][0]["started_at"], "2001-09-09T01:46:40.000Z");
    assert_eq!(lake.sql().rows("SELECT * FROM lakesweep_retired"), ["d 1 1000000000000"]);
}
