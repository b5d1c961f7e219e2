//! The sweep of the built-in tables: versions of datasets that no policy retains.

mod check;
mod explain;
mod guard;
mod judge;
mod reasons;
mod remove;
mod survey;
mod transaction;
mod validate;
mod wanted_again;

use super::engine::UndoRows;
use crate::catalog;
use crate::catalog::versions::VersionRestoreHooks;
use crate::config::{CATALOG_TARGET, Config, Database};
use crate::report::{Check, Pass, PassKind};
use crate::retention::RetentionContext;
use crate::run::{Explanation, Halt, Run, Survey, Target, TargetInfo, Undo};
use survey::DatasetSurvey;

/// The built-in tables as a target.
pub(super) struct BuiltInTables<'a> {
    pub config: &'a Config,
}

impl<'a> BuiltInTables<'a> {
    fn context(&self, run: &mut Run<'_>) -> catalog::Result<RetentionContext<'a>> {
        Ok(RetentionContext {
            config: &self.config.retention,
            now: run.now(),
            has_triggers: run.with_retry(|c| c.read_versions(|tables| tables.has_triggers()))?,
            leases_expired_by: crate::lease::last_expired_renewal(run)?,
        })
    }

    /// Somebody who sweeps only files need not hear of the empty catalog that holds their history.
    fn holds_only_history(&self, run: &mut Run<'_>) -> catalog::Result<bool> {
        Ok(matches!(self.config.catalog.database, Database::Embedded(_))
            && !self.config.flink.is_empty()
            && !run.with_retry(|catalog| catalog.read_versions(|tables| tables.has_any_row()))?
            && run.with_retry(|catalog| catalog.archived_runs())?.is_empty())
    }
}

impl Target for BuiltInTables<'_> {
    fn info(&self) -> TargetInfo {
        let place = self.config.catalog.database.to_string();
        TargetInfo { name: CATALOG_TARGET.into(), kind: PassKind::Catalog, place, has_guard: true }
    }

    fn survey(
        &self,
        run: &mut Run<'_>,
        pass: &mut Pass,
    ) -> Result<Option<Box<dyn Survey + '_>>, Halt> {
        if self.holds_only_history(run)? {
            return Ok(None);
        }
        let context = self.context(run)?;
        if let Some(problem) = run.with_retry(|catalog| check::cascade(catalog, self.config))? {
            pass.refuse(problem);
            return Ok(None);
        }
        if !context.has_triggers {
            pass.warn(check::MISSING_TRIGGERS);
        }
        if run.options.validate || context.config.validate {
            validate::validate(run, pass, &context)?;
        }
        Ok(Some(Box::new(DatasetSurvey::take(run, pass, context)?)))
    }

    fn explain(&self, run: &mut Run<'_>, subject: &str) -> catalog::Result<Explanation> {
        let context = self.context(run)?;
        Ok(explain::explain(run, context, &self.info().place, &subject.into())?.into())
    }

    fn check(&self) -> Vec<Check> {
        check::check(self.config)
    }

    fn undo(&self) -> Vec<Box<dyn Undo + '_>> {
        let TargetInfo { name, place, .. } = self.info();
        let config = self.config;
        vec![Box::new(UndoRows { config, target: name, place, hooks: &VersionRestoreHooks })]
    }
}
