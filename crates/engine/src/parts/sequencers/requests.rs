//! Requests: messages handed over, listings, and an operator's orders.

use std::{collections::BTreeMap, ops::Bound, sync::Arc};

use atmiq_proto::{
    model::{
        Content, Disposition, ErrorKind, FirstNumber, MessageId, Name, Result, Sequenced,
        SequencerStatus, invalid,
    },
    wire::{Reply, SequencerRequest},
};

use super::{
    Sequencers,
    delivery::{Parcel, configured_queue, load_parcel},
    notice,
    record::Passage,
    sequencer::Sequencer,
    stream::THREADS,
};
use crate::{
    config::{Cycle, LARGEST_NUMBER, Permission},
    core::{Caller, Core},
    record::{Body, BodySource},
};

const PAGE_LEN: usize = 250;

fn following<K: Ord, V>(all: &BTreeMap<K, V>, after: Option<K>) -> impl Iterator<Item = &V> {
    let start = after.map_or(Bound::Unbounded, Bound::Excluded);
    all.range((start, Bound::Unbounded)).map(|(_, value)| value)
}

impl Sequencers {
    pub fn handle(
        &mut self,
        core: &mut Core,
        caller: &Caller,
        request: SequencerRequest,
        bodies: &mut dyn BodySource,
    ) -> Result<Reply> {
        use SequencerRequest::*;
        let by = &*caller.label;
        match request {
            ListSequencers(r) => Ok(Reply::Sequencers(self.list(core, caller, r.after))),
            Sequence(r) => self.with(core, &r.sequencer, |core, sequencer| {
                let parcel = parcel_from(core, caller, r.content)?;
                sequencer.accept(core, &parcel).map(Reply::Accepted)
            }),
            CheckFields(r) => self.with(core, &r.sequencer, |_, sequencer| {
                super::reading::check(&sequencer.shared.config, &r.content)?;
                Ok(Reply::Done)
            }),
            ListStreams(r) => self.with(core, &r.sequencer, |_, sequencer| {
                let threads = following(&sequencer.streams, r.after).take(PAGE_LEN)
                    .flat_map(|stream| THREADS.map(|thread| stream.status(thread, &sequencer.shared)));
                Ok(Reply::Streams(threads.flatten().collect()))
            }),
            ListIncidents(r) => self.with(core, &r.sequencer, |_, sequencer| {
                let recent: BTreeMap<_, _> = sequencer.shared.incidents.values().flatten().collect();
                Ok(Reply::Recent(recent.into_values().cloned().collect()))
            }),
            SkipGap(r) => self.with(core, &r.sequencer, |core, sequencer| {
                let (stream, thread) = (r.stream, r.thread);
                sequencer.check_known(&stream)?;
                sequencer.check_room_to_let_go(core, &stream)?;
                let count = sequencer.change(&stream, |s, shared| s.skip_first_gap(thread, shared));
                let count = count.ok_or_else(|| {
                    let problem = format!("the {thread} thread of {stream} waits on no gap");
                    ErrorKind::WrongState.because(problem)
                })?;
                tracing::info!(sequencer = %sequencer.shared.name(), stream, by, "a gap was skipped");
                Ok(Reply::Released(count))
            }),
            ResetStream(r) => self.with(core, &r.sequencer, |core, sequencer| {
                let stream = r.stream;
                sequencer.check_known(&stream)?;
                sequencer.check_room_to_let_go(core, &stream)?;
                sequencer.check_start(r.next)?;
                tracing::info!(sequencer = %sequencer.shared.name(), stream, by, "a stream was reset");
                Ok(Reply::Released(sequencer.reset(&stream, r.next)))
            }),
            Resend(r) => self.with(core, &r.sequencer, |core, sequencer| {
                (sequencer.resend_set_aside(core, r.message, by, bodies)).map(Reply::Accepted)
            }),
            ResendCopy(r) => self.with(core, &r.sequencer, |core, sequencer| {
                let parcel = parcel_from(core, caller, r.content)?;
                sequencer.resend_parcel(core, &parcel, by)
                    .map(Reply::Accepted)
            }),
        }
    }

    /// Those that the caller may use.
    fn list(&self, core: &Core, caller: &Caller, after: Option<Name>) -> Vec<SequencerStatus> {
        let usable = following(&self.running, after).filter(|sequencer| {
            let intake = &sequencer.shared.config.intake;
            let may = |right| {
                core.catalog
                    .check_right(&caller.rights, right, intake)
                    .is_ok()
            };
            may(Permission::Enqueue) || may(Permission::Administer)
        });
        usable.take(PAGE_LEN).map(|one| one.status(core)).collect()
    }

