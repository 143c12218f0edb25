//! Messages' bodies, from files and to standard output.

use std::{
    fs::File,
    io::{self, Read, Write},
    os::fd::AsFd,
    path::Path,
};

use atmiq_proto::model::{BufferType, LARGEST_MESSAGE};

use crate::cli::Failure;

pub fn parse_type(text: &str) -> Result<BufferType, &'static str> {
    BufferType::from_name(&text.to_uppercase()).ok_or("write carray, string, json or ubf")
}

/// Opens a file, or standard input for none or `-`. Gives too what to call it.
pub fn open_input(file: Option<&Path>) -> Result<(&Path, File), Failure> {
    let (name, opened) = match file.filter(|&path| path != "-") {
        Some(path) => (path, File::open(path)),
        // `Stdin` would take a closed stream for an empty one.
        None => (
            "standard input".as_ref(),
            io::stdin().as_fd().try_clone_to_owned().map(File::from),
        ),
    };
    Ok((name, opened.map_err(Failure::cannot("read", name))?))
}

pub fn read_body(file: Option<&Path>) -> Result<Vec<u8>, Failure> {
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
    let mut output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    // Even an empty body must meet the error of a closed stream.
    let written = output.write(body)?;
    output.write_all(&body[written..])?;
    if output.metadata()?.is_file() {
        output.sync_data()?;
    }
    Ok(())
}

/// Writes and empties `output`. Says whether anyone is still reading.
pub fn write_lines(output: &mut Vec<u8>) -> Result<bool, Failure> {
    let written = if output.is_empty() {
        Ok(())
    } else {
        write_body(output)
    };
    output.clear();
    match written {
        Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true).map_err(Failure::output),
    }
}
