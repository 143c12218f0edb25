//! An operator's requests about queues, messages and transactions.
//! Each does a bounded amount of work.

use super::*;
use crate::{
    model::{
        Error, MessageId, NewMessage,
        Permission::{Administer, Dequeue, Enqueue},
        QueueStatus, TransactionStatus,
    },
    wire::{
        self, Browsed, Changed, Choice, Cursor, LastFailure, Past, QueueCall, QueueReply,
        SubscriptionEntry, SubscriptionKey, Treatment,
    },
};

family! {
    /// A listing gives one page, and an empty page ends it.
    AdminRequest in Request::Admin {
        ListQueues, ListTransactions, ListSubscriptions, Force, AboutQueue, ListMessages,
        ReadMessages, ListFailures, ChangeMessages, ImportMessages,
    }
}

/// In order of space and name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ListQueues {
    pub after: Option<(Name, Name)>,
}

impl Call for ListQueues {
    type Reply = Vec<QueueStatus>;

    fn nature(&self) -> Nature<'_> {
        of_messages(Effect::Reads, Load::Nothing)
    }

    /// It shows only what the caller may use.
    fn authorize(&self, _: Guard) -> Result<()> {
        Ok(())
    }

    fn edit(&mut self, _: Edit) {}
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ListTransactions {
    pub after: Option<TransactionId>,
}

impl Call for ListTransactions {
    type Reply = Vec<TransactionStatus>;

    fn nature(&self) -> Nature<'_> {
        Nature::plain(Effect::Reads)
    }

    /// It shows only the caller's own, except to an administrator.
    fn authorize(&self, _: Guard) -> Result<()> {
        Ok(())
    }

    fn edit(&mut self, _: Edit) {}
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ListSubscriptions {
    pub after: Option<SubscriptionKey>,
}

impl Call for ListSubscriptions {
    type Reply = Vec<SubscriptionEntry>;

    fn nature(&self) -> Nature<'_> {
        Nature::plain(Effect::Reads)
    }

    fn authorize(&self, need: Guard) -> Result<()> {
        need(Right::Administer)
    }

    fn edit(&mut self, _: Edit) {}
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Force(pub TransactionId, pub wire::Force);

impl Call for Force {
    type Reply = ();

    fn nature(&self) -> Nature<'_> {
        Nature::plain(Effect::Changes)
    }

    fn authorize(&self, need: Guard) -> Result<()> {
        need(Right::Administer)
    }

    fn edit(&mut self, _: Edit) {}
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AboutQueue {
    pub queue: QueuePath,
    pub call: QueueCall,
}

impl Call for AboutQueue {
    type Reply = QueueReply;

    fn nature(&self) -> Nature<'_> {
        let (effect, load) = match self.call {
            QueueCall::Show | QueueCall::Delete { for_real: false } => {
                (Effect::Reads, Load::Nothing)
            }
            QueueCall::Delete { for_real: true } => (Effect::Changes, Load::Nothing),
            QueueCall::Create(_) | QueueCall::Set(_) | QueueCall::SetPaused(_) => {
                (Effect::Changes, Load::Metered)
            }
        };
        Nature::new(effect, Waits::Never, Joins::Nothing, load)
    }

    fn authorize(&self, need: Guard) -> Result<()> {
        let may = |permission| need(Right::Queue(permission, &self.queue));
        match self.call {
            QueueCall::Show => may(Enqueue).or(may(Dequeue)).or(may(Administer)),
            // Settings can send messages to any service or queue, as the file can.
            QueueCall::Create(_) | QueueCall::Set(_) => need(Right::Administer),
            QueueCall::SetPaused(_) | QueueCall::Delete { .. } => may(Administer),
        }
    }

    fn edit(&mut self, edit: Edit) {
        edit_queue(edit, &mut self.queue, []);
    }
}

/// The next messages in the part of the queue that `from` is in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ListMessages {
    pub queue: QueuePath,
    pub choice: Choice,
    pub from: Cursor,
    pub most: u32,
}

impl Call for ListMessages {
    /// With where to go on, unless the part has ended.
    type Reply = (Vec<MessageId>, Option<Cursor>);

