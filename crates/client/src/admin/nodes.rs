//! Asking other daemons than the home.

use std::time::Duration;

use atmiq_proto::{model::Result, xa::Node};

use super::Admin;
use crate::{Client, Timeout};

/// So that a daemon that hangs does not keep an operator from the rest of a listing.
const NODE_WAIT: Duration = Duration::from_secs(5);

/// Each daemon, and what it said.
pub struct NodeAnswers<T>(pub Vec<(Node, Result<T>)>);

impl Admin<'_> {
    /// The other daemons that the home's configuration names, and this machine can reach.
    pub fn nodes(&mut self) -> Result<Vec<Node>> {
        self.0.routing.configured_nodes()
    }

    /// Each of this client's addresses but the home's.
    pub fn listed_daemons(&self) -> Vec<Node> {
        self.0.routing.listed_daemons()
    }

    /// A client of another daemon, with this one's name, credentials and timeout.
    pub fn client_of(&self, node: &Node) -> Client {
        Client::over(self.0.routing.home.sibling(&node.address))
    }

    pub fn ask_each<T>(
        &self,
        nodes: Vec<Node>,
        ask: impl Fn(&mut Client) -> Result<T>,
    ) -> NodeAnswers<T> {
        let visit = |node: Node| {
            let mut client = self.client_of(&node);
            client.set_timeout(Timeout::After(NODE_WAIT));
            (node, ask(&mut client))
        };
        NodeAnswers(nodes.into_iter().map(visit).collect())
    }
}

impl<T> NodeAnswers<T> {
    pub fn answers(&self) -> impl Iterator<Item = (&Node, &T)> {
        let all = self.0.iter();
        all.filter_map(|(node, answer)| Some((node, answer.as_ref().ok()?)))
    }

    /// Fails if any did not answer, and names each.
    pub fn completeness(&self) -> Result<()> {
        let all = self.0.iter();
        let failures = all.filter_map(|(node, answer)| Some((&node.name, answer.as_ref().err()?)));
        let Some((_, first)) = failures.clone().next() else {
            return Ok(());
        };
        let causes: Vec<_> = failures
            .map(|(name, error)| format!("node {name} did not answer: {error}"))
            .collect();
        Err(first.kind().because(causes.join("; ")))
    }
}
