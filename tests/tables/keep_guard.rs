//! The grace and the guard of an entry with `keep`.

use crate::app::{App, DAY, NOW, numbers};
use crate::keep::{KEEP, SCHEMA, blobs};
use crate::support::{Backend, HOUR, Lake, on_both};

on_both!(
    a_write_to_an_unwanted_version_starts_its_grace_again,
    undo_starts_the_grace_again,
    two_configs_for_one_table_keep_their_own_sightings,
    a_keep_that_lists_everyone_and_retains_nothing_meets_the_guard,
    the_guard_stays_on_until_every_dataset_is_back,
    force_accepts_the_missing_datasets_once,
    force_accepts_no_dataset_of_which_only_an_old_version_was_unwanted,
    the_plan_gives_the_totals_after_the_grace,
    the_plan_counts_rows_that_an_earlier_entry_sets_free,
    says_when_archived_rows_are_wanted_again,
    what_the_first_release_recorded_opens_and_gets_one_new_grace,
);

/// Owners 1 to 20 are listed, and each has the versions 1, which is unwanted, and 5.
fn app(backend: Backend) -> App {
    let schema = format!(
        "CREATE TABLE owners (id INTEGER PRIMARY KEY, head INTEGER); INSERT INTO owners SELECT i, 5 FROM {};
         CREATE TABLE blobs (owner_id INTEGER, revision INTEGER, body TEXT); CREATE INDEX by_owner ON blobs (owner_id, revision);
         INSERT INTO blobs SELECT id, 1, 'x' FROM owners UNION ALL SELECT id, 5, 'x' FROM owners",
        numbers(20)
    );
    App::new(backend, &schema, &blobs(KEEP))
}

fn a_write_to_an_unwanted_version_starts_its_grace_again(backend: Backend) {
    let app = app(backend);
    app.sweep();
    app.sql.run(
        "INSERT INTO blobs VALUES (1, 1, 'more'); UPDATE blobs SET body = 'y' WHERE owner_id = 2",
    );
    app.set_clock(NOW + DAY);
    app.sweep_interrupted_by(0, "UPDATE blobs SET body = 'z' WHERE owner_id = 3");
    assert_eq!(app.list("owner_id FROM blobs WHERE revision = 1"), "1 1 2 3");
    assert_eq!([2, 3].map(|days| app.sweep_at(NOW + days * DAY)), [3, 1]);
    assert_eq!(app.count("lakesweep_table_sightings"), 0);
}

fn undo_starts_the_grace_again(backend: Backend) {
    let app = app(backend);
    let before = app.dump(&["blobs"]);
    assert_eq!(app.sweep_twice(), 20);
    app.run(&["undo", "last"]).exits(0);
    assert_eq!((app.sweep(), app.dump(&["blobs"])), (0, before));
    assert_eq!(app.sweep_at(NOW + DAY), 20);
}

fn two_configs_for_one_table_keep_their_own_sightings(backend: Backend) {
    let app = app(backend);
    let deleted = [0, 1, 2, 3].map(|step| {
        app.configure(&blobs(
            &KEEP.replace("head - 2", &format!("CASE WHEN id % 2 = {} THEN 3 END", step % 2)),
        ));
        app.set_clock(NOW + step * 12 * HOUR);
        // The last sweep also says that it retains what the other config has deleted.
        app.run(&["--json", "sweep"]).exits(if step == 3 { 3 } else { 0 }).count("deleted")
    });
    assert_eq!(deleted, [0, 0, 10, 10]);
}

fn a_keep_that_lists_everyone_and_retains_nothing_meets_the_guard(backend: Backend) {
    let app = app(backend);
    app.configure(&blobs(&KEEP.replace("head - 2", "head + 1000")));
    for day in 0..2 {
        app.set_clock(NOW + day * DAY);
        app.run(&["sweep"]).exits(3).says("20 of").says("--force --only blobs");
    }
    assert_eq!(app.count("blobs"), 40);
    app.configure(&(blobs(&KEEP.replace("head - 2", "head + 1000")) + "max_vanished = '100%'"));
    app.sql.run("INSERT INTO owners VALUES (99, 1)");
    app.run(&["sweep", "--force"]).exits(0);
    assert_eq!(app.count("blobs"), 0);
}

fn the_guard_stays_on_until_every_dataset_is_back(backend: Backend) {
    let app = app(backend);
    app.sql.run("DELETE FROM owners WHERE id > 5");
    app.run(&["sweep"]).exits(3);
    app.sql.run(&format!("INSERT INTO owners SELECT i, 5 FROM {} WHERE i > 5", numbers(19)));
    app.set_clock(NOW + DAY);
    // The old versions of the datasets that are listed go meanwhile.
    assert_eq!(app.run(&["--json", "sweep"]).exits(3).count("deleted"), 19);
    assert_eq!(app.count("blobs WHERE owner_id = 20"), 2);
    app.sql.run("INSERT INTO owners VALUES (20, 5); DELETE FROM owners WHERE id = 1");
    assert_eq!([2, 3].map(|days| app.sweep_at(NOW + days * DAY)), [1, 1]);
}

