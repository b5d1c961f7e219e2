//! The steps of a lease. The command line, the HTTP API and the client all come through here.
//!
//! No transaction is open while a file is touched, so a slow disk delays nobody else's renewal.

use std::io;
use std::path::Path;

use super::disk::{self, Folder};
use super::place::{generation_of, new_generation, temporary_path};
use super::rules::{self, Claim, Done, Intent, Mark, Timers, Trust};
use super::{Error, ErrorKind, Existing, FileStatus, Place, Recovery, Result, Salvage, State};
use crate::catalog::Catalog;
use crate::catalog::leases::{Generation, Ledger, Record};
use crate::config::Config;
use crate::retention::{DatasetId, Version};

const MAX_HOLDER: usize = 200;
const MAX_DATASET: usize = 2048;

/// Takes single steps on the catalog, by the catalog's clock. It keeps no state, and renews nothing
/// by itself.
///
/// A `holder` is any name that no other writer uses. A `file` is the temporary path that
/// [`open`](Self::open) or [`resume`](Self::resume) returned.
pub struct Manager<'a> {
    pub(super) catalog: &'a mut Catalog,
    pub(super) config: &'a Config,
    pub(super) trust: Trust,
}

impl<'a> Manager<'a> {
    /// A manager that trusts the stored times, unless the connection is a leader's.
    pub fn new(catalog: &'a mut Catalog, config: &'a Config) -> Self {
        let trust = if catalog.leads() { Trust::Watched } else { Trust::Stored };
        Self { catalog, config, trust }
    }

    /// A manager as the service runs it. It displaces a holder only for silence that a
    /// [`Monitor`](super::Monitor) has watched, and makes files that its callers can write to.
    pub fn serving(catalog: &'a mut Catalog, config: &'a Config) -> Self {
        Self { catalog, config, trust: Trust::Watched }
    }

    /// Leases a target, and makes an empty temporary file beside it.
    pub fn open(&mut self, holder: &str, target: &Path, existing: Existing) -> Result<FileStatus> {
        check_holder(holder)?;
        let place = Place::of_target(self.config, target)?;
        let failed = |cause| place.failed("open", cause);
        let folder = Folder::create(&place).map_err(failed)?;
        let root_inode = disk::root_inode(&place).map_err(failed)?;
        let file = self.acquire(&place, holder, Intent::Open, || {
            check_target(&folder, &place, existing)?;
            Ok(rules::opened(&place.path, holder, new_generation(), existing, root_inode))
        })?;
        // The record comes first, so a crash leaves no file that nothing knows of.
        let made = folder.create_file(&place.temporary(&file.generation), 0o666).and_then(|made| {
            if self.trust == Trust::Watched { folder.share(&made) } else { Ok(()) }
        });
        let file = FileStatus::from(file);
        if let Err(cause) = made {
            let _ = self.abort(holder, &file.file);
            return Err(failed(cause));
        }
        Ok(file)
    }

    /// Takes over the bytes that the target's last writer checkpointed or closed.
    pub fn resume(&mut self, holder: &str, target: &Path) -> Result<FileStatus> {
        check_holder(holder)?;
        let place = Place::of_target(self.config, target)?;
        let file = self.acquire(&place, holder, Intent::Resume, || {
            Err(ErrorKind::NotFound.because(format!(
                "nothing waits to be resumed for {}: it was published, or has no checkpoint; look \
                 for it, or open it",
                place.path
            )))
        })?;
        let found = Folder::open(&place).and_then(|f| f.stat(&place.temporary(&file.generation)));
        let file = FileStatus::from(file);
        if found.is_ok_and(|found| found.as_ref().and_then(disk::file_length) == file.length) {
            return Ok(file);
        }
        self.release(holder, &file.file)?;
        Err(ErrorKind::Conflict.because(format!(
            "{} was changed or removed while it waited; try again",
            file.file.display()
        )))
    }

