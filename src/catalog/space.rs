//! The space that deleted rows leave in a SQLite catalog, and giving it back.

use serde::Serialize;

use super::db::{Db, Dialect};
use super::{Catalog, Result};

/// What one step of compaction gives back, which takes well under a sweep's transaction.
const STEP_BYTES: u64 = 2 << 20;

/// The size of a SQLite catalog.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Space {
    /// The whole database.
    pub total_bytes: u64,
    /// The part that is free for new rows.
    pub reusable_bytes: u64,
}

impl Catalog {
    /// The size of a SQLite catalog. PostgreSQL's space is its own vacuum's business.
    pub(crate) fn space(&mut self) -> Result<Option<Space>> {
        if self.db.dialect() != Dialect::Sqlite {
            return Ok(None);
        }
        let page = pragma(&mut self.db, "page_size")?;
        Ok(Some(Space {
            total_bytes: page * pragma(&mut self.db, "page_count")?,
            reusable_bytes: page * pragma(&mut self.db, "freelist_count")?,
        }))
    }

    /// Whether [`Self::compact_step`] can do anything: only in a SQLite file that `init` made.
    pub(crate) fn can_compact(&mut self) -> Result<bool> {
        const INCREMENTAL: u64 = 2;
        Ok(self.db.dialect() == Dialect::Sqlite
            && self.config.tables.is_empty()
            && pragma(&mut self.db, "auto_vacuum")? == INCREMENTAL)
    }

    /// Gives a little free space back to the file system, and says how many bytes. Zero: no more.
    pub(crate) fn compact_step(&mut self) -> Result<u64> {
        if !self.can_compact()? || pragma(&mut self.db, "freelist_count")? == 0 {
            return Ok(0);
        }
        let (returned, _) = self.write_in_turn(|db| {
            let (page, before) = (pragma(db, "page_size")?, pragma(db, "page_count")?);
            db.each(&format!("PRAGMA incremental_vacuum({})", STEP_BYTES / page), &[], |_| Ok(()))?;
            Ok(page * (before - pragma(db, "page_count")?))
        })?;
        Ok(returned)
    }
}

fn pragma(db: &mut Db, name: &str) -> Result<u64> {
    Ok(db.scalar(&format!("PRAGMA {name}"), &[])?.unwrap_or(0))
}
