//! The services as the engine sees them.

use std::{collections::BTreeMap, time::Duration};

use atmiq_proto::{
    model::{
        Account, Name, ParticipantStatus, Result, Serial, TransactionId, TransactionState,
        TransactionStatus,
    },
    wire::{CoordinatorRequest, Force, ServiceEntry, ServiceRequest, Summary},
    xa::{Compliance, Participant},
};

use super::coordinator::Decision;
use crate::{
    admin::transactions::holdings,
    config::{Automation, Object, Permission, Rights},
    core::{Answer, Caller, Cause, Core, Event, Queue, ReplyTo, Role, SessionId},
    overview::PAGE_LEN,
    parts::{Part, unmoved::Timer},
    record::{BodySource, QueueId},
};

#[derive(Default)]
pub(crate) struct Services;

impl Services {
    pub fn handle(
        &mut self,
        core: &mut Core,
        caller: &Caller,
        to: ReplyTo,
        request: ServiceRequest,
    ) -> Result<Option<Answer>> {
        core.service_request(caller, to, request)
    }

    pub fn coordinate(
        &mut self,
        core: &mut Core,
        caller: &Caller,
        to: ReplyTo,
        request: CoordinatorRequest,
    ) -> Result<Option<Answer>> {
        core.coordinate(caller, to, request)
    }

    pub fn commit(
        &mut self,
        core: &mut Core,
        to: ReplyTo,
        id: TransactionId,
        prepared: Vec<Participant>,
    ) -> Result<Option<Answer>> {
        core.request_commit(to, id, prepared)
    }

    pub fn outcome(
        &mut self,
        core: &mut Core,
        caller: &Caller,
        id: TransactionId,
    ) -> Result<Answer> {
        core.outcome(caller, id, !core.coordinator.has_resolver_work(id.serial))
    }

    pub fn note_resource_user(&mut self, core: &mut Core, session: SessionId, has_resources: bool) {
        core.note_resource_user(session, has_resources);
    }

    pub fn settle(&mut self, core: &mut Core, source: &mut dyn BodySource) {
        core.run_forwarders(source);
        core.wake_callers();
    }

    pub fn hold_forwarding(&mut self, core: &mut Core, span: Duration) {
        core.hold_forwarding(span);
    }

    pub fn stop_forwarding(&mut self, core: &mut Core) {
        core.stop_forwarding();
    }

    pub fn decided(&self, core: &Core) -> impl Iterator<Item = Serial> {
        core.coordinator.decisions.keys().copied()
    }

    pub fn owner_of<'a>(&'a self, core: &'a Core, serial: Serial) -> Option<&'a Account> {
        Some(&core.coordinator.decisions.get(&serial)?.record.account)
    }

    pub fn decision_status(&self, core: &Core, serial: Serial) -> Option<TransactionStatus> {
        core.decision_status(serial)
    }

    pub fn force(
        &mut self,
        core: &mut Core,
        status: &TransactionStatus,
        word: Force,
    ) -> std::result::Result<(), &'static str> {
        core.force_decision(status, word)
    }
}

impl Part for Services {
    fn on(&mut self, core: &mut Core, event: Event) {
        let is_automatic = |queue: &Queue| queue.config.automation != Automation::Manual;
        match event {
            Event::Arrived(id) | Event::Taken(id)
                if core.catalog.queues.get(&id).is_some_and(is_automatic) =>
            {
                core.forwarders.stir(id)
            }
            Event::Room(id) => core.forwarders.note_room_in(id),
            Event::DiskRoom => core.stir_all_forwarders(),
            Event::RolledBack {
                cause: Cause::Forced,
                ..
            } => core.ask_for_scans(),
            Event::Disconnected(session) => {
                core.leave_services(session);
                core.abandon_decisions(session);
                core.resolvers.note_departure(session);
            }
            _ => {}
        }
    }

    fn configure(&mut self, core: &mut Core, is_start: bool) {
        if is_start && core.meta.epoch > 1 {
            let until = core.now.tick.after(core.config.server_grace);
            core.startup_grace = Some(until);
            core.old_timers.insert((until, Timer::Forwarding));
        }
        core.stir_all_forwarders();
    }

