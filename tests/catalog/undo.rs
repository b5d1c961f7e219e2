//! Deleted versions stay in the archive, and `undo` brings them back.

use serde_json::{Value, json};

use crate::fixture::{NOW, TABLES, TestCatalog, ago, listing, numbers};
use crate::support::{Backend, HOUR, Sql, on_both};

on_both!(
    undo_brings_back_the_rows_and_lifts_their_bar,
    undo_never_overwrites_and_restores_the_other_versions,
    a_bar_stays_until_every_piece_of_a_version_is_back,
    a_bar_stays_if_an_earlier_piece_is_gone_for_good,
    a_bar_stays_if_a_later_piece_is_gone_for_good,
    a_partly_deleted_version_gets_a_new_grace_from_its_undo,
    undo_says_why_rows_no_longer_fit_and_loses_nothing,
    the_archive_is_purged_after_quarantine_keep,
    with_rows_off_nothing_is_archived,
    a_sweep_reports_archived_versions_that_are_wanted_again,
    the_archive_can_be_listed_and_exported,
    a_cascade_that_undo_could_not_reverse_is_refused,
    large_rows_go_a_few_at_a_time,
);

const WEEK: i64 = 7 * 24 * HOUR;

fn assert_barred(fixture: &TestCatalog, version: i64) {
    assert!(fixture.sql.try_run(&listing("d", version)).unwrap_err().contains("has been swept"));
}

fn undo_brings_back_the_rows_and_lifts_their_bar(backend: Backend) {
    let fixture = TestCatalog::with_an_orphan(backend);
    fixture.write_before_replacement(
        "UPDATE partition_chunks SET payload = 'bytes' WHERE split_key = 'k2'",
    );
    let before = fixture.contents();
    fixture.run(&["sweep"]).exits(0).says("rows in the archive: 10").says("`lakesweep undo 1 ");
    assert_barred(&fixture, ago(90));

    fixture.run(&["undo", "1"]).exits(0).says("put back 10 rows");
    assert_eq!(fixture.contents(), before);
    assert_eq!(fixture.archive_table_rows(), 0);
    fixture.run(&["undo", "1"]).exits(1).says("put back already");
    // The rows get a new grace, in which their owner can put right what made them garbage.
    assert_eq!(fixture.sweep(), 0);
    fixture.list("d", ago(90));
}

fn undo_never_overwrites_and_restores_the_other_versions(backend: Backend) {
    let fixture = TestCatalog::with_an_orphan(backend);
    fixture.store_replaced("d", &[ago(91), ago(89)], 5);
    let before = fixture.contents();
    assert_eq!(fixture.sweep(), 30);
    fixture.sql.run(&format!("INSERT INTO multi_splits VALUES ('d', {}, 'k3', 'newer')", ago(90)));

    let ran = fixture.run(&["--json", "undo", "last"]).exits(3).says("stay in the archive");
    assert_eq!((ran.count("restored"), ran.count("held")), (20, 10));
    assert_eq!((fixture.count("multi_splits WHERE payload IS NOT NULL"), fixture.rows()), (1, 31));
    assert_barred(&fixture, ago(90));
    fixture.list("d", ago(91));

    fixture.sql.run("DELETE FROM multi_splits WHERE payload IS NOT NULL");
    fixture.run(&["undo", "1"]).exits(0).says("put back 10 rows");
    assert_eq!(fixture.contents(), before);
    fixture.list("d", ago(90));
}

/// Run 1 deletes a part of a large version and is fenced, and run 3 deletes the rest.
fn swept_by_two_runs(backend: Backend, [first_config, second_config]: [&str; 2]) -> TestCatalog {
    let fixture = TestCatalog::new(backend);
    fixture.list("d", ago(50));
    fixture.store_replaced("d", &[ago(90)], 1500);
    fixture.configure(first_config);
    fixture.sweep_with(|before, sql| {
        if before == 2 {
            sql.run("UPDATE lakesweep_state SET last_run = last_run + 1");
        }
    });
    fixture.configure(second_config);
    assert!((1..3000).contains(&fixture.sweep()));
    fixture.configure("");
    assert_eq!(fixture.rows(), 0);
    fixture
}

fn a_bar_stays_until_every_piece_of_a_version_is_back(backend: Backend) {
    for [first, second] in [["1", "3"], ["3", "1"]] {
        let fixture = swept_by_two_runs(backend, ["", ""]);
        fixture.run(&["undo", first]).exits(0);
        assert_barred(&fixture, ago(90));
        fixture.run(&["undo", second]).exits(0);
        assert_eq!(fixture.rows(), 3000);
        fixture.list("d", ago(90));
    }
}

fn a_bar_stays_if_an_earlier_piece_is_gone_for_good(backend: Backend) {
    let fixture = swept_by_two_runs(backend, ["[quarantine]\nrows = false", ""]);
    fixture.run(&["undo", "3"]).exits(0);
    assert!((1..3000).contains(&fixture.rows()));
    assert_barred(&fixture, ago(90));
}

