//! Parameters and results, alike for both databases.

use std::fmt;

use crate::catalog::error::{Error, Result};
use crate::retention::Version;
use crate::time::Timestamp;

/// A SQL value. A boolean is an integer, and a uuid is text.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Value {
    Null,
    Int(i64),
    /// A float, as its bits so that values can be ordered and hashed.
    Real(u64),
    Text(String),
    /// Text that is not UTF-8, which SQLite stores without complaint.
    NonUtf8Text(Vec<u8>),
    Blob(Vec<u8>),
    /// A parameter for PostgreSQL, whose type the SQL must give, as in `$1::text[]`.
    Array(Vec<Value>),
}

/// An array of [`Value`]s, from anything that converts.
macro_rules! params {
    ($($value:expr),* $(,)?) => { [$($crate::catalog::db::Value::from($value)),*] };
}
pub(crate) use params;

/// Implements `From` for each type that can be a parameter.
macro_rules! into_value {
    ($($from:ty => |$name:ident| $value:expr,)*) => {
        $(impl From<$from> for Value {
            fn from($name: $from) -> Self {
                $value
            }
        })*
    };
}

into_value! {
    i64 => |n| Self::Int(n),
    u64 => |n| Self::Int(n.try_into().unwrap_or(i64::MAX)),
    bool => |flag| Self::Int(flag.into()),
    Timestamp => |time| Self::Int(time.millis()),
    Version => |version| Self::Int(version.0),
    &str => |text| Self::Text(text.into()),
    &String => |text| Self::Text(text.clone()),
    String => |text| Self::Text(text),
    &[u8] => |bytes| Self::Blob(bytes.into()),
    Vec<u8> => |bytes| Self::Blob(bytes),
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("NULL"),
            Self::Int(n) => n.fmt(f),
            Self::Real(bits) => write!(f, "{:?}", f64::from_bits(*bits)),
            Self::Text(text) => f.write_str(text),
            Self::NonUtf8Text(bytes) | Self::Blob(bytes) => bytes.escape_ascii().fmt(f),
            Self::Array(items) => write!(f, "{items:?}"),
        }
    }
}

/// A type that a column can be read as.
pub(crate) trait FromValue: Sized {
    /// `None` if the value is of another type.
    fn from_value(value: &Value) -> Option<Self>;
}

/// Implements [`FromValue`] for each type, given the pattern of the values that it accepts.
macro_rules! from_value {
    ($($to:ty: $pattern:pat => $value:expr,)*) => {
        $(impl FromValue for $to {
            fn from_value(value: &Value) -> Option<Self> {
                if let $pattern = value { $value } else { None }
            }
        })*
    };
}

from_value! {
    i64: Value::Int(n) => Some(*n),
    u64: Value::Int(n) => (*n).try_into().ok(),
    bool: Value::Int(n) => Some(*n != 0),
    Timestamp: Value::Int(n) => Some(Timestamp::from_millis(*n)),
    Version: Value::Int(n) => Some(Version(*n)),
    String: Value::Text(text) => Some(text.clone()),
    Vec<u8>: Value::Blob(bytes) => Some(bytes.clone()),
}

impl<T: FromValue> FromValue for Option<T> {
    fn from_value(value: &Value) -> Option<Self> {
        if *value == Value::Null { Some(None) } else { T::from_value(value).map(Some) }
    }
}

/// One row of a result.
#[derive(Clone, Copy)]
pub(crate) struct Row<'a>(pub &'a [Value]);

impl Row<'_> {
    /// The value of a column, counted from 0.
    pub fn get<T: FromValue>(self, column: usize) -> Result<T> {
        let value = &self.0[column];
        T::from_value(value).ok_or_else(|| {
            Error::Mismatch(format!("the catalog holds a value of the wrong type: {value:?}"))
        })
    }
}
