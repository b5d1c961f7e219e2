//! Notices archived versions that a dataset retains again.

use std::collections::{BTreeMap, BTreeSet};

use crate::catalog;
use crate::report::{Pass, RunId, first_few, shell_flag};
use crate::retention::{DatasetId, ListedDatasets, RetentionBasis};
use crate::run::Run;

/// Says which `undo` brings such versions back. A sweep never restores them itself, because
/// their id may by now belong to another dataset.
pub(super) fn report(
    run: &mut Run<'_>,
    pass: &mut Pass,
    listed: &ListedDatasets,
) -> catalog::Result<()> {
    let mut wanted: BTreeMap<RunId, BTreeSet<DatasetId>> = BTreeMap::new();
    run.with_retry(|catalog| {
        catalog.read_versions(|tables| {
            tables.each_archived(|deleted_by, archived| {
                let retention = listed.retention_of(archived.id);
                // A damaged entry keeps everything only as a precaution.
                let is_damaged = matches!(retention.basis, RetentionBasis::Damaged(_));
                if !is_damaged && retention.retained_among(archived.versions).is_some() {
                    wanted.entry(deleted_by).or_default().insert(archived.id.clone());
                }
            })
        })
    })?;
    let only = shell_flag("only", &pass.target);
    for (deleted_by, ids) in wanted.into_iter().rev() {
        let names: Vec<_> = ids.iter().map(|id| format!("{:?}", id.as_str())).collect();
        pass.count_wanted_again();
        pass.refuse(format!(
            "run {deleted_by} deleted versions that are now retained, of the dataset {}; \
             `lakesweep undo {deleted_by} {only}` brings them back",
            first_few(&names, 1)
        ));
    }
    Ok(())
}
