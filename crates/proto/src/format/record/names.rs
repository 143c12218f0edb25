//! The ids of the UBF fields that paths and expressions name.

use std::{
    collections::{BTreeSet, HashMap},
    sync::OnceLock,
};

use crate::{
    format::ubf::{self, FieldId, FieldNames, TableVariables},
    model::Filter,
};

/// Only success is kept, so tables that are set up later are still found.
fn process_tables() -> ubf::Result<&'static FieldNames> {
    static TABLES: OnceLock<FieldNames> = OnceLock::new();
    if let Some(tables) = TABLES.get() {
        return Ok(tables);
    }
    let loaded = TableVariables::from_environment().load()?;
    Ok(TABLES.get_or_init(|| loaded))
}

/// Says that a name has no id, and why if the tables cannot be read.
pub(super) fn unknown_name(name: &str) -> String {
    let cause = process_tables().err().map(|cause| format!(" ({cause})"));
    format!("no field table has {name:?}{}", cause.unwrap_or_default())
}

/// Looks in `given`, and then in this process's field tables.
pub(super) fn resolver(given: &[(String, u32)]) -> impl Fn(&str) -> Option<FieldId> {
    let given: HashMap<_, _> = given
        .iter()
        .map(|(name, code)| (name.as_str(), *code))
        .collect();
    let tables = process_tables().ok();
    move |name| match given.get(name) {
        Some(&code) => FieldId::from_code(code.into()).ok(),
        None => tables?.id(name).ok(),
    }
}

/// Gives a filter the ids from this process's field tables, which the daemon may not have.
pub fn resolve_fields(filter: &mut Filter) {
    if let Ok(tables) = process_tables() {
        filter.fields = fields_in(&filter.text, tables);
    }
}

/// Every word is tried, which serves both syntaxes. An id that is never used does no harm.
pub(super) fn fields_in(text: &str, tables: &FieldNames) -> Vec<(String, u32)> {
    let is_separator = |letter: char| !letter.is_alphanumeric() && letter != '_';
    let words: BTreeSet<_> = text.split(is_separator).collect();
    let field = |word: &str| Some((word.to_owned(), tables.id(word).ok()?.code()));
    words.into_iter().filter_map(field).collect()
}
