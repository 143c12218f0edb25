//! Shorthand for queues and for the command.

use std::process::Output;

use atmiq::{Client, Dequeue, ErrorKind, MessageId, NewMessage, QueuePath};
use serde_json::Value;

use super::{Site, succeeds, wait_until};

/// In the default space, unless it names one.
pub fn queue(name: &str) -> QueuePath {
    let path = name.parse().or_else(|_| format!("QSPACE/{name}").parse());
    path.unwrap()
}

pub fn put(client: &mut Client, name: &str, body: impl Into<Vec<u8>>) -> MessageId {
    let message = NewMessage::new(body.into());
    client.enqueue(&queue(name), message).unwrap().id
}

/// Takes all that is ready, in one commit.
pub fn drain(client: &mut Client, name: &str) -> Vec<String> {
    let drained = client.transact(None, |client| {
        let mut bodies = Vec::new();
        loop {
            match client.dequeue(&queue(name), Dequeue::default()) {
                Ok(message) => bodies.push(String::from_utf8(message.content.data.into()).unwrap()),
                Err(error) if error.kind() == ErrorKind::NoMessage => return Ok(bodies),
                Err(error) => return Err(error),
            }
        }
    });
    drained.unwrap()
}

pub fn await_reader(client: &mut Client) {
    wait_until(|| client.queues().unwrap().iter().any(|q| q.waiting == 1));
}

/// Runs a command whose arguments have no blanks.
pub fn run(site: &Site, words: &str) -> Output {
    site.run(&words.split(' ').collect::<Vec<_>>(), b"")
}

#[track_caller]
pub fn report(site: &Site, words: &str) -> Value {
    serde_json::from_str(&succeeds(run(site, &format!("{words} --json")))).unwrap()
}
