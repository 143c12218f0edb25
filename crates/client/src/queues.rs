//! Putting messages on queues and taking them, one at a time or many for one sync.

use atmiq_proto::{
    model::{
        Dequeue, Enqueued, ErrorKind, Message, MessageId, NewMessage, QueuePath, Rejection, Result,
        Space,
    },
    wire::{request, unexpected_reply},
};

use crate::{CallOptions, Client};

impl Client {
    /// Puts a message on a queue. Outside a transaction it is on disk when this returns.
    pub fn enqueue(&mut self, queue: &QueuePath, message: NewMessage) -> Result<Enqueued> {
        self.enqueue_with(queue, message, CallOptions::default())
    }

    /// [`Client::enqueue`] with call options.
    pub fn enqueue_with(
        &mut self,
        queue: &QueuePath,
        message: NewMessage,
        call: CallOptions,
    ) -> Result<Enqueued> {
        let request = |transaction| request::Enqueue {
            transaction,
            queue: queue.clone(),
            message: Box::new(message),
        };
        self.coordinator().queue_work(&queue.space, request, call)
    }

    /// Takes a message from a queue, or fails with [`NoMessage`](atmiq_proto::model::ErrorKind::NoMessage).
    ///
    /// In a transaction the message is locked until commit removes it or rollback returns it.
    /// Outside one it is gone once this returns. If the daemon is lost first, this asks its
    /// successor to put the message back, and tries again.
    pub fn dequeue(&mut self, queue: &QueuePath, options: Dequeue) -> Result<Message> {
        self.dequeue_with(queue, options, CallOptions::default())
    }

    /// [`Client::dequeue`] with call options.
    pub fn dequeue_with(
        &mut self,
        queue: &QueuePath,
        options: Dequeue,
        call: CallOptions,
    ) -> Result<Message> {
        self.reader().dequeue(queue, options, call, Ok)
    }

    /// Puts all of `messages` on a queue in order, or none of them.
    ///
    /// There may be [`NewMessage::MAX_BATCH`] of them, whose bodies and headers fit the daemon's
    /// `max_message_size`. Outside a transaction they are on disk when this returns.
    pub fn enqueue_batch(
        &mut self,
        queue: &QueuePath,
        messages: Vec<NewMessage>,
    ) -> Result<Vec<Enqueued>> {
        self.enqueue_batch_with(queue, messages, CallOptions::default())
    }

    /// [`Client::enqueue_batch`] with call options.
    pub fn enqueue_batch_with(
        &mut self,
        queue: &QueuePath,
        messages: Vec<NewMessage>,
        call: CallOptions,
    ) -> Result<Vec<Enqueued>> {
        let count = messages.len();
        NewMessage::check_batch_len(count)?;
        let size = messages.iter().map(|m| m.size() as u64).sum();
        let coordinator = self.coordinator();
        (coordinator.routing.home.check_batch_size(size, call))
            .inspect_err(|error| coordinator.note_failure(error, call))?;
        let request = |transaction| request::EnqueueBatch {
            transaction,
            queue: queue.clone(),
            messages,
        };
        match coordinator.queue_work(&queue.space, request, call)? {
            all if all.len() == count => Ok(all),
            _ => Err(unexpected_reply()),
        }
    }

    /// Takes the message that [`Client::dequeue`] would, and those that are ready behind it.
    ///
    /// It gives at least one, whatever its size, and stops before it would pass `max_messages`
    /// or `max_bytes` of bodies. It may stop sooner, so a short batch does not mean that the
    /// queue is empty.
    pub fn dequeue_batch(
        &mut self,
        queue: &QueuePath,
        options: Dequeue,
        max_messages: usize,
        max_bytes: u64,
    ) -> Result<Vec<Message>> {
        let call = CallOptions::default();
        self.dequeue_batch_with(queue, options, max_messages, max_bytes, call)
    }

    /// [`Client::dequeue_batch`] with call options.
    pub fn dequeue_batch_with(
        &mut self,
        queue: &QueuePath,
        options: Dequeue,
        max_messages: usize,
        max_bytes: u64,
        call: CallOptions,
    ) -> Result<Vec<Message>> {
        self.reader()
            .dequeue_batch(queue, options.up_to(max_messages, max_bytes), call, Ok)
    }

    /// Counts a failed try of a message that the transaction has dequeued from `queue`.
    ///
    /// The transaction can then only roll back. The rollback gives the message its fate, and counts
    /// nothing against the others that were dequeued with it.
    pub fn reject(&mut self, queue: &QueuePath, id: MessageId, rejection: Rejection) -> Result<()> {
        self.reject_with(queue, id, rejection, CallOptions::default())
    }

    /// [`Client::reject`] with call options.
    pub fn reject_with(
        &mut self,
        queue: &QueuePath,
        message: MessageId,
        rejection: Rejection,
        call: CallOptions,
    ) -> Result<()> {
        let request = |transaction| request::Reject {
            transaction,
            message,
            rejection,
        };
        self.coordinator().queue_work(&queue.space, request, call)?;
        let cause = ErrorKind::RolledBack.because("a message was rejected in it");
        self.coordinator().doom(&cause);
        Ok(())
    }

    /// Makes a queue for replies, which goes with its messages when this client's connection ends.
    ///
    /// A restart of the daemon ends it too. Calls then fail with [`ErrorKind::UnknownQueue`].
    pub fn open_temporary_queue(&mut self, space: &Space) -> Result<QueuePath> {
        let request = |_| request::OpenTemporary(space.clone());
        let queue = self.coordinator().queue_work(space, request, alone())?;
        let space = space.clone();
        Ok(QueuePath { space, queue })
    }

    /// Ends one of this client's temporary queues now.
    pub fn close_temporary_queue(&mut self, queue: &QueuePath) -> Result<()> {
        let request = |_| request::CloseTemporary(queue.clone());
        self.coordinator()
            .queue_work(&queue.space, request, alone())
    }
}

fn alone() -> CallOptions {
    CallOptions {
        outside_transaction: true,
        ..CallOptions::default()
    }
}
