//! New messages.

use std::sync::Arc;

use atmiq_proto::{
    format::ubf::Ubf,
    model::{
        BufferType, Content, CorrelationId, Durability, Enqueued, ErrorKind, Expiry, MessageId,
        NewMessage, Placement, QueuePath, Result, Serial, TransactionId,
    },
    wire::ExportedHistory,
};

use super::{
    Caller, Core, Labelling, Labels, Lookup, Place, Queue, chunks, cost_of_row, holds,
    unique::Claim,
};
use crate::{
    config::Order,
    record::{Body, BodySource, Header, History, QueueId},
};

/// How many copies of a message there may be on its way through the daemon and its store.
const COPIES: u64 = 5;

/// The copies of a smaller message fit in what is set aside for the program.
const LARGE: u64 = 1 << 20;

/// How a message comes to a queue. The source is for looking up its unique id.
pub(crate) enum Entrance<'a> {
    Sent(&'a mut dyn BodySource),
    /// It was in a queue before, so it is no repeat of itself.
    Imported(&'a mut dyn BodySource, ExportedHistory),
    /// From a part, with content that passed the limits of its day. It has no unique id, and is
    /// never refused for what is in it.
    Accepted,
}

impl Core {
    /// All of the messages, or none.
    pub(crate) fn enqueue_batch(
        &mut self,
        caller: &Caller,
        transaction: Option<TransactionId>,
        path: &QueuePath,
        messages: Vec<NewMessage>,
        source: &mut dyn BodySource,
    ) -> Result<Vec<Enqueued>> {
        NewMessage::check_batch_len(messages.len())?;
        let lookup = self.catalog.look_up(path)?;
        let transaction = self.transactions.joined(caller.session, transaction)?;
        let placed = self.all_or_none(caller, transaction, |core, trial| {
            let trial = Some(core.transaction_id(trial));
            // `collect` would trim the request's allocation for the reply, and the holes that leaves
            // are just too small for the next request.
            let mut placed = Vec::with_capacity(messages.len());
            for (index, message) in messages.into_iter().enumerate() {
                let enqueued = core.enqueue(caller, trial, path, message, Entrance::Sent(source));
                placed.push(enqueued.map_err(|cause| cause.in_batch(index))?);
            }
            Ok(placed)
        });
        if let (Err(_), Lookup::Creatable(_)) = (&placed, lookup)
            && let Ok(made) = self.catalog.existing_queue(path)
        {
            self.delete_queue(made);
        }
        placed
    }

    /// For a message that the daemon makes, with a serial of its own and its queue's defaults.
    pub(crate) fn new_header(
        &mut self,
        queue: QueueId,
        content: &Content,
        correlation: Option<CorrelationId>,
    ) -> Header {
        let (serial, now) = (self.new_serial(), self.now.wall);
        let config = &self.catalog.queue(queue).config;
        let due = config.first_due(None, now);
        let labelling = Labelling {
            config,
            content,
            correlation: correlation.as_ref(),
            budget: &self.budget,
        };
        Header {
            size: content.data.len() as u32,
            labels: Labels::of(content, labelling.group().unwrap_or_default(), None),
            correlation,
            not_before: due,
            expires_at: config.default_expiry(due, now),
            ..Header::bare(serial, queue, config.durability, now)
        }
    }

    pub(crate) fn enqueue(
        &mut self,
        caller: &Caller,
        transaction: Option<TransactionId>,
        path: &QueuePath,
        mut message: NewMessage,
        entrance: Entrance,
    ) -> Result<Enqueued> {
        let (source, past) = match entrance {
            Entrance::Sent(source) => (Some(source), None),
            Entrance::Imported(source, past) => (Some(source), Some(past)),
            Entrance::Accepted => (None, None),
        };
        let (is_import, past) = (past.is_some(), past.unwrap_or_default());
        if source.is_some() {
            self.check_content(&message.content)?;
            message.check_labels()?;
            past.check()?;
        }
        // Every check comes before the first change, so that a refusal leaves no trace.
        let size = message.content.data.len() as u32;
        let lookup = self.catalog.look_up(path)?;
        let transaction = self.transactions.joined(caller.session, transaction)?;
        let unmade;
        let queue = match lookup {
            Lookup::Existing(id) => self.catalog.queue(id),
            Lookup::Creatable(space) => {
                let config = self.catalog.spaces[space].config.queue(&path.queue);
                unmade = Queue::new(space, path.queue.clone(), config);
                &unmade
            }
        };
        let durability = message.durability.unwrap_or(queue.config.durability);
        let labels = labels_for(self, queue, &mut message, source.is_some())?;
        let mut claim = None;
        if let Some((id, source)) = labels
            .as_ref()
            .and_then(|it| it.unique_id.as_ref())
            .zip(source)
        {
            if durability == Durability::Volatile {
                return Err(ErrorKind::InvalidOption.because(
                    "a volatile message cannot have a unique id, which would outlast it in a crash",
                ));
            }
            let own = Claim::new(self, queue.space, &queue.name, id, &message.content.data);
            match own.first(self, source)? {
                None => claim = Some(own),
                Some(_) if is_import => {}
                Some(first) => {
                    own.check_repeat(self, first, transaction)?;
                    return Ok(count_repeat(self, lookup, first.message));
                }
            }
        }
        let weight = message.content.size() as u32;
        (self.transactions).check_room(&self.config, transaction, weight)?;
        self.catalog.check_room(queue, size, durability)?;
        let now = self.now.wall;
        let not_before = message.not_before.map(|when| when.resolve(now));
        let due = queue.config.first_due(not_before, now);
        let expires_at = match message.expiry {
            Expiry::QueueDefault => queue.config.default_expiry(due, now),
            Expiry::Never => None,
            Expiry::When(when) => Some(when.resolve(now)),
        };
        if let Some((due, end)) = due.zip(expires_at)
            && due > now
            && end <= due
        {
            return Err(ErrorKind::InvalidOption.because(format!(
                "the message would expire at {}, and is not due until {}",
                end.to_utc(),
                due.to_utc()
            )));
        }
        let behind = match message.placement {
            Placement::Before(_) if matches!(queue.config.order, Order::Timed(_)) => {
                return Err(ErrorKind::InvalidOption.because(format!(
                    "queue {path} is ordered by time, so no message can be put before another"
                )));
            }
            Placement::Before(id) => Some(anchor(self, lookup, path, id)?),
            Placement::InOrder | Placement::Top => None,
        };
        let serial = self.new_serial();
        let place = match behind {
            Some(anchor) => Some(place_ahead_of(self, anchor, serial)?),
            None => (message.placement == Placement::Top).then(|| Place {
                top: true,
                ..Place::in_order(message.priority, serial)
            }),
        };
        let mut header = Header {
            size,
            priority: message.priority,
            correlation: message.correlation,
            not_before: due,
            expires_at,
            place,
            labels,
            history: (past.failures > 0
                || past.failure_reason.is_some()
                || past.failed_in.is_some())
            .then(|| History {
                attempts: past.failures,
                reason: past.failure_reason.unwrap_or_default(),
                origin: past.failed_in,
                holds_group: past.holds_group,
                ..History::default()
            }),
            ..Header::bare(serial, 0, durability, past.enqueued_at.unwrap_or(now))
        };
        let body = Body {
            content: message.content,
            sender: past
                .sender
                .map_or_else(|| Arc::clone(&caller.label), Into::into),
        };
        let cost_of_id = claim.as_ref().map_or(0, Claim::disk_cost);
        let cost = self.find_room_for(&header, &body, cost_of_id)?;

        header.queue = self.open_queue(lookup, &path.queue);
        let has_options = header.place.is_some()
            || matches!(message.expiry, Expiry::When(_))
            || message.durability == Some(Durability::Volatile);
        if has_options {
            warn_of_options(self, header.queue);
        }
        self.admit(header, Some(Arc::new(body)));
        if let Some(claim) = claim {
            claim.keep(self, serial);
        }
        match transaction {
            Some(transaction) => self.add_enqueued(transaction, serial, weight, cost),
            None => self.publish(serial),
        }
        let id = self.message_id(serial);
        Ok(Enqueued {
            id,
            not_before,
            is_repeat: false,
            durability,
        })
    }

    /// Adds a message to a transaction, whatever its queue's limits.
    pub(crate) fn stage(&mut self, transaction: Serial, header: Header, body: Body) -> Result<()> {
        let (size, cost) = (header.size, self.find_room_for(&header, &body, 0)?);
        let message = self.admit(header, Some(Arc::new(body)));
        self.add_enqueued(transaction, message, size, cost);
        Ok(())
    }

    /// In memory and on disk. Gives what it takes of the latter, with `more`.
    fn find_room_for(&mut self, header: &Header, body: &Body, more: u64) -> Result<u64> {
        let cost = more
            + match header.durability {
                Durability::Persistent => cost_of_row(header.stored_size() + body.stored_size()),
                Durability::Volatile => 0,
            };
        self.check_memory(body.footprint())?;
        self.check_disk_room(cost).map(|()| cost)
    }

    fn add_enqueued(&mut self, transaction: Serial, message: Serial, size: u32, cost: u64) {
        (self.transactions.work_mut(transaction)).add_enqueued(message, size, cost);
        // So that transactions cannot grow faster than their chunks are stored.
        self.budget.scan(size as usize);
        chunks::spill_if_oversized(self, transaction);
    }

    /// Refuses what a reader could not be given whole, or the process has no memory for.
    pub(crate) fn check_content(&self, content: &Content) -> Result<()> {
        content.check(self.config.max_message_size)?;
        check_working_memory(self, content.data.len() as u64)?;
        if content.buffer_type == BufferType::Ubf {
            Ubf::from_message(&content.data)?;
        }
        Ok(())
    }
}

/// Takes the message's own, and looks for the rest where its queue says.
fn labels_for(
    core: &Core,
    queue: &Queue,
    message: &mut NewMessage,
    can_refuse: bool,
) -> Result<Option<Arc<Labels>>> {
    let labelling = Labelling {
        config: &queue.config,
        content: &message.content,
        correlation: message.correlation.as_ref(),
        budget: &core.budget,
    };
    let group = (message.group.take()).map_or_else(|| labelling.group(), |own| Ok(Some(own)));
    let (group, unique_id) = match message.unique_id.take() {
        _ if !can_refuse => (group.unwrap_or_default(), None),
        None => (group?, labelling.unique_id()?),
        own => (group?, own),
    };
    Ok(Labels::of(&message.content, group, unique_id))
}

fn count_repeat(core: &mut Core, lookup: Lookup, first: Serial) -> Enqueued {
    if let Lookup::Existing(id) = lookup {
        core.catalog.queue_mut(id).traffic.repeats += 1;
    }
    Enqueued {
        id: core.message_id(first),
        not_before: None,
        is_repeat: true,
        // It gives a commit nothing to store.
        durability: Durability::Volatile,
    }
}

/// The default limits fit the process together. Those that were set by hand may not.
fn check_working_memory(core: &Core, size: u64) -> Result<()> {
    let free = || (core.config.usable_memory).saturating_sub(core.memory_in_use());
    if size > LARGE && COPIES * size > free() {
        return Err(ErrorKind::Full.because(format!(
            "the daemon has no memory for a message of {size} bytes: it needs {COPIES} times \
             that, and the limit of its process leaves {}",
            free()
        )));
    }
    Ok(())
}

/// A program that was written for Enduro/X may have set them in vain until now.
fn warn_of_options(core: &mut Core, id: QueueId) {
    let (queue, _) = core.catalog.queue_and_space(id);
    if queue.config.is_from_qconf && !std::mem::replace(&mut queue.has_had_options, true) {
        tracing::warn!(
            queue = core.catalog.describe(id),
            "a sender asks for an expiry, a place or no persistence; Enduro/X ignores those \
             options, and atmiq obeys them"
        );
    }
}

fn anchor(core: &mut Core, lookup: Lookup, path: &QueuePath, id: MessageId) -> Result<Serial> {
    let found = match lookup {
        Lookup::Existing(queue) => {
            if core.catalog.queue(queue).is_sorting() {
                holds::require_settled(core, queue)?;
            }
            core.find_by_id(queue, id)
        }
        Lookup::Creatable(_) => None,
    };
    found.ok_or_else(|| {
        ErrorKind::UnknownMessage.because(format!("queue {path} has no message {id} to precede"))
    })
}

fn place_ahead_of(core: &Core, anchor: Serial, newcomer: Serial) -> Result<Place> {
    let slot = &core.messages[&anchor];
    let queue = core.catalog.queue(slot.queue);
    let neighbour = queue.inset_ahead_of(&queue.rank_of(anchor, slot));
    let ahead = slot.place(anchor).just_ahead(neighbour, newcomer);
    ahead.ok_or_else(|| {
        ErrorKind::Full.because(format!(
            "there is no place left before message {}: too many in a row were each put between the last two",
            core.message_id(anchor)
        ))
    })
}
