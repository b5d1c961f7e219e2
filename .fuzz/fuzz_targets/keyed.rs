//! Any bytes as a keyed state handle. One that is accepted names only files whose paths it holds, and
//! names the same ones from inside a changelog's handle.

#![no_main]

#[allow(dead_code, unused_imports)]
#[path = "../../src/flink/format/mod.rs"]
mod format;

use format::metadata::{self, MetadataLayout, StateFile, StateOwner, Visitor};

#[derive(Default)]
struct Files(Vec<StateFile>);

impl Visitor for Files {
    fn file(&mut self, _: Option<StateOwner>, file: StateFile) {
        self.0.push(file);
    }
}

/// The files of a `_metadata` with one subtask, whose state after its operator state is `rest`.
fn files_in(rest: &[u8]) -> Option<Vec<StateFile>> {
    let one = 1_u32.to_be_bytes();
    let start: [&[u8]; 6] = [
        &[0x49, 0x60, 0x67, 0x2d, 0, 0, 0, 3],
        &[0; 8 + 4],
        &one,
        &[0; 16 + 8 + 1],
        &one,
        &[0; 4 + 8],
    ];
    let (bytes, mut files) = ([&start.concat(), rest].concat(), Files::default());
    metadata::read_as(MetadataLayout::Current, &bytes[..], &mut files).ok().map(|_| files.0)
}

libfuzzer_sys::fuzz_target!(|handle: &[u8]| {
    const NO_CHANNELS: [u8; 8] = [0; 8];
    // The bytes are exactly one handle if they also read the same twice in a row.
    let Some(files) = files_in(&[handle, &[0], &NO_CHANNELS].concat()) else { return };
    let Some(twice) = files_in(&[handle, handle, &NO_CHANNELS].concat()) else { return };
    if twice != [&files[..], &files].concat() {
        return;
    }
    for file in files.iter().filter(|file| !file.path.is_empty()) {
        assert!(memchr::memmem::find(handle, &file.path).is_some(), "{file:?} was made up");
    }
    let changelog = [&[8][..], &[0; 16], &1_u32.to_be_bytes(), handle, &[0; 4 + 8 + 2]].concat();
    // One more level of nesting may be too deep, but must never hide a file.
    if let Some(nested) = files_in(&[&changelog[..], &[0], &NO_CHANNELS].concat()) {
        assert_eq!(nested, files);
    }
});
