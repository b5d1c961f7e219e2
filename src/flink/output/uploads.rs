//! Works out when each upload was last active, where its server does not tell. Pure.

use std::ffi::OsStr;
use std::path::Path;

use foldhash::HashMap;

use super::evidence::SnapshotByUuid;
use super::memory::FirstSeen;
use super::name::{self, TemporaryName};
use crate::storage::{ListedFile, UploadName};
use crate::time::Timestamp;

/// Gives each upload that has no time that of its first listing, and forgets those that are gone.
pub(super) fn date_by_first_sight(
    files: &mut [ListedFile],
    first_seen: &mut FirstSeen,
    now: Timestamp,
) {
    let earlier = std::mem::take(first_seen);
    for file in files
        .iter_mut()
        .filter(|file| !file.modified.is_plausible() && UploadName::of(file.name()).is_some())
    {
        let Some(name) = TemporaryName::of(file.name()) else { continue };
        let id = format!("{:032x}", name.id);
        file.modified = earlier.get(&id).copied().unwrap_or(now);
        first_seen.insert(id, file.modified);
    }
}

/// A live upload can go for long without a new part, and shows its life only by a tail at each
/// checkpoint. So an upload is as young as the latest of its tails.
///
/// A tail that a snapshot names does not count. That snapshot names its upload too, which is another
/// than an abandoned one with the same key.
pub(super) fn date_by_tails(files: &mut [ListedFile], named: &SnapshotByUuid) {
    let is_unnamed = |file: &&ListedFile| {
        TemporaryName::of(file.name()).is_some_and(|name| !named.contains_key(&name.id))
    };
    let mut owners = HashMap::<TailOwner<'_>, Vec<usize>>::default();
    for (index, file) in files.iter().enumerate() {
        let Some(upload) = UploadName::of(file.name()) else { continue };
        owners
            .entry(TailOwner::Key(file.folder(), upload.target.as_ref()))
            .or_default()
            .push(index);
        owners.entry(TailOwner::Id(upload.id.into_owned())).or_default().push(index);
    }
    if owners.is_empty() {
        return;
    }
    let mut tail_times = Vec::new();
    for tail in files.iter().filter(is_unnamed) {
        let uploads = TailOwner::of(tail).and_then(|owner| owners.get(&owner));
        tail_times.extend(uploads.into_iter().flatten().map(|&index| (index, tail.modified)));
    }
    for (index, modified) in tail_times {
        files[index].modified = files[index].modified.max(modified);
    }
}

/// What the path of a tail says about its upload.
#[derive(PartialEq, Eq, Hash)]
enum TailOwner<'a> {
    /// The folder and name of the finished file.
    Key(&'a Path, &'a OsStr),
    Id(String),
}

impl<'a> TailOwner<'a> {
    fn of(tail: &'a ListedFile) -> Option<Self> {
        match name::upload_of_native_tails(tail.folder()) {
            Some(id) => Some(Self::Id(id.to_str()?.into())),
            None => Some(Self::Key(tail.folder(), name::target_of_tail(tail.name())?)),
        }
    }
}
