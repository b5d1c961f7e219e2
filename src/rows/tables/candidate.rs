//! A row that an entry's rule lets go, and what a run remembers of single rows.

use std::fmt;
use std::sync::Mutex;

use serde::{Deserialize, Serialize};

use super::graph::TableId;
use super::spool::scratch_error;
use crate::catalog::Result;
use crate::catalog::tables::{RowAddress, RowMarks};
use crate::sync::lock;

/// A row that goes unless its family is held.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Candidate {
    pub address: RowAddress,
    pub id: String,
    pub version: Option<i64>,
    pub fingerprint: u64,
    /// Whether `keep` returns its dataset at all.
    pub is_listed: bool,
    /// Under `keep`, when its grace began, in milliseconds.
    pub unwanted_since: i64,
    /// Such a row only counts toward what will go later.
    pub is_in_grace: bool,
}

/// A row as reports name it.
#[derive(Clone, Copy)]
pub(super) struct RowName<'a> {
    pub id: &'a str,
    pub version: Option<i64>,
}

impl Candidate {
    pub fn name(&self) -> RowName<'_> {
        RowName { id: &self.id, version: self.version }
    }
}

impl fmt::Display for RowName<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.id.trim().is_empty() {
            true => write!(f, "{:?}", self.id)?,
            false => f.write_str(self.id)?,
        }
        self.version.map_or(Ok(()), |version| write!(f, ", version {version}"))
    }
}

/// What keeps a row, and with it every family that it is in. Of several, the first listed counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Obstacle {
    /// It is no longer there.
    Missing,
    /// It has been written, or has become wanted, since the survey.
    Changed,
    Leased,
    /// A row of this table, which stays, points at it.
    PointedAt(TableId),
    /// A trigger on this table refused its delete.
    Vetoed(TableId),
    /// Another transaction has locked a row of this table.
    Busy(TableId),
    /// It is in a chain or cycle of keys that no transaction can hold.
    TooLarge,
    /// Not all of the rows that point at it have been read.
    Unexplored,
}

impl Obstacle {
    /// Whether it may be out of the way later in the same run.
    pub fn may_pass(self) -> bool {
        matches!(self, Self::Busy(_) | Self::TooLarge | Self::Unexplored)
    }
}

/// How a row stands that a run can meet more than once.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Mark {
    Due(Candidate),
    Stays(Obstacle),
    /// It has been deleted or, in a plan, would have been.
    Gone,
}

/// The [`Mark`]s of one run.
pub(super) struct Marks(Mutex<RowMarks>);

impl Marks {
    pub fn new() -> Result<Self> {
        Ok(Self(Mutex::new(RowMarks::new()?)))
    }

    pub fn set(&self, table: TableId, row: &RowAddress, mark: &Mark) -> Result<()> {
        let bytes = postcard::to_allocvec(mark).map_err(scratch_error)?;
        lock(&self.0).set(table, row, &bytes)
    }

    pub fn get(&self, table: TableId, row: &RowAddress) -> Result<Option<Mark>> {
        let bytes = lock(&self.0).get(table, row)?;
        bytes.map(|bytes| postcard::from_bytes(&bytes).map_err(scratch_error)).transpose()
    }
}
