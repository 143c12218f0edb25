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

pub fn read_body(file: Option<&Path>) -> Result<Vec<u8>, Failure> {
    let read = |source: &mut dyn Read| {
        let mut body = Vec::new();
        source.take(LARGEST_MESSAGE + 1).read_to_end(&mut body)?;
        match body.len() as u64 > LARGEST_MESSAGE {
            true => Err(io::Error::other("it is larger than any message can be")),
            false => Ok(body),
        }
    };
    let (name, body) = match file {
        Some(path) => (path, File::open(path).and_then(|mut file| read(&mut file))),
        None => {
            // `Stdin` would take a closed stream for an empty one.
            let input = io::stdin().as_fd().try_clone_to_owned();
            (
                Path::new("standard input"),
                input.and_then(|input| read(&mut File::from(input))),
            )
        }
    };
    body.map_err(|cause| Failure::new(format!("cannot read {}: {cause}", name.display())))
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
