//! Rows as they travel, whichever database they come from.
//!
//! A row is its length, its table's number, and its values. A value is a tag, then for
//! an integer the number, and for text or a blob its length and bytes. Numbers and lengths have
//! eight bytes, the lowest first.

use super::Result;
use crate::{
    StoreError,
    rows::{Row, Table, Value},
};

const NULL: u8 = 0;
const INTEGER: u8 = 1;
const TEXT: u8 = 2;
const BLOB: u8 = 3;

pub(super) struct Values<'a>(pub Vec<Value<'a>>);

impl<'a> Values<'a> {
    pub fn of(row: &'a impl Row, columns: usize) -> Self {
        Self((0..columns).map(|column| row.value(column)).collect())
    }

    /// Gives the row in pieces, so that a large body is not copied once more.
    pub fn encode(&self, table: Table, mut write: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let len = |value: &Value| match value {
            Value::Null | Value::Invalid => 1,
            Value::Integer(_) => 9,
            Value::Text(bytes) | Value::Blob(bytes) => 9 + bytes.len() as u64,
        };
        write(&(1 + self.0.iter().map(len).sum::<u64>()).to_le_bytes())?;
        write(&[table as u8])?;
        for value in &self.0 {
            let (tag, number, bytes) = match *value {
                // An invalid one then fails the row's checksum.
                Value::Null | Value::Invalid => {
                    write(&[NULL])?;
                    continue;
                }
                Value::Integer(number) => (INTEGER, number, &[][..]),
                Value::Text(bytes) => (TEXT, bytes.len() as i64, bytes),
                Value::Blob(bytes) => (BLOB, bytes.len() as i64, bytes),
            };
            let mut head = [tag; 9];
            head[1..].copy_from_slice(&number.to_le_bytes());
            write(&head)?;
            write(bytes)?;
        }
        Ok(())
    }

    /// Covers every column. It is never zero, so that each row counts in a sum.
    pub fn fingerprint(&self, table: Table) -> i64 {
        let mut hasher = crc32fast::Hasher::new();
        let _ = self.encode(table, |bytes| {
            hasher.update(bytes);
            Ok(())
        });
        (1 << 32) + i64::from(hasher.finalize())
    }
}

impl Row for Values<'_> {
    fn value(&self, column: usize) -> Value<'_> {
        self.0.get(column).copied().unwrap_or(Value::Invalid)
    }
}

/// Takes the first row off `input`, if all of it is there.
pub(super) fn take_row<'a>(input: &mut &'a [u8]) -> Result<Option<(Table, Values<'a>)>> {
    let mut rest = *input;
    let Some(row) = take_bytes(&mut rest) else {
        return Ok(None);
    };
    *input = rest;
    decode(row).map(Some).ok_or_else(garbled)
}

pub(super) fn garbled() -> StoreError {
    StoreError::Unfit("the daemon sent something other than whole rows".to_owned())
}

fn decode(mut row: &[u8]) -> Option<(Table, Values<'_>)> {
    let table = *Table::ALL.get(usize::from(*row.split_off_first()?))?;
    let mut values = Vec::new();
    while let Some(&tag) = row.split_off_first() {
        values.push(match tag {
            NULL => Value::Null,
            INTEGER => Value::Integer(take_number(&mut row)?),
            TEXT => Value::Text(take_bytes(&mut row)?),
            BLOB => Value::Blob(take_bytes(&mut row)?),
            _ => return None,
        });
    }
    Some((table, Values(values)))
}

fn take_number(input: &mut &[u8]) -> Option<i64> {
    Some(i64::from_le_bytes(input.split_off(..8)?.try_into().ok()?))
}

fn take_bytes<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len: usize = take_number(input)?.try_into().ok()?;
    input.split_off(..len)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_is_taken_only_when_it_is_whole() {
        let (text, blob) = (Value::Text(b"text"), Value::Blob(b""));
        let row = Values(vec![Value::Integer(-1), Value::Null, text, blob]);
        let mut bytes = Vec::new();
        let encoded = row.encode(Table::Branch, |piece| {
            bytes.extend(piece);
            Ok(())
        });
        encoded.unwrap();
        for cut in 0..bytes.len() {
            assert!(take_row(&mut &bytes[..cut]).unwrap().is_none());
        }
        let (table, taken) = take_row(&mut &bytes[..]).unwrap().unwrap();
        assert_eq!(taken.fingerprint(table), row.fingerprint(Table::Branch));
        // Whatever a byte becomes, the answer is a row, a wait or an error.
        for at in 0..bytes.len() {
            let mut spoiled = bytes.clone();
            spoiled[at] ^= 0xff;
            if let Ok(Some((table, taken))) = take_row(&mut &spoiled[..]) {
                assert_ne!(taken.fingerprint(table), row.fingerprint(Table::Branch));
            }
        }
    }
}
