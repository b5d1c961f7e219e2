//! The structure of `_metadata`, versions 3 to 6: Flink 1.11 to 2.x.

use std::io::{BufRead, Error, ErrorKind, Read, Result};

use super::java;
use super::wire::{DataInput, invalid};

const MAGIC: [u8; 4] = [0x49, 0x60, 0x67, 0x2d];
const MASTER_STATE_MAGIC: [u8; 4] = [0xc9, 0x6b, 0x16, 0x96];
/// Flink nests handles three deep.
const MAX_DEPTH: u8 = 8;
/// The names under which `FileSink` and `StreamingFileSink` keep the state of their buckets. Other
/// sinks use the first one too.
const SINK_WRITER_STATES: [&[u8]; 2] = [b"writer_raw_states", b"bucket-states"];
/// What a savepoint's properties say that its job does next, if it is the savepoint of a `stop`.
const STOP_ACTIONS: [&[u8]; 2] = [b"SUSPEND", b"TERMINATE"];

/// The formats, one of which a savepoint's properties name.
const SAVEPOINT_FORMATS: [&[u8]; 2] = [b"CANONICAL", b"NATIVE"];

/// The first byte of a handle.
mod tag {
    pub const NONE: u8 = 0;
    pub const INLINE: u8 = 1;
    pub const FILE: u8 = 2;
    pub const KEY_GROUPS: u8 = 3;
    pub const OPERATOR: u8 = 4;
    pub const INCREMENTAL: u8 = 5;
    pub const RELATIVE_FILE: u8 = 6;
    pub const SAVEPOINT_KEY_GROUPS: u8 = 7;
    pub const CHANGELOG: u8 = 8;
    pub const INLINE_CHANGES: u8 = 9;
    pub const FILE_CHANGES: u8 = 10;
    pub const INCREMENTAL_V2: u8 = 11;
    pub const KEY_GROUPS_V2: u8 = 12;
    pub const FILE_CHANGES_V2: u8 = 13;
    pub const CHANGELOG_V2: u8 = 14;
    pub const SEGMENT: u8 = 15;
    pub const EMPTY_SEGMENT: u8 = 16;
    pub const MERGED_OPERATOR: u8 = 17;
}

/// Flink changed version 3 twice without changing its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MetadataLayout {
    Current,
    /// Changelog handles had no ids and fewer sizes.
    Flink114,
    /// Channel state had no subtask index.
    Flink111,
}

/// Whose state some bytes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum StateOwner {
    /// An operator with this id, or its coordinator.
    Operator(u128),
    /// An operator with this id, in the state that holds a sink's buckets.
    SinkWriter(u128),
    /// Records that were between two operators during an unaligned checkpoint.
    Channel,
}

/// State that is kept outside `_metadata`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct StateFile {
    /// As Flink saw it: absolute, or from the snapshot's folder.
    pub path: Vec<u8>,
    pub start: u64,
    pub len: u64,
    /// Whether these bytes are a segment of a merged file.
    pub is_segment: bool,
}

/// Is told what `_metadata` holds, as it is read.
pub(crate) trait Visitor {
    fn operator(&mut self, _id: u128) {}

    /// One subtask keeps state under the name of a sink's writer.
    fn sink_writer(&mut self, _operator: u128, _has_entries: bool) {}

    /// State that is in `_metadata` itself, other than keyed state.
    fn inline(&mut self, _owner: StateOwner, _bytes: &mut dyn Read) -> Result<()> {
        Ok(())
    }

