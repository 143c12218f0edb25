//! Replies to asynchronous calls, held until their caller collects them.

use std::collections::BTreeMap;

use atmiq_proto::{
    model::{ErrorKind, Result, Serial},
    wire::{Descriptor, LOAN_DESCRIPTORS, Reply, Response},
};

use super::{
    Services,
    calls::{Call, Origin},
    shares::{BYTES_PER_CALL, weight},
};
use crate::core::{Answer, Core, ReplyTo, SessionId};

enum Pending {
    Calling(Serial),
    /// With its place in order of arrival.
    Answered(Serial, Box<Response>),
}

#[derive(Default)]
pub(super) struct Mailbox {
    pending: BTreeMap<Descriptor, Pending>,
    answered: BTreeMap<Serial, Descriptor>,
    collector: Option<(ReplyTo, Option<Descriptor>)>,
}

fn weight_of(response: &Response) -> usize {
    match response {
        Response::Error(error) => error.to_string().len() + BYTES_PER_CALL,
        _ => weight(response.content()),
    }
}

impl Services {
    pub(super) fn expect_reply(
        &mut self,
        session: SessionId,
        descriptor: Descriptor,
        call: Serial,
    ) {
        self.remove_reply(session, descriptor);
        let mailbox = self.mailboxes.entry(session).or_default();
        mailbox.pending.insert(descriptor, Pending::Calling(call));
    }

    pub(super) fn has_uncollected_replies(&self, session: SessionId) -> bool {
        (self.mailboxes.get(&session)).is_some_and(|mailbox| !mailbox.answered.is_empty())
    }

    pub(super) fn close_mailbox(&mut self, core: &mut Core, session: SessionId) {
        while let Some(mailbox) = self.mailboxes.get(&session)
            && let Some(&descriptor) = mailbox.pending.keys().next()
        {
            self.discard(core, session, descriptor);
        }
        self.mailboxes.remove(&session);
    }

    /// Whether its caller is waiting for this reply just now.
    pub(super) fn is_collecting(
        &self,
        core: &Core,
        session: SessionId,
        descriptor: Descriptor,
    ) -> bool {
        let collector = self.mailboxes.get(&session).and_then(|m| m.collector);
        collector.is_some_and(|(to, wanted)| {
            let is_wanted = wanted.map_or(!LOAN_DESCRIPTORS.contains(&descriptor), |it| {
                it == descriptor
            });
            core.parked.contains(to) && is_wanted
        })
    }

    /// Its caller gives a reply up.
    pub(super) fn discard(&mut self, core: &mut Core, session: SessionId, descriptor: Descriptor) {
        // A direct call that was forwarded is a `tpcall`, which leaves the line with its caller.
        if LOAN_DESCRIPTORS.contains(&descriptor)
            && let Some(mailbox) = self.mailboxes.get(&session)
            && let Some(&Pending::Calling(serial)) = mailbox.pending.get(&descriptor)
            && self.calls.get(&serial).is_some_and(Call::is_queued)
        {
            self.take_call(core, serial);
        }
        self.remove_reply(session, descriptor);
    }

    /// Replies are far larger than their calls may be, so they are held to the share too.
    pub(super) fn vet_response(&self, core: &Core, call: &Call, response: Response) -> Response {
        let Origin::Descriptor(session, descriptor) = call.origin else {
            return response;
        };
        let is_awaited = self.is_collecting(core, session, descriptor);
        let (service, bytes) = (&call.service, weight_of(&response));
        match self.shares.check_room(core, Some(session), bytes) {
            Err(cause) if !is_awaited => {
                let cause = format!("the reply of {service} was dropped, since {cause}");
                Response::Error(ErrorKind::ServiceError.because(cause))
            }
            _ => response,
        }
    }

    pub(super) fn post(
        &mut self,
        core: &mut Core,
        session: SessionId,
        descriptor: Descriptor,
        response: Response,
    ) {
        let arrival = core.new_serial();
        let Some(mailbox) = self.mailboxes.get_mut(&session) else {
            return;
        };
        self.shares.charge(Some(session), weight_of(&response));
        let answered = Pending::Answered(arrival, Box::new(response));
        mailbox.pending.insert(descriptor, answered);
        if !LOAN_DESCRIPTORS.contains(&descriptor) {
            mailbox.answered.insert(arrival, descriptor);
        }
        if let Some((to, wanted)) = mailbox.collector
            && core.parked.contains(to)
            && let Some(reply) = self.take_response(session, wanted)
        {
            core.answer_parked(Some(to), reply);
        }
    }

    pub(super) fn collect(
        &mut self,
        core: &mut Core,
        to: ReplyTo,
        wanted: Option<Descriptor>,
        wait: bool,
    ) -> Result<Option<Answer>> {
        if let Some(reply) = self.take_response(to.session, wanted) {
            return Ok(Some(reply.into()));
        }
        let is_expected = |mailbox: &&mut Mailbox| {
            let range = wanted.map_or(0..=LOAN_DESCRIPTORS.start - 1, |one| one..=one);
            mailbox.pending.range(range).next().is_some()
        };
        let Some(mailbox) = self.mailboxes.get_mut(&to.session).filter(is_expected) else {
            return Err(ErrorKind::BadDescriptor.because("no such reply is expected"));
        };
        if !wait {
            return Err(ErrorKind::WouldBlock.because("the reply has not come yet"));
        }
        mailbox.collector = Some((to, wanted));
        core.parked.add(to).map(|()| None)
    }

    fn take_response(&mut self, session: SessionId, wanted: Option<Descriptor>) -> Option<Reply> {
        let mailbox = self.mailboxes.get(&session)?;
        let descriptor = wanted.or_else(|| mailbox.answered.values().next().copied())?;
        if let Pending::Calling(_) = mailbox.pending.get(&descriptor)? {
            return None;
        }
        let response = self.remove_reply(session, descriptor)?;
        Some(Reply::Response(Some(descriptor), response))
    }

    /// Stops expecting a reply, and gives it if it has come.
    pub(super) fn remove_reply(
        &mut self,
        session: SessionId,
        descriptor: Descriptor,
    ) -> Option<Box<Response>> {
        let mailbox = self.mailboxes.get_mut(&session)?;
        match mailbox.pending.remove(&descriptor)? {
            Pending::Calling(serial) => {
                self.disown(serial);
                None
            }
            Pending::Answered(arrival, response) => {
                mailbox.answered.remove(&arrival);
                self.shares.refund(Some(session), weight_of(&response));
                Some(response)
            }
        }
    }
}
