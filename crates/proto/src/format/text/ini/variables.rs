//! `[@global]`, and `${NAME}` in values.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::Path,
};

use super::{FileError, Ini, Line, trim};

const GLOBAL: &str = "@global";
const TAG_VARIABLE: &str = "NDRX_CCTAG";

/// Each overrides those before it.
const FILE_VARIABLES: [&str; 6] = [
    "NDRX_CCONFIG",
    "NDRX_CCONFIG1",
    "NDRX_CCONFIG2",
    "NDRX_CCONFIG3",
    "NDRX_CCONFIG4",
    "NDRX_CCONFIG5",
];

/// What Linux allows one variable. It also stops values that double at each step.
const MAX_VALUE_LEN: usize = 128 << 10;

/// Of variables that are made of other variables.
const MAX_DEPTH: usize = 64;

pub type Environment<'a> = &'a dyn Fn(&OsStr) -> Option<OsString>;

#[derive(Clone, Default)]
pub struct Expanded {
    pub text: Vec<u8>,
    /// The first variable that it needed and that is not set, and so counted as empty.
    pub unset: Option<String>,
}

/// A name, and which of its definitions.
type Definition<'a> = (&'a [u8], usize);

/// Those of `[@global]`, over those of the environment.
pub struct Variables<'a> {
    environment: Environment<'a>,
    /// The definitions of each name. The last wins.
    written: BTreeMap<&'a [u8], Vec<(&'a Line, &'a [u8])>>,
    values: BTreeMap<Definition<'a>, Expanded>,
    /// Inside its own definition, as in `PATH=${PATH}:/x`, a name means the value that it overrides.
    in_progress: Vec<Definition<'a>>,
}

fn assignment(line: &Line) -> Option<(&[u8], &[u8])> {
    let equals = line.text.iter().position(|&byte| byte == b'=')?;
    let (name, value) = (trim(&line.text[..equals]), trim(&line.text[equals + 1..]));
    (!name.is_empty() && !name.iter().any(u8::is_ascii_whitespace)).then_some((name, value))
}

impl<'a> Variables<'a> {
    pub fn new(ini: &'a Ini, tag: &str, environment: Environment<'a>) -> Self {
        let mut written = BTreeMap::<_, Vec<_>>::new();
        for line in ini.lines(GLOBAL, tag).unwrap_or_default() {
            if let Some((name, value)) = assignment(line) {
                written.entry(name).or_default().push((line, value));
            }
        }
        Self {
            environment,
            written,
            values: BTreeMap::new(),
            in_progress: Vec::new(),
        }
    }

    /// Replaces each `${NAME}` in `text`, which is part of `line`. `\${` stands for `${`.
    pub fn expand(&mut self, line: &Line, mut text: &[u8]) -> Result<Expanded, FileError> {
        let mut result = Expanded::default();
        while let Some(start) = text.windows(2).position(|pair| pair == b"${") {
            let (before, after) = (&text[..start], &text[start + 2..]);
            if let Some(before) = before.strip_suffix(b"\\") {
                result.text.extend([before, b"${"].concat());
                text = after;
                continue;
            }
            let end = after.iter().position(|&byte| byte == b'}');
            let end = end.ok_or_else(|| line.error(None, "a ${ has no }"))?;
            let value = self.value(line, &after[..end])?;
            result.text.extend([before, &value.text].concat());
            result.unset = result.unset.or(value.unset);
            if result.text.len() > MAX_VALUE_LEN {
                let problem = format!("with its variables it has over {MAX_VALUE_LEN} bytes");
                return Err(line.error(None, problem));
            }
            text = &after[end + 1..];
        }
        result.text.extend(text);
        Ok(result)
    }

    fn value(&mut self, user: &Line, name: &[u8]) -> Result<Expanded, FileError> {
        if name.contains(&b'=') {
            let problem = "a function such as ${dec=...} is not supported; \
                           put the plain value in a variable of the environment";
            return Err(user.error(None, problem));
        }
        let Some(definition @ (name, index)) = self.definition_of(name) else {
            let found = (self.environment)(OsStr::from_bytes(name));
            return Ok(Expanded {
                unset: found.is_none().then(|| name.escape_ascii().to_string()),
                text: found.unwrap_or_default().into_vec(),
            });
        };
        if let Some(known) = self.values.get(&definition) {
            return Ok(known.clone());
        }
        let (line, text) = self.written[name][index];
        if self.in_progress.len() == MAX_DEPTH {
            let problem = format!("variables are made of others more than {MAX_DEPTH} deep");
            return Err(line.error(None, problem));
        }
        self.in_progress.push(definition);
        let value = self.expand(line, text)?;
        self.in_progress.pop();
        self.values.insert(definition, value.clone());
        Ok(value)
    }

    /// `None` if the name means the environment's variable.
    fn definition_of(&self, name: &[u8]) -> Option<Definition<'a>> {
        let (&name, all) = self.written.get_key_value(name)?;
        let own = self.in_progress.iter().rfind(|(other, _)| *other == name);
        let visible = own.map_or(all.len(), |&(_, index)| index);
        Some((name, visible.checked_sub(1)?))
    }
}

/// What a process should put in its environment.
#[derive(Debug, Default)]
pub struct Globals {
    /// No name is empty or has a `=`, and nothing has a NUL.
    pub variables: Vec<(OsString, OsString)>,
    /// Names that match nothing. Enduro/X loads such files, so they are not refused.
    pub warnings: Vec<String>,
    /// Whether a comment ended one of the values.
    pub has_comment: bool,
}

/// The `[@global]` sections of the files that `NDRX_CCONFIG` and its kin name.
pub fn globals_of_environment() -> Result<Globals, FileError> {
    globals(&|name| std::env::var_os(name))
}

pub(super) fn globals(environment: Environment) -> Result<Globals, FileError> {
    let given = |name: &str| environment(name.as_ref()).filter(|value| !value.is_empty());
    let paths: Vec<_> = FILE_VARIABLES.into_iter().filter_map(given).collect();
    let (mut ini, mut globals) = (Ini::default(), Globals::default());
    let Some(first) = paths.first().map(Path::new) else {
        return Ok(globals);
    };
    paths.iter().try_for_each(|path| ini.read(path.as_ref()))?;

    let tag = given(TAG_VARIABLE).unwrap_or_default();
    let tag = tag.to_string_lossy();
    let lines = ini.lines(GLOBAL, &tag);
    let unused = ini.unused_tag(&tag);
    let oddities = [
        unused.map(|part| format!("{TAG_VARIABLE} has {part:?}, but no section has that tag")),
        (lines.is_none()).then(|| format!("there is no [{GLOBAL}] section")),
    ];
    let oddities = oddities.into_iter().flatten();
    (globals.warnings).extend(oddities.map(|oddity| FileError::of(first, oddity).to_string()));

    let mut variables = Variables::new(&ini, &tag, environment);
    for line in lines.unwrap_or_default() {
        let (name, _) = assignment(line).ok_or_else(|| line.error(None, "write NAME=value"))?;
        let winner = variables.written[name].last();
        if !winner.is_some_and(|&(last, _)| std::ptr::eq(last, line)) {
            continue;
        }
        globals.has_comment |= line.had_comment;
        let Expanded { text, unset } = variables.value(line, name)?;
        let warning = |unset| line.error(None, format!("{unset} is not set, and counts as empty"));
        (globals.warnings).extend(unset.map(|unset| warning(unset).to_string()));
        let name = OsStr::from_bytes(name).to_owned();
        globals.variables.push((name, OsString::from_vec(text)));
    }
    Ok(globals)
}
