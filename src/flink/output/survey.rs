//! Lists the outputs of a run and reads their state, once for all of them.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::{Arc, Mutex, PoisonError};

use super::evidence::{OutputEvidence, OutputInputs, SnapshotByUuid};
use super::memory::OutputMemory;
use super::name::TemporaryName;
use super::tree::{OutputError, OutputTree};
use super::uploads;
use crate::config::flink::{EntryOrigin, Pipeline};
use crate::flink::jobs::{
    ClustersAndStateFolders, FoldersThatHadSnapshots, Job, SharedState, StateFolders,
    entry_matches_folder,
};
use crate::flink::snapshots::{Index, IndexBuilder};
use crate::run::Control;
use crate::storage::{ListedFile, Provider};
use crate::time::Timestamp;

/// The outputs that a run sweeps, and those that overlap with them.
pub(super) struct Outputs<'a> {
    pub outputs: Vec<Output<'a>>,
    pub named: SnapshotByUuid,
    pub observed: Rc<ClustersAndStateFolders>,
}

pub(super) struct Output<'a> {
    pub pipeline: &'a Pipeline,
    /// The same path for every spelling of its folder.
    pub canonical: PathBuf,
    is_selected: bool,
    /// The listing, until its target takes it.
    pub tree: RefCell<Option<Result<OutputTree, OutputError>>>,
    /// Whether its state folders were read. They are not if it has no file to judge.
    pub state_was_read: bool,
    /// `None` if its state was not read, or not all of it could be.
    pub evidence: Option<OutputEvidence>,
    /// What could not be read in its state folders, in words.
    pub state_errors: Vec<String>,
    /// A refusal for each of its state folders that held snapshots and is now empty.
    pub empty_state_refusals: Vec<String>,
    /// A snapshot that refers to files here in a layout that is not known.
    pub unreadable_sink: Option<Arc<Path>>,
}

/// What the catalog remembers for one output.
#[derive(Default)]
pub(super) struct RememberedOutput {
    pub memory: OutputMemory,
    pub had_snapshots: FoldersThatHadSnapshots,
}

/// The selected pipelines, and the others that cover some of the same files.
pub(super) fn selected_and_overlapping(
    pipelines: &[Pipeline],
    is_selected: impl Fn(&Pipeline) -> bool,
) -> Vec<Output<'_>> {
    let output = |pipeline| Output {
        pipeline,
        canonical: pipeline.output.canonical(),
        is_selected: is_selected(pipeline),
        tree: RefCell::default(),
        state_was_read: false,
        evidence: None,
        state_errors: Vec::new(),
        empty_state_refusals: Vec::new(),
        unreadable_sink: None,
    };
    let folders = pipelines.iter().filter(|pipeline| !pipeline.is_expanded_glob());
    let (mut outputs, others): (Vec<_>, Vec<_>) =
        folders.map(output).partition(|one| one.is_selected);
    let overlapping: Vec<_> =
        others.into_iter().filter(|other| outputs.iter().any(|one| one.overlaps(other))).collect();
    outputs.extend(overlapping);
    outputs
}

impl Output<'_> {
    pub fn overlaps(&self, other: &Self) -> bool {
        self.canonical.starts_with(&other.canonical) || other.canonical.starts_with(&self.canonical)
    }
}

