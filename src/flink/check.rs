//! The lines of `check` that outputs and checkpoint roots have in common.

use std::path::PathBuf;

use super::jobs::entry_matches_folder;
use super::snapshots;
use crate::report::Check;
use crate::storage::Address;

pub(super) fn state_folder(folder: &Address) -> Check {
    let subject = format!("Flink state {folder}");
    match snapshots::has_snapshot(folder) {
        Ok(true) => Check::passed(subject, "readable"),
        Ok(false) => Check::warned(
            subject,
            "it holds no checkpoint or savepoint; is it the right folder, and not the output?",
        ),
        Err(error) => Check::failed(subject, error),
    }
}

/// A warning for each value of `retired` that matches nothing in the state folders.
pub(super) fn retired(retired: &[String], state: &[Address]) -> Vec<Check> {
    if retired.is_empty() {
        return Vec::new();
    }
    // A folder that cannot be listed fails another check.
    let listed: Result<Vec<_>, _> = state.iter().map(snapshots::job_and_snapshot_folders).collect();
    let Ok(folders) = listed.map(|lists| lists.concat()) else { return Vec::new() };
    let matches_job =
        |entry: &str| folders.iter().any(|folder: &PathBuf| entry_matches_folder(entry, folder));
    let warning = |entry| {
        let problem = "it matches no job in the state folders; unless the job's folder is gone, \
                       give its whole id, or the end of the path that `plan` prints";
        Check::warned(format!("retired {entry:?}"), problem)
    };
    retired.iter().filter(|entry| !matches_job(entry)).map(warning).collect()
}
