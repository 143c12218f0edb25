//! Keeps the library working in a forked child, and keeps the child out of its parent's way.

use std::{
    cell::UnsafeCell,
    os::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd, OwnedFd, RawFd},
    sync::atomic::{AtomicU64, Ordering},
};

/// Held across `fork`, so that no child inherits shared state in mid-change.
static LOCK: RawMutex = RawMutex(UnsafeCell::new(libc::PTHREAD_MUTEX_INITIALIZER));
static GENERATION: AtomicU64 = AtomicU64::new(0);
static DESCRIPTORS: ForkSafe<Vec<RawFd>> = ForkSafe::new(Vec::new());

struct RawMutex(UnsafeCell<libc::pthread_mutex_t>);

// SAFETY: a pthread mutex is made to be shared.
unsafe impl Sync for RawMutex {}

extern "C" fn lock() {
    // SAFETY: the mutex is initialised and never moves.
    unsafe { libc::pthread_mutex_lock(LOCK.0.get()) };
}

extern "C" fn unlock() {
    // SAFETY: each call follows this thread's own `lock`.
    unsafe { libc::pthread_mutex_unlock(LOCK.0.get()) };
}

extern "C" fn reset_child() {
    // SAFETY: the lock is held, and this is the only thread.
    for descriptor in unsafe { &mut *DESCRIPTORS.0.get() }.drain(..) {
        // SAFETY: its owner sees the new generation and will not use or close it.
        unsafe { libc::close(descriptor) };
    }
    GENERATION.fetch_add(1, Ordering::Relaxed);
    unlock();
}

/// Registers at load, ahead of the application's handlers, so that those may call the library.
#[used]
#[unsafe(link_section = ".init_array")]
static WATCH_FROM_THE_START: extern "C" fn() = watch_forks;

extern "C" fn watch_forks() {
    extern "C" fn register() {
        // SAFETY: the handlers are plain functions of a library that is never unloaded.
        unsafe { libc::pthread_atfork(Some(lock), Some(unlock), Some(reset_child)) };
    }
    // Unlike std's `Once`, this recovers from a fork in the middle of `register`.
    static mut ONCE: libc::pthread_once_t = libc::PTHREAD_ONCE_INIT;
    // SAFETY: only pthread_once touches `ONCE`.
    unsafe { libc::pthread_once(&raw mut ONCE, register) };
}

/// Tells this process from those forked from it.
#[derive(Clone, Copy, PartialEq)]
pub struct Generation(u64);

impl Generation {
    pub fn current() -> Self {
        watch_forks();
        Self(GENERATION.load(Ordering::Relaxed))
    }

    pub fn is_current(self) -> bool {
        self.0 == GENERATION.load(Ordering::Relaxed)
    }
}

impl Default for Generation {
    fn default() -> Self {
        Self::current()
    }
}

/// Process-wide state that a child can use even if another thread was using it at the fork.
pub struct ForkSafe<T>(UnsafeCell<T>);

// SAFETY: `with` gives access only under the lock.
unsafe impl<T: Send> Sync for ForkSafe<T> {}

impl<T> ForkSafe<T> {
    pub const fn new(value: T) -> Self {
        Self(UnsafeCell::new(value))
    }

    /// All values share one lock: `action` must be short, and must not reach another of them.
    pub fn with<R>(&self, action: impl FnOnce(&mut T) -> R) -> R {
        struct Held;
        impl Drop for Held {
            fn drop(&mut self) {
                unlock();
            }
        }
        watch_forks();
        lock();
        let _held = Held;
        // SAFETY: the lock is held, and is not recursive.
        action(unsafe { &mut *self.0.get() })
    }
}

/// A descriptor that closes in a forked child, where it would hide the parent's death.
pub struct PrivateFd {
    descriptor: RawFd,
    generation: Generation,
}

impl PrivateFd {
    /// Runs `open` with forks held off, so that no child gets the descriptor unnoticed.
    pub fn open<E>(open: impl FnOnce() -> Result<OwnedFd, E>) -> Result<Self, E> {
        let generation = Generation::current();
        DESCRIPTORS.with(|descriptors| {
            let descriptor = open()?.into_raw_fd();
            descriptors.push(descriptor);
            Ok(Self {
                descriptor,
                generation,
            })
        })
    }
}

impl AsFd for PrivateFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: open until drop; a child drops its copy of the owner without using it.
        unsafe { BorrowedFd::borrow_raw(self.descriptor) }
    }
}

impl AsRawFd for PrivateFd {
    fn as_raw_fd(&self) -> RawFd {
        self.descriptor
    }
}

impl Drop for PrivateFd {
    fn drop(&mut self) {
        if self.generation.is_current() {
            DESCRIPTORS.with(|descriptors| {
                descriptors.retain(|&other| other != self.descriptor);
                // SAFETY: ours, and not used again.
                unsafe { libc::close(self.descriptor) };
            });
        }
    }
}
