//! Removes garbage from a store whose quarantine only marks files, and leaves them in place.
//!
//! The rules see such a file like any other. It is purged once its mark is old enough, if they
//! still condemn it and it has not changed. If they keep it in any run between, its mark is dropped.

use std::ffi::OsStr;
use std::hash::{Hash, Hasher};
use std::path::Path;

use foldhash::{HashMap, HashSet};

use super::explain::failure;
use super::operation::{BatchOperation, Mode, StatedReason, outcome_of, record};
use super::quarantine::{Quarantined, expiry_of};
use super::rules::{Claim, FileRules, FileVerdict, QuarantineVerdict};
use crate::report::{Action, Amount, CHANGED_SINCE_MARKED, Outcome, Pass, PassKind, Reason};
use crate::run::{Halt, Run};
use crate::storage::{Batch, ListedFile, Operation, Root};

/// A file that is compared by its path alone. It is a quarter of the size of that path's parts.
#[derive(Clone, Copy)]
struct ByPath<'a>(&'a ListedFile);

impl ByPath<'_> {
    fn parts(&self) -> (&Path, &OsStr) {
        (self.0.folder(), self.0.name())
    }
}

impl PartialEq for ByPath<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.parts() == other.parts()
    }
}

impl Eq for ByPath<'_> {}

impl Hash for ByPath<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.parts().hash(state);
    }
}

/// The marks that one kind of target has made below a root.
pub(super) struct MarkedFiles<'r> {
    root: &'r Root,
    listed: Quarantined,
}

/// The garbage of a run, by its marks. Each list keeps the order of the garbage.
struct SortedGarbage<'f> {
    unmarked: Vec<&'f ListedFile>,
    /// For each batch, oldest first, its files that are garbage still.
    marked: Vec<(Batch, Vec<&'f ListedFile>)>,
}

impl<'r> MarkedFiles<'r> {
    pub fn list(root: &'r Root, run: &Run<'_>, origin: PassKind) -> Self {
        Self {
            root,
            listed: Quarantined::list_with_marks(root, run.control.stop, |batch| {
                batch.origin == origin
            }),
        }
    }

    /// A mark counts only if its file has not been written since.
    fn sort<'f>(&self, garbage: impl Iterator<Item = &'f ListedFile>) -> SortedGarbage<'f> {
        let mut marks = HashMap::default();
        for (number, (_, listing)) in self.listed.batches.iter().enumerate() {
            marks.reserve(listing.files.len());
            for mark in &listing.files {
                // A later mark replaces an earlier one as the key too.
                marks.remove(&ByPath(mark));
                marks.insert(ByPath(mark), number);
            }
        }
        let marked = self.listed.batches.iter().map(|&(batch, _)| (batch, Vec::new())).collect();
        let mut sorted = SortedGarbage { unmarked: Vec::new(), marked };
        for file in garbage {
            match marks
                .get_key_value(&ByPath(file))
                .filter(|(ByPath(mark), _)| file.len == mark.len && file.modified <= mark.modified)
            {
                Some((_, &number)) => sorted.marked[number].1.push(file),
                None => sorted.unmarked.push(file),
            }
        }
        sorted
    }

    /// Adds the verdicts on the garbage that has a mark to `actions`, and returns the rest.
    pub fn explain<'f>(
        &self,
        run: &Run<'_>,
        garbage: impl Iterator<Item = &'f ListedFile>,
        actions: &mut Vec<Action>,
    ) -> Vec<&'f ListedFile> {
        let (place, sorted) = (&self.root.address, self.sort(garbage));
        actions.extend(self.listed.errors.iter().map(|error| failure(place, error)));
        for (batch, files) in sorted.marked {
            let verdict = QuarantineVerdict::<StatedReason>::new(expiry_of(run, batch), None);
            let outcome = verdict.operation().map_or(Outcome::Held, outcome_of);
            actions.extend(
                files.iter().map(|file| {
                    Action::new(outcome, &verdict, place, file, Amount::file(file.len))
                }),
            );
        }
        sorted.unmarked
    }

    /// Makes the quarantine pass for the target of `main`. Returns the garbage that has no mark yet.
    pub fn drop_or_purge<'f>(
        &self,
        mode: Mode,
        run: &mut Run<'_>,
        main: &mut Pass,
        rules: &impl FileRules,
        garbage: Vec<&'f ListedFile>,
    ) -> Result<Vec<&'f ListedFile>, Halt> {
        let root = self.root;
        run.check_stop()?;
        if !self.listed.errors.is_empty() {
            self.listed.errors.iter().for_each(|error| main.fail(error));
            return Ok(Vec::new());
        }
        let SortedGarbage { unmarked, marked } = self.sort(garbage.into_iter());
        if marked.is_empty() {
            return Ok(unmarked);
        }
        // A run that could not read everything shows nothing about a file, and starts no wait anew.
        let has_seen_all = main.errors.is_empty() && main.refusals.is_empty();
        run.further_pass(main, PassKind::Quarantine, &root.address, |run, pass| {
            for ((batch, files), (_, listing)) in marked.iter().zip(&self.listed.batches) {
                let (batch, expiry) = (*batch, expiry_of(run, *batch));
                let mut dropped = Vec::new();
                for mark in without(&listing.files, files) {
                    let why = match rules.verdict(mark) {
                        FileVerdict::Keep(why) => {
                            StatedReason { code: why.code(), why: why.to_string() }
                        }
                        // Another target may be the one that sweeps it, and that has until it is due.
                        FileVerdict::Sweep(_) if !expiry.is_due => continue,
                        FileVerdict::Sweep(_) => StatedReason {
                            code: CHANGED_SINCE_MARKED,
                            why: "it has changed or gone since".into(),
                        },
                    };
                    match has_seen_all {
                        true => {
                            dropped.push((mark, QuarantineVerdict::Claimed(Claim::Needed(why))))
                        }
                        false => record(
                            pass,
                            Outcome::Held,
                            &QuarantineVerdict::Claimed(Claim::Unproved(why)),
                            mark,
                        ),
                    }
                }
                BatchOperation::new(root, batch, Operation::Restore).run(
                    mode,
                    run,
                    pass,
                    dropped.into_iter(),
                )?;

                let verdict = QuarantineVerdict::<StatedReason>::new(expiry, None);
                if expiry.is_due {
                    let due = files.iter().map(|&file| (file, &verdict));
                    BatchOperation::new(root, batch, Operation::Purge).run(mode, run, pass, due)?;
                } else {
                    files.iter().for_each(|file| record(pass, Outcome::Held, &verdict, file));
                }
            }
            Ok(())
        })?;
        Ok(unmarked)
    }
}

/// The marks that are for none of these files. Each of the files has one.
fn without<'m>(marks: &'m [ListedFile], files: &[&ListedFile]) -> Vec<&'m ListedFile> {
    if marks.len() == files.len() {
        return Vec::new();
    }
    let places: HashSet<_> = files.iter().map(|file| ByPath(file)).collect();
    marks.iter().filter(|mark| !places.contains(&ByPath(mark))).collect()
}
