//! `check`: tries everything that a sweep needs.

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
        checks
    }
}

/// Every run needs the catalog, for its lock and its history.
fn check_catalog(config: &Config) -> Check {
    let database = &config.catalog.database;
    let state = Catalog::open_read_only(&config.catalog).map(|catalog| match database {
        Database::Embedded(path) if !path.exists() => "the first sweep will create it",
        _ if catalog.is_initialised() => "ready",
        _ => "ready for `plan`; run `lakesweep init` before the first sweep",
    });
    Check::new(format!("catalog {database}"), state)
}
