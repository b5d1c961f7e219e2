//! The target for a `[[flink]]` entry whose `output` is a glob. Each match is a target of its own,
//! so this one only reports what went wrong in finding them.

use crate::catalog;
use crate::config::flink::{GlobMessages, Pipeline};
use crate::report::{Check, Pass, PassKind};
use crate::run::{Explanation, Halt, Run, RunKey, Survey, Target, TargetInfo, Undo, UndoError};

#[derive(Clone, Copy)]
pub(super) struct GlobTarget<'a> {
    pub entry: &'a Pipeline,
    pub messages: &'a GlobMessages,
}

impl Target for GlobTarget<'_> {
    fn info(&self) -> TargetInfo {
        let (name, place) = (self.entry.target_name(), self.place());
        TargetInfo { name, kind: PassKind::Flink, place, has_guard: false }
    }

    fn survey(
        &self,
        _: &mut Run<'_>,
        pass: &mut Pass,
    ) -> Result<Option<Box<dyn Survey + '_>>, Halt> {
        self.messages.errors.iter().for_each(|error| pass.fail(error));
        self.messages.notes.iter().for_each(|note| pass.note(note));
        Ok(None)
    }

    fn explain(&self, _: &mut Run<'_>, _: &str) -> Result<Explanation, catalog::Error> {
        Ok(Explanation::default())
    }

    fn check(&self) -> Vec<Check> {
        let subject = format!("Flink output {}", self.entry.output);
        let failed = self.messages.errors.iter().map(|error| Check::failed(&subject, error));
        failed.chain(self.messages.notes.iter().map(|note| Check::warned(&subject, note))).collect()
    }

    fn undo(&self) -> Vec<Box<dyn Undo + '_>> {
        vec![Box::new(*self)]
    }
}

/// It has no quarantine, but `undo` must say so if some of the matches could not be searched.
impl Undo for GlobTarget<'_> {
    fn place(&self) -> String {
        self.entry.output.to_string()
    }

    fn runs(&self) -> Result<Vec<RunKey>, UndoError> {
        self.messages.errors.first().map_or(Ok(Vec::new()), |error| Err(error.as_str().into()))
    }

    fn restore(&self, _: RunKey, _: &mut Pass) {}
}
