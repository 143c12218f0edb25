//! Batch calls: many messages for one round trip and one sync.

use std::time::Instant;

use atmiq_proto::{
    model::{Dequeue, Enqueued, ErrorKind, Message, NewMessage, QueuePath, Result},
    wire::request,
};

use super::{CallOptions, Client, connection::Patience, unexpected_reply};

impl Client {
    /// Puts all of `messages` on a queue in order, or none of them.
    ///
    /// There may be [`NewMessage::MAX_BATCH`] of them, whose bodies together fit the daemon's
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
        self.check_batch_size(
            messages.iter().map(|m| m.content.data.len() as u64).sum(),
            call,
        )
        .inspect_err(|error| self.note_failure(error, call))?;
        let request = |transaction| request::EnqueueBatch {
            transaction,
            queue: queue.clone(),
            messages,
        };
        match self.queue_work(&queue.space, request, call)? {
            all if all.len() == count => Ok(all),
            _ => Err(unexpected_reply()),
        }
    }

    /// The daemon cuts off a client whose frame is too long, so the size is checked here.
    pub(super) fn check_batch_size(&mut self, size: u64, call: CallOptions) -> Result<()> {
        self.forget_parent();
        // A limit that is in the way may be that of a daemon that has since been replaced.
        let old = self.connection.as_ref();
        if old.is_some_and(|old| size > old.max_message_size() && old.is_closed()) {
            self.drop_connection();
        }
        let patience = Patience {
            deadline: call.timeout.or(self.timeout).deadline(Instant::now()),
            no_block: call.no_block,
            interruptible: call.interruptible,
        };
        match self.connection(patience)?.max_message_size() {
            max if size > max => Err(ErrorKind::InvalidArgument.because(format!(
                "the batch has {size} bytes of bodies; the daemon's max_message_size is {max}"
            ))),
            _ => Ok(()),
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
        self.dequeue_batch_into(queue, options.up_to(max_messages, max_bytes), call, Ok)
    }

    /// Dequeues and converts. Messages that cannot be converted are not consumed.
    pub fn dequeue_batch_into<T>(
        &mut self,
        queue: &QueuePath,
        options: Dequeue,
        call: CallOptions,
        convert: impl FnOnce(Vec<Message>) -> Result<T>,
    ) -> Result<T> {
        let most = options.batch.map_or(0, |limit| limit.messages);
        if options.peek || most == 0 {
            return Err(ErrorKind::InvalidArgument
                .because("a batch dequeue takes at least one message, and cannot peek"));
        }
        self.take(queue, options, call, |all| {
            match (1..=most).contains(&all.len()) {
                true => convert(all),
                false => Err(unexpected_reply()),
            }
        })
    }
}
