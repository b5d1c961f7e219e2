//! Finds the uuids in a stream of plain bytes.

use super::uuid::{self, LEAD, LEN, MARKER};

/// How much is kept of what came before a uuid: a reference's header and its two paths.
const BEHIND: usize = 20 + 2 * 4096;

/// A uuid, or what is left of one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mention<'a> {
    Whole(u128, Before<'a>),
    /// Channel state is cut into buffers at any byte. One half of a uuid always survives that.
    High(u64),
    Low(u64),
}

/// The bytes that lead up to a uuid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Before<'a>(&'a [u8]);

/// A sink's note of a temporary file.
pub(crate) struct Reference<'a> {
    /// The name that the file will have when it is finished.
    pub name: &'a [u8],
    /// And its whole path, as Flink saw it.
    pub path: Option<&'a [u8]>,
}

impl<'a> Before<'a> {
    /// The reference that ends with this uuid. A job that only reads a tree names its files too, but
    /// never as temporary files.
    pub(crate) fn reference(self) -> Option<Reference<'a>> {
        let text = self.0.strip_suffix(MARKER)?;
        let name = text[memchr::memrchr(b'/', text)? + 1..].strip_prefix(b".")?;
        Some(Reference { name, path: self.finished_path() })
    }

    /// Two paths follow their little-endian lengths, whose last byte is the last zero before the uuid.
    fn finished_path(self) -> Option<&'a [u8]> {
        let (header, paths) = self.0.split_at(memchr::memrchr(0, self.0)? + 1);
        let lengths = u64::from_le_bytes(*header.last_chunk()?);
        let (finished, temporary) = (lengths & 0xffff_ffff, lengths >> 32);
        let fits = finished + temporary == (paths.len() + LEN) as u64;
        paths.get(..finished as usize).filter(|_| fits)
    }
}

/// A window on the stream.
#[derive(Default)]
pub(super) struct Text {
    window: Vec<u8>,
    /// Where the search goes on.
    next: usize,
}

impl Text {
    pub(super) fn push(&mut self, bytes: &[u8], found: &mut impl FnMut(Mention<'_>)) {
        self.window.extend_from_slice(bytes);
        self.search(self.window.len().saturating_sub(LEN), found);
        if self.next > 4 * BEHIND {
            self.window.drain(..self.next - BEHIND);
            self.next = BEHIND;
        }
    }

    /// Ends this stream. Another can follow.
    pub(super) fn finish(&mut self, found: &mut impl FnMut(Mention<'_>)) {
        self.search(self.window.len(), found);
        self.window.clear();
        self.next = 0;
    }

    fn search(&mut self, end: usize, found: &mut impl FnMut(Mention<'_>)) {
        let text = &self.window[..];
        while let Some(dash) = dashes(text, self.next).filter(|&dash| dash < end) {
            let (before, from_start) = text.split_at(dash.saturating_sub(LEAD));
            if let Some(id) = uuid::whole(from_start) {
                let kept = before.len().saturating_sub(BEHIND - LEAD);
                found(Mention::Whole(id, Before(&before[kept..])));
                self.next = before.len() + LEN;
                continue;
            }
            uuid::high(from_start).map(Mention::High).into_iter().for_each(&mut *found);
            uuid::low(&text[dash..]).map(Mention::Low).into_iter().for_each(&mut *found);
            self.next = dash + 1;
        }
        self.next = self.next.max(end);
    }
}

/// Where the next two dashes are that lie five bytes apart. Both halves of a uuid have such a pair,
/// and little else does.
#[inline]
fn dashes(text: &[u8], mut at: usize) -> Option<usize> {
    const EACH: u128 = u128::MAX / 0xff;
    while let Some(part) = text.get(at..)?.first_chunk::<{ 16 + 5 }>() {
        let [here, on] = [*part.first_chunk()?, *part.last_chunk()?].map(u128::from_le_bytes);
        // Sixteen places at once: a pair leaves a zero byte, and the first zero borrows.
        let others = (here ^ (EACH * u128::from(b'-'))) | (here ^ on);
        match others.wrapping_sub(EACH) & !others & (EACH * 0x80) {
            0 => at += 16,
            pairs => return Some(at + pairs.trailing_zeros() as usize / 8),
        }
    }
    text[at..].windows(6).position(|part| matches!(part, [b'-', .., b'-'])).map(|n| at + n)
}
