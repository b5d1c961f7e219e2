//! Sorts snapshots into jobs. Pure.
//!
//! Taking two jobs for one is the dangerous mistake, because the one that goes on would hide that
//! the other has stalled. So snapshots are joined only on evidence. Taking one job for two only holds
//! files back, until its older snapshot is removed or is shown to have a successor.

use std::hash::{BuildHasher, Hash};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use foldhash::quality::FixedState;

use super::job::{Job, folder_name, has_random_id, savepoint_job_id_prefix};
use crate::flink::format::uuid::is_job_id;
use crate::flink::snapshots::Snapshot;

/// The snapshots of one job, and its folder.
struct Group {
    folder: Arc<Path>,
    snapshots: Vec<Arc<Snapshot>>,
    /// Whether only a long pause separates it from the next group, which is most likely the same job.
    is_before_pause: bool,
}

impl Group {
    fn new(folder: Arc<Path>) -> Self {
        Self { folder, snapshots: Vec::new(), is_before_pause: false }
    }
}

pub(super) fn into_jobs(mut snapshots: Vec<Arc<Snapshot>>, min_age: Duration) -> Vec<Job> {
    // Savepoints that still have the name that Flink gave them come before their links and copies.
    snapshots.sort_by_key(|snapshot| {
        (snapshot.contents.id, savepoint_job_id_prefix(&snapshot.path).is_none())
    });
    let (checkpoints, savepoints): (Vec<_>, Vec<_>) =
        snapshots.iter().partition(|one| one.is_checkpoint());
    let mut groups = group_checkpoints(&checkpoints, min_age);
    add_savepoints(&mut groups, &savepoints);
    name_jobs(groups)
}

fn group_checkpoints(checkpoints: &[&Arc<Snapshot>], min_age: Duration) -> Vec<Group> {
    let mut groups: Vec<Group> = Vec::new();
    let mut last_group = HashMap::default();
    for &checkpoint in checkpoints {
        let folder = checkpoint.path.parent().unwrap_or(&checkpoint.path);
        let key = (folder, &checkpoint.contents.operators);
        if let Some(group) = last_group.get(&key).map(|&index: &usize| &mut groups[index])
            && let Some(last) = group.snapshots.last()
            && continues(last, checkpoint, folder)
        {
            // In a shared folder, the next id can also be that of a second job with the same operators.
            // That matters only if the first has been silent for so long that its files could go.
            group.is_before_pause =
                !has_random_id(folder) && checkpoint.completed.since(last.completed) > min_age / 2;
            if !group.is_before_pause {
                group.snapshots.push(Arc::clone(checkpoint));
                continue;
            }
        }
        last_group.insert(key, groups.len());
        groups.push(Group { snapshots: vec![Arc::clone(checkpoint)], ..Group::new(folder.into()) });
    }
    groups
}

/// Whether two checkpoints with the same operators, in the same folder, look like those of one job.
fn continues(earlier: &Snapshot, later: &Snapshot, folder: &Path) -> bool {
    let (earlier_bases, later_bases) = (&earlier.contents.sink_bases, &later.contents.sink_bases);
    let write_apart = !earlier_bases.is_empty()
        && !later_bases.is_empty()
        && earlier_bases.is_disjoint(later_bases);
    let is_next = later.contents.id == earlier.contents.id + 1;
    later.completed >= earlier.completed && !write_apart && (is_next || has_random_id(folder))
}

/// A savepoint joins the one job whose id it carries, or the job of a snapshot that it duplicates.
/// Any other is a job of its own.
fn add_savepoints(groups: &mut Vec<Group>, savepoints: &[&Arc<Snapshot>]) {
    let mut by_prefix = HashMap::<_, Vec<usize>>::default();
    for (index, group) in
        groups.iter().enumerate().filter(|(_, group)| has_random_id(&group.folder))
    {
        let prefix = folder_name(&group.folder)[..6].to_owned();
        by_prefix.entry((prefix, operators_hash(&group.snapshots[0]))).or_default().push(index);
    }
    let mut by_moment = HashMap::default();
    for &savepoint in savepoints {
        let operators = operators_hash(savepoint);
        let moment = (savepoint.contents.id, savepoint.completed, operators);
        let owners = savepoint_job_id_prefix(&savepoint.path)
            .map(|prefix| by_prefix.entry((prefix.into(), operators)).or_default());
        let index = match (owners.as_deref().map(Vec::as_slice), by_moment.get(&moment)) {
            (Some(&[owner]), _) if !predates_fresh_start(savepoint, &groups[owner]) => owner,
            (_, Some(&owner)) => owner,
            _ => {
                owners
                    .filter(|owners| owners.is_empty())
                    .into_iter()
                    .for_each(|owners| owners.push(groups.len()));
                groups.push(Group::new(Arc::clone(&savepoint.path)));
                groups.len() - 1
            }
        };
        by_moment.insert(moment, index);
        groups[index].snapshots.push(Arc::clone(savepoint));
    }
}

/// Whether a job has a later checkpoint with a lower id. It was then started without state, under the
/// id of the job that took the savepoint.
fn predates_fresh_start(savepoint: &Snapshot, group: &Group) -> bool {
    let mut checkpoints = group.snapshots.iter().take_while(|snapshot| snapshot.is_checkpoint());
    checkpoints
        .any(|one| one.contents.id <= savepoint.contents.id && one.completed > savepoint.completed)
}

fn name_jobs(groups: Vec<Group>) -> Vec<Job> {
    let with_name = count(groups.iter().map(|group| folder_name(&group.folder).to_owned()));
    let in_folder = count(groups.iter().map(|group| Arc::clone(&group.folder)));
    let current = groups.iter().filter(|group| !group.is_before_pause);
    let with_key = count(current.map(|group| plain_key(&group.folder, &group.snapshots[0])));
    let job = |Group { folder, mut snapshots, is_before_pause }| {
        snapshots.sort_by_key(|snapshot| snapshot.contents.id);
        let (short_name, latest) = (folder_name(&folder), &snapshots[snapshots.len() - 1]);
        let name = match (with_name[short_name], in_folder[&folder]) {
            (1, _) => short_name.into(),
            (_, 1) => folder.to_string_lossy(),
            _ => latest.path.to_string_lossy(),
        };
        let is_only_folder = with_name[short_name] == in_folder[&folder];
        let id = (is_only_folder && is_job_id(short_name.as_bytes())).then(|| short_name.into());

        // Jobs that share both folder and operators are told apart by their checkpoint ids. None of
        // them keeps the plain key, or a newcomer would inherit what is remembered of another.
        let key = plain_key(&folder, latest);
        let key = match is_before_pause || matches!(with_key.get(&key), Some(2..)) {
            true => format!("{key}#{}", latest.contents.id),
            false => key,
        };
        Job { name: name.into(), key, id, folder, snapshots }
    };
    groups.into_iter().rev().map(job).collect()
}

fn plain_key(folder: &Path, snapshot: &Snapshot) -> String {
    let first_operator = snapshot.contents.operators.first().copied().unwrap_or_default();
    format!("{}#{first_operator:032x}", folder.display())
}

fn count<T: Hash + Eq>(items: impl Iterator<Item = T>) -> HashMap<T, usize> {
    let mut counts = HashMap::default();
    items.for_each(|item| *counts.entry(item).or_default() += 1);
    counts
}

fn operators_hash(snapshot: &Snapshot) -> u64 {
    FixedState::default().hash_one(&snapshot.contents.operators)
}
