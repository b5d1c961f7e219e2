//! What the temporary files that no snapshot names show about who is writing to a tree.

use std::path::{Path, PathBuf};
use std::time::Duration;

use foldhash::{HashMap, HashSet};

use super::name::{self, TemporaryName};
use super::placement::Placement;
use super::rules::{TreeFacts, start_of_activity};
use super::tree::OutputTree;
use crate::flink::jobs::{Job, JobEvidenceInOutput};
use crate::storage::ListedFile;
use crate::time::Timestamp;

/// Only this many files are looked at together, since a tree can have millions.
const FILES_AT_A_TIME: usize = 1 << 16;

#[derive(Default)]
pub(super) struct UnnamedFiles<'a> {
    /// When they were written, by folder. A folder may come several times.
    times: Vec<(&'a Path, Vec<Timestamp>)>,
    open: Vec<&'a ListedFile>,
    /// The buckets of those that are young or open.
    pub busy_buckets: HashSet<u128>,
}

impl<'a> UnnamedFiles<'a> {
    pub fn of(
        tree: &'a OutputTree,
        is_named: impl Fn(u128) -> bool,
        now: Timestamp,
        min_age: Duration,
    ) -> Self {
        let is_unnamed = |file: &&ListedFile| {
            TemporaryName::of(file.name()).is_some_and(|name| !is_named(name.id))
        };
        let mut unnamed = Self::default();
        for files in tree.files.chunks(FILES_AT_A_TIME) {
            let files: Vec<_> = files.iter().filter(is_unnamed).collect();
            for folder in files.chunk_by(|a, b| a.is_in_same_folder(b)) {
                let times =
                    folder.iter().map(|file| file.modified).filter(|time| time.is_plausible());
                unnamed.times.push((folder[0].folder(), thin_out(times.collect(), min_age)));
            }
            let (young, old): (Vec<_>, Vec<_>) =
                files.into_iter().partition(|file| file.modified > now.minus(min_age));
            let open = tree.root.open_for_writing(&old);
            let busy =
                young.iter().chain(&open).filter(|file| !name::is_compaction_result(file.name()));
            unnamed
                .busy_buckets
                .extend(busy.filter_map(|file| TemporaryName::of(file.name())?.bucket));
            unnamed.open.extend(open);
        }
        unnamed
    }

    pub fn open_uuids(&self) -> HashSet<u128> {
        self.open.iter().filter_map(|file| Some(TemporaryName::of(file.name())?.id)).collect()
    }

    pub fn signs_of(&self, job: &Job, placement: &Placement) -> JobEvidenceInOutput {
        let is_writing = job
            .snapshots
            .iter()
            .any(|snapshot| !snapshot.contents.mentioned.is_disjoint(&self.busy_buckets));
        JobEvidenceInOutput { has_finished_file: placement.has_finished_file, is_writing }
    }

    /// For each base folder, since when these files have been appearing without a pause of `min_age`.
    /// The writer of an open file is still there, however long it has paused since.
    pub fn busy_since(&self, facts: &TreeFacts) -> HashMap<PathBuf, Timestamp> {
        let mut bases = HashMap::<&Path, (Vec<Timestamp>, Timestamp)>::default();
        for (folder, times) in &self.times {
            bases.entry(facts.base_of(folder)).or_insert((Vec::new(), facts.now)).0.extend(times);
        }
        for file in self.open.iter().filter(|file| file.modified.is_plausible()) {
            let base = bases.entry(facts.base_of(file.folder()));
            base.and_modify(|(_, active_at)| *active_at = file.modified.min(*active_at));
        }
        let start = |(base, (times, active_at)): (&Path, _)| {
            Some((base.into(), start_of_activity(times, active_at, facts.min_age)?))
        };
        bases.into_iter().filter_map(start).collect()
    }
}

/// Keeps the first and the last time in each period of `min_age`. The same pauses are left.
fn thin_out(mut times: Vec<Timestamp>, min_age: Duration) -> Vec<Timestamp> {
    let period = |time: &Timestamp| i128::from(time.millis()) / min_age.as_millis().max(1) as i128;
    times.sort_unstable();
    let periods = times.chunk_by(|a, b| period(a) == period(b));
    let mut ends: Vec<_> = periods.flat_map(|times| [times[0], times[times.len() - 1]]).collect();
    ends.dedup();
    ends
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn thinning_out_times_keeps_the_start_of_the_activity(
            times in prop::collection::vec(0..200_i64, 0..60), from in 0..220_i64, min_age in 0..30_u64,
        ) {
            let times: Vec<_> = times.into_iter().map(Timestamp::from_millis).collect();
            let min_age = Duration::from_millis(min_age);
            let start = |times| start_of_activity(times, Timestamp::from_millis(from), min_age);
            prop_assert_eq!(start(thin_out(times.clone(), min_age)), start(times));
        }
    }
}
