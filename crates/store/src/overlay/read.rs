//! Reading a store through a layer.

use atmiq_engine::{
    Body, BodySource, Change, Entry, LogSource, Mark, PageLimit, PassedOver, RecordVersion, TopicId,
};
use atmiq_proto::model::{ErrorKind, Result, Serial, Timestamp};

use super::{
    Layer,
    records::{Due, due},
};

pub(super) struct Over<'a> {
    pub layer: &'a Layer,
    pub below: &'a mut dyn BodySource,
}

/// How the items of a page are ordered, and what each counts toward its bytes.
struct Order<T, K>(fn(&T) -> K, fn(&T) -> u64);

const ENTRIES: Order<Entry, Serial> = Order(|entry| entry.serial, Entry::size);
const MARKS: Order<Mark, Serial> = Order(|mark| mark.serial, |_| 0);
const EXPIRING: Order<Entry, Option<Due>> = Order(due, Entry::size);
const VERSIONS: Order<RecordVersion, Serial> = Order(|it| it.record.serial, |it| it.record.size());
const ENDED: Order<RecordVersion, Serial> = Order(|it| it.until.unwrap_or_default(), VERSIONS.1);

impl<T, K: Copy + Ord> Order<T, K> {
    /// Takes no more from `items` than fits.
    fn page(&self, limit: PageLimit, mut items: impl Iterator<Item = T>) -> Vec<T> {
        let (mut page, mut bytes) = (Vec::new(), 0);
        while page.len() < limit.rows
            && bytes < limit.bytes
            && let Some(item) = items.next()
        {
            bytes += self.1(&item);
            page.push(item);
        }
        page
    }

    /// The first page of `own` together with what `amend` leaves of the pages `below`.
    fn merge(
        &self,
        (mut after, limit): (K, PageLimit),
        own: impl Iterator<Item = T>,
        mut below: impl FnMut(K, PageLimit) -> Result<Vec<T>>,
        mut amend: impl FnMut(T) -> Option<T>,
    ) -> Result<Vec<T>> {
        let (mut own, mut asked) = (self.page(limit, own), limit);
        loop {
            let found = below(after, asked)?;
            let Some(end) = found.last().map(self.0) else {
                return Ok(own);
            };
            let mut page: Vec<_> = found.into_iter().filter_map(&mut amend).collect();
            page.extend(own.drain(..own.partition_point(|item| self.0(item) <= end)));
            if !page.is_empty() {
                page.sort_by_key(self.0);
                return Ok(self.page(limit, page.into_iter()));
            }
            (after, asked.rows) = (end, 2 * asked.rows);
        }
    }
}

fn mark_of(entry: &Entry) -> Mark {
    Mark {
        serial: entry.serial,
        at: entry.at,
        size: entry.size(),
    }
}

impl Layer {
    /// Goes past a run that was trimmed, so that it need not be read.
    fn untrimmed(&self, topic: Option<TopicId>, after: Serial) -> Serial {
        let run = topic.and_then(|topic| self.log.run_at(topic, after));
        run.map_or(after, |(_, last)| last)
    }

    fn body(&self, message: Serial) -> Option<Result<Body>> {
        match self.rows.message(message)? {
            Change::InsertMessage(_, body) => Some(Ok(Body::clone(body))),
            Change::DeleteMessage(_) => {
                Some(Err(ErrorKind::Damaged.because("its body: it is missing")))
            }
            _ => None,
        }
    }
}

impl BodySource for Over<'_> {
    fn body(&mut self, message: Serial) -> Result<Body> {
        (self.layer.body(message)).unwrap_or_else(|| self.below.body(message))
    }

    fn body_at_hand(&mut self, message: Serial) -> Option<Result<Body>> {
        (self.layer.body(message)).or_else(|| self.below.body_at_hand(message))
    }
}

