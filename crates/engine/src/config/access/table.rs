//! How a rule is written.

use std::sync::Arc;

use atmiq_proto::format::text::{FileError, TextFile};
use serde::Deserialize;
use toml::Spanned;

use super::{Pattern, Permission, Rule, Rules, Who};
use crate::config::file::mistake;

type Written = Vec<Spanned<String>>;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table under [[allow]]")]
pub(in crate::config) struct RuleTable {
    who: Written,
    all: bool,
    enqueue: Written,
    dequeue: Written,
    publish: Written,
    subscribe: Written,
    advertise: Written,
    call: Written,
    coordinate: Written,
    administer: Written,
    act_for: Written,
}

pub(in crate::config) fn read_rules(
    tables: &[Spanned<RuleTable>],
    file: &TextFile,
) -> Result<Rules, FileError> {
    let rules = tables
        .iter()
        .map(|table| read_rule(table, file).map(Arc::new));
    Ok(Rules {
        rules: rules.collect::<Result<_, _>>()?,
        ..Rules::default()
    })
}

fn read_rule(written: &Spanned<RuleTable>, file: &TextFile) -> Result<Rule, FileError> {
    use Permission::*;
    let table = written.get_ref();
    if table.who.is_empty() {
        let problem = "say whom the rule is for, such as who = [\"user:alice\"]".to_owned();
        return Err(mistake(file, written, "allow", problem));
    }
    let mut grants = Vec::new();
    for (permission, list) in [
        (Enqueue, &table.enqueue),
        (Dequeue, &table.dequeue),
        (Publish, &table.publish),
        (Subscribe, &table.subscribe),
        (Advertise, &table.advertise),
        (Call, &table.call),
        (Coordinate, &table.coordinate),
        (Administer, &table.administer),
    ] {
        let parse = match permission {
            Enqueue | Dequeue | Administer => Pattern::for_queues,
            Publish | Subscribe | Advertise | Call | Coordinate => Pattern::for_names,
        };
        let patterns = read_list(list, &permission.to_string(), file, parse)?;
        grants.extend(patterns.into_iter().map(|pattern| (permission, pattern)));
    }
    let owner = |text: &str| match Who::parse(text)? {
        Who::Group(_) => Err("a group owns nothing; name its users".to_owned()),
        who => Ok(who),
    };
    Ok(Rule {
        who: read_list(&table.who, "who", file, Who::parse)?,
        grants_all: table.all,
        grants,
        act_for: read_list(&table.act_for, "act_for", file, owner)?,
    })
}

fn read_list<T>(
    list: &Written,
    key: &str,
    file: &TextFile,
    parse: impl Fn(&str) -> Result<T, String>,
) -> Result<Vec<T>, FileError> {
    let read = |entry: &Spanned<String>| {
        parse(entry.get_ref())
            .map_err(|problem| mistake(file, entry, &format!("allow.{key}"), problem))
    };
    list.iter().map(read).collect()
}
