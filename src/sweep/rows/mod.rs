//! The catalog pass: survey what is stored, then remove what may go.

mod batch;
mod inquiry;
mod pace;
mod remove;
mod survey;
mod validate;

use std::fmt;

pub(super) use inquiry::{check, explain};

use super::{Halt, Run};
use crate::catalog::rows::Scope;
use crate::catalog::{self, Catalog};
use crate::config::{Config, Database};
use crate::report::{Amount, Outcome, Pass, PassKind, Reason};
use crate::retention::{DatasetId, Versions};
use survey::Survey;

pub(super) fn sweep(run: &mut Run<'_>) -> Result<(), Halt> {
    if is_only_history(run) {
        return Ok(());
    }
    for (index, place) in places(run.config) {
        run.pass(PassKind::Catalog, place, |run, pass| {
            let mut scope = run.patiently(|catalog| catalog.scope(index))?;
            scope.expired_by = super::leases::overlooked(run)?;
            sweep_scope(run, pass, &mut scope)?;
            account_for_space(run, pass)
        })?;
    }
    Ok(())
}

/// Somebody who sweeps only files need not hear of the empty catalog that holds their history.
fn is_only_history(run: &mut Run<'_>) -> bool {
    let catalog = &run.config.catalog;
    matches!(catalog.database, Database::Embedded(_))
        && catalog.tables.is_empty()
        && !run.config.flink.is_empty()
        && run.catalog().stores_rows().is_ok_and(|any| !any)
}

/// Each scope's index in `[[catalog.tables]]`, and its name in reports.
fn places(config: &Config) -> Vec<(Option<usize>, String)> {
    match &config.catalog.tables[..] {
        [] => vec![(None, config.catalog.database.to_string())],
        tables => {
            tables.iter().enumerate().map(|(n, table)| (Some(n), table.name.clone())).collect()
        }
    }
}

fn sweep_scope(run: &mut Run<'_>, pass: &mut Pass, scope: &mut Scope) -> Result<(), Halt> {
    if let Some(refusal) = scope.refusal() {
        pass.refuse(refusal);
        return Ok(());
    }
    if let Some(index) = scope.missing_index() {
        pass.note(format!("without an index, every sweep reads the whole table; run: {index}"));
    }
    if run.options.validate || run.config.retention.validate {
        validate::validate(run, pass, scope)?;
    }
    let survey = Survey::take(run, pass, scope)?;
    for (dataset, lot) in survey.lots().filter(|(_, lot)| !lot.verdict.sweeps()) {
        let item = Item::new(scope, &dataset.owner.id, lot.versions);
        pass.record(Outcome::Held, &lot.verdict, item, Amount::rows(lot.rows));
    }
    if run.is_plan() {
        return foresee(run, pass, scope, &survey);
    }
    survey.save_sightings(run, scope)?;
    remove::remove(run, pass, scope, &survey)
}

/// Reports what [`remove::remove`] would do.
fn foresee(run: &mut Run<'_>, pass: &mut Pass, scope: &Scope, survey: &Survey) -> Result<(), Halt> {
    let doomed: Vec<_> = survey.lots().filter(|(_, lot)| lot.verdict.sweeps()).collect();
    for lots in doomed.chunks(1024) {
        run.check_stop()?;
        let slices: Vec<_> = lots.iter().map(|(dataset, lot)| dataset.slice(lot)).collect();
        let referenced = run.read(|db| scope.referenced(db, &slices, true))?;
        for ((dataset, lot), referenced) in lots.iter().zip(referenced) {
            let item = Item::new(scope, &dataset.owner.id, lot.versions);
            if referenced > 0 {
                pass.record(Outcome::Held, &Turn::Referenced, item, Amount::rows(referenced));
            }
            if lot.rows > referenced {
                let rows = Amount::rows(lot.rows - referenced);
                pass.record(Outcome::Deleted, &lot.verdict, item, rows);
            }
        }
    }
    Ok(())
}

fn account_for_space(run: &mut Run<'_>, pass: &mut Pass) -> Result<(), Halt> {
    let compact = run.options.compact;
    if run.is_plan() || !compact && pass.total(Outcome::Deleted).count == 0 {
        return Ok(());
    }
    if compact && !run.patiently(Catalog::can_compact)? {
        pass.note(
            "only a SQLite catalog that `init` made can be compacted; use VACUUM on this one",
        );
    } else if compact {
        pass.measure("returned_bytes", 0);
        while let returned @ 1.. = run.patiently(Catalog::compact_step)? {
            pass.measure("returned_bytes", returned);
            run.check_stop()?;
            run.progress("giving back bytes", pass.measures["returned_bytes"], None);
        }
    }
    if let Some(space) = run.patiently(Catalog::space)? {
        pass.measure("reusable_bytes", space.reusable_bytes);
    }
    Ok(())
}

/// Versions of a dataset, as a report names them.
#[derive(Clone, Copy)]
struct Item<'a> {
    dataset: &'a DatasetId,
    versions: Option<Versions>,
}

impl<'a> Item<'a> {
    fn new(scope: &Scope, dataset: &'a DatasetId, versions: Versions) -> Self {
        Self { dataset, versions: scope.has_versions().then_some(versions) }
    }
}

impl fmt::Display for Item<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.versions {
            Some(versions) => write!(f, "{}, {versions}", self.dataset),
            None => self.dataset.fmt(f),
        }
    }
}

/// What became of rows, where that is not their verdict.
#[derive(Debug, thiserror::Error)]
enum Turn {
    #[error("a foreign key still points at them")]
    Referenced,
    #[error("the catalog changed during the sweep, and now {0}")]
    Changed(crate::retention::Verdict),
    #[error("another program removed them first")]
    Gone,
    #[error("the dataset is listed, and has no rows")]
    NoRows,
    #[error(transparent)]
    Error(catalog::Error),
}

impl Reason for Turn {
    fn code(&self) -> &'static str {
        match self {
            Self::Referenced => "foreign_key",
            Self::Changed(_) => "changed",
            Self::Gone => "gone",
            Self::NoRows => "no_rows",
            Self::Error(_) => "error",
        }
    }
}
