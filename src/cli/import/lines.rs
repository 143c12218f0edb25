//! JSON Lines that can be read twice: once to check them, and once to load them.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Cursor, Read, Seek},
    path::{Path, PathBuf},
};

use crate::{
    cli::Failure,
    format::text::{self, FileError},
    report::Record,
};

trait Source: BufRead + Seek {}

impl<T: BufRead + Seek> Source for T {}

pub(super) struct Lines {
    pub name: PathBuf,
    source: Box<dyn Source>,
}

/// Only what cannot be read twice, or is UTF-16, is held in memory.
fn open(path: Option<&Path>) -> io::Result<Box<dyn Source>> {
    let mut file = BufReader::new(match path {
        Some(path) => File::open(path)?,
        None => std::os::fd::AsFd::as_fd(&io::stdin())
            .try_clone_to_owned()?
            .into(),
    });
    let is_whole_file = file.get_ref().metadata()?.is_file() && file.stream_position()? == 0;
    if is_whole_file && !matches!(file.fill_buf()?, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) {
        return Ok(Box::new(file));
    }
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok(Box::new(Cursor::new(text::normalize(&bytes))))
}

fn parse(line: &[u8]) -> Result<Record, String> {
    if str::from_utf8(line).is_err() {
        return Err("not UTF-8; save the file as UTF-8".to_owned());
    }
    if !line.starts_with(b"{") {
        return Err("each line must be a whole object, such as {\"body\": \"hello\"}".to_owned());
    }
    let without_place = |cause: &serde_json::Error| {
        let text = cause.to_string().replace("unknown field", "unknown key");
        text.replace(" at line 1 column", " at column")
    };
    let mut input = serde_json::Deserializer::from_slice(line);
    let record = serde_path_to_error::deserialize(&mut input).map_err(|cause| {
        match cause.path().to_string() {
            key if cause.inner().is_data() && key != "." => {
                format!("{key}: {}", without_place(cause.inner()))
            }
            _ => without_place(cause.inner()),
        }
    })?;
    input
        .end()
        .map(|()| record)
        .map_err(|cause| without_place(&cause))
}

impl Lines {
    pub fn open(path: Option<&Path>) -> Result<Self, Failure> {
        let name = path.unwrap_or(Path::new("standard input")).to_owned();
        match open(path) {
            Ok(source) => Ok(Self { name, source }),
            Err(cause) => Err(Failure::new(format!(
                "cannot read {}: {cause}",
                name.display()
            ))),
        }
    }

    /// Visits each line from `first` on that is not blank, with its number. Counts the lines.
    pub fn for_each<T>(
        &mut self,
        first: usize,
        convert: impl Fn(Record) -> Result<T, String>,
        mut visit: impl FnMut(usize, T) -> Result<(), Failure>,
    ) -> Result<usize, Failure> {
        let failed = |cause| Failure::new(format!("cannot read {}: {cause}", self.name.display()));
        self.source.rewind().map_err(failed)?;
        let (mut raw, mut number) = (Vec::new(), 0);
        while self.source.read_until(b'\n', &mut raw).map_err(failed)? > 0 {
            for line in text::normalize(&raw).split_inclusive(|&byte| byte == b'\n') {
                number += 1;
                if number >= first && !line.trim_ascii().is_empty() {
                    let mistake =
                        |problem| Failure::new(FileError::at(&self.name, number, None, problem));
                    visit(
                        number,
                        parse(line.trim_ascii())
                            .and_then(&convert)
                            .map_err(mistake)?,
                    )?;
                }
            }
            raw.clear();
        }
        Ok(number)
    }
}
