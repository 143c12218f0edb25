//! Reads a server's own options: Enduro/X's `sysopt`, or what Tuxedo's CLOPT has before `--`.

use std::{ffi::c_int, path::Path};

use atmiq_proto::{
    format::text::TextFile,
    model::{Dialect, Error, Rules, invalid},
};

use crate::xatmi::Conversion;

/// From `-s` or `-S`: a service, and the service or function that it stands for.
pub struct Alias {
    pub service: String,
    pub target: String,
    /// Which to take if `target` is the name of both.
    pub prefers_function: bool,
}

#[derive(Default)]
pub struct Options {
    pub aliases: Vec<Alias>,
    /// Whether the services that `buildserver` was given are left out.
    pub omits_built_in: bool,
    /// Whether those that `tpsvrinit` advertises are left out too.
    pub offers_only_aliases: bool,
    pub omitted: Vec<String>,
    /// By the name of the function.
    pub conversions: Vec<(String, Conversion)>,
    pub output: Option<String>,
    pub errors: Option<String>,
    pub variables: Vec<(&'static str, String)>,
    pub niceness: Option<c_int>,
    pub locks_memory: bool,
    pub ignores_hangups: bool,
    pub logs_requests: bool,
    pub only_lists: bool,
    /// Where `getopt` should start, for the application.
    pub first_unread: usize,
}

/// Letters with their values, as `getopt` would give them.
fn split<'a>(words: &'a [String], rules: &Rules) -> Result<Vec<(char, &'a str)>, String> {
    let (mut words, mut found) = (words.iter(), Vec::new());
    while let Some(word) = words.next() {
        let unknown = || format!("{word:?} is not a server option; the application's go after --");
        let letters = word.strip_prefix('-').filter(|rest| !rest.is_empty());
        let mut letters = letters.ok_or_else(unknown)?.chars();
        while let Some(letter) = letters.next() {
            if rules.server_flags.contains(letter) {
                found.push((letter, ""));
                continue;
            }
            if !rules.server_options.contains(letter) {
                return Err(unknown());
            }
            let attached = Some(letters.as_str()).filter(|rest| !rest.is_empty());
            let value = attached.or_else(|| words.next().map(String::as_str));
            let missing = || format!("-{letter} alone is not a server option: it needs a value");
            found.push((letter, value.ok_or_else(missing)?));
            break;
        }
    }
    Ok(found)
}

/// `A,B:TARGET` as its names, and what follows the colon.
fn list(value: &str) -> (impl Iterator<Item = &str>, Option<&str>) {
    let (names, target) = match value.split_once(':') {
        Some((names, target)) => (names, Some(target.trim())),
        None => (value, None),
    };
    (names.split([',', '/']).map(str::trim), target)
}

impl Options {
    /// With no `--`, all of `arguments` are the server's own. But only a generated server is sure
    /// to have none of the application's there, so another leaves words that it cannot read to
    /// the application, and `warn`s if it knows one of them.
    pub fn read(
        arguments: &[String],
        dialect: Dialect,
        is_generated: bool,
        warn: impl FnOnce(&str),
    ) -> Result<Self, Error> {
        let rules = dialect.rules();
        let words = arguments.get(1..).unwrap_or_default();
        let (own, first_unread) = match words.iter().position(|word| word == "--") {
            Some(end) => (split(&words[..end], rules).map_err(invalid)?, end + 2),
            None if is_generated => (split(words, rules).map_err(invalid)?, words.len() + 1),
            None => {
                let own = split(words, rules).unwrap_or_else(|_| {
                    let letters = [rules.server_flags, rules.server_options].concat();
                    let is_known = |word: &&String| {
                        (word.strip_prefix('-'))
                            .is_some_and(|w| w.starts_with(|c| letters.contains(c)))
                    };
                    if let Some(word) = words.iter().find(is_known) {
                        warn(word);
                    }
                    Vec::new()
                });
                (own, 1)
            }
        };
        let mut options = Self {
            first_unread,
            omits_built_in: rules.built_in_services_need_option && !own.is_empty(),
            ignores_hangups: rules.server_ignores_hangups,
            ..Self::default()
        };
        for (letter, value) in own {
            let taken = options.take(letter, value, rules);
            taken.map_err(|cause| invalid(format!("-{letter} {value}: {cause}")))?;
        }
        if rules.error_file_takes_output {
            options.output = options.output.or(options.errors.clone());
        }
        Ok(options)
    }

    fn take(&mut self, letter: char, value: &str, rules: &Rules) -> Result<(), String> {
        match letter {
            'A' => self.omits_built_in &= !rules.built_in_services_need_option,
            'B' => self.omits_built_in = true,
            'N' => (self.omits_built_in, self.offers_only_aliases) = (true, true),
            's' | 'S' => {
                let prefers_function = letter == 'S' || rules.alias_names_function;
                match value.strip_prefix('@') {
                    Some(path) => self.add_aliases_from(path.as_ref(), prefers_function)?,
                    None => self.add_aliases(value, prefers_function),
                }
            }
            'n' if rules.n_option_is_niceness => {
                self.niceness = Some(value.parse().map_err(|_| "it is not a number")?)
            }
            'n' => self.omitted.push(value.to_owned()),
            'x' => {
                let (functions, name) = list(value);
                let conversion = match name {
                    Some("JSON2UBF") => Conversion::JsonToUbf,
                    Some("UBF2JSON") => Conversion::UbfToJson,
                    _ => return Err("write FUNCTION:JSON2UBF or FUNCTION:UBF2JSON".into()),
                };
                (self.conversions).extend(functions.map(|name| (name.to_owned(), conversion)));
            }
            'o' => self.output = Some(value.to_owned()),
            'e' => self.errors = Some(value.to_owned()),
            'g' => (self.variables).extend(rules.group_variable.map(|name| (name, value.into()))),
            'U' => self.variables.push(("ULOGPFX", value.to_owned())),
            'l' if ["p", "t", "d"].contains(&value) => self.locks_memory = true,
            'l' => return Err("write p, t or d".into()),
            'p' if value.contains(|c: char| !c.is_ascii_digit() && !"L,:".contains(c)) => {
                return Err("write [L][LOW][,SECONDS][:[HIGH][,SECONDS]]".into());
            }
            'h' => self.ignores_hangups = false,
            'r' => self.logs_requests = rules.r_option_logs_requests,
            'v' => self.only_lists = true,
            // The rest are for a process monitor, for routing, or for old releases.
            _ => {}
        }
        Ok(())
    }

    fn add_aliases(&mut self, value: &str, prefers_function: bool) {
        let (services, target) = list(value);
        // `:FUNCTION` offers nothing. It is there so that one file serves `buildserver` too.
        let services = services.filter(|_| !value.starts_with(':'));
        self.aliases.extend(services.map(|service| Alias {
            service: service.to_owned(),
            target: target.unwrap_or(service).to_owned(),
            prefers_function: prefers_function && target.is_some(),
        }));
    }

    fn add_aliases_from(&mut self, path: &Path, prefers_function: bool) -> Result<(), String> {
        let file = TextFile::read(path).map_err(|cause| cause.to_string())?;
        for line in file.text.lines() {
            match line.split('#').next().unwrap_or_default().trim() {
                "" => {}
                value => self.add_aliases(value, prefers_function),
            }
        }
        Ok(())
    }
}