    /// Makes the target `holder`'s, after recovering it from a holder that is late. `unleased` gives
    /// the record for a target that has none.
    fn acquire(
        &mut self,
        place: &Place,
        holder: &str,
        intent: Intent,
        unleased: impl Fn() -> Result<Record>,
    ) -> Result<Record> {
        let (config, trust) = (self.config, self.trust);
        // A second turn follows a recovery. A third means that other writers keep coming first.
        for _ in 0..3 {
            let new = unleased();
            let file = self.catalog.write_leases(|ledger| {
                let before = ledger.file(&place.path)?;
                let after = match &before {
                    None => new?,
                    Some(file) => {
                        let lease = file.holder.as_ref().map(|holder| ledger.lease(holder));
                        let renewed_at = lease.transpose()?.flatten().map(|(at, _)| at);
                        let timers = Timers::new(ledger.times, trust, &config.leases);
                        match rules::claim(file, renewed_at, (holder, intent), timers)? {
                            Claim::Adopt => rules::adopted(file, holder),
                            Claim::Recover(taken) => *taken,
                        }
                    }
                };
                ledger.save(&[(before, Some(after.clone()))])?;
                check_room(ledger, holder, config).map(|()| after)
            })?;
            if file.holder.is_some() {
                return Ok(file);
            }
            self.recover_now(&place.path)?;
        }
        Err(ErrorKind::Held.because(format!("others are taking {}; try again", place.path)))
    }

    /// Renews the lease on all of a holder's files and pins.
    pub fn renew(&mut self, holder: &str) -> Result<()> {
        self.renew_all(&[holder]).remove(0)
    }

    /// [`Self::renew`] for each holder, in one transaction.
    pub(crate) fn renew_all(&mut self, holders: &[&str]) -> Vec<Result<()>> {
        let names = holders.iter().copied().filter(|holder| check_holder(holder).is_ok());
        let renewed = self.catalog.write_leases(|ledger| ledger.renew(names));
        let answer = |holder: &&str| match &renewed {
            Ok(renewed) if renewed.contains(*holder) => Ok(()),
            Ok(_) => check_holder(holder).and(Err(ErrorKind::Lost.because(format!(
                "{holder:?} has no lease: it expired, was taken, or covers nothing any more"
            )))),
            Err(error) => Err(error.clone().into()),
        };
        holders.iter().map(answer).collect()
    }

    /// Syncs the file, and records its length, or the first `length` bytes, for a successor.
    pub fn checkpoint(
        &mut self,
        holder: &str,
        file: &Path,
        length: Option<u64>,
    ) -> Result<FileStatus> {
        self.mark(holder, file, Mark::Checkpoint, length).map(Into::into)
    }

    /// Syncs the file, and records that it is complete. It must have `length` bytes, if that is given.
    pub fn close(&mut self, holder: &str, file: &Path, length: Option<u64>) -> Result<FileStatus> {
        self.mark(holder, file, Mark::Close, length).map(Into::into)
    }

