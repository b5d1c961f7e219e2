//! A version goes only when it has been unused, and unchanged, for the grace.

use crate::fixture::{NOW, TABLES, TestCatalog, ago, numbers};
use crate::support::{Backend, HOUR, on_both};

on_both!(
    keeps_a_version_replaced_within_grace,
    an_import_of_old_versions_survives_a_sweep,
    counts_from_the_drop_if_that_is_later,
    a_write_begun_after_a_drop_has_its_own_grace,
    a_rollback_starts_the_grace_again,
    a_dataset_that_turns_virtual_gets_the_grace,
    a_dropped_dataset_keeps_its_sources_grace,
    a_plan_does_not_start_the_grace,
    a_version_written_again_after_its_sweep_waits_again,
    rewriting_unused_rows_starts_the_grace_again,
    rewriting_a_replaced_version_that_no_sweep_has_seen_starts_its_grace_again,
    a_replaced_version_that_is_rewritten_during_the_sweep_stays,
    a_whole_version_of_a_partly_deleted_group_that_is_rewritten_stays,
    many_small_unused_versions_take_few_records,
    expire_after_counts_from_the_replacement_in_any_other_unit,
    a_pinned_version_stays_and_does_not_delay_its_neighbours,
    no_grace_needs_force,
);

fn keeps_a_version_replaced_within_grace(backend: Backend) {
    let fixture = TestCatalog::with_an_orphan(backend);
    fixture.store("d", &[NOW], 5);
    fixture.list("d", NOW);
    fixture
        .run(&["sweep"])
        .exits(0)
        .says("kept 10 rows: in grace")
        .says("replaced 2027-01-15T08:00:00Z");
    assert_eq!(fixture.sweep_at(NOW + 3 * HOUR - 1), 0);
    assert_eq!(fixture.sweep_at(NOW + 3 * HOUR), 10);
    assert_eq!(fixture.versions("d"), [NOW]);
    assert_eq!((fixture.count("lakesweep_retired"), fixture.count("lakesweep_unused")), (0, 0));
}

#[test]
fn keeps_a_version_replaced_by_any_conflict_clause() {
    for replace in [
        "INSERT OR REPLACE INTO datasets VALUES ('d', 's', 'physical', NOW)",
        "UPDATE OR IGNORE datasets SET current_version = NOW",
        "INSERT INTO datasets VALUES ('new', 's', 'physical', NOW); UPDATE OR REPLACE datasets SET id = 'd' WHERE id = 'new'",
        "DELETE FROM datasets; INSERT OR IGNORE INTO datasets VALUES ('d', 's', 'physical', NOW)",
    ] {
        let fixture = TestCatalog::with_an_orphan(Backend::Sqlite);
        fixture.sql.run(&replace.replace("NOW", &NOW.to_string()));
        fixture.sweep();
        assert!(fixture.versions("d").contains(&ago(50)), "{replace}");
        fixture.sweep_at(NOW + 3 * HOUR);
        assert_eq!(fixture.rows(), 0, "{replace}");
    }
}

fn an_import_of_old_versions_survives_a_sweep(backend: Backend) {
    let fixture = TestCatalog::with_an_orphan(backend);
    fixture.store("imported", &[ago(500), ago(400)], 3);
    fixture.store("abandoned", &[ago(500)], 3);
    assert_eq!(fixture.sweep(), 10);
    fixture
        .sql
        .run(&format!("INSERT INTO datasets VALUES ('imported', NULL, 'home', {})", ago(400)));
    assert_eq!(fixture.sweep_at(NOW + 3 * HOUR - 1), 0);
    assert_eq!(fixture.sweep_at(NOW + 3 * HOUR), 6);
    assert_eq!(fixture.versions("imported"), [ago(500), ago(400)]);
    assert_eq!(fixture.count("lakesweep_unused"), 0);
}

fn counts_from_the_drop_if_that_is_later(backend: Backend) {
    let fixture = TestCatalog::with_an_orphan(backend);
    fixture.list("other", NOW);
    fixture.set_clock(NOW + HOUR);
    fixture.sql.run("DELETE FROM datasets WHERE id = 'd'");
    assert_eq!(fixture.sweep_at(NOW + 4 * HOUR - 1), 0);
    fixture.set_clock(NOW + 4 * HOUR);
    fixture.run(&["sweep"]).exits(0).says("deleted 20 rows: dropped");
}

fn a_write_begun_after_a_drop_has_its_own_grace(backend: Backend) {
    let fixture = TestCatalog::new(backend);
    fixture.list("other", NOW);
    fixture.list("d", 7);
    fixture.store("d", &[7], 1);
    fixture.sql.run("DELETE FROM datasets WHERE id = 'd'");
    fixture.store("d", &[1, 8], 1);
    fixture.sweep_at(NOW + 10 * HOUR);
    assert_eq!(fixture.versions("d"), [1, 8]);
}

