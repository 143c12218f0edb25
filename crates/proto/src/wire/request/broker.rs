//! Broker clients.

use super::*;
use crate::{
    format::event::{NewClient, Verdict},
    wire::{Attachment, ClientStatus, Incoming, Operation, TypeAccess},
};

family! {
    /// A refusal has one of the Broker's own codes, so it comes inside the reply.
    BrokerRequest in Request::Broker {
        Attach, Operate, GetEvents, ResendEvents, DescribeClient, DescribeType, ListTypes,
    }
}

/// It checks the owner of the client and of each transaction, and each event type once it has
/// read it.
const CHECKED_BY_BROKER: Result<()> = Ok(());

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attach {
    /// `None` has one generated.
    pub id: Option<String>,
    /// Set if the client may be created.
    pub new: Option<NewClient>,
    pub may_reconnect: bool,
}

impl Call for Attach {
    type Reply = Verdict<(Attachment, ClientStatus)>;

    fn nature(&self) -> Nature<'_> {
        let load = match self.new.is_some() && !self.may_reconnect {
            true => Load::DEFINITION,
            false => Load::Nothing,
        };
        Nature::new(Effect::Changes, Waits::Never, Joins::Nothing, load)
    }

    fn authorize(&self, need: Guard) -> Result<()> {
        need(Right::Any(Permission::Publish)).or_else(|_| need(Right::Any(Permission::Subscribe)))
    }

    fn edit(&mut self, _: Edit) {}
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Operate {
    pub attachment: Attachment,
    pub transaction: Option<TransactionId>,
    pub operation: Operation,
}

impl Call for Operate {
    type Reply = Verdict<()>;

    fn nature(&self) -> Nature<'_> {
        use Operation::*;
        let joined = Joins::Indirectly(self.transaction);
        let (joins, load) = match &self.operation {
            Send { .. } => (joined, Load::Metered),
            Absorb(_) => (joined, Load::Nothing),
            Subscribe(_) => (Joins::Nothing, Load::DEFINITION),
            SetInfoset(infoset) => (Joins::Nothing, Load::Record(infoset.len())),
            Disconnect | Destroy | ClearQueue | SetShareLimit(_) | Unsubscribe(_) | Release => {
                (Joins::Nothing, Load::Nothing)
            }
        };
        Nature::new(Effect::Changes, Waits::Never, joins, load)
    }

    fn authorize(&self, _: Guard) -> Result<()> {
        CHECKED_BY_BROKER
    }

    fn edit(&mut self, _: Edit) {}
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GetEvents {
    pub attachment: Attachment,
    pub max: u32,
    pub wait: bool,
}

impl Call for GetEvents {
    /// Empty only without `wait`, or for a `max` of 0.
    type Reply = Verdict<Vec<Incoming>>;

    fn nature(&self) -> Nature<'_> {
        let waits = Waits::for_event_if(self.wait);
        Nature::new(Effect::Changes, waits, Joins::Nothing, Load::Nothing)
    }

    fn authorize(&self, _: Guard) -> Result<()> {
        CHECKED_BY_BROKER
    }

    fn edit(&mut self, _: Edit) {}
}

/// The unacknowledged ones with these receipt numbers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ResendEvents(pub Attachment, pub Vec<i64>);

impl Call for ResendEvents {
    type Reply = Verdict<Vec<Incoming>>;

    fn nature(&self) -> Nature<'_> {
        Nature::plain(Effect::Reads)
    }

    fn authorize(&self, _: Guard) -> Result<()> {
        CHECKED_BY_BROKER
    }

    fn edit(&mut self, _: Edit) {}
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DescribeClient(pub Attachment);

impl Call for DescribeClient {
    type Reply = Verdict<ClientStatus>;

    fn nature(&self) -> Nature<'_> {
        Nature::plain(Effect::Reads)
    }

    fn authorize(&self, _: Guard) -> Result<()> {
        CHECKED_BY_BROKER
    }

    fn edit(&mut self, _: Edit) {}
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DescribeType(pub Attachment, pub String);

impl Call for DescribeType {
    type Reply = Verdict<TypeAccess>;

    fn nature(&self) -> Nature<'_> {
        Nature::plain(Effect::Reads)
    }

    fn authorize(&self, _: Guard) -> Result<()> {
        CHECKED_BY_BROKER
    }

    fn edit(&mut self, _: Edit) {}
}

/// Those that the client may publish or subscribe to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ListTypes(pub Attachment);

impl Call for ListTypes {
    type Reply = Verdict<Vec<TypeAccess>>;

    fn nature(&self) -> Nature<'_> {
        Nature::plain(Effect::Reads)
    }

    fn authorize(&self, _: Guard) -> Result<()> {
        CHECKED_BY_BROKER
    }

    fn edit(&mut self, _: Edit) {}
}
