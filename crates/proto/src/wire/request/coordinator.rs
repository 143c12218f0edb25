//! The other participants of transactions that atmiq coordinates.

use super::*;
use crate::{
    wire::{Order, Orders, Owned},
    xa::{Compliance, Node, Participant, Resource, Xid},
};

requests! {
    /// From clients that work in other resources, and from resolvers.
    CoordinatorRequest in Request::Coordinator;

    /// The client may go on to prepare branches in them.
    struct ListResources -> Vec<Resource> {
        nature: |_| Nature::plain(Effect::Reads),
        // It shows only what the caller may use.
        rights: |_, _| Ok(()),
        edit: |_, _| {},
    }

    /// The other daemons that are configured.
    struct ListNodes {
        /// Whether the client may prepare branches there.
        will_prepare: bool,
    } -> Vec<Node> {
        nature: |_| Nature::plain(Effect::Settles),
        // It says only where the spaces are. Each node has its own rules.
        rights: |_, _| Ok(()),
        edit: |_, _| {},
    }

    /// Leaves prepared branches to whoever ends the transaction, and so to the resolvers.
    struct Enlist(TransactionId, Vec<Participant>) -> () {
        nature: |r| control(Effect::Changes, r.0).showing(Shows::Nothing),
        rights: |r, need| {
            need(Right::Member(r.0))?;
            coordinate_all(need, &r.1)
        },
        edit: |_, _| {},
    }

    /// How orders were taken.
    struct Report(Vec<(Order, Compliance)>) -> () {
        nature: |_| Nature::plain(Effect::Settles).showing(Shows::Nothing),
        // A false report would erase a decision, and its branches would be rolled back.
        rights: |r, need| {
            r.0.iter().try_for_each(|(order, _)| {
                coordinate(need, &order.participant.resource)?;
                need(Right::Administer)
                    .or_else(|_| need(Right::Own(Owned::Decision(order.transaction))))
            })
        },
        edit: |_, _| {},
    }

    /// Waits until each participant has been given its order once. Gives those who have not obeyed.
    struct AwaitCompletion(TransactionId) -> Vec<(Name, Compliance)> {
        nature: |_| {
            Nature::new(
                Effect::Reads,
                Waits::ForEvent,
                Joins::Nothing,
                Load::Nothing,
            )
        },
        rights: |r, need| need(Right::Own(Owned::Transaction(r.0))),
        edit: |_, _| {},
    }

    /// A resolver waits for new orders, or with `repeat` takes all that stand.
    struct NextOrders { resource: Name, repeat: bool } -> Orders {
        nature: |_| {
            Nature::new(
                Effect::Changes,
                Waits::ForEvent,
                Joins::Nothing,
                Load::Nothing,
            )
        },
        rights: |r, need| resolve(need, &r.resource),
        edit: |_, _| {},
    }

    /// A resolver asks what to do with the prepared branches that it found.
    struct Verdicts { resource: Name, found: Vec<Xid> } -> Orders {
        nature: |_| Nature::plain(Effect::Reads),
        rights: |r, need| resolve(need, &r.resource),
        edit: |_, _| {},
    }

    /// Asks a resolver whether it could finish the branches of a client with this identity.
    struct Vet { resource: Name, identity: String } -> () {
        nature: |_| {
            Nature::new(
                Effect::Settles,
                Waits::ForEvent,
                Joins::Nothing,
                Load::Nothing,
            )
        },
        rights: |r, need| coordinate(need, &r.resource),
        edit: |_, _| {},
    }

    /// A resolver's answer to [`Vet`].
    struct Vetted { resource: Name, applicant: u64, refusal: Option<String> } -> () {
        nature: |_| Nature::plain(Effect::Settles),
        rights: |r, need| resolve(need, &r.resource),
        edit: |_, _| {},
    }

    /// Gives the first of [`RESERVED_IDS`](crate::wire::RESERVED_IDS) in a row.
    struct ReserveIds -> TransactionId {
        nature: |_| Nature::plain(Effect::Step).showing(Shows::Nothing),
        rights: |_, _| Ok(()),
        edit: |_, _| {},
    }

    /// Begins a transaction under one of those, later than any that has been used.
    struct BeginReserved { id: TransactionId, begin: Begin } -> () {
        nature: |_| Nature::plain(Effect::Step).showing(Shows::Nothing),
        // Only the session that was given the id can use it.
        rights: |_, _| Ok(()),
        edit: |_, _| {},
    }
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
