//! The epoch, which stops a leader that has been replaced and does not know it yet.

use serde::Serialize;

use super::db::{Db, params};
use super::{Catalog, Error, Result, damaged, now};
use crate::report::RunId;
use crate::time::Timestamp;

/// The number of a term of leadership. It only rises, whatever happens to etcd.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Epoch(pub i64);

/// What the catalog knows of its leaders.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Leadership {
    /// A random name that tells this catalog from any other.
    pub catalog_id: String,
    /// The newest epoch; 0 before the first leader.
    pub epoch: Epoch,
    /// The replica that raised it.
    pub leader: Option<String>,
    /// When it did.
    pub since: Option<Timestamp>,
}

impl Catalog {
    /// The newest epoch, and who raised it.
    pub fn leadership(&mut self) -> Result<Leadership> {
        let sql = "SELECT catalog_id, epoch, leader, leader_since FROM lakesweep_state";
        let mut rows = self.db.rows(sql, &[], |row| {
            let (catalog_id, epoch) = (row.get(0)?, Epoch(row.get(1)?));
            Ok(Leadership { catalog_id, epoch, leader: row.get(2)?, since: row.get(3)? })
        })?;
        rows.pop().ok_or_else(|| damaged("lakesweep_state"))
    }

    /// Begins a new epoch, which fences every earlier one, and binds this connection to it.
    #[doc(hidden)]
    pub fn raise_epoch(&mut self, replica: &str) -> Result<Epoch> {
        let sql = "UPDATE lakesweep_state SET epoch = epoch + 1, leader = $1, leader_since = $2 \
                   RETURNING epoch";
        self.epoch = None;
        let epoch = self.write(|db| {
            let now = now(db)?;
            db.scalar(sql, &params![replica, now])?
                .map(Epoch)
                .ok_or_else(|| damaged("lakesweep_state"))
        })?;
        self.epoch = Some(epoch);
        Ok(epoch)
    }

    /// From now on this connection's transactions commit only while `epoch` is the newest.
    #[doc(hidden)]
    pub fn set_fence(&mut self, epoch: Option<Epoch>) {
        self.epoch = epoch;
    }

    /// Fails if this connection's epoch or run is superseded. For work outside the database.
    pub(crate) fn check_fence(&mut self) -> Result<()> {
        check(&mut self.db, self.epoch, self.run)
    }
}

pub(super) fn check(db: &mut Db, epoch: Option<Epoch>, run: Option<RunId>) -> Result<()> {
    if epoch.is_none() && run.is_none() {
        return Ok(());
    }
    // The row lock makes a new leader wait until this transaction has ended.
    let lock = db.dialect().pick("", " FOR SHARE");
    let sql = format!("SELECT epoch, last_run FROM lakesweep_state{lock}");
    let state = db.rows(&sql, &[], |row| Ok((Epoch(row.get(0)?), RunId(row.get(1)?))))?.pop();
    let (newest, last_run) = state.ok_or_else(|| damaged("lakesweep_state"))?;
    match epoch.is_none_or(|epoch| epoch == newest) && run.is_none_or(|run| run == last_run) {
        true => Ok(()),
        false => Err(Error::Fenced),
    }
}
