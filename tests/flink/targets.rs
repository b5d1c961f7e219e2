//! Several targets in one config: selecting them, forcing one, and undoing the right run.

use std::fs::{self, File};

use crate::metadata::{Piece, Stream};
use crate::site::{DAY, JOB_B, NOW, Site};
use crate::support::Ran;

/// Adds a second pipeline, in `other`, and returns one of its orphans.
fn with_second_pipeline(site: &Site) -> String {
    let needed = site.temporary("other/p", 2000 * DAY);
    let state = [Piece::Operator(Stream::Inline(Site::naming(&[&needed])))];
    site.snapshot(&format!("other-state/{JOB_B}/chk-1"), 1, 1000 * DAY, &state);
    site.temporary("other/p", 2000 * DAY)
}

const SECOND: &str = "[[flink]]\nname = 'second'\noutput = 'other'\nstate = 'other-state'\n";

/// Stores a row of a dataset that is not listed, which the guard holds.
fn add_unlisted_row(site: &Site) {
    site.sql()
        .run("INSERT INTO partition_chunks (dataset_id, version, split_key) VALUES ('d', 1, 'k')");
}

fn targets(ran: &Ran) -> Vec<String> {
    let report = ran.json();
    let passes = report["passes"].as_array().unwrap().iter();
    passes.map(|pass| pass["target"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn only_selects_by_name_glob_or_folder() {
    let site = Site::live();
    with_second_pipeline(&site);
    site.set(SECOND);
    let out = site.path("out").display().to_string();
    let plan = |only: &[&str]| {
        let flags = only.iter().flat_map(|name| ["--only", name]);
        targets(
            &site.run(&["--json", "plan"].into_iter().chain(flags).collect::<Vec<_>>()).exits(0),
        )
    };
    assert_eq!(plan(&["second"]), ["second"]);
    assert_eq!(plan(&["sec*"]), ["second"]);
    assert_eq!(plan(&["./out/"]), [out.as_str()]);
    assert_eq!(plan(&["second", &out]), [&out, "second"]);
}

#[test]
fn a_name_that_matches_no_target_is_a_usage_error_of_every_command() {
    let site = Site::live();
    let orphan = site.orphan();
    for command in [&["plan"][..], &["sweep"], &["check"], &["explain", "out"], &["undo", "last"]] {
        let args = [command, &["--only", "out", "--only", "ordres"]].concat();
        site.run(&args).exits(2).says("no target matches \"ordres\"").says("leases, catalog");
    }
    assert!(site.has(orphan));
}

#[test]
fn only_the_selected_target_is_swept_checked_and_undone() {
    let site = Site::live();
    let (first, second) = (site.orphan(), with_second_pipeline(&site));
    site.set(&format!("{SECOND}[[flink]]\noutput = 'missing'\nstate = 'state'"));
    site.run(&["check", "--only", "second"]).exits(0);
    site.run(&["explain", &first, "--only", "second"]).exits(1);
    site.run(&["sweep", "--only", "second"]).exits(0).says("(target second)");
    assert!(site.has(&first) && !site.has(&second));

    site.run(&["undo", "last", "--only", "second"]).exits(0);
    site.run(&["sweep"]).exits(1);
    site.run(&["undo", "last", "--only", "out"]).exits(0);
    assert!(site.has(&first) && !site.has(&second));
}

#[test]
fn a_target_that_is_not_selected_still_protects_its_files() {
    let site = Site::live();
    let (covered, orphan) = (site.temporary("out/inner", 30 * DAY), site.orphan());
    let state = [Piece::Operator(Stream::Inline(Site::naming(&[&covered])))];
    site.snapshot("inner-state/job/chk-1", 1, 0, &state);
    site.set("[[flink]]\nname = 'inner'\noutput = 'out/inner'\nstate = 'inner-state'");
    site.run(&["sweep", "--only", "out"]).exits(0);
    assert!(site.has(covered) && !site.has(orphan));
}

#[test]
fn two_targets_cannot_share_a_name() {
    let site = Site::new();
    for more in [format!("name = 'second'\n{SECOND}"), "name = 'catalog'".into()] {
        site.set(&more);
        site.run(&["plan"]).exits(2).says("another target has this name");
    }
}

#[test]
fn the_flink_flags_select_their_own_target_and_no_other() {
    let site = Site::live();
    let (configured, described) = (site.orphan(), with_second_pipeline(&site));
    add_unlisted_row(&site);
    let flags = ["--json", "sweep", "--flink-output", "other", "--flink-state", "other-state"];
    let other = site.path("other").canonicalize().unwrap().display().to_string();

    let with_variable =
        Ran::of(site.binary().args(flags).env("LAKESWEEP_CATALOG", &site.database)).exits(0);
    assert_eq!(targets(&with_variable), [other.as_str()]);
    assert!(targets(&site.run(&flags).exits(0)).iter().all(|target| *target == other));
    assert!(site.has(configured) && !site.has(described));
}

#[test]
fn force_lifts_one_guard_at_a_time() {
    let site = Site::new();
    let orphan = site.orphan();
    add_unlisted_row(&site);
    site.set("name = 'old job'\nstopped = true");
    site.run(&["sweep"]).exits(3).says("--force --only 'old job'").says("--force --only catalog");
    for command in ["plan", "sweep"] {
        site.run(&[command, "--force"]).exits(2).says("(catalog, old job)");
    }
    assert!(site.has(&orphan));

    site.run(&["sweep", "--force", "--only", "old job"]).exits(0);
    assert!(!site.has(&orphan));
    site.run(&["plan"]).exits(3).says("--force --only catalog");
    site.run(&["sweep", "--force"]).exits(0);
}

#[test]
fn a_printed_undo_restores_its_own_run_though_every_run_is_run_1() {
    let site = Site::live();
    let [(first, printed), (second, _)] = [0, 1].map(|minutes| {
        for file in ["", "-wal", "-shm"] {
            let _ = fs::remove_file(format!("{}{file}", site.database));
        }
        site.run(&["init"]).exits(0);
        site.set_clock(NOW + minutes * 60_000);
        (site.orphan(), site.run(&["sweep"]).exits(0).says("Run 1 ").stdout)
    });
    let refused = site.run(&["undo", "1"]).exits(3);
    refused.says("--started 2027-01-01T00:00:00.000Z").says("--started 2027-01-01T00:01:00.000Z");
    assert!(!site.has(&first) && !site.has(&second));

    let hint = shlex::split(printed.rsplit('`').nth(1).unwrap()).unwrap();
    Ran::of(site.binary().args(&hint[1..])).exits(0);
    assert!(site.has(&first) && !site.has(&second));
}

#[test]
fn output_that_cannot_be_written_is_a_failure() {
    let site = Site::live();
    for args in [&["plan", "--json"][..], &["plan"], &["runs"], &["check"]] {
        let full = File::options().write(true).open("/dev/full").unwrap();
        Ran::of(site.command(args).stdout(full)).exits(1).says("cannot write the output");
    }
}

#[test]
fn a_refused_undo_says_that_nothing_was_put_back() {
    let site = Site::live();
    let orphan = site.orphan();
    site.sweeps(&[&orphan]);
    site.write(&orphan, b"another file", 0);
    let ran = site.run(&["undo", "last"]).exits(3).says("nothing was put back");
    assert!(!ran.stdout.contains("remove"), "{}", ran.stdout);
}
