//! The stored form. Queues and applications keep these bytes, so the layout is permanent.
//!
//! ```text
//! event    = "AQEV" version:u8 name fields(body) fields(envelope) crc32:u32
//! fields   = count { name kind:u8 value }
//! sequence = kind:u8 count { value }       kind 0: empty, and of no kind yet
//! ```
//!
//! Numbers are little-endian and counts are u32. Names and strings are a count and their units.

use std::collections::HashSet;

use super::{
    Code, Date, Event, Kind, MAX_DEPTH, MAX_ELEMENTS, Sequence, Value, Verdict, is_field_name,
    value::Fields,
};

const MAGIC: &[u8] = b"AQEV";
const VERSION: u8 = 1;

impl Event {
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut out = [MAGIC, &[VERSION]].concat();
        put_bytes(&mut out, self.type_name.as_bytes());
        put_fields(&mut out, &self.fields);
        put_fields(&mut out, &self.envelope);
        out.extend(crc32fast::hash(&out).to_le_bytes());
        out
    }

    pub fn from_bytes(bytes: &[u8]) -> Verdict<Self> {
        let corrupt = |why| Code::Corrupt.because(format!("cannot read the event: {why}"));
        let (covered, sum) = bytes
            .split_last_chunk()
            .ok_or_else(|| corrupt("it is cut short"))?;
        match covered.strip_prefix(MAGIC) {
            None => Err(corrupt("it was not written by atmiq")),
            _ if crc32fast::hash(covered).to_le_bytes() != *sum => {
                Err(corrupt("its checksum is wrong"))
            }
            Some([VERSION, content @ ..]) => Reader(content)
                .event()
                .ok_or_else(|| corrupt("it is malformed")),
            Some(_) => Err(corrupt("its version is unknown")),
        }
    }
}

fn put_count(out: &mut Vec<u8>, count: usize) {
    out.extend((count as u32).to_le_bytes());
}

fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_count(out, bytes.len());
    out.extend(bytes);
}

fn put_fields(out: &mut Vec<u8>, fields: &Fields) {
    put_count(out, fields.len());
    for (name, value) in fields {
        put_bytes(out, name.as_bytes());
        out.push(value.kind() as u8);
        put_value(out, value);
    }
}

fn put_value(out: &mut Vec<u8>, value: &Value) {
    match value {
        Value::Boolean(flag) => out.push((*flag).into()),
        Value::Byte(number) => out.extend(number.to_le_bytes()),
        Value::Char(byte) => out.push(*byte),
        Value::Short(number) => out.extend(number.to_le_bytes()),
        Value::Int(number) => out.extend(number.to_le_bytes()),
        Value::Long(number) => out.extend(number.to_le_bytes()),
        Value::Float(number) => out.extend(number.to_le_bytes()),
        Value::Double(number) => out.extend(number.to_le_bytes()),
        Value::Date(date) => {
            let day = [date.year, date.month, date.day];
            let time = [date.hour, date.minute, date.second, date.millisecond];
            out.extend(day.into_iter().chain(time).flat_map(i16::to_le_bytes));
            out.push(date.has_time.into());
        }
        Value::String(bytes) => put_bytes(out, bytes),
        Value::UnicodeChar(unit) => out.extend(unit.to_le_bytes()),
        Value::UnicodeString(units) => {
            put_count(out, units.len());
            out.extend(units.iter().flat_map(|unit| unit.to_le_bytes()));
        }
        Value::Struct(fields) => put_fields(out, fields),
        Value::Sequence(elements) => {
            out.push(elements.kind().map_or(0, |kind| kind as u8));
            put_count(out, elements.len());
            out.extend(elements.bytes());
            (elements.values().iter()).for_each(|element| put_value(out, element));
        }
    }
}

/// Allocates only for what it has read, never for what a count promises.
struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    fn count(&mut self) -> Option<usize> {
        Some(u32::from_le_bytes(self.take()?) as usize)
    }

    fn short(&mut self) -> Option<i16> {
        self.take().map(i16::from_le_bytes)
    }

    fn flag(&mut self) -> Option<bool> {
        let [byte] = self.take()?;
        (byte < 2).then_some(byte == 1)
    }

    fn bytes(&mut self) -> Option<&'a [u8]> {
        let count = self.count()?;
        self.0.split_off(..count)
    }

    fn name(&mut self) -> Option<&'a str> {
        str::from_utf8(self.bytes()?).ok()
    }

    fn kind(&mut self) -> Option<Option<Kind>> {
        match self.take()? {
            [0] => Some(None),
            [code] => Some(Some(Kind::NAMED.get(usize::from(code) - 1)?.0)),
        }
    }

    fn event(&mut self) -> Option<Event> {
        let event = Event {
            type_name: self.name()?.to_owned(),
            fields: self.fields(MAX_DEPTH)?,
            envelope: self.fields(MAX_DEPTH)?,
        };
        self.0.is_empty().then_some(event)
    }

    /// `room` is the number of levels still allowed.
    fn fields(&mut self, room: usize) -> Option<Fields> {
        let room = room.checked_sub(1)?;
        let count = self.count()?;
        let mut seen = HashSet::new();
        let field = |_| {
            let name = self
                .name()
                .filter(|name| is_field_name(name) && seen.insert(*name))?;
            let kind = self.kind()??;
            Some((name.to_owned(), self.value(kind, room)?))
        };
        (0..count).map(field).collect()
    }

    fn value(&mut self, kind: Kind, room: usize) -> Option<Value> {
        Some(match kind {
            Kind::Boolean => Value::Boolean(self.flag()?),
            Kind::Byte => Value::Byte(i8::from_le_bytes(self.take()?)),
            Kind::Char => Value::Char(u8::from_le_bytes(self.take()?)),
            Kind::Short => Value::Short(self.short()?),
            Kind::Int => Value::Int(i32::from_le_bytes(self.take()?)),
            Kind::Long => Value::Long(i64::from_le_bytes(self.take()?)),
            Kind::Float => Value::Float(f32::from_le_bytes(self.take()?)),
            Kind::Double => Value::Double(f64::from_le_bytes(self.take()?)),
            Kind::Date => Value::Date(Date {
                year: self.short()?,
                month: self.short()?,
                day: self.short()?,
                hour: self.short()?,
                minute: self.short()?,
                second: self.short()?,
                millisecond: self.short()?,
                has_time: self.flag()?,
            }),
            Kind::String => Value::String(self.bytes()?.to_vec()),
            Kind::UnicodeChar => Value::UnicodeChar(u16::from_le_bytes(self.take()?)),
            Kind::UnicodeString => {
                let units = (0..self.count()?).map(|_| self.take().map(u16::from_le_bytes));
                Value::UnicodeString(units.collect::<Option<_>>()?)
            }
            Kind::Struct => Value::Struct(self.fields(room)?),
            Kind::Sequence => {
                let room = room.checked_sub(1)?;
                let kind = self.kind()?;
                let count = self.count().filter(|count| *count <= MAX_ELEMENTS)?;
                Value::Sequence(if kind == Some(Kind::Byte) {
                    Sequence::of_bytes(self.0.split_off(..count)?.to_vec())
                } else {
                    let elements = (0..count).map(|_| self.value(kind?, room));
                    Sequence::new(kind, elements.collect::<Option<_>>()?)
                })
            }
        })
    }
}
