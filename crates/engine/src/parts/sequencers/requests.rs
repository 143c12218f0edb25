//! Requests: which sequencer each is for, and the listings.

use std::{collections::BTreeMap, ops::Bound, sync::Arc};

use atmiq_proto::{
    model::{Content, ErrorKind, Name, Result, SequencerStatus},
    wire::{Reply, SequencerRequest},
};

use super::{Sequencer, Sequencers, delivery::Parcel, reading, stream::THREADS};
use crate::{
    config::Permission,
    core::{Caller, Core},
    record::{Body, BodySource},
};

const PAGE_LEN: usize = 250;

fn following<K: Ord, V>(all: &BTreeMap<K, V>, after: Option<K>) -> impl Iterator<Item = &V> {
    let start = after.map_or(Bound::Unbounded, Bound::Excluded);
    all.range((start, Bound::Unbounded)).map(|(_, value)| value)
}

fn parcel_from(core: &Core, caller: &Caller, content: Content) -> Result<Parcel> {
    core.check_content(&content)?;
    let sender = Arc::clone(&caller.label);
    Ok(Parcel::new(Body { content, sender }))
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
            Sequence(r) => self.with(core, &r.sequencer, |core, one| {
                let parcel = parcel_from(core, caller, r.content)?;
                one.accept(core, &parcel).map(Reply::Accepted)
            }),
            CheckFields(r) => self.with(core, &r.sequencer, |_, one| {
                reading::check(&one.shared.config, &r.content)?;
                Ok(Reply::Done)
            }),
            ListStreams(r) => self.with(core, &r.sequencer, |_, one| {
                let threads = following(&one.streams, r.after)
                    .take(PAGE_LEN)
                    .flat_map(|stream| THREADS.map(|thread| stream.status(thread, &one.shared)));
                Ok(Reply::Streams(threads.flatten().collect()))
            }),
            ListIncidents(r) => self.with(core, &r.sequencer, |_, one| {
                let recent: BTreeMap<_, _> = one.shared.incidents.values().flatten().collect();
                Ok(Reply::Recent(recent.into_values().cloned().collect()))
            }),
            SkipGap(r) => self.with(core, &r.sequencer, |core, one| {
                one.skip_gap(core, &r.stream, r.thread, by)
                    .map(Reply::Released)
            }),
            ResetStream(r) => self.with(core, &r.sequencer, |core, one| {
                (one.reset_stream(core, &r.stream, r.next, by)).map(Reply::Released)
            }),
            Resend(r) => self.with(core, &r.sequencer, |core, one| {
                (one.resend_set_aside(core, r.message, by, bodies)).map(Reply::Accepted)
            }),
            ResendCopy(r) => self.with(core, &r.sequencer, |core, one| {
                let parcel = parcel_from(core, caller, r.content)?;
                one.resend_parcel(core, &parcel, by).map(Reply::Accepted)
            }),
        }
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

impl Sequencer {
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