    fn advance(&mut self, core: &mut Core) {
        core.time_recheck();
    }

    fn cancel(&mut self, core: &mut Core, to: ReplyTo) -> bool {
        core.abandon_call(to)
    }

    fn enforce(&mut self, core: &mut Core, caller: &Caller) {
        core.enforce_on_server(caller);
        core.enforce_on_resolver(caller);
    }

    fn stop(&mut self, core: &mut Core) {
        core.drop_one_way_calls();
    }

    fn summarize(&self, core: &Core, summary: &mut Summary) {
        let decisions = core.coordinator.decisions.values();
        summary.in_doubt += decisions.len() as u64;
        let ages = decisions.map(|d| core.now.wall.since(d.record.began_at).as_secs());
        summary.oldest_in_doubt_seconds = summary.oldest_in_doubt_seconds.max(ages.max());
        summary.waits = core.forwarding_waits();
        summary.dropped_calls = core.calls.dropped;
    }

    fn describe_transaction(&self, core: &Core, status: &mut TransactionStatus) {
        if let Some(transaction) = core.transactions.get(&status.id.serial) {
            let enlisted = transaction.enlisted.iter();
            status.participants = enlisted
                .map(|p| participant_status(status.id, p, "prepared".into()))
                .collect();
            let request = transaction.forward.as_ref().map(|forward| forward.message);
            status.holds = holdings(core, &transaction.work, request);
        }
    }

    fn check(&self, core: &Core, locked: &mut Vec<Serial>) {
        locked.extend(
            core.transactions
                .values()
                .filter_map(|t| Some(t.forward.as_ref()?.message)),
        );
        core.check_servers();
        for (serial, decision) in &core.coordinator.decisions {
            let is_done = decision.record.participants.is_empty();
            assert!(!is_done || core.waits_for_earlier(*serial), "{serial:?}");
        }
        let mut withheld = core.transactions.withheld.keys();
        assert!(withheld.all(|serial| core.coordinator.decisions.contains_key(serial)));
    }
}

/// Named for each service. A default queue can forward any number to one.
const MAX_FORWARDERS: usize = 100;

fn state_of_decision(decision: &Decision) -> TransactionState {
    let participants = decision.record.participants.iter();
    let mut due = participants
        .filter(|s| !decision.holds_back(&s.participant))
        .peekable();
    if due.peek().is_some() && due.all(|s| s.answer.is_some_and(Compliance::is_damage)) {
        TransactionState::Mixed
    } else if decision.record.commit {
        TransactionState::Committing
    } else {
        TransactionState::RollingBack
    }
}

fn participant_status(
    id: TransactionId,
    participant: &Participant,
    state: String,
) -> ParticipantStatus {
    ParticipantStatus {
        resource: participant.resource.clone(),
        xid: participant.xid(id).to_string(),
        state,
    }
}

impl Core {
    /// Says whether the transaction was a forward, and is now rolled back.
    pub fn abort_in_services(&mut self, serial: Serial, cause: Cause) -> bool {
        // Its timeout goes with it, so nothing else would end a statement that is blocked.
        if matches!(cause, Cause::TimedOut | Cause::Forced)
            || self.transactions[&serial].has(Role::Guest)
        {
            self.evict(serial);
        }
        let is_forward = self.transactions[&serial].forward.is_some();
        if is_forward {
            self.abort_forward(
                serial,
                match cause {
                    Cause::TimedOut => "the call timed out",
                    _ => "its transaction was rolled back",
                },
            );
        }
        is_forward
    }

