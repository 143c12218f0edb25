//! Telling the daemon whether the reply to a dequeue outside a transaction arrived.

use std::time::Duration;

use atmiq_proto::{
    model::{DeliveryId, Result},
    wire::{Reply, Request, request::Settle, unexpected_reply},
};

use super::{CallLimits, Connection, Failure, Session, connection::Connected};

/// How long a client that is leaving tries to reach a daemon that has replaced its own.
const LAST_WORD_WAIT: Duration = Duration::from_millis(250);

/// For a dequeue that may have taken messages.
#[derive(Clone, Copy)]
pub(super) struct Receipt {
    id: DeliveryId,
    received: bool,
    /// Whether the daemon can no longer find that out by itself.
    is_due: bool,
}

impl Receipt {
    pub fn make_due(&mut self) {
        self.is_due = true;
    }

    fn request(self) -> Settle {
        Settle {
            last: self.id,
            received: self.received,
        }
    }
}

impl Session {
    /// One request on the present connection, after anything that its daemon must hear first.
    pub(super) fn exchange(
        &mut self,
        request: &Request,
        limits: CallLimits,
    ) -> Connected<Result<Reply>> {
        let connection = self.connection.as_mut().ok_or(Failure::NotTaken)?;
        if let Some(last) = self.last_dequeue.filter(|last| last.is_due) {
            let told = connection.call(&last.request().into(), limits);
            if told.map_err(|_| Failure::NotTaken)?.is_ok() {
                self.last_dequeue = None;
            }
        }
        let answer = connection.call(request, limits);
        if let Some(id) = request.delivery() {
            let received = match &answer {
                Ok(Ok(Reply::Message(_) | Reply::Messages(_))) => true,
                Ok(Err(error)) if error.kind().outcome_is_unknown() => false,
                Err(Failure::Broken(_)) => false,
                _ => return answer,
            };
            self.last_dequeue = Some(Receipt {
                id,
                received,
                is_due: !received,
            });
        }
        answer
    }

    /// Whether its daemon may have given messages to that dequeue.
    pub(crate) fn has_served(&self, id: DeliveryId) -> bool {
        self.last_dequeue.is_some_and(|last| last.id == id)
    }

    /// Lets the daemon see that the last dequeue's messages are in the caller's hands.
    pub(crate) fn acknowledge(&mut self) {
        self.connection.iter_mut().for_each(Connection::acknowledge);
    }

    /// Tells the daemon, or its successor, that the last dequeue gave the caller nothing.
    /// Says whether messages went back.
    pub(crate) fn disclaim(&mut self, limits: CallLimits) -> Result<bool> {
        let mut last = self.last_dequeue.take().ok_or_else(unexpected_reply)?;
        (last.received, last.is_due) = (false, true);
        let settled = self.keep_asking(last.request(), limits, |_| false);
        Ok((settled.inspect_err(|_| self.last_dequeue = Some(last))?).returned)
    }
}

impl Drop for Session {
    /// The daemon that gave the last message may have died before it could note that it arrived.
    fn drop(&mut self) {
        if self.generation.is_current()
            && let Some(last) = self.last_dequeue.take()
            && (last.is_due || !self.is_connected())
        {
            let _ = self.ask_within(last.request(), CallLimits::within(LAST_WORD_WAIT));
        }
    }
}
