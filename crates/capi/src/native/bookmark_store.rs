//! The three bookmark stores behind one handle.

use std::{
    ffi::{c_char, c_int},
    ptr,
};

use atmiq_client::{
    Timeout,
    stores::{BookmarkStore, DaemonBookmarks, FileBookmarks, MemoryBookmarks},
};
use atmiq_proto::model::{Bookmark, Name, Result};

use super::{
    arguments,
    bookmark::atmiq_bookmark,
    event::{ATMIQ_EVENT_MESSAGE, atmiq_event},
    queues::queue_call,
    status,
};
use crate::pointer::{invalid, required};

/// How far each subscription has got, for one thread at a time. Log each message as it arrives,
/// and discard it, in any order, when its work is done. It is not for queries or queues.
pub struct atmiq_bookmarks(Place);

enum Place {
    Memory(MemoryBookmarks),
    File(FileBookmarks),
    Daemon(DaemonBookmarks),
}

impl atmiq_bookmarks {
    pub(super) fn run<T>(
        &mut self,
        mut action: impl FnMut(&mut dyn BookmarkStore) -> Result<T>,
    ) -> Result<T> {
        match &mut self.0 {
            Place::Memory(store) => action(store),
            Place::File(store) => action(store),
            Place::Daemon(store) => queue_call(0, |client, call| {
                client.set_timeout(call.timeout);
                let result = action(&mut store.with(client));
                client.set_timeout(Timeout::Default);
                result
            }),
        }
    }
}

unsafe fn open(store: *mut *mut atmiq_bookmarks, place: impl FnOnce() -> Result<Place>) -> c_int {
    status(|| {
        // SAFETY: by the contract in `pointer`.
        let store = unsafe { required(store, "store") }?;
        *store = ptr::null_mut();
        *store = Box::into_raw(Box::new(atmiq_bookmarks(place()?)));
        Ok(())
    })
}

unsafe fn on_subscription<T>(
    store: *mut atmiq_bookmarks,
    id: *const c_char,
    mut action: impl FnMut(&mut dyn BookmarkStore, &Name) -> Result<T>,
) -> Result<T> {
    // SAFETY: by the contract in `pointer`.
    let (store, id) = unsafe { (required(store, "store")?, arguments::name(id, "id")?) };
    store.run(|store| action(store, &id))
}

unsafe fn on_bookmark<T>(
    store: *mut atmiq_bookmarks,
    id: *const c_char,
    bookmark: *const atmiq_bookmark,
    action: impl Fn(&mut dyn BookmarkStore, &Name, Bookmark) -> Result<T>,
) -> Result<T> {
    // SAFETY: by the contract in `pointer`.
    unsafe {
        let bookmark = arguments::given(bookmark, "bookmark")?.parse()?;
        on_subscription(store, id, |store, id| action(store, id, bookmark))
    }
}

unsafe fn on_message<T>(
    store: *mut atmiq_bookmarks,
    message: *const atmiq_event,
    action: impl Fn(&mut dyn BookmarkStore, &Name, Bookmark) -> Result<T>,
) -> Result<T> {
    // SAFETY: by the contract in `pointer`, which holds for the struct's pointers too.
    unsafe {
        let message = arguments::given(message, "message")?;
        if message.kind != ATMIQ_EVENT_MESSAGE {
            return Err(invalid("the event is not a message"));
        }
        if message.cause == super::event::ATMIQ_QUERIED {
            return Err(invalid("a query's record has no place in a bookmark store"));
        }
        on_bookmark(store, message.subscription, &message.bookmark, action)
    }
}

