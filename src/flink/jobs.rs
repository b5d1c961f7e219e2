//! Which jobs write a tree, and how far all of them have got. Pure.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::time::Timestamp;

/// How a piece of state is tied to the tree.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tie {
    #[default]
    None,
    /// It names a path or a writer of the tree, but not as a sink names a file that is there: enough
    /// to keep files, not to sweep any.
    Likely,
    /// It names a file of the tree.
    Proven,
}

/// What reading a snapshot showed.
#[derive(Clone, Debug, Default)]
pub(super) struct Contents {
    pub checkpoint: u64,
    pub tie: Tie,
    pub operators: BTreeSet<u128>,
    /// The operators whose state is tied to the tree.
    pub sinks: BTreeSet<u128>,
    /// The writers of the tree's files that it names.
    pub writers: BTreeSet<u128>,
    pub read_bytes: u64,
    pub skipped_bytes: u64,
}

/// A completed checkpoint or savepoint.
#[derive(Clone, Debug)]
pub(super) struct Snapshot {
    /// Its folder.
    pub path: PathBuf,
    pub completed: Timestamp,
    /// The oldest time in its job's folder, if it is in one.
    pub job_began: Option<Timestamp>,
    pub contents: Contents,
}

/// How far the jobs that write a tree have got.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Pace {
    /// The job that is furthest behind, by the name that `retired` takes.
    pub job: Arc<str>,
    /// Its newest snapshot.
    pub reached: Timestamp,
    /// The newest snapshot of any of them.
    pub lead: Timestamp,
}

pub(super) fn is_job_id(name: &[u8]) -> bool {
    name.len() == 32 && name.iter().all(u8::is_ascii_hexdigit)
}

pub(super) fn checkpoint_number(folder: &str) -> Option<u64> {
    folder.strip_prefix("chk-")?.parse().ok()
}

/// Nothing unless some job is proven to write the tree. `at_work` are the writers with a sign of life.
pub(super) fn pace(
    snapshots: &[Snapshot],
    retired: &[String],
    at_work: &BTreeSet<u128>,
) -> Option<Pace> {
    let mut writers = group(snapshots);
    writers.retain(|job| job.tie() > Tie::None);
    writers.iter().find(|job| job.tie() == Tie::Proven)?;
    let leader = writers.iter().max_by_key(|job| job.reached())?;
    let counts = |job: &&Job<'_>| {
        !retired.iter().any(|name| job.answers_to(name))
            && (job.is_alive(at_work) || !writers.iter().any(|other| other.supersedes(job)))
    };
    let slowest = writers.iter().filter(counts).min_by_key(|job| job.reached()).unwrap_or(leader);
    let is_shared = writers.iter().filter(|job| name(job.home) == name(slowest.home)).count() > 1;
    let job =
        if is_shared { slowest.home.to_string_lossy().into() } else { name(slowest.home).into() };
    Some(Pace { job, reached: slowest.reached(), lead: leader.reached() })
}

struct Job<'a> {
    /// The folder of its checkpoints or, if it has none, of one of its savepoints.
    home: &'a Path,
    checkpoints: Vec<&'a Snapshot>,
    savepoints: Vec<&'a Snapshot>,
}

/// Jobs go by folder, not by id: on Kubernetes many have the same one.
fn group(snapshots: &[Snapshot]) -> Vec<Job<'_>> {
    let (checkpoints, savepoints): (Vec<_>, Vec<_>) =
        snapshots.iter().partition(|snapshot| checkpoint_number(name(&snapshot.path)).is_some());
    let mut folders = BTreeMap::<_, Vec<_>>::new();
    for &checkpoint in &checkpoints {
        folders
            .entry(checkpoint.path.parent().unwrap_or(&checkpoint.path))
            .or_default()
            .push(checkpoint);
    }
    let new = |(home, checkpoints)| Job { home, checkpoints, savepoints: Vec::new() };
    let mut jobs: Vec<_> = folders.into_iter().map(new).collect();
    // Those that still have the name that Flink gave them first, for links and copies to join.
    let (named, renamed): (Vec<_>, Vec<_>) =
        savepoints.into_iter().partition(|savepoint| id_prefix(&savepoint.path).is_some());
    for savepoint in named.into_iter().chain(renamed) {
        let mut owners = jobs.iter_mut().filter(|job| job.took(savepoint));
        match (owners.next(), owners.next()) {
            (Some(job), None) => job.savepoints.push(savepoint),
            _ => {
                jobs.push(Job { savepoints: vec![savepoint], ..new((&savepoint.path, Vec::new())) })
            }
        }
    }
    jobs
}

