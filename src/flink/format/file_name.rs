//! The names that Flink's file systems give to unfinished files and to checksums.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use super::uuid::{self, LEN, MARKER};

/// The `NAME` and the uuid of `.NAME.inprogress.UUID`.
#[inline]
pub(crate) fn split_in_progress(name: &OsStr) -> Option<(&[u8], u128)> {
    let (rest, id) = name.as_bytes().strip_prefix(b".")?.split_last_chunk::<LEN>()?;
    Some((rest.strip_suffix(MARKER)?, uuid::whole(id)?))
}

/// The file that a checksum file is for. Hadoop's local file system writes `.NAME.crc` beside `NAME`.
#[inline]
pub(crate) fn checked_by(name: &OsStr) -> Option<&OsStr> {
    name.as_bytes().strip_prefix(b".")?.strip_suffix(b".crc").map(OsStr::from_bytes)
}
