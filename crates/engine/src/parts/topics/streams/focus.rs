//! What a subscription is told of an entry: the message, a delta, that a record has left its
//! focus, or nothing.

use std::collections::BTreeSet;

use atmiq_proto::{
    format::record::{self, Difference, Document},
    model::{Cause, ErrorKind, Name, Result, Start, Subscription, invalid},
};

use crate::{
    core::{Core, Share},
    parts::topics::{Entry, EntryKind, Interest, TopicId},
};

/// For the keys that one subscription asks for, and for those that it remembers having sent.
const MAX_KEY_BYTES: usize = 16 << 20;
const BYTES_PER_KEY: usize = 64;

#[derive(Default)]
struct GivenKeys {
    keys: BTreeSet<(TopicId, String)>,
    bytes: usize,
    memory: Share,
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

pub(super) struct Focus {
    deltas: bool,
    no_empties: bool,
    out_of_focus: bool,
    keys: BTreeSet<String>,
    /// After a query with `top_n`, the records that the client has. Otherwise it has all that pass.
    given: Option<GivenKeys>,
    /// For `keys`, and the query's copy of them.
    _memory: Share,
}

impl Focus {
    pub fn new(core: &mut Core, wanted: &Subscription) -> Result<Self> {
        let query = wanted.query.as_ref();
        if wanted.out_of_focus && query.is_none() {
            return Err(invalid("out-of-focus notices need a query"));
        }
        let keys = query.iter().flat_map(|query| &query.keys);
        let key_bytes: usize = keys.clone().map(|key| weight(key)).sum();
        if key_bytes > MAX_KEY_BYTES {
            return Err(invalid(format!(
                "a query's keys have at most {MAX_KEY_BYTES} bytes"
            )));
        }
        let is_limited = query.is_some_and(|query| query.top_n.is_some());
        let keeps_keys = is_limited
            && wanted.start == Some(Start::Now)
            && (wanted.deltas || wanted.out_of_focus);
        Ok(Self {
            // After a reconnection, nobody knows which records the client was given.
            deltas: wanted.deltas && !(is_limited && matches!(wanted.start, Some(Start::After(_)))),
            no_empties: wanted.no_empties,
            out_of_focus: wanted.out_of_focus,
            keys: keys.cloned().collect(),
            given: keeps_keys.then(GivenKeys::default),
            _memory: Share::take(core, 2 * key_bytes)?,
        })
    }

    pub fn check_size(&mut self, core: &mut Core) -> Result<()> {
        match &mut self.given {
            Some(given) if given.bytes > MAX_KEY_BYTES => Err(ErrorKind::Full.because(format!(
                "with top_n the daemon remembers the keys that it has sent, and they are over \
                 {MAX_KEY_BYTES} bytes; narrow the filter or leave out top_n"
            ))),
            Some(given) => given.memory.resize(core, given.bytes),
            None => Ok(()),
        }
    }

    pub fn note_queried(&mut self, record: &Entry) {
        if let (Some(given), Some(key)) = (&mut self.given, &record.key) {
            given.insert(record.topic, key);
        }
    }

    /// Says why the entry is sent, if it is, and makes it a delta if it is sent as one.
    pub fn judge(
        &mut self,
        core: &Core,
        interest: &Interest,
        topic: &Name,
        entry: &mut Entry,
    ) -> Option<Cause> {
        let has_key =
            self.keys.is_empty() || (entry.key.as_ref()).is_some_and(|key| self.keys.contains(key));
        let if_it_left = match entry.kind {
            _ if !(has_key && interest.covers(topic)) => return None,
            EntryKind::Published => Cause::Unmatched,
            EntryKind::Deleted if self.out_of_focus => Cause::Deleted,
            EntryKind::Expired if self.out_of_focus => Cause::Expired,
            EntryKind::Deleted | EntryKind::Expired | EntryKind::Delta => return None,
        };
        let is_published = entry.kind == EntryKind::Published;
        let passes = interest.passes(&entry.document(), &core.budget);
        let belongs = is_published && passes;
        let belonged = match (&mut self.given, &entry.key, &entry.previous) {
            _ if !(self.deltas || self.out_of_focus) => false,
            (Some(given), Some(key), _) if belongs => given.insert(entry.topic, key),
            (Some(given), Some(key), _) => given.remove(entry.topic, key),
            (.., Some((buffer_type, data, headers))) => {
                let before = Document::new(*buffer_type, data).with_headers(headers);
                interest.passes(&before, &core.budget)
            }
            // A full disk leaves no body to judge by, and a needless notice does less harm.
            _ => !is_published && (passes || entry.data.is_empty()),
        };
        if !belongs {
            return (belonged && self.out_of_focus).then_some(if_it_left);
        }
        if belonged
            && self.deltas
            && let (Some((type_before, before, headers)), Some(keys)) =
                (&entry.previous, &core.config.topic(topic).key)
            && *type_before == entry.buffer_type
        {
            core.budget.scan(3 * (before.len() + entry.data.len()));
            match record::difference(entry.buffer_type, before, &entry.data, keys) {
                Difference::Whole => {}
                Difference::Unchanged(_) if self.no_empties && *headers == entry.headers => {
                    return None;
                }
                Difference::Unchanged(delta) | Difference::Changed(delta) => {
                    entry.data = delta.into();
                    return Some(Cause::Changed);
                }
            }
        }
        Some(Cause::Published)
    }
}
