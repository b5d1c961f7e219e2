//! A leader that has been replaced changes nothing more.

use rustix::process::Signal;

use crate::rig::{Etcd, Garbage, LONG_LEASE, Replica, cluster, history, leader_among};
use crate::support::{Backend, Lake, Sql, eventually, on_both};

on_both!(
    a_leader_woken_after_its_lease_expired_commits_nothing_and_is_never_called_leader,
    the_epoch_stops_a_leader_that_still_believes_in_its_lease,
    a_run_that_is_cut_short_is_finished_by_the_next_leader,
    of_two_services_without_an_election_the_older_stops_leading,
);

/// A leader in mid-sweep, and two standbys that would delete nothing. So any row that goes was deleted
/// by that leader.
fn leader_in_mid_sweep(lake: &Lake, etcd: &Etcd, lease: &str) -> (Garbage, Replica, Vec<Replica>) {
    let garbage = Garbage::slow(lake);
    let leader = cluster(lake, etcd, 1, lease).remove(0);
    garbage.wait_for_deletes();
    let standbys = cluster(lake, etcd, 2, &format!("{LONG_LEASE}\n{}", Garbage::SPARED));
    eventually("both wait", || standbys.iter().all(|standby| etcd.key_of(standby).is_some()));
    (garbage, leader, standbys)
}

/// On PostgreSQL the pause falls anywhere. On SQLite it falls between two transactions.
fn pause(replica: &Replica, lake: &Lake) {
    let sql = lake.sql();
    sql.run(if matches!(sql, Sql::Sqlite(_)) { "BEGIN IMMEDIATE" } else { "BEGIN" });
    replica.process.pause();
    sql.run("COMMIT");
}

/// Waits for the new leader's run. Returns a function that asserts that nothing has changed since.
fn wait_for_takeover(lake: &Lake, garbage: &Garbage) -> impl Fn() + use<> {
    eventually("a new leader has swept", || history(lake).last().unwrap().ends_with("done"));
    assert!(garbage.left() > 0);
    let sql = lake.sql();
    let state = move || {
        ["count(*) FROM partition_chunks", "* FROM lakesweep_runs", "* FROM lakesweep_state"]
            .map(|what| sql.rows(&format!("SELECT {what} ORDER BY 1")))
    };
    let before = state();
    move || assert_eq!(state(), before)
}

fn a_leader_woken_after_its_lease_expired_commits_nothing_and_is_never_called_leader(
    backend: Backend,
) {
    let (lake, etcd) = (Lake::new(backend), Etcd::start(1));
    let (garbage, old, mut replicas) = leader_in_mid_sweep(&lake, &etcd, "lease_ttl = '6s'");
    pause(&old, &lake);
    let assert_unchanged = wait_for_takeover(&lake, &garbage);

    old.process.signal(Signal::CONT);
    eventually("its run has ended", || {
        assert!(!old.leads());
        old.metric("lakesweep_runs_total", &[]) > 0.0
    });
    assert_unchanged();
    replicas.push(old);
    assert_ne!(leader_among(&replicas), 2);
}

fn the_epoch_stops_a_leader_that_still_believes_in_its_lease(backend: Backend) {
    let (lake, etcd) = (Lake::new(backend), Etcd::start(1));
    let (garbage, old, _standbys) = leader_in_mid_sweep(&lake, &etcd, LONG_LEASE);
    // It gets no more answers from etcd, so only the catalog can tell it that it was replaced.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    old.reload(&format!("[cluster]\netcd = '{}'\n{LONG_LEASE}", silent.local_addr().unwrap()));
    old.wait_for_problem("cannot use etcd");
    garbage.wait_for_deletes();
    assert!(old.leads());

    etcd.revoke(&old);
    let assert_unchanged = wait_for_takeover(&lake, &garbage);
    eventually("it knows", || old.process.log().contains("another replica has taken over"));
    old.keeps_true(|| assert!(!old.leads()));
    assert_unchanged();
    assert_eq!(old.status()["epoch"], 2, "it has fenced its successor");
}

fn a_run_that_is_cut_short_is_finished_by_the_next_leader(backend: Backend) {
    let (lake, etcd) = (Lake::new(backend), Etcd::start(1));
    let garbage = Garbage::slow(&lake);
    let mut replicas = cluster(&lake, &etcd, 3, LONG_LEASE);
    garbage.wait_for_deletes();
    let mut stopped = replicas.remove(leader_among(&replicas));
    stopped.process.signal(Signal::TERM);
    assert_eq!(stopped.process.exit_code(), Some(0));

    garbage.wait_for_deletes();
    let killed = replicas.remove(leader_among(&replicas));
    killed.process.signal(Signal::KILL);
    garbage.speed_up();
    etcd.revoke(&killed);
    eventually("it is done", || history(&lake) == ["1 interrupted", "2 interrupted", "3 done"]);
    let counted = lake.sql().number("SELECT sum(rows_deleted) FROM lakesweep_runs");
    assert_eq!((garbage.left(), counted), (0, Garbage::ROWS));
}

fn of_two_services_without_an_election_the_older_stops_leading(backend: Backend) {
    let lake = Lake::new(backend);
    let garbage = Garbage::slow(&lake);
    let old = Replica::start(&lake, "");
    garbage.wait_for_deletes();
    let new = Replica::start(&lake, Garbage::SPARED);
    let assert_unchanged = wait_for_takeover(&lake, &garbage);
    old.wait_for_problem("give both the same [cluster]");
    old.keeps_true(|| assert!(new.leads() && !old.leads()));
    assert_unchanged();
}

#[test]
fn a_leader_paused_inside_a_sqlite_transaction_holds_the_others_up_until_it_is_killed() {
    let (lake, etcd) = (Lake::new(Backend::Sqlite), Etcd::start(1));
    let (_garbage, old, standbys) = leader_in_mid_sweep(&lake, &etcd, LONG_LEASE);
    let probe = lake.sql();
    probe.run("PRAGMA busy_timeout = 0");
    let is_locked = || probe.try_run("BEGIN IMMEDIATE; ROLLBACK").is_err();
    eventually("it is paused with the write lock", || {
        old.process.signal(Signal::CONT);
        eventually("it has the write lock", is_locked);
        old.process.pause();
        is_locked()
    });
    etcd.revoke(&old);
    eventually("every standby says why it cannot lead", || {
        standbys.iter().all(|standby| standby.get("/readyz").1.contains("the catalog is busy"))
    });
    assert!(!standbys.iter().any(Replica::leads));
    // As systemd's watchdog does.
    old.process.signal(Signal::KILL);
    leader_among(&standbys);
}
