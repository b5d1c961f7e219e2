//! The target for one `[[checkpoints]]` entry.

use std::collections::HashSet;
use std::path::Path;
use std::rc::Rc;

use super::evidence::{Evidence, JudgedJobs, RootMemory, Sources};
use super::layout::could_hold_state;
use super::reason::CheckpointReason;
use super::rules::CheckpointRules;
use super::usage::Usage;
use crate::catalog::{self, Catalog, FactKind};
use crate::config::Config;
use crate::config::checkpoints::CheckpointRoot;
use crate::files::{self, FileSurvey, Quarantined, UndoFiles};
use crate::flink::check;
use crate::flink::jobs::{
    ClustersAndStateFolders, FoldersThatHadSnapshots, Retirements, SharedState, StateFolders,
    check_cluster,
};
use crate::flink::snapshots::StateError;
use crate::flink::uncovered::UncoveredQuarantine;
use crate::report::{Action, Amount, Check, Outcome, Pass, PassKind};
use crate::run::{Control, Explanation, Halt, Run, Survey, Target, TargetInfo, Undo};
use crate::storage::{Address, EntryKind, Links, Root, StorageError};
use crate::time::Timestamp;

/// What is known of a root's jobs, by its address.
const JOBS: FactKind = FactKind("checkpoints.jobs");
/// The most jobs that the report of a sweep lists, since the history keeps it. A plan lists all.
const MAX_JOBS_OF_A_SWEEP: usize = 100;

pub(crate) fn targets<'a>(
    config: &'a Config,
    shared: &Rc<SharedState<'a>>,
) -> Vec<Box<dyn Target + 'a>> {
    let target =
        |settings| Box::new(CheckpointTarget { config, settings, shared: Rc::clone(shared) }) as _;
    config.checkpoints.iter().map(target).collect()
}

struct CheckpointTarget<'a> {
    config: &'a Config,
    settings: &'a CheckpointRoot,
    shared: Rc<SharedState<'a>>,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot open the checkpoint folder {0}: {1}{advice}", advice = .1.advice_on("root"))]
struct RootError(Address, #[source] StorageError);

/// What the catalog remembers for one root.
#[derive(Default)]
struct Remembered {
    memory: RootMemory,
    had_snapshots: FoldersThatHadSnapshots,
}

/// A root's files with the rules that judge them.
struct CheckpointSurvey<'a> {
    settings: &'a CheckpointRoot,
    observed: Rc<ClustersAndStateFolders>,
    files: FileSurvey<CheckpointRules<'a>>,
    files_seen: u64,
    uncovered: Vec<UncoveredQuarantine>,
    /// Everything that could not be listed, read or asked, in words.
    errors: Vec<String>,
    /// What the guards refuse, in words that lead up to the command that lifts them.
    refusals: Vec<String>,
}

