//! The sweep against a model that judges one row at a time, with no ranges and no seeking.

use std::collections::{BTreeMap, BTreeSet};

use lakesweep::catalog::Catalog;
use lakesweep::report::{Outcome, Status};
use lakesweep::sweep::{self, Control, Options};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::shelf::{NOW, Shelf, TABLES, total};
use crate::support::{Backend, HOUR, on_both};

on_both!(leaves_the_rows_that_a_row_by_row_model_leaves);

const GRACE: i64 = 3 * HOUR;
const WINDOW: i64 = 5 * HOUR;
const EXPIRY: i64 = 8 * HOUR;

type Key = (u8, i64);

#[derive(Clone, Debug)]
enum Step {
    Store { table: usize, key: Key },
    List { key: Key, kind: &'static str, source: &'static str },
    Drop(u8),
    Wait(i64),
    Sweep,
}

fn step() -> impl Strategy<Value = Step> {
    let key = || (0..3u8, prop_oneof![0..6i64, (-12..6i64).prop_map(|hours| NOW + hours * HOUR)]);
    let kind = prop::sample::select(vec!["physical", "physical", "physical", "home", "virtual"]);
    let source = prop::sample::select(vec!["s", "E", "E", "missing"]);
    prop_oneof![
        8 => (0..2usize, key()).prop_map(|(table, key)| Step::Store { table, key }),
        3 => (key(), kind, source).prop_map(|(key, kind, source)| Step::List { key, kind, source }),
        1 => (0..3u8).prop_map(Step::Drop),
        2 => (1..4i64).prop_map(Step::Wait),
        2 => Just(Step::Sweep),
    ]
}

#[derive(Default)]
struct Model {
    now: i64,
    rows: BTreeSet<(usize, Key)>,
    listed: BTreeMap<u8, (i64, &'static str, &'static str)>,
    replaced: BTreeMap<Key, i64>,
    dropped: BTreeMap<u8, i64>,
    /// The current version and the kind with which each dataset was last listed.
    last: BTreeMap<u8, (i64, &'static str)>,
    sighted: BTreeMap<Key, i64>,
    swept: BTreeSet<Key>,
}

impl Model {
    fn change(&mut self, id: u8, row: Option<(i64, &'static str, &'static str)>) {
        let old = self.listed.remove(&id);
        if let Some((current, ..)) = old.filter(|old| row.is_none_or(|row| row.0 != old.0)) {
            self.replaced.insert((id, current), self.now);
        }
        let stored = self.last.get(&id).is_some_and(|last| last.1 != "virtual");
        if row.map_or(old.is_some(), |row| row.1 == "virtual" && stored) {
            self.dropped.insert(id, self.now);
        }
        self.listed.extend(row.map(|row| (id, row)));
        self.last.extend(row.map(|row| (id, (row.0, row.1))));
    }

    fn retains(&self, policy: &str, (id, version): Key) -> bool {
        match (self.listed.get(&id), policy) {
            (None | Some((_, "virtual", _)), _) => false,
            (Some((.., "missing")), _) => true,
            (Some(&(current, ..)), "keep-current") => version == current,
            (Some((_, "home", _)), _) | (Some((.., "s")), "keep-valid") => true,
            (Some(&(current, ..)), "keep-valid") => version >= current.min(self.now - EXPIRY),
            (Some(&(current, ..)), _) => version >= current.min(self.now - WINDOW),
        }
    }

