//! Tables, and the amounts that go in them.

use bytesize::ByteSize;
use comfy_table::{CellAlignment, ContentArrangement, Table, presets};

use crate::report::{Amount, Plain, counted};

/// Columns that fit the terminal. A heading that starts with `>` aligns its column to the right.
pub(in crate::cli) fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_content_arrangement(ContentArrangement::Dynamic);
    table.set_header(headings.map(|heading| heading.trim_start_matches('>')));
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| Plain(&cell).to_string())));
    for (column, heading) in table.column_iter_mut().zip(headings) {
        column.set_padding((0, 2));
        if heading.starts_with('>') {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt() + "\n"
}

/// Such as `12 rows` or `3 files (2.1 KiB)`.
pub(super) fn amount(Amount { count, bytes }: Amount, rows: bool) -> String {
    let counted = counted(count, rows);
    if bytes == 0 { counted } else { format!("{counted} ({})", ByteSize(bytes)) }
}
