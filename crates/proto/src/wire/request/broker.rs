//! Broker clients.

use super::*;
use crate::{
    format::event::{NewClient, Verdict},
    wire::{Attachment, BrokerReply, ClientStatus, Operation},
};

family! {
    /// A refusal has one of the Broker's own codes, so it comes inside the reply.
    BrokerRequest in Request::Broker {
        Attach, Operate,
    }
}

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
    type Reply = Verdict<BrokerReply>;

    fn nature(&self) -> Nature<'_> {
        use Operation::*;
        let (effect, waits, load) = match &self.operation {
            Status | Type(_) | Types | Resend(_) => (Effect::Reads, false, Load::Nothing),
            Subscribe(_) => (Effect::Changes, false, Load::DEFINITION),
            SetInfoset(infoset) => (Effect::Changes, false, Load::Record(infoset.len())),
            Send { .. } => (Effect::Changes, false, Load::Metered),
            Get { wait, .. } => (Effect::Changes, *wait, Load::Nothing),
            Disconnect | Destroy | ClearQueue | SetShareLimit(_) | Unsubscribe(_) | Release
            | Absorb(_) => (Effect::Changes, false, Load::Nothing),
        };
        let joins = Joins::Indirectly(self.transaction);
        Nature::new(effect, Waits::for_event_if(waits), joins, load)
    }

    /// The Broker checks the owner of the client and of each transaction, and each event type
    /// once it has read it.
    fn authorize(&self, _: Guard) -> Result<()> {
        Ok(())
    }

    fn edit(&mut self, _: Edit) {}
}
