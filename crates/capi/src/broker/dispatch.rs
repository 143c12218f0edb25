//! Fetching events for callbacks, from every client of the process.

use std::{
    ffi::c_int,
    ptr::{null_mut, without_provenance_mut},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use atmiq_proto::format::event::{Code, Verdict};

use super::{
    callbacks::{self, CHANGED, IS_IN_CALLBACK, LISTENERS, with_listener},
    error::guard,
    handles::lock,
    receive, request,
    types::{AW_INFINITE, BrokerBoolean, BrokerClient, BrokerError},
};

/// The longest wait on one client, and so the longest before an interruption is seen.
pub(super) const SLICE: Duration = Duration::from_millis(50);
/// The wait on one of several clients, during which the others' events lie unseen.
const SHARED_SLICE: Duration = Duration::from_millis(5);

static IS_INTERRUPTED: AtomicBool = AtomicBool::new(false);
static MUST_STOP: AtomicBool = AtomicBool::new(false);
/// The handle that was tried last, so that a busy client starves no other.
static LAST_TRIED: AtomicUsize = AtomicUsize::new(0);
static WORKER: Mutex<Option<(Arc<AtomicBool>, JoinHandle<()>)>> = Mutex::new(None);

#[derive(Clone, Copy)]
pub(super) struct Deadline(Option<Instant>);

impl Deadline {
    pub fn after(milliseconds: c_int) -> Verdict<Self> {
        match u64::try_from(milliseconds) {
            Ok(wait) => Ok(Self(Some(Instant::now() + Duration::from_millis(wait)))),
            Err(_) if milliseconds == AW_INFINITE => Ok(Self(None)),
            Err(_) => Err(Code::OutOfRange.because("a wait is below -1")),
        }
    }

    /// The time left, up to `most`.
    pub fn left(self, most: Duration) -> Duration {
        let left = |end: Instant| end.saturating_duration_since(Instant::now()).min(most);
        self.0.map_or(most, left)
    }

    pub fn check(self, awaited: &str) -> Verdict<()> {
        match self.left(SLICE) {
            Duration::ZERO => Err(Code::Timeout.because(format!("no {awaited} came in time"))),
            _ => Ok(()),
        }
    }
}

/// The sole right to fetch for a client's callbacks.
struct Turn(BrokerClient);

impl Turn {
    fn take(client: BrokerClient) -> Option<Self> {
        let taken = with_listener(client, |listener| {
            !listener.is_closing && !std::mem::replace(&mut listener.is_busy, true)
        });
        (taken == Ok(true)).then(|| Self(client))
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        with_listener(self.0, |listener| listener.is_busy = false).ok();
        CHANGED.notify_all();
    }
}

fn pause(wait: Duration) {
    if !wait.is_zero() {
        drop(CHANGED.wait_timeout(lock(&LISTENERS), wait.min(SHARED_SLICE)));
    }
}

/// Handles at most one event of a client, and says whether it did.
pub(super) fn serve(client: BrokerClient, wait: Duration) -> Verdict<bool> {
    let turn = (!receive::is_getting(client)).then(|| Turn::take(client));
    let Some(_turn) = turn.flatten() else {
        pause(wait);
        return Ok(false);
    };
    let events = match receive::fetch(client, 1, wait) {
        // A client that reconnects by itself does so on its next call.
        Err(refusal) if refusal.code == Code::ConnectionClosed => receive::fetch(client, 1, wait),
        fetched => fetched,
    };
    let Some(event) = events?.pop() else {
        return Ok(false);
    };
    if let Some(event) = request::claim(client, event) {
        callbacks::run(client, event)?;
    }
    Ok(true)
}

/// Tries every client at once, and then waits on the next in turn.
fn serve_any(deadline: Deadline) -> Verdict<bool> {
    let mut handles: Vec<usize> = lock(&LISTENERS).keys().copied().collect();
    let last = LAST_TRIED.load(SeqCst);
    handles.sort_by_key(|&handle| handle <= last);
    let attempt = |handle, wait| {
        LAST_TRIED.store(handle, SeqCst);
        let client = without_provenance_mut(handle);
        serve(client, deadline.left(wait)).or_else(|refusal| match refusal.code {
            Code::InvalidClient => {
                callbacks::forget(client);
                Ok(false)
            }
            _ => Err(refusal),
        })
    };
    match handles[..] {
        [] => {
            pause(deadline.left(SLICE));
            Ok(false)
        }
        [only] => attempt(only, SLICE),
        [next, ..] => {
            for &handle in &handles {
                if attempt(handle, Duration::ZERO)? {
                    return Ok(true);
                }
            }
            attempt(next, SHARED_SLICE)
        }
    }
}

pub(super) fn check_outside_callback() -> Verdict<()> {
    match IS_IN_CALLBACK.get() {
        true => Err(Code::BadState.because("a callback may not wait for other callbacks")),
        false => Ok(()),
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

/// Runs the callbacks for one event, of any client that has a general callback.
#[unsafe(no_mangle)]
pub extern "C" fn awDispatch(milliseconds: c_int) -> BrokerError {
    guard(|| {
        check_may_dispatch()?;
        let deadline = Deadline::after(milliseconds)?;
        loop {
            check_interruption()?;
            if serve_any(deadline)? {
                return Ok(());
            }
            deadline.check("event")?;
        }
    })
}

/// Dispatches until it is stopped or interrupted, or a client fails. It waits for the daemon on
/// behalf of clients that reconnect automatically.
#[unsafe(no_mangle)]
pub extern "C" fn awMainLoop() -> BrokerError {
    guard(|| {
        check_may_dispatch()?;
        while !MUST_STOP.swap(false, SeqCst) {
            check_interruption()?;
            match serve_any(Deadline(None)) {
                Err(refusal) if refusal.code == Code::BrokerNotRunning => thread::sleep(SLICE),
                served => drop(served?),
            }
        }
        Ok(())
    })
}

/// Ends the main loop that is running, or else the next. A signal handler may call it.
#[unsafe(no_mangle)]
pub extern "C" fn awStopMainLoop() -> BrokerError {
    MUST_STOP.store(true, SeqCst);
    null_mut()
}

/// Interrupts the dispatch that is waiting, or else the next. A signal handler may call it.
#[unsafe(no_mangle)]
pub extern "C" fn awInterruptDispatch() -> BrokerError {
    IS_INTERRUPTED.store(true, SeqCst);
    null_mut()
}

fn start_worker() -> Verdict<()> {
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

/// Starts or stops one thread that dispatches. Stopping waits for it, except in a callback.
#[unsafe(no_mangle)]
pub extern "C" fn awThreadedCallbacks(enable: BrokerBoolean) -> BrokerError {
    guard(|| {
        if enable != 0 {
            return start_worker();
        }
        let worker = lock(&WORKER).take();
        if let Some((must_stop, thread)) = worker {
            must_stop.store(true, SeqCst);
            if !IS_IN_CALLBACK.get() && thread.thread().id() != thread::current().id() {
                thread.join().ok();
            }
        }
        Ok(())
    })
}
