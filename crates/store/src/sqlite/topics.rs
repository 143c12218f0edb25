//! The tables of topics: the log, and keyed records.

use atmiq_engine::{Entry, LogSource, Mark, PageLimit, PassedOver, RecordVersion, TopicId};
use atmiq_proto::model::{Result, Serial, Timestamp};
use rusqlite::Params;

use super::{read, reader::Reader};
use crate::rows::{Row, damaged, decode};

const ONE: PageLimit = PageLimit::of_rows(1);

/// How to fetch a row by its serial, and what it counts toward a page's bytes.
struct Fetch<T>(&'static str, fn(&T) -> u64);

const ENTRY: Fetch<Entry> = Fetch("SELECT * FROM log WHERE serial = ?", Entry::size);
const RECORD: Fetch<Entry> = Fetch("SELECT * FROM record WHERE serial = ?", Entry::size);
const VERSION: Fetch<RecordVersion> = Fetch(RECORD.0, |version| version.record.size());
const MARK: Fetch<Mark> = Fetch(
    "SELECT serial, topic, kind, at, NULL, NULL, size, mark_checksum FROM log WHERE serial = ?",
    |_| 0,
);

const OF_TOPIC: &str = "SELECT serial FROM log WHERE topic = ? AND serial > ? ORDER BY serial";

/// An index that leads to the wrong row is damaged, however sound the row.
fn expect(is_as_listed: bool) -> crate::Result<()> {
    is_as_listed
        .then_some(())
        .ok_or_else(|| damaged("it is out of place"))
}

/// Checks that rows are of `topic` and in order.
fn in_order(
    topic: Option<TopicId>,
    mut last: Serial,
) -> impl FnMut(TopicId, Serial) -> crate::Result<()> {
    move |found, serial| {
        expect(topic.is_none_or(|topic| topic == found) && serial > last)?;
        last = serial;
        Ok(())
    }
}

fn version(row: &rusqlite::Row) -> crate::Result<RecordVersion> {
    decode::record(row).map(|(record, until)| RecordVersion { record, until })
}

impl Reader {
    /// Serials are listed first and each row is then fetched by itself, so that a damaged one spoils
    /// no other, and so that no value comes from an index, which has no checksum.
    ///
    /// Passes over damage at the start of a page, and ends the page at any other.
    fn page<T>(
        &mut self,
        (list, values): (&str, impl Params),
        (Fetch(fetch, size), limit): (Fetch<T>, PageLimit),
        topic: Option<TopicId>,
        mut take: impl FnMut(&rusqlite::Row) -> crate::Result<Option<T>>,
    ) -> Result<Vec<T>> {
        let (mut page, mut passed_over) = (Vec::new(), Vec::new());
        let filled = self.reading(|db| {
            let (mut list, mut fetch) = (db.prepare_cached(list)?, db.prepare_cached(fetch)?);
            let (mut listed, mut bytes) = (list.query(values)?, 0);
            while page.len() < limit.rows
                && bytes < limit.bytes
                && let Some(row) = listed.next()?
            {
                let (serial, mut owner) = (row.serial(0)?, topic);
                let taken = read::by_serial(&mut fetch, serial, |row| {
                    take(row).inspect_err(|_| owner = owner.or(row.number(1).ok()))
                });
                match taken {
                    Ok(None) => {}
                    Ok(Some(item)) => {
                        bytes += size(&item);
                        page.push(item);
                    }
                    Err(error) => {
                        let cause = error.into_damage()?;
                        if !page.is_empty() {
                            break;
                        }
                        passed_over.push(PassedOver {
                            serial,
                            owner,
                            cause,
                        });
                    }
                }
            }
            Ok(())
        });
        self.passed_over.append(&mut passed_over);
        filled.map(|()| page)
    }
}

impl LogSource for Reader {
    fn entries(
        &mut self,
        topic: Option<TopicId>,
        after: Serial,
        limit: PageLimit,
    ) -> Result<Vec<Entry>> {
        let all = "SELECT serial FROM log NOT INDEXED WHERE serial > ?2 ORDER BY serial";
        let list = (topic.map_or(all, |_| OF_TOPIC), (topic, after.0));
        let mut check = in_order(topic, after);
        self.page(list, (ENTRY, limit), topic, |row| {
            let entry = decode::entry(row)?;
            check(entry.topic, entry.serial).map(|()| Some(entry))
        })
    }

    fn marks(&mut self, topic: TopicId, after: Serial, rows: usize) -> Result<Vec<Mark>> {
        let (list, mut check) = ((OF_TOPIC, (topic, after.0)), in_order(Some(topic), after));
        self.page(list, (MARK, PageLimit::of_rows(rows)), Some(topic), |row| {
            let (topic, mark) = decode::mark(row)?;
            check(topic, mark.serial).map(|()| Some(mark))
        })
    }

    fn position_at(&mut self, time: Timestamp) -> Result<Serial> {
        let sql = "SELECT serial FROM log NOT INDEXED WHERE serial <= ? ORDER BY serial DESC";
        crate::position_at(time, |serial| {
            let marks = self.page((sql, [serial]), (MARK, ONE), None, |row| {
                let (_, mark) = decode::mark(row)?;
                expect(mark.serial.0 <= serial).map(|()| Some(mark))
            });
            Ok(marks?.pop())
        })
    }

    fn record(&mut self, topic: TopicId, key: &str, position: Serial) -> Result<Option<Entry>> {
        let sql = "SELECT serial FROM record INDEXED BY record_by_key \
            WHERE topic = ? AND key = ? AND serial <= ? ORDER BY serial DESC";
        let list = (sql, (topic, key, position.0));
        let found = self.page(list, (RECORD, ONE), Some(topic), |row| {
            let found = version(row)?;
            expect(found.record.topic == topic && found.record.key.as_deref() == Some(key))?;
            Ok(found.as_of(position))
        });
        Ok(found?.pop())
    }

    fn records(
        &mut self,
        topic: TopicId,
        after: Serial,
        through: Serial,
        limit: PageLimit,
    ) -> Result<Vec<RecordVersion>> {
        let sql = "SELECT serial FROM record INDEXED BY record_by_topic \
            WHERE topic = ? AND serial > ? AND serial <= ? ORDER BY serial";
        let list = (sql, (topic, after.0, through.0));
        let mut check = in_order(Some(topic), after);
        self.page(list, (VERSION, limit), Some(topic), |row| {
            let found = version(row)?;
            check(found.record.topic, found.record.serial).map(|()| Some(found))
        })
    }

    fn ended(&mut self, after: Serial, limit: PageLimit) -> Result<Vec<RecordVersion>> {
        let sql = "SELECT serial FROM record WHERE until > ? ORDER BY until";
        self.page((sql, [after.0]), (VERSION, limit), None, |row| {
            let found = version(row)?;
            expect(found.until > Some(after)).map(|()| Some(found))
        })
    }

    fn record_by_serial(&mut self, serial: Serial) -> Result<Option<Entry>> {
        let list = ("SELECT serial FROM record WHERE serial = ?", [serial.0]);
        let take = |row: &rusqlite::Row| Ok(Some(decode::record(row)?.0));
        Ok(self.page(list, (RECORD, ONE), None, take)?.pop())
    }

    fn expiring(
        &mut self,
        after: Option<(Timestamp, Serial)>,
        limit: PageLimit,
    ) -> Result<Vec<Entry>> {
        let (time, serial) = crate::due_or_first(after);
        let sql = "SELECT serial FROM record WHERE expires_at IS NOT NULL AND until IS NULL \
            AND (expires_at, serial) > (?, ?) ORDER BY expires_at, serial";
        self.page((sql, (time, serial)), (RECORD, limit), None, |row| {
            let (record, until) = decode::record(row)?;
            expect(record.expires_at.is_some() && until.is_none()).map(|()| Some(record))
        })
    }

    fn take_passed_over(&mut self) -> Vec<PassedOver> {
        std::mem::take(&mut self.passed_over)
    }
}
