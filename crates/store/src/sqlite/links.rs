//! The tables of `links.sql`: how much of the journal the database has, and where large bodies are.

use std::{collections::BTreeMap, ops::Range};

use atmiq_proto::model::Serial;
use rusqlite::{Connection, params_from_iter};

use super::{
    journal::{Claim, Position},
    read::whole_table,
};
use crate::{
    Result,
    rows::{Row, damaged},
};

pub(crate) const JOURNAL: &str = "journal";
pub(crate) const EXTENT: &str = "extent";

/// Where a large body is.
#[derive(Clone)]
pub(crate) struct Extent {
    pub range: Range<u64>,
    /// That of its row. Another store's file may have the same serial in the same place.
    pub checksum: i64,
}

pub(crate) type Extents = BTreeMap<Serial, Extent>;

fn checksum(numbers: &[i64]) -> i64 {
    let bytes: Vec<_> = numbers.iter().map(|it| it.to_le_bytes()).collect();
    crc32fast::hash(bytes.as_flattened()).into()
}

fn put(db: &Connection, sql: &str, numbers: &[i64]) -> Result<()> {
    let row = numbers.iter().copied().chain([checksum(numbers)]);
    db.prepare_cached(sql)?.execute(params_from_iter(row))?;
    Ok(())
}

fn verify<const N: usize>(row: &impl Row) -> Result<[u64; N]> {
    let mut numbers = [0; N];
    for (column, number) in numbers.iter_mut().enumerate() {
        *number = row.number(column)?;
    }
    match row.number::<i64>(N)? == checksum(&numbers) {
        true => Ok(numbers.map(i64::cast_unsigned)),
        false => Err(damaged("it fails its checksum")),
    }
}

pub(super) fn create(db: &Connection) -> Result<()> {
    Ok(db.execute_batch(include_str!("links.sql"))?)
}

pub(super) fn set_applied(db: &Connection, applied: Position, is_open: bool) -> Result<()> {
    let row = [applied.id, applied.run, applied.sequence, is_open.into()];
    let sql = "REPLACE INTO journal (rowid, id, run, applied, is_open, checksum) \
        VALUES (1, ?, ?, ?, ?, ?)";
    put(db, sql, &row.map(u64::cast_signed))
}

pub(super) fn set_extent(db: &Connection, serial: Serial, extent: Option<&Extent>) -> Result<()> {
    // A message that came back may have had its body in the database before.
    let (delete, row) = match extent {
        Some(Extent { range, checksum }) => (
            "DELETE FROM body WHERE serial = ?",
            Some([serial.0, range.start as i64, range.end as i64, *checksum]),
        ),
        None => ("DELETE FROM extent WHERE serial = ?", None),
    };
    db.prepare_cached(delete)?.execute([serial.0])?;
    let sql = "REPLACE INTO extent VALUES (?, ?, ?, ?, ?)";
    row.map_or(Ok(()), |row| put(db, sql, &row))
}

pub(crate) fn decode_claim(row: &impl Row) -> Result<Claim> {
    Ok(match verify(row)? {
        [id, _, _, 0] => Claim::Closed(id),
        [id, run, sequence, _] => Claim::Open(Position { id, run, sequence }),
    })
}

pub(crate) fn decode_extent(row: &impl Row) -> Result<(Serial, Extent)> {
    let [serial, start, stop, checksum] = verify(row)?;
    let (range, checksum) = (start..stop, checksum as i64);
    Ok((Serial(serial as i64), Extent { range, checksum }))
}

pub(super) fn read(db: &Connection) -> Result<(Claim, Extents)> {
    let (mut claim, mut extents) = (None, Extents::new());
    if !db.table_exists(None, JOURNAL)? && !db.table_exists(None, EXTENT)? {
        return Ok((Claim::Closed(0), extents));
    }
    whole_table(db, JOURNAL, |row| {
        decode_claim(row).map(|found| claim = Some(found))
    })?;
    whole_table(db, EXTENT, |row| {
        decode_extent(row).map(|found| extents.extend([found]))
    })?;
    let claim = claim.ok_or_else(|| damaged("the journal table: it is empty"))?;
    Ok((claim, extents))
}