    /// With those that a queue forwards to and nobody offers, since that is why the queue is stuck.
    pub(crate) fn list_services(&self, rights: &Rights, after: Option<Name>) -> Vec<ServiceEntry> {
        let mut forwarders = BTreeMap::<&Name, Vec<QueueId>>::new();
        forwarders.extend(self.servers.names().map(|name| (name, Vec::new())));
        for (&id, queue) in &self.catalog.queues {
            if let Some(service) = queue.config.service(&queue.name) {
                forwarders.entry(service).or_default().push(id);
            }
        }
        let is_admin = rights.allow(Permission::Administer, Object::Daemon);
        let is_shown = |name: &Name| {
            let may = |permission| rights.allow(permission, Object::Named(name.as_str()));
            Some(name) > after.as_ref()
                && (is_admin || may(Permission::Call) || may(Permission::Advertise))
        };
        let page = forwarders.into_iter().filter(|(name, _)| is_shown(name));
        let entry = |(name, mut queues): (&Name, Vec<QueueId>)| {
            queues.sort_unstable();
            queues.truncate(if is_admin { MAX_FORWARDERS } else { 0 });
            ServiceEntry {
                queues: queues.iter().map(|&id| self.catalog.describe(id)).collect(),
                ..self.servers.describe(name)
            }
        };
        page.take(PAGE_LEN).map(entry).collect()
    }

    fn check_servers(&self) {
        for session in self.servers.sessions() {
            let holds = |serial| {
                self.servers
                    .get(session)
                    .is_some_and(|s| s.holds.contains_key(serial))
            };
            let named = self
                .transactions
                .iter()
                .filter(|(_, t)| t.holders.has(session));
            assert!(named.clone().all(|(serial, _)| holds(serial)));
            let count = self.servers.get(session).map_or(0, |s| s.holds.len());
            assert_eq!(named.count(), count, "the branches of server {session}");
        }
        for service in self.servers.names() {
            let mut queued = self.servers.queued_for(service).into_iter();
            assert!(queued.all(|call| self.calls.is_queued(call)), "{service}");
        }
    }

    fn force_decision(
        &mut self,
        status: &TransactionStatus,
        word: Force,
    ) -> std::result::Result<(), &'static str> {
        use TransactionState::*;
        let serial = status.id.serial;
        let is_configured = |participant: &ParticipantStatus| {
            let mut resolvers = self.config.resolvers();
            resolvers.any(|(name, _)| *name == participant.resource)
        };
        let decision = self.coordinator.decisions.get(&serial);
        let is_withholding = decision.is_some_and(Decision::is_withholding);
        let holds_back_nodes = decision.is_some_and(Decision::holds_back_nodes);

        match (status.state, word) {
            (Committing, Force::Commit) | (RollingBack, Force::Rollback) => {
                self.press_decision(serial)
            }
            (Committing | Mixed, Force::Release) | (Mixed, Force::Rollback) if is_withholding => {
                self.force_withheld(serial, word == Force::Release)
            }
            (Mixed, Force::Forget) if holds_back_nodes => {
                return Err("its branches on other nodes wait; release it or roll it back first");
            }
            (_, Force::Release) => return Err("it has nothing that waits for a resource"),
            (Committing, Force::Forget) if status.participants.iter().any(is_configured) => {
                return Err(
                    "its branches would then be rolled back; finish them by hand, \
                     or take their resource out of the configuration",
                );
            }
            (Committing | RollingBack | Mixed, Force::Forget) => {
                let behind = self.waiting_behind(serial);
                self.forget_decision(serial);
                behind.into_iter().for_each(|next| self.end_confirmed(next));
            }
            _ => return Err("its outcome is already decided"),
        }
        Ok(())
    }

    fn decision_status(&self, serial: Serial) -> Option<TransactionStatus> {
        let id = self.decided_id(serial);
        let whole = self.coordinator.decisions.get(&serial)?;
        let (decision, work) = (&whole.record, self.transactions.withheld.get(&serial));
        let participants = decision.participants.iter().map(|standing| {
            let state = match standing.answer {
                _ if whole.holds_back(&standing.participant) => "waits for the others".into(),
                Some(answer) => answer.to_string(),
                None => "prepared".into(),
            };
            participant_status(id, &standing.participant, state)
        });
        Some(TransactionStatus {
            id,
            xid: None,
            state: state_of_decision(whole),
            age: self.now.wall.since(decision.began_at),
            owner: decision.owner.clone(),
            holds: work.map_or(Vec::new(), |work| holdings(self, work, None)),
            publishes: 0,
            participants: participants.collect(),
        })
    }
}
