//! The Flink pass: quarantines each pipeline's orphans, and tends its quarantine.

use std::path::{Path, PathBuf};

use super::files::{Hitch, Root, Step, Work, record};
use super::quarantine::{self, Fate};
use super::{Halt, Progress, Run};
use crate::catalog;
use crate::config::Config;
use crate::config::flink::Location;
use crate::flink::name::Temporary;
use crate::flink::survey::{self, Occasion, Site, Survey, Surveyed, Tree};
use crate::flink::verdict::{Keep, Verdict};
use crate::report::{Action, Amount, Check, Outcome, Pass, PassKind};
use crate::storage::quarantine::{Batch, Origin};
use crate::storage::walk::Found;
use crate::storage::{self, Kind, Links};
use crate::time::Timestamp;

pub(super) fn sweep(run: &mut Run<'_>) -> Result<(), Halt> {
    for group in survey::groups(&run.config.flink) {
        let survey = survey(run, group);
        for one in &survey.0 {
            let location = &one.site.pipeline.output;
            // What is needed goes back first: a restore may be waiting for it.
            if let Some(tree) = one.tree.as_ref().ok().filter(|tree| !tree.quarantined.is_empty()) {
                let root = Root { location, folder: &tree.root };
                run.pass(PassKind::Quarantine, location, |run, pass| {
                    tree.quarantined.iter().try_for_each(|(batch, listing)| {
                        let claim = |file: &Found| survey.claim(one, file);
                        quarantine::tend(run, pass, root, (*batch, listing), claim)
                    })
                })?;
            }
            run.pass(PassKind::Flink, location, |run, pass| {
                report_evidence(pass, one);
                one.tree.iter().try_for_each(|tree| put_away(run, pass, &survey, one, tree))
            })?;
        }
    }
    Ok(())
}

fn survey<'a>(run: &Run<'_>, group: Vec<Site<'a>>) -> Survey<'a> {
    let control = run.control;
    let progress = &|stage: &str, done| (control.progress)(Progress { stage, done, total: None });
    let (now, force) = (run.now(), run.options.force);
    Survey::take(group, Occasion { now, force, stop: control.stop, progress })
}

fn report_evidence(pass: &mut Pass, one: &Surveyed<'_>) {
    one.problems().for_each(|problem| pass.fail(problem));
    let evidence = one.evidence().ok();
    pass.measure("files_listed", one.tree.as_ref().map_or(0, |tree| tree.seen));
    pass.measure("snapshots_read", evidence.map_or(0, |evidence| evidence.snapshots));
    pass.measure("state_read_bytes", evidence.map_or(0, |evidence| evidence.read_bytes));
    pass.measure("state_skipped_bytes", evidence.map_or(0, |evidence| evidence.skipped_bytes));
}

fn put_away(
    run: &mut Run<'_>,
    pass: &mut Pass,
    survey: &Survey<'_>,
    one: &Surveyed<'_>,
    tree: &Tree,
) -> Result<(), Halt> {
    let pipeline = one.site.pipeline;
    let (mut orphans, mut lacks_job) = (Vec::new(), false);
    for (file, verdict) in judge(run, survey, one, tree.files.iter())? {
        match verdict {
            Verdict::Sweep(orphan) => orphans.push((file, orphan)),
            Verdict::Keep(keep) => {
                lacks_job |= keep == Keep::NoJob;
                record(pass, Outcome::Held, &keep, file);
            }
        }
    }
    if lacks_job && pipeline.stopped {
        pass.refuse(
            "no snapshot is of a job that writes here; correct `state` or, if no checkpoint or \
             savepoint of this pipeline is left anywhere, run `lakesweep sweep --force`",
        );
    } else if lacks_job {
        pass.note("nothing goes until a snapshot names a file of this tree; is `state` right?");
    }
    let root = Root { location: &pipeline.output, folder: &tree.root };
    let keep = run.config.quarantine.keep;
    let batch = Batch { at: run.now(), origin: Origin::Flink, run: run.id(), keep };
    Work { root, batch, step: Step::PutAway }.run(run, pass, &orphans)
}

/// The survey's verdicts, and then the leases'.
fn judge<'f>(
    run: &mut Run<'_>,
    survey: &Survey<'_>,
    one: &Surveyed<'_>,
    files: impl Iterator<Item = &'f Found>,
) -> Result<Vec<(&'f Found, Verdict)>, catalog::Error> {
    let leased = run.patiently(catalog::Catalog::leased_names)?;
    let judge = |file: &'f Found| match survey.verdict(one, file) {
        Verdict::Sweep(_) if leased.contains(&*file.name) => (file, Verdict::Keep(Keep::Leased)),
        verdict => (file, verdict),
    };
    Ok(files.map(judge).collect())
}

