//! The text form, through C's streams.

use std::{
    ffi::c_int,
    io::{self, BufRead, BufReader, Read},
};

use atmiq_proto::{
    format::ubf::{
        Builder, ErrorKind, Result, Ubf,
        text_form::{self, BufferEnd},
    },
    model::{Error, Rules},
};
use libc::FILE;

use super::{
    arguments::{not_null, view},
    constants::*,
    errors::status,
    names::{id_of, names},
    whole::rebuild,
};
use crate::pointer::invalid;

const MAX_TEXT_LEN: u64 = 1 << 30;

/// The application's streams, so that our output keeps its place among its own.
pub(super) mod standard {
    unsafe extern "C" {
        pub(in crate::ubf) static mut stdout: *mut libc::FILE;
        pub(super) static mut stderr: *mut libc::FILE;
    }
}

/// An open stream.
pub(super) struct Stream(*mut FILE);

impl Stream {
    unsafe fn new(stream: *mut FILE) -> Result<Self> {
        not_null(stream, "stream").map(|()| Self(stream))
    }

    pub fn standard_error() -> Self {
        // SAFETY: the C library sets it before the program starts.
        Self(unsafe { standard::stderr })
    }

    pub fn put(&self, bytes: &[u8]) -> Result<()> {
        // SAFETY: the stream is open, and `bytes` has that length.
        let written = unsafe {
            libc::fwrite(bytes.as_ptr().cast(), 1, bytes.len(), self.0) == bytes.len()
                && libc::fflush(self.0) == 0
        };
        match written {
            true => Ok(()),
            false => Err(Error::os("write the stream", io::Error::last_os_error()).into()),
        }
    }

    fn rest(self) -> Result<Vec<u8>> {
        self.limited(|stream, text| stream.read_to_end(text).map(drop))
    }

    /// Reads to the blank line that ends a buffer, and leaves what follows in the stream.
    fn one_buffer(self) -> Result<Vec<u8>> {
        let text = self.limited(|stream, text| {
            let (mut lines, mut end) = (BufReader::with_capacity(1, stream), BufferEnd::default());
            loop {
                let start = text.len();
                if lines.read_until(b'\n', text)? == 0 || end.is_at(&text[start..], &id_of) {
                    return Ok(());
                }
            }
        })?;
        // Programs read in a loop until a call fails.
        match text.is_empty() {
            true => Err(ErrorKind::System.because("the stream has ended")),
            false => Ok(text),
        }
    }

    fn limited(
        self,
        read: impl FnOnce(&mut dyn Read, &mut Vec<u8>) -> io::Result<()>,
    ) -> Result<Vec<u8>> {
        let mut text = Vec::new();
        match read(&mut self.take(MAX_TEXT_LEN + 1), &mut text) {
            Ok(()) if text.len() as u64 <= MAX_TEXT_LEN => Ok(text),
            Ok(()) => Err(invalid(format!("the text has over {MAX_TEXT_LEN} bytes")).into()),
            Err(cause) => Err(Error::os("read the stream", cause).into()),
        }
    }
}

impl Read for Stream {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        // SAFETY: the stream is open, and `bytes` has that length.
        unsafe {
            // fread would ask a terminal again after its end of file.
            if libc::feof(self.0) != 0 {
                return Ok(0);
            }
            match libc::fread(bytes.as_mut_ptr().cast(), 1, bytes.len(), self.0) {
                0 if libc::feof(self.0) == 0 => Err(io::Error::last_os_error()),
                len => Ok(len),
            }
        }
    }
}

exports! {
    /// Bfprint to standard output.
    fn Bprint(buffer: *const UBFH) -> c_int =
        // SAFETY: by the contract in `arguments`; the C library sets `stdout`.
        Bfprint(buffer, standard::stdout);

    /// Writes a line of name, tab and value for each occurrence, and flushes. A field whose name
    /// cannot be had from the tables is shown by its id.
    fn Bfprint(buffer: *const UBFH, stream: *mut FILE) -> c_int =
        print(buffer, stream, &Rules::ENDUROX);
}

pub(super) unsafe fn print(buffer: *const UBFH, stream: *mut FILE, rules: &Rules) -> c_int {
    status(|| {
        // SAFETY: the caller's contract is this function's.
        let (buffer, stream) = unsafe { (view(buffer)?, Stream::new(stream)?) };
        stream.put(text_form::print_by(buffer, &names().unwrap_or_default(), rules)?.as_bytes())
    })
}

exports! {
    /// Reads what Bfprint writes, to the end of the stream, and adds it. A line that starts with +
    /// sets occurrence 0, with - deletes it, with = copies it from the field named as the value,
    /// and with # is a comment. On failure the buffer is as it was.
    fn Bextread(buffer: *mut UBFH, stream: *mut FILE) -> c_int =
        read_text(buffer, stream, &Rules::ENDUROX);
}

pub(super) unsafe fn read_text(buffer: *mut UBFH, stream: *mut FILE, rules: &Rules) -> c_int {
    let read = |present: Ubf| {
        // SAFETY: by the contract in `pointer`.
        let stream = unsafe { Stream::new(stream) }?;
        let text = match rules.blank_line_ends_buffer {
            true => stream.one_buffer()?,
            false => stream.rest()?,
        };
        text_form::read(Builder::from_buffer(present)?, &text, &id_of)
    };
    // SAFETY: by the contract in `arguments`.
    unsafe { rebuild(buffer, read) }
}
