//! Dequeues outside a transaction: telling the daemon whether their replies arrived.

use std::{
    hash::{BuildHasher, RandomState},
    time::{Duration, Instant},
};

use atmiq_proto::{
    model::{DeliveryId, Dequeue, Error, ErrorKind, Message, QueuePath, Result, Timestamp},
    wire::{Reply, Request, request},
};

use super::{
    CallOptions, Client, Timeout,
    connection::{Failure, Patience},
    unexpected_reply,
};

/// How long a client that is leaving tries to reach a daemon that has replaced its own.
const LAST_WORD_PATIENCE: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Reader {
    /// The last id that this client gave out, for its own daemon or another.
    named: Option<DeliveryId>,
    /// The last dequeue that may have taken messages from this client's own daemon.
    last: Option<Taken>,
}

#[derive(Clone, Copy)]
struct Taken {
    id: DeliveryId,
    received: bool,
    /// Whether the daemon can no longer find that out by itself.
    must_tell: bool,
}

impl Taken {
    fn request(self) -> request::Settle {
        request::Settle {
            last: self.id,
            received: self.received,
        }
    }
}

impl Reader {
    pub fn note_new_daemon(&mut self) {
        self.last.iter_mut().for_each(|last| last.must_tell = true);
    }

    fn next_id(&mut self) -> DeliveryId {
        let named = self.named.get_or_insert_with(|| DeliveryId {
            // The keys are random, but a forked child has its parent's.
            reader: RandomState::new().hash_one((std::process::id(), Timestamp::now())) | 1,
            number: 0,
        });
        named.number += 1;
        *named
    }
}

impl Client {
    /// One request on the present connection, after anything that its daemon must hear first.
    pub(super) fn exchange(
        &mut self,
        request: &Request,
        patience: Patience,
    ) -> std::result::Result<Result<Reply>, Failure> {
        let connection = self.connection.as_mut().ok_or(Failure::NotTaken)?;
        if let Some(last) = self.reader.last.filter(|last| last.must_tell) {
            let told = connection.call(&last.request().into(), patience);
            if told.map_err(|_| Failure::NotTaken)?.is_ok() {
                self.reader.last = None;
            }
        }
        let answer = connection.call(request, patience);
        if let Some(id) = request.delivery() {
            let received = match &answer {
                Ok(Ok(Reply::Message(_) | Reply::Messages(_))) => true,
                Ok(Err(error)) if error.kind().outcome_is_unknown() => false,
                Err(Failure::Broken(_)) => false,
                _ => return answer,
            };
            self.reader.last = Some(Taken {
                id,
                received,
                must_tell: !received,
            });
        }
        answer
    }

    /// Dequeues, and has `accept` make of the reply what the caller gets. Outside a transaction,
    /// messages that do not get that far go back to their places.
    pub(super) fn take<T>(
        &mut self,
        queue: &QueuePath,
        mut options: Dequeue,
        mut call: CallOptions,
        accept: impl FnOnce(Vec<Message>) -> Result<T>,
    ) -> Result<T> {
        self.forget_parent();
        call.outside_transaction |= options.peek;
        let is_final = !options.peek && self.joined(call).is_none();
        let deadline = call.timeout.or(self.timeout).deadline(Instant::now());
        let messages = loop {
            options.delivery = is_final.then(|| self.reader.next_id());
            let request = |transaction| request::Dequeue {
                transaction,
                queue: queue.clone(),
                options,
            };
            match self.queue_work(&queue.space, request, call) {
                Ok(messages) => break messages,
                Err(error) if is_final => self.recover_from(error, deadline, call)?,
                Err(error) => return Err(error),
            }
            if let Some(end) = deadline {
                call.timeout = Timeout::After(end.saturating_duration_since(Instant::now()));
            }
        };
        let accepted = accept(messages);
        match (&accepted, self.last_source()) {
            (Ok(_), Some(source)) if is_final => {
                source.connection.iter_mut().for_each(|c| c.acknowledge());
            }
            (Err(cause), _) if !options.peek => return Err(self.give_back(cause.clone(), call)),
            _ => {}
        }
        accepted
    }

    /// The client, this one or a node's, whose daemon may have given messages to the last dequeue.
    fn last_source(&mut self) -> Option<&mut Self> {
        let id = self.reader.named?;
        let is_source = |client: &Self| client.reader.last.is_some_and(|last| last.id == id);
        if is_source(self) {
            return Some(self);
        }
        let mut nodes = self.resources.nodes.links.iter_mut().map(|l| l.client());
        nodes.find(|node| is_source(node))
    }

    /// Has the messages of a dequeue whose reply was lost put back. Succeeds if it is worth repeating.
    fn recover_from(
        &mut self,
        error: Error,
        deadline: Option<Instant>,
        call: CallOptions,
    ) -> Result<()> {
        let patience = Patience {
            interruptible: call.interruptible,
            ..Patience::until(deadline.or(self.steady_patience().deadline))
        };
        let Some(source) = self.last_source() else {
            return Err(error);
        };
        let settled = source.disclaim(patience);
        // Or a later dequeue would pass for word that this one arrived.
        self.reader.named = None;
        match (settled, error.kind()) {
            (Ok(_), ErrorKind::DaemonLost) => Ok(()),
            (Ok(_), kind) => Err(kind.because(format!("no message was taken: {error}"))),
            (Err(_), kind) => Err(kind.because(format!(
                "{error}; a message that it took goes back at this client's next call, \
                 or else to the error queue"
            ))),
        }
    }

    /// Dooms the transaction that took messages which cannot reach the caller, or returns them.
    pub fn give_back(&mut self, cause: Error, call: CallOptions) -> Error {
        if let Some(transaction) = &mut self.transaction
            && !call.outside_transaction
        {
            transaction.doom(&cause);
            return cause;
        }
        let patience = self.steady_patience();
        let settled = self.last_source().map(|source| source.disclaim(patience));
        self.reader.named = None;
        let fate = match settled {
            Some(Ok(true)) => "it stays queued",
            Some(Err(_)) => "it goes back at this client's next call, or else to the error queue",
            _ => "it could not be put back",
        };
        (cause.kind()).because(format!("a message cannot be given, and {fate}: {cause}"))
    }

    /// Tells the daemon, or its successor, that the last dequeue gave the caller nothing.
    fn disclaim(&mut self, patience: Patience) -> Result<bool> {
        let mut last = self.reader.last.take().ok_or_else(unexpected_reply)?;
        (last.received, last.must_tell) = (false, true);
        let settled = self.keep_asking(last.request(), patience, |_| false);
        self.reader.last = settled.is_err().then_some(last).or(self.reader.last);
        Ok(settled?.returned)
    }
}

impl Drop for Client {
    /// The daemon that gave the last message may have died before it could note that it arrived.
    fn drop(&mut self) {
        if self.generation.is_current()
            && let Some(last) = self.reader.last.take()
            && (last.must_tell || !self.is_connected())
        {
            let patience = Patience::until(Some(Instant::now() + LAST_WORD_PATIENCE));
            let _ = self.ask(last.request(), patience);
        }
    }
}
