//! Which jobs may be alive, going by the files alone.

use uuid::Uuid;

use crate::jobs::with_stalled_job;
use crate::metadata::{Piece, Stream, metadata, of_stop};
use crate::site::{DAY, JOB_A, JOB_B, NOW, SINK, Site, paths};
use crate::support::{HOUR, Ran};

/// What application mode with high availability makes of a cluster's name.
const HA_JOB: &str = "000000006e6b13320000000000000000";

/// Job A was writing the first file at its checkpoint 5, ten days ago, and made the second after it.
fn with_job_in_mid_file() -> (Site, String, String) {
    let site = Site::new();
    let (current, later) = (site.temporary("out/p", 10 * DAY), site.temporary("out/q", 9 * DAY));
    site.snapshot(&format!("state/{JOB_A}/chk-5"), 5, 10 * DAY, &Site::writing(&current));
    (site, current, later)
}

fn idle() -> [Piece; 1] {
    [Piece::Writer(Vec::new())]
}

#[test]
fn a_later_job_with_the_same_sink_and_higher_ids_proves_nothing() {
    let (site, _, pending) = with_job_in_mid_file();
    site.writes_here(JOB_B, 9, 0);
    site.began(JOB_B, 8 * DAY);
    site.sweeps(&[&site.orphan()]).says(&format!("retired = [\\\"{JOB_A}\\\"]")).says("`rest`");
    assert_eq!(site.reason(&pending), "job_behind");
}

#[test]
fn a_job_has_ended_once_a_later_one_names_the_file_that_it_was_writing() {
    let (site, current, orphan) = with_job_in_mid_file();
    site.snapshot(&format!("state/{JOB_B}/chk-6"), 6, 0, &Site::writing(&current));
    site.sweeps(&[&orphan]);
}

#[test]
fn a_job_has_ended_once_the_file_that_it_was_writing_is_finished_and_a_successor_is_in_sight() {
    let (site, current, orphan) = with_job_in_mid_file();
    site.finish(&current);
    site.writes_here(JOB_B, 6, 0);
    site.sweeps(&[&orphan]);
}

#[test]
fn a_job_has_ended_once_a_later_one_names_one_of_its_state_files() {
    let site = Site::new();
    let shared = format!("file:/flink/{JOB_A}/shared/{}", Uuid::new_v4());
    for (job, id, age) in [(JOB_A, 5, 10 * DAY), (JOB_B, 6, 0)] {
        let [writer, committer] = Site::pending("out", &[&site.orphan()]);
        let keyed = Piece::Keyed(Stream::File(shared.clone(), 1));
        site.snapshot(&format!("state/{job}/chk-{id}"), id, age, &[writer, committer, keyed]);
    }
    site.sweeps(&[&site.temporary("out/p", 5 * DAY)]);
}

#[test]
fn a_pending_file_that_is_finished_shows_no_restore() {
    let site = Site::new();
    site.finish(&site.writes_here(JOB_A, 5, 10 * DAY));
    site.writes_here(JOB_B, 6, 0);
    let pending = site.temporary("out/p", 5 * DAY);
    site.sweeps(&[&site.orphan()]);
    assert_eq!(site.reason(&pending), "job_behind");
}

#[test]
fn jobs_that_checkpointed_side_by_side_did_not_restore_each_other() {
    let (site, current, pending) = with_job_in_mid_file();
    site.snapshot(&format!("state/{JOB_B}/chk-6"), 6, 0, &Site::writing(&current));
    site.began(JOB_B, 11 * DAY);
    site.sweeps(&[&site.orphan()]);
    assert_eq!(site.reason(&pending), "job_behind");
}

#[test]
fn a_finished_file_with_no_successor_in_sight_shows_state_that_is_not() {
    let (site, current, needed_elsewhere) = with_job_in_mid_file();
    site.finish(&current);
    for more in ["", "stopped = true"] {
        site.set(more);
        site.sweeps(&[&site.orphan()]).says("later state exists");
        assert_eq!(site.reason(&needed_elsewhere), "later_state_unseen");
    }
    site.set(&format!("retired = '{JOB_A}'"));
    site.sweeps(&[]);
    site.set(&format!("retired = '{JOB_A}'\nstopped = true"));
    site.sweeps(&[&needed_elsewhere]);
}

#[test]
fn a_job_that_was_stopped_with_a_savepoint_has_ended_and_wrote_nothing_after_it() {
    let site = Site::new();
    let state = metadata(5, SINK, &Site::pending("out", &[&site.orphan()]));
    site.write("state/savepoint-aaaaaa-01/_metadata", &of_stop(state), 10 * DAY);
    let of_a_successor = site.temporary("out/p", 5 * DAY);
    site.sweeps(&[&site.temporary("out/p", 10 * DAY + HOUR)]);
    site.writes_here(JOB_B, 1, 0);
    site.sweeps(&[&of_a_successor]);
}