impl LogSource for Over<'_> {
    fn entries(
        &mut self,
        topic: Option<TopicId>,
        after: Serial,
        limit: PageLimit,
    ) -> Result<Vec<Entry>> {
        let (layer, log) = (self.layer, &self.layer.log);
        let own: &mut dyn Iterator<Item = &Entry> = match topic {
            Some(topic) => &mut log.of_topic(topic, after),
            None => &mut log.after(after),
        };
        ENTRIES.merge(
            (after, limit),
            own.cloned(),
            |after, limit| (self.below).entries(topic, layer.untrimmed(topic, after), limit),
            |entry| (!log.hides(entry.topic, entry.serial)).then_some(entry),
        )
    }

    fn marks(&mut self, topic: TopicId, after: Serial, rows: usize) -> Result<Vec<Mark>> {
        let (layer, log) = (self.layer, &self.layer.log);
        MARKS.merge(
            (after, PageLimit::of_rows(rows)),
            log.of_topic(topic, after).map(mark_of),
            |after, PageLimit { rows, .. }| {
                (self.below).marks(topic, layer.untrimmed(Some(topic), after), rows)
            },
            |mark| (!log.hides(topic, mark.serial)).then_some(mark),
        )
    }

    /// It may be the position of an entry that has been trimmed.
    fn position_at(&mut self, time: Timestamp) -> Result<Serial> {
        let last_by = |serial| Ok(self.layer.log.last_by(Serial(serial)).map(mark_of));
        Ok(crate::position_at(time, last_by)?.max(self.below.position_at(time)?))
    }

    /// A key has at most one record at any position.
    fn record(&mut self, topic: TopicId, key: &str, as_of: Serial) -> Result<Option<Entry>> {
        let records = &self.layer.records;
        let versions = records.of_key(topic, key).iter().rev();
        let mut begun = versions.filter(|&&serial| serial <= as_of);
        match begun.find_map(|&serial| records.own(serial)?.as_of(as_of)) {
            None => Ok((self.below.record(topic, key, as_of)?)
                .and_then(|record| records.amend(record, None)?.as_of(as_of))),
            own => Ok(own),
        }
    }

    fn records(
        &mut self,
        topic: TopicId,
        after: Serial,
        through: Serial,
        limit: PageLimit,
    ) -> Result<Vec<RecordVersion>> {
        let records = &self.layer.records;
        let own = (records.of_topic(topic, after)).take_while(|&serial| serial <= through);
        VERSIONS.merge(
            (after, limit),
            own.filter_map(|serial| records.own(serial)),
            |after, limit| self.below.records(topic, after, through, limit),
            |version| records.amend(version.record, version.until),
        )
    }

    fn ended(&mut self, after: Serial, limit: PageLimit) -> Result<Vec<RecordVersion>> {
        let (records, mut failure) = (&self.layer.records, Ok(()));
        let fetched = records.ended(after).map_while(|serial| {
            let version = self.version(serial);
            version.map_err(|cause| failure = Err(cause)).ok()
        });
        let own = ENDED.page(limit, fetched.flatten());
        failure?;
        ENDED.merge(
            (after, limit),
            own.into_iter(),
            |after, limit| self.below.ended(after, limit),
            |version| (!records.has(version.record.serial)).then_some(version),
        )
    }

    fn record_by_serial(&mut self, serial: Serial) -> Result<Option<Entry>> {
        Ok(self.version(serial)?.map(|version| version.record))
    }

    fn expiring(&mut self, after: Option<Due>, limit: PageLimit) -> Result<Vec<Entry>> {
        let records = &self.layer.records;
        let mut swept = records.swept.lock();
        let mut is_sweeping = after <= *swept;
        EXPIRING.merge(
            (after.max(*swept), limit),
            (records.expiring(after)).filter_map(|serial| Some(records.own(serial)?.record)),
            |after, limit| self.below.expiring(after, limit),
            |record| {
                let is_hidden = records.has(record.serial);
                is_sweeping &= is_hidden;
                if is_sweeping {
                    *swept = due(&record);
                }
                (!is_hidden).then_some(record)
            },
        )
    }

    fn take_passed_over(&mut self) -> Vec<PassedOver> {
        self.below.take_passed_over()
    }
}

impl Over<'_> {
    /// Its `until` is known only if it ended in this layer.
    fn version(&mut self, serial: Serial) -> Result<Option<RecordVersion>> {
        let records = &self.layer.records;
        match records.own(serial) {
            None => Ok((self.below.record_by_serial(serial)?)
                .and_then(|record| records.amend(record, None))),
            own => Ok(own),
        }
    }
}
