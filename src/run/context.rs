//! What a target is handed: the settings, the catalog, and the ways to report and to be stopped.

use std::fmt::Display;
use std::time::{Duration, Instant};

use backon::{BlockingRetryable, ExponentialBuilder};

use crate::catalog::{self, Catalog, Due};
use crate::config::Config;
use crate::report::{Action, Pass, PassKind, Report, RunId, SHELL_ORIGIN, Status};
use crate::time::Timestamp;

/// How long a busy or unreachable catalog is tried again. This outlasts a restart of PostgreSQL.
const RETRY_FOR: Duration = Duration::from_secs(15);

/// The flags of `sweep`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Lift a guard. Lifting those of several targets needs a selection of targets.
    pub force: bool,
    /// Visit every key of the catalog, and check that seeking finds the same.
    pub validate: bool,
    /// Give a SQLite catalog's free space back to the file system.
    pub compact: bool,
}

/// How far a stage of a run has come.
#[derive(Clone, Copy, Debug)]
pub struct Progress<'a> {
    /// What is being done, such as `sweeping datasets`.
    pub stage: &'a str,
    /// How many items are done.
    pub done: u64,
    /// How many there are, if that is known.
    pub total: Option<u64>,
}

/// How the caller steers and watches a run.
#[derive(Clone, Copy)]
pub struct Control<'a> {
    /// Who runs it, for the history.
    pub origin: &'a str,
    /// What must hold for the run to begin.
    pub due: Due,
    /// Called before each batch. Once it returns true, the run ends.
    pub stop: &'a (dyn Fn() -> bool + Sync),
    /// Called between batches, when no write transaction is open.
    pub progress: &'a (dyn Fn(Progress<'_>) + Sync),
    /// Called before each transaction that deletes rows, on the thread that will run it.
    pub before_delete: &'a (dyn Fn() + Sync),
    /// Called in a plan with the table and the key of each row of the user's tables that would go.
    pub list: Option<ListRow<'a>>,
}

type ListRow<'a> = &'a (dyn Fn(&str, &str) + Sync);

impl Default for Control<'_> {
    fn default() -> Self {
        Self {
            origin: SHELL_ORIGIN,
            due: Due::Now,
            stop: &|| false,
            progress: &|_| {},
            list: None,
            before_delete: &|| {},
        }
    }
}

/// Why a pass ends early.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Halt {
    #[error("it was asked to stop")]
    Stopped,
    #[error(transparent)]
    Catalog(#[from] catalog::Error),
}

impl Halt {
    /// Being stopped or fenced ends the whole run. Any other failure ends only one pass.
    pub fn ends_the_run(&self) -> bool {
        matches!(
            self,
            Self::Stopped | Self::Catalog(catalog::Error::Fenced | catalog::Error::Stopped)
        )
    }
}

/// A sweep or a plan that is under way.
pub(crate) struct Run<'a> {
    pub config: &'a Config,
    /// The options for the target that is being swept.
    pub options: Options,
    pub control: Control<'a>,
    catalog: &'a mut Catalog,
    id: Option<RunId>,
    started_at: Timestamp,
    passes: Vec<Pass>,
}

impl<'a> Run<'a> {
    pub fn new(
        catalog: &'a mut Catalog,
        config: &'a Config,
        control: Control<'a>,
        id: Option<RunId>,
        started_at: Timestamp,
    ) -> Self {
        let (options, passes) = (Options::default(), Vec::new());
        Self { config, options, control, catalog, id, started_at, passes }
    }

    /// The run's number in the history. A plan has none.
    pub fn id(&self) -> Option<RunId> {
        self.id
    }

    pub fn is_plan(&self) -> bool {
        self.id.is_none()
    }

    /// The start of the run, by the catalog's clock. Nothing is judged by a later time.
    pub fn now(&self) -> Timestamp {
        self.started_at
    }

    pub fn catalog(&mut self) -> &mut Catalog {
        self.catalog
    }

