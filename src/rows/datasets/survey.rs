//! Finds the stored versions that are not retained, and judges them.

use foldhash::HashMap;

use super::guard::GuardInput;
use super::judge::{self, DatasetToJudge, JudgedDataset, WRONG_TYPE};
use super::remove::{self, DatasetGarbage};
use super::wanted_again;
use crate::catalog::versions::{DatasetVersions, GuardState, StoredDataset, VersionSnapshot};
use crate::catalog::{self, Catalog};
use crate::report::{Amount, Outcome, Pass};
use crate::retention::{
    DatasetId, ListedDatasets, RetentionBasis, RetentionContext, UnusedRange, Version,
    VersionVerdict,
};
use crate::rows::engine;
use crate::run::{Halt, Run, Survey};

/// Datasets that are judged on one snapshot. Each connection holds a page of versions for each of them.
const DATASETS_AT_ONCE: usize = 128;
/// Records that are written in one transaction.
const RECORDS_AT_ONCE: usize = 2000;

/// What a sweep of the built-in tables would do.
pub(super) struct DatasetSurvey<'a> {
    context: RetentionContext<'a>,
    /// The datasets that have versions which are not retained, sorted by id.
    datasets: Vec<DatasetGarbage>,
    /// Rows of `lakesweep_unused` to delete, by dataset and first version.
    no_longer_unused: Vec<(DatasetId, Version)>,
    /// Rows of `lakesweep_unused` to add or replace.
    newly_unused: Vec<(DatasetId, UnusedRange)>,
    guard_changes: Vec<(DatasetId, Option<GuardState>)>,
}

/// The findings for the datasets of one snapshot.
#[derive(Default)]
struct SurveyChunk {
    datasets: Vec<DatasetGarbage>,
    /// What must be on record as unused for these datasets, sorted.
    unused: Vec<(DatasetId, UnusedRange)>,
    /// The datasets that keep everything because of a fault, and that fault.
    damaged: Vec<(DatasetId, &'static str)>,
}

impl<'a> DatasetSurvey<'a> {
    /// Judges every dataset, and records in `pass` what stays. It changes nothing.
    pub fn take(
        run: &mut Run<'_>,
        pass: &mut Pass,
        context: RetentionContext<'a>,
    ) -> Result<Self, Halt> {
        let tick = run.tick("reading keys");
        let (listed, stored, mut on_record, guard_states) = run.with_retry(|catalog| {
            catalog.read_versions(|tables| {
                let (listed, stored) = (tables.listed(&context, None)?, tables.stored(&tick)?);
                Ok((listed, stored, tables.unused_ranges(None)?, tables.guard_states()?))
            })
        })?;
        pass.measure("datasets_listed", listed.count());
        pass.measure("datasets_stored", stored.len() as u64);
        for problem in context.config.ineffective_overrides(listed.ids_and_sources()) {
            pass.warn(problem);
        }
        wanted_again::report(run, pass, &listed)?;

        let mut survey = Self {
            context,
            datasets: Vec::new(),
            no_longer_unused: Vec::new(),
            newly_unused: Vec::new(),
            guard_changes: Vec::new(),
        };
        let may_have_garbage = stored.iter().filter(|StoredDataset { id, lowest }| {
            lowest.is_some_and(|low| listed.retention_of(id).unretained_from(low).next().is_some())
        });
        let connections = may_have_garbage.count().div_ceil(DATASETS_AT_ONCE);
        let chunks: Vec<_> = stored.chunks(DATASETS_AT_ONCE).collect();
        let judge = |catalog: &mut Catalog, some: &[StoredDataset]| {
            survey_chunk(catalog, &context, &listed, some, &on_record)
        };
        for chunk in engine::read_in_parallel(run, "judging datasets", &chunks, connections, judge)?
        {
            for (id, fault) in &chunk.damaged {
                pass.note(format!("the dataset {:?} keeps everything: {fault}", id.as_str()));
            }
            survey.datasets.extend(chunk.datasets);
            for wanted in chunk.unused.chunk_by(|a, b| a.0 == b.0) {
                survey.note_differences(on_record.remove(&wanted[0].0).unwrap_or_default(), wanted);
            }
        }
        for (id, ranges) in on_record {
            let keys = ranges.iter().map(|range| (id.clone(), range.versions.first));
            survey.no_longer_unused.extend(keys);
        }

        survey.apply_guard(run, pass, &listed, stored.len() as u64, guard_states);
        survey.record_groups(pass, Outcome::Held);
        Ok(survey)
    }

