//! Each handle's callbacks, and running them on an event.

use std::{
    cell::Cell,
    collections::BTreeMap,
    sync::{Arc, Condvar, Mutex},
};

use atmiq_proto::format::event::{Code, Verdict};

use super::{Handle, LiveEvent, dispatch, lock, state::check_id};

/// Says whether it accepts the event, which is acknowledged if all its callbacks do.
pub type Callback = Arc<dyn Fn(&LiveEvent) -> bool + Send + Sync>;

pub(super) struct Listener {
    pub handle: Arc<Handle>,
    general: Callback,
    by_subscription: BTreeMap<i32, Callback>,
    /// With whether the last reply cancels it.
    by_tag: BTreeMap<i32, (Callback, bool)>,
    /// The replies so far to each request that a thread waits on.
    pub replies: BTreeMap<i32, Vec<LiveEvent>>,
    /// One thread at a time fetches and handles a client's events, which keeps them in order.
    pub is_busy: bool,
    pub is_closing: bool,
}

/// The handles that have a general callback, by number.
pub(super) static LISTENERS: Mutex<BTreeMap<usize, Listener>> = Mutex::new(BTreeMap::new());
/// Signalled when a listener goes or stops being busy.
pub(super) static CHANGED: Condvar = Condvar::new();

thread_local! {
    pub(super) static IS_IN_CALLBACK: Cell<bool> = const { Cell::new(false) };
}

/// Restores the mark, since a connection callback can run inside another callback.
pub(super) fn as_callback<R>(body: impl FnOnce() -> R) -> R {
    let was_in_callback = IS_IN_CALLBACK.replace(true);
    let result = body();
    IS_IN_CALLBACK.set(was_in_callback);
    result
}

pub(super) fn check_outside_callback() -> Verdict<()> {
    match IS_IN_CALLBACK.get() {
        true => Err(Code::BadState.because("a callback may not wait for other callbacks")),
        false => Ok(()),
    }
}

impl Listener {
    fn choose(&mut self, live: &LiveEvent) -> Vec<Callback> {
        let mut chosen = Vec::new();
        if let Some(tag) = live.event.tag()
            && let Some((callback, cancels)) = self.by_tag.get(&tag)
        {
            chosen.push(Arc::clone(callback));
            if *cancels && live.event.is_last_reply() {
                self.by_tag.remove(&tag);
            }
        }
        let ids = live.subscription_ids.as_deref().unwrap_or_default();
        let matching = (self.by_subscription.iter()).filter(|(id, _)| ids.contains(id));
        chosen.extend(matching.map(|(_, callback)| Arc::clone(callback)));
        if chosen.is_empty() {
            chosen.push(Arc::clone(&self.general));
        }
        chosen
    }
}

impl Handle {
    /// Sets the general callback, for events that no other matches. It must be the first.
    pub fn on_event(self: &Arc<Self>, callback: Callback) {
        let new = || Listener {
            handle: Arc::clone(self),
            general: Arc::clone(&callback),
            by_subscription: BTreeMap::new(),
            by_tag: BTreeMap::new(),
            replies: BTreeMap::new(),
            is_busy: false,
            is_closing: false,
        };
        let mut listeners = lock(&LISTENERS);
        let listener = listeners.entry(self.number).or_insert_with(new);
        listener.general = callback;
        dispatch::wake();
    }

    /// Replaces any callback that the id has.
    pub fn on_subscription(&self, id: i32, callback: Callback) -> Verdict<()> {
        check_id(id)?;
        self.with_listener(|own| drop(own.by_subscription.insert(id, callback)))
    }

    /// The same for a tag. If `cancels` is set, the last reply cancels it.
    pub fn on_tag(&self, tag: i32, cancels: bool, callback: Callback) -> Verdict<()> {
        self.with_listener(|own| drop(own.by_tag.insert(tag, (callback, cancels))))
    }

    /// Outside a callback, it first waits for any that is running for this handle.
    pub fn cancel_callbacks(&self) {
        // An event that another thread is fetching must still find its callback.
        let closing = self.with_listener(|listener| listener.is_closing = true);
        if closing.is_ok() && !IS_IN_CALLBACK.get() {
            drop(CHANGED.wait_while(lock(&LISTENERS), |all| {
                all.get(&self.number).is_some_and(|own| own.is_busy)
            }));
        }
        self.forget_callbacks();
    }

    /// It is no error if there is none.
    pub fn cancel_subscription_callback(&self, id: i32) -> Verdict<()> {
        _ = self.with_listener(|listener| listener.by_subscription.remove(&id));
        check_id(id)
    }

    /// It is no error if there is none.
    pub fn cancel_tag_callback(&self, tag: i32) {
        _ = self.with_listener(|listener| listener.by_tag.remove(&tag));
    }

    pub(super) fn forget_callbacks(&self) {
        lock(&LISTENERS).remove(&self.number);
        CHANGED.notify_all();
        dispatch::wake();
    }

    pub(super) fn with_listener<R>(&self, body: impl FnOnce(&mut Listener) -> R) -> Verdict<R> {
        let result = lock(&LISTENERS).get_mut(&self.number).map(body);
        result.ok_or_else(|| Code::BadState.because("the client has no general callback"))
    }

    pub(super) fn run_callbacks(&self, event: LiveEvent) -> Verdict<()> {
        let Ok(chosen) = self.with_listener(|listener| listener.choose(&event)) else {
            return Ok(());
        };
        let mut is_accepted = true;
        for callback in chosen {
            is_accepted &= as_callback(|| callback(&event));
        }
        if !is_accepted {
            return Ok(());
        }
        (self.acknowledge_events(&[event])).or_else(|refusal| match refusal.code {
            // A callback may have acknowledged the event itself, or disconnected.
            Code::InvalidAcknowledgement | Code::InvalidClient => Ok(()),
            _ => Err(refusal),
        })
    }
}