    fn with(
        &mut self,
        core: &mut Core,
        name: &Name,
        work: impl FnOnce(&mut Core, &mut Sequencer) -> Result<Reply>,
    ) -> Result<Reply> {
        let Some(sequencer) = self.running.get_mut(name) else {
            let names: Vec<_> = self.running.keys().map(Name::as_str).collect();
            let known = match names.is_empty() {
                true => "none".to_owned(),
                false => names.join(", "),
            };
            let problem = format!("no sequencer {name}; this daemon has {known}");
            return Err(ErrorKind::UnknownQueue.because(problem));
        };
        sequencer.shared.now = core.now;
        let reply = work(core, sequencer);
        sequencer.store(core);
        // The step that follows delivers what was let go, in the same batch.
        self.has_work = true;
        reply
    }
}
fn parcel_from(core: &Core, caller: &Caller, content: Content) -> Result<Parcel> {
    core.check_content(&content)?;
    let sender = Arc::clone(&caller.label);
    Ok(Parcel::new(Body { content, sender }))
}

impl Sequencer {
    fn check_known(&self, stream: &str) -> Result<()> {
        match self.streams.contains_key(stream) {
            true => Ok(()),
            false => Err(invalid(format!(
                "sequencer {0} has no stream {stream:?}; `atmiq sequencer streams {0}` lists them",
                self.shared.name()
            ))),
        }
    }

    fn check_start(&self, next: Option<FirstNumber>) -> Result<()> {
        let Cycle { first, last } = self.shared.config.cycle.unwrap_or(Cycle {
            first: 0,
            last: LARGEST_NUMBER,
        });
        match next {
            Some(FirstNumber::Exactly(number)) if !(first..=last).contains(&number) => {
                Err(invalid(format!("{number} is outside {first} to {last}")))
            }
            _ => Ok(()),
        }
    }

    fn resend_set_aside(
        &mut self,
        core: &mut Core,
        id: MessageId,
        by: &str,
        bodies: &mut dyn BodySource,
    ) -> Result<Sequenced> {
        let config = Arc::clone(&self.shared.config);
        let paths = [
            &config.duplicates.queue,
            &config.out_of_sequence.queue,
            &config.errors,
        ];
        let message = (paths.iter())
            .find_map(|path| core.find_by_id(configured_queue(core, path), id))
            .filter(|message| core.messages[message].state.is_available())
            .ok_or_else(|| {
                let [first, second, third] = paths;
                ErrorKind::NoMessage.because(format!(
                    "message {id} is not available in {first}, {second} or {third}"
                ))
            })?;
        let mut parcel = load_parcel(core, message, bodies)?;
        if notice::is_notice(self.shared.name(), &parcel.body) {
            let content = notice::enclosed(&parcel.body);
            let content = content.ok_or_else(|| invalid("that notice holds no message"))?;
            let sender = by.into();
            parcel = parcel.with_body(Body { content, sender });
        }
        let sequenced = self.resend_parcel(core, &parcel, by)?;
        core.remove(message);
        Ok(sequenced)
    }

    fn resend_parcel(&mut self, core: &mut Core, parcel: &Parcel, by: &str) -> Result<Sequenced> {
        if !self.shared.config.resend_skips_checks {
            let sequenced = self.accept(core, parcel)?;
            tracing::info!(sequencer = %self.shared.name(), by, "a message was resent");
            return Ok(sequenced);
        }
        let reading = super::reading::read(&self.shared.config, &parcel.body.content);
        let passage = match reading.is_ok_and(|reading| reading.is_passed_through) {
            true => Passage::PassedThrough,
            false => Passage::Ordinary,
        };
        self.send_on(core, parcel, passage)?;
        tracing::info!(sequencer = %self.shared.name(), by, "a message was resent past the checks");
        Ok(Sequenced {
            disposition: Disposition::Released,
            ack_number: None,
            reused: false,
        })
    }

    fn status(&self, core: &Core) -> SequencerStatus {
        SequencerStatus {
            name: self.shared.name().clone(),
            counters: self.shared.counters,
            streams: self.streams.len() as u64,
            held: self.held_count(core),
            remembered: self.shared.memory.len() as u64,
            obstacle: self.obstacle().map(ToString::to_string),
        }
    }
}
