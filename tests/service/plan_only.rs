//! `serve --plan-only`.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::rig::{Etcd, Garbage, LONG_LEASE, Pipeline, Replica, cluster, history, leader_among};
use crate::support::{Backend, HOUR, Lake, eventually, on_both};

on_both!(
    it_removes_nothing_and_a_real_service_then_sweeps_at_once,
    it_starts_no_grace,
    it_keeps_its_schedule_across_a_restart_and_plans_a_changed_config_at_once,
);

const NOW: i64 = Pipeline::LAST_CHECKPOINT + HOUR;

#[track_caller]
fn wait_for_plan(replica: &Replica, number: i64) {
    eventually("it has planned", || replica.status()["runs"][0]["run"].as_i64() >= Some(number));
}

fn it_removes_nothing_and_a_real_service_then_sweeps_at_once(backend: Backend) {
    let lake = Lake::new(backend);
    let (garbage, pipeline) = (Garbage::quick(&lake), Pipeline::new(&lake, "orders"));
    let settings = format!("[leases]\nroots = ['leased']\n{}", pipeline.section());
    lake.configure(&settings);
    fs::create_dir(lake.path("leased")).unwrap();
    // A lease that has long expired, and a quarantined file that is due to be purged.
    lake.set_clock(NOW - 1000 * HOUR);
    let open = |path| lake.json(&["lease", "open", path, "--holder", "w"])["file"].take();
    let (expired, aborted) = (open("leased/a"), open("leased/b"));
    let aborted = lake.json(&["lease", "abort", aborted.as_str().unwrap(), "--holder", "w"]);
    let leased_files =
        || [&expired, &aborted["file"]].map(|file| fs::exists(file.as_str().unwrap()).unwrap());
    lake.set_clock(NOW);
    let paths = pipeline.paths();

    let planner = Replica::plan_only(&lake, &settings);
    wait_for_plan(&planner, 1);
    planner.keeps_true(|| {
        lake.set_clock(lake.now() + 1);
        assert_eq!(leased_files(), [true; 2]);
    });
    assert_eq!((garbage.left(), pipeline.paths()), (Garbage::ROWS, paths.clone()));
    assert_eq!((history(&lake).len(), &planner.status()["epoch"]), (0, &json!(0)));
    assert_eq!(lake.sql().number("SELECT count(*) FROM lakesweep_facts"), 0);

    let planned = |outcome| planner.metric("lakesweep_planned_items", &[outcome]);
    assert_eq!([planned("\"deleted\""), planned("\"purged\"")], [Garbage::ROWS as f64, 1.0]);
    let files_planned = planner.metric("lakesweep_planned_items", &["orders", "\"quarantined\""]);
    assert!(files_planned > 0.0);
    assert_eq!(planner.metric("lakesweep_plan_only", &[]), 1.0);
    let metrics = planner.get("/metrics").1;
    for work_done in ["\nlakesweep_item", "\nlakesweep_last_run_item"] {
        assert!(!metrics.contains(work_done), "{metrics}");
    }
    assert_eq!(planner.status()["role"], "plan_only");
    assert!(planner.get("/").1.contains("removes nothing"));
    lake.run(&["status", "--port", planner.port()]).exits(0).says("removes nothing");
    drop(planner);

    let sweeper = Replica::start(&lake, &settings);
    let moved = || sweeper.metric("lakesweep_items_total", &["orders", "\"quarantined\""]);
    eventually("it has swept what was planned", || moved() == files_planned);
    assert_eq!(garbage.left(), 0);
    assert!(!leased_files()[1]);
}

fn it_starts_no_grace(backend: Backend) {
    let lake = Lake::new(backend);
    lake.set_clock(NOW);
    // Nothing recorded when version 1 was replaced, so its grace starts with the first sweep.
    lake.sql().run(
        "INSERT INTO sources VALUES ('s', NULL);
         INSERT INTO datasets VALUES ('d', 's', 'physical', 2);
         INSERT INTO partition_chunks (dataset_id, version, split_key)
         VALUES ('d', 1, 'k'), ('d', 2, 'k')",
    );
    let settings = "[retention]\npolicy = 'keep-current'\ngrace = '3h'";
    lake.configure(settings);
    let planner = Replica::plan_only(&lake, settings);
    wait_for_plan(&planner, 1);
    assert_eq!(planner.metric("lakesweep_planned_items", &["outcome=\"held\""]), 1.0);
    drop(planner);

    let deleted_at = |time| {
        lake.set_clock(time);
        lake.run(&["--json", "sweep"]).exits(0).count("deleted")
    };
    assert_eq!([deleted_at(NOW + 168 * HOUR), deleted_at(NOW + 172 * HOUR)], [0, 1]);
}

fn it_keeps_its_schedule_across_a_restart_and_plans_a_changed_config_at_once(backend: Backend) {
    let lake = Lake::new(backend);
    let _garbage = Garbage::quick(&lake);
    wait_for_plan(&Replica::plan_only(&lake, ""), 1);

    let planner = Replica::plan_only(&lake, "");
    let planned = || planner.metric("lakesweep_planned_items", &["outcome=\"deleted\""]);
    assert_eq!(planned(), Garbage::ROWS as f64);
    planner.keeps_true(|| assert_eq!(planner.status()["runs"][0]["run"], 1));
    planner.reload(Garbage::SPARED);
    wait_for_plan(&planner, 2);
    assert_eq!(planned(), 0.0);
}

#[test]
fn beside_a_cluster_it_neither_leads_nor_disturbs_the_leader() {
    let (lake, etcd) = (Lake::new(Backend::Sqlite), Etcd::start(1));
    let mut replicas = cluster(&lake, &etcd, 1, LONG_LEASE);
    leader_among(&replicas);
    let planner = Replica::plan_only(&lake, &format!("{}{LONG_LEASE}", etcd.section()));
    wait_for_plan(&planner, 1);
    let status = replicas[0].status();
    assert_eq!((&status["epoch"], &status["replicas"]), (&json!(1), &json!([replicas[0].name])));

    replicas[0].process.signal(Signal::TERM);
    assert_eq!(replicas[0].process.exit_code(), Some(0));
    planner.keeps_true(|| assert_eq!(planner.status()["epoch"], 1));
    assert_eq!(planner.get("/readyz").0, 200);
}

#[test]
fn its_lease_api_sends_clients_to_another_replica() {
    let lake = Lake::new(Backend::Sqlite);
    let planner = Replica::plan_only(&lake, "leases.token = 'a-token-for-this-test'");
    let request = ureq::post(format!("http://{}/v1/pin", planner.address));
    let request = request.header("Authorization", "Bearer a-token-for-this-test");
    let request = request.config().proxy(None).http_status_as_error(false).build();
    let mut response =
        request.send_json(json!({ "holder": "w", "dataset": "d", "version": 1 })).unwrap();
    assert_eq!(response.status(), 503);
    let error: Value = response.body_mut().read_json().unwrap();
    assert!(error.to_string().contains("--plan-only"), "{error}");
    assert_eq!(lake.sql().number("SELECT count(*) FROM lakesweep_pins"), 0);
}
