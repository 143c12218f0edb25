//! Services and their callers.

use super::*;
use crate::{
    model::{Priority, Rejection},
    wire::{Descriptor, Ending, Loan, ReplyMode, Response, RollbackCause, ServiceEntry, Task},
    xa::Participant,
};

requests! {
    /// Calls pass through memory. Only one that wants no reply and has no server is stored.
    ServiceRequest in Request::Service;

    /// Gives `None` unless it waits for the response.
    struct CallService {
        service: Name,
        content: Content,
        priority: Priority,
        transaction: Option<TransactionId>,
        /// Whether the transaction can still commit if the service fails.
        no_abort: bool,
        /// Whether it waits for room, if too many calls are queued.
        may_wait: bool,
        reply: ReplyMode,
    } -> Option<Response> {
        nature: |r| {
            let waits = Waits::for_event_if(r.may_wait || r.reply == ReplyMode::Wait);
            let joins = Joins::Indirectly(r.transaction);
            Nature::new(Effect::Changes, waits, joins, Load::Content(&r.content))
                .showing(Shows::Nothing)
        },
        rights: |r, need| need(Right::Named(Permission::Call, r.service.as_str())),
        edit: |_, _| {},
    }

    /// Without a descriptor, any reply will do.
    struct Collect { descriptor: Option<Descriptor>, wait: bool } -> (Descriptor, Response) {
        nature: |r| {
            let waits = Waits::for_event_if(r.wait);
            Nature::new(Effect::Changes, waits, Joins::Nothing, Load::Nothing).showing(Shows::Nothing)
        },
        // It touches only what the session was given.
        rights: |_, _| Ok(()),
        edit: |_, _| {},
    }

    struct Discard(Descriptor) -> () {
        nature: |_| Nature::plain(Effect::Settles).showing(Shows::Nothing),
        // It touches only what the session was given.
        rights: |_, _| Ok(()),
        edit: |_, _| {},
    }

    /// All the services that this session now offers.
    struct Advertise(Vec<Name>) -> () {
        nature: |_| Nature::plain(Effect::Settles).showing(Shows::Nothing),
        rights: |r, need| r.0.iter().try_for_each(|name| need(Right::Offer(name))),
        edit: |_, _| {},
    }

    /// Waits for a job, or for word of a transaction whose branches this server holds.
    struct NextJob { has_resources: bool, holding: Vec<TransactionId> } -> Task {
        nature: |_| {
            Nature::new(Effect::Changes, Waits::ForJob, Joins::Nothing, Load::Nothing)
                .showing(Shows::Nothing)
        },
        // It touches only what the session was given.
        rights: |_, _| Ok(()),
        edit: |_, _| {},
    }

    struct Finish {
        ending: Ending,
        doom: Option<RollbackCause>,
        /// Whether the server keeps unprepared branches of the caller's transaction.
        holds: bool,
        /// The branches that it has prepared, if the job ends a forward.
        prepared: Vec<Participant>,
    } -> () {
        nature: |r| {
            let load = r.ending.content().map_or(Load::Nothing, Load::Content);
            Nature::loaded(Effect::Changes, load).showing(Shows::Nothing)
        },
        // A job must end whatever its server may not do, so the handler checks the rights.
        rights: |_, _| Ok(()),
        edit: |_, _| {},
    }

    /// A server has prepared the branches that it held, or could not.
    struct Vote {
        transaction: TransactionId,
        prepared: Vec<Participant>,
        doom: Option<RollbackCause>,
    } -> () {
        nature: |_| Nature::plain(Effect::Changes).showing(Shows::Nothing),
        // Only a server that holds branches of the transaction has a vote.
        rights: |r, need| coordinate_all(need, &r.prepared),
        edit: |_, _| {},
    }

    struct ListServices { after: Option<Name> } -> Vec<ServiceEntry> {
        nature: |_| Nature::plain(Effect::Reads),
        // It shows only what the caller may use.
        rights: |_, _| Ok(()),
        edit: |_, _| {},
    }

    /// Has the queued message that this server is at work on fail, however the job ends.
    struct RejectJob(Rejection) -> () {
        nature: |_| Nature::plain(Effect::Settles).showing(Shows::Nothing),
        // It touches only what the session was given.
        rights: |_, _| Ok(()),
        edit: |_, _| {},
    }

    /// Asks for an idle server of the service. What ends the loan is collected by the descriptor.
    struct Borrow(Name, Descriptor) -> Option<Loan> {
        nature: |_| Nature::plain(Effect::Settles).showing(Shows::Nothing),
        rights: |r, need| need(Right::Named(Permission::Call, r.0.as_str())),
        edit: |_, _| {},
    }

    /// From a lent server that has answered every call that it read.
    struct EndLoan -> () {
        nature: |_| Nature::plain(Effect::Settles).showing(Shows::Nothing),
        // It touches only what the session was given.
        rights: |_, _| Ok(()),
        edit: |_, _| {},
    }
}
