//! What the disk holds, and what each call and each fault does to it.

use std::{
    collections::BTreeMap,
    fmt,
    io::{self, ErrorKind},
    ops::Range,
    sync::Arc,
};

use atmiq_store::disk::{BLOCK, Mode};
use nix::libc;

use super::file::{File, SECTOR};
use crate::sim::{
    faults::{Fault, Schedule},
    flaws::Flaw,
    one_in, pick,
    trace::Trace,
};

pub(super) type Inode = usize;

/// How many cuts and failures have struck each kind of call.
pub type Sites = BTreeMap<String, u64>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Crash {
    PowerCut,
    Kill,
}

pub(super) struct Call<'a> {
    pub is_background: bool,
    pub verb: &'static str,
    pub name: &'a str,
    pub range: Range<u64>,
}

impl fmt::Display for Call<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let thread = if self.is_background { "worker: " } else { "" };
        write!(f, "{thread}{} {}", self.verb, self.name)
    }
}

pub struct State {
    files: Vec<File>,
    names: BTreeMap<String, Inode>,
    durable_names: BTreeMap<String, Inode>,
    capacity: Option<usize>,
    /// What the file system wants of a direct write, if it has them.
    alignment: Option<usize>,
    can_allocate: bool,
    /// Once set, no call has any effect: the process that makes it is dead.
    pub crash: Option<Crash>,
    pub is_recovering: bool,
    pub flaw: Option<Flaw>,
    /// Whether the flaw makes the present call do nothing, should it be a sync.
    skips_sync: bool,
    pub sites: Sites,
    schedule: Arc<Schedule>,
    trace: Trace,
}

