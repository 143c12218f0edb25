//! Calls that want no reply. Nobody would notice their loss, so one that no server has read is
//! kept for the next, and one that is dropped is counted and logged.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use atmiq_proto::model::{Content, ErrorKind, Name, Priority, Result, Serial};
use serde::{Deserialize, Serialize};

use super::{
    Services, Timer,
    calls::{Call, Origin, Stage},
    servers::no_service,
    shares::weight,
    unstored::Unstored,
};
use crate::{
    StateRecord,
    core::{Core, cost_of_json_row},
    record::form,
};

/// A larger call waits in memory only, since its record would not be small.
const LARGEST_STORED: usize = 16 << 20;

const BYTES_STORED_PER_STEP: usize = 1 << 20;

/// What the sender of an event knows it by.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Ticket(pub Serial, pub Serial);

/// An event for a service.
pub(crate) struct Notification {
    pub service: Name,
    pub content: Content,
    pub sender: Arc<str>,
    pub ticket: Ticket,
    /// Whether it waits with no limit, should a server take it and leave it unread.
    pub persists: bool,
}

/// What the senders of events are told.
#[derive(PartialEq)]
pub(crate) enum Notice {
    /// An event that was refused may now be accepted, or its service be gone for good.
    Ready,
    /// A server has it, and its sender is done with it.
    Taken(Ticket),
    /// Its service has no server, so it is withdrawn.
    Returned { ticket: Ticket, service: Name },
}

/// A call that waits for a server.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CallRecord {
    pub serial: Serial,
    pub service: Name,
    #[serde(with = "form")]
    pub request: Content,
    pub sender: String,
    pub priority: Priority,
    pub persists: bool,
}

impl CallRecord {
    pub fn key(serial: Serial) -> String {
        format!("call {}", serial.0)
    }
}

#[derive(Default)]
pub(super) struct OneWay {
    pub notices: Vec<Notice>,
    /// Whether an event was refused for want of room.
    pub awaits_room: bool,
    /// Calls that no server is taking, and that may still be in memory only.
    pub to_store: BTreeSet<Serial>,
    pub unstored: Unstored,
    pub dropped: u64,
}

impl OneWay {
    pub fn has_work(&self) -> bool {
        !self.to_store.is_empty() || !self.notices.is_empty()
    }

    pub fn announce_readiness(&mut self) {
        self.awaits_room = false;
        self.notices.push(Notice::Ready);
    }
}

impl Call {
    /// Whether it would be gone with the daemon, and nobody the wiser.
    pub fn is_at_risk(&self) -> bool {
        self.origin == Origin::OneWay && self.ticket.is_none() && !self.is_stored
    }

    /// On a full disk it stays in memory.
    pub fn store(&mut self, core: &mut Core, serial: Serial, unstored: &mut Unstored) {
        let len = self.request.data.len();
        let cost = cost_of_json_row(weight(Some(&self.request)));
        let is_due = self.is_queued() && self.is_at_risk() && len <= LARGEST_STORED;
        if is_due && core.check_disk_room(cost).is_ok() {
            self.is_stored = true;
            unstored.remove(&self.service, serial);
            core.put_state(StateRecord::Call(CallRecord {
                serial,
                service: self.service.clone(),
                request: self.request.clone(),
                sender: self.sender.to_string(),
                priority: self.priority,
                persists: self.persists,
            }));
        }
    }

    /// Its job waits for this commit, so no crash can have it run twice.
    pub fn unstore(&mut self, core: &mut Core, serial: Serial) {
        if std::mem::take(&mut self.is_stored) {
            core.delete_state(CallRecord::key(serial));
        }
    }
}

impl Services {
    /// Whether `service` has a server, or has not been without one for long.
    pub fn may_return(&self, service: &Name) -> bool {
        self.servers.may_return(service)
    }

