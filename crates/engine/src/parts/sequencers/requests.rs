//! Requests: which sequencer each is for, and the listings.

use std::{collections::BTreeMap, ops::Bound, sync::Arc};

use atmiq_proto::{
    model::{BufferType, Content, Error, ErrorKind, Name, Result, Sequenced, SequencerStatus},
    wire::{Reply, SequencerRequest, request},
};
use bytes::Bytes;

use super::{Sequencer, Sequencers, delivery::Parcel, reading, stream::THREADS};
use crate::{
    config::Permission,
    core::{Caller, Core, ReplyTo},
    record::{Body, BodySource},
};

const PAGE_LEN: usize = 250;

fn following<K: Ord, V>(all: &BTreeMap<K, V>, after: Option<K>) -> impl Iterator<Item = &V> {
    let start = after.map_or(Bound::Unbounded, Bound::Excluded);
    all.range((start, Bound::Unbounded)).map(|(_, value)| value)
}

fn parcel_from(core: &mut Core, caller: &Caller, content: Content) -> Result<Parcel> {
    core.check_content(&content)?;
    core.check_memory(content.data.len() as u64)?;
    let sender = Arc::clone(&caller.label);
    Ok(Parcel::new(Body { content, sender }))
}

impl Sequencers {
    /// Gives `None` if the request waits.
    pub fn handle(
        &mut self,
        core: &mut Core,
        caller: &Caller,
        to: ReplyTo,
        request: SequencerRequest,
        bodies: &mut dyn BodySource,
    ) -> Result<Option<Reply>> {
        use SequencerRequest::*;
        let name = match &request {
            ListSequencers(r) => {
                return Ok(Some(Reply::Sequencers(self.list(
                    core,
                    caller,
                    r.after.clone(),
                ))));
            }
            Sequence(r) => &r.sequencer,
            SequenceSome(r) => &r.sequencer,
            CheckFields(r) => &r.sequencer,
            ListStreams(r) => &r.sequencer,
            ListIncidents(r) => &r.sequencer,
            SkipGap(r) => &r.sequencer,
            ResetStream(r) => &r.sequencer,
            Resend(r) => &r.sequencer,
            ResendCopy(r) => &r.sequencer,
        };
        let Some(sequencer) = self.running.get_mut(name) else {
            return Err(self.unknown(core, name));
        };
        if sequencer.is_releasing() {
            core.parked.add(to)?;
            sequencer.waiters.push(to);
            return Ok(None);
        }
        // The step that follows delivers what was let go, in the same batch.
        self.due.insert(name.clone());
        sequencer.shared.now = core.now;
        let reply = sequencer.answer(core, caller, to, request, bodies);
        sequencer.store(core);
        reply
    }

    /// Those that the caller may use.
    fn list(&self, core: &Core, caller: &Caller, after: Option<Name>) -> Vec<SequencerStatus> {
        let usable = following(&self.running, after).filter(|sequencer| {
            let (catalog, intake) = (&core.catalog, &sequencer.shared.config.intake);
            let may = |right| catalog.check_right(&caller.rights, right, intake).is_ok();
            may(Permission::Enqueue) || may(Permission::Administer)
        });
        usable.take(PAGE_LEN).map(|one| one.status(core)).collect()
    }

    fn unknown(&self, core: &Core, name: &Name) -> Error {
        if core.config.sequencers.contains_key(name) {
            return ErrorKind::Full.because(format!(
                "the daemon's disk is full; sequencer {name} starts once there is room for its queues"
            ));
        }
        let names: Vec<_> = self.running.keys().map(Name::as_str).collect();
        let known = match names.is_empty() {
            true => "none".to_owned(),
            false => names.join(", "),
        };
        ErrorKind::UnknownQueue.because(format!("no sequencer {name}; this daemon has {known}"))
    }
}

impl Sequencer {
    fn answer(
        &mut self,
        core: &mut Core,
        caller: &Caller,
        to: ReplyTo,
        request: SequencerRequest,
        bodies: &mut dyn BodySource,
    ) -> Result<Option<Reply>> {
        use SequencerRequest::*;
        let by = &*caller.label;
        Ok(Some(match request {
            ListSequencers(_) => unreachable!("it names no sequencer"),
            CheckFields(r) => {
                reading::check(&self.shared.config, &r.content).map(|()| Reply::Done)?
            }
            ListStreams(r) => {
                let threads = following(&self.streams, r.after)
                    .take(PAGE_LEN)
                    .flat_map(|stream| THREADS.map(|thread| stream.status(thread, &self.shared)));
                Reply::Streams(threads.flatten().collect())
            }
            ListIncidents(_) => {
                let recent: BTreeMap<_, _> = self.shared.incidents.values().flatten().collect();
                Reply::Recent(recent.into_values().cloned().collect())
            }
            _ if let Some(full) = &self.release_obstacle => return Err(full.clone()),
            Sequence(r) => {
                let parcel = parcel_from(core, caller, r.content)?;
                Reply::Accepted(self.accept(core, &parcel)?)
            }
            SequenceSome(r) => {
                Reply::AcceptedSome(self.accept_some(core, caller, r.messages, bodies)?)
            }
            SkipGap(r) => {
                self.skip_gap(core, &r.stream, r.thread, by)?;
                return self.count_released(core, to);
            }
            ResetStream(r) => {
                self.reset_stream(core, &r.stream, r.next, by)?;
                return self.count_released(core, to);
            }
            Resend(r) => Reply::Accepted(self.resend_set_aside(core, r.message, by, bodies)?),
            ResendCopy(r) => {
                let parcel = parcel_from(core, caller, r.content)?;
                Reply::Accepted(self.resend_parcel(core, &parcel, by)?)
            }
        }))
    }

    /// Takes messages until one is refused, or the turn is over. Only the first one's refusal fails it.
    fn accept_some(
        &mut self,
        core: &mut Core,
        caller: &Caller,
        messages: Vec<Bytes>,
        bodies: &mut dyn BodySource,
    ) -> Result<Vec<Sequenced>> {
        let mut outcomes = Vec::new();
        for data in messages
            .into_iter()
            .take(request::SequenceSome::MAX_MESSAGES)
        {
            let parcel = parcel_from(core, caller, Content::new(BufferType::Carray, data));
            match parcel.and_then(|parcel| self.accept(core, &parcel)) {
                Ok(outcome) => outcomes.push(outcome),
                Err(refusal) if outcomes.is_empty() => return Err(refusal),
                Err(_) => break,
            }
            self.follow_up(core, bodies);
            if self.releasing.is_some() || core.should_yield() {
                break;
            }
        }
        Ok(outcomes)
    }

    /// Answers an order now, or when its release is over.
    fn count_released(&mut self, core: &mut Core, to: ReplyTo) -> Result<Option<Reply>> {
        let Some(releasing) = &mut self.releasing else {
            return Ok(Some(Reply::Released(self.shared.released)));
        };
        core.parked.add(to)?;
        releasing.asker = Some(to);
        Ok(None)
    }

    fn status(&self, core: &Core) -> SequencerStatus {
        SequencerStatus {
            name: self.shared.name.clone(),
            counters: self.shared.counters,
            streams: self.streams.len() as u64,
            held: self.held_count(core),
            remembered: self.shared.memory.len() as u64,
            obstacle: self.obstacle().map(ToString::to_string),
        }
    }
}
