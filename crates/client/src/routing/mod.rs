//! Which daemon a queue call goes to.
//!
//! The home daemon is asked first. Only when it does not serve a space does the client learn of
//! the others, so a site with one daemon pays nothing for them.

mod node;

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    time::{Duration, Instant},
};

use atmiq_proto::{
    model::{DeliveryId, Error, ErrorKind, Name, Result, Space, Timestamp},
    wire::{Reply, request},
    xa::Node,
};

pub(crate) use self::node::NodeLink;
use crate::{
    Session,
    session::{CallLimits, ConnectionId},
    transport::Address,
};

/// The least time in which it is worth asking the home where a space has gone.
const TIME_TO_ASK: Duration = Duration::from_millis(500);

/// The daemons that a client works with.
#[derive(Default)]
pub(crate) struct Routing {
    pub home: Session,
    pub nodes: Vec<NodeLink>,
    table: Table,
    /// That of the last dequeue outside a transaction, at whichever daemon.
    delivery: Option<DeliveryId>,
}

/// What is known of where the spaces are.
#[derive(Default)]
struct Table {
    /// Indexes into the nodes, for spaces that were found there.
    routes: HashMap<Space, usize>,
    /// Those whose addresses mean something only on the home's machine, which is not this one.
    out_of_reach: Vec<Node>,
    /// Which connection to the home gave the nodes.
    learnt_on: Option<ConnectionId>,
    /// Which was told that this client may prepare branches, so that its death calls for a scan.
    announced_on: Option<ConnectionId>,
}

/// Whether a daemon did nothing with a call, which another might take.
pub(crate) fn is_elsewhere(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::UnknownSpace | ErrorKind::NoDaemon)
}

/// The entries of an address list that lead to the same place from any machine.
fn from_afar(list: &str) -> String {
    let is_global = |address: &Address| match address.endpoint() {
        Ok(Some(endpoint)) => !(endpoint.ip()).is_some_and(|ip| ip.to_canonical().is_loopback()),
        Ok(None) => false,
        // Attaching will say what is wrong with it.
        Err(_) => true,
    };
    let addresses = Address::parse_list(list).into_iter().filter(is_global);
    let addresses: Vec<_> = addresses.map(|address| address.to_string()).collect();
    addresses.join(",")
}

impl Routing {
    /// Leaves only the home.
    pub fn reset(&mut self) {
        (self.nodes, self.table, self.delivery) = Default::default();
    }

    /// The home's first.
    pub fn sessions(&mut self) -> impl Iterator<Item = &mut Session> {
        let nodes = self.nodes.iter_mut().map(|link| &mut link.session);
        std::iter::once(&mut self.home).chain(nodes)
    }

    pub fn set_name(&mut self, name: &str) -> Result<()> {
        let name: String = name.chars().take(Name::MAX_LEN).collect();
        (self.sessions()).for_each(|session| session.settings.name = Some(name.clone()));
        self.home.introduce()?;
        // One that cannot be told now is told when it is next attached.
        let attached = self.sessions().skip(1).filter(|s| s.connection().is_some());
        attached.for_each(|session| drop(session.introduce()));
        Ok(())
    }

    /// Whether this client may have prepared branches on nodes.
    pub fn may_prepare(&self) -> bool {
        self.table.announced_on.is_some() && self.nodes.iter().any(|link| link.has_resolver)
    }

