//! The hidden files that this host's processes have open for writing, from `/proc`.
//!
//! Locks would not show them, and a file lease can stall or fail a writer's `open`.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use crate::sync::lock;

/// How long one scan of `/proc` is used. A slow scan is used for ten times as long as it took.
const FRESH_FOR: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct OpenFiles(Mutex<Option<ProcScan>>);

struct ProcScan {
    inodes: HashMap<OsString, Vec<u64>>,
    until: Instant,
}

impl OpenFiles {
    /// The scan that every root shares which this thread has open. A run opens all its outputs on
    /// one thread, and would otherwise spend milliseconds on a scan for each.
    pub(super) fn shared() -> Arc<Self> {
        thread_local!(static IN_USE: RefCell<Weak<OpenFiles>> = RefCell::default());
        IN_USE.with_borrow_mut(|in_use| {
            let shared = in_use.upgrade().unwrap_or_default();
            *in_use = Arc::downgrade(&shared);
            shared
        })
    }

    /// The inodes of the open files with this name. A writer in a container sees another path and
    /// may see another device, but the name and the inode are the same.
    pub(super) fn named(&self, name: &OsStr) -> Vec<u64> {
        let mut last = lock(&self.0);
        last.take_if(|scan| scan.until < Instant::now());
        last.get_or_insert_with(scan_proc).inodes.get(name).cloned().unwrap_or_default()
    }
}

/// Processes that end meanwhile, or that are closed to this user, are passed over.
fn scan_proc() -> ProcScan {
    let began = Instant::now();
    let mut inodes = HashMap::<_, Vec<_>>::new();
    let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
    let processes = entries(Path::new("/proc"))
        .filter(|entry| entry.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit));
    for descriptor in processes.flat_map(|process| entries(&process.path().join("fd"))) {
        if let Some((name, inode)) = written_through(&descriptor.path()) {
            inodes.entry(name).or_default().push(inode);
        }
    }
    ProcScan { inodes, until: Instant::now() + FRESH_FOR.max(began.elapsed() * 10) }
}

fn written_through(descriptor: &Path) -> Option<(OsString, u64)> {
    let target = fs::read_link(descriptor).ok()?;
    // The name comes first: a `stat` of every open file could hang on somebody's dead mount.
    let name = target.file_name().filter(|name| name.as_encoded_bytes().starts_with(b"."))?;
    // The link's own mode shows how the file was opened.
    fs::symlink_metadata(descriptor).ok().filter(|link| link.mode() & 0o200 != 0)?;
    Some((name.to_owned(), fs::metadata(descriptor).ok()?.ino()))
}
