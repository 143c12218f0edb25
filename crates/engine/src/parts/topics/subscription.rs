//! One subscription: its query, its replay, and then the live log, all by one position.

use std::{collections::BTreeSet, time::Duration};

use atmiq_proto::{
    format::record::{self, Difference, Document},
    model::{
        Ack, Acks, Bookmark, Cause, Delivery, Error, ErrorKind, Event, Name, Result, Serial, Start,
        Subscription, Timestamp, invalid,
    },
};

use super::{
    Entry, EntryKind, Interest, ORIGIN, TopicId, TopicRecord, query::Selection, stored::Role,
};
use crate::{
    config::Rights,
    core::{Core, SessionId, Tick},
    parts::unmoved::Timer,
    record::BodySource,
};

/// Between `persisted` acks that come with no message.
const QUIET_REPORTS: Duration = Duration::from_secs(1);

/// For the keys that one subscription asks for, and for those that it remembers having sent.
const MAX_KEY_BYTES: usize = 16 << 20;
const BYTES_PER_KEY: usize = 64;

#[derive(Default)]
struct GivenKeys {
    keys: BTreeSet<(TopicId, String)>,
    bytes: usize,
}

impl GivenKeys {
    /// Says whether it was there already.
    fn insert(&mut self, topic: TopicId, key: &str) -> bool {
        let is_new = self.keys.insert((topic, key.to_owned()));
        self.bytes += usize::from(is_new) * weight(key);
        !is_new
    }

    /// Says whether it was there.
    fn remove(&mut self, topic: TopicId, key: &str) -> bool {
        let was_there = self.keys.remove(&(topic, key.to_owned()));
        self.bytes -= usize::from(was_there) * weight(key);
        was_there
    }
}

fn weight(key: &str) -> usize {
    key.len() + BYTES_PER_KEY
}

pub(super) struct Open {
    id: Name,
    command: Option<u64>,
    acks: Acks,
    pub interest: Interest,
    /// Until its query is over.
    pub selection: Option<Selection>,
    has_begun: bool,
    /// All up to here has been sent or passed over. `None` for a query alone.
    pub position: Option<Serial>,
    /// Whether it asked for whatever is retained, and has yet to read any.
    takes_what_is_there: bool,
    /// Until the log has passed the time that it starts at.
    not_before: Option<Timestamp>,
    replay_end: Option<Serial>,
    reported: Option<(Serial, Tick)>,
    deltas: bool,
    no_empties: bool,
    out_of_focus: bool,
    keys: BTreeSet<String>,
    /// After a query with `top_n`, the records that the client has. Otherwise it has all that pass.
    given: Option<GivenKeys>,
    /// Whether the client has every record that passed before its position.
    has_snapshot: bool,
}

impl Open {
    pub fn is_over(&self) -> bool {
        self.selection.is_none() && self.position.is_none()
    }

    /// The position that could stand for its start, were it opened again.
    pub fn resume_position(&self) -> Option<Serial> {
        let has_started = !self.takes_what_is_there && self.not_before.is_none();
        self.position
            .filter(|_| has_started && self.selection.is_none())
    }

    /// Its end, if `topic` has dropped something that it has yet to read.
    pub fn loss_in(&self, topic: &TopicRecord) -> Option<Error> {
        let position = self.position.filter(|_| !self.takes_what_is_there)?;
        loss(topic, &self.interest, position, self.not_before)
    }

    fn ack(&self, kind: Acks, fill: impl FnOnce(&mut Ack)) -> Option<Event> {
        self.acks.has(kind).then(|| {
            let mut ack = Ack::new(kind, self.command);
            ack.subscription = Some(self.id.clone());
            fill(&mut ack);
            Event::Ack(Box::new(ack))
        })
    }
}

fn loss(
    topic: &TopicRecord,
    interest: &Interest,
    position: Serial,
    time: Option<Timestamp>,
) -> Option<Error> {
    if !(topic.has_dropped_since(position, time) && interest.covers(&topic.name)) {
        return None;
    }
    let (name, start) = (&topic.name, time.map_or("position", |_| "time"));
    Some(ErrorKind::BadBookmark.because(match topic.role {
        Role::Log => format!(
            "the retention of topic {name} has passed that {start}, or an operator has purged it; \
             start at the epoch for what is left"
        ),
        Role::Deleted => format!("topic {name} was deleted, with messages after that {start}"),
        Role::Events => format!(
            "events were posted to topic {name} after that {start}, and not kept; to keep them \
             for a subscriber that is away or far behind, configure the topic"
        ),
    }))
}

