//! Reading the tables of topics: the log, and keyed records.

use atmiq_engine::{Entry, LogSource, Mark, PassedOver, TopicId};
use atmiq_proto::model::{Result, Serial, Timestamp};

use super::PostgresStore;
use crate::{
    StoreError,
    rows::{Cell, decode},
};

/// The first rows of a query, cut off after a mebibyte. `$1` is how many to skip.
fn first(table: &str, size: &str, condition: &str, order: &str) -> String {
    format!(
        "SELECT * FROM (SELECT *, sum({size}) OVER (ORDER BY {order}) - {size} AS bytes_before FROM
            (SELECT * FROM {table} WHERE {condition} ORDER BY {order} OFFSET $1 LIMIT 512) AS listed
        ) AS summed WHERE bytes_before < 1048576"
    )
}

const MARKS: &str = "SELECT serial, topic, kind, at, NULL, NULL, size, mark_checksum FROM log";
const RECORD_BY_KEY: &str = "SELECT * FROM record
    WHERE sha256(int8send(topic) || key) = sha256(int8send($2) || $3::bytea)
        AND serial - $4 <= 0 AND (until IS NULL OR until > $4)
    ORDER BY -serial OFFSET $1 LIMIT 1";
const RECORD_BY_SERIAL: &str = "SELECT * FROM record WHERE serial = $2 OFFSET $1";

type Decode<T> = fn(&tokio_postgres::Row) -> super::Result<T>;

const MARK: Decode<Mark> = |row| decode::mark(row).map(|(_, mark)| mark);
const RECORD: Decode<Entry> = |row| decode::record(row).map(|(record, _)| record);

impl PostgresStore {
    /// Passes over damage at the start of a page, and ends the page at any other.
    fn page<T>(&mut self, sql: &str, values: &[Cell], decode: Decode<T>) -> Result<Vec<T>> {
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
        let Some(topic) = topic else {
            let sql = first("log", "size", "serial > $2", "serial");
            return self.page(&sql, &[after.into()], decode::entry);
        };
        let sql = first(
            "log",
            "size",
            "topic = $3 AND serial + 0 > $2",
            "serial + 0",
        );
        self.page(&sql, &[after.into(), topic.into()], decode::entry)
    }

    fn marks(&mut self, topic: TopicId, after: Serial) -> Result<Vec<Mark>> {
        let rest = "topic = $2 AND serial + 0 > $3 ORDER BY serial + 0 OFFSET $1 LIMIT 8192";
        let sql = format!("{MARKS} WHERE {rest}");
        self.page(&sql, &[topic.into(), after.into()], MARK)
    }

    fn position_at(&mut self, time: Timestamp) -> Result<Serial> {
        let sql = format!("{MARKS} WHERE serial <= $2 ORDER BY serial DESC OFFSET $1 LIMIT 1");
        crate::position_at(time, |serial| {
            Ok(self.page(&sql, &[serial.into()], MARK)?.pop())
        })
    }

    fn record(&mut self, topic: TopicId, key: &str, as_of: Serial) -> Result<Option<Entry>> {
        let values = [topic.into(), key.into(), as_of.0.into()];
        Ok(self.page(RECORD_BY_KEY, &values, RECORD)?.pop())
    }

    fn records(&mut self, topic: TopicId, after: Serial, as_of: Serial) -> Result<Vec<Entry>> {
        let values = [topic.into(), after.0.into(), as_of.0.into()];
        let condition = "topic = $2 AND serial + 0 > $3 AND serial + 0 <= $4
            AND (until IS NULL OR until > $4)";
        let sql = first("record", "length(data)", condition, "serial + 0");
        self.page(&sql, &values, RECORD)
    }

    fn record_by_serial(&mut self, serial: Serial) -> Result<Option<Entry>> {
        let values = [serial.0.into()];
        Ok(self.page(RECORD_BY_SERIAL, &values, RECORD)?.pop())
    }

    fn expiring(&mut self) -> Result<Vec<Entry>> {
        let condition = "expires_at IS NOT NULL AND until IS NULL";
        let order = "expires_at, serial + 0";
        let sql = first("record", "length(data)", condition, order);
        self.page(&sql, &[], RECORD)
    }

    fn take_passed_over(&mut self) -> Vec<PassedOver> {
        std::mem::take(&mut self.passed_over)
    }
}
