//! Rows that the application's triggers delete, insert or change during a sweep or an undo.

use crate::app::{App, NOW, OLD, numbers, thirty_days};
use crate::support::{Backend, on_both};

on_both!(
    a_trigger_may_delete_only_rows_that_undo_can_restore,
    a_trigger_may_not_delete_other_rows_of_the_swept_table,
    a_trigger_may_delete_from_a_derived_table,
    with_no_archive_a_trigger_may_delete_anything,
    a_trigger_may_not_delete_the_rows_whose_key_is_set_to_null,
    a_large_family_that_a_trigger_stops_halfway_is_restored,
    undo_keeps_the_archive_while_a_trigger_would_alter_the_rows,
    undo_lets_a_trigger_insert_only_into_a_derived_table,
);

/// A trigger called `tidy`. On PostgreSQL it is deferred, which makes it the hardest to notice.
fn trigger(backend: Backend, event: &str, action: &str) -> String {
    match backend {
        Backend::Sqlite => format!("CREATE TRIGGER tidy AFTER {event} BEGIN {action}; END"),
        _ => format!(
            "CREATE FUNCTION tidy() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {action}; RETURN NULL; END $$;
             CREATE CONSTRAINT TRIGGER tidy AFTER {event} INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION tidy()"
        ),
    }
}

fn drop_trigger(app: &App, backend: Backend) {
    app.sql.run(if backend.is_postgres() {
        "DROP FUNCTION tidy CASCADE"
    } else {
        "DROP TRIGGER tidy"
    });
}

/// A trigger runs `action` for each deleted run.
fn app(backend: Backend, action: &str, config: &str) -> App {
    app_with(backend, &trigger(backend, "DELETE ON runs", action), config)
}

/// Run 1 is old, and run 2 is its young retry. Each has a note.
fn app_with(backend: Backend, more_schema: &str, config: &str) -> App {
    let schema = format!(
        r#"CREATE TABLE runs (id INTEGER PRIMARY KEY, retry_of INTEGER, at BIGINT);
           CREATE TABLE "Notes" (run INTEGER, note TEXT);
           INSERT INTO runs VALUES (1, NULL, {OLD}), (2, 1, {NOW});
           INSERT INTO "Notes" VALUES (1, 'a'), (2, 'b'); {more_schema}"#
    );
    App::new(backend, &schema, &thirty_days("runs", config))
}