    fn mark(
        &mut self,
        holder: &str,
        path: &Path,
        mark: Mark,
        length: Option<u64>,
    ) -> Result<Record> {
        let seen = self.catalog.read_leases(|ledger| own(ledger, holder, path))?.1;
        if seen.state == State::Committing && matches!(mark, Mark::Commit(_)) {
            return Ok(seen);
        }
        let place = Place::of(self.config, seen.target.as_ref())?;
        let synced =
            Folder::open(&place).and_then(|f| f.sync_file(&place.temporary(&seen.generation)));
        let synced = synced.map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound => gone(path),
            _ => place.failed("sync the file for", cause),
        });
        self.catalog.write_leases(|ledger| {
            // A recovery may have taken the file meanwhile, which is the better explanation.
            let (before, file) = own(ledger, holder, path)?;
            store(ledger, before, rules::marked(&file, mark, length, synced?)?)
        })
    }

    /// Closes the file if need be, and renames it to its target. It is safe to repeat.
    pub fn commit(
        &mut self,
        holder: &str,
        file: &Path,
        length: Option<u64>,
        existing: Existing,
    ) -> Result<FileStatus> {
        let generation = generation(file)?;
        let published =
            self.mark(holder, file, Mark::Commit(existing), length).and_then(|record| {
                self.publish(&record).map(|()| (record.target, record.length.unwrap_or(0)))
            });
        // An earlier try, or a recovery, may have published it.
        let (target, length) = published.or_else(|error| {
            self.catalog.read_leases(|ledger| ledger.commit_of(&generation))?.ok_or(error)
        })?;
        Ok(FileStatus {
            file: temporary_path(&target, &generation),
            target: target.into(),
            state: State::Finished,
            holder: None,
            length: Some(length),
            renewed_at: None,
            problem: None,
        })
    }

    fn publish(&mut self, file: &Record) -> Result<()> {
        let place = Place::of(self.config, file.target.as_ref())?;
        let failed = |cause| place.failed("publish", cause);
        let folder = Folder::open(&place).map_err(failed)?;
        let done = folder
            .publish(file)
            .and_then(|done| disk::confirm(&place, file, done))
            .map_err(failed)?;
        folder.sync().map_err(failed)?;
        self.catalog.write_leases(|ledger| {
            let current = ledger.file(&file.target)?;
            // A published file is finished even if a recovery has taken its record since.
            let is_ours = |now: &Record| match done {
                Done::Published => now.generation == file.generation,
                _ => now == file,
            };
            if let Some(before) = current.filter(is_ours) {
                let after = rules::after(&before, &done, ledger.times.now).0;
                ledger.save(&[(Some(before), after)])?;
            }
            if done == Done::Published { remember_commit(ledger, file) } else { Ok(()) }
        })?;
        let path = temporary_path(&file.target, &file.generation);
        match done {
            Done::Published => Ok(()),
            Done::Gone => Err(gone(&path)),
            _ => check_target(&folder, &place, file.overwrite.into()).and(Err(ErrorKind::Conflict
                .because(format!("{} changed during its commit; abort it", path.display())))),
        }
    }

    /// Gives up a file, checkpoints and all, and moves it to the quarantine. It is safe to repeat,
    /// and also clears away what a displaced writer has written since.
    pub fn abort(&mut self, holder: &str, file: &Path) -> Result<Recovery> {
        let generation = generation(file)?;
        let discarded = self.catalog.write_leases(|ledger| {
            if let Some((target, _)) = ledger.commit_of(&generation)? {
                return Err(ErrorKind::Conflict.because(format!("{target} has been published")));
            }
            match ledger.file_named(&generation)? {
                Some(found) if found.state == State::Committing => {
                    Err(rules::committing(&found.target))
                }
                Some(found) if found.state != State::Discarding => {
                    let (before, mine) = own(ledger, holder, file)?;
                    Ok(Some(store(
                        ledger,
                        before,
                        rules::discarded(&mine, rules::head_start(ledger.times.now)),
                    )?))
                }
                found => Ok(found),
            }
        })?;
        match discarded {
            Some(file) => self.recover_to_its_end(&file),
            None => self.quarantine_stray(file),
        }
    }

    /// Gives up a file, and leaves its last checkpoint for a successor.
    pub fn release(&mut self, holder: &str, file: &Path) -> Result<Recovery> {
        let taken = self.catalog.write_leases(|ledger| {
            let (before, mine) = own(ledger, holder, file)?;
            store(ledger, before, rules::taken(&mine, rules::head_start(ledger.times.now)))
        })?;
        self.recover_to_its_end(&taken)
    }

    /// Takes a target from its holder at once, however fresh the lease is.
    pub fn recover(&mut self, target: &Path, salvage: Salvage) -> Result<Recovery> {
        // A record outlives its root's place in the config, and must still be within reach.
        let target = match Place::of_target(self.config, target) {
            Ok(place) => place.path,
            Err(error) if error.kind() == ErrorKind::Invalid => return Err(error),
            Err(_) => target.to_string_lossy().into(),
        };
        let taken = self.catalog.write_leases(|ledger| {
            let Some(file) = ledger.file(&target)? else {
                return Err(ErrorKind::NotFound.because(format!(
                    "{target} is not leased; `lakesweep lease list` shows the targets that are"
                )));
            };
            let after = match salvage {
                Salvage::Keep => rules::taken(&file, rules::head_start(ledger.times.now)),
                Salvage::Discard => rules::discarded(&file, rules::head_start(ledger.times.now)),
            };
            store(ledger, file, after)
        })?;
        self.recover_to_its_end(&taken)
    }

    /// Keeps a version from the sweep while the holder's lease lasts. One that has been swept is refused.
    pub fn pin(&mut self, holder: &str, dataset: &DatasetId, version: Version) -> Result<()> {
        check_holder(holder).and(check_dataset(dataset))?;
        self.catalog.write_dataset(dataset, |db| {
            let mut ledger = Ledger::lock(db)?;
            ledger.pin(holder, dataset, version)?;
            check_room(&mut ledger, holder, self.config)
        })
    }

    /// Lets go of a version. It is safe to repeat.
    pub fn unpin(&mut self, holder: &str, dataset: &DatasetId, version: Version) -> Result<()> {
        check_holder(holder).and(check_dataset(dataset))?;
        Ok(self.catalog.write_leases(|ledger| ledger.unpin(holder, dataset, version))?)
    }

    /// Up to `limit` files whose targets sort after `after`, of one holder or of all.
    pub fn list(
        &mut self,
        holder: Option<&str>,
        after: &str,
        limit: u64,
    ) -> Result<Vec<FileStatus>> {
        holder.map_or(Ok(()), check_holder)?;
        let after = after.split('\0').next().unwrap_or_default();
        let page = self.catalog.read_leases(|ledger| ledger.page(holder, after, limit))?;
        Ok(page
            .into_iter()
            .map(|(file, renewed_at)| FileStatus { renewed_at, ..file.into() })
            .collect())
    }
}

