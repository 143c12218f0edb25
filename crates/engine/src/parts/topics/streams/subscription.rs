//! One subscription: its query, its replay, and then the live log, all by one position.

use std::time::Duration;

use atmiq_proto::{
    model::{
        Ack, Acks, Cause, Delivery, Error, ErrorKind, Event, Name, Result, Serial, Start,
        Subscription, Timestamp, invalid,
    },
    wire::AskedAcks,
};

use super::{Context, Log, Outbox, Role, Wait, focus::Focus, query::Selection};
use crate::{
    core::{Caller, Core, SessionId, Tick},
    parts::topics::{Entry, Interest, ORIGIN, TopicRecord},
};

/// Between `persisted` acks that come with no message.
const QUIET_REPORTS: Duration = Duration::from_secs(1);

pub struct Open {
    pub interest: Interest,
    position: Option<Serial>,
    /// Set while its topics have nothing durable after that. Other topics' entries cost it nothing.
    is_idle: bool,
    /// Until its query is over.
    pub(super) selection: Option<Selection>,
    session: SessionId,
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
        caller: &Caller,
        asked: AskedAcks,
        wanted: Subscription,
    ) -> Result<Self> {
        let interest = Interest::compile(
            cx.core,
            &wanted.topics,
            wanted.filter.as_ref(),
            caller.rights.clone(),
        )?;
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
        let focus = Focus::new(cx.core, &wanted)?;
        let replay_end = match (&wanted.query, wanted.start) {
            (Some(_), _) => None,
            (None, Some(Start::Now)) => position,
            (None, _) => Some(head),
        };
        // With a bookmark, a query stands for one that was answered before a reconnection.
        let query = (wanted.query).filter(|_| !matches!(wanted.start, Some(Start::After(_))));
        let selection = query.map(|query| Selection::open(cx, &interest, query));
        let selection = selection.transpose()?;
        if position.is_some() {
            cx.log
                .followers
                .add(&interest, (caller.session, wanted.id.clone()));
        }
        Ok(Self {
            interest,
            position,
            is_idle: false,
            selection,
            session: caller.session,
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
        if self.position.is_some() {
            log.followers
                .remove(&self.interest, &(self.session, self.id));
            log.topics.trim_events_of(&self.interest, core);
        }
        if let Some(selection) = self.selection {
            log.snapshots.close(selection.scan.snapshot);
        }
    }

    pub fn is_over(&self) -> bool {
        self.selection.is_none() && self.position.is_none()
    }

    /// All up to here has been sent or passed over. `None` for a query alone.
    pub fn position_in(&self, log: &Log) -> Option<Serial> {
        let idle_through = self.is_idle.then(|| log.durable_head());
        self.position.max(idle_through)
    }

    /// One of its topics has entries after `before`.
    pub fn hear_of_entries(&mut self, before: Serial) {
        if std::mem::take(&mut self.is_idle) {
            self.position = self.position.max(Some(before));
        }
    }

    /// The position that could stand for its start, were it opened again.
    pub fn resume_position(&self, log: &Log) -> Option<Serial> {
        let has_started = !self.takes_what_is_there && self.not_before.is_none();
        (self.position_in(log)).filter(|_| has_started && self.selection.is_none())
    }

    /// Its end, if `topic` has dropped something that it has yet to read.
    pub fn loss_in(&self, topic: &TopicRecord) -> Option<Error> {
        let position = self.position.filter(|_| !self.takes_what_is_there)?;
        loss(topic, &self.interest, position, self.not_before)
    }

    pub fn awaits_release(&self, log: &Log) -> bool {
        (self.selection.as_ref()).is_some_and(|it| it.scan.awaits_release(log, &self.interest))
    }

    /// Adds at most a page to `out`. Gives what it waits for to go on.
    pub(super) fn step(&mut self, cx: &mut Context, out: &mut Outbox) -> Result<Vec<Wait>> {
        self.focus.check_size(cx.core)?;
        if self.selection.is_some() {
            return self.step_query(cx, out);
        }
        let Some(mut position) = self.position_in(cx.log) else {
            return Ok(Vec::new());
        };
        let (sent_before, now) = (out.events.len(), cx.core.now);
        let page = cx.page(&self.interest, position)?;
        position = page.through;
        for entry in page.items {
            let serial = entry.serial;
            out.extend(self.complete_replay(cx, |end| serial > end));
            out.extend(self.read(cx, entry));
            // A dear filter has spent the turn.
            if cx.core.budget.is_overdrawn() {
                position = serial;
                break;
            }
        }
        (self.position, self.is_idle) = (Some(position), position >= cx.log.durable_head());
        let mut waits = Vec::new();
        if position < cx.log.end_for(&self.interest) {
            waits.push(Wait::Until(now.tick));
        } else {
            self.takes_what_is_there = false;
            (self.not_before).take_if(|time| position >= cx.log.head() && *time < now.wall);
            waits.extend((!self.is_idle).then_some(Wait::Release));
        }
        out.extend(self.complete_replay(cx, |end| position >= end));
        waits.extend(
            self.replay_end
                .map(|_| Wait::Commit)
                .filter(|_| self.is_idle),
        );
        if self.asked.acks.has(Acks::PERSISTED) {
            let has_sent = out.events.len() > sent_before;
            waits.extend(self.report_position(cx, out, position, has_sent));
        }
        Ok(waits)
    }

    /// Gives what the next report waits for.
    fn report_position(
        &mut self,
        cx: &Context,
        out: &mut Outbox,
        position: Serial,
        has_sent: bool,
    ) -> Option<Wait> {
        let now = cx.core.now.tick;
        match self.reported {
            Some((last, _)) if last >= position => return self.is_idle.then_some(Wait::Commit),
            Some((_, at)) if !has_sent && at.after(QUIET_REPORTS) > now => {
                return Some(Wait::Until(at.after(QUIET_REPORTS)));
            }
            _ => self.reported = Some((position, now)),
        }
        out.extend(self.ack_position(cx, Acks::PERSISTED, position));
        None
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

    fn step_query(&mut self, cx: &mut Context, out: &mut Outbox) -> Result<Vec<Wait>> {
        let selection = self.selection.as_mut().expect("its query is not over");
        let waits = selection.scan.waits(cx, &self.interest)?;
        if !waits.is_empty() {
            return Ok(waits);
        }
        if !std::mem::replace(&mut self.has_begun, true) {
            out.add(Event::GroupBegin(self.id.clone()));
        }
        for record in selection.step(cx, &self.interest)? {
            self.focus.note_queried(&record);
            out.add(self.delivery(cx, Cause::Queried, record));
        }
        if let Some(Selection { scan, .. }) = self.selection.take_if(|it| it.is_over()) {
            cx.log.snapshots.close(scan.snapshot);
            out.add(Event::GroupEnd(self.id.clone()));
            out.extend(self.ack_position(cx, Acks::COMPLETED, scan.snapshot.as_of));
            out.extend(self.ack(Acks::STATS, |ack| ack.stats = Some(scan.stats)));
        }
        Ok(vec![Wait::Until(cx.core.now.tick)])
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
            headers: entry.headers,
            envelope: None,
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
    let topics = cx.log.topics.written_since(interest, position);
    let mut topics = topics.chain(cx.log.topics.changed().filter(|_| interest.name.is_none()));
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
