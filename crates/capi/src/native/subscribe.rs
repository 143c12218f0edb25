//! Subscriptions and queries.

use std::ffi::{c_char, c_int};

use atmiq_proto::model::{Command, Name, Query, Result, Start, Subscription, Timestamp, Topics};

use super::{
    arguments,
    bookmark::atmiq_bookmark,
    bookmark_store::atmiq_bookmarks,
    publish::ATMIQ_DELTA,
    stream::{atmiq_stream, execute},
};
use crate::pointer::{self, invalid};

/// Bits of atmiq_subscription.options, with ATMIQ_DELTA. This one: `topic` is a regular expression.
pub const ATMIQ_TOPIC_REGEX: u32 = 0x40;
/// With ATMIQ_DELTA, leaves out updates that change nothing.
pub const ATMIQ_NO_EMPTIES: u32 = 0x80;
/// After a query, tells when a record that was sent no longer belongs.
pub const ATMIQ_OUT_OF_FOCUS: u32 = 0x100;
/// Makes a `top_n` of 0 send no records, so that a query only counts.
pub const ATMIQ_HAS_TOP_N: u32 = 0x200;

/// Values of atmiq_subscription.start. This one is the next message.
pub const ATMIQ_FROM_NOW: i32 = 0;
/// The oldest message that is retained.
pub const ATMIQ_FROM_EPOCH: i32 = 1;
/// Just after `bookmark`.
pub const ATMIQ_FROM_BOOKMARK: i32 = 2;
/// The first message published at or after `time`.
pub const ATMIQ_FROM_TIME: i32 = 3;
/// Just after the most recent point of `id` in `store`; the epoch if it has none.
pub const ATMIQ_FROM_MOST_RECENT: i32 = 4;

/// A subscription, a query or both. Start from all zeroes; `id` and `topic` are needed.
#[repr(C)]
pub struct atmiq_subscription {
    /// What its events and bookmarks go by. It is unique on its stream.
    pub id: *const c_char,
    pub topic: *const c_char,
    /// Such as "/price > 10 AND /symbol = 'X'".
    pub filter: *const c_char,
    pub options: u32,
    /// Only for atmiq_stream_subscribe. Of the next three fields, set the one that it names.
    pub start: i32,
    pub bookmark: atmiq_bookmark,
    /// Unix time in milliseconds.
    pub time: i64,
    pub store: *mut atmiq_bookmarks,
    /// From here, only for a query: just these keys, if there are any.
    pub keys: *const *const c_char,
    pub key_count: usize,
    /// Such as "/price DESC, /id TEXT".
    pub order_by: *const c_char,
    /// The most records to send; 0 means all.
    pub top_n: u64,
    /// How many to pass over first. It needs `top_n`, and a query alone.
    pub skip_n: u64,
    /// For later versions; must be zero.
    pub reserved: [i64; 8],
}

#[derive(Clone, Copy, PartialEq)]
enum Verb {
    Subscribe,
    Query,
    QueryAndSubscribe,
}

impl atmiq_subscription {
    unsafe fn start(&self, id: &Name) -> Result<Start> {
        // Ignoring one of these would skip messages in silence.
        let is_stray = |is_set: bool, start: i32| is_set && self.start != start;
        if is_stray(self.bookmark.text[0] != 0, ATMIQ_FROM_BOOKMARK)
            || is_stray(self.time != 0, ATMIQ_FROM_TIME)
            || is_stray(!self.store.is_null(), ATMIQ_FROM_MOST_RECENT)
        {
            return Err(invalid(
                "bookmark, time and store each need their own value of start",
            ));
        }
        Ok(match self.start {
            ATMIQ_FROM_NOW => Start::Now,
            ATMIQ_FROM_EPOCH => Start::Epoch,
            ATMIQ_FROM_BOOKMARK => Start::After(self.bookmark.parse()?),
            ATMIQ_FROM_TIME => Start::Time(Timestamp::from_unix_micros(
                self.time.saturating_mul(1000).saturating_sub(1),
            )),
            // SAFETY: by the contract in `pointer`.
            ATMIQ_FROM_MOST_RECENT => unsafe { pointer::required(self.store, "store") }?
                .run(|store| store.most_recent(id))?
                .map_or(Start::Epoch, Start::After),
            other => return Err(invalid(format!("{other} is not a start"))),
        })
    }

