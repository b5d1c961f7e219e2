//! Deletes that fail, and catalogs that cannot be used.

use std::fs;
use std::process::{Command, Stdio};

use crate::fixture::{TestCatalog, ago};
use crate::support::{Backend, Lake, Ran, eventually, on_both};

on_both!(
    one_bad_dataset_does_not_stop_the_others,
    more_than_a_hundred_failures_end_the_pass,
    rows_that_a_trigger_spares_are_held_and_not_archived,
    a_newer_schema_is_refused_and_left_alone,
    a_catalog_before_init_is_an_error,
    several_inits_at_once_all_succeed,
);

/// Makes the database refuse to delete these splits, after their chunks have gone.
fn protect(fixture: &TestCatalog, backend: Backend, condition: &str) {
    fixture.sql.run(&match backend {
        Backend::Sqlite => format!(
            "CREATE TRIGGER veto BEFORE DELETE ON multi_splits WHEN {condition} BEGIN SELECT RAISE(ABORT, 'legal hold'); END"
        ),
        Backend::Postgres | Backend::PgBouncer => format!(
            "CREATE FUNCTION veto() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'legal hold'; END $$;
             CREATE TRIGGER veto BEFORE DELETE ON multi_splits FOR EACH ROW WHEN ({condition}) EXECUTE FUNCTION veto()"
        ),
    });
}

fn one_bad_dataset_does_not_stop_the_others(backend: Backend) {
    let fixture = TestCatalog::new(backend);
    for id in ["a", "b", "c"] {
        fixture.list(id, ago(50));
        fixture.store(id, &[ago(50)], 1);
        fixture.store_replaced(id, &[ago(90)], 2);
    }
    protect(&fixture, backend, "OLD.dataset_id = 'b'");
    let ran = fixture.run(&["--json", "sweep"]).exits(1).says("legal hold");
    assert_eq!((ran.count("deleted"), ran.count("failed"), ran.count("already_gone")), (8, 4, 0));
    assert_eq!((fixture.versions("b"), fixture.rows()), (vec![ago(90), ago(50)], 10));
    fixture.list("b", ago(90));
}

fn more_than_a_hundred_failures_end_the_pass(backend: Backend) {
    let fixture = TestCatalog::new(backend);
    fixture.stock(150, ago(50), 1);
    fixture.stock(150, ago(90), 1);
    protect(&fixture, backend, "1 = 1");
    assert_eq!(
        fixture
            .run(&["--json", "sweep"])
            .exits(1)
            .says("more than 100 deletes failed")
            .count("failed"),
        2 * 101
    );
}

fn rows_that_a_trigger_spares_are_held_and_not_archived(backend: Backend) {
    let fixture = TestCatalog::with_an_orphan(backend);
    fixture.sql.run(match backend {
        Backend::Sqlite => "CREATE TRIGGER spare BEFORE DELETE ON multi_splits WHEN OLD.split_key = 'k2' BEGIN SELECT RAISE(IGNORE); END",
        _ => "CREATE FUNCTION spare() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
              CREATE TRIGGER spare BEFORE DELETE ON multi_splits FOR EACH ROW WHEN (OLD.split_key = 'k2') EXECUTE FUNCTION spare()",
    });
    fixture.run(&["sweep"]).exits(0).says("deleted 9 rows").says("kept 1 row: vetoed");
    fixture.run(&["undo", "1"]).exits(0).says("put back 9 rows");
}

fn a_newer_schema_is_refused_and_left_alone(backend: Backend) {
    let fixture = TestCatalog::with_an_orphan(backend);
    fixture.sql.run("INSERT INTO lakesweep_migrations VALUES ('9999_future')");
    for command in ["init", "plan", "sweep", "runs"] {
        fixture.run(&[command]).exits(1).says("upgrade this binary");
    }
    assert_eq!(fixture.rows(), 20);
}

fn a_catalog_before_init_is_an_error(backend: Backend) {
    let lake = Lake::bare(backend);
    for command in ["plan", "sweep", "runs", "check"] {
        lake.run(&[command]).exits(1).says("lakesweep init");
    }
    assert!(!lake.path("catalog.db").exists());
}

