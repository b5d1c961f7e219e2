//! `kill -9` at random instants.

use std::process::Stdio;
use std::time::Instant;

use crate::shelf::{Shelf, TABLES, ago, listing, numbers};
use crate::support::{Backend, on_both};

on_both!(a_killed_sweep_loses_nothing_and_the_next_one_finishes);

const DATASETS: i64 = 12;
const KEYS: i64 = 300;

/// Gives each dataset this version.
fn stock(shelf: &Shelf, version: i64) {
    let (datasets, keys) = (numbers(DATASETS).replace("AS n", "AS d"), numbers(KEYS));
    for table in TABLES {
        shelf.sql.run(&format!("INSERT INTO {table} SELECT 'd' || d.i, {version}, 'k' || n.i, NULL FROM {datasets}, {keys}"));
    }
}

/// `KILLS` sets how many sweeps are killed.
fn a_killed_sweep_loses_nothing_and_the_next_one_finishes(backend: Backend) {
    let wanted = std::env::var("KILLS").map_or(15, |kills| kills.parse().unwrap());
    let (shelf, mut random) = (Shelf::new(backend), fastrand::Rng::with_seed(9));
    let whole = 2 * DATASETS * KEYS;
    (1..=DATASETS).for_each(|n| shelf.list(&format!("d{n}"), ago(50)));
    stock(&shelf, ago(50));
    stock(&shelf, ago(9000));
    let start = Instant::now();
    shelf.sweep();
    let usual = start.elapsed();

    let (mut stocked, mut killed, mut midway) = (1, 0, 0);
    while killed < wanted || midway == 0 {
        if shelf.rows() < 2 * whole {
            stock(&shelf, ago(9000) + stocked);
            stocked += 1;
        }
        let before = shelf.rows();
        let mut sweep =
            shelf.command(&["sweep"]).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        std::thread::sleep(usual.mul_f64(random.f64()));
        sweep.kill().unwrap();
        killed += u32::from(sweep.wait().unwrap().code().is_none());
        // This waits for a commit that the killed process had already sent.
        shelf.sql.run("UPDATE lakesweep_state SET epoch = epoch");
        midway += u32::from((whole + 1..before).contains(&shelf.rows()));

        let history = shelf.sql.number("SELECT sum(rows_deleted) FROM lakesweep_runs");
        assert_eq!(
            history,
            whole * (stocked + 1) - shelf.rows(),
            "the history counts what happened"
        );
        let count = |table| {
            format!(
                "SELECT count(*) FROM {table} c WHERE (c.dataset_id, c.version) = (s.dataset_id, s.version)"
            )
        };
        let versions = shelf.sql.rows(&format!(
            "SELECT dataset_id, version, ({}), count(*) FROM multi_splits s GROUP BY 1, 2",
            count("partition_chunks")
        ));
        for row in versions.iter().filter(|row| !row.ends_with(&format!(" {KEYS} {KEYS}"))) {
            let [id, version, chunks, splits] = row.split(' ').collect::<Vec<_>>()[..] else {
                unreachable!()
            };
            assert!(
                chunks == "0" || splits == KEYS.to_string(),
                "splits went before chunks: {row}"
            );
            let rollback = shelf.sql.try_run(&listing(id, version.parse().unwrap()));
            assert!(rollback.unwrap_err().contains("has been swept"), "{row}");
        }
    }
    // PostgreSQL frees a dead client's run lock a moment after its death.
    crate::support::eventually("a sweep finishes", || shelf.run(&["sweep"]).code == 0);
    assert_eq!((shelf.versions("d1"), shelf.rows()), (vec![ago(50)], whole));
    println!("{killed} sweeps were killed, {midway} of them between two deletes");
}
