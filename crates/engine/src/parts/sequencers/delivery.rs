//! Putting a sequencer's messages on queues.

use std::sync::Arc;

use atmiq_proto::model::{
    BufferType, CorrelationId, Disposition, Error, ErrorKind, Incident, IncidentKind, Name,
    QueuePath, Result, Serial, Space,
};

use super::{
    notice, reading,
    record::{Key, Label, Passage},
    sequencer::Sequencer,
    step::{LEAST_PER_STEP, must_pause},
};
use crate::{
    config::{Form, SequencerConfig, Siding},
    core::{Core, cost_of_queue, retry},
    record::{Body, BodySource, Change, Header, QueueId},
};

/// What goes with a message through a sequencer. Its priority and times do not, as they
/// would undo the order.
pub(super) struct Parcel {
    pub body: Arc<Body>,
    pub correlation: Option<CorrelationId>,
}

/// Where a message was put: of several queues, the first.
#[derive(Clone, Copy)]
pub(super) struct Placed {
    queue: QueueId,
    pub message: Serial,
}

impl Parcel {
    pub fn new(body: Body) -> Self {
        Self {
            body: Arc::new(body),
            correlation: None,
        }
    }

    pub fn with_body(&self, body: Body) -> Self {
        Self {
            correlation: self.correlation.clone(),
            ..Self::new(body)
        }
    }

    /// HL7 leaves as CARRAY. JSON and UBF keep the type that their readers need.
    fn retyped(&self, config: &SequencerConfig) -> Body {
        let mut body = Body::clone(&self.body);
        if config.fields.is_hl7 {
            body.content.buffer_type = BufferType::Carray;
        }
        body
    }
}

/// Whether the same work may succeed later.
pub(super) fn may_pass(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Full | ErrorKind::Storage)
}

/// The configuration defines every queue that a sequencer names.
pub(super) fn configured_queue(core: &Core, path: &QueuePath) -> QueueId {
    core.catalog.spaces[core.catalog.space_names[space_of(path)]].queues[&path.queue]
}

/// Makes a sequencer's few queues ahead of the rest, and says whether it has them all.
pub(super) fn open_queues(core: &mut Core, config: &SequencerConfig) -> bool {
    let sidings = [&config.duplicates.queue, &config.out_of_sequence.queue];
    let own = [&config.intake, &config.held, &config.errors];
    config.to.iter().chain(sidings).chain(own).all(|path| {
        let Some(&space) = core.catalog.space_names.get(space_of(path)) else {
            return false;
        };
        let is_missing = !core.catalog.spaces[space].queues.contains_key(&path.queue);
        let cost = u64::from(is_missing) * cost_of_queue(space_of(path), &path.queue);
        let opened = (core.check_disk_room(cost)).map(|()| core.open_queue_in(space, &path.queue));
        opened.is_ok()
    })
}

fn space_of(path: &QueuePath) -> &Name {
    let Space::Named(space) = &path.space else {
        unreachable!("the configuration names its spaces");
    };
    space
}

pub(super) fn load_parcel(
    core: &mut Core,
    message: Serial,
    bodies: &mut dyn BodySource,
) -> Result<Parcel> {
    Ok(Parcel {
        correlation: core.messages[&message].correlation().cloned(),
        body: core.load_body(message, bodies)?,
    })
}

fn header_for(core: &mut Core, queue: QueueId, parcel: &Parcel) -> Header {
    core.new_header(queue, &parcel.body.content, parcel.correlation.clone())
}

impl Sequencer {
    /// Puts a copy on every queue or on none, and secures room for the message's records too.
    fn place(&self, core: &mut Core, paths: &[QueuePath], parcel: &Parcel) -> Result<Placed> {
        let header = |path| header_for(core, configured_queue(core, path), parcel);
        let headers: Vec<_> = paths.iter().map(header).collect();
        let row = |header: &Header| Change::InsertMessage(header.clone(), Arc::clone(&parcel.body));
        let rows: u64 = headers.iter().map(|one| row(one).disk_cost()).sum();
        core.check_disk_room(rows + self.shared.records_cost)?;
        let mut copies = Vec::new();
        for header in headers {
            let queue = core.catalog.queue(header.queue);
            if let Err(full) = (core.catalog).check_room(queue, header.size, header.durability) {
                copies.iter().for_each(|&copy| drop(core.take_back(copy)));
                return Err(full);
            }
            copies.push(core.admit(header, Some(Arc::clone(&parcel.body))));
        }
        copies.iter().for_each(|&copy| core.publish(copy));
        let (queue, message) = (configured_queue(core, &paths[0]), copies[0]);
        Ok(Placed { queue, message })
    }

    /// Pushes back while messages whose turn has come cannot leave.
    pub fn check_way_out(&self) -> Result<()> {
        let obstacle = self.outbox_obstacle.as_ref();
        obstacle.map_or(Ok(()), |why| Err(ErrorKind::Full.because(why.to_string())))
    }

    pub fn held_count(&self, core: &Core) -> u64 {
        let queue = configured_queue(core, &self.shared.config.held);
        core.catalog.queue(queue).usage.messages
    }

    /// Stores a message among the held.
    pub fn keep(&self, core: &mut Core, parcel: &Parcel) -> Result<Placed> {
        self.place(core, std::slice::from_ref(&self.shared.config.held), parcel)
    }

