//! What the SQL of every kind of rule has in common.

use super::backend::TableBackend;
use super::table::{UserColumn, join};

/// Which rows of the table a query covers.
#[derive(Clone, Copy)]
pub(super) enum RowScope<'a> {
    All,
    /// All, read without any index. The text must follow the table's alias.
    Unindexed(&'a str),
    /// Those with a value in this column from `$1` on and, unless it is the last page, before `$2`.
    Page {
        column: &'a UserColumn,
        is_last: bool,
    },
    /// Those whose addresses are in `$1`.
    Listed,
}

impl RowScope<'_> {
    /// The condition for a page, on the row called `alias`.
    pub fn page_condition(self, alias: &str) -> Option<String> {
        let Self::Page { column, is_last } = self else { return None };
        let column = column.of(alias);
        Some(if is_last {
            format!("{column} >= $1")
        } else {
            format!("{column} >= $1 AND {column} < $2")
        })
    }

    pub fn hint(&self) -> &str {
        if let Self::Unindexed(hint) = self { hint } else { "" }
    }
}

/// The SQL of one kind of rule.
pub(super) trait RuleSql: Send + Sync {
    /// A query for the unwanted rows. Its columns are `lakesweep_address`, `lakesweep_understood`,
    /// `is_listed`, `dataset_rows`, the version, the id, and then anything more that
    /// [`Self::hashed_from`] covers.
    fn select(&self, scope: RowScope<'_>) -> String;
    /// How many columns the id has.
    fn id_width(&self) -> usize;
    /// How many of the columns from the id on are left out of the fingerprint, if there is one.
    fn hashed_from(&self) -> Option<usize>;
    /// A column by whose ranges the table can be surveyed piece by piece, at little extra cost.
    fn page_column(&self) -> Option<&UserColumn>;
}

/// Expressions that show the values of these columns, each preceded by a comma.
pub(super) fn shown_columns(
    backend: &dyn TableBackend,
    columns: &[&UserColumn],
    alias: &str,
) -> String {
    join(columns.iter().map(|column| format!(", {}", backend.shown(column, alias))), "")
}