    unsafe fn query(&self) -> Result<Query> {
        Ok(Query {
            // SAFETY: by the contract in `pointer`.
            keys: unsafe { arguments::keys(self.keys, self.key_count) }?,
            // SAFETY: as above.
            order_by: unsafe { pointer::optional_text(self.order_by, "order_by") }?.map(Into::into),
            top_n: (self.top_n > 0 || self.has(ATMIQ_HAS_TOP_N)).then_some(self.top_n),
            skip_n: self.skip_n,
        })
    }

    fn has(&self, option: u32) -> bool {
        self.options & option != 0
    }
}

unsafe fn parse(subscription: *const atmiq_subscription, verb: Verb) -> Result<Command> {
    let known =
        ATMIQ_DELTA | ATMIQ_TOPIC_REGEX | ATMIQ_NO_EMPTIES | ATMIQ_OUT_OF_FOCUS | ATMIQ_HAS_TOP_N;
    // SAFETY: by the contract in `pointer`, which holds for the struct's pointers too.
    unsafe {
        let given = arguments::given(subscription, "subscription")?;
        arguments::check_options(given.options, known, &given.reserved, "the subscription")?;
        let (id, query) = (arguments::name(given.id, "id")?, given.query()?);
        match verb {
            Verb::Subscribe if query != Query::default() => {
                return Err(invalid("keys, order_by, top_n and skip_n need a query"));
            }
            Verb::Query | Verb::QueryAndSubscribe if given.start != ATMIQ_FROM_NOW => {
                return Err(invalid("a query takes no start"));
            }
            _ => {}
        }
        Ok(Command::Subscribe(Subscription {
            topics: match given.has(ATMIQ_TOPIC_REGEX) {
                true => Topics::Matching(pointer::text(given.topic, "topic")?.to_owned()),
                false => Topics::Named(arguments::name(given.topic, "topic")?),
            },
            filter: pointer::optional_text(given.filter, "filter")?.map(Into::into),
            query: (verb != Verb::Subscribe).then_some(query),
            start: (verb != Verb::Query).then_some(given.start(&id)?),
            deltas: given.has(ATMIQ_DELTA),
            no_empties: given.has(ATMIQ_NO_EMPTIES),
            out_of_focus: given.has(ATMIQ_OUT_OF_FOCUS),
            id,
        }))
    }
}

exports! {
    /// Replays the log from `start`, then follows it with no gap or repeat.
    /// Acks: received, processed, completed where the replay ends, and persisted.
    fn atmiq_stream_subscribe(
        stream: *mut atmiq_stream, subscription: *const atmiq_subscription, acks: u32,
        command: *mut u64,
    ) -> c_int = execute(stream, acks, command, || parse(subscription, Verb::Subscribe));

    /// Sends the records of keyed topics as a group. Acks: received, processed, completed, stats.
    fn atmiq_stream_query(
        stream: *mut atmiq_stream, subscription: *const atmiq_subscription, acks: u32,
        command: *mut u64,
    ) -> c_int = execute(stream, acks, command, || parse(subscription, Verb::Query));

    /// Queries and follows from there, as one atomic step. Acks: a query's, and then persisted.
    fn atmiq_stream_query_and_subscribe(
        stream: *mut atmiq_stream, subscription: *const atmiq_subscription, acks: u32,
        command: *mut u64,
    ) -> c_int = execute(stream, acks, command, || parse(subscription, Verb::QueryAndSubscribe));

    /// Ends a subscription, query or consumer; with a NULL `id`, all. Its messages that have
    /// arrived but not been read are dropped. Acks: received, processed.
    fn atmiq_stream_unsubscribe(
        stream: *mut atmiq_stream, id: *const c_char, acks: u32, command: *mut u64,
    ) -> c_int = execute(stream, acks, command, || {
        arguments::optional_name(id, "id").map(Command::Unsubscribe)
    });
}
