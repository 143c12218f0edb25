//! Enduro/X's ini files: sections that a tag selects, and the variables of `[@global]`.
//!
//! Lines stay bytes, since a value may be a path and a comment may be in any encoding.

mod variables;

#[cfg(test)]
mod tests;

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
    rc::Rc,
};

pub use self::variables::{Environment, Variables, globals_of_environment};
use super::{FileError, normalize, numbered_lines, read_bytes};

/// Of the files in a folder, these are read.
const EXTENSIONS: [&str; 4] = ["ini", "cfg", "conf", "config"];

/// Blank space that is not ASCII: a no-break space, and the byte order mark of a joined file.
const WIDE_BLANKS: [&[u8]; 2] = ["\u{a0}".as_bytes(), "\u{feff}".as_bytes()];

/// A line that is not blank, without its comment.
pub struct Line {
    file: Rc<Path>,
    number: usize,
    pub text: Vec<u8>,
    had_comment: bool,
}

impl Line {
    pub fn error(&self, key: Option<&str>, problem: impl Into<String>) -> FileError {
        FileError::at(&self.file, self.number, key, problem)
    }
}

struct Section {
    /// Such as `@queue`.
    family: String,
    /// What follows the first `/`.
    tag: String,
    lines: Vec<Line>,
}

impl Section {
    /// How specific it is, if it applies. The tag `A/B` takes no tag, then `A`, `B` and `A/B`.
    fn rank(&self, tag: &str) -> Option<usize> {
        match self.tag.as_str() {
            "" => Some(0),
            own if own == tag => Some(usize::MAX),
            own => tag.split('/').position(|part| part == own).map(|at| at + 1),
        }
    }
}

/// One or more files, read as one.
#[derive(Default)]
pub struct Ini {
    /// The lines above a file's first section.
    preamble: Vec<Line>,
    sections: Vec<Section>,
}

impl Ini {
    /// Adds a file, or the ini files of a folder in order of name.
    pub fn read(&mut self, path: &Path) -> Result<(), FileError> {
        let files = match path.is_dir() {
            true => files_in(path)
                .map_err(|cause| FileError::of(path, format!("cannot read it: {cause}")))?,
            false => vec![path.to_owned()],
        };
        if files.is_empty() {
            let problem = "the folder has no *.ini, *.cfg, *.conf or *.config file";
            return Err(FileError::of(path, problem));
        }
        (files.iter()).try_for_each(|file| self.add(file, &read_bytes(file)?))
    }

    pub fn add(&mut self, path: &Path, bytes: &[u8]) -> Result<(), FileError> {
        let (file, earlier) = (Rc::<Path>::from(path), self.sections.len());
        for (number, text) in numbered_lines(&normalize(bytes)) {
            let kept = without_comment(text);
            let line = Line {
                file: Rc::clone(&file),
                number,
                text: trim(kept).to_vec(),
                had_comment: kept.len() < text.len(),
            };
            match (&line.text[..], self.sections[earlier..].last_mut()) {
                ([], _) => {}
                (text, _) if text.contains(&0) => {
                    return Err(line.error(None, "it has a NUL byte; save the file as UTF-8"));
                }
                ([b'[', name @ .., b']'], _) => {
                    let name = String::from_utf8_lossy(name).replace(char::is_whitespace, "");
                    let (family, tag) = name.split_once('/').unwrap_or((&name, ""));
                    self.sections.push(Section {
                        family: family.to_lowercase(),
                        tag: tag.to_owned(),
                        lines: Vec::new(),
                    });
                }
                ([b'[', ..], _) => return Err(line.error(None, "write a section as [NAME]")),
                (_, Some(section)) => section.lines.push(line),
                (_, None) => self.preamble.push(line),
            }
        }
        Ok(())
    }

    /// All the lines, if there is no section.
    pub fn plain_lines(&self) -> Option<&[Line]> {
        self.sections.is_empty().then_some(&self.preamble)
    }

    /// The lines of `[family]` and of the tag's sections, in the order in which they override
    /// each other. `None` if no such section applies.
    pub fn lines(&self, family: &str, tag: &str) -> Option<Vec<&Line>> {
        let applies = |section: &&Section| section.family == family && section.rank(tag).is_some();
        let mut sections: Vec<_> = self.sections.iter().filter(applies).collect();
        sections.sort_by_key(|section| section.rank(tag));
        let lines = sections.iter().flat_map(|section| &section.lines);
        (!sections.is_empty()).then(|| lines.collect())
    }

    /// A part of the tag that selects no section of any family.
    pub fn unused_tag<'a>(&self, tag: &'a str) -> Option<&'a str> {
        let is_used = |part: &str| (self.sections.iter()).any(|s| s.tag == part || s.tag == tag);
        tag.split('/')
            .find(|part| !part.is_empty() && !is_used(part))
    }
}

fn files_in(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let entries = folder.read_dir()?.map(|entry| Ok(entry?.path()));
    let mut files = entries.collect::<std::io::Result<Vec<_>>>()?;
    let is_listed = |extension: &OsStr| EXTENSIONS.iter().any(|listed| extension == *listed);
    files.retain(|file| file.extension().is_some_and(is_listed) && file.is_file());
    files.sort();
    Ok(files)
}

fn trim(mut text: &[u8]) -> &[u8] {
    loop {
        text = text.trim_ascii();
        let strip = |blank: &&[u8]| text.strip_prefix(*blank).or(text.strip_suffix(*blank));
        match WIDE_BLANKS.iter().find_map(strip) {
            Some(shorter) => text = shorter,
            None => return text,
        }
    }
}

/// A `#` or `;` starts a comment, unless it follows other text directly or is in double quotes.
fn without_comment(line: &[u8]) -> &[u8] {
    let follows_blank = |before: &[u8]| {
        before.last().is_none_or(u8::is_ascii_whitespace)
            || WIDE_BLANKS.iter().any(|blank| before.ends_with(blank))
    };
    let mut at = 0;
    while let Some(byte) = line.get(at) {
        let quoted = || line[at + 1..].iter().position(|&byte| byte == b'"');
        at += match byte {
            b'#' | b';' if follows_blank(&line[..at]) => break,
            b'"' => quoted().map_or(1, |length| length + 2),
            _ => 1,
        };
    }
    &line[..at]
}
