//! One connection's shared memory: a page of control words, then a ring each way.

use std::{
    ffi::c_void,
    num::NonZeroUsize,
    os::fd::{AsFd, OwnedFd},
    ptr::NonNull,
    sync::{
        Arc,
        atomic::{AtomicU32, AtomicU64, Ordering},
    },
    time::Duration,
};

use nix::{
    errno::Errno,
    fcntl::{FcntlArg, SealFlag, fcntl},
    sys::{
        memfd::{MFdFlags, memfd_create},
        mman::{MapFlags, MmapAdvise, ProtFlags, madvise, mmap, munmap},
        stat::fstat,
        time::TimeSpec,
    },
    unistd::ftruncate,
};

use super::fork::Generation;

const CONTROL_LEN: usize = 4096;

/// Values of [`Control::client_sleep`].
pub(super) const AWAKE: u32 = 0;
pub(super) const ASLEEP_ON_FUTEX: u32 = 1;
pub(super) const ASLEEP_ON_SOCKET: u32 = 2;

#[derive(Clone, Copy)]
pub(super) enum Direction {
    Requests,
    Replies,
}

#[repr(C, align(64))]
pub(super) struct RingControl {
    /// Bytes written so far, doubled. The reader sets the low bit when it claims them.
    pub written: AtomicU64,
    /// Bytes read so far.
    pub read: AtomicU64,
    /// Set by a writer that wants to hear when there is room.
    pub writer_waits: AtomicU32,
}

/// Any bit pattern is valid here, as the other side may write anything.
#[repr(C)]
pub(super) struct Control {
    rings: [RingControl; 2],
    pub client_sleep: AtomicU32,
    /// Set while the daemon is awake and will look for a request unasked.
    pub is_expected: AtomicU32,
}

pub(super) struct Memory {
    base: NonNull<c_void>,
    capacity: usize,
    generation: Generation,
}

// SAFETY: the mapping is reached only through atomics and raw copies.
unsafe impl Send for Memory {}
// SAFETY: as above.
unsafe impl Sync for Memory {}

fn total_len(capacity: usize) -> NonZeroUsize {
    const CONTROL: NonZeroUsize = NonZeroUsize::new(CONTROL_LEN).unwrap();
    CONTROL.saturating_add(capacity.saturating_mul(2))
}

impl Memory {
    pub fn create(capacity: usize) -> nix::Result<(Arc<Self>, OwnedFd)> {
        let file = Self::create_file(capacity)?;
        Ok((Self::map(&file, capacity)?, file))
    }

    /// Makes memory whose size no client can change, since a shrunk mapping would fault.
    pub fn create_file(capacity: usize) -> nix::Result<OwnedFd> {
        let file = memfd_create("atmiq", MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)?;
        ftruncate(&file, total_len(capacity).get() as libc::off_t)?;
        let seals = SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_SEAL;
        fcntl(&file, FcntlArg::F_ADD_SEALS(seals))?;
        Ok(file)
    }

    pub fn map(file: &impl AsFd, capacity: usize) -> nix::Result<Arc<Self>> {
        let len = total_len(capacity);
        if !capacity.is_power_of_two() || fstat(file)?.st_size as usize != len.get() {
            return Err(Errno::EINVAL);
        }
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        let memory = Self {
            // SAFETY: a new mapping, of a file of just this size.
            base: unsafe { mmap(None, len, access, MapFlags::MAP_SHARED, file, 0) }?,
            capacity,
            generation: Generation::current(),
        };
        // SAFETY: the range is the mapping; a child never touches or unmaps it.
        unsafe { madvise(memory.base, len.get(), MmapAdvise::MADV_DONTFORK) }?;
        Ok(Arc::new(memory))
    }

    /// In a child the range is not, or has been given to something else.
    pub fn is_mapped(&self) -> bool {
        self.generation.is_current()
    }

    pub fn control(&self) -> &Control {
        // SAFETY: page-aligned, larger than `Control`, and made of atomics.
        unsafe { self.base.cast().as_ref() }
    }

    pub fn ring(&self, direction: Direction) -> &RingControl {
        &self.control().rings[direction as usize]
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// The one or two stretches of a ring that `len` bytes at `position` occupy.
    pub fn spans(&self, direction: Direction, position: u64, len: usize) -> [(*mut u8, usize); 2] {
        assert!(len <= self.capacity);
        let offset = CONTROL_LEN + direction as usize * self.capacity;
        let ring = self.base.as_ptr().cast::<u8>().wrapping_add(offset);
        let start = position as usize % self.capacity;
        let first = len.min(self.capacity - start);
        [(ring.wrapping_add(start), first), (ring, len - first)]
    }

    /// Sleeps while the client is marked as asleep on the futex.
    pub fn futex_wait(&self, timeout: Duration) -> nix::Result<()> {
        self.futex(libc::FUTEX_WAIT, ASLEEP_ON_FUTEX, Some(timeout.into()))
    }

    /// Marks the client awake. Says whether it still needs a byte on its socket.
    pub fn wake_client(&self) -> bool {
        let sleep = self.control().client_sleep.swap(AWAKE, Ordering::SeqCst);
        if sleep == ASLEEP_ON_FUTEX {
            let _ = self.futex(libc::FUTEX_WAKE, 1, None);
        }
        sleep == ASLEEP_ON_SOCKET
    }

    fn futex(&self, operation: i32, value: u32, timeout: Option<TimeSpec>) -> nix::Result<()> {
        let word = self.control().client_sleep.as_ptr();
        let timeout = timeout.as_ref().map_or(std::ptr::null(), |t| t.as_ref());
        // SAFETY: both pointers outlive the call.
        Errno::result(unsafe { libc::syscall(libc::SYS_futex, word, operation, value, timeout) })
            .map(drop)
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if self.is_mapped() {
            // SAFETY: our mapping, with no references left.
            let _ = unsafe { munmap(self.base, total_len(self.capacity).get()) };
        }
    }
}
