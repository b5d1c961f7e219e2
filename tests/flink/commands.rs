//! The commands around a sweep, as people use them.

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
    run(&["sweep", "--flink-output", &output, "--flink-state", "state"]);
    assert!(!site.has(&orphan));
    run(&["undo", "last"]);
    assert!(site.has(&orphan));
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
        "no snapshot names it, and it was last written 30d before the newest of job {JOB_A}"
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
    site.run(&["explain", "out/q/absent"]).exits(1);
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
        ("output = 's3://lake/out'\nstate = 'state'", "line 4: s3: is not supported"),
        ("output = 'out'\nstate = 'state'\nminage = '1h'", "nearest valid key is `min_age`"),
    ] {
        site.configure(&format!("[[flink]]\n{entry}"));
        site.run(&["plan"]).exits(2).says(words);
    }
}
