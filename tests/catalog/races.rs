//! Writers that act between the sweep's look and its delete.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use lakesweep::report::{Outcome, Status};

use crate::fixture::{NOW, TABLES, TestCatalog, ago, listing, total};
use crate::support::{Backend, HOUR, Sql, on_both};

on_both!(
    keeps_a_version_that_became_current_after_the_survey,
    keeps_a_version_that_was_current_for_a_moment,
    keeps_a_version_added_inside_a_range_of_garbage,
    keeps_rows_that_were_written_again_after_the_survey,
    counts_rows_that_somebody_else_removed_as_already_gone,
    a_fenced_sweep_commits_nothing_more,
    a_second_sweep_is_refused_while_one_runs,
    a_racing_writer_gets_a_whole_version_or_an_error,
);

fn keeps_a_version_that_became_current_after_the_survey(backend: Backend) {
    let fixture = TestCatalog::with_an_orphan(backend);
    let report = fixture.sweep_with(|_, sql| sql.run(&listing("d", ago(90))));
    assert_eq!(fixture.rows(), 20);
    assert_eq!((total(&report, Outcome::Deleted), total(&report, Outcome::Held)), (0, 10));
}

fn keeps_a_version_that_was_current_for_a_moment(backend: Backend) {
    let fixture = TestCatalog::with_an_orphan(backend);
    fixture.sweep_with(|_, sql| {
        sql.run(&format!("{}; {}", listing("d", ago(90)), listing("d", ago(50))))
    });
    assert_eq!(fixture.rows(), 20);
}

fn keeps_a_version_added_inside_a_range_of_garbage(backend: Backend) {
    // The larger range goes in pieces, and the version is added after the first.
    for (keys, added_before) in [(1, 0), (200, 1)] {
        let fixture = TestCatalog::new(backend);
        fixture.list("d", 9);
        fixture.store_replaced("d", &[2, 4], keys);
        let report = fixture.sweep_with(|before, sql| {
            if before == added_before {
                TABLES
                    .iter()
                    .for_each(|t| sql.run(&format!("INSERT INTO {t} VALUES ('d', 3, 'k', NULL)")));
            }
        });
        assert_eq!(report.passes[0].findings.last().unwrap().reason, "changed");
        assert_eq!(fixture.count("multi_splits WHERE version = 3"), 1);
        fixture.sweep();
        assert_eq!(fixture.count("partition_chunks WHERE version = 3"), 1);
        fixture.sweep_at(NOW + 3 * HOUR);
        assert_eq!(fixture.rows(), 0);
    }
}

fn keeps_rows_that_were_written_again_after_the_survey(backend: Backend) {
    let fixture = TestCatalog::new(backend);
    fixture.list("d", 9);
    fixture.store("d", &[3], 2);
    fixture.sweep();
    fixture.set_clock(NOW + 3 * HOUR);
    fixture.sweep_with(|_, sql| sql.run("UPDATE multi_splits SET payload = 'new'"));
    assert_eq!((fixture.sweep(), fixture.rows()), (0, 4));
    assert_eq!(fixture.sweep_at(NOW + 6 * HOUR), 4);
}

fn delete_three_orphans() -> String {
    format!("DELETE FROM partition_chunks WHERE version = {} AND split_key < 'k4'", ago(90))
}

#[test]
fn on_sqlite_a_version_that_shrinks_may_be_half_rewritten_and_gets_a_new_grace() {
    let fixture = TestCatalog::with_an_orphan(Backend::Sqlite);
    let report = fixture.sweep_with(|_, sql| sql.run(&delete_three_orphans()));
    assert_eq!((total(&report, Outcome::Deleted), fixture.sweep()), (0, 0));
    assert_eq!(fixture.sweep_at(NOW + 3 * HOUR), 7);
}

fn counts_rows_that_somebody_else_removed_as_already_gone(backend: Backend) {
    let fixture = TestCatalog::with_an_orphan(backend);
    // As in a record of 0.1.0, no size is known. With one, SQLite cannot tell this from a rewrite.
    fixture.write_before_replacement("SELECT 1");
    let report = fixture.sweep_with(|_, sql| sql.run(&delete_three_orphans()));
    assert_eq!((total(&report, Outcome::Deleted), total(&report, Outcome::AlreadyGone)), (7, 3));
    assert_eq!(fixture.json(&["runs"])["runs"][0]["rows_deleted"], 7);
}

fn a_fenced_sweep_commits_nothing_more(backend: Backend) {
    let fixture = TestCatalog::new(backend);
    fixture.list("d", ago(50));
    fixture.store_replaced("d", &[ago(90)], 3000);
    let mut left = 0;
    let report = fixture.sweep_with(|before, sql| {
        if before == 1 {
            left = sql.number("SELECT count(*) FROM partition_chunks") + 3000;
            sql.run("UPDATE lakesweep_state SET epoch = epoch + 1, last_run = last_run + 1");
        }
    });
    assert_eq!((report.status, fixture.rows()), (Status::Interrupted, left));
    assert_eq!(total(&report, Outcome::Deleted) as i64, 6000 - left);
}

fn a_second_sweep_is_refused_while_one_runs(backend: Backend) {
    let fixture = TestCatalog::with_an_orphan(backend);
    let lake = &fixture.lake;
    let report =
        fixture.sweep_with(|_, _| drop(lake.run(&["sweep"]).exits(3).says("is under way")));
    assert_eq!(total(&report, Outcome::Deleted), 10);
}

/// The writer rolls datasets back to versions that the sweep is about to delete.
fn a_racing_writer_gets_a_whole_version_or_an_error(backend: Backend) {
    const DATASETS: usize = 120;
    let fixture = TestCatalog::new(backend);
    for n in 0..DATASETS {
        fixture.list(&format!("d{n:03}"), ago(50));
        fixture.store(&format!("d{n:03}"), &[ago(50)], 1);
        fixture.store_replaced(&format!("d{n:03}"), &[ago(90)], 150);
    }
    let (started, database) = (AtomicBool::new(false), &fixture.database);
    let accepted: Vec<bool> = thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let sql = Sql::try_open(database).unwrap();
            crate::support::eventually("the sweep is deleting", || started.load(Ordering::Relaxed));
            let roll_back = |n| match sql.try_run(&listing(&format!("d{n:03}"), ago(90))) {
                Err(error) if !error.contains("has been swept") => panic!("{error}"),
                result => result.is_ok(),
            };
            (0..DATASETS).map(roll_back).collect()
        });
        let report = fixture.sweep_with(|before, _| started.store(before > 0, Ordering::Relaxed));
        assert_eq!(report.status, Status::Done);
        writer.join().unwrap()
    });
    for (n, accepted) in accepted.into_iter().enumerate() {
        let rows = TABLES.map(|t| {
            fixture.sql.number(&format!(
                "SELECT count(*) FROM {t} WHERE dataset_id = 'd{n:03}' AND version = {}",
                ago(90)
            ))
        });
        assert_eq!(rows, [if accepted { 150 } else { 0 }; 2], "dataset {n}");
    }
}
