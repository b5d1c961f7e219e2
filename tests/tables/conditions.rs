//! `older_than`, `keep_last` and `where`.

use lakesweep::report::Outcome;

use crate::app::{App, DAY, NOW, OLD, assert_totals, numbers, thirty_days, total};
use crate::support::{Backend, Lake, on_both};

on_both!(
    the_first_sweep_deletes_old_rows_and_undo_brings_them_back,
    reads_every_kind_of_time,
    a_time_that_makes_no_sense_keeps_its_row_and_is_reported,
    keeps_the_newest_of_each_group_with_or_without_an_index,
    a_row_goes_only_when_every_condition_holds,
    refuses_to_empty_a_table_without_force,
    a_bad_rule_is_refused_by_name_and_deletes_nothing,
    a_row_that_comes_into_use_during_the_sweep_stays,
    a_row_that_becomes_one_of_the_newest_stays,
    the_plan_lists_every_key_and_changes_nothing,
    a_later_entry_does_not_take_more_than_the_plan_showed,
);

fn runs() -> String {
    format!(
        "CREATE TABLE runs (id INTEGER PRIMARY KEY, job TEXT, state TEXT, at BIGINT);
         INSERT INTO runs SELECT i, CASE WHEN i % 2 = 0 THEN 'even' ELSE 'odd' END, 'done', {NOW} - i * 5 * {DAY} FROM {}",
        numbers(12)
    )
}

fn the_first_sweep_deletes_old_rows_and_undo_brings_them_back(backend: Backend) {
    let app = App::new(backend, &runs(), &thirty_days("runs", ""));
    let before = app.dump(&["runs"]);
    app.run(&["explain", "7"]).exits(0).says("would delete").says("more than 30d ago");
    app.run(&["explain", "6"]).exits(0).says("does not meet");
    assert_totals(&app.sweep_as_planned(), &[("runs deleted expired", 6)]);
    assert_eq!(app.list("id FROM runs"), "1 2 3 4 5 6");
    app.run(&["undo", "last"]).exits(0);
    assert_eq!(app.dump(&["runs"]), before);
}

fn reads_every_kind_of_time(backend: Backend) {
    // The cutoff is 2026-12-16T08:00:00Z.
    let cutoff = NOW - 30 * DAY;
    let numeric = |unit, per_second: i64| {
        let cutoff = cutoff / 1000 * per_second;
        ("BIGINT", format!("time_unit = '{unit}'"), (cutoff - 1).to_string(), cutoff.to_string())
    };
    let text = |kind, old: &str, young: &str| {
        (kind, String::new(), format!("'{old}'"), format!("'{young}'"))
    };
    let seconds = cutoff / 1000;
    for (kind, unit, old, young) in [
        numeric("s", 1),
        numeric("MS", 1000),
        numeric("us", 1_000_000),
        numeric("ns", 1_000_000_000),
        (
            "DOUBLE PRECISION",
            "time_unit = 's'".into(),
            format!("{}.5", seconds - 1),
            format!("{seconds}.5"),
        ),
        text("TIMESTAMP", "2026-12-16 07:59:59.5", "2026-12-16 08:00:00"),
        text("TIMESTAMPTZ", "2026-12-16 09:59:00+02:00", "2026-12-16 03:01:00-05:00"),
        text("DATE", "2026-12-15", "2026-12-16"),
        text("TEXT", "2026-12-16T07:59:59Z", "2026-12-16T08:00:01Z"),
        text("TEXT", "2026-12-16T21:00:00+14:00", "2026-12-15T23:00:00-10:00"),
        text("VARCHAR(30)", "2026-12-15", "2026-12-16"),
    ] {
        let schema = format!(
            "CREATE TABLE t (id INTEGER PRIMARY KEY, at {kind}); INSERT INTO t VALUES (1, {old}), (2, {young})"
        );
        let config =
            format!("[[catalog.tables]]\nname = 't'\ntime = 'AT'\nolder_than = '30 days'\n{unit}");
        let app = App::new(backend, &schema, &config);
        assert_eq!((app.sweep(), app.list("id FROM t")), (1, "2".into()), "{schema}");
    }
}

fn a_time_that_makes_no_sense_keeps_its_row_and_is_reported(backend: Backend) {
    let schema = "CREATE TABLE t (id INTEGER PRIMARY KEY, at TEXT);
        INSERT INTO t VALUES (1, '2020-01-01 10:00'), (2, NULL), (3, ''), (4, 'yesterday'), (5, '1970-01-01'),
            (6, '2020-02-30'), (7, '2020-13-01'), (8, '01/02/2020'), (9, '2459000.5'), (10, 'now')";
    let app =
        App::new(backend, schema, "[[catalog.tables]]\nname = 't'\ntime = 'at'\nolder_than = '1d'");
    app.sweep_as_planned().says("unreadable_time");
    assert_eq!(app.list("id FROM t"), "2 3 4 5 6 7 8 9 10");

    // Seconds, and microseconds, under `ms`.
    let schema = format!(
        "CREATE TABLE t (at BIGINT); INSERT INTO t VALUES ({OLD}), ({OLD} / 1000), ({OLD} * 1000), (0), (NULL)"
    );
    let app = App::new(backend, &schema, &thirty_days("t", ""));
    assert_totals(
        &app.sweep_as_planned(),
        &[("t deleted expired", 1), ("t held unreadable_time", 4)],
    );
}

