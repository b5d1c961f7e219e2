//! Targets that need a person stand out on the status page, and raise the series that the alerts read.

use rustix::process::Signal;

use crate::rig::{Etcd, LONG_LEASE, Pipeline, Replica, cluster, leader_among};
use crate::support::{Backend, HOUR, Lake, eventually, on_both};

on_both!(
    a_stalled_and_an_unseen_job_show_from_the_first_run_and_after_a_restart,
    archived_rows_that_are_wanted_again_show_until_they_are_restored,
);

const DAY: i64 = 24 * HOUR;
const NOW: i64 = Pipeline::LAST_CHECKPOINT + HOUR;
const HELD_BACK_SINCE: &str = "lakesweep_held_back_since_timestamp_seconds";
const NO_JOB_SINCE: &str = "lakesweep_no_job_since_timestamp_seconds";

/// Three pipelines: `healthy`, one that `stalled` 60 days ago, and one whose state folder is `empty`.
struct Fleet {
    lake: Lake,
    settings: String,
    empty: Pipeline,
}

impl Fleet {
    fn new(backend: Backend) -> Self {
        let lake = Lake::new(backend);
        lake.set_clock(NOW);
        let [healthy, stalled, empty] =
            ["healthy", "stalled", "empty"].map(|name| Pipeline::new(&lake, name));
        stalled.stall_for_days(60);
        empty.unmount_state();
        let settings = [&healthy, &stalled, &empty].map(Pipeline::section).concat();
        Self { lake, settings, empty }
    }
}

#[track_caller]
fn wait_for_run(replica: &Replica, run: i64) {
    eventually("the run has ended", || {
        let newest = &replica.status()["runs"][0];
        newest["run"] == run && !newest["finished_at"].is_null()
    });
}

/// The value of a target's series, or 0 if it has none.
fn series(replica: &Replica, name: &str, target: &str) -> f64 {
    replica.metric(name, &[&format!("target=\"{target}\"")])
}

fn millis(replica: &Replica, name: &str, target: &str) -> i64 {
    (series(replica, name, target) * 1000.0) as i64
}

#[track_caller]
fn assert_both_have_waited_since_the_first_run(replica: &Replica) {
    let since = |name| ["stalled", "empty"].map(|target| millis(replica, name, target));
    assert_eq!(since(HELD_BACK_SINCE), [NOW; 2]);
    assert_eq!(since(NO_JOB_SINCE), [Pipeline::LAST_CHECKPOINT - 60 * DAY, NOW]);
    for target in ["stalled", "empty"] {
        assert_eq!(series(replica, "lakesweep_needs_attention", target), 1.0);
        assert!(series(replica, "lakesweep_held_back_bytes", target) > 0.0, "{target}");
    }
}

fn a_stalled_and_an_unseen_job_show_from_the_first_run_and_after_a_restart(backend: Backend) {
    let Fleet { lake, settings, empty } = Fleet::new(backend);
    let replica = Replica::start(&lake, &settings);
    wait_for_run(&replica, 1);
    assert_both_have_waited_since_the_first_run(&replica);
    for name in [HELD_BACK_SINCE, NO_JOB_SINCE, "lakesweep_needs_attention"] {
        assert_eq!(series(&replica, name, "healthy"), 0.0, "{name}");
    }
    assert!(series(&replica, "lakesweep_quarantine_bytes", "healthy") > 0.0);

    let page = replica.get("/").1;
    let position = |words: &str| page.find(words).unwrap_or_else(|| panic!("{words}: {page}"));
    for words in ["no checkpoint for 60d", "<code>retired</code>", "No job seen"] {
        assert!(position(words) < position("<b>healthy</b>"), "{words}");
    }
    drop(replica);

    lake.set_clock(NOW + 8 * DAY);
    let replica = Replica::start(&lake, &settings);
    wait_for_run(&replica, 2);
    assert_both_have_waited_since_the_first_run(&replica);
    drop(replica);

    // With its state back, the pipeline shows when its job really stopped.
    empty.mount_state();
    lake.set_clock(NOW + 10 * DAY);
    let replica = Replica::start(&lake, &settings);
    wait_for_run(&replica, 3);
    assert_eq!(millis(&replica, NO_JOB_SINCE, "empty"), Pipeline::LAST_CHECKPOINT);
}

