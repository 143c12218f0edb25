//! The order of one stream: whose turn it is, what waits, and what was given up.

use std::{collections::BTreeMap, ops::RangeInclusive};

use atmiq_proto::model::{
    FirstNumber, IncidentKind, Result, Serial, StreamStatus, Thread, invalid,
};

use super::{
    memory::Recall,
    notice::{GapCause, GapNotice},
    reading::Reading,
    record::{Cursor, Held, Item, Key, Label, Passage, Position, StreamRecord},
    shared::Shared,
};
use crate::{
    config::{Cycle, OnGap},
    core::{Now, Tick},
};

/// Past this the two oldest ranges become one, so a late message is still set aside.
const MAX_GIVEN_UP: usize = 1000;

pub(super) const THREADS: [Thread; 2] = [Thread::Main, Thread::Resend];

pub(super) struct Stream {
    pub record: StreamRecord,
    lines: [Line; 2],
    /// The last position of each range, by its first.
    pub given_up: BTreeMap<Position, Position>,
    resend_ends: Tick,
}

/// The messages that one thread holds.
#[derive(Default)]
struct Line {
    by_position: BTreeMap<(Position, Serial), Held>,
    /// Each with the end of its wait.
    by_arrival: BTreeMap<Serial, (Position, Tick)>,
}

impl Line {
    fn within(&self, range: RangeInclusive<Position>) -> impl DoubleEndedIterator<Item = &Held> {
        let keys = (*range.start(), Serial(i64::MIN))..=(*range.end(), Serial(i64::MAX));
        self.by_position.range(keys).map(|(_, held)| held)
    }

    fn first(&self) -> Option<Position> {
        self.by_position.values().next().map(|held| held.position)
    }

    fn oldest(&self) -> Option<&Held> {
        let (&message, &(position, _)) = self.by_arrival.first_key_value()?;
        self.by_position.get(&(position, message))
    }
}

#[derive(Clone, Copy)]
pub(super) struct Place {
    pub thread: Thread,
    position: Position,
    /// Whether a different message has this number too.
    pub is_reused: bool,
}

pub(super) enum Verdict {
    SetAside(IncidentKind),
    InTurn(Place),
    /// A different message was released under its number. It waits for nothing, and moves no thread.
    Extra(Place),
    /// With how many numbers are missing just before it.
    Ahead(Place, Position),
}

fn length(cycle: Cycle) -> Position {
    (cycle.last - cycle.first + 1).into()
}

/// How a message stands to a held one with the same number.
fn recall_held(held: &Held, reading: &Reading, shared: &Shared) -> Recall {
    let differs = held.digest.zip(reading.digest).is_some_and(|(a, b)| a != b);
    match differs || held.control_id != reading.label.control_id {
        true => Recall::Reused,
        false if shared.config.check_duplicates => Recall::Repeated,
        false => Recall::New,
    }
}

impl Stream {
    /// One that is not yet known or stored.
    pub fn new(name: &str, first: FirstNumber, shared: &mut Shared) -> Self {
        let next = match first {
            FirstNumber::Exactly(number) => Some(number.into()),
            FirstNumber::Adopt => None,
        };
        let record = StreamRecord {
            name: name.to_owned(),
            life: shared.new_order(),
            cycle: shared.config.cycle,
            main: Cursor { next, noticed: 0 },
            resend: Cursor::default(),
            resend_until: None,
        };
        Self::restore(record, shared.now)
    }

    pub fn restore(record: StreamRecord, now: Now) -> Self {
        let resend_ends = record.resend_until.map(|end| now.deadline(end).tick);
        Self {
            resend_ends: resend_ends.unwrap_or_default(),
            record,
            lines: Default::default(),
            given_up: BTreeMap::new(),
        }
    }

    fn line(&self, thread: Thread) -> &Line {
        &self.lines[thread as usize]
    }

    pub fn holds_any(&self, thread: Thread) -> bool {
        self.line(thread).first().is_some()
    }

    fn cursor(&self, thread: Thread) -> Cursor {
        [self.record.main, self.record.resend][thread as usize]
    }

    fn cursor_mut(&mut self, thread: Thread) -> &mut Cursor {
        match thread {
            Thread::Main => &mut self.record.main,
            Thread::Resend => &mut self.record.resend,
        }
    }

    /// A stream that had no cycle can take one on, as it is still in its first lap.
    pub fn adopt_cycle(&mut self, cycle: Cycle) {
        let lap = Position::from(cycle.first)..=Position::from(cycle.last) + 1;
        let is_in_lap = self.record.main.next.is_none_or(|next| lap.contains(&next));
        if self.record.cycle.is_none() && is_in_lap {
            self.record.cycle = Some(cycle);
        }
    }

    fn number(&self, position: Position) -> u64 {
        match self.record.cycle {
            Some(cycle) if position > cycle.last.into() => {
                cycle.first + ((position - Position::from(cycle.first)) % length(cycle)) as u64
            }
            _ => position as u64,
        }
    }

    pub fn next_number(&self) -> Option<u64> {
        self.record.main.next.map(|next| self.number(next))
    }

