//! The service keeps a schedule for each target.

use std::fs;

use serde_json::{Value, json};

use crate::rig::{Garbage, Replica, history};
use crate::support::{Backend, HOUR, Lake, MINUTE, Ran, eventually, on_both};

on_both!(
    a_shell_sweep_counts_only_for_the_targets_that_it_swept,
    a_sweep_under_another_config_does_not_count_for_a_target_of_the_same_name,
    only_the_target_that_failed_is_retried,
);

const NOW: i64 = 1_800_000_000_000;
/// The glob makes sure that a config's fingerprint is the same in every process.
const SETTINGS: &str = "[[retention.override]]\ndatasets = 'x*'\ngrace = '1h'\n\
                        [[flink]]\nname = 'orders'\noutput = 'out'\nstate = ['state']";

fn lake_with_pipeline(backend: Backend) -> Lake {
    let lake = Lake::new(backend);
    lake.configure(SETTINGS);
    lake.set_clock(NOW);
    fs::create_dir(lake.path("out")).unwrap();
    fs::create_dir(lake.path("state")).unwrap();
    lake
}

/// Waits for the history to be `expected`, and returns the targets of the newest run.
#[track_caller]
fn newest_targets(lake: &Lake, expected: &[&str]) -> Value {
    eventually("the runs have ended", || history(lake) == expected);
    lake.json(&["runs"])["runs"][0]["targets"].take()
}

fn a_shell_sweep_counts_only_for_the_targets_that_it_swept(backend: Backend) {
    let lake = lake_with_pipeline(backend);
    let garbage = Garbage::quick(&lake);
    lake.run(&["sweep", "--only", "orders"]).exits(0);
    lake.set_clock(NOW + HOUR);
    let replica = Replica::start(&lake, SETTINGS);
    assert_eq!(newest_targets(&lake, &["1 done", "2 done"]), json!(["leases", "catalog"]));
    assert_eq!(garbage.left(), 0);

    let due_in_hours = |target: &str| {
        let label = format!("target=\"{target}\"");
        let seconds = replica.metric("lakesweep_next_run_timestamp_seconds", &[&label]);
        (seconds as i64 * 1000 - NOW) / HOUR
    };
    eventually("each has its own time", || ["orders", "catalog"].map(due_in_hours) == [24, 25]);
    let deleted = ["target=\"catalog\"", "outcome=\"deleted\""];
    eventually("it has counted", || {
        ["lakesweep_items_total", "lakesweep_last_run_items"]
            .map(|name| replica.metric(name, &deleted))
            == [Garbage::ROWS as f64; 2]
    });
    assert!(replica.get("/").1.contains("orders</b><small>run 1, done"));
    lake.run(&["runs"]).says("leases, catalog").says("orders");
    lake.run(&["status", "--port", replica.port()]).says("orders").says("run 1, done");
}

fn a_sweep_under_another_config_does_not_count_for_a_target_of_the_same_name(backend: Backend) {
    let lake = lake_with_pipeline(backend);
    let garbage = Garbage::quick(&lake);
    lake.configure(&format!("{}{SETTINGS}", Garbage::SPARED));
    lake.run(&["sweep"]).exits(0);
    assert_eq!(garbage.left(), Garbage::ROWS);

    let _replica = Replica::start(&lake, SETTINGS);
    let targets = newest_targets(&lake, &["1 done", "2 done"]);
    assert_eq!((targets, garbage.left()), (json!(["leases", "catalog", "orders"]), 0));
}

fn only_the_target_that_failed_is_retried(backend: Backend) {
    let lake = lake_with_pipeline(backend);
    fs::remove_dir(lake.path("out")).unwrap();
    let replica = Replica::start(&lake, SETTINGS);
    let last_status = |labels: &[&str]| replica.metric("lakesweep_last_run_status", labels);
    eventually("it has failed", || last_status(&["orders", "status=\"failed\""]) == 1.0);
    assert_eq!(last_status(&["catalog", "status=\"done\""]), 1.0);

    fs::create_dir(lake.path("out")).unwrap();
    lake.set_clock(NOW + MINUTE);
    assert_eq!(newest_targets(&lake, &["1 failed", "2 done"]), json!(["orders"]));
}

#[test]
fn a_reload_sweeps_a_new_target_at_once_and_keeps_the_schedule_of_the_others() {
    let lake = lake_with_pipeline(Backend::Sqlite);
    let replica = Replica::start(&lake, "");
    assert_eq!(newest_targets(&lake, &["1 done"]), json!(["leases", "catalog"]));
    replica.reload(SETTINGS);
    assert_eq!(newest_targets(&lake, &["1 done", "2 done"]), json!(["orders"]));
}

#[test]
fn a_sweep_of_flags_does_not_count_for_a_configured_pipeline_in_the_same_folder() {
    let lake = lake_with_pipeline(Backend::Sqlite);
    let settings = "[[flink]]\noutput = 'out'\nstate = ['state']";
    let mut sweep = lake.binary();
    sweep.args(["sweep", "--catalog", &lake.database]);
    Ran::of(sweep.args(["--flink-output", "out", "--flink-state", "state"])).exits(0);
    let _replica = Replica::start(&lake, settings);
    assert_eq!(newest_targets(&lake, &["1 done", "2 done"]).as_array().unwrap().len(), 3);
}

#[test]
fn a_warning_from_a_targets_last_sweep_is_a_problem_that_leaves_the_replica_ready() {
    let lake = Lake::new(Backend::Sqlite);
    let _garbage = Garbage::quick(&lake);
    let replica = Replica::start(&lake, "[[retention.override]]\ndatasets = 'typo*'\ngrace = '1h'");
    replica.wait_for_problem("catalog: retention.override number 1 matches no dataset");
    assert_eq!(replica.metric("lakesweep_problem", &["source=\"target\""]), 1.0);
    assert_eq!(replica.get("/readyz").0, 200);
    let shown = lake.run(&["status", "--port", replica.port()]).exits(0).stdout;
    assert_eq!(shown.matches("matches no dataset").count(), 1, "{shown}");
}
