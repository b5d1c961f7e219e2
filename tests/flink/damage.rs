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
    for (target, words) in [("unmounted", "leads nowhere"), (".", "loop of links")] {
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
