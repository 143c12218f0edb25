//! The names of fields, from the tables that the environment lists.

use std::{
    collections::{HashMap, HashSet},
    env,
    ffi::{CStr, CString, OsStr, OsString},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use super::{ErrorKind, FieldId, FieldTable, Result};

const DEFAULT_TABLE: &str = "fld.tbl";

/// Tables that come with Enduro/X and Tuxedo. Settings that moved over still list them.
const VENDOR_TABLES: [&str; 5] = ["Exfields", "Usysflds", "Usysfl32", "tpadm", "evt_mib"];

/// FIELDTBLS32 with FLDTBLDIR32, then FIELDTBLS with FLDTBLDIR.
pub struct TableVariables([TableList; 2]);

struct TableList {
    tables: Vec<PathBuf>,
    folders: Vec<PathBuf>,
}

impl TableVariables {
    pub fn from_environment() -> Self {
        let list = |variable: &str, separator| split(env::var_os(variable), separator);
        Self([("32", ""), ("", "32")].map(|(suffix, other_suffix)| {
            // A list with no folders of its own uses the other's, or else the current one.
            let folders = [suffix, other_suffix]
                .map(|suffix| list(&format!("FLDTBLDIR{suffix}"), b':'))
                .into_iter()
                .find(|folders| !folders.is_empty());
            let mut tables = list(&format!("FIELDTBLS{suffix}"), b',');
            tables.retain(|table| !table.as_os_str().is_empty());
            TableList {
                tables,
                folders: folders.unwrap_or_else(|| vec![".".into()]),
            }
        }))
    }

    /// Looks for a table in the folders of both lists.
    pub fn locate(&self, table: &Path) -> Option<PathBuf> {
        self.0.iter().find_map(|list| list.locate(table))
    }

    /// Reads both lists. Each product reads one, so a name on which they disagree has no id.
    pub fn load(&self) -> Result<FieldNames> {
        let mut names = FieldNames::load(&self.files()?)?;
        let [first, second] = &self.0;
        if !first.tables.is_empty() {
            let files = second
                .tables
                .iter()
                .filter_map(|table| second.locate(table));
            let mut others = FieldNames::load(&files.collect::<Vec<_>>())?.ids;
            others.retain(|name, id| names.ids.get(name) != Some(id));
            names.disputed = others.into_keys().collect();
        }
        Ok(names)
    }

    /// The files of the listed tables, in order.
    pub fn files(&self) -> Result<Vec<PathBuf>> {
        if self.0.iter().all(|list| list.tables.is_empty()) {
            let file = self.locate(DEFAULT_TABLE.as_ref()).ok_or_else(|| {
                ErrorKind::TableUnreadable.because(format!(
                    "neither FIELDTBLS nor FIELDTBLS32 names a field table, \
                     and there is no {DEFAULT_TABLE}"
                ))
            })?;
            return Ok(vec![file]);
        }
        let mut files = Vec::new();
        for list in &self.0 {
            for table in &list.tables {
                match list.locate(table) {
                    Some(file) if files.contains(&file) => {}
                    Some(file) => files.push(file),
                    None if VENDOR_TABLES.iter().any(|name| table == Path::new(name)) => {}
                    None => return Err(ErrorKind::TableUnreadable.because(list.missing(table))),
                }
            }
        }
        Ok(files)
    }
}

impl TableList {
    fn locate(&self, table: &Path) -> Option<PathBuf> {
        let mut candidates = self.folders.iter().map(|folder| folder.join(table));
        candidates.find(|file| file.is_file())
    }

    fn missing(&self, table: &Path) -> String {
        let (table, folders) = (table.display(), &self.folders);
        format!("cannot find the field table {table}; FLDTBLDIR or FLDTBLDIR32 gives {folders:?}")
    }
}

/// As in PATH, an empty item among the folders is the current one.
fn split(value: Option<OsString>, separator: u8) -> Vec<PathBuf> {
    match value.unwrap_or_default().as_bytes().trim_ascii() {
        [] => Vec::new(),
        value => (value.split(|&byte| byte == separator))
            .map(|item| OsStr::from_bytes(item.trim_ascii()).into())
            .collect(),
    }
}

/// Where tables disagree on a name's id or an id's name, the first wins. Within one table a name's
/// last definition wins, as it does in the table's header.
#[derive(Default)]
pub struct FieldNames {
    ids: HashMap<String, FieldId>,
    names: HashMap<FieldId, CString>,
    disputed: HashSet<String>,
}

impl FieldNames {
    pub fn load(files: &[PathBuf]) -> Result<Self> {
        let mut names = Self::default();
        for file in files {
            names.add(&FieldTable::read(file)?);
        }
        Ok(names)
    }

    pub fn add(&mut self, table: &FieldTable) {
        let last: HashMap<_, _> = table.fields().collect();
        for (name, id) in table.fields().filter(|&(name, id)| last[name] == id) {
            // A name that lost is not printed either: it would be read back as another field.
            if *self.ids.entry(name.to_owned()).or_insert(id) == id {
                let name = CString::new(name).unwrap_or_default();
                self.names.entry(id).or_insert(name);
            }
        }
    }

    pub fn id(&self, name: &str) -> Result<FieldId> {
        if self.disputed.contains(name) {
            return Err(ErrorKind::BadName.because(format!(
                "FIELDTBLS32 and FIELDTBLS give {name:?} different ids; \
                 unset the one that this program does not use"
            )));
        }
        let unknown = || ErrorKind::BadName.because(format!("no field table has {name:?}"));
        self.ids.get(name).copied().ok_or_else(unknown)
    }

    pub fn name(&self, id: FieldId) -> Option<&CStr> {
        self.names.get(&id).map(CString::as_c_str)
    }
}
