//! The replies of which the core or a part must know whether they arrived.

use atmiq_proto::model::{DeliveryId, Serial};

/// Goes back to the engine with word of whether the client read the reply.
#[derive(Debug)]
pub enum Receipt {
    /// A dequeue outside a transaction. Unread, its messages return to their places.
    Taken(DeliveryId),
    /// A commit. Once read, nobody will ask about it.
    Outcome(Serial),
    /// A call that wants no reply. Unread, it goes to another server.
    Job(Serial),
}
