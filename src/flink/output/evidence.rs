//! Gathers what the snapshots, the clusters, the catalog and the tree itself show about one output.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use uuid::Uuid;

use super::memory::{EndedPeriod, MissedFile, OutputMemory};
use super::name::{PartNumber, TemporaryName};
use super::placement::{Locator, Placement};
use super::reason::{LiveJob, OutputReason};
use super::rules::{ProvedWriter, TreeFacts};
use super::tree::OutputTree;
use super::unnamed::UnnamedFiles;
use crate::config::flink::Pipeline;
use crate::flink::jobs::{
    Clusters, EndCertainty, EndReason, Job, Liveness, LivenessFacts, has_random_id,
};
use crate::flink::snapshots::Index;
use crate::storage::{Batch, ListedFile};
use crate::time::Timestamp;

const NEVER: Timestamp = Timestamp::from_millis(i64::MAX);
const ALWAYS: Timestamp = Timestamp::from_millis(i64::MIN);

/// For each listed uuid that a snapshot holds, the folder of one such snapshot.
pub(super) type SnapshotByUuid = HashMap<u128, Arc<Path>>;

/// What a run has read, for all of its outputs.
pub(super) struct OutputInputs<'a> {
    pub now: Timestamp,
    pub index: &'a Index,
    pub named: &'a SnapshotByUuid,
    pub clusters: &'a Clusters,
}

/// All that is known about one output.
pub(super) struct OutputEvidence {
    pub facts: TreeFacts,
    /// What the catalog should remember after this run.
    pub memory: OutputMemory,
    /// The jobs that may be alive, have stopped checkpointing, and run on no known cluster.
    pub stalled_jobs: Vec<Arc<str>>,
    revivals: Vec<Revival>,
}

/// A job that ran again after sweeps had counted it as ended.
struct Revival {
    job: Arc<str>,
    bases: BTreeSet<PathBuf>,
    period: EndedPeriod,
}

impl OutputEvidence {
    /// `tree_number` is the tree's number in the index.
    pub fn gather(
        sources: &OutputInputs<'_>,
        pipeline: &Pipeline,
        (tree_number, tree): (usize, &OutputTree),
        jobs: &[Job],
        mut remembered: OutputMemory,
    ) -> Self {
        let (now, min_age) = (sources.now, pipeline.min_age);
        let unnamed = UnnamedFiles::of(tree, |id| sources.named.contains_key(&id), now, min_age);
        let locator = Locator::new(&tree.root, tree_number, sources.index, jobs);
        let placed = place_jobs(&locator, jobs, &mut remembered, now);
        let is_at_work = placed.iter().any(|(job, _)| job.last_snapshot_at() > now.minus(min_age));
        remembered.retired.set_stopped(pipeline.stopped, is_at_work, now);
        let clusters =
            remembered.clusters.update(sources.clusters, &pipeline.rest, jobs, now, min_age);

        let with_signs: Vec<_> = placed
            .iter()
            .map(|(job, placement)| (*job, unnamed.signs_of(job, placement)))
            .collect();
        let liveness_facts =
            LivenessFacts { now, min_age, retired: &remembered.retired, clusters: &clusters };
        let liveness = liveness_facts.judge(&with_signs);
        let certainties: Vec<_> =
            placed.iter().map(|(job, _)| liveness_facts.end_certainty(job)).collect();

        let untracked =
            clusters.untracked().map(|(id, job)| (id, job.writing_since.unwrap_or(ALWAYS)));
        let is_unknown = |bucket: &u128| !sources.named.contains_key(bucket);
        let facts = TreeFacts {
            now,
            min_age,
            is_stopped: pipeline.stopped,
            writers: HashMap::default(),
            slowest: HashMap::default(),
            latest_snapshot_at: ALWAYS,
            idle_job: None,
            untracked_job: untracked
                .min_by_key(|&(_, since)| since)
                .map(|(id, since)| (id.into(), since)),
            unseen_checkpoints: clusters
                .unseen(&remembered.retired)
                .cloned()
                .map(Arc::new)
                .collect(),
            busy_since: HashMap::default(),
            open: unnamed.open_uuids(),
            unknown_busy_buckets: unnamed.busy_buckets.iter().copied().filter(is_unknown).collect(),
        };
        let mut evidence = Self {
            facts,
            memory: OutputMemory { clusters, ..remembered },
            stalled_jobs: Vec::new(),
            revivals: Vec::new(),
        };
        let keys: HashSet<_> = placed.iter().map(|(job, _)| &job.key).collect();
        evidence.memory.jobs.retain(|key, _| keys.contains(key));
        for (((job, placement), liveness), certainty) in
            placed.into_iter().zip(liveness).zip(certainties)
        {
            evidence.add_job(job, placement, liveness, certainty);
        }
        evidence.find_missed_files(tree, sources.named);
        // If every cluster has listed its jobs, there is no unknown writer to watch for.
        if !evidence.memory.clusters.is_complete {
            evidence.facts.busy_since = unnamed.busy_since(&evidence.facts);
        }
        evidence
    }

