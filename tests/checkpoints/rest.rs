//! What Flink's REST API adds, against a stand-in for it.

use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::root::{A, B, C, Root};
use crate::site::{DAY, NOW};

fn listed(id: &str, state: &str, checkpoint: Option<u64>, restored: Option<&str>) -> Value {
    let snapshot =
        |id: u64, path: &str| json!({ "id": id, "external_path": format!("file:/flink/{path}") });
    let completed = checkpoint.map(|number| snapshot(number, &format!("{id}/chk-{number}")));
    let latest =
        json!({ "completed": completed, "restored": restored.map(|path| snapshot(1, path)) });
    json!({ "jid": id, "state": state, "start-time": NOW - 99 * DAY, "end-time": NOW, "latest": latest })
}

fn job_b() -> Value {
    listed(B, "RUNNING", Some(9), None)
}

/// Job B runs, and job A has left a file and no checkpoint.
fn with_cluster(more: &str) -> (Root, Cluster, String) {
    let (root, cluster) = (Root::new(), Cluster::start());
    root.checkpoint(B, 9, 0, &[]);
    root.set(&format!("rest = '{}'\n{more}", cluster.url));
    let file = root.file(A, "shared", 9);
    root.begin(A, 9);
    (root, cluster, file)
}

#[test]
fn a_job_without_a_checkpoint_has_ended_when_its_cluster_says_so() {
    let (root, cluster, file) = with_cluster("");
    cluster.lists(&[job_b(), listed(A, "RUNNING", None, None)]);
    root.sweeps(&[]).says("a cluster is running it");
    cluster.lists(&[job_b(), listed(A, "CANCELED", None, None)]);
    root.sweeps(&[&file]).says("CANCELED");
}

#[test]
fn a_job_without_a_checkpoint_has_ended_once_it_has_been_unlisted_for_min_age() {
    let (root, cluster, file) = with_cluster("");
    cluster.lists(&[job_b()]);
    root.sweeps(&[]);
    root.set_clock(NOW + DAY);
    root.sweeps(&[&file]);
}

#[test]
fn a_running_job_outweighs_retired_and_stops_the_purge() {
    let (root, cluster, file) =
        with_cluster(&format!("retired = '{A}'\n[quarantine]\nkeep = '1h'"));
    cluster.lists(&[job_b()]);
    root.sweeps(&[&file]);
    root.file(A, "shared", 9);
    root.set_clock(NOW + DAY);
    cluster.lists(&[job_b(), listed(A, "RUNNING", None, None)]);
    assert_eq!(root.sweeps(&[]).count("purged"), 0);
}

#[test]
fn a_running_job_with_its_checkpoints_elsewhere_could_need_any_file() {
    let (root, cluster, file) = with_cluster(&format!("retired = '{A}'"));
    cluster.lists(&[job_b(), listed(C, "RUNNING", Some(7), Some(&format!("{A}/chk-5")))]);
    root.sweeps(&[]).says("add their folder to `state`");
    cluster.lists(&[job_b(), listed(C, "FINISHED", None, None)]);
    root.sweeps(&[&file]);
}

#[test]
fn checkpoints_expire_only_once_the_restored_job_has_one_of_its_own() {
    for more in [String::new(), format!("retired = '{A}'")] {
        let (root, cluster, file) = with_cluster(&format!("keep_ended = '2d'\n{more}"));
        let (metadata, source) = (root.checkpoint(A, 5, 8, &[&file]), format!("{A}/chk-5"));
        cluster.lists(&[job_b(), listed(C, "RUNNING", None, Some(&source))]);
        root.sweeps(&[]);
        root.checkpoint(C, 6, 0, &[]);
        cluster.lists(&[job_b(), listed(C, "RUNNING", Some(6), Some(&source))]);
        root.sweeps(&[&metadata, &file]);
    }
}

#[test]
fn a_cancelled_job_keeps_its_checkpoints_until_it_is_retired() {
    let (root, cluster, orphan) = with_cluster("keep_ended = '2d'");
    root.checkpoint(A, 5, 9, &[]);
    cluster.lists(&[job_b(), listed(A, "CANCELED", None, None)]);
    root.sweeps(&[&orphan]);
}

#[test]
fn a_checkpoint_that_a_cancelled_job_left_elsewhere_could_need_any_file() {
    for remedy in ["state = 'other'".into(), format!("retired = '{C}'")] {
        let (root, cluster, file) = with_cluster("");
        let source = format!("{A}/chk-5");
        cluster.lists(&[job_b(), listed(C, "RUNNING", Some(7), Some(&source))]);
        root.sweeps(&[]);
        cluster.lists(&[job_b(), listed(C, "CANCELED", None, None)]);
        root.set_clock(NOW + 2 * DAY);
        root.sweeps(&[]).says("has ended with a checkpoint outside the state folders");
        root.snapshot(&format!("other/{C}/chk-8"), 8, 0, &[]);
        root.set(&format!("rest = '{}'\n{remedy}", cluster.url));
        root.sweeps(&[&file]);
    }
}
