//! Prometheus metrics. Counters are of this process. Gauges about runs come from the catalog, so every
//! replica has them, and they outlast a restart.

use prometheus_client::encoding::text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;

use super::overview::{ENDINGS, Summary, Total};
use super::status::{Role, Source, Status};
use crate::report::{self, Outcome};
use crate::time::Timestamp;

type Labels = Vec<(&'static str, String)>;

pub(super) struct Counters {
    pub terms: Counter,
    runs: Family<Labels, Counter>,
    items: Family<Labels, Counter>,
    bytes: Family<Labels, Counter>,
    durations: Histogram,
}

impl Counters {
    pub fn new() -> Self {
        let runs = Family::<Labels, Counter>::default();
        // `increase` does not see the first step of a series that had no zero.
        ENDINGS.iter().for_each(|&status| drop(runs.get_or_create(&ending(status))));
        Self {
            terms: Counter::default(),
            runs,
            items: Family::default(),
            bytes: Family::default(),
            durations: Histogram::new(exponential_buckets(0.0625, 4.0, 10)),
        }
    }

    pub fn count(&self, run: &Summary) {
        self.runs.get_or_create(&ending(run.status)).inc();
        self.durations.observe(run.duration_ms as f64 / 1000.0);
        // Every run holds the same items back again, so their sum would mean nothing.
        for total in run.totals.iter().filter(|total| total.outcome != Outcome::Held) {
            self.items.get_or_create(&labels(total)).inc_by(total.amount.count);
            self.bytes.get_or_create(&labels(total)).inc_by(total.amount.bytes);
        }
    }
}

fn ending(status: report::Status) -> Labels {
    vec![("status", status.name().into())]
}

fn labels(total: &Total) -> Labels {
    let (pass, outcome) = (total.pass.name().into(), total.outcome.name().into());
    vec![("pass", pass), ("outcome", outcome), ("reason", total.reason.clone())]
}

fn gauges(values: impl IntoIterator<Item = (Labels, u64)>) -> Family<Labels, Gauge> {
    let family = Family::<Labels, Gauge>::default();
    for (labels, value) in values {
        family.get_or_create(&labels).set(value as i64);
    }
    family
}

pub(super) fn render(status: &Status, counters: &Counters) -> String {
    let Status { live, overview, .. } = status;
    let mut all = Registry::with_prefix("lakesweep");
    let replica = live.replica.clone().unwrap_or_default();
    let build = vec![("version", env!("CARGO_PKG_VERSION").to_owned()), ("replica", replica)];
    all.register("build", "This replica", Info::new(build));
    all.register("terms", "Times that this replica began to lead", counters.terms.clone());
    all.register("runs", "Runs that this replica made", counters.runs.clone());
    all.register("items", "Rows and files that those runs acted on", counters.items.clone());
    all.register("item_bytes", "The size of those files", counters.bytes.clone());
    all.register("run_duration_seconds", "How long those runs took", counters.durations.clone());

    let has = |source| live.problems.iter().any(|problem| problem.source == source);
    let problems =
        Source::ALL.map(|(source, name)| (vec![("source", name.into())], has(source).into()));
    all.register("problem", "1 while this part of the replica has a problem", gauges(problems));

    let last = overview.last_report.as_ref();
    let endings = ENDINGS.into_iter().filter(|&status| status != report::Status::Interrupted);
    let endings = endings.map(|s| (ending(s), last.is_some_and(|last| last.status == s).into()));
    all.register("last_run_status", "1 for how the last complete run ended", gauges(endings));
    let totals = last.iter().flat_map(|last| &last.totals);
    let counts = totals.clone().map(|total| (labels(total), total.amount.count));
    all.register("last_run_items", "Rows and files that it acted on or held back", gauges(counts));
    let sizes = totals.map(|total| (labels(total), total.amount.bytes));
    all.register("last_run_item_bytes", "The size of those files", gauges(sizes));

    let seconds = |time: Timestamp| time.millis() as f64 / 1000.0;
    let success = overview.last_success.as_ref().and_then(|run| run.finished_at);
    let (leases, space) = (&overview.leases, overview.space);
    let ended = overview.runs.iter().filter(|run| run.status != report::Status::Running);
    let interrupted = ended.take_while(|run| run.status == report::Status::Interrupted).count();
    let flag = |is: bool| Some(f64::from(u8::from(is)));
    let count = |count: u64| Some(count as f64);
    for (name, help, value) in [
        ("leader", "1 while this replica leads", flag(live.role == Some(Role::Leader))),
        ("epoch", "The catalog's newest epoch", Some(status.epoch as f64)),
        ("running", "1 while a run is under way anywhere", flag(overview.running().is_some())),
        (
            "next_run_timestamp_seconds",
            "When the next run is due",
            Some(seconds(overview.next_run)),
        ),
        (
            "last_success_timestamp_seconds",
            "When a run last did all its work; 0 if never",
            Some(success.map_or(0.0, seconds)),
        ),
        (
            "last_run_duration_seconds",
            "How long the last complete run took",
            last.map(|last| last.duration_ms as f64 / 1000.0),
        ),
        (
            "interrupted_runs",
            "How many of the newest runs were cut short",
            count(interrupted as u64),
        ),
        ("lease_holders", "Holders with a lease", count(leases.holders)),
        ("leased_files", "Files under a lease", count(leases.files)),
        ("stuck_items", "Files whose recovery keeps failing", count(leases.stuck)),
        ("catalog_bytes", "The size of a SQLite catalog", space.and_then(|s| count(s.total_bytes))),
        ("catalog_reusable_bytes", "Its free part", space.and_then(|s| count(s.reusable_bytes))),
    ] {
        if let Some(value) = value {
            all.register(name, help, ConstGauge::new(value));
        }
    }

    let mut text = String::new();
    text::encode(&mut text, &all).expect("a String takes any text");
    text
}
