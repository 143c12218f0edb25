//! Per-thread state that still works in `atexit` handlers, which run after Rust's own
//! thread-local destructors. It is dropped by a pthread key instead.

use std::{cell::Cell, ffi::c_void, ptr::NonNull};

use atmiq_client::transport::fork::ForkSafe;
use atmiq_proto::model::{Error, ErrorKind};

/// For use in a `const` thread-local. It has no destructor.
pub(super) struct Slot<T> {
    value: Cell<Option<NonNull<T>>>,
    is_in_use: Cell<bool>,
}

impl<T> Slot<T> {
    pub const fn new() -> Self {
        Self {
            value: Cell::new(None),
            is_in_use: Cell::new(false),
        }
    }

    /// Gives `action` the slot's content, which it may fill, empty or replace.
    pub fn with<R, E: From<Error>>(
        &self,
        action: impl FnOnce(&mut Option<Box<T>>) -> Result<R, E>,
    ) -> Result<R, E> {
        struct Borrowed<'a, T>(&'a Slot<T>, Option<Box<T>>);
        impl<T> Drop for Borrowed<'_, T> {
            fn drop(&mut self) {
                let value = self.1.take().map(|value| Box::leak(value).into());
                self.0.value.set(value);
                self.0.is_in_use.set(false);
            }
        }
        if self.is_in_use.replace(true) {
            let cause = "this thread is already inside an atmiq call, which a signal interrupted";
            return Err(ErrorKind::WrongState.because(cause).into());
        }
        if !EXIT_IS_WATCHED.replace(true) {
            watch_exit();
        }
        // SAFETY: the pointer came from `Box::leak` above, and taking it leaves no other copy.
        let value = (self.value.take()).map(|raw| unsafe { Box::from_raw(raw.as_ptr()) });
        action(&mut Borrowed(self, value).1)
    }
}

thread_local! {
    static EXIT_IS_WATCHED: Cell<bool> = const { Cell::new(false) };
}

fn watch_exit() {
    extern "C" fn on_exit(_: *mut c_void) {
        let _ = super::boundary::shield(|| {
            super::context::on_thread_exit()?;
            super::participant::on_thread_exit()
        });
        // Another destructor may yet call the library.
        EXIT_IS_WATCHED.set(false);
    }
    static KEY: ForkSafe<Option<libc::pthread_key_t>> = ForkSafe::new(None);
    KEY.with(|key| {
        let mut new = 0;
        // SAFETY: `new` is writable, and the library is never unloaded.
        if key.is_none() && unsafe { libc::pthread_key_create(&mut new, Some(on_exit)) } == 0 {
            *key = Some(new);
        }
        if let Some(key) = *key {
            // SAFETY: the key exists. Any value but null makes the destructor run.
            unsafe { libc::pthread_setspecific(key, NonNull::<c_void>::dangling().as_ptr()) };
        }
    });
}
