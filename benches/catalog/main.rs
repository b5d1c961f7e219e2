//! The catalog sweep beside its peers. Name parts to run only those: `cargo bench --bench catalog -- sqlite`.

#[path = "../../tests/support/mod.rs"]
mod lakes;
mod peers;
mod shape;
#[path = "../support/mod.rs"]
mod support;

use std::fs;
use std::process::Stdio;
use std::time::Duration;

use lakes::{Lake, Postgres};
use serde_json::Value;
use shape::{Original, Shape, fingerprint};
use support::{Timed, beside, heading, quantile, row, scaled, seconds, timed, wanted, watching};

const ORPHANS: [f64; 3] = [0.0, 0.04, 0.45];

type Peer = fn(&Lake, i64);

fn main() {
    let both: [Peer; 2] = [peers::single_delete, peers::row_by_row];
    for (part, rows, rounds, peers) in [
        ("small", 20_000, 5, &both[..]),
        ("sqlite", 2_000_000, 3, &both),
        ("large", 20_000_000, 1, &both),
    ] {
        if wanted(part) {
            race_heading(&format!("SQLite, {} rows", scaled(rows)), peers.len());
            for orphans in ORPHANS {
                let original = Original::build(None, Shape::usual(scaled(rows), orphans));
                // Row by row, the largest case would take longer than all else together.
                let is_largest = part == "large" && orphans == 0.45;
                let peers = if is_largest { &peers[..1] } else { peers };
                race(&format!("{}% orphans", orphans * 100.0), &original, rounds, peers);
                if is_largest {
                    questions(&original.copy());
                }
            }
        }
    }
    if wanted("postgres") {
        race_heading(&format!("PostgreSQL, {} rows", scaled(10_000_000)), 1);
        for orphans in ORPHANS {
            let server = Postgres::start(&["shared_buffers=1GB", "max_wal_size=8GB"]);
            let original =
                Original::build(Some(&server), Shape::usual(scaled(10_000_000), orphans));
            race(&format!("{}% orphans", orphans * 100.0), &original, 3, &both[..1]);
        }
    }
    if wanted("extremes") {
        race_heading("SQLite, extreme shapes", 1);
        let (versions, keys) = (scaled(1000), scaled(5_000_000));
        let many = Shape { datasets: 1000, versions, keys: 1, orphans: 0.999, payload: 200 };
        race(
            &format!("{} versions of one row", versions * 1000),
            &Original::build(None, many),
            3,
            &both[..1],
        );
        let huge = Shape { datasets: 1, versions: 1, keys, orphans: 1.0, payload: 20 };
        race(&format!("one version of {keys} rows"), &Original::build(None, huge), 1, &both[..1]);
    }
    if wanted("writer") {
        beside_a_writer();
    }
}

fn race_heading(title: &str, peers: usize) {
    let ours = ["Catalog", "lakesweep", "Memory", "Transaction, mean", "longest", "WAL"];
    heading(title, &[&ours[..], &["Single DELETE", "Row by row"][..peers]].concat());
}

/// Sweeps, and returns the largest size of the write-ahead log too.
fn sweep(lake: &Lake) -> (Timed, u64) {
    let (wal, mut largest) = (format!("{}-wal", lake.database), 0);
    let watch = || largest = fs::metadata(&wal).map_or(0, |wal| wal.len()).max(largest);
    (watching(watch, || timed(&mut lake.command(&["--json", "sweep"]))), largest)
}

/// Takes turns with the peers, checks that all leave the same rows, and prints the medians.
fn race(name: &str, original: &Original<'_>, rounds: usize, peers: &[Peer]) {
    let (mut ours, mut theirs) = (Vec::new(), vec![Vec::new(); peers.len()]);
    for _ in 0..rounds {
        let lake = original.copy();
        ours.push(sweep(&lake));
        let left = fingerprint(&lake);
        drop(lake);
        for (peer, times) in peers.iter().zip(&mut theirs) {
            let lake = original.copy();
            times.push(seconds(|| peer(&lake, original.cutoff)));
            assert!(fingerprint(&lake) == left, "a peer left other rows than lakesweep");
        }
    }
    ours.sort_by(|a, b| a.0.seconds.total_cmp(&b.0.seconds));
    let (ours, wal) = &ours[rounds / 2];
    let report: Value = serde_json::from_slice(&ours.output.stdout).unwrap();
    let measure = |name: &str| report["passes"][0]["measures"][name].as_f64();
    let mean = measure("write_lock_ms").zip(measure("transactions")).map(|(ms, count)| ms / count);
    let millis = |ms: Option<f64>| ms.map_or("-".into(), |ms| format!("{ms:.0} ms"));
    let mut cells = vec![
        name.into(),
        format!("{:.3} s", ours.seconds),
        format!("{:.0} MB", ours.peak_mb),
        millis(mean),
        millis(measure("longest_transaction_ms")),
        if *wal > 0 { format!("{:.1} MB", *wal as f64 / 1e6) } else { "-".into() },
    ];
    cells.extend(theirs.into_iter().map(|times| beside(quantile(times, 0.5), ours.seconds)));
    row(&cells);
}

/// Another program commits a row every 5 ms, with SQLite's stock busy handler and a 5 s timeout.
fn beside_a_writer() {
    let original = Original::build(None, Shape::usual(scaled(4_000_000), 0.45));
    let columns = ["Cleaner", "Took", "Writes", "Median", "p99", "Longest", "Busy errors"];
    heading("Another program's writes to SQLite during a sweep of 45% orphans", &columns);
    let cleaners: [(_, Peer); 2] =
        [("lakesweep", |lake, _| drop(sweep(lake))), ("Single DELETE", peers::single_delete)];
    for (name, clean) in cleaners {
        let lake = original.copy();
        let writer = rusqlite::Connection::open(&lake.database).unwrap();
        writer.busy_timeout(Duration::from_secs(5)).unwrap();
        writer.execute_batch("PRAGMA synchronous = NORMAL; CREATE TABLE theirs (n)").unwrap();
        let (mut waits, mut busy) = (Vec::new(), 0);
        let (waits_seen, busy_seen) = (&mut waits, &mut busy);
        let write = move || {
            let insert = || {
                *busy_seen +=
                    u32::from(writer.execute("INSERT INTO theirs VALUES (1)", []).is_err())
            };
            waits_seen.push(seconds(insert) * 1000.0);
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
