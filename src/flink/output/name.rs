//! The names that Flink's file sinks give their files.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use memchr::memmem;

use crate::flink::format::file_name::{checked_by, split_in_progress};
use crate::flink::format::uploads::UploadId;
use crate::flink::format::uuid::{self, LEN, MARKER};
use crate::storage::UploadName;

/// What the name of a temporary file tells. That is `.NAME.inprogress.UUID` or, on S3:
///
/// - `NAME?uploadId=ID`, as which an open upload is listed;
/// - `_NAME_tmp_UUID`, a tail of the Hadoop plugin, with the bytes that a checkpoint found unsent;
/// - `UUID` in the folder `.incomplete/ID`, a tail of the native plugin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct TemporaryName {
    /// The uuid that this file alone has, or what stands for an upload's id.
    pub id: u128,
    /// The uuid in `NAME`. `FileSink` draws one for each bucket, the SQL connector one for the whole
    /// job, and the legacy sink puts none there.
    pub bucket: Option<u128>,
}

impl TemporaryName {
    /// For a file that [`Self::in_folder`] has accepted.
    pub fn of(name: &OsStr) -> Option<Self> {
        let (finished, id) = split_in_progress(name).or_else(|| split_on_s3(name))?;
        Some(Self { id, bucket: uuid::last_in(finished) })
    }

    /// The name of any file, if Flink makes such a temporary or checksum file on this kind of store.
    pub fn in_folder(folder: &Path, name: &OsStr, is_on_s3: bool) -> Option<Self> {
        let is_temporary = split_in_progress(checked_by(name).unwrap_or(name)).is_some()
            || is_on_s3
                && (name.len() != LEN || upload_of_native_tails(folder).is_some())
                && split_on_s3(name).is_some();
        is_temporary.then(|| Self::of_file_or_checksum(name))?
    }

    /// Also accepts the name of a temporary file's checksum file.
    pub fn of_file_or_checksum(name: &OsStr) -> Option<Self> {
        Self::of(checked_by(name).unwrap_or(name))
    }

    /// The name that a temporary file gets when it is committed.
    pub fn finished_name(name: &OsStr) -> Option<&OsStr> {
        split_in_progress(name).map(|(finished, _)| OsStr::from_bytes(finished))
    }
}

/// The finished name, as far as it is known, and the uuid of an upload or a tail.
fn split_on_s3(name: &OsStr) -> Option<(&[u8], u128)> {
    if let Some(upload) = UploadName::of(name) {
        let id = UploadId::of(upload.id.as_bytes()).filter(|_| is_part_file(upload.target))?;
        return Some((upload.target.as_bytes(), id.as_uuid()));
    }
    let (rest, id) = name.as_bytes().split_last_chunk::<LEN>()?;
    let finished = if rest.is_empty() { rest } else { target_of_tail(name)?.as_bytes() };
    Some((finished, uuid::whole(id)?))
}

/// Whether a sink could have chosen this name: `PREFIX-UUID-N`, `PREFIX-UUID-SUBTASK-N` or
/// `PREFIX-SUBTASK-N`, and any suffix. The uploads of other programs are not ours to judge.
fn is_part_file(name: &str) -> bool {
    /// What follows a dash and a number.
    fn after_number(text: &str) -> Option<&str> {
        let digits = text.strip_prefix('-')?;
        Some(digits.trim_start_matches(|c: char| c.is_ascii_digit()))
            .filter(|rest| rest.len() < digits.len())
    }
    let mut uuids = name
        .as_bytes()
        .windows(LEN)
        .enumerate()
        .filter(|(_, text)| uuid::whole(text).is_some())
        .peekable();
    match uuids.peek() {
        Some(_) => uuids.any(|(start, _)| after_number(&name[start + LEN..]).is_some()),
        None => name
            .match_indices('-')
            .any(|(dash, _)| after_number(&name[dash..]).and_then(after_number).is_some()),
    }
}

/// The name of the finished file that a tail of the Hadoop plugin is for.
pub(super) fn target_of_tail(name: &OsStr) -> Option<&OsStr> {
    let (rest, _) = name.as_bytes().strip_prefix(b"_")?.split_last_chunk::<LEN>()?;
    rest.strip_suffix(b"_tmp_").map(OsStr::from_bytes)
}

/// The id of the upload whose tails the native plugin keeps in this folder.
pub(super) fn upload_of_native_tails(folder: &Path) -> Option<&OsStr> {
    folder
        .file_name()
        .filter(|_| folder.parent().is_some_and(|parent| parent.ends_with(".incomplete")))
}

/// The place of a file among those of one `FileSink` bucket, from a name such as `part-UUID-7.json`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct PartNumber {
    pub bucket: u128,
    pub number: u64,
}

