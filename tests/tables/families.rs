//! `with`: the rows that go with a deleted row.

use crate::app::{App, NOW, OLD, assert_totals, numbers, thirty_days};
use crate::support::{Backend, on_both};

on_both!(
    a_family_goes_whole_at_any_depth_and_comes_back_whole,
    a_row_outside_the_family_keeps_all_of_it,
    a_key_that_sets_null_is_set_back_by_undo,
    a_cycle_of_keys_goes_whole,
    a_row_of_another_entry_goes_only_by_its_own_rule,
    follows_keys_that_the_schema_does_not_declare,
    a_column_named_after_a_child_is_not_matched_with_the_root,
    check_names_every_cascade_and_every_index_at_once,
    a_vetoed_delete_keeps_the_family_and_is_reported_as_held,
    a_trigger_that_fails_one_delete_does_not_stop_the_others,
    a_long_chain_goes_in_one_run_from_either_end,
    only_leaves_the_other_entry_protecting_its_parents,
);

const TABLES: [&str; 4] = ["runs", "steps", "logs", "models"];

/// Runs 1 and 2 are old. Each run has two steps, and each step a log that also names the run.
fn schema(model_key: &str) -> String {
    format!(
        "CREATE TABLE runs (id INTEGER PRIMARY KEY, at BIGINT);
         CREATE TABLE steps (id INTEGER PRIMARY KEY, run INTEGER REFERENCES runs);
         CREATE TABLE logs (step INTEGER REFERENCES steps, run INTEGER REFERENCES runs);
         CREATE TABLE models (id INTEGER PRIMARY KEY, step INTEGER REFERENCES steps {model_key}, at BIGINT);
         INSERT INTO runs VALUES (1, {OLD}), (2, {OLD}), (3, {NOW});
         INSERT INTO steps VALUES (10, 1), (11, 1), (20, 2), (21, 2), (30, 3), (31, 3);
         INSERT INTO logs SELECT id, run FROM steps; INSERT INTO models VALUES (1, 21, {NOW}), (2, 30, {NOW})"
    )
}

fn a_family_goes_whole_at_any_depth_and_comes_back_whole(backend: Backend) {
    for (key, with) in [("", "'*'"), ("ON DELETE CASCADE", "['models', 'LOGS', 'steps']")] {
        let app = App::new(backend, &schema(key), &thirty_days("runs", &format!("with = {with}")));
        let before = app.dump(&TABLES);
        let deleted = [
            ("runs deleted expired", 2),
            ("steps deleted family", 4),
            ("logs deleted family", 4),
            ("models deleted family", 1),
        ];
        assert_totals(&app.sweep_as_planned(), &deleted);
        assert_eq!(TABLES.map(|table| app.count(table)), [1, 2, 2, 1]);
        assert_eq!(app.json(&["runs"])["runs"][0]["rows_deleted"], 11);
        app.run(&["undo", "last"]).exits(0);
        assert_eq!(app.dump(&TABLES), before);
    }
}

fn a_row_outside_the_family_keeps_all_of_it(backend: Backend) {
    let app = App::new(backend, &schema(""), &thirty_days("runs", "with = ['steps', 'logs']"));
    app.run(&["check"]).exits(0).says("stays while one of models");
    app.sweep_as_planned().says("a row of models that stays points at it");
    assert_eq!(app.list("step FROM logs"), "20 21 30 31");
    assert_eq!(app.list("id FROM runs"), "2 3");
}

fn a_key_that_sets_null_is_set_back_by_undo(backend: Backend) {
    let schema = schema("ON DELETE SET NULL, spare INTEGER REFERENCES steps ON DELETE SET NULL");
    let schema = schema.replace("(1, 21,", "(1, 21, 10,").replace("(2, 30,", "(2, 30, 20,");
    let app = App::new(backend, &schema, &thirty_days("runs", "with = '*'"));
    let before = app.dump(&TABLES);
    assert_eq!(app.sweep_as_planned().count("deleted"), 10);
    assert_eq!(app.list("id, step, spare FROM models"), "1 NULL NULL 2 30 NULL");
    app.run(&["undo", "last"]).exits(0);
    assert_eq!(app.dump(&TABLES), before);
}

/// Two tables whose keys point at each other. PostgreSQL cannot declare the first key in advance.
pub fn cycle(backend: Backend, key: &str) -> String {
    let key = format!("state INTEGER REFERENCES states {key}");
    let (inline, later) = match backend {
        Backend::Sqlite => (format!(", {key}"), String::new()),
        _ => (String::new(), format!("ALTER TABLE runs ADD {key};")),
    };
    format!(
        "CREATE TABLE runs (id INTEGER PRIMARY KEY, at BIGINT {inline});
         CREATE TABLE states (id INTEGER PRIMARY KEY, run INTEGER NOT NULL REFERENCES runs); {later}
         INSERT INTO runs (id, at) VALUES (1, {OLD}), (2, {OLD}), (3, {NOW}), (4, {NOW}), (5, {NOW});
         INSERT INTO states SELECT id * 10, id FROM runs UNION ALL SELECT id * 10 + 1, id FROM runs;
         UPDATE runs SET state = id * 10 + 1;"
    )
}

