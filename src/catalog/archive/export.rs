//! Archived rows as JSON.

use serde::Serialize;
use serde_json::{Map, Number, Value as Json, json};

use super::part::{ArchivedColumn, ArchivedRows, plain_name};
use crate::catalog::db::{Value, hex};
use crate::report::RunId;

/// One line of `lakesweep archive --export`.
#[derive(Serialize)]
pub(crate) struct ExportedRow<'a> {
    run: RunId,
    table: &'a str,
    /// The deleted row. If `set_to_null` is present, the row was only updated, and this has its key.
    row: Map<String, Json>,
    /// The old values of the columns that were set to NULL.
    #[serde(skip_serializing_if = "Map::is_empty")]
    set_to_null: Map<String, Json>,
}

impl ArchivedRows {
    pub fn exported(&self, run: RunId) -> impl Iterator<Item = ExportedRow<'_>> {
        let (row_columns, nulled) = self.header.key_and_nulled();
        self.rows.iter().map(move |values| ExportedRow {
            run,
            table: plain_name(&self.table),
            row: object(row_columns, values),
            set_to_null: object(nulled, &values[row_columns.len()..]),
        })
    }
}

fn object(columns: &[ArchivedColumn], values: &[Value]) -> Map<String, Json> {
    columns
        .iter()
        .zip(values)
        .map(|(column, value)| (column.name.clone(), to_json(value)))
        .collect()
}

/// What JSON has no type for becomes an object that names the type.
fn to_json(value: &Value) -> Json {
    match value {
        Value::Null | Value::Array(_) => Json::Null,
        Value::Int(number) => json!(number),
        Value::Real(bits) => Number::from_f64(f64::from_bits(*bits))
            .map_or_else(|| json!({ "real": value.to_string() }), Json::Number),
        Value::Text(text) => json!(text),
        Value::NonUtf8Text(bytes) => json!({ "text_hex": hex(bytes) }),
        Value::Blob(bytes) => json!({ "hex": hex(bytes) }),
    }
}
