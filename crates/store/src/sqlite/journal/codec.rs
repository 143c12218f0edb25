//! What a frame holds: edits of rows, in postcard. Each row has the checksum that SQLite will store.

use std::{borrow::Cow, io, slice, sync::Arc};

use atmiq_engine::{Change, Entry};
use atmiq_proto::model::Serial;
use serde::{Deserialize, Serialize, Serializer};

use crate::{
    Result,
    disk::Blocks,
    rows::{self, Cell, Edit, Item, Row, Table, Value, damaged, decode},
    sqlite::{PAGE_SIZE, links::Extent},
};

/// One step of a batch, as the journal has it.
#[allow(clippy::large_enum_variant, reason = "nearly all are changes")]
pub(crate) enum Step<'a> {
    Change(Cow<'a, Change>),
    /// Where a message's body is in the file of large ones, or that it is there no longer.
    Extent(Serial, Option<Extent>),
}

/// The order of the variants is format, here and in [`Field`].
#[derive(Serialize, Deserialize)]
enum Op {
    /// A table. A row follows.
    Put(u8),
    /// A table. A row follows, with only the key.
    Delete(u8),
    /// How far it is from the last message that the frame deleted.
    DeleteMessage(i64),
    TrimLog(u32, i64, i64),
    EndRecord(i64, i64),
    /// The entry that was last put becomes its key's record.
    RecordOfEntry,
    Extent(i64, Option<(u64, u64, i64)>),
}

#[derive(Serialize, Deserialize)]
enum Field<'a> {
    Null,
    Integer(i64),
    Text(#[serde(serialize_with = "in_one_piece")] &'a [u8]),
    Blob(#[serde(serialize_with = "in_one_piece")] &'a [u8]),
}

fn in_one_piece<S: Serializer>(bytes: &&[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}

/// A row that has been read.
#[derive(Deserialize)]
pub(crate) struct Fields<'a>(#[serde(borrow)] Vec<Field<'a>>);

impl Row for Fields<'_> {
    fn value(&self, column: usize) -> Value<'_> {
        match self.0.get(column) {
            Some(Field::Null) => Value::Null,
            Some(&Field::Integer(number)) => Value::Integer(number),
            Some(Field::Text(bytes)) => Value::Text(bytes),
            Some(Field::Blob(bytes)) => Value::Blob(bytes),
            None => Value::Invalid,
        }
    }
}

fn put(out: &mut Blocks, value: &impl Serialize) -> Result<()> {
    Ok((postcard::to_io(value, out).map(drop)).map_err(io::Error::other)?)
}

/// As [`Fields`] reads it.
pub(crate) fn put_row(out: &mut Blocks, row: &[Cell]) -> Result<()> {
    put(out, &row.len())?;
    row.iter().try_for_each(|cell| {
        let field = match cell {
            Cell::Null => Field::Null,
            Cell::Integer(number) => Field::Integer(*number),
            Cell::Text(bytes) => Field::Text(bytes),
            Cell::Blob(bytes) => Field::Blob(bytes),
        };
        put(out, &field)
    })
}

pub(crate) fn take<'a, T: Deserialize<'a>>(input: &mut &'a [u8]) -> Result<T> {
    let (value, rest) = postcard::take_from_bytes(input).map_err(damaged)?;
    *input = rest;
    Ok(value)
}

/// The most that a row of this length takes in the database: it may have a page to itself.
fn cost_of_row(len: usize) -> u64 {
    let len = len as u64;
    len + len.min(PAGE_SIZE) + len / 64 + 64
}

