//! The other participants of transactions that atmiq coordinates.

use super::*;
use crate::{
    wire::{Order, Orders, Owned},
    xa::{Compliance, Node, Participant, Resource, Xid},
};

family! {
    /// From clients that work in other resources, and from resolvers.
    CoordinatorRequest in Request::Coordinator {
        ListResources, ListNodes, Enlist, Report, AwaitCompletion, NextOrders, Verdicts, Vet,
        Vetted,
    }
}

/// The client may go on to prepare branches in them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ListResources;

impl Call for ListResources {
    type Reply = Vec<Resource>;

    fn nature(&self) -> Nature<'_> {
        Nature::plain(Effect::Reads)
    }

    /// It shows only what the caller may use.
    fn authorize(&self, _: Guard) -> Result<()> {
        Ok(())
    }

    fn edit(&mut self, _: Edit) {}
}

/// The other daemons that are configured.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ListNodes {
    /// Whether the client may prepare branches there.
    pub will_prepare: bool,
}

impl Call for ListNodes {
    type Reply = Vec<Node>;

    fn nature(&self) -> Nature<'_> {
        Nature::plain(Effect::Settles)
    }

    /// It says only where the spaces are. Each node has its own rules.
    fn authorize(&self, _: Guard) -> Result<()> {
        Ok(())
    }

    fn edit(&mut self, _: Edit) {}
}

/// Leaves prepared branches to whoever ends the transaction, and so to the resolvers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Enlist(pub TransactionId, pub Vec<Participant>);

impl Call for Enlist {
    type Reply = ();

    fn nature(&self) -> Nature<'_> {
        control(Effect::Changes, self.0)
    }

    fn authorize(&self, need: Guard) -> Result<()> {
        need(Right::Member(self.0))?;
        coordinate_all(need, &self.1)
    }

    fn edit(&mut self, _: Edit) {}
}

/// How orders were taken.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report(pub Vec<(Order, Compliance)>);

impl Call for Report {
    type Reply = ();

    fn nature(&self) -> Nature<'_> {
        Nature::plain(Effect::Settles)
    }

    /// A false report would erase a decision, and its branches would be rolled back.
    fn authorize(&self, need: Guard) -> Result<()> {
        self.0.iter().try_for_each(|(order, _)| {
            coordinate(need, &order.participant.resource)?;
            need(Right::Administer)
                .or_else(|_| need(Right::Own(Owned::Decision(order.transaction))))
        })
    }

    fn edit(&mut self, _: Edit) {}
}

/// Waits until each participant has been given its order once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AwaitCompletion(pub TransactionId);

impl Call for AwaitCompletion {
    /// Those who have not obeyed.
    type Reply = Vec<(Name, Compliance)>;

    fn nature(&self) -> Nature<'_> {
        Nature::new(
            Effect::Reads,
            Waits::ForEvent,
            Joins::Nothing,
            Load::Nothing,
        )
    }

    fn authorize(&self, need: Guard) -> Result<()> {
        need(Right::Own(Owned::Transaction(self.0)))
    }

    fn edit(&mut self, _: Edit) {}
}

/// A resolver waits for new orders, or with `repeat` takes all that stand.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NextOrders {
    pub resource: Name,
    pub repeat: bool,
}

impl Call for NextOrders {
    type Reply = Orders;

    fn nature(&self) -> Nature<'_> {
        Nature::new(
            Effect::Changes,
            Waits::ForEvent,
            Joins::Nothing,
            Load::Nothing,
        )
    }

    fn authorize(&self, need: Guard) -> Result<()> {
        resolve(need, &self.resource)
    }

    fn edit(&mut self, _: Edit) {}
}

/// A resolver asks what to do with the prepared branches that it found.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verdicts {
    pub resource: Name,
    pub found: Vec<Xid>,
}

impl Call for Verdicts {
    type Reply = Orders;

    fn nature(&self) -> Nature<'_> {
        Nature::plain(Effect::Reads)
    }

    fn authorize(&self, need: Guard) -> Result<()> {
        resolve(need, &self.resource)
    }

    fn edit(&mut self, _: Edit) {}
}

/// Asks a resolver whether it could finish the branches of a client with this identity.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Vet {
    pub resource: Name,
    pub identity: String,
}

impl Call for Vet {
    type Reply = ();

    fn nature(&self) -> Nature<'_> {
        Nature::new(
            Effect::Settles,
            Waits::ForEvent,
            Joins::Nothing,
            Load::Nothing,
        )
    }

    fn authorize(&self, need: Guard) -> Result<()> {
        coordinate(need, &self.resource)
    }

    fn edit(&mut self, _: Edit) {}
}

/// A resolver's answer to [`Vet`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Vetted {
    pub resource: Name,
    pub applicant: u64,
    pub refusal: Option<String>,
}

impl Call for Vetted {
    type Reply = ();

    fn nature(&self) -> Nature<'_> {
        Nature::plain(Effect::Settles)
    }

    fn authorize(&self, need: Guard) -> Result<()> {
        resolve(need, &self.resource)
    }

    fn edit(&mut self, _: Edit) {}
}

fn coordinate(need: Guard, resource: &Name) -> Result<()> {
    need(Right::Named(Permission::Coordinate, resource.as_str()))
}

pub(super) fn coordinate_all(need: Guard, participants: &[Participant]) -> Result<()> {
    (participants.iter()).try_for_each(|participant| coordinate(need, &participant.resource))
}

/// A resolver finishes everyone's branches.
fn resolve(need: Guard, resource: &Name) -> Result<()> {
    coordinate(need, resource)?;
    need(Right::Administer)
}
