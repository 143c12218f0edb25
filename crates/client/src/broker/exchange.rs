//! The Broker's requests and replies, on a client's session.

use std::time::{Duration, Instant};

use atmiq_proto::{
    format::event::{Code, NewClient, Refusal, Verdict},
    model::{ErrorKind, LARGEST_MESSAGE},
    wire::{
        Acknowledgement, Attachment, BrokerReply, ClientStatus, FRAME_OVERHEAD, Incoming,
        Operation, encoded_len,
        request::{Attach, Operate},
    },
};

use crate::{CallOptions, Client, session::CallLimits};

pub(super) fn unexpected_reply() -> Refusal {
    Code::BrokerFailure.because("the daemon's reply does not fit the request")
}

pub(super) fn attach(
    client: &mut Client,
    id: Option<String>,
    new: Option<NewClient>,
    may_reconnect: bool,
) -> Verdict<(Attachment, ClientStatus)> {
    let request = Attach {
        id,
        new,
        may_reconnect,
    };
    check_size(client, &request)?;
    client.session().ask(request)?
}

/// What sends or acknowledges belongs to the client's transaction, if it has one.
pub(super) fn call(
    client: &mut Client,
    attachment: Attachment,
    operation: Operation,
) -> Verdict<BrokerReply> {
    check_size(client, &operation)?;
    let is_work = matches!(operation, Operation::Send { .. } | Operation::Absorb(_));
    let request = |transaction| Operate {
        attachment,
        transaction,
        operation,
    };
    match is_work {
        true => client.coordinator().work(request, CallOptions::default())?,
        false => client.session().ask(request(None))?,
    }
}

/// Acknowledges nothing. Gives no events if none comes within `wait`.
pub(super) fn get(
    client: &mut Client,
    attachment: Attachment,
    max: u32,
    wait: Duration,
) -> Verdict<Vec<Incoming>> {
    let deadline = Instant::now().checked_add(wait);
    let request = |wait| Operate {
        attachment,
        transaction: None,
        operation: Operation::Get {
            acknowledge: Acknowledgement::Nothing,
            max,
            wait,
        },
    };
    let events = |reply| match reply {
        BrokerReply::Events(events) => Ok(events),
        _ => Err(unexpected_reply()),
    };
    // Look first, so that however short the wait, what is there is found.
    let found = events(client.session().ask(request(false))??)?;
    if !found.is_empty() || wait.is_zero() {
        return Ok(found);
    }
    match client
        .session()
        .ask_within(request(true), CallLimits::until(deadline))
    {
        Err(error) if error.kind() == ErrorKind::TimedOut => Ok(Vec::new()),
        reply => events(reply??),
    }
}

/// The daemon would cut off a client whose frame is too large.
fn check_size(client: &mut Client, request: &impl serde::Serialize) -> Verdict<()> {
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
