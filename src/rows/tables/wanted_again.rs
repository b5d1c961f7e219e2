//! Reports archived rows that the `keep` rule now retains. They are not restored automatically,
//! because their id may have been reused.

use super::candidate::RowName;
use super::survey::SurveyedEntry;
use crate::catalog::Result;
use crate::catalog::archive::{ArchivedRun, BatchFilter};
use crate::catalog::tables::ArchivedKeys;
use crate::report::{Pass, shell_flag};
use crate::run::Run;

/// `keep` is asked about this many archived rows at a time.
const KEYS_AT_ONCE: usize = 50_000;

/// `targets` names the entries whose deletes can reach this entry's table.
pub(super) fn report(
    run: &mut Run<'_>,
    pass: &mut Pass,
    entry: &SurveyedEntry<'_>,
    targets: &[&str],
) -> Result<()> {
    let archived_runs = run.with_retry(|catalog| catalog.archived_runs())?;
    for archived in
        archived_runs.iter().filter(|archived| targets.contains(&archived.target.as_str()))
    {
        if let Some((id, version)) = first_wanted(run, entry, archived)? {
            let (row, number) = (RowName { id: &id, version }, archived.run);
            pass.count_wanted_again();
            pass.refuse(format!(
                "`keep` retains {row} again, whose rows run {number} deleted; unless that id now \
                 means something else, run `lakesweep undo {number} {}`",
                shell_flag("only", &archived.target)
            ));
        }
    }
    Ok(())
}

fn first_wanted(
    run: &mut Run<'_>,
    entry: &SurveyedEntry<'_>,
    archived: &ArchivedRun,
) -> Result<Option<(String, Option<i64>)>> {
    let filter =
        BatchFilter { run: Some(archived.run), target: Some(&archived.target), label: None };
    let batches = run.with_retry(|catalog| catalog.archived_batches(filter))?;
    let (mut keys, show_progress_or_stop) =
        (ArchivedKeys::default(), run.tick("reading the archive"));
    for (index, batch) in batches.iter().enumerate() {
        show_progress_or_stop(index as u64)?;
        for rows in run.with_retry(|catalog| catalog.archived_rows(batch.id))? {
            keys.add(&entry.rule, &rows);
        }
        if keys.len() >= KEYS_AT_ONCE || index + 1 == batches.len() {
            let keys = std::mem::take(&mut keys);
            if let Some(wanted) =
                run.with_retry(|catalog| catalog.first_wanted_again(&entry.rule, &keys))?
            {
                return Ok(Some(wanted));
            }
        }
    }
    Ok(None)
}
