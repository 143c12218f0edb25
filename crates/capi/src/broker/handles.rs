//! What the handles of C programs stand for.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
};

use atmiq_client::broker::lock;
use atmiq_proto::format::event::{Code, Refusal, Verdict};

/// Shared by every kind, so that a handle of the wrong kind is as dead as a freed one.
static NEXT_NUMBER: AtomicUsize = AtomicUsize::new(1);

/// A handle is a number that is never reused, and never dereferenced.
pub(super) struct Registry<T> {
    dead: Code,
    items: Mutex<BTreeMap<usize, Arc<T>>>,
}

impl<T> Registry<T> {
    pub const fn new(dead: Code) -> Self {
        let items = Mutex::new(BTreeMap::new());
        Self { dead, items }
    }

    pub fn insert<H>(&self, item: T) -> *mut H {
        let number = NEXT_NUMBER.fetch_add(1, Ordering::Relaxed);
        lock(&self.items).insert(number, Arc::new(item));
        std::ptr::without_provenance_mut(number)
    }

    pub fn get<H>(&self, handle: *mut H) -> Verdict<Arc<T>> {
        let item = lock(&self.items).get(&handle.addr()).cloned();
        item.ok_or_else(|| self.refusal())
    }

    pub fn remove<H>(&self, handle: *mut H) -> Verdict<Arc<T>> {
        let item = lock(&self.items).remove(&handle.addr());
        item.ok_or_else(|| self.refusal())
    }

    pub fn find<H>(&self, is_it: impl Fn(&T) -> bool) -> Option<*mut H> {
        let items = lock(&self.items);
        let (&number, _) = items.iter().find(|(_, item)| is_it(item))?;
        Some(std::ptr::without_provenance_mut(number))
    }

    fn refusal(&self) -> Refusal {
        self.dead
            .because("the handle is NULL, freed, or of another kind")
    }
}