    fn add_job(
        &mut self,
        job: &Job,
        mut placement: Placement,
        liveness: Liveness,
        certainty: EndCertainty,
    ) {
        let (facts, last_snapshot_at) = (&mut self.facts, job.last_snapshot_at());
        let memory = self.memory.jobs.entry(job.key.clone()).or_default();
        memory.observe(last_snapshot_at, self.memory.clusters.is_running(job));
        if matches!(liveness, Liveness::Ended(_)) {
            memory.count_as_ended(facts.now, last_snapshot_at, certainty);
        }
        if placement.proved.is_empty() && placement.has_idle_sink {
            placement.proved = memory.bases.iter().map(PathBuf::from).collect();
        } else {
            memory.bases =
                placement.proved.iter().filter_map(|base| Some(base.to_str()?.into())).collect();
        }
        // Only the path of its latest snapshot can retire a job that has run again.
        let name = match self.memory.retired.is_outdated_by(job, None) {
            true => job.latest().path.to_string_lossy().into(),
            false => Arc::clone(&job.name),
        };
        let bases = &placement.possible | &placement.proved;
        let revival =
            |&period| Revival { job: Arc::clone(&job.name), bases: bases.clone(), period };
        self.revivals.extend(memory.revivals.iter().map(revival));
        facts.latest_snapshot_at = facts.latest_snapshot_at.max(last_snapshot_at);

        let covers_files_until = match &liveness {
            Liveness::Ended(EndReason::StoppedWithSavepoint) => last_snapshot_at,
            Liveness::Ended(EndReason::Restored { successor_snapshot_at, .. }) => {
                *successor_snapshot_at
            }
            // Whoever finished that file also wrote the later ones.
            Liveness::Ended(EndReason::Retired) if placement.has_finished_file => {
                last_snapshot_at.minus(facts.min_age)
            }
            _ => NEVER,
        };
        let writer =
            ProvedWriter { job: Arc::clone(&job.name), last_snapshot_at, covers_files_until };
        for base in placement.proved {
            let best = facts.writers.entry(base).or_insert_with(|| writer.clone());
            if (best.covers_files_until, best.last_snapshot_at)
                < (covers_files_until, last_snapshot_at)
            {
                *best = writer.clone();
            }
        }
        if matches!(liveness, Liveness::Ended(_)) {
            return;
        }

        let has_stalled = !facts.is_young(last_snapshot_at);
        if has_stalled && liveness == Liveness::Unknown {
            self.stalled_jobs.push(Arc::clone(&name));
        }
        let live = Arc::new(LiveJob { name, last_snapshot_at, liveness, has_stalled });
        if placement.has_idle_sink {
            facts.idle_job.get_or_insert_with(|| Arc::clone(&job.name));
            placement.possible.insert(PathBuf::new());
        }
        for base in placement.possible {
            let slowest = facts.slowest.entry(base).or_insert_with(|| Arc::clone(&live));
            if last_snapshot_at < slowest.last_snapshot_at {
                *slowest = Arc::clone(&live);
            }
        }
    }

