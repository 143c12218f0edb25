//! A handle's connection to the daemon: losing it, and making it again.

use std::{
    ffi::c_int,
    sync::atomic::{AtomicI32, Ordering},
    time::Duration,
};

use atmiq_client::{Client, Timeout};
use atmiq_proto::{
    format::event::{Code, Refusal, Verdict},
    wire::{
        Acknowledgement, Attachment, BrokerReply, ClientStatus, Incoming, NewClient, Operation,
    },
};

use super::{held::Held, types::*};

/// In milliseconds, or negative for no limit.
pub(super) static TIMEOUT: AtomicI32 = AtomicI32::new(30_000);

fn timeout() -> Timeout {
    let millis = u64::try_from(TIMEOUT.load(Ordering::Relaxed));
    millis.map_or(Timeout::Never, |ms| {
        Timeout::After(Duration::from_millis(ms))
    })
}

pub(super) fn unexpected_reply() -> Refusal {
    Code::BrokerFailure.because("the daemon's reply does not fit the request")
}

pub(super) struct Link {
    pub client: Client,
    /// `None` for the daemon at `ATMIQ_ADDR`.
    pub address: Option<String>,
    pub held: Held,
    /// A transactional client's open transaction. It outlasts the connection, so that no later
    /// call commits by itself.
    pub transaction: Option<i64>,
    /// Connection states that the callback has yet to hear of.
    pub news: Vec<c_int>,
    /// Set once the handle is freed, for threads that were already in a call.
    pub is_closed: bool,
    attachment: Option<Attachment>,
    /// Set if it reconnects by itself.
    identity: Option<(String, NewClient)>,
}

impl Link {
    pub fn open(
        address: Option<String>,
        id: Option<String>,
        new: Option<NewClient>,
        may_exist: bool,
        reconnects: bool,
    ) -> Verdict<(Self, ClientStatus)> {
        let mut client = Client::detached(address.as_deref());
        client.set_timeout(timeout());
        let (attachment, status) = client.broker_attach(id, new, may_exist)?;
        let link = Self {
            client,
            address,
            held: Held::default(),
            transaction: None,
            news: Vec::new(),
            is_closed: false,
            attachment: Some(attachment),
            identity: reconnects.then(|| (status.id.clone(), status.settings.clone())),
        };
        Ok((link, status))
    }

    fn lose(&mut self) {
        if self.attachment.take().is_some() {
            self.client = Client::detached(self.address.as_deref());
            self.held.lose();
            self.news.push(AW_CONNECT_STATE_DISCONNECTED);
        }
    }

    pub fn is_connected(&mut self) -> bool {
        if !self.client.is_connected() {
            self.lose();
        }
        self.attachment.is_some()
    }

    /// Reconnects first, if that is needed and allowed.
    pub fn attachment(&mut self) -> Verdict<Attachment> {
        if self.is_closed {
            return Err(Code::InvalidClient.because("the client was disconnected"));
        }
        self.is_connected();
        self.client.set_timeout(timeout());
        if let Some(attachment) = self.attachment {
            return Ok(attachment);
        }
        let (None, Some((id, settings))) = (self.transaction, self.identity.clone()) else {
            return Err(Code::ConnectionClosed.because("the connection to the daemon was lost"));
        };
        let (attachment, _) = self.client.broker_attach(Some(id), Some(settings), true)?;
        let unheard = self.news.pop_if(|s| *s == AW_CONNECT_STATE_DISCONNECTED);
        self.news.push(match unheard {
            Some(_) => AW_CONNECT_STATE_RECONNECTED,
            None => AW_CONNECT_STATE_CONNECTED,
        });
        Ok(*self.attachment.insert(attachment))
    }

    fn watch<T>(&mut self, result: Verdict<T>) -> Verdict<T> {
        result.inspect_err(|refusal| {
            if refusal.code == Code::ConnectionClosed {
                self.lose();
            }
        })
    }

    /// Never reconnects, for an operation that was decided on with this attachment in mind.
    pub fn call_as(&mut self, attachment: Attachment, what: Operation) -> Verdict<BrokerReply> {
        let result = self.client.broker_call(attachment, what);
        self.watch(result)
    }

    pub fn call(&mut self, what: Operation) -> Verdict<BrokerReply> {
        let attachment = self.attachment()?;
        self.call_as(attachment, what)
    }

    pub fn get(&mut self, max: u32, wait: Duration) -> Verdict<Vec<Incoming>> {
        let attachment = self.attachment()?;
        let result = self.client.broker_get(attachment, max, wait);
        let events = self.watch(result)?;
        if !events.is_empty() {
            self.held.add(events.iter().map(|event| event.receipt));
        }
        Ok(events)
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
            self.identity = None;
        }
        if self.transaction.take().is_some() {
            let _ = self.client.rollback();
        }
        let result = self.call(farewell).map(drop);
        self.lose();
        self.news.clear();
        self.is_closed = true;
        result
    }
}
