//! Messages and transactions.

use super::*;
use crate::{
    model::{self, Enqueued, Message, NewMessage, OWN_RESOURCE},
    wire::{BranchCall, BranchReply, Committed, Owned, Resumed, Settled},
    xa::{Participant, Xid},
};

family! {
    /// Work can name only a transaction that its session has been let into.
    CoreRequest in Request::Core {
        Enqueue, EnqueueBatch, Dequeue, Settle, Begin, Commit, Rollback, Outcome, Suspend, Resume,
        Branch, Recover,
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Enqueue {
    pub transaction: Option<TransactionId>,
    pub queue: QueuePath,
    pub message: Box<NewMessage>,
}

impl Call for Enqueue {
    type Reply = Enqueued;

    fn nature(&self) -> Nature<'_> {
        let load = Load::Content(&self.message.content);
        queue_work(self.transaction, Waits::Never, load)
    }

    fn authorize(&self, need: Guard) -> Result<()> {
        need(Right::Enqueue(&self.queue, &self.message.content))
    }

    fn edit(&mut self, edit: Edit) {
        edit(Field::Transaction(&mut self.transaction));
        edit_queue(edit, &mut self.queue, [&mut self.message.content]);
    }
}

/// All of the messages, or none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EnqueueBatch {
    pub transaction: Option<TransactionId>,
    pub queue: QueuePath,
    pub messages: Vec<NewMessage>,
}

impl Call for EnqueueBatch {
    type Reply = Vec<Enqueued>;

    fn nature(&self) -> Nature<'_> {
        queue_work(self.transaction, Waits::Never, Load::Metered)
    }

    fn authorize(&self, need: Guard) -> Result<()> {
        need(Right::Queue(Permission::Enqueue, &self.queue))?;
        (self.messages.iter()).try_for_each(|new| need(Right::Enqueue(&self.queue, &new.content)))
    }

    fn edit(&mut self, edit: Edit) {
        edit(Field::Transaction(&mut self.transaction));
        let contents = self.messages.iter_mut().map(|new| &mut new.content);
        edit_queue(edit, &mut self.queue, contents);
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dequeue {
    pub transaction: Option<TransactionId>,
    pub queue: QueuePath,
    pub options: model::Dequeue,
}

impl Call for Dequeue {
    type Reply = Vec<Message>;

    fn nature(&self) -> Nature<'_> {
        let waits = match self.options.wait {
            true => Waits::ForMessage,
            false => Waits::ForRecovery,
        };
        let mut nature = queue_work(self.transaction, waits, Load::Queue(&self.queue));
        if self.options.peek {
            nature.effect = Effect::Settles;
        }
        nature
    }

    /// A message id is looked for only in the queue that is named.
    fn authorize(&self, need: Guard) -> Result<()> {
        need(Right::Queue(Permission::Dequeue, &self.queue))
    }

    fn edit(&mut self, edit: Edit) {
        edit(Field::Transaction(&mut self.transaction));
        edit_queue(edit, &mut self.queue, []);
    }
}

/// Says whether the reply to a reader's last dequeue reached it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settle {
    pub last: DeliveryId,
    pub received: bool,
}

impl Call for Settle {
    type Reply = Settled;

    fn nature(&self) -> Nature<'_> {
        Nature::plain(Effect::Settles)
    }

    /// Only the reader knows its id.
    fn authorize(&self, _: Guard) -> Result<()> {
        Ok(())
    }

    fn edit(&mut self, _: Edit) {}
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Begin {
    pub timeout: Option<Duration>,
    /// Whether the client may prepare branches in other resources.
    pub has_resources: bool,
}

impl Call for Begin {
    type Reply = TransactionId;

    fn nature(&self) -> Nature<'_> {
        Nature::plain(Effect::Step)
    }

    fn authorize(&self, _: Guard) -> Result<()> {
        Ok(())
    }

    fn edit(&mut self, _: Edit) {}
}

/// With the prepared branches that the client will go on to commit itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Commit(pub TransactionId, pub Vec<Participant>);

impl Call for Commit {
    type Reply = Committed;