/// Appends the steps to `out`, and gives the most by which they make the database grow.
pub(super) fn encode(steps: &[Step], out: &mut Blocks) -> Result<u64> {
    let (mut cost, mut last_deleted) = (0, 0_i64);
    let mut last_entry: Option<&Arc<Entry>> = None;
    for step in steps {
        let change = match step {
            Step::Change(change) => &**change,
            Step::Extent(serial, extent) => {
                let extent =
                    (extent.as_ref()).map(|it| (it.range.start, it.range.end, it.checksum));
                cost += extent.map_or(0, |_| cost_of_row(0));
                put(out, &Op::Extent(serial.0, extent))?;
                continue;
            }
        };
        match change {
            Change::AppendEntry(entry) => last_entry = Some(entry),
            Change::InsertRecord(record) => {
                // The key is in an index too.
                let key = record.key.as_ref().map_or(0, String::len);
                cost += cost_of_row(key);
                if last_entry.is_some_and(|entry| Arc::ptr_eq(entry, record)) {
                    cost += cost_of_row(record.data.len() + key);
                    put(out, &Op::RecordOfEntry)?;
                    continue;
                }
            }
            _ => {}
        }
        rows::encode(slice::from_ref(change), |edit| match edit {
            Edit::Put(table, row) => {
                let start = out.len();
                put(out, &Op::Put(table as u8))?;
                put_row(out, row).map(|()| cost += cost_of_row(out.len() - start))
            }
            Edit::Delete(table, key) => {
                put(out, &Op::Delete(table as u8)).and_then(|()| put_row(out, &[key]))
            }
            Edit::DeleteMessages(mut serials) => serials.try_for_each(|serial| {
                let step = serial.wrapping_sub(std::mem::replace(&mut last_deleted, serial));
                put(out, &Op::DeleteMessage(step))
            }),
            Edit::TrimLog([topic, from, through]) => {
                put(out, &Op::TrimLog(topic as u32, from, through))
            }
            Edit::EndRecord(serial, until) => put(out, &Op::EndRecord(serial, until)),
        })?;
    }
    Ok(cost)
}

pub(super) fn decode(mut input: &[u8]) -> Result<Vec<Step<'static>>> {
    let unknown = || damaged("it has an edit that no batch makes");
    let table = |number: u8| Table::ALL.get(usize::from(number)).ok_or_else(unknown);
    let (mut steps, mut last_deleted, mut last_entry) = (Vec::new(), 0_i64, None);
    while !input.is_empty() {
        let change = match take(&mut input)? {
            Op::Put(number) => match decode::item(*table(number)?, &take::<Fields>(&mut input)?)? {
                Item::Change(change) => change,
                // A body follows its header.
                Item::Body(serial, body) => match steps.pop() {
                    Some(Step::Change(Cow::Owned(Change::UpdateMessage(header))))
                        if header.serial == serial =>
                    {
                        Change::InsertMessage(header, Arc::new(body))
                    }
                    _ => return Err(unknown()),
                },
                Item::Replaced => return Err(unknown()),
            },
            Op::Delete(number) => {
                deletion(*table(number)?, &take(&mut input)?)?.ok_or_else(unknown)?
            }
            Op::DeleteMessage(step) => {
                last_deleted = last_deleted.wrapping_add(step);
                Change::DeleteMessage(Serial(last_deleted))
            }
            Op::TrimLog(topic, from, through) => Change::TrimLog {
                topic,
                from: Serial(from),
                through: Serial(through),
            },
            Op::EndRecord(serial, until) => Change::EndRecord {
                serial: Serial(serial),
                kept_until: Some(Serial(until)),
            },
            Op::RecordOfEntry => Change::InsertRecord(last_entry.clone().ok_or_else(unknown)?),
            Op::Extent(serial, extent) => {
                let extent = extent.map(|(start, end, checksum)| Extent {
                    range: start..end,
                    checksum,
                });
                steps.push(Step::Extent(Serial(serial), extent));
                continue;
            }
        };
        if let Change::AppendEntry(entry) = &change {
            last_entry = Some(Arc::clone(entry));
        }
        steps.push(Step::Change(Cow::Owned(change)));
    }
    Ok(steps)
}

fn deletion(table: Table, key: &Fields) -> Result<Option<Change>> {
    Ok(Some(match table {
        Table::Space => Change::DeleteSpace(key.name(0)?),
        Table::Queue => Change::DeleteQueue(key.number(0)?),
        Table::Branch => Change::DeleteBranch(key.serial(0)?),
        Table::Decision => Change::DeleteDecision(key.serial(0)?),
        Table::Outcome => Change::DeleteOutcome(key.serial(0)?),
        Table::State => Change::DeleteState(key.text(0)?.to_owned()),
        Table::Record => Change::EndRecord {
            serial: key.serial(0)?,
            kept_until: None,
        },
        Table::Meta | Table::Message | Table::Body | Table::Log => return Ok(None),
    }))
}