impl State {
    /// An empty folder, on one of several kinds of file system.
    pub fn new(schedule: Arc<Schedule>, trace: Trace) -> Self {
        Self {
            files: Vec::new(),
            names: BTreeMap::new(),
            durable_names: BTreeMap::new(),
            capacity: None,
            alignment: match one_in(4) {
                true => pick(&[None, Some(2 * BLOCK)]),
                false => Some(BLOCK),
            },
            can_allocate: !one_in(6),
            crash: None,
            is_recovering: false,
            flaw: None,
            skips_sync: false,
            sites: Sites::new(),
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

    fn blocks_of(&self, inode: Inode) -> usize {
        self.files[inode].size().next_multiple_of(BLOCK)
    }

    fn used(&self) -> usize {
        self.names
            .values()
            .map(|&inode| self.blocks_of(inode))
            .sum()
    }

    pub(super) fn free_space(&self) -> usize {
        let free = |capacity: usize| capacity.saturating_sub(self.used()) / BLOCK * BLOCK;
        self.capacity.map_or(usize::MAX, free)
    }

    /// The size that the file could grow to.
    fn largest_size(&self, inode: Inode) -> usize {
        self.blocks_of(inode).saturating_add(self.free_space())
    }

    /// Any call may be the last.
    pub(super) fn call<T>(
        &mut self,
        call: &Call,
        run: impl FnOnce(&mut Self) -> io::Result<T>,
    ) -> io::Result<T> {
        if self.crash.is_some() {
            return Err(io::Error::from_raw_os_error(libc::EIO));
        }
        self.trace.note(|| format!("    {call} {:?}", call.range));
        self.skips_sync =
            (self.flaw).is_some_and(|it| it.skips_sync(call.name, call.is_background));
        let cut = match self.is_recovering {
            true => Fault::CutDuringRecovery,
            false => Fault::CutDuringIo,
        };
        let result = (self.fail_by(cut))
            .inspect_err(|_| self.crash = Some(Crash::PowerCut))
            .and_then(|()| {
                (self.fail_by(Fault::Kill)).inspect_err(|_| self.crash = Some(Crash::Kill))
            })
            .and_then(|()| run(self));
        // The others are ordinary answers.
        result.inspect_err(|cause| {
            if cause.raw_os_error().is_some() {
                *self.sites.entry(call.to_string()).or_default() += 1;
            }
        })
    }

    fn fail_by(&self, fault: Fault) -> io::Result<()> {
        match self.schedule.strikes(fault) {
            true => Err(io::Error::from_raw_os_error(libc::EIO)),
            false => Ok(()),
        }
    }

    pub(super) fn find(&self, name: &str) -> Option<Inode> {
        self.names.get(name).copied()
    }

    pub(super) fn open(&mut self, name: &str, mode: Mode) -> io::Result<Inode> {
        match (self.find(name), mode) {
            (_, Mode::Direct) if self.alignment.is_none() => Err(ErrorKind::InvalidInput.into()),
            (Some(_), Mode::New) => Err(ErrorKind::AlreadyExists.into()),
            (Some(inode), _) => Ok(inode),
            (None, Mode::Create(_) | Mode::New) => {
                self.names.insert(name.to_owned(), self.files.len());
                self.files.push(File::default());
                Ok(self.files.len() - 1)
            }
            (None, _) => Err(ErrorKind::NotFound.into()),
        }
    }

    pub(super) fn remove(&mut self, name: &str) -> io::Result<()> {
        let removed = self.names.remove(name);
        removed.map(drop).ok_or(ErrorKind::NotFound.into())
    }

    pub(super) fn rename(&mut self, from: &str, to: &str) -> io::Result<()> {
        if self.names.contains_key(to) {
            return Err(ErrorKind::AlreadyExists.into());
        }
        let inode = self.names.remove(from).ok_or(ErrorKind::NotFound)?;
        self.names.insert(to.to_owned(), inode);
        Ok(())
    }

    pub(super) fn sync_folder(&mut self) -> io::Result<()> {
        self.fail_by(Fault::FailedSync)?;
        self.durable_names = self.names.clone();
        Ok(())
    }

    pub(super) fn len(&self, inode: Inode) -> u64 {
        self.files[inode].size() as u64
    }

    pub(super) fn read(&mut self, inode: Inode, at: usize, buffer: &mut [u8]) -> io::Result<usize> {
        self.fail_by(Fault::FailedRead)?;
        let file = &mut self.files[inode];
        if one_in(256) {
            file.evict();
        }
        file.read(at, buffer);
        Ok(buffer.len().min(file.size().saturating_sub(at)))
    }

    /// `bits` are those of its address, offset and length together.
    pub(super) fn is_aligned(&self, bits: usize) -> bool {
        self.alignment.is_some_and(|unit| bits.is_multiple_of(unit))
    }

    pub(super) fn write(&mut self, inode: Inode, at: usize, data: &[u8]) -> io::Result<()> {
        let room = self.largest_size(inode).saturating_sub(at);
        let (len, result) = match self.fail_by(Fault::FailedWrite) {
            // The kernel stops at the edge of a block, and the device at that of a sector.
            Err(failure) => {
                let end = at + fastrand::usize(..=data.len().min(room));
                let edge = (end / SECTOR * SECTOR).max(at);
                (pick(&[edge - at, data.len().min(room)]), Err(failure))
            }
            Ok(()) if data.len() > room => (room, Err(no_room())),
            Ok(()) => (data.len(), Ok(())),
        };
        self.files[inode].write(at, &data[..len]);
        result
    }

    pub(super) fn allocate(&mut self, inode: Inode, size: usize) -> io::Result<()> {
        if !self.can_allocate {
            return Err(ErrorKind::Unsupported.into());
        }
        let (found, largest) = (self.files[inode].size(), self.largest_size(inode));
        self.fail_by(Fault::FailedWrite)?;
        if size > largest {
            self.files[inode].resize(pick(&[found, largest]));
            return Err(no_room());
        }
        self.files[inode].resize(size.max(found));
        Ok(())
    }

    /// Its bytes go, though its room stays taken.
    pub(super) fn punch(&mut self, inode: Inode, range: Range<u64>) {
        let end = self.files[inode].size().min(range.end as usize);
        let start = range.start as usize;
        self.files[inode].write(start, &vec![0; end.saturating_sub(start)]);
    }

    pub(super) fn truncate(&mut self, inode: Inode, size: usize) -> io::Result<()> {
        self.fail_by(Fault::FailedTruncate)?;
        self.files[inode].resize(size);
        Ok(())
    }

    pub(super) fn sync(&mut self, inode: Inode) -> io::Result<()> {
        if self.skips_sync {
            return Ok(());
        }
        self.fail_by(Fault::FailedSync)?;
        self.fail_by(Fault::ForgetfulSync)
            .inspect_err(|_| self.files[inode].sync_forgetfully())?;
        self.files[inode].sync();
        Ok(())
    }
}

fn no_room() -> io::Error {
    io::Error::from_raw_os_error(libc::ENOSPC)
}
