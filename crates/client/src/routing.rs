//! Which daemon a queue call goes to.
//!
//! The home daemon is asked first. Only when it does not serve a space does the client learn of
//! the others, so a site with one daemon pays nothing for them.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use atmiq_proto::{
    model::{Error, ErrorKind, Result, Space, TransactionId},
    wire::{Call, FromReply, Reply, Request, request},
    xa::Node,
};

use super::{
    CallOptions, Client,
    connection::Patience,
    manager::Manager,
    node::NodeLink,
    resources::{LocalBranch, Progress},
    transaction::{self, Director},
};
use crate::transport::Address;

/// The least time in which it is worth asking the home where a space has gone.
const TIME_TO_ASK: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Nodes {
    pub links: Vec<NodeLink>,
    /// Those whose addresses mean something only on the home's machine, which is not this one.
    out_of_reach: Vec<Node>,
    /// Indexes into `links`, for spaces that were found there.
    routes: HashMap<Space, usize>,
    /// Which connection to the home gave `links`.
    learnt_on: Option<u64>,
    /// Which was told that this client may prepare branches, so that its death calls for a scan.
    announced_on: Option<u64>,
}

impl Nodes {
    pub fn may_prepare(&self) -> bool {
        self.announced_on.is_some() && self.links.iter().any(|link| link.has_resolver)
    }
}

