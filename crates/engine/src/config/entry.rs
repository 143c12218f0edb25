//! A value in `atmiq.toml`, which knows its key and its line, so that any mistake can name both.
//!
//! A table is read key by key, straight into the settings. Any key that was not asked for is a
//! mistake. `values` has the readers of single values.

use std::{cell::RefCell, collections::BTreeMap, fmt::Display};

use atmiq_proto::{
    format::text::{FileError, TextFile},
    model::Name,
};
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

pub(super) type Result<T, E = FileError> = std::result::Result<T, E>;

/// Declares a struct of settings with each one's value beside it, so that a setting is written once.
/// The values become the body of `Default`, or of the function given first. There they are worked
/// out in order, and each may use those above it.
macro_rules! settings {
    ($(#[$about:meta])* pub struct $name:ident {
        $($(#[$note:meta])* $access:vis $field:ident: $type:ty = $value:expr,)*
    }) => {
        $(#[$about])* pub struct $name { $($(#[$note])* $access $field: $type,)* }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $value,)* }
            }
        }
    };
    (fn $read:ident $parameters:tt; $(#[$about:meta])* pub struct $name:ident {
        $($(#[$note:meta])* $access:vis $field:ident: $type:ty = $value:expr,)*
    }) => {
        $(#[$about])* pub struct $name { $($(#[$note])* $access $field: $type,)* }

        impl $name {
            pub(in crate::config) fn $read $parameters -> Result<Self> {
                $(let $field = $value;)*
                Ok(Self { $($field,)* })
            }
        }
    };
}

pub(super) use settings;

pub(super) struct Entry<'a> {
    pub file: &'a TextFile,
    /// With dots, from the top of the file.
    key: String,
    /// Its own, or its table's if it is absent.
    offset: usize,
    pub value: Option<&'a Spanned<DeValue<'a>>>,
    asked: RefCell<Vec<String>>,
}

/// Gives `read` the whole file as a table.
pub(super) fn read_file<T>(file: &TextFile, read: impl FnOnce(&Entry) -> Result<T>) -> Result<T> {
    let table = DeTable::parse(&file.text).map_err(|error| {
        // The document did not parse, so the line itself is all that can name the key.
        let line = file.line_at(error.span().unwrap_or(0..0).start);
        let written = file.text.lines().nth(line - 1).unwrap_or_default();
        // Not past a colon, since the line may be a stray URL with a password.
        let key = written.split(['=', ':']).next().unwrap_or_default().trim();
        let key = key.replace(char::is_control, "\u{fffd}");
        file.error(line, (!key.is_empty()).then_some(&key), error.message())
    })?;
    let document = Entry {
        file,
        key: String::new(),
        offset: 0,
        value: Some(&Spanned::new(0..0, DeValue::Table(table.into_inner()))),
        asked: RefCell::default(),
    };
    document.read(read)
}

impl<'a> Entry<'a> {
    pub fn mistake(&self, problem: impl Display) -> FileError {
        let line = self.file.line_at(self.offset);
        (self.file).error(line, Some(&self.key), problem.to_string())
    }

    /// Reads it, and if it was read as a table, refuses the keys that are left.
    pub fn read<T>(&self, read: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let value = read(self)?;
        self.check_keys().map(|()| value)
    }

    /// Call it ahead of a check that a misspelt key would fail, once all have been asked for.
    pub fn check_keys(&self) -> Result<()> {
        let asked = self.asked.borrow();
        let mut keys = self.keys().filter(|_| !asked.is_empty());
        let Some(key) = keys.find(|key| !asked.iter().any(|known| known == key)) else {
            return Ok(());
        };
        let known = asked.join("`, `");
        let problem = format!("unknown key `{key}`, expected one of `{known}`");
        Err(self.at(key).mistake(problem))
    }

    pub fn expect_table(&self, expected: &str) -> Result<()> {
        match self.value.map(Spanned::get_ref) {
            None | Some(DeValue::Table(_)) => Ok(()),
            Some(other) => {
                let found = other.type_str();
                Err(self.mistake(format!("invalid type: {found}, expected {expected}")))
            }
        }
    }

    /// What it has under `key`, which may be nothing.
    pub fn at(&self, key: &str) -> Self {
        let path = match self.key.is_empty() {
            true => key.to_owned(),
            false => format!("{}.{key}", self.key),
        };
        self.inner(path, self.value.and_then(|table| table.get_ref().get(key)))
    }

    /// The same, for a key that the table may have.
    pub fn ask(&self, key: &str) -> Self {
        self.asked.borrow_mut().push(key.to_owned());
        self.at(key)
    }

    pub fn has(&self, key: &str) -> bool {
        self.at(key).value.is_some()
    }

    pub fn get<T>(&self, key: &str, read: impl FnOnce(&Entry) -> Result<T>) -> Result<Option<T>> {
        let entry = self.ask(key);
        entry.value.map(|_| entry.read(read)).transpose()
    }

    pub fn get_or<T>(&self, key: &str, read: impl FnOnce(&Entry) -> Result<T>, or: T) -> Result<T> {
        Ok(self.get(key, read)?.unwrap_or(or))
    }

    pub fn require<T>(&self, key: &str, read: impl FnOnce(&Entry) -> Result<T>) -> Result<T> {
        (self.get(key, read)?).ok_or_else(|| self.mistake(format!("missing field `{key}`")))
    }

    /// Leaves `setting` as it is if the key is absent.
    pub fn set<T>(
        &self,
        key: &str,
        setting: &mut T,
        read: impl FnOnce(&Entry) -> Result<T>,
    ) -> Result<()> {
        if let Some(value) = self.get(key, read)? {
            *setting = value;
        }
        Ok(())
    }

    /// The entries of a table whose keys the user chooses.
    pub fn entries<K: Ord, E: Display>(
        &self,
        parse: impl Fn(&str) -> Result<K, E>,
    ) -> Result<BTreeMap<K, Self>> {
        self.expect_table("a table")?;
        let entry = |key| {
            let entry = self.at(key);
            Ok((parse(key).map_err(|why| entry.mistake(why))?, entry))
        };
        self.keys().map(entry).collect()
    }

    /// Reads each `[key.NAME]`.
    pub fn named<T>(
        &self,
        key: &str,
        read: impl Fn(&Name, &Entry) -> Result<T>,
    ) -> Result<BTreeMap<Name, T>> {
        let all = self.ask(key).entries(str::parse::<Name>)?.into_iter();
        all.map(|(name, table)| Ok((name.clone(), table.read(|table| read(&name, table))?)))
            .collect()
    }

    /// `None` unless it is a list.
    pub fn items(&self) -> Option<impl Iterator<Item = Self>> {
        let items = self.value?.get_ref().as_array()?.iter();
        Some(items.map(|item| self.inner(self.key.clone(), Some(item))))
    }

    fn keys(&self) -> impl Iterator<Item = &'a str> {
        let table = self.value.and_then(|value| value.get_ref().as_table());
        table.into_iter().flatten().map(|(key, _)| &**key.get_ref())
    }

    fn inner(&self, key: String, value: Option<&'a Spanned<DeValue<'a>>>) -> Self {
        Self {
            file: self.file,
            key,
            offset: value.map_or(self.offset, |value| value.span().start),
            value,
            asked: RefCell::default(),
        }
    }
}
