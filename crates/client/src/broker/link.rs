//! A handle's connection to the daemon: requests on it, losing it, and making it again.

use std::{
    sync::atomic::{AtomicI32, Ordering},
    time::{Duration, Instant},
};

use atmiq_proto::{
    format::event::{Code, Verdict},
    model::{ErrorKind, LARGEST_MESSAGE},
    wire::{
        Acknowledgement, Attachment, Call, ClientStatus, FRAME_OVERHEAD, Incoming, Joins,
        Operation, encoded_len,
        request::{Attach, AwaitEvents, GetEvents, Operate},
    },
};
use serde::Serialize;

use super::held::Held;
use crate::{CallOptions, Client, Timeout, transport::Sleeper};

/// For all calls of the process but waits for events. Negative for no limit.
pub static TIMEOUT_MILLIS: AtomicI32 = AtomicI32::new(30_000);

fn timeout() -> Timeout {
    let millis = u64::try_from(TIMEOUT_MILLIS.load(Ordering::Relaxed));
    millis.map_or(Timeout::Never, |ms| {
        Timeout::After(Duration::from_millis(ms))
    })
}

/// What has become of a handle's connection, numbered as `AW_CONNECT_STATE_`.
#[derive(Clone, Copy, PartialEq)]
pub enum ConnectionState {
    Disconnected = 0,
    Connected = 1,
    /// Lost and made again within one call.
    Reconnected = 2,
}

pub(super) struct Link {
    pub client: Client,
    pub held: Held,
    /// A transactional client's open transaction. It outlasts the connection, so that no later
    /// call commits by itself.
    pub transaction: Option<i64>,
    /// What the connection callback has yet to hear of.
    pub changes: Vec<ConnectionState>,
    /// `None` for the daemon at `ATMIQ_ADDR`.
    address: Option<String>,
    attachment: Option<Attachment>,
    /// Set if it reconnects by itself.
    reattach: Option<Attach>,
}

impl Link {
    pub fn open(
        address: Option<String>,
        attach: Attach,
        reconnects: bool,
    ) -> Verdict<(Self, ClientStatus)> {
        let mut client = Client::detached(address.as_deref());
        client.set_timeout(timeout());
        let (attachment, status) = ask(&mut client, attach)?;
        let link = Self {
            client,
            held: Held::default(),
            transaction: None,
            changes: Vec::new(),
            address,
            attachment: Some(attachment),
            reattach: reconnects.then(|| Attach {
                id: Some(status.id.clone()),
                new: Some(status.settings.clone()),
                may_reconnect: true,
            }),
        };
        Ok((link, status))
    }

    fn lose(&mut self) {
        if self.attachment.take().is_some() {
            self.client = Client::detached(self.address.as_deref());
            self.held.lose();
            self.changes.push(ConnectionState::Disconnected);
        }
    }

    pub fn is_connected(&mut self) -> bool {
        if !self.client.session().is_connected() {
            self.lose();
        }
        self.attachment.is_some()
    }

    /// Reconnects first, if that is needed and allowed.
    pub fn attachment(&mut self) -> Verdict<Attachment> {
        use ConnectionState::{Connected, Disconnected, Reconnected};
        self.is_connected();
        self.client.set_timeout(timeout());
        if let Some(attachment) = self.attachment {
            return Ok(attachment);
        }
        let (None, Some(attach)) = (self.transaction, self.reattach.clone()) else {
            return Err(Code::ConnectionClosed.because("the connection to the daemon was lost"));
        };
        let (attachment, _) = ask(&mut self.client, attach)?;
        let unheard = self.changes.pop_if(|state| *state == Disconnected);
        (self.changes).push(unheard.map_or(Connected, |_| Reconnected));
        Ok(*self.attachment.insert(attachment))
    }

    fn note_loss<T>(&mut self, result: Verdict<T>) -> Verdict<T> {
        result.inspect_err(|refusal| {
            if refusal.code == Code::ConnectionClosed {
                self.lose();
            }
        })
    }

