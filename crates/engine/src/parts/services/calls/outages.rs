//! What becomes of the calls that wait for a service when its last server leaves.

use std::time::Duration;

use atmiq_proto::model::Name;

use super::{Origin, no_service};
use crate::{
    core::{Core, SessionId},
    parts::{services::forward::Setback, unmoved::Timer},
};

/// How long calls that want no reply wait for a server to come back.
const ONE_WAY_CALLS_WAIT: Duration = Duration::from_secs(60 * 60);

impl Core {
    pub(super) fn lose_services(&mut self, services: Vec<Name>) {
        let until = self.now.tick.after(self.config.server_grace);
        for service in services {
            self.servers.awaited.insert(service.clone(), until);
            self.old_timers.insert((until, Timer::Forwarding));
            self.close_service(&service);
        }
    }

    /// Fails the calls that somebody waits for. Events go back to the log, and the others stay in
    /// line for a while.
    fn close_service(&mut self, service: &Name) {
        let now = self.now.tick;
        let is_late = (self.servers.deserted.get(service)).is_some_and(|&until| until <= now);
        let mut dropped = 0;
        for serial in self.servers.queued_for(service) {
            match self.calls.all.get(&serial).map(|call| call.origin) {
                Some(Origin::Forward(transaction)) if !self.has_begun(transaction) => {
                    self.recall_forward(transaction);
                }
                Some(Origin::Forward(transaction)) => {
                    self.note_setback(transaction, Setback::NoServer(service.clone()));
                    self.fail_call(serial, no_service(service));
                }
                Some(Origin::Feed(feed, _)) if self.rewind_feed(feed) => {
                    drop(self.take_call(serial))
                }
                Some(Origin::OneWay | Origin::Feed(..)) if is_late => {
                    dropped += u64::from(self.take_call(serial).is_some());
                }
                Some(Origin::OneWay | Origin::Feed(..)) => {}
                origin => {
                    self.note_missing_server(origin.and_then(Origin::session), service);
                    self.fail_call(serial, no_service(service));
                }
            }
        }
        self.note_dropped(service, dropped, "no server came back within an hour");
        if !self.servers.close(service) && (is_late || !self.servers.deserted.contains_key(service))
        {
            let until = now.after(ONE_WAY_CALLS_WAIT);
            self.servers.deserted.insert(service.clone(), until);
            self.old_timers.insert((until, Timer::Forwarding));
        }
    }

    /// If `caller` is a server at work for a forward, that forward may now fail at no cost.
    pub(super) fn note_missing_server(&mut self, caller: Option<SessionId>, service: &Name) {
        let job = caller.and_then(|caller| self.calls.all.get(&self.servers.get(caller)?.job?));
        if let Some(transaction) = job.and_then(|job| job.transaction) {
            self.note_setback(transaction, Setback::NoServer(service.clone()));
        }
    }

    pub(crate) fn end_server_grace(&mut self) {
        let now = self.now.tick;
        self.servers.awaited.retain(|_, until| *until > now);
        self.startup_grace.take_if(|until| *until <= now);
        for service in self.servers.unserved() {
            if self.startup_grace.is_none() && !self.servers.awaited.contains_key(&service) {
                self.close_service(&service);
            }
        }
        self.stir_all_forwarders();
        self.topics.note_room();
    }

    /// Says what a stop loses. A durable subscription makes its calls again from the log.
    pub(crate) fn drop_one_way_calls(&mut self) {
        for service in self.servers.names().cloned().collect::<Vec<_>>() {
            let queued = self.servers.queued_for(&service).into_iter();
            let lost = queued.filter(|call| match self.calls.all[call].origin {
                Origin::Feed(feed, _) => !self.topics.has_feed(feed),
                origin => origin == Origin::OneWay,
            });
            self.note_dropped(&service, lost.count() as u64, "the daemon is stopping");
        }
    }

    pub(crate) fn note_dropped(&mut self, service: &Name, count: u64, cause: &str) {
        if count > 0 {
            self.calls.dropped += count;
            tracing::warn!(%service, count, cause, "calls that wanted no reply were dropped");
        }
    }
}
