//! The commands that run once and report.

use std::fs;
use std::io;
use std::path::Path;
use std::process::ExitCode;
use std::sync::atomic::Ordering;

use clap::CommandFactory;
use clap_complete::Shell;
use serde_json::json;

use super::args::{Cli, SweepArgs, TargetFlags};
use super::which_run::WhichRun;
use super::{Failure, Global, exit_code, render, terminal, undo};
use crate::catalog::Catalog;
use crate::catalog::Subscribers;
use crate::report::{Check, Report, Status, TargetSummary};
use crate::storage::Address;
use crate::sweep::{self, Control, Options};

type Exit = Result<ExitCode, Failure>;

/// A report as `--json` prints it.
#[derive(serde::Serialize)]
struct SummarisedReport<'a> {
    #[serde(flatten)]
    report: &'a Report,
    targets: Vec<TargetSummary>,
}

impl<'a> SummarisedReport<'a> {
    fn new(report: &'a Report) -> Self {
        Self { report, targets: report.summaries() }
    }
}

pub(super) fn init(global: &Global, force: bool) -> Exit {
    let config = global.config()?;
    let subscribers = if force { Subscribers::AreReady } else { Subscribers::MayLackTables };
    Catalog::init_with(&config.catalog, subscribers)?;
    let catalog = config.catalog.database.to_string();
    global
        .print(&json!({ "catalog": catalog }), || format!("The catalog {catalog} is ready.\n"))?;
    Ok(ExitCode::SUCCESS)
}

pub(super) fn plan(global: &Global, args: &SweepArgs) -> Exit {
    let settings = global.settings(&args.targets)?;
    let (config, selection) = (&settings.config, settings.selection()?);
    let mut catalog = Catalog::open_read_only(&config.catalog)?;
    let options = Options { force: args.force, validate: args.validate, compact: false };
    run_and_report(global, args, |control| selection.plan(&mut catalog, options, control))
}

pub(super) fn sweep(global: &Global, args: &SweepArgs, compact: bool) -> Exit {
    let settings = global.settings(&args.targets)?;
    let (config, selection) = (&settings.config, settings.selection()?);
    let mut catalog = Catalog::open(&config.catalog)?;
    let options = Options { force: args.force, validate: args.validate, compact };
    run_and_report(global, args, |control| selection.sweep(&mut catalog, options, control))
}

/// Runs a plan or a sweep with a progress bar and Ctrl-C, and prints its report.
fn run_and_report(
    global: &Global,
    args: &SweepArgs,

    run: impl FnOnce(Control<'_>) -> Result<Report, sweep::Error>,
) -> Exit {
    let stop = terminal::stop_on_signal().map_err(Failure::failed)?;
    let bar = terminal::Bar::new();
    let report = run(Control {
        stop: &|| stop.load(Ordering::Relaxed),
        progress: &|at| bar.show(at),
        ..Control::default()
    });
    drop(bar);
    let report = report?;
    global.print(&SummarisedReport::new(&report), || {
        render::report(&report, global.verbose) + &undo::hint(global, &args.targets, &report)
    })?;
    Ok(exit_code(report.status))
}

pub(super) fn runs(global: &Global, limit: u64) -> Exit {
    let runs = Catalog::open_read_only(&global.config()?.catalog)?.runs(limit)?;
    global.print(&json!({ "runs": runs }), || render::runs(&runs))?;
    Ok(ExitCode::SUCCESS)
}

pub(super) fn one_run(global: &Global, WhichRun(run): WhichRun) -> Exit {
    let mut catalog = Catalog::open_read_only(&global.config()?.catalog)?;
    let record = match run {
        Some(run) => catalog.run(run)?,
        None => catalog.runs(1)?.pop(),
    };
    let record =
        record.ok_or_else(|| Failure::failed("there is no such run; see `lakesweep runs`"))?;
    let (report, actions) = (catalog.report(record.run)?, catalog.actions(record.run)?);
    #[derive(serde::Serialize)]
    struct RunDocument<Record, Report, Actions> {
        run: Record,
        report: Report,
        actions: Actions,
    }
    let document = RunDocument {
        run: &record,
        report: report.as_ref().map(SummarisedReport::new),
        actions: &actions,
    };
    global.print(&document, || {
        let hint =
            report.as_ref().map(|report| undo::hint(global, &TargetFlags::default(), report));
        render::one_run(&record, report.as_ref(), &actions, global.verbose)
            + &hint.unwrap_or_default()
    })?;
    Ok(ExitCode::SUCCESS)
}

pub(super) fn explain(global: &Global, targets: &TargetFlags, subject: &str) -> Exit {
    let settings = global.settings(targets)?;
    let (config, selection) = (&settings.config, settings.selection()?);
    let mut catalog = Catalog::open_read_only(&config.catalog)?;
    let verdicts = selection.explain(&mut catalog, subject)?;
    if verdicts.is_empty() {
        return Err(Failure::failed(unexplained(subject)));
    }
    global.print(&json!({ "subject": subject, "verdicts": verdicts }), || {
        render::verdicts(&verdicts)
    })?;
    Ok(ExitCode::SUCCESS)
}

/// Why there is no verdict on `subject`.
fn unexplained(subject: &str) -> String {
    let Ok(Address::Local(path)) = subject.parse() else {
        return format!(
            "{subject:?} is neither a dataset in the catalog nor a file below a Flink output"
        );
    };
    match path.symlink_metadata() {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
            format!("{subject:?} is neither a dataset in the catalog nor a path that exists")
        }
        Err(cause) => format!(
            "{subject:?} is not a dataset in the catalog, and cannot be read as a path: {cause}"
        ),
        Ok(_) => format!(
            "{subject:?} is no file that a selected target covers; to have it judged, give \
             --flink-output and --flink-state, --flink-checkpoints, or a --config that names its root"
        ),
    }
}

pub(super) fn check(global: &Global, targets: &TargetFlags) -> Exit {
    let settings = global.settings(targets)?;
    let (config, selection) = (&settings.config, settings.selection()?);
    let mut checks = vec![Check::passed("config", "valid")];
    checks.extend(selection.check());
    if settings.only.is_empty() && settings.described.is_none() {
        checks.extend(crate::service::check(config));
    }
    let ok = checks.iter().all(|check| check.ok);
    global.print(&json!({ "ok": ok, "checks": checks }), || render::checks(&checks))?;
    Ok(exit_code(if ok { Status::Done } else { Status::Failed }))
}

pub(super) fn generate(folder: &Path) -> Exit {
    let write = || -> io::Result<()> {
        let (man, completions) = (folder.join("man"), folder.join("completions"));
        fs::create_dir_all(&man)?;
        fs::create_dir_all(&completions)?;
        for shell in [Shell::Bash, Shell::Zsh, Shell::Fish] {
            clap_complete::generate_to(shell, &mut Cli::command(), "lakesweep", &completions)?;
        }
        clap_mangen::generate_to(Cli::command(), man)
    };
    write().map_err(|cause| {
        Failure::failed(format!("cannot write to {}: {cause}", folder.display()))
    })?;
    Ok(ExitCode::SUCCESS)
}
