//! What the commands show, and what they leave behind.

use std::fs;

use lakesweep::catalog::Catalog;
use lakesweep::sweep::{self, Control, Options};

use crate::fixture::{NOW, TestCatalog, ago, numbers};
use crate::support::{Backend, Lake, Ran, on_both};

on_both!(
    explain_gives_each_version_its_reason,
    runs_shows_what_a_run_deleted,
    validate_logs_each_datasets_ranges,
    the_history_stays_bounded,
);

fn explain_gives_each_version_its_reason(backend: Backend) {
    let fixture = TestCatalog::with_an_orphan(backend);
    fixture.store_replaced("d", &[ago(89)], 1);
    fixture.store("d", &[ago(1), NOW], 1);
    fixture.list("d", ago(1));
    let verdicts = fixture.json(&["explain", "d"])["verdicts"].take();
    let reasons: Vec<_> =
        verdicts.as_array().unwrap().iter().map(|line| line["reason"].as_str().unwrap()).collect();
    assert_eq!(reasons, ["expired", "expired", "in_grace", "current", "retained"]);
    assert_eq!((&verdicts[0]["outcome"], &verdicts[0]["count"]), (&"deleted".into(), &10.into()));

    fixture.list("empty", NOW);
    fixture.run(&["explain", "empty"]).exits(0).says("has no rows");
    fixture.run(&["explain", "nothing"]).exits(1).says("neither a dataset");
}

fn runs_shows_what_a_run_deleted(backend: Backend) {
    let fixture = TestCatalog::with_an_orphan(backend);
    fixture.run(&["runs"]).exits(0).says("No run");
    let report = fixture.json(&["sweep"]);
    let run = fixture.json(&["runs", "last"]);
    assert_eq!(run["report"], report);
    assert_eq!(run["actions"][0]["item"], format!("d, version {}", ago(90)));
    fixture
        .run(&["runs", "1"])
        .exits(0)
        .says("the smart policy does not retain it; replaced 2027-01-14T02:00:00Z");
    fixture.run(&["runs", "2"]).exits(1).says("no such run");
}

fn validate_logs_each_datasets_ranges(backend: Backend) {
    let fixture = TestCatalog::with_an_orphan(backend);
    fixture.configure("[retention]\nvalidate = true");
    let ran = fixture.run(&["sweep"]).exits(0).says("all 20 keys").says("deleted 10 rows");
    assert!(ran.stderr.contains(&format!("retains versions from {}", ago(50))), "{}", ran.stderr);
}

fn the_history_stays_bounded(backend: Backend) {
    let fixture = TestCatalog::new(backend);
    let config = fixture.config();
    let mut catalog = Catalog::open(&config.catalog).unwrap();
    fixture.list("d", NOW);
    for run in 0..30 {
        fixture.sql.run(&format!(
            "INSERT INTO multi_splits VALUES ('d', {0} + {run}, 'k', NULL);
             INSERT INTO lakesweep_retired (dataset_id, version, retired_at) VALUES ('d', {0} + {run}, 0);
             UPDATE lakesweep_state SET last_run = last_run + 19",
            ago(90)
        ));
        sweep::sweep(&mut catalog, &config, Options::default(), Control::default()).unwrap();
    }
    let kept =
        ["runs", "reports", "actions"].map(|table| fixture.count(&format!("lakesweep_{table}")));
    assert_eq!(kept, [25, 25, 20]);
}

#[test]
fn a_plan_writes_nothing() {
    let TestCatalog { sql, lake } = TestCatalog::with_an_orphan(Backend::Sqlite);
    drop(sql);
    let files = || {
        let entries = fs::read_dir(lake.dir()).unwrap().map(|entry| entry.unwrap().path());
        entries
            .map(|path| (fs::read(&path).unwrap(), path))
            .collect::<std::collections::BTreeSet<_>>()
    };
    let before = files();
    lake.run(&["plan"]).exits(0).says("would delete 10 rows").says("Nothing was changed");
    assert!(files() == before);
}

#[test]
fn tells_reusable_space_from_space_given_back() {
    let fixture = TestCatalog::with_an_orphan(Backend::Sqlite);
    let heavy =
        format!("SELECT 'd', {}, 'large' || i, zeroblob(5000) FROM {}", ago(90), numbers(1000));
    fixture.configure("[quarantine]\nrows = false");
    fixture.write_before_replacement(&format!("INSERT INTO partition_chunks {heavy}"));
    fixture.sql.run("PRAGMA wal_checkpoint(TRUNCATE)");
    let size = || fs::metadata(&fixture.database).unwrap().len();
    let full = size();
    let measures = fixture.json(&["sweep"])["passes"][0]["measures"].take();
    assert!(
        measures["reusable_bytes"].as_u64().unwrap() > 4_000_000 && size() >= full,
        "{measures}"
    );
    assert!(measures["returned_bytes"].is_null());

    let measures = fixture.json(&["sweep", "--compact"])["passes"][0]["measures"].take();
    assert!(
        measures["returned_bytes"].as_u64().unwrap() > 4_000_000 && size() < full - 4_000_000,
        "{measures}"
    );
    assert_eq!(measures["reusable_bytes"], 0);
}

#[test]
fn an_error_is_json_too() {
    let lake = Lake::bare(Backend::Sqlite);
    assert!(
        lake.run(&["--json", "plan"]).exits(1).json()["error"].as_str().unwrap().contains("init")
    );
    Ran::of(lake.binary().arg("swept")).exits(2).says("sweep");
}
