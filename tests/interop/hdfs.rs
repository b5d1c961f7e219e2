//! Output and state on a real HDFS.

use std::net::TcpListener;
use std::sync::mpsc::channel;

use crate::lab::{Cluster, Flink, Job, Scene, on_each_flink};
use crate::support::{Backend, Lake, Ran};

on_each_flink!(a_killed_job_is_swept_through_a_name_node_restart);

fn a_killed_job_is_swept_through_a_name_node_restart(flink: Flink) {
    let cluster = Cluster::start(1);
    let mut scene = Scene::on_hdfs(flink, &cluster);
    // Merged files stay open between checkpoints, so the NameNode does not know their length.
    let settings = [
        "execution.checkpointing.file-merging.enabled=true",
        "execution.checkpointing.file-merging.across-checkpoint-boundary=true",
    ];
    let mut job = Job::start(&scene, "a", &settings);
    job.write();
    job.checkpoint();
    let orphans = job.get_ahead_of_a_checkpoint();
    scene.kill();
    let left = scene.temporary_files();
    job.restore(&[]);
    job.work_past_min_age();
    // HDFS holds the dead writer's leases for an hour, and until then its job may be alive.
    scene.expect_held(&orphans, "job_behind");

    cluster.name_node(0, &["crash-after", "2"]);
    for file in &orphans {
        cluster.client(&["recover", file]);
    }
    cluster.wait_for_crash(0);
    cluster.restart(0);
    job.outlive(&left);
    job.finish();
    scene.next_pass();
    // The move whose answer was lost counts once.
    assert_eq!(scene.quarantined(), orphans.len() as u64);
    assert_eq!(cluster.files("/flink/output/.lakesweep").len(), orphans.len());
    scene.verify();

    let moved = scene.lake.run(&["--json", "undo", "last"]).exits(0).count("restored");
    let back = scene.temporary_files();
    assert!(moved > 0 && back.len() as u64 == moved && back.is_subset(&orphans), "{back:?}");
}

/// A pipeline that has stopped and has no state left, so that `--force` sweeps all its closed files.
fn stopped_pipeline(output: &str, more: &str) -> Lake {
    let lake = Lake::new(Backend::Sqlite);
    lake.configure(&format!(
        "[[flink]]\noutput = '{output}'\nstate = []\nstopped = true\nmin_age = '1ms'\n{more}"
    ));
    lake
}

/// Writes closed temporary files, and returns their paths in order.
fn litter(cluster: &Cluster, folder: &str, count: usize) -> Vec<String> {
    let path = |n| format!("{folder}/.part-0-{n:03}.inprogress.{}", uuid::Uuid::new_v4());
    let paths: Vec<_> = (0..count).map(path).collect();
    paths.iter().for_each(|path| cluster.write(path, "x"));
    paths
}

fn force(lake: &Lake) -> Ran {
    lake.run(&["--json", "sweep", "--force"])
}

#[test]
fn a_sweep_goes_on_when_the_standby_takes_over() {
    let cluster = Cluster::start(2);
    // More than one page of a listing.
    let files = litter(&cluster, "/out/day=1", 60);
    let lake = stopped_pipeline(&format!("{}/out", cluster.address("webhdfs", "hdfs")), "");
    cluster.name_node(0, &["crash-after", "20"]);
    let swept = std::thread::scope(|scope| {
        let sweep = scope.spawn(|| force(&lake));
        cluster.wait_for_crash(0);
        cluster.name_node(1, &["activate"]);
        sweep.join().unwrap()
    });
    assert_eq!(swept.exits(0).count("quarantined"), 60);
    assert_eq!(cluster.files("/out/day=1"), [""; 0]);
    assert_eq!(lake.run(&["--json", "undo", "last"]).exits(0).count("restored"), 60);
    assert_eq!(cluster.files("/out"), files);
}

