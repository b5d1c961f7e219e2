//! What a column with no foreign key points at, going by names. Pure.

use crate::catalog::tables::UserTable;
use crate::catalog::{Error, Result};

/// The columns of `parent` that `TABLE(COLUMN)` points at: unique ones of the same names, or the
/// primary key. A guess could delete another row's children, so a doubt is an error.
pub(super) fn implied_key(
    child: &UserTable,
    names: &[String],
    parent: &UserTable,
) -> Result<Vec<String>> {
    let pointing = child.columns_named(names)?;
    let mut keys = Vec::new();
    for key in [names, &parent.primary_key] {
        let Ok(columns) = parent.columns_named(key) else { continue };
        let key: Vec<_> = columns.iter().map(|column| column.name.clone()).collect();
        let fits = columns.len() == pointing.len()
            && columns.iter().zip(&pointing).all(|(a, b)| a.may_match(b));
        if fits && parent.is_unique_by(&key) && !keys.contains(&key) {
            keys.push(key);
        }
    }
    match <[_; 1]>::try_from(keys) {
        Ok([key]) => Ok(key),
        Err(_) => {
            let written = format!("{}({})", child.name, names.join(", "));
            Err(Error::Mismatch(format!(
                "it is not clear which column of {0} {written} points at; write \"{written} -> {0}(COLUMN)\"",
                parent.name
            )))
        }
    }
}

/// The usual name of a column that points at `table`, with the column that it points at, for each
/// unique column. One called `id` is pointed at by `run_id`, and one called `run_id` by its namesakes.
pub(super) fn pointer_names(table: &UserTable) -> impl Iterator<Item = (String, &str)> {
    let name = table.name.rsplit('.').next().unwrap_or_default().to_lowercase();
    let singular = name.trim_end_matches('s').to_owned();
    let names = table.columns.iter().map(|column| &column.name);
    names.filter(|&key| table.is_unique_by(std::slice::from_ref(key))).map(move |key| {
        let is_prefixed = key.to_lowercase().starts_with(&singular);
        (if is_prefixed { key.clone() } else { format!("{singular}_{key}") }, key.as_str())
    })
}

/// Fails if `child(column)`, which would be matched with `root`, is named after one of `others`.
pub(super) fn refuse_misleading_name<'a>(
    (child, column): (&str, &str),
    root: &'a UserTable,
    mut others: impl Iterator<Item = &'a UserTable>,
) -> Result<()> {
    let key_of = |table| {
        pointer_names(table).find(|(name, _)| name.eq_ignore_ascii_case(column)).map(|(_, key)| key)
    };
    let fits_root = key_of(root).is_some();
    match others.find_map(|table| Some((&table.name, key_of(table)?))).filter(|_| !fits_root) {
        None => Ok(()),
        Some((other, key)) => Err(Error::Mismatch(format!(
            "{child}({column}) would be matched with {}, but its name suggests {other}; write \
             \"{child}({column}) -> {other}({key})\", or name the column that it does point at",
            root.name
        ))),
    }
}