impl<'a> CheckpointTarget<'a> {
    /// The state folders of every target. A job can name files in another target's root.
    fn all_state_folders(&self) -> impl Iterator<Item = &'a Address> {
        let of_roots = self.config.checkpoints.iter().flat_map(|settings| &settings.state);
        let of_outputs = self.config.flink.iter().flat_map(|pipeline| &pipeline.state);
        let mut seen = HashSet::new();
        of_roots.chain(of_outputs).filter(move |&folder| seen.insert(folder))
    }

    fn recall(&self, catalog: &mut Catalog) -> Result<Remembered, catalog::Error> {
        let memory = catalog.recall(JOBS, &self.settings.root.to_string())?;
        let state: Vec<_> = self.all_state_folders().cloned().collect();
        Ok(Remembered { memory, had_snapshots: FoldersThatHadSnapshots::recall(catalog, &state)? })
    }

    /// The state may have been read before the root is listed. That is safe, because a later
    /// checkpoint names only what an earlier one named, and files that are too young to go.
    fn inspect(
        &self,
        remembered: Remembered,
        now: Timestamp,
        is_forced: bool,
        control: Control<'_>,
    ) -> Result<CheckpointSurvey<'a>, RootError> {
        let settings = self.settings;
        let root = Root::open(&settings.root, Links::Ignore)
            .map_err(|cause| RootError(settings.root.clone(), cause))?;
        let observed = self.shared.observed(control);
        let jobs = JudgedJobs::new(&observed, settings, remembered.memory, now);
        let stop = control.counting_stop("listing folders");
        let mut quarantined =
            Quarantined::list(&root, &stop, |batch| batch.origin == PassKind::Checkpoints);
        let mut listing = root.walk(&stop, &|folder| {
            let is_chosen = could_hold_state(folder);
            Box::new(move |_| is_chosen)
        });

        // A folder that cannot be listed could hide a sign of life, so that stops the target too.
        let mut errors =
            state_errors(&observed.states, settings, jobs.retired(), self.all_state_folders());
        let unlisted =
            listing.failures.drain(..).map(|(folder, cause)| root.list_error(&folder, cause));
        errors.extend(unlisted.map(|error| error.to_string()));
        let refusals = match errors.is_empty() && !is_forced {
            true => self.refusals(&observed, &remembered.had_snapshots),
            false => Vec::new(),
        };
        let unread = (!errors.is_empty()).then_some(CheckpointReason::StateUnread);
        let obstacle = unread.or((!refusals.is_empty()).then_some(CheckpointReason::StateEmpty));
        errors.extend(quarantined.errors.drain(..).map(|error| error.to_string()));
        errors.extend(observed.clusters.errors(&settings.rest).map(ToString::to_string));

        let sources = Sources { now, listing: &listing, observed: &observed };
        let evidence = Evidence::gather(&sources, settings, jobs, obstacle, control.stop);
        // Roots cannot overlap, so no other entry has a folder above or below this one.
        let uncovered = UncoveredQuarantine::around(
            &root,
            &listing.with_quarantine,
            PassKind::Checkpoints,
            |_| false,
        );
        let files = FileSurvey {
            root,
            files: listing.files,
            quarantined,
            rules: CheckpointRules::new(evidence),
        };
        Ok(CheckpointSurvey {
            settings,
            observed,
            files,
            files_seen: listing.files_seen,
            uncovered,
            errors,
            refusals,
        })
    }

    fn refusals(
        &self,
        observed: &ClustersAndStateFolders,
        had_snapshots: &FoldersThatHadSnapshots,
    ) -> Vec<String> {
        let root = &self.settings.root;
        let found = observed.states.folder(root);
        if found.snapshots.is_empty() && found.quarantined.is_empty() {
            return vec![format!(
                "{root} holds no checkpoint or savepoint at all, as if it were the wrong folder or \
                 its volume were not mounted; correct that or, if no snapshot anywhere needs its files"
            )];
        }
        had_snapshots.refusals(&observed.states)
    }

    fn survey_in(
        &self,
        run: &mut Run<'_>,
    ) -> Result<Result<CheckpointSurvey<'a>, RootError>, catalog::Error> {
        let remembered = run.with_retry(|catalog| self.recall(catalog))?;
        Ok(self.inspect(remembered, run.now(), run.options.force, run.control))
    }
}

/// A snapshot that cannot be read could name any file, so it counts in the folder of any target,
/// and even if its job is `retired`.
fn state_errors<'a>(
    states: &StateFolders,
    settings: &CheckpointRoot,
    retired: &Retirements,
    all_folders: impl Iterator<Item = &'a Address>,
) -> Vec<String> {
    let CheckpointRoot { state, min_age, .. } = settings;
    let describe = |error: &StateError| match error {
        StateError::Snapshot { path, damage, .. } => {
            damage.describe(path, "move it out of the state folders")
        }
        other => other.to_string(),
    };
    let unread: Vec<_> =
        all_folders.flat_map(|folder| &states.folder(folder).errors).map(describe).collect();
    match unread.is_empty() {
        true => states
            .errors(state, &states.jobs(state, *min_age), retired)
            .iter()
            .map(ToString::to_string)
            .collect(),
        false => unread,
    }
}

