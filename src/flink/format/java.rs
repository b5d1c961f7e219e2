//! Finds the end of one serialized Java object. From version 4 on, `_metadata` ends with one, and
//! only its structure shows whether the file is whole.

use std::io::{BufRead, Result};
use std::rc::Rc;

use super::wire::{DataInput, invalid};

const HEADER: [u8; 4] = [0xac, 0xed, 0, 5];
const NULL: u8 = 0x70;
const REFERENCE: u8 = 0x71;
const CLASS: u8 = 0x72;
const OBJECT: u8 = 0x73;
const STRING: u8 = 0x74;
const END_OF_BLOCK: u8 = 0x78;
const ENUM: u8 = 0x7e;
const FIRST_HANDLE: u64 = 0x7e_0000;
/// Flink's checkpoint properties take about fifteen handles and ten fields. This also bounds the stack.
const MAX_PARTS: usize = 256;

/// The size in bytes of each field of a class, starting with those of its ancestors. A field that
/// holds an object has no fixed size.
type Fields = Rc<[Option<u64>]>;

/// Reads past one object, and returns the strings in it, which include the names of enum constants.
pub(super) fn strings_of_object<R: BufRead>(wire: &mut DataInput<R>) -> Result<Vec<Vec<u8>>> {
    if wire.array()? != HEADER {
        return invalid("its checkpoint properties are missing");
    }
    let mut stream = Stream { wire, handles: Vec::new(), strings: Vec::new() };
    stream.value().map(|()| stream.strings)
}

struct Stream<'a, R> {
    wire: &'a mut DataInput<R>,
    /// What a back reference can point at: a class, or anything else.
    handles: Vec<Option<Fields>>,
    strings: Vec<Vec<u8>>,
}

impl<R: BufRead> Stream<'_, R> {
    fn value(&mut self) -> Result<()> {
        match self.wire.byte()? {
            NULL => Ok(()),
            REFERENCE => self.wire.skip(4),
            STRING => {
                self.new_handle()?;
                self.wire.text().map(|text| self.strings.push(text))
            }
            ENUM => self.class().and_then(|_| self.new_handle()).and_then(|_| self.value()),
            OBJECT => {
                let fields = self.class()?;
                self.new_handle()?;
                fields.iter().try_for_each(|field| match field {
                    Some(size) => self.wire.skip(*size),
                    None => self.value(),
                })
            }
            _ => unknown(),
        }
    }

    fn class(&mut self) -> Result<Fields> {
        match self.wire.byte()? {
            NULL => Ok(Fields::default()),
            REFERENCE => {
                let handle = self.wire.count()?.wrapping_sub(FIRST_HANDLE);
                let known = usize::try_from(handle).ok().and_then(|at| self.handles.get(at));
                known.cloned().flatten().map_or_else(unknown, Ok)
            }
            CLASS => self.new_class(),
            _ => unknown(),
        }
    }

    fn new_class(&mut self) -> Result<Fields> {
        let handle = self.new_handle()?;
        self.wire.skip_text()?;
        self.wire.skip(8 + 1)?; // Its serial version and flags.
        let own = (0..self.wire.short()?).map(|_| self.field()).collect::<Result<Vec<_>>>()?;
        if own.len() > MAX_PARTS || self.wire.byte()? != END_OF_BLOCK {
            return unknown();
        }
        let fields: Fields = self.class()?.iter().copied().chain(own).collect();
        self.handles[handle] = Some(Rc::clone(&fields));
        Ok(fields)
    }

    fn field(&mut self) -> Result<Option<u64>> {
        let kind = self.wire.byte()?;
        self.wire.skip_text()?;
        match kind {
            b'Z' | b'B' => Ok(Some(1)),
            b'C' | b'S' => Ok(Some(2)),
            b'I' | b'F' => Ok(Some(4)),
            b'J' | b'D' => Ok(Some(8)),
            b'L' => self.value().map(|()| None), // The name of its type.
            _ => unknown(),
        }
    }

    fn new_handle(&mut self) -> Result<usize> {
        self.handles.push(None);
        if self.handles.len() > MAX_PARTS { unknown() } else { Ok(self.handles.len() - 1) }
    }
}

fn unknown<T>() -> Result<T> {
    invalid("checkpoint properties of an unknown form")
}