exports! {
    /// Opens a store that lasts until it is closed. If an open fails, `*store` is NULL.
    fn atmiq_bookmarks_open_memory(store: *mut *mut atmiq_bookmarks) -> c_int =
        open(store, || Ok(Place::Memory(MemoryBookmarks::new())));

    /// Opens or creates a store in a file, and locks it. Each change survives the process being
    /// killed, and a power cut once the store is closed.
    fn atmiq_bookmarks_open_file(path: *const c_char, store: *mut *mut atmiq_bookmarks) -> c_int =
        open(store, || FileBookmarks::open(arguments::file(path, "path")?).map(Place::File));

    /// Opens the store that the daemon keeps as `name`. A discard belongs to the calling thread's
    /// XA branch or transaction. After a rollback or ATMIQ_CONFLICT, unsubscribe and subscribe
    /// again with ATMIQ_FROM_MOST_RECENT.
    fn atmiq_bookmarks_open_daemon(name: *const c_char, store: *mut *mut atmiq_bookmarks) -> c_int =
        open(store, || Ok(Place::Daemon(DaemonBookmarks::new(arguments::name(name, "name")?))));

    /// Syncs a file, and frees the store whatever it gives. NULL is fine.
    fn atmiq_bookmarks_close(store: *mut atmiq_bookmarks) -> c_int =
        status(|| match arguments::owned(store).map(|store| store.0) {
            Some(Place::File(mut file)) => file.sync(),
            _ => Ok(()),
        });

    /// Notes a message's arrival. Unless it is NULL, `*sequence` is its number in the store, from 1
    /// for each subscription: the same if it is logged again, and 0 once it is discarded.
    fn atmiq_bookmarks_log(
        store: *mut atmiq_bookmarks, message: *const atmiq_event, sequence: *mut u64,
    ) -> c_int = status(|| {
        on_message(store, message, |store, id, at| store.log(id, at))
            .map(|number| arguments::offer(sequence, number))
    });

    /// Notes that a logged message is done with. Discarding it again does nothing.
    /// The event must be the stream's latest. For an earlier one, use atmiq_bookmarks_discard.
    fn atmiq_bookmarks_discard_message(
        store: *mut atmiq_bookmarks, message: *const atmiq_event,
    ) -> c_int = status(|| on_message(store, message, |store, id, at| store.discard(id, at)));

    /// The same, by subscription and bookmark, for when the event has gone.
    fn atmiq_bookmarks_discard(
        store: *mut atmiq_bookmarks, id: *const c_char, bookmark: *const atmiq_bookmark,
    ) -> c_int = status(|| on_bookmark(store, id, bookmark, |store, id, at| store.discard(id, at)));

    /// Sets `*discarded` to 1 if the message must not be processed again, or else to 0.
    fn atmiq_bookmarks_is_discarded(
        store: *mut atmiq_bookmarks, message: *const atmiq_event, discarded: *mut c_int,
    ) -> c_int = status(|| {
        let discarded = required(discarded, "discarded")?;
        *discarded = on_message(store, message, |store, id, at| store.is_discarded(id, at))?.into();
        Ok(())
    });

    /// Gives the point to resume after: the latest with nothing undiscarded at or before it, if
    /// any.
    fn atmiq_bookmarks_most_recent(
        store: *mut atmiq_bookmarks, id: *const c_char, bookmark: *mut atmiq_bookmark,
    ) -> c_int = status(|| {
        let bookmark = required(bookmark, "bookmark")?;
        *bookmark = atmiq_bookmark::new(on_subscription(store, id, |store, id| {
            store.most_recent(id)
        })?);
        Ok(())
    });

    /// Gives the store's number of the oldest undiscarded message, or 0 if there is none.
    fn atmiq_bookmarks_oldest_bookmark_seq(
        store: *mut atmiq_bookmarks, id: *const c_char, sequence: *mut u64,
    ) -> c_int = status(|| {
        let sequence = required(sequence, "sequence")?;
        *sequence = on_subscription(store, id, |store, id| store.oldest_bookmark_seq(id))?;
        Ok(())
    });

    /// Notes the bookmark of a subscription's persisted ack, so that a quiet one resumes late in
    /// the log. The messages that came before the ack must have been logged.
    fn atmiq_bookmarks_persisted(
        store: *mut atmiq_bookmarks, id: *const c_char, bookmark: *const atmiq_bookmark,
    ) -> c_int =
        status(|| on_bookmark(store, id, bookmark, |store, id, at| store.persisted(id, at)));

    /// Forgets a subscription; with a NULL `id`, all. The daemon's store refuses in a transaction.
    fn atmiq_bookmarks_purge(store: *mut atmiq_bookmarks, id: *const c_char) -> c_int = status(|| {
        let (store, id) = (required(store, "store")?, arguments::optional_name(id, "id")?);
        store.run(|store| store.purge(id.as_ref()))
    });
}
