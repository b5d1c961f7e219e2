//! What goes from the folder of a job that has ended, and what shows that it has.

use std::os::unix::fs::symlink;

use crate::metadata::Piece;
use crate::root::{A, B, C, FIXED, Root};
use crate::site::{DAY, NOW};

#[test]
fn a_restored_job_loses_only_what_no_snapshot_names() {
    let (root, inherited, own) = Root::with_restore();
    let areas =
        ["shared", "taskowned", "dstl", "chk-6", "shared/op_Map_1_2/db", "taskowned/job_1_tm_2"];
    let orphans = areas.map(|area| root.file(A, area, 39));
    root.sweeps(&orphans.each_ref().map(String::as_str)).says(&format!("job {B} was restored"));
    assert_eq!([root.reason(&inherited), root.reason(&own)], ["needed"; 2]);
    assert!(!root.has(format!("state/{A}/chk-6")), "an empty checkpoint folder is left");
}

#[test]
fn silence_proves_nothing_and_retired_does() {
    let root = Root::new();
    root.checkpoint(A, 5, 400, &[]);
    root.checkpoint(B, 900, 0, &[]);
    let orphan = root.file(A, "shared", 399);
    root.sweeps(&[]).says("nothing shows that it has ended");
    root.set(&format!("retired = '{A}'"));
    root.sweeps(&[&orphan]);
}

#[test]
fn a_folder_whose_last_checkpoint_was_claimed_keeps_what_its_heirs_need() {
    let root = Root::new();
    let (of_a, of_b) = (root.file(A, "shared", 90), root.file(B, "shared", 60));
    let orphans = [root.file(A, "shared", 80), root.file(B, "chk-7", 50)];
    root.checkpoint(C, 9, 0, &[&of_a, &of_b]);
    root.sweeps(&[&orphans[0], &orphans[1]]);
    assert_eq!(root.reason(&of_a), "needed_by_another_job");
}

#[test]
fn a_restore_is_remembered_after_its_proof_is_compacted_away() {
    let root = Root::new();
    let inherited = root.file(A, "shared", 90);
    root.checkpoint(B, 9, 0, &[&inherited]);
    root.sweeps(&[]);
    root.checkpoint(B, 10, 0, &[]);
    root.remove(&format!("state/{B}/chk-9"));
    root.sweeps(&[&inherited]);
    assert!(!root.has(format!("state/{A}")), "the empty folder of an ended job is left");
}

#[test]
fn a_remembered_restore_frees_nothing_while_the_successors_checkpoints_are_out_of_sight() {
    for leaving in [format!("state/{B}"), format!("state/{B}/chk-9")] {
        let root = Root::new();
        let [needed, compacted] = [(); 2].map(|()| root.file(A, "shared", 90));
        root.checkpoint(C, 1, 0, &[]);
        root.file(B, "shared", 0);
        root.checkpoint(B, 9, 0, &[&needed, &compacted]);
        root.sweeps(&[]);

        // The folder is moved, or a job that checkpoints elsewhere claims the checkpoint.
        root.remove(&leaving);
        root.snapshot(&format!("moved/{B}/chk-10"), 10, 0, &[Piece::Keyed(Root::handle(&needed))]);
        root.sweeps(&[]).says("add their new folder to `state`");
        root.set("state = 'moved'");
        root.sweeps(&[&compacted]);
    }
}

#[test]
fn a_file_from_after_the_restore_outweighs_the_memory_of_it() {
    let root = Root::new();
    let inherited = root.file(A, "shared", 90);
    root.checkpoint(B, 9, 0, &[&inherited]);
    root.sweeps(&[]);
    root.checkpoint(B, 10, 0, &[]);
    root.remove(&format!("state/{B}/chk-9"));
    root.file(A, "shared", 5);
    root.sweeps(&[]);
}