    /// Calls a service with an event. After a refusal, [`Notice::Ready`] says when to try again.
    pub fn notify(&mut self, core: &mut Core, event: Notification) -> Result<()> {
        if !self.servers.is_offered(&event.service) {
            return Err(no_service(&event.service));
        }
        (self.shares.check_room(core, None, 0)).inspect_err(|_| self.one_way.awaits_room = true)?;
        let call = Call {
            ticket: Some(event.ticket),
            persists: event.persists,
            ..Call::new(event.service, event.content, event.sender, Origin::OneWay)
        };
        let serial = core.new_serial();
        self.place_call(core, serial, call);
        Ok(())
    }

    pub fn take_notices(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.one_way.notices)
    }

    pub fn count_dropped(&mut self, service: &Name, count: u64, cause: &str) {
        if count > 0 {
            self.one_way.dropped += count;
            tracing::warn!(%service, count, cause, "calls that wanted no reply were dropped");
        }
    }

    pub fn restore(&mut self, core: &mut Core, record: CallRecord) {
        let sender = record.sender.into();
        let call = Call {
            priority: record.priority,
            persists: record.persists,
            is_stored: true,
            ..Call::new(record.service, record.request, sender, Origin::OneWay)
        };
        self.place_call(core, record.serial, call);
    }

    pub fn job_was_read(&mut self, core: &mut Core, serial: Serial) {
        match self.calls.get_mut(&serial) {
            Some(call) if call.stage == Stage::Sent => call.stage = Stage::Read,
            _ => self.give_up_call(core, serial),
        }
    }

    /// The server left before it had read the job, so the call goes back to its place in line.
    pub fn job_was_lost(&mut self, core: &mut Core, serial: Serial) {
        if self.is_in_doubt(serial)
            && let Some(call) = self.take_call(core, serial)
        {
            let service = call.service.clone();
            self.place_call(core, serial, call);
            if !self.servers.is_offered(&service) {
                self.close_service(core, &service);
            }
        }
    }

    /// Ends the job of a server that has left, once it is known that the server may have run it.
    pub(super) fn lose_job(&mut self, core: &mut Core, serial: Serial) {
        let Some(call) = self.calls.get_mut(&serial) else {
            return;
        };
        if call.origin == Origin::OneWay && call.stage == Stage::Sent {
            call.stage = Stage::InDoubt;
            let until = core.now.tick.after(core.config.handover_timeout);
            return self.timers.set(until, Timer::InDoubt(serial));
        }
        let cause = if call.is_loan() {
            tracing::warn!(to = &*call.sender, "a lent server of {} died", call.service);
            "the server died during the call".to_owned()
        } else {
            let cause = format!("the server of {} died during the call", call.service);
            tracing::warn!("{cause}");
            cause
        };
        self.fail_call(core, serial, ErrorKind::ServiceError.because(cause));
    }

    /// A call in doubt may have run, so it must not run again.
    pub(super) fn give_up_call(&mut self, core: &mut Core, serial: Serial) {
        if self.is_in_doubt(serial) {
            self.lose_job(core, serial);
        }
    }

    fn is_in_doubt(&self, serial: Serial) -> bool {
        (self.calls.get(&serial)).is_some_and(|call| call.stage == Stage::InDoubt)
    }

    pub(super) fn store_some_calls(&mut self, core: &mut Core) {
        let mut bytes = 0;
        while bytes < BYTES_STORED_PER_STEP
            && let Some(serial) = self.one_way.to_store.pop_first()
        {
            if let Some(call) = self.calls.get_mut(&serial) {
                bytes += weight(Some(&call.request));
                call.store(core, serial, &mut self.one_way.unstored);
            }
        }
    }
}

impl Drop for Services {
    /// The engine is dropped at a stop, and after a failed commit.
    fn drop(&mut self) {
        let mut counts = BTreeMap::<Name, u64>::new();
        for call in self.calls.values().filter(|call| call.is_at_risk()) {
            *counts.entry(call.service.clone()).or_default() += 1;
        }
        for (service, count) in counts {
            self.count_dropped(&service, count, "the daemon closed its store");
        }
    }
}
