//! The XATMI or XA transaction of the calling thread, which Broker calls join.

use atmiq_client::{Client, broker::ThreadTransaction};
use atmiq_proto::format::event::Verdict;

use crate::{context, participant};

pub(super) struct CallingThread;

impl ThreadTransaction for CallingThread {
    fn is_open(&self) -> Verdict<bool> {
        Ok(context::is_in_transaction()? || participant::is_associated())
    }

    fn join(&self, work: &dyn Fn(&mut Client) -> Verdict<()>) -> Verdict<()> {
        context::with_context(|context| participant::route(context, |own| Ok(work(own))))?
    }
}
