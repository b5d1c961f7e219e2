//! Folders on HDFS, through WebHDFS.

use std::io;

use super::Handle;

/// Opens the folder at `SCHEME://[USER@]HOST[:PORT][,HOST[:PORT]...]/PATH`, where the scheme is
/// `hdfs`, `webhdfs` or `swebhdfs` in lower case. It is an error if that is not a folder.
pub(super) fn open(_url: &str) -> io::Result<Handle> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "this build cannot reach HDFS"))
}
