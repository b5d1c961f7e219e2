//! What a failed write to stdout means for a command.

use std::io;

use super::failure::Failure;

/// Whether the reader is still there after a write. A reader such as `head` closes the pipe once it
/// has all that it wants, which is no failure.
pub(super) fn check_write(written: io::Result<()>) -> Result<Pipe, Failure> {
    match written {
        Ok(()) => Ok(Pipe::Open),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(Pipe::Closed),
        Err(error) => Err(Failure::failed(format!("cannot write the output: {error}"))),
    }
}

#[derive(PartialEq, Eq)]
pub(super) enum Pipe {
    Open,
    Closed,
}
