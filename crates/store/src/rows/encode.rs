//! Turns the engine's changes into edits of rows.
//!
//! Each record is taken apart field by field, so a new field does not compile until it has a column.

use std::ops::RangeInclusive;

use atmiq_engine::{Body, Change, Entry, Header, Meta, QueueRecord, SpaceRecord};
use atmiq_proto::model::{Content, CorrelationId, Serial};

use super::{Cell, Table, durability_flag, extended, kind_number, patch, table::MARK};
use crate::Result;

/// All that a store has to know of a change.
pub(crate) enum Edit<'row, 'a> {
    /// Its first cell is its key, and the store may take the cells. It replaces a row of `meta`,
    /// `space`, `message`, `branch`, `decision` or `state`, and is new in any other table.
    Put(Table, &'row mut [Cell<'a>]),
    Delete(Table, Cell<'a>),
    /// From `message` and `body`.
    DeleteMessages(RangeInclusive<i64>),
    /// A topic, a first serial and a last.
    TrimLog([i64; 3]),
    /// A keyed record's serial, and its `until`.
    EndRecord(i64, i64),
}

/// The checksums are filled in by `put`.
macro_rules! row {
    ($($value:expr),* $(,)?) => { [$(Cell::from($value)),*] };
}

const SUM: i64 = 0;

/// Gives the edits in the order in which they are to be applied.
pub(crate) fn encode<'a>(
    changes: &'a [Change],
    mut apply: impl FnMut(Edit<'_, 'a>) -> Result<()>,
) -> Result<()> {
    let is_next = |a: &Change, b: &Change| match (a, b) {
        (Change::DeleteMessage(a), Change::DeleteMessage(b)) => a.0 + 1 == b.0,
        _ => false,
    };
    (changes.chunk_by(is_next)).try_for_each(|run| encode_run(&run[0], run.len(), &mut apply))
}

/// `count` is above one only for the deletion of neighbouring messages.
fn encode_run<'a>(
    change: &'a Change,
    count: usize,
    apply: &mut impl FnMut(Edit<'_, 'a>) -> Result<()>,
) -> Result<()> {
    let mut put = |table: Table, row: &mut [Cell<'a>]| {
        let mark = (table == Table::Log).then_some(MARK);
        for checksum in mark.into_iter().chain([table.checksum()]) {
            row[checksum.column] = checksum.compute(&&*row).into();
        }
        apply(Edit::Put(table, row))
    };
    match change {
        Change::Meta(Meta {
            store,
            epoch,
            forgotten_through,
        }) => put(
            Table::Meta,
            &mut row![&store.0[..], *epoch, *forgotten_through, SUM],
        ),
        Change::PutSpace(SpaceRecord {
            name,
            nodeid,
            srvid,
        }) => put(Table::Space, &mut row![name, *nodeid, *srvid, SUM]),
        Change::InsertQueue(QueueRecord { id, space, name }) => {
            put(Table::Queue, &mut row![*id, space, name, SUM])
        }
        Change::InsertMessage(header, body) => {
            put(Table::Message, &mut header_row(header)?)?;
            put(Table::Body, &mut body_row(header.serial, body))
        }
        Change::UpdateMessage(header) => put(Table::Message, &mut header_row(header)?),
        Change::InsertOutcome(serial) => put(Table::Outcome, &mut row![*serial, SUM]),
        Change::PutBranch(r) => put(Table::Branch, &mut row![r.serial, json(&**r)?, SUM]),
        Change::PutDecision(r) => put(Table::Decision, &mut row![r.serial, json(&**r)?, SUM]),
        Change::PutState(r) => put(Table::State, &mut row![r.key(), json(&**r)?, SUM]),
        Change::AppendEntry(entry) => put(Table::Log, &mut entry_row(entry)),
        Change::InsertRecord(record) => put(Table::Record, &mut record_row(record)),

        Change::DeleteSpace(name) => apply(Edit::Delete(Table::Space, name.into())),
        Change::DeleteQueue(id) => apply(Edit::Delete(Table::Queue, (*id).into())),
        Change::DeleteOutcome(serial) => apply(Edit::Delete(Table::Outcome, serial.0.into())),
        Change::DeleteBranch(serial) => apply(Edit::Delete(Table::Branch, serial.0.into())),
        Change::DeleteDecision(serial) => apply(Edit::Delete(Table::Decision, serial.0.into())),
        Change::DeleteState(key) => apply(Edit::Delete(Table::State, key.as_str().into())),
        Change::DeleteMessage(Serial(first)) => {
            apply(Edit::DeleteMessages(*first..=first + (count as i64 - 1)))
        }
        Change::TrimLog {
            topic,
            from,
            through,
        } => apply(Edit::TrimLog([(*topic).into(), from.0, through.0])),
        &Change::EndRecord {
            serial: Serial(serial),
            kept_until,
        } => apply(match kept_until {
            Some(Serial(until)) => Edit::EndRecord(serial, until),
            None => Edit::Delete(Table::Record, serial.into()),
        }),
    }
}