fn a_bar_stays_if_a_later_piece_is_gone_for_good(backend: Backend) {
    for second_config in ["", "[quarantine]\nrows = false"] {
        let fixture = swept_by_two_runs(backend, ["[quarantine]\nkeep = '90d'", second_config]);
        fixture.sweep_at(NOW + WEEK);
        fixture.run(&["undo", "1"]).exits(0);
        assert!((1..3000).contains(&fixture.rows()));
        assert_barred(&fixture, ago(90));
    }
}

fn a_partly_deleted_version_gets_a_new_grace_from_its_undo(backend: Backend) {
    let fixture = TestCatalog::new(backend);
    fixture.list("d", ago(50));
    fixture.store("d", &[ago(90), ago(50)], 200);
    assert_eq!(fixture.sweep(), 0);
    fixture.set_clock(NOW + 3 * HOUR);
    let lake = &fixture.lake;
    fixture.sweep_with(|transaction, _| {
        if transaction == 1 {
            lake.run(&["undo", "2"]).exits(0);
        }
    });
    assert_eq!((fixture.sweep(), fixture.rows()), (0, 800));
    assert_eq!(fixture.sweep_at(NOW + 6 * HOUR), 400);
}

fn undo_says_why_rows_no_longer_fit_and_loses_nothing(backend: Backend) {
    let fixture = TestCatalog::with_an_orphan(backend);
    fixture.write_before_replacement(
        "ALTER TABLE multi_splits ADD note TEXT; UPDATE multi_splits SET note = '007'",
    );
    assert_eq!(fixture.sweep(), 10);
    for (change, problem) in [
        ("ALTER TABLE multi_splits DROP note", "multi_splits no longer has the column \"note\""),
        ("ALTER TABLE multi_splits ADD note INTEGER", "which would alter its values"),
    ] {
        fixture.sql.run(change);
        fixture.run(&["undo", "1"]).exits(3).says(problem).says("kept 10 rows: does not fit");
        assert_eq!(fixture.rows(), 10);
    }
    fixture.sql.run(
        "ALTER TABLE multi_splits DROP note; ALTER TABLE multi_splits ADD extra TEXT DEFAULT 'x';
         ALTER TABLE multi_splits ADD note VARCHAR(9)",
    );
    fixture.run(&["undo", "1"]).exits(0);
    assert_eq!(fixture.count("multi_splits WHERE note = '007' AND extra = 'x'"), 5);
}

fn the_archive_is_purged_after_quarantine_keep(backend: Backend) {
    for (config, keep) in [("", WEEK), ("[quarantine]\nkeep = '14d'", 2 * WEEK)] {
        let fixture = TestCatalog::with_an_orphan(backend);
        fixture.configure(config);
        assert_eq!(fixture.sweep(), 10);
        // A config that states no `keep` does not cut short the one that was in force.
        fixture.configure("");
        fixture.set_clock(NOW + keep - 1);
        fixture.run(&["sweep"]).exits(0).says("rows in the archive: 10");
        fixture.set_clock(NOW + keep);
        fixture.run(&["plan"]).exits(0).says("would purge 10 rows");
        fixture.run(&["sweep"]).exits(0).says("purged 10 rows");
        assert_eq!(fixture.archive_table_rows(), 0);
        fixture.run(&["undo", "1"]).exits(1).says("purged after");
        assert_barred(&fixture, ago(90));
    }
}

fn with_rows_off_nothing_is_archived(backend: Backend) {
    let fixture = TestCatalog::with_an_orphan(backend);
    fixture.configure("[quarantine]\nrows = false");
    let ran = fixture.run(&["sweep"]).exits(0).says("deleted 10 rows");
    assert!(!ran.stdout.contains("undo"), "{}", ran.stdout);
    assert_eq!((fixture.rows(), fixture.archive_table_rows()), (10, 0));
    fixture.run(&["undo", "1"]).exits(1).says("quarantine.rows = false");
}

fn a_sweep_reports_archived_versions_that_are_wanted_again(backend: Backend) {
    let fixture = TestCatalog::with_an_orphan(backend);
    assert_eq!(fixture.sweep(), 10);
    fixture.configure("[retention]\nexpire_after = '90 days'");
    fixture.run(&["sweep"]).exits(3).says("`lakesweep undo 1 --only catalog`");
    assert_eq!(fixture.rows(), 10);
    fixture.run(&["undo", "1", "--only", "catalog"]).exits(0);
    assert_eq!((fixture.sweep_at(NOW + WEEK), fixture.rows()), (0, 20));
}

fn the_archive_can_be_listed_and_exported(backend: Backend) {
    let fixture = TestCatalog::with_an_orphan(backend);
    fixture.run(&["archive"]).exits(0).says("holds no rows");
    let bytes = if backend == Backend::Sqlite { "x'00ff'" } else { r"'\x00ff'" };
    fixture.write_before_replacement(&format!("UPDATE partition_chunks SET payload = {bytes}"));
    fixture.sweep();

    fixture.run(&["archive"]).exits(0).says("2027-01-22T08:00:00Z");
    let listed = fixture.json(&["archive", "last"])["archive"][0].take();
    assert_eq!(
        (&listed["run"], &listed["target"], &listed["rows"]),
        (&json!(1), &json!("catalog"), &json!(10))
    );
    fixture.run(&["archive", "2"]).exits(1).says("no rows of that run");
    fixture.run(&["archive", "--only", "other"]).exits(2);

    let exported = fixture.run(&["archive", "1", "--export"]).exits(0).stdout;
    let lines: Vec<Value> =
        exported.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let row = json!({ "dataset_id": "d", "version": ago(90), "split_key": "k1", "payload": { "hex": "00ff" } });
    assert_eq!(lines[0], json!({ "run": 1, "table": "partition_chunks", "row": row }));
    assert_eq!(lines.len(), 10);
}