fn a_rollback_starts_the_grace_again(backend: Backend) {
    let fixture = TestCatalog::with_an_orphan(backend);
    for (hours, current) in [(0, NOW), (2, ago(50)), (4, NOW)] {
        fixture.set_clock(NOW + hours * HOUR);
        fixture.list("d", current);
    }
    fixture.sweep_at(NOW + 6 * HOUR);
    assert_eq!(fixture.versions("d"), [ago(50)]);
}

fn a_dataset_that_turns_virtual_gets_the_grace(backend: Backend) {
    let fixture = TestCatalog::with_an_orphan(backend);
    fixture.sql.run("UPDATE datasets SET kind = 'virtual'");
    fixture.set_clock(NOW + 3 * HOUR - 1);
    assert_eq!(fixture.run(&["--json", "plan"]).exits(0).count("deleted"), 0);
    assert_eq!(fixture.sweep_at(NOW + 3 * HOUR), 20);
}

fn a_dropped_dataset_keeps_its_sources_grace(backend: Backend) {
    let fixture = TestCatalog::with_an_orphan(backend);
    fixture.configure("[[retention.override]]\nsource = 's'\ngrace = '2 days'");
    fixture.list("other", NOW);
    fixture.sql.run("DELETE FROM datasets WHERE id = 'd'");
    assert_eq!(fixture.sweep_at(NOW + 47 * HOUR), 0);
    assert_eq!(fixture.sweep_at(NOW + 48 * HOUR), 20);
}

fn a_plan_does_not_start_the_grace(backend: Backend) {
    let fixture = TestCatalog::new(backend);
    fixture.list("d", 9);
    fixture.store("d", &[3], 1);
    fixture.run(&["plan"]).exits(0).says("first found unused");
    assert_eq!(fixture.sweep_at(NOW + 9 * HOUR), 0);
}

fn a_version_written_again_after_its_sweep_waits_again(backend: Backend) {
    let fixture = TestCatalog::with_an_orphan(backend);
    assert_eq!(fixture.sweep(), 10);
    fixture.store("d", &[ago(90)], 1);
    assert_eq!(fixture.sweep(), 0);
    assert_eq!(fixture.sweep_at(NOW + 3 * HOUR), 2);
}

fn rewriting_unused_rows_starts_the_grace_again(backend: Backend) {
    let fixture = TestCatalog::new(backend);
    for id in ["upload", "replaced"] {
        fixture.store(id, &[ago(90)], 5);
    }
    fixture.list("replaced", ago(90));
    fixture.list("replaced", NOW);
    assert_eq!(fixture.sweep(), 0);

    // The same keys come back, with other contents.
    for table in TABLES {
        fixture.sql.run(&format!(
            "CREATE TABLE earlier AS SELECT * FROM {table}; DELETE FROM {table};
             INSERT INTO {table} SELECT dataset_id, version, split_key, 'new' FROM earlier; DROP TABLE earlier"
        ));
    }
    fixture.set_clock(NOW + 24 * HOUR);
    fixture.run(&["sweep"]).exits(0).says("kept 20 rows: in grace").says("found changed");
    assert_eq!(fixture.sweep_at(NOW + 27 * HOUR - 1), 0);
    assert_eq!(fixture.sweep_at(NOW + 27 * HOUR), 20);
}

/// Ways to write to the orphan of [`TestCatalog::with_an_orphan`] again, each of which leaves it 10 rows.
fn rewrites() -> [String; 2] {
    let version = ago(90);
    [
        format!(
            "UPDATE multi_splits SET payload = 'new' WHERE version = {version} AND split_key = 'k1'"
        ),
        format!(
            "DELETE FROM partition_chunks WHERE version = {version} AND split_key = 'k1';
             INSERT INTO partition_chunks VALUES ('d', {version}, 'k1', 'new')"
        ),
    ]
}

fn rewriting_a_replaced_version_that_no_sweep_has_seen_starts_its_grace_again(backend: Backend) {
    for rewrite in rewrites() {
        let fixture = TestCatalog::with_an_orphan(backend);
        fixture.store_replaced("d", &[ago(80)], 1);
        fixture.sql.run(&rewrite);
        assert_eq!(fixture.run(&["--json", "plan"]).exits(0).count("deleted"), 2, "{rewrite}");
        assert_eq!(fixture.sweep(), 2, "{rewrite}");
        assert_eq!(fixture.sweep_at(NOW + 3 * HOUR - 1), 0, "{rewrite}");
        assert_eq!(fixture.sweep_at(NOW + 3 * HOUR), 10, "{rewrite}");
    }
}

