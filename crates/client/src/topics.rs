//! What a client does with topics without a stream. All of it can belong to a transaction.

use atmiq_proto::{
    model::{Content, Publication, Result},
    wire::request,
};

use crate::{CallOptions, Client, Coordinator};

impl Client {
    /// Publishes one message, in the current transaction if there is one. Outside one it is on
    /// disk when this returns. A [`Stream`](crate::Stream) is much faster for many.
    pub fn publish(&mut self, publication: Publication) -> Result<()> {
        (self.publisher()).publish(publication, CallOptions::default())
    }
}

pub struct Publisher<'a>(pub(crate) &'a mut Coordinator);

impl Publisher<'_> {
    pub fn publish(&mut self, publication: Publication, call: CallOptions) -> Result<()> {
        self.send(publication, false, call).map(drop)
    }

    /// Posts an event. Gives the number of durable subscriptions that it is for.
    pub fn post(&mut self, event: Publication, call: CallOptions) -> Result<i64> {
        self.send(event, true, call)
    }

    fn send(&mut self, publication: Publication, is_event: bool, call: CallOptions) -> Result<i64> {
        if self.0.routing.home.connection().is_none() && self.0.transaction_id().is_none() {
            self.0.routing.home.attach()?;
        }
        let content = Content::new(publication.buffer_type, publication.data.clone());
        self.0.routing.home.check_content(&content)?;
        let request = |transaction| request::Post {
            transaction,
            publication,
            is_event,
        };
        self.0.work(request, call)
    }
}