fn keep_last(rest: &str) -> String {
    format!("[[catalog.tables]]\nname = 'runs'\ntime = 'at'\ntime_unit = 'ms'\n{rest}")
}

fn keeps_the_newest_of_each_group_with_or_without_an_index(backend: Backend) {
    for index in ["", "CREATE INDEX by_job ON runs (job, at)"] {
        // 13 ties with the last that is kept, 14 has no group, 15 is alone, and 16 has no time.
        let schema = format!(
            "{}; INSERT INTO runs SELECT 13, job, state, at FROM runs WHERE id = 4;
             INSERT INTO runs VALUES (14, NULL, 'done', {OLD}), (15, 'rare', 'done', {OLD}), (16, 'odd', 'done', NULL); {index}",
            runs()
        );
        let app = App::new(backend, &schema, &keep_last("keep_last = 2\nper = 'job'"));
        app.run(&["plan", "--validate"]).exits(0).says("not among the newest 2 of its job");
        // A write makes SQLite check the rule again, too.
        app.sweep_interrupted_by(0, "UPDATE runs SET state = 'seen' WHERE id = 1");
        assert_eq!(app.list("id FROM runs"), "1 2 3 4 13 14 15 16");
        app.configure(&keep_last("keep_last = 3"));
        app.sweep_as_planned();
        assert_eq!(app.list("id FROM runs"), "1 2 3 16");
    }
}

fn a_row_goes_only_when_every_condition_holds(backend: Backend) {
    let schema = format!(
        "{}; UPDATE runs SET state = 'running' WHERE id = 11; UPDATE runs SET state = NULL WHERE id = 12;
         CREATE TABLE stars (id INTEGER); INSERT INTO stars VALUES (10)",
        runs()
    );
    let filter = "where = \"state <> 'running' AND NOT EXISTS (SELECT 1 FROM stars WHERE stars.id = runs.id) OR id = 1 -- not these\"";
    let app = App::new(
        backend,
        &schema,
        &thirty_days("runs", &format!("keep_last = 4\nper = ['job']\n{filter}")),
    );
    app.sweep_as_planned();
    assert_eq!(app.list("id FROM runs"), "1 2 3 4 5 6 7 8 10 11 12");
}

fn refuses_to_empty_a_table_without_force(backend: Backend) {
    let app = App::new(backend, &runs(), &keep_last("older_than = '1d'"));
    app.run(&["sweep"]).exits(3).says("would delete 12 of the 12 rows").says("--force --only runs");
    app.configure(&thirty_days("runs", "max_vanished = '25%'"));
    app.run(&["sweep"]).exits(3).says("would delete 6 of the 12 rows");
    assert_eq!(app.count("runs"), 12);
    app.configure(&keep_last("older_than = '1d'"));
    app.run(&["sweep", "--force"]).exits(0);
    assert_eq!(app.count("runs"), 0);
}

fn a_bad_rule_is_refused_by_name_and_deletes_nothing(backend: Backend) {
    let app = App::new(backend, &runs(), &thirty_days("runs", ""));
    let filtered = |filter: &str| thirty_days("runs", &format!("where = '''{filter}'''"));
    for (config, why) in [
        (thirty_days("run", ""), "there is no table \"run\""),
        (thirty_days("runs", "").replace("'at'", "'ended'"), "no column \"ended\""),
        (thirty_days("runs", "").replace("'at'", "'state'"), "`time_unit` is only for numbers"),
        (thirty_days("runs", "").replace("time_unit = 'ms'", ""), "say what it counts"),
        (thirty_days("runs", "").replace("'ms'", "'s'"), "no value of \"at\" is a time"),
        (thirty_days("runs", "keep_last = 1\nper = 'jobs'"), "no column \"jobs\""),
        (thirty_days("runs", "with = ['nothing']"), "there is no table \"nothing\""),
        (filtered("stat <> 'running' "), "stat"),
        (filtered("\"stat\" <> 'running' "), "stat"),
        (filtered("id > 0) OR (id > 0"), "`where` failed"),
        (filtered("id > 0; DELETE FROM runs"), "`where` failed"),
        (filtered("id IN (DELETE FROM runs RETURNING id)"), "`where` failed"),
        (filtered("id > $1"), "`where` failed"),
        (filtered("id > 0 /*"), "`where` failed"),
    ] {
        app.configure(&config);
        app.run(&["sweep", "--force"]).exits(1).says(why);
        app.run(&["check"]).exits(1).says(why);
    }
    assert_eq!(app.count("runs"), 12);
}

