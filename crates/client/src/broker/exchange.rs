//! The Broker's requests and replies, on a client's session.

use std::time::{Duration, Instant};

use atmiq_proto::{
    format::event::{Code, Verdict},
    model::{ErrorKind, LARGEST_MESSAGE},
    wire::{
        Attachment, Call, FRAME_OVERHEAD, Incoming, Joins, Operation, encoded_len,
        request::{GetEvents, Operate},
    },
};
use serde::Serialize;

use crate::{CallOptions, Client, session::CallLimits};

pub(super) fn ask<T>(
    client: &mut Client,
    request: impl Call<Reply = Verdict<T>> + Serialize,
) -> Verdict<T> {
    check_size(client, &request)?;
    client.session().ask(request)?
}

/// What sends or acknowledges belongs to the client's transaction, if it has one.
pub(super) fn call(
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

/// Acknowledges nothing. Gives no events if none comes within `wait`.
pub(super) fn get(
    client: &mut Client,
    attachment: Attachment,
    max: u32,
    wait: Duration,
) -> Verdict<Vec<Incoming>> {
    let limits = CallLimits::until(Instant::now().checked_add(wait));
    let request = |wait| GetEvents {
        attachment,
        max,
        wait,
    };
    // Look first, so that however short the wait, what is there is found.
    let found = ask(client, request(false))?;
    if !found.is_empty() || wait.is_zero() {
        return Ok(found);
    }
    match client.session().ask_within(request(true), limits) {
        Err(error) if error.kind() == ErrorKind::TimedOut => Ok(Vec::new()),
        reply => reply?,
    }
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