#[test]
fn retiring_the_only_job_frees_the_files_after_its_last_checkpoint() {
    let (site, file) = with_stalled_job();
    site.sweeps(&[]);
    site.configure("");
    let flags = ["sweep", "--flink-output", "out", "--flink-state", "state", "--retired", JOB_A];
    site.run(&[&flags[..], &["--min-age", "6 days"]].concat()).exits(0);
    assert!(site.has(&file));
    site.run(&flags).exits(0);
    assert!(!site.has(&file));
}

#[test]
fn a_stopped_pipeline_needs_no_config_and_no_state() {
    let site = Site::new();
    let orphan = site.temporary("out/p", 2000 * DAY);
    let sweep =
        |more: &[&str]| Ran::of(site.binary().args(["sweep", "--flink-output", "out"]).args(more));
    sweep(&[]).exits(2).says("--flink-state");
    sweep(&["--stopped"]).exits(3);
    sweep(&["--stopped", "--force"]).exits(0);
    assert!(!site.has(orphan));
}

#[test]
fn a_sign_of_life_outweighs_retired() {
    let (site, bucket) = (Site::new(), Uuid::new_v4());
    let named = site.temporary_of(bucket, "out/p", 11 * DAY);
    site.snapshot(&format!("state/{JOB_A}/chk-5"), 5, 10 * DAY, &Site::writing(&named));
    site.set(&format!("retired = '{JOB_A}'"));
    let (of_another_bucket, current) =
        (site.temporary("out/q", 5 * DAY), site.temporary_of(bucket, "out/p", 0));
    site.sweeps(&[&site.orphan()]).says("shows signs of life although it is in `retired`");
    site.date(&current, 5 * DAY);
    site.sweeps(&[&of_another_bucket, &current]);
}

#[test]
fn a_job_whose_last_checkpoint_was_idle_still_holds_files_back() {
    let site = Site::live();
    site.write(format!("state/{JOB_B}/chk-3/_metadata"), &metadata(3, SINK + 1, &idle()), 10 * DAY);
    let pending = site.temporary("out/p", 5 * DAY);
    site.sweeps(&[&site.orphan()]);
    assert_eq!(site.reason(&pending), "job_behind");
}

#[test]
fn an_idle_job_is_not_mistaken_for_a_stopped_pipeline() {
    let site = Site::new();
    site.snapshot(&format!("state/{JOB_A}/chk-3"), 3, 0, &idle());
    site.orphan();
    let said = site.sweeps(&[]).says("it is idle").stdout;
    assert!(!said.contains("stopped = true") && !said.contains("is `state` right"), "{said}");
}

#[test]
fn an_idle_job_speaks_for_the_folder_that_it_was_seen_to_write_or_took_over() {
    let site = Site::live();
    site.sweeps(&[]);
    std::fs::remove_dir_all(site.path(format!("state/{JOB_A}/chk-1"))).unwrap();
    std::fs::remove_dir_all(site.path("out/p")).unwrap();
    site.snapshot(&format!("state/{JOB_A}/chk-2"), 2, 0, &idle());
    site.sweeps(&[&site.orphan()]);

    let (site, current, orphan) = with_job_in_mid_file();
    site.finish(&current);
    site.snapshot(&format!("state/{JOB_B}/chk-9"), 9, 0, &idle());
    site.sweeps(&[&orphan]);
}

#[test]
fn jobs_in_one_checkpoint_folder_are_told_apart() {
    for (folder, other_sink) in
        [("state", SINK + 1), ("state", SINK), (&format!("state/{HA_JOB}"), SINK)]
    {
        let site = Site::new();
        site.snapshot(
            &format!("{folder}/chk-1"),
            1,
            10 * DAY,
            &Site::pending("out", &[&site.orphan()]),
        );
        let other = metadata(6, other_sink, &Site::pending("out", &[&site.orphan()]));
        site.write(format!("{folder}/chk-6/_metadata"), &other, 0);
        let pending = site.temporary("out/p", 5 * DAY);
        site.sweeps(&[&site.orphan()]).says(&format!("{folder}/chk-1"));
        site.set(&format!("retired = '{}'", site.path(folder).join("chk-1").display()));
        site.sweeps(&[&pending]);
    }
}

#[test]
fn a_savepoint_under_high_availability_moves_no_job_on() {
    let site = Site::new();
    site.writes_here(HA_JOB, 1, 10 * DAY);
    site.snapshot(
        "state/savepoint-000000-01",
        4,
        0,
        &Site::pending("other", &["other/.a.inprogress.x"]),
    );
    site.temporary("out/p", 5 * DAY);
    site.sweeps(&[&site.orphan()]);
}

