//! Requests: messages handed over, listings, and an operator's orders.

use std::{collections::BTreeMap, ops::Bound, sync::Arc};

use atmiq_proto::{
    model::{
        Content, Disposition, ErrorKind, FirstNumber, MessageId, Name, Result, Sequenced,
        SequencerStatus, invalid,
    },
    wire::{Reply, SequencerRequest},
};

use super::{delivery::Parcel, notice, record::Passage, stage::Stage, stream::THREADS};
use crate::{
    access::first_visible_page,
    config::{Cycle, LARGEST_NUMBER, Permission},
    core::{Caller, Core},
    record::{Body, BodySource},
};

const PAGE_LEN: usize = 250;

fn page<K: Ord, V>(all: &BTreeMap<K, V>, after: Option<K>) -> impl Iterator<Item = &V> {
    let start = after.map_or(Bound::Unbounded, Bound::Excluded);
    let rest = all.range((start, Bound::Unbounded));
    rest.take(PAGE_LEN).map(|(_, value)| value)
}

fn check_known(stage: &Stage, stream: &str) -> Result<()> {
    match stage.streams.contains_key(stream) {
        true => Ok(()),
        false => Err(invalid(format!(
            "sequencer {0} has no stream {stream:?}; `atmiq sequencer streams {0}` lists them",
            stage.ledger.name()
        ))),
    }
}