    /// Delivers a message, behind any that were let go before it.
    pub fn send_on(
        &mut self,
        core: &mut Core,
        parcel: &Parcel,
        passage: Passage,
    ) -> Result<Placed> {
        if self.shared.outbox.is_empty() {
            return self.place_output(core, parcel, passage);
        }
        self.check_way_out()?;
        let kept = self.keep(core, parcel)?;
        self.shared.make_due(kept.message, passage);
        Ok(kept)
    }

    fn place_output(
        &mut self,
        core: &mut Core,
        parcel: &Parcel,
        passage: Passage,
    ) -> Result<Placed> {
        let shared = &self.shared;
        let config = Arc::clone(&shared.config);
        let (mut body, mut counted) = (parcel.retyped(&config), None);
        if let Some(rewrite) = &config.rewrite
            && passage != Passage::PassedThrough
        {
            let next_number = |party: &str| shared.next_outbound(party);
            let (data, party) = reading::rewritten(rewrite, &body.content.data, next_number)?;
            (body.content.data, counted) = (data.into(), Some(party));
        }
        let copy = self.place(core, &config.to, &parcel.with_body(body))?;
        if let Some(party) = counted {
            self.shared.advance_outbound(party);
        }
        if let Passage::Expired(label) = passage {
            self.count(core, IncidentKind::Expired, label, copy);
        }
        Ok(copy)
    }

    /// Delivers what has been let go, as far as this turn allows.
    pub fn empty_outbox(&mut self, core: &mut Core, bodies: &mut dyn BodySource) {
        if self.outbox_obstacle.is_none() {
            self.outbox_obstacle = self.deliver_due(core, bodies).err();
        }
    }

    /// The bodies of a long run are read beside the loop.
    fn has_bodies_due(&mut self, core: &mut Core, bodies: &mut dyn BodySource) -> bool {
        let next = self
            .shared
            .outbox
            .iter()
            .take(LEAST_PER_STEP)
            .map(|due| due.message);
        if self.shared.outbox.len() > LEAST_PER_STEP {
            let next: Vec<_> = next.filter(|it| core.messages.contains_key(it)).collect();
            self.awaits_bodies |= !core.has_bodies(&next, bodies);
        }
        !self.awaits_bodies
    }

    fn deliver_due(&mut self, core: &mut Core, bodies: &mut dyn BodySource) -> Result<()> {
        let mut done = 0;
        while !must_pause(core, done)
            && self.has_bodies_due(core, bodies)
            && let Some(due) = self.shared.outbox.front().cloned()
        {
            done += 1;
            let held = configured_queue(core, &self.shared.config.held);
            let slot = core.messages.get(&due.message);
            if slot.is_some_and(|slot| slot.queue == held) {
                let parcel = load_parcel(core, due.message, bodies);
                match parcel.and_then(|parcel| self.place_output(core, &parcel, due.passage)) {
                    Ok(_) => core.remove(due.message),
                    Err(cause) if may_pass(&cause) => return Err(cause),
                    Err(cause) => self.move_to_errors(core, due.message, &cause.to_string()),
                }
            } else {
                let (sequencer, id) = (&self.shared.name, core.message_id(due.message));
                tracing::error!(%sequencer, %id, "a held message is no longer in the store");
            }
            self.shared.outbox.pop_front();
            self.shared.delete(Key::Message(due.message));
            self.shared.write(core);
        }
        Ok(())
    }

    pub fn move_to_errors(&mut self, core: &mut Core, message: Serial, reason: &str) {
        let errors = configured_queue(core, &self.shared.config.errors);
        retry::give_up_on(core, message, errors, reason.to_owned());
        self.shared.counters.failed += 1;
    }

    pub fn set_aside(
        &mut self,
        core: &mut Core,
        parcel: &Parcel,
        label: Label,
        kind: IncidentKind,
    ) -> Result<Disposition> {
        let config = Arc::clone(&self.shared.config);
        let (Siding { queue, form }, disposition) = match kind {
            IncidentKind::Duplicated => (&config.duplicates, Disposition::Duplicate),
            _ => (&config.out_of_sequence, Disposition::OutOfSequence),
        };
        let (name, body) = (&self.shared.name, parcel.retyped(&config));
        let notice = (*form == Form::Notice)
            .then(|| notice::enclose(kind, name, core.now.wall, &label, &body.content))
            .filter(|notice| core.check_content(&notice.content).is_ok());
        let parcel = parcel.with_body(notice.unwrap_or(body));
        let copy = self.place(core, std::slice::from_ref(queue), &parcel)?;
        self.count(core, kind, label, copy);
        Ok(disposition)
    }

    pub fn count(&mut self, core: &Core, kind: IncidentKind, label: Label, placed: Placed) {
        self.shared.count(Incident {
            kind,
            at: core.now.wall,
            stream: label.stream,
            number: label.number,
            control_id: label.control_id,
            queue: core.catalog.describe(placed.queue),
            message: core.message_id(placed.message),
        });
    }

    /// A notice holds up no message: if its queue is full, it goes to the error queue.
    pub fn send_notices(&mut self, core: &mut Core) {
        let config = Arc::clone(&self.shared.config);
        for notice in std::mem::take(&mut self.shared.notices) {
            notice.log(&self.shared.name);
            let Some(path) = &config.notices_to else {
                continue;
            };
            let parcel = Parcel::new(notice.to_body(&self.shared.name, core.now.wall));
            if let Err(full) = self.place(core, std::slice::from_ref(path), &parcel) {
                let header = header_for(core, configured_queue(core, &config.held), &parcel);
                let message = core.admit(header, Some(parcel.body));
                core.publish(message);
                self.move_to_errors(core, message, &full.to_string());
            }
        }
    }
}