    /// Uses the catalog, and tries again with backoff while it is busy or unreachable.
    pub fn with_retry<T>(
        &mut self,
        mut work: impl FnMut(&mut Catalog) -> Result<T, catalog::Error>,
    ) -> Result<T, catalog::Error> {
        with_retry(self.control, || work(self.catalog))
    }

    /// A function for a long read to call now and then. It shows progress, and fails if the run
    /// must stop.
    pub fn tick(&self, stage: &'a str) -> impl Fn(u64) -> Result<(), catalog::Error> + use<'a> {
        let Control { stop, progress, .. } = self.control;
        move |done| {
            progress(Progress { stage, done, total: None });
            if stop() { Err(catalog::Error::Stopped) } else { Ok(()) }
        }
    }

    /// Fails once the run has been asked to stop.
    pub fn check_stop(&self) -> Result<(), Halt> {
        if (self.control.stop)() { Err(Halt::Stopped) } else { Ok(()) }
    }

    /// Fails if the run must stop, or a later run or leader has taken over. Call it before each
    /// small batch of changes outside the catalog, which no transaction can fence.
    pub fn check_fence(&mut self) -> Result<(), Halt> {
        self.check_stop()?;
        Ok(self.with_retry(Catalog::check_fence)?)
    }

    pub fn progress(&self, stage: &str, done: u64, total: Option<u64>) {
        (self.control.progress)(Progress { stage, done, total });
    }

    /// Lists what was done, for `runs RUN`. Each call is a transaction, so hand it many at once.
    pub fn log(&mut self, actions: &[Action]) -> Result<(), Halt> {
        Ok(self.with_retry(|catalog| catalog.log_actions(actions))?)
    }

    /// Adds a pass to the report, however its work ended. A failure that concerns only this pass
    /// is recorded in it, and the run goes on.
    pub fn finish_pass(&mut self, mut pass: Pass, ended: Result<(), Halt>) -> Result<(), Halt> {
        let ended = match ended {
            Err(halt) if !halt.ends_the_run() => {
                pass.fail(halt);
                Ok(())
            }
            ended => ended,
        };
        // The pass over a quarantine ends before its target's main pass, which counts for both.
        if pass.kind != PassKind::Quarantine {
            let requests = self.config.object_access.requests.take();
            requests.into_iter().for_each(|(name, count)| pass.measure(name, count));
        }
        self.passes.push(pass);
        ended
    }

    /// Makes a further pass for the target of `main`, such as one over its quarantine.
    pub fn further_pass(
        &mut self,
        main: &Pass,
        kind: PassKind,
        place: impl Display,
        work: impl FnOnce(&mut Self, &mut Pass) -> Result<(), Halt>,
    ) -> Result<(), Halt> {
        self.check_stop()?;
        let mut pass = Pass::new(&main.target, kind, place);
        let ended = work(self, &mut pass);
        self.finish_pass(pass, ended)
    }

    pub fn into_report(self, took: Duration, halt: Option<Halt>) -> Report {
        Report {
            run: self.id,
            status: if halt.is_some() { Status::Interrupted } else { Status::after(&self.passes) },
            started_at: self.started_at,
            duration_ms: took.as_millis() as u64,
            interruption: halt.map(|halt| halt.to_string()),
            passes: self.passes,
        }
    }
}

/// Tries `work` again after each transient failure, for up to [`RETRY_FOR`].
pub(crate) fn with_retry<T>(
    control: Control<'_>,
    work: impl FnMut() -> Result<T, catalog::Error>,
) -> Result<T, catalog::Error> {
    let start = Instant::now();
    let backoff = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(20))
        .with_max_delay(Duration::from_millis(500))
        .without_max_times();
    work.retry(backoff)
        .when(|error| error.is_transient() && start.elapsed() < RETRY_FOR && !(control.stop)())
        .notify(|error, _| tracing::debug!(%error, "trying again"))
        .call()
}
