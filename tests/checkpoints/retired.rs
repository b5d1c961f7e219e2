//! An entry in `retired` says nothing of what a job does after a sweep has seen that entry.

use crate::root::{A, C, FIXED, Root};
use crate::site::{DAY, NOW};

/// The first deployment under the fixed id is retired, and a sweep has taken its whole folder.
fn with_retired_id() -> Root {
    let root = Root::new();
    root.checkpoint(C, 1, 0, &[]);
    let file = root.file(FIXED, "shared", 20);
    let metadata = root.checkpoint(FIXED, 5, 10, &[&file]);
    root.set(&format!("keep_ended = '2d'\nretired = '{FIXED}'"));
    root.sweeps(&[&metadata, &file]);
    root
}

#[test]
fn a_later_deployment_under_a_retired_id_keeps_its_state_until_its_checkpoint_is_retired() {
    let root = with_retired_id();
    let [needed, written_ahead] = [-1, -2].map(|days| root.file(FIXED, "shared/op_1/db", days));
    let (incomplete, metadata) =
        (root.file(FIXED, "chk-2", -1), root.checkpoint(FIXED, 3, -1, &[&needed]));
    root.set_clock(NOW + 6 * DAY);
    root.sweeps(&[&incomplete]).says("it has been active since");

    let latest = root.path(format!("state/{FIXED}/chk-3"));
    root.run(&["plan"]).exits(0).says(&format!("retired = {latest:?}"));
    root.set(&format!("keep_ended = '2d'\nretired = ['{FIXED}', {latest:?}]"));
    root.sweeps(&[&metadata, &needed, &written_ahead]);
}

#[test]
fn a_sweep_without_the_entry_does_not_give_it_a_new_date() {
    let root = with_retired_id();
    let incomplete = root.file(FIXED, "chk-2", -1);
    root.checkpoint(FIXED, 3, -1, &[]);
    root.set_clock(NOW + 6 * DAY);
    root.set("");
    root.sweeps(&[&incomplete]);
    root.set(&format!("keep_ended = '2d'\nretired = '{FIXED}'"));
    root.sweeps(&[]);
}

#[test]
fn a_retired_job_that_was_started_again_keeps_the_checkpoint_that_it_has_yet_to_replace() {
    let root = Root::new();
    let (orphan, metadata) = (root.file(FIXED, "taskowned", 9), root.checkpoint(FIXED, 5, 8, &[]));
    root.set(&format!("keep_ended = '10d'\nretired = '{FIXED}'"));
    root.sweeps(&[&orphan]);
    let later = root.file(FIXED, "chk-6", -1);
    root.set_clock(NOW + 3 * DAY);
    root.sweeps(&[]);
    root.set(&format!("keep_ended = '10d'\nretired = '{FIXED}/chk-5'"));
    root.sweeps(&[&metadata, &later]);
}

#[test]
fn a_restore_under_a_retired_id_is_waited_for() {
    let root = with_retired_id();
    let metadata = root.checkpoint(A, 7, 30, &[]);
    root.set(&format!("keep_ended = '2d'\nretired = ['{FIXED}', '{A}']"));
    root.set_clock(NOW + 3 * DAY);
    root.begin(FIXED, -3);
    root.sweeps(&[]).says("may be restoring one of them");
    root.checkpoint(FIXED, 8, -3, &[]);
    root.sweeps(&[&metadata]);
}

#[test]
fn a_later_deployment_without_a_checkpoint_here_keeps_its_files() {
    let root = with_retired_id();
    let changelog = root.file(FIXED, "dstl", -1);
    root.set_clock(NOW + 6 * DAY);
    root.sweeps(&[]).says("it has been active since");
    root.set(&format!(
        "retired = {}",
        root.usage(root.path("state").join(FIXED).to_str().unwrap())["job"]
    ));
    root.sweeps(&[&changelog]);
}
