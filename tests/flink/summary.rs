//! The line for each target with which a report of several begins.

use std::fs;

use crate::site::{DAY, JOB_A, Site};
use crate::support::Ran;

/// Forty pipelines, of which one has stalled for 60 days and one has an empty state folder.
fn forty() -> Site {
    let site = Site::fleet();
    (1..=38).for_each(|number| drop(site.pipeline(&format!("p{number:02}"))));
    site.pipeline_of("stalled", JOB_A, 60 * DAY);
    site.temporary("lake/unseen/p", 30 * DAY);
    fs::create_dir(site.path("empty")).unwrap();
    site.configure(
        "[[flink]]\nname = 'lake'\noutput = 'lake/*'\nstate = 'state'\n\
         [[flink]]\nname = 'unseen'\noutput = 'lake/unseen'\nstate = 'empty'",
    );
    site
}

/// The lines of a report, with one space between words.
fn lines(ran: &Ran) -> Vec<String> {
    ran.stdout.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")).collect()
}

#[test]
fn among_forty_pipelines_the_stalled_one_and_the_one_without_state_come_first() {
    let site = forty();
    for (command, heading) in [("plan", "TO REMOVE"), ("sweep", "REMOVED")] {
        let ran = site.run(&[command]).exits(0);
        let lines = lines(&ran);
        assert_eq!(lines[0], format!("TARGET {heading} KEPT HELD BACK NEEDS ATTENTION"));
        assert!(
            lines[1]
                .starts_with("lake/stalled - 1 file (7 B) 1 file (7 B) stalled since 2026-11-02")
        );
        assert_eq!(lines[2], "unseen - - 1 file (7 B) no job seen");
        assert!(lines.contains(&"lake/p07 1 file (7 B) 1 file (7 B) -".into()));
        assert!(lines.len() < 60 && !ran.stdout.contains(".inprogress."), "{}", ran.stdout);
        let ran = ran.says(&format!("retired = [\"{JOB_A}\"]")).says("checkpoints to `state`");
        assert_eq!(ran.says("38 files").stdout.contains("`lakesweep undo 1 "), command == "sweep");
    }
    site.run(&["runs", "1"]).exits(0).says("no job seen");
    let status =
        lines(&site.run(&["status", "--port", "0"]).exits(0).says("checkpoints to `state`"));
    let mut first = [&status[1], &status[2]];
    first.sort();
    assert!(first[0].starts_with("lake/stalled - 1 file (7 B) 1 file (7 B) stalled since"));
    assert_eq!(first[1], "unseen - - 1 file (7 B) no job seen run 1, done next in 1d");
}

#[test]
fn verbose_and_only_give_the_details() {
    let site = forty();
    for flags in [&["--verbose"][..], &["--only", "lake/p0[5-7]"], &["--only", "lake/p07"]] {
        site.run(&[&["plan"], flags].concat())
            .exits(0)
            .says("(target lake/p07)")
            .says(".inprogress.");
    }
}

#[test]
fn json_has_the_summaries_beside_the_passes() {
    let report = forty().json(&["plan"]);
    let targets = report["targets"].as_array().unwrap();
    let stalled = targets.iter().find(|target| target["target"] == "lake/stalled").unwrap();
    assert_eq!(stalled["activity"]["state"], "stalled");
    assert_eq!(stalled["held_back"][0]["count"], 1);
    assert!(stalled["held_back"][0]["remedy"].as_str().unwrap().contains("`retired`"));
    assert_eq!(report["passes"].as_array().unwrap().len(), targets.len());
}

#[test]
fn a_stalled_job_stands_out_before_it_holds_anything_back() {
    let site = Site::fleet();
    ["a", "b", "c"].iter().for_each(|name| drop(site.pipeline(name)));
    fs::remove_file(site.path(site.pipeline_of("d", JOB_A, 60 * DAY).orphan)).unwrap();
    site.run(&["plan"])
        .exits(0)
        .says("stalled since")
        .says(&format!("job {JOB_A} has stopped checkpointing"));
}

#[test]
fn an_error_that_all_targets_share_is_printed_once() {
    let site = forty();
    site.write("state/broken/chk-1/_metadata", b"not Flink's", 0);
    let ran = site.run(&["sweep"]).exits(1).says("lake/p01, lake/p02, lake/p03 and 36 more");
    assert_eq!(ran.stdout.matches("cannot use the snapshot").count(), 1, "{}", ran.stdout);
    assert_eq!(lines(&ran).iter().filter(|line| line.ends_with(" failed")).count(), 39);
}

#[test]
fn a_folders_name_cannot_forge_a_line() {
    let site = forty();
    site.pipeline_of("x\nforged\u{1b}[2J", "job", 60 * DAY);
    let ran = site.run(&["plan"]).exits(0).says("x\\nforged");
    assert!(!ran.stdout.contains('\u{1b}') && !ran.stdout.contains("\nforged"));
}

#[test]
fn only_keeps_to_the_table_if_it_selects_many_targets() {
    let site = forty();
    let ran = site.run(&["plan", "--only", "lake"]).exits(0).says("add --verbose");
    assert!(lines(&ran).len() < 60 && !ran.stdout.contains(".inprogress."), "{}", ran.stdout);
    site.run(&["plan", "--only", "lake", "--verbose"]).exits(0).says(".inprogress.");
}

#[test]
fn the_details_tell_of_a_stall() {
    let site = Site::fleet();
    fs::remove_file(site.path(site.pipeline_of("a", JOB_A, 60 * DAY).orphan)).unwrap();
    let stall = format!("job {JOB_A} has stopped checkpointing (stalled since 2026-11-02");
    for args in [["plan", "--only", "lake/a"], ["sweep", "--only", "lake/a"], ["runs", "1", "-v"]] {
        site.run(&args).exits(0).says(&stall);
    }
}

#[test]
fn a_pipeline_without_snapshots_is_told_the_way_out() {
    let site = forty();
    for args in [&["plan"][..], &["plan", "--only", "unseen"]] {
        site.run(args).exits(0).says("its own entry with `stopped = true` and sweep with --force");
    }
    site.configure("[[flink]]\noutput = 'lake/unseen'\nstate = 'empty'\nstopped = true");
    assert_eq!(site.run(&["--json", "sweep", "--force"]).exits(0).count("quarantined"), 1);
}

#[test]
fn a_mistyped_state_folder_is_not_blamed_on_a_snapshot() {
    let site = forty();
    site.configure("[[flink]]\noutput = 'lake/*'\nstate = 'staet'");
    let ran =
        site.run(&["plan"]).exits(1).says("correct `state`").says("to free it: fix the cause");
    assert!(!ran.stdout.contains("retired"), "{}", ran.stdout);
}

#[test]
fn a_mistyped_target_gets_the_nearest_name() {
    let site = forty();
    for typo in ["lake/staled", "Stalled", "stlaled"] {
        site.run(&["plan", "--only", typo]).exits(2).says("the nearest name is \"lake/stalled\"");
    }
    assert!(!site.run(&["plan", "--only", "invoices"]).exits(2).stderr.contains("nearest"));
}
