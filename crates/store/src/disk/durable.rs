//! Writes that are durable when they end, whether the caller waits for them or works on.

use std::{
    io::{self, ErrorKind},
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use super::{Blocks, Disk, File, Mode};

/// A file that is used in whole blocks, past the page cache where its file system allows that.
pub struct DurableFile {
    pub(crate) plain: Box<dyn File>,
    direct: Option<Box<dyn File>>,
    /// Set once the file system has asked for another alignment.
    is_misaligned: AtomicBool,
}

impl DurableFile {
    /// `plain` is the file at `path`.
    pub(crate) fn new(disk: &dyn Disk, path: &Path, plain: Box<dyn File>) -> Self {
        Self {
            plain,
            direct: disk.open(path, Mode::Direct).ok(),
            is_misaligned: AtomicBool::new(false),
        }
    }

    pub fn direct(&self) -> Option<&dyn File> {
        (self.direct.as_deref()).filter(|_| !self.is_misaligned.load(Relaxed))
    }

    fn directly<T>(&self, call: impl FnOnce(&dyn File) -> io::Result<T>) -> Option<io::Result<T>> {
        let result = call(self.direct()?);
        if (result.as_ref()).is_err_and(|cause| cause.kind() == ErrorKind::InvalidInput) {
            self.is_misaligned.store(true, Relaxed);
            return None;
        }
        Some(result)
    }

    pub fn write(&self, blocks: &[u8], at: u64) -> io::Result<()> {
        self.directly(|file| file.write_at(blocks, at))
            .unwrap_or_else(|| (self.plain.write_at(blocks, at)).and_then(|()| self.plain.sync()))
    }

    /// What lies beyond the end reads as zeros.
    pub(crate) fn read(&self, at: u64, len: usize) -> io::Result<Blocks> {
        let mut blocks = Blocks::zeroed(len);
        self.directly(|file| file.read_at(&mut blocks, at))
            .unwrap_or_else(|| self.plain.read_at(&mut blocks, at))?;
        Ok(blocks)
    }
}

/// To be read and not written, so with no direct handle.
impl From<Box<dyn File>> for DurableFile {
    fn from(plain: Box<dyn File>) -> Self {
        Self {
            plain,
            direct: None,
            is_misaligned: AtomicBool::new(false),
        }
    }
}

pub struct Write {
    pub file: Arc<DurableFile>,
    pub blocks: Blocks,
    pub at: u64,
}

impl Write {
    pub fn run(&self) -> io::Result<()> {
        self.file.write(&self.blocks, self.at)
    }
}

/// Makes writes while its caller works on. Dropping it waits for them.
pub trait Overlap {
    /// Starts them, in any order. The last ones must have been finished.
    fn start(&mut self, writes: Vec<Write>);

    /// Whether [`Overlap::finish`] would not wait. It makes no system call.
    fn is_done(&mut self) -> bool;

    /// Waits until they are durable, and gives them back.
    fn finish(&mut self) -> io::Result<Vec<Write>>;
}
