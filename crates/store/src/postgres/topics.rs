//! Reading the tables of topics: the log, and keyed records.

use atmiq_engine::{Entry, LogSource, Mark, PassedOver, TopicId};
use atmiq_proto::model::{Result, Serial, Timestamp};

use super::PostgresStore;
use crate::{
    StoreError,
    rows::{Cell, decode},
    search,
};

/// The first rows of a query, cut off after a mebibyte. `$1` is how many to skip.
macro_rules! page {
    ($table:literal, $size:literal, $condition:literal, $order:literal) => {
        concat!(
            "SELECT * FROM (SELECT *, sum(",
            $size,
            ") OVER (ORDER BY ",
            $order,
            ") - ",
            $size,
            " AS bytes_before FROM (SELECT * FROM ",
            $table,
            " WHERE ",
            $condition,
            " ORDER BY ",
            $order,
            " OFFSET $1 LIMIT 512) AS listed) AS summed",
            " WHERE bytes_before < 1048576"
        )
    };
}

macro_rules! marks {
    ($rest:literal) => {
        concat!(
            "SELECT serial, topic, kind, at, NULL, NULL, size, mark_checksum FROM log WHERE ",
            $rest
        )
    };
}

const ENTRIES: &str = page!("log", "size", "serial > $2", "serial");
const ENTRIES_OF_TOPIC: &str = page!(
    "log",
    "size",
    "topic = $3 AND serial + 0 > $2",
    "serial + 0"
);
const MARKS: &str =
    marks!("topic = $2 AND serial + 0 > $3 ORDER BY serial + 0 OFFSET $1 LIMIT 8192");
const LAST_MARK: &str = marks!("serial <= $2 ORDER BY serial DESC OFFSET $1 LIMIT 1");

const RECORD_BY_KEY: &str = "SELECT * FROM record
    WHERE sha256(int8send(topic) || key) = sha256(int8send($2) || $3::bytea)
        AND serial - $4 <= 0 AND (until IS NULL OR until > $4)
    ORDER BY -serial OFFSET $1 LIMIT 1";
const RECORD_BY_SERIAL: &str = "SELECT * FROM record WHERE serial = $2 OFFSET $1";
const RECORDS: &str = page!(
    "record",
    "length(data)",
    "topic = $2 AND serial + 0 > $3 AND serial + 0 <= $4 AND (until IS NULL OR until > $4)",
    "serial + 0"
);
const EXPIRING: &str = page!(
    "record",
    "length(data)",
    "expires_at IS NOT NULL AND until IS NULL",
    "expires_at, serial + 0"
);

type Decode<T> = fn(&tokio_postgres::Row) -> super::Result<T>;

const MARK: Decode<Mark> = |row| decode::mark(row).map(|(_, mark)| mark);
const RECORD: Decode<Entry> = |row| decode::record(row).map(|(record, _)| record);

impl PostgresStore {
    /// Passes over damage at the start of a page, and ends the page at any other.
    fn page<T>(&mut self, sql: &'static str, values: &[Cell], decode: Decode<T>) -> Result<Vec<T>> {
        let (mut page, mut skipped) = (Vec::new(), 0_i64);
        loop {
            let values = [&[Cell::from(skipped)], values].concat();
            let found = self
                .session
                .query(sql, &values)
                .map_err(StoreError::for_client)?;
            for row in &found {
                match decode(row) {
                    Ok(item) => page.push(item),
                    Err(_) if !page.is_empty() => break,
                    Err(error) => {
                        let row =
                            decode::passed_over(row, error).map_err(StoreError::for_client)?;
                        self.passed_over.push(row);
                        skipped += 1;
                    }
                }
            }
            if found.is_empty() || !page.is_empty() {
                return Ok(page);
            }
        }
    }
}

impl LogSource for PostgresStore {
    fn entries(&mut self, topic: Option<TopicId>, after: Serial) -> Result<Vec<Entry>> {
        let decode: Decode<Entry> = decode::entry;
        match topic {
            Some(topic) => self.page(ENTRIES_OF_TOPIC, &[after.0.into(), topic.into()], decode),
            None => self.page(ENTRIES, &[after.0.into()], decode),
        }
    }

    fn marks(&mut self, topic: TopicId, after: Serial) -> Result<Vec<Mark>> {
        self.page(MARKS, &[topic.into(), after.0.into()], MARK)
    }

    fn position_at(&mut self, time: Timestamp) -> Result<Serial> {
        search::position_at(time, |serial| {
            Ok(self.page(LAST_MARK, &[serial.into()], MARK)?.pop())
        })
    }

    fn record(&mut self, topic: TopicId, key: &str, as_of: Serial) -> Result<Option<Entry>> {
        let values = [topic.into(), key.into(), as_of.0.into()];
        Ok(self.page(RECORD_BY_KEY, &values, RECORD)?.pop())
    }

    fn records(&mut self, topic: TopicId, after: Serial, as_of: Serial) -> Result<Vec<Entry>> {
        let values = [topic.into(), after.0.into(), as_of.0.into()];
        self.page(RECORDS, &values, RECORD)
    }

    fn record_by_serial(&mut self, serial: Serial) -> Result<Option<Entry>> {
        let values = [serial.0.into()];
        Ok(self.page(RECORD_BY_SERIAL, &values, RECORD)?.pop())
    }

    fn expiring(&mut self) -> Result<Vec<Entry>> {
        self.page(EXPIRING, &[], RECORD)
    }

    fn take_passed_over(&mut self) -> Vec<PassedOver> {
        std::mem::take(&mut self.passed_over)
    }
}
