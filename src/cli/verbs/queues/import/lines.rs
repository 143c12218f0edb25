//! JSON Lines that can be read twice: once to check them, and once to load them.

use std::{
    fmt,
    fs::File,
    io::{BufRead, BufReader, Cursor, Read, Seek},
};

use atmiq_proto::format::text::{self, FileError};
use atmiq_server::report::Record;
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};

use crate::cli::{
    prelude::*,
    support::{
        body::open_input,
        json_lines::{Joiner, Value, is_utf16, lines_of},
    },
};

/// Where a message is in the file. An array, or a page of `browse`, has several that start on one line.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) struct Place {
    pub line: usize,
    /// How many of that line come before it.
    pub skip: usize,
}

impl Place {
    /// Those that start an import here.
    pub fn options(self) -> String {
        match self.skip {
            0 => format!("--from-line {}", self.line),
            skip => format!("--from-line {} --skip {skip}", self.line),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.skip {
            0 => write!(f, "line {}", self.line),
            skip => write!(f, "message {} of line {}", skip + 1, self.line),
        }
    }
}

/// What `browse --json` prints.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Page {
    messages: Vec<Record>,
    #[serde(default, rename = "next")]
    _next: IgnoredAny,
}

/// How many lines into the value it is, and what.
type Mistake = (usize, String);

trait Source: BufRead + Seek {}

impl<T: BufRead + Seek> Source for T {}

pub(super) struct Lines {
    pub name: PathBuf,
    source: Box<dyn Source>,
}

/// Only what cannot be read twice, or is UTF-16, is held in memory.
fn rereadable(file: File) -> io::Result<Box<dyn Source>> {
    let mut file = BufReader::new(file);
    let is_whole_file = file.get_ref().metadata()?.is_file() && file.stream_position()? == 0;
    if is_whole_file && !is_utf16(&mut file)? {
        return Ok(Box::new(file));
    }
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok(Box::new(Cursor::new(text::normalize(&bytes))))
}

fn deserialize<T: DeserializeOwned>(value: &str) -> Result<T, Mistake> {
    let mistake = |key: String, cause: &serde_json::Error| {
        let text = cause.to_string().replace("unknown field", "unknown key");
        let text = text.replace(&format!(" at line {} column", cause.line()), " at column");
        let lines_in = cause.line().saturating_sub(1);
        match cause.is_data() && key != "." {
            true => (lines_in, format!("{key}: {text}")),
            false => (lines_in, text),
        }
    };
    let mut input = serde_json::Deserializer::from_str(value);
    let parsed = serde_path_to_error::deserialize(&mut input)
        .map_err(|cause| mistake(cause.path().to_string(), cause.inner()))?;
    (input.end().map(|()| parsed)).map_err(|cause| mistake(String::new(), &cause))
}

fn parse(value: &[u8]) -> Result<Vec<Record>, Mistake> {
    let value = str::from_utf8(value.trim_ascii()).map_err(|_| (0, text::NOT_UTF8.to_owned()))?;
    let inner = value.get(1..).unwrap_or_default().trim_start();
    let is_page = inner.starts_with("\"messages\"") || inner.starts_with("\"next\"");
    let mut records = match value.as_bytes().first() {
        Some(b'{') if is_page => deserialize::<Page>(value)?.messages,
        Some(b'{') => return Ok(vec![deserialize(value)?]),
        Some(b'[') if inner.starts_with('{') => return deserialize(value),
        _ => {
            let problem = "each line must be a whole object, such as {\"body\": \"hello\"}";
            return Err((0, problem.to_owned()));
        }
    };
    // A page is in order of delivery, and placements hold in order of arrival.
    records.sort_by_cached_key(|record| record.id().map(|id| id.0));
    Ok(records)
}

impl Lines {
    pub fn open(path: Option<&Path>) -> Result<Self> {
        let (name, file) = open_input(path)?;
        let source = rereadable(file).map_err(Failure::cannot("read", name))?;
        let name = name.to_owned();
        Ok(Self { name, source })
    }

    /// Visits each message from `first` on. Counts the lines.
    pub fn for_each<T>(
        &mut self,
        first: Place,
        convert: impl Fn(Record) -> Result<T, String>,
        mut visit: impl FnMut(Place, T) -> Result,
    ) -> Result<usize> {
        let name = &self.name;
        let mut take = |(line, value): Value| -> Result {
            let mistake =
                |(down, problem): Mistake| FileError::at(name, line + down, None, problem);
            let records = parse(&value).map_err(mistake)?;
            let is_page = records.len() > 1;
            if line == first.line && first.skip > records.len() {
                Err(mistake((0, "--skip is past its last message".to_owned())))?;
            }
            for (skip, record) in records.into_iter().enumerate() {
                let (place, id) = (Place { line, skip }, record.id().filter(|_| is_page));
                if place >= first {
                    let converted = convert(record).map_err(|problem| match id {
                        Some(id) => mistake((0, format!("message {id}: {problem}"))),
                        None => mistake((0, problem)),
                    });
                    visit(place, converted?)?;
                }
            }
            Ok(())
        };
        let failed = Failure::cannot("read", name);
        self.source.rewind().map_err(failed)?;
        let (mut joiner, mut raw, mut number) = (Joiner::default(), Vec::new(), 0);
        while self.source.read_until(b'\n', &mut raw).map_err(failed)? > 0 {
            for line in lines_of(&text::normalize(&raw)) {
                number += 1;
                if number >= first.line {
                    joiner.add(number, line).try_for_each(&mut take)?;
                }
            }
            raw.clear();
        }
        joiner.finish().try_for_each(take)?;
        Ok(number)
    }
}
