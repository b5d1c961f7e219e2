//! Foreign keys that point at the user's own tables.

use crate::shelf::{NOW, Shelf};
use crate::support::{Backend, HOUR, Ran, on_both};

on_both!(
    skips_and_reports_rows_that_a_key_restricts,
    refuses_to_cascade_into_a_table_that_is_not_listed,
    a_child_listed_first_frees_its_parent_in_the_same_run,
    never_cascades_into_rows_that_have_not_gone_by_themselves,
    deletes_a_chain_within_one_table,
);

const ITEMS: &str =
    "[[catalog.tables]]\nname = 'items'\ndataset = 'owner'\nkeep = 'SELECT 1 AS dataset'\n";

fn tags(keep: &str) -> String {
    format!("[[catalog.tables]]\nname = 'tags'\ndataset = 'item'\nkeep = 'SELECT {keep}'\n")
}

/// Items 2 and 3 are orphans, and items 1 and 2 have a tag. Returns after the grace.
fn shelf(backend: Backend, on_delete: &str, config: &str) -> Shelf {
    let schema = format!(
        "CREATE TABLE items (id INTEGER PRIMARY KEY, owner INTEGER);
         CREATE TABLE tags (item INTEGER REFERENCES items {on_delete});
         INSERT INTO items VALUES (1, 1), (2, 2), (3, 2); INSERT INTO tags VALUES (1), (2)"
    );
    let shelf = Shelf::own(backend, &schema, config);
    shelf.run(&["sweep"]);
    shelf.set_clock(NOW + 3 * HOUR);
    shelf
}

fn left(shelf: &Shelf) -> [String; 2] {
    ["id FROM items", "item FROM tags"]
        .map(|what| shelf.sql.rows(&format!("SELECT {what} ORDER BY 1")).join(" "))
}

fn counts(ran: Ran) -> [u64; 3] {
    ["deleted", "held", "already_gone"].map(|outcome| ran.count(outcome))
}

fn skips_and_reports_rows_that_a_key_restricts(backend: Backend) {
    for on_delete in ["", "ON DELETE RESTRICT", "DEFERRABLE INITIALLY DEFERRED"] {
        let shelf = shelf(backend, on_delete, ITEMS);
        for command in ["plan", "sweep"] {
            assert_eq!(
                counts(shelf.run(&["--json", command]).exits(0).says("foreign_key")),
                [1, 1, 0]
            );
        }
        assert_eq!(left(&shelf), ["1 2", "1 2"]);
        shelf.sql.run("DELETE FROM tags");
        assert_eq!(shelf.sweep(), 1);
    }
}

fn refuses_to_cascade_into_a_table_that_is_not_listed(backend: Backend) {
    for on_delete in ["ON DELETE CASCADE", "ON DELETE SET NULL"] {
        let shelf = shelf(backend, on_delete, ITEMS);
        shelf.run(&["sweep", "--force"]).exits(3).says("would cascade into").says("tags");
        shelf.run(&["check"]).exits(1).says("list that table");
        assert_eq!(left(&shelf), ["1 2 3", "1 2"]);
    }
    let shelf = shelf(
        backend,
        "ON DELETE CASCADE",
        &(ITEMS.to_owned() + &tags("id AS dataset FROM items")),
    );
    shelf.sql.run("CREATE UNIQUE INDEX one ON tags (item); CREATE TABLE far (tag INTEGER REFERENCES tags (item) ON DELETE CASCADE)");
    shelf.run(&["sweep"]).exits(3).says("far");
    assert_eq!(left(&shelf), ["1 2", "1 2"]);
}

fn a_child_listed_first_frees_its_parent_in_the_same_run(backend: Backend) {
    let shelf = shelf(
        backend,
        "ON DELETE CASCADE",
        &(tags("id AS dataset FROM items WHERE owner = 1") + ITEMS),
    );
    for command in ["plan", "sweep"] {
        assert_eq!(counts(shelf.run(&["--json", command]).exits(0)), [3, 0, 0]);
    }
    assert_eq!(left(&shelf), ["1", "1"]);
}

fn never_cascades_into_rows_that_have_not_gone_by_themselves(backend: Backend) {
    for on_delete in ["ON DELETE CASCADE", "ON DELETE SET NULL"] {
        let shelf = shelf(backend, on_delete, &(tags("id AS dataset FROM items") + ITEMS));
        assert_eq!(counts(shelf.run(&["--json", "sweep"]).exits(0)), [1, 1, 0]);
        assert_eq!(left(&shelf), ["1 2", "1 2"]);
    }
}

#[test]
fn sees_a_key_that_points_at_an_heir() {
    let shelf = shelf(Backend::Postgres, "", ITEMS);
    shelf.sql.run(
        "CREATE TABLE heir (PRIMARY KEY (id)) INHERITS (items); INSERT INTO heir VALUES (9, 2);
         CREATE TABLE invoices (item INTEGER REFERENCES heir ON DELETE CASCADE); INSERT INTO invoices VALUES (9)",
    );
    shelf.run(&["sweep"]).exits(3).says("would cascade into invoices");
}

#[test]
fn a_chain_of_several_lots_goes_in_one_run() {
    let schema = format!(
        "CREATE TABLE steps (owner INTEGER, n INTEGER PRIMARY KEY, previous INTEGER REFERENCES steps);
         CREATE INDEX a ON steps (owner, n); CREATE INDEX b ON steps (previous);
         INSERT INTO steps SELECT 2, i, CASE WHEN i > 300 THEN i - 300 END FROM {}",
        crate::shelf::numbers(2500)
    );
    let config = "[[catalog.tables]]\nname = 'steps'\ndataset = 'owner'\nversion = 'n'\n\
                  keep = 'SELECT 1 AS dataset, 1 AS min_version, 1 AS max_version'";
    let shelf = Shelf::own(Backend::Sqlite, &schema, config);
    assert_eq!(crate::own_tables::sweep_twice(&shelf), 2500);
    assert_eq!(shelf.count("lakesweep_sightings"), 0);
}

fn deletes_a_chain_within_one_table(backend: Backend) {
    let schema = "CREATE TABLE items (id INTEGER PRIMARY KEY, owner INTEGER, parent INTEGER REFERENCES items ON DELETE CASCADE);
        INSERT INTO items VALUES (1, 2, NULL), (2, 2, 1), (3, 2, 2), (4, 3, NULL), (5, 1, 4)";
    let shelf = Shelf::own(backend, schema, ITEMS);
    shelf.sweep();
    assert_eq!(shelf.sweep_at(NOW + 3 * HOUR), 3);
    assert_eq!(shelf.sql.rows("SELECT id FROM items ORDER BY 1"), ["4", "5"]);
}
