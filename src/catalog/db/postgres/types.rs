//! Converts between [`Value`] and PostgreSQL's representations of parameters and results.

use std::error::Error as StdError;
use std::fmt::Write;

use bytes::{BufMut, BytesMut};
use postgres_protocol::{IsNull, Oid};
use postgres_types::{FromSql, Type};
use uuid::Uuid;

use crate::catalog::db::value::Value;

type Converted<T> = Result<T, Box<dyn StdError + Sync + Send>>;

/// The protocol's codes for the two representations of a value.
const TEXT_FORMAT: i16 = 0;
const BINARY_FORMAT: i16 = 1;

/// Bytes are sent as they are. Everything else is sent as text, which the server can parse into
/// whatever type the parameter has.
pub(super) fn parameter_format(value: &Value, parameter_type: Oid) -> i16 {
    let is_bytes = matches!(value, Value::Blob(_)) || parameter_type == Type::BYTEA.oid();
    if is_bytes { BINARY_FORMAT } else { TEXT_FORMAT }
}

pub(super) fn encode(value: &Value, out: &mut BytesMut) -> Converted<IsNull> {
    match value {
        Value::Null => return Ok(IsNull::Yes),
        Value::Int(_) | Value::Real(_) => write!(out, "{value}")?,
        Value::Text(text) => out.extend_from_slice(text.as_bytes()),
        Value::NonUtf8Text(bytes) | Value::Blob(bytes) => out.extend_from_slice(bytes),
        Value::Array(items) => encode_array(items, out)?,
    }
    Ok(IsNull::No)
}

/// Writes an array's text form, such as `{1,"a \"b\"",NULL}`.
fn encode_array(items: &[Value], out: &mut BytesMut) -> Converted<()> {
    out.put_u8(b'{');
    for (index, item) in items.iter().enumerate() {
        if index > 0 {
            out.put_u8(b',');
        }
        match item {
            Value::Null | Value::Int(_) | Value::Real(_) => write!(out, "{item}")?,
            Value::Text(text) => encode_quoted(text.as_bytes(), out),
            Value::NonUtf8Text(bytes) => encode_quoted(bytes, out),
            Value::Blob(bytes) => {
                out.put_slice(br"\\x");
                bytes.iter().try_for_each(|byte| write!(out, "{byte:02x}"))?;
            }
            Value::Array(items) => encode_array(items, out)?,
        }
    }
    out.put_u8(b'}');
    Ok(())
}

fn encode_quoted(text: &[u8], out: &mut BytesMut) {
    out.put_u8(b'"');
    for &byte in text {
        if matches!(byte, b'"' | b'\\') {
            out.put_u8(b'\\');
        }
        out.put_u8(byte);
    }
    out.put_u8(b'"');
}

/// The type of a column of a result.
pub(super) enum ResultType {
    BuiltIn(Type),
    /// An enum or an extension's type, such as `citext`. It is read as text.
    UserDefined,
}

impl ResultType {
    pub fn of(oid: Oid) -> Self {
        Type::from_oid(oid).map_or(Self::UserDefined, Self::BuiltIn)
    }

    /// The representation that [`Self::decode`] expects.
    pub fn format(&self) -> i16 {
        match self {
            Self::BuiltIn(_) => BINARY_FORMAT,
            Self::UserDefined => TEXT_FORMAT,
        }
    }

    pub fn decode(&self, raw: &[u8]) -> Converted<Value> {
        let Self::BuiltIn(kind) = self else { return Ok(str::from_utf8(raw)?.into()) };
        Ok(match *kind {
            Type::BOOL => bool::from_sql(kind, raw)?.into(),
            Type::INT2 => Value::Int(i16::from_sql(kind, raw)?.into()),
            Type::INT4 => Value::Int(i32::from_sql(kind, raw)?.into()),
            Type::INT8 => Value::Int(i64::from_sql(kind, raw)?),
            Type::OID => Value::Int(u32::from_sql(kind, raw)?.into()),
            // A row's block and its place there, as one number of 48 bits.
            Type::TID => Value::Int(raw.iter().fold(0, |tid, &byte| tid << 8 | i64::from(byte))),
            Type::UUID => Uuid::from_slice(raw)?.to_string().into(),
            Type::BYTEA => raw.into(),
            _ if <&str as FromSql>::accepts(kind) => str::from_utf8(raw)?.into(),
            _ => return Err(format!("its type is {kind}; cast it to bigint, text or uuid").into()),
        })
    }
}