    /// Whether the guard holds this dataset.
    pub fn is_guarded(&self, id: &DatasetId) -> bool {
        let mut groups = self.datasets.iter().filter(|d| d.id == *id).flat_map(|d| &d.groups);
        groups.any(|group| matches!(group.verdict, VersionVerdict::Guarded(_)))
    }

    /// Notes the writes that turn one dataset's rows of `lakesweep_unused` into the `wanted` ones.
    fn note_differences(
        &mut self,
        on_record: Vec<UnusedRange>,
        wanted: &[(DatasetId, UnusedRange)],
    ) {
        let first = |range: &UnusedRange| range.versions.first;
        for old in &on_record {
            if wanted.binary_search_by_key(&first(old), |(_, new)| first(new)).is_err() {
                self.no_longer_unused.push((wanted[0].0.clone(), first(old)));
            }
        }
        for (id, new) in wanted {
            let old = on_record.binary_search_by_key(&first(new), first).map(|i| &on_record[i]);
            if old != Ok(new) {
                self.newly_unused.push((id.clone(), *new));
            }
        }
    }

    fn apply_guard(
        &mut self,
        run: &Run<'_>,
        pass: &mut Pass,
        listed: &ListedDatasets,
        stored: u64,
        states: HashMap<DatasetId, GuardState>,
    ) {
        let emptied = self.datasets.iter().filter(|d| d.would_be_emptied).map(|d| &d.id).collect();
        let input = GuardInput { listed: listed.count(), stored, emptied, states };
        let decision = input.decide(self.context.config.max_vanished, run.options.force);
        if let Some(refusal) = decision.refusal {
            pass.guard(format!(
                "{}; their rows are held, so put `datasets` right or, if they are really gone",
                refusal.describe()
            ));
        }
        for dataset in self.datasets.iter_mut().filter(|d| decision.held.contains(&d.id)) {
            let verdict = VersionVerdict::Guarded(listed.retention_of(&dataset.id).basis);
            dataset.groups.iter_mut().for_each(|group| group.verdict = verdict);
        }
        self.guard_changes = decision.changes;
    }

    /// Records the groups that go, for [`Outcome::Deleted`], or else those that stay.
    fn record_groups(&self, pass: &mut Pass, outcome: Outcome) {
        for DatasetGarbage { id, groups, .. } in &self.datasets {
            for group in
                groups.iter().filter(|g| g.verdict.sweeps() == (outcome == Outcome::Deleted))
            {
                let item = DatasetVersions { id, versions: group.versions };
                pass.record(outcome, &group.verdict, item, Amount::rows(group.rows));
            }
        }
    }
}

impl Survey for DatasetSurvey<'_> {
    fn report(&self, run: &mut Run<'_>, pass: &mut Pass) -> Result<(), Halt> {
        self.record_groups(pass, Outcome::Deleted);
        engine::purge_and_measure(run, pass, &pass.target.clone())
    }

    fn apply(&self, run: &mut Run<'_>, pass: &mut Pass) -> Result<(), Halt> {
        save(run, &self.guard_changes, Catalog::save_guard_states)?;
        save(run, &self.no_longer_unused, Catalog::forget_unused_ranges)?;
        save(run, &self.newly_unused, Catalog::save_unused_ranges)?;
        remove::remove(run, pass, &self.context, &self.datasets)?;
        engine::purge_and_measure(run, pass, &pass.target.clone())?;
        engine::report_space(run, pass)
    }
}

/// Writes records in short transactions.
fn save<T>(
    run: &mut Run<'_>,
    records: &[T],
    write: fn(&mut Catalog, &[T]) -> catalog::Result<()>,
) -> Result<(), Halt> {
    for (index, some) in records.chunks(RECORDS_AT_ONCE).enumerate() {
        run.check_stop()?;
        let done = (index * RECORDS_AT_ONCE) as u64;
        run.progress("noting unused versions", done, Some(records.len() as u64));
        run.with_retry(|catalog| write(catalog, some))?;
    }
    Ok(())
}

