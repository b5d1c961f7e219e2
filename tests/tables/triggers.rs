//! Rows that the application's triggers delete along with those of a sweep.

use crate::app::{App, NOW, OLD, thirty_days};
use crate::support::{Backend, on_both};

on_both!(
    a_trigger_may_delete_only_rows_that_undo_can_restore,
    a_trigger_may_not_delete_other_rows_of_the_swept_table,
    a_trigger_may_delete_from_a_derived_table,
    with_no_archive_a_trigger_may_delete_anything,
);

/// Run 1 is old, and run 2 is its young retry. Each has a note. A trigger runs `action` for each deleted run.
fn app(backend: Backend, action: &str, config: &str) -> App {
    let trigger = match backend {
        Backend::Sqlite => format!("CREATE TRIGGER tidy AFTER DELETE ON runs BEGIN {action}; END"),
        _ => format!(
            "CREATE FUNCTION tidy() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {action}; RETURN NULL; END $$;
             CREATE CONSTRAINT TRIGGER tidy AFTER DELETE ON runs INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION tidy()"
        ),
    };
    let schema = format!(
        r#"CREATE TABLE runs (id INTEGER PRIMARY KEY, retry_of INTEGER, at BIGINT);
           CREATE TABLE "Notes" (run INTEGER, note TEXT);
           INSERT INTO runs VALUES (1, NULL, {OLD}), (2, 1, {NOW});
           INSERT INTO "Notes" VALUES (1, 'a'), (2, 'b'); {trigger}"#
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