#[test]
fn a_folder_that_is_still_written_to_has_not_ended_though_it_is_retired() {
    let root = Root::new();
    root.checkpoint(A, 5, 10, &[]);
    let live_files = [9, 0].map(|days| root.file(A, "shared/op_Map_1_2/db", days));
    root.set(&format!("retired = '{A}'"));
    root.sweeps(&[]).says("it has been active lately");
    root.set_clock(NOW + DAY);
    root.sweeps(&[&live_files[0], &live_files[1]]);
}

#[test]
fn a_young_file_from_before_the_restore_holds_back_only_itself() {
    let root = Root::new();
    let (inherited, old) = (root.file(A, "shared", 9), root.file(A, "shared", 8));
    let young = root.file(A, "shared", 0);
    root.date(&young, DAY / 2);
    root.checkpoint(B, 9, 0, &[&inherited]);
    root.sweeps(&[&old]);
    assert_eq!(root.reason(&young), "too_young");
}

#[test]
fn a_changelog_in_another_folder_is_not_taken_for_an_ended_job() {
    for (job, changelog) in [(A, A), (FIXED, FIXED), ("app", A)] {
        let root = Root::new();
        let [named, unnamed] =
            [9, 8].map(|days| root.file(&format!("log/{changelog}"), "dstl", days));
        root.checkpoint(job, 5, 7, &[&named]);
        root.sweeps(&[]);
        root.set(&format!("retired = ['{job}', '{changelog}']"));
        root.sweeps(&[&unnamed]);
    }
}

#[test]
fn a_folder_of_several_jobs_has_ended_only_when_all_of_them_have() {
    let root = Root::new();
    root.checkpoint("app", 5, 30, &[]);
    root.checkpoint("app", 70, 20, &[]);
    let orphan = root.file("app", "taskowned", 25);
    root.set("retired = 'app/chk-5'\nkeep_ended = '1d'");
    root.sweeps(&[]);
    root.set("retired = ['app/chk-5', 'app/chk-70']");
    root.sweeps(&[&orphan]);
}

#[test]
fn deployments_with_one_job_id_are_told_apart() {
    let root = Root::new();
    let jobs = ["orders", "returns"].map(|name| format!("{name}/{FIXED}"));
    let orphans = jobs.each_ref().map(|job| root.file(job, "taskowned", 9));
    jobs.iter().for_each(|job| drop(root.checkpoint(job, 5, 8, &[])));
    root.set(&format!("retired = '{}'", jobs[0]));
    root.sweeps(&[&orphans[0]]);
}

#[test]
fn nothing_that_flink_did_not_name_goes() {
    let (root, ..) = Root::with_restore();
    let orphan = root.file(A, "shared", 60);
    let (folder, name) = orphan.rsplit_once('/').unwrap();
    let checksum = format!("{folder}/.{name}.crc");
    let unfinished = format!("state/{A}/chk-6/._metadata.inprogress.{name}");
    let others = [
        root.file(A, "shared/backup", 60),
        root.file(A, "savepoint-aaaaaa-0123456789ab", 60),
        root.file("team", "shared", 60),
        format!("{orphan}.bak"),
        format!("{folder}/notes.txt"),
        format!("state/{A}/{name}"),
    ];
    others.iter().chain([&checksum, &unfinished]).for_each(|path| root.write(path, b"x", 60 * DAY));
    let link = format!("{folder}/{}", uuid::Uuid::new_v4());
    symlink(root.path(&others[0]), root.path(&link)).unwrap();
    root.set(&format!("retired = ['{A}', 'team']"));
    root.sweeps(&[&orphan, &checksum, &unfinished]);
    others.iter().chain([&link]).for_each(|path| assert_eq!(root.reason(path), "not_a_state_file"));
}

#[test]
fn a_file_of_unknown_age_stays() {
    let (root, ..) = Root::with_restore();
    let (undated, dated) = (root.file(A, "shared", 0), root.file(A, "shared", 60));
    root.date(&undated, NOW);
    root.sweeps(&[&dated]);
    assert_eq!(root.reason(&undated), "unknown_age");
}

