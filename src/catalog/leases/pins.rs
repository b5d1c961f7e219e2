//! Which pins are in force, for the sweeps of rows.

use crate::catalog::Result;
use crate::catalog::db::{Db, Row, Value};
use crate::time::Timestamp;

/// The dataset and version of each pin whose lease was renewed after `expired_by`: of all datasets,
/// or `only` of those with these ids.
pub(in crate::catalog) fn pins_in_force(
    db: &mut Db,
    expired_by: Option<Timestamp>,
    only: Option<&[Value]>,
) -> Result<Vec<(String, i64)>> {
    let sql = "SELECT dataset_id, version, \
               (SELECT renewed_at FROM lakesweep_leases l WHERE l.holder = p.holder) \
               FROM lakesweep_pins p";
    let mut pins = Vec::new();
    let add = |row: Row<'_>| {
        let renewed_at: Option<Timestamp> = row.get(2)?;
        if renewed_at.is_none() || renewed_at > expired_by {
            pins.push((row.get(0)?, row.get(1)?));
        }
        Ok(())
    };
    match only {
        Some(ids) => db.each_in(&format!("{sql} WHERE dataset_id IN ({{list}})"), ids, add)?,
        None => db.each(sql, &[], add)?,
    }
    Ok(pins)
}
