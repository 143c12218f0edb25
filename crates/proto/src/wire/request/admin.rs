//! An operator's requests about queues, messages and transactions.
//! Each does a bounded amount of work.

use super::*;
use crate::{
    model::{
        Error, MessageId, NewMessage,
        Permission::{Administer, Browse, Dequeue, Enqueue},
        QueueStatus, TransactionStatus,
    },
    wire::{
        self, Amendment, Browsed, Changed, Cursor, ExportedHistory, LastFailure, MessageAction,
        MessageFilter, QueueCall, QueueReply, SubscriptionEntry, SubscriptionKey,
    },
};

requests! {
    /// A listing gives one page, and an empty page ends it.
    AdminRequest in Request::Admin;

    /// In order of space and name.
    struct ListQueues { after: Option<(Name, Name)> } -> Vec<QueueStatus> {
        nature: |_| of_messages(Effect::Reads, Load::Nothing),
        // It shows only what the caller may use.
        rights: |_, _| Ok(()),
        edit: |_, _| {},
    }

    struct ListTransactions { after: Option<TransactionId> } -> Vec<TransactionStatus> {
        nature: |_| Nature::plain(Effect::Reads),
        // It shows only the caller's own, except to an administrator.
        rights: |_, _| Ok(()),
        edit: |_, _| {},
    }

    struct ListSubscriptions { after: Option<SubscriptionKey> } -> Vec<SubscriptionEntry> {
        nature: |_| Nature::plain(Effect::Reads),
        rights: |_, need| need(Right::Administer),
        edit: |_, _| {},
    }

    struct Force(TransactionId, wire::Force) -> () {
        nature: |_| Nature::plain(Effect::Changes),
        rights: |_, need| need(Right::Administer),
        edit: |_, _| {},
    }

    struct AboutQueue { queue: QueuePath, call: QueueCall } -> QueueReply {
        nature: |r| {
            let (effect, load) = match r.call {
                QueueCall::Show | QueueCall::Delete { for_real: false } => {
                    (Effect::Reads, Load::Nothing)
                }
                QueueCall::Delete { for_real: true } => (Effect::Changes, Load::Nothing),
                QueueCall::Create(_) | QueueCall::Set(_) | QueueCall::SetPaused(_) => {
                    (Effect::Changes, Load::Metered)
                }
            };
            Nature::loaded(effect, load)
        },
        rights: |r, need| {
            let may = |permission| need(Right::Queue(permission, &r.queue));
            match r.call {
                QueueCall::Show => may(Enqueue).or(may(Browse)).or(may(Administer)),
                // Settings can send messages to any service or queue, as the file can.
                QueueCall::Create(_) | QueueCall::Set(_) => need(Right::Administer),
                QueueCall::SetPaused(_) | QueueCall::Delete { .. } => may(Administer),
            }
        },
        edit: |r, edit| edit_queue(edit, &mut r.queue, []),
    }

    /// The next messages in the part of the queue that `from` is in. Also gives where to go on,
    /// unless the part has ended.
    struct ListMessages {
        queue: QueuePath,
        choice: MessageFilter,
        from: Cursor,
        most: u32,
    } -> (Vec<MessageId>, Option<Cursor>) {
        nature: |_| of_messages(Effect::Reads, Load::Nothing),
        rights: |r, need| match r.choice.matching {
            // Asking what a message has in it is a way to read it.
            Some(_) => need(Right::Queue(Browse, &r.queue)),
            None => may_list(need, &r.queue),
        },
        edit: |r, edit| edit_queue(edit, &mut r.queue, []),
    }

    /// Takes nothing. A longer body is cut to `largest_body`. Gives one for each of the first ids,
    /// which is `None` if the queue does not have it.
    struct ReadMessages {
        queue: QueuePath,
        ids: Vec<MessageId>,
        largest_body: u64,
    } -> Vec<Option<Browsed>> {
        nature: |_| of_messages(Effect::Reads, Load::Nothing),
        rights: |r, need| need(Right::Queue(Browse, &r.queue)),
        edit: |r, edit| edit_queue(edit, &mut r.queue, []),
    }

    struct ListFailures { queue: QueuePath, ids: Vec<MessageId> } -> Vec<LastFailure> {
        nature: |_| of_messages(Effect::Reads, Load::Nothing),
        rights: |r, need| may_list(need, &r.queue),
        edit: |r, edit| edit_queue(edit, &mut r.queue, []),
    }

    /// The reply may cover only the first ids.
    struct ChangeMessages {
        queue: QueuePath,
        ids: Vec<MessageId>,
        action: MessageAction,
        /// Without it, this only counts what would be done if there is room.
        for_real: bool,
    } -> Changed {
        nature: |r| match r.for_real {
            true => of_messages(Effect::Changes, Load::Metered),
            false => of_messages(Effect::Reads, Load::Nothing),
        },
        rights: |r, need| {
            need(Right::Queue(Administer, &r.queue))?;
            match &r.action {
                MessageAction::Remove | MessageAction::Replay | MessageAction::Retry => Ok(()),
                // Without `dequeue`, a move to a queue of one's own would be a way to read.
                MessageAction::MoveTo(destination) => {
                    need(Right::Queue(Dequeue, &r.queue))?;
                    need(Right::Queue(Administer, destination))
                }
            }
        },
        edit: |r, edit| {
            edit_queue(edit, &mut r.queue, []);
            if let MessageAction::MoveTo(destination) = &mut r.action {
                edit_queue(edit, destination, []);
            }
        },
    }

    /// Gives the new ids of the first messages, and why the next was refused.
    struct ImportMessages {
        queue: QueuePath,
        messages: Vec<(NewMessage, ExportedHistory)>,
    } -> (Vec<MessageId>, Option<Error>) {
        nature: |_| of_messages(Effect::Changes, Load::Metered),
        // It says who sent each message, and which queue a replay leads to.
        rights: |r, need| {
            need(Right::Administer)?;
            need(Right::Queue(Enqueue, &r.queue))?;
            let mut contents = r.messages.iter().map(|(new, _)| &new.content);
            contents.try_for_each(|content| need(Right::Enqueue(&r.queue, content)))
        },
        edit: |r, edit| {
            let contents = r.messages.iter_mut().map(|(new, _)| &mut new.content);
            edit_queue(edit, &mut r.queue, contents);
        },
    }

    /// Changes a message, and sends it back to the queue that gave up on it. Gives that queue.
    struct EditMessage { queue: QueuePath, id: MessageId, amendment: Amendment } -> QueuePath {
        nature: |_| of_messages(Effect::Changes, Load::Metered),
        // The handler checks the right to enqueue where the message goes.
        rights: |r, need| need(Right::Queue(Administer, &r.queue)),
        edit: |r, edit| edit_queue(edit, &mut r.queue, []),
    }
}

fn of_messages(effect: Effect, load: Load) -> Nature {
    Nature::new(effect, Waits::ForRecovery, Joins::Nothing, load)
}

fn may_list(need: Guard, queue: &QueuePath) -> Result<()> {
    need(Right::Queue(Administer, queue)).or(need(Right::Queue(Browse, queue)))
}
