//! Putting a sequencer's messages on queues.

use std::sync::Arc;

use atmiq_proto::model::{
    BufferType, CorrelationId, Disposition, Error, ErrorKind, Incident, IncidentKind, QueuePath,
    Result, Serial, Space,
};

use super::{
    notice, reading,
    record::{Key, Label, Passage},
    sequencer::Sequencer,
    stream::Stream,
};
use crate::{
    config::{Form, SequencerConfig, Siding},
    core::{Core, cost_of_row},
    record::{Body, BodySource, Header, QueueId},
};

/// Allowed on disk for the records that one message adds.
const RECORDS_SIZE: usize = 2048;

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
            correlation: self.correlation,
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
    let Space::Named(space) = &path.space else {
        unreachable!("the configuration names its spaces");
    };
    core.catalog.spaces[core.catalog.space_names[space]].queues[&path.queue]
}

pub(super) fn load_parcel(
    core: &mut Core,
    message: Serial,
    bodies: &mut dyn BodySource,
) -> Result<Parcel> {
    Ok(Parcel {
        correlation: core.messages[&message].correlation(),
        body: core.load_body(message, bodies)?,
    })
}

/// Puts a copy on every queue or on none.
fn place(core: &mut Core, paths: &[QueuePath], parcel: &Parcel) -> Result<Placed> {
    let size = parcel.body.content.data.len() as u32;
    let bodies = paths.len() as u64 * cost_of_row(size as usize);
    core.check_disk_room(bodies + cost_of_row(RECORDS_SIZE))?;
    let mut copies = Vec::new();
    for path in paths {
        let id = configured_queue(core, path);
        let queue = core.catalog.queue(id);
        if let Err(full) = (core.catalog).check_room(queue, size, queue.config.durability) {
            copies.iter().for_each(|&copy| drop(core.take_back(copy)));
            return Err(full);
        }
        copies.push(admit_copy(core, id, parcel));
    }
    copies.iter().for_each(|&copy| core.publish(copy));
    let (queue, message) = (configured_queue(core, &paths[0]), copies[0]);
    Ok(Placed { queue, message })
}

fn admit_copy(core: &mut Core, queue: QueueId, parcel: &Parcel) -> Serial {
    let header = Header {
        correlation: parcel.correlation,
        ..core.new_header(queue, parcel.body.content.data.len() as u32)
    };
    core.admit(header, Some(Arc::clone(&parcel.body)))
}

impl Sequencer {
    /// Pushes back while messages whose turn has come cannot leave.
    pub fn check_way_out(&self) -> Result<()> {
        let obstacle = self.outbox_obstacle.as_ref();
        obstacle.map_or(Ok(()), |why| Err(ErrorKind::Full.because(why.to_string())))
    }

    pub fn held_count(&self, core: &Core) -> u64 {
        let queue = configured_queue(core, &self.shared.config.held);
        core.catalog.queue(queue).usage.messages
    }

    /// Secures the disk room that a stream needs to let go of all that it holds.
    pub fn check_room_to_let_go(&self, core: &mut Core, stream: &str) -> Result<()> {
        let held = self.streams.get(stream).map_or(0, Stream::held_count);
        core.check_disk_room((held as u64 + 1) * cost_of_row(RECORDS_SIZE))
    }

    /// Stores a message among the held.
    pub fn keep(&self, core: &mut Core, parcel: &Parcel) -> Result<Placed> {
        place(core, std::slice::from_ref(&self.shared.config.held), parcel)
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
        let shared = &mut self.shared;
        let config = Arc::clone(&shared.config);
        let (mut body, mut counted) = (parcel.retyped(&config), None);
        if let Some(rewrite) = &config.rewrite
            && passage != Passage::PassedThrough
        {
            let next_number = |party: &str| shared.next_outbound(party);
            let (data, party) = reading::rewritten(rewrite, &body.content.data, next_number)?;
            (body.content.data, counted) = (data.into(), Some(party));
        }
        let copy = place(core, &config.to, &parcel.with_body(body))?;
        if let Some(party) = counted {
            shared.advance_outbound(party);
        }
        if let Passage::Expired(label) = passage {
            self.count(core, IncidentKind::Expired, label, copy);
        }
        Ok(copy)
    }

    /// Delivers what has been let go, until the batch is full.
    pub fn empty_outbox(&mut self, core: &mut Core, bodies: &mut dyn BodySource) -> Result<()> {
        while !core.batch.is_full()
            && let Some(due) = self.shared.outbox.front().cloned()
        {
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
        }
        Ok(())
    }

    pub fn move_to_errors(&mut self, core: &mut Core, message: Serial, reason: &str) {
        let errors = configured_queue(core, &self.shared.config.errors);
        core.give_up_on(message, errors, reason.to_owned());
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
        let copy = place(core, std::slice::from_ref(queue), &parcel)?;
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
            if let Err(full) = place(core, std::slice::from_ref(path), &parcel) {
                let message = admit_copy(core, configured_queue(core, &config.held), &parcel);
                core.publish(message);
                self.move_to_errors(core, message, &full.to_string());
            }
        }
    }
}
