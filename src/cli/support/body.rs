//! Messages' bodies, from files and to standard output.

use std::{
    fs::File,
    io::{Read, Write},
    os::fd::AsFd,
};

use atmiq_proto::model::LARGEST_MESSAGE;

use crate::cli::prelude::*;

pub fn parse_type(text: &str) -> Result<BufferType, &'static str> {
    BufferType::from_name(&text.to_uppercase()).ok_or("write carray, string, json or ubf")
}

/// `Stdin` and `Stdout` would take a closed stream for one that works.
pub fn as_file(stream: impl AsFd) -> io::Result<File> {
    stream.as_fd().try_clone_to_owned().map(File::from)
}

/// Opens a file, or standard input for none or `-`. Gives too what to call it.
pub fn open_input(file: Option<&Path>) -> Result<(&Path, File)> {
    let (name, opened) = match file.filter(|&path| path != "-") {
        Some(path) => (path, File::open(path)),
        None => ("standard input".as_ref(), as_file(io::stdin())),
    };
    Ok((name, opened.map_err(Failure::cannot("read", name))?))
}

pub fn read_body(file: Option<&Path>) -> Result<Vec<u8>> {
    let ((name, input), mut body) = (open_input(file)?, Vec::new());
    match input.take(LARGEST_MESSAGE + 1).read_to_end(&mut body) {
        Ok(len) if len as u64 > LARGEST_MESSAGE => {
            Err(io::Error::other("it is larger than any message can be"))
        }
        read => read.map(|_| body),
    }
    .map_err(Failure::cannot("read", name))
}

pub fn write_body(body: &[u8]) -> io::Result<()> {
    let mut output = as_file(io::stdout())?;
    // Even an empty body must meet the error of a closed stream.
    let written = output.write(body)?;
    output.write_all(&body[written..])?;
    sync_if_file(&output)
}

pub fn sync_if_file(output: &File) -> io::Result<()> {
    if output.metadata()?.is_file() {
        output.sync_data()?;
    }
    Ok(())
}

/// Writes and empties `output`. Says whether anyone is still reading.
pub fn write_lines(output: &mut Vec<u8>) -> Result<bool> {
    if output.is_empty() {
        return Ok(true);
    }
    let written = write_body(output);
    output.clear();
    match written {
        Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true).map_err(Failure::output),
    }
}
