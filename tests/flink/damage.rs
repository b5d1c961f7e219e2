//! Evidence that is missing or makes no sense stops its pipeline, and says why.

use std::fs;
use std::os::unix::fs::symlink;

use crate::metadata::{COMPRESSED_HEADER, Piece, Stream, metadata, snappy};
use crate::site::{DAY, JOB_A, JOB_B, SINK, Site};

fn with_orphan() -> Site {
    let site = Site::live();
    site.orphan();
    site
}

fn with_metadata(damage: impl FnOnce(&mut Vec<u8>)) -> Site {
    let site = with_orphan();
    let mut bytes = metadata(1, SINK, &[Piece::Operator(Stream::Inline(vec![7; 100]))]);
    damage(&mut bytes);
    site.write(format!("state/{JOB_B}/chk-1/_metadata"), &bytes, 0);
    site
}

#[test]
fn metadata_that_is_cut_short_is_named() {
    for len in [0, 120] {
        with_metadata(|bytes| bytes.truncate(len)).stops(1).says("cut short").says(JOB_B);
    }
}

#[test]
fn metadata_that_is_not_understood_says_what_is_wrong() {
    with_metadata(|bytes| bytes[0] = 0).stops(1).says("does not start as Flink's metadata");
    with_metadata(|bytes| bytes[7] = 99).stops(1).says("metadata version 99");
    with_metadata(|bytes| bytes[48] = 99).stops(1).says("unknown kind 99");
    with_metadata(|bytes| bytes.push(0)).stops(1).says("bytes after its end");
}

#[test]
fn a_state_file_that_is_missing_or_short_is_named() {
    let site = with_orphan();
    let state = Stream::File("file:/flink/chk-1/sink-state".into(), 10);
    site.snapshot("state/job/chk-1", 1, 0, &[Piece::Operator(state)]);
    site.stops(1).says("sink-state is in no state folder");
    site.write("state/job/chk-1/sink-state", &[0; 9], 0);
    site.stops(1).says("sink-state is cut short");
}

#[test]
fn compressed_state_that_is_damaged_is_not_taken_for_its_end() {
    let site = with_orphan();
    let mut state = [&COMPRESSED_HEADER[..], &snappy(&Site::naming(&[&site.orphan()]))].concat();
    *state.last_mut().unwrap() ^= 1;
    site.checkpoint(JOB_A, 2, 0, state);
    site.stops(1).says("damaged compression");
}

#[test]
fn a_missing_state_folder_stops_even_a_forced_sweep() {
    let site = with_orphan();
    site.configure("[[flink]]\noutput = 'out'\nstate = ['state', 'savepoints']\nstopped = true");
    site.run(&["sweep", "--force"]).exits(1).says("savepoints").says("correct `state`");
    assert!(site.quarantined().is_empty());
}

#[test]
fn anything_unreadable_in_a_state_folder_stops_the_pipeline() {
    let site = with_orphan();
    site.writes_here(JOB_B, 1, 0);
    let job = format!("state/{JOB_B}");
    for path in ["state", &job, &format!("{job}/chk-1"), &format!("{job}/chk-1/_metadata")] {
        site.run_with_mode(path, 0, &["sweep"]).exits(1).says("Permission denied");
        assert!(site.quarantined().is_empty(), "{path}");
    }
}

#[test]
fn a_link_in_a_state_folder_that_leads_nowhere_or_in_a_circle_stops_the_pipeline() {
    for (target, words) in [("unmounted", "points at nothing"), (".", "loop of links")] {
        let site = with_orphan();
        symlink(target, site.path("state/link")).unwrap();
        site.stops(1).says(words);
    }
}

#[test]
fn an_unreadable_output_folder_is_reported_and_the_rest_is_swept() {
    let site = Site::live();
    let (hidden, orphan) = (site.temporary("out/closed", 30 * DAY), site.orphan());
    site.run_with_mode("out/closed", 0, &["sweep"]).exits(1).says("out/closed");
    assert!(site.has(hidden) && !site.has(orphan));
}

#[test]
fn one_broken_pipeline_does_not_stop_the_next() {
    let site = Site::live();
    let orphan = site.orphan();
    let entry = |output| format!("[[flink]]\noutput = '{output}'\nstate = ['state']\n");
    site.configure(&(entry("missing") + &entry("out")));
    site.run(&["sweep"]).exits(1).says("correct `output`");
    assert!(!site.has(orphan));
}

