//! What an ordinary client does with topics: all of it can belong to a transaction.

use atmiq_proto::{
    format::record::resolve_fields,
    model::{Content, Name, Publication, Result, TransactionId},
    wire::{Feed, Reply, Request, StreamReply, StreamRequest},
};
use bytes::Bytes;

use super::{CallOptions, Client, stores::Vault, unexpected_reply};

pub(super) fn stream_reply(reply: Reply) -> Result<StreamReply> {
    match reply {
        Reply::Stream(reply) => Ok(*reply),
        _ => Err(unexpected_reply()),
    }
}

fn number(reply: StreamReply) -> Result<i64> {
    match reply {
        StreamReply::Number(number) => Ok(number),
        _ => Err(unexpected_reply()),
    }
}

fn bookmarks(reply: StreamReply) -> Result<(u64, Bytes)> {
    match reply {
        StreamReply::Bookmarks(version, value) => Ok((version, value)),
        _ => Err(unexpected_reply()),
    }
}

impl Client {
    /// Publishes one message, in the current transaction if there is one. Outside one it is on
    /// disk when this returns. A [`Stream`](crate::Stream) is much faster for many.
    pub fn publish(&mut self, publication: Publication) -> Result<()> {
        self.publish_with(publication, CallOptions::default())
    }

    pub fn publish_with(&mut self, publication: Publication, call: CallOptions) -> Result<()> {
        self.send_publication(StreamRequest::Post, publication, call)
            .map(drop)
    }

    /// Posts an event. Gives the number of durable subscriptions that it is for.
    pub fn post(&mut self, event: Publication, call: CallOptions) -> Result<i64> {
        self.send_publication(StreamRequest::PostEvent, event, call)
    }

    fn send_publication(
        &mut self,
        request: fn(Option<TransactionId>, Publication) -> StreamRequest,
        publication: Publication,
        call: CallOptions,
    ) -> Result<i64> {
        if self.connection.is_none() && !self.in_transaction() {
            self.attach()?;
        }
        self.check_content(&Content::new(
            publication.buffer_type,
            publication.data.clone(),
        ))?;
        self.topic_work(|transaction| request(transaction, publication), call)
            .and_then(number)
    }

    pub fn add_feed(&mut self, mut feed: Feed) -> Result<i64> {
        feed.filter.iter_mut().for_each(resolve_fields);
        self.stream_call(
            StreamRequest::AddFeed(Box::new(feed)),
            self.steady_patience(),
        )
        .and_then(number)
    }

    pub fn remove_feed(&mut self, handle: i64) -> Result<()> {
        self.stream_call(StreamRequest::RemoveFeed(handle), self.steady_patience())
            .map(drop)
    }

    pub fn about_topic(
        &mut self,
        topic: &Name,
        call: atmiq_proto::wire::TopicCall,
    ) -> Result<atmiq_proto::wire::TopicStep> {
        let request = StreamRequest::Topic(topic.clone(), call);
        match self.stream_call(request, self.steady_patience())? {
            StreamReply::Topic(step) => Ok(step),
            _ => Err(unexpected_reply()),
        }
    }

    fn topic_work(
        &mut self,
        request: impl FnOnce(Option<TransactionId>) -> StreamRequest,
        call: CallOptions,
    ) -> Result<StreamReply> {
        self.work(
            |transaction| Request::Stream(Box::new(request(transaction))),
            call,
        )
        .and_then(stream_reply)
    }
}

impl Vault for Client {
    fn transaction(&self) -> Option<TransactionId> {
        self.transaction_id()
    }

    fn load(&mut self, store: &Name, subscription: &Name) -> Result<(u64, Bytes)> {
        let request = StreamRequest::LoadBookmarks((store.clone(), subscription.clone()));
        self.stream_call(request, self.steady_patience())
            .and_then(bookmarks)
    }

    fn save(
        &mut self,
        store: &Name,
        subscription: &Name,
        version: u64,
        value: Bytes,
    ) -> Result<u64> {
        let key = (store.clone(), subscription.clone());
        let request = |transaction| StreamRequest::SaveBookmarks {
            transaction,
            key,
            version,
            value,
        };
        Ok(self
            .topic_work(request, CallOptions::default())
            .and_then(bookmarks)?
            .0)
    }

    fn clear(&mut self, store: &Name) -> Result<()> {
        self.stream_call(
            StreamRequest::ClearBookmarks(store.clone()),
            self.steady_patience(),
        )
        .map(drop)
    }
}