    /// On a counter that wraps, a number up to half a lap on is ahead and any other is behind.
    fn position(&self, number: u64) -> Result<Position> {
        let Some(cycle @ Cycle { first, last }) = self.record.cycle else {
            return Ok(number.into());
        };
        if !(first..=last).contains(&number) {
            let problem = format!("the sequence number {number} is outside {first} to {last}");
            return Err(invalid(problem));
        }
        let (number, lap) = (Position::from(number), length(cycle));
        // An adopted number gets a lap behind it, for older numbers to lie in.
        let Some(next) = self.record.main.next else {
            return Ok(number + lap);
        };
        let ahead = (number + lap - Position::from(self.number(next))) % lap;
        match ahead > lap / 2 && next + ahead > last.into() {
            true => Ok(next + ahead - lap),
            false => Ok(next + ahead),
        }
    }

    /// The end of the given-up range that has this position.
    fn given_up_through(&self, position: Position) -> Option<Position> {
        let (_, &last) = self.given_up.range(..=position).next_back()?;
        (position <= last).then_some(last)
    }

    fn is_resending(&self, now: Now) -> bool {
        now.tick < self.resend_ends || self.holds_any(Thread::Resend)
    }

    /// What a thread waits for, short of `limit`. A resend never waits for a number that would
    /// be set aside if it came.
    fn awaited(&self, thread: Thread, limit: Position, shared: &Shared) -> Position {
        let mut next = self.cursor(thread).next.unwrap_or(limit);
        if thread == Thread::Main {
            return next;
        }
        let life = self.record.life;
        while next < limit {
            next = match self.given_up_through(next) {
                Some(last) => last + 1,
                None if shared.memory.has_number((life, next), shared.now) => next + 1,
                None => break,
            };
        }
        next
    }

    pub fn judge(&self, number: u64, reading: &Reading, shared: &Shared) -> Result<Verdict> {
        use IncidentKind::{Duplicated, OutOfSequence};
        let position = self.position(number)?;
        let place = |thread, is_reused| Place {
            thread,
            position,
            is_reused,
        };
        let released = (self.record.life, position);
        let thread = if self.record.main.next.is_none_or(|next| position >= next) {
            Thread::Main
        } else {
            match (shared.memory).recall_number(released, reading.digest, shared.now) {
                Recall::Repeated => return Ok(Verdict::SetAside(Duplicated)),
                Recall::Reused => return Ok(Verdict::Extra(place(Thread::Main, true))),
                Recall::New if self.given_up_through(position).is_some() => {
                    return Ok(Verdict::SetAside(OutOfSequence));
                }
                Recall::New => Thread::Resend,
            }
        };
        let line = self.line(thread);
        let twins = line.within(position..=position);
        let place = match twins.map(|twin| recall_held(twin, reading, shared)).max() {
            Some(Recall::Repeated) => return Ok(Verdict::SetAside(Duplicated)),
            recall => place(thread, recall == Some(Recall::Reused)),
        };
        let awaited = self.awaited(thread, position, shared);
        if position <= awaited || (thread == Thread::Resend && !self.is_resending(shared.now)) {
            return Ok(Verdict::InTurn(place));
        }
        let below = line.within(0..=position).next_back();
        let gap = position.saturating_sub(below.map_or(awaited, |held| held.position + 1));
        Ok(Verdict::Ahead(place, gap))
    }

    pub fn remember(&self, place: Place, reading: &Reading, shared: &mut Shared) {
        let number = (self.record.life, place.position);
        shared.remember(reading.identity.clone(), Some(number), reading.digest);
    }

    /// Notes a message that was sent on in its turn.
    pub fn pass(&mut self, place: Place, reading: &Reading, shared: &mut Shared) {
        let (thread, position) = (place.thread, place.position);
        self.remember(place, reading, shared);
        // A resend from further back starts a new run, unless this one still holds messages.
        if self.line(thread).first().is_none() {
            *self.cursor_mut(thread) = Cursor::default();
        }
        self.move_past(thread, position, shared);
    }

    fn move_past(&mut self, thread: Thread, position: Position, shared: &Shared) {
        let cursor = self.cursor_mut(thread);
        cursor.next = cursor.next.max(Some(position + 1));
        if thread == Thread::Resend {
            let span = shared.config.wait.max(shared.config.resend_window);
            self.record.resend_until = Some(shared.now.wall.after(span));
            self.resend_ends = shared.now.tick.after(span);
        }
    }

    pub fn hold(&mut self, place: Place, message: Serial, reading: &Reading, shared: &mut Shared) {
        let held = Held {
            message,
            stream: self.record.name.clone(),
            thread: place.thread,
            position: place.position,
            control_id: reading.label.control_id.clone(),
            since: shared.now.wall,
            until: shared.now.wall.after(shared.config.wait),
            digest: reading.digest,
        };
        shared.put(Item::Held(held.clone()));
        self.add_held(held, shared.now);
    }