    fn sweep(&mut self, policy: &str) -> u64 {
        let (mut doomed, mut sighted) = (BTreeSet::new(), BTreeMap::new());
        for &(_, key @ (id, version)) in self.rows.iter().filter(|row| !self.retains(policy, row.1))
        {
            let written = Some(version).filter(|time| (946_684_800_000..=self.now).contains(time));
            let replaced = self.replaced.get(&key).copied();
            let went_with_drop = !self.listed.contains_key(&id)
                && Some(version) <= self.last.get(&id).map(|last| last.0);
            if written.is_none() && replaced.is_none() && !went_with_drop {
                sighted.insert(key, *self.sighted.get(&key).unwrap_or(&self.now));
            }
            let signs =
                [written, replaced, self.dropped.get(&id).copied(), sighted.get(&key).copied()];
            if signs.into_iter().max().flatten().unwrap() + GRACE <= self.now
                && !self.listed.is_empty()
            {
                doomed.insert(key);
            }
        }
        let before = self.rows.len();
        self.rows.retain(|(_, key)| !doomed.contains(key));
        self.replaced.retain(|key, _| !doomed.contains(key));
        sighted.retain(|key, _| !doomed.contains(key));
        self.sighted = sighted;
        self.swept.extend(doomed);
        (before - self.rows.len()) as u64
    }
}

fn leaves_the_rows_that_a_row_by_row_model_leaves(backend: Backend) {
    let shelf = Shelf::new(backend);
    shelf.sql.run(&format!("INSERT INTO sources VALUES ('e', {EXPIRY})"));
    let cases = if backend == Backend::Sqlite { 150 } else { 40 };
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        ..Config::default()
    };
    let policy = prop::sample::select(vec!["smart", "keep-valid", "keep-current"]);
    let result = TestRunner::new(config).run(
        &(policy, prop::collection::vec(step(), 10..60)),
        |(policy, steps)| {
            play(&shelf, policy, &steps);
            Ok(())
        },
    );
    result.unwrap();
}

fn play(shelf: &Shelf, policy: &str, steps: &[Step]) {
    let sql = &shelf.sql;
    let ours =
        ["swept", "retired", "sightings", "datasets"].map(|name| format!("lakesweep_{name}"));
    for table in ["datasets"].into_iter().chain(TABLES).chain(ours.iter().map(String::as_str)) {
        sql.run(&format!("DELETE FROM {table}"));
    }
    shelf.configure(&format!("[retention]\npolicy = '{policy}'\nexpire_after = '5h'"));
    let config = shelf.config();
    let mut catalog = Catalog::open(&config.catalog).unwrap();
    let mut model = Model { now: NOW, ..Model::default() };
    for step in steps.iter().chain(&[Step::Sweep, Step::Wait(3), Step::Sweep]) {
        sql.run(&format!("UPDATE test_clock SET now_ms = {}", model.now));
        match *step {
            Step::Store { table, key: key @ (id, version) } => {
                if model.rows.insert((table, key)) {
                    sql.run(&format!(
                        "INSERT INTO {} VALUES ('{id}', {version}, 'k', NULL)",
                        TABLES[table]
                    ));
                }
            }
            Step::List { key: key @ (id, version), kind, source } => {
                let accepted = sql.try_run(&format!(
                    "INSERT INTO datasets VALUES ('{id}', '{source}', '{kind}', {version}) ON CONFLICT (id) \
                     DO UPDATE SET source = '{source}', kind = '{kind}', current_version = {version}"
                ));
                if accepted.is_ok() {
                    assert!(
                        kind == "virtual" || !model.swept.contains(&key),
                        "a swept version became current"
                    );
                    model.change(id, Some((version, kind, source)));
                } else {
                    assert!(
                        model.swept.iter().any(|&swept| swept.0 == id && swept <= key),
                        "{accepted:?}"
                    );
                }
            }
            Step::Drop(id) => {
                sql.run(&format!("DELETE FROM datasets WHERE id = '{id}'"));
                model.change(id, None);
            }
            Step::Wait(hours) => model.now += hours * HOUR,
            Step::Sweep => {
                let options = Options { validate: true, ..Options::default() };
                let plan = sweep::plan(&mut catalog, &config, options, Control::default()).unwrap();
                let report =
                    sweep::sweep(&mut catalog, &config, Options::default(), Control::default())
                        .unwrap();
                assert!(matches!(report.status, Status::Done | Status::Refused), "{report:?}");
                assert_eq!(plan.passes[0].findings, report.passes[0].findings);
                let deleted = model.sweep(policy);
                let left = sql.rows(
                    "SELECT 0, dataset_id, version FROM partition_chunks \
                     UNION ALL SELECT 1, dataset_id, version FROM multi_splits ORDER BY 1, 2, 3",
                );
                let expected = model
                    .rows
                    .iter()
                    .map(|(table, (id, version))| format!("{table} {id} {version}"));
                assert_eq!(left, expected.collect::<Vec<_>>());
                assert_eq!(total(&report, Outcome::Deleted), deleted);
            }
        }
    }
}