fn a_replaced_version_that_is_rewritten_during_the_sweep_stays(backend: Backend) {
    for rewrite in rewrites() {
        let fixture = TestCatalog::with_an_orphan(backend);
        fixture.sweep_with(|_, sql| sql.run(&rewrite));
        assert_eq!(fixture.versions("d"), [ago(90), ago(50)], "{rewrite}");
        assert_eq!(fixture.sweep(), 0, "{rewrite}");
        assert_eq!(fixture.sweep_at(NOW + 3 * HOUR), 10, "{rewrite}");
    }
}

fn a_whole_version_of_a_partly_deleted_group_that_is_rewritten_stays(backend: Backend) {
    let fixture = TestCatalog::new(backend);
    fixture.list("d", ago(50));
    fixture.store("d", &[ago(90), ago(80), ago(50)], 200);
    assert_eq!(fixture.sweep(), 0);
    fixture.set_clock(NOW + 3 * HOUR);
    let rewrite = format!("UPDATE multi_splits SET payload = 'new' WHERE version = {}", ago(80));
    fixture.sweep_with(|transaction, sql| {
        if transaction == 1 {
            sql.run(&rewrite);
        }
    });
    assert_eq!(fixture.sweep(), 0);
    assert_eq!(fixture.count("multi_splits WHERE payload IS NOT NULL"), 200);
    fixture.sweep_at(NOW + 6 * HOUR);
    assert_eq!((fixture.versions("d"), fixture.rows()), (vec![ago(50)], 400));
}

fn many_small_unused_versions_take_few_records(backend: Backend) {
    let fixture = TestCatalog::new(backend);
    fixture.list("d", NOW);
    let (first, versions) = (ago(90), numbers(5000));
    fixture.sql.run(&format!(
        "INSERT INTO partition_chunks SELECT 'd', {first} + 7 * i, 'k', NULL FROM {versions}"
    ));
    assert_eq!(fixture.sweep(), 0);
    assert_eq!(fixture.count("lakesweep_unused"), 5);
    assert_eq!(fixture.sweep_at(NOW + 3 * HOUR), 5000);
    assert_eq!(fixture.count("lakesweep_unused"), 0);
}

fn expire_after_counts_from_the_replacement_in_any_other_unit(backend: Backend) {
    let fixture = TestCatalog::new(backend);
    fixture.configure("[retention]\nexpire_after = '90 days'");
    type InUnit = fn(i64) -> i64;
    let units: [(&str, InUnit); 4] = [
        ("counter", |time| (time - ago(9000)) / HOUR),
        ("seconds", |time| time / 1000),
        ("microseconds", |time| time * 1000),
        ("nanoseconds", |time| time * 1_000_000),
    ];
    let written = [200, 100, 50, 1].map(|days| ago(24 * days));
    for time in written {
        fixture.set_clock(time);
        for (id, in_unit) in units {
            fixture.store(id, &[in_unit(time)], 1);
            fixture.list(id, in_unit(time));
        }
    }
    fixture.set_clock(NOW);
    fixture
        .run(&["sweep"])
        .exits(0)
        .says("deleted 8 rows: expired")
        .says("kept 16 rows: not expired");
    for (id, in_unit) in units {
        assert_eq!(fixture.versions(id), written.map(in_unit)[1..], "{id}");
    }
    assert_eq!(fixture.sweep_at(NOW + 40 * 24 * HOUR), 8);
}

fn a_pinned_version_stays_and_does_not_delay_its_neighbours(backend: Backend) {
    let fixture = TestCatalog::new(backend);
    fixture.list("d", ago(50));
    fixture.store("d", &[ago(91), ago(90), ago(89)], 1);
    assert_eq!(fixture.sweep(), 0);
    fixture.set_clock(NOW + 3 * HOUR);
    fixture.pin("d", ago(90));
    fixture.run(&["sweep", "--force"]).exits(0).says("kept 2 rows: leased");
    assert_eq!(fixture.versions("d"), [ago(90)]);
}

fn no_grace_needs_force(backend: Backend) {
    let fixture = TestCatalog::with_an_orphan(backend);
    fixture.configure("[[retention.override]]\ndatasets = 'd'\ngrace = '0s'");
    fixture.list("d", NOW);
    fixture.run(&["sweep"]).exits(2).says("--force");
    fixture.run(&["check"]).exits(1).says("--force");
    assert_eq!(fixture.rows(), 20);
    fixture.run(&["sweep", "--force"]).exits(0);
    assert_eq!(fixture.rows(), 0);
}
