//! The calls of a Broker client.

use std::time::{Duration, Instant};

use atmiq_proto::{
    format::event::{Code, Verdict},
    model::{ErrorKind, LARGEST_MESSAGE},
    wire::{
        Acknowledgement, Attachment, BrokerReply, ClientStatus, Incoming, NewClient, Operation,
        request,
    },
};

use super::{CallOptions, Client, connection::Patience, unexpected_reply};

impl Client {
    pub fn broker_attach(
        &mut self,
        id: Option<String>,
        new: Option<NewClient>,
        may_reconnect: bool,
    ) -> Verdict<(Attachment, ClientStatus)> {
        let request = request::Attach {
            id,
            new,
            may_reconnect,
        };
        self.check_broker_size(&request)?;
        self.ask(request, self.steady_patience())?
    }

    /// What sends or acknowledges belongs to the current transaction, if there is one.
    pub fn broker_call(
        &mut self,
        attachment: Attachment,
        operation: Operation,
    ) -> Verdict<BrokerReply> {
        self.check_broker_size(&operation)?;
        let is_work = matches!(
            operation,
            Operation::Send { .. } | Operation::Get { .. } | Operation::Absorb(_)
        );
        let request = |transaction| request::Operate {
            attachment,
            transaction,
            operation,
        };
        match is_work {
            true => self.work(request, CallOptions::default())?,
            false => self.ask(request(None), self.steady_patience())?,
        }
    }

    /// Acknowledges nothing. Gives no events if none comes within `wait`.
    pub fn broker_get(
        &mut self,
        attachment: Attachment,
        max: u32,
        wait: Duration,
    ) -> Verdict<Vec<Incoming>> {
        let deadline = Instant::now().checked_add(wait);
        // Look first, so that however short the wait, what is there is found.
        for waits in [false, true] {
            let get = Operation::Get {
                acknowledge: Acknowledgement::Nothing,
                max,
                wait: waits,
            };
            let request = request::Operate {
                attachment,
                transaction: None,
                operation: get,
            };
            let patience = if waits {
                Patience::until(deadline)
            } else {
                self.steady_patience()
            };
            let reply = match self.ask(request, patience) {
                Err(error) if waits && error.kind() == ErrorKind::TimedOut => break,
                reply => reply??,
            };
            match reply {
                BrokerReply::Events(events) if events.is_empty() && !wait.is_zero() => {}
                BrokerReply::Events(events) => return Ok(events),
                _ => return Err(unexpected_reply().into()),
            }
        }
        Ok(Vec::new())
    }

    /// The daemon would cut off a client whose frame is too large.
    fn check_broker_size(&self, request: &impl serde::Serialize) -> Verdict<()> {
        let size = atmiq_proto::wire::encoded_len(request) as u64;
        let connection = self.connection.as_ref();
        let max = connection.map_or(LARGEST_MESSAGE, |open| open.max_message_size());
        if size > max.max(atmiq_proto::wire::FRAME_OVERHEAD / 2) {
            return Err(Code::OutOfRange.because(format!(
                "the call is too large: it has {size} bytes; the daemon's max_message_size is {max}"
            )));
        }
        Ok(())
    }
}