#[test]
fn keys_that_make_no_sense_together_are_refused() {
    let lake = Lake::bare(Backend::Sqlite);
    for (entry, why) in [
        ("", "it has no rule"),
        ("older_than = '30d'", "`older_than` needs `time`"),
        ("time = 'at'", "`time` needs `older_than` or `keep_last`"),
        ("time = 'at'\nolder_than = 30", "not a duration"),
        ("time = 'at'\nolder_than = '6m'", "could be minutes or months"),
        ("time = 'at'\nolder_than = '1d'\nper = 'job'", "`per` needs `keep_last`"),
        ("time = 'at'\nkeep_last = 0", "at least 1"),
        ("time = 'at'\nkeep_last = 1\nper = 'AT'", "`per` includes the `time` column"),
        ("time = 'at'\nkeep_last = 1\ntime_unit = 'days'", "not a `time_unit`"),
        ("where = ' ; '", "`where` is empty"),
        ("where = 'x'\ndataset = 'id'", "`dataset` needs `keep`"),
        ("where = 'x'\ndataset = 'id'\nkeep = 'SELECT 1'", "`where` cannot be combined with it"),
        ("where = 'x'\nwith = 'events(run_id'", "in `with` is not"),
        ("where = 'x'\nwith = 'a(b, c) -> d(e)'", "in `with` is not"),
    ] {
        lake.configure(&format!("[[catalog.tables]]\nname = 'runs'\n{entry}"));
        lake.run(&["check"]).exits(2).says(why);
    }
}

fn a_row_that_comes_into_use_during_the_sweep_stays(backend: Backend) {
    let schema = format!("{}; CREATE TABLE stars (id INTEGER)", runs());
    let app = App::new(
        backend,
        &schema,
        &thirty_days("runs", "where = 'id NOT IN (SELECT id FROM stars)'"),
    );
    let write = format!(
        "UPDATE runs SET at = {NOW} WHERE id = 7; INSERT INTO stars VALUES (8); DELETE FROM runs WHERE id = 9"
    );
    let report = app.sweep_interrupted_by(0, &write);
    assert_eq!(
        (total(&report, Outcome::Deleted), app.list("id FROM runs WHERE id > 6")),
        (3, "7 8".into())
    );
}

fn a_row_that_becomes_one_of_the_newest_stays(backend: Backend) {
    let app = App::new(backend, &runs(), &keep_last("keep_last = 2\nper = 'job'"));
    app.sweep_interrupted_by(0, "DELETE FROM runs WHERE id = 1");
    assert_eq!(app.list("id FROM runs"), "2 3 4 5");
}

fn the_plan_lists_every_key_and_changes_nothing(backend: Backend) {
    let lake = Lake::bare(backend);
    lake.sql().run(&format!(
        "CREATE TABLE runs (id TEXT PRIMARY KEY, at BIGINT); CREATE TABLE logs (id INTEGER PRIMARY KEY, run TEXT REFERENCES runs);
         INSERT INTO runs SELECT 'r' || i, {OLD} FROM {0}; INSERT INTO runs VALUES ('new', {NOW} * 2), ('', {OLD}), ('a\tb', {OLD});
         INSERT INTO logs SELECT i, 'r' || i FROM {0}",
        numbers(3000)
    ));
    lake.configure(&thirty_days("runs", "with = 'logs'").replace("30d", "1s"));
    // The real clock decides here, since there has been no `init`.
    lake.sql().run(&format!("UPDATE runs SET at = 1000000000000 WHERE at = {OLD}"));
    let listed = lake.run(&["plan", "--list"]).exits(0).says("would delete 6,002 rows").stdout;
    let lines: std::collections::HashSet<_> = listed.lines().collect();
    assert_eq!((lines.len(), listed.lines().count()), (6002, 6002));
    assert!(
        ["runs\tr3000", "logs\t17", "runs\t\"\"", "runs\ta\\tb"]
            .iter()
            .all(|line| lines.contains(line))
    );
    assert_eq!(lake.sql().number("SELECT count(*) FROM logs"), 3000);
}

fn a_later_entry_does_not_take_more_than_the_plan_showed(backend: Backend) {
    let schema = format!(
        "{}; CREATE TABLE notes (run INTEGER); INSERT INTO notes VALUES (1), (12), (99)",
        runs()
    );
    let notes = "[[catalog.tables]]\nname = 'notes'\nwhere = 'run NOT IN (SELECT id FROM runs)'";
    let app = App::new(backend, &schema, &(thirty_days("runs", "") + notes));
    assert_eq!([0, 1].map(|_| app.sweep_as_planned().count("deleted")), [7, 1]);
}
