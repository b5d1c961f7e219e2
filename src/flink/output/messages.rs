//! What a pass over an output says besides its verdicts: figures, errors, refusals and advice.

use std::path::Path;

use bytesize::ByteSize;

use super::evidence::OutputEvidence;
use super::name::TemporaryName;
use super::reason::OutputReason;
use super::survey::{Output, Outputs};
use super::tree::OutputTree;
use crate::flink::uncovered::UncoveredQuarantine;
use crate::report::{Pass, PassKind, shell_word};
use crate::time::{Timestamp, brief};

/// The most jobs that one printed `retired` line names.
const MAX_RETIRED: usize = 100;

/// Everything that could not be listed, read or asked for one output, in words.
pub(super) fn errors(all: &Outputs<'_>, output: &Output<'_>, tree: &OutputTree) -> Vec<String> {
    let mut errors: Vec<_> = tree.errors.iter().map(ToString::to_string).collect();
    if output.state_was_read {
        errors.extend_from_slice(&output.state_errors);
        errors.extend(all.observed.clusters.errors(&output.pipeline.rest).map(ToString::to_string));
    }
    errors
}

pub(super) fn measure(pass: &mut Pass, all: &Outputs<'_>, output: &Output<'_>, tree: &OutputTree) {
    pass.measure("files_listed", tree.files_seen);
    all.observed
        .states
        .measure(pass, if output.state_was_read { &output.pipeline.state } else { &[] });
}

/// The quarantines above and below a tree that belong to no output. `all` has every output that
/// overlaps with it.
pub(super) fn uncovered_quarantines(
    all: &Outputs<'_>,
    tree: &OutputTree,
) -> Vec<UncoveredQuarantine> {
    let is_covered = |folder: &Path| all.outputs.iter().any(|output| output.canonical == folder);
    UncoveredQuarantine::around(&tree.root, &tree.with_quarantine, PassKind::Flink, is_covered)
}

/// Says what could not be seen or understood on an object store.
pub(super) fn note_unseen(pass: &mut Pass, output: &Output<'_>, tree: &OutputTree) {
    tree.root.blind_spot().into_iter().for_each(|what| pass.note(what));
    if let Some(snapshot) = &output.unreadable_sink {
        pass.refuse(format!(
            "the snapshot {} refers to files here in a way that this version cannot read, so \
             nothing is swept; upgrade lakesweep or, if nothing will be restored from that \
             snapshot, move it out of the state folder",
            snapshot.display()
        ));
    }
}

/// Names what Flink has left behind that holds records, and that is therefore never swept.
pub(super) fn note_stranded(
    pass: &mut Pass,
    output: &Output<'_>,
    tree: &OutputTree,
    now: Timestamp,
) {
    let min_age = output.pipeline.min_age;
    let (is_old, min_age) = (|time: Timestamp| time <= now.minus(min_age), brief(min_age));
    let files: Vec<_> = tree.uncompacted.iter().filter(|file| is_old(file.modified)).collect();
    if let Some(first) = files.first() {
        pass.note(format!(
            "{} .uncompacted files ({}) have waited over {min_age} for their compaction, such as \
             {first}; they hold committed records that readers do not see, and are left alone",
            files.len(),
            ByteSize(files.iter().map(|file| file.len).sum())
        ));
    }
    let folders: Vec<_> =
        tree.staging_folders.iter().filter(|(_, modified)| is_old(*modified)).collect();
    if let Some((first, _)) = folders.first() {
        pass.note(format!(
            "{} .staging folders are over {min_age} old, such as {}; a batch job that failed leaves \
             one, and they are left alone",
            folders.len(),
            first.display()
        ));
    }
}

/// Reports the quarantined files that a live job has gone past, and how to publish one.
pub(super) fn report_lost_records(pass: &mut Pass, evidence: &OutputEvidence, tree: &OutputTree) {
    let files = tree
        .quarantined
        .batches
        .iter()
        .flat_map(|(batch, listing)| listing.files.iter().map(|file| (*batch, file)));
    for (batch, file) in files {
        let Some(why) = evidence.lost_records(file) else { continue };
        let Some(finished) = TemporaryName::finished_name(file.name()) else { continue };
        let quoted = |path: &Path| shell_word(&tree.root.full_path(path).to_string_lossy());
        let (from, to) = (quoted(&batch.path(&file.path())), quoted(&file.folder().join(finished)));
        let condition = match why {
            OutputReason::JobRanAgain(_) => {
                "if the job was restored, delete the file, and if it went on without a restore, "
            }
            _ => "",
        };
        pass.count_wanted_again();
        pass.fail(format!(
            "{file} is in quarantine, but {why}, so its records may be missing from the output; it \
             will not be purged, and `undo` does not commit it; {condition}publish it by renaming \
             {from} to {to}"
        ));
    }
}

/// The reasons for keeping files that call for advice.
#[derive(Default)]
pub(super) struct Advice {
    lacks_job: bool,
    has_stalled_job: bool,
}

impl Advice {
    pub fn observe(&mut self, why: &OutputReason) {
        self.lacks_job |= matches!(why, OutputReason::NoJob { .. });
        self.has_stalled_job |=
            matches!(why, OutputReason::CouldBeOwned { job, .. } if job.has_stalled);
    }

    pub fn give(&self, pass: &mut Pass, output: &Output<'_>) {
        let Some(evidence) = &output.evidence else { return };
        if self.lacks_job && output.pipeline.stopped {
            pass.guard(
                "no snapshot belongs to a job that writes here; correct `state` or, if no checkpoint or \
                 savepoint of this pipeline is left anywhere",
            );
        } else if self.lacks_job && evidence.facts.idle_job.is_none() {
            pass.note("files stay until a snapshot shows a job that writes to their folder; is `state` right?");
        }
        if self.has_stalled_job && evidence.stalled_jobs.len() > 1 {
            let jobs = &evidence.stalled_jobs[..evidence.stalled_jobs.len().min(MAX_RETIRED)];
            pass.note(format!(
                "{} jobs have stopped checkpointing and may be alive; if none of them will run \
                 again, set `retired = {jobs:?}`, or set `rest` to their clusters",
                evidence.stalled_jobs.len()
            ));
        }
    }
}
