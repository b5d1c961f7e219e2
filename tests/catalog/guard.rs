//! A list of datasets that was lost must not cost their rows.

use crate::shelf::{NOW, Shelf, ago};
use crate::support::{Backend, HOUR, on_both};

on_both!(
    holds_everything_when_no_dataset_is_listed,
    holds_unlisted_datasets_when_too_many_vanished_and_sweeps_the_rest,
    recorded_drops_do_not_count_as_vanished,
    an_empty_catalog_is_no_refusal,
);

/// So many datasets with an orphan each, of which the first are listed.
fn stock(backend: Backend, stored: usize, listed: usize) -> Shelf {
    let shelf = Shelf::new(backend);
    for n in 0..stored {
        shelf.store(&format!("d{n}"), &[ago(90)], 1);
    }
    (0..listed).for_each(|n| shelf.list(&format!("d{n}"), ago(50)));
    shelf
}

fn holds_everything_when_no_dataset_is_listed(backend: Backend) {
    let shelf = stock(backend, 2, 2);
    shelf.sql.run("DELETE FROM datasets");
    shelf.set_clock(NOW + 9 * HOUR);
    shelf.run(&["plan"]).exits(3).says("no dataset is listed");
    shelf.run(&["explain", "d0"]).exits(0).says("the guard holds it");
    shelf.run(&["sweep"]).exits(3).says("sweep --force");
    assert_eq!(shelf.rows(), 4);
    shelf.run(&["sweep", "--force"]).exits(0);
    assert_eq!(shelf.rows(), 0);
}

fn holds_unlisted_datasets_when_too_many_vanished_and_sweeps_the_rest(backend: Backend) {
    for (stored, listed, code, left) in [(10, 4, 3, 12), (10, 5, 0, 0), (9, 1, 0, 0)] {
        let shelf = stock(backend, stored, listed);
        shelf.run(&["sweep"]).exits(code);
        assert_eq!(shelf.rows(), left, "{listed} of {stored} listed");
    }
}

fn recorded_drops_do_not_count_as_vanished(backend: Backend) {
    let shelf = stock(backend, 12, 12);
    shelf.configure("[retention]\nmax_vanished = '0%'");
    shelf.sql.run("DELETE FROM datasets WHERE id <> 'd0'");
    assert_eq!(shelf.sweep_at(NOW + 3 * HOUR), 24);
}

fn an_empty_catalog_is_no_refusal(backend: Backend) {
    Shelf::new(backend).run(&["sweep"]).exits(0).says("nothing to remove");
}
