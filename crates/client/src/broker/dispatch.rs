//! Fetching events for callbacks, from every handle of the process.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use atmiq_proto::format::event::{Code, Verdict};

use super::{
    Deadline, Handle,
    callbacks::{CHANGED, IS_IN_CALLBACK, LISTENERS, check_outside_callback},
    lock,
};

/// The longest wait on one client, and so the longest before an interruption is seen.
pub(super) const SLICE: Duration = Duration::from_millis(50);
/// The wait on one of several clients, during which the others' events lie unseen.
const SHARED_SLICE: Duration = Duration::from_millis(5);

static IS_INTERRUPTED: AtomicBool = AtomicBool::new(false);
static MUST_STOP: AtomicBool = AtomicBool::new(false);
/// The handle that was tried last, so that a busy client starves no other.
static LAST_TRIED: AtomicUsize = AtomicUsize::new(0);
/// With the flag that stops it.
static WORKER: Mutex<Option<(Arc<AtomicBool>, JoinHandle<()>)>> = Mutex::new(None);

/// The sole right to fetch for a handle's callbacks.
struct Turn<'a>(&'a Handle);

impl<'a> Turn<'a> {
    fn take(handle: &'a Handle) -> Option<Self> {
        let is_taken = handle.getters.load(SeqCst) == 0
            && Ok(true)
                == handle.with_listener(|listener| {
                    !listener.is_closing && !std::mem::replace(&mut listener.is_busy, true)
                });
        is_taken.then(|| Self(handle))
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        _ = self.0.with_listener(|listener| listener.is_busy = false);
        CHANGED.notify_all();
    }
}

fn pause(wait: Duration) {
    if !wait.is_zero() {
        drop(CHANGED.wait_timeout(lock(&LISTENERS), wait.min(SHARED_SLICE)));
    }
}

impl Handle {
    /// Handles at most one event, and says whether it did.
    pub(super) fn serve(&self, wait: Duration) -> Verdict<bool> {
        let Some(_turn) = Turn::take(self) else {
            pause(wait);
            return Ok(false);
        };
        let events = match self.fetch(1, wait) {
            // A client that reconnects by itself does so on its next call.
            Err(refusal) if refusal.code == Code::ConnectionClosed => self.fetch(1, wait),
            fetched => fetched,
        };
        let Some(event) = events?.pop() else {
            return Ok(false);
        };
        if let Some(event) = self.claim(event) {
            self.run_callbacks(event)?;
        }
        Ok(true)
    }
}

/// Tries every handle at once, and then waits on the next in turn.
fn serve_any(end: Deadline) -> Verdict<bool> {
    let mut handles: Vec<_> = (lock(&LISTENERS).values())
        .map(|listener| Arc::clone(&listener.handle))
        .collect();
    let last = LAST_TRIED.load(SeqCst);
    handles.sort_by_key(|handle| handle.number <= last);
    let attempt = |handle: &Handle, wait| {
        LAST_TRIED.store(handle.number, SeqCst);
        match handle.serve(end.left(wait)) {
            Err(refusal) if refusal.code == Code::InvalidClient => {
                handle.forget_callbacks();
                Ok(false)
            }
            served => served,
        }
    };
    match &handles[..] {
        [] => {
            pause(end.left(SLICE));
            Ok(false)
        }
        [only] => attempt(only, SLICE),
        [next, ..] => {
            for handle in &handles {
                if attempt(handle, Duration::ZERO)? {
                    return Ok(true);
                }
            }
            attempt(next, SHARED_SLICE)
        }
    }
}

fn check_may_dispatch() -> Verdict<()> {
    check_outside_callback()?;
    match *lock(&WORKER) {
        Some(_) => Err(Code::BadState.because("threaded callbacks are on")),
        None => Ok(()),
    }
}

fn check_interruption() -> Verdict<()> {
    match IS_INTERRUPTED.swap(false, SeqCst) {
        true => Err(Code::Interrupted.because("awInterruptDispatch was called")),
        false => Ok(()),
    }
}

/// Runs the callbacks for one event.
pub fn one(end: Deadline) -> Verdict<()> {
    check_may_dispatch()?;
    loop {
        check_interruption()?;
        if serve_any(end)? {
            return Ok(());
        }
        end.check("event")?;
    }
}

/// Dispatches until it is stopped or interrupted, or a client fails.
pub fn main_loop() -> Verdict<()> {
    check_may_dispatch()?;
    while !MUST_STOP.swap(false, SeqCst) {
        check_interruption()?;
        match serve_any(Deadline(None)) {
            Err(refusal) if refusal.code == Code::BrokerNotRunning => thread::sleep(SLICE),
            served => drop(served?),
        }
    }
    Ok(())
}

/// Ends the main loop that is running, or else the next. Safe in a signal handler.
pub fn stop_main_loop() {
    MUST_STOP.store(true, SeqCst);
}

/// Interrupts the dispatch that is waiting, or else the next. Safe in a signal handler.
pub fn interrupt() {
    IS_INTERRUPTED.store(true, SeqCst);
}

/// Starts the one thread that dispatches, unless it runs already.
pub fn start_thread() -> Verdict<()> {
    let mut worker = lock(&WORKER);
    if worker.is_some() {
        return Ok(());
    }
    let must_stop = Arc::new(AtomicBool::new(false));
    let flag = must_stop.clone();
    let work = move || {
        while !must_stop.load(SeqCst) {
            // There is no caller to tell; a connection callback hears of a loss.
            if serve_any(Deadline(None)).is_err() {
                thread::sleep(SLICE);
            }
        }
    };
    let thread = thread::Builder::new().name("atmiq-callbacks".into());
    let thread = thread
        .spawn(work)
        .map_err(|error| Code::NoMemory.because(format!("cannot start a thread: {error}")))?;
    *worker = Some((flag, thread));
    Ok(())
}

/// Waits for the thread to end, except in a callback.
pub fn stop_thread() {
    let worker = lock(&WORKER).take();
    if let Some((must_stop, thread)) = worker {
        must_stop.store(true, SeqCst);
        if !IS_IN_CALLBACK.get() && thread.thread().id() != thread::current().id() {
            thread.join().ok();
        }
    }
}
