//! CRC-32 over a row's values. It covers the serial, so a row cannot pass for another.

use crc32fast::Hasher;

use super::{Row, Value, damaged};
use crate::Result;

/// A number is summed as its 8 bytes, the lowest first; text or a blob as its length and its
/// bytes; and a null as -1.
#[derive(Clone, Copy)]
pub(super) enum Field {
    Column(usize),
    /// A column whose number is summed as a blob of its 8 bytes.
    Time(usize),
    Constant(i64),
}

/// One column that sums up others.
#[derive(Clone, Copy)]
pub(crate) struct Checksum {
    pub column: usize,
    pub(super) fields: &'static [Field],
}

impl Checksum {
    pub fn compute(self, row: &impl Row) -> u32 {
        let mut sum = Sum {
            hasher: Hasher::new(),
            pending: [0; _],
            length: 0,
        };
        for &field in self.fields {
            let value = match field {
                Field::Column(column) | Field::Time(column) => row.value(column),
                Field::Constant(number) => Value::Integer(number),
            };
            match (value, field) {
                (Value::Integer(number), Field::Time(_)) => {
                    sum.add_with_length(&number.to_le_bytes())
                }
                (Value::Integer(number), _) => sum.add(&number.to_le_bytes()),
                (Value::Text(bytes) | Value::Blob(bytes), _) => sum.add_with_length(bytes),
                (Value::Null | Value::Invalid, _) => sum.add(&(-1_i64).to_le_bytes()),
            }
        }
        sum.flush();
        sum.hasher.finalize()
    }

    /// Gives the row's first values, each fetched once, if they pass.
    pub fn verify<const N: usize>(self, row: &impl Row) -> Result<[Value<'_>; N]> {
        let values = std::array::from_fn(|column| row.value(column));
        match values.number::<u32>(self.column) {
            Ok(stored) if stored == self.compute(&values) => Ok(values),
            _ => Err(damaged("it fails its checksum")),
        }
    }
}

/// Gathers small fields, since the CRC is many times faster over one long run of bytes.
struct Sum {
    hasher: Hasher,
    pending: [u8; 160],
    length: usize,
}

impl Sum {
    #[inline]
    fn add(&mut self, bytes: &[u8]) {
        if let Some(room) = self.pending.get_mut(self.length..self.length + bytes.len()) {
            room.copy_from_slice(bytes);
            self.length += bytes.len();
        } else {
            self.flush();
            self.hasher.update(bytes);
        }
    }

    fn add_with_length(&mut self, bytes: &[u8]) {
        self.add(&(bytes.len() as i64).to_le_bytes());
        self.add(bytes);
    }

    fn flush(&mut self) {
        (self.hasher).update(&self.pending[..std::mem::take(&mut self.length)]);
    }
}