#[test]
fn a_standby_shows_them_too_and_goes_on_when_it_leads() {
    let (fleet, etcd) = (Fleet::new(Backend::Sqlite), Etcd::start(1));
    let mut replicas = cluster(&fleet.lake, &etcd, 2, &format!("{LONG_LEASE}\n{}", fleet.settings));
    let mut leader = replicas.remove(leader_among(&replicas));
    let standby = &replicas[0];
    wait_for_run(standby, 1);
    assert_both_have_waited_since_the_first_run(standby);

    leader.process.signal(Signal::TERM);
    assert_eq!(leader.process.exit_code(), Some(0));
    fleet.lake.set_clock(NOW + 8 * DAY);
    eventually("it leads", || standby.leads());
    // A reload wakes the sweeper.
    standby.process.signal(Signal::HUP);
    eventually("it has swept", || standby.status()["last_success"]["run"].as_i64() > Some(1));
    assert_both_have_waited_since_the_first_run(standby);
}

#[test]
fn a_service_that_only_plans_shows_them_and_counts_nothing_as_quarantined() {
    let Fleet { lake, settings, .. } = Fleet::new(Backend::Sqlite);
    wait_for_run(&Replica::plan_only(&lake, &settings), 1);
    lake.set_clock(NOW + 8 * DAY);
    let planner = Replica::plan_only(&lake, &settings);
    wait_for_run(&planner, 2);
    assert_both_have_waited_since_the_first_run(&planner);
    assert_eq!(planner.metric("lakesweep_quarantine_items", &[]), 0.0);
    let page = planner.get("/").1;
    assert!(page.contains("Would remove") && !page.contains("Total freed"), "{page}");
}

#[test]
fn a_target_that_is_put_right_or_removed_loses_its_series() {
    let Fleet { lake, settings, empty } = Fleet::new(Backend::Sqlite);
    let replica = Replica::start(&lake, &settings);
    wait_for_run(&replica, 1);
    eventually("it has counted", || series(&replica, "lakesweep_items_total", "healthy") > 0.0);
    replica.reload(&empty.section());
    eventually("only one pipeline is left", || {
        let metrics = replica.get("/metrics").1;
        !metrics.contains("\"healthy\"") && !metrics.contains("\"stalled\"")
    });
    assert_eq!(millis(&replica, NO_JOB_SINCE, "empty"), NOW);

    empty.mount_state();
    lake.configure(&empty.section());
    lake.run(&["sweep"]).exits(0);
    wait_for_run(&replica, 2);
    assert!(!replica.get("/metrics").1.contains("_since_timestamp_seconds{"));
    assert_eq!(replica.metric("lakesweep_needs_attention", &[]), 0.0);
}

#[test]
fn what_is_purged_adds_to_what_a_target_has_freed() {
    let Fleet { lake, settings, .. } = Fleet::new(Backend::Sqlite);
    lake.configure(&settings);
    let trend_after_sweep_at = |time| {
        lake.set_clock(time);
        lake.run(&["sweep", "--only", "healthy"]).exits(0);
        let targets = lake.json(&["status"])["targets"].take();
        let healthy = targets.as_array().unwrap().iter().find(|target| target["name"] == "healthy");
        healthy.unwrap()["trend"].clone()
    };
    let first = trend_after_sweep_at(NOW);
    let quarantined = &first["points"][0]["in_quarantine"];
    assert!(quarantined["bytes"].as_u64() > Some(0) && first["freed"]["bytes"] == 0, "{first}");
    let second = trend_after_sweep_at(NOW + 100 * DAY);
    assert_eq!(second["freed"], *quarantined);
    assert_eq!(second["points"][1]["in_quarantine"]["count"], 0);
}

fn archived_rows_that_are_wanted_again_show_until_they_are_restored(backend: Backend) {
    let lake = Lake::new(backend);
    let policy = |name| format!("[retention]\npolicy = '{name}'\ngrace = '1h'");
    lake.set_clock(NOW);
    lake.sql().run(
        "INSERT INTO sources VALUES ('s', NULL);
         INSERT INTO datasets VALUES ('d', 's', 'physical', 1);
         INSERT INTO partition_chunks (dataset_id, version, split_key)
         VALUES ('d', 1, 'k'), ('d', 2, 'k');
         UPDATE datasets SET current_version = 2",
    );
    lake.set_clock(NOW + 2 * HOUR);
    lake.configure(&policy("keep-current"));
    assert_eq!(lake.run(&["--json", "sweep"]).exits(0).count("deleted"), 1);

    lake.configure(&policy("keep-valid"));
    let replica = Replica::start(&lake, &policy("keep-valid"));
    wait_for_run(&replica, 2);
    assert_eq!(series(&replica, "lakesweep_wanted_again", "catalog"), 1.0);
    assert!(replica.get("/").1.contains("lakesweep undo 1"));

    lake.run(&["undo", "1"]).exits(0);
    lake.run(&["sweep"]).exits(0);
    eventually("it is over", || series(&replica, "lakesweep_wanted_again", "catalog") == 0.0);
}