impl Core {
    pub(super) fn open_subscription(
        &mut self,
        reader: &Rights,
        command: Option<u64>,
        acks: Acks,
        wanted: Subscription,
        source: &mut dyn BodySource,
    ) -> Result<Open> {
        let interest = Interest::compile(&wanted.topics, wanted.filter.as_ref(), reader.clone())?;
        match (&wanted.query, wanted.start) {
            (None, None) => return Err(invalid("a subscription needs a start, a query or both")),
            (None, _) if wanted.out_of_focus => {
                return Err(invalid("out-of-focus notices need a query"));
            }
            (Some(query), Some(_)) if query.skip_n > 0 => {
                return Err(invalid("skip_n is for a query alone"));
            }
            (Some(query), _)
                if query.keys.iter().map(|key| weight(key)).sum::<usize>() > MAX_KEY_BYTES =>
            {
                return Err(invalid(format!(
                    "a query's keys have at most {MAX_KEY_BYTES} bytes"
                )));
            }
            (Some(_), Some(Start::Epoch | Start::Time(_))) => {
                return Err(invalid("after a query, start now"));
            }
            _ => {}
        }
        let head = self.topics.head;
        let position = wanted
            .start
            .map(|start| self.starting_position(start, &interest, source))
            .transpose()?;
        // With a bookmark, a query stands for one that was answered before a reconnection.
        let is_resumed = matches!(wanted.start, Some(Start::After(_)));
        let query = wanted.query.as_ref();
        let is_limited = query.is_some_and(|query| query.top_n.is_some());
        let keeps_keys = is_limited
            && position.is_some()
            && !is_resumed
            && (wanted.deltas || wanted.out_of_focus);
        Ok(Open {
            id: wanted.id,
            command,
            acks,
            has_begun: false,
            position,
            takes_what_is_there: wanted.start == Some(Start::Epoch),
            not_before: match wanted.start {
                Some(Start::Time(time)) => Some(time),
                _ => None,
            },
            replay_end: query.is_none().then_some(head),
            reported: None,
            deltas: wanted.deltas && !(is_limited && is_resumed),
            no_empties: wanted.no_empties,
            out_of_focus: wanted.out_of_focus,
            keys: query.iter().flat_map(|query| query.keys.clone()).collect(),
            given: keeps_keys.then(GivenKeys::default),
            has_snapshot: query.is_some(),
            selection: (wanted.query.filter(|_| !is_resumed))
                .map(|query| self.open_selection(&interest, query))
                .transpose()?,
            interest,
        })
    }

    fn starting_position(
        &self,
        start: Start,
        interest: &Interest,
        source: &mut dyn BodySource,
    ) -> Result<Serial> {
        let (position, time) = match start {
            Start::Now => return Ok(self.topics.head),
            Start::Epoch => return Ok(ORIGIN),
            Start::Time(time) => (source.position_at(time)?, Some(time)),
            Start::After(bookmark) => (self.position_of(bookmark)?, None),
        };
        let mut topics = self.topics.by_id.values().map(|topic| &topic.record);
        (topics.find_map(|topic| loss(topic, interest, position, time))).map_or(Ok(position), Err)
    }

    fn position_of(&self, bookmark: Bookmark) -> Result<Serial> {
        let position = bookmark
            .serial_in(self.meta.store)
            .filter(|p| (ORIGIN..=self.topics.head).contains(p));
        position.ok_or_else(|| {
            ErrorKind::BadBookmark.because(format!(
                "bookmark {bookmark} is not one of this store's log"
            ))
        })
    }

    /// Adds at most a page to `out`. Says whether there is more to do before the next commit.
    pub(super) fn step_subscription(
        &mut self,
        session: SessionId,
        open: &mut Open,
        out: &mut Vec<Event>,
        source: &mut dyn BodySource,
    ) -> Result<bool> {
        if open
            .given
            .as_ref()
            .is_some_and(|given| given.bytes > MAX_KEY_BYTES)
        {
            return Err(ErrorKind::Full.because(format!(
                "with top_n the daemon remembers the keys that it has sent, and they are over \
                 {MAX_KEY_BYTES} bytes; narrow the filter or leave out top_n"
            )));
        }
        if open.selection.is_some() {
            return self.step_query(open, out, source);
        }
        let Some(mut position) = open.position else {
            return Ok(false);
        };
        let sent_before = out.len();
        let page = self.topics.page(&open.interest, position, source)?;
        if page.is_empty() {
            position = position.max(self.topics.durable_head);
            open.takes_what_is_there = false;
            open.not_before
                .take_if(|time| position >= self.topics.head && *time < self.now.wall);
        }
        for entry in page {
            self.trim_events_soon(entry.topic);
            out.extend(self.complete_replay(open, |end| entry.serial > end));
            position = entry.serial;
            // The store shows what this batch has trimmed, but the next page would not.
            if entry.serial > self.topics.by_id[&entry.topic].record.trimmed_through {
                open.takes_what_is_there = false;
                open.not_before.take_if(|time| entry.at > *time);
                out.extend(self.deliver(open, entry));
            }
        }
        open.position = Some(position);
        out.extend(self.complete_replay(open, |end| position >= end));
        if open.acks.has(Acks::PERSISTED)
            && open
                .reported
                .is_none_or(|(reported, _)| reported < position)
        {
            let next_report = open
                .reported
                .map_or(self.now.tick, |(_, at)| at.after(QUIET_REPORTS));
            if out.len() > sent_before || next_report <= self.now.tick {
                open.reported = Some((position, self.now.tick));
                out.extend(open.ack(Acks::PERSISTED, |ack| {
                    ack.bookmark = Some(self.bookmark(position))
                }));
            } else {
                self.old_timers
                    .insert((next_report, Timer::Stream(session)));
            }
        }
        Ok(position < self.topics.durable_head)
    }

