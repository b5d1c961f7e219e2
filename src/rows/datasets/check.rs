//! `check`, for the built-in tables.

use crate::catalog::{Catalog, Result};
use crate::config::Config;
use crate::report::Check;
use crate::retention::RetentionContext;

pub(super) const MISSING_TRIGGERS: &str = "the triggers on `datasets` are missing, changed or \
    disabled, so replacements are not recorded and a swept version can become current; \
    `lakesweep init` puts them back";

pub(super) fn check(config: &Config) -> Vec<Check> {
    // The check of the catalog itself reports a failure to open it.
    let Ok(mut catalog) = Catalog::open_read_only(&config.catalog) else { return Vec::new() };
    check_tables(&mut catalog, config)
        .unwrap_or_else(|error| vec![Check::failed("datasets", error)])
}

fn check_tables(catalog: &mut Catalog, config: &Config) -> Result<Vec<Check>> {
    let has_triggers = catalog.read_versions(|tables| tables.has_triggers())?;
    let (retention, now) = (&config.retention, catalog.now()?);
    let context =
        RetentionContext { config: retention, now, has_triggers, leases_expired_by: None };
    let listed = catalog.read_versions(|tables| tables.listed(&context, None))?;

    let mut checks = Vec::new();
    checks.extend((!has_triggers).then(|| Check::failed("datasets", MISSING_TRIGGERS)));
    checks.extend(cascade(catalog, config)?.map(|problem| Check::failed("datasets", problem)));
    // An override may be meant for datasets that are yet to come, so it does not fail the check.
    let overrides = retention.ineffective_overrides(listed.ids_and_sources());
    checks.extend(overrides.iter().map(|problem| Check::warned("retention", problem)));
    Ok(checks)
}

/// Says so if a delete would reach, through a foreign key, rows that undo could not bring back.
pub(super) fn cascade(catalog: &mut Catalog, config: &Config) -> Result<Option<String>> {
    let tables = catalog.read_versions(|tables| tables.cascading_tables())?;
    Ok((config.quarantine.rows && !tables.is_empty()).then(|| {
        format!(
            "a foreign key would carry each delete on to {}, where `undo` could not reverse it; \
             remove its ON DELETE action, or set `quarantine.rows = false`",
            tables.join(", ")
        )
    }))
}
