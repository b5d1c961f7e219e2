//! The target for one `[[flink]]` entry.

use std::cell::{OnceCell, RefCell};
use std::path::Path;
use std::rc::Rc;

use foldhash::HashSet;

use super::check;
use super::glob::GlobTarget;
use super::judge::OutputRules;
use super::messages::{self, Advice};
use super::name::TemporaryName;
use super::reason::OutputReason;
use super::survey::{self, Output, Outputs, RememberedOutput};
use super::tree::{OutputError, OutputTree};
use crate::catalog::{self, Catalog, FactKind};
use crate::config::Config;
use crate::config::flink::{EntryOrigin, Pipeline};
use crate::files::{self, FileSurvey, FileVerdict, UndoFiles};
use crate::flink::jobs::{FoldersThatHadSnapshots, SharedState};
use crate::report::{Action, Amount, Check, Outcome, Pass, PassKind};
use crate::run::{Control, Explanation, Halt, Run, Survey, Target, TargetInfo, Undo};
use crate::storage::{EntryKind, Links, Provider, Root, if_present};
use crate::time::Timestamp;

/// What is known of an output's jobs, by target.
const JOBS: FactKind = FactKind("flink.jobs");

pub(crate) fn targets<'a>(
    config: &'a Config,
    state: &Rc<SharedState<'a>>,
) -> Vec<Box<dyn Target + 'a>> {
    let shared = Rc::new(Shared { state: Rc::clone(state), ..Shared::default() });
    let target = |pipeline: &'a Pipeline| match &pipeline.origin {
        EntryOrigin::Glob(messages) => Box::new(GlobTarget { entry: pipeline, messages }) as _,
        _ => Box::new(OutputTarget { config, pipeline, shared: Rc::clone(&shared) }) as _,
    };
    config.flink.iter().map(target).collect()
}

struct OutputTarget<'a> {
    config: &'a Config,
    pipeline: &'a Pipeline,
    shared: Rc<Shared<'a>>,
}

/// What the targets of one run have in common.
#[derive(Default)]
struct Shared<'a> {
    /// The names of those that are selected.
    selected: RefCell<HashSet<String>>,
    /// The names of the glob entries whose settings `check` has tried.
    checked_globs: RefCell<HashSet<String>>,
    /// The survey of all their outputs, which the first one to need it makes.
    outputs: OnceCell<Rc<Outputs<'a>>>,
    state: Rc<SharedState<'a>>,
}

impl Shared<'_> {
    fn is_selected(&self, pipeline: &Pipeline) -> bool {
        self.selected.borrow().contains(&pipeline.target_name())
    }
}

