//! Prometheus metrics.
//!
//! The counters belong to this process. The gauges about runs and targets come from the catalog, so
//! every replica has them, and they survive a restart.

use std::collections::BTreeMap;
use std::sync::Mutex;

use prometheus_client::encoding::{prometheus_text, text as openmetrics_text};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;
use strum::VariantArray;

use super::overview::{CatalogOverview, FINAL_STATUSES, ReasonTotal, RunSummary, TargetStatus};
use super::status::{ProblemSource, ReplicaStatus, Role, ServiceStatus};
use crate::catalog::RunKind;
use crate::report::{Amount, HeldGroup, Outcome, Status};
use crate::sync::lock;
use crate::time::Timestamp;

type MetricLabels = Vec<(&'static str, String)>;
type GaugeFamily = Family<MetricLabels, Gauge<f64, std::sync::atomic::AtomicU64>>;

#[derive(Clone, Copy)]
pub(super) enum MetricsFormat {
    OpenMetrics,
    /// The older format. It is the only one that some tools read, such as `promtool check metrics`.
    PrometheusText,
}

impl MetricsFormat {
    pub fn for_accept_header(accept: &str) -> Self {
        let wants_openmetrics = accept.to_lowercase().contains("application/openmetrics-text");
        if wants_openmetrics { Self::OpenMetrics } else { Self::PrometheusText }
    }

    pub fn content_type(self) -> &'static str {
        match self {
            Self::OpenMetrics => "application/openmetrics-text; version=1.0.0; charset=utf-8",
            Self::PrometheusText => prometheus_text::CONTENT_TYPE,
        }
    }
}

pub(super) struct ProcessCounters {
    pub terms: Counter,
    runs: Family<MetricLabels, Counter>,
    /// What the sweeps acted on, by target.
    items: Mutex<BTreeMap<String, BTreeMap<MetricLabels, Amount>>>,
    run_durations: Histogram,
}

impl ProcessCounters {
    pub fn new() -> Self {
        let runs = Family::<MetricLabels, Counter>::default();
        // Each series starts at zero, or Prometheus's `increase` would miss its first increment.
        for status in FINAL_STATUSES {
            drop(runs.get_or_create(&vec![status_label(status)]));
        }
        Self {
            terms: Counter::default(),
            runs,
            items: Mutex::default(),
            run_durations: Histogram::new(exponential_buckets(0.0625, 4.0, 10)),
        }
    }

    pub fn count_run(&self, kind: RunKind, run: &RunSummary) {
        self.runs.get_or_create(&vec![status_label(run.status)]).inc();
        self.run_durations.observe(run.duration_ms as f64 / 1000.0);
        if kind == RunKind::Plan {
            return;
        }
        let mut items = lock(&self.items);
        // Every run holds the same items back again, so a sum of those would mean nothing.
        for total in run.totals.iter().filter(|total| total.outcome != Outcome::Held) {
            let of_target = items.entry(total.target.clone()).or_default();
            *of_target.entry(total_labels(total)).or_default() += total.amount;
        }
    }

    /// Leaves out the series of a target that is not among `targets`.
    fn register(&self, registry: &mut Registry, targets: &[TargetStatus]) {
        let [items, item_bytes] = [(); 2].map(|()| Family::<MetricLabels, Counter>::default());
        let counted = lock(&self.items);
        for (labels, amount) in
            targets.iter().filter_map(|target| counted.get(&target.name)).flatten()
        {
            items.get_or_create(labels).inc_by(amount.count);
            item_bytes.get_or_create(labels).inc_by(amount.bytes);
        }
        registry.register(
            "terms",
            "How many times this replica became the leader",
            self.terms.clone(),
        );
        registry.register("runs", "Runs that this replica made", self.runs.clone());
        registry.register("items", "Rows and files that its runs acted on", items);
        registry.register("item_bytes", "The size of those files", item_bytes);
        let durations = self.run_durations.clone();
        registry.register("run_duration_seconds", "How long its runs took", durations);
    }
}

