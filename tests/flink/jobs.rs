//! Several jobs, or several entries, on one tree.

use std::fs;

use crate::metadata::{Piece, Stream, metadata, reference};
use crate::site::{DAY, JOB_A, JOB_B, SINK, Site};

/// Job A stopped at checkpoint 5, ten days ago. Returns a file that only a later job can pass.
fn with_stalled_job() -> (Site, String) {
    let site = Site::new();
    site.writes_here(JOB_A, 5, 10 * DAY);
    let file = site.temporary("out/p", 5 * DAY);
    (site, file)
}

fn sink_state(site: &Site) -> [Piece; 1] {
    [Piece::Operator(Stream::Inline(Site::naming(&[&site.orphan()])))]
}

#[test]
fn the_job_furthest_behind_sets_the_limit_until_it_is_retired() {
    let (site, file) = with_stalled_job();
    site.writes_here(JOB_B, 9, 0);
    site.began(JOB_B, 20 * DAY);
    site.sweeps(&[&site.orphan()]);
    site.run(&["plan"]).exits(0).says(&format!("retired = [\"{JOB_A}\"]"));
    site.set(&format!("retired = ['{}']", JOB_A.to_uppercase()));
    site.sweeps(&[&file]);
}

#[test]
fn a_job_restored_from_another_supersedes_it() {
    let (site, file) = with_stalled_job();
    site.writes_here(JOB_B, 9, 0);
    site.began(JOB_B, 9 * DAY);
    site.sweeps(&[&file]);
}

#[test]
fn a_later_job_whose_checkpoint_ids_start_afresh_supersedes_nothing() {
    let (site, file) = with_stalled_job();
    site.writes_here(JOB_B, 5, 0);
    site.began(JOB_B, 9 * DAY);
    assert_eq!(site.reason(&file), "job_behind");
}

#[test]
fn a_later_job_with_another_sink_supersedes_nothing() {
    let (site, file) = with_stalled_job();
    let other_sink = metadata(9, SINK + 1, &sink_state(&site));
    site.write(format!("state/{JOB_B}/chk-9/_metadata"), &other_sink, 0);
    site.began(JOB_B, 9 * DAY);
    assert_eq!(site.reason(&file), "job_behind");
}

#[test]
fn jobs_that_share_an_id_are_told_apart_by_their_folders() {
    let (site, file) = with_stalled_job();
    site.writes_here(&format!("second/{JOB_A}"), 2, 0);
    site.sweeps(&[]);
    site.set(&format!("retired = ['state/{JOB_A}']"));
    site.sweeps(&[&file]);
}

#[test]
fn an_old_savepoint_of_a_running_job_does_not_hold_it_back() {
    let (site, file) = with_stalled_job();
    site.snapshot("state/savepoint-aaaaaa-0123456789ab", 2, 60 * DAY, &sink_state(&site));
    site.writes_here(JOB_A, 6, 0);
    site.sweeps(&[&file]);
}

#[test]
fn copying_an_old_savepoint_does_not_move_its_job_on() {
    let (site, _) = with_stalled_job();
    site.snapshot("state/savepoint-aaaaaa-0123456789ab", 2, 0, &sink_state(&site));
    site.sweeps(&[]);
}

#[test]
fn unrelated_jobs_neither_vouch_nor_hold_back() {
    let (site, file) = with_stalled_job();
    let theirs = Site::naming(&[&site.temporary("theirs", 0)]);
    site.checkpoint("fresh", 9, 0, theirs.clone());
    site.checkpoint("stale", 9, 80 * DAY, theirs);
    site.sweeps(&[&site.orphan()]);
    assert_eq!(site.reason(&file), "no_later_snapshot");
}

#[test]
fn a_stalled_job_holds_files_back_though_those_that_it_names_were_compacted_away() {
    let site = Site::live();
    let gone = site.temporary("out/p", 0);
    fs::remove_file(site.path(&gone)).unwrap();
    site.checkpoint(JOB_B, 7, 10 * DAY, reference(site.path(gone).to_str().unwrap()));
    assert_eq!(site.reason(&site.temporary("out/p", 5 * DAY)), "job_behind");
}

#[test]
fn overlapping_entries_must_all_agree() {
    let site = Site::live();
    let theirs = site.temporary("out/inner", 30 * DAY);
    let state = [Piece::Operator(Stream::Inline(Site::naming(&[&theirs])))];
    site.snapshot("inner-state/job/chk-1", 1, 10 * DAY, &state);
    site.temporary("out/inner", 5 * DAY);
    // The inner folder is spelt through a link, as a second mount point would be.
    std::os::unix::fs::symlink("out/inner", site.path("alias")).unwrap();
    site.set("[[flink]]\noutput = 'alias'\nstate = ['inner-state']");
    site.sweeps(&[&site.temporary("out/inner", 30 * DAY), &site.temporary("out/p", 5 * DAY)]);
    assert_eq!(site.reason(&theirs), "overlapping_pipeline");
}

#[test]
fn an_entry_whose_state_is_unreadable_stops_only_the_files_that_it_covers() {
    let site = Site::live();
    let (covered, beside) = (site.temporary("out/inner", 30 * DAY), site.orphan());
    site.set("[[flink]]\noutput = 'out/inner'\nstate = ['missing']");
    site.run(&["sweep"]).exits(1);
    assert!(site.has(covered) && !site.has(beside));
}

#[test]
fn a_stalled_job_that_names_only_files_awaiting_compaction_holds_files_back() {
    let site = Site::live();
    let finished = format!("out/p/.uncompacted-part-{}-0-0", uuid::Uuid::new_v4());
    site.write(&finished, b"", 11 * DAY);
    site.checkpoint(JOB_B, 7, 10 * DAY, format!("/elsewhere/{finished}").into());
    assert_eq!(site.reason(&site.temporary("out/p", 5 * DAY)), "job_behind");
}

#[test]
fn a_stalled_job_that_still_writes_is_not_superseded() {
    let (site, writer) = (Site::new(), uuid::Uuid::new_v4());
    let named = site.temporary_of(writer, "out/p", 11 * DAY);
    site.checkpoint(JOB_A, 5, 10 * DAY, Site::naming(&[&named]));
    site.writes_here(JOB_B, 9, 0);
    site.began(JOB_B, 9 * DAY);
    let (of_another_bucket, current) =
        (site.temporary("out/q", 5 * DAY), site.temporary_of(writer, "out/p", 0));
    site.sweeps(&[]);
    site.date(&current, 5 * DAY);
    let idle = fs::File::options().append(true).open(site.path(&current)).unwrap();
    site.sweeps(&[]);
    drop(idle);
    site.sweeps(&[&of_another_bucket, &current]);
}
