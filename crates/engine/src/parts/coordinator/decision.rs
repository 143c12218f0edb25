//! One transaction's outcome, and how far its participants have followed it.

use std::sync::Arc;

use atmiq_proto::{
    wire::Reply,
    xa::{Compliance, Participant},
};

use crate::{
    Change, DecisionRecord, Standing,
    config::Config,
    core::{Core, ReplyTo, SessionId, Tick},
};

/// A client that gives some participants their orders itself.
pub(super) struct Driver {
    pub session: SessionId,
    pub qualifiers: Vec<u64>,
}

pub(super) struct Decision {
    /// Lists the participants that have not obeyed.
    pub record: DecisionRecord,
    pub is_stored: bool,
    pub driver: Option<Driver>,
    /// When the resolvers take over from the driver.
    pub takeover: Option<Tick>,
    pub watcher: Option<ReplyTo>,
    /// The qualifiers of branches that nobody can have been given an order for yet.
    pub untried: Vec<u64>,
    /// The qualifiers of branches on other nodes, which hold messages and so commit last.
    pub nodes: Vec<u64>,
}

impl Decision {
    pub fn new(record: DecisionRecord, config: &Config) -> Self {
        let is_node = |p: &&Participant| config.nodes.iter().any(|n| n.route.name == p.resource);
        let participants = record.participants.iter().map(|s| &s.participant);
        let waiting = participants.filter(|_| record.commit && !record.is_released);
        Self {
            nodes: waiting.filter(is_node).map(|p| p.qualifier).collect(),
            record,
            is_stored: false,
            driver: None,
            takeover: None,
            watcher: None,
            untried: Vec::new(),
        }
    }

    pub fn store(&mut self, core: &mut Core) {
        self.is_stored = true;
        let serial = self.record.serial;
        (core.deferred)
            .retain(|change| !matches!(change, Change::DeleteDecision(s) if *s == serial));
        (core.batch).push(Change::PutDecision(Arc::new(self.record.clone())));
    }

    pub fn is_driven(&self, participant: &Participant) -> bool {
        (self.driver.as_ref()).is_some_and(|own| own.qualifiers.contains(&participant.qualifier))
    }

    /// Whether it is a node's branch that must wait for another resource to commit.
    pub fn holds_back(&self, participant: &Participant) -> bool {
        let is_node = |participant: &Participant| self.nodes.contains(&participant.qualifier);
        is_node(participant) && !(self.record.participants.iter()).all(|s| is_node(&s.participant))
    }

    pub fn holds_back_nodes(&self) -> bool {
        (self.record.participants.iter()).any(|standing| self.holds_back(&standing.participant))
    }

    /// Has the nodes that were held back given their order, anew if a client passed them over.
    pub fn let_nodes_go(&mut self) {
        let nodes = std::mem::take(&mut self.nodes);
        self.repeat_orders(|participant| nodes.contains(&participant.qualifier));
    }

    /// Makes new again the orders that these participants have put off.
    pub fn repeat_orders(&mut self, is_picked: impl Fn(&Participant) -> bool) {
        let participants = self.record.participants.iter_mut();
        for standing in participants.filter(|standing| is_picked(&standing.participant)) {
            (standing.answer).take_if(|answer| matches!(answer, Compliance::Pending(_)));
        }
    }

    fn left_to_resolvers(&self) -> impl Iterator<Item = &Standing> {
        self.record.participants.iter().filter(|standing| {
            matches!(standing.answer, None | Some(Compliance::Pending(_)))
                && !self.is_driven(&standing.participant)
        })
    }

    pub fn has_resolver_work(&self) -> bool {
        self.left_to_resolvers().next().is_some()
    }

    /// The participants that a resolver is to bring round now.
    pub fn outstanding(&self) -> impl Iterator<Item = &Standing> {
        (self.left_to_resolvers()).filter(|standing| !self.holds_back(&standing.participant))
    }

    /// Those who have not obeyed, once each participant has been given its order.
    pub fn completion(&self) -> Option<Reply> {
        let is_complete = self.outstanding().all(|standing| standing.answer.is_some());
        is_complete.then(|| Reply::Noncompliant(self.record.answers()))
    }

    /// Notes how a participant took its order.
    pub fn take_answer(&mut self, participant: Participant, commit: bool, answer: Compliance) {
        let (qualifier, held_nodes) = (participant.qualifier, self.holds_back_nodes());
        if let Some(driver) = &mut self.driver {
            driver.qualifiers.retain(|&other| other != qualifier);
        }
        let participants = &mut self.record.participants;
        let earlier =
            (participants.extract_if(.., |s| s.participant.qualifier == qualifier)).next();
        let stands = earlier.is_some() || answer.is_damage() || !commit;
        // Damage is for an operator to clear, even once the participant has forgotten it.
        let damage = earlier.and_then(|standing| standing.answer.filter(|a| a.is_damage()));
        let answer = damage.unwrap_or(answer);
        if stands && answer != Compliance::Done {
            participants.push(Standing {
                participant,
                answer: Some(answer),
            });
        }
        if held_nodes && !self.holds_back_nodes() {
            self.let_nodes_go();
        }
    }
}
