//! Phrases that the terminal and the status page share.

use std::borrow::Borrow;

use indicatif::HumanCount;

/// Such as `1 file` or `1,200 rows`.
pub(crate) fn counted(count: u64, are_rows: bool) -> String {
    let noun = if are_rows { "row" } else { "file" };
    format!("{} {noun}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}

/// Such as `a, b and 3 more`.
pub(crate) fn first_few(names: &[impl Borrow<str>], shown: usize) -> String {
    match names.split_at_checked(shown) {
        Some((first, rest @ [_, ..])) => format!("{} and {} more", first.join(", "), rest.len()),
        _ => names.join(", "),
    }
}
