//! A quarantine and leases that lakesweep 0.1.0 wrote, with its catalog, its sample configs and its
//! JSON output. Each `files-*.tar.gz` in `written-by-0.1.0` holds all of that, from `/srv/lake`.
//!
//! Its run 1 quarantined 12 of Flink's files for 90 days. It also ended one lease, so `abandoned.csv` is
//! in the quarantine and `recovered.csv` waits for a successor. `open.csv` is still being written.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use lakesweep::config::Config;
use serde_json::Value;

use crate::fixture::NOW;
use crate::support::{Backend, HOUR, Lake, Ran, on_both};

on_both!(
    undo_restores_the_old_quarantine,
    the_old_quarantine_is_purged_when_its_own_time_ends,
    old_leases_can_be_finished_and_resumed,
    every_old_json_key_is_still_printed,
);

fn upgraded(backend: Backend) -> Lake {
    let lake = Lake::bare(backend);
    let database = if backend.is_postgres() { "postgres" } else { "sqlite" };
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/catalog/written-by-0.1.0");
    let archive = format!("{folder}/files-{database}.tar.gz");
    Ran::of(Command::new("tar").args(["xzf", &archive]).current_dir(lake.dir())).exits(0);
    lake.sql().run(&read(&lake, "catalog.sql").replace("/srv/lake", lake.dir().to_str().unwrap()));
    lake.configure(&read(&lake, "settings.toml"));

    // Unpacking has given the files new inodes.
    let (sql, root_inode) = (lake.sql(), fs::metadata(lake.path("leased")).unwrap().ino());
    for entry in fs::read_dir(lake.path("leased")).unwrap().map(Result::unwrap) {
        let (name, inode) = (entry.file_name(), entry.metadata().unwrap().ino());
        sql.run(&format!(
            "UPDATE lakesweep_files SET inode = {inode}, root_inode = {root_inode}
             WHERE '{}' LIKE '%' || generation",
            name.display()
        ));
    }
    lake.run(&["init"]).exits(0);
    lake
}

fn read(lake: &Lake, path: &str) -> String {
    fs::read_to_string(lake.path(path)).unwrap()
}

fn undo_restores_the_old_quarantine(backend: Backend) {
    let lake = upgraded(backend);
    assert_eq!(lake.run(&["--json", "undo", "1"]).exits(0).count("restored"), 14);
    let restored = "out/hour=01/region=eu/.part-3bf55c34-7979-41ee-b169-a6562d0f53e5-1\
                    .inprogress.ee1a8512-98b5-4263-b317-6e8c034080c8";
    assert!(!read(&lake, restored).is_empty());
}

fn the_old_quarantine_is_purged_when_its_own_time_ends(backend: Backend) {
    let lake = upgraded(backend);
    lake.configure(&read(&lake, "settings.toml").replace("keep = '90d'", ""));
    let purged_on = |day: i64| {
        lake.set_clock(NOW + day * 24 * HOUR);
        lake.run(&["--json", "sweep"]).exits(0).count("purged")
    };
    assert_eq!((purged_on(89), purged_on(90)), (0, 14));
}

fn old_leases_can_be_finished_and_resumed(backend: Backend) {
    let lake = upgraded(backend);
    let step = |holder: &str, step: &str, path: &str| {
        lake.run(&["lease", step, path, "--holder", holder]).exits(0).stdout.trim().to_owned()
    };
    lake.run(&["lease", "open", "leased/open.csv", "--holder", "rival"]).exits(3);
    let open = lake.sql().rows("SELECT generation FROM lakesweep_files WHERE holder = 'alive'");
    step("alive", "commit", &format!("leased/.open.csv.leased.{}", open[0]));
    step("successor", "commit", &step("successor", "resume", "leased/recovered.csv"));
    assert_eq!(read(&lake, "leased/open.csv"), "saved\nunsaved\n");
    assert_eq!(read(&lake, "leased/recovered.csv"), "saved\n");
}

/// The path of every key, such as `.passes.findings.reason`.
fn keys(value: &Value, path: &str) -> BTreeSet<String> {
    match value {
        Value::Array(items) => items.iter().flat_map(|item| keys(item, path)).collect(),
        Value::Object(fields) => {
            fields.iter().flat_map(|(key, field)| keys(field, &format!("{path}.{key}"))).collect()
        }
        _ => BTreeSet::from([path.into()]),
    }
}

fn every_old_json_key_is_still_printed(backend: Backend) {
    let lake = upgraded(backend);
    for (file, command) in [
        ("plan", &["plan"][..]),
        ("runs", &["runs"]),
        ("run", &["runs", "1"]),
        ("explain", &["explain", "orders"]),
        ("check", &["check"]),
        ("leases", &["lease", "list"]),
    ] {
        let old: Value = serde_json::from_str(&read(&lake, &format!("json/{file}.json"))).unwrap();
        let (old, new) = (keys(&old, ""), keys(&lake.json(command), ""));
        assert_eq!(Vec::from_iter(old.difference(&new)), [""; 0], "{command:?}");
    }
}

#[test]
fn the_old_sample_configs_load() {
    let lake = upgraded(Backend::Sqlite);
    for name in ["lakesweep", "langgraph-postgres", "langgraph-sqlite"] {
        Config::load(&lake.path(format!("config/{name}.toml"))).unwrap();
    }
}
