//! The sweep of own tables beside plain SQL. Name parts to run only those:
//! `cargo bench --bench tables -- sqlite`.

mod case;
#[path = "../../tests/support/mod.rs"]
mod lakes;
mod mlflow;
#[path = "../support/mod.rs"]
mod support;
mod writers;

use case::{Case, Database};
use lakes::Postgres;
use support::{beside, heading, quantile, row, scaled, seconds, timed, wanted};

fn main() {
    let server = || Postgres::start(&["shared_buffers=1GB", "max_wal_size=8GB"]);
    if wanted("sqlite") {
        races("SQLite", None);
    }
    if wanted("postgres") {
        races("PostgreSQL", Some(&server()));
    }
    if wanted("memory-sqlite") {
        memory("SQLite", None);
    }
    if wanted("memory-postgres") {
        memory("PostgreSQL", Some(&server()));
    }
    if wanted("writers") {
        writers::measure(&server());
    }
    if wanted("mlflow") {
        mlflow::measure();
    }
}

fn races(title: &str, server: Option<&Postgres>) {
    heading(title, &["Work", "lakesweep", "Memory", "Longest transaction", "Plain SQL"]);
    let parents = scaled(1_000_000);
    let families = Case::families(parents);
    let database = Database::build(server, &families);
    race(
        &format!("{parents} parents with two children, beside copy and delete"),
        &database,
        &families,
        true,
    );
    race("The same with `rows = false`, beside `DELETE`", &database, &families, false);

    let (older_than, keep_last) = (Case::older_than(parents), Case::keep_last(parents));
    let database = Database::build(server, &older_than);
    race(
        &format!("`older_than`, {parents} rows, beside copy and delete"),
        &database,
        &older_than,
        true,
    );
    race("`keep_last`, the same rows, beside copy and delete", &database, &keep_last, true);

    let orphans = Case::orphans(scaled(5_000_000));
    let database = Database::build(server, &orphans);
    race(
        &format!("`keep`, {} owners, beside `DELETE`", scaled(5_000_000)),
        &database,
        &orphans,
        true,
    );
}

/// The same sweeps at ten times the size, with no peer.
fn memory(title: &str, server: Option<&Postgres>) {
    heading(&format!("{title}, at ten times the size"), &["Work", "lakesweep", "Memory"]);
    let rows = scaled(10_000_000);
    for (name, case) in [
        ("Parents with two children", Case::families(rows)),
        ("`keep_last`", Case::keep_last(rows)),
        ("`keep`", Case::orphans(5 * rows)),
    ] {
        let sweep = timed(&mut Database::build(server, &case).original.command(&["sweep"]));
        row(&[name.into(), format!("{:.1} s", sweep.seconds), format!("{:.0} MB", sweep.peak_mb)]);
    }
}

/// Takes turns with the peer, checks that both leave the same rows, and prints the medians.
fn race(name: &str, database: &Database<'_>, case: &Case, archives: bool) {
    let rounds =
        std::env::var("ROUNDS").map_or(1, |rounds| rounds.parse().expect("ROUNDS is a number"));
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..rounds {
        let lake = database.copy(case, archives);
        ours.push(timed(&mut lake.command(&["--json", "sweep"])));
        let left = case.rows_left(&lake);
        drop(lake);
        let lake = database.copy(case, archives);
        theirs.push(seconds(|| case.run_peer(&lake, archives)));
        assert_eq!(case.rows_left(&lake), left, "the peer left other rows than lakesweep");
    }
    ours.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    let ours = &ours[rounds / 2];
    let report: serde_json::Value = serde_json::from_slice(&ours.output.stdout).unwrap();
    row(&[
        name.into(),
        format!("{:.2} s", ours.seconds),
        format!("{:.0} MB", ours.peak_mb),
        format!("{} ms", report["passes"][0]["measures"]["longest_transaction_ms"]),
        beside(quantile(theirs, 0.5), ours.seconds),
    ]);
}
