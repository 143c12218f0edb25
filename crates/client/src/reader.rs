//! Dequeues. Outside a transaction, messages that do not reach the caller go back to their places.

use std::time::Instant;

use atmiq_proto::{
    format::record::resolve_fields,
    model::{Dequeue, Error, ErrorKind, Message, QueuePath, Result, Selector},
    wire::{request, unexpected_reply},
};

use crate::{CallOptions, Coordinator, Timeout, session::CallLimits};

/// Dequeues and converts. What cannot be converted is not consumed.
pub struct Reader<'a>(pub(crate) &'a mut Coordinator);

impl Reader<'_> {
    pub fn dequeue<T>(
        &mut self,
        queue: &QueuePath,
        options: Dequeue,
        call: CallOptions,
        convert: impl FnOnce(Message) -> Result<T>,
    ) -> Result<T> {
        self.take(queue, options, call, |mut taken| {
            convert(taken.pop().ok_or_else(unexpected_reply)?)
        })
    }

    pub fn dequeue_batch<T>(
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

    fn take<T>(
        &mut self,
        queue: &QueuePath,
        mut options: Dequeue,
        mut call: CallOptions,
        accept: impl FnOnce(Vec<Message>) -> Result<T>,
    ) -> Result<T> {
        if let Selector::Matching(filter) = &mut options.selector {
            resolve_fields(filter);
        }
        call.outside_transaction |= options.peek;
        let is_final = !options.peek && self.0.joined(call).is_none();
        let deadline = self.0.routing.home.limits(call).deadline;
        let messages = loop {
            options.delivery = is_final.then(|| self.0.routing.next_delivery());
            let request = |transaction| request::Dequeue {
                transaction,
                queue: queue.clone(),
                options: options.clone(),
            };
            match self.0.queue_work(&queue.space, request, call) {
                Err(error) if is_final => self.recover_from(error, deadline, call)?,
                answer => break answer?,
            }
            if let Some(end) = deadline {
                call.timeout = Timeout::After(end.saturating_duration_since(Instant::now()));
            }
        };
        match accept(messages) {
            Ok(accepted) if is_final => {
                self.0.routing.acknowledge_delivery();
                Ok(accepted)
            }
            Err(cause) if is_final => Err(self.give_back(cause)),
            Err(cause) if !options.peek => {
                self.0.doom(&cause);
                Err(cause)
            }
            accepted => accepted,
        }
    }

    /// Has the messages of a dequeue whose reply was lost put back. Succeeds if it is worth repeating.
    fn recover_from(
        &mut self,
        error: Error,
        deadline: Option<Instant>,
        call: CallOptions,
    ) -> Result<()> {
        let routing = &mut self.0.routing;
        let limits = CallLimits {
            interruptible: call.interruptible,
            ..CallLimits::until(deadline.or(routing.home.default_limits().deadline))
        };
        match (routing.disclaim_delivery(limits), error.kind()) {
            (None, _) => Err(error),
            (Some(Ok(_)), ErrorKind::DaemonLost) => Ok(()),
            (Some(Ok(_)), kind) => Err(kind.because(format!("no message was taken: {error}"))),
            (Some(Err(_)), kind) => Err(kind.because(format!(
                "{error}; a message that it took goes back at this client's next call, \
                 or else to the error queue"
            ))),
        }
    }

    fn give_back(&mut self, cause: Error) -> Error {
        let routing = &mut self.0.routing;
        let fate = match routing.disclaim_delivery(routing.home.default_limits()) {
            Some(Ok(true)) => "it stays queued",
            Some(Err(_)) => "it goes back at this client's next call, or else to the error queue",
            _ => "it could not be put back",
        };
        (cause.kind()).because(format!("a message cannot be given, and {fate}: {cause}"))
    }
}