impl<'a> Job<'a> {
    fn snapshots(&self) -> impl Iterator<Item = &'a Snapshot> {
        self.checkpoints.iter().chain(&self.savepoints).copied()
    }

    fn tie(&self) -> Tie {
        self.snapshots().map(|snapshot| snapshot.contents.tie).max().unwrap_or_default()
    }

    fn last_checkpoint(&self) -> u64 {
        self.snapshots().map(|snapshot| snapshot.contents.checkpoint).max().unwrap_or_default()
    }

    /// When its newest snapshot was completed. Copying an old savepoint renews its time, not its id.
    fn reached(&self) -> Timestamp {
        let last = self.last_checkpoint();
        let latest =
            self.savepoints.iter().filter(|savepoint| savepoint.contents.checkpoint == last);
        let times = self.checkpoints.iter().map(|checkpoint| checkpoint.completed);
        let newest = times.chain(latest.map(|savepoint| savepoint.completed).min()).max();
        newest.unwrap_or(Timestamp::from_millis(i64::MIN))
    }

    fn began(&self) -> Option<Timestamp> {
        let folder = self.snapshots().filter_map(|snapshot| snapshot.job_began).min()?;
        Some(self.snapshots().map(|snapshot| snapshot.completed).fold(folder, Ord::min))
    }

    /// A job that has only stalled looks superseded once a second one with the same operators
    /// overtakes it. Its writers give it away.
    fn is_alive(&self, at_work: &BTreeSet<u128>) -> bool {
        self.snapshots().any(|snapshot| !snapshot.contents.writers.is_disjoint(at_work))
    }

    fn supersedes(&self, earlier: &Self) -> bool {
        let has =
            |sink| self.snapshots().any(|snapshot| snapshot.contents.operators.contains(sink));
        self.began().is_some_and(|began| began > earlier.reached())
            && self.last_checkpoint() > earlier.last_checkpoint()
            && earlier.snapshots().flat_map(|snapshot| &snapshot.contents.sinks).any(has)
    }

    /// Whether the savepoint is this job's: by the id in its name, or as a twin of another snapshot.
    fn took(&self, savepoint: &Snapshot) -> bool {
        let is_named = id_prefix(&savepoint.path).is_some_and(|prefix| {
            name(self.home).starts_with(prefix) || id_prefix(self.home) == Some(prefix)
        });
        let moment = |snapshot: &Snapshot| (snapshot.contents.checkpoint, snapshot.completed);
        self.snapshots().any(|own| {
            (is_named || moment(own) == moment(savepoint))
                && own.contents.operators == savepoint.contents.operators
        })
    }

    /// Whether an entry of `retired` means this job: by its id, or by the end of its folder's path.
    fn answers_to(&self, entry: &str) -> bool {
        let is_id = is_job_id(entry.as_bytes());
        self.home.ends_with(entry)
            || id_prefix(self.home).is_some_and(|prefix| is_id && entry.starts_with(prefix))
    }
}

fn name(folder: &Path) -> &str {
    folder.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// The start of the job's id, in `savepoint-c4e486-3a97b81394a1`.
fn id_prefix(savepoint: &Path) -> Option<&str> {
    let (prefix, _) = name(savepoint).strip_prefix("savepoint-")?.split_once('-')?;
    (prefix.len() == 6).then_some(prefix)
}

#[cfg(test)]
mod tests;