fn survey_chunk(
    catalog: &mut Catalog,
    context: &RetentionContext<'_>,
    listed: &ListedDatasets,
    stored: &[StoredDataset],
    on_record: &HashMap<DatasetId, Vec<UnusedRange>>,
) -> catalog::Result<SurveyChunk> {
    let mut chunk = SurveyChunk::default();
    let mut to_judge = Vec::new();
    for StoredDataset { id, lowest } in stored {
        let retention = listed.retention_of(id);
        match (retention.basis, *lowest) {
            (RetentionBasis::Damaged(fault), _) => chunk.damaged.push((id.clone(), fault)),
            (_, None) => chunk.damaged.push((id.clone(), WRONG_TYPE)),
            (_, Some(lowest)) => {
                let ranges = retention.unretained_from(lowest).collect();
                let earlier = on_record.get(id).map_or(&[][..], Vec::as_slice);
                to_judge.push(DatasetToJudge { id, retention, ranges, earlier });
            }
        }
    }
    to_judge.retain(|dataset| !dataset.ranges.is_empty());
    if to_judge.is_empty() {
        return Ok(chunk);
    }
    catalog.read_versions(|tables| {
        let judged = judge::judge(tables, context, &to_judge, 0)?;
        chunk.unused = unused_ranges(tables, &to_judge, &judged)?;
        for (dataset, JudgedDataset { groups, .. }) in to_judge.iter().zip(judged) {
            let id = dataset.id.clone();
            match groups {
                Some(groups) if groups.is_empty() => {}
                Some(groups) => {
                    let would_be_emptied = !groups.iter().any(|group| group.verdict.is_in_use());
                    chunk.datasets.push(DatasetGarbage { id, groups, would_be_emptied });
                }
                None => chunk.damaged.push((id, WRONG_TYPE)),
            }
        }
        look_for_retained_rows(tables, listed, &mut chunk.datasets)
    })?;
    Ok(chunk)
}

/// The rows of `lakesweep_unused` that the judged groups need, with their fingerprints.
fn unused_ranges(
    tables: &mut VersionSnapshot<'_>,
    datasets: &[DatasetToJudge<'_>],
    judged: &[JudgedDataset],
) -> catalog::Result<Vec<(DatasetId, UnusedRange)>> {
    let mut ranges = Vec::new();
    for (dataset, JudgedDataset { groups, earlier }) in datasets.iter().zip(judged) {
        for group in groups.iter().flatten() {
            let Some(since) = group.unused else { continue };
            let same = earlier.binary_search_by_key(&group.versions, |range| range.versions);
            let fingerprint = same.ok().and_then(|index| earlier[index].fingerprint);
            let range = UnusedRange { versions: group.versions, since, fingerprint };
            ranges.push((dataset.id.clone(), range));
        }
    }
    let unread = ranges.iter().filter(|(_, range)| range.fingerprint.is_none());
    let unread = unread.map(|(id, range)| DatasetVersions { id, versions: range.versions });
    let mut fingerprints = tables.fingerprints(&unread.collect::<Vec<_>>())?.into_iter();
    for (_, range) in &mut ranges {
        range.fingerprint = range.fingerprint.or_else(|| fingerprints.next());
    }
    Ok(ranges)
}

/// Clears `would_be_emptied` for the datasets that have rows in their retained range.
fn look_for_retained_rows(
    tables: &mut VersionSnapshot<'_>,
    listed: &ListedDatasets,
    datasets: &mut [DatasetGarbage],
) -> catalog::Result<()> {
    let retained = datasets.iter().enumerate().filter_map(|(index, DatasetGarbage { id, .. })| {
        Some((index, DatasetVersions { id, versions: listed.retention_of(id).range? }))
    });
    let (indexes, ranges): (Vec<_>, Vec<_>) = retained.unzip();
    for (index, has_rows) in indexes.into_iter().zip(tables.have_rows(&ranges)?) {
        datasets[index].would_be_emptied &= !has_rows;
    }
    Ok(())
}