impl Target for CheckpointTarget<'_> {
    fn info(&self) -> TargetInfo {
        let (name, place) = (self.settings.target_name(), self.settings.root.to_string());
        TargetInfo { name, kind: PassKind::Checkpoints, place, has_guard: true }
    }

    fn select(&self) {
        self.shared.include(self.all_state_folders(), &self.settings.rest);
    }

    fn survey(
        &self,
        run: &mut Run<'_>,
        pass: &mut Pass,
    ) -> Result<Option<Box<dyn Survey + '_>>, Halt> {
        let survey = self.survey_in(run)?;
        run.check_stop()?;
        let Ok(mut survey) = survey.inspect_err(|error| pass.fail(error)) else { return Ok(None) };
        survey.errors.iter().for_each(|error| pass.fail(error));
        survey.refusals.iter().for_each(|refusal| pass.guard(refusal));
        survey.uncovered.iter().for_each(|one| pass.warn(one.warning()));
        survey.files.root.blind_spot().into_iter().for_each(|what| pass.note(what));
        pass.measure("files_listed", survey.files_seen);
        survey.observed.states.measure(pass, &self.settings.state);

        let mut usage = Usage::new(&survey.files.rules.evidence);
        survey.files.record_kept(pass, |rules, file, verdict| {
            if let Some(place) = rules.place(file) {
                usage.add(&rules.evidence, place.job_folder, file.len, verdict);
            }
        });
        pass.jobs = usage.finish(&survey.files.rules.evidence);
        if !run.is_plan() {
            pass.jobs.truncate(MAX_JOBS_OF_A_SWEEP);
        }
        Ok(Some(Box::new(survey)))
    }

    fn explain(&self, run: &mut Run<'_>, subject: &str) -> Result<Explanation, catalog::Error> {
        let address = &self.settings.root;
        let Some(path) = files::subject_below(address, subject) else {
            return Ok(Explanation::default());
        };
        let survey = match self.survey_in(run)? {
            Ok(survey) => survey,
            Err(error) => return Ok(vec![files::failure(address, error)].into()),
        };
        let mut verdicts: Vec<_> =
            survey.errors.iter().map(|error| files::failure(address, error)).collect();
        verdicts.extend(survey.files.explain(run, PassKind::Checkpoints, &path));
        Ok(Explanation { verdicts, ignored: survey.explain_unlisted(&path) })
    }

    /// Reads all that a sweep would. It does without the catalog, which has a check of its own.
    fn check(&self) -> Vec<Check> {
        let subject = format!("Flink checkpoints {}", self.settings.root);
        let mut checks = match self.inspect(
            Remembered::default(),
            Timestamp::now(),
            false,
            Control::default(),
        ) {
            Ok(survey) => survey.check(&subject),
            Err(error) => vec![Check::failed(subject, error)],
        };
        checks.extend(check::retired(&self.settings.retired, &self.settings.state));
        checks.extend(self.settings.rest.iter().map(check_cluster));
        checks
    }

    fn undo(&self) -> Vec<Box<dyn Undo + '_>> {
        vec![Box::new(UndoFiles::of_target(self.settings.root.clone(), PassKind::Checkpoints))]
    }
}

impl CheckpointSurvey<'_> {
    /// The verdict on a file that lies outside the folders that are listed, if there is one at `path`.
    fn explain_unlisted(&self, path: &Path) -> Option<Action> {
        let stat = self.files.root.stat(path).ok().filter(|stat| stat.kind != EntryKind::Folder)?;
        let (why, amount) = (CheckpointReason::NotStateFile, Amount::file(stat.len));
        Some(Action::new(Outcome::Held, &why, &self.settings.root, path.display(), amount))
    }

    fn check(&self, subject: &str) -> Vec<Check> {
        let (root, folders) = (&self.files.root, &self.files.rules.evidence.folders);
        let failed = |problem: &str| vec![Check::failed(subject, problem)];
        if let Err(cause) = root.quarantine().check_writable() {
            return failed(&format!("cannot write here: {}", root.error(cause)));
        } else if let Some(error) = self.errors.first() {
            return failed(error);
        } else if !self.refusals.is_empty() {
            return failed("it holds no checkpoint or savepoint; is it the right folder?");
        }
        let ended = folders.iter().filter(|folder| folder.has_ended()).count();
        let found = format!("job folders: {}, of ended jobs: {ended}", folders.len());
        let mut checks = vec![Check::passed(subject, found)];
        checks.extend(root.check_store(subject));
        checks.extend(self.uncovered.iter().map(UncoveredQuarantine::check));
        checks
    }

    fn remember(&self, catalog: &mut Catalog) -> Result<(), catalog::Error> {
        let evidence = &self.files.rules.evidence;
        if matches!(
            evidence.obstacle,
            Some(CheckpointReason::StateUnread | CheckpointReason::StateEmpty)
        ) {
            return Ok(());
        }
        FoldersThatHadSnapshots::remember(catalog, &self.observed.states, &self.settings.state)?;
        catalog.remember(JOBS, &self.settings.root.to_string(), &evidence.memory)
    }

    fn note_postponement(&self, pass: &mut Pass) {
        let evidence = &self.files.rules.evidence;
        if let Some(why) =
            evidence.postponement.borrow().as_ref().filter(|_| evidence.has_due_checkpoints)
        {
            pass.note(format!("checkpoints are kept although `keep_ended` has passed: {why}"));
        }
    }
}

impl Survey for CheckpointSurvey<'_> {
    fn report(&self, run: &mut Run<'_>, pass: &mut Pass) -> Result<(), Halt> {
        self.note_postponement(pass);
        self.files.report(run, pass)
    }

    fn apply(&self, run: &mut Run<'_>, pass: &mut Pass) -> Result<(), Halt> {
        // The sweep may remove the very files that prove a restore, so that is put on record first.
        run.with_retry(|catalog| self.remember(catalog))?;
        self.files.apply(run, pass)?;
        self.note_postponement(pass);
        self.files.remove_empty_folders(run, pass, &self.files.rules.evidence.removable_folders())
    }
}