pub(super) fn render(
    status: &ServiceStatus,
    counters: &ProcessCounters,
    format: MetricsFormat,
) -> String {
    let mut registry = Registry::with_prefix("lakesweep");
    counters.register(&mut registry, &status.overview.schedule.targets);
    register_replica(&mut registry, &status.replica);
    register_targets(&mut registry, &status.overview);
    register_backlog(&mut registry, &status.overview.schedule.targets);
    register_catalog(&mut registry, status);

    let mut text = String::new();
    let encoded = match format {
        MetricsFormat::OpenMetrics => openmetrics_text::encode(&mut text, &registry),
        MetricsFormat::PrometheusText => prometheus_text::encode(&mut text, &registry),
    };
    encoded.expect("writing to a String cannot fail");
    text
}

fn register_replica(registry: &mut Registry, replica: &ReplicaStatus) {
    let name = replica.name.clone().unwrap_or_default();
    let build = vec![("version", env!("CARGO_PKG_VERSION").to_owned()), ("replica", name)];
    registry.register("build", "This replica's version and name", Info::new(build));

    let is_leader = one_if(replica.role == Some(Role::Leader));
    registry.register("leader", "1 while this replica leads", ConstGauge::new(is_leader));

    let is_plan_only = ConstGauge::new(one_if(replica.role == Some(Role::PlanOnly)));
    registry.register(
        "plan_only",
        "1 if this replica only plans, and removes nothing",
        is_plan_only,
    );

    let problems = gauges(ProblemSource::VARIANTS.iter().map(|&source| {
        let has_problem = replica.problems.iter().any(|problem| problem.source == source);
        (vec![("source", <&str>::from(source).into())], one_if(has_problem))
    }));
    registry.register("problem", "1 while this part of the replica has a problem", problems);
}

fn register_targets(registry: &mut Registry, overview: &CatalogOverview) {
    let targets = &overview.schedule.targets;
    let per_target = |value: fn(&TargetStatus) -> f64| {
        gauges(targets.iter().map(|target| (vec![target_label(&target.name)], value(target))))
    };
    // A plan's amounts have names of their own, so that no dashboard takes them for work done.
    let per_total = |kind: RunKind, value: fn(&ReasonTotal) -> u64| {
        let totals = overview.latest_totals().filter(|_| overview.kind == kind);
        gauges(totals.map(|total| (total_labels(total), value(total) as f64)))
    };
    let last_statuses = targets.iter().flat_map(|target| {
        [Status::Done, Status::Refused, Status::Failed].map(|status| {
            let labels = vec![target_label(&target.name), status_label(status)];
            (labels, one_if(target.last_status == Some(status)))
        })
    });
    for (name, help, family) in [
        (
            "next_run_timestamp_seconds",
            "When the target is next due",
            per_target(|target| unix_seconds(target.next_run)),
        ),
        (
            "last_success_timestamp_seconds",
            "When a sweep of the target last did all its work, or 0 if none has",
            per_target(|target| target.last_success.map_or(0.0, unix_seconds)),
        ),
        ("last_run_status", "1 for how the target's last sweep ended", gauges(last_statuses)),
        (
            "last_run_items",
            "Rows and files that the target's last sweep acted on or kept",
            per_total(RunKind::Sweep, |total| total.amount.count),
        ),
        (
            "last_run_item_bytes",
            "The size of those files",
            per_total(RunKind::Sweep, |total| total.amount.bytes),
        ),
        (
            "planned_items",
            "Rows and files that the target's last plan would act on or keep",
            per_total(RunKind::Plan, |total| total.amount.count),
        ),
        (
            "planned_item_bytes",
            "The size of those files",
            per_total(RunKind::Plan, |total| total.amount.bytes),
        ),
    ] {
        registry.register(name, help, family);
    }
}

