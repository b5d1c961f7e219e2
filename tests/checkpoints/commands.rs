//! The plan, `explain`, `check`, `undo` and the flags.

use serde_json::json;

use crate::root::{A, B, C, LEN, Root};
use crate::support::Ran;

#[test]
fn what_keep_ended_frees_includes_a_silent_jobs_files_in_older_folders() {
    let root = Root::new();
    let inherited = root.file(A, "shared", 50);
    let metadata = root.checkpoint(C, 2, 20, &[&inherited]);
    let promised = root.usage(C)["keep_ended_frees_bytes"].as_u64().unwrap();
    assert_eq!(promised, LEN + root.path(&metadata).metadata().unwrap().len());
    root.run(&["plan"]).exits(0).says("by removing its last checkpoints");
    root.set(&format!("retired = '{C}'\nkeep_ended = '1d'"));
    root.sweeps(&[&inherited, &metadata]);
}

#[test]
fn a_copy_of_a_checkpoint_brings_no_advice_to_retire_the_original() {
    let root = Root::new();
    root.checkpoint(C, 3, 5, &[]);
    root.snapshot(&format!("state/backup/{C}/chk-3"), 3, 0, &[]);
    assert!(!root.run(&["plan"]).exits(0).stdout.contains("an earlier job"));
}

#[test]
fn the_plan_says_what_each_job_uses_and_what_would_free_it() {
    let (root, ..) = Root::with_restore();
    root.file(A, "shared", 39);
    let metadata_len =
        |job, id| root.path(format!("state/{job}/chk-{id}/_metadata")).metadata().unwrap().len();
    root.checkpoint(C, 2, 20, &[&root.file(C, "shared", 21)]);
    root.file(C, "shared", 19);

    let (a, b, c) = (root.usage(A), root.usage(B), root.usage(C));
    assert_eq!(
        [&a["state"], &a["why"]],
        ["ended", &format!("job {B} was restored from its state")]
    );
    assert_eq!([&a["needed_bytes"], &a["garbage_bytes"]], [2 * LEN + metadata_len(A, 5), LEN]);
    assert_eq!([&b["depends_on"], &b["keep_ended_frees_bytes"]], [&json!([A]), &json!(0)]);
    assert_eq!(c["state"], "may_be_alive");
    root.run(&["plan"])
        .exits(0)
        .says(&format!("needs files in the folder of {A}"))
        .says(&format!("retired = \"{C}\""));

    let freed = |settings: &str| {
        root.set(settings);
        [A, C].map(|job| root.usage(job)["garbage_bytes"].as_u64().unwrap())
    };
    let figure = |job: &serde_json::Value, name: &str| job[name].as_u64().unwrap();
    let by_retired = figure(&c, "retired_frees_bytes");
    assert_eq!(freed(&format!("retired = '{C}'")), [LEN, by_retired]);
    let by_both = [
        LEN + figure(&a, "keep_ended_frees_bytes"),
        by_retired + figure(&c, "keep_ended_frees_bytes"),
    ];
    assert_eq!(freed(&format!("retired = '{C}'\nkeep_ended = '1d'")), by_both);
    assert_eq!(root.usage(A)["needed_by_others_bytes"], LEN);
}

#[test]
fn explain_names_every_checkpoint_that_needs_a_file() {
    let (root, inherited, own) = Root::with_restore();
    let why = |file: &str| root.json(&["explain", file])["verdicts"][0]["why"].to_string();
    let [of_a, of_b] = [format!("{A}/chk-5"), format!("{B}/chk-9")];
    assert!(why(&inherited).contains(&of_a) && why(&inherited).contains(&of_b));
    assert!(why(&own).contains(&of_a) && !why(&own).contains(&of_b));
}

#[test]
fn the_flags_need_no_config_and_the_printed_undo_works() {
    let (root, _, own) = Root::with_restore();
    root.checkpoint(C, 2, 20, &[]);
    let orphan = root.file(C, "shared", 19);
    std::fs::write(root.path("lakesweep.toml"), "not read").unwrap();
    let run = |line: &str| Ran::of(root.binary().args(line.split(' '))).exits(0);
    let flags = format!(
        "--flink-checkpoints state --catalog catalog.db --retired {C} --keep-ended 30d --min-age 2d"
    );
    run(&format!("plan {flags}")).says("would quarantine 3 files");
    run(&format!("check {flags}")).says("of ended jobs: 2");
    let swept = run(&format!("sweep {flags}"));
    assert!(!root.has(&own) && !root.has(&orphan));
    let hint = swept.stdout.split("`lakesweep ").last().unwrap().split('`').next().unwrap();
    assert!(hint.contains("--flink-checkpoints"), "{hint}");
    run(hint);
    assert!(root.has(&own) && root.has(&orphan));
}

#[test]
fn mistakes_are_named() {
    let root = Root::new();
    for (more, problem) in [
        ("[[checkpoints]]\nroot = 'state/app'", "overlaps with the root"),
        ("keep_ended = 'soon'", "line 5"),
        ("retired = ' '", "checkpoints.retired"),
        ("stopped = true", "stopped"),
        (
            "name = 'x'\n[[flink]]\nname = 'x'\noutput = 'out'\nstate = 'state'",
            "another target has this name",
        ),
    ] {
        root.set(more);
        root.run(&["plan"]).exits(2).says(problem);
    }
    root.configure("[[checkpoints]]\nroot = 'nowhere'");
    root.run(&["sweep"]).exits(1).says("mount it, or correct `root`");
}

#[test]
fn a_single_checkpoint_as_state_or_as_the_root_is_refused() {
    let (root, ..) = Root::with_restore();
    let garbage = root.file(A, "shared", 45);
    let checkpoint = format!("state/{A}/chk-5");
    for keys in
        [format!("root = 'state'\nstate = '{checkpoint}'"), format!("root = '{checkpoint}'")]
    {
        root.configure(&format!("[[checkpoints]]\n{keys}"));
        root.stops(1).says("is a single checkpoint");
        root.run(&["check"]).exits(1).says("is a single checkpoint");
    }
    root.set("");
    root.sweeps(&[&garbage]);
}

#[test]
fn the_quarantine_of_a_wider_root_is_reported() {
    let (root, ..) = Root::with_restore();
    root.sweeps(&[&root.file(A, "shared", 45)]);
    root.configure(&format!("[[checkpoints]]\nroot = 'state/{A}'"));
    for command in ["plan", "check"] {
        root.run(&[command]).exits(0).says("no target covers").says("undo RUN --flink-checkpoints");
    }
    root.run(&["undo", "1", "--flink-checkpoints", "state"]).exits(0);
    assert!(!root.run(&["plan"]).exits(0).stdout.contains("no target covers"));
}
