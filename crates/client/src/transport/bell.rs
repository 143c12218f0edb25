//! Ways for one thread, or a signal handler, to end another's sleep.

use std::{
    os::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd, OwnedFd, RawFd},
    process,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::Instant,
};

use atmiq_proto::model::{Error, Result};
use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, ppoll},
    sys::eventfd::{EfdFlags, EventFd},
    unistd,
};

fn new_bell() -> Result<OwnedFd> {
    let bell = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK);
    Ok(bell
        .map_err(|cause| Error::os("make an eventfd", cause))?
        .into())
}

fn ring(bell: BorrowedFd) {
    let _ = unistd::write(bell, &1_u64.to_ne_bytes());
}

/// The threads that are about to sleep, or do. Each has a bell of its own, so none takes another's call.
#[derive(Default)]
pub struct Sleepers(Mutex<Vec<Arc<OwnedFd>>>);

pub struct Sleeper<'a> {
    among: &'a Sleepers,
    pub bell: Arc<OwnedFd>,
}

impl Sleepers {
    pub const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    /// Goes before the last look at what is waited for.
    pub fn enlist(&self) -> Result<Sleeper<'_>> {
        let bell = Arc::new(new_bell()?);
        self.with(|bells| bells.push(Arc::clone(&bell)));
        Ok(Sleeper { among: self, bell })
    }

    pub fn wake_all(&self) {
        self.with(|bells| bells.iter().for_each(|bell| ring(bell.as_fd())));
    }

    fn with(&self, action: impl FnOnce(&mut Vec<Arc<OwnedFd>>)) {
        action(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner));
    }
}

impl Sleeper<'_> {
    /// Until it is woken, or one of `others` can be read. Another thread may close those meanwhile,
    /// if it then wakes this one.
    pub fn sleep(&self, alarm: RawFd, others: &[RawFd], deadline: Option<Instant>) {
        // SAFETY: they are only polled.
        let borrow = |&descriptor| unsafe { BorrowedFd::borrow_raw(descriptor) };
        let alarm = borrow(&alarm);
        let all = others.iter().map(borrow).chain([alarm, self.bell.as_fd()]);
        let mut all: Vec<_> = all.map(|one| PollFd::new(one, PollFlags::POLLIN)).collect();
        let timeout = deadline.map(|end| end.saturating_duration_since(Instant::now()).into());
        let _ = ppoll(&mut all, timeout, None);
        if all[others.len()].any() == Some(true) && unistd::read(alarm, &mut [0; 8]).is_ok() {
            self.among.wake_all();
        }
    }
}

impl Drop for Sleeper<'_> {
    fn drop(&mut self) {
        (self.among).with(|bells| bells.retain(|other| !Arc::ptr_eq(other, &self.bell)));
    }
}

/// A bell that a signal handler may ring. It holds a process id and that process's descriptor,
/// which is never closed.
#[derive(Default)]
pub struct Alarm(AtomicU64);

impl Alarm {
    pub const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    fn of_this_process(held: u64) -> Option<RawFd> {
        (held >> 32 == u64::from(process::id())).then_some(held as RawFd)
    }

    /// Goes before the last look at what is waited for.
    pub fn descriptor(&self) -> Result<RawFd> {
        loop {
            let held = self.0.load(SeqCst);
            if let Some(descriptor) = Self::of_this_process(held) {
                return Ok(descriptor);
            }
            let bell = new_bell()?;
            let new = u64::from(process::id()) << 32 | bell.as_raw_fd() as u64;
            if self.0.compare_exchange(held, new, SeqCst, SeqCst).is_ok() {
                return Ok(bell.into_raw_fd());
            }
        }
    }

    pub fn ring(&self) {
        if let Some(descriptor) = Self::of_this_process(self.0.load(SeqCst)) {
            let errno = Errno::last_raw();
            // SAFETY: it is never closed.
            ring(unsafe { BorrowedFd::borrow_raw(descriptor) });
            Errno::set_raw(errno);
        }
    }
}