impl<'a> OutputTarget<'a> {
    /// Surveys the selected outputs, unless an earlier target has.
    fn outputs(
        &self,
        run: &mut Run<'_>,
        is_selected: impl Fn(&Pipeline) -> bool,
    ) -> Result<Rc<Outputs<'a>>, catalog::Error> {
        if let Some(outputs) = self.shared.outputs.get() {
            return Ok(Rc::clone(outputs));
        }
        let involved = survey::selected_and_overlapping(&self.config.flink, is_selected);
        let recall_all = |catalog: &mut Catalog| {
            involved.iter().map(|output| recall(catalog, output.pipeline)).collect()
        };
        let remembered = run.with_retry(recall_all)?;
        let outputs =
            Outputs::survey(involved, remembered, &self.shared.state, run.now(), run.control);
        Ok(Rc::clone(self.shared.outputs.get_or_init(|| Rc::new(outputs))))
    }

    /// Why nothing here can be judged, if an entry that must agree may be missing.
    fn waits_for_glob(&self) -> Option<String> {
        let glob = self.pipeline.waits_for_glob.as_ref()?;
        Some(format!(
            "nothing here is swept until the entry {glob} can be expanded, because one of its \
             matches may cover the same files"
        ))
    }

    /// This target's index among the surveyed outputs, and its listing.
    fn take_tree(&self, all: &Outputs<'a>) -> (usize, Result<OutputTree, OutputError>) {
        let own =
            all.outputs.iter().position(|output| std::ptr::eq(output.pipeline, self.pipeline));
        let own = own.expect("a selected output is surveyed");
        (own, all.outputs[own].tree.take().expect("a target is surveyed once"))
    }

    fn file_survey(
        run: &mut Run<'_>,
        all: Rc<Outputs<'a>>,
        own: usize,
        tree: OutputTree,
    ) -> Result<FileSurvey<OutputRules<'a>>, catalog::Error> {
        let leased = match tree.files.is_empty() {
            true => Default::default(),
            false => run.with_retry(|catalog| {
                catalog.leased_names(|name| TemporaryName::of(name).is_some())
            })?,
        };
        let rules = OutputRules::new(all, own, run.options.force, leased, tree.with_checksum);
        Ok(FileSurvey { root: tree.root, files: tree.files, quarantined: tree.quarantined, rules })
    }

    /// The verdict on something at `path` that is not a temporary file or a folder, if it is there.
    fn explain_other_file(&self, path: &Path) -> Option<Option<Action>> {
        let output = &self.pipeline.output;
        let is_on_s3 = output.provider() == Some(Provider::S3);
        let name = path.parent().zip(path.file_name());
        let is_temporary = name.is_some_and(|(folder, name)| {
            TemporaryName::in_folder(folder, name, is_on_s3).is_some()
        });
        match if_present(Root::open(output, Links::Ignore).ok()?.stat(path)).ok()? {
            Some(stat)
                if stat.kind == EntryKind::Other
                    || stat.kind == EntryKind::File && !is_temporary =>
            {
                let (why, amount) = (OutputReason::NotTemporary, Amount::file(stat.len));
                Some(Some(Action::new(Outcome::Held, &why, output, path.display(), amount)))
            }
            // On S3 it may be the key of an open upload.
            None if !is_temporary && !is_on_s3 && path != "" => Some(None),
            _ => None,
        }
    }
}