#[test]
fn a_snapshot_protects_a_file_from_any_folder_that_the_config_names() {
    for more in [
        "state = 'other'",
        "[[checkpoints]]\nroot = 'other'",
        "[[flink]]\noutput = 'out'\nstate = 'other'",
    ] {
        let root = Root::new();
        let (needed, orphan) = (root.file(A, "shared", 9), root.file(A, "shared", 9));
        root.checkpoint(A, 5, 8, &[]);
        root.snapshot(&format!("other/{B}/chk-9"), 9, 0, &[Piece::Keyed(Root::handle(&needed))]);
        root.set(&format!("name = 'mine'\nretired = '{A}'\n{more}"));
        root.run(&["sweep", "--only", "mine"]).exits(0);
        assert!(root.has(needed) && !root.has(orphan), "{more}");
    }
}

#[test]
fn the_folder_of_one_job_as_the_root_is_protected_by_the_jobs_beside_it() {
    let root = Root::new();
    let (needed, orphan) = (root.file(A, "shared", 9), root.file(A, "shared", 9));
    root.checkpoint(A, 4, 8, &[]);
    root.checkpoint(B, 9, 0, &[&needed]);
    root.configure(&format!("[[checkpoints]]\nroot = 'state/{A}'\nretired = '{A}'"));
    root.run(&["sweep"]).exits(0);
    assert!(root.has(needed) && !root.has(orphan));
}

#[test]
fn a_file_is_put_back_when_a_snapshot_that_needs_it_turns_up_and_the_rest_is_purged() {
    let (root, ..) = Root::with_restore();
    let [keyed, operator, orphan] = [(); 3].map(|()| root.file(A, "shared", 60));
    root.sweeps(&[&keyed, &operator, &orphan]);
    let pieces = [Piece::Keyed(Root::handle(&keyed)), Piece::Operator(Root::handle(&operator))];
    root.checkpoint_of(C, 3, 0, &pieces);
    root.set_clock(NOW + 8 * DAY);
    assert_eq!(root.run(&["--json", "sweep"]).count("restored"), 2);
    root.run(&["sweep"]).exits(0);
    assert!(root.has(keyed) && root.has(operator) && !root.has(orphan));
    assert_eq!(root.below("state/.lakesweep").len(), 0);
}

#[test]
fn another_entrys_state_that_is_unreadable_or_unmounted_stops_the_root() {
    let root = Root::new();
    let (needed, orphan) = (root.file(A, "shared", 9), root.file(A, "shared", 9));
    root.checkpoint(A, 5, 8, &[]);
    root.snapshot(&format!("other/{B}/chk-9"), 9, 0, &[Piece::Keyed(Root::handle(&needed))]);
    root.set(&format!("name = 'mine'\nretired = '{A}'\n[[checkpoints]]\nroot = 'other'"));
    root.run(&["sweep"]).exits(0);
    assert!(!root.has(orphan));

    root.remove("other");
    root.run(&["sweep", "--only", "mine"]).exits(1).says("cannot open the state folder");
    std::fs::create_dir(root.path("other")).unwrap();
    root.run(&["sweep", "--only", "mine"]).exits(3).says("is now empty");
    assert!(root.has(needed));
}

#[test]
fn a_link_to_one_jobs_folder_as_the_root_is_protected_by_the_jobs_beside_that_folder() {
    let root = Root::new();
    let (needed, orphan) = (root.file(A, "shared", 9), root.file(A, "shared", 9));
    root.checkpoint(A, 4, 8, &[]);
    root.checkpoint(B, 9, 0, &[&needed]);
    symlink(format!("state/{A}"), root.path("old")).unwrap();
    root.configure(&format!("[[checkpoints]]\nroot = 'old'\nretired = ['old', '{A}']"));
    root.run(&["sweep"]).exits(0);
    assert!(root.has(needed) && !root.has(orphan));
}
