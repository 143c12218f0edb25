//! Asking other daemons for a listing.

use std::time::Duration;

use atmiq_proto::{model::Result, xa::Node};

use super::{Client, Timeout};

/// So that a daemon that hangs does not keep an operator from the rest of the listing.
const PATIENCE: Duration = Duration::from_secs(5);

/// Each daemon, and what it said.
pub struct Survey<T>(pub Vec<(Node, Result<T>)>);

impl<T> Survey<T> {
    pub fn of(nodes: Vec<Node>, home: &Client, ask: impl Fn(&mut Client) -> Result<T>) -> Self {
        let visit = |node: Node| {
            let mut client = home.sibling(&node.address);
            client.set_timeout(Timeout::After(PATIENCE));
            (node, ask(&mut client))
        };
        Self(nodes.into_iter().map(visit).collect())
    }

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