/// These share a cluster, which takes longer to start than they all do to run.
#[test]
fn the_rules_of_hdfs_are_kept() {
    let cluster = Cluster::start(1);
    an_open_file_stays_and_its_writer_is_not_disturbed(&cluster);
    odd_names_are_swept_put_back_and_purged(&cluster);
    undo_replaces_nothing(&cluster);
    permissions_are_not_bypassed(&cluster);
    safe_mode_is_not_bypassed(&cluster);
    tls_needs_a_trusted_certificate(&cluster);
    a_misread_path_is_not_taken_for_a_missing_one(&cluster);
    a_wrong_address_says_what_is_wrong(&cluster);
    a_dead_data_node_is_tried_only_once(&cluster);
}

fn as_superuser(cluster: &Cluster, folder: &str, more: &str) -> Lake {
    stopped_pipeline(&format!("{}{folder}", cluster.address("webhdfs", "hdfs")), more)
}

fn an_open_file_stays_and_its_writer_is_not_disturbed(cluster: &Cluster) {
    let file = format!("/open/.part-0-0.inprogress.{}", uuid::Uuid::new_v4());
    cluster.client(&["open", &file]);
    let lake = as_superuser(cluster, "/open", "");
    assert_eq!(force(&lake).exits(0).says("open_for_writing").count("quarantined"), 0);
    cluster.client(&["close", &file, "still mine"]);
    assert_eq!(cluster.client(&["read", &file]), "still mine");
    assert_eq!(force(&lake).exits(0).count("quarantined"), 1);
}

fn odd_names_are_swept_put_back_and_purged(cluster: &Cluster) {
    let files = litter(cluster, "/odd 100%/at=10%3A00+01;x/東京 😀?#&op=DELETE", 2);
    let lake = as_superuser(cluster, "/odd 100%", "[quarantine]\nkeep = '0s'");
    assert_eq!(force(&lake).exits(0).count("quarantined"), 2);
    lake.run(&["undo", "last"]).exits(0);
    assert_eq!(cluster.files("/odd 100%"), files);
    assert_eq!(force(&lake).exits(0).count("quarantined"), 2);
    assert_eq!(force(&lake).exits(0).count("purged"), 2);
    assert_eq!(cluster.files("/odd 100%"), [""; 0]);
    // The partition stays.
    cluster.client(&["access", files[0].rsplit_once('/').unwrap().0]);
}

fn undo_replaces_nothing(cluster: &Cluster) {
    let files = litter(cluster, "/undo", 3);
    let lake = as_superuser(cluster, "/undo", "");
    force(&lake).exits(0);
    cluster.write(&files[0], "newer");
    cluster.client(&["folder", &files[1], "hdfs", "supergroup", "755"]);
    let undone = lake.run(&["--json", "undo", "last"]).says("place_taken");
    assert_eq!((undone.count("restored"), undone.count("held")), (1, 2));
    assert_eq!(cluster.client(&["read", &files[0]]), "newer");
    assert_eq!(cluster.files("/undo/.lakesweep").len(), 2);
}

fn permissions_are_not_bypassed(cluster: &Cluster) {
    let files = litter(cluster, "/owned/private", 1);
    cluster.client(&["folder", "/owned", "flink", "lake", "755"]);
    cluster.client(&["folder", "/owned/private", "flink", "lake", "705"]);
    let as_user =
        |user| stopped_pipeline(&format!("{}/owned", cluster.address("webhdfs", user)), "");
    let guest = as_user("guest");
    assert_eq!(guest.run(&["--json", "plan", "--force"]).exits(0).count("quarantined"), 1);
    guest.run(&["check"]).exits(1).says("Permission denied: user=guest");
    force(&guest).exits(1).says("Permission denied: user=guest");
    assert_eq!(cluster.files("/owned"), files);

    // What the superuser puts away, the owner can put back, and nobody else can newly see.
    let superuser = as_user("hdfs");
    force(&superuser).exits(0);
    let swept = cluster.files("/owned").remove(0);
    assert_eq!(
        cluster.client(&["access", swept.rsplit_once('/').unwrap().0]),
        "flink:lake rwx---r-x"
    );
    let owner = as_user("flink");
    owner.run(&["check"]).exits(0);
    owner.run(&["undo", "last"]).exits(0);
    assert_eq!(cluster.files("/owned"), files);
}

