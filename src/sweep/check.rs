//! `check`: tries everything that a sweep needs.

use std::collections::HashSet;

use super::{Error, Selection};
use crate::catalog::Catalog;
use crate::config::{Config, Database};
use crate::report::Check;

/// Reaches the catalog and every target in the config.
pub fn check(config: &Config) -> Vec<Check> {
    Selection::all(config).check()
}

impl Selection<'_> {
    /// [`check()`], for these targets.
    pub fn check(&self) -> Vec<Check> {
        let mut checks = Vec::new();
        if self.config.retention.lacks_grace() {
            checks.push(Check::failed("retention", Error::NoGrace));
        }
        checks.push(check_catalog(&self.config));
        checks.extend(self.targets().iter().flat_map(|target| target.check()));
        // Targets that share a state folder or a cluster say the same about it.
        let mut seen = HashSet::new();
        checks.retain(|check| seen.insert(check.clone()));
        checks
    }
}

/// Every run needs the catalog, for its lock and its history.
fn check_catalog(config: &Config) -> Check {
    let database = &config.catalog.database;
    let subject = format!("catalog {database}");
    match (Catalog::open_read_only(&config.catalog), database) {
        (Err(error), _) => Check::failed(subject, error),
        (Ok(_), Database::Embedded(path)) if !path.exists() => {
            Check::passed(subject, "the first sweep will create it")
        }
        (Ok(catalog), _) if catalog.is_initialised() => Check::passed(subject, "ready"),
        (Ok(_), _) => {
            Check::warned(subject, "ready for `plan`; run `lakesweep init` before the first sweep")
        }
    }
}