    /// Why a quarantined file may be the only copy of its records, if it may. Flink's committer
    /// passes over a missing file in silence.
    pub fn lost_records(&self, file: &ListedFile) -> Option<OutputReason> {
        Some(match self.memory.missed_files.get(&uuid_of(file)?)? {
            MissedFile::Skipped => OutputReason::SkippedByJob,
            MissedFile::JobRanAgain(job) => OutputReason::JobRanAgain(job.as_str().into()),
        })
    }

    /// Notes the quarantined files that a live job went on without, and forgets those that have left.
    fn find_missed_files(&mut self, tree: &OutputTree, named: &SnapshotByUuid) {
        let checkpointed = checkpointed_parts(tree, named);
        // A bucket's files are numbered in order, and a checkpoint covers all of them up to its last.
        let is_skipped = |part: PartNumber| {
            checkpointed.get(&part.bucket).is_some_and(|&next| part.number + 1 < next)
        };
        let mut missed = match tree.errors.is_empty() {
            true => Default::default(),
            false => self.memory.missed_files.clone(),
        };
        for (batch, listing) in &tree.quarantined.batches {
            for (id, file) in listing.files.iter().filter_map(|file| Some((uuid_of(file)?, file))) {
                let skipped = PartNumber::of(file.name())
                    .is_some_and(is_skipped)
                    .then_some(MissedFile::Skipped);
                let remembered = || self.memory.missed_files.get(&id).cloned();
                let evidence =
                    skipped.or_else(remembered).or_else(|| self.revived_owner(*batch, file));
                missed.extend(evidence.map(|evidence| (id, evidence)));
            }
        }
        self.memory.missed_files = missed;
    }

    fn revived_owner(&self, batch: Batch, file: &ListedFile) -> Option<MissedFile> {
        let could_own = |Revival { bases, period, .. }: &&Revival| {
            (period.first_sweep..=period.last_sweep).contains(&batch.at)
                && file.modified > period.last_snapshot_at.minus(self.facts.min_age)
                && file.folder().ancestors().any(|above| bases.contains(above))
        };
        self.revivals
            .iter()
            .find(could_own)
            .map(|revival| MissedFile::JobRanAgain(revival.job.to_string()))
    }
}

/// The jobs that may write to the tree. An idle job may, unless an earlier sweep saw it write elsewhere.
fn place_jobs<'j>(
    locator: &Locator<'_>,
    jobs: &'j [Job],
    memory: &mut OutputMemory,
    now: Timestamp,
) -> Vec<(&'j Job, Placement)> {
    let (known, mut placed) = (std::mem::take(&mut memory.writing_elsewhere), Vec::new());
    for job in jobs {
        let placement = locator.place(job);
        let writes_elsewhere = match &placement {
            Some(placement) => placement.possible.is_empty() && known.contains(&job.key),
            None if known.contains(&job.key) => true,
            // Another deployment in a shared folder could write anywhere. And a snapshot from after
            // the listing may name only files that are too new to be listed.
            None => {
                has_random_id(&job.folder)
                    && job.last_snapshot_at() <= now
                    && !job.latest().contents.folders.is_empty()
                    && memory.jobs.get(&job.key).is_none_or(|known| known.bases.is_empty())
            }
        };
        match writes_elsewhere {
            true => _ = memory.writing_elsewhere.insert(job.key.clone()),
            false => placed.extend(placement.map(|placement| (job, placement))),
        }
    }
    placed
}

/// The uuid of a temporary file. Its checksum file holds no records, and has none here.
fn uuid_of(file: &ListedFile) -> Option<Uuid> {
    TemporaryName::of(file.name()).map(|name| Uuid::from_u128(name.id))
}

/// For each bucket with a file in quarantine, the number after that of its last file that is finished
/// or that a snapshot names.
fn checkpointed_parts(tree: &OutputTree, named: &SnapshotByUuid) -> HashMap<u128, u64> {
    let mut parts = tree.finished_parts.clone();
    let is_named = |file: &&ListedFile| {
        TemporaryName::of(file.name()).is_some_and(|name| named.contains_key(&name.id))
    };
    let files = if parts.is_empty() { &[][..] } else { &tree.files };
    for part in files.iter().filter(is_named).filter_map(|file| PartNumber::of(file.name())) {
        parts.entry(part.bucket).and_modify(|next| *next = (*next).max(part.number + 1));
    }
    parts
}
