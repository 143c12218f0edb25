//! Permissions for an operator's work on messages.

#![deny(clippy::wildcard_enum_match_arm)]

use atmiq_proto::{
    model::Result,
    wire::{MessageCall, MessageRequest, Treatment},
};

use crate::{
    Engine,
    config::{Object, Permission::*, Rights},
};

impl Engine {
    pub(super) fn check_message_request(
        &self,
        rights: &Rights,
        MessageRequest { queue, call }: &MessageRequest,
    ) -> Result<()> {
        let may = |permission| self.check_queue(rights, permission, queue);
        match call {
            MessageCall::List { .. } | MessageCall::Failures(_) => may(Administer).or(may(Dequeue)),
            MessageCall::Read { .. } => may(Dequeue),
            MessageCall::Change(_, treatment) | MessageCall::Preview(_, treatment) => {
                match treatment {
                    Treatment::Remove | Treatment::Replay | Treatment::Retry => may(Administer),
                    // Without `dequeue`, a move to a queue of one's own would be a way to read.
                    Treatment::MoveTo(destination) => may(Administer)
                        .and(may(Dequeue))
                        .and(self.check_queue(rights, Administer, destination)),
                }
            }
            // It says who sent each message, and which queue a replay leads to.
            MessageCall::Import(messages) => {
                rights.check(Administer, Object::Daemon)?;
                may(Enqueue)?;
                let mut contents = messages.iter().map(|(message, _)| &message.content);
                contents.try_for_each(|content| self.check_enqueue(rights, queue, content))
            }
        }
    }
}
