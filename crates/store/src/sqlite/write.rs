use atmiq_engine::{Body, Change, Header, Meta};
use atmiq_proto::model::{Durability, Name, Serial, StoreId, Timestamp};
use rusqlite::{Connection, Params, Statement, params};

use super::topics;
use crate::checksum;

pub(super) fn run(db: &Connection, sql: &str, values: impl Params) -> rusqlite::Result<()> {
    db.prepare_cached(sql)?.execute(values).map(drop)
}

const PUT_HEADER: &str = "REPLACE INTO message VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
const INSERT_BODY: &str = "INSERT INTO body VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";

pub(super) fn apply_all(db: &Connection, changes: &[Change]) -> rusqlite::Result<()> {
    let is_next = |a: &Change, b: &Change| match (a, b) {
        (Change::DeleteMessage(a), Change::DeleteMessage(b)) => a.0 + 1 == b.0,
        (Change::InsertMessage(..), Change::InsertMessage(..))
        | (Change::AppendEntry(_), Change::AppendEntry(_)) => true,
        _ => false,
    };
    changes.chunk_by(is_next).try_for_each(|alike| match alike {
        [
            Change::DeleteMessage(first),
            ..,
            Change::DeleteMessage(last),
        ] => {
            run(
                db,
                "DELETE FROM message WHERE serial BETWEEN ? AND ?",
                [first.0, last.0],
            )?;
            run(
                db,
                "DELETE FROM body WHERE serial BETWEEN ? AND ?",
                [first.0, last.0],
            )
        }
        [Change::InsertMessage(..), ..] => {
            let (mut headers, mut bodies) = (
                db.prepare_cached(PUT_HEADER)?,
                db.prepare_cached(INSERT_BODY)?,
            );
            alike.iter().try_for_each(|change| match change {
                Change::InsertMessage(header, body) => {
                    put_header(&mut headers, header)?;
                    insert_body(&mut bodies, header.serial, body)
                }
                _ => Ok(()),
            })
        }
        [Change::AppendEntry(_), ..] => {
            let mut statement = db.prepare_cached(topics::APPEND)?;
            alike.iter().try_for_each(|change| match change {
                Change::AppendEntry(entry) => topics::append(&mut statement, entry),
                _ => Ok(()),
            })
        }
        _ => alike.iter().try_for_each(|change| apply(db, change)),
    })
}

pub(super) fn apply(db: &Connection, change: &Change) -> rusqlite::Result<()> {
    match change {
        Change::Meta(meta) => put_meta(db, meta),
        Change::PutSpace(space) => run(
            db,
            "REPLACE INTO space VALUES (?, ?, ?, ?)",
            params![
                space.name.as_str(),
                space.nodeid,
                space.srvid,
                checksum::of_space(space)
            ],
        ),
        Change::DeleteSpace(name) => run(db, "DELETE FROM space WHERE name = ?", [name.as_str()]),
        Change::InsertQueue(queue) => run(
            db,
            "INSERT INTO queue VALUES (?, ?, ?, ?)",
            params![
                queue.id,
                queue.space.as_str(),
                queue.name.as_str(),
                checksum::of_queue(queue)
            ],
        ),
        Change::DeleteQueue(id) => run(db, "DELETE FROM queue WHERE id = ?", [id]),
        Change::InsertMessage(header, body) => {
            put_header(&mut *db.prepare_cached(PUT_HEADER)?, header)?;
            insert_body(&mut *db.prepare_cached(INSERT_BODY)?, header.serial, body)
        }
        Change::UpdateMessage(header) => put_header(&mut *db.prepare_cached(PUT_HEADER)?, header),
        Change::DeleteMessage(serial) => {
            run(db, "DELETE FROM message WHERE serial = ?", [serial.0])?;
            run(db, "DELETE FROM body WHERE serial = ?", [serial.0])
        }
        Change::PutBranch(branch) => put_json(
            db,
            "REPLACE INTO branch VALUES (?, ?, ?)",
            branch.serial,
            &**branch,
        ),
        Change::DeleteBranch(serial) => run(db, "DELETE FROM branch WHERE serial = ?", [serial.0]),
        Change::PutDecision(decision) => put_json(
            db,
            "REPLACE INTO decision VALUES (?, ?, ?)",
            decision.serial,
            &**decision,
        ),
        Change::DeleteDecision(serial) => {
            run(db, "DELETE FROM decision WHERE serial = ?", [serial.0])
        }
        Change::PutState(record) => {
            let json = to_json(&**record)?;
            run(
                db,
                "REPLACE INTO state VALUES (?, ?, ?)",
                params![record.key(), json, checksum::of_json(Serial(0), &json)],
            )
        }
        Change::DeleteState(key) => run(db, "DELETE FROM state WHERE key = ?", [key]),
        Change::AppendEntry(entry) => {
            topics::append(&mut *db.prepare_cached(topics::APPEND)?, entry)
        }
        Change::TrimLog {
            topic,
            from,
            through,
        } => run(
            db,
            "DELETE FROM log WHERE topic = ? AND serial BETWEEN ? AND ?",
            params![topic, from.0, through.0],
        ),
        Change::InsertRecord(record) => topics::insert_record(db, record),
        Change::EndRecord {
            serial,
            kept_until: None,
        } => run(db, "DELETE FROM record WHERE serial = ?", [serial.0]),
        Change::EndRecord {
            serial,
            kept_until: Some(until),
        } => run(
            db,
            "UPDATE record SET until = ? WHERE serial = ?",
            [until.0, serial.0],
        ),
        Change::PurgeRecords(through) => {
            run(db, "DELETE FROM record WHERE until <= ?", [through.0])
        }
        Change::InsertOutcome(serial) => run(
            db,
            "INSERT INTO outcome VALUES (?, ?)",
            params![serial.0, checksum::of_outcome(*serial)],
        ),
        Change::DeleteOutcome(serial) => {
            run(db, "DELETE FROM outcome WHERE serial = ?", [serial.0])
        }
    }
}