#[test]
fn a_link_in_the_quarantines_place_leads_no_file_out_of_the_root() {
    let site = with_orphan();
    fs::create_dir(site.path("outside")).unwrap();
    symlink("../outside", site.path("out/.lakesweep")).unwrap();
    site.stops(1).says(".lakesweep");
    assert_eq!(fs::read_dir(site.path("outside")).unwrap().count(), 0);
}

#[test]
fn a_state_folder_that_has_become_empty_is_refused_until_one_run_is_forced() {
    let site = Site::live();
    site.configure("[[flink]]\noutput = 'out'\nstate = ['state', 'savepoints']");
    let needed = site.orphan();
    site.snapshot("savepoints/savepoint-aaaaaa-01", 0, 20 * DAY, &Site::pending("out", &[&needed]));
    site.sweeps(&[&site.orphan()]);

    fs::remove_dir_all(site.path("savepoints/savepoint-aaaaaa-01")).unwrap();
    for _ in 0..2 {
        site.stops(3).says("savepoints held snapshots and is now empty").says("--force --only");
    }
    site.run(&["sweep", "--force"]).exits(0);
    assert!(!site.has(needed));
    site.sweeps(&[&site.orphan()]);
}

#[test]
fn an_unreadable_snapshot_stops_only_the_pipelines_that_list_it_and_have_not_retired_its_job() {
    let site = Site::live();
    let orphan = site.orphan();
    site.write(format!("old/{JOB_B}/chk-1/_metadata"), b"", 300 * DAY);
    let other = site.temporary("other", 30 * DAY);
    site.set("[[flink]]\noutput = 'other'\nstate = ['state', 'old']\nstopped = true");
    site.run(&["sweep", "--force", "--only", "*"]).exits(1).says("add its path to `retired`");
    assert!(!site.has(orphan) && site.has(other));

    site.configure(&format!(
        "[[flink]]\noutput = 'out'\nstate = ['state', 'old']\nretired = '{JOB_B}'"
    ));
    site.sweeps(&[&site.orphan()]);
}

#[test]
fn retiring_a_folder_does_not_excuse_a_damaged_savepoint_in_it_that_is_named_like_a_checkpoint() {
    let site = Site::live();
    let orphan = site.orphan();
    site.write(format!("state/{JOB_B}/chk-backup/_metadata"), b"damaged", 10 * DAY);
    site.set(&format!("retired = '{JOB_B}'"));
    site.stops(1).says("chk-backup");
    site.set(&format!("retired = '{JOB_B}/chk-backup'"));
    site.sweeps(&[&orphan]);
}

#[test]
fn a_checkpoint_that_flink_was_discarding_is_no_damage() {
    let site = Site::new();
    let gone = Stream::File("file:/flink/chk-1/sink-state".into(), 10);
    site.snapshot(&format!("state/{JOB_A}/chk-1"), 1, 9 * DAY, &[Piece::Operator(gone)]);
    site.writes_here(JOB_A, 2, 0);
    site.sweeps(&[&site.orphan()]);
}

#[test]
fn a_claimed_checkpoint_may_have_lost_merged_files_and_no_others() {
    let path = || format!("file:/flink/{JOB_A}/taskowned/tm/sink-state");
    let site = with_orphan();
    let with_state = |state| {
        site.snapshot(&format!("state/{JOB_B}/chk-0"), 0, 9 * DAY, &[Piece::Operator(state)])
    };
    with_state(Stream::File(path(), 10));
    site.stops(1).says("sink-state is in no state folder");
    with_state(Stream::Segment(path(), 10));
    assert_eq!(site.run(&["--json", "sweep"]).exits(0).count("quarantined"), 1);
}

#[test]
fn only_the_metadata_versions_of_flink_1_11_to_2_x_are_read() {
    let too_old = with_metadata(|bytes| bytes[7] = 2).stops(1).says("Flink 1.10 or older");
    assert!(!too_old.stdout.contains("backup"));
    with_metadata(|bytes| bytes[7] = 7).stops(1).says("metadata version 7, where 3 to 6 are known");
}
