//! Finishes, in one resource or node, the branches that no client will. The daemon runs this in
//! a process of its own, so that a vendor's library cannot crash or stall the daemon.

use std::time::{Duration, Instant};

use atmiq_proto::{
    model::{Error, ErrorKind, Name, Result, TransactionId},
    wire::{Order, request, unexpected_reply},
    xa::{Code, Compliance, Xid, abi::XAER_RMFAIL},
};

use super::{Coordinator, completion::Answer};
use crate::{
    Session,
    routing::NodeLink,
    session::CallLimits,
    xa::{Manager, Switch},
};

/// Before the first retry, and before the second look after a client's death, since the
/// resource may still have been preparing for it at the first.
const SHORT_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_RETRY_PAUSE: Duration = Duration::from_secs(5);

/// For a resource that is down, and so has mostly ended those branches itself.
const MAX_EVICTIONS: usize = 1000;

struct Resolver {
    coordinator: Coordinator,
    name: Name,
    /// The last trouble that was logged, so that a long outage is logged once.
    logged: Option<Error>,
    evictions: Vec<(TransactionId, TransactionId)>,
}

/// Runs until the daemon goes away.
pub fn resolve(name: Name, interval: Duration) -> Result<()> {
    let mut home = Session::new(None);
    home.attach()?;
    // A later daemon starts its own.
    home.addresses = Some(Vec::new());
    let configured = (1..)
        .zip(home.ask(request::ListResources)?)
        .find(|(_, r)| r.name == name);
    let mut coordinator = Coordinator::new(home);
    match configured {
        Some((rmid, resource)) => {
            coordinator.resources.switches = vec![Switch::load(resource, rmid)?]
        }
        None => {
            let routing = &mut coordinator.routing;
            let node = routing
                .configured_nodes()?
                .into_iter()
                .find(|node| node.name == name);
            routing.nodes = vec![NodeLink::new(
                node.ok_or_else(unexpected_reply)?,
                true,
                &routing.home,
            )];
        }
    }
    let mut resolver = Resolver {
        coordinator,
        name,
        logged: None,
        evictions: Vec::new(),
    };
    resolver.run(interval.max(SHORT_PAUSE));
    resolver.coordinator.close_resources()
}

impl Resolver {
    fn run(&mut self, interval: Duration) {
        let mut next_scan = Some(Instant::now());
        let mut retry_pause = SHORT_PAUSE;
        loop {
            let is_due = next_scan.is_some_and(|at| at <= Instant::now());
            let limits = CallLimits::until(next_scan.filter(|_| !is_due));
            let request = request::NextOrders {
                resource: self.name.clone(),
                repeat: is_due,
            };
            let work = match self.home().ask_within(request, limits) {
                Ok(answer) => answer,
                Err(error) if error.kind() == ErrorKind::TimedOut => continue,
                Err(_) if self.home().connection().is_none() => return,
                Err(_) => {
                    std::thread::sleep(SHORT_PAUSE);
                    continue;
                }
            };
            let is_asked = work.scan;
            let mut result = self.carry_out(work.orders, false);
            result = result.and(self.evict(work.evictions));
            if is_due || is_asked {
                result = result.and(self.scan());
            }
            // Last, so that a client that starts finds its predecessor's branches finished.
            for (applicant, identity) in work.applicants {
                self.vet(applicant, &identity);
            }
            let pause = match result {
                Err(trouble) => {
                    self.log(trouble);
                    let longer = (retry_pause * 2).min(LONGEST_RETRY_PAUSE);
                    std::mem::replace(&mut retry_pause, longer)
                }
                Ok(()) if is_asked => SHORT_PAUSE,
                Ok(()) if is_due => {
                    (self.logged, retry_pause) = (None, SHORT_PAUSE);
                    interval
                }
                Ok(()) => continue,
            };
            let later = Instant::now().checked_add(pause);
            next_scan = next_scan.filter(|_| !is_due).into_iter().chain(later).min();
        }
    }

