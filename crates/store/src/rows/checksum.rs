//! CRC-32 over a row's values. It covers the serial, so a row cannot pass for another.

use crc32fast::Hasher;

use self::Field::{Column as C, Constant, Time};
use super::{Row, Table, Value, damaged};
use crate::Result;

/// A number is summed as its 8 bytes, the lowest first; text or a blob as its length and its
/// bytes; and a null as -1.
#[derive(Clone, Copy)]
enum Field {
    Column(usize),
    /// A column whose number is summed as a blob of its 8 bytes.
    Time(usize),
    Constant(i64),
}

/// One column that sums up others.
#[derive(Clone, Copy)]
pub(crate) struct Checksum {
    pub column: usize,
    fields: &'static [Field],
}

impl Checksum {
    /// The log's second one, over what retention reads.
    pub const MARK: Self = Self {
        column: 7,
        fields: &[C(0), C(1), C(3), C(6)],
    };

    #[rustfmt::skip]
    pub fn of(table: Table) -> Self {
        const NULL: Field = Constant(-1);
        let (column, fields): (_, &[_]) = match table {
            Table::Meta | Table::Space | Table::Queue => (3, &[C(0), C(1), C(2)]),
            Table::Branch | Table::Decision => (2, &[C(0), C(1)]),
            Table::State => (2, &[Constant(0), C(1)]),
            Table::Outcome => (1, &[C(0)]),
            Table::Message => (10, &[C(0), C(1), C(2), C(3), C(4), C(5), Time(6), Time(7), C(8), C(9)]),
            Table::Body => (9, &[C(0), C(1), C(2), C(3), C(4), C(5), C(6), C(7), C(8), C(10)]),
            Table::Log => (8, &[C(0), C(1), C(2), C(3), C(4), Time(5), C(9), C(11), C(10), C(12)]),
            // As the entry that published it would be, had that replaced nothing.
            Table::Record => (6, &[C(0), C(1), Constant(0), C(3), C(4), Time(5), C(7), C(8), NULL, NULL]),
        };
        Self { column, fields }
    }

    pub fn compute(self, row: &impl Row) -> u32 {
        let mut sum = Sum::new();
        for &field in self.fields {
            let value = match field {
                C(column) | Time(column) => row.value(column),
                Constant(number) => Value::Integer(number),
            };
            match (value, field) {
                (Value::Integer(number), Time(_)) => sum.add_with_length(&number.to_le_bytes()),
                (Value::Integer(number), _) => sum.add(&number.to_le_bytes()),
                (Value::Text(bytes) | Value::Blob(bytes), _) => sum.add_with_length(bytes),
                (Value::Null | Value::Invalid, _) => sum.add(&(-1_i64).to_le_bytes()),
            }
        }
        sum.flush();
        sum.hasher.finalize()
    }

    pub fn verify(self, row: &impl Row) -> Result<()> {
        match row.number::<u32>(self.column) {
            Ok(stored) if stored == self.compute(row) => Ok(()),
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
    fn new() -> Self {
        Self {
            hasher: Hasher::new(),
            pending: [0; _],
            length: 0,
        }
    }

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