    pub fn add_held(&mut self, held: Held, now: Now) {
        let line = &mut self.lines[held.thread as usize];
        let end = now.deadline(held.until).tick;
        line.by_arrival.insert(held.message, (held.position, end));
        line.by_position.insert((held.position, held.message), held);
    }

    /// Lets go of the first held message if its turn has come, or with `giving_up`, whatever is
    /// missing before it. Says whether it did.
    pub fn let_go(
        &mut self,
        thread: Thread,
        giving_up: Option<GapCause>,
        shared: &mut Shared,
    ) -> bool {
        let Some(position) = self.line(thread).first() else {
            return false;
        };
        let awaited = self.awaited(thread, position, shared);
        if position > awaited {
            let Some(cause) = giving_up else {
                return false;
            };
            self.notify(thread, awaited..=position - 1, cause, true, shared);
            if thread == Thread::Main {
                self.add_given_up(awaited, position - 1, shared);
            }
        }
        let line = &mut self.lines[thread as usize];
        let (_, held) = line.by_position.pop_first().expect("just seen");
        line.by_arrival.remove(&held.message);
        let passage = match giving_up {
            Some(GapCause::Timeout) => Passage::Expired(Label {
                stream: Some(held.stream),
                number: Some(self.number(position)),
                control_id: held.control_id,
            }),
            _ => Passage::Ordinary,
        };
        shared.make_due(held.message, passage);
        shared.remember(None, Some((self.record.life, position)), held.digest);
        shared.released += 1;
        self.move_past(thread, position, shared);
        true
    }

    fn add_given_up(&mut self, first: Position, last: Position, shared: &mut Shared) {
        let stream = &self.record.name;
        let mut ranges = vec![(first, last)];
        if self.given_up.len() >= MAX_GIVEN_UP
            && let Some((oldest, _)) = self.given_up.pop_first()
            && let Some((second, through)) = self.given_up.pop_first()
        {
            shared.delete(Key::GivenUp(stream, second));
            ranges.push((oldest, through));
        }
        for (first, last) in ranges {
            self.given_up.insert(first, last);
            shared.put(Item::GivenUp {
                stream: stream.clone(),
                first,
                last,
            });
        }
    }

    fn notify(
        &self,
        thread: Thread,
        missing: RangeInclusive<Position>,
        cause: GapCause,
        given_up: bool,
        shared: &mut Shared,
    ) {
        shared.notices.push(GapNotice {
            stream: self.record.name.clone(),
            thread,
            first_missing: self.number(*missing.start()),
            last_missing: self.number(*missing.end()),
            cause,
            given_up,
        });
    }

    /// Gives a notice for any gap before the next held message that has had none. Says whether there
    /// was such a message.
    pub fn notify_next(&mut self, thread: Thread, cause: GapCause, shared: &mut Shared) -> bool {
        let Some(first) = self.line(thread).first() else {
            return false;
        };
        let next = (self.awaited(thread, first, shared)).max(self.cursor(thread).noticed);
        let held = self.line(thread).within(next..=Position::MAX).next();
        let position = held.map(|held| held.position);
        if let Some(position) = position.filter(|&position| position > next) {
            self.notify(thread, next..=position - 1, cause, false, shared);
        }
        self.cursor_mut(thread).noticed = position.map_or(next, |position| position + 1);
        position.is_some()
    }

    /// Takes the stream's records out of the store. It holds nothing.
    pub fn end(self, shared: &mut Shared) {
        let name = &self.record.name;
        for &first in self.given_up.keys() {
            shared.delete(Key::GivenUp(name, first));
        }
        shared.delete(Key::Stream(name));
    }

    /// The message whose wait ends first. One that has had its notice, and holds on, has no end.
    fn timed(&self, thread: Thread, on_gap: OnGap) -> Option<&Held> {
        let (line, noticed) = (self.line(thread), self.cursor(thread).noticed);
        match on_gap == OnGap::Hold && line.first()? < noticed {
            true => line.within(noticed..=Position::MAX).next(),
            false => line.oldest(),
        }
    }

    pub fn deadline(&self, thread: Thread, on_gap: OnGap) -> Option<Tick> {
        let held = self.timed(thread, on_gap)?;
        Some(self.line(thread).by_arrival[&held.message].1)
    }

    pub fn status(&self, thread: Thread, shared: &Shared) -> Option<StreamStatus> {
        let line = self.line(thread);
        let gap = (line.first()).map(|first| (self.awaited(thread, first, shared), first));
        let next = gap.map(|(next, _)| next).or(self.cursor(thread).next);
        let timed = self.timed(thread, shared.config.on_gap);
        (thread == Thread::Main || self.is_resending(shared.now)).then(|| StreamStatus {
            stream: self.record.name.clone(),
            thread,
            next: next.map(|next| self.number(next)),
            held: line.by_position.len() as u64,
            missing: (gap.filter(|(next, first)| next < first))
                .map(|(next, first)| (self.number(next), self.number(first - 1))),
            waiting_since: line.oldest().map(|held| held.since),
            deadline: timed.map(|held| held.until),
        })
    }
}
