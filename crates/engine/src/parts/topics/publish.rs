//! Accepting a publish, and posting one without a stream.
//!
//! An event of a topic that nobody configured is kept only while a subscription needs it. Such
//! events have an id apart from the log of the same name, so that trimming them touches nothing
//! that was published to be kept.

use atmiq_proto::{
    format::record::{Document, MAX_KEY_LEN},
    model::{BufferType, Error, Name, Publication, Result, Serial, invalid},
};
use serde::de::IgnoredAny;

use super::{Context, Entry, Log, Role, Staged, Subscribers, Topics, log::Claims};
use crate::{core::Core, record::BodySource};

const BYTES_CHECKED_PER_STEP: usize = 1024;

impl Topics {
    /// Publishes outside any transaction.
    pub(crate) fn post(
        &mut self,
        core: &mut Core,
        publication: Publication,
        source: &mut dyn BodySource,
    ) -> Result<()> {
        (self.accept(core, None, publication, false, source)).map(drop)
    }

    /// Whether the topic is configured, or a durable subscription covers it.
    pub(crate) fn is_wanted(&self, core: &Core, topic: &Name) -> bool {
        core.config.topics.contains_key(topic)
            || self
                .subscribers
                .feeds
                .covering(core, topic)
                .next()
                .is_some()
    }

    /// Posts an event, which is no delta, when `transaction` commits.
    pub(crate) fn stage_event(
        &mut self,
        core: &mut Core,
        transaction: Serial,
        event: Publication,
    ) -> Result<()> {
        let (publication, is_event) = (vet(core, &self.log, event)?, true);
        self.make_room(core, transaction, &publication)?;
        (self.log.claims).claim(core, transaction, &publication, None)?;
        self.add_work(
            core,
            transaction,
            Staged {
                publication,
                is_event,
            },
        );
        Ok(())
    }

    /// Gives the number of feeds that the message may be for.
    pub(super) fn accept(
        &mut self,
        core: &mut Core,
        transaction: Option<Serial>,
        publication: Publication,
        is_event: bool,
        source: &mut dyn BodySource,
    ) -> Result<usize> {
        let publication = vet(core, &self.log, publication)?;
        let count = self.subscribers.feeds.wanting(core, &publication).count();
        if let Some(serial) = transaction {
            self.store_full_part(core, serial)?;
            self.make_room(core, serial, &publication)?;
            (self.log.context(core, source)).reserve(serial, &publication)?;
            self.add_work(
                core,
                serial,
                Staged {
                    publication,
                    is_event,
                },
            );
        } else if is_event && is_passing(core, &publication) {
            let for_topic = self.log.topics.cost_to_open(&publication.topic);
            core.check_disk_room(for_topic + Claims::room_for(core, &publication))?;
            let cx = &mut self.log.context(core, source);
            self.subscribers.append_event(cx, publication, count > 0);
        } else {
            self.log.context(core, source).publish(publication)?;
        }
        Ok(count)
    }
}

impl Subscribers {
    /// Keeps it if `is_needed`, or if a subscription may want it.
    pub(super) fn append_event(&self, cx: &mut Context, event: Publication, is_needed: bool) {
        let is_followed = self.streams.followers(cx, &event.topic).next().is_some();
        let is_needed = is_needed || self.feeds.wanting(cx.core, &event).next().is_some();
        let mut entry = Entry::of(0, &event, cx.core.now.wall);
        let id = cx.open(event.topic, Role::Events);
        let is_awaited = cx.log.topics.awaits_followers(id, cx.core.now.tick);
        let topic = cx.log.topics.change(id);
        topic.is_followed |= is_followed;
        // Trimming goes in order, so none is dropped ahead of one that is kept.
        if is_needed || is_followed || is_awaited || topic.bytes > 0 {
            entry.topic = id;
            cx.append(entry.into(), None);
        } else {
            cx.skip(id);
        }
    }
}

pub(super) fn is_passing(core: &Core, event: &Publication) -> bool {
    event.key.is_none() && !core.config.topic(&event.topic).is_configured
}

/// Refuses what could not be appended, and works out the key.
pub(super) fn vet(core: &mut Core, log: &Log, mut publication: Publication) -> Result<Publication> {
    let given = publication.key.take();
    let (topic, data) = (&publication.topic, &publication.data);
    core.check_content(&publication.content())?;
    log.topics.check_room_for(topic)?;
    core.budget.step(data.len() / BYTES_CHECKED_PER_STEP);
    let fields = core.config.topic(topic).key.as_ref();
    // A body that gives a key has been parsed for it.
    if publication.buffer_type == BufferType::Json && fields.is_none_or(|fields| fields.is_empty())
    {
        check_json(data)?;
    }
    let refuse = |problem| Err(invalid(format!("topic {topic} {problem}")));
    let key = match (fields.map(|fields| (fields, fields.is_empty())), given) {
        (None, None) if publication.lifetime.is_none() => None,
        (None, _) => return Err(not_keyed(topic)),
        (Some((_, true)), None) => return refuse("needs a key with each message"),
        (Some((_, true)), given) => given,
        (Some(_), Some(_)) => return refuse("takes its keys from the body"),
        (Some((fields, _)), None) => {
            Some(fields.key_of(&Document::new(publication.buffer_type, data))?)
        }
    };
    if key.as_ref().is_some_and(|key| key.len() > MAX_KEY_LEN) {
        return Err(invalid(format!(
            "the key is longer than {MAX_KEY_LEN} bytes"
        )));
    }
    publication.key = key;
    Ok(publication)
}

fn check_json(data: &[u8]) -> Result<()> {
    let text = str::from_utf8(data).map_err(|cause| {
        let place = cause.valid_up_to() + 1;
        invalid(format!("the body is not JSON: byte {place} is not UTF-8"))
    })?;
    serde_json::from_str::<IgnoredAny>(text).map_err(|cause| {
        let cause = cause.to_string().replace(" at line 1 column", " at column");
        invalid(format!(
            "the body is not JSON: {cause}; other text has the type STRING"
        ))
    })?;
    Ok(())
}

pub(super) fn not_keyed(topic: &Name) -> Error {
    invalid(format!(
        "topic {topic} is not keyed; give it a `key` in the configuration"
    ))
}