    /// Has `work` make a call at each daemon that may serve `space`, until one does. It is given
    /// the home, and the node if the call is for one.
    pub fn route(
        &mut self,
        space: &Space,
        will_prepare: bool,
        limits: CallLimits,
        mut work: impl FnMut(&mut Session, Option<&mut NodeLink>) -> Result<Reply>,
    ) -> Result<Reply> {
        if will_prepare && self.table.routes.contains_key(space) {
            self.learn_nodes(true, limits)?;
        }
        let mut tried = None;
        if let Some(&index) = self.table.routes.get(space) {
            let is_late =
                || (limits.deadline).is_some_and(|end| end <= Instant::now() + TIME_TO_ASK);
            match work(&mut self.home, Some(&mut self.nodes[index])) {
                // Looking for a failover pair uses up a call's time, so the next one asks the home.
                Err(error) if error.kind() == ErrorKind::NoDaemon && is_late() => {
                    self.table.routes.remove(space);
                    return Err(error);
                }
                Err(error) if is_elsewhere(&error) => {
                    tried = Some((self.nodes[index].node.clone(), error));
                }
                answer => return answer,
            }
        }

        let refusal = match work(&mut self.home, None) {
            Err(error) if error.kind() == ErrorKind::UnknownSpace => error,
            Err(error) if error.kind() == ErrorKind::NoDaemon => {
                return Err(tried.map_or(error, |(_, error)| error));
            }
            answer => {
                if tried.is_some() {
                    self.table.routes.remove(space);
                }
                return answer;
            }
        };

        self.learn_nodes(will_prepare, limits)?;
        let mut passed_over = Vec::new();
        if let Some(node) = (self.table.out_of_reach.iter()).find(|node| node.serves(space)) {
            passed_over.push(ErrorKind::NoDaemon.because(format!(
                "node {} has it, but no address for clients on other machines",
                node.name
            )));
        }
        for index in self.candidates(space) {
            let link = &mut self.nodes[index];
            let is_configured = link.has_resolver;
            let answer = match &tried {
                Some((node, error)) if *node == link.node => Err(error.clone()),
                _ => work(&mut self.home, Some(link)),
            };
            match answer {
                Err(error) if is_elsewhere(&error) && is_configured => return Err(error),
                Err(error) if is_elsewhere(&error) => passed_over.push(error),
                // A daemon that would not talk has not shown that the space is its own.
                Err(error) if !is_configured && error.kind() != ErrorKind::NoMessage => {
                    return Err(error);
                }
                answer => {
                    self.table.routes.insert(space.clone(), index);
                    return answer;
                }
            }
        }
        Err(match tried {
            Some((_, error)) if error.kind() == ErrorKind::NoDaemon => error,
            _ => self.explain(refusal, &passed_over),
        })
    }

    /// The node that the home names for `space`, or else each daemon in this client's own list.
    fn candidates(&self, space: &Space) -> Vec<usize> {
        match self.nodes.iter().position(|link| link.node.serves(space)) {
            Some(index) => vec![index],
            None => (0..self.nodes.len())
                .filter(|&index| !self.nodes[index].has_resolver)
                .collect(),
        }
    }

    /// Adds to the home's refusal where else the space could have been.
    fn explain(&self, refusal: Error, passed_over: &[Error]) -> Error {
        let nodes = self.nodes.iter().filter_map(|NodeLink { node, .. }| {
            let spaces: Vec<_> = node.spaces.iter().map(|name| name.as_str()).collect();
            (!spaces.is_empty()).then(|| format!("node {} serves {}", node.name, spaces.join(", ")))
        });
        let absent = (passed_over.iter()).filter(|error| error.kind() == ErrorKind::NoDaemon);
        let parts: Vec<_> = std::iter::once(refusal.to_string())
            .chain(nodes)
            .chain(absent.map(Error::to_string))
            .collect();
        refusal.kind().because(parts.join("; "))
    }

