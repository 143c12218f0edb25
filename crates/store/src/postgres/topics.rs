//! Reading the tables of topics: the log, and keyed records.

use atmiq_engine::{Entry, LogSource, Mark, PageLimit, PassedOver, RecordVersion, TopicId};
use atmiq_proto::model::{Result, Serial, Timestamp};

use super::read::Tables;
use crate::{
    StoreError,
    rows::{Cell, decode},
};

/// The first rows of a query, as far as a limit in `$2` and `$3`. `$1` is how many to skip.
fn first(table: &str, size: &str, condition: &str, order: &str) -> String {
    format!(
        "SELECT * FROM (SELECT *, sum({size}) OVER (ORDER BY {order}) - {size} AS bytes_before FROM
            (SELECT * FROM {table} WHERE {condition} ORDER BY {order} OFFSET $1 LIMIT $2) AS listed
        ) AS summed WHERE bytes_before < $3::int8"
    )
}

fn limited<'a>(limit: PageLimit, values: &[Cell<'a>]) -> Vec<Cell<'a>> {
    let limit = [limit.rows as i64, limit.bytes as i64].map(Cell::from);
    [&limit, values].concat()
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
const VERSION: Decode<RecordVersion> =
    |row| decode::record(row).map(|(record, until)| RecordVersion { record, until });

impl Tables<'_> {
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

impl LogSource for Tables<'_> {
    fn entries(
        &mut self,
        topic: Option<TopicId>,
        after: Serial,
        limit: PageLimit,
    ) -> Result<Vec<Entry>> {
        let Some(topic) = topic else {
            let sql = first("log", "size", "serial > $4", "serial");
            return self.page(&sql, &limited(limit, &[after.into()]), decode::entry);
        };
        let sql = first(
            "log",
            "size",
            "topic = $5 AND serial + 0 > $4",
            "serial + 0",
        );
        self.page(
            &sql,
            &limited(limit, &[after.into(), topic.into()]),
            decode::entry,
        )
    }

    fn marks(&mut self, topic: TopicId, after: Serial, rows: usize) -> Result<Vec<Mark>> {
        let rest = "topic = $2 AND serial + 0 > $3 ORDER BY serial + 0 OFFSET $1 LIMIT $4";
        let sql = format!("{MARKS} WHERE {rest}");
        self.page(
            &sql,
            &[topic.into(), after.into(), (rows as i64).into()],
            MARK,
        )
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

    fn records(
        &mut self,
        topic: TopicId,
        after: Serial,
        through: Serial,
        limit: PageLimit,
    ) -> Result<Vec<RecordVersion>> {
        let values = limited(limit, &[topic.into(), after.into(), through.into()]);
        let condition = "topic = $4 AND serial + 0 > $5 AND serial + 0 <= $6";
        let sql = first("record", "length(data)", condition, "serial + 0");
        self.page(&sql, &values, VERSION)
    }

    fn ended(&mut self, after: Serial, limit: PageLimit) -> Result<Vec<RecordVersion>> {
        let sql = first("record", "length(data)", "until > $4", "until");
        self.page(&sql, &limited(limit, &[after.into()]), VERSION)
    }

    fn record_by_serial(&mut self, serial: Serial) -> Result<Option<Entry>> {
        let values = [serial.0.into()];
        Ok(self.page(RECORD_BY_SERIAL, &values, RECORD)?.pop())
    }

    fn expiring(
        &mut self,
        after: Option<(Timestamp, Serial)>,
        limit: PageLimit,
    ) -> Result<Vec<Entry>> {
        let (time, serial) = crate::due_or_first(after);
        let condition = "expires_at IS NOT NULL AND until IS NULL
            AND (expires_at, serial + 0) > ($4::int8, $5::int8)";
        let order = "expires_at, serial + 0";
        let sql = first("record", "length(data)", condition, order);
        self.page(&sql, &limited(limit, &[time.into(), serial.into()]), RECORD)
    }

    fn take_passed_over(&mut self) -> Vec<PassedOver> {
        std::mem::take(self.passed_over)
    }
}