impl PartNumber {
    /// `None` for the files of other sinks, which use a number again after a restore, and for the
    /// results of compaction, which take the name of one of their inputs.
    pub fn of(name: &OsStr) -> Option<Self> {
        let name = split_in_progress(name).map_or(name.as_bytes(), |(finished, _)| finished);
        let start = name.windows(LEN).rposition(|text| uuid::whole(text).is_some())?;
        let after_uuid = name[start + LEN..].strip_prefix(b"-")?;
        let (digits, suffix) =
            after_uuid.split_at(after_uuid.iter().take_while(|byte| byte.is_ascii_digit()).count());
        let has_subtask = matches!(suffix, [b'-', b'0'..=b'9', ..]);
        if has_subtask || memmem::find(&name[..start], b"compacted-").is_some() {
            return None;
        }
        let number: u32 = str::from_utf8(digits).ok()?.parse().ok()?;
        Some(Self { bucket: uuid::whole(&name[start..])?, number: number.into() })
    }
}

/// Whether this is a file that the SQL connector has committed, and has yet to compact.
pub(super) fn is_uncompacted(name: &OsStr) -> bool {
    name.as_bytes().starts_with(b".uncompacted-")
}

/// Whether this is a folder in which a batch job of the SQL connector collects its files.
pub(super) fn is_staging_folder(name: &OsStr) -> bool {
    name.as_bytes().starts_with(b".staging_")
}

/// Where the records of a hidden, committed file are after compaction, if it was the first input.
pub(super) fn after_compaction(committed: &Path) -> Option<PathBuf> {
    let hidden = committed.file_name()?.as_bytes().strip_prefix(b".")?;
    let name = [b"compacted-", hidden.strip_prefix(b"uncompacted-").unwrap_or(hidden)].concat();
    Some(committed.with_file_name(OsStr::from_bytes(&name)))
}

/// Whether this is the finished name of a file that its sink will compact. Such a name is hidden.
pub(super) fn awaits_compaction(finished: &OsStr) -> bool {
    finished.as_bytes().starts_with(b".")
}

/// Whether this is the temporary file of a compaction. It has the bucket uuid of one of its inputs,
/// which an earlier job may have written.
pub(super) fn is_compaction_result(name: &OsStr) -> bool {
    name.as_bytes().starts_with(b".compacted-")
}

/// The name that a file with this uuid has until it is finished.
pub(super) fn temporary_name(finished: &OsStr, id: u128) -> OsString {
    let id = ::uuid::Uuid::from_u128(id).to_string();
    OsStr::from_bytes(&[b".", finished.as_bytes(), MARKER, id.as_bytes()].concat()).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    const A: &str = "0a9eb6f5-1316-4b9d-a2d1-f98283e45521";
    const B: &str = "6c3b1c23-d09f-404c-8460-531842c4c3e9";

    fn parse(name: String) -> Option<TemporaryName> {
        TemporaryName::of(name.as_ref())
    }

    #[test]
    fn every_sinks_temporary_name_is_understood() {
        let id = 0x6c3b1c23_d09f_404c_8460_531842c4c3e9;
        let bucket = Some(0x0a9eb6f5_1316_4b9d_a2d1_f98283e45521);
        for prefix in [".part", "..uncompacted-part", ".compacted-part", &format!(".{B}")] {
            let name = format!("{prefix}-{A}-7.json.inprogress.{B}");
            assert_eq!(parse(name), Some(TemporaryName { id, bucket }));
        }
        assert_eq!(
            parse(format!(".part-0-1.inprogress.{B}")),
            Some(TemporaryName { id, bucket: None })
        );
    }

    #[test]
    fn only_the_file_sinks_own_parts_have_a_number() {
        let number = |name: String| PartNumber::of(name.as_ref()).map(|part| part.number);
        assert_eq!(number(format!("part-{A}-17.json")), Some(17));
        assert_eq!(number(format!("..part-{A}-3.inprogress.{B}")), Some(3));
        for other in [
            format!("part-{A}-0-3"),
            format!("compacted-part-{A}-3"),
            format!(".part-0-3.inprogress.{B}"),
        ] {
            assert_eq!(number(other.clone()), None, "{other}");
        }
    }

    #[test]
    fn no_other_name_is_temporary() {
        for name in [
            format!(".part-{A}-0"),
            format!("part-0-1.inprogress.{B}"),
            format!(".part-0-1.inprogress.{B}.bak"),
            format!("..part-0-1.inprogress.{B}.crc"),
            format!(".part-0-1.inprogress.{}", B.to_uppercase()),
            format!(".part-0-1.inprogress.{}", &B[1..]),
            format!(".inprogress.{B}"),
        ] {
            assert_eq!(parse(name.clone()), None, "{name}");
        }
    }
}
