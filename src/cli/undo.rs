//! The `undo` command, and the hint that leads to it.

use std::process::ExitCode;

use serde_json::json;

use super::args::Which;
use super::commands::exit_code;
use super::{Failure, Global, render};
use crate::catalog::Catalog;
use crate::config::flink::Location;
use crate::report::{Outcome, Plain, Report, Status};
use crate::sweep;

pub(super) fn run(
    global: &Global,
    output: Option<Location>,
    Which(run): Which,
) -> Result<ExitCode, Failure> {
    let config = global.base_config(output.is_some())?;
    let mut roots = config.roots();
    roots.extend(match output {
        Some(Location::Local(path)) => {
            Some(Location::Local(std::path::absolute(path).map_err(Failure::failed)?))
        }
        other => other,
    });
    // The quarantine is enough by itself, so a catalog that is lost must not stand in the way.
    let history = Catalog::open_read_only(&config.catalog).and_then(|mut catalog| {
        let record = run.map(|run| catalog.run(run)).transpose()?.flatten();
        Ok((catalog.quarantine_places()?, record))
    });
    let (places, record) = history.unwrap_or_default();
    let started_at = record.as_ref().map(|record| record.started_at);
    let undone = sweep::undo(&roots, &places, run, started_at).map_err(Failure::failed)?;
    let Some((run, passes)) = undone else {
        return Err(Failure::failed(match (run, record) {
            (Some(run), Some(record))
                if record.files_moved == 0 && record.finished_at.is_some() =>
            {
                format!("run {run} moved no file, and deleted rows cannot be put back")
            }
            _ if roots.is_empty() && places.is_empty() => {
                "no folder is known to look in; give the --config, --catalog or --flink-output \
                 that the sweep had"
                    .into()
            }
            (Some(run), Some(_)) => format!(
                "no file of run {run} is left in quarantine; they were put back already, or purged \
                 after `quarantine.keep`"
            ),
            (Some(run), None) => {
                format!(
                    "there is no run {run} in the history or the quarantine; see `lakesweep runs`"
                )
            }
            (None, _) => "no file of any run is in quarantine".into(),
        }));
    };
    let status = Status::after(&passes);
    let document = json!({ "run": run, "status": status, "passes": passes });
    global.print(&document, || render::undone(run, &passes, global.verbose));
    exit_code(status)
}

/// How to undo a run, if it moved files. Every catalog has a run of this number, so the command
/// repeats the flags that chose this one.
pub(super) fn hint(global: &Global, output: Option<&str>, report: &Report) -> String {
    let moved = report.passes.iter().any(|pass| pass.total(Outcome::Quarantined).count > 0);
    let Some(run) = report.run.filter(|_| moved) else { return String::new() };
    let config = global.config.as_ref().map(|path| path.to_string_lossy());
    let catalog = global.catalog.as_deref().filter(|catalog| !may_hold_password(catalog));
    let mut command = format!("lakesweep undo {run}");
    for (flag, value) in
        [("config", config.as_deref()), ("catalog", catalog), ("flink-output", output)]
    {
        if let Some(value) = value {
            let joint = if value.starts_with('-') { '=' } else { ' ' };
            let quoted = shlex::try_quote(value).expect("an argument holds no NUL");
            command += &format!(" --{flag}{joint}{quoted}");
        }
    }
    let rest = if catalog == global.catalog.as_deref() { "" } else { ", with the same --catalog," };
    format!("`{}`{rest} puts the files back.\n", Plain(&command))
}

/// In a URL, a password stands before an `@` or in the query.
fn may_hold_password(catalog: &str) -> bool {
    catalog.split_once("://").is_some_and(|(_, url)| {
        url.contains('?')
            || url.contains("password=")
            || url.rsplit_once('@').is_some_and(|(user, _)| user.contains(':'))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_catalog_is_repeated_only_if_it_cannot_hold_a_password() {
        for secret in ["postgres://me:p@ss@db/lake", "postgres://db/lake?password=p"] {
            assert!(may_hold_password(secret), "{secret}");
        }
        for plain in ["a:b@c.db", "postgres://me@db:5432/lake"] {
            assert!(!may_hold_password(plain), "{plain}");
        }
    }
}
