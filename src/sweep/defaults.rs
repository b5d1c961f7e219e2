//! Keeps a run that has no config file from applying the defaults to a catalog that has one.
//!
//! The defaults may remove far more than the config does. A forgotten `--config`, or a shell on a host
//! that lacks the file, must not be enough for that.

use std::fmt;

use crate::catalog::{self, Catalog, ConfigUse};
use crate::config::Database;
use crate::report::{PassKind, Reason};
use crate::run::Run;

/// Why the default settings may not be used on a catalog.
pub(super) struct ConfigRequired {
    /// The file that the catalog was last swept under, if that is known.
    path: Option<String>,
}

/// Returns a reason if `run` must leave its targets of this kind alone. `--force` does not change that.
pub(super) fn config_required(
    run: &mut Run<'_>,
    kind: PassKind,
) -> catalog::Result<Option<ConfigRequired>> {
    if run.config.has_file() || !is_judged_by_defaults(run, kind)? {
        return Ok(None);
    }
    // This is the catalog in the user's home folder, which exists for runs with no config.
    let is_default_catalog = matches!(run.config.catalog.database, Database::Embedded(_));
    Ok(match run.with_retry(Catalog::config_use)? {
        ConfigUse::Never => None,
        ConfigUse::Unknown if is_default_catalog => None,
        ConfigUse::Unknown => Some(ConfigRequired { path: None }),
        ConfigUse::File(path) => Some(ConfigRequired { path: Some(path) }),
    })
}

/// Rows and leases are targets even though nobody has named them. Any other target of a run with no
/// config was described by flags.
fn is_judged_by_defaults(run: &mut Run<'_>, kind: PassKind) -> catalog::Result<bool> {
    if kind == PassKind::Leases {
        let counts = run.with_retry(Catalog::lease_counts)?;
        return Ok(counts.holders + counts.files > 0);
    }
    Ok(kind == PassKind::Catalog)
}

impl Reason for ConfigRequired {
    fn code(&self) -> &'static str {
        "config_required"
    }
}

impl fmt::Display for ConfigRequired {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.path {
            Some(path) => write!(f, "this catalog has been swept with the config {path}")?,
            None => f.write_str("lakesweep 0.1 has swept this catalog, perhaps with a config")?,
        }
        f.write_str(
            ", and the default settings could remove what that config keeps; give it with --config, or an \
             empty file to use the defaults",
        )
    }
}
