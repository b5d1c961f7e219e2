//! A descriptor of a database file, for what has to be done outside SQLite.
//!
//! Closing any descriptor of a file drops all of the process's POSIX locks on it, SQLite's included.
//! So this is the only place that opens one, and it never closes it.

use std::collections::btree_map::{BTreeMap, Entry};
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Mutex;

use crate::sync::lock;

/// The open files, by device and inode.
static FILES: Mutex<BTreeMap<(u64, u64), &File>> = Mutex::new(BTreeMap::new());

/// The file at `database`, open for reading.
pub(super) fn never_closed(database: &Path) -> io::Result<&'static File> {
    let metadata = database.metadata()?;
    let mut files = lock(&FILES);
    Ok(match files.entry((metadata.dev(), metadata.ino())) {
        Entry::Occupied(known) => *known.get(),
        Entry::Vacant(new) => *new.insert(Box::leak(Box::new(File::open(database)?))),
    })
}
