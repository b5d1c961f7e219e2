//! What a replica shows, and what `status` shows of it.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::process::Command;

use rustix::process::Signal;

use crate::rig::{Etcd, Garbage, LONG_LEASE, Pipeline, Replica, cluster, leader_among};
use crate::support::{Backend, Lake, Postgres, Ran, eventually, tool};

const MANUAL: &str = include_str!("../../docs/operations.md");
const ALERTS: &str = include_str!("../../config/alerts.yml");

fn wait_for_first_sweep(replica: &Replica) {
    eventually("a run is done", || replica.status()["last_success"].is_object());
}

#[test]
fn metrics_count_what_went_and_what_was_held_back_and_outlast_a_restart() {
    let lake = Lake::new(Backend::Sqlite);
    let _garbage = Garbage::quick(&lake);
    // Half of the datasets have a longer grace.
    let settings = "[[retention.override]]\ndatasets = 'd*[02468]'\ngrace = '100 years'";
    let half = Garbage::ROWS as f64 / 2.0;
    let (deleted, held) = (["outcome=\"deleted\""], ["outcome=\"held\""]);
    let first = Replica::start(&lake, settings);
    eventually("it has counted", || first.metric("lakesweep_items_total", &deleted) == half);
    assert_eq!(first.metric("lakesweep_runs_total", &["status=\"done\""]), 1.0);
    assert_eq!(first.metric("lakesweep_leader", &[]), 1.0);
    drop(first);

    let second = Replica::start(&lake, settings);
    assert_eq!(second.metric("lakesweep_last_run_items", &deleted), half);
    assert_eq!(second.metric("lakesweep_last_run_items", &held), half);
    assert!(second.metric("lakesweep_last_success_timestamp_seconds", &[]) > 1e9);
}

#[test]
fn the_manual_and_the_alerts_match_what_a_replica_serves() {
    let lake = Lake::new(Backend::Sqlite);
    let _garbage = Garbage::quick(&lake);
    let replica = Replica::start(&lake, "");
    wait_for_first_sweep(&replica);
    eventually("it has counted", || replica.metric("lakesweep_items_total", &[]) > 0.0);
    let names = |text: &str| -> BTreeSet<String> {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let bare = |name: &str| {
            let endings = ["_total", "_info", "_bucket", "_sum", "_count"];
            endings.iter().find_map(|end| name.strip_suffix(end)).unwrap_or(name).to_owned()
        };
        words.filter(|word| word.starts_with("lakesweep_")).map(bare).collect()
    };
    let other_lake = Lake::new(Backend::Sqlite);
    let _other_garbage = Garbage::quick(&other_lake);
    let pipeline = Pipeline::new(&other_lake, "orders");
    pipeline.unmount_state();
    let planner = Replica::plan_only(&other_lake, &pipeline.section());
    wait_for_first_sweep(&planner);
    let served = names(&(replica.get("/metrics").1 + &planner.get("/metrics").1));
    assert_eq!(names(MANUAL.split_once("## Endpoints").unwrap().1), served);
    assert!(names(ALERTS).is_subset(&served));
    let status = replica.status();
    let alerts = ALERTS.lines().filter_map(|line| line.trim().strip_prefix("- alert: "));
    for name in alerts.chain(status.as_object().unwrap().keys().map(String::as_str)) {
        assert!(MANUAL.contains(&format!("`{name}`")), "{name} is not in the manual");
    }
}

