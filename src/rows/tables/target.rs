//! Each entry of `[[catalog.tables]]` as a target.

use std::cell::{Cell, RefCell, RefMut};
use std::rc::Rc;

use super::sweep::TableSweep;
use super::tally::RowDetail;
use super::{check, explain};
use crate::catalog;
use crate::catalog::archive::NoHooks;
use crate::config::Config;
use crate::report::{Check, Pass, PassKind};
use crate::rows::engine::UndoRows;
use crate::run::{Explanation, Halt, Run, Survey, Target, TargetInfo, Undo};

pub(crate) fn targets(config: &Config) -> Vec<Box<dyn Target + '_>> {
    let count = config.catalog.tables.len();
    let is_selected = vec![Cell::new(true); count];
    let shared = Rc::new(SharedByTables { config, is_selected, sweep: RefCell::new(None) });
    (0..count).map(|index| Box::new(TableTarget { index, shared: shared.clone() }) as _).collect()
}

struct TableTarget<'a> {
    /// The index of its entry.
    index: usize,
    shared: Rc<SharedByTables<'a>>,
}

struct SharedByTables<'a> {
    config: &'a Config,
    is_selected: Vec<Cell<bool>>,
    /// The first survey makes it.
    sweep: RefCell<Option<TableSweep<'a>>>,
}

/// A target that `--only` leaves out is dropped before the run begins.
impl Drop for TableTarget<'_> {
    fn drop(&mut self) {
        self.shared.is_selected[self.index].set(false);
    }
}

impl<'a> TableTarget<'a> {
    fn name(&self) -> String {
        self.shared.config.catalog.tables[self.index].name.clone()
    }

    fn sweep(&self, run: &mut Run<'_>) -> catalog::Result<RefMut<'_, TableSweep<'a>>> {
        let mut sweep = self.shared.sweep.borrow_mut();
        if sweep.is_none() {
            let detail =
                if run.control.list.is_some() { RowDetail::deleted() } else { RowDetail::Nothing };
            *sweep = Some(TableSweep::new(run, self.shared.config, detail)?);
        }
        Ok(RefMut::map(sweep, |sweep| sweep.as_mut().expect("it has just been made")))
    }

    /// Sweeps this entry, and those that have waited for it, and reports on them all.
    fn finish(&self, run: &mut Run<'_>, pass: &mut Pass) -> Result<(), Halt> {
        let mut sweep = self.sweep(run)?;
        let swept = sweep.sweep(run);
        let mut passes = sweep.take_passes();
        // The caller adds `pass` to the report after the others.
        if pass.is_empty()
            && let Some(last) = passes.pop()
        {
            *pass = last;
        }
        passes.into_iter().try_for_each(|pass| run.finish_pass(pass, Ok(())))?;
        swept
    }
}

impl Target for TableTarget<'_> {
    fn info(&self) -> TargetInfo {
        TargetInfo {
            name: self.name(),
            kind: PassKind::Catalog,
            place: self.name(),
            has_guard: true,
        }
    }

    fn survey(
        &self,
        run: &mut Run<'_>,
        pass: &mut Pass,
    ) -> Result<Option<Box<dyn Survey + '_>>, Halt> {
        let mut sweep = self.sweep(run)?;
        match sweep.survey(run, self.index) {
            Err(halt) if halt.ends_the_run() => return Err(halt),
            Err(mistake) => pass.fail(mistake),
            Ok(()) => {}
        }
        let mut later = self.index + 1..self.shared.is_selected.len();
        let must_wait =
            later.any(|index| self.shared.is_selected[index].get() && sweep.is_entangled(index));
        Ok((!must_wait).then(|| Box::new(self) as _))
    }

    fn explain(&self, run: &mut Run<'_>, subject: &str) -> catalog::Result<Explanation> {
        let sweep = TableSweep::new(run, self.shared.config, RowDetail::verdicts_on(subject))?;
        match explain::explain(sweep, run, self.index, subject) {
            Ok(verdicts) => Ok(verdicts.into()),
            Err(Halt::Catalog(error)) => Err(error),
            Err(Halt::Stopped) => Err(catalog::Error::Stopped),
        }
    }

    fn check(&self) -> Vec<Check> {
        check::check(self.shared.config, self.index)
    }

    fn undo(&self) -> Vec<Box<dyn Undo + '_>> {
        let config = self.shared.config;
        vec![Box::new(UndoRows {
            config,
            target: self.name(),
            place: self.name(),
            hooks: &NoHooks,
        })]
    }
}

impl Survey for &TableTarget<'_> {
    fn report(&self, run: &mut Run<'_>, pass: &mut Pass) -> Result<(), Halt> {
        self.finish(run, pass)
    }

    fn apply(&self, run: &mut Run<'_>, pass: &mut Pass) -> Result<(), Halt> {
        self.finish(run, pass)
    }
}
