//! The verdict on each file of a checkpoint root.

use std::cell::RefCell;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use super::evidence::Evidence;
use super::expiry::expires_at;
use super::layout::{Area, FlinkName, Place};
use super::reason::CheckpointReason;
use super::status::Doubt;
use crate::files::{Claim, FileRules, FileVerdict};
use crate::flink::jobs::Liveness;
use crate::storage::{Batch, ListedFile, Stop};

pub(super) struct CheckpointRules<'a> {
    pub evidence: Evidence<'a>,
    /// The place of the folder that was last asked about. A folder's files come together.
    last_place: RefCell<Option<(Arc<Path>, Option<Place>)>>,
}

impl<'a> CheckpointRules<'a> {
    pub fn new(evidence: Evidence<'a>) -> Self {
        Self { evidence, last_place: RefCell::default() }
    }

    pub fn place(&self, file: &ListedFile) -> Option<Place> {
        let mut last = self.last_place.borrow_mut();
        last.take_if(|(folder, _)| !Arc::ptr_eq(folder, file.folder()));
        last.get_or_insert_with(|| {
            (Arc::clone(file.folder()), self.evidence.layout.place(file.folder()))
        })
        .1
    }

    /// The reason, if a retained snapshot names the state file with this uuid.
    fn need_for(&self, id: u128, place: Option<Place>) -> Option<CheckpointReason> {
        let snapshots = &self.evidence.snapshots;
        let mut needing = snapshots.needing(id).peekable();
        needing.peek()?;
        let by_own_job = place
            .is_none_or(|place| needing.any(|known| self.evidence.is_own(known, place.job_folder)));
        Some(CheckpointReason::Needed { id, snapshots: Rc::clone(snapshots), by_own_job })
    }

    /// The reason, if the file is part of a retained snapshot.
    fn need(&self, file: &ListedFile, name: FlinkName, place: Place) -> Option<CheckpointReason> {
        match name {
            FlinkName::State(id) => self.need_for(id, Some(place)),
            FlinkName::Metadata if !self.is_expired(file, name) => {
                let folder = &self.evidence.folders[place.job_folder];
                let until = self.evidence.keep_ended.and_then(|keep| expires_at(folder, keep));
                Some(CheckpointReason::Retained {
                    until: until.filter(|&time| time > self.evidence.now),
                })
            }
            FlinkName::Metadata | FlinkName::UnfinishedMetadata => None,
        }
    }

    /// Whether the file is part of a checkpoint that `keep_ended` gives up.
    fn is_expired(&self, file: &ListedFile, name: FlinkName) -> bool {
        let snapshots = &self.evidence.snapshots;
        match name {
            FlinkName::State(id) => snapshots.naming(id).any(|known| known.is_expired.get()),
            FlinkName::Metadata => {
                snapshots.in_folder(file.folder()).is_some_and(|known| known.is_expired.get())
            }
            FlinkName::UnfinishedMetadata => false,
        }
    }

    /// The proof that a file is garbage, given that it is old and that no retained snapshot names it.
    fn proof(&self, file: &ListedFile, name: FlinkName, place: Place) -> Option<CheckpointReason> {
        let (evidence, folder) = (&self.evidence, &self.evidence.folders[place.job_folder]);
        if folder.has_ended() {
            return Some(match self.is_expired(file, name) {
                true => CheckpointReason::Expired(Rc::clone(folder)),
                false => CheckpointReason::JobEnded(Rc::clone(folder)),
            });
        }
        let progress = folder.progress?;
        match place.area {
            Area::Checkpoint(id)
                if id < progress.checkpoint
                    && evidence.snapshots.in_folder(file.folder()).is_none() =>
            {
                Some(CheckpointReason::IncompleteCheckpoint { later: progress.checkpoint })
            }
            Area::Shared
                if progress.is_plain_incremental
                    && file.modified <= progress.completed.minus(evidence.min_age) =>
            {
                Some(CheckpointReason::UnusedUpload { checkpoint: progress.checkpoint })
            }
            _ => None,
        }
    }
}

impl FileRules for CheckpointRules<'_> {
    type Reason = CheckpointReason;

    fn verdict(&self, file: &ListedFile) -> FileVerdict<CheckpointReason> {
        let evidence = &self.evidence;
        let Some((name, place)) = FlinkName::of(file.name()).zip(self.place(file)) else {
            return FileVerdict::Keep(CheckpointReason::NotStateFile);
        };
        FileVerdict::Keep(
            if let Some(why) = self.need(file, name, place).or_else(|| evidence.obstacle.clone()) {
                why
            } else if !file.modified.is_plausible() {
                CheckpointReason::UnknownAge
            } else if file.modified > evidence.now.minus(evidence.min_age) {
                CheckpointReason::Young { min_age: evidence.min_age }
            } else if let Some(why) = self.proof(file, name, place) {
                return FileVerdict::Sweep(why);
            } else {
                let folder = Rc::clone(&evidence.folders[place.job_folder]);
                let has_stalled = folder.last_write <= Some(evidence.now.minus(evidence.min_age))
                    || matches!(folder.doubt, Some(Doubt::EarlierJob(_)));
                CheckpointReason::JobMayBeAlive { folder, has_stalled }
            },
        )
    }

    fn claim(&self, batch: Batch, file: &ListedFile) -> Option<Claim<CheckpointReason>> {
        let (evidence, place) = (&self.evidence, self.place(file));
        // Putting a file back needs no proof, so a snapshot's word is enough though others are unread.
        let need = match FlinkName::of(file.name()) {
            Some(FlinkName::State(id)) => {
                let is_needed =
                    evidence.snapshots.needing(id).any(|known| !known.snapshot.is_quarantined());
                self.need_for(id, place).filter(|_| is_needed)
            }
            Some(FlinkName::Metadata | FlinkName::UnfinishedMetadata) => None,
            None => return Some(Claim::Unproved(CheckpointReason::NotStateFile)),
        };
        // A job that is active after all must first show by a checkpoint that it does without the file.
        let could_be_in_use = || {
            let place = place.filter(|place| !matches!(place.area, Area::Checkpoint(_)))?;
            let folder = &evidence.folders[place.job_folder];
            let is_active = matches!(folder.liveness, Liveness::Running | Liveness::Revived(_));
            (is_active && folder.last_checkpoint_at <= Some(batch.at)).then(|| {
                CheckpointReason::JobMayBeAlive { folder: Rc::clone(folder), has_stalled: false }
            })
        };
        need.map(Claim::Needed)
            .or_else(|| evidence.obstacle.clone().or_else(could_be_in_use).map(Claim::Unproved))
    }

    fn markers_removed(&self, stayed: &[&ListedFile], stop: Stop<'_>) {
        let snapshots = &self.evidence.snapshots;
        stayed
            .iter()
            .filter_map(|file| snapshots.in_folder(file.folder()))
            .for_each(|known| known.is_expired.set(false));
        self.evidence.watch_for_restores(stop);
    }
}
