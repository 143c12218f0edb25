//! Finding the first ready message that passes a filter, a slice at a time.
//!
//! A search remembers how far it has come, so one that goes on looks at each message once. If the
//! filter fixes the value of a header, it looks only at the messages that have that value.

use std::{
    cell::RefCell,
    collections::{BTreeSet, VecDeque},
    rc::Rc,
};

use atmiq_proto::{
    format::record::{Condition, Document, HeaderKey},
    model::{Content, ErrorKind, Filter, Result, Serial},
};

use super::{Core, Queue, Rank, Share, Slot, State, rank::Sorting};
use crate::record::{BodySource, QueueId};

/// With more values than this, a filter's messages are not looked up.
const MAX_KEYS: usize = 64;

/// The steps that a search takes before others have their turn.
const SLICE: u64 = 1024;

/// The most bodies that are read at a time, and the bytes at which a page takes no more.
const PAGE: (usize, u64) = (64, 256 << 10);

/// A search that has more than this to catch up with starts again.
const MAX_LATE: usize = 1024;

/// The last messages that became ready. A queue keeps it only while it is searched.
#[derive(Default)]
pub(super) struct ReadyLog {
    /// The furthest that any search has come. Each will meet by itself what lies beyond.
    horizon: Option<Rank>,
    last: VecDeque<Serial>,
    total: u64,
}

impl ReadyLog {
    pub fn add(&mut self, rank: Rank) {
        if self.horizon.as_ref() < Some(&rank) {
            return;
        }
        if self.last.len() == MAX_LATE {
            self.last.pop_front();
        }
        self.last.push_back(rank.serial());
        self.total += 1;
    }
}

/// A compiled filter.
pub(crate) struct Matcher {
    condition: Condition,
    /// Every message that passes has one of these.
    keys: Option<Vec<HeaderKey>>,
}

impl Matcher {
    pub fn compile(core: &Core, filter: &Filter) -> Result<Self> {
        let compiled = Condition::compile(filter);
        (core.budget).compile(compiled.as_ref().ok().map(Condition::footprint));
        let condition = compiled?;
        let keys = condition.header_keys().filter(|it| it.len() <= MAX_KEYS);
        Ok(Self { condition, keys })
    }

    pub fn keys(&self) -> Option<&[HeaderKey]> {
        self.keys.as_deref()
    }

    /// If not, its body need not be read.
    pub fn may_pass(&self, slot: &Slot) -> bool {
        (self.keys()).is_none_or(|keys| slot.header_keys().iter().any(|own| keys.contains(own)))
    }

    pub fn passes(&self, core: &Core, content: &Content) -> bool {
        let passes = self.condition.passes();
        core.budget.step(passes);
        core.budget.scan(passes * content.size());
        self.condition.holds(&Document::of(content))
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Found {
    Message(Serial),
    Nothing,
    /// Bodies are being read, and [`Event::Fetched`](super::Event::Fetched) will come.
    Fetching,
    /// It goes on in a later turn.
    Unfinished,
}

pub(crate) struct Search {
    queue: QueueId,
    pub matcher: Matcher,
    sorting: Sorting,
    /// No ready message passes up to here, unless it is in `late` or is new in `log`.
    passed: Rank,
    /// Those that became ready after the search had passed their places.
    late: BTreeSet<Rank>,
    log: Rc<RefCell<ReadyLog>>,
    logged: u64,
    /// It doubles while nothing is found.
    page_len: usize,
    _memory: Share,
}

impl Search {
    pub fn new(core: &mut Core, id: QueueId, filter: &Filter) -> Result<Self> {
        let matcher = Matcher::compile(core, filter)?;
        let memory = Share::take(core, size_of::<Self>() + matcher.condition.footprint())?;
        let queue = core.catalog.queue_mut(id);
        let log = queue.ready_log.upgrade().unwrap_or_default();
        queue.ready_log = Rc::downgrade(&log);
        Ok(Self {
            queue: id,
            matcher,
            sorting: queue.sorting(),
            passed: Rank::FIRST,
            late: BTreeSet::new(),
            log,
            logged: 0,
            page_len: 1,
            _memory: memory,
        })
    }

    /// The queue must not be held. The body of what it finds is at hand.
    pub fn next(&mut self, core: &mut Core, source: &mut dyn BodySource) -> Result<Found> {
        self.catch_up(core);
        let end = core.budget.spent().total() + SLICE;
        loop {
            let page = self.page(core, core.catalog.queue(self.queue));
            let serials: Vec<_> = page.iter().map(Rank::serial).collect();
            if page.is_empty() {
                return Ok(Found::Nothing);
            }
            if core.budget.is_overdrawn() || core.budget.spent().total() >= end {
                return Ok(Found::Unfinished);
            }
            if !core.has_bodies(&serials, source) {
                return Ok(Found::Fetching);
            }
            for (rank, serial) in page.into_iter().zip(serials) {
                match core.load_body(serial, source) {
                    Ok(body) if self.matcher.passes(core, &body.content) => {
                        if !core.resident.contains_key(&serial) {
                            core.fetches.put_back(serial, body);
                        }
                        self.page_len = 1;
                        return Ok(Found::Message(serial));
                    }
                    Err(cause) if cause.kind() != ErrorKind::Damaged => return Err(cause),
                    _ if self.late.remove(&rank) => {}
                    _ => {
                        let horizon = &mut self.log.borrow_mut().horizon;
                        *horizon = horizon.take().max(Some(rank.clone()));
                        self.passed = rank;
                    }
                }
                if core.budget.is_overdrawn() {
                    break;
                }
            }
            self.page_len = (2 * self.page_len).min(PAGE.0);
        }
    }

    fn catch_up(&mut self, core: &Core) {
        let (queue, log) = (core.catalog.queue(self.queue), self.log.borrow());
        let count = (log.total - std::mem::replace(&mut self.logged, log.total)) as usize;
        let is_resorted = std::mem::replace(&mut self.sorting, queue.sorting()) != self.sorting;
        if is_resorted || count + self.late.len() > MAX_LATE || self.passed == Rank::FIRST {
            (self.passed, self.late) = (Rank::FIRST, BTreeSet::new());
            return;
        }
        core.budget.step((count + self.late.len()) / 8);
        let rank_if_ready = |serial| {
            let slot = core.messages.get(&serial)?;
            let is_ready = slot.queue == self.queue && slot.state == State::Ready;
            (is_ready && self.matcher.may_pass(slot)).then(|| queue.rank_of(serial, slot))
        };
        let known = self.late.iter().map(Rank::serial);
        let serials = known.chain(log.last.iter().rev().take(count).copied());
        let ranks = serials.filter_map(rank_if_ready);
        self.late = ranks.filter(|rank| *rank <= self.passed).collect();
    }

    /// The next messages to look at.
    fn page(&self, core: &Core, queue: &Queue) -> Vec<Rank> {
        let (len, passed) = (self.page_len, || self.passed.clone());
        let mut page: Vec<_> = match self.matcher.keys() {
            _ if !self.late.is_empty() => self.late.iter().take(len).cloned().collect(),
            None => queue.ready_after(passed()).take(len).collect(),
            Some(keys) => {
                let with = |&key| queue.ready_with_key(key, passed()).take(len);
                keys.iter().flat_map(with).collect()
            }
        };
        core.budget.step(1 + page.len() / 8);
        page.sort_unstable();
        page.dedup();
        let mut bytes = 0;
        let fitting = page.into_iter().take(len).take_while(|rank| {
            let before = bytes;
            bytes += u64::from(core.messages[&rank.serial()].size);
            before < PAGE.1
        });
        fitting.collect()
    }
}
