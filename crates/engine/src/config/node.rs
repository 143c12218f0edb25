//! `[node.NAME]`: another daemon, to which clients take the calls for its spaces.

use std::{collections::BTreeMap, path::Path};

use atmiq_proto::{
    format::text::{FileError, TextFile},
    model::Name,
    xa::Node,
};
use serde::Deserialize;

use super::{Config, SEQUENCER_SPACE, file::resolve, values::SpaceName};

#[derive(Clone, PartialEq)]
pub struct NodeConfig {
    /// What clients are told.
    pub route: Node,
    /// Variables for its resolver, such as its credentials.
    environment: BTreeMap<String, String>,
}

/// Leaves out the variables, which may hold a password.
impl std::fmt::Debug for NodeConfig {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.route.fmt(f)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as [node.east]")]
pub(super) struct NodeTable {
    address: String,
    #[serde(default)]
    spaces: Vec<SpaceName>,
    nodeid: Option<i64>,
    #[serde(default)]
    environment: BTreeMap<String, String>,
}

impl NodeTable {
    pub fn to_config(&self, name: Name, file: &TextFile) -> Result<NodeConfig, String> {
        let written = self.address.split(',').map(str::trim);
        let addresses: Vec<_> = written
            .filter(|address| !address.is_empty())
            .map(|address| from_anywhere(address, file))
            .collect();
        if addresses.is_empty() {
            return Err("`address` is empty; write it as in ATMIQ_ADDR".to_owned());
        }
        let in_range = |number| i16::try_from(number).ok().filter(|&number| number > 0);
        let nodeid = self.nodeid.map(|number| {
            in_range(number).ok_or(format!("`nodeid` is a number from 1 to {}", i16::MAX))
        });
        if self.spaces.is_empty() && nodeid.is_none() {
            return Err("give its `spaces`, its `nodeid` or both".to_owned());
        }
        Ok(NodeConfig {
            route: Node {
                name,
                address: addresses.join(","),
                spaces: self.spaces.iter().map(|space| space.0.clone()).collect(),
                nodeid: nodeid.transpose()?,
            },
            environment: self.environment.clone(),
        })
    }
}

/// Clients run in other folders, so a socket's path is made absolute.
fn from_anywhere(address: &str, file: &TextFile) -> String {
    if address.contains("://") {
        return address.to_owned();
    }
    let path = resolve(file, Path::new(address));
    let path = std::path::absolute(&path).unwrap_or(path);
    path.display().to_string()
}

/// Fails unless each space, `nodeid` and participant's name leads to one place.
pub(super) fn check(config: &Config, file: &TextFile) -> Result<(), FileError> {
    for (index, NodeConfig { route, .. }) in config.nodes.iter().enumerate() {
        if let Some(problem) = clash(route, &config.nodes[..index], config) {
            let key = format!("node.{}", route.name);
            let start = file.text.find(&format!("{key}]")).unwrap_or(0);
            return Err(file.error(file.line_at(start), Some(&key), problem));
        }
    }
    Ok(())
}

fn clash(node: &Node, earlier: &[NodeConfig], config: &Config) -> Option<String> {
    if config.resources.iter().any(|r| r.name == node.name) {
        return Some("a resource has the same name".to_owned());
    }
    for (name, space) in &config.spaces {
        if node.spaces.contains(name) {
            return Some(format!("this daemon serves space {name} itself"));
        }
        if node.nodeid == Some(space.nodeid) && name.as_str() != SEQUENCER_SPACE {
            return Some(format!("this daemon's space {name} has the same nodeid"));
        }
    }
    earlier.iter().find_map(|NodeConfig { route: other, .. }| {
        let name = &other.name;
        match node.spaces.iter().find(|s| other.spaces.contains(s)) {
            Some(space) => Some(format!("node {name} has space {space} too")),
            None => (node.nodeid.is_some() && node.nodeid == other.nodeid)
                .then(|| format!("node {name} has the same nodeid")),
        }
    })
}

impl Config {
    /// The name and the variables of each resource and node.
    pub fn resolvers(&self) -> impl Iterator<Item = (&Name, &BTreeMap<String, String>)> {
        let resources = self.resources.iter().map(|r| (&r.name, &r.environment));
        resources.chain(self.nodes.iter().map(|n| (&n.route.name, &n.environment)))
    }
}
