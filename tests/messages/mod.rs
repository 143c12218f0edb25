//! What a message can have and a queue can do, beyond first in and first out.

mod failures;
mod groups;
mod headers;
mod leases;
mod selectors;
mod temporary;
mod times;
mod unique_ids;

use atmiq::{Client, Dequeue, Enqueued, ErrorKind, HeaderValue, Message, NewMessage, Result};

use crate::common::{Site, queues::queue};

/// With these settings for the queue `Q`.
fn site(settings: &str) -> Site {
    Site::configured(&format!(
        "[space.QSPACE.queue.'@']\n[space.QSPACE.queue.Q]\n{settings}"
    ))
}

fn with_header<'a>(body: &str, name: &str, value: impl Into<HeaderValue<'a>>) -> NewMessage {
    let mut message = NewMessage::new(body.to_owned());
    message.content.headers.set(name, value).unwrap();
    message
}

fn send(client: &mut Client, message: NewMessage) -> Result<Enqueued> {
    client.enqueue(&queue("Q"), message)
}

fn take(client: &mut Client, options: Dequeue) -> Option<Message> {
    match client.dequeue(&queue("Q"), options) {
        Err(error) if error.kind() == ErrorKind::NoMessage => None,
        other => Some(other.unwrap()),
    }
}

fn text(message: Message) -> String {
    String::from_utf8(message.content.data.into()).unwrap()
}

/// The body of the next message, or "".
fn next(client: &mut Client) -> String {
    take(client, Dequeue::default())
        .map(text)
        .unwrap_or_default()
}

fn in_transaction(site: &Site) -> Client {
    let mut client = site.client();
    client.begin(None).unwrap();
    client
}

fn kind<T>(result: Result<T>) -> Option<ErrorKind> {
    result.err().map(|error| error.kind())
}
