//! Reading keyed topics as they stood at one position, a page at a time.

use std::time::Duration;

use atmiq_proto::model::{Error, ErrorKind, Name, Result, Serial, Stats};

use super::Wait;
use crate::{
    core::{Core, Tick},
    parts::topics::{
        Context, Entry, Interest, Log, ORIGIN, TopicId,
        log::{KeyCheck, KeyPlan, Snapshot},
        publish::not_keyed,
    },
};

/// How long a scan waits for withheld entries. That is time enough for the resolvers to take over
/// from a stalled client, or to confirm after a start.
const RELEASE_WAIT: Duration = Duration::from_secs(3);

/// A pass over records. Its snapshot must be closed.
pub(super) struct Scan {
    pub snapshot: Snapshot,
    /// When it stops waiting for a release.
    deadline: Tick,
    /// The only keys to read, if any.
    keys: Vec<String>,
    at_hand: Option<(TopicId, Pass)>,
    /// The topics from this one on have yet to be looked at.
    next_topic: Option<TopicId>,
    pub stats: Stats,
}

/// How one topic is read.
enum Pass {
    /// The keys that were asked for, in their order.
    Given { done: usize },
    /// The keys that the filter allows. Their records come in the order of a scan.
    LookUp {
        keys: Vec<String>,
        found: Vec<Serial>,
    },
    /// Records that were found, the last first.
    Found(Vec<Serial>),
    All {
        after: Serial,
        check: Option<KeyCheck>,
    },
}

impl Scan {
    pub fn open(cx: &mut Context, interest: &Interest, mut keys: Vec<String>) -> Result<Self> {
        (interest.name.iter()).try_for_each(|name| check_keyed(cx.core, name))?;
        let named = (interest.name.as_ref()).map(|name| cx.log.topics.log_of(name));
        keys.sort_unstable();
        keys.dedup();
        Ok(Self {
            snapshot: cx.log.snapshots.open(named.flatten(), cx.log.head()),
            deadline: cx.core.now.tick.after(RELEASE_WAIT),
            keys,
            at_hand: None,
            next_topic: named.unwrap_or(Some(0)),
            stats: Stats::default(),
        })
    }

    pub fn is_over(&self) -> bool {
        self.at_hand.is_none() && self.next_topic.is_none()
    }

    /// Whether it would read a record that is withheld, or one that is built on it.
    pub fn awaits_release(&self, log: &Log, interest: &Interest) -> bool {
        (log.holds.position_for(interest)).is_some_and(|held| held < self.snapshot.as_of)
    }

    /// Gives nothing if it may go on, and fails once it has waited too long.
    pub fn waits(&self, cx: &Context, interest: &Interest) -> Result<Vec<Wait>> {
        match self.awaits_release(cx.log, interest) {
            true if self.deadline <= cx.core.now.tick => Err(unreleased(interest)),
            true => Ok(vec![Wait::Until(self.deadline), Wait::Release]),
            false if self.snapshot.as_of > cx.log.durable_head() => Ok(vec![Wait::Commit]),
            false => Ok(Vec::new()),
        }
    }

    /// The records of the next page that pass `interest`.
    pub fn step(&mut self, cx: &mut Context, interest: &Interest) -> Result<Vec<Entry>> {
        let Some((topic, pass)) = (self.at_hand.take()).or_else(|| self.next_pass(cx, interest))
        else {
            return Ok(Vec::new());
        };
        let as_of = self.snapshot.as_of;
        let (page, mut rest) = self.read(cx, topic, pass)?;
        let mut passed = Vec::new();
        for record in page {
            let body = record.document();
            if let Some(Pass::All { check, .. }) = &mut rest {
                let key = record.key.as_deref().unwrap_or_default();
                *check = check.take().and_then(|check| check.note(key, &body));
            }
            self.stats.topic_matches += 1;
            let (passes, serial) = (interest.passes(&body, &cx.core.budget), record.serial);
            drop(body);
            passed.extend(passes.then_some(record));
            // A dear filter has spent the turn.
            if let Some(Pass::All { after, .. }) = &mut rest
                && cx.core.budget.is_overdrawn()
            {
                *after = serial;
                break;
            }
        }
        if let Some(Pass::All { check, .. }) =
            rest.take_if(|pass| matches!(pass, Pass::All { after, .. } if *after >= as_of))
            && let Some(check) = check
        {
            cx.end_key_check(topic, check, as_of);
        }
        self.at_hand = rest.map(|pass| (topic, pass));
        self.stats.matches += passed.len() as u64;
        Ok(passed)
    }

