//! The bytes of archived rows. This is a stored format.
//!
//! It is the binary form of a PostgreSQL record, so that the server can write it with
//! `record_send` and deleted rows need not cross the network. Rows follow each other. Each starts
//! with its number of values. A value is a type, a length, and that many bytes, and NULL has the
//! length -1. All numbers are big-endian, and those three have 32 bits.

use crate::catalog::db::Value;

// Types have PostgreSQL's numbers. Any other type is text.
const BYTEA: u32 = 17;
const INT8: u32 = 20;
const INT2: u32 = 21;
const INT4: u32 = 23;
const TEXT: u32 = 25;
const FLOAT8: u32 = 701;

const NULL_LENGTH: u32 = u32::MAX;

/// Appends one row to `out`.
pub(super) fn encode(row: &[Value], out: &mut Vec<u8>) {
    out.extend_from_slice(&(row.len() as u32).to_be_bytes());
    for value in row {
        match value {
            Value::Null => encode_value(TEXT, None, out),
            Value::Int(number) => encode_value(INT8, Some(&number.to_be_bytes()), out),
            Value::Real(bits) => encode_value(FLOAT8, Some(&bits.to_be_bytes()), out),
            Value::Text(text) => encode_value(TEXT, Some(text.as_bytes()), out),
            Value::NonUtf8Text(bytes) => encode_value(TEXT, Some(bytes), out),
            Value::Blob(bytes) => encode_value(BYTEA, Some(bytes), out),
            Value::Array(_) => unreachable!("only a parameter can be an array"),
        }
    }
}

fn encode_value(type_number: u32, bytes: Option<&[u8]>, out: &mut Vec<u8>) {
    let length = bytes.map_or(NULL_LENGTH, |bytes| bytes.len() as u32);
    out.extend_from_slice(&type_number.to_be_bytes());
    out.extend_from_slice(&length.to_be_bytes());
    out.extend_from_slice(bytes.unwrap_or_default());
}

/// Reads rows of `width` values each. Returns `None` if the bytes are anything else.
pub(super) fn decode(mut bytes: &[u8], width: usize) -> Option<Vec<Vec<Value>>> {
    let mut rows = Vec::new();
    while !bytes.is_empty() {
        if take_u32(&mut bytes)? as usize != width {
            return None;
        }
        let mut row = Vec::with_capacity(width);
        for _ in 0..width {
            row.push(take_value(&mut bytes)?);
        }
        rows.push(row);
    }
    Some(rows)
}

fn take_value(bytes: &mut &[u8]) -> Option<Value> {
    let (type_number, length) = (take_u32(bytes)?, take_u32(bytes)?);
    if length == NULL_LENGTH {
        return Some(Value::Null);
    }
    let content = bytes.split_off(..length as usize)?;
    Some(match type_number {
        INT2 => Value::Int(i16::from_be_bytes(content.try_into().ok()?).into()),
        INT4 => Value::Int(i32::from_be_bytes(content.try_into().ok()?).into()),
        INT8 => Value::Int(i64::from_be_bytes(content.try_into().ok()?)),
        FLOAT8 => Value::Real(u64::from_be_bytes(content.try_into().ok()?)),
        BYTEA => Value::Blob(content.to_vec()),
        _ => String::from_utf8(content.to_vec())
            .map_or_else(|error| Value::NonUtf8Text(error.into_bytes()), Value::Text),
    })
}

fn take_u32(bytes: &mut &[u8]) -> Option<u32> {
    Some(u32::from_be_bytes(bytes.split_off(..4)?.try_into().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    const STORED: &[u8] = b"\0\0\0\x05\
        \0\0\0\x19\xff\xff\xff\xff\
        \0\0\0\x14\0\0\0\x08\xff\xff\xff\xff\xff\xff\xff\xfe\
        \0\0\x02\xbd\0\0\0\x08\x3f\xf8\0\0\0\0\0\0\
        \0\0\0\x19\0\0\0\x02hi\
        \0\0\0\x11\0\0\0\x01\xff";

    #[test]
    fn the_stored_form_does_not_change() {
        let row = vec![
            Value::Null,
            Value::Int(-2),
            Value::Real(1.5_f64.to_bits()),
            Value::Text("hi".into()),
            Value::Blob(vec![0xff]),
        ];
        let mut bytes = Vec::new();
        encode(&row, &mut bytes);
        assert_eq!(bytes, STORED);
        assert_eq!(decode(STORED, 5), Some(vec![row]));
    }

    #[test]
    fn a_row_that_is_cut_short_or_of_another_width_is_refused() {
        for length in 1..STORED.len() {
            assert_eq!(decode(&STORED[..length], 5), None, "{length} bytes");
        }
        assert_eq!(decode(STORED, 4), None);
    }
}
