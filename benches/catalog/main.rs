//! The catalog sweep beside its peers. Name parts to run only those: `cargo bench --bench catalog -- sqlite`.
//! `ROUNDS` sets how many times each contestant runs.

#[path = "../../tests/support/mod.rs"]
mod lakes;
mod peers;
mod shape;
#[path = "../support/mod.rs"]
mod support;

use std::fs;
use std::process::Stdio;

use lakes::{Lake, Postgres};
use serde_json::Value;
use shape::{Original, Shape, fingerprint};
use support::{Timed, heading, quantile, row, scaled, seconds, timed, wanted, watching};

const ORPHANS: [f64; 3] = [0.0, 0.04, 0.45];

type Peer = (&'static str, fn(&Lake, i64));

const SINGLE_DELETE: Peer = ("Single DELETE", peers::single_delete);
const COPY_AND_DELETE: Peer = ("Copy and delete", peers::copy_and_delete);
const ROW_BY_ROW: Peer = ("Row by row", peers::row_by_row);
const USUAL_PEERS: &[Peer] = &[SINGLE_DELETE, COPY_AND_DELETE];

fn main() {
    let small_peers = [SINGLE_DELETE, COPY_AND_DELETE, ROW_BY_ROW];
    for (part, rows, rounds, peers) in [
        ("small", 20_000, 5, &small_peers[..]),
        ("sqlite", 2_000_000, 3, USUAL_PEERS),
        ("large", 20_000_000, 1, USUAL_PEERS),
    ] {
        if wanted(part) {
            race_heading(&format!("SQLite, {} rows", scaled(rows)), peers);
            for orphans in ORPHANS {
                let original = Original::build(None, Shape::usual(scaled(rows), orphans));
                race(&format!("{}% orphans", orphans * 100.0), &original, rounds, peers);
                if part == "sqlite" && orphans == 0.45 {
                    original.date_by_an_earlier_sweep();
                    race("45%, never current", &original, rounds, peers);
                }
                if part == "large" && orphans == 0.45 {
                    questions(&original.copy());
                }
            }
        }
    }
    if wanted("postgres") {
        race_heading(&format!("PostgreSQL, {} rows", scaled(10_000_000)), USUAL_PEERS);
        for orphans in ORPHANS {
            let server = start_postgres();
            let original =
                Original::build(Some(&server), Shape::usual(scaled(10_000_000), orphans));
            race(&format!("{}% orphans", orphans * 100.0), &original, 3, USUAL_PEERS);
        }
    }
    if wanted("extremes") {
        race_heading("SQLite, extreme shapes", &[SINGLE_DELETE]);
        let (versions, keys) = (scaled(1000), scaled(5_000_000));
        let many = Shape { datasets: 1000, versions, keys: 1, orphans: 0.999, payload: 200 };
        let name = format!("{} versions of one row", versions * 1000);
        race(&name, &Original::build(None, many), 3, &[SINGLE_DELETE]);
        let huge = Shape { datasets: 1, versions: 1, keys, orphans: 1.0, payload: 20 };
        race(
            &format!("one version of {keys} rows"),
            &Original::build(None, huge),
            1,
            &[SINGLE_DELETE],
        );
    }
    if wanted("writer") {
        beside_a_writer("SQLite", None);
        beside_a_writer("PostgreSQL", Some(&start_postgres()));
    }
}

fn start_postgres() -> Postgres {
    Postgres::start(&["shared_buffers=1GB", "max_wal_size=8GB"])
}

fn race_heading(title: &str, peers: &[Peer]) {
    let ours = [
        "Catalog",
        "Undo on",
        "rows = false",
        "Undo",
        "Memory",
        "Transaction, mean",
        "longest",
        "WAL",
    ];
    let columns: Vec<_> = ours.into_iter().chain(peers.iter().map(|peer| peer.0)).collect();
    heading(&format!("{title}. Ratios are to undo on / rows = false."), &columns);
}

/// Sweeps, and returns the largest size of the write-ahead log too.
fn sweep(lake: &Lake) -> (Timed, u64) {
    let (wal, mut largest) = (format!("{}-wal", lake.database), 0);
    let watch = || largest = fs::metadata(&wal).map_or(0, |wal| wal.len()).max(largest);
    (watching(watch, || timed(&mut lake.command(&["--json", "sweep"]))), largest)
}

/// Takes turns with the peers, checks that all leave the same rows, and prints the medians.
fn race(name: &str, original: &Original<'_>, rounds: usize, peers: &[Peer]) {
    let rounds = std::env::var("ROUNDS").map_or(rounds, |rounds| rounds.parse().unwrap());
    let (mut archiving, mut not_archiving, mut undos) = (Vec::new(), Vec::new(), Vec::new());
    let mut theirs = vec![Vec::new(); peers.len()];
    for _ in 0..rounds {
        let lake = original.copy();
        let before = fingerprint(&lake);
        archiving.push(sweep(&lake));
        let left = fingerprint(&lake);
        if left != before {
            undos.push(timed(&mut lake.command(&["undo", "last"])));
            assert!(fingerprint(&lake) == before, "undo did not bring every row back");
        }
        drop(lake);

        let lake = original.copy();
        lake.configure("[quarantine]\nrows = false");
        not_archiving.push(sweep(&lake).0.seconds);
        assert!(fingerprint(&lake) == left, "without the archive, other rows were left");
        drop(lake);

        for ((_, peer), times) in peers.iter().zip(&mut theirs) {
            let lake = original.copy();
            times.push(seconds(|| peer(&lake, original.cutoff)));
            assert!(fingerprint(&lake) == left, "a peer left other rows than lakesweep");
        }
    }

    archiving.sort_by(|a, b| a.0.seconds.total_cmp(&b.0.seconds));
    undos.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    let ((ours, wal), undo) = (&archiving[rounds / 2], undos.get(rounds / 2));
    let without_archive = quantile(not_archiving, 0.5);
    let report: Value = serde_json::from_slice(&ours.output.stdout).unwrap();
    let measure = |name: &str| report["passes"][0]["measures"][name].as_f64();
    let mean = measure("write_lock_ms").zip(measure("transactions")).map(|(ms, count)| ms / count);
    let millis = |ms: Option<f64>| ms.map_or("-".into(), |ms| format!("{ms:.0} ms"));
    let mut cells = vec![
        name.into(),
        format!("{:.3} s", ours.seconds),
        format!("{without_archive:.3} s"),
        undo.map_or("-".into(), |undo| format!("{:.2} s, {:.0} MB", undo.seconds, undo.peak_mb)),
        format!("{:.0} MB", ours.peak_mb),
        millis(mean),
        millis(measure("longest_transaction_ms")),
        if *wal > 0 { format!("{:.1} MB", *wal as f64 / 1e6) } else { "-".into() },
    ];
    cells.extend(theirs.into_iter().map(|times| {
        let peer = quantile(times, 0.5);
        format!("{peer:.2} s ({:.1} / {:.1}x)", peer / ours.seconds, peer / without_archive)
    }));
    row(&cells);
}

/// Another program updates a random dataset every 5 ms. On SQLite it has the stock busy handler.
fn beside_a_writer(database: &str, server: Option<&Postgres>) {
    let shape = Shape::usual(scaled(2_000_000), 0.45);
    let original = Original::build(server, shape);
    let columns = ["Cleaner", "Took", "Writes", "Median", "p99", "Longest", "Busy errors"];
    heading(
        &format!("Another program's writes to {database} during a sweep of 45% orphans"),
        &columns,
    );
    let cleaners: [Peer; 2] = [("lakesweep", |lake, _| drop(sweep(lake))), SINGLE_DELETE];
    for (name, clean) in cleaners {
        let lake = original.copy();
        let writer = lake.sql();
        if server.is_none() {
            writer.run("PRAGMA synchronous = NORMAL; PRAGMA busy_timeout = 5000");
        }
        let (mut waits, mut busy) = (Vec::new(), 0);
        let (waits_seen, busy_seen) = (&mut waits, &mut busy);
        let write = move || {
            let id = format!("lake.sales.table_{}", 1_000_000 + fastrand::u64(..shape.datasets));
            let sql =
                format!("UPDATE datasets SET current_version = current_version WHERE id = '{id}'");
            let update = || *busy_seen += u32::from(writer.try_run(&sql).is_err());
            waits_seen.push(seconds(update) * 1000.0);
        };
        let took = watching(write, || seconds(|| clean(&lake, original.cutoff)));
        let [median, p99, longest] =
            [0.5, 0.99, 1.0].map(|q| format!("{:.1} ms", quantile(waits.clone(), q)));
        row(&[
            name.into(),
            format!("{took:.2} s"),
            waits.len().to_string(),
            median,
            p99,
            longest,
            busy.to_string(),
        ]);
    }
}

/// What an operator asks of a large catalog after a large sweep.
fn questions(lake: &Lake) {
    let address = format!("127.0.0.1:{}", lakes::free_port());
    lake.configure(&format!("[http]\nlisten = '{address}'"));
    sweep(lake);
    heading("Questions about that catalog, after its sweep", &["Question", "Median of 9"]);
    let ask = |name: &str, ask: &dyn Fn()| {
        let median = quantile((0..9).map(|_| seconds(ask)).collect(), 0.5);
        row(&[format!("`{name}`"), format!("{:.1} ms", median * 1000.0)]);
    };
    for args in
        [&["status"][..], &["explain", "lake.sales.table_1000007"], &["runs"], &["runs", "last"]]
    {
        ask(&args.join(" "), &|| drop(lake.run(args).exits(0)));
    }
    let mut service = lake.command(&["serve"]).stderr(Stdio::null()).spawn().unwrap();
    let get = |path: &str| {
        ureq::get(format!("http://{address}{path}")).call()?.body_mut().read_to_string()
    };
    lakes::eventually("the service is ready", || get("/readyz").is_ok());
    for path in ["/metrics", "/"] {
        ask(&format!("GET {path}"), &|| drop(get(path).unwrap()));
    }
    service.kill().and_then(|()| service.wait()).unwrap();
}