    fn home(&mut self) -> &mut Session {
        &mut self.coordinator.routing.home
    }

    fn manager(&mut self) -> Result<&mut dyn Manager> {
        self.coordinator.resources.open_here()?;
        let manager = self.coordinator.manager(&self.name);
        Ok(manager.expect("set up before the first order"))
    }

    /// `None` for a node.
    fn switch(&mut self) -> Result<Option<&Switch>> {
        self.coordinator.resources.open_here()?;
        Ok(self.coordinator.resources.switches.first())
    }

    /// Ends the unprepared branches of transactions that are over. What fails is tried again.
    fn evict(&mut self, more: Vec<(TransactionId, TransactionId)>) -> Result<()> {
        self.evictions.extend(more);
        let excess = self.evictions.len().saturating_sub(MAX_EVICTIONS);
        self.evictions.drain(..excess);
        while let Some(&(first, last)) = self.evictions.last() {
            if let Some(switch) = self.switch()? {
                switch.evict(&Xid::ours(first, 0), &Xid::ours(last, 0))?;
            }
            self.evictions.pop();
        }
        Ok(())
    }

    fn vet(&mut self, applicant: u64, identity: &str) {
        let verdict = (self.switch()).and_then(|switch| switch.map_or(Ok(()), |s| s.vet(identity)));
        let request = request::Vetted {
            resource: self.name.clone(),
            applicant,
            refusal: verdict.err().map(|cause| {
                format!("the daemon's resolver could not finish this client's branches: {cause}")
            }),
        };
        // The client gives up by itself.
        let _ = self.home().ask(request);
    }

    fn scan(&mut self) -> Result<()> {
        let found = self.manager()?.recover();
        let mut found = found.inspect_err(|_| self.coordinator.resources.is_open_here = false)?;
        found.retain(|xid| xid.as_ours().is_some());
        let mut result = Ok(());
        for page in found.chunks(100) {
            let request = request::Verdicts {
                resource: self.name.clone(),
                found: page.into(),
            };
            let orders = self.home().ask(request)?.orders;
            result = result.and(self.carry_out(orders, true));
        }
        result
    }

    /// Fails if any order must be given again.
    fn carry_out(&mut self, orders: Vec<Order>, were_in_doubt: bool) -> Result<()> {
        if orders.is_empty() {
            return Ok(());
        }
        let mut result = self.manager().map(drop);
        let is_reachable = result.is_ok();
        for order in orders {
            let answer = match self
                .coordinator
                .manager(&self.name)
                .filter(|_| is_reachable)
            {
                Some(manager) => {
                    let (answer, given) = give(order, manager, were_in_doubt);
                    result = given.and(result);
                    answer
                }
                None => Answer::pending(order, Code(XAER_RMFAIL)),
            };
            // Each at once, since its messages wait for that.
            match answer.compliance.is_damage() {
                true => _ = self.coordinator.report(&[answer]),
                false => {
                    _ = (self.home()).post(request::Report(vec![(answer.order, answer.compliance)]))
                }
            }
        }
        result
    }

    fn log(&mut self, trouble: Error) {
        if self.logged.as_ref() != Some(&trouble) && self.home().connection().is_some() {
            tracing::warn!("the resolver will keep trying: {trouble}");
            self.logged = Some(trouble);
        }
    }
}

/// Also gives the trouble, if the order must be given again.
fn give(order: Order, manager: &mut dyn Manager, was_in_doubt: bool) -> (Answer, Result<()>) {
    let call = if order.commit {
        "xa_commit"
    } else {
        "xa_rollback"
    };
    let answer = Answer::to(order, manager, || false);
    if let Compliance::Pending(code) = answer.compliance {
        return (answer, Err(manager.failure(call, code)));
    }
    if was_in_doubt {
        let (resource, xid) = (manager.name().as_str(), answer.order.xid());
        tracing::info!(resource, %xid, "a branch was in doubt: {call} gave {}", answer.code);
    }
    (answer, Ok(()))
}
