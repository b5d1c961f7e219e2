//! What is particular to PostgreSQL: logins, partitions, inheritance, types and collations.

use crate::app::{App, NOW, OLD, thirty_days};
use crate::keep::{KEEP, SCHEMA, blobs, ripe};
use crate::support::{Backend, HOUR, Lake};

/// The lake's URL for a new login with these rights.
fn login(lake: &Lake, grants: &[&str]) -> String {
    let (role, sql) = (format!("role_{}", uuid::Uuid::new_v4().simple()), lake.sql());
    sql.run(&format!("CREATE ROLE {role} LOGIN"));
    grants.iter().for_each(|grant| sql.run(&format!("GRANT {grant} TO {role}")));
    lake.database.replace("postgres@", &format!("{role}@"))
}

#[test]
fn plan_works_on_a_read_only_login_without_init() {
    let lake = Lake::bare(Backend::Postgres);
    lake.sql().run(SCHEMA);
    lake.configure(&blobs(KEEP));
    let url = login(&lake, &["SELECT ON blobs, owners"]);
    lake.run(&["--catalog", &url, "plan", "--validate"]).exits(0).says("would keep 3 rows");
    lake.sql().run("ALTER TABLE owners ENABLE ROW LEVEL SECURITY; CREATE POLICY some_only ON owners USING (id = 1)");
    lake.run(&["--catalog", &url, "plan"]).exits(1).says("row-level security");
}

#[test]
fn check_names_every_missing_right_and_those_are_enough() {
    let lake = Lake::bare(Backend::Postgres);
    lake.sql().run(
        "CREATE TABLE runs (id int PRIMARY KEY, at bigint); CREATE TABLE logs (run int REFERENCES runs);
         INSERT INTO runs VALUES (1, 1000000000000); INSERT INTO logs VALUES (1)",
    );
    lake.configure(&thirty_days("runs", "with = 'logs'"));
    let url = login(&lake, &["SELECT ON runs, logs", "CREATE ON SCHEMA public"]);
    let run = |command| lake.run(&["--catalog", &url, command]);
    run("init").exits(0);
    run("sweep").exits(1).says("GRANT DELETE ON runs");
    let said =
        run("check").exits(1).says("cannot undo a sweep; run: GRANT INSERT ON runs TO").stdout;
    let role = url.trim_start_matches("postgres://").split('@').next().unwrap();
    let grants = said.lines().find_map(|line| line.split_once("needs: ")).unwrap().1;
    assert_eq!(
        grants.replace(&format!(" TO {role}"), ""),
        "GRANT DELETE ON runs; GRANT UPDATE ON runs; GRANT DELETE ON logs; GRANT UPDATE ON logs"
    );
    lake.sql().run(grants);
    run("check").exits(0);
    run("sweep").exits(0).says("deleted 2 rows");
}

#[test]
fn a_rule_that_writes_through_a_function_is_refused() {
    let app = ripe(Backend::Postgres);
    app.sql.run("CREATE FUNCTION sly() RETURNS int LANGUAGE sql AS 'DELETE FROM owners WHERE id = 10; SELECT 3'");
    for config in [
        blobs(&KEEP.replace("head - 2", "sly()")),
        "[[catalog.tables]]\nname = 'blobs'\nwhere = 'sly() = 3'".into(),
    ] {
        app.configure(&config);
        app.run(&["sweep"]).exits(1).says("read-only");
    }
    assert_eq!((app.count("owners"), app.count("blobs")), (2, 8));
}

#[test]
fn a_rule_that_reads_a_materialized_view_is_refused() {
    let app = ripe(Backend::Postgres);
    app.sql.run(
        "CREATE MATERIALIZED VIEW cached AS TABLE owners; CREATE VIEW indirect AS TABLE cached;
         CREATE FUNCTION is_cached(int) RETURNS bool LANGUAGE plpgsql AS $$ BEGIN RETURN $1 IN (SELECT id FROM cached); END $$",
    );
    for config in [
        blobs(&KEEP.replace("owners", "indirect")),
        "[[catalog.tables]]\nname = 'blobs'\nwhere = 'NOT is_cached(owner_id)'".into(),
    ] {
        app.configure(&config);
        app.run(&["sweep"]).exits(1).says("materialized view cached");
    }
    assert_eq!(app.count("blobs"), 8);
}

const PARTITIONS: &str =
    "CREATE TABLE even PARTITION OF app.blobs FOR VALUES WITH (MODULUS 2, REMAINDER 0);
    CREATE TABLE odd PARTITION OF app.blobs FOR VALUES WITH (MODULUS 2, REMAINDER 1);";

#[test]
fn sweeps_a_partitioned_table_in_a_schema_under_a_linguistic_collation() {
    for key in ["", ", PRIMARY KEY (owner_id, n)"] {
        let schema = format!(
            r#"CREATE SCHEMA app; CREATE TABLE owners (id VARCHAR(9) COLLATE "C", head INTEGER);
            CREATE TABLE app.blobs (owner_id TEXT COLLATE "en-x-icu", revision SMALLINT, n int {key}) PARTITION BY HASH (owner_id);
            {PARTITIONS} CREATE INDEX ON app.blobs (owner_id, revision);
            INSERT INTO owners VALUES ('a', 1), ('B', 1), ('_c', 1), ('é', 1);
            INSERT INTO app.blobs SELECT id, 1, n FROM unnest('{{a,A,b,B,_c,c,é,Z}}'::text[]) id, generate_series(1, 300) n"#
        );
        let config = blobs(KEEP).replace("'blobs'", "'app.blobs'");
        let app = App::new(Backend::Postgres, &schema, &config);
        assert_eq!(app.sweep_twice(), 1200);
        assert_eq!(app.count("app.blobs b JOIN owners o ON o.id = b.owner_id COLLATE \"C\""), 1200);
        app.configure(&(config + &blobs(KEEP).replace("'blobs'", "'odd'")));
        app.run(&["sweep"]).exits(1).says("odd is a partition of app.blobs");
    }
}

