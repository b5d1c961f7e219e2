//! Reloading, what systemd is told, and what an idle replica costs.

use std::io::ErrorKind;
use std::os::unix::net::UnixDatagram;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use rustix::process::Signal;

use crate::rig::{Garbage, Replica, history};
use crate::support::{Backend, Lake, eventually};

#[test]
fn a_reload_takes_a_good_config_and_leaves_the_old_one_running_after_a_bad_one() {
    let lake = Lake::new(Backend::Sqlite);
    let replica = Replica::start(&lake, "[schedule]\nevery = '2h'");
    for (settings, cause) in [
        ("[schedule]\nevry = '1s'", "the nearest valid key is `every`"),
        ("[retention]\ngrace = '0s'", "sweep --force"),
        ("[cluster]\netcd = '127.0.0.1:1'", "needs a restart"),
    ] {
        replica.reload(settings);
        replica.wait_for_problem(cause);
        assert_eq!(replica.status()["schedule"], "every 2h");
        assert_eq!(replica.get("/readyz").0, 200);
    }
    replica.reload("[schedule]\nevery = '1s'");
    eventually("it keeps the new schedule", || history(&lake).len() > 2);
    assert_eq!(replica.metric("lakesweep_problem", &[]), 0.0);
}

#[test]
fn status_shows_the_schedule_of_the_running_service_and_not_that_of_the_file() {
    let lake = Lake::new(Backend::Sqlite);
    let replica = Replica::start(&lake, "[schedule]\ncron = '0 3 1 1 *'\ntimezone = 'Asia/Tokyo'");
    eventually("it has swept", || replica.status()["last_success"].is_object());
    lake.configure("[schedule]\nevery = '5h'");
    let status = ["status", "--port", replica.port()];
    lake.run(&status).exits(0).says("-01-01 03:00:00 JST").says("in Asia/Tokyo");
    assert_eq!(lake.json(&status)["next_run"], replica.status()["next_run"]);
    lake.run(&["status", "--port", "0"]).exits(0).says("every 5h");
}

#[test]
fn status_asks_the_replica_when_the_config_cannot_be_used() {
    let lake = Lake::new(Backend::Sqlite);
    let replica = Replica::start(&lake, "[schedule]\nevery = '2h'");
    replica.reload("evry = 1");
    replica.wait_for_problem("evry");
    lake.configure("evry = 1");
    let status = |more: &[&str]| lake.run(&[&["status", "--port", replica.port()], more].concat());
    status(&[]).exits(2).says("error: ").says("every 2h").says("the old one stays in use");
    assert_eq!(status(&["--json"]).json()["replica"], *replica.name);
}

#[test]
fn what_a_reload_protects_is_spared_by_the_run_under_way() {
    let lake = Lake::new(Backend::Sqlite);
    let garbage = Garbage::slow(&lake);
    let replica = Replica::start(&lake, "");
    garbage.wait_for_deletes();
    replica.reload(Garbage::SPARED);
    eventually("the run is made anew", || history(&lake) == ["1 interrupted", "2 done"]);
    assert!(garbage.left() > 0);
}

/// A replica under a stand-in for systemd, with a watchdog of 400 ms.
fn supervised(lake: &Lake) -> (Replica, Receiver<String>) {
    let socket = UnixDatagram::bind(lake.path("notify")).unwrap();
    let (sender, notifications) = channel();
    std::thread::spawn(move || {
        let mut buffer = [0; 4096];
        loop {
            let message = match socket.recv(&mut buffer) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                length => String::from_utf8_lossy(&buffer[..length.unwrap()]).into_owned(),
            };
            if sender.send(message).is_err() {
                return;
            }
        }
    });
    let mut binary = lake.binary();
    binary.env("NOTIFY_SOCKET", lake.path("notify")).env("WATCHDOG_USEC", "400000");
    (Replica::start_with(binary, lake, "127.0.0.1", ""), notifications)
}

#[track_caller]
fn wait_for_notification(notifications: &Receiver<String>, words: &str) {
    eventually(words, || notifications.try_iter().any(|message| message.contains(words)));
}

#[test]
fn systemd_hears_of_the_start_the_role_a_reload_and_the_stop() {
    let lake = Lake::new(Backend::Sqlite);
    let (mut replica, notifications) = supervised(&lake);
    ["READY=1", "STATUS=Leader; next run", "WATCHDOG=1"]
        .iter()
        .for_each(|words| wait_for_notification(&notifications, words));
    replica.reload("");
    ["RELOADING=1", "READY=1"]
        .iter()
        .for_each(|words| wait_for_notification(&notifications, words));
    replica.process.signal(Signal::TERM);
    wait_for_notification(&notifications, "STOPPING=1");
    assert_eq!(replica.process.exit_code(), Some(0));
}

#[test]
fn the_watchdog_is_not_fed_while_a_query_hangs() {
    let lake = Lake::new(Backend::Postgres);
    let (replica, notifications) = supervised(&lake);
    wait_for_notification(&notifications, "WATCHDOG=1");
    lake.sql().run(
        "CREATE OR REPLACE VIEW lakesweep_clock AS SELECT 0::bigint AS now_ms FROM pg_sleep(120)",
    );
    wait_for_notification(&notifications, "has made no progress");
    // A replica that hangs sends nothing that could be waited for. This is five watchdog periods.
    let next = notifications.recv_timeout(Duration::from_secs(2));
    assert!(!next.is_ok_and(|message| message.contains("WATCHDOG=1")));
    assert_eq!(replica.get("/healthz").0, 503);
}

#[test]
fn an_idle_leader_does_not_keep_the_memory_of_its_last_run() {
    let lake = Lake::new(Backend::Sqlite);
    lake.sql().run(
        "INSERT INTO sources VALUES ('s', NULL);
         WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 20000)
         INSERT INTO datasets SELECT printf('%0400d', n), 's', 'physical', 1 FROM numbers;
         INSERT INTO partition_chunks SELECT id, 1, 'k', NULL FROM datasets",
    );
    let replica = Replica::start(&lake, "");
    eventually("the run is done", || history(&lake) == ["1 done"]);
    let megabytes = |measure| replica.process.megabytes(measure);
    eventually("its heap is small again", || megabytes("RssAnon") < 10);
    assert!(megabytes("VmHWM") > megabytes("VmRSS") + 15, "the run was too small to tell");
}