    fn next_pass(&mut self, cx: &Context, interest: &Interest) -> Option<(TopicId, Pass)> {
        let is_read = |name| interest.covers(name) && cx.core.config.topic(name).key.is_some();
        let mut rest = cx.log.topics.all_from(self.next_topic.take()?);
        let most = (interest.name.as_ref()).map_or(cx.page_limit().rows, |_| 1);
        let mut tried = rest.by_ref().take(most).inspect(|_| cx.core.budget.step(1));
        let found = tried.find(|topic| is_read(&topic.name));
        self.next_topic = (rest.next().map(|topic| topic.id)).filter(|_| interest.name.is_none());
        let topic = found?.id;
        let plan = |filter| cx.plan_keys(topic, filter, self.snapshot.as_of);
        let pass = match interest
            .condition
            .as_deref()
            .filter(|_| self.keys.is_empty())
            .map(plan)
        {
            Some(KeyPlan::LookUp(keys)) => Pass::LookUp {
                keys,
                found: Vec::new(),
            },
            Some(KeyPlan::Scan(check)) => Pass::All {
                after: ORIGIN,
                check,
            },
            None if self.keys.is_empty() => Pass::All {
                after: ORIGIN,
                check: None,
            },
            None => Pass::Given { done: 0 },
        };
        Some((topic, pass))
    }

    /// A page, and what is left to do.
    fn read(
        &self,
        cx: &mut Context,
        topic: TopicId,
        pass: Pass,
    ) -> Result<(Vec<Entry>, Option<Pass>)> {
        let as_of = self.snapshot.as_of;
        let by_key = |cx: &mut Context, key: &String| cx.source.record(topic, key, as_of);
        Ok(match pass {
            Pass::Given { done } => {
                let mut keys = self.keys[done..].iter();
                let page = read_each(cx, &mut keys, by_key)?;
                let done = self.keys.len() - keys.len();
                (page, (keys.len() > 0).then_some(Pass::Given { done }))
            }
            Pass::LookUp {
                mut keys,
                mut found,
            } => {
                let mut page = read_each(cx, std::iter::from_fn(|| keys.pop()), |cx, key| {
                    by_key(cx, &key)
                })?;
                if keys.is_empty() && found.is_empty() {
                    page.sort_unstable_by_key(|record| record.serial);
                    return Ok((page, None));
                }
                found.extend(page.iter().map(|record| record.serial));
                if !keys.is_empty() {
                    return Ok((Vec::new(), Some(Pass::LookUp { keys, found })));
                }
                found.sort_unstable_by(|one, other| other.cmp(one));
                (Vec::new(), Some(Pass::Found(found)))
            }
            Pass::Found(mut found) => {
                let page = read_by_serial(cx, std::iter::from_fn(|| found.pop()))?;
                (page, (!found.is_empty()).then_some(Pass::Found(found)))
            }
            Pass::All { after, check } => {
                let limit = cx.page_limit();
                let versions = cx.source.records(topic, after, as_of, limit)?;
                let after = versions.last().map_or(as_of, |last| last.record.serial);
                let page = versions.into_iter().filter_map(|it| it.as_of(as_of));
                (page.collect(), Some(Pass::All { after, check }))
            }
        })
    }
}

/// A page of the records at these positions.
pub(super) fn read_by_serial(
    cx: &mut Context,
    serials: impl Iterator<Item = Serial>,
) -> Result<Vec<Entry>> {
    read_each(cx, serials, |cx, serial| cx.source.record_by_serial(serial))
}

/// Takes no more of `wanted` than a page has room for.
fn read_each<T>(
    cx: &mut Context,
    wanted: impl Iterator<Item = T>,
    read: impl Fn(&mut Context, T) -> Result<Option<Entry>>,
) -> Result<Vec<Entry>> {
    let (limit, mut page, mut bytes) = (cx.page_limit(), Vec::new(), 0);
    for one in wanted.take(limit.rows) {
        let record = read(cx, one)?;
        bytes += record.as_ref().map_or(0, Entry::size);
        page.extend(record);
        if bytes >= limit.bytes {
            break;
        }
    }
    Ok(page)
}

/// The end of a scan that can wait no longer.
pub(crate) fn unreleased(interest: &Interest) -> Error {
    ErrorKind::Busy.because(format!(
        "topic {} has publishes that wait for their transaction's database; see `atmiq tx list`, \
         and try again",
        interest.describe()
    ))
}

pub(super) fn check_keyed(core: &Core, topic: &Name) -> Result<()> {
    let key = core.config.topic(topic).key.as_ref();
    key.map(drop).ok_or_else(|| not_keyed(topic))
}