    fn nature(&self) -> Nature<'_> {
        control(Effect::Changes, self.0)
    }

    fn authorize(&self, need: Guard) -> Result<()> {
        need(Right::Member(self.0))?;
        coordinate_all(need, &self.1)
    }

    fn edit(&mut self, _: Edit) {}
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rollback(pub TransactionId);

impl Call for Rollback {
    type Reply = ();

    fn nature(&self) -> Nature<'_> {
        control(Effect::Settles, self.0)
    }

    fn authorize(&self, need: Guard) -> Result<()> {
        need(Right::Member(self.0))
    }

    fn edit(&mut self, _: Edit) {}
}

/// Asks how a commit ended whose reply was lost.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome(pub TransactionId);

impl Call for Outcome {
    type Reply = Committed;

    fn nature(&self) -> Nature<'_> {
        Nature::plain(Effect::Settles)
    }

    fn authorize(&self, need: Guard) -> Result<()> {
        need(Right::Own(Owned::Transaction(self.0)))
    }

    fn edit(&mut self, _: Edit) {}
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Suspend {
    pub transaction: TransactionId,
    pub abort_only: bool,
    pub may_migrate: bool,
}

impl Call for Suspend {
    type Reply = ();

    fn nature(&self) -> Nature<'_> {
        control(Effect::Changes, self.transaction)
    }

    fn authorize(&self, need: Guard) -> Result<()> {
        need(Right::Member(self.transaction))
    }

    fn edit(&mut self, _: Edit) {}
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Resume {
    pub transaction: TransactionId,
    pub has_resources: bool,
}

impl Call for Resume {
    type Reply = Resumed;

    fn nature(&self) -> Nature<'_> {
        Nature::plain(Effect::Changes)
    }

    fn authorize(&self, need: Guard) -> Result<()> {
        need(Right::Own(Owned::Transaction(self.transaction)))
    }

    fn edit(&mut self, _: Edit) {}
}

/// Another coordinator's call on one of its branches.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Branch(pub Xid, pub BranchCall);

impl Call for Branch {
    type Reply = BranchReply;

    fn nature(&self) -> Nature<'_> {
        use BranchCall::*;
        Nature::plain(match self.1 {
            Start | StartWithin(_) | End => Effect::Step,
            Rollback => Effect::Settles,
            Join | Resume | Fail | Suspend { .. } => Effect::Changes,
            Prepare | Commit | CommitInOnePhase | Forget => Effect::Changes,
        })
    }

    fn authorize(&self, need: Guard) -> Result<()> {
        use BranchCall::*;
        match self.1 {
            Start | StartWithin(_) | Join | Resume | Prepare => need(COORDINATE_HERE)?,
            // No change of the rules keeps an owner from finishing what it began.
            End | Fail | Suspend { .. } | Commit | CommitInOnePhase | Rollback | Forget => {}
        }
        need(Right::Own(Owned::Branch(&self.0)))
    }

    fn edit(&mut self, _: Edit) {}
}

/// One page of the caller's branches that are prepared or were finished by an operator.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Recover {
    pub after: Option<Xid>,
    pub count: u32,
}

impl Call for Recover {
    type Reply = Vec<Xid>;

    fn nature(&self) -> Nature<'_> {
        Nature::plain(Effect::Reads)
    }

    fn authorize(&self, need: Guard) -> Result<()> {
        need(COORDINATE_HERE)
    }

    fn edit(&mut self, _: Edit) {}
}

const COORDINATE_HERE: Right = Right::Named(Permission::Coordinate, OWN_RESOURCE);

fn queue_work(transaction: Option<TransactionId>, waits: Waits, load: Load) -> Nature {
    let effect = transaction.map_or(Effect::Changes, |_| Effect::Step);
    Nature::new(effect, waits, Joins::Directly(transaction), load)
}

/// Of a request that works on the transaction itself.
pub(super) fn control(effect: Effect, id: TransactionId) -> Nature<'static> {
    let joins = Joins::Directly(Some(id));
    Nature::new(effect, Waits::Never, joins, Load::Nothing)
}