fn several_inits_at_once_all_succeed(backend: Backend) {
    let lake = Lake::bare(backend);
    let start =
        |_| lake.command(&["init"]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    for init in (0..6).map(start).collect::<Vec<_>>() {
        Ran::from(init.wait_with_output().unwrap()).exits(0);
    }
    lake.run(&["sweep"]).exits(0);
}

#[test]
fn a_file_that_is_no_database_is_named_and_left_alone() {
    let lake = Lake::bare(Backend::Sqlite);
    let text = "order,amount\n".repeat(100);
    fs::write(&lake.database, &text).unwrap();
    for command in ["init", "plan", "sweep"] {
        lake.run(&[command]).exits(1).says("not a SQLite database");
    }
    assert_eq!(fs::read_to_string(&lake.database).unwrap(), text);
}

#[test]
fn a_damaged_list_of_datasets_deletes_nothing() {
    let fixture = TestCatalog::with_an_orphan(Backend::Sqlite);
    let page =
        fixture.sql.number("SELECT rootpage FROM sqlite_schema WHERE name = 'datasets'") as usize;
    let size = fixture.sql.number("PRAGMA page_size") as usize;
    let TestCatalog { sql, lake } = fixture;
    drop(sql);
    let mut bytes = fs::read(&lake.database).unwrap();
    bytes[(page - 1) * size..page * size].fill(0xAB);
    fs::write(&lake.database, bytes).unwrap();
    lake.run(&["sweep"]).exits(1).says("damaged");
    assert_eq!(lake.sql().number("SELECT count(*) FROM partition_chunks"), 10);
}

#[test]
fn waits_for_another_programs_lock() {
    let fixture = TestCatalog::with_an_orphan(Backend::Sqlite);
    fixture.sql.run("BEGIN IMMEDIATE");
    fixture.run(&["plan"]).exits(0).says("would delete 10 rows");
    fixture.run(&["sweep"]).exits(1).says("look for a program with a transaction open");
    assert_eq!(fixture.rows(), 20);

    let mut sweep = fixture.command(&["sweep"]).stdout(Stdio::null()).spawn().unwrap();
    eventually("it has opened the catalog", || {
        let open = fs::read_dir(format!("/proc/{}/fd", sweep.id())).unwrap();
        open.flatten()
            .any(|fd| fs::read_link(fd.path()).is_ok_and(|file| file.ends_with("catalog.db-shm")))
    });
    fixture.sql.run("COMMIT");
    assert!(sweep.wait().unwrap().success());
    assert_eq!(fixture.rows(), 10);
}

/// A limit on the size of files refuses writes as a full disk does, and needs no mount.
#[test]
fn a_disk_that_takes_no_more_loses_nothing_and_the_next_run_finishes() {
    let fixture = TestCatalog::new(Backend::Sqlite);
    fixture.list("d", ago(50));
    fixture.store("d", &[ago(50)], 20_000);
    fixture.store_replaced("d", &[ago(90)], 20_000);
    for blocks in [70, 100, 150] {
        fixture.sql.run("PRAGMA wal_checkpoint(TRUNCATE)");
        let before = fixture.rows();
        let mut limited = Command::new("sh");
        limited.args(["-c", &format!("trap '' XFSZ; ulimit -f {blocks}; exec \"$@\""), "sh"]);
        let sweep = fixture.command(&["--json", "sweep"]);
        let ran =
            Ran::of(limited.arg(sweep.get_program()).args(sweep.get_args())).exits(1).says("disk");
        let deleted = if ran.json()["passes"].is_null() { 0 } else { ran.count("deleted") };
        assert_eq!(fixture.rows(), before - deleted as i64);
    }
    assert_eq!(fixture.sql.rows("PRAGMA integrity_check"), ["ok"]);
    fixture.sweep();
    assert_eq!((fixture.versions("d"), fixture.rows()), (vec![ago(50)], 40_000));
}