fn force_accepts_the_missing_datasets_once(backend: Backend) {
    let app = app(backend);
    app.sql.run("DELETE FROM owners WHERE id > 5");
    assert_eq!(app.run(&["--json", "sweep", "--force"]).exits(0).count("deleted"), 0);
    assert_eq!(app.sweep_at(NOW + DAY), 35);
    app.sql.run("DELETE FROM owners WHERE id > 1");
    app.run(&["sweep"]).exits(3);
}

fn force_accepts_no_dataset_of_which_only_an_old_version_was_unwanted(backend: Backend) {
    // In the second case, the accepted datasets would hide the share of those that go missing.
    for (slip, left) in [("TRUE", 40), ("id > 5", 35)] {
        let app = app(backend);
        app.sql.run(&format!("INSERT INTO blobs SELECT 100 + i, 1, 'x' FROM {}", numbers(30)));
        app.run(&["sweep"]).exits(3);
        app.run(&["sweep", "--force"]).exits(0);
        app.sql.run(&format!("DELETE FROM owners WHERE {slip}"));
        for time in [NOW + HOUR, NOW + DAY] {
            app.set_clock(time);
            app.run(&["sweep"]).exits(3);
        }
        assert_eq!((app.count("blobs WHERE owner_id > 100"), app.count("blobs")), (0, left));
    }
}

fn the_plan_gives_the_totals_after_the_grace(backend: Backend) {
    let app = app(backend);
    app.run(&["plan"])
        .exits(0)
        .says("would keep 20 rows")
        .says("once every grace period has ended");
    assert_eq!(app.json(&["plan"])["passes"][0]["measures"]["rows_after_grace"], 20);
    assert_eq!(app.sweep_twice(), 20);
}

fn the_plan_counts_rows_that_an_earlier_entry_sets_free(backend: Backend) {
    let app = app(backend);
    app.sql.run(
        "CREATE TABLE parts (owner INTEGER, revision INTEGER); INSERT INTO parts SELECT owner_id, revision FROM blobs;
         CREATE TABLE sums (owner INTEGER, revision INTEGER); INSERT INTO sums SELECT * FROM parts WHERE owner < 8",
    );
    let entry = |table, keep| {
        format!(
            "[[catalog.tables]]\nname = '{table}'\ndataset = ['owner', 'revision']\nkeep = '{keep}'\n"
        )
    };
    app.configure(
        &(blobs(KEEP)
            + &entry("parts", "SELECT owner_id, revision FROM blobs")
            + &entry("sums", "SELECT * FROM parts")),
    );
    let plan = app.json(&["plan"]);
    assert_eq!(
        [0, 1, 2].map(|pass| &plan["passes"][pass]["measures"]["rows_after_grace"]),
        [20, 20, 7]
    );
    assert_eq!([0, 1, 2, 3, 4].map(|days| app.sweep_at(NOW + days * DAY)), [0, 20, 20, 7, 0]);
}

fn says_when_archived_rows_are_wanted_again(backend: Backend) {
    let app = app(backend);
    assert_eq!(app.sweep_twice(), 20);
    // Owner 3 has written its version anew, so nothing of it is missing.
    app.sql.run("UPDATE owners SET head = 1 WHERE id = 3; INSERT INTO blobs VALUES (3, 1, 'new')");
    app.run(&["sweep"]).exits(0);
    app.sql.run("UPDATE owners SET head = 1 WHERE id = 7");
    app.run(&["sweep"])
        .exits(3)
        .says("retains 7, version 1 again")
        .says("lakesweep undo 2 --only blobs");
    assert_eq!(app.count("blobs WHERE owner_id = 7"), 1);
    app.run(&["undo", "2", "--only", "blobs"]).exits(0);
    app.run(&["sweep"]).exits(0);
}

fn what_the_first_release_recorded_opens_and_gets_one_new_grace(backend: Backend) {
    let lake = Lake::bare(backend);
    let (sql, dialect) = (lake.sql(), if backend.is_postgres() { "postgres" } else { "sqlite" });
    sql.run(&format!("{SCHEMA} CREATE TABLE lakesweep_migrations (name TEXT PRIMARY KEY)"));
    for name in ["0001_service", "0002_leases"] {
        let path = format!("{}/migrations/{dialect}/{name}.sql", env!("CARGO_MANIFEST_DIR"));
        sql.run(&std::fs::read_to_string(path).unwrap());
        sql.run(&format!("INSERT INTO lakesweep_migrations VALUES ('{name}')"));
    }
    sql.run(&format!(
        r#"INSERT INTO lakesweep_sightings VALUES ('"blobs" (t."owner_id", t."revision")', '1', 1, 2, {});
        INSERT INTO lakesweep_runs VALUES (1, 'shell', 0, 'done', 1, 2, 7, 0, 0, 0); UPDATE lakesweep_state SET last_run = 1"#,
        NOW - DAY
    ));
    lake.configure(&blobs(KEEP));
    lake.run(&["init"]).exits(0);
    lake.set_clock(NOW);
    assert_eq!(lake.json(&["runs"])["runs"][0]["rows_deleted"], 7);
    assert_eq!(App { sql, lake }.sweep_twice(), 3);
}
