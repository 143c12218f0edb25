//! Messages and transactions.

use super::*;
use crate::{
    model::{
        self, Enqueued, Message, MessageId, NewMessage, OWN_RESOURCE, Rejection, Selector, Space,
    },
    wire::{BranchCall, BranchReply, Committed, Owned, Resumed, Settled},
    xa::{Participant, Xid},
};

requests! {
    /// Work can name only a transaction that its session has been let into.
    CoreRequest in Request::Core;

    struct Enqueue {
        transaction: Option<TransactionId>,
        queue: QueuePath,
        message: Box<NewMessage>,
    } -> Enqueued {
        nature: |r| queue_work(r.transaction, Waits::Never, Load::Content(&r.message.content)),
        rights: |r, need| need(Right::Enqueue(&r.queue, &r.message.content)),
        edit: |r, edit| {
            edit(Field::Transaction(&mut r.transaction));
            edit_queue(edit, &mut r.queue, [&mut r.message.content]);
        },
    }

    /// All of the messages, or none.
    struct EnqueueBatch {
        transaction: Option<TransactionId>,
        queue: QueuePath,
        messages: Vec<NewMessage>,
    } -> Vec<Enqueued> {
        nature: |r| queue_work(r.transaction, Waits::Never, Load::Metered),
        rights: |r, need| {
            need(Right::Queue(Permission::Enqueue, &r.queue))?;
            (r.messages.iter()).try_for_each(|new| need(Right::Enqueue(&r.queue, &new.content)))
        },
        edit: |r, edit| {
            edit(Field::Transaction(&mut r.transaction));
            let contents = r.messages.iter_mut().map(|new| &mut new.content);
            edit_queue(edit, &mut r.queue, contents);
        },
    }

    struct Dequeue {
        transaction: Option<TransactionId>,
        queue: QueuePath,
        options: model::Dequeue,
    } -> Vec<Message> {
        nature: |r| {
            // A search may take many turns.
            let waits = match r.options.wait || matches!(r.options.selector, Selector::Matching(_)) {
                true => Waits::ForMessage,
                false => Waits::ForRecovery,
            };
            let mut nature = queue_work(r.transaction, waits, Load::Queue(&r.queue));
            if r.options.peek {
                nature.effect = Effect::Settles;
            }
            nature
        },
        // A message id is looked for only in the queue that is named.
        rights: |r, need| need(Right::Queue(r.options.permission(), &r.queue)),
        edit: |r, edit| {
            edit(Field::Transaction(&mut r.transaction));
            edit_queue(edit, &mut r.queue, []);
        },
    }

    /// Says whether the reply to a reader's last dequeue reached it.
    struct Settle { last: DeliveryId, received: bool } -> Settled {
        nature: |_| Nature::plain(Effect::Settles),
        // Only the reader knows its id.
        rights: |_, _| Ok(()),
        edit: |_, _| {},
    }

    struct Begin {
        timeout: Option<Duration>,
        /// Whether the client may prepare branches in other resources.
        has_resources: bool,
    } -> TransactionId {
        nature: |_| Nature::plain(Effect::Step),
        rights: |_, _| Ok(()),
        edit: |_, _| {},
    }

    /// With the prepared branches that the client will go on to commit itself.
    struct Commit(TransactionId, Vec<Participant>) -> Committed {
        nature: |r| control(Effect::Changes, r.0).showing(Shows::OwnMessages),
        rights: |r, need| {
            need(Right::Member(r.0))?;
            coordinate_all(need, &r.1)
        },
        edit: |_, _| {},
    }

    struct Rollback(TransactionId) -> () {
        nature: |r| control(Effect::Settles, r.0).showing(Shows::OwnMessages),
        rights: |r, need| need(Right::Member(r.0)),
        edit: |_, _| {},
    }

    /// Asks how a commit ended whose reply was lost.
    struct Outcome(TransactionId) -> Committed {
        nature: |_| Nature::plain(Effect::Settles),
        rights: |r, need| need(Right::Own(Owned::Transaction(r.0))),
        edit: |_, _| {},
    }

    struct Suspend { transaction: TransactionId, abort_only: bool, may_migrate: bool } -> () {
        nature: |r| control(Effect::Changes, r.transaction).showing(Shows::Nothing),
        rights: |r, need| need(Right::Member(r.transaction)),
        edit: |_, _| {},
    }

    struct Resume { transaction: TransactionId, has_resources: bool } -> Resumed {
        nature: |_| Nature::plain(Effect::Changes).showing(Shows::Nothing),
        rights: |r, need| need(Right::Own(Owned::Transaction(r.transaction))),
        edit: |_, _| {},
    }

    /// Another coordinator's call on one of its branches.
    struct Branch(Xid, BranchCall) -> BranchReply {
        nature: |r| {
            use BranchCall::*;
            match r.1 {
                Start | StartWithin(_) => Nature::plain(Effect::Step),
                End => Nature::plain(Effect::Step).showing(Shows::Nothing),
                Rollback => Nature::plain(Effect::Settles),
                Join | Resume | Fail | Suspend { .. } => Nature::plain(Effect::Changes),
                Prepare | Commit | CommitInOnePhase | Forget => Nature::plain(Effect::Changes),
            }
        },
        rights: |r, need| {
            use BranchCall::*;
            match r.1 {
                Start | StartWithin(_) | Join | Resume | Prepare => need(COORDINATE_HERE)?,
                // No change of the rules keeps an owner from finishing what it began.
                End | Fail | Suspend { .. } | Commit | CommitInOnePhase | Rollback | Forget => {}
            }
            need(Right::Own(Owned::Branch(&r.0)))
        },
        edit: |_, _| {},
    }

    /// One page of the caller's branches that are prepared or were finished by an operator.
    struct Recover { after: Option<Xid>, count: u32 } -> Vec<Xid> {
        nature: |_| Nature::plain(Effect::Reads),
        rights: |_, need| need(COORDINATE_HERE),
        edit: |_, _| {},
    }

    /// Says what the rollback is to do with a message that the transaction has dequeued. The
    /// transaction can then not commit.
    struct Reject {
        transaction: Option<TransactionId>,
        message: MessageId,
        rejection: Rejection,
    } -> () {
        nature: |r| queue_work(r.transaction, Waits::Never, Load::Nothing),
        // It touches only what the transaction was given.
        rights: |_, _| Ok(()),
        edit: |r, edit| edit(Field::Transaction(&mut r.transaction)),
    }

    /// Makes a queue that goes with this connection, and gives its name.
    struct OpenTemporary(Space) -> Name {
        nature: |_| Nature::loaded(Effect::Changes, Load::Record(256)),
        // The handler checks the name that it makes.
        rights: |_, need| need(Right::Any(Permission::Dequeue)),
        edit: |_, _| {},
    }

    struct CloseTemporary(QueuePath) -> () {
        nature: |_| Nature::plain(Effect::Changes),
        rights: |r, need| need(Right::Queue(Permission::Dequeue, &r.0)),
        edit: |r, edit| edit_queue(edit, &mut r.0, []),
    }
}

const COORDINATE_HERE: Right = Right::Named(Permission::Coordinate, OWN_RESOURCE);

fn queue_work(transaction: Option<TransactionId>, waits: Waits, load: Load) -> Nature {
    let effect = transaction.map_or(Effect::Changes, |_| Effect::Step);
    Nature::new(effect, waits, Joins::Directly(transaction), load).showing(Shows::OwnMessages)
}

/// Of a request that works on the transaction itself.
pub(super) fn control(effect: Effect, id: TransactionId) -> Nature<'static> {
    let joins = Joins::Directly(Some(id));
    Nature::new(effect, Waits::Never, joins, Load::Nothing)
}
