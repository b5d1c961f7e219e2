//! What Flink's REST API proves, against a stand-in for it. `tests/interop` has the real one.

use std::net::TcpListener;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use crate::cluster::{Cluster, answer};
use crate::jobs::with_stalled_job;
use crate::metadata::metadata;
use crate::site::{DAY, JOB_A, JOB_B, NOW, SINK, Site};
use crate::support::HOUR;

const BATCH_JOB: &str = "cccccccccccccccccccccccccccccccc";

impl Cluster {
    fn serves(self, site: &Site) -> Self {
        site.set(&format!("rest = '{}'", self.url));
        self
    }
}

fn ended(id: &str, state: &str, age: i64) -> Value {
    json!({ "jid": id, "state": state, "start-time": NOW - 99 * DAY, "end-time": NOW - age })
}

fn running(id: &str, age: i64) -> Value {
    json!({ "jid": id, "state": "RUNNING", "start-time": NOW - age, "end-time": -1 })
}

/// A running job with a checkpoint, as a cluster with another mount lists it.
fn checkpointing(id: &str, checkpoint: u64, restored: Option<&str>) -> Value {
    let mut job = running(id, 50 * DAY);
    let completed =
        json!({ "id": checkpoint, "external_path": format!("file:/flink/{id}/chk-{checkpoint}") });
    let restored =
        restored.map(|path| json!({ "id": 1, "external_path": format!("file:/flink/{path}") }));
    job["latest"] = json!({ "completed": completed, "restored": restored });
    job
}

/// Job A stopped checkpointing and job B goes on, with no file to show how they are related.
fn with_two_jobs() -> (Site, Cluster, String) {
    let (site, file) = with_stalled_job();
    site.writes_here(JOB_B, 9, 0);
    let cluster = Cluster::start().serves(&site);
    (site, cluster, file)
}

#[test]
fn a_job_that_is_running_holds_its_files_even_if_it_is_retired() {
    let (site, cluster, pending) = with_two_jobs();
    cluster.lists(&[checkpointing(JOB_A, 5, None), checkpointing(JOB_B, 9, None)]);
    site.sweeps(&[&site.orphan()]).says("its cluster is running it");
    site.set(&format!("rest = '{}'\nretired = '{JOB_A}'", cluster.url));
    site.sweeps(&[]);
    assert_eq!(site.reason(&pending), "job_behind");
}

#[test]
fn a_file_goes_back_as_soon_as_its_job_turns_out_to_be_running() {
    let (site, cluster, pending) = with_two_jobs();
    site.set(&format!("retired = '{JOB_A}'"));
    let orphan = site.orphan();
    site.sweeps(&[&pending, &orphan]);
    cluster.lists(&[checkpointing(JOB_A, 5, None), checkpointing(JOB_B, 9, None)]);
    cluster.serves(&site);
    site.run(&["sweep"]).exits(0).says("put back 1 file");
    assert!(site.has(pending) && !site.has(orphan));
}

#[test]
fn a_final_state_ends_a_job_and_is_remembered_after_the_cluster_forgets_it() {
    for state in ["FINISHED", "CANCELED", "FAILED"] {
        let (site, cluster, orphan) = with_two_jobs();
        cluster.lists(&[ended(JOB_A, state, 4 * DAY), checkpointing(JOB_B, 9, None)]);
        site.sweeps(&[&orphan]);
        cluster.lists(&[checkpointing(JOB_B, 9, None)]);
        site.sweeps(&[&site.temporary("out/p", 5 * DAY)]);
    }
}

#[test]
fn a_checkpoint_after_the_final_state_outweighs_it() {
    let (site, cluster, _) = with_two_jobs();
    cluster.lists(&[ended(JOB_A, "FAILED", 11 * DAY), checkpointing(JOB_B, 9, None)]);
    site.sweeps(&[&site.orphan()]);
}

#[test]
fn a_job_has_ended_once_another_was_restored_from_its_latest_snapshot() {
    let (site, cluster, orphan) = with_two_jobs();
    site.writes_here(JOB_A, 4, 11 * DAY);
    cluster.lists(&[checkpointing(JOB_B, 9, Some(&format!("{JOB_A}/chk-4")))]);
    site.sweeps(&[]);
    cluster.lists(&[checkpointing(JOB_B, 9, Some(&format!("{JOB_A}/chk-5/_metadata")))]);
    site.sweeps(&[&orphan]);
}

#[test]
fn a_job_has_ended_once_no_cluster_has_listed_it_for_min_age() {
    let (site, cluster, orphan) = with_two_jobs();
    let only_b = [checkpointing(JOB_B, 9, None)];
    for (hours, lists_a) in [(0, false), (12, true), (24, false), (47, false)] {
        site.set_clock(NOW + hours * HOUR);
        cluster.lists(&[&only_b[..], &[checkpointing(JOB_A, 5, None)][..lists_a.into()]].concat());
        site.sweeps(&[]);
    }
    site.set_clock(NOW + 48 * HOUR);
    site.sweeps(&[&orphan]);
}

