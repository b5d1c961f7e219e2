//! Counts of rows and files.

use serde::{Deserialize, Serialize};

/// How many rows or files, and their size where that is known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Amount {
    /// Rows in a catalog pass, otherwise files.
    pub count: u64,
    /// The size of the files; zero for rows.
    pub bytes: u64,
}

impl Amount {
    pub(crate) fn rows(count: u64) -> Self {
        Self { count, bytes: 0 }
    }

    pub(crate) fn file(bytes: u64) -> Self {
        Self { count: 1, bytes }
    }
}

impl std::ops::AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        self.count += other.count;
        self.bytes += other.bytes;
    }
}

impl std::ops::Sub for Amount {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { count: self.count - other.count, bytes: self.bytes - other.bytes }
    }
}

impl std::iter::Sum for Amount {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        let mut total = Self::default();
        amounts.for_each(|amount| total += amount);
        total
    }
}