    /// Never reconnects, for an operation that was decided on with this attachment in mind.
    pub fn call_as(&mut self, attachment: Attachment, what: Operation) -> Verdict<()> {
        let result = operate(&mut self.client, attachment, what);
        self.note_loss(result)
    }

    pub fn call(&mut self, what: Operation) -> Verdict<()> {
        let attachment = self.attachment()?;
        self.call_as(attachment, what)
    }

    pub fn ask<T, C>(&mut self, request: impl FnOnce(Attachment) -> C) -> Verdict<T>
    where
        C: Call<Reply = Verdict<T>> + Serialize,
    {
        let request = request(self.attachment()?);
        let result = ask(&mut self.client, request);
        self.note_loss(result)
    }

    /// Gives what is there now. It can first acknowledge everything, outside any transaction.
    pub fn get(&mut self, max: u32, acknowledges: bool) -> Verdict<Vec<Incoming>> {
        let events = self.ask(|attachment| GetEvents {
            attachment,
            max,
            wait: false,
            acknowledges,
        })?;
        if acknowledges {
            self.held.remove(&Acknowledgement::Everything);
        }
        Ok(self.hold(events))
    }

    /// Gives no events if `end` comes first, or the sleeper is woken.
    pub fn await_events(
        &mut self,
        max: u32,
        end: Option<Instant>,
        sleeper: &Sleeper,
    ) -> Verdict<Vec<Incoming>> {
        let request = GetEvents {
            attachment: self.attachment()?,
            max,
            wait: true,
            acknowledges: false,
        };
        let found = match self.client.session().ask_asleep(request, end, sleeper) {
            Err(error) if matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::Interrupted) => {
                Ok(Vec::new())
            }
            reply => reply.unwrap_or_else(|error| Err(error.into())),
        };
        self.note_loss(found).map(|events| self.hold(events))
    }

    /// Has the daemon say when there may be an event. It takes none.
    pub fn watch(&mut self) {
        if let Some(attachment) = self.attachment {
            self.client.session().watch(AwaitEvents(attachment));
        }
    }

    fn hold(&mut self, events: Vec<Incoming>) -> Vec<Incoming> {
        if !events.is_empty() {
            self.held.add(events.iter().map(|event| event.receipt));
        }
        events
    }

    /// Puts what is unacknowledged back in the queue.
    pub fn release(&mut self) {
        if let Some(attachment) = self.attachment
            && self.call_as(attachment, Operation::Release).is_err()
        {
            // Ending the connection has the same effect.
            self.lose();
        }
        self.held.remove(&Acknowledgement::Everything);
    }

    pub fn close(&mut self, farewell: Operation) -> Verdict<()> {
        if farewell == Operation::Disconnect {
            self.reattach = None;
        }
        if self.transaction.take().is_some() {
            let _ = self.client.rollback();
        }
        let result = self.call(farewell);
        self.lose();
        result
    }
}

fn ask<T>(client: &mut Client, request: impl Call<Reply = Verdict<T>> + Serialize) -> Verdict<T> {
    check_size(client, &request)?;
    client.session().ask(request)?
}

/// What sends or acknowledges belongs to the client's transaction, if it has one.
pub(super) fn operate(
    client: &mut Client,
    attachment: Attachment,
    operation: Operation,
) -> Verdict<()> {
    let request = Operate {
        attachment,
        transaction: None,
        operation,
    };
    if let Joins::Nothing = Operate::NATURE(&request).joins {
        return ask(client, request);
    }
    check_size(client, &request)?;
    let request = |transaction| Operate {
        transaction,
        ..request
    };
    client.coordinator().work(request, CallOptions::default())?
}

/// The daemon would cut off a client whose frame is too large.
fn check_size(client: &mut Client, request: &impl Serialize) -> Verdict<()> {
    let size = encoded_len(request) as u64;
    let connection = client.session().connection();
    let max = connection.map_or(LARGEST_MESSAGE, |open| open.max_message_size);
    if size > max.max(FRAME_OVERHEAD / 2) {
        return Err(Code::OutOfRange.because(format!(
            "the call is too large: it has {size} bytes; the daemon's max_message_size is {max}"
        )));
    }
    Ok(())
}