fn a_cycle_of_keys_goes_whole(backend: Backend) {
    for key in ["", "ON DELETE RESTRICT", "ON DELETE SET NULL", "ON DELETE CASCADE"] {
        // A run that stays points at a state of run 2.
        let schema = cycle(backend, key) + "UPDATE runs SET state = 20 WHERE id = 3";
        let app = App::new(backend, &schema, &thirty_days("runs", "with = 'states'"));
        let before = app.dump(&["runs", "states"]);
        app.sweep_as_planned();
        assert_eq!(app.list("id FROM states WHERE run < 3"), "20 21", "{key}");
        assert_eq!(app.list("id FROM runs"), "2 3 4 5");
        app.run(&["undo", "last"]).exits(0);
        assert_eq!(app.dump(&["runs", "states"]), before);
    }
}

fn a_row_of_another_entry_goes_only_by_its_own_rule(backend: Backend) {
    let entries = [thirty_days("runs", "with = '*'"), thirty_days("models", "")];
    for config in [entries.concat(), format!("{}{}", entries[1], entries[0])] {
        let schema = format!(
            "{}; INSERT INTO models VALUES (3, 10, {OLD}), (4, 20, {OLD})",
            schema("ON DELETE CASCADE")
        );
        let app = App::new(backend, &schema, &config);
        let before = app.dump(&TABLES);
        app.sweep_as_planned();
        assert_eq!([app.list("id FROM runs"), app.list("id FROM models")], ["2 3", "1 2"]);
        app.run(&["undo", "last"]).exits(0);
        assert_eq!(app.dump(&TABLES), before);
    }
}

fn only_leaves_the_other_entry_protecting_its_parents(backend: Backend) {
    let schema =
        format!("{}; UPDATE models SET at = {OLD} WHERE id = 1", schema("ON DELETE CASCADE"));
    let app = App::new(
        backend,
        &schema,
        &(thirty_days("runs", "with = '*'") + &thirty_days("models", "")),
    );
    app.run(&["sweep", "--only", "runs"]).exits(0);
    assert_eq!([app.list("id FROM runs"), app.list("id FROM models")], ["2 3", "1 2"]);
}

fn follows_keys_that_the_schema_does_not_declare(backend: Backend) {
    let schema = format!(
        "CREATE TABLE runs (id INTEGER PRIMARY KEY, uuid TEXT UNIQUE, serial INTEGER UNIQUE, at BIGINT);
         CREATE TABLE events (run_id INTEGER, tag TEXT); CREATE TABLE logs (uuid TEXT, serial INTEGER); CREATE TABLE tags (name TEXT);
         INSERT INTO runs VALUES (1, 'a', 2, {OLD}), (2, 'b', 1, {NOW}); INSERT INTO events VALUES (1, 'x'), (2, 'y');
         INSERT INTO logs VALUES ('a', 2), ('b', 1); INSERT INTO tags VALUES ('x'), ('y')"
    );
    let app = App::new(backend, &schema, &thirty_days("runs", "with = 'events'"));
    app.run(&["sweep"]).exits(1).says("write \"events(COLUMN)\"");
    app.configure(&thirty_days("runs", "with = 'logs(serial)'"));
    app.run(&["sweep"]).exits(1).says("logs(serial) -> runs(COLUMN)");
    app.configure(&thirty_days(
        "runs",
        "with = ['events(run_id)', 'logs(uuid)', 'tags(name) -> events(tag)']",
    ));
    assert_eq!(app.sweep_as_planned().count("deleted"), 4);
    assert_eq!(
        ["tag FROM events", "uuid FROM logs", "name FROM tags"].map(|column| app.list(column)),
        ["y", "b", "y"]
    );
}

fn a_column_named_after_a_child_is_not_matched_with_the_root(backend: Backend) {
    let schema = format!(
        "CREATE TABLE runs (id INTEGER PRIMARY KEY, at BIGINT); CREATE TABLE logs (job_id INTEGER);
         CREATE TABLE jobs (id INTEGER PRIMARY KEY, run INTEGER REFERENCES runs);
         INSERT INTO runs VALUES (1, {OLD}), (2, {NOW}); INSERT INTO jobs VALUES (7, 1), (1, 2);
         INSERT INTO logs VALUES (7), (1)"
    );
    let app = App::new(backend, &schema, &thirty_days("runs", "with = ['jobs', 'logs(job_id)']"));
    app.run(&["sweep"]).exits(1).says("its name suggests jobs");
    app.run(&["suggest", "runs"]).exits(0).says("logs(job_id) -> jobs(id)");
    app.configure(&thirty_days("runs", "with = ['jobs', 'logs(job_id) -> jobs(id)']"));
    assert_eq!((app.sweep(), app.list("job_id FROM logs")), (3, "1".into()));
}