impl<'a> Outputs<'a> {
    /// `remembered` has an item for each of `outputs`.
    ///
    /// The order is what makes this safe. The trees are listed first, so a file that is made later
    /// is no candidate. The clusters are asked next, so they know every job that could have made a
    /// listed file. The state is read last, so it is no older than either.
    pub fn survey(
        mut outputs: Vec<Output<'a>>,
        remembered: Vec<RememberedOutput>,
        shared: &SharedState<'a>,
        now: Timestamp,
        control: Control<'_>,
    ) -> Self {
        let (index, stop) =
            (Mutex::<IndexBuilder>::default(), control.counting_stop("listing folders"));
        let list = |(number, one): (usize, &Output<'_>)| {
            OutputTree::list(&one.pipeline.output, number, &index, &stop)
        };
        let mut trees: Vec<_> = outputs.iter().enumerate().map(list).collect();
        let index = index.into_inner().unwrap_or_else(PoisonError::into_inner).build();
        for (output, tree) in outputs.iter_mut().zip(&trees) {
            output.state_was_read = tree.as_ref().is_ok_and(OutputTree::has_candidates);
        }

        for output in outputs.iter().filter(|output| output.state_was_read) {
            shared.include(&output.pipeline.state, &output.pipeline.rest);
        }
        let observed = shared.read(&index, control);
        let ClustersAndStateFolders { clusters, states } = &*observed;
        let named = named_uuids(states);

        let sources = OutputInputs { now, index: &index, named: &named, clusters };
        for (number, (output, mut remembered)) in outputs.iter_mut().zip(remembered).enumerate() {
            let (Ok(tree), true) = (&mut trees[number], output.state_was_read) else { continue };
            if output.pipeline.output.provider() == Some(Provider::S3) {
                uploads::date_by_first_sight(
                    &mut tree.files,
                    &mut remembered.memory.uploads_first_seen,
                    now,
                );
                uploads::date_by_tails(&mut tree.files, &named);
                output.unreadable_sink = unreadable_sink(states, output.pipeline.output.path());
            }
            let Pipeline { state, min_age, .. } = output.pipeline;
            output.empty_state_refusals = remembered.had_snapshots.refusals(states);
            let jobs = states.jobs(state, *min_age);
            let retired = retired_for(output.pipeline, &jobs.jobs);
            remembered.memory.retired = remembered.memory.retired.with_retired(&retired, now);
            let errors = states.errors(state, &jobs, &remembered.memory.retired);
            output.state_errors = errors.iter().map(ToString::to_string).collect();
            if errors.is_empty() {
                let evidence = OutputEvidence::gather(
                    &sources,
                    output.pipeline,
                    (number, tree),
                    &jobs.jobs,
                    remembered.memory,
                );
                output.evidence = Some(evidence);
            }
        }
        for (number, tree) in trees.iter_mut().enumerate() {
            tree.iter_mut()
                .for_each(|tree| drop_files_of_other_outputs(&outputs, number, tree, &index));
        }
        outputs.iter().zip(trees).for_each(|(output, tree)| *output.tree.borrow_mut() = Some(tree));
        Self { outputs, named, observed }
    }
}

/// The entries of `retired` that count. With high availability, many pipelines have the same job id.
/// Retiring one of them must not retire the jobs of a glob's other matches.
fn retired_for(pipeline: &Pipeline, jobs: &[Job]) -> Vec<String> {
    let is_written = matches!(pipeline.origin, EntryOrigin::Written);
    let is_ambiguous = |entry: &str| {
        let is_named = |job: &&Job| {
            entry_matches_folder(entry, &job.folder)
                || entry_matches_folder(entry, &job.latest().path)
        };
        let mut folders = jobs.iter().filter(is_named).map(|job| &job.folder);
        folders.next().is_some_and(|first| folders.any(|other| other != first))
    };
    pipeline.retired.iter().filter(|entry| is_written || !is_ambiguous(entry)).cloned().collect()
}

fn unreadable_sink(states: &StateFolders, output: &Path) -> Option<Arc<Path>> {
    let is_here = |folder: &PathBuf| folder == "" || folder.starts_with(output);
    let unreadable = states
        .snapshots()
        .filter(|snapshot| snapshot.contents.unreadable_folders.iter().any(is_here));
    unreadable.map(|snapshot| Arc::clone(&snapshot.path)).min()
}

/// Maps each uuid to the newest snapshot that mentions it.
fn named_uuids(states: &StateFolders) -> SnapshotByUuid {
    let mut snapshots: Vec<_> = states.snapshots().collect();
    snapshots.sort_unstable_by_key(|snapshot| (snapshot.completed, snapshot.contents.id));
    let mut named = SnapshotByUuid::default();
    for snapshot in snapshots {
        named
            .extend(snapshot.contents.mentioned.iter().map(|&id| (id, Arc::clone(&snapshot.path))));
    }
    named
}

/// A file that several outputs list is swept by the innermost of them, or by the first of several
/// with the same folder. This drops such files from the tree of every other.
fn drop_files_of_other_outputs(
    outputs: &[Output<'_>],
    number: usize,
    tree: &mut OutputTree,
    index: &Index,
) {
    let own = &outputs[number].canonical;
    for (other, output) in
        outputs.iter().enumerate().filter(|(_, other)| other.canonical.starts_with(own))
    {
        let is_own = |file: &ListedFile| {
            let id = TemporaryName::of_file_or_checksum(file.name()).map(|name| name.id);
            !id.is_some_and(|id| index.entries(id).any(|entry| entry.tree == other))
        };
        let is_same_folder = output.canonical == *own;
        if !is_same_folder || other < number {
            tree.files.retain(is_own);
        }
        if is_same_folder && other < number {
            tree.quarantined.batches.iter_mut().for_each(|(_, batch)| batch.files.retain(is_own));
        }
    }
}