#[test]
fn a_jobs_own_old_savepoint_under_high_availability_does_not_hold_it_back() {
    let site = Site::new();
    let current = site.temporary("out/p", 10 * DAY);
    site.snapshot("state/savepoint-000000-01", 4, 10 * DAY, &Site::writing(&current));
    site.finish(&current);
    site.writes_here(HA_JOB, 90, 0);
    site.began(HA_JOB, 50 * DAY);
    site.sweeps(&[&site.temporary("out/p", 5 * DAY)]);
}

#[test]
fn a_file_that_its_job_went_past_is_never_purged_and_says_how_to_publish_it() {
    let (site, bucket) = (Site::live(), Uuid::new_v4());
    let (taken, orphan) = (site.temporary_of(bucket, "out/p", 30 * DAY), site.orphan());
    site.sweeps(&[&taken, &orphan]);
    site.write(format!("out/p/part-{bucket}-1"), b"later records", 0);
    site.set_clock(NOW + 8 * DAY);
    let advice = format!("to {}", site.path(format!("out/p/part-{bucket}-0")).display());
    site.run(&["sweep", "--force"]).exits(1).says("committed later files without it").says(&advice);
    assert_eq!(site.quarantined(), paths(&[&taken]));
}

#[test]
fn the_files_of_a_retired_job_that_runs_again_are_never_purged() {
    let (site, file) = with_stalled_job();
    site.set(&format!("retired = '{JOB_A}'"));
    site.sweeps(&[&file, &site.orphan()]);
    site.writes_here(JOB_A, 6, -2 * DAY);
    for days in [8, 20] {
        site.set_clock(NOW + days * DAY);
        site.run(&["sweep"]).exits(1).says("has run again since");
        assert_eq!(site.quarantined(), paths(&[&file]));
    }
}

#[test]
fn a_file_that_was_compacted_away_shows_a_restore() {
    let site = Site::new();
    let bucket = Uuid::new_v4();
    let current = format!("out/p/..part-{bucket}-4.inprogress.{}", Uuid::new_v4());
    site.write(&current, b"records", 10 * DAY);
    site.snapshot(&format!("state/{JOB_A}/chk-5"), 5, 10 * DAY, &Site::writing(&current));
    site.writes_here(JOB_B, 6, 0);
    let orphan = site.temporary("out/p", 5 * DAY);
    site.sweeps(&[]);
    std::fs::remove_file(site.path(&current)).unwrap();
    // The later job names this after one of its inputs, so it is no sign that the first is alive.
    site.write(format!("out/p/.compacted-part-{bucket}-3.inprogress.{}", Uuid::new_v4()), b"", 0);
    site.sweeps(&[&orphan]);
}

#[test]
fn a_file_that_its_job_went_past_outlasts_the_evidence_for_that() {
    let (site, file) = with_stalled_job();
    site.set(&format!("retired = '{JOB_A}'"));
    site.sweeps(&[&file, &site.orphan()]);
    site.writes_here(JOB_A, 6, -DAY);
    site.set_clock(NOW + DAY);
    site.run(&["sweep"]).exits(1).says("has run again since");

    std::fs::remove_dir_all(site.path(format!("state/{JOB_A}"))).unwrap();
    site.writes_here(JOB_B, 7, -20 * DAY);
    site.set_clock(NOW + 20 * DAY);
    let swept = site.run(&["--json", "sweep"]).exits(1).says("has run again since");
    assert_eq!(swept.count("purged"), 1);
    assert!(site.quarantined().is_superset(&paths(&[&file])));
}

/// Under high availability each deployment has the same id, and nobody tidies up `retired`.
#[test]
fn a_job_that_has_run_again_is_not_ended_by_what_was_said_before() {
    for declared in [format!("retired = '{HA_JOB}'"), "stopped = true".into()] {
        let site = Site::new();
        site.writes_here(HA_JOB, 5, 10 * DAY);
        site.set(&declared);
        site.sweeps(&[]);
        site.writes_here(HA_JOB, 6, -DAY);
        let pending = site.temporary("out/p", -2 * DAY);
        site.set_clock(NOW + 4 * DAY);
        let latest = site.path(format!("state/{HA_JOB}/chk-6"));
        site.sweeps(&[&site.orphan()]);
        site.run(&["plan"]).exits(0).says(&format!("retired = [{latest:?}]"));
        site.set(&format!("retired = [{latest:?}, '{HA_JOB}/chk-5']"));
        site.sweeps(&[&pending]);
    }
}

