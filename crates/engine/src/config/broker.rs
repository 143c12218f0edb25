//! `[broker]`: event types and client groups, from ADL files and from our own tables.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use atmiq_proto::format::{
    event::{FieldType, TypeDef, check_client_id, check_type_name},
    text::{FileError, TextFile},
};
use serde::Deserialize;
use toml::{Spanned, Value};

use super::{
    Who, adl,
    file::{mistake, resolve, set},
    values::{OrNone, Span, Word},
};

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

#[derive(Clone, Debug, PartialEq)]
pub struct Group {
    pub destroys_on_disconnect: bool,
    pub is_guaranteed: bool,
    /// `None` admits anyone who may reach the daemon.
    pub users: Option<Vec<Who>>,
    /// Names of types, each of which may end in `*`.
    pub(super) publishes: Vec<String>,
    pub(super) subscribes: Vec<String>,
}

impl Default for Group {
    fn default() -> Self {
        Self {
            destroys_on_disconnect: false,
            is_guaranteed: true,
            users: None,
            publishes: Vec::new(),
            subscribes: Vec::new(),
        }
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
    pub fn mention(&mut self, entry: &str, file: &Path, line: usize, key: &str) {
        // Exported groups name the vendor's own types, most of which we lack.
        let is_vendors = entry.starts_with("Adapter::") || entry.starts_with("Broker::");
        let is_wildcard = entry.strip_suffix('*').is_some_and(|it| !it.contains('*'));
        if !is_vendors && !is_wildcard {
            let problem = format!("there is no event type {entry}");
            let error = FileError::at(file, line, Some(key), problem);
            self.mentions.push((entry.to_owned(), error));
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "the table [broker]")]
pub(super) struct BrokerTable {
    #[serde(default)]
    adl: Vec<PathBuf>,
    #[serde(default, rename = "type")]
    types: BTreeMap<Spanned<String>, TypeTable>,
    #[serde(default)]
    group: BTreeMap<Spanned<String>, GroupTable>,
}

#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "a table such as [broker.type.\"A::B\"]"
)]
struct TypeTable {
    fields: Option<Vec<Spanned<String>>>,
    storage: Option<Word<Storage>>,
    time_to_live: Option<OrNone<Span>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as [broker.group.shop]")]
struct GroupTable {
    life_cycle: Option<Word<LifeCycle>>,
    storage: Option<Word<Storage>>,
    can_publish: Option<Vec<Spanned<String>>>,
    can_subscribe: Option<Vec<Spanned<String>>>,
    users: Option<Vec<Spanned<Value>>>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Storage {
    Guaranteed,
    Volatile,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum LifeCycle {
    ExplicitDestroy,
    DestroyOnDisconnect,
}

impl BrokerTable {
    /// From the least specific: what is predefined, then the ADL files, then our tables.
    pub fn to_config(&self, file: &TextFile) -> Result<BrokerConfig, FileError> {
        let mut found = Definitions::default();
        for path in &self.adl {
            adl::read(&resolve(file, path), &mut found)?;
        }
        let mut config = BrokerConfig::default();
        config.types.append(&mut found.types);
        config.groups.append(&mut found.groups);
        for (written, table) in &self.types {
            let name = written.get_ref();
            let key = format!("broker.type.{name}");
            check_type_name(name).map_err(|it| mistake(file, written, &key, it.message))?;
            let definition = config.types.entry(name.clone());
            table.apply(definition.or_insert_with(|| empty_type(name)), file, &key)?;
        }
        for (written, table) in &self.group {
            let name = written.get_ref();
            let key = format!("broker.group.{name}");
            check_group_name(name).map_err(|problem| mistake(file, written, &key, problem))?;
            table.apply(config.groups.entry(name.clone()).or_default(), file, &key)?;
            let lists = [&table.can_publish, &table.can_subscribe];
            for entry in lists.into_iter().flatten().flatten() {
                let line = file.line_at(entry.span().start);
                found.mention(entry.get_ref(), &file.path, line, &key);
            }
        }
        let mut mentions = found.mentions.into_iter();
        match mentions.find(|(name, _)| !config.types.contains_key(name)) {
            Some((_, error)) => Err(error),
            None => Ok(config),
        }
    }
}

impl TypeTable {
    fn apply(&self, definition: &mut TypeDef, file: &TextFile, key: &str) -> Result<(), FileError> {
        set(&mut definition.is_guaranteed, self.storage, |word| {
            word.0 == Storage::Guaranteed
        });
        set(&mut definition.time_to_live, self.time_to_live, |time| {
            time.0.map(|span| span.0).filter(|time| !time.is_zero())
        });
        if let Some(fields) = &self.fields {
            definition.fields.clear();
            for field in fields {
                adl::add_fields(field.get_ref(), &mut definition.fields)
                    .map_err(|problem| mistake(file, field, &format!("{key}.fields"), problem))?;
            }
        }
        Ok(())
    }
}

impl GroupTable {
    fn apply(&self, group: &mut Group, file: &TextFile, key: &str) -> Result<(), FileError> {
        set(&mut group.destroys_on_disconnect, self.life_cycle, |word| {
            word.0 == LifeCycle::DestroyOnDisconnect
        });
        set(&mut group.is_guaranteed, self.storage, |word| {
            word.0 == Storage::Guaranteed
        });
        let names = |list: &[Spanned<String>]| list.iter().map(|it| it.get_ref().clone()).collect();
        set(&mut group.publishes, self.can_publish.as_deref(), names);
        set(&mut group.subscribes, self.can_subscribe.as_deref(), names);
        if let Some(users) = &self.users {
            let ids = users.iter().map(|user| {
                member(user.get_ref()).ok_or_else(|| {
                    let problem = format!("{} is not a user's name or id", user.get_ref());
                    mistake(file, user, &format!("{key}.users"), problem)
                })
            });
            group.users = Some(ids.collect::<Result<_, _>>()?);
        }
        Ok(())
    }
}

/// A local user's id or name, or anyone as a rule would name them.
fn member(written: &Value) -> Option<Who> {
    match written {
        Value::Integer(id) => u32::try_from(*id).ok().map(Who::User),
        Value::String(text) if text.contains(':') => Who::parse(text).ok(),
        Value::String(name) => Who::parse(&format!("user:{name}")).ok(),
        _ => None,
    }
}

#[cfg(test)]
mod tests;