    fn nature(&self) -> Nature<'_> {
        of_messages(Effect::Reads, Load::Nothing)
    }

    fn authorize(&self, need: Guard) -> Result<()> {
        may_list(need, &self.queue)
    }

    fn edit(&mut self, edit: Edit) {
        edit_queue(edit, &mut self.queue, []);
    }
}

/// Takes nothing. A longer body is cut to `largest_body`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReadMessages {
    pub queue: QueuePath,
    pub ids: Vec<MessageId>,
    pub largest_body: u64,
}

impl Call for ReadMessages {
    /// One for each of the first ids: `None` if the queue does not have it.
    type Reply = Vec<Option<Browsed>>;

    fn nature(&self) -> Nature<'_> {
        of_messages(Effect::Reads, Load::Nothing)
    }

    fn authorize(&self, need: Guard) -> Result<()> {
        need(Right::Queue(Dequeue, &self.queue))
    }

    fn edit(&mut self, edit: Edit) {
        edit_queue(edit, &mut self.queue, []);
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ListFailures {
    pub queue: QueuePath,
    pub ids: Vec<MessageId>,
}

impl Call for ListFailures {
    type Reply = Vec<LastFailure>;

    fn nature(&self) -> Nature<'_> {
        of_messages(Effect::Reads, Load::Nothing)
    }

    fn authorize(&self, need: Guard) -> Result<()> {
        may_list(need, &self.queue)
    }

    fn edit(&mut self, edit: Edit) {
        edit_queue(edit, &mut self.queue, []);
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChangeMessages {
    pub queue: QueuePath,
    pub ids: Vec<MessageId>,
    pub treatment: Treatment,
    /// Without it, this only counts what would be done if there is room.
    pub for_real: bool,
}

impl Call for ChangeMessages {
    /// It may cover only the first ids.
    type Reply = Changed;

    fn nature(&self) -> Nature<'_> {
        match self.for_real {
            true => of_messages(Effect::Changes, Load::Metered),
            false => of_messages(Effect::Reads, Load::Nothing),
        }
    }

    fn authorize(&self, need: Guard) -> Result<()> {
        need(Right::Queue(Administer, &self.queue))?;
        match &self.treatment {
            Treatment::Remove | Treatment::Replay | Treatment::Retry => Ok(()),
            // Without `dequeue`, a move to a queue of one's own would be a way to read.
            Treatment::MoveTo(destination) => {
                need(Right::Queue(Dequeue, &self.queue))?;
                need(Right::Queue(Administer, destination))
            }
        }
    }

    fn edit(&mut self, edit: Edit) {
        edit_queue(edit, &mut self.queue, []);
        if let Treatment::MoveTo(destination) = &mut self.treatment {
            edit_queue(edit, destination, []);
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ImportMessages {
    pub queue: QueuePath,
    pub messages: Vec<(NewMessage, Past)>,
}

impl Call for ImportMessages {
    /// The new ids of the first messages, and why the next was refused.
    type Reply = (Vec<MessageId>, Option<Error>);

    fn nature(&self) -> Nature<'_> {
        of_messages(Effect::Changes, Load::Metered)
    }

    /// It says who sent each message, and which queue a replay leads to.
    fn authorize(&self, need: Guard) -> Result<()> {
        need(Right::Administer)?;
        need(Right::Queue(Enqueue, &self.queue))?;
        let mut contents = self.messages.iter().map(|(new, _)| &new.content);
        contents.try_for_each(|content| need(Right::Enqueue(&self.queue, content)))
    }

    fn edit(&mut self, edit: Edit) {
        let contents = self.messages.iter_mut().map(|(new, _)| &mut new.content);
        edit_queue(edit, &mut self.queue, contents);
    }
}

fn of_messages(effect: Effect, load: Load) -> Nature {
    Nature::new(effect, Waits::ForRecovery, Joins::Nothing, load)
}

fn may_list(need: Guard, queue: &QueuePath) -> Result<()> {
    need(Right::Queue(Administer, queue)).or(need(Right::Queue(Dequeue, queue)))
}
