//! Reading keyed topics as they stood at one position, a page at a time.

use std::{collections::VecDeque, time::Duration};

use atmiq_proto::{
    format::record::{Ordering, SortKey},
    model::{Error, ErrorKind, Name, Query, Result, Serial, Stats, invalid},
};

use crate::{
    core::{Core, Tick},
    parts::topics::{
        Context, Entry, Interest, Log, ORIGIN, PageLimit, TopicId, log::Snapshot,
        publish::not_keyed,
    },
    record::BodySource,
};

const KEYS_PER_STEP: usize = 256;
const BYTES_PER_STEP: usize = 1 << 20;

/// For the sort keys of one ordered query.
const MAX_SORT_BYTES: usize = 64 << 20;

/// How long a scan waits for withheld entries. That is time enough for the resolvers to take over
/// from a stalled client, or to confirm after a start.
const RELEASE_WAIT: Duration = Duration::from_secs(3);

/// A pass over records. End it with its snapshot.
pub(super) struct Scan {
    pub as_of: Serial,
    pub snapshot: Snapshot,
    /// When it stops waiting for a release.
    deadline: Tick,
    topics: Vec<TopicId>,
    after: Serial,
    keys: Vec<String>,
    keys_done: usize,
    pub stats: Stats,
}

impl Scan {
    pub fn open(cx: &mut Context, interest: &Interest, mut keys: Vec<String>) -> Result<Self> {
        (interest.name.iter()).try_for_each(|name| check_keyed(cx.core, name))?;
        let is_read = |name| interest.covers(name) && cx.core.config.topic(name).key.is_some();
        let all = cx.log.topics.all().rev();
        let topics = all.filter(|topic| is_read(&topic.name));
        keys.sort_unstable();
        keys.dedup();
        let topics: Vec<_> = topics.map(|topic| topic.id).collect();
        let only = (interest.name.as_ref()).and_then(|name| cx.log.topics.log_of(name));
        let as_of = cx.log.head();
        Ok(Self {
            topics,
            as_of,
            snapshot: cx.log.snapshots.open(only, as_of),
            deadline: cx.core.now.tick.after(RELEASE_WAIT),
            after: ORIGIN,
            keys,
            keys_done: 0,
            stats: Stats::default(),
        })
    }

    pub fn is_over(&self) -> bool {
        self.topics.is_empty()
    }

    /// Whether it would read a record that is withheld, or one that is built on it.
    pub fn awaits_release(&self, log: &Log, interest: &Interest) -> bool {
        (log.holds.position_for(interest)).is_some_and(|held| held < self.as_of)
    }

    /// Gives `None` if it may begin, and fails once it has waited too long.
    pub fn waits_until(&self, cx: &Context, interest: &Interest) -> Result<Option<Tick>> {
        match self.awaits_release(cx.log, interest) {
            true if self.deadline <= cx.core.now.tick => Err(unreleased(interest)),
            waits => Ok(waits.then_some(self.deadline)),
        }
    }

    /// The records of the next page that pass `interest`.
    pub fn step(&mut self, interest: &Interest, source: &mut dyn BodySource) -> Result<Vec<Entry>> {
        let Some(&topic) = self.topics.last() else {
            return Ok(Vec::new());
        };
        let mut page = Vec::new();
        let is_last = if self.keys.is_empty() {
            let versions = source.records(topic, self.after, self.as_of, PageLimit::LARGEST)?;
            self.after = versions.last().map_or(ORIGIN, |last| last.record.serial);
            page.extend(versions.into_iter().filter_map(|it| it.as_of(self.as_of)));
            self.after == ORIGIN
        } else {
            for key in self.keys.iter().skip(self.keys_done).take(KEYS_PER_STEP) {
                page.extend(source.record(topic, key, self.as_of)?);
                self.keys_done += 1;
                if is_enough(&page) {
                    break;
                }
            }
            self.keys_done %= self.keys.len();
            self.keys_done == 0
        };
        if is_last {
            self.topics.pop();
        }
        self.stats.topic_matches += page.len() as u64;
        page.retain(|record| interest.passes(&record.document()));
        self.stats.matches += page.len() as u64;
        Ok(page)
    }
}

