//! Lets a stop wait for work that owes a peer an answer, and then closes every socket.

use std::{
    io,
    os::fd::{AsFd, AsRawFd},
    sync::{Arc, Weak},
    time::Duration,
};

use nix::sys::socket;
use parking_lot::{Condvar, Mutex};

#[derive(Default)]
pub(super) struct Shutdown {
    state: Mutex<State>,
    finished: Condvar,
}

#[derive(Default)]
struct State {
    has_begun: bool,
    at_work: usize,
    sockets: Vec<Weak<dyn AsFd + Send + Sync>>,
}

/// Delays the stop until it is dropped.
pub(super) struct Work<'a>(&'a Shutdown);

impl Shutdown {
    pub fn has_begun(&self) -> bool {
        self.state.lock().has_begun
    }

    /// `None` once the stop has begun.
    pub fn admit(&self) -> Option<Work<'_>> {
        let mut state = self.state.lock();
        (!state.has_begun).then(|| {
            state.at_work += 1;
            Work(self)
        })
    }

    /// Has the stop shut `socket` down, which wakes its thread. Fails once the stop has begun.
    pub fn watch<S: AsFd + Send + Sync + 'static>(&self, socket: S) -> io::Result<Arc<S>> {
        let (mut state, socket) = (self.state.lock(), Arc::new(socket));
        if state.has_begun {
            return Err(io::Error::other("the daemon is stopping"));
        }
        state.sockets.retain(|other| other.strong_count() > 0);
        let watched: Weak<S> = Arc::downgrade(&socket);
        state.sockets.push(watched);
        Ok(socket)
    }

    pub fn begin(&self, timeout: Duration) {
        let mut state = self.state.lock();
        state.has_begun = true;
        (self.finished).wait_while_for(&mut state, |state| state.at_work > 0, timeout);
        for open in state.sockets.iter().filter_map(Weak::upgrade) {
            let _ = socket::shutdown(open.as_fd().as_raw_fd(), socket::Shutdown::Both);
        }
    }
}

impl Drop for Work<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.at_work -= 1;
        if state.has_begun {
            self.0.finished.notify_all();
        }
    }
}
