//! The commands around a sweep, as people use them.

use crate::metadata::{Piece, Stream};
use crate::site::{DAY, JOB_A, Site};
use crate::support::Ran;

#[test]
fn plan_sweep_and_undo_need_no_config() {
    let site = Site::new();
    // There is no test clock without a catalog, so these ages are before the real time too.
    site.writes_here(JOB_A, 1, 1000 * DAY);
    let orphan = site.temporary("out/p", 2000 * DAY);
    std::fs::remove_file(site.path("lakesweep.toml")).unwrap();
    let run = |args: &[&str]| Ran::of(site.binary().args(args)).exits(0);
    let output = format!("file://{}", site.path("out").display());
    run(&["plan", "--flink-output", &output, "--flink-state", "state"]).says("would quarantine 1");
    assert!(!site.has(".local"));
    Ran::of(site.binary().args(["undo", "1"])).exits(1).says("no folder is known");
    run(&["sweep", "--flink-output", &output, "--flink-state", "state"]);
    assert!(!site.has(&orphan));
    run(&["undo", "last"]);
    assert!(site.has(&orphan));
}

#[test]
fn the_hint_undoes_its_own_run_and_not_that_of_the_config_in_the_folder() {
    for more in [&[][..], &["--catalog", "my catalog.db"]] {
        let site = Site::live();
        let configured = site.orphan();
        site.run(&["sweep"]).exits(0).says("`lakesweep undo 1 --config ");
        let needed = site.temporary("it's out/p", 2000 * DAY);
        let orphan = site.temporary("it's out/p", 2000 * DAY);
        let state = [Piece::Operator(Stream::Inline(Site::naming(&[&needed])))];
        site.snapshot(&format!("other/{JOB_A}/chk-1"), 1, 1000 * DAY, &state);
        Ran::of(site.binary().arg("init").args(more)).exits(0);
        let flags = ["sweep", "--flink-output", "it's out", "--flink-state", "other"];
        let said = Ran::of(site.binary().args(flags).args(more)).exits(0).stdout;
        assert!(!site.has(&orphan));
        let hint = shlex::split(said.rsplit('`').nth(1).unwrap()).unwrap();
        assert!(more.iter().all(|word| hint.contains(&word.to_string())), "{hint:?}");
        Ran::of(site.binary().args(&hint[1..])).exits(0);
        assert!(site.has(&orphan) && !site.has(&configured));
    }
}

#[test]
fn a_likely_slip_in_the_flags_is_answered_with_what_to_do() {
    let site = Site::live();
    site.run(&["sweep", "--dry-run"]).exits(2).says("`lakesweep plan`");
    let run = |command, output, state| {
        Ran::of(site.binary().args([command, "--flink-output", output, "--flink-state", state]))
    };
    let metadata = format!("state/{JOB_A}/chk-1/_metadata");
    run("plan", "out", &metadata).exits(1).says("give the folder that holds this file");
    run("check", "state", "out").says("holds no checkpoint or savepoint");
    run("check", "out", "state").says("state: readable");
}

#[test]
fn the_history_lists_each_file_with_its_reason() {
    let site = Site::live();
    let orphan = site.orphan();
    site.sweeps(&[&orphan]);
    let run = site.json(&["runs", "1"]);
    assert_eq!(run["run"]["files_moved"], 1);
    assert_eq!(run["actions"][0]["item"], orphan["out/".len()..]);
    let why = format!(
        "no snapshot names it, and it was last written 30d before the newest snapshot of job {JOB_A}"
    );
    assert_eq!(run["actions"][0]["why"], why);
}

#[test]
fn explain_takes_a_file_or_a_folder_however_it_is_spelt() {
    let site = Site::live();
    let orphan = site.temporary("out/q", 30 * DAY);
    let absolute = site.path(&orphan).display().to_string();
    for subject in [&orphan, &absolute, &format!("file:{absolute}"), "out/p/../q/"] {
        assert_eq!(site.reason(subject), "abandoned", "{subject}");
    }
    assert_eq!(site.json(&["explain", "out"])["verdicts"].as_array().unwrap().len(), 2);
    site.run(&["explain", "out/q/absent"]).exits(1).says("nor a path that exists");
    site.run(&["explain", "lakesweep.toml"]).exits(1).says("give --flink-output");
    std::fs::create_dir(site.path("out/empty")).unwrap();
    site.run(&["explain", "out/empty"]).exits(1).says("no file that a selected target covers");
    site.sweeps(&[&orphan]);
    let quarantined = site.below("out/.lakesweep").pop_first().unwrap();
    assert_eq!(site.reason(quarantined.to_str().unwrap()), "in_quarantine");
}

#[test]
fn explain_says_what_is_wrong_with_the_state() {
    let site = Site::live();
    site.write("state/job/chk-1/_metadata", b"", 0);
    site.run(&["--json", "explain", &site.orphan()]).says("cut short").says("state_unread");
}

#[test]
fn check_names_the_job_that_writes_here_and_any_folder_that_is_missing() {
    let site = Site::live();
    site.run(&["check"]).exits(0).says(&format!("job {JOB_A} writes here"));
    site.configure("[[flink]]\noutput = 'state'\nstate = ['savepoints']");
    site.run(&["check"]).exits(1).says("FAIL  Flink state");
}

#[test]
fn a_mistake_in_an_entry_is_a_usage_error_that_names_it() {
    let site = Site::new();
    for (entry, words) in [
        ("output = 'out'", "missing key `state`"),
        ("output = 'out'\nstate = []", "flink.state"),
        ("output = 'ftp://lake/out'\nstate = 'state'", "line 4: ftp: is not supported"),
        ("output = 'out'\nstate = 'state'\nminage = '1h'", "nearest valid key is `min_age`"),
    ] {
        site.configure(&format!("[[flink]]\n{entry}"));
        site.run(&["plan"]).exits(2).says(words);
    }
}
