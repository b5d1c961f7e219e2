//! Selects rows that lie close together, as old rows usually do. Stepping through their range is
//! about twice as fast as building an index of a list and seeking each one.

use crate::catalog::db::{Value, params};
use crate::catalog::tables::table::RowAddress;

/// A range is used if it has at most this many rowids for each one that is selected.
const MAX_SPREAD: u64 = 4;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct RowidRange {
    first: i64,
    last: i64,
    /// A byte for each rowid of the range, which is 1 if it is selected.
    mask: Vec<u8>,
}

impl RowidRange {
    /// `None` if these are not rowids, or are too far apart.
    pub fn around(addresses: &[&RowAddress]) -> Option<Self> {
        let rowids: Vec<_> = addresses.iter().map(|row| row.number()).collect::<Option<_>>()?;
        let (first, last) = (*rowids.iter().min()?, *rowids.iter().max()?);
        if last.abs_diff(first) >= MAX_SPREAD * rowids.len() as u64 {
            return None;
        }
        let mut mask = vec![0; last.abs_diff(first) as usize + 1];
        rowids.iter().for_each(|rowid| mask[rowid.abs_diff(first) as usize] = 1);
        Some(Self { first, last, mask })
    }

    /// The condition that the expression `rowid` is selected. It adds its parameters to `params`.
    pub fn condition(self, rowid: &str, params: &mut Vec<Value>) -> String {
        let [first, last, mask] = [1, 2, 3].map(|offset| params.len() + offset);
        let in_range = format!("{rowid} BETWEEN ${first} AND ${last}");
        params.extend(params![self.first, self.last]);
        if !self.mask.contains(&0) {
            return in_range;
        }
        params.push(self.mask.into());
        format!("{in_range} AND substr(${mask}, {rowid} - ${first} + 1, 1) = x'01'")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn around(rowids: &[i64]) -> Option<RowidRange> {
        let addresses: Vec<_> = rowids.iter().copied().map(RowAddress::Number).collect();
        RowidRange::around(&addresses.iter().collect::<Vec<_>>())
    }

    #[test]
    fn a_range_selects_no_rowid_in_its_gaps() {
        let expected = RowidRange { first: -1, last: 1, mask: vec![1, 0, 1] };
        assert_eq!(around(&[1, -1, 1]), Some(expected));
    }

    #[test]
    fn rowids_that_are_far_apart_form_no_range() {
        assert_eq!(around(&[1, 9]), None);
        assert_eq!(around(&[i64::MIN, i64::MAX]), None);
        assert_eq!(around(&[]), None);
    }
}