/// Whether a daemon did nothing with a call, which another might take.
fn is_elsewhere(error: &Error) -> bool {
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

impl Client {
    /// Makes a queue call at the daemon that serves `space`, in the current transaction if any.
    pub(super) fn queue_work<C: Call>(
        &mut self,
        space: &Space,
        request: impl FnOnce(Option<TransactionId>) -> C,
        call: CallOptions,
    ) -> Result<C::Reply> {
        self.forget_parent();
        let mut request = request(self.joined(call).map(|transaction| transaction.id)).into();
        self.route(space, &mut request, call)
            .inspect_err(|error| self.note_failure(error, call))
            .and_then(C::Reply::from_reply)
    }

    fn route(&mut self, space: &Space, request: &mut Request, call: CallOptions) -> Result<Reply> {
        let patience = self.patience_for(request, call);
        let joined = self.joined(call);
        let will_prepare = joined.is_some_and(|t| !matches!(t.director, Director::Foreign(_)));
        let involved_home = joined.map(|transaction| transaction.involves_daemon);
        let own_id = joined.map(|transaction| transaction.id);

        if will_prepare && self.resources.nodes.routes.contains_key(space) {
            self.learn_nodes(true, patience)?;
        }
        let mut tried = None;
        if let Some(&index) = self.resources.nodes.routes.get(space) {
            let is_late = || {
                patience
                    .deadline
                    .is_some_and(|end| end <= Instant::now() + TIME_TO_ASK)
            };
            match self.work_at(index, request, call, patience) {
                // Looking for a failover pair uses up a call's time, so the next one asks the home.
                Err(error) if error.kind() == ErrorKind::NoDaemon && is_late() => {
                    self.resources.nodes.routes.remove(space);
                    return Err(error);
                }
                Err(error) if is_elsewhere(&error) => {
                    tried = Some((self.resources.nodes.links[index].node.clone(), error));
                }
                answer => return answer,
            }
            request.set_transaction(own_id);
        }

        let refusal = match self.work_at_home(request, call, patience) {
            Err(error) if error.kind() == ErrorKind::UnknownSpace => error,
            Err(error) if error.kind() == ErrorKind::NoDaemon => {
                return Err(tried.map_or(error, |(_, error)| error));
            }
            answer => {
                if tried.is_some() {
                    self.resources.nodes.routes.remove(space);
                }
                return answer;
            }
        };
        if let (Some(transaction), Some(involved)) = (&mut self.transaction, involved_home) {
            transaction.involves_daemon = involved;
        }

        self.learn_nodes(will_prepare, patience)?;
        let mut passed_over = Vec::new();
        let mut out_of_reach = self.resources.nodes.out_of_reach.iter();
        if let Some(node) = out_of_reach.find(|node| node.serves(space)) {
            passed_over.push(ErrorKind::NoDaemon.because(format!(
                "node {} has it, but no address for clients on other machines",
                node.name
            )));
        }
        for index in self.candidates(space) {
            let link = &self.resources.nodes.links[index];
            let is_configured = link.has_resolver;
            let answer = match &tried {
                Some((node, error)) if *node == link.node => Err(error.clone()),
                _ => self.work_at(index, request, call, patience),
            };
            match answer {
                Err(error) if is_elsewhere(&error) && is_configured => return Err(error),
                Err(error) if is_elsewhere(&error) => passed_over.push(error),
                // A daemon that would not talk has not shown that the space is its own.
                Err(error) if !is_configured && error.kind() != ErrorKind::NoMessage => {
                    return Err(error);
                }
                answer => {
                    self.resources.nodes.routes.insert(space.clone(), index);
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
        let links = &self.resources.nodes.links;
        match links.iter().position(|link| link.node.serves(space)) {
            Some(index) => vec![index],
            None => (0..links.len())
                .filter(|&index| !links[index].has_resolver)
                .collect(),
        }
    }

    /// Adds to the home's refusal where else the space could have been.
    fn explain(&self, refusal: Error, passed_over: &[Error]) -> Error {
        let links = self.resources.nodes.links.iter();
        let nodes = links.map(|link| &link.node).filter_map(|node| {
            let spaces: Vec<_> = node.spaces.iter().map(|name| name.as_str()).collect();
            (!spaces.is_empty()).then(|| format!("node {} serves {}", node.name, spaces.join(", ")))
        });
        let absent = passed_over
            .iter()
            .filter(|error| error.kind() == ErrorKind::NoDaemon);
        let parts: Vec<_> = std::iter::once(refusal.to_string())
            .chain(nodes)
            .chain(absent.map(Error::to_string))
            .collect();
        refusal.kind().because(parts.join("; "))
    }

    fn work_at(
        &mut self,
        index: usize,
        request: &mut Request,
        call: CallOptions,
        patience: Patience,
    ) -> Result<Reply> {
        let Some(transaction) = self.joined(call) else {
            return self.resources.nodes.links[index].work(request, None, patience);
        };
        let (id, node) = (transaction.id, &self.resources.nodes.links[index].node);
        if let Director::Foreign(_) = transaction.director {
            // This kind lets the call go on to the thread's other resource managers.
            return Err(ErrorKind::UnknownSpace.because(format!(
                "the space is on node {}, which another coordinator must open as a resource \
                 manager of its own, with addr={}",
                node.name, node.address
            )));
        }
        if transaction.is_lost {
            return Err(transaction::lost());
        }
        if transaction.has_timed_out() {
            return Err(ErrorKind::TransactionEnded.because("the transaction has timed out"));
        }
        let mut participants = transaction.branches.iter().map(|b| &b.participant);
        if let Some(participant) = participants.find(|p| p.resource == node.name) {
            let xid = participant.xid(id);
            return self.resources.nodes.links[index].work(request, Some(&xid), patience);
        }

        let deadline = transaction.deadline;
        let time_left = deadline.map(|end| end.saturating_duration_since(Instant::now()));
        let name = node.name.clone();
        let participant = self.new_participant(name);
        let (xid, link) = (participant.xid(id), &mut self.resources.nodes.links[index]);
        link.start(&xid, time_left, patience)?;
        let answer = link.work(request, Some(&xid), patience);
        if answer.as_ref().is_err_and(is_elsewhere) {
            link.finish(&xid, false);
        } else if let Some(transaction) = &mut self.transaction {
            transaction.branches.push(LocalBranch {
                participant,
                // It has no association with the thread, for a suspension to end.
                progress: Progress::Idle,
            });
        }
        answer
    }

    /// Asks once on each connection, since a restart may bring another configuration.
    fn learn_nodes(&mut self, will_prepare: bool, patience: Patience) -> Result<()> {
        let (nodes, current) = (&self.resources.nodes, Some(self.connections_made));
        if nodes.learnt_on == current && (!will_prepare || nodes.announced_on == current) {
            return Ok(());
        }
        if will_prepare && self.current().is_some_and(|t| t.is_lost) {
            return Err(transaction::lost());
        }
        let configured = self.configured_nodes(will_prepare, patience)?.into_iter();
        let (out_of_reach, configured): (_, Vec<_>) =
            configured.partition(|node| node.address.is_empty());
        self.resources.nodes.out_of_reach = out_of_reach;

        let known: Vec<_> = (configured.into_iter().map(|node| (node, true)))
            .chain(self.listed_daemons().into_iter().map(|node| (node, false)))
            .collect();
        let links = self.resources.nodes.links.iter();
        if !(links.map(|link| &link.node)).eq(known.iter().map(|(node, _)| node)) {
            let link = |(node, has_resolver)| NodeLink::new(node, has_resolver, self);
            self.resources.nodes.links = known.into_iter().map(link).collect();
            self.resources.nodes.routes.clear();
        }
        let (nodes, current) = (&mut self.resources.nodes, Some(self.connections_made));
        nodes.learnt_on = current;
        if will_prepare {
            nodes.announced_on = current;
        }
        Ok(())
    }

    /// The other daemons that the home's configuration names, and this machine can reach.
    pub fn nodes(&mut self) -> Result<Vec<Node>> {
        let mut nodes = self.configured_nodes(false, self.steady_patience())?;
        nodes.retain(|node| !node.address.is_empty());
        Ok(nodes)
    }

    /// Leaves a node only the addresses that hold on this machine, which may be none.
    fn configured_nodes(&mut self, will_prepare: bool, patience: Patience) -> Result<Vec<Node>> {
        let mut nodes = self.ask(request::ListNodes { will_prepare }, patience)?;
        if !(self.connection.as_ref()).is_some_and(|home| home.is_on_this_machine()) {
            for node in &mut nodes {
                node.address = from_afar(&node.address);
            }
        }
        Ok(nodes)
    }

    /// Each of this client's addresses but the home's.
    pub fn listed_daemons(&self) -> Vec<Node> {
        let addresses = self.addresses.clone();
        let addresses = addresses.or_else(|| Address::from_environment().ok());
        let addresses = addresses.filter(|all| all.len() > 1);
        let home = self.connection.as_ref().map(|home| &home.address);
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

    /// A client of another daemon, with this one's name, credentials and timeout.
    pub fn sibling(&self, address: &str) -> Self {
        let mut sibling = Self::detached(Some(address));
        sibling.name.clone_from(&self.name);
        (sibling.credentials, sibling.timeout) = (self.credentials.clone(), self.timeout);
        sibling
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
