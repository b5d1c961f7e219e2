//! The steps that take a file from its holder: `abort`, `release` and `recover`.

use std::path::Path;

use super::{HeldFile, Manager, check_holder, held_file, require_generation};
use crate::catalog::leases::{FileRecord, State};
use crate::lease::disk::TargetFiles;
use crate::lease::error::{ErrorKind, Result};
use crate::lease::expiry;
use crate::lease::path::{LeasePath, temporary_path};
use crate::lease::recovery::{FILES_PER_ROUND, Recoverer, batch_outside_run, path_in_quarantine};
use crate::lease::rules::{self, Fate, Salvage, monitor_takes_over_at};
use crate::lease::status::Recovery;
use crate::storage::if_present;

/// A sweep may take over a recovery that a caller is waiting for. The second attempt takes it back,
/// and a sweep does not try again.
const RECOVERY_ATTEMPTS: usize = 2;

impl Manager<'_> {
    /// Gives up a file, including its checkpoint, and moves it to the quarantine. It is safe to repeat.
    /// A writer that has lost its file can also call this, to clear away what it has written since.
    pub fn abort(&mut self, holder: &str, file: &Path) -> Result<Recovery> {
        let generation = require_generation(file)?;
        let discarded = self.catalog.write_leases(|leases| {
            if let Some(commit) = leases.find_commit(&generation)? {
                let message = format!("{} has been published", commit.target);
                return Err(ErrorKind::Conflict.because(message));
            }
            let Some(record) = leases.file_by_generation(&generation)? else { return Ok(None) };
            match record.state {
                State::Committing => Err(rules::already_committing(&record.target)),
                State::Discarding => Ok(Some(record)),
                _ => {
                    let HeldFile { stored, held } = held_file(leases, holder, file)?;
                    let due = monitor_takes_over_at(leases.times.now);
                    Ok(Some(leases.update_file(stored, rules::mark_discarded(&held, due))?))
                }
            }
        })?;
        match discarded {
            Some(record) => self.finish_recovery(&record),
            None => self.quarantine_unrecorded(file),
        }
    }

    /// Gives up a file, and leaves its last checkpoint for a successor.
    pub fn release(&mut self, holder: &str, file: &Path) -> Result<Recovery> {
        let taken = self.catalog.write_leases(|leases| -> Result<_> {
            let HeldFile { stored, held } = held_file(leases, holder, file)?;
            let due = monitor_takes_over_at(leases.times.now);
            Ok(leases.update_file(stored, rules::take_from_holder(&held, due))?)
        })?;
        self.finish_recovery(&taken)
    }

    /// Takes a target from its holder at once, however recently the lease was renewed.
    pub fn recover(&mut self, target: &Path, salvage: Salvage) -> Result<Recovery> {
        let target = match LeasePath::for_target(self.config, target) {
            Ok(path) => path.absolute,
            Err(error) if error.kind() == ErrorKind::Invalid => return Err(error),
            // Its root may have been removed from the config. The record can still be discarded.
            Err(_) => target.to_string_lossy().into(),
        };
        let taken = self.catalog.write_leases(|leases| {
            let Some(record) = leases.file(&target)? else {
                return Err(ErrorKind::NotFound.because(format!(
                    "{target} is not leased; `lakesweep lease list` shows the targets that are"
                )));
            };
            let due = monitor_takes_over_at(leases.times.now);
            let taken = match salvage {
                Salvage::Keep => rules::take_from_holder(&record, due),
                Salvage::Discard => rules::mark_discarded(&record, due),
            };
            Ok(leases.update_file(record, taken)?)
        })?;
        self.finish_recovery(&taken)
    }

    /// Recovers the files of every lease that is past the hard limit, and any files that are stuck.
    pub fn recover_expired(&mut self) -> Result<Vec<Recovery>> {
        let recoverer = Recoverer::immediate(self.catalog, self.config)?;
        let now = recoverer.batch.at;
        while expiry::expire_some(self.catalog, &self.config.leases, self.expiry_basis, now)?
            .is_some()
        {}
        let mut recovered = Vec::new();
        for targets in expiry::unrecovered_targets(self.catalog)?.chunks(FILES_PER_ROUND) {
            recoverer.recover(self.catalog, targets, &mut |file| recovered.push(file))?;
        }
        Ok(recovered)
    }

    /// Ends a holder's lease at once, however recently it was renewed. This recovers its files and
    /// releases its pins.
    pub fn recover_holder(&mut self, holder: &str) -> Result<Vec<Recovery>> {
        check_holder(holder)?;
        if self.catalog.read_leases(|leases| leases.lease(holder))?.is_none() {
            return Err(ErrorKind::NotFound.because(format!("{holder:?} has no lease")));
        }
        let recoverer = Recoverer::immediate(self.catalog, self.config)?;
        let holders = [holder.to_owned()];
        let mut recovered = Vec::new();
        loop {
            let ended =
                self.catalog.write_leases(|leases| expiry::end_leases(leases, &holders, None))?;
            let targets = ended.map(|ended| ended.targets).unwrap_or_default();
            if targets.is_empty() {
                return Ok(recovered);
            }
            recoverer.recover(self.catalog, &targets, &mut |file| recovered.push(file))?;
        }
    }

    /// Recovers one target. Returns `None` if another process finished the recovery or took it over.
    pub(super) fn recover_now(&mut self, target: &str) -> Result<Option<Recovery>> {
        let recoverer = Recoverer::immediate(self.catalog, self.config)?;
        let mut recovery = None;
        recoverer.recover(self.catalog, &[target.into()], &mut |file| recovery = Some(file))?;
        match recovery {
            Some(Recovery { problem: Some(problem), .. }) => {
                Err(ErrorKind::Failed.because(problem))
            }
            recovery => Ok(recovery),
        }
    }

    /// Recovers a file that has just been taken from its holder. If another process was quicker, the
    /// result is worked out from what that process left in the catalog.
    fn finish_recovery(&mut self, taken: &FileRecord) -> Result<Recovery> {
        let target = &taken.target;
        for _ in 0..RECOVERY_ATTEMPTS {
            if let Some(recovery) = self.recover_now(target)? {
                return Ok(recovery);
            }
        }
        let (commit, current) = self.catalog.read_leases(|leases| -> Result<_> {
            Ok((leases.find_commit(&taken.generation)?, leases.file(target)?))
        })?;
        let recoverable = current.filter(|record| record.state == State::Recoverable);
        let (fate, file, length) = match (commit, taken.length, recoverable) {
            (Some(commit), ..) => (Fate::Published, Some(target.into()), commit.length),
            (None, None, _) if taken.state == State::Discarding => (Fate::Discarded, None, 0),
            (None, None, _) => (Fate::Abandoned, None, 0),
            (None, Some(length), Some(copy)) => {
                (Fate::Recoverable, Some(temporary_path(target, &copy.generation)), length)
            }
            (None, Some(_), None) => {
                return Err(ErrorKind::Held.because(format!(
                    "another process has taken {target} meanwhile; see `lakesweep lease list`"
                )));
            }
        };
        Ok(Recovery { fate, target: target.into(), file, length, problem: None })
    }

    /// Quarantines a temporary file that has no record.
    fn quarantine_unrecorded(&mut self, file: &Path) -> Result<Recovery> {
        let path = LeasePath::new(self.config, file)?;
        let batch = batch_outside_run(self.catalog, self.config)?;
        let moved = TargetFiles::open(&path).and_then(|files| files.quarantine(&path.name, batch));
        let size = if_present(moved).map_err(|cause| path.io_error("quarantine", cause))?.flatten();
        Ok(Recovery {
            fate: if size.is_some() { Fate::Discarded } else { Fate::Gone },
            file: size.map(|_| path_in_quarantine(&path, &path.name, batch)),
            target: path.absolute.into(),
            length: size.unwrap_or(0),
            problem: None,
        })
    }
}