fn json(value: &impl serde::Serialize) -> Result<String> {
    Ok(serde_json::to_string(value).map_err(std::io::Error::other)?)
}

fn header_row(header: &Header) -> Result<[Cell<'_>; 11]> {
    let Header {
        serial,
        queue,
        size,
        priority,
        // Only persistent ones are stored.
        durability: _,
        enqueued_at,
        correlation,
        not_before,
        expires_at,
        place,
        history,
        labels,
    } = header;
    let place = extended::place_cell(place.as_ref(), labels.as_deref());
    Ok(row![
        *serial,
        *queue,
        *size,
        i64::from(*priority),
        *enqueued_at,
        correlation.as_ref().map(CorrelationId::as_bytes),
        *not_before,
        *expires_at,
        place.map_err(std::io::Error::other)?,
        history.as_ref().map(json).transpose()?,
        SUM,
    ])
}

fn body_row(serial: Serial, Body { content, sender }: &Body) -> [Cell<'_>; 11] {
    let Content {
        buffer_type,
        data,
        headers,
        reply_queue,
        failure_queue,
        reply_durability,
        user_code,
        app_key,
        annex,
    } = content;
    row![
        serial,
        extended::type_cell(*buffer_type, headers),
        &**sender,
        reply_queue.as_ref(),
        failure_queue.as_ref(),
        reply_durability.map(durability_flag),
        *user_code,
        *app_key,
        &annex[..],
        SUM,
        &data[..],
    ]
}

fn entry_row(entry: &Entry) -> [Cell<'_>; 13] {
    let mut row = whole_entry_row(entry);
    if let Some((buffer_type, old, headers)) = &entry.previous
        && *headers == entry.headers
        && *buffer_type == entry.buffer_type
        && let Some(patch) = patch::make(&entry.data, old)
    {
        (row[10], row[12]) = (patch::TYPE_NAME.into(), patch.into());
    }
    row
}

fn whole_entry_row(entry: &Entry) -> [Cell<'_>; 13] {
    let Entry {
        serial,
        topic,
        kind,
        at,
        key,
        expires_at,
        buffer_type,
        data,
        headers,
        previous,
    } = entry;
    row![
        *serial,
        *topic,
        kind_number(*kind),
        *at,
        key.as_deref(),
        *expires_at,
        entry.size() as i64,
        SUM,
        SUM,
        extended::type_cell(*buffer_type, headers),
        previous
            .as_ref()
            .map_or(Cell::Null, |(type_, _, own)| extended::type_cell(
                *type_, own
            )),
        &data[..],
        previous.as_ref().map(|(_, data, _)| &data[..]),
    ]
}

/// A keyed record is a copy of the entry that published it, with no `until` yet.
fn record_row(record: &Entry) -> [Cell<'_>; 9] {
    let mut entry = whole_entry_row(record);
    entry[2] = Cell::Null;
    [0, 1, 2, 3, 4, 5, 8, 9, 11].map(|column| std::mem::take(&mut entry[column]))
}