const DELETE_NOTES: &str = r#"DELETE FROM "Notes" WHERE run = OLD.id"#;
const TABLES: [&str; 2] = ["runs", r#""Notes""#];

fn a_trigger_may_delete_only_rows_that_undo_can_restore(backend: Backend) {
    let app = app(backend, DELETE_NOTES, "");
    let before = app.dump(&TABLES);
    app.run(&["sweep"]).exits(1).says("a trigger would also delete rows of").says("otes, which");
    assert_eq!(app.dump(&TABLES), before);

    app.configure(&thirty_days("runs", "with = 'Notes(run)'"));
    assert_eq!(app.sweep(), 2);
    app.run(&["undo", "last"]).exits(0);
    assert_eq!(app.dump(&TABLES), before);
}

fn a_trigger_may_not_delete_other_rows_of_the_swept_table(backend: Backend) {
    let app = app(backend, "DELETE FROM runs WHERE retry_of = OLD.id", "");
    app.run(&["sweep"]).exits(1).says("a trigger would also delete rows of runs");
    assert_eq!(app.list("id FROM runs"), "1 2");
    app.sql.run("UPDATE runs SET retry_of = NULL");
    assert_eq!(app.sweep(), 1);
}

fn a_trigger_may_delete_from_a_derived_table(backend: Backend) {
    let app = app(backend, DELETE_NOTES, "[quarantine]\nderived_tables = ['notes']");
    assert_eq!((app.sweep(), app.count(TABLES[1])), (1, 1));
}

fn with_no_archive_a_trigger_may_delete_anything(backend: Backend) {
    let app = app(backend, DELETE_NOTES, "[quarantine]\nrows = false");
    assert_eq!((app.sweep(), app.count(TABLES[1])), (1, 1));
}

fn a_trigger_may_not_delete_the_rows_whose_key_is_set_to_null(backend: Backend) {
    let schema = format!(
        "CREATE TABLE tags (run INTEGER REFERENCES runs ON DELETE SET NULL); INSERT INTO tags VALUES (1); {}",
        trigger(backend, "UPDATE ON tags", "DELETE FROM tags WHERE run IS NULL")
    );
    let app = app_with(backend, &schema, "with = 'tags'");
    app.run(&["sweep"]).exits(1).says("a trigger would also delete rows of tags");
    assert_eq!(app.list("run FROM tags"), "1");
    drop_trigger(&app, backend);
    assert_eq!(app.sweep(), 1);
}

fn a_large_family_that_a_trigger_stops_halfway_is_restored(backend: Backend) {
    let app = app(backend, DELETE_NOTES, "with = 'logs'");
    app.sql.run(&format!(
        "CREATE TABLE logs (run INTEGER REFERENCES runs); CREATE INDEX by_run ON logs (run);
         INSERT INTO logs SELECT 1 FROM {}",
        numbers(12_000)
    ));
    app.run(&["sweep"]).exits(1).says("a trigger would also delete");
    assert_eq!(app.count("logs"), 12_000);
    drop_trigger(&app, backend);
    assert_eq!(app.sweep(), 12_001);
}

fn undo_keeps_the_archive_while_a_trigger_would_alter_the_rows(backend: Backend) {
    let stamp = format!("UPDATE runs SET at = {NOW} WHERE id = NEW.id");
    let app = app_with(backend, &trigger(backend, "INSERT ON runs", &stamp), "");
    let before = app.dump(&TABLES);
    assert_eq!(app.sweep(), 1);
    app.run(&["undo", "last"]).exits(3).says("a trigger would change the values");
    assert_eq!(app.list("id FROM runs"), "2");
    drop_trigger(&app, backend);
    app.run(&["undo", "last"]).exits(0);
    assert_eq!(app.dump(&TABLES), before);
}

fn undo_lets_a_trigger_insert_only_into_a_derived_table(backend: Backend) {
    let audit = r#"INSERT INTO "Notes" VALUES (NEW.id, 'added')"#;
    let app = app_with(backend, &trigger(backend, "INSERT ON runs", audit), "");
    assert_eq!(app.sweep(), 1);
    app.run(&["undo", "last"]).exits(3).says("a trigger would also insert rows into");
    assert_eq!(TABLES.map(|table| app.count(table)), [1, 2]);
    app.configure(&thirty_days("runs", "[quarantine]\nderived_tables = 'Notes'"));
    app.run(&["undo", "last"]).exits(0);
    assert_eq!(TABLES.map(|table| app.count(table)), [2, 3]);
}

#[test]
fn a_full_text_index_follows_its_table_through_a_sweep_and_an_undo() {
    let schema = format!(
        "CREATE TABLE runs (id INTEGER PRIMARY KEY, name TEXT, at BIGINT);
         CREATE VIRTUAL TABLE search USING fts5 (name);
         CREATE TRIGGER added AFTER INSERT ON runs BEGIN INSERT INTO search (rowid, name) VALUES (NEW.id, NEW.name); END;
         CREATE TRIGGER removed AFTER DELETE ON runs BEGIN DELETE FROM search WHERE rowid = OLD.id; END;
         INSERT INTO runs VALUES (1, 'old', {OLD}), (2, 'new', {NOW})"
    );
    let app = App::new(Backend::Sqlite, &schema, &thirty_days("runs", ""));
    assert_eq!((app.sweep(), app.list("name FROM search")), (1, "new".into()));
    app.run(&["undo", "last"]).exits(0);
    assert_eq!(app.list("name FROM search"), "new old");
}
