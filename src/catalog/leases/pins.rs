//! The dataset versions that leases hold.

use super::Ledger;
use crate::catalog::db::{Db, params};
use crate::catalog::{Catalog, Error, Result, datasets};
use crate::retention::{DatasetId, Version};

impl Catalog {
    /// Runs `work` in a transaction that no sweep of the dataset overlaps. It opens the [`Ledger`]
    /// itself, as late as it can, so that no renewal waits for the dataset.
    pub(crate) fn write_dataset<T, E: From<Error>>(
        &mut self,
        dataset: &DatasetId,
        work: impl FnOnce(&mut Db) -> Result<T, E>,
    ) -> Result<T, E> {
        self.write(|db| {
            datasets::lock(db, &params![dataset.as_str()])?;
            work(db)
        })
    }
}

impl Ledger<'_> {
    pub fn has_pin(&mut self, holder: &str, dataset: &DatasetId, version: Version) -> Result<bool> {
        let sql =
            "SELECT 1 FROM lakesweep_pins WHERE dataset_id = $1 AND version = $2 AND holder = $3";
        Ok(self.db.scalar::<i64>(sql, &params![dataset.as_str(), version.0, holder])?.is_some())
    }

    /// Pins a version that has not been swept, and renews the lease.
    pub fn pin(&mut self, holder: &str, dataset: &DatasetId, version: Version) -> Result<()> {
        let is_new = !self.has_pin(holder, dataset, version)?;
        datasets::pin(self.db, dataset, version, holder)?;
        self.add_held(&[(holder, is_new.into())])
    }

    pub fn unpin(&mut self, holder: &str, dataset: &DatasetId, version: Version) -> Result<()> {
        let sql =
            "DELETE FROM lakesweep_pins WHERE dataset_id = $1 AND version = $2 AND holder = $3";
        let removed = self.db.execute(sql, &params![dataset.as_str(), version.0, holder])?;
        self.remove_held(&[(holder, removed)])
    }

    /// Ends leases that cover no more files, and says how many pins that released.
    pub fn end(&mut self, holders: &[&str]) -> Result<u64> {
        let holders: Vec<_> = holders.iter().map(|&holder| params![holder]).collect();
        self.db.execute_many("DELETE FROM lakesweep_leases WHERE holder = $1", &holders)?;
        let released =
            self.db.execute_many("DELETE FROM lakesweep_pins WHERE holder = $1", &holders);
        Ok(released?.iter().sum())
    }

    /// The highest version that the dataset has stored, pinned, swept or made current.
    pub fn last_version(&mut self, dataset: &DatasetId) -> Result<Option<Version>> {
        let sql = "SELECT max(version) FROM (
            SELECT current_version AS version FROM datasets WHERE id = $1
            UNION ALL SELECT max(version) FROM partition_chunks WHERE dataset_id = $1
            UNION ALL SELECT max(version) FROM multi_splits WHERE dataset_id = $1
            UNION ALL SELECT max(version) FROM lakesweep_pins WHERE dataset_id = $1
            UNION ALL SELECT max(last_version) FROM lakesweep_swept WHERE dataset_id = $1
        ) AS versions";
        Ok(self.db.scalar::<Option<i64>>(sql, &params![dataset.as_str()])?.flatten().map(Version))
    }
}
