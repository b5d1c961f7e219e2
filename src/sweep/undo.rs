//! Puts a run's files back, going by the quarantine alone.

use std::collections::HashSet;
use std::fmt::{self, Display};
use std::io::ErrorKind;

use super::files::{Root, Step, Work};
use super::quarantine::{prune, report_unlisted};
use crate::config::flink::Location;
use crate::flink::survey::resolve;
use crate::report::{Outcome, Pass, PassKind, Reason, RunId};
use crate::storage::quarantine::{self, Batch};
use crate::storage::walk::Listing;
use crate::storage::{self, Handle, Links};
use crate::time::Timestamp;

/// Puts back the files that `run` moved or, for `None`, those of the newest run that moved any.
/// It looks in the `configured` roots and in `remembered`, the places that the history names.
/// `started_at` is when `run` began, if the history knows.
///
/// Returns the run and a pass for each root, or `None` if no such files are in quarantine.
/// It is an error if none were found and a root could not be searched.
pub fn undo(
    configured: &[Location],
    remembered: &[String],
    run: Option<RunId>,
    started_at: Option<Timestamp>,
) -> Result<Option<(RunId, Vec<Pass>)>, String> {
    let (places, mut unsearched) = places(configured, remembered);
    let batches = places.iter().flat_map(|place| &place.batches);
    let mut runs: Vec<_> = batches.filter_map(|batch| Some((batch.at, batch.run?))).collect();
    runs.retain(|&(_, id)| run.is_none_or(|run| run == id));
    // Catalogs that share a root each have a run of this number.
    runs.sort_by_key(|&(at, id)| (Some(at) == started_at, at, id));
    runs.dedup();
    for &(at, id) in runs.iter().rev() {
        let mut passes: Vec<_> = places.iter().filter_map(|place| place.undo(at, id)).collect();
        if !passes.is_empty() {
            passes.append(&mut unsearched);
            return Ok(Some((id, passes)));
        }
    }
    unsearched.into_iter().flat_map(|pass| pass.errors).next().map_or(Ok(None), Err)
}

struct Place {
    location: Location,
    folder: Handle,
    batches: Vec<Batch>,
}

/// The roots, each once, and a failed pass for each that cannot be searched.
fn places(configured: &[Location], remembered: &[String]) -> (Vec<Place>, Vec<Pass>) {
    let remembered = remembered.iter().filter_map(|place| place.parse().ok());
    let (mut places, mut unsearched, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
    for location in configured.iter().cloned().chain(remembered) {
        // One path on two HDFS clusters is two roots.
        let address = matches!(location, Location::Hdfs(_)).then(|| location.to_string());
        if !seen.insert((resolve(&location), address)) {
            continue;
        }
        let opened = storage::open(&location, Links::Ignore);
        match opened.and_then(|folder| Ok((quarantine::batches(&folder)?, folder))) {
            Ok((batches, folder)) => places.push(Place { location, folder, batches }),
            Err(error)
                if error.kind() == ErrorKind::NotFound && !configured.contains(&location) => {}
            Err(error) => {
                let mut pass = Pass::new(PassKind::Quarantine, &location);
                pass.fail(storage::unlisted(&location, quarantine::FOLDER.as_ref(), &error));
                unsearched.push(pass);
            }
        }
    }
    (places, unsearched)
}

impl Place {
    /// Nothing if the run has no file here.
    fn undo(&self, at: Timestamp, run: RunId) -> Option<Pass> {
        let root = Root { location: &self.location, folder: &self.folder };
        let mut pass = Pass::new(PassKind::Quarantine, root.location);
        for &batch in self.batches.iter().filter(|batch| (batch.at, batch.run) == (at, Some(run))) {
            let listing: Listing = batch.list(root.folder, &|| false);
            report_unlisted(&mut pass, root, batch, &listing);
            let files: Vec<_> = listing.files.iter().map(|file| (file, Undone(run))).collect();
            Work { root, batch, step: Step::PutBack }.take(&mut pass, &files, &mut HashSet::new());
            prune(&mut pass, root, batch, &listing);
        }
        if pass.total(Outcome::Held).count > 0 {
            pass.refuse("some places are taken by other files; move those away and undo again");
        }
        (!pass.findings.is_empty() || !pass.errors.is_empty()).then_some(pass)
    }
}

struct Undone(RunId);

impl Reason for Undone {
    fn code(&self) -> &'static str {
        "undone"
    }
}

impl Display for Undone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "run {} had quarantined it", self.0)
    }
}