fn check_start(stage: &Stage, next: Option<FirstNumber>) -> Result<()> {
    let Cycle { first, last } = stage.ledger.config.cycle.unwrap_or(Cycle {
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

impl Core {
    pub(crate) fn sequencer_request(
        &mut self,
        caller: &Caller,
        request: SequencerRequest,
        bodies: &mut dyn BodySource,
    ) -> Result<Reply> {
        use SequencerRequest::*;
        let by = &*caller.label;
        match request {
            ListSequencers(r) => Ok(Reply::Sequencers(self.visible_sequencers(caller, r.after))),
            Sequence(r) => self.with_stage(r.sequencer, |engine, stage| {
                let parcel = engine.parcel_from(caller, r.content)?;
                engine.accept(stage, &parcel).map(Reply::Accepted)
            }),
            CheckFields(r) => self.with_stage(r.sequencer, |_, stage| {
                super::reading::check(&stage.ledger.config, &r.content)?;
                Ok(Reply::Done)
            }),
            ListStreams(r) => self.with_stage(r.sequencer, |_, stage| {
                let threads = page(&stage.streams, r.after)
                    .flat_map(|stream| THREADS.map(|thread| stream.status(thread, &stage.ledger)));
                Ok(Reply::Streams(threads.flatten().collect()))
            }),
            ListIncidents(r) => self.with_stage(r.sequencer, |_, stage| {
                let recent: BTreeMap<_, _> = stage.ledger.incidents.values().flatten().collect();
                Ok(Reply::Recent(recent.into_values().cloned().collect()))
            }),
            SkipGap(r) => self.with_stage(r.sequencer, |engine, stage| {
                let (stream, thread) = (r.stream, r.thread);
                check_known(stage, &stream)?;
                engine.check_room_to_let_go(stage, &stream)?;
                let count = stage.change(&stream, |s, ledger| s.skip_first_gap(thread, ledger));
                let count = count.ok_or_else(|| {
                    let problem = format!("the {thread} thread of {stream} waits on no gap");
                    ErrorKind::WrongState.because(problem)
                })?;
                tracing::info!(sequencer = %stage.ledger.name(), stream, by, "a gap was skipped");
                Ok(Reply::Released(count))
            }),
            ResetStream(r) => self.with_stage(r.sequencer, |engine, stage| {
                let stream = r.stream;
                check_known(stage, &stream)?;
                engine.check_room_to_let_go(stage, &stream)?;
                check_start(stage, r.next)?;
                tracing::info!(sequencer = %stage.ledger.name(), stream, by, "a stream was reset");
                Ok(Reply::Released(stage.reset(&stream, r.next)))
            }),
            Resend(r) => self.with_stage(r.sequencer, |engine, stage| {
                (engine.resend_set_aside(stage, r.message, by, bodies)).map(Reply::Accepted)
            }),
            ResendCopy(r) => self.with_stage(r.sequencer, |engine, stage| {
                let parcel = engine.parcel_from(caller, r.content)?;
                engine
                    .resend_parcel(stage, &parcel, by)
                    .map(Reply::Accepted)
            }),
        }
    }

    fn visible_sequencers(&self, caller: &Caller, after: Option<Name>) -> Vec<SequencerStatus> {
        let page_after = |after| {
            page(&self.sequencers.running, after)
                .map(|stage| self.sequencer_status(stage))
                .collect()
        };
        let is_usable = |status: &SequencerStatus| {
            let intake = &self.sequencers.running[&status.name].ledger.config.intake;
            let may = |permission| {
                self.catalog
                    .check_right(&caller.rights, permission, intake)
                    .is_ok()
            };
            may(Permission::Enqueue) || may(Permission::Administer)
        };
        first_visible_page(after, page_after, |status| status.name.clone(), is_usable)
    }

    fn with_stage(
        &mut self,
        name: Name,
        work: impl FnOnce(&mut Self, &mut Stage) -> Result<Reply>,
    ) -> Result<Reply> {
        let mut stage = self.take_stage(&name)?;
        let reply = work(self, &mut stage);
        self.store_stage(&mut stage);
        self.sequencers.running.insert(name, stage);
        // The step that follows delivers what was let go, in the same batch.
        self.sequencers.stir();
        reply
    }

    fn take_stage(&mut self, name: &Name) -> Result<Box<Stage>> {
        let running = &mut self.sequencers.running;
        let Some(mut stage) = running.remove(name) else {
            let names: Vec<_> = running.keys().map(Name::as_str).collect();
            let known = if names.is_empty() {
                &["none"][..]
            } else {
                &names
            };
            return Err(ErrorKind::UnknownQueue.because(format!(
                "no sequencer {name}; this daemon has {}",
                known.join(", ")
            )));
        };
        stage.ledger.now = self.now;
        Ok(stage)
    }

    fn parcel_from(&self, caller: &Caller, content: Content) -> Result<Parcel> {
        self.check_content(&content)?;
        let sender = Arc::clone(&caller.label);
        Ok(Parcel::new(Body { content, sender }))
    }

    fn resend_set_aside(
        &mut self,
        stage: &mut Stage,
        id: MessageId,
        by: &str,
        bodies: &mut dyn BodySource,
    ) -> Result<Sequenced> {
        let config = Arc::clone(&stage.ledger.config);
        let paths = [
            &config.duplicates.queue,
            &config.out_of_sequence.queue,
            &config.errors,
        ];
        let message = (paths.iter())
            .find_map(|path| self.find_by_id(self.configured_queue(path), id))
            .filter(|message| self.messages[message].state.is_available())
            .ok_or_else(|| {
                let [first, second, third] = paths;
                ErrorKind::NoMessage.because(format!(
                    "message {id} is not available in {first}, {second} or {third}"
                ))
            })?;
        let mut parcel = self.load_parcel(message, bodies)?;
        if notice::is_notice(stage.ledger.name(), &parcel.body) {
            let content = notice::enclosed(&parcel.body);
            let content = content.ok_or_else(|| invalid("that notice holds no message"))?;
            let sender = by.into();
            parcel = parcel.with_body(Body { content, sender });
        }
        let sequenced = self.resend_parcel(stage, &parcel, by)?;
        self.remove(message);
        Ok(sequenced)
    }

    fn resend_parcel(&mut self, stage: &mut Stage, parcel: &Parcel, by: &str) -> Result<Sequenced> {
        if !stage.ledger.config.resend_skips_checks {
            let sequenced = self.accept(stage, parcel)?;
            tracing::info!(sequencer = %stage.ledger.name(), by, "a message was resent");
            return Ok(sequenced);
        }
        let reading = super::reading::read(&stage.ledger.config, &parcel.body.content);
        let passage = match reading.is_ok_and(|reading| reading.is_passed_through) {
            true => Passage::PassedThrough,
            false => Passage::Ordinary,
        };
        self.send_on(stage, parcel, passage)?;
        tracing::info!(sequencer = %stage.ledger.name(), by, "a message was resent past the checks");
        Ok(Sequenced {
            disposition: Disposition::Released,
            ack_number: None,
            reused: false,
        })
    }

    fn sequencer_status(&self, stage: &Stage) -> SequencerStatus {
        SequencerStatus {
            name: stage.ledger.name().clone(),
            counters: stage.ledger.counters,
            streams: stage.streams.len() as u64,
            held: self.held_count(stage),
            remembered: stage.ledger.memory.len() as u64,
            obstacle: stage.obstacle().map(ToString::to_string),
        }
    }
}
