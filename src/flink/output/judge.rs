//! Applies the rules to one target's files, together with those of the targets that overlap with it.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use foldhash::HashMap;

use super::evidence::OutputEvidence;
use super::name::TemporaryName;
use super::reason::OutputReason;
use super::rules::FileFacts;
use super::survey::{Output, Outputs};
use crate::files::{Claim, FileRules, FileVerdict};
use crate::storage::{Batch, ListedFile};
use crate::time::Timestamp;

pub(super) struct OutputRules<'a> {
    all: Rc<Outputs<'a>>,
    /// The indexes in `all` of this target's output, and of those that overlap with it.
    own: usize,
    overlapping: Vec<usize>,
    is_forced: bool,
    /// The names of the files that leases hold.
    leased: HashSet<OsString>,
    /// The time of each temporary file that has a checksum file, which shares its verdict.
    with_checksum: HashMap<u128, Timestamp>,
}

impl<'a> OutputRules<'a> {
    pub fn new(
        all: Rc<Outputs<'a>>,
        own: usize,
        is_forced: bool,
        leased: HashSet<OsString>,
        with_checksum: HashMap<u128, Timestamp>,
    ) -> Self {
        let overlaps =
            |&other: &usize| other != own && all.outputs[other].overlaps(&all.outputs[own]);
        let overlapping = (0..all.outputs.len()).filter(overlaps).collect();
        Self { all, own, overlapping, is_forced, leased, with_checksum }
    }

    pub fn outputs(&self) -> &Outputs<'a> {
        &self.all
    }

    pub fn output(&self) -> &Output<'a> {
        &self.all.outputs[self.own]
    }

    fn facts<'f>(&'f self, file: &'f ListedFile) -> Option<FileFacts<'f>> {
        let name = TemporaryName::of_file_or_checksum(file.name())?;
        let modified = self.with_checksum.get(&name.id).copied().unwrap_or(file.modified);
        Some(FileFacts {
            folder: file.folder(),
            name,
            modified,
            named_by: self.all.named.get(&name.id),
        })
    }

    /// The other outputs that cover a folder of this one, each with the folder's path in its own tree.
    fn covering<'s>(&'s self, folder: &'s Path) -> impl Iterator<Item = (&'s Output<'a>, PathBuf)> {
        self.overlapping.iter().filter_map(move |&other| {
            let (other, whole_path) =
                (&self.all.outputs[other], self.output().canonical.join(folder));
            Some((other, whole_path.strip_prefix(&other.canonical).ok()?.into()))
        })
    }

    /// Another output's reason to keep a file of this one, if it counts. An output further out need
    /// not know the jobs of this one, so that it sees none here is no objection.
    fn objection(&self, other: &Output<'_>, why: OutputReason) -> Option<OutputReason> {
        let is_further_out = !other.canonical.starts_with(&self.output().canonical);
        let is_ignorant =
            matches!(why, OutputReason::NoJob { .. } | OutputReason::AfterLastSnapshot(_));
        let name = other.pipeline.target_name().into();
        (!(is_further_out && is_ignorant)).then(|| OutputReason::OtherTarget(name, why.into()))
    }
}

/// The evidence on an output, or why it proves nothing.
fn evidence_of<'e>(
    output: &'e Output<'_>,
    is_forced: bool,
) -> Result<&'e OutputEvidence, OutputReason> {
    let evidence = output.evidence.as_ref().ok_or(OutputReason::StateUnread)?;
    if output.unreadable_sink.is_some() {
        return Err(OutputReason::StateUnread);
    }
    if output.empty_state_refusals.is_empty() || is_forced {
        Ok(evidence)
    } else {
        Err(OutputReason::StateEmpty)
    }
}

fn verdict_of(
    output: &Output<'_>,
    file: FileFacts<'_>,
    is_forced: bool,
) -> FileVerdict<OutputReason> {
    evidence_of(output, is_forced)
        .map_or_else(FileVerdict::Keep, |evidence| evidence.facts.verdict(file, is_forced))
}

fn claim_of(
    output: &Output<'_>,
    file: FileFacts<'_>,
    is_forced: bool,
) -> Option<Claim<OutputReason>> {
    match evidence_of(output, is_forced) {
        Ok(evidence) => evidence.facts.claim_on_unnamed(file),
        Err(why) => Some(Claim::Unproved(why)),
    }
}

impl FileRules for OutputRules<'_> {
    type Reason = OutputReason;

    fn verdict(&self, file: &ListedFile) -> FileVerdict<OutputReason> {
        let Some(facts) = self.facts(file) else {
            return FileVerdict::Keep(OutputReason::NotTemporary);
        };
        let own = verdict_of(self.output(), facts, self.is_forced);
        if matches!(own, FileVerdict::Keep(_)) {
            return own;
        } else if !self.leased.is_empty() && self.leased.contains(file.name()) {
            return FileVerdict::Keep(OutputReason::Leased);
        }
        let objection = self.covering(facts.folder).find_map(|(other, folder)| {
            match verdict_of(other, FileFacts { folder: &folder, ..facts }, false) {
                FileVerdict::Keep(why) => self.objection(other, why),
                FileVerdict::Sweep(_) => None,
            }
        });
        objection.map_or(own, FileVerdict::Keep)
    }

    fn claim(&self, _: Batch, file: &ListedFile) -> Option<Claim<OutputReason>> {
        let facts = self.facts(file)?;
        // Putting a file back needs no proof, so a snapshot's word is enough though others are unread.
        if let Some(snapshot) = facts.named_by {
            return Some(Claim::Needed(OutputReason::Named(snapshot.clone())));
        }
        let lost = self.output().evidence.as_ref().and_then(|evidence| evidence.lost_records(file));
        let others = self.covering(facts.folder).filter_map(|(other, folder)| {
            Some(match claim_of(other, FileFacts { folder: &folder, ..facts }, false)? {
                Claim::Needed(why) => Claim::Needed(self.objection(other, why)?),
                Claim::Unproved(why) => Claim::Unproved(self.objection(other, why)?),
            })
        });
        let claims = claim_of(self.output(), facts, self.is_forced).into_iter().chain(others);
        let strongest = claims.min_by_key(|claim| matches!(claim, Claim::Unproved(_)));
        lost.map(Claim::Unproved).or(strongest)
    }
}