    /// State that is in a file. Keyed state, which never names a sink's files, has no owner.
    fn file(&mut self, _owner: Option<StateOwner>, _file: StateFile) {}
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Summary {
    pub checkpoint: u64,
    /// Whether it is the savepoint with which its job was stopped.
    pub stops_job: bool,
    /// Whether it says that it is a savepoint. Version 3 cannot.
    pub is_savepoint: bool,
    /// Which kinds of handle it has.
    pub has_incremental: bool,
    pub has_changelog: bool,
    pub has_merged_files: bool,
    /// The size of the keyed state, in `_metadata` and outside it.
    pub keyed_bytes: u64,
}

/// Walks the whole file in whichever layout fits, each time with a new stream and visitor.
///
/// A file that is cut short is `UnexpectedEof`, and one that is not understood is `InvalidData`.
pub(crate) fn read<R: BufRead, V: Visitor>(
    mut open: impl FnMut() -> Result<(R, V)>,
) -> Result<(Summary, V)> {
    let mut attempt = |layout| {
        let (bytes, mut visitor) = open()?;
        read_as(layout, bytes, &mut visitor).map(|summary| (summary, visitor))
    };
    attempt(MetadataLayout::Current).or_else(|error| match error.kind() {
        ErrorKind::UnexpectedEof | ErrorKind::InvalidData => attempt(MetadataLayout::Flink114)
            .or_else(|_| attempt(MetadataLayout::Flink111))
            .or(Err(error)),
        _ => Err(error),
    })
}

pub(crate) fn read_as(
    layout: MetadataLayout,
    bytes: impl BufRead,
    visitor: &mut impl Visitor,
) -> Result<Summary> {
    let mut wire = DataInput(bytes);
    if wire.array()? != MAGIC {
        return invalid("it does not start as Flink's metadata does");
    }
    let version = match wire.int()? {
        1 | 2 => {
            let too_old = "it is from Flink 1.10 or older, whose snapshots lakesweep cannot read";
            return Err(Error::new(ErrorKind::Unsupported, too_old));
        }
        3 => 3,
        version @ 4..=6 if layout == MetadataLayout::Current => version,
        version => return invalid(format!("metadata version {version}, where 3 to 6 are known")),
    };
    let summary = Summary { checkpoint: wire.size()?, ..Summary::default() };
    let mut parser = Parser { wire, visitor, version, layout, summary, depth: 0 };
    parser.each(Parser::master_state)?;
    parser.each(Parser::operator)?;
    if version >= 4 {
        let properties = java::strings_of_object(&mut parser.wire)?;
        let has_any = |names: [&[u8]; 2]| properties.iter().any(|text| names.contains(&&text[..]));
        parser.summary.stops_job = has_any(STOP_ACTIONS);
        parser.summary.is_savepoint = has_any(SAVEPOINT_FORMATS);
    }
    parser.wire.end().map(|()| parser.summary)
}

struct Parser<'a, R, V> {
    wire: DataInput<R>,
    visitor: &'a mut V,
    version: i32,
    layout: MetadataLayout,
    summary: Summary,
    depth: u8,
}