#[test]
fn the_savepoint_of_a_stop_does_not_end_a_job_that_began_afresh_under_its_id() {
    let site = Site::new();
    let state = metadata(500, SINK, &Site::pending("out", &[&site.orphan()]));
    site.write("state/savepoint-aaaaaa-01/_metadata", &of_stop(state), 20 * DAY);
    site.writes_here(JOB_A, 3, 10 * DAY);
    site.writes_here(JOB_B, 9, 0);
    let pending = site.temporary("out/p", 5 * DAY);
    site.sweeps(&[&site.temporary("out/p", 15 * DAY)]);
    assert_eq!(site.reason(&pending), "job_behind");
}

#[test]
fn a_new_job_in_the_folder_of_an_ended_one_is_not_that_job_running_again() {
    let site = Site::new();
    site.writes_here(HA_JOB, 5, 10 * DAY);
    site.set(&format!("retired = '{HA_JOB}/chk-5'"));
    site.sweeps(&[&site.temporary("out/p", 5 * DAY)]);
    site.writes_here(HA_JOB, 90, -8 * DAY);
    site.set_clock(NOW + 8 * DAY);
    assert_eq!(site.sweeps(&[]).count("purged"), 1);
}

#[test]
fn what_was_said_before_a_job_began_does_not_end_it() {
    for (declared, job) in
        [(format!("retired = '{HA_JOB}'"), HA_JOB), ("stopped = true".into(), JOB_B)]
    {
        let site = Site::new();
        site.writes_here(HA_JOB, 5, 10 * DAY);
        site.set(&declared);
        site.sweeps(&[&site.temporary("out/p", 5 * DAY)]);
        site.writes_here(job, 90, -DAY);
        let pending = site.temporary("out/p", -2 * DAY);
        site.set_clock(NOW + 4 * DAY);
        site.sweeps(&[&site.orphan()]);
        assert_eq!(site.reason(&pending), "no_later_snapshot");
    }
}

#[test]
fn a_pipeline_that_has_run_without_stopped_can_be_stopped_again() {
    let (site, file) = with_stalled_job();
    site.set("stopped = true");
    site.sweeps(&[&file]);
    site.set("");
    site.writes_here(JOB_B, 9, -DAY);
    site.set_clock(NOW + DAY);
    site.sweeps(&[]);
    site.set("stopped = true");
    site.set_clock(NOW + 4 * DAY);
    site.sweeps(&[&site.temporary("out/p", -2 * DAY)]);
}

#[test]
fn an_old_entry_in_retired_does_not_excuse_a_later_snapshot_that_cannot_be_read() {
    let site = Site::live();
    site.write(format!("state/{HA_JOB}/chk-5/_metadata"), b"damaged", 10 * DAY);
    site.set(&format!("retired = '{HA_JOB}'"));
    site.sweeps(&[&site.orphan()]);
    site.write(format!("state/{HA_JOB}/chk-9/_metadata"), b"damaged", -DAY);
    site.set_clock(NOW + 2 * DAY);
    let orphan = site.orphan();
    site.stops(1).says("chk-9");
    site.set(&format!("retired = ['{HA_JOB}', '{HA_JOB}/chk-9']"));
    site.sweeps(&[&orphan]);
}

#[test]
fn the_next_checkpoint_id_in_a_shared_folder_does_not_hide_a_stalled_job() {
    let site = Site::new();
    let named = site.writes_here(HA_JOB, 5, 10 * DAY);
    site.writes_here(HA_JOB, 6, 0);
    let pending = site.temporary("out/p", 5 * DAY);
    site.sweeps(&[&site.orphan()]);
    std::fs::remove_dir_all(site.path(format!("state/{HA_JOB}/chk-5"))).unwrap();
    site.sweeps(&[&named, &pending]);
}

#[test]
fn an_idle_job_that_was_seen_to_write_elsewhere_holds_nothing_back() {
    for (job, is_one_deployment) in [(JOB_B, true), (HA_JOB, false)] {
        let (site, folder) = (Site::live(), format!("state/{job}"));
        let theirs = site.temporary("theirs/p", 11 * DAY);
        site.snapshot(
            &format!("{folder}/chk-2"),
            2,
            11 * DAY,
            &Site::pending("theirs", &[&theirs]),
        );
        site.sweeps(&[]);
        std::fs::remove_dir_all(site.path(&folder)).unwrap();
        site.snapshot(&format!("{folder}/chk-3"), 3, 10 * DAY, &idle());
        let (old, later) = (site.orphan(), site.temporary("out/p", 5 * DAY));
        site.sweeps(&[&*old, &*later][..1 + usize::from(is_one_deployment)]);
    }
}