/// The end of a scan that can wait no longer.
pub(crate) fn unreleased(interest: &Interest) -> Error {
    ErrorKind::Busy.because(format!(
        "topic {} has publishes that wait for their transaction's database; see `atmiq tx list`, \
         and try again",
        interest.describe()
    ))
}

fn is_enough(page: &[Entry]) -> bool {
    page.len() >= KEYS_PER_STEP
        || page.iter().map(|record| record.data.len()).sum::<usize>() >= BYTES_PER_STEP
}

/// A query in progress. If it is ordered, it collects sort keys first and reads the bodies after.
pub(super) struct Selection {
    pub scan: Scan,
    ordering: Option<Ordering>,
    unsorted: Vec<(SortKey, Serial)>,
    sort_bytes: usize,
    sorted: VecDeque<Serial>,
    to_skip: usize,
    to_send: usize,
}

impl Selection {
    pub fn open(cx: &mut Context, interest: &Interest, query: Query) -> Result<Self> {
        if query.skip_n > 0 && query.top_n.is_none() {
            return Err(invalid("skip_n needs top_n"));
        }
        Ok(Self {
            ordering: query.order_by.as_deref().map(Ordering::parse).transpose()?,
            scan: Scan::open(cx, interest, query.keys)?,
            unsorted: Vec::new(),
            sort_bytes: 0,
            sorted: VecDeque::new(),
            to_skip: query.skip_n.try_into().unwrap_or(usize::MAX),
            to_send: (query.top_n.and_then(|n| n.try_into().ok())).unwrap_or(usize::MAX),
        })
    }

    pub fn is_over(&self) -> bool {
        self.scan.is_over() && self.sorted.is_empty()
    }

    /// The next records to send.
    pub fn step(&mut self, interest: &Interest, source: &mut dyn BodySource) -> Result<Vec<Entry>> {
        let mut page = Vec::new();
        if self.scan.is_over() {
            while !is_enough(&page)
                && let Some(serial) = self.sorted.pop_front()
            {
                page.extend(source.record_by_serial(serial)?);
            }
        } else if self.ordering.is_some() {
            let found = self.scan.step(interest, source)?;
            self.rank(&found)?;
        } else {
            page = self.scan.step(interest, source)?;
            let skipped = self.to_skip.min(page.len());
            page.drain(..skipped);
            page.truncate(self.to_send);
            self.to_skip -= skipped;
            self.to_send -= page.len();
        }
        self.scan.stats.records_returned += page.len() as u64;
        Ok(page)
    }

    fn rank(&mut self, found: &[Entry]) -> Result<()> {
        let weight = |key: &SortKey| key.size() + size_of::<(SortKey, Serial)>();
        for (record, ordering) in found.iter().zip(self.ordering.iter().cycle()) {
            let key = ordering.key_of(&record.document());
            self.sort_bytes += weight(&key);
            self.unsorted.push((key, record.serial));
        }
        let wanted = self.to_skip.saturating_add(self.to_send);
        if self.scan.is_over() || self.unsorted.len() / 2 > wanted {
            self.unsorted.sort_unstable();
            self.unsorted.truncate(wanted);
            self.sort_bytes = self.unsorted.iter().map(|(key, _)| weight(key)).sum();
        }
        if self.sort_bytes > MAX_SORT_BYTES {
            return Err(ErrorKind::Full
                .because("too many records to sort; narrow the filter or give top_n"));
        }
        if self.scan.is_over() {
            let ranked = self.unsorted.drain(..).skip(self.to_skip);
            self.sorted = ranked.map(|(_, serial)| serial).collect();
        }
        Ok(())
    }
}

pub(super) fn check_keyed(core: &Core, topic: &Name) -> Result<()> {
    let key = core.config.topic(topic).key.as_ref();
    key.map(drop).ok_or_else(|| not_keyed(topic))
}
