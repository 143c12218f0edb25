use std::sync::Arc;

use super::{
    Body, Caller, Engine, Header, Place, catalog::Lookup, disk::cost_of_row, queue::Queue,
};
use crate::{
    format::ubf::Ubf,
    model::{
        BufferType, Content, Durability, Enqueued, ErrorKind, Expiry, MessageId, NewMessage,
        Placement, QueuePath, Result, Serial, TransactionId,
    },
    wire::Reply,
};

impl Engine {
    pub(super) fn enqueue(
        &mut self,
        caller: &Caller,
        transaction: Option<TransactionId>,
        path: &QueuePath,
        message: NewMessage,
    ) -> Result<Reply> {
        // Every check comes before the first change, so that a refusal leaves no trace.
        self.check_content(&message.content)?;
        let size = message.content.data.len() as u32;
        let lookup = self.catalog.look_up(path)?;
        let transaction = self.joined(caller.session, transaction)?;
        self.check_transaction_room(transaction, size)?;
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
        self.catalog.check_room(queue, size, durability)?;
        let now = self.now.wall;
        let expires_at = match message.expiry {
            Expiry::QueueDefault => queue.config.expire_after.map(|span| now.after(span)),
            Expiry::Never => None,
            Expiry::When(when) => Some(when.resolve(now)),
        };
        let not_before = message.not_before.map(|when| when.resolve(now));
        let due = queue.config.first_due(not_before, now);
        let anchor = match message.placement {
            Placement::Before(id) => Some(self.anchor(lookup, path, id)?),
            Placement::InOrder | Placement::Top => None,
        };
        let cost = match durability {
            Durability::Persistent => cost_of_row(size as usize + message.content.annex.len()),
            Durability::Volatile => 0,
        };
        self.check_disk_room(cost)?;

        let serial = self.new_serial();
        let place = match anchor {
            Some(anchor) => Some(self.place_ahead_of(anchor, serial)),
            None => (message.placement == Placement::Top).then(|| Place {
                top: true,
                ..Place::in_order(message.priority, serial)
            }),
        };
        let header = Header {
            serial,
            queue: self.open_queue(lookup, &path.queue),
            size,
            priority: message.priority,
            durability,
            enqueued_at: now,
            correlation: message.correlation,
            not_before: due,
            expires_at,
            place,
            history: None,
        };
        let body = Body {
            content: message.content,
            sender: Arc::clone(&caller.label),
        };
        self.admit(header, Some(Arc::new(body)));
        match transaction {
            Some(transaction) => self
                .transaction_mut(transaction)
                .work
                .add_enqueued(serial, size, cost),
            None => self.publish(serial),
        }
        let id = self.message_id(serial);
        Ok(Reply::Enqueued(Enqueued { id, not_before }))
    }

    /// Refuses what a reader could not be given whole.
    pub(super) fn check_content(&self, content: &Content) -> Result<()> {
        content.check(self.config.max_message_size)?;
        if content.buffer_type == BufferType::Ubf {
            Ubf::from_message(&content.data)?;
        }
        Ok(())
    }

    fn anchor(&self, lookup: Lookup, path: &QueuePath, id: MessageId) -> Result<Serial> {
        let found = match lookup {
            Lookup::Existing(queue) => self.find_by_id(queue, id),
            Lookup::Creatable(_) => None,
        };
        found.ok_or_else(|| {
            ErrorKind::UnknownMessage
                .because(format!("queue {path} has no message {id} to precede"))
        })
    }

    fn place_ahead_of(&self, anchor: Serial, newcomer: Serial) -> Place {
        let slot = &self.messages[&anchor];
        let queue = self.catalog.queue(slot.queue);
        let place = slot.place(anchor);
        place.just_ahead(queue.inset_ahead_of(&place.rank(&queue.config)), newcomer)
    }
}
