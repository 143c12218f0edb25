//! A folder on a disk that fails, fills and loses power.

mod file;
mod overlap;
mod state;
mod worker;

use std::{
    io::{self, ErrorKind},
    ops::Range,
    path::Path,
    sync::{Arc, Mutex, MutexGuard},
};

use atmiq_store::{
    Wakeup,
    disk::{self, BLOCK, Lock, Mode, Overlap, Worker},
};

pub use self::state::{Crash, Sites, State};
use self::{
    overlap::LateWrites,
    state::{Call, Inode},
    worker::{Baton, SteppedWorker},
};

use super::one_in;

#[derive(Clone)]
pub struct Disk {
    state: Arc<Mutex<State>>,
    baton: Arc<Baton>,
}

impl Disk {
    pub fn new(state: State) -> Self {
        Self {
            state: Arc::new(Mutex::new(state)),
            baton: Arc::default(),
        }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("the disk has not panicked")
    }

    /// Every call that can fail starts here. The other thread may get in first.
    fn call<T>(
        &self,
        (verb, name): (&'static str, &str),
        range: Range<u64>,
        run: impl FnOnce(&mut State) -> io::Result<T>,
    ) -> io::Result<T> {
        let is_background = self.baton.pass();
        let call = Call {
            is_background,
            verb,
            name,
            range,
        };
        self.state().call(&call, run)
    }
}

fn name_of(path: &Path) -> &str {
    let name = path.file_name().and_then(|name| name.to_str());
    name.expect("a file of the store")
}

impl disk::Disk for Disk {
    fn open(&self, path: &Path, mode: Mode) -> io::Result<Box<dyn disk::File>> {
        let name = name_of(path);
        let inode = self.call(("open", name), 0..0, |state| state.open(name, mode))?;
        Ok(Box::new(OpenFile {
            disk: self.clone(),
            name: name.to_owned(),
            inode,
            is_read_only: mode == Mode::Read,
            is_direct: mode == Mode::Direct,
        }))
    }

    fn len(&self, path: &Path) -> io::Result<Option<u64>> {
        let state = self.state();
        Ok(state.find(name_of(path)).map(|inode| state.len(inode)))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let name = name_of(path);
        self.call(("remove", name), 0..0, |state| state.remove(name))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let (from, to) = (name_of(from), name_of(to));
        self.call(("rename to", to), 0..0, |state| state.rename(from, to))
    }

    /// The one folder is always there. An empty file of its name stands for it.
    fn make_folder(&self, path: &Path) -> io::Result<()> {
        self.open(path, Mode::Create(None)).map(drop)
    }

    fn sync_folder_of(&self, _: &Path) -> io::Result<()> {
        self.call(("sync", "the folder"), 0..0, State::sync_folder)
    }

    fn free_space(&self, _: &Path) -> io::Result<u64> {
        Ok(self.state().free_space() as u64)
    }

    fn worker(&self, name: &str) -> io::Result<Box<dyn Worker>> {
        Ok(Box::new(SteppedWorker::new(name, &self.baton)?))
    }

    fn overlap(&self, _: Option<Wakeup>) -> io::Result<Box<dyn Overlap>> {
        match one_in(16) {
            true => Err(ErrorKind::Unsupported.into()),
            false => Ok(Box::<LateWrites>::default()),
        }
    }
}

struct OpenFile {
    disk: Disk,
    name: String,
    inode: Inode,
    is_read_only: bool,
    is_direct: bool,
}

impl OpenFile {
    fn check_alignment(&self, state: &State, bytes: &[u8], at: u64) -> io::Result<()> {
        let bits = (bytes.as_ptr().addr() % BLOCK) | at as usize | bytes.len();
        match self.is_direct && !state.is_aligned(bits) {
            true => Err(ErrorKind::InvalidInput.into()),
            false => Ok(()),
        }
    }

    fn call<T>(
        &self,
        verb: &'static str,
        range: Range<u64>,
        run: impl FnOnce(&mut State, Inode) -> io::Result<T>,
    ) -> io::Result<T> {
        (self.disk).call((verb, &self.name), range, |state| run(state, self.inode))
    }
}

impl disk::File for OpenFile {
    fn len(&self) -> io::Result<u64> {
        Ok(self.disk.state().len(self.inode))
    }

    fn read_at(&self, buffer: &mut [u8], at: u64) -> io::Result<usize> {
        let verb = if self.is_read_only { "scan" } else { "read" };
        self.call(verb, at..at + buffer.len() as u64, |state, inode| {
            self.check_alignment(state, buffer, at)?;
            state.read(inode, at as usize, buffer)
        })
    }

    fn read_cached_at(&self, buffer: &mut [u8], at: u64) -> io::Result<usize> {
        match one_in(4) {
            true => Err(ErrorKind::WouldBlock.into()),
            false => self.read_at(buffer, at),
        }
    }

    /// Until its sync, a direct write waits in the device's cache, no safer than in the kernel's.
    fn write_at(&self, bytes: &[u8], at: u64) -> io::Result<()> {
        let verb = match self.is_direct {
            true => "write directly",
            false => "write",
        };
        self.call(verb, at..at + bytes.len() as u64, |state, inode| {
            self.check_alignment(state, bytes, at)?;
            state.write(inode, at as usize, bytes)
        })?;
        if self.is_direct { self.sync() } else { Ok(()) }
    }

    fn punch(&self, range: Range<u64>) {
        _ = self.call("punch", range.clone(), |state, inode| {
            state.punch(inode, range);
            Ok(())
        });
    }

    fn allocate(&self, range: Range<u64>) -> io::Result<()> {
        let end = range.end as usize;
        self.call("allocate", range, |state, inode| state.allocate(inode, end))
    }

    fn truncate(&self, len: u64) -> io::Result<()> {
        self.call("truncate", len..len, |state, inode| {
            state.truncate(inode, len as usize)
        })
    }

    fn sync(&self) -> io::Result<()> {
        self.call("sync", 0..0, State::sync)?;
        // The caller may yet die before it hears.
        self.call("return from syncing", 0..0, |_, _| Ok(()))
    }

    /// No other process lives.
    fn try_lock(&self, _: Lock) -> io::Result<bool> {
        self.call("lock", 0..0, |_, _| Ok(true))
    }

    fn identity(&self) -> io::Result<(u64, u64)> {
        Ok((0, self.inode as u64))
    }
}