#[test]
fn a_key_that_points_at_one_partition_holds_its_row() {
    let schema = format!(
        "CREATE TABLE runs (id int, kind int, at bigint) PARTITION BY LIST (kind);
         CREATE TABLE one PARTITION OF runs (UNIQUE (id)) FOR VALUES IN (1); CREATE TABLE two PARTITION OF runs FOR VALUES IN (2);
         CREATE TABLE logs (run int REFERENCES one (id) ON DELETE CASCADE);
         INSERT INTO runs VALUES (1, 1, {NOW}), (1, 2, {OLD}), (2, 1, {OLD}); INSERT INTO logs VALUES (1), (2)"
    );
    let app = App::new(Backend::Postgres, &schema, &thirty_days("runs", ""));
    app.run(&["sweep"]).exits(3).says("would cascade into logs");
    app.configure(&thirty_days("runs", "with = 'logs'"));
    assert_eq!((app.sweep(), app.list("run FROM logs")), (3, "1".into()));
}

#[test]
fn a_table_that_inherits_from_a_listed_one_is_left_alone() {
    let schema = format!(
        "CREATE TABLE runs (id int, at bigint); CREATE TABLE audited () INHERITS (runs);
         INSERT INTO runs VALUES (1, {OLD}); INSERT INTO audited VALUES (2, {OLD})"
    );
    let app = App::new(Backend::Postgres, &schema, &thirty_days("runs", ""));
    assert_eq!((app.sweep(), app.list("id FROM runs")), (1, "2".into()));
    app.configure(&(thirty_days("runs", "") + &thirty_days("audited", "")));
    app.run(&["sweep"]).exits(1).says("inherits from it");
}

#[test]
fn the_server_decides_which_ids_are_equal() {
    let loose = "text COLLATE loose";
    for (listed, stored, owner, blob) in [
        ("citext", "citext", "İSTANBUL", "istanbul"),
        ("citext", "text", "ΟΔΟΣ", "οδοσ"),
        ("text", "name_domain", "ANN", "ann"),
        ("varchar(9)", "char(9)", "ann ", "ann"),
        (loose, "text", "Émile", "emile"),
        ("text", loose, "Émile", "emile"),
    ] {
        let schema = format!(
            "CREATE EXTENSION citext; CREATE DOMAIN name_domain AS citext; CREATE DOMAIN counter AS int;
             CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level1', deterministic = false);
             CREATE TABLE owners (id {listed}, head counter); CREATE TABLE blobs (owner_id {stored}, revision counter);
             INSERT INTO owners VALUES ('{owner}', 1), ('x', 1); INSERT INTO blobs VALUES ('{blob}', 1), ('nobody', 1), ('x', 1)"
        );
        let app = App::new(Backend::Postgres, &schema, &blobs(KEEP));
        assert_eq!(app.sweep_twice(), 1, "{schema}");
        // The same holds when a batch is checked again.
        app.sql.run("DELETE FROM owners WHERE id <> 'x'");
        app.sweep();
        app.set_clock(NOW + 6 * HOUR);
        app.sweep_interrupted_by(0, &format!("INSERT INTO owners VALUES ('{owner}', 1)"));
        assert_eq!(app.count("blobs"), 2, "{schema}");
    }
}

#[test]
fn a_time_without_a_zone_must_also_be_old_in_the_servers_zone() {
    // It is 08:00 in UTC, and midnight in Los Angeles.
    let schema = "CREATE DOMAIN moment AS timestamp; CREATE TABLE runs (id int, at moment);
        INSERT INTO runs VALUES (1, '2027-01-14 22:00'), (2, '2027-01-14 23:30')";
    let app = App::new(
        Backend::Postgres,
        schema,
        "[[catalog.tables]]\nname = 'runs'\ntime = 'at'\nolder_than = '1h'",
    );
    let database = app.sql.rows("SELECT current_database()").remove(0);
    app.sql.run(&format!("ALTER DATABASE {database} SET timezone = 'America/Los_Angeles'"));
    assert_eq!((app.sweep(), app.list("id FROM runs")), (1, "2".into()));
}

#[test]
fn sweeps_text_keys_in_a_database_that_is_not_unicode() {
    let server = crate::support::Postgres::shared();
    let admin = crate::support::Sql::try_open(&server.url("postgres")).unwrap();
    admin.run("CREATE DATABASE latin ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0");
    let lake = Lake::on(&server.url("latin"));
    lake.sql().run(&SCHEMA.replace("id INTEGER", "id TEXT"));
    lake.configure(&blobs(KEEP));
    lake.run(&["plan"]).exits(0).says("would keep 3 rows");
}
