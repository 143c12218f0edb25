//! One page of a queue's messages.

use atmiq_client::Client;
use atmiq_proto::{
    model::{Error, MessageId, QueuePath, Result, Timestamp},
    wire::{Browsed, Cursor, MessageFilter},
};
use serde::Serialize;

use super::{Reader, Record, readable::Readable};

#[derive(Serialize)]
pub struct Page {
    pub messages: Vec<Shown>,
    /// Where the next page starts.
    pub next: Option<String>,
}

#[derive(Serialize)]
pub struct Shown {
    #[serde(skip)]
    pub browsed: Browsed,
    #[serde(flatten)]
    record: Record,
    size: u32,
    pub age_seconds: u64,
    /// Whether only the start of the body is here.
    pub cut: bool,
    pub readable: Readable,
}

/// How many bytes of each body to show.
#[derive(Clone, Copy)]
pub struct Detail {
    pub largest_body: u64,
    /// A hex dump is slow to make, and its start does not depend on the rest.
    pub largest_dump: usize,
}

impl Detail {
    pub const fn up_to(largest_body: u64) -> Self {
        Self {
            largest_body,
            largest_dump: usize::MAX,
        }
    }
}

pub fn parse_cursor(text: &str) -> std::result::Result<Cursor, &'static str> {
    let cursor = hex::decode(text).ok();
    (cursor.and_then(|bytes| postcard::from_bytes(&bytes).ok()))
        .ok_or("write it as the page before gave it")
}

impl Page {
    pub fn starting(
        client: &mut Client,
        queue: &QueuePath,
        choice: &MessageFilter,
        from: Option<Cursor>,
        (count, detail): (usize, Detail),
    ) -> Result<Self> {
        let (ids, next) = client.admin().page_of_ids(queue, choice, from, count)?;
        let next = next.and_then(|cursor| postcard::to_stdvec(&cursor).ok());
        Ok(Self {
            next: next.map(hex::encode),
            ..Self::of(client, queue, &ids, detail)?
        })
    }

    /// Leaves out those that the queue does not have.
    pub fn of(
        client: &mut Client,
        queue: &QueuePath,
        ids: &[MessageId],
        Detail {
            largest_body,
            largest_dump,
        }: Detail,
    ) -> Result<Self> {
        let (mut messages, reader) = (Vec::new(), Reader::default());
        let show = |browsed: Browsed| Shown {
            record: Record::from(&browsed),
            size: browsed.size,
            age_seconds: (Timestamp::now().since(browsed.message.enqueued_at)).as_secs(),
            cut: u64::from(browsed.size) > largest_body,
            readable: reader.read(&browsed.message, largest_dump),
            browsed,
        };
        (client.admin()).read_messages(queue, ids, largest_body, |found| {
            messages.extend(found.map(show));
            Ok::<_, Error>(())
        })?;
        Ok(Self {
            messages,
            next: None,
        })
    }
}