#[test]
fn a_running_job_without_a_checkpoint_holds_what_it_could_own_even_while_its_cluster_is_away() {
    let site = Site::live();
    let (cluster, of_the_batch_job) =
        (Cluster::start().serves(&site), site.temporary("out/q", 4 * DAY));
    let streaming = checkpointing(JOB_A, 1, None);
    cluster.lists(&[streaming.clone(), running(BATCH_JOB, 5 * DAY)]);
    site.sweeps(&[&site.orphan()]);
    assert_eq!(site.reason(&of_the_batch_job), "job_without_checkpoint");

    cluster.answers(|_, to| answer(to, 503, ""));
    site.stops(1);
    cluster.lists(std::slice::from_ref(&streaming));
    site.sweeps(&[]);
    cluster.lists(&[streaming, ended(BATCH_JOB, "FAILED", 0)]);
    site.sweeps(&[&of_the_batch_job]);
}

#[test]
fn a_job_that_was_restored_from_outside_the_state_folders_could_own_any_file() {
    let site = Site::live();
    let (cluster, file) = (Cluster::start().serves(&site), site.temporary("out/p", 80 * DAY));
    cluster.lists(&[checkpointing(JOB_A, 1, None), checkpointing(JOB_B, 9, Some("savepoint-1"))]);
    site.sweeps(&[]).says("add their folder to `state`");
    // In a failover, its cluster has no checkpoint statistics for it.
    cluster.lists(&[checkpointing(JOB_A, 1, None), running(JOB_B, 0)]);
    site.sweeps(&[]);
    cluster.lists(&[checkpointing(JOB_A, 1, None), ended(JOB_B, "FINISHED", 0)]);
    site.sweeps(&[&file]);
}

#[test]
fn a_job_that_crashes_every_day_gets_its_old_orphans_swept() {
    let site = Site::live();
    let orphans = [20, 40, 60].map(|hours| site.temporary("out/p", hours * HOUR));
    site.sweeps(&[]).says("set `rest`");
    Cluster::start().serves(&site).lists(&[checkpointing(JOB_A, 1, None)]);
    site.sweeps(&[&orphans[1], &orphans[2]]);
}

#[test]
fn a_cluster_that_does_not_answer_as_flink_does_is_reported_and_frees_nothing() {
    let (site, broken, held) = with_two_jobs();
    let working = Cluster::start();
    working.lists(&[ended(JOB_A, "FAILED", 4 * DAY), checkpointing(JOB_B, 9, None)]);
    site.set(&format!("rest = ['{}', '{}']", working.url, broken.url));
    let says = |words| {
        let orphan = site.orphan();
        site.run(&["sweep"]).exits(1).says("cannot ask the Flink cluster").says(words);
        assert!(site.has(&held) && !site.has(orphan), "{words}");
    };
    broken.answers(|_, _| {});
    says(&broken.url[..]);
    broken.answers(|_, to| answer(to, 401, ""));
    says("401");
    for body in ["<html>", "{}", r#"{"jobs":[{"jid":"../x","state":"RUNNING","start-time":1}]}"#] {
        broken.answers(move |_, to| answer(to, 200, body));
        says("not that of Flink's REST API");
    }
    broken.answers(|_, to| {
        let _ = write!(to, "HTTP/1.1 200 OK\r\n\r\n");
        while to.write_all(&[b' '; 65536]).is_ok() {}
    });
    says("larger than");
    site.run(&["check"]).exits(1).says("running jobs: 1").says("FAIL  Flink cluster");
}

#[test]
fn a_cluster_is_asked_again_after_an_internal_error() {
    let (site, cluster, orphan) = with_two_jobs();
    let has_failed = AtomicBool::new(false);
    let overview = json!({ "jobs": [ended(JOB_A, "FAILED", 4 * DAY)] }).to_string();
    cluster.answers(move |_, to| match has_failed.swap(true, Ordering::Relaxed) {
        false => answer(to, 500, ""),
        true => answer(to, 200, &overview),
    });
    site.sweeps(&[&orphan]);
}

#[test]
fn a_cluster_that_never_answers_is_given_up_on() {
    let (site, _, held) = with_two_jobs();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    site.set(&format!("rest = '{}'", silent.local_addr().unwrap()));
    site.stops(1).says("timeout");
    assert!(site.has(held));
}

