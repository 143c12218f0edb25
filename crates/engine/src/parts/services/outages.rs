//! What becomes of a server's work when it leaves, and of the calls that wait for a service when
//! its last server does.

use std::time::Duration;

use atmiq_proto::model::Name;

use super::{Notice, Services, Timer, calls::Origin, forwarding::Setback, servers::no_service};
use crate::core::{Core, SessionId};

/// How long calls that want no reply wait for a server to come back.
const ONE_WAY_CALLS_WAIT: Duration = Duration::from_secs(60 * 60);

impl Services {
    pub(super) fn lose_server(&mut self, core: &mut Core, session: SessionId) {
        let Some((server, orphaned)) = self.servers.remove(session) else {
            return;
        };
        self.lose_services(core, orphaned);
        if let Some(job) = server.job {
            self.lose_job(core, job);
        }
        for transaction in server.holds.into_keys() {
            self.lose_branches(core, transaction);
        }
    }

    pub(super) fn lose_services(&mut self, core: &mut Core, services: Vec<Name>) {
        let until = core.now.tick.after(core.config.server_grace);
        for service in services {
            self.servers.awaited.insert(service.clone(), until);
            self.timers.set(until, Timer::Outage);
            self.close_service(core, &service);
        }
    }

    /// Fails the calls that somebody waits for. Events go back to their senders, and the other
    /// calls stay in line for a while.
    pub(super) fn close_service(&mut self, core: &mut Core, service: &Name) {
        let now = core.now.tick;
        let is_late = (self.servers.deserted.get(service)).is_some_and(|&until| until <= now);
        let mut dropped = 0;
        for serial in self.servers.queued_for(service) {
            let Some(call) = self.calls.get(&serial) else {
                continue;
            };
            match (call.origin, call.ticket) {
                (_, Some(ticket)) => {
                    self.take_call(core, serial);
                    let service = service.clone();
                    (self.one_way.notices).push(Notice::Returned { ticket, service });
                }
                (Origin::OneWay, _) if is_late && !call.persists => {
                    self.take_call(core, serial);
                    dropped += 1;
                }
                (Origin::OneWay, _) => _ = self.one_way.to_store.insert(serial),
                (Origin::Forward(transaction), _) if !self.forwarders.has_begun(transaction) => {
                    self.leave_transaction(core, transaction);
                    self.forwarders.recall(core, transaction);
                }
                (origin, _) => {
                    self.note_missing_server(origin, service);
                    self.fail_call(core, serial, no_service(service));
                }
            }
        }
        self.count_dropped(service, dropped, "no server came back within an hour");
        if !self.servers.close(service) && (is_late || !self.servers.deserted.contains_key(service))
        {
            let until = now.after(ONE_WAY_CALLS_WAIT);
            self.servers.deserted.insert(service.clone(), until);
            self.timers.set(until, Timer::Outage);
        }
    }

    /// If the call is a forward's, or made for one, that forward may now fail at no cost.
    pub(super) fn note_missing_server(&mut self, origin: Origin, service: &Name) {
        let transaction = match origin {
            Origin::Forward(transaction) => Some(transaction),
            _ => (origin.session()).and_then(|caller| self.job_of(caller)?.transaction),
        };
        if let Some(transaction) = transaction {
            (self.forwarders).note_setback(transaction, Setback::NoServer(service.clone()));
        }
    }

    pub(super) fn review_outages(&mut self, core: &mut Core) {
        for service in self.servers.overdue(core.now.tick) {
            self.close_service(core, &service);
        }
        self.forwarders.wake_all(core);
        self.one_way.announce_readiness();
    }
}
