//! Putting a sequencer's messages on queues.

use std::sync::Arc;

use atmiq_proto::model::{
    BufferType, CorrelationId, Disposition, Error, ErrorKind, Incident, IncidentKind, Priority,
    QueuePath, Result, Serial, Space,
};

use super::{
    notice, reading,
    record::{Key, Label, Passage},
    stage::Stage,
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

/// Where a message was put.
#[derive(Clone, Copy)]
pub(super) enum Placed {
    /// In the first of the output queues.
    Output(Serial),
    Held(Serial),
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

impl Stage {
    /// Pushes back while messages whose turn has come cannot leave.
    pub fn check_way_out(&self) -> Result<()> {
        let obstacle = self.outbox_obstacle.as_ref();
        obstacle.map_or(Ok(()), |why| Err(ErrorKind::Full.because(why.to_string())))
    }
}

impl Core {
    /// The configuration defines every queue that a sequencer names.
    pub(super) fn configured_queue(&self, path: &QueuePath) -> QueueId {
        let Space::Named(space) = &path.space else {
            unreachable!("the configuration names its spaces");
        };
        self.catalog.spaces[self.catalog.space_names[space]].queues[&path.queue]
    }

    pub(super) fn held_count(&self, stage: &Stage) -> u64 {
        let queue = self.configured_queue(&stage.ledger.config.held);
        self.catalog.queue(queue).usage.messages
    }

    /// Secures the disk room that a stream needs to let go of all that it holds.
    pub(super) fn check_room_to_let_go(&mut self, stage: &Stage, stream: &str) -> Result<()> {
        let held = stage.streams.get(stream).map_or(0, Stream::held_count);
        self.check_disk_room((held as u64 + 1) * cost_of_row(RECORDS_SIZE))
    }

    pub(super) fn load_parcel(
        &mut self,
        message: Serial,
        bodies: &mut dyn BodySource,
    ) -> Result<Parcel> {
        Ok(Parcel {
            correlation: self.messages[&message].correlation(),
            body: self.load_body(message, bodies)?,
        })
    }

    /// Puts a copy on every queue or on none, and gives the first.
    fn place(&mut self, paths: &[QueuePath], parcel: &Parcel) -> Result<Serial> {
        let size = parcel.body.content.data.len() as u32;
        let bodies = paths.len() as u64 * cost_of_row(size as usize);
        self.check_disk_room(bodies + cost_of_row(RECORDS_SIZE))?;
        let mut copies = Vec::new();
        for path in paths {
            let id = self.configured_queue(path);
            let queue = self.catalog.queue(id);
            if let Err(full) = (self.catalog).check_room(queue, size, queue.config.durability) {
                copies
                    .into_iter()
                    .for_each(|copy| drop(self.take_back(copy)));
                return Err(full);
            }
            copies.push(self.admit_copy(id, parcel));
        }
        copies.iter().for_each(|&copy| self.publish(copy));
        Ok(copies[0])
    }

    fn admit_copy(&mut self, queue: QueueId, parcel: &Parcel) -> Serial {
        let (serial, now) = (self.new_serial(), self.now.wall);
        let config = &self.catalog.queue(queue).config;
        let due = config.first_due(None, now);
        let header = Header {
            serial,
            queue,
            size: parcel.body.content.data.len() as u32,
            priority: Priority::default(),
            durability: config.durability,
            enqueued_at: now,
            correlation: parcel.correlation,
            not_before: due,
            expires_at: config.default_expiry(due, now),
            place: None,
            history: None,
        };
        self.admit(header, Some(Arc::clone(&parcel.body)))
    }

    /// Stores a message among the held.
    pub(super) fn keep(&mut self, stage: &Stage, parcel: &Parcel) -> Result<Serial> {
        self.place(std::slice::from_ref(&stage.ledger.config.held), parcel)
    }

    /// Delivers a message, behind any that were let go before it.
    pub(super) fn send_on(
        &mut self,
        stage: &mut Stage,
        parcel: &Parcel,
        passage: Passage,
    ) -> Result<Placed> {
        if stage.ledger.outbox.is_empty() {
            return self
                .place_output(stage, parcel, passage)
                .map(Placed::Output);
        }
        stage.check_way_out()?;
        let message = self.keep(stage, parcel)?;
        stage.ledger.make_due(message, passage);
        Ok(Placed::Held(message))
    }

    fn place_output(
        &mut self,
        stage: &mut Stage,
        parcel: &Parcel,
        passage: Passage,
    ) -> Result<Serial> {
        let ledger = &mut stage.ledger;
        let config = Arc::clone(&ledger.config);
        let (mut body, mut counted) = (parcel.retyped(&config), None);
        if let Some(rewrite) = &config.rewrite
            && passage != Passage::PassedThrough
        {
            let next_number = |party: &str| ledger.next_outbound(party);
            let (data, party) = reading::rewritten(rewrite, &body.content.data, next_number)?;
            (body.content.data, counted) = (data.into(), Some(party));
        }
        let copy = self.place(&config.to, &parcel.with_body(body))?;
        if let Some(party) = counted {
            ledger.advance_outbound(party);
        }
        if let Passage::Expired(label) = passage {
            ledger.count(self.incident(IncidentKind::Expired, label, &config.to[0], copy));
        }
        Ok(copy)
    }

    /// Delivers what has been let go, until the batch is full.
    pub(super) fn empty_outbox(
        &mut self,
        stage: &mut Stage,
        bodies: &mut dyn BodySource,
    ) -> Result<()> {
        while !self.batch.is_full()
            && let Some(due) = stage.ledger.outbox.front().cloned()
        {
            let held = self.configured_queue(&stage.ledger.config.held);
            let slot = self.messages.get(&due.message);
            if slot.is_some_and(|slot| slot.queue == held) {
                let parcel = self.load_parcel(due.message, bodies);
                match parcel.and_then(|parcel| self.place_output(stage, &parcel, due.passage)) {
                    Ok(_) => self.remove(due.message),
                    Err(cause) if may_pass(&cause) => return Err(cause),
                    Err(cause) => self.move_to_errors(stage, due.message, &cause.to_string()),
                }
            } else {
                let (sequencer, id) = (stage.ledger.name(), self.message_id(due.message));
                tracing::error!(%sequencer, %id, "a held message is no longer in the store");
            }
            stage.ledger.outbox.pop_front();
            stage.ledger.journal.delete(Key::Message(due.message));
        }
        Ok(())
    }

    pub(super) fn move_to_errors(&mut self, stage: &mut Stage, message: Serial, reason: &str) {
        let errors = self.configured_queue(&stage.ledger.config.errors);
        self.give_up_on(message, errors, reason.to_owned());
        stage.ledger.counters.failed += 1;
    }

    pub(super) fn set_aside(
        &mut self,
        stage: &mut Stage,
        parcel: &Parcel,
        label: Label,
        kind: IncidentKind,
    ) -> Result<Disposition> {
        let config = Arc::clone(&stage.ledger.config);
        let (Siding { queue, form }, disposition) = match kind {
            IncidentKind::Duplicated => (&config.duplicates, Disposition::Duplicate),
            _ => (&config.out_of_sequence, Disposition::OutOfSequence),
        };
        let (name, body) = (stage.ledger.name(), parcel.retyped(&config));
        let notice = (*form == Form::Notice)
            .then(|| notice::enclose(kind, name, self.now.wall, &label, &body.content))
            .filter(|notice| self.check_content(&notice.content).is_ok());
        let parcel = parcel.with_body(notice.unwrap_or(body));
        let copy = self.place(std::slice::from_ref(queue), &parcel)?;
        stage.ledger.count(self.incident(kind, label, queue, copy));
        Ok(disposition)
    }

    pub(super) fn count_reuse(&self, stage: &mut Stage, label: Label, placed: Placed) {
        let config = &stage.ledger.config;
        let (queue, message) = match placed {
            Placed::Output(message) => (&config.to[0], message),
            Placed::Held(message) => (&config.held, message),
        };
        let incident = self.incident(IncidentKind::Reused, label, queue, message);
        stage.ledger.count(incident);
    }

    fn incident(&self, kind: IncidentKind, label: Label, to: &QueuePath, copy: Serial) -> Incident {
        Incident {
            kind,
            at: self.now.wall,
            stream: label.stream,
            number: label.number,
            control_id: label.control_id,
            queue: to.to_string(),
            message: self.message_id(copy),
        }
    }

    /// A notice holds up no message: if its queue is full, it goes to the error queue.
    pub(super) fn send_notices(&mut self, stage: &mut Stage) {
        let config = Arc::clone(&stage.ledger.config);
        for notice in std::mem::take(&mut stage.ledger.notices) {
            notice.log(stage.ledger.name());
            let Some(path) = &config.notices_to else {
                continue;
            };
            let parcel = Parcel::new(notice.to_body(stage.ledger.name(), self.now.wall));
            if let Err(full) = self.place(std::slice::from_ref(path), &parcel) {
                let message = self.admit_copy(self.configured_queue(&config.held), &parcel);
                self.publish(message);
                self.move_to_errors(stage, message, &full.to_string());
            }
        }
    }
}
