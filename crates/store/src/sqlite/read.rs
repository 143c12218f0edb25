//! Reading what a start needs, and bodies.

use atmiq_engine::{Body, Meta, PassedOver, Record};
use atmiq_proto::model::{self, Serial};
use rusqlite::{Connection, ErrorCode, types::ValueRef};

use super::open::SCHEMA;
use crate::{
    StoreError,
    rows::{self, Row, Value, damaged},
};

type Result<T> = std::result::Result<T, StoreError>;

/// Each costs a pass over the headers before it.
const MAX_UNPARSED_HEADERS: usize = 100;

impl Row for rusqlite::Row<'_> {
    fn value(&self, column: usize) -> Value<'_> {
        match self.get_ref(column) {
            Ok(ValueRef::Null) => Value::Null,
            Ok(ValueRef::Integer(number)) => Value::Integer(number),
            Ok(ValueRef::Text(bytes)) => Value::Text(bytes),
            Ok(ValueRef::Blob(bytes)) => Value::Blob(bytes),
            Ok(ValueRef::Real(_)) | Err(_) => Value::Invalid,
        }
    }
}

/// Tells bad data, which stays bad, from a failed read, which may work next time.
pub(super) fn classify(error: StoreError) -> StoreError {
    match error {
        StoreError::Sqlite(cause) => match cause.sqlite_error_code() {
            None | Some(ErrorCode::DatabaseCorrupt | ErrorCode::TooBig) => damaged(cause),
            Some(_) => cause.into(),
        },
        other => other,
    }
}

/// Gives the cause if `error` is damage, and fails with it otherwise.
pub(super) fn cause_of_damage(error: StoreError) -> Result<String> {
    match classify(error) {
        StoreError::Damaged(cause) => Ok(cause),
        other => Err(other),
    }
}

fn within(place: impl std::fmt::Display) -> impl FnOnce(StoreError) -> StoreError {
    move |error| match cause_of_damage(error) {
        Ok(cause) => damaged(format!("{place}: {cause}")),
        Err(other) => other,
    }
}

/// SQLite lets a transaction that has met corruption write nothing. A batch reads before it
/// writes, so ending the transaction loses nothing.
pub(super) fn forget_corruption(db: &Connection) -> Result<()> {
    if !db.is_autocommit() {
        db.execute_batch("ROLLBACK")?;
    }
    Ok(())
}

/// Fails unless each table and index is defined as the format says, with pages of its own.
pub(crate) fn verify_schema(db: &Connection) -> Result<()> {
    let mut statement = db.prepare("SELECT sql, rootpage FROM sqlite_schema WHERE sql NOT NULL")?;
    let stored = statement.query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?;
    let stored: Vec<(String, i64)> = stored.collect::<rusqlite::Result<_>>()?;
    let is_unshared = |root| stored.iter().filter(|(_, other)| *other == root).count() == 1;
    for rest in SCHEMA.split("\nCREATE ").skip(1) {
        let definition = rest.split(';').next();
        let mut same = (stored.iter()).filter(|(sql, _)| sql.strip_prefix("CREATE ") == definition);
        if !same.any(|&(_, root)| is_unshared(root)) {
            let name = rest.split(' ').nth(1).unwrap_or_default();
            return Err(damaged(format!("the definition of {name} has changed")));
        }
    }
    Ok(())
}

pub(super) fn meta(db: &Connection) -> Result<Meta> {
    verify_schema(db).map_err(classify)?;
    db.query_row_and_then("SELECT * FROM meta", [], |row| rows::meta(row))
        .map_err(within("the meta table"))
}