impl<R: BufRead, V: Visitor> Parser<'_, R, V> {
    /// Reads a count, and then that many items.
    fn each(&mut self, mut item: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        (0..self.wire.count()?).try_for_each(|_| item(self))
    }

    fn nested(&mut self, inner: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        if self.depth == MAX_DEPTH {
            return invalid("state handles that are nested too deeply");
        }
        self.depth += 1;
        inner(self).map(|()| self.depth -= 1)
    }

    fn master_state(&mut self) -> Result<()> {
        if self.wire.array()? != MASTER_STATE_MAGIC {
            return invalid("its master state is missing");
        }
        self.wire.skip_array(1).map(drop)
    }

    fn operator(&mut self) -> Result<()> {
        if self.version >= 5 {
            self.wire.skip_text()?; // Its name.
            self.wire.skip_text()?; // Its uid.
        }
        let id = u128::from_be_bytes(self.wire.array()?);
        self.visitor.operator(id);
        self.wire.skip(4 + 4)?; // Its parallelism, and the maximum.
        self.stream(Some(StateOwner::Operator(id)))?; // Its coordinator.
        // A negative count or index marks what has finished, and has no state.
        for _ in 0..self.wire.int()? {
            if self.wire.int()? >= 0 {
                self.subtask(id)?;
            }
        }
        Ok(())
    }

    /// A subtask has managed and raw operator state, managed and raw keyed state, and the state of
    /// its input and output channels, in that order.
    fn subtask(&mut self, operator: u128) -> Result<()> {
        for _ in 0..2 {
            if self.wire.int()? != 0 {
                self.operator_state(operator)?;
            }
        }
        (0..2).try_for_each(|_| self.keyed_state())?;
        (0..2).try_for_each(|_| self.each(Self::channel_state))
    }

    fn operator_state(&mut self, operator: u128) -> Result<()> {
        let kind = match self.wire.byte()? {
            tag::NONE => return Ok(()),
            kind @ (tag::OPERATOR | tag::MERGED_OPERATOR) => kind,
            kind => return unknown("operator state", kind),
        };
        let mut owner = StateOwner::Operator(operator);
        self.each(|parser| {
            let name = parser.wire.text()?;
            parser.wire.skip(1)?; // How it is rescaled.
            let has_entries = parser.wire.skip_array(8)? > 0; // The offset of each entry.
            if SINK_WRITER_STATES.contains(&&name[..]) {
                parser.visitor.sink_writer(operator, has_entries);
                owner = StateOwner::SinkWriter(operator);
            }
            Ok(())
        })?;
        if kind == tag::MERGED_OPERATOR {
            self.summary.has_merged_files = true;
            self.wire.skip_text()?; // Two folders, and whether it is empty.
            self.wire.skip_text()?;
            self.wire.skip(1)?;
        }
        self.stream(Some(owner))
    }

    fn channel_state(&mut self) -> Result<()> {
        match if self.version >= 6 { self.wire.byte()? } else { 1 } {
            // One input or output channel: its subtask and two indexes, its offsets and its size.
            1 | 2 => {
                self.wire.skip(if self.layout == MetadataLayout::Flink111 { 8 } else { 12 })?;
                self.wire.skip_array(8)?;
                self.wire.skip(8)?;
                // Read in the wrong layout, a file that is cut short could seem to end here.
                if self.wire.peek()? == Some(tag::NONE) {
                    return invalid("channel state without a state handle");
                }
                self.stream(Some(StateOwner::Channel))
            }
            // All of a subtask's inputs or outputs: the subtask and the size, and offsets last.
            3 | 4 => {
                self.wire.skip(4 + 8)?;
                self.stream(Some(StateOwner::Channel))?;
                self.wire.skip_array(1).map(drop)
            }
            kind => unknown("channel state", kind),
        }
    }

    fn keyed_state(&mut self) -> Result<()> {
        let kind = self.wire.byte()?;
        let is_early = self.layout != MetadataLayout::Current;
        match kind {
            tag::NONE => return Ok(()),
            tag::KEY_GROUPS | tag::SAVEPOINT_KEY_GROUPS => return self.key_groups(None),
            tag::KEY_GROUPS_V2 => self.key_groups(None)?,
            // RocksDB and ForSt.
            tag::INCREMENTAL => return self.incremental(0),
            tag::INCREMENTAL_V2 => self.incremental(8)?,
            tag::CHANGELOG | tag::CHANGELOG_V2 => {
                self.summary.has_changelog = true;
                self.wire.skip(if is_early { 8 } else { 8 + 8 })?; // Key groups, and a size.
                (0..2).try_for_each(|_| self.each(|parser| parser.nested(Self::keyed_state)))?;
                let ids = if kind == tag::CHANGELOG { 8 } else { 8 + 8 };
                self.wire.skip(if is_early { 0 } else { ids })?;
            }
            tag::INLINE_CHANGES => {
                self.wire.skip(8 + 16)?; // Key groups, and sequence numbers.
                self.each(|parser| parser.wire.skip(4).and_then(|()| parser.inline(None)))?;
            }
            tag::FILE_CHANGES | tag::FILE_CHANGES_V2 => {
                self.wire.skip(8)?; // Key groups; then files with offsets, and sizes.
                self.each(|parser| parser.wire.skip(8).and_then(|()| parser.stream(None)))?;
                self.wire.skip(if is_early { 8 } else { 8 + 8 })?;
                if kind == tag::FILE_CHANGES_V2 {
                    self.wire.skip_text()?;
                }
            }
            kind => return unknown("keyed state", kind),
        }
        if is_early { Ok(()) } else { self.wire.skip_text() } // The handle's id.
    }

    fn key_groups(&mut self, owner: Option<StateOwner>) -> Result<()> {
        self.wire.skip(4)?;
        self.wire.skip_array(8)?;
        self.nested(|parser| parser.stream(owner))
    }

    fn incremental(&mut self, size_width: u64) -> Result<()> {
        self.summary.has_incremental = true;
        self.wire.skip(8)?; // A checkpoint id, the backend's id, and key groups.
        self.wire.skip_text()?;
        self.wire.skip(8 + size_width)?;
        self.stream(None)?;
        // Shared files, then private ones.
        (0..2).try_for_each(|_| {
            self.each(|parser| parser.wire.skip_text().and_then(|()| parser.stream(None)))
        })
    }

    /// Reads the handle of some bytes, which are inline or in a file. Keyed state has no owner.
    fn stream(&mut self, owner: Option<StateOwner>) -> Result<()> {
        let file = match self.wire.byte()? {
            tag::NONE | tag::EMPTY_SEGMENT => return Ok(()),
            tag::INLINE => return self.wire.skip_text().and_then(|()| self.inline(owner)),
            tag::KEY_GROUPS => return self.key_groups(owner),
            tag::FILE => StateFile {
                len: self.wire.size()?,
                path: self.wire.text()?,
                start: 0,
                is_segment: false,
            },
            tag::RELATIVE_FILE => StateFile {
                path: self.wire.text()?,
                len: self.wire.size()?,
                start: 0,
                is_segment: false,
            },
            tag::SEGMENT => {
                self.summary.has_merged_files = true;
                let (start, len) = (self.wire.size()?, self.wire.size()?);
                self.wire.skip(4)?; // Its scope, and after the path, its own id.
                let path = self.wire.text()?;
                self.wire.skip_text()?;
                StateFile { path, start, len, is_segment: true }
            }
            kind => return unknown("stream", kind),
        };
        if owner.is_none() {
            self.summary.keyed_bytes = self.summary.keyed_bytes.saturating_add(file.len);
        }
        self.visitor.file(owner, file);
        Ok(())
    }

    fn inline(&mut self, owner: Option<StateOwner>) -> Result<()> {
        let len = self.wire.count()?;
        let Some(owner) = owner else {
            self.summary.keyed_bytes = self.summary.keyed_bytes.saturating_add(len);
            return self.wire.skip(len);
        };
        self.wire.read_section(len, |bytes| self.visitor.inline(owner, bytes))
    }
}

fn unknown(what: &str, kind: u8) -> Result<()> {
    invalid(format!("a {what} handle of the unknown kind {kind}"))
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    impl Visitor for () {}

    #[test]
    fn no_release_of_flink_has_its_metadata_accepted_when_cut_short() {
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/flink/handles");
        let mut archives: Vec<_> =
            std::fs::read_dir(folder).unwrap().flatten().map(|e| e.path()).collect();
        archives.retain(|path| path.extension().is_some_and(|extension| extension == "gz"));
        assert!(!archives.is_empty());
        for archive in archives {
            let mut tar = Command::new("tar");
            tar.arg("-xzOf").arg(&archive).arg("checkpoints/job/chk-1/_metadata");
            let bytes = tar.output().unwrap().stdout;
            let is_accepted = |len| read(|| Ok((&bytes[..len], ()))).is_ok();
            assert!(is_accepted(bytes.len()), "{archive:?}");
            // A cut near the end is the hardest to notice.
            let mut cuts = (0..bytes.len()).step_by(101).chain(bytes.len() - 300..bytes.len());
            assert_eq!(cuts.find(|&len| is_accepted(len)), None, "{archive:?}");
        }
    }
}
