//! Publishing and delivering, with the acknowledgements that commit with them.

use atmiq_proto::{
    format::event::{Code, Verdict, check_client_id},
    wire::{Acknowledgement, Operation, Outgoing},
};

use super::{
    Handle,
    link::{Link, operate},
};
use crate::Client;

/// A transaction that the calling thread has begun through another API, such as XATMI.
pub trait ThreadTransaction: Sync {
    /// Whether the thread is in one now.
    fn is_open(&self) -> Verdict<bool>;

    /// Runs `work` on the client that holds it.
    fn join(&self, work: &dyn Fn(&mut Client) -> Verdict<()>) -> Verdict<()>;
}

impl Handle {
    /// Publishes, or delivers to one client, and acknowledges in the same commit.
    pub fn send(
        &self,
        to: Option<&str>,
        events: Vec<Outgoing>,
        acknowledge: Acknowledgement,
    ) -> Verdict<()> {
        to.map(check_client_id).transpose()?;
        self.with_link(|link| {
            let sent = self.send_on(link, to, events, &acknowledge);
            sent.inspect_err(|_| {
                if acknowledge != Acknowledgement::Nothing {
                    link.held.report_loss();
                }
                // A reload may have changed them.
                self.forget_types();
            })
        })
    }

    /// Sends in the handle's own transaction, else in the thread's, else by itself.
    pub(super) fn send_on(
        &self,
        link: &mut Link,
        to: Option<&str>,
        events: Vec<Outgoing>,
        acknowledge: &Acknowledgement,
    ) -> Verdict<()> {
        let attachment = link.attachment()?;
        if link.held.is_stale(acknowledge, !events.is_empty()) {
            // Any that were fetched since must come again too, for the program to start over.
            link.release();
            return Err(Code::InvalidAcknowledgement.because(
                "the events went back to the queue when the connection was lost: get them again",
            ));
        }
        let send = Operation::Send {
            to: to.map(str::to_owned),
            events,
            acknowledge: acknowledge.clone(),
        };
        if link.transaction.is_none() && self.thread.is_open()? {
            let work = |client: &mut _| operate(client, attachment, send.clone());
            self.thread.join(&work)?;
        } else {
            link.call_as(attachment, send)?;
        }
        link.held.remove(acknowledge);
        Ok(())
    }
}
