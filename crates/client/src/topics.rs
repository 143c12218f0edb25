//! What an ordinary client does with topics: all of it can belong to a transaction.

use atmiq_proto::{
    format::record::resolve_fields,
    model::{Content, Name, Publication, Result, TransactionId},
    wire::{Feed, request},
};
use bytes::Bytes;

use super::{CallOptions, Client, stores::Vault};

impl Client {
    /// Publishes one message, in the current transaction if there is one. Outside one it is on
    /// disk when this returns. A [`Stream`](crate::Stream) is much faster for many.
    pub fn publish(&mut self, publication: Publication) -> Result<()> {
        self.publish_with(publication, CallOptions::default())
    }

    pub fn publish_with(&mut self, publication: Publication, call: CallOptions) -> Result<()> {
        self.send_publication(publication, false, call).map(drop)
    }

    /// Posts an event. Gives the number of durable subscriptions that it is for.
    pub fn post(&mut self, event: Publication, call: CallOptions) -> Result<i64> {
        self.send_publication(event, true, call)
    }

    fn send_publication(
        &mut self,
        publication: Publication,
        is_event: bool,
        call: CallOptions,
    ) -> Result<i64> {
        if self.connection.is_none() && !self.in_transaction() {
            self.attach()?;
        }
        self.check_content(&Content::new(
            publication.buffer_type,
            publication.data.clone(),
        ))?;
        self.work(
            |transaction| request::Post {
                transaction,
                publication,
                is_event,
            },
            call,
        )
    }

    pub fn add_feed(&mut self, mut feed: Feed) -> Result<i64> {
        feed.filter.iter_mut().for_each(resolve_fields);
        self.ask(request::AddFeed(feed), self.steady_patience())
    }

    pub fn remove_feed(&mut self, handle: i64) -> Result<()> {
        self.ask(request::RemoveFeed(handle), self.steady_patience())
            .map(drop)
    }

    pub fn about_topic(
        &mut self,
        topic: &Name,
        call: atmiq_proto::wire::TopicCall,
    ) -> Result<atmiq_proto::wire::TopicStep> {
        self.ask(
            request::AboutTopic(topic.clone(), call),
            self.steady_patience(),
        )
    }
}

impl Vault for Client {
    fn transaction(&self) -> Option<TransactionId> {
        self.transaction_id()
    }

    fn load(&mut self, store: &Name, subscription: &Name) -> Result<(u64, Bytes)> {
        let request = request::LoadBookmarks((store.clone(), subscription.clone()));
        self.ask(request, self.steady_patience())
    }

    fn save(
        &mut self,
        store: &Name,
        subscription: &Name,
        version: u64,
        value: Bytes,
    ) -> Result<u64> {
        let key = (store.clone(), subscription.clone());
        let request = |transaction| request::SaveBookmarks {
            transaction,
            key,
            version,
            value,
        };
        Ok(self.work(request, CallOptions::default())?.0)
    }

    fn clear(&mut self, store: &Name) -> Result<()> {
        self.ask(
            request::ClearBookmarks(store.clone()),
            self.steady_patience(),
        )
        .map(drop)
    }
}
