//! Broker clients.

use super::*;
use crate::{
    format::event::{NewClient, Verdict},
    wire::{Attachment, ClientStatus, Incoming, Operation, TypeAccess},
};

requests! {
    /// A refusal has one of the Broker's own codes, so it comes inside the reply.
    BrokerRequest in Request::Broker;

    struct Attach {
        /// `None` has one generated.
        id: Option<String>,
        /// Set if the client may be created.
        new: Option<NewClient>,
        may_reconnect: bool,
    } -> Verdict<(Attachment, ClientStatus)> {
        nature: |_| Nature::loaded(Effect::Changes, Load::Metered),
        rights: |_, need| {
            let may = |permission| need(Right::Any(permission));
            may(Permission::Publish).or_else(|_| may(Permission::Subscribe))
        },
        edit: |_, _| {},
    }

    struct Operate {
        attachment: Attachment,
        transaction: Option<TransactionId>,
        operation: Operation,
    } -> Verdict<()> {
        nature: |r| {
            use Operation::*;
            let joined = Joins::Indirectly(r.transaction);
            let (joins, load) = match &r.operation {
                Send { .. } => (joined, Load::Metered),
                Absorb(_) => (joined, Load::Nothing),
                Subscribe(_) | Unsubscribe(_) | SetInfoset(_) | SetShareLimit(_) => {
                    (Joins::Nothing, Load::Metered)
                }
                Disconnect | Destroy | ClearQueue | Release => (Joins::Nothing, Load::Nothing),
            };
            Nature::new(Effect::Changes, Waits::Never, joins, load)
        },
        rights: |_, _| CHECKED_BY_BROKER,
        edit: |_, _| {},
    }

    /// The reply is empty only without `wait`, or for a `max` of 0.
    struct GetEvents {
        attachment: Attachment,
        max: u32,
        wait: bool,
        /// Whether it first acknowledges everything, outside any transaction. That stands even if
        /// the rest fails.
        acknowledges: bool,
    } -> Verdict<Vec<Incoming>> {
        nature: |r| {
            let waits = Waits::for_event_if(r.wait);
            Nature::new(Effect::Changes, waits, Joins::Nothing, Load::Nothing)
        },
        rights: |_, _| CHECKED_BY_BROKER,
        edit: |_, _| {},
    }

    /// Is answered once a get may find an event. It takes nothing, so other calls can pass it.
    struct AwaitEvents(Attachment) -> () {
        nature: |_| Nature::new(Effect::Reads, Waits::ForEvent, Joins::Nothing, Load::Nothing),
        rights: |_, _| CHECKED_BY_BROKER,
        edit: |_, _| {},
    }

    /// The unacknowledged ones with these receipt numbers.
    struct ResendEvents(Attachment, Vec<i64>) -> Verdict<Vec<Incoming>> {
        nature: |_| Nature::plain(Effect::Reads),
        rights: |_, _| CHECKED_BY_BROKER,
        edit: |_, _| {},
    }

    struct DescribeClient(Attachment) -> Verdict<ClientStatus> {
        nature: |_| Nature::plain(Effect::Reads),
        rights: |_, _| CHECKED_BY_BROKER,
        edit: |_, _| {},
    }

    struct DescribeType(Attachment, String) -> Verdict<TypeAccess> {
        nature: |_| Nature::plain(Effect::Reads),
        rights: |_, _| CHECKED_BY_BROKER,
        edit: |_, _| {},
    }

    /// Those that the client may publish or subscribe to.
    struct ListTypes(Attachment) -> Verdict<Vec<TypeAccess>> {
        nature: |_| Nature::plain(Effect::Reads),
        rights: |_, _| CHECKED_BY_BROKER,
        edit: |_, _| {},
    }
}

/// It checks the owner of the client and of each transaction, and each event type once it has
/// read it.
const CHECKED_BY_BROKER: Result<()> = Ok(());