/// Explains a file, in place or in quarantine, or all the temporary files below a folder.
pub(super) fn explain(run: &mut Run<'_>, subject: &str) -> Result<Vec<Action>, catalog::Error> {
    let mut lines = Vec::new();
    let Some(path) = locate(subject) else { return Ok(lines) };
    for group in survey::groups(&run.config.flink) {
        let Some(site) = group.iter().find(|site| path.starts_with(&site.base)) else { continue };
        let (output, below) =
            (&site.pipeline.output, path.strip_prefix(&site.base).unwrap_or(&path));
        let stat =
            storage::open(output, Links::Ignore).and_then(|root| storage::stat_at(&root, below));
        let is_temporary = path.file_name().and_then(Temporary::named).is_some();
        match stat {
            Ok(Some(stat))
                if stat.kind == Kind::Other || stat.kind == Kind::File && !is_temporary =>
            {
                let (keep, amount) = (Keep::NotTemporary, Amount::file(stat.len));
                lines.push(Action::new(Outcome::Held, &keep, output, below.display(), amount));
            }
            Ok(None) if !is_temporary && path != site.base => {}
            _ => {
                let survey = survey(run, group);
                for one in &survey.0 {
                    explain_in(run, &survey, one, &path, &mut lines)?;
                }
            }
        }
    }
    Ok(lines)
}

/// The subject as [`survey::resolve`] spells paths. A link to a file stands for itself.
fn locate(subject: &str) -> Option<PathBuf> {
    let location = subject.parse().ok()?;
    let Location::Local(path) = &location else { return Some(survey::resolve(&location)) };
    let path = std::path::absolute(path).ok()?;
    let resolve = |path: &Path| survey::resolve(&Location::Local(path.into()));
    match path.is_dir() {
        true => Some(resolve(&path)),
        false => Some(resolve(path.parent()?).join(path.file_name()?)),
    }
}

fn explain_in(
    run: &mut Run<'_>,
    survey: &Survey<'_>,
    one: &Surveyed<'_>,
    subject: &Path,
    lines: &mut Vec<Action>,
) -> Result<(), catalog::Error> {
    let place = &one.site.pipeline.output;
    for problem in one.problems() {
        let why = Hitch::Failed(problem.clone());
        lines.push(Action::new(Outcome::Failed, &why, place, ".", Amount::default()));
    }
    let Ok(tree) = &one.tree else { return Ok(()) };
    let is_meant = |path: &Path| one.site.base.join(path).starts_with(subject);
    let files = tree.files.iter().filter(|file| is_meant(&file.path()));
    for (file, verdict) in judge(run, survey, one, files)? {
        let amount = Amount::file(file.stat.len);
        lines.push(match verdict {
            Verdict::Sweep(orphan) => {
                Action::new(Outcome::Quarantined, &orphan, place, file, amount)
            }
            Verdict::Keep(keep) => Action::new(Outcome::Held, &keep, place, file, amount),
        });
    }
    for (batch, listing) in &tree.quarantined {
        for file in &listing.files {
            let path = batch.path(&file.path());
            if is_meant(&path) || is_meant(&file.path()) {
                let fate = Fate::of(run, *batch, survey.claim(one, file));
                let outcome = fate.step().map_or(Outcome::Held, Step::outcome);
                let amount = Amount::file(file.stat.len);
                lines.push(Action::new(outcome, &fate, place, path.display(), amount));
            }
        }
    }
    Ok(())
}

/// Reaches every folder, and reads all that a sweep would.
pub(super) fn check(config: &Config) -> Vec<Check> {
    let occasion =
        Occasion { now: Timestamp::now(), force: false, stop: &|| false, progress: &|_, _| {} };
    let mut checks = Vec::new();
    let surveys =
        survey::groups(&config.flink).into_iter().map(|group| Survey::take(group, occasion));
    for one in surveys.flat_map(|survey| survey.0) {
        let output = &one.site.pipeline.output;
        let found = match (one.problems().next(), storage::check_writable(output), one.evidence()) {
            (Some(problem), ..) => Err(problem.clone()),
            (_, Err(error), _) => {
                Err(format!("cannot write here: {}", storage::explain(&error, output)))
            }
            (.., Ok(evidence)) => Ok(evidence.to_string()),
            (.., Err(_)) => Ok("it has no temporary files".into()),
        };
        checks.push(Check::new(format!("Flink output {output}"), found));
        for folder in &one.site.pipeline.state {
            let reached = crate::flink::state::has_snapshot(folder).map(|has| match has {
true => "readable",
false => "it holds no checkpoint or savepoint; is it the right folder, and not the output?",
});
            checks.push(Check::new(format!("Flink state {folder}"), reached));
        }
    }
    checks
}
