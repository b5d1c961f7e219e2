//! Where a reference can hide, and what is not read.

use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering};

use lakesweep::report::Status;
use lakesweep::sweep::Control;

use crate::metadata::{COMPRESSED_HEADER, Piece, Stream, snappy};
use crate::site::{DAY, JOB_A, JOB_B, Site, measure, paths};

/// The size of the blocks in which state is read and compressed.
const BLOCK: usize = 64 << 10;

fn state_file(site: &Site, path: &str, bytes: &[u8]) -> Stream {
    site.write(format!("state/{path}"), bytes, 0);
    Stream::File(format!("file:/another/mount/{path}"), bytes.len() as u64)
}

fn uuid_of(file: &str) -> &[u8] {
    &file.as_bytes()[file.len() - 36..]
}

/// Names one file for each way in which the end of a block can cut its uuid.
fn across_blocks(site: &Site) -> Vec<u8> {
    let mut state = Vec::new();
    for cut in 0..=36 {
        state.resize((cut + 1) * BLOCK - cut, b'-');
        state.extend(uuid_of(&site.orphan()));
    }
    state
}

#[test]
fn finds_a_uuid_wherever_a_block_ends() {
    let site = Site::live();
    let state = state_file(&site, "job/chk-1/plain", &across_blocks(&site));
    site.snapshot("state/job/chk-1", 1, 0, &[Piece::Operator(state)]);
    site.sweeps(&[&site.orphan()]);
}

#[test]
fn finds_a_uuid_wherever_a_compressed_chunk_ends() {
    let site = Site::live();
    let state = [&COMPRESSED_HEADER[..], &snappy(&across_blocks(&site))].concat();
    site.checkpoint(JOB_A, 2, 0, state);
    site.sweeps(&[&site.orphan()]);
}

#[test]
fn finds_compressed_streams_that_start_and_end_amid_other_bytes() {
    let site = Site::live();
    let mut state = Vec::new();
    for start in [BLOCK - 5, 2 * BLOCK - 12, 3 * BLOCK - 30] {
        let needed = site.orphan();
        let id = uuid_of(&needed);
        // Its pieces come first, so that compression leaves no part of the uuid itself.
        let plain = [&id[..12], b" ", &id[12..24], b" ", &id[24..], b" ", id, &[0; 200]].concat();
        let compressed = snappy(&plain);
        assert!(!compressed.windows(18).any(|part| part == &id[..18] || part == &id[18..]));
        state.resize(start, 1);
        state.extend(compressed);
    }
    site.checkpoint(JOB_A, 2, 0, state);
    site.sweeps(&[&site.orphan()]);
}

#[test]
fn finds_a_uuid_wherever_a_channel_buffer_cuts_it() {
    let site = Site::live();
    let cut_at = |cut| {
        let needed = site.orphan();
        let (head, tail) = uuid_of(&needed).split_at(cut);
        Piece::Channel(Stream::Inline([head, &[0, 0, 0x10, 0], tail].concat()))
    };
    site.snapshot("state/job/chk-1", 1, 0, &(0..=36).map(cut_at).collect::<Vec<_>>());
    site.sweeps(&[&site.orphan()]);
}

#[test]
fn finds_state_files_by_name_in_any_state_folder() {
    let site = Site::live();
    let pieces = ["job/taskowned/tm/merged", "restored-from/shared/inherited"]
        .map(|path| Piece::Operator(state_file(&site, path, &Site::naming(&[&site.orphan()]))));
    site.snapshot("state/job/chk-1", 1, 0, &pieces);
    site.sweeps(&[&site.orphan()]);
}

#[test]
fn reads_a_savepoint_behind_a_link() {
    let site = Site::live();
    let needed = site.orphan();
    site.snapshot(
        "archive/kept",
        1,
        0,
        &[Piece::Operator(Stream::Inline(Site::naming(&[&needed])))],
    );
    std::os::unix::fs::symlink("../archive", site.path("state/archive")).unwrap();
    assert_eq!(site.reason(&needed), "named_by_snapshot");
}

#[test]
fn keyed_state_is_counted_and_never_opened() {
    let site = Site::live();
    let terabyte = Stream::File("file:/not/even/mounted".into(), 1 << 40);
    site.snapshot(&format!("state/{JOB_B}/chk-1"), 1, 0, &[Piece::Keyed(terabyte)]);
    let ran = site.sweeps(&[&site.orphan()]);
    let stored =
        site.below("state").into_iter().map(|file| site.path(file).metadata().unwrap().len());
    assert_eq!(measure(&ran, "state_read_bytes"), stored.sum::<u64>());
    assert_eq!(measure(&ran, "state_skipped_bytes"), 1 << 40);
}

#[test]
fn no_state_is_read_for_a_tree_without_temporary_files() {
    let site = Site::new();
    site.write("out/p/part-0-0", b"", DAY);
    site.write("state/job/chk-1/_metadata", b"damaged", 0);
    assert_eq!(measure(&site.sweeps(&[]), "state_read_bytes"), 0);
}

#[test]
fn a_checkpoint_that_is_not_complete_yet_is_passed_over() {
    let site = Site::live();
    site.write(format!("state/{JOB_A}/chk-2/state-so-far"), b"", 0);
    site.sweeps(&[&site.orphan()]);
}

#[test]
fn a_checkpoint_can_be_replaced_at_any_moment_of_the_scan() {
    for moment in 0.. {
        let site = Site::new();
        // Job B vouches for the tree, so missing job A's checkpoint would cost a file.
        site.writes_here(JOB_B, 1, 0);
        let (needed, orphan) = (site.orphan(), site.orphan());
        let checkpoint = |id| {
            let state =
                state_file(&site, &format!("{JOB_A}/chk-{id}/s{id}"), &Site::naming(&[&needed]));
            site.snapshot(&format!("state/{JOB_A}/chk-{id}"), id, 0, &[Piece::Operator(state)]);
        };
        checkpoint(1);
        // The run asks whether to stop before each folder and each read.
        let asked = AtomicUsize::new(0);
        let stop = &|| {
            if asked.fetch_add(1, Ordering::Relaxed) == moment {
                checkpoint(2);
                fs::remove_dir_all(site.path(format!("state/{JOB_A}/chk-1"))).unwrap();
            }
            false
        };
        let report = site.sweep_with(Control { stop, ..Control::default() });
        assert_eq!(report.status, Status::Done, "at moment {moment}: {report:?}");
        assert_eq!(site.quarantined(), paths(&[&orphan]), "at moment {moment}");
        if asked.into_inner() <= moment {
            return assert!(moment > 10);
        }
    }
}
