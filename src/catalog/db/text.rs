//! Pieces of SQL text.

use std::fmt::Write;

/// A name as an identifier.
pub(crate) fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub(crate) fn join(parts: impl IntoIterator<Item = String>, separator: &str) -> String {
    parts.into_iter().collect::<Vec<_>>().join(separator)
}

pub(crate) fn comma_separated(parts: impl IntoIterator<Item = String>) -> String {
    join(parts, ", ")
}

/// `count` parameters from `$first` on, with commas between them.
pub(crate) fn placeholders(first: usize, count: usize) -> String {
    comma_separated((first..first + count).map(|n| format!("${n}")))
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::with_capacity(2 * bytes.len()), |mut text, byte| {
        write!(text, "{byte:02x}").expect("writing to a string cannot fail");
        text
    })
}