pub(super) fn insert_meta(db: &Connection, store_id: [u8; 16]) -> rusqlite::Result<()> {
    let meta = Meta {
        store: StoreId(store_id),
        epoch: 0,
        forgotten_through: Serial(0),
    };
    db.execute("INSERT INTO meta VALUES (?, 0, 0, 0)", [store_id])?;
    put_meta(db, &meta)
}

fn put_meta(db: &Connection, meta: &Meta) -> rusqlite::Result<()> {
    run(
        db,
        "UPDATE meta SET store_id = ?, epoch = ?, forgotten_through = ?, checksum = ?",
        params![
            meta.store.0,
            meta.epoch,
            meta.forgotten_through.0,
            checksum::of_meta(meta)
        ],
    )
}

fn to_json(value: &impl serde::Serialize) -> rusqlite::Result<String> {
    serde_json::to_string(value)
        .map_err(|cause| rusqlite::Error::ToSqlConversionFailure(cause.into()))
}

fn put_json(
    db: &Connection,
    sql: &str,
    serial: Serial,
    record: &impl serde::Serialize,
) -> rusqlite::Result<()> {
    let json = to_json(record)?;
    run(
        db,
        sql,
        params![serial.0, json, checksum::of_json(serial, &json)],
    )
}

fn put_header(statement: &mut Statement, header: &Header) -> rusqlite::Result<()> {
    let place = header.place.as_ref().map(postcard::to_stdvec).transpose();
    let place = place.map_err(|cause| rusqlite::Error::ToSqlConversionFailure(cause.into()))?;
    let history = header.history.as_ref().map(to_json).transpose()?;
    statement
        .execute(params![
            header.serial.0,
            header.queue,
            header.size,
            header.priority.get(),
            header.enqueued_at.unix_micros(),
            header.correlation.map(|id| id.0),
            header.not_before.map(Timestamp::unix_micros),
            header.expires_at.map(Timestamp::unix_micros),
            place,
            history,
            checksum::of_header(header, place.as_deref(), history.as_deref()),
        ])
        .map(drop)
}

fn insert_body(statement: &mut Statement, serial: Serial, body: &Body) -> rusqlite::Result<()> {
    let content = &body.content;
    statement
        .execute(params![
            serial.0,
            content.buffer_type.name(),
            &*body.sender,
            content.reply_queue.as_ref().map(Name::as_str),
            content.failure_queue.as_ref().map(Name::as_str),
            content
                .reply_durability
                .map(|d| d == Durability::Persistent),
            content.user_code,
            content.app_key,
            &content.annex[..],
            checksum::of_body(serial, body),
            &content.data[..],
        ])
        .map(drop)
}
