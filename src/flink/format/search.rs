//! Finds the uuids in one piece of state, compressed or not, in constant memory.

use std::io::{ErrorKind, Read, Result};

use memchr::memmem;

use super::text::{Mention, Text};
use super::wire::nonsense;

const BLOCK: usize = 64 << 10;
const SNAPPY_START: &[u8] = b"\xff\x06\x00\x00sNaPpY";
/// No Snappy chunk holds more than a block, nor grows by more than a sixth.
const MAX_CHUNK: usize = BLOCK + BLOCK / 5;

/// Reports every mention in `state`, and returns how many bytes that was.
pub(crate) fn search(state: &mut dyn Read, mut found: impl FnMut(Mention<'_>)) -> Result<u64> {
    let mut state = state.take(u64::MAX);
    let (mut block, mut text) = (Vec::new(), Text::default());
    let next_block = |from: &mut dyn Read, block: &mut Vec<u8>| {
        block.clear();
        block.reserve(BLOCK);
        from.take(BLOCK as u64).read_to_end(block).map(|len| len > 0)
    };
    next_block(&mut state, &mut block)?;
    if let Some(start) = compressed_from(&block) {
        // All the rest is one stream, so here damage can be told from its end.
        let first = block.split_off(start);
        let mut decoded = snap::read::FrameDecoder::new(first.chain(&mut state));
        while next_block(&mut decoded, &mut block).or_else(damaged)? {
            text.push(&block, &mut found);
        }
    } else {
        let mut embedded = Embedded::default();
        while !block.is_empty() {
            text.push(&block, &mut found);
            embedded.push(&block, &mut found);
            next_block(&mut state, &mut block)?;
        }
        embedded.finish(&mut found);
    }
    text.finish(&mut found);
    Ok(u64::MAX - state.limit())
}

/// Operator state starts with its version and, from version 6, whether Flink compressed it.
fn compressed_from(first: &[u8]) -> Option<usize> {
    matches!(first, [0, 0, 0, 6, 1, ..]).then(|| memmem::find(first, SNAPPY_START))?
}

fn damaged(error: std::io::Error) -> Result<bool> {
    match error.kind() != ErrorKind::UnexpectedEof
        && error.get_ref().is_some_and(|cause| cause.is::<snap::Error>())
    {
        true => nonsense(format!("damaged compression ({error})")),
        false => Err(error),
    }
}

/// Snappy streams amid other bytes. They have no end marker: each ends at its first invalid chunk.
#[derive(Default)]
struct Embedded {
    pending: Vec<u8>,
    is_inside: bool,
    decoded: Vec<u8>,
    text: Text,
}

enum Chunk {
    Valid(usize),
    Partial,
    Invalid,
}

impl Embedded {
    fn push(&mut self, bytes: &[u8], found: &mut impl FnMut(Mention<'_>)) {
        self.pending.extend_from_slice(bytes);
        self.decode(Chunk::Partial, found);
    }

    fn finish(&mut self, found: &mut impl FnMut(Mention<'_>)) {
        self.decode(Chunk::Invalid, found);
    }

    /// `cut` is what a chunk counts as when its end is not there.
    fn decode(&mut self, cut: Chunk, found: &mut impl FnMut(Mention<'_>)) {
        let mut at = 0;
        loop {
            if !self.is_inside {
                let Some(start) = memmem::find(&self.pending[at..], SNAPPY_START) else {
                    at = at.max(self.pending.len().saturating_sub(SNAPPY_START.len()));
                    break;
                };
                at += start + SNAPPY_START.len();
                self.is_inside = true;
            }
            match (self.chunk(at, found), &cut) {
                (Chunk::Valid(len), _) => at += len,
                (Chunk::Partial, Chunk::Partial) => break,
                _ => {
                    self.text.finish(found);
                    self.is_inside = false;
                }
            }
        }
        self.pending.drain(..at);
    }

    /// A chunk is its kind, three bytes of length, a checksum and its data.
    fn chunk(&mut self, at: usize, found: &mut impl FnMut(Mention<'_>)) -> Chunk {
        let Some((&[kind, a, b, c], rest)) = self.pending[at..].split_first_chunk() else {
            return Chunk::Partial;
        };
        let len = u32::from_le_bytes([a, b, c, 0]) as usize;
        if kind > 1 || !(4..=MAX_CHUNK).contains(&len) {
            return Chunk::Invalid;
        }
        let Some(mut data) = rest.get(4..len) else { return Chunk::Partial };
        if kind == 0 {
            self.decoded.resize(BLOCK, 0);
            match snap::raw::Decoder::new().decompress(data, &mut self.decoded) {
                Ok(len) => data = &self.decoded[..len],
                Err(_) => return Chunk::Invalid,
            }
        }
        self.text.push(data, found);
        Chunk::Valid(4 + len)
    }
}
