//! Reading what a start needs, and bodies.

use std::rc::Rc;

use atmiq_engine::{Body, Meta, Record};
use atmiq_proto::model::{self, Serial};
use rusqlite::{Connection, types::ValueRef};

use super::{open::SCHEMA, pages::Pages};
use crate::{
    Result, StoreError,
    rows::{Row, Table, Value, damaged, decode},
};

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
    verify_schema(db).map_err(StoreError::classify)?;
    db.query_row_and_then("SELECT * FROM meta", [], |row| decode::meta(row))
        .map_err(|error| error.within("the meta table"))
}

/// The database's own file must have all that its log has.
pub(super) fn records(
    db: &super::Connection,
    visit: &mut dyn FnMut(Record) -> model::Result<()>,
) -> Result<()> {
    let mut visit = |record| visit(record).map_err(damaged);
    for table in Table::LOADED {
        match table {
            Table::Message => headers(db, &mut visit).map_err(|e| e.within("the message table")),
            _ => whole_table(db, table.name(), |row| visit(decode::loaded(table, row)?)),
        }?;
    }
    Ok(())
}

/// For the small tables, where a row that is wrong or missing could break a promise.
pub(super) fn whole_table(
    db: &Connection,
    table: &str,
    mut visit: impl FnMut(&rusqlite::Row) -> Result<()>,
) -> Result<()> {
    let mut read = || {
        let mut statement = db.prepare(&format!("SELECT * FROM {table}"))?;
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            visit(row).map_err(|error| error.within(format!("row {}", row.key())))?;
        }
        // No checksum shows that a page has lost a row.
        verify_structure(db, &format!("PRAGMA quick_check({table})"))
    };
    read().map_err(|error| error.within(format_args!("the {table} table")))
}

/// `pragma` is one of SQLite's own checks.
pub(crate) fn verify_structure(db: &Connection, pragma: &str) -> Result<()> {
    match &*db.query_row(pragma, [], |row| row.get::<_, String>(0))? {
        "ok" => Ok(()),
        problems => Err(damaged(problems.lines().last().unwrap_or_default())),
    }
}

/// A damaged row is passed on as such. Damage to the tree that holds the rows is an error.
fn headers(db: &super::Connection, visit: &mut dyn FnMut(Record) -> Result<()>) -> Result<()> {
    let sql = "SELECT rootpage FROM sqlite_schema WHERE name = 'message'";
    let root = db.query_row(sql, [], |row| row.get(0))?;
    let mut pages = Pages::new(Some(db.files().database().as_file()), None)?;
    let (failure, mut last) = (Rc::clone(&pages.failure), None);
    // A row that the disk failed to give is not damaged.
    let check_reads = || failure.take().map_or(Ok(()), Err);
    let unreadable = pages.walk(root, &mut |row| {
        check_reads()?;
        let record = decode::loaded(Table::Message, row)?;
        if let Record::Message(header) = &record
            && last.replace(header.serial) >= Some(header.serial)
        {
            return Err(damaged("its rows are out of order"));
        }
        visit(record)
    })?;
    check_reads()?;
    match unreadable.first().copied().or(pages.irregular) {
        Some(page) => Err(damaged(format!("page {page} is malformed"))),
        None => Ok(()),
    }
}

pub(super) fn body(db: &Connection, serial: Serial) -> Result<Body> {
    let sql = "SELECT * FROM body WHERE serial = ?";
    let found = by_serial(&mut *db.prepare_cached(sql)?, serial, |row| {
        decode::body(row)
    });
    (found.map(|(_, body)| body)).map_err(|error| error.within("its body"))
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
