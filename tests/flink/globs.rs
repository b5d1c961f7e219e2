//! An `output` that is a glob.

use std::fs;
use std::process::Command;

use crate::fleet::GLOB;
use crate::site::{DAY, JOB_A, NOW, Site};
use crate::support::Ran;

#[test]
fn each_match_is_a_target_that_is_selected_undone_and_purged_alone() {
    let site = Site::fleet();
    let [a, b] = ["a", "b"].map(|name| site.pipeline(name));
    assert_eq!(site.targets_in(&site.json(&["plan"])), ["lake/a", "lake/b"]);
    site.run(&["check"]).exits(0).says("lake/a: job").says("lake/b: job");
    assert_eq!(site.reason(&b.needed), "named_by_snapshot");

    site.run(&["sweep", "--only", "lake/a"]).exits(0);
    site.assert_swept(&[&a]);
    site.assert_untouched(&[&b]);
    site.run(&["undo", "last"]).exits(0);
    site.run(&["sweep"]).exits(0);
    site.run(&["undo", "last", "--only", "lake/b"]).exits(0);
    site.assert_swept(&[&a]);
    site.assert_untouched(&[&b]);

    site.set_clock(NOW + 8 * DAY);
    assert_eq!(site.run(&["--json", "sweep"]).exits(0).count("purged"), 1);
    assert_eq!(site.below("lake/a"), crate::site::paths(&[&a.needed]));
}

#[test]
fn the_matches_of_a_named_entry_are_named_after_it() {
    let site = Site::fleet();
    for name in ["eu/orders", "eu/clicks", "us/orders", "asia/orders"] {
        site.pipeline(name);
    }
    let entry = "[[flink]]\nname = 'shop'\noutput = 'lake/{eu,us}/orders'\nstate = 'state'\n";
    site.configure(entry);
    let planned = |only| site.targets_in(&site.json(&["plan", "--only", only]));
    assert_eq!(planned("shop"), ["shop/eu/orders", "shop/us/orders"]);
    assert_eq!(planned("shop/e*"), ["shop/eu/orders"]);

    site.configure(&format!("{entry}[[flink]]\nname = 'shop/x'\noutput = 'out'\nstate = 'state'"));
    site.run(&["plan"]).exits(2).says("a glob's match could get this name");
}

#[test]
fn a_wildcard_in_only_that_fits_the_globs_own_name_does_not_select_every_match() {
    let site = Site::fleet();
    let [a, orders] = ["a", "orders"].map(|name| site.pipeline(name));
    site.run(&["sweep", "--only", "*/lake/?"]).exits(0);
    site.assert_swept(&[&a]);
    site.assert_untouched(&[&orders]);
    assert_eq!(site.json(&["runs"])["runs"][0]["targets"].as_array().unwrap().len(), 1);
}

#[test]
fn a_folder_whose_real_name_has_wildcards_is_meant_alone() {
    let site = Site::fleet();
    let [literal, other, inner] = ["a[1]", "a1", "{x}/in"].map(|name| site.pipeline(name));
    site.configure(
        "[[flink]]\noutput = 'lake/a[1]'\nstate = 'state'\n\
         [[flink]]\noutput = 'lake/{x}/*'\nstate = 'state'",
    );
    assert_eq!(site.targets_in(&site.json(&["sweep"])), ["lake/a[1]", "lake/{x}/in"]);
    site.assert_swept(&[&literal, &inner]);
    site.assert_untouched(&[&other]);
}

#[test]
fn hidden_folders_state_folders_files_and_links_are_no_matches() {
    let site = Site::fleet();
    let [a, hidden, quarantine] = ["a", ".trash", ".lakesweep"].map(|name| site.pipeline(name));
    for file in ["lake/notes", "lake/savepoints/x", "lake/checkpoints/x", "lake/lost+found/x"] {
        site.write(file, b"", 0);
    }
    std::os::unix::fs::symlink(site.path("lake/.trash"), site.path("lake/link")).unwrap();
    site.configure(
        "[[flink]]\noutput = 'lake/*'\nstate = ['state', 'lake/savepoints']\n\
         [[checkpoints]]\nroot = 'lake/checkpoints'",
    );
    let ran = site.run(&["--json", "sweep", "--only", "lake/*"]).exits(0);
    let ran = ran.says("lake/link is not a plain folder");
    assert_eq!(site.targets_in(&ran.json()), ["lake/a", "lake/*"]);
    site.assert_swept(&[&a]);
    site.assert_untouched(&[&hidden, &quarantine]);
}

#[test]
fn a_glob_that_cannot_be_used_fails_and_the_other_targets_are_swept() {
    let site = Site::fleet();
    let a = site.pipeline("a");
    site.writes_here(JOB_A, 1, 0);
    for (entry, words) in [
        ("output = 'lake/x*'", "no output folder matches"),
        ("output = 'missing/*'", "to find the folders that match"),
        ("output = 'lake/**'", "cannot have `**`"),
        ("output = 'lake/*/..'", "cannot have `..`"),
        ("output = 'lake/*'\nstopped = true", "a glob cannot be `stopped`"),
    ] {
        site.set(&format!("[[flink]]\n{entry}\nstate = 'state'"));
        let orphan = site.orphan();
        site.run(&["check"]).exits(1).says(words);
        site.run(&["sweep", "--only", "lake/a"]).exits(2).says(words);
        site.run(&["sweep"]).exits(1).says(words);
        assert!(!site.has(orphan));
        site.assert_untouched(&[&a]);
    }
}

