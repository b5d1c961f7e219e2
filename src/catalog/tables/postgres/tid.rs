//! A row's `ctid` as a number: its block, followed by 16 bits for its place in the block. Printing and
//! parsing these as text would cost the server about as much as fetching the rows.

use bytes::{BufMut, BytesMut};
use postgres_protocol::IsNull;
use postgres_protocol::types::{ArrayDimension, array_to_sql};
use postgres_types::Type;

const TID_BYTES: usize = 6;

/// Such as `(12,3)`.
pub(super) fn show(tid: i64) -> String {
    format!("({},{})", tid >> 16, tid & 0xffff)
}

/// A parameter of the type `tid[]`.
pub(super) fn binary_array(tids: &[i64]) -> Vec<u8> {
    let (mut array, length) =
        (BytesMut::new(), ArrayDimension { len: tids.len() as i32, lower_bound: 1 });
    let encode = |&tid: &i64, out: &mut BytesMut| {
        out.put_int(tid, TID_BYTES);
        Ok(IsNull::No)
    };
    array_to_sql([length], Type::TID.oid(), tids, encode, &mut array)
        .expect("an element is never too long");
    array.into()
}
