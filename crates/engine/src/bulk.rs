//! Batch calls: many messages for one round trip and one sync.

use atmiq_proto::{
    model::{DeliveryId, NewMessage, QueuePath, Result, Serial, TransactionId},
    wire::Reply,
    xa::abi::XA_RBROLLBACK,
};

use super::{
    Answer, BodySource, Caller, Engine, ReplyTo, catalog::Lookup, deliveries::ANONYMOUS,
    disk::RESERVED_REMOVALS, waiters::Waiter,
};

/// The most that one reply holds in bodies, unless its first is larger by itself.
const MAX_REPLY_BYTES: u64 = 4 << 20;

impl Engine {
    pub(super) fn enqueue_batch(
        &mut self,
        caller: &Caller,
        transaction: Option<TransactionId>,
        path: &QueuePath,
        messages: Vec<NewMessage>,
    ) -> Result<Reply> {
        NewMessage::check_batch_len(messages.len())?;
        let lookup = self.catalog.look_up(path)?;
        let transaction = self.joined(caller.session, transaction)?;
        // A transaction of its own takes the others back if one is refused.
        let trial = self.open_transaction(caller, None, None)?;
        let trial_id = Some(self.transaction_id(trial));
        let mut all = Vec::with_capacity(messages.len());
        let placed = messages.into_iter().try_for_each(|message| {
            let reply = self.enqueue(caller, trial_id, path, message);
            if let Reply::Enqueued(one) = reply.map_err(|cause| cause.in_batch(all.len()))? {
                all.push(one);
            }
            Ok(())
        });
        if let Err(refusal) = placed.and_then(|()| self.check_room_to_absorb(transaction, trial)) {
            self.abort(trial, XA_RBROLLBACK);
            if let (Lookup::Creatable(_), Ok(made)) = (lookup, self.existing_queue(path)) {
                self.delete_queue(made);
            }
            return Err(refusal);
        }
        let work = self.close(trial).work;
        match transaction {
            Some(serial) => self.transaction_mut(serial).work.absorb(work),
            None => self.apply(work),
        }
        Ok(Reply::EnqueuedBatch(all))
    }

    /// Hands over `first`, and as many more as the reader asked for.
    pub(super) fn serve_reader(
        &mut self,
        to: ReplyTo,
        first: Serial,
        reader: Waiter,
        bodies: &mut dyn BodySource,
    ) -> Result<Answer> {
        let delivery = reader.options.delivery.unwrap_or(DeliveryId {
            reader: ANONYMOUS,
            number: first.0 as u64,
        });
        let message = self.hand_over(first, reader, delivery, bodies)?;
        let receipt = (reader.takes_at_once()).then(|| self.await_receipt(to, delivery));
        let Some(limit) = reader.options.batch.filter(|_| !reader.options.peek) else {
            let reply = Reply::Message(Box::new(message));
            return Ok(Answer { reply, receipt });
        };
        // So many can be committed away even when the disk is full.
        let max_count = limit.messages.min(RESERVED_REMOVALS);
        let mut bytes_left = limit.bytes.min(MAX_REPLY_BYTES);
        let (mut messages, mut next) = (Vec::new(), Some(message));
        while let Some(message) = next {
            bytes_left = bytes_left.saturating_sub(message.content.data.len() as u64);
            messages.push(message);
            let has_room = reader.transaction.is_some() || self.has_room_to_deliver();
            // One that cannot be handed over ends the batch, and costs it nothing.
            next = self
                .select(reader)
                .filter(|_| has_room && messages.len() < max_count)
                .filter(|next| u64::from(self.messages[next].size) <= bytes_left)
                .and_then(|next| self.hand_over(next, reader, delivery, bodies).ok());
        }
        let reply = Reply::Messages(messages);
        Ok(Answer { reply, receipt })
    }
}