#[test]
fn a_name_stays_text_on_the_page_and_in_the_metrics() {
    let (lake, etcd) = (Lake::new(Backend::Sqlite), Etcd::start(1));
    let replica = cluster(&lake, &etcd, 1, r#"replica = '<b>"a\'"#).remove(0);
    wait_for_first_sweep(&replica);
    let page = replica.get("/").1;
    assert!(page.contains("&lt;b&gt;&quot;a") && !page.contains("<b>\""), "{page}");
    assert!(page.contains("Next run") && page.contains("<rect"), "{page}");
    assert_eq!(replica.metric("lakesweep_build_info", &[r#"replica="<b>\"a\\""#]), 1.0);
}

#[test]
fn promtool_accepts_the_metrics_and_openmetrics_is_served_on_request() {
    let lake = Lake::new(Backend::Sqlite);
    let _garbage = Garbage::quick(&lake);
    let replica = Replica::start(&lake, "");
    eventually("it has counted", || replica.metric("lakesweep_items_total", &[]) > 0.0);
    wait_for_first_sweep(&replica);
    fs::write(lake.path("metrics"), replica.get("/metrics").1).unwrap();
    let mut promtool = Command::new(tool("promtool"));
    Ran::of(promtool.args(["check", "metrics"]).stdin(File::open(lake.path("metrics")).unwrap()))
        .exits(0);

    let request = ureq::get(format!("http://{}/metrics", replica.address));
    let request = request.header("Accept", "application/openmetrics-text;version=1.0.0,*/*;q=0.1");
    let mut response = request.config().proxy(None).build().call().unwrap();
    assert_eq!(response.body().mime_type(), Some("application/openmetrics-text"));
    assert!(response.body_mut().read_to_string().unwrap().ends_with("# EOF\n"));
}

#[test]
fn bidirectional_controls_are_escaped_in_the_terminal_the_log_and_the_page() {
    let lake = Lake::new(Backend::Sqlite);
    let settings = r#"flink = [{ output = "a\u202Eb\u2066c", state = ["state"] }]"#;
    let replica = Replica::start(&lake, settings);
    eventually("its run has failed", || replica.status()["last_report"].is_object());
    let status = lake.run(&["status", "--port", replica.port()]);
    let run = lake.run(&["runs", "last"]);
    for shown in [status.stdout, run.stdout, replica.process.log(), replica.get("/").1] {
        assert!(shown.contains(r"a\u{202e}b\u{2066}c"), "{shown}");
        assert!(!shown.contains(['\u{202e}', '\u{2066}']), "{shown}");
    }
}

#[test]
fn status_asks_the_local_replica_then_etcd_and_works_with_neither() {
    let (lake, mut etcd) = (Lake::new(Backend::Sqlite), Etcd::start(1));
    lake.configure(&format!("[http]\nlisten = '127.0.0.1:0'\n{}", etcd.section()));
    lake.run(&["status"]).exits(0).says("no service has swept this catalog yet").says("due now");
    let replicas = cluster(&lake, &etcd, 2, LONG_LEASE);
    let leader = leader_among(&replicas);
    let (leader, standby) = (&replicas[leader], &replicas[1 - leader]);
    wait_for_first_sweep(standby);

    eventually("it has asked the standby", || {
        let local = lake.json(&["status", "--port", standby.port()]);
        assert_eq!(local["leader"], *leader.name);
        local["role"] == "standby"
    });
    let remote = lake.json(&["status"]);
    assert!(remote["role"].is_null() && remote["leader"] == *leader.name, "{remote}");

    etcd.stop();
    lake.run(&["status"]).exits(0).says("cannot use etcd").says("Last success   run 1");
}

#[test]
fn a_replica_says_that_postgres_is_away_and_sweeps_again_when_it_is_back() {
    let mut server = Postgres::start(&["fsync=off"]);
    let lake = Lake::on(&server.create_database());
    lake.run(&["init"]).exits(0);
    let replica = Replica::start(&lake, "[schedule]\nevery = '1s'");
    wait_for_first_sweep(&replica);

    server.stop(Signal::INT);
    replica.wait_for_problem("cannot reach the catalog");
    assert_eq!([replica.get("/healthz").0, replica.get("/readyz").0], [200, 503]);
    let last_success = || replica.status()["last_success"]["run"].as_i64().unwrap();
    let before = last_success();
    server.resume(&[]);
    eventually("it sweeps", || last_success() > before + 1 && replica.get("/readyz").0 == 200);
}

#[test]
fn a_service_that_cannot_start_says_what_to_do() {
    let lake = Lake::bare(Backend::Sqlite);
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    lake.run(&["serve", "--port", &port]).exits(1).says("lakesweep init");
    lake.run(&["init"]).exits(0);
    lake.run(&["serve", "--port", &port]).exits(1).says("change `http.listen`");
    lake.configure("[retention]\ngrace = '0s'");
    lake.run(&["serve", "--port", &port]).exits(2).says("sweep --force");
}