#[test]
fn a_token_is_sent_and_never_printed() {
    let (site, cluster, _) = with_two_jobs();
    cluster.answers(|head, to| {
        match head.to_lowercase().contains("authorization: bearer open-sesame") {
            true => answer(to, 200, r#"{"jobs":[]}"#),
            false => answer(to, 401, ""),
        }
    });
    site.write("token", b"open-sesame\r\n", 0);
    site.set(&format!(
        "rest = [{{ url = '{}/#/overview', token = {{ file = 'token' }} }}]",
        cluster.url
    ));
    let checked = site.run(&["check", "--verbose"]).exits(0).says("running jobs: 0");
    site.set("rest = 'http://me:open-sesame@127.0.0.1:1'");
    let refused = site.run(&["check"]).exits(2).says("use `token`");
    for ran in [checked, refused] {
        assert!(!(ran.stdout + &ran.stderr).contains("open-sesame"));
    }
}

#[test]
fn a_restored_job_whose_checkpoints_are_out_of_sight_keeps_its_files_after_it_is_cancelled() {
    let site = Site::new();
    let (cluster, current) = (Cluster::start().serves(&site), site.temporary("out/p", 10 * DAY));
    site.snapshot(&format!("state/{JOB_A}/chk-5"), 5, 10 * DAY, &Site::writing(&current));
    site.finish(&current);
    let needed_elsewhere = site.temporary("out/p", 5 * DAY);
    cluster.lists(&[checkpointing(JOB_B, 9, Some(&format!("{JOB_A}/chk-5")))]);
    site.sweeps(&[]);
    cluster.lists(&[ended(JOB_B, "CANCELED", 0)]);
    site.sweeps(&[&site.temporary("out/p", 60 * DAY)]);
    assert_eq!(site.reason(&needed_elsewhere), "later_state_unseen");
}

#[test]
fn a_batch_job_keeps_its_files_when_a_failover_gives_it_a_new_start_time() {
    let site = Site::live();
    let cluster = Cluster::start().serves(&site);
    site.temporary("out/q", 4 * DAY);
    for age in [5 * DAY, 0] {
        cluster.lists(&[checkpointing(JOB_A, 1, None), running(BATCH_JOB, age)]);
        site.sweeps(&[&site.orphan()]);
    }
}

#[test]
fn the_savepoint_of_an_earlier_deployment_with_the_id_of_a_running_job_is_not_running() {
    let site = Site::live();
    let cluster = Cluster::start().serves(&site);
    let with_other_operators = metadata(2, SINK + 1, &Site::pending("out", &[&site.orphan()]));
    site.write("state/savepoint-aaaaaa-01/_metadata", &with_other_operators, 20 * DAY);
    let orphan = site.temporary("out/p", 5 * DAY);
    cluster.lists(&[checkpointing(JOB_A, 1, None)]);
    site.sweeps(&[]);
    site.set_clock(NOW + DAY);
    site.sweeps(&[&orphan]);
}

#[test]
fn a_checkpoint_that_a_cancelled_job_left_elsewhere_holds_the_files_of_its_time() {
    let site = Site::live();
    let (cluster, needed) = (Cluster::start().serves(&site), site.temporary("out/q", 4 * DAY));
    cluster.lists(&[checkpointing(JOB_A, 1, None), checkpointing(JOB_B, 9, None)]);
    site.sweeps(&[&site.temporary("out/p", 60 * DAY)]);
    cluster.lists(&[checkpointing(JOB_A, 1, None), ended(JOB_B, "CANCELED", 0)]);
    site.sweeps(&[]);
    assert_eq!(site.reason(&needed), "later_state_unseen");

    site.writes_here(JOB_A, 2, -5 * DAY);
    site.set_clock(NOW + 5 * DAY);
    site.sweeps(&[&site.temporary("out/p", -2 * DAY)]);
    site.set(&format!("rest = '{}'\nretired = 'file:/flink/{JOB_B}/chk-9'", cluster.url));
    site.sweeps(&[&needed]);
}

#[test]
fn a_job_that_is_restored_under_its_id_after_its_cluster_saw_it_end_has_lost_nothing() {
    for while_down in [vec![ended(JOB_A, "FAILED", 4 * DAY)], Vec::new()] {
        let (site, orphan) = with_stalled_job();
        let cluster = Cluster::start().serves(&site);
        cluster.lists(&while_down);
        for days in [0, 1] {
            site.set_clock(NOW + days * DAY);
            site.run(&["sweep"]).exits(0);
        }
        assert!(!site.has(&orphan));
        site.writes_here(JOB_A, 6, -9 * DAY);
        site.set_clock(NOW + 9 * DAY);
        cluster.lists(&[checkpointing(JOB_A, 6, None)]);
        assert_eq!(site.sweeps(&[]).count("purged"), 1);
    }
}
