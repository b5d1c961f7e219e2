//! Leases in `plan`, `sweep`, `explain`, `undo` and `check`.

use std::fs;

use serde_json::Value;

use crate::support::{Backend, HOUR, Lake, on_both};
use crate::world::{HARD, World};

on_both!(a_sweep_does_what_its_plan_says, explain_tells_why_a_file_stays_or_goes);

fn findings(report: &Value) -> Vec<String> {
    let pass = report["passes"].as_array().unwrap().iter().find(|pass| pass["kind"] == "leases");
    let line =
        |f: &Value| format!("{} {} {} {}", f["outcome"], f["reason"], f["count"], f["bytes"]);
    pass.unwrap()["findings"].as_array().unwrap().iter().map(|f| line(f).replace('"', "")).collect()
}

fn a_sweep_does_what_its_plan_says(backend: Backend) {
    let mut world = World::new(backend);
    world.write("dead", "day/junk", "junk!");
    world.checkpointed("dead", "resumable");
    fs::remove_file(world.write("dead", "deleted", "")).unwrap();
    world.jump(1);
    world.write("alive", "live", "live");
    world.jump(HARD - 1);

    let expected = [
        "quarantined never_checkpointed 1 5",
        "recovered recoverable 1 4",
        "held leased 1 0",
        "already_gone gone 1 0",
    ];
    let before = (world.list(), world.files());
    assert_eq!(findings(&world.json(&["plan"])), expected);
    assert_eq!((world.list(), world.files()), before);
    assert_eq!(findings(&world.json(&["sweep"])), expected);
    assert_eq!(world.files(), ["live", "safe"]);
    world.run(&["runs", "last"]).says("day/junk").says("never checkpointed");

    world.run(&["undo", "last"]).exits(0);
    assert_eq!(world.files(), ["junk!", "live", "safe", "safetorn"]);
}

fn explain_tells_why_a_file_stays_or_goes(backend: Backend) {
    let mut world = World::new(backend);
    let file = world.write("etl", "a", "junk");
    fs::write(world.target("done"), "").unwrap();
    let why = |subject: &str| world.json(&["explain", subject])["verdicts"][0]["why"].to_string();
    assert!(why("lake/a").contains("holds it, for 20m more"));
    assert!(why("lake/done").contains("no lease names it"));
    world.jump(HARD);
    assert!(why(file.to_str().unwrap()).contains("never checkpointed"));
}

#[test]
fn an_aborted_file_is_purged_after_its_time_in_quarantine() {
    let mut world = World::new(Backend::Sqlite);
    let file = world.write("w", "a", "junk");
    world.manager().abort("w", &file).unwrap();
    world.jump(6 * 24 * HOUR);
    assert_eq!(world.run(&["--json", "sweep"]).count("purged"), 0);
    world.jump(2 * 24 * HOUR);
    assert_eq!(world.run(&["--json", "sweep"]).count("purged"), 1);
    assert!(world.quarantined().is_empty());
}

#[test]
fn check_names_a_missing_root_and_a_missing_token() {
    let lake = Lake::new(Backend::Sqlite);
    lake.configure("[leases]\nroots = 'nowhere'\ntoken = { file = 'token' }");
    lake.run(&["check"]).exits(1).says("FAIL  lease root").says("FAIL  lease API");
    fs::create_dir(lake.path("nowhere")).unwrap();
    fs::write(lake.path("token"), "\u{feff}s3cret\r\n").unwrap();
    assert!(!lake.run(&["check"]).exits(0).says("on, with a token").stdout.contains("s3cret"));
}

#[test]
fn a_setting_that_cannot_work_is_named() {
    let lake = Lake::new(Backend::Sqlite);
    for (toml, words) in [
        ("soft_limit = '0s'", "leases.soft_limit"),
        ("hard_limit = '59s'", "leases.hard_limit"),
        ("resume_within = '0s'", "leases.resume_within"),
        ("max_per_holder = 0", "leases.max_per_holder"),
        ("roots = ['hdfs://namenode/lake']", "local or mounted"),
        ("roots = ['']", "a root is empty"),
    ] {
        lake.configure(&format!("[leases]\n{toml}"));
        lake.run(&["check"]).exits(2).says(words);
    }
    lake.configure("[leases]\nroots = ['file:///srv/my%20lake/']");
    assert_eq!(lake.config().leases.roots[0].to_str(), Some("/srv/my lake"));
}
