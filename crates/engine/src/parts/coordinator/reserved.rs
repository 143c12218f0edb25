//! Ids that a client has been given ahead, so that it can begin a transaction without waiting.
//!
//! Its client may be at work under such an id before the daemon has read of it. So the id counts
//! as live until it is used, or is taken back so that it never can be.

use std::ops::RangeInclusive;

use atmiq_proto::{
    model::{Account, ErrorKind, Result, Serial, TransactionId},
    wire::{RESERVED_IDS, Reply, request},
};

use crate::{
    core::{Caller, Core, SessionId, ended},
    hash::HashMap,
};

#[derive(Default)]
pub(super) struct Reserved(HashMap<SessionId, (RangeInclusive<i64>, Account)>);

impl Reserved {
    /// Replaces those that the caller had.
    pub fn grant(&mut self, core: &mut Core, caller: &Caller) -> Reply {
        let first = core.new_serial();
        let last = (1..RESERVED_IDS).fold(first, |_, _| core.new_serial());
        let account = caller.rights.account().clone();
        self.0.insert(caller.session, (first.0..=last.0, account));
        Reply::Begun(core.transaction_id(first))
    }

    pub fn begin(
        &mut self,
        core: &mut Core,
        caller: &Caller,
        request: request::BeginReserved,
    ) -> Result<()> {
        let serial = request.id.serial;
        let own = self.0.get_mut(&caller.session).map(|(serials, _)| serials);
        let own = own.filter(|own| request.id.store == core.meta.store && own.contains(&serial.0));
        let own = own.ok_or_else(|| ended(ErrorKind::TransactionEnded))?;
        *own = serial.0 + 1..=*own.end();
        core.open_transaction_as(caller, request.begin.timeout, serial)
    }

    pub fn contains(&self, serial: Serial) -> bool {
        (self.0.values()).any(|(serials, _)| serials.contains(&serial.0))
    }

    /// Makes sure that a transaction that has not begun never will, if it would be the caller's.
    pub fn revoke(&mut self, caller: &Caller, id: TransactionId) {
        (self.0).retain(|_, (serials, owner)| {
            !(serials.contains(&id.serial.0) && caller.rights.act_for(owner))
        });
    }

    pub fn forget(&mut self, session: SessionId) {
        self.0.remove(&session);
    }
}
