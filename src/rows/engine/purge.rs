//! Purges archived rows once `quarantine.keep` has passed.

use crate::catalog::Catalog;
use crate::catalog::archive::{ArchivedRun, BatchFilter};
use crate::config::{CATALOG_TARGET, Config};
use crate::report::{Amount, Outcome, Pass, Reason};
use crate::run::{Halt, Run};
use crate::time::Timestamp;

/// Batches purged in one transaction. Each holds a few megabytes at most.
const BATCHES_AT_ONCE: usize = 4;

#[derive(Debug, thiserror::Error)]
#[error("their time in the archive ended {0}")]
struct KeepEnded(Timestamp);

impl Reason for KeepEnded {
    fn code(&self) -> &'static str {
        "keep_ended"
    }
}

/// Purges what is due of `target`'s archive, or in a plan says what is. Reports what is left.
pub(crate) fn purge_and_measure(
    run: &mut Run<'_>,
    pass: &mut Pass,
    target: &str,
) -> Result<(), Halt> {
    let targets = row_targets(run.config);
    let mut left = Amount::default();
    for archived in run.with_retry(Catalog::archived_runs)? {
        // The first target also looks after the archives of targets that the config no longer has.
        let is_abandoned = !targets.contains(&archived.target.as_str());
        if archived.target != target && !(is_abandoned && targets.first() == Some(&target)) {
            continue;
        }
        let due = purge_time(run.config, &archived);
        if due > run.now() {
            left += archived.amount;
        } else {
            purge(run, pass, &archived, KeepEnded(due))?;
        }
    }
    if left != Amount::default() {
        pass.measure("archived_rows", left.count);
        pass.measure("archive_bytes", left.bytes);
    }
    Ok(())
}

/// The time from which a sweep under `config` purges these rows.
pub(crate) fn purge_time(config: &Config, archived: &ArchivedRun) -> Timestamp {
    let mut keep = config.quarantine.keep_for(archived.keep);
    if !row_targets(config).contains(&archived.target.as_str()) {
        // Another config may be sweeping that target, so this one never shortens its time.
        keep = keep.max(config.quarantine.default_keep_for(archived.keep));
    }
    archived.started_at.plus(keep)
}

fn row_targets(config: &Config) -> Vec<&str> {
    match &config.catalog.tables[..] {
        [] => vec![CATALOG_TARGET],
        tables => tables.iter().map(|table| table.name.as_str()).collect(),
    }
}

fn purge(
    run: &mut Run<'_>,
    pass: &mut Pass,
    archived: &ArchivedRun,
    reason: KeepEnded,
) -> Result<(), Halt> {
    let item = format!("what run {} deleted from {}", archived.run, archived.target);
    let filter =
        BatchFilter { run: Some(archived.run), target: Some(&archived.target), label: None };
    // Oldest first: what a crash leaves of a run are then parents, which can still be restored.
    let mut batches = run.with_retry(|catalog| catalog.archived_batches(filter))?;
    batches.reverse();
    for (index, some) in batches.chunks(BATCHES_AT_ONCE).enumerate() {
        if !run.is_plan() {
            run.check_stop()?;
            let done = (index * BATCHES_AT_ONCE) as u64;
            run.progress("purging the archive", done, Some(batches.len() as u64));
            run.with_retry(|catalog| catalog.keep_bars_of(some))?;
            run.with_retry(|catalog| catalog.purge_batches(some))?;
        }
        some.iter().for_each(|batch| pass.record(Outcome::Purged, &reason, &item, batch.amount));
    }
    Ok(())
}
