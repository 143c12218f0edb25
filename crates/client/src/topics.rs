//! What a client does with topics without a stream. All of it can belong to a transaction.

use atmiq_proto::{
    model::{Bookmark, Publication, Result},
    wire::request,
};

use crate::{CallOptions, Client, Coordinator};

impl Client {
    /// Publishes one message, in the current transaction if there is one. Outside one it is on
    /// disk when this returns. A [`Stream`](crate::Stream) is much faster for many.
    pub fn publish(&mut self, publication: Publication) -> Result<()> {
        let call = CallOptions::default();
        (self.coordinator().publish(publication, false, call)).map(drop)
    }

    /// Makes the messages that a [`Stream`](crate::Stream) holds under these leases the current
    /// transaction's, as if it had dequeued them. If any lease has ended, it takes none.
    pub fn take_leases(&mut self, bookmarks: &[Bookmark]) -> Result<()> {
        (self.coordinator()).take_leases(bookmarks, CallOptions::default())
    }
}

impl Coordinator {
    pub fn take_leases(&mut self, bookmarks: &[Bookmark], call: CallOptions) -> Result<()> {
        let request = |transaction| request::TakeLeases {
            transaction,
            bookmarks: bookmarks.to_vec(),
        };
        self.work(request, call)
    }

    /// An event is kept only while it is needed. Gives the number of durable subscriptions that
    /// it is for.
    pub fn publish(
        &mut self,
        publication: Publication,
        is_event: bool,
        call: CallOptions,
    ) -> Result<i64> {
        if self.routing.home.connection().is_none() && self.transaction_id().is_none() {
            self.routing.home.attach()?;
        }
        self.routing.home.check_content(&publication.content())?;
        let request = |transaction| request::Post {
            transaction,
            publication,
            is_event,
        };
        self.work(request, call)
    }
}