pub(super) fn records(
    db: &Connection,
    visit: &mut dyn FnMut(Record) -> model::Result<()>,
) -> Result<()> {
    let mut visit = |record| visit(record).map_err(damaged);
    type Decode = fn(&rusqlite::Row) -> Result<Record>;
    let tables: [(&str, Option<Decode>); 7] = [
        ("space", Some(|row| rows::space(row).map(Record::Space))),
        ("queue", Some(|row| rows::queue(row).map(Record::Queue))),
        ("branch", Some(|row| rows::branch(row).map(Record::Branch))),
        ("message", None),
        (
            "outcome",
            Some(|row| rows::outcome(row).map(Record::Outcome)),
        ),
        (
            "decision",
            Some(|row| rows::decision(row).map(Record::Decision)),
        ),
        ("state", Some(|row| rows::state(row).map(Record::State))),
    ];
    for (table, decode) in tables {
        match decode {
            Some(decode) => whole_table(db, table, |row| visit(decode(row)?)),
            None => headers(db, &mut visit),
        }
        .map_err(within(format_args!("the {table} table")))?;
    }
    Ok(())
}

/// For the small tables, where a row that is wrong or missing could break a promise.
fn whole_table(
    db: &Connection,
    table: &str,
    mut visit: impl FnMut(&rusqlite::Row) -> Result<()>,
) -> Result<()> {
    let mut statement = db.prepare(&format!("SELECT * FROM {table}"))?;
    let mut rows = statement.query([])?;
    while let Some(row) = rows.next()? {
        visit(row).map_err(|error| within(format!("row {}", row.key()))(error))?;
    }
    // No checksum shows that a page has lost a row.
    let verdict: String = db.query_row(&format!("PRAGMA quick_check({table})"), [], |row| {
        row.get(0)
    })?;
    match verdict.as_str() {
        "ok" => Ok(()),
        problems => Err(damaged(problems.lines().last().unwrap_or_default())),
    }
}

/// A damaged row is passed on as such. Damage to the tree that holds the rows is an error.
fn headers(db: &Connection, visit: &mut dyn FnMut(Record) -> Result<()>) -> Result<()> {
    // Rows are counted off, since a damaged key would mislead a search.
    let mut statement = db.prepare("SELECT * FROM message LIMIT -1 OFFSET ?")?;
    let (mut count, mut last) = (0_i64, None);
    for _ in 0..MAX_UNPARSED_HEADERS {
        let mut rows = statement.query([count])?;
        let cause = loop {
            let row = match rows.next() {
                Ok(Some(row)) => row,
                Ok(None) => return Ok(()),
                Err(error) => break cause_of_damage(error.into())?,
            };
            count += 1;
            visit(match rows::header(row) {
                Ok(header) if last.replace(header.serial) >= Some(header.serial) => {
                    return Err(damaged("its rows are out of order"));
                }
                Ok(header) => Record::Message(header),
                Err(error) => Record::DamagedMessage(PassedOver {
                    serial: row.serial(0)?,
                    owner: row.number(1).ok(),
                    cause: cause_of_damage(error)?,
                }),
            })?;
        };
        let sql = "SELECT serial FROM message LIMIT 1 OFFSET ?";
        visit(Record::DamagedMessage(PassedOver {
            serial: Serial(db.query_row(sql, [count], |row| row.get(0))?),
            owner: None,
            cause,
        }))?;
        count += 1;
    }
    Err(damaged("too many of its rows are malformed"))
}

pub(super) fn body(db: &Connection, serial: Serial) -> Result<Body> {
    let sql = "SELECT * FROM body WHERE serial = ?";
    let found = by_serial(&mut *db.prepare_cached(sql)?, serial, |row| rows::body(row));
    found.map(|(_, body)| body).or_else(|error| {
        let cause = cause_of_damage(error)?;
        forget_corruption(db)?;
        Err(damaged(format!("its body: {cause}")))
    })
}

pub(crate) fn by_serial<T>(
    statement: &mut rusqlite::Statement,
    serial: Serial,
    decode: impl FnOnce(&rusqlite::Row) -> Result<T>,
) -> Result<T> {
    match statement.query([serial.0])?.next()? {
        Some(row) if row.serial(0)? == serial => decode(row),
        _ => Err(damaged("it is missing")),
    }
}
