//! `[node.NAME]`: another daemon, to which clients take the calls for its spaces.

use std::collections::BTreeMap;

use atmiq_proto::{format::text::TextFile, model::Name, xa::Node};

use super::{
    Config, SEQUENCER_SPACE,
    entry::{Entry, Result},
    space_name,
    values::{absolute, environment, list, plain, text},
};

#[derive(Clone, PartialEq, derive_more::Debug)]
pub struct NodeConfig {
    /// What clients are told.
    pub route: Node,
    /// Variables for its resolver, such as its credentials. They may hold a password.
    #[debug(skip)]
    environment: BTreeMap<String, String>,
}

impl NodeConfig {
    pub(super) fn read(name: &Name, table: &Entry) -> Result<Self> {
        table.expect_table("a table such as [node.east]")?;
        let address = from_anywhere(&table.require("address", plain::<String>)?, table.file);
        let spaces = table.get_or("spaces", list(text(space_name)), Vec::new())?;
        let nodeid = table.get("nodeid", plain::<i64>)?;
        let environment = table.ask("environment").read(environment)?;
        table.check_keys()?;
        if address.is_empty() {
            return Err(table.mistake("`address` is empty; write it as in ATMIQ_ADDR"));
        }
        if nodeid.is_some_and(|number| !(1..=i16::MAX.into()).contains(&number)) {
            return Err(table.mistake(format!("`nodeid` is a number from 1 to {}", i16::MAX)));
        }
        if spaces.is_empty() && nodeid.is_none() {
            return Err(table.mistake("give its `spaces`, its `nodeid` or both"));
        }
        let route = Node {
            name: name.clone(),
            address,
            spaces,
            nodeid: nodeid.map(|number| number as i16),
        };
        Ok(Self { route, environment })
    }
}

/// Clients run in other folders, so each socket's path is made absolute.
fn from_anywhere(addresses: &str, file: &TextFile) -> String {
    let written = addresses.split(',').map(str::trim);
    let all = (written.filter(|it| !it.is_empty())).map(|address| match address.contains("://") {
        true => address.to_owned(),
        false => absolute(file, address).display().to_string(),
    });
    all.collect::<Vec<_>>().join(",")
}

/// Fails unless each space, `nodeid` and participant's name leads to one place.
pub(super) fn check(config: &Config, document: &Entry) -> Result<()> {
    for (index, NodeConfig { route, .. }) in config.nodes.iter().enumerate() {
        if let Some(problem) = clash(route, &config.nodes[..index], config) {
            return Err(document.at("node").at(route.name.as_str()).mistake(problem));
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
