//! Putting away, purging and putting back.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::site::{DAY, JOB_A, NOW, Site, paths};

/// The batch of a first run at `NOW`.
const BATCH: &str = "out/.lakesweep/20270101T000000.000Z-flink-run-1";

fn with_quarantined() -> (Site, String) {
    let site = Site::live();
    let orphan = site.temporary("out/day=1/hour=2", 30 * DAY);
    site.sweeps(&[&orphan]);
    (site, orphan)
}

#[test]
fn a_file_keeps_its_path_and_bytes_and_its_partition_stays() {
    let (site, orphan) = with_quarantined();
    assert_eq!(fs::read(site.path(orphan.replacen("out", BATCH, 1))).unwrap(), b"records");
    assert!(site.has("out/day=1/hour=2"));
}

#[test]
fn the_quarantine_is_no_more_open_than_the_folder_that_a_file_came_from() {
    let site = Site::live();
    let orphan = site.orphan();
    fs::set_permissions(site.path("out/p"), fs::Permissions::from_mode(0o710)).unwrap();
    site.sweeps(&[&orphan]);
    assert_eq!(site.path(BATCH).join("p").metadata().unwrap().permissions().mode() & 0o777, 0o710);
}

#[test]
fn a_file_is_purged_when_keep_is_over_and_not_before() {
    let (site, orphan) = with_quarantined();
    site.set_clock(NOW + 7 * DAY - 1);
    assert_eq!(site.sweeps(&[]).count("purged"), 0);
    assert_eq!(site.reason(&orphan), "in_quarantine");
    site.set_clock(NOW + 7 * DAY);
    assert_eq!(site.run(&["--json", "plan"]).count("purged"), 1);
    assert_eq!(site.quarantined(), paths(&[&orphan]));
    assert_eq!(site.sweeps(&[]).count("purged"), 1);
    assert!(!site.has(BATCH) && site.has("out/day=1/hour=2"));
}

#[test]
fn only_a_stated_keep_cuts_short_the_one_that_a_file_was_put_away_with() {
    for (then, purged_after) in [("", 90 * DAY), ("[quarantine]\nkeep = '2d'", 2 * DAY)] {
        let site = Site::live();
        site.set("[quarantine]\nkeep = '90d'");
        site.sweeps(&[&site.orphan()]);
        site.set(then);
        site.set_clock(NOW + purged_after - 1);
        assert_eq!(site.sweeps(&[]).count("purged"), 0);
        site.set_clock(NOW + purged_after);
        assert_eq!(site.sweeps(&[]).count("purged"), 1);
    }
}

#[test]
fn even_with_no_keep_a_file_outlasts_the_run_that_moved_it() {
    let site = Site::live();
    site.set("[quarantine]\nkeep = '0s'");
    site.sweeps(&[&site.orphan()]);
    assert_eq!(site.quarantined().len(), 1);
    assert_eq!(site.sweeps(&[]).count("purged"), 1);
}

#[test]
fn nothing_is_purged_unless_all_of_the_pipelines_state_was_read() {
    let (site, _) = with_quarantined();
    site.set_clock(NOW + 8 * DAY);
    site.write("state/job/chk-1/_metadata", b"", 0);
    site.stops(1);
    // An empty mount point reads without an error.
    fs::remove_dir_all(site.path("state")).unwrap();
    fs::create_dir(site.path("state")).unwrap();
    site.stops(3).says("held snapshots and is now empty");
    fs::create_dir(site.path("state/job")).unwrap();
    site.stops(0).says("no job writes here");
}

#[test]
fn a_file_that_a_snapshot_turns_out_to_name_is_put_back_with_its_folders() {
    for later in [0, 8 * DAY] {
        let (site, orphan) = with_quarantined();
        fs::remove_dir_all(site.path("out/day=1")).unwrap();
        site.set_clock(NOW + later);
        site.checkpoint(JOB_A, 2, 0, Site::naming(&[&orphan]));
        site.run(&["sweep"]).exits(0).says("put back 1 file").says("chk-2 names it");
        assert!(site.has(orphan) && !site.has(BATCH));
    }
}

#[test]
fn a_purge_leaves_what_lakesweep_did_not_put_there() {
    let (site, _) = with_quarantined();
    let strangers = [&format!("{BATCH}/day=1/notes"), "out/.lakesweep/mine/notes"];
    strangers.iter().for_each(|path| site.write(path, b"", 30 * DAY));
    site.set_clock(NOW + 8 * DAY);
    assert_eq!(site.sweeps(&[]).count("purged"), 1);
    assert_eq!(site.below("out/.lakesweep"), paths(&strangers));
}

#[test]
fn undo_takes_one_run_and_last_skips_runs_that_moved_nothing() {
    let (site, first) = with_quarantined();
    let [second, third] = [(); 2].map(|()| {
        let orphan = site.orphan();
        site.sweeps(&[&orphan]);
        orphan
    });
    site.sweeps(&[]);
    site.run(&["undo", "last"]).exits(0).says("run 3");
    site.run(&["undo", "1"]).exits(0);
    assert!(site.has(first) && site.has(third));
    assert_eq!(site.quarantined(), paths(&[&second]));
    site.run(&["undo", "4"]).exits(1).says("run 4 moved no file");
    site.run(&["undo", "1"]).exits(1).says("put back already");
    site.run(&["undo", "5"]).exits(1).says("there is no run 5");
    site.run(&["undo", "1", "--catalog", "other.db", "--flink-output", "absent"])
        .exits(1)
        .says("absent");
}

#[test]
fn undo_never_replaces_a_file() {
    let (site, orphan) = with_quarantined();
    site.write(&orphan, b"newer", 0);
    site.run(&["undo", "last"]).exits(3).says("another file is at its old path");
    assert_eq!(fs::read(site.path(&orphan)).unwrap(), b"newer");
    assert_eq!(site.quarantined(), paths(&[&orphan]));
}

#[test]
fn undo_needs_neither_the_catalog_nor_the_state() {
    let (site, orphan) = with_quarantined();
    fs::write(&site.database, "lost").unwrap();
    fs::remove_dir_all(site.path("state")).unwrap();
    site.run(&["undo", "1"]).exits(0);
    assert!(site.has(orphan));
}

#[test]
fn undo_does_not_take_an_unreadable_quarantine_for_an_empty_one() {
    let (site, _) = with_quarantined();
    site.run_with_mode("out/.lakesweep", 0, &["undo", "last"]).exits(1).says("Permission denied");
}

#[test]
fn what_lease_recovery_put_away_is_undone_and_purged_too() {
    let (site, orphan) = with_quarantined();
    site.configure("[leases]\nroots = ['out']");
    for batch in ["20270101T000000.000Z-leases", "20270102T000000.000Z-leases-run-7"] {
        site.write(format!("out/.lakesweep/{batch}/q/.half-written"), b"", 0);
    }
    site.run(&["undo", "last"]).exits(0);
    assert!(site.has("out/q/.half-written"));
    assert_eq!(site.sweeps(&[]).count("purged"), 0);
    site.set_clock(NOW + 7 * DAY);
    assert_eq!(site.sweeps(&[]).count("purged"), 1);
    // Without its pipeline's state, Flink's file in the same quarantine stays.
    assert_eq!(site.quarantined(), paths(&[&orphan]));
}
