//! Services and their callers.

use super::*;
use crate::{
    model::Priority,
    wire::{Descriptor, Doom, Ending, ReplyMode, Response, ServiceEntry, Task},
    xa::Participant,
};

family! {
    /// Calls pass through memory. Only one that wants no reply and has no server is stored.
    ServiceRequest in Request::Service {
        CallService, Collect, Discard, Advertise, NextJob, Finish, Vote, ListServices,
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CallService {
    pub service: Name,
    pub content: Content,
    pub priority: Priority,
    pub transaction: Option<TransactionId>,
    /// Whether the transaction can still commit if the service fails.
    pub no_abort: bool,
    /// Whether it waits for room, if too many calls are queued.
    pub may_wait: bool,
    pub reply: ReplyMode,
}

impl Call for CallService {
    /// `None` unless it waits for the response.
    type Reply = Option<Response>;

    fn nature(&self) -> Nature<'_> {
        let waits = Waits::for_event_if(self.may_wait || self.reply == ReplyMode::Wait);
        let joins = Joins::Indirectly(self.transaction);
        Nature::new(Effect::Changes, waits, joins, Load::Content(&self.content))
    }

    fn authorize(&self, need: Guard) -> Result<()> {
        need(Right::Named(Permission::Call, self.service.as_str()))
    }

    fn edit(&mut self, _: Edit) {}
}

/// Without a descriptor, any reply will do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Collect {
    pub descriptor: Option<Descriptor>,
    pub wait: bool,
}

impl Call for Collect {
    type Reply = (Descriptor, Response);

    fn nature(&self) -> Nature<'_> {
        let waits = Waits::for_event_if(self.wait);
        Nature::new(Effect::Changes, waits, Joins::Nothing, Load::Nothing)
    }

    /// It touches only what the session was given.
    fn authorize(&self, _: Guard) -> Result<()> {
        Ok(())
    }

    fn edit(&mut self, _: Edit) {}
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Discard(pub Descriptor);

impl Call for Discard {
    type Reply = ();

    fn nature(&self) -> Nature<'_> {
        Nature::plain(Effect::Settles)
    }

    /// It touches only what the session was given.
    fn authorize(&self, _: Guard) -> Result<()> {
        Ok(())
    }

    fn edit(&mut self, _: Edit) {}
}

/// All the services that this session now offers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Advertise(pub Vec<Name>);

impl Call for Advertise {
    type Reply = ();

    fn nature(&self) -> Nature<'_> {
        Nature::plain(Effect::Settles)
    }

    fn authorize(&self, need: Guard) -> Result<()> {
        self.0.iter().try_for_each(|name| need(Right::Offer(name)))
    }

    fn edit(&mut self, _: Edit) {}
}

/// Waits for a job, or for word of a transaction whose branches this server holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NextJob {
    pub has_resources: bool,
    pub holding: Vec<TransactionId>,
}

impl Call for NextJob {
    type Reply = Task;

    fn nature(&self) -> Nature<'_> {
        Nature::new(
            Effect::Changes,
            Waits::ForJob,
            Joins::Nothing,
            Load::Nothing,
        )
    }

    /// It touches only what the session was given.
    fn authorize(&self, _: Guard) -> Result<()> {
        Ok(())
    }

    fn edit(&mut self, _: Edit) {}
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finish {
    pub ending: Ending,
    pub doom: Option<Doom>,
    /// Whether the server keeps unprepared branches of the caller's transaction.
    pub holds: bool,
}

impl Call for Finish {
    type Reply = ();

    fn nature(&self) -> Nature<'_> {
        let load = self.ending.content().map_or(Load::Nothing, Load::Content);
        Nature::new(Effect::Changes, Waits::Never, Joins::Nothing, load)
    }

    /// A job must end even if it may not be forwarded, so the handler checks that.
    fn authorize(&self, _: Guard) -> Result<()> {
        Ok(())
    }

    fn edit(&mut self, _: Edit) {}
}

/// A server has prepared the branches that it held, or could not.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Vote {
    pub transaction: TransactionId,
    pub prepared: Vec<Participant>,
    pub doom: Option<Doom>,
}

impl Call for Vote {
    type Reply = ();

    fn nature(&self) -> Nature<'_> {
        Nature::plain(Effect::Changes)
    }

    /// Only a server that holds branches of the transaction has a vote.
    fn authorize(&self, need: Guard) -> Result<()> {
        coordinate_all(need, &self.prepared)
    }

    fn edit(&mut self, _: Edit) {}
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ListServices {
    pub after: Option<Name>,
}

impl Call for ListServices {
    type Reply = Vec<ServiceEntry>;

    fn nature(&self) -> Nature<'_> {
        Nature::plain(Effect::Reads)
    }

    /// It shows only what the caller may use.
    fn authorize(&self, _: Guard) -> Result<()> {
        Ok(())
    }

    fn edit(&mut self, _: Edit) {}
}
