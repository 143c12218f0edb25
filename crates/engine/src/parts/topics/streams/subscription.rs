//! One subscription: its query, its replay, and then the live log, all by one position.

use std::time::Duration;

use atmiq_proto::{
    model::{
        Ack, Acks, Cause, Delivery, Error, ErrorKind, Event, Name, Result, Serial, Start,
        Subscription, Timestamp, invalid,
    },
    wire::AskedAcks,
};

use super::{AT_ONCE, Context, Log, Role, focus::Focus, query::Selection};
use crate::{
    config::Rights,
    core::{Core, Tick},
    parts::topics::{Entry, Interest, ORIGIN, TopicRecord},
};

/// Between `persisted` acks that come with no message.
const QUIET_REPORTS: Duration = Duration::from_secs(1);

pub struct Open {
    pub interest: Interest,
    /// All up to here has been sent or passed over. `None` for a query alone.
    pub position: Option<Serial>,
    /// Until its query is over.
    pub(super) selection: Option<Selection>,
    id: Name,
    asked: AskedAcks,
    focus: Focus,
    has_begun: bool,
    /// Whether it asked for whatever is retained, and has yet to read any.
    takes_what_is_there: bool,
    /// Until the log has passed the time that it starts at.
    not_before: Option<Timestamp>,
    replay_end: Option<Serial>,
    reported: Option<(Serial, Tick)>,
}

impl Open {
    pub fn new(
        cx: &mut Context,
        reader: Rights,
        asked: AskedAcks,
        wanted: Subscription,
    ) -> Result<Self> {
        let interest = Interest::compile(&wanted.topics, wanted.filter.as_ref(), reader)?;
        let head = cx.log.head();
        let position = match (&wanted.query, wanted.start) {
            (None, None) => return Err(invalid("a subscription needs a start, a query or both")),
            (Some(query), Some(_)) if query.skip_n > 0 => {
                return Err(invalid("skip_n is for a query alone"));
            }
            (Some(_), Some(Start::Epoch | Start::Time(_))) => {
                return Err(invalid("after a query, start now"));
            }
            (Some(_), None) => None,
            (Some(_), Some(Start::Now)) => Some(head),
            (_, Some(start)) => Some(starting_position(cx, start, &interest)?),
        };
        let focus = Focus::new(&wanted)?;
        let replay_end = match (&wanted.query, wanted.start) {
            (Some(_), _) => None,
            (None, Some(Start::Now)) => position,
            (None, _) => Some(head),
        };
        // With a bookmark, a query stands for one that was answered before a reconnection.
        let query = (wanted.query).filter(|_| !matches!(wanted.start, Some(Start::After(_))));
        let selection = query.map(|query| Selection::open(cx, &interest, query));
        Ok(Self {
            interest,
            position,
            selection: selection.transpose()?,
            id: wanted.id,
            asked,
            focus,
            has_begun: false,
            takes_what_is_there: wanted.start == Some(Start::Epoch),
            not_before: match wanted.start {
                Some(Start::Time(time)) => Some(time),
                _ => None,
            },
            replay_end,
            reported: None,
        })
    }

    pub fn close(self, core: &mut Core, log: &mut Log) {
        let is_read =
            |topic: &&TopicRecord| topic.role == Role::Events && self.interest.covers(&topic.name);
        let events = log.topics.candidates_for(&self.interest).filter(is_read);
        for id in events.map(|topic| topic.id).collect::<Vec<_>>() {
            log.topics.trim_soon(id, core.now.tick);
        }
        if let Some(selection) = self.selection {
            log.snapshots.close(selection.scan.snapshot);
        }
    }

    pub fn is_over(&self) -> bool {
        self.selection.is_none() && self.position.is_none()
    }

    /// The position that could stand for its start, were it opened again.
    pub fn resume_position(&self) -> Option<Serial> {
        let has_started = !self.takes_what_is_there && self.not_before.is_none();
        (self.position).filter(|_| has_started && self.selection.is_none())
    }

    /// Its end, if `topic` has dropped something that it has yet to read.
    pub fn loss_in(&self, topic: &TopicRecord) -> Option<Error> {
        let position = self.position.filter(|_| !self.takes_what_is_there)?;
        loss(topic, &self.interest, position, self.not_before)
    }

    pub fn awaits_release(&self, log: &Log) -> bool {
        (self.selection.as_ref()).is_some_and(|it| it.scan.awaits_release(log, &self.interest))
    }