/// What each target has left in quarantine or held back, and whether it needs a person.
fn register_backlog(registry: &mut Registry, targets: &[TargetStatus]) {
    let per_target = |value: fn(&TargetStatus) -> Option<f64>| {
        let series =
            |target: &TargetStatus| Some((vec![target_label(&target.name)], value(target)?));
        gauges(targets.iter().filter_map(series))
    };
    let per_held_group = |value: fn(&HeldGroup) -> u64| {
        let summaries = targets.iter().filter_map(|target| target.summary.as_ref());
        gauges(summaries.flat_map(|summary| {
            summary.held_back.iter().map(move |group| {
                let labels = vec![target_label(&summary.target), ("reason", group.reason.clone())];
                (labels, value(group) as f64)
            })
        }))
    };
    for (name, help, family) in [
        (
            "needs_attention",
            "1 if something in the target needs a person",
            per_target(|target| Some(one_if(target.needs_attention()))),
        ),
        (
            "quarantine_items",
            "Files in the target's quarantine, or rows in its archive",
            per_target(|target| Some(target.trend.points.last()?.in_quarantine.count as f64)),
        ),
        (
            "quarantine_bytes",
            "Their size",
            per_target(|target| Some(target.trend.points.last()?.in_quarantine.bytes as f64)),
        ),
        (
            "held_back_items",
            "Rows and files that stay until a person acts",
            per_held_group(|group| group.amount.count),
        ),
        ("held_back_bytes", "The size of those files", per_held_group(|group| group.amount.bytes)),
        (
            "held_back_since_timestamp_seconds",
            "Since when every run has held something back in the target",
            per_target(|target| target.trend.held_back_since.map(unix_seconds)),
        ),
        (
            "no_job_since_timestamp_seconds",
            "The last snapshot of a job that has stalled, or the first run that found no job",
            per_target(|target| target.trend.no_job_since.map(unix_seconds)),
        ),
        (
            "wanted_again",
            "Quarantined files, and runs with archived rows, that have turned out to be needed",
            per_target(|target| {
                Some(target.summary.as_ref().map_or(0, |of| of.wanted_again) as f64)
            }),
        ),
    ] {
        registry.register(name, help, family);
    }
}

fn register_catalog(registry: &mut Registry, status: &ServiceStatus) {
    let overview = &status.overview;
    let is_running = overview.running().is_some() || status.replica.activity.is_some();
    let mut gauge = |name, help, value: f64| registry.register(name, help, ConstGauge::new(value));
    gauge("epoch", "The catalog's latest epoch", overview.leadership.epoch.0 as f64);
    gauge("running", "1 while a run is under way anywhere", one_if(is_running));

    let ended_runs = overview.runs.iter().filter(|run| run.status != Status::Running);
    let interrupted = ended_runs.take_while(|run| run.status == Status::Interrupted).count();
    gauge("interrupted_runs", "How many of the newest runs were interrupted", interrupted as f64);
    if let Some(last) = &overview.last_report {
        let seconds = last.duration_ms as f64 / 1000.0;
        gauge("last_run_duration_seconds", "How long the last complete run took", seconds);
    }

    let leases = &overview.leases;
    gauge("lease_holders", "Holders with a lease", leases.holders as f64);
    gauge("leased_files", "Files under a lease", leases.files as f64);
    gauge("stuck_items", "Files whose recovery keeps failing", leases.stuck as f64);
    if let Some(space) = overview.space {
        gauge("catalog_bytes", "The size of a SQLite catalog", space.total_bytes as f64);
        gauge("catalog_reusable_bytes", "The free space in it", space.reusable_bytes as f64);
    }
}

fn gauges(values: impl Iterator<Item = (MetricLabels, f64)>) -> GaugeFamily {
    let family = GaugeFamily::default();
    for (labels, value) in values {
        family.get_or_create(&labels).set(value);
    }
    family
}

fn target_label(name: &str) -> (&'static str, String) {
    ("target", name.into())
}

fn status_label(status: Status) -> (&'static str, String) {
    ("status", status.name().into())
}

fn total_labels(total: &ReasonTotal) -> MetricLabels {
    vec![
        target_label(&total.target),
        ("pass", total.pass.name().into()),
        ("outcome", total.outcome.name().into()),
        ("reason", total.reason.clone()),
    ]
}

fn one_if(condition: bool) -> f64 {
    f64::from(u8::from(condition))
}

fn unix_seconds(time: Timestamp) -> f64 {
    time.millis() as f64 / 1000.0
}
