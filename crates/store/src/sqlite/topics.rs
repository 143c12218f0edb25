//! The tables of topics: the log, and keyed records.

use atmiq_engine::{Entry, LogSource, Mark, PassedOver, TopicId};
use atmiq_proto::model::{Result, Serial, Timestamp};
use rusqlite::{Connection, Params};

use super::{SqliteStore, read};
use crate::{
    rows::{Row, damaged, decode},
    search,
};

const PAGE_LEN: usize = 512;
const PAGE_BYTES: u64 = 1 << 20;
const MARKS_PER_PAGE: usize = 8192;

const ENTRY: &str = "SELECT * FROM log WHERE serial = ?";
const MARK: &str =
    "SELECT serial, topic, kind, at, NULL, NULL, size, mark_checksum FROM log WHERE serial = ?";
const RECORD: &str = "SELECT * FROM record WHERE serial = ?";

const OF_TOPIC: &str = "SELECT serial FROM log WHERE topic = ? AND serial > ? ORDER BY serial";

/// What a row gives to a page, and its size; or `None` if the page does not want it.
type Taken<T> = crate::Result<Option<(T, u64)>>;

/// Serials are listed first and each row is then read by itself, so that a damaged one spoils
/// no other, and so that no value comes from an index, which has no checksum.
struct Reading<P> {
    list: &'static str,
    values: P,
    fetch: &'static str,
    topic: Option<TopicId>,
    most: usize,
}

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

fn sized(entry: Entry) -> (Entry, u64) {
    let size = entry.size();
    (entry, size)
}

fn as_of((record, until): (Entry, Option<Serial>), position: Serial) -> Option<(Entry, u64)> {
    until
        .is_none_or(|until| until > position)
        .then(|| sized(record))
}

impl SqliteStore {
    /// Passes over damage at the start of a page, and ends the page at any other.
    fn page<T>(
        &mut self,
        reading: Reading<impl Params>,
        mut take: impl FnMut(&rusqlite::Row) -> Taken<T>,
    ) -> Result<Vec<T>> {
        let (mut page, mut passed_over, mut is_tainted) = (Vec::new(), Vec::new(), false);
        let mut fill = |db: &Connection, values| {
            let (mut list, mut fetch) = (
                db.prepare_cached(reading.list)?,
                db.prepare_cached(reading.fetch)?,
            );
            let (mut listed, mut bytes) = (list.query(values)?, 0);
            while page.len() < reading.most
                && bytes < PAGE_BYTES
                && let Some(row) = listed.next()?
            {
                let serial = row.serial(0)?;
                let mut owner = reading.topic;
                let taken = read::by_serial(&mut fetch, serial, |row| {
                    take(row).inspect_err(|_| owner = owner.or(row.number(1).ok()))
                });
                match taken {
                    Ok(None) => {}
                    Ok(Some((item, size))) => {
                        bytes += size;
                        page.push(item);
                    }
                    Err(error) => {
                        is_tainted = true;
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
        };
        let filled = self.reading(|db| fill(db, reading.values));
        if is_tainted || filled.is_err() {
            self.reading(read::forget_corruption)?;
        }
        self.passed_over.append(&mut passed_over);
        filled.map(|()| page)
    }

    fn records_where(
        &mut self,
        list: &'static str,
        values: impl Params,
        (topic, most): (Option<TopicId>, usize),
        mut take: impl FnMut((Entry, Option<Serial>)) -> Taken<Entry>,
    ) -> Result<Vec<Entry>> {
        let reading = Reading {
            list,
            values,
            fetch: RECORD,
            topic,
            most,
        };
        self.page(reading, |row| take(decode::record(row)?))
    }
}

impl LogSource for SqliteStore {
    fn entries(&mut self, topic: Option<TopicId>, after: Serial) -> Result<Vec<Entry>> {
        let reading = Reading {
            list: match topic {
                Some(_) => OF_TOPIC,
                None => "SELECT serial FROM log NOT INDEXED WHERE serial > ?2 ORDER BY serial",
            },
            values: (topic, after.0),
            fetch: ENTRY,
            topic,
            most: PAGE_LEN,
        };
        let mut check = in_order(topic, after);
        self.page(reading, |row| {
            let entry = decode::entry(row)?;
            check(entry.topic, entry.serial).map(|()| Some(sized(entry)))
        })
    }

    fn marks(&mut self, topic: TopicId, after: Serial) -> Result<Vec<Mark>> {
        let reading = Reading {
            list: OF_TOPIC,
            values: (topic, after.0),
            fetch: MARK,
            topic: Some(topic),
            most: MARKS_PER_PAGE,
        };
        let mut check = in_order(Some(topic), after);
        self.page(reading, |row| {
            let (topic, mark) = decode::mark(row)?;
            check(topic, mark.serial).map(|()| Some((mark, 0)))
        })
    }

    fn position_at(&mut self, time: Timestamp) -> Result<Serial> {
        search::position_at(time, |serial| {
            let last_by = Reading {
                list: "SELECT serial FROM log NOT INDEXED WHERE serial <= ? ORDER BY serial DESC",
                values: [serial],
                fetch: MARK,
                topic: None,
                most: 1,
            };
            let mut marks = self.page(last_by, |row| {
                let (_, mark) = decode::mark(row)?;
                expect(mark.serial.0 <= serial).map(|()| Some((mark, 0)))
            })?;
            Ok(marks.pop())
        })
    }

    fn record(&mut self, topic: TopicId, key: &str, position: Serial) -> Result<Option<Entry>> {
        let list = "SELECT serial FROM record INDEXED BY record_by_key \
            WHERE topic = ? AND key = ? AND serial <= ? ORDER BY serial DESC";
        let found = self.records_where(list, (topic, key, position.0), (Some(topic), 1), |found| {
            expect(found.0.topic == topic && found.0.key.as_deref() == Some(key))?;
            Ok(as_of(found, position))
        });
        Ok(found?.pop())
    }

    fn records(&mut self, topic: TopicId, after: Serial, position: Serial) -> Result<Vec<Entry>> {
        let list = "SELECT serial FROM record INDEXED BY record_by_topic \
            WHERE topic = ? AND serial > ? AND serial <= ? ORDER BY serial";
        let mut check = in_order(Some(topic), after);
        self.records_where(
            list,
            (topic, after.0, position.0),
            (Some(topic), PAGE_LEN),
            |found| check(found.0.topic, found.0.serial).map(|()| as_of(found, position)),
        )
    }

    fn record_by_serial(&mut self, serial: Serial) -> Result<Option<Entry>> {
        let list = "SELECT serial FROM record WHERE serial = ?";
        let found = self.records_where(list, [serial.0], (None, 1), |(record, _)| {
            Ok(Some(sized(record)))
        });
        Ok(found?.pop())
    }

    fn expiring(&mut self) -> Result<Vec<Entry>> {
        let list = "SELECT serial FROM record WHERE expires_at IS NOT NULL AND until IS NULL ORDER BY expires_at";
        self.records_where(list, (), (None, PAGE_LEN), |(record, until)| {
            expect(record.expires_at.is_some() && until.is_none()).map(|()| Some(sized(record)))
        })
    }

    fn take_passed_over(&mut self) -> Vec<PassedOver> {
        std::mem::take(&mut self.passed_over)
    }
}