    /// Adds at most a page to `out`. Gives when it has more to do, if not only after a commit.
    pub fn step(&mut self, cx: &mut Context, out: &mut Vec<Event>) -> Result<Option<Tick>> {
        self.focus.check_size()?;
        if self.selection.is_some() {
            return self.step_query(cx, out);
        }
        let Some(mut position) = self.position else {
            return Ok(None);
        };
        let (sent_before, now) = (out.len(), cx.core.now);
        let end = cx.log.end_for(&self.interest);
        let page = cx.page(&self.interest, position)?;
        if page.is_empty() {
            position = position.max(end);
            self.takes_what_is_there = false;
            (self.not_before).take_if(|time| position >= cx.log.head() && *time < now.wall);
        }
        for entry in page {
            out.extend(self.complete_replay(cx, |end| entry.serial > end));
            position = entry.serial;
            out.extend(self.read(cx, entry));
        }
        self.position = Some(position);
        let mut wake_at = (position < end).then_some(AT_ONCE);
        out.extend(self.complete_replay(cx, |end| position >= end));
        if self.asked.acks.has(Acks::PERSISTED)
            && self.reported.is_none_or(|(last, _)| last < position)
        {
            let next_report = (self.reported).map_or(now.tick, |(_, at)| at.after(QUIET_REPORTS));
            if out.len() > sent_before || next_report <= now.tick {
                self.reported = Some((position, now.tick));
                out.extend(self.ack_position(cx, Acks::PERSISTED, position));
            } else {
                wake_at = Some(wake_at.map_or(next_report, |tick| tick.min(next_report)));
            }
        }
        Ok(wake_at)
    }

    fn read(&mut self, cx: &mut Context, mut entry: Entry) -> Option<Event> {
        if cx.log.topics.get(entry.topic).role == Role::Events {
            cx.trim_soon(entry.topic);
        }
        let topic = cx.log.topics.get(entry.topic);
        // The store shows what this batch has trimmed, but the next page would not.
        if entry.serial <= topic.trimmed_through {
            return None;
        }
        self.takes_what_is_there = false;
        self.not_before.take_if(|time| entry.at > *time);
        if self.not_before.is_some() {
            return None;
        }
        let cause = (self.focus).judge(cx.core, &self.interest, &topic.name, &mut entry)?;
        Some(self.delivery(cx, cause, entry))
    }

    fn step_query(&mut self, cx: &mut Context, out: &mut Vec<Event>) -> Result<Option<Tick>> {
        if let Some(selection) = &self.selection
            && let Some(deadline) = selection.scan.waits_until(cx, &self.interest)?
        {
            return Ok(Some(deadline));
        }
        let is_durable = |selection: &&mut Selection| selection.scan.as_of <= cx.log.durable_head();
        let Some(selection) = self.selection.as_mut().filter(is_durable) else {
            return Ok(None);
        };
        if !std::mem::replace(&mut self.has_begun, true) {
            out.push(Event::GroupBegin(self.id.clone()));
        }
        for record in selection.step(&self.interest, cx.source)? {
            self.focus.note_queried(&record);
            out.push(self.delivery(cx, Cause::Queried, record));
        }
        if let Some(Selection { scan, .. }) = self.selection.take_if(|it| it.is_over()) {
            cx.log.snapshots.close(scan.snapshot);
            out.push(Event::GroupEnd(self.id.clone()));
            out.extend(self.ack_position(cx, Acks::COMPLETED, scan.as_of));
            out.extend(self.ack(Acks::STATS, |ack| ack.stats = Some(scan.stats)));
        }
        Ok(Some(AT_ONCE))
    }

    fn complete_replay(&mut self, cx: &Context, is_past: impl Fn(Serial) -> bool) -> Option<Event> {
        let end = self.replay_end.take_if(|end| is_past(*end))?;
        self.ack_position(cx, Acks::COMPLETED, end)
    }

    fn ack_position(&self, cx: &Context, kind: Acks, position: Serial) -> Option<Event> {
        self.ack(kind, |ack| ack.bookmark = Some(cx.bookmark(position)))
    }

    fn ack(&self, kind: Acks, fill: impl FnOnce(&mut Ack)) -> Option<Event> {
        self.asked.ack(kind, |ack| {
            ack.subscription = Some(self.id.clone());
            fill(ack);
        })
    }

    fn delivery(&self, cx: &Context, cause: Cause, entry: Entry) -> Event {
        Event::Message(Delivery {
            subscription: self.id.clone(),
            cause,
            topic: cx.log.topics.get(entry.topic).name.clone(),
            bookmark: cx.bookmark(entry.serial),
            published_at: entry.at,
            key: entry.key,
            buffer_type: entry.buffer_type,
            data: entry.data,
        })
    }
}

fn starting_position(cx: &mut Context, start: Start, interest: &Interest) -> Result<Serial> {
    let head = cx.log.head();
    let (position, time) = match start {
        // What is withheld has yet to appear.
        Start::Now => return Ok(cx.log.holds.position_for(interest).unwrap_or(head)),
        Start::Epoch => return Ok(ORIGIN),
        Start::Time(time) => (cx.source.position_at(time)?, Some(time)),
        Start::After(bookmark) => {
            let position = bookmark.serial_in(cx.core.meta.store);
            let problem = || format!("bookmark {bookmark} is not one of this store's log");
            let position = position.filter(|position| (ORIGIN..=head).contains(position));
            let position = position.ok_or_else(|| ErrorKind::BadBookmark.because(problem()))?;
            (position, None)
        }
    };
    let mut topics = cx.log.topics.candidates_for(interest);
    (topics.find_map(|topic| loss(topic, interest, position, time))).map_or(Ok(position), Err)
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
