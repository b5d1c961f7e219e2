//! What `explain` needs for any kind of file.

use std::fmt::Display;
use std::path::PathBuf;

use super::operation::StatedReason;
use crate::report::{Action, Amount, Outcome};
use crate::storage::{self, Address};

/// The path of the subject of `explain` below `root`, if it lies there.
pub(crate) fn subject_below(root: &Address, subject: &str) -> Option<PathBuf> {
    Some(canonical_subject(subject)?.strip_prefix(root.canonical()).ok()?.into())
}

/// The line that says why the files below `root` could not be judged.
pub(crate) fn failure(root: &Address, error: impl Display) -> Action {
    let reason = StatedReason { code: "storage_error", why: error.to_string() };
    Action::new(Outcome::Failed, &reason, root, ".", Amount::default())
}

/// The subject of `explain`, spelt as [`Address::canonical`] spells folders. A link to a file stands
/// for the link itself.
fn canonical_subject(subject: &str) -> Option<PathBuf> {
    let address: Address = subject.parse().ok()?;
    let Address::Local(path) = &address else { return Some(address.canonical()) };
    match path.is_dir() {
        true => Some(storage::resolve(path)),
        // Setting the name again drops a slash at the end.
        false => Some(storage::resolve_folder(&path.with_file_name(path.file_name()?))),
    }
}