#[test]
fn a_written_entry_wins_over_a_match_of_the_same_folder() {
    let site = Site::fleet();
    let [a, b] = ["a", "b"].map(|name| site.pipeline(name));
    let written = |min_age| {
        format!(
            "{GLOB}[[flink]]\nname = 'own'\noutput = 'lake/b'\nstate = 'state'\nmin_age = '{min_age}'"
        )
    };
    site.configure(&written("60d"));
    assert_eq!(site.targets_in(&site.json(&["sweep"])), ["lake/a", "own"]);
    site.assert_swept(&[&a]);
    site.assert_untouched(&[&b]);

    let recent = site.temporary("lake/b/p", DAY / 2);
    site.configure(&written("1h"));
    site.run(&["sweep"]).exits(0);
    assert!(!site.has(recent));
}

#[test]
fn a_file_that_a_match_and_another_entry_cover_goes_only_if_both_agree() {
    let site = Site::fleet();
    let [a, b, inner] = ["a", "b", "a/inner"].map(|name| site.pipeline(name));
    site.configure(&format!(
        "{GLOB}[[flink]]\noutput = 'lake/a/inner'\nstate = 'state'\nmin_age = '60d'\n\
         [[flink]]\noutput = 'lake/b*'\nstate = 'state'\nmin_age = '60d'"
    ));
    site.run(&["sweep"]).exits(0);
    site.assert_swept(&[&a]);
    site.assert_untouched(&[&b, &inner]);
}

#[test]
fn an_entry_waits_while_a_glob_that_may_cover_its_files_cannot_be_listed() {
    let site = Site::fleet();
    let [a, b, outer] = ["a/out", "b/out", "c"].map(|name| site.pipeline(name));
    let glob = "[[flink]]\noutput = 'lake/*/o*'\nstate = 'state'\n";
    site.configure(&format!("{glob}[[flink]]\noutput = 'lake/c'\nstate = 'state'"));
    let ran = site.run_with_mode("lake/b", 0o000, &["sweep"]).exits(1);
    ran.says("lake/b to find the folders that match").says("nothing here is swept until");
    site.assert_swept(&[&a]);
    site.assert_untouched(&[&b, &outer]);
    site.run(&["sweep"]).exits(0);
    site.assert_swept(&[&b, &outer]);
}

#[test]
fn retired_ends_one_job_and_never_all_that_share_an_id() {
    const SHARED: &str = "00000000000000000000000000000000";
    let site = Site::fleet();
    let [a, b] = ["a", "b"].map(|name| site.pipeline_of(name, SHARED, 60 * DAY));
    let c = site.pipeline_of("c", JOB_A, 60 * DAY);
    site.configure(&format!("{GLOB}retired = ['{SHARED}', '{JOB_A}']"));
    site.run(&["sweep"]).exits(0).says(&format!("state/a/{SHARED}\"]"));
    site.assert_swept(&[&c]);
    site.assert_untouched(&[&a, &b]);

    site.configure(&format!("{GLOB}retired = 'a/{SHARED}'"));
    site.run(&["sweep"]).exits(0);
    site.assert_swept(&[&a]);
    site.assert_untouched(&[&b]);
}

#[test]
fn the_flag_takes_a_glob_and_its_printed_undo_needs_no_history() {
    let site = Site::fleet();
    let [a, b] = ["a", "b"].map(|name| site.pipeline(name));
    let flags = ["sweep", "--flink-output", "lake/*", "--flink-state", "state"];
    let printed = Ran::of(site.binary().args(flags)).exits(0).stdout;
    site.assert_swept(&[&a, &b]);

    fs::remove_dir_all(site.path(".local")).unwrap();
    let hint = shlex::split(printed.rsplit('`').nth(1).unwrap()).unwrap();
    Ran::of(site.binary().args(&hint[1..]).args(["--only", "lake/a"])).exits(0);
    site.assert_swept(&[&b]);
    Ran::of(site.binary().args(&hint[1..])).exits(0);
    site.assert_untouched(&[&a, &b]);
}

#[test]
fn force_with_a_glob_in_the_flag_lifts_one_guard_at_a_time() {
    let site = Site::fleet();
    site.pipeline("a");
    site.pipeline("b");
    let flags = ["sweep", "--flink-output", "lake/*", "--flink-state", "state"];
    let sweep = |more: &[&str]| Ran::of(site.binary().args(flags).args(more));
    sweep(&[]).exits(0);
    fs::remove_dir_all(site.path("state")).unwrap();
    fs::create_dir(site.path("state")).unwrap();
    sweep(&[]).exits(3);
    sweep(&["--force"]).exits(2).says("the guards of several targets");
    sweep(&["--force", "--only", "lake/a"]).exits(0);
}

#[test]
fn a_glob_can_match_500_folders_under_a_shells_usual_limit_and_no_more() {
    let site = Site::fleet();
    let a = site.pipeline("a");
    (1..=500).for_each(|number| fs::create_dir(site.path(format!("lake/{number}"))).unwrap());
    site.run(&["sweep"]).exits(1).says("more than 500 folders");
    site.assert_untouched(&[&a]);

    fs::remove_dir(site.path("lake/500")).unwrap();
    let mut sweep = Command::new("prlimit");
    sweep.args(["--nofile=1024", env!("CARGO_BIN_EXE_lakesweep"), "sweep", "--config"]);
    Ran::of(sweep.arg(site.path("lakesweep.toml"))).exits(0);
    site.assert_swept(&[&a]);
}