fn safe_mode_is_not_bypassed(cluster: &Cluster) {
    let files = litter(cluster, "/safe", 2);
    let lake = as_superuser(cluster, "/safe", "");
    cluster.name_node(0, &["safe-mode", "SAFEMODE_ENTER"]);
    assert_eq!(force(&lake).exits(1).says("safe mode").count("failed"), 2);
    assert_eq!(cluster.files("/safe"), files);
    cluster.name_node(0, &["safe-mode", "SAFEMODE_LEAVE"]);
    assert_eq!(force(&lake).exits(0).count("quarantined"), 2);
}

fn tls_needs_a_trusted_certificate(cluster: &Cluster) {
    litter(cluster, "/tls/out", 1);
    cluster.write("/tls/São Paulo;1/chk-1/_metadata", "not Flink's");
    let root = format!("{}/tls", cluster.address("swebhdfs", "hdfs"));
    let lake = Lake::new(Backend::Sqlite);
    lake.configure(&format!("[[flink]]\noutput = '{root}/out'\nstate = '{root}/São Paulo;1'"));
    lake.run(&["plan"]).exits(1).says("certificate");
    // To find that out, it has read the file from the DataNode.
    let trusting = Ran::of(lake.command(&["plan"]).env("SSL_CERT_FILE", cluster.certificate()));
    trusting.exits(1).says("_metadata is not understood");
}

/// This DataNode decodes a path twice.
fn a_misread_path_is_not_taken_for_a_missing_one(cluster: &Cluster) {
    litter(cluster, "/misread/out", 1);
    cluster.write("/misread/at=10%3A00/chk-1/_metadata", "not Flink's");
    let root = format!("{}/misread", cluster.address("webhdfs", "hdfs"));
    let lake = Lake::new(Backend::Sqlite);
    lake.configure(&format!("[[flink]]\noutput = '{root}/out'\nstate = '{root}/at=10%3A00'"));
    lake.run(&["plan"]).exits(1).says("misreads `%` and `+`");
}

fn a_wrong_address_says_what_is_wrong(cluster: &Cluster) {
    let file = litter(cluster, "/wrong", 1).remove(0);
    force(&as_superuser(cluster, "/missing", "")).exits(1).says("does not exist");
    force(&as_superuser(cluster, &file, "")).exits(1).says("not a directory");
    let rpc = cluster.address("hdfs", "hdfs");
    force(&stopped_pipeline(&format!("web{rpc}/wrong"), ""))
        .exits(1)
        .says("dfs.namenode.http-address");
    force(&stopped_pipeline(&format!("{rpc}/wrong"), "")).exits(1).says("write webhdfs://");
}

fn a_dead_data_node_is_tried_only_once(cluster: &Cluster) {
    litter(cluster, "/dead/out", 1);
    // A job's checkpoints are read one by one, and for each the NameNode picks a replica at random.
    let files: Vec<_> = (1..=8).map(|id| format!("/dead/state/chk-{id}/_metadata")).collect();
    files.iter().for_each(|file| cluster.write(file, "not Flink's"));
    let dead = TcpListener::bind(("127.0.0.1", cluster.add_dead_replicas(&files))).unwrap();
    let (tried, attempts) = channel();
    std::thread::spawn(move || dead.incoming().try_for_each(|_| tried.send(())));

    let root = format!("{}/dead", cluster.address("webhdfs", "hdfs"));
    let lake = Lake::new(Backend::Sqlite);
    lake.configure(&format!("[[flink]]\noutput = '{root}/out'\nstate = '{root}/state'"));
    let planned = lake.run(&["--json", "plan"]).exits(1);
    let passes = planned.json()["passes"].to_string();
    assert_eq!(passes.matches("_metadata is not understood").count(), files.len());
    let attempts = attempts.try_iter().count();
    println!("the dead DataNode was tried {attempts} times");
    assert!(attempts <= 1);
}
