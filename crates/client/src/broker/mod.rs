//! The rules of the Broker client API: reconnecting, acknowledging, replies and callbacks.
//!
//! A [`Handle`] has a connection of its own, and any number of threads may use it.

mod callbacks;
pub mod dispatch;
mod event;
mod held;
mod link;
mod open;
mod receive;
mod request;
mod send;
mod state;
mod transaction;

use std::{
    collections::HashMap,
    sync::{
        Arc, Condvar, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use atmiq_proto::{
    format::event::{Code, NewClient, TypeDef, Verdict},
    wire::Operation,
};

use self::link::Link;
pub use self::{
    callbacks::Callback,
    event::{LiveEvent, Place},
    link::{ConnectionState, TIMEOUT_MILLIS},
    open::Opening,
    receive::Deadline,
    send::ThreadTransaction,
    transaction::TransactionState,
};
use crate::transport::Sleepers;

/// Hears of each change in a handle's connection, within the call that notices it.
pub type ConnectionCallback = Arc<dyn Fn(ConnectionState) + Send + Sync>;

/// One attachment to a client, whose queue and subscriptions the daemon keeps.
pub struct Handle {
    pub id: String,
    pub settings: NewClient,
    pub host: String,
    pub broker_name: String,
    /// Its place among the handles of the process.
    number: usize,
    is_transactional: bool,
    thread: &'static dyn ThreadTransaction,
    link: Mutex<Link>,
    /// How many threads are waiting for `link`.
    contenders: AtomicUsize,
    /// The thread that holds `link` while it waits for an event. It lets go for any other.
    sleeper: Sleepers,
    /// How many threads are in a get.
    getters: AtomicUsize,
    /// Whether one of them has the turn to wait, and the signal that it has given that up.
    has_waiter: (Mutex<bool>, Condvar),
    /// Whether a thread that dispatches has passed it over, and is to be woken when it is free.
    is_wanted: AtomicBool,
    is_interrupted: AtomicBool,
    is_closed: AtomicBool,
    last_tag: AtomicU64,
    subscription_ids: Mutex<state::Ids>,
    types: Mutex<HashMap<String, Arc<TypeDef>>>,
    on_connection: Mutex<Option<ConnectionCallback>>,
}

/// Locks, even after a panic, which has been reported to the call that it stopped.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Handle {
    /// Replaces or removes the connection callback.
    pub fn on_connection(&self, callback: Option<ConnectionCallback>) {
        *lock(&self.on_connection) = callback;
    }

    fn lock_link(&self) -> MutexGuard<'_, Link> {
        self.contenders.fetch_add(1, SeqCst);
        self.sleeper.wake_all();
        let link = lock(&self.link);
        self.contenders.fetch_sub(1, SeqCst);
        link
    }

    fn with_link<T>(&self, action: impl FnOnce(&mut Link) -> Verdict<T>) -> Verdict<T> {
        let mut link = self.lock_link();
        if self.is_closed.load(SeqCst) {
            return Err(Code::InvalidClient.because("the client was disconnected"));
        }
        let watch = link.client.session().watch_mark();
        let result = action(&mut link);
        if watch.is_some() && watch != link.client.session().watch_mark() {
            dispatch::wake();
        }
        let changes = std::mem::take(&mut link.changes);
        // The callback may use the handle.
        drop(link);
        for state in changes {
            self.forget_types();
            let callback = lock(&self.on_connection).clone();
            if let Some(callback) = callback {
                callbacks::as_callback(|| callback(state));
            }
        }
        result
    }

    /// The lock is not fair, so a thread that waits again at once would keep it from the others.
    fn give_way(&self) {
        for _ in 0..100 {
            if self.contenders.load(SeqCst) == 0 {
                break;
            }
            std::thread::sleep(Duration::from_micros(100));
        }
    }

    /// For an operation on what the daemon keeps, of which the handle itself keeps nothing.
    pub fn call(&self, operation: Operation) -> Verdict<()> {
        self.with_link(|link| link.call(operation))
    }
}