    /// Asks once on each connection, since a restart may bring another configuration.
    fn learn_nodes(&mut self, will_prepare: bool, limits: CallLimits) -> Result<()> {
        let (table, current) = (&self.table, Some(self.home.last_connection()));
        if table.learnt_on == current && (!will_prepare || table.announced_on == current) {
            return Ok(());
        }
        let configured = self.ask_for_nodes(will_prepare, limits)?.into_iter();
        let (out_of_reach, configured): (_, Vec<_>) =
            configured.partition(|node| node.address.is_empty());
        self.table.out_of_reach = out_of_reach;

        let known: Vec<_> = (configured.into_iter().map(|node| (node, true)))
            .chain(self.listed_daemons().into_iter().map(|node| (node, false)))
            .collect();
        if !(self.nodes.iter().map(|link| &link.node)).eq(known.iter().map(|(node, _)| node)) {
            let link = |(node, has_resolver)| NodeLink::new(node, has_resolver, &self.home);
            self.nodes = known.into_iter().map(link).collect();
            self.table.routes.clear();
        }
        self.table.learnt_on = Some(self.home.last_connection());
        if will_prepare {
            self.table.announced_on = self.table.learnt_on;
        }
        Ok(())
    }

    /// The other daemons that the home's configuration names, and this machine can reach.
    pub fn configured_nodes(&mut self) -> Result<Vec<Node>> {
        let mut nodes = self.ask_for_nodes(false, self.home.default_limits())?;
        nodes.retain(|node| !node.address.is_empty());
        Ok(nodes)
    }

    /// Leaves a node only the addresses that hold on this machine, which may be none.
    fn ask_for_nodes(&mut self, will_prepare: bool, limits: CallLimits) -> Result<Vec<Node>> {
        let mut nodes = (self.home).ask_within(request::ListNodes { will_prepare }, limits)?;
        if !(self.home.connection()).is_some_and(|home| home.link.is_on_this_machine()) {
            for node in &mut nodes {
                node.address = from_afar(&node.address);
            }
        }
        Ok(nodes)
    }

    /// Each of this client's addresses but the home's.
    pub fn listed_daemons(&self) -> Vec<Node> {
        let addresses = self.home.addresses.clone();
        let addresses = addresses.or_else(|| Address::from_environment().ok());
        let addresses = addresses.filter(|all| all.len() > 1);
        let home = self.home.connection().map(|home| &home.address);
        let node = |(place, address): (usize, Address)| {
            Some(Node {
                name: format!("ATMIQ_ADDR#{place}").parse().ok()?,
                address: address.to_string(),
                spaces: Vec::new(),
                nodeid: None,
            })
        };
        let numbered = (1..).zip(addresses.unwrap_or_default());
        let others = numbered.filter(|(_, address)| Some(address) != home);
        others.filter_map(node).collect()
    }

    /// Names a dequeue outside a transaction.
    pub fn next_delivery(&mut self) -> DeliveryId {
        let id = self.delivery.get_or_insert_with(|| DeliveryId {
            // The keys are random, but a forked child has its parent's.
            reader: RandomState::new().hash_one((std::process::id(), Timestamp::now())) | 1,
            number: 0,
        });
        id.number += 1;
        *id
    }

    fn source_of_delivery(&mut self) -> Option<&mut Session> {
        let id = self.delivery?;
        self.sessions().find(|session| session.has_served(id))
    }

    pub fn acknowledge_delivery(&mut self) {
        (self.source_of_delivery().into_iter()).for_each(Session::acknowledge);
    }

    /// Says whether messages went back. Gives `None` if no daemon can have given any.
    pub fn disclaim_delivery(&mut self, limits: CallLimits) -> Option<Result<bool>> {
        let settled = self.source_of_delivery()?.disclaim(limits);
        // Or a later dequeue would pass for word that this one arrived.
        self.delivery = None;
        Some(settled)
    }
}

#[cfg(test)]
mod tests {
    use super::from_afar;

    #[test]
    fn a_client_on_another_machine_follows_no_local_address() {
        let local = "/run/socket,tcp://127.0.0.1:1,tls://localhost:2,tls://[::1]:3";
        assert_eq!(from_afar(local), "");
        let global = "tls://bank.example:4,tls://192.0.2.1:5";
        assert_eq!(from_afar(&format!("{local},{global}")), global);
    }
}
