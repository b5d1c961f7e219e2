//! The names that Flink's file sinks give their files.

use std::ffi::OsStr;

use super::format::uuid::{self, LEN, MARKER};

/// What the name `.NAME.inprogress.UUID` tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Temporary {
    /// The uuid that this file alone has.
    pub id: u128,
    /// The uuid in `NAME`, which all files of one writer share. The legacy sink puts none there.
    pub writer: Option<u128>,
}

impl Temporary {
    pub(crate) fn named(name: &OsStr) -> Option<Self> {
        let (rest, id) = name.as_encoded_bytes().split_last_chunk::<LEN>()?;
        let finished = rest.strip_prefix(b".")?.strip_suffix(MARKER)?;
        Some(Self { id: uuid::whole(id)?, writer: uuid::last_in(finished) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const A: &str = "0a9eb6f5-1316-4b9d-a2d1-f98283e45521";
    const B: &str = "6c3b1c23-d09f-404c-8460-531842c4c3e9";

    fn parse(name: String) -> Option<Temporary> {
        Temporary::named(name.as_ref())
    }

    #[test]
    fn every_sinks_temporary_name_is_understood() {
        let id = 0x6c3b1c23_d09f_404c_8460_531842c4c3e9;
        let writer = Some(0x0a9eb6f5_1316_4b9d_a2d1_f98283e45521);
        for prefix in [".part", "..uncompacted-part", ".compacted-part", &format!(".{B}")] {
            let name = format!("{prefix}-{A}-7.json.inprogress.{B}");
            assert_eq!(parse(name), Some(Temporary { id, writer }));
        }
        assert_eq!(
            parse(format!(".part-0-1.inprogress.{B}")),
            Some(Temporary { id, writer: None })
        );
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
