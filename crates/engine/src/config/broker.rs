//! `[broker]`: event types and client groups, from ADL files and from our own tables.

use std::collections::BTreeMap;

use atmiq_proto::format::{
    event::{FieldType, TypeDef, check_client_id, check_type_name},
    text::FileError,
};
use toml::Value;

use super::{
    Who, adl,
    entry::{Entry, Result, settings},
    values::{either, list, path, plain, time_limit},
};

const STORAGE: &[&str; 2] = &["guaranteed", "volatile"];

#[derive(Clone, Debug, PartialEq)]
pub struct BrokerConfig {
    pub types: BTreeMap<String, TypeDef>,
    pub groups: BTreeMap<String, Group>,
}

impl Default for BrokerConfig {
    fn default() -> Self {
        let mut error = empty_type("Adapter::error");
        error.fields = ["adapterType", "errorCategory", "errorText", "errorDetail"]
            .map(|name| (name.to_owned(), FieldType::UnicodeString))
            .into();
        let everything = Group {
            publishes: vec!["*".into()],
            subscribes: vec!["*".into()],
            ..Group::default()
        };
        let types = [empty_type("Adapter::ack"), error];
        Self {
            types: types.map(|it| (it.name.clone(), it)).into(),
            groups: [("default".into(), everything)].into(),
        }
    }
}

settings! {
    #[derive(Clone, Debug, PartialEq)]
    pub struct Group {
        pub destroys_on_disconnect: bool = false,
        pub is_guaranteed: bool = true,
        /// `None` admits anyone who may reach the daemon.
        pub users: Option<Vec<Who>> = None,
        /// Names of types, each of which may end in `*`.
        pub(super) publishes: Vec<String> = Vec::new(),
        pub(super) subscribes: Vec<String> = Vec::new(),
    }
}

impl Group {
    pub fn can_publish(&self, type_name: &str) -> bool {
        covers(&self.publishes, type_name)
    }

    pub fn can_subscribe(&self, type_name: &str) -> bool {
        covers(&self.subscribes, type_name)
    }
}

fn covers(list: &[String], type_name: &str) -> bool {
    list.iter().any(|entry| match entry.strip_suffix('*') {
        Some(start) => type_name.starts_with(start),
        None => entry == type_name,
    })
}

pub(super) fn check_group_name(name: &str) -> Result<(), String> {
    let rule =
        "a group's name has 1 to 255 bytes, without control characters, @, /, \\ or a leading #";
    check_client_id(name).map_err(|_| rule.to_owned())
}

pub(super) fn empty_type(name: &str) -> TypeDef {
    TypeDef {
        name: name.to_owned(),
        fields: Vec::new(),
        is_guaranteed: true,
        time_to_live: None,
    }
}

/// What the files define. A group may name a type that comes later, so names are checked last.
#[derive(Default)]
pub(super) struct Definitions {
    pub types: BTreeMap<String, TypeDef>,
    pub groups: BTreeMap<String, Group>,
    mentions: Vec<(String, FileError)>,
}

impl Definitions {
    pub fn mention(&mut self, entry: &str, mistake: impl FnOnce(String) -> FileError) {
        // Exported groups name the vendor's own types, most of which we lack.
        let is_vendors = entry.starts_with("Adapter::") || entry.starts_with("Broker::");
        let is_wildcard = entry.strip_suffix('*').is_some_and(|it| !it.contains('*'));
        if !is_vendors && !is_wildcard {
            let error = mistake(format!("there is no event type {entry}"));
            self.mentions.push((entry.to_owned(), error));
        }
    }
}

impl BrokerConfig {
    /// From the least specific: what is predefined, then the ADL files, then our tables.
    pub(super) fn read(table: &Entry) -> Result<Self> {
        table.expect_table("the table [broker]")?;
        let (mut config, mut found) = (Self::default(), Definitions::default());
        table.get("adl", list(|file| adl::read(&path(file)?, &mut found)))?;
        config.types.append(&mut found.types);
        config.groups.append(&mut found.groups);
        let type_name = |name: &str| {
            check_type_name(name)
                .map(|()| name.to_owned())
                .map_err(|it| it.message)
        };
        for (name, table) in table.ask("type").entries(type_name)? {
            let definition = (config.types.entry(name)).or_insert_with_key(|name| empty_type(name));
            table.read(|table| read_type(definition, table))?;
        }
        let group_name = |name: &str| check_group_name(name).map(|()| name.to_owned());
        for (name, table) in table.ask("group").entries(group_name)? {
            let group = config.groups.entry(name).or_default();
            table.read(|table| read_group(group, table, &mut found))?;
        }
        table.check_keys()?;
        let mut mentions = found.mentions.into_iter();
        match mentions.find(|(name, _)| !config.types.contains_key(name)) {
            Some((_, error)) => Err(error),
            None => Ok(config),
        }
    }
}

fn read_type(definition: &mut TypeDef, table: &Entry) -> Result<()> {
    table.expect_table("a table such as [broker.type.\"A::B\"]")?;
    let mut fields = Vec::new();
    let add = |field: &Entry| {
        adl::add_fields(&plain::<String>(field)?, &mut fields).map_err(|why| field.mistake(why))
    };
    if table.get("fields", list(add))?.is_some() {
        definition.fields = fields;
    }
    table.set("storage", &mut definition.is_guaranteed, either(STORAGE))?;
    table.set("time_to_live", &mut definition.time_to_live, time_limit)
}

fn read_group(group: &mut Group, table: &Entry, found: &mut Definitions) -> Result<()> {
    table.expect_table("a table such as [broker.group.shop]")?;
    let life_cycle = either(&["destroy_on_disconnect", "explicit_destroy"]);
    table.set("life_cycle", &mut group.destroys_on_disconnect, life_cycle)?;
    table.set("storage", &mut group.is_guaranteed, either(STORAGE))?;
    let mut types = list(|entry| {
        let name: String = plain(entry)?;
        found.mention(&name, |problem| entry.mistake(problem));
        Ok(name)
    });
    table.set("can_publish", &mut group.publishes, &mut types)?;
    table.set("can_subscribe", &mut group.subscribes, types)?;
    group.users = table.get("users", list(member))?;
    Ok(())
}

/// A local user's id or name, or anyone as a rule would name them.
fn member(entry: &Entry) -> Result<Who> {
    let written = plain(entry)?;
    let who = match &written {
        Value::Integer(id) => u32::try_from(*id).ok().map(Who::User),
        Value::String(text) if text.contains(':') => Who::parse(text).ok(),
        Value::String(name) => Who::parse(&format!("user:{name}")).ok(),
        _ => None,
    };
    who.ok_or_else(|| entry.mistake(format!("{written} is not a user's name or id")))
}

#[cfg(test)]
mod tests;
