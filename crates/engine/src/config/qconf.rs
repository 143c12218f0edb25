//! Enduro/X's queue definitions: `q.conf`, or the `[@queue]` sections of an ini file.

#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, path::Path, time::Duration};

use atmiq_proto::{
    format::text::{
        FileError, NOT_UTF8,
        ini::{Environment, Ini, Line, Variables},
    },
    model::Name,
};

use super::{Automation, DEFAULT_QUEUE, Mode, Order, Ordering, QueueConfig, queue::Target};

const SECTION: &str = "@queue";

/// What `svcnm` usually has in place of a service. No server offers it.
const FILLER: &str = "-";

type Queues = BTreeMap<Name, QueueConfig>;

/// A queue's line, its name, and `key=value,...` without blanks.
type Definition<'a> = (&'a Line, Name, String);

/// Gives every queue that a file or a folder of them defines, `@` among them. `base` is what `@`
/// starts from.
pub(super) fn read(
    path: &Path,
    tag: Option<&str>,
    base: &QueueConfig,
) -> Result<Queues, FileError> {
    let mut ini = Ini::default();
    ini.read(path)?;
    let environment: Environment = &|name| std::env::var_os(name);
    let definitions = definitions(&ini, path, tag.unwrap_or_default(), environment)?;
    define(definitions, base)
}

fn define(definitions: Vec<Definition>, base: &QueueConfig) -> Result<Queues, FileError> {
    let base = QueueConfig {
        order: Order::Arrival,
        max_retry_wait: Some(Duration::ZERO),
        waits_for_server: false,
        paces_readers: false,
        is_from_qconf: true,
        ..base.clone()
    };
    let mut queues = Queues::new();
    for (line, name, settings) in definitions {
        let earlier = queues.get(&name).or(queues.get(DEFAULT_QUEUE));
        let mut queue = earlier.unwrap_or(&base).clone();
        let settings = settings.split(',').filter(|setting| !setting.is_empty());
        let pairs = settings.map(|setting| setting.split_once('=').unwrap_or((setting, "")));
        let mut pairs: Vec<_> = pairs.collect();
        // What `svcnm` may be depends on `autoq`.
        pairs.sort_by_key(|(key, _)| key.eq_ignore_ascii_case("svcnm"));
        for (key, value) in pairs {
            apply(&mut queue, &key.to_lowercase(), value)
                .map_err(|problem| line.error(Some(&key.escape_debug().to_string()), problem))?;
        }
        queues.insert(name, queue);
    }
    // Enduro/X calls the filler like any service. Each try fails, so `errorq` gets every message.
    for queue in queues.values_mut() {
        if queue.automation != Automation::Manual && queue.target == Target::None {
            queue.target = Target::Service(FILLER.parse().expect("a valid name"));
        }
    }
    Ok(queues)
}

fn definitions<'a>(
    ini: &'a Ini,
    path: &Path,
    tag: &str,
    environment: Environment,
) -> Result<Vec<Definition<'a>>, FileError> {
    if let Some(part) = ini.unused_tag(tag) {
        let problem = format!("qconf_tag has {part:?}, but there is no [{SECTION}/{part}] section");
        return Err(FileError::of(path, problem));
    }
    let (lines, separator) = match (ini.plain_lines(), ini.lines(SECTION, tag)) {
        (Some(lines), _) => (lines.iter().collect(), ','),
        (None, Some(lines)) => (lines, '='),
        (None, None) => {
            let problem =
                format!("there is no [{SECTION}] section; for [{SECTION}/TAG], set qconf_tag");
            return Err(FileError::of(path, problem));
        }
    };
    let mut variables = Variables::new(ini, tag, environment);
    let read = |line| definition(line, separator, &mut variables);
    let mut all = lines.into_iter().map(read).collect::<Result<Vec<_>, _>>()?;
    if ini.plain_lines().is_none() {
        // The keys of an ini file have no order, so `@` counts first.
        all.sort_by_key(|(_, name, _)| name.as_str() != DEFAULT_QUEUE);
    }
    Ok(all)
}

fn definition<'a>(
    line: &'a Line,
    separator: char,
    variables: &mut Variables,
) -> Result<Definition<'a>, FileError> {
    let expanded = variables.expand(line, &line.text)?;
    // The daemon seldom has the environment that the file was written for.
    if let Some(name) = expanded.unset {
        let problem = format!("{name} is set neither in [@global] nor in the daemon's environment");
        return Err(line.error(None, problem));
    }
    let text = String::from_utf8(expanded.text).map_err(|_| line.error(None, NOT_UTF8))?;
    let text = text.replace(char::is_whitespace, "");
    let (name, settings) = text.split_once(separator).unwrap_or((&text, ""));
    if name.contains(['=', ',']) {
        let problem = format!("write a queue as NAME{separator}key=value,...");
        return Err(line.error(None, problem));
    }
    let name = name
        .parse()
        .map_err(|error| line.error(None, format!("{error}")))?;
    Ok((line, name, settings.to_owned()))
}

fn apply(queue: &mut QueueConfig, key: &str, value: &str) -> Result<(), String> {
    let unlike = |_| format!("{value:?} is not a number from 0 up");
    let count = || value.parse::<u32>().map_err(unlike);
    let seconds = || count().map(|seconds| Duration::from_secs(seconds.into()));
    let not_one_of = |words: &str| Err(format!("{value:?} is not {words}"));
    match (key, value.to_lowercase().as_str()) {
        (_, "") => return Err("it has no value".to_owned()),
        // Enduro/X lets a manual queue have any dummy, such as `N/A`.
        ("svcnm", _) if queue.automation == Automation::Manual => {
            queue.target = Target::parse(value).unwrap_or(Target::None)
        }
        ("svcnm", _) => queue.target = Target::parse(value)?,
        ("autoq", "n") => queue.automation = Automation::Manual,
        ("autoq", "y") => queue.automation = Automation::AtLeastOnce,
        ("autoq", "t") => queue.automation = Automation::InTransaction,
        ("autoq", _) => return not_one_of("n, y or T"),
        ("tries", _) => queue.tries = count()?.max(1),
        ("waitinit", _) => queue.first_wait = seconds()?,
        ("waitretry", _) => queue.retry_wait = seconds()?,
        ("waitretrymax", _) => queue.max_retry_wait = Some(seconds()?),
        ("mode", "fifo") => queue.mode = Mode::Fifo,
        ("mode", "lifo") => queue.mode = Mode::Lifo,
        ("mode", _) => return not_one_of("fifo or lifo"),
        ("txtout", "-1") => queue.forward_timeout = Some(QueueConfig::DEFAULT_FORWARD_TIMEOUT),
        ("txtout", _) => queue.forward_timeout = Some(seconds()?).filter(|span| !span.is_zero()),
        ("errorq", _) => {
            queue.error_queue = Some(value.parse().map_err(|error| format!("{error}"))?)
        }
        ("workers", _) if count()? == 0 => return Err("it must be at least 1".to_owned()),
        ("workers", _) => queue.workers = count()?,
        ("sync", "n") => queue.ordering = Ordering::None,
        ("sync", "y") => queue.ordering = Ordering::Sent,
        ("sync", "c") => queue.ordering = Ordering::Committed,
        ("sync", _) => return not_one_of("n, y or c"),
        // Enduro/X ignores these too; acting on them would change what its users' files mean.
        ("memonly" | "waitretryinc", _) => {}
        _ => return Err("unknown key".to_owned()),
    }
    Ok(())
}
