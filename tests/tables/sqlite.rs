//! What is particular to SQLite.

use crate::app::{App, NOW, OLD, assert_totals, numbers, thirty_days};
use crate::keep::{KEEP, SCHEMA, blobs};
use crate::support::{Backend, HOUR};

#[test]
fn finds_rows_by_any_primary_key_and_under_a_hidden_rowid() {
    let schema = format!(
        "CREATE TABLE runs (a, b TEXT COLLATE NOCASE, at INTEGER, PRIMARY KEY (a, b)) WITHOUT ROWID;
         CREATE TABLE logs (_rowid_, a, b, FOREIGN KEY (a, b) REFERENCES runs);
         INSERT INTO runs VALUES (1, 'x', {OLD}), (0.1, '\"', {OLD}), (x'00ff', CAST(x'ff' AS TEXT), {OLD}), ('t1', '', {OLD}), ('1', 'x', {NOW});
         INSERT INTO logs SELECT 7, a, b FROM runs; INSERT INTO logs VALUES (7, 1, 'X')"
    );
    let app = App::new(Backend::Sqlite, &schema, &thirty_days("runs", "with = '*'"));
    assert_totals(
        &app.sweep_as_planned(),
        &[("runs deleted expired", 4), ("logs deleted family", 5)],
    );
    assert_eq!(app.list("typeof(a) FROM logs"), "text");
}

#[test]
fn works_beside_an_application_that_runs_without_foreign_keys() {
    // The application has left a dangling key, and its trigger deletes a row that others point at.
    let schema = format!(
        "CREATE TABLE runs (id INTEGER PRIMARY KEY, at INTEGER); CREATE TABLE steps (run REFERENCES runs, job REFERENCES jobs);
         CREATE TABLE jobs (id INTEGER PRIMARY KEY); CREATE TABLE invoices (job REFERENCES jobs ON DELETE CASCADE);
         CREATE TRIGGER tidy AFTER DELETE ON runs BEGIN DELETE FROM jobs WHERE id = OLD.id; END;
         INSERT INTO runs VALUES (1, {OLD}), (2, {NOW}); INSERT INTO steps VALUES (1, 404), (404, 404);
         INSERT INTO jobs VALUES (1); INSERT INTO invoices VALUES (1)"
    );
    let app = App::new(
        Backend::Sqlite,
        &schema,
        &thirty_days("runs", "with = 'steps'\n[quarantine]\nderived_tables = 'jobs'"),
    );
    assert_eq!((app.sweep(), app.count("invoices")), (2, 1));
    app.run(&["undo", "last"]).exits(0);
    assert_eq!(app.count("steps"), 2);
}

#[test]
fn a_rule_can_use_math_functions() {
    let schema = format!(
        "CREATE TABLE runs (size, at INTEGER); INSERT INTO runs VALUES (4, {OLD}), (100, {OLD})"
    );
    assert_eq!(
        App::new(Backend::Sqlite, &schema, &thirty_days("runs", "where = 'sqrt(size) > 5'"))
            .sweep(),
        1
    );
}

/// Without a write-ahead log, a survey reads the table in pages.
#[test]
fn a_survey_in_pages_finds_what_one_query_does() {
    let schema = format!(
        "CREATE TABLE owners (id INTEGER PRIMARY KEY, head INTEGER); INSERT INTO owners SELECT i, 5 FROM {};
         CREATE TABLE blobs (owner_id INTEGER, revision INTEGER, at INTEGER); CREATE INDEX a ON blobs (owner_id, revision);
         INSERT INTO blobs SELECT i / 5 + 1, i % 5 + 1, {NOW} - (i % 5) * 10 * 24 * {HOUR} FROM {}",
        numbers(9000),
        numbers(44_999)
    );
    let newest = "[[catalog.tables]]\nname = 'blobs'\ntime = 'at'\ntime_unit = 'ms'\nkeep_last = 3\nper = 'owner_id'";
    let app = App::new(Backend::Sqlite, &schema, newest);
    for mode in ["DELETE", "WAL"] {
        app.sql.rows(&format!("PRAGMA journal_mode = {mode}"));
        for (config, outcome, rows) in [
            (newest.into(), "deleted", 17_999),
            (thirty_days("blobs", ""), "deleted", 9000),
            (blobs(KEEP), "held", 17_999),
        ] {
            app.configure(&config);
            assert_eq!(
                app.run(&["--json", "plan"]).exits(0).count(outcome),
                rows,
                "{mode} {config}"
            );
        }
    }
}

#[test]
fn an_integer_matches_its_numeral_in_columns_without_types() {
    for index in ["", "CREATE INDEX a ON owners (id);"] {
        let schema = format!(
            "CREATE TABLE owners (id, head); CREATE TABLE blobs (owner_id, revision); {index}
             INSERT INTO owners VALUES (1, 5), ('2', 5), (3, 5); INSERT INTO blobs VALUES ('1', 5), (2, 5), (3, 5), (4, 5), ('5', 5), (6, 'x')"
        );
        let app = App::new(Backend::Sqlite, &schema, &blobs(KEEP));
        app.sweep();
        app.set_clock(NOW + 3 * HOUR);
        app.sweep_interrupted_by(0, "INSERT INTO owners VALUES (5, 5)");
        assert_eq!(app.list("CAST(owner_id AS TEXT) FROM blobs"), "1 2 3 5 6");
    }
}

#[test]
fn validate_finds_an_index_that_has_lost_rows() {
    let schema = format!(
        "{SCHEMA} CREATE INDEX by_owner ON blobs (owner_id, revision) WHERE owner_id <> 2;
         PRAGMA writable_schema = ON;
         UPDATE sqlite_schema SET sql = 'CREATE INDEX by_owner ON blobs (owner_id, revision)' WHERE name = 'by_owner'"
    );
    let app = App::new(Backend::Sqlite, &schema, &blobs(KEEP));
    app.run(&["sweep", "--validate"]).exits(1).says("REINDEX");
}
