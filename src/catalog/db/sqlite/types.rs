//! Converts SQLite's values and errors to ours, and our values to SQLite's.

use rusqlite::types::{Assign, ValueRef};
use rusqlite::{ErrorCode, ToSql, ffi};

use crate::catalog::db::value::Value;
use crate::catalog::error::{Cause, Error};

/// Overwrites `value`, which holds the same column of the previous row.
pub(super) fn read_into(value: &mut Value, column: ValueRef<'_>) {
    let previous = std::mem::replace(value, Value::Null);
    let in_previous_buffer = |bytes: &[u8]| {
        let mut buffer = match previous {
            Value::Text(text) => text.into_bytes(),
            Value::Blob(buffer) => buffer,
            _ => Vec::new(),
        };
        bytes.clone_into(&mut buffer);
        buffer
    };
    *value = match column {
        ValueRef::Text(bytes) => String::from_utf8(in_previous_buffer(bytes))
            .map_or_else(|error| Value::NonUtf8Text(error.into_bytes()), Value::Text),
        ValueRef::Null => Value::Null,
        ValueRef::Integer(n) => Value::Int(n),
        ValueRef::Real(x) => Value::Real(x.to_bits()),
        ValueRef::Blob(bytes) => Value::Blob(in_previous_buffer(bytes)),
    };
}

impl ToSql for Value {
    fn to_sql(&self, to: Assign<'_>) -> rusqlite::Result<()> {
        let value = match self {
            Self::Null => ValueRef::Null,
            Self::Int(n) => ValueRef::Integer(*n),
            Self::Real(bits) => ValueRef::Real(f64::from_bits(*bits)),
            Self::Text(text) => ValueRef::Text(text.as_bytes()),
            Self::NonUtf8Text(bytes) => ValueRef::Text(bytes),
            Self::Blob(bytes) => ValueRef::Blob(bytes),
            Self::Array(_) => {
                return Err(rusqlite::Error::ToSqlConversionFailure("SQLite has no arrays".into()));
            }
        };
        value.to_sql(to)
    }
}

/// An error of SQLite, worded for the person who runs lakesweep.
#[derive(Debug, thiserror::Error)]
pub(super) struct SqliteError(rusqlite::Error);

impl SqliteError {
    /// Whether a writer is rebuilding the index of the log, as the first one to connect does. A
    /// reader that may not write gets this error, where any other would wait.
    pub fn is_log_being_indexed(&self) -> bool {
        let code = self.0.sqlite_error().map(|error| error.extended_code.get());
        matches!(code, Some(ffi::SQLITE_READONLY_RECOVERY | ffi::SQLITE_READONLY_CANTINIT))
    }
}

impl std::fmt::Display for SqliteError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.0 {
            // rusqlite would append the whole statement.
            rusqlite::Error::SqlInputError { msg, .. } => f.write_str(msg),
            full if full.sqlite_error_code() == Some(ErrorCode::DiskFull) => {
                write!(f, "{full}; free some space there")
            }
            other => other.fmt(f),
        }
    }
}

#[doc(hidden)]
impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        let error = SqliteError(error);
        let variant = match error.0.sqlite_error_code() {
            _ if error.is_log_being_indexed() => Self::Busy,
            Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => Self::Busy,
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => Self::Corrupt,
            Some(ErrorCode::ConstraintViolation) => Self::Rejected,
            _ => Self::Failed,
        };
        variant(Cause::new(error))
    }
}
