//! A folder on a disk that fails, fills and loses power.

mod file;
mod vfs;

use std::{collections::BTreeMap, rc::Rc};

use self::file::File;
pub use self::vfs::mount;
use super::{
    faults::{Fault, Schedule},
    one_in,
    trace::Trace,
};

type Inode = usize;

#[derive(Clone, Copy, Debug)]
enum Failure {
    Io,
    NoRoom,
}

type Io<T = ()> = Result<T, Failure>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Crash {
    PowerCut,
    Kill,
}

pub struct Disk {
    files: Vec<File>,
    names: BTreeMap<String, Inode>,
    durable_names: BTreeMap<String, Inode>,
    capacity: Option<usize>,
    /// Once set, no call has any effect: the process that makes it is dead.
    pub crash: Option<Crash>,
    pub is_recovering: bool,
    schedule: Rc<Schedule>,
    trace: Trace,
}

impl Disk {
    /// It holds one empty file, as the store's folder does before SQLite sees it.
    pub fn new(name: &str, schedule: Rc<Schedule>, trace: Trace) -> Self {
        let names = BTreeMap::from([(name.to_owned(), 0)]);
        Self {
            files: vec![File::default()],
            durable_names: names.clone(),
            names,
            capacity: None,
            crash: None,
            is_recovering: false,
            schedule,
            trace,
        }
    }

    /// Leaves what the next process finds.
    pub fn come_back(&mut self) {
        if self.crash.take() != Some(Crash::PowerCut) {
            return;
        }
        let (old, new) = (&self.durable_names, &self.names);
        let survivors = old.keys().chain(new.keys()).map(|name| {
            let version = if one_in(2) { old } else { new };
            (name.clone(), version.get(name).copied())
        });
        self.names = (survivors.collect::<BTreeMap<_, _>>().into_iter())
            .filter_map(|(name, inode)| Some((name, inode?)))
            .collect();
        self.durable_names = self.names.clone();
        for &inode in self.names.values() {
            self.files[inode].lose_power();
        }
    }

    /// `None` for no limit.
    pub fn leave_free(&mut self, bytes: Option<usize>) {
        self.capacity = bytes.map(|bytes| self.used() + bytes);
    }

    pub fn is_limited(&self) -> bool {
        self.capacity.is_some()
    }

    fn used(&self) -> usize {
        let inodes = self.names.values();
        inodes.map(|&inode| self.files[inode].size()).sum()
    }

    /// The size that the file could grow to.
    fn largest_size(&self, inode: Inode) -> usize {
        self.capacity.map_or(usize::MAX, |capacity| {
            self.files[inode].size() + capacity.saturating_sub(self.used())
        })
    }

    /// Every call starts here, and may be the last.
    fn enter(&mut self, call: impl FnOnce() -> String) -> Io {
        if self.crash.is_none() {
            self.trace.note(|| format!("    {}", call()));
            let cut = match self.is_recovering {
                true => Fault::CutDuringRecovery,
                false => Fault::CutDuringIo,
            };
            if self.schedule.strikes(cut) {
                self.crash = Some(Crash::PowerCut);
            } else if self.schedule.strikes(Fault::Kill) {
                self.crash = Some(Crash::Kill);
            }
        }
        self.crash.map_or(Ok(()), |_| Err(Failure::Io))
    }

    fn fail_by(&self, fault: Fault) -> Io {
        match self.schedule.strikes(fault) {
            true => Err(Failure::Io),
            false => Ok(()),
        }
    }

    /// A file with no name is temporary.
    fn open(&mut self, name: Option<&str>, may_create: bool) -> Io<Inode> {
        self.enter(|| format!("open {name:?}"))?;
        if let Some(&inode) = name.and_then(|name| self.names.get(name)) {
            return Ok(inode);
        }
        if !may_create {
            return Err(Failure::Io);
        }
        let inode = self.files.len();
        self.files.push(File::default());
        self.names.extend(name.map(|name| (name.to_owned(), inode)));
        Ok(inode)
    }

    fn size_of(&self, name: &str) -> Option<usize> {
        self.names.get(name).map(|&inode| self.files[inode].size())
    }

    fn delete(&mut self, name: &str) -> Io {
        self.enter(|| format!("delete {name}"))?;
        self.names.remove(name);
        Ok(())
    }

    fn sync_folder(&mut self) -> Io {
        self.enter(|| "sync the folder".to_owned())?;
        self.durable_names = self.names.clone();
        Ok(())
    }

    /// Says whether the file was long enough.
    fn read(&mut self, inode: Inode, offset: usize, buffer: &mut [u8]) -> Io<bool> {
        self.enter(|| format!("read file {inode} at {offset}, {}", buffer.len()))?;
        self.fail_by(Fault::FailedRead)?;
        let file = &mut self.files[inode];
        if one_in(256) {
            file.evict();
        }
        file.read(offset, buffer);
        Ok(offset + buffer.len() <= file.size())
    }

    /// One that fails may have written a part.
    fn write(&mut self, inode: Inode, offset: usize, data: &[u8]) -> Io {
        self.enter(|| format!("write file {inode} at {offset}, {}", data.len()))?;
        let room = self.largest_size(inode).saturating_sub(offset);
        let (len, result) = match self.fail_by(Fault::FailedWrite) {
            Err(failure) => (fastrand::usize(..=data.len().min(room)), Err(failure)),
            Ok(()) if data.len() > room => (room, Err(Failure::NoRoom)),
            Ok(()) => (data.len(), Ok(())),
        };
        self.files[inode].write(offset, &data[..len]);
        result
    }

    fn allocate(&mut self, inode: Inode, size: usize) -> Io {
        self.enter(|| format!("allocate file {inode} to {size}"))?;
        if size <= self.files[inode].size() {
            return Ok(());
        }
        self.fail_by(Fault::FailedWrite)?;
        self.resize(inode, size)
    }

    fn truncate(&mut self, inode: Inode, size: usize) -> Io {
        self.enter(|| format!("truncate file {inode} to {size}"))?;
        self.fail_by(Fault::FailedTruncate)?;
        self.resize(inode, size)
    }

    fn resize(&mut self, inode: Inode, size: usize) -> Io {
        if size > self.largest_size(inode) {
            return Err(Failure::NoRoom);
        }
        self.files[inode].resize(size);
        Ok(())
    }

    fn sync(&mut self, inode: Inode) -> Io {
        self.enter(|| format!("sync file {inode}"))?;
        self.fail_by(Fault::FailedSync)?;
        self.fail_by(Fault::ForgetfulSync)
            .inspect_err(|_| self.files[inode].sync_forgetfully())?;
        self.files[inode].sync();
        // The caller may yet die before it hears.
        self.enter(|| "synced".to_owned())
    }
}
