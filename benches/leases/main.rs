//! Leases under load. Name parts to run only those: `cargo bench --bench leases -- sqlite`.

#[path = "../../tests/support/mod.rs"]
mod lakes;
mod load;
#[expect(dead_code, reason = "only its catalogs are needed here")]
#[path = "../catalog/shape.rs"]
mod shape;
#[path = "../support/mod.rs"]
mod support;

use std::fs;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use lakes::{Lake, Postgres, Ran, eventually, free_port};
use lakesweep::catalog::Catalog;
use lakesweep::lease::Monitor;
use load::{Answered, Load, TOKEN};
use serde_json::json;
use shape::{Original, Shape};
use support::{heading, quantile, row, scaled, seconds, timed, wanted};

const FILES_EACH: u64 = 10;
const PACE: f64 = 6000.0;

fn main() {
    if wanted("sqlite") {
        measure("SQLite", None);
    }
    if wanted("postgres") {
        measure("PostgreSQL", Some(&Postgres::start(&["shared_buffers=1GB", "max_wal_size=8GB"])));
    }
}

struct Service {
    lake: Lake,
    address: String,
    process: Child,
}

impl Drop for Service {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

fn measure(name: &str, server: Option<&Postgres>) {
    let (files, rows) = (scaled(100_000), scaled(4_000_000));
    let holders = files.div_ceil(FILES_EACH);
    let service = Service::start(Original::build(server, Shape::usual(rows, 0.45)).copy());
    service.open(0..1, 1);
    let with_one = service.idle_cost();

    let title = format!("{name}: {files} open files of {holders} holders, over HTTP");
    heading(&title, &["Step", "Connections", "A second", "Median", "p99", "Longest"]);
    show("open", 16, service.open(1..files, 16));
    let renew = |connections, rate, goes_on: &dyn Fn() -> bool| {
        let load = Load { address: &service.address, step: "renew", connections, rate };
        load.run(|n| goes_on().then(|| format!(r#"{{"holder":"writer {}"}}"#, n * 7919 % holders)))
    };
    for (step, connections, rate) in
        [("renew", 1, None), ("renew", 256, None), ("renew, paced", 512, Some(PACE))]
    {
        let start = Instant::now();
        show(step, connections, renew(connections, rate, &|| start.elapsed().as_secs() < 3));
    }
    let (answered, swept) = std::thread::scope(|threads| {
        let sweep = threads.spawn(|| {
            timed(service.lake.binary().args(["--json", "--config", "sweep.toml", "sweep"]))
        });
        (renew(512, Some(PACE), &|| !sweep.is_finished()), sweep.join().unwrap())
    });
    let log = fs::metadata(format!("{}-wal", service.lake.database));
    let log = log.map_or(String::new(), |log| format!(", with a WAL of {} MB", log.len() >> 20));
    let deleted = Ran::from(swept.output).count("deleted");
    assert!(deleted > rows / 3, "the sweep had too little to do");
    show(
        &format!(
            "renew, paced, while a sweep deletes {deleted} rows in {:.1} s{log}",
            swept.seconds
        ),
        512,
        answered,
    );

    heading(
        &format!("{name}: the monitor"),
        &["Live files", "A tick, median", "CPU of an idle `serve`"],
    );
    for (files, (tick, cpu)) in [(1, with_one), (files, service.idle_cost())] {
        row(&[
            files.to_string(),
            format!("{:.2} ms", tick * 1000.0),
            format!("{:.1}%", cpu * 100.0),
        ]);
    }
    recover(name, service, (holders / 10).max(1));
}

fn show(step: &str, connections: usize, Answered { per_second, waits_ms }: Answered) {
    let waits =
        [0.5, 0.99, 1.0].map(|share| format!("{:.1} ms", quantile(waits_ms.clone(), share)));
    row(&[&[step.into(), connections.to_string(), format!("{per_second:.0}")], &waits[..]].concat());
}

/// Expires the leases of `holders` holders twice: files with no checkpoint, and files with one.
fn recover(name: &str, mut service: Service, holders: u64) {
    let lake = &service.lake;
    let (sql, expired) = (lake.sql(), holders * FILES_EACH);
    let whose = |first: u64| {
        let names: Vec<_> = (first..first + holders).map(|n| format!("'writer {n}'")).collect();
        format!("holder IN ({})", names.join(", "))
    };
    let listed = lake.json(&["lease", "list"]);
    let number =
        |file: &&serde_json::Value| file["holder"].as_str().unwrap()[7..].parse::<u64>().unwrap();
    let files = listed["files"].as_array().unwrap().iter();
    let files: Vec<_> =
        files.filter(|file| (holders..2 * holders).contains(&number(file))).collect();
    files
        .iter()
        .for_each(|file| fs::write(file["file"].as_str().unwrap(), [b'x'; 16 << 10]).unwrap());
    let load = Load { address: &service.address, step: "checkpoint", connections: 16, rate: None };
    load.run(|n| {
        files
            .get(n as usize)
            .map(|f| json!({ "holder": f["holder"], "file": f["file"] }).to_string())
    });
    service.process.kill().and_then(|()| service.process.wait()).unwrap();

    heading(
        &format!("{name}: `sweep` recovers {expired} expired files"),
        &["Files", "Took", "A second"],
    );
    for (kind, first, outcome) in [
        ("with no checkpoint", 0, "quarantined"),
        ("with 16 KiB checkpointed", holders, "recovered"),
    ] {
        sql.run("UPDATE lakesweep_lease_timers SET fresh_at = 0");
        sql.run(&format!("UPDATE lakesweep_leases SET renewed_at = 0 WHERE {}", whose(first)));
        let sweep = timed(&mut lake.command(&["--json", "sweep", "--only", "leases"]));
        assert_eq!(Ran::from(sweep.output).count(outcome), expired);
        row(&[
            kind.into(),
            format!("{:.2} s", sweep.seconds),
            format!("{:.0}", expired as f64 / sweep.seconds),
        ]);
    }
}

impl Service {
    /// Its own first sweep keeps every row, which leaves them to the one that is measured.
    fn start(lake: Lake) -> Self {
        let address = format!("127.0.0.1:{}", free_port());
        let leases = format!("[leases]\nroots = ['lake']\nhard_limit = '1 day'\ntoken = '{TOKEN}'");
        fs::create_dir(lake.path("lake")).unwrap();
        lake.configure(&leases);
        fs::rename(lake.path("lakesweep.toml"), lake.path("sweep.toml")).unwrap();
        lake.configure(&format!(
            "{leases}\n[http]\nlisten = '{address}'\n[retention]\npolicy = 'keep-valid'"
        ));
        let process = lake.command(&["serve"]).stderr(Stdio::null()).spawn().unwrap();
        eventually("the first sweep is done", || {
            lake.json(&["runs"])["runs"][0]["status"] == "done"
        });
        Self { lake, address, process }
    }

    fn open(&self, files: std::ops::Range<u64>, connections: usize) -> Answered {
        Load { address: &self.address, step: "open", connections, rate: None }.run(|n| {
            let n = Some(files.start + n).filter(|n| files.contains(n))?;
            let target = self.lake.path(format!("lake/hour={}/part-{n}.parquet", n / 1000));
            Some(
                json!({ "holder": format!("writer {}", n / FILES_EACH), "target": target })
                    .to_string(),
            )
        })
    }

    /// The seconds that a tick takes in this process, and the share of a core that the service uses.
    fn idle_cost(&self) -> (f64, f64) {
        let (config, mut monitor) = (self.lake.config(), Monitor::default());
        let mut catalog = Catalog::open(&config.catalog).unwrap();
        let mut tick = || assert_eq!(monitor.tick(&mut catalog, &config).unwrap(), []);
        // Two ticks in one millisecond would store the same time, which SQLite does not write.
        let apart = (0..200).inspect(|_| std::thread::sleep(Duration::from_millis(2)));
        let tick = quantile(apart.map(|_| seconds(&mut tick)).collect(), 0.5);
        let used = || -> f64 {
            let threads = fs::read_dir(format!("/proc/{}/task", self.process.id())).unwrap();
            let nanos = |stat: String| stat.split(' ').next()?.parse::<f64>().ok();
            threads
                .filter_map(|t| nanos(fs::read_to_string(t.ok()?.path().join("schedstat")).ok()?))
                .sum()
        };
        // A thread takes its time with it when it ends, and an idle one ends after 10 s.
        std::thread::sleep(Duration::from_secs(11));
        let before = used();
        let took = seconds(|| std::thread::sleep(Duration::from_secs(6)));
        (tick, (used() - before) / 1e9 / took)
    }
}