    fn complete_replay(
        &self,
        open: &mut Open,
        has_passed: impl Fn(Serial) -> bool,
    ) -> Option<Event> {
        let end = open.replay_end.take_if(|end| has_passed(*end))?;
        open.ack(Acks::COMPLETED, |ack| {
            ack.bookmark = Some(self.bookmark(end))
        })
    }

    fn step_query(
        &mut self,
        open: &mut Open,
        out: &mut Vec<Event>,
        source: &mut dyn BodySource,
    ) -> Result<bool> {
        let Some(selection) = open
            .selection
            .as_mut()
            .filter(|s| s.scan.as_of <= self.topics.durable_head)
        else {
            return Ok(false);
        };
        if !std::mem::replace(&mut open.has_begun, true) {
            out.push(Event::GroupBegin(open.id.clone()));
        }
        for record in selection.step(&open.interest, source)? {
            if let (Some(given), Some(key)) = (&mut open.given, &record.key) {
                given.insert(record.topic, key);
            }
            out.push(self.delivery(&open.id, Cause::Queried, record));
        }
        if let Some(Selection { scan, .. }) =
            open.selection.take_if(|selection| selection.is_over())
        {
            self.close_scan(&scan);
            out.push(Event::GroupEnd(open.id.clone()));
            out.extend(open.ack(Acks::COMPLETED, |ack| {
                ack.bookmark = Some(self.bookmark(scan.as_of))
            }));
            out.extend(open.ack(Acks::STATS, |ack| ack.stats = Some(scan.stats)));
        }
        Ok(true)
    }

    /// What, if anything, a subscription is told of an entry.
    fn deliver(&self, open: &mut Open, mut entry: Entry) -> Option<Event> {
        let name = self.topics.name_of(entry.topic);
        let has_key = open.keys.is_empty()
            || entry
                .key
                .as_ref()
                .is_some_and(|key| open.keys.contains(key));
        if !has_key || !open.interest.covers(name) || open.not_before.is_some() {
            return None;
        }
        let is_published = entry.kind == EntryKind::Published;
        if !is_published && !open.out_of_focus {
            return None;
        }
        let passes = open
            .interest
            .passes(&Document::new(entry.buffer_type, &entry.data));
        let belongs = is_published && passes;
        let belonged = match (&mut open.given, &entry.key, &entry.previous) {
            _ if !(open.deltas || open.out_of_focus) => false,
            (Some(given), Some(key), _) if belongs => given.insert(entry.topic, key),
            (Some(given), Some(key), _) => given.remove(entry.topic, key),
            (.., Some((buffer_type, data))) => {
                open.interest.passes(&Document::new(*buffer_type, data))
            }
            // A full disk leaves no body to judge by, and a needless notice does less harm.
            _ => !is_published && (passes || entry.data.is_empty()),
        };
        let cause = match entry.kind {
            _ if belongs => Cause::Published,
            _ if !(belonged && open.out_of_focus && open.has_snapshot) => return None,
            EntryKind::Published => Cause::Unmatched,
            EntryKind::Deleted => Cause::Deleted,
            EntryKind::Expired => Cause::Expired,
        };
        if belongs
            && belonged
            && open.deltas
            && let (Some((type_before, before)), Some(keys)) =
                (&entry.previous, &self.config.topic(name).key)
            && *type_before == entry.buffer_type
        {
            match record::difference(entry.buffer_type, before, &entry.data, keys) {
                Difference::Whole => {}
                Difference::Unchanged(_) if open.no_empties => return None,
                Difference::Unchanged(delta) | Difference::Changed(delta) => {
                    entry.data = delta.into();
                    return Some(self.delivery(&open.id, Cause::Changed, entry));
                }
            }
        }
        Some(self.delivery(&open.id, cause, entry))
    }

    fn delivery(&self, subscription: &Name, cause: Cause, entry: Entry) -> Event {
        Event::Message(Delivery {
            subscription: subscription.clone(),
            cause,
            topic: self.topics.name_of(entry.topic).clone(),
            bookmark: self.bookmark(entry.serial),
            published_at: entry.at,
            key: entry.key,
            buffer_type: entry.buffer_type,
            data: entry.data,
        })
    }
}
