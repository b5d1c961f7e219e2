//! A running service expands each `output` glob at every sweep.

use std::fs;

use serde_json::json;

use crate::rig::{Pipeline, Replica, history};
use crate::support::{Backend, HOUR, Lake, MINUTE, eventually};

const NOW: i64 = 1_800_000_000_000;
const SETTINGS: &str = "[[flink]]\nname = 'all'\noutput = '*/out'\nstate = 'a/checkpoints'";

/// Waits for the history to be `expected`, and returns the pipelines that `status` then lists.
#[track_caller]
fn pipelines_after(lake: &Lake, replica: &Replica, expected: &[&str]) -> Vec<String> {
    eventually("the runs have ended", || history(lake) == expected);
    let status = lake.json(&["status", "--port", replica.port()]);
    let names =
        status["targets"].as_array().unwrap().iter().map(|target| target["name"].as_str().unwrap());
    names.filter_map(|name| name.strip_prefix("all/")).map(String::from).collect()
}

fn lake_with_pipeline() -> (Lake, Pipeline) {
    let lake = Lake::new(Backend::Sqlite);
    lake.configure(SETTINGS);
    lake.set_clock(NOW);
    let pipeline = Pipeline::new(&lake, "a");
    (lake, pipeline)
}

#[test]
fn a_new_pipeline_is_picked_up_and_a_removed_one_is_dropped_without_a_reload() {
    let (lake, _) = lake_with_pipeline();
    let replica = Replica::start(&lake, SETTINGS);
    assert_eq!(pipelines_after(&lake, &replica, &["1 done"]), ["a/out"]);
    assert!(lake.path("a/out/.lakesweep").exists());

    fs::remove_dir_all(lake.path("a/out")).unwrap();
    Pipeline::new(&lake, "b");
    lake.set_clock(NOW + 25 * HOUR);
    assert_eq!(pipelines_after(&lake, &replica, &["1 done", "2 done"]), ["b/out"]);
    assert!(lake.path("b/out/.lakesweep").exists());
}

#[test]
fn a_match_that_failed_is_retried_alone_and_no_longer_once_it_has_gone() {
    let (lake, _) = lake_with_pipeline();
    fs::create_dir_all(lake.path("b/out")).unwrap();
    fs::write(lake.path("b/out/.lakesweep"), "not a folder").unwrap();
    let replica = Replica::start(&lake, SETTINGS);
    assert_eq!(pipelines_after(&lake, &replica, &["1 failed"]), ["a/out", "b/out"]);

    lake.set_clock(NOW + MINUTE);
    assert_eq!(pipelines_after(&lake, &replica, &["1 failed", "2 failed"]), ["a/out", "b/out"]);
    assert_eq!(lake.json(&["runs"])["runs"][0]["targets"], json!(["all/b/out"]));

    fs::remove_dir_all(lake.path("b")).unwrap();
    lake.set_clock(NOW + HOUR);
    assert_eq!(pipelines_after(&lake, &replica, &["1 failed", "2 failed", "3 done"]), ["a/out"]);
}

#[test]
fn the_series_of_a_match_come_and_go_with_it_whether_the_service_sweeps_or_only_plans() {
    for start in [Replica::start, Replica::plan_only] {
        let (lake, _) = lake_with_pipeline();
        let replica = start(&lake, SETTINGS);
        let has_series =
            |name| replica.get("/metrics").1.contains(&format!("target=\"all/{name}/out\",pass="));
        eventually("the first match has series", || has_series("a"));

        fs::remove_dir_all(lake.path("a/out")).unwrap();
        Pipeline::new(&lake, "b");
        lake.set_clock(NOW + 25 * HOUR);
        eventually("the new match has series", || has_series("b"));
        let metrics = replica.get("/metrics").1;
        assert!(!metrics.contains("all/a/out"), "{metrics}");
    }
}
