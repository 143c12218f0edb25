//! Fetching events for callbacks, from every handle of the process.
//!
//! A handle that has no event is left with a watch at the daemon, and is not asked again until that
//! is answered. A thread that finds nothing sleeps on all the connections at once, and holds none.

use std::{
    ops::Deref,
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
    callbacks::{CHANGED, IS_IN_CALLBACK, LISTENERS, Listener, check_outside_callback},
    link::Link,
    lock,
};
use crate::transport::{Alarm, Sleepers};

/// Between tries after a failure. A daemon that comes back gives no signal.
const RETRY_PAUSE: Duration = Duration::from_millis(50);

static SLEEPERS: Sleepers = Sleepers::new();
static ALARM: Alarm = Alarm::new();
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
        let end = |listener: &mut Listener| {
            listener.is_busy = false;
            listener.is_closing
        };
        if self.0.with_listener(end) == Ok(true) {
            CHANGED.notify_all();
        }
        self.0.note_free();
    }
}

/// Has every thread that sleeps here look again.
pub(super) fn wake() {
    SLEEPERS.wake_all();
}

/// Until one of the handles may have an event, or anything changes that `is_over` looks at.
pub(super) fn sleep<H: AsRef<[impl Deref<Target = Handle>]>>(
    handles: impl FnOnce() -> H,
    mut end: Deadline,
    is_over: impl FnOnce() -> bool,
) -> Verdict<()> {
    let (alarm, sleeper) = (ALARM.descriptor()?, SLEEPERS.enlist()?);
    let mut sockets = Vec::new();
    for handle in handles().as_ref().iter().filter(|handle| handle.is_free()) {
        let prepare = |link: &mut Link| Ok(link.client.session().prepare_to_sleep());
        let Ok(Some((socket, next_look))) = handle.with_link(prepare) else {
            return Ok(());
        };
        sockets.push(socket);
        end.0 = end.0.into_iter().chain(next_look).min();
    }
    if !is_over() {
        sleeper.sleep(alarm, &sockets, end.0);
    }
    Ok(())
}

impl Handle {
    /// Whether no other thread fetches for it. If one does, the sleepers are woken when it has done.
    fn is_free(&self) -> bool {
        let is_free = || {
            self.getters.load(SeqCst) == 0
                && self.with_listener(|own| own.is_busy || own.is_closing) == Ok(false)
        };
        is_free() || {
            self.is_wanted.store(true, SeqCst);
            is_free()
        }
    }

    pub(super) fn note_free(&self) {
        if self.is_wanted.swap(false, SeqCst) {
            wake();
        }
    }

    /// Handles at most one event, and says whether it did. Unless it `is_thorough`, it may miss
    /// one that has only just come.
    pub(super) fn serve(&self, is_thorough: bool) -> Verdict<bool> {
        let Some(_turn) = Turn::take(self) else {
            return Ok(false);
        };
        let fetch = |link: &mut Link| {
            if !is_thorough && link.client.session().is_watching() {
                return Ok(Vec::new());
            }
            let events = link.get(1, false)?;
            if events.is_empty() {
                link.watch();
            }
            Ok(events)
        };
        let events = match self.with_link(fetch) {
            // A client that reconnects by itself does so on its next call.
            Err(refusal) if refusal.code == Code::ConnectionClosed => self.with_link(fetch),
            fetched => fetched,
        };
        let Some(event) = self.decode(events?)?.pop() else {
            return Ok(false);
        };
        if let Some(event) = self.claim(event) {
            self.run_callbacks(event)?;
        }
        Ok(true)
    }
}

fn listening() -> Vec<Arc<Handle>> {
    let listeners = lock(&LISTENERS);
    listeners
        .values()
        .map(|one| Arc::clone(&one.handle))
        .collect()
}

/// Tries every handle in turn, until one has an event.
fn serve_any(is_thorough: bool) -> Verdict<bool> {
    let (mut handles, last) = (listening(), LAST_TRIED.load(SeqCst));
    handles.sort_by_key(|handle| handle.number <= last);
    for handle in handles {
        LAST_TRIED.store(handle.number, SeqCst);
        match handle.serve(is_thorough) {
            Ok(false) => {}
            Err(refusal) if refusal.code == Code::InvalidClient => handle.forget_callbacks(),
            served => return served,
        }
    }
    Ok(false)
}

/// Handles an event, or else sleeps until there may be one or a flag is set. Says which.
fn serve_or_sleep(end: Deadline, flags: &[&AtomicBool]) -> Verdict<bool> {
    let is_served = serve_any(false)?;
    if !is_served {
        sleep(listening, end, || {
            flags.iter().any(|flag| flag.load(SeqCst))
        })?;
    }
    Ok(is_served)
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
        match end.has_passed() {
            true if serve_any(true)? => return Ok(()),
            true => end.check("event")?,
            false if serve_or_sleep(end, &[&IS_INTERRUPTED])? => return Ok(()),
            false => {}
        }
    }
}

/// Dispatches until it is stopped or interrupted, or a client fails.
pub fn main_loop() -> Verdict<()> {
    check_may_dispatch()?;
    while !MUST_STOP.swap(false, SeqCst) {
        check_interruption()?;
        match serve_or_sleep(Deadline(None), &[&MUST_STOP, &IS_INTERRUPTED]) {
            Err(refusal) if refusal.code == Code::BrokerNotRunning => thread::sleep(RETRY_PAUSE),
            served => drop(served?),
        }
    }
    Ok(())
}

/// Ends the main loop that is running, or else the next. Safe in a signal handler.
pub fn stop_main_loop() {
    MUST_STOP.store(true, SeqCst);
    ALARM.ring();
}

/// Interrupts the dispatch that is waiting, or else the next. Safe in a signal handler.
pub fn interrupt() {
    IS_INTERRUPTED.store(true, SeqCst);
    ALARM.ring();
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
            if serve_or_sleep(Deadline(None), &[&must_stop]).is_err() {
                thread::sleep(RETRY_PAUSE);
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
        wake();
        if !IS_IN_CALLBACK.get() && thread.thread().id() != thread::current().id() {
            thread.join().ok();
        }
    }
}