impl Target for OutputTarget<'_> {
    fn info(&self) -> TargetInfo {
        let (name, place) = (self.pipeline.target_name(), self.pipeline.output.to_string());
        TargetInfo { name, kind: PassKind::Flink, place, has_guard: true }
    }

    fn select(&self) {
        self.shared.selected.borrow_mut().insert(self.pipeline.target_name());
    }

    fn survey(
        &self,
        run: &mut Run<'_>,
        pass: &mut Pass,
    ) -> Result<Option<Box<dyn Survey + '_>>, Halt> {
        if let Some(why) = self.waits_for_glob() {
            pass.fail(why);
            return Ok(None);
        }
        let all = self.outputs(run, |pipeline| self.shared.is_selected(pipeline))?;
        run.check_stop()?;
        let (own, tree) = self.take_tree(&all);
        let Ok(tree) = tree.inspect_err(|error| pass.fail(error)) else { return Ok(None) };

        let output = &all.outputs[own];
        messages::errors(&all, output, &tree).iter().for_each(|error| pass.fail(error));
        messages::measure(pass, &all, output, &tree);
        messages::note_stranded(pass, output, &tree, run.now());
        messages::note_unseen(pass, output, &tree);
        messages::uncovered_quarantines(&all, &tree)
            .iter()
            .for_each(|one| pass.warn(one.warning()));
        output
            .evidence
            .iter()
            .for_each(|evidence| messages::report_lost_records(pass, evidence, &tree));
        if !run.options.force {
            output.empty_state_refusals.iter().for_each(|refusal| pass.guard(refusal));
        }
        let (mut files, mut advice) =
            (Self::file_survey(run, Rc::clone(&all), own, tree)?, Advice::default());
        files.record_kept(pass, |_, _, verdict| {
            if let FileVerdict::Keep(why) = verdict {
                advice.observe(why);
            }
        });
        advice.give(pass, output);
        pass.activity = output.evidence.as_ref().map(|evidence| evidence.facts.activity());
        Ok(Some(Box::new(OutputSurvey(files))))
    }

    fn explain(&self, run: &mut Run<'_>, subject: &str) -> Result<Explanation, catalog::Error> {
        let below = |pipeline: &Pipeline| files::subject_below(&pipeline.output, subject);
        let Some(path) = &below(self.pipeline) else { return Ok(Explanation::default()) };
        if let Some(ignored) = self.explain_other_file(path) {
            return Ok(Explanation { verdicts: Vec::new(), ignored });
        }
        let all = self.outputs(run, |pipeline| {
            self.shared.is_selected(pipeline) && below(pipeline).is_some()
        })?;
        let failed = |why: String| files::failure(&self.pipeline.output, why);
        if let Some(why) = self.waits_for_glob() {
            return Ok(vec![failed(why)].into());
        }
        let (own, tree) = match self.take_tree(&all) {
            (own, Ok(tree)) => (own, tree),
            (_, Err(error)) => return Ok(vec![failed(error.to_string())].into()),
        };
        let mut verdicts: Vec<_> =
            messages::errors(&all, &all.outputs[own], &tree).into_iter().map(failed).collect();
        verdicts.extend(Self::file_survey(run, all, own, tree)?.explain(
            run,
            PassKind::Flink,
            path,
        ));
        Ok(verdicts.into())
    }

    /// Reads all that a sweep would. It does without the catalog, which has a check of its own.
    fn check(&self) -> Vec<Check> {
        let all = self.shared.outputs.get_or_init(|| {
            let outputs = survey::selected_and_overlapping(&self.config.flink, |pipeline| {
                self.shared.is_selected(pipeline)
            });
            let nothing = outputs.iter().map(|_| RememberedOutput::default()).collect();
            Rc::new(Outputs::survey(
                outputs,
                nothing,
                &self.shared.state,
                Timestamp::now(),
                Control::default(),
            ))
        });
        let subject = format!("Flink output {}", self.pipeline.output);
        let mut checks = match self.take_tree(all) {
            (own, Ok(tree)) => check::output(&subject, all, &all.outputs[own], &tree),
            (_, Err(error)) => vec![Check::failed(subject, error)],
        };
        // The matches of a glob have the same settings, so only the first checks them.
        let is_first = match &self.pipeline.origin {
            EntryOrigin::Match(glob) => self.shared.checked_globs.borrow_mut().insert(glob.clone()),
            _ => true,
        };
        if is_first {
            checks.extend(check::settings(self.pipeline));
        }
        checks
    }

    fn undo(&self) -> Vec<Box<dyn Undo + '_>> {
        vec![Box::new(UndoFiles::of_target(self.pipeline.output.clone(), PassKind::Flink))]
    }
}

struct OutputSurvey<'a>(FileSurvey<OutputRules<'a>>);

impl Survey for OutputSurvey<'_> {
    fn report(&self, run: &mut Run<'_>, pass: &mut Pass) -> Result<(), Halt> {
        self.0.report(run, pass)
    }

    fn apply(&self, run: &mut Run<'_>, pass: &mut Pass) -> Result<(), Halt> {
        // That a job was counted as ended must be on record before any file goes on that ground.
        let (rules, is_forced) = (&self.0.rules, run.options.force);
        run.with_retry(|catalog| remember(catalog, rules.outputs(), rules.output(), is_forced))?;
        self.0.apply(run, pass)
    }
}

fn memory_key(pipeline: &Pipeline) -> String {
    format!("{} {}", pipeline.target_name(), pipeline.output)
}

fn recall(catalog: &mut Catalog, pipeline: &Pipeline) -> Result<RememberedOutput, catalog::Error> {
    let had_snapshots = FoldersThatHadSnapshots::recall(catalog, &pipeline.state)?;
    Ok(RememberedOutput { had_snapshots, memory: catalog.recall(JOBS, &memory_key(pipeline))? })
}

fn remember(
    catalog: &mut Catalog,
    all: &Outputs<'_>,
    output: &Output<'_>,
    is_forced: bool,
) -> Result<(), catalog::Error> {
    let Some(evidence) =
        output.evidence.as_ref().filter(|_| output.empty_state_refusals.is_empty() || is_forced)
    else {
        return Ok(());
    };
    FoldersThatHadSnapshots::remember(catalog, &all.observed.states, &output.pipeline.state)?;
    catalog.remember(JOBS, &memory_key(output.pipeline), &evidence.memory)
}
