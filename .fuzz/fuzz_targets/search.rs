//! No state panics the search, and no bytes around a uuid hide it, compressed or not.

#![no_main]

#[allow(dead_code)]
#[path = "../../src/flink/format/mod.rs"]
mod format;

use std::io::Write;

use format::{Mention, Reference, Wanted, search::search};

const TEXT: &[u8] = b"6c3b1c23-d09f-404c-8460-531842c4c3e9";
const ID: u128 = 0x6c3b1c23_d09f_404c_8460_531842c4c3e9;

fn finds(mut state: &[u8]) -> bool {
    let mut found = false;
    let searched = search(&mut state, Wanted { buckets: true, uploads: true }, |mention| {
        if let Mention::Uuid { id, before } = mention {
            found |= id == ID;
            std::hint::black_box(
                Reference::ending_after(before).map(|found| found.is_in_progress()),
            );
        }
    });
    found && searched.is_ok()
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    finds(bytes);
    let (before, after) = bytes.split_at(bytes.len() / 2);
    // The first byte keeps this from looking like state that is compressed as a whole.
    assert!(finds(&[b"x", before, TEXT, after].concat()));

    let mut encoder = snap::write::FrameEncoder::new(Vec::new());
    encoder.write_all(&[&TEXT[..20], after, TEXT].concat()).unwrap();
    assert!(finds(&[b"x", before, &encoder.into_inner().unwrap(), after].concat()));
});
