//! Whether a topic's records can be looked up by a filter on their key fields.
//!
//! They can once every record is known to have the key that the present fields give it, in a known
//! spelling. That holds from a topic's first message. After its `key` has changed, or an upgrade,
//! the next scan that could have been a look-up finds out.

use atmiq_proto::{
    format::record::{Condition, Document, KeyFields, KeySpellings},
    model::Serial,
};

use super::{Context, ORIGIN};
use crate::parts::topics::{Entry, KeyRecord, TopicId};

pub enum KeyPlan {
    LookUp(Vec<String>),
    Scan(Option<KeyCheck>),
}

/// What a scan has learnt of the keys that it read.
pub struct KeyCheck {
    fields: KeyFields,
    spellings: KeySpellings,
}

impl KeyCheck {
    /// Gives `None` for a record that no look-up would find.
    pub fn note(mut self, key: &str, body: &Document) -> Option<Self> {
        let is_its_key = self.fields.key_of(body).is_ok_and(|own| own == key);
        (is_its_key && self.spellings.note(&self.fields, key, body)).then_some(self)
    }
}

impl Context<'_> {
    /// Notes a new record, which follows position `before` in its topic. Unless `is_vetted`, its
    /// key may be from fields that have changed since.
    pub(super) fn note_key(&mut self, record: &Entry, before: Serial, is_vetted: bool) {
        let topic = self.log.topics.change(record.topic);
        let fields = self.core.config.topic(&topic.name).key.as_ref();
        let (Some(key), Some(fields)) = (&record.key, fields.filter(|it| !it.is_empty())) else {
            return topic.keys = None;
        };
        topic.keys.take_if(|keys| !keys.spellings.are_of(fields));
        let keys = topic.keys.get_or_insert_with(|| KeyRecord {
            spellings: KeySpellings::new(fields),
            since: before,
            is_complete: before == ORIGIN,
        });
        let body = record.document();
        let is_its_key = is_vetted || fields.key_of(&body).is_ok_and(|own| own == *key);
        if !(is_its_key && keys.spellings.note(fields, key, &body)) {
            (keys.since, keys.is_complete) = (record.serial, false);
        }
    }

    pub fn plan_keys(&self, topic: TopicId, filter: &Condition, as_of: Serial) -> KeyPlan {
        let topic = self.log.topics.get(topic);
        let fields = self.core.config.topic(&topic.name).key.as_ref();
        let Some(fields) = fields.filter(|fields| !fields.is_empty()) else {
            return KeyPlan::Scan(None);
        };
        let is_usable =
            |it: &&KeyRecord| it.spellings.are_of(fields) && it.is_complete && it.since <= as_of;
        if let Some(known) = topic.keys.as_ref().filter(is_usable) {
            let keys = known.spellings.keys_for(fields, filter);
            self.core.budget.step(keys.as_ref().map_or(0, Vec::len));
            return keys.map_or(KeyPlan::Scan(None), KeyPlan::LookUp);
        }
        let (fields, spellings) = (fields.clone(), KeySpellings::new(fields));
        let would_gain = spellings.keys_for(&fields, filter).is_some();
        KeyPlan::Scan(would_gain.then_some(KeyCheck { fields, spellings }))
    }

    /// Takes in a check of all the topic's records as of that position.
    pub fn end_key_check(&mut self, id: TopicId, check: KeyCheck, as_of: Serial) {
        let (topic, mut spellings) = (self.log.topics.get(id), check.spellings);
        match topic.keys.as_ref() {
            // Later records have been noted as they came.
            Some(keys) if keys.spellings.are_of(&check.fields) && keys.since <= as_of => {
                spellings.absorb(keys.spellings.clone())
            }
            _ if topic.head <= as_of => {}
            _ => return,
        }
        self.log.topics.change(id).keys = Some(KeyRecord {
            spellings,
            since: as_of,
            is_complete: true,
        });
    }
}