fn check_names_every_cascade_and_every_index_at_once(backend: Backend) {
    let schema = schema("ON DELETE SET NULL")
        .replace("REFERENCES runs", "REFERENCES runs ON DELETE CASCADE");
    let app = App::new(backend, &schema, &thirty_days("runs", ""));
    let said = app.run(&["check"]).exits(1).says("would cascade into").stdout;
    assert!(
        ["\"steps\"", "\"logs\"", "\"models\""].iter().all(|table| said.contains(table)),
        "{said}"
    );
    app.run(&["sweep", "--force"]).exits(3);
    assert_eq!(app.count("runs"), 3);

    app.configure(&thirty_days("runs", "with = '*'"));
    let said = app.run(&["check"]).exits(0).stdout;
    let statements: Vec<_> =
        said.lines().filter_map(|line| Some(line.split_once("run: ")?.1)).collect();
    assert_eq!(statements.len(), 5, "{said}");
    for statement in statements {
        assert_eq!(statement.contains("CONCURRENTLY"), backend != Backend::Sqlite);
        app.sql.run(statement);
    }
    assert!(!app.run(&["check"]).exits(0).stdout.contains("CREATE INDEX"));
}

/// A trigger that, for the rows of `table` that meet `condition`, skips the delete or fails it.
fn trigger(backend: Backend, table: &str, condition: &str, fails: bool) -> String {
    let head =
        format!("CREATE TRIGGER veto BEFORE DELETE ON {table} FOR EACH ROW WHEN ({condition})");
    match (backend, fails) {
        (Backend::Sqlite, false) => format!("{head} BEGIN SELECT RAISE(IGNORE); END"),
        (Backend::Sqlite, true) => format!("{head} BEGIN SELECT RAISE(ABORT, 'legal hold'); END"),
        _ => format!(
            "CREATE FUNCTION veto() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {}; END $$; {head} EXECUTE FUNCTION veto()",
            if fails { "RAISE 'legal hold'" } else { "RETURN NULL" }
        ),
    }
}

fn a_vetoed_delete_keeps_the_family_and_is_reported_as_held(backend: Backend) {
    for (table, condition) in
        [("runs", "OLD.id = 1"), ("steps", "OLD.id = 11"), ("logs", "OLD.step = 11")]
    {
        let schema = format!("{}; {}", schema(""), trigger(backend, table, condition, false));
        let app = App::new(backend, &schema, &thirty_days("runs", "with = '*'"));
        let ran = app.run(&["--json", "sweep"]).exits(0).says("vetoed");
        assert_eq!(
            ["deleted", "held", "already_gone"].map(|outcome| ran.count(outcome)),
            [6, 1, 0],
            "{table}"
        );
        assert_eq!(app.list("step FROM logs"), "10 11 30 31");
    }
}

fn a_trigger_that_fails_one_delete_does_not_stop_the_others(backend: Backend) {
    let schema = format!(
        "CREATE TABLE runs (id INTEGER PRIMARY KEY, at BIGINT); INSERT INTO runs VALUES (0, {NOW});
         INSERT INTO runs SELECT i, {OLD} FROM {}; {}",
        numbers(700),
        trigger(backend, "runs", "OLD.id IN (5, 444)", true)
    );
    let app = App::new(backend, &schema, &thirty_days("runs", ""));
    let ran = app.run(&["--json", "sweep"]).exits(1).says("legal hold");
    assert_eq!(
        (ran.count("deleted"), ran.count("failed"), app.list("id FROM runs")),
        (698, 2, "0 5 444".into())
    );
}

fn a_long_chain_goes_in_one_run_from_either_end(backend: Backend) {
    for neighbour in ["nullif(i - 1, 0)", "nullif(i + 1, 3001)"] {
        let schema = format!(
            "CREATE TABLE runs (id INTEGER PRIMARY KEY, other INTEGER REFERENCES runs, at BIGINT); CREATE INDEX by_other ON runs (other);
             INSERT INTO runs SELECT i, {neighbour}, {OLD} FROM {};
             INSERT INTO runs VALUES (5001, NULL, {OLD}), (5002, 5001, {OLD}), (5003, 5002, {NOW})",
            numbers(3000)
        );
        let app = App::new(backend, &schema, &thirty_days("runs", ""));
        assert_totals(
            &app.sweep_as_planned(),
            &[("runs deleted expired", 3000), ("runs held foreign_key", 2)],
        );
        app.run(&["undo", "last"]).exits(0);
        assert_eq!(app.count("runs"), 3003);
    }
}