fn a_cascade_that_undo_could_not_reverse_is_refused(backend: Backend) {
    let fixture = TestCatalog::with_an_orphan(backend);
    fixture.sql.run(
        "CREATE TABLE notes (d TEXT, v BIGINT, k TEXT, FOREIGN KEY (d, v, k) REFERENCES multi_splits ON DELETE CASCADE)",
    );
    fixture.run(&["check"]).exits(1).says("notes");
    fixture.run(&["sweep"]).exits(3).says("notes");
    fixture.configure("[quarantine]\nrows = false");
    assert_eq!(fixture.sweep(), 10);
}

fn large_rows_go_a_few_at_a_time(backend: Backend) {
    let fixture = TestCatalog::with_an_orphan(backend);
    let megabyte = match backend {
        Backend::Sqlite => "zeroblob(1048576)",
        _ => "convert_to(repeat('x', 1048576), 'UTF8')",
    };
    let (version, keys) = (ago(90), numbers(30));
    fixture.write_before_replacement(&format!(
        "INSERT INTO multi_splits SELECT 'd', {version}, 'large' || i, {megabyte} FROM {keys}"
    ));
    assert_eq!(fixture.sweep(), 40);
    assert!(fixture.count("lakesweep_archive") >= 4, "no transaction holds more than 8 MiB");
    assert!(
        fixture.sql.number("SELECT sum(bytes) FROM lakesweep_archive") < 3 << 20,
        "it is compressed"
    );
    fixture.run(&["undo", "1"]).exits(0);
    assert_eq!(fixture.sql.number("SELECT sum(length(payload)) FROM multi_splits"), 30 << 20);
}

#[test]
fn a_damaged_archive_is_reported_and_restores_nothing() {
    for damage in [
        "UPDATE lakesweep_archive_parts SET data = CAST(substr(data, 1, 30) || 'x' || substr(data, 32) AS BLOB)",
        "DELETE FROM lakesweep_archive_parts WHERE table_name = 'multi_splits'",
    ] {
        let fixture = TestCatalog::with_an_orphan(Backend::Sqlite);
        fixture.sweep();
        fixture.sql.run(damage);
        fixture.run(&["undo", "1"]).exits(3).says("lakesweep_archive_parts");
        assert_eq!(fixture.rows(), 10);
    }
}

#[test]
fn only_those_who_could_read_the_rows_can_read_the_archive() {
    let fixture = TestCatalog::with_an_orphan(Backend::Postgres);
    let login = |grants: &str| {
        let role = format!("role_{}", uuid::Uuid::new_v4().simple());
        fixture.sql.run(&format!("CREATE ROLE {role} LOGIN; {}", grants.replace("ROLE", &role)));
        fixture.database.replace("postgres@", &format!("{role}@"))
    };
    let sweeper =
        login("GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO ROLE");
    let reader = login(
        "GRANT SELECT ON ALL TABLES IN SCHEMA public TO ROLE; REVOKE ALL ON multi_splits FROM ROLE",
    );
    fixture.run(&["--catalog", &sweeper, "sweep"]).exits(0).says("deleted 10 rows");

    let visible = "SELECT table_name FROM lakesweep_archive_parts";
    assert_eq!(Sql::try_open(&reader).unwrap().rows(visible), [TABLES[0]]);
    fixture.run(&["--catalog", &reader, "archive", "--export"]).exits(1).says("may not read");
    fixture.run(&["--catalog", &sweeper, "undo", "1"]).exits(0).says("put back 10 rows");
}

#[test]
fn several_connections_delete_and_restore_each_row_once() {
    let fixture = TestCatalog::new(Backend::Postgres);
    fixture.stock(60, ago(50), 1);
    fixture.stock(60, ago(90), 400);
    let before = fixture.contents();
    let most_connections = std::sync::atomic::AtomicI64::new(0);
    fixture.sweep_with(|_, sql| {
        let workers = sql.number("SELECT count(*) FROM lakesweep_progress");
        most_connections.fetch_max(workers, std::sync::atomic::Ordering::Relaxed);
    });
    assert_eq!((most_connections.into_inner(), fixture.rows()), (3, 120));
    let run = fixture.json(&["runs", "1"]);
    let listed: u64 =
        run["actions"].as_array().unwrap().iter().map(|a| a["count"].as_u64().unwrap()).sum();
    assert_eq!((&run["run"]["rows_deleted"], listed), (&json!(48_000), 48_000));
    fixture.run(&["undo", "1"]).exits(0).says("put back 48,000 rows");
    assert!(fixture.contents() == before);
}