/// A temporary file's record as it is stored, and as its holder may use it.
fn own(ledger: &mut Ledger<'_>, holder: &str, path: &Path) -> Result<(Record, Record)> {
    check_holder(holder)?;
    let generation = generation(path)?;
    let stored = ledger.file_named(&generation)?;
    let stored = stored.ok_or_else(|| rules::lost(&path.to_string_lossy()))?;
    rules::owned(&stored, holder, &generation).map(|mine| (stored, mine))
}

fn store(ledger: &mut Ledger<'_>, before: Record, after: Record) -> Result<Record> {
    ledger.save(&[(Some(before), Some(after.clone()))])?;
    Ok(after)
}

pub(super) fn remember_commit(
    ledger: &mut Ledger<'_>,
    file: &Record,
) -> crate::catalog::Result<()> {
    ledger.forget_commits(ledger.times.now.minus(rules::COMMITS_KEPT))?;
    ledger.record_commit(file)
}

fn generation(path: &Path) -> Result<Generation> {
    generation_of(path).ok_or_else(|| {
        ErrorKind::Invalid.because(format!(
            "{path:?} is not a temporary file; give the path that `open` or `resume` returned"
        ))
    })
}

fn gone(path: &Path) -> Error {
    let path = path.display();
    ErrorKind::Lost
        .because(format!("{path} has been deleted or renamed; abort it, and open it again"))
}

fn check_target(folder: &Folder<'_>, place: &Place, existing: Existing) -> Result<()> {
    let problem = match folder.stat(&place.name).map_err(|cause| place.failed("look at", cause))? {
        Some(found) if disk::file_length(&found).is_none() => "exists and is not a regular file",
        Some(_) if existing == Existing::Keep => {
            "exists; replace it with `--overwrite` (in the API, `overwrite`), or choose another name"
        }
        _ => return Ok(()),
    };
    Err(ErrorKind::Exists.because(format!("{} {problem}", place.path)))
}

fn check_room(ledger: &mut Ledger<'_>, holder: &str, config: &Config) -> Result<()> {
    let most = config.leases.max_per_holder;
    match ledger.lease(holder)? {
        Some((_, held)) if held > most => Err(ErrorKind::Limit.because(format!(
            "{holder:?} has {most} files and pins; finish some, or raise `leases.max_per_holder`"
        ))),
        _ => Ok(()),
    }
}

pub(super) fn check_holder(holder: &str) -> Result<()> {
    if (1..=MAX_HOLDER).contains(&holder.len()) && !holder.contains(char::is_control) {
        return Ok(());
    }
    Err(ErrorKind::Invalid
        .because(format!("a holder's name has 1 to {MAX_HOLDER} bytes, and no control character")))
}

pub(super) fn check_dataset(dataset: &DatasetId) -> Result<()> {
    if dataset.as_str().len() <= MAX_DATASET && !dataset.as_str().contains('\0') {
        return Ok(());
    }
    Err(ErrorKind::Invalid
        .because(format!("a dataset's id has at most {MAX_DATASET} bytes, and no NUL")))
}
