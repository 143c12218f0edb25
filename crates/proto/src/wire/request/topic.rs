//! Topics, their feeds, and bookmark stores.

use bytes::Bytes;

use super::*;
use crate::{
    model::{Bookmark, BookmarkKey, Command, Feed, FeedTarget, Numbered, Publication},
    wire::{Owned, StreamReply, TopicCall, TopicEntry, TopicStep},
};

requests! {
    /// Only [`Stream`] needs a logon.
    TopicRequest in Request::Topic;

    enum Stream {
        /// First on a stream. Without a name, nothing is remembered of its publishes.
        Logon(Option<Name>),
        /// A logon with a publish store that has this id.
        LogonWithStore(Name, u64),
        Commands(Vec<Numbered>),
        Fetch { wait: bool },
    } -> StreamReply {
        nature: |r| {
            let (waits, load) = match *r {
                Self::Logon(_) | Self::LogonWithStore(..) => (Waits::Never, Load::Nothing),
                Self::Commands(_) => (Waits::Never, Load::Metered),
                Self::Fetch { wait } => (Waits::for_event_if(wait), Load::Nothing),
            };
            Nature::new(Effect::Changes, waits, Joins::Nothing, load)
        },
        rights: |r, need| match r {
            Self::Logon(Some(name)) | Self::LogonWithStore(name, _) => {
                need(Right::Own(Owned::Publisher(name)))
            }
            Self::Logon(None) | Self::Fetch { .. } => Ok(()),
            // Each has a verdict of its own, from the handler.
            Self::Commands(_) => Ok(()),
        },
        edit: |r, edit| {
            let Self::Commands(commands) = r else {
                return;
            };
            for numbered in commands {
                if let Command::Consume { queue, .. } = &mut numbered.command {
                    edit_queue(edit, queue, []);
                }
            }
        },
    }

    /// A publish that needs no stream, and may belong to a transaction. Gives how many deliveries
    /// it leads to.
    struct Post {
        transaction: Option<TransactionId>,
        publication: Publication,
        /// A topic that is not configured keeps an event only while it is needed.
        is_event: bool,
    } -> i64 {
        nature: |r| {
            let joins = Joins::Indirectly(r.transaction);
            Nature::new(Effect::Changes, Waits::Never, joins, Load::Metered)
        },
        rights: |r, need| {
            let topic = r.publication.topic.as_str();
            need(Right::Named(Permission::Publish, topic))
        },
        edit: |_, _| {},
    }

    /// Moves messages from a stream's leases into a transaction.
    struct TakeLeases {
        transaction: Option<TransactionId>,
        bookmarks: Vec<Bookmark>,
    } -> () {
        nature: |r| {
            let joins = Joins::Indirectly(r.transaction);
            Nature::new(Effect::Changes, Waits::Never, joins, Load::Nothing)
        },
        // The handler knows whose each is, and from which queue.
        rights: |_, need| need(Right::Any(Permission::Dequeue)),
        edit: |_, _| {},
    }

    /// Gives its handle.
    struct AddFeed(Feed) -> i64 {
        nature: |_| Nature::loaded(Effect::Changes, Load::DEFINITION),
        rights: |r, need| need(Right::Feed(&r.0)),
        edit: |r, edit| match &mut r.0.target {
            FeedTarget::Queue(queue, new) => edit_queue(edit, queue, [&mut new.content]),
            FeedTarget::Service { .. } => {}
        },
    }

    struct RemoveFeed(i64) -> i64 {
        nature: |_| Nature::plain(Effect::Changes),
        rights: |r, need| need(Right::Administer).or_else(|_| need(Right::Own(Owned::Feed(r.0)))),
        edit: |_, _| {},
    }

    /// Gives the version, and the value.
    struct LoadBookmarks(BookmarkKey) -> (u64, Bytes) {
        nature: |_| Nature::plain(Effect::Reads),
        rights: |r, need| {
            need(Right::Any(Permission::Subscribe))?;
            need(Right::Own(Owned::Bookmarks(&r.0)))
        },
        edit: |_, _| {},
    }

    /// Gives the new version, and no value.
    struct SaveBookmarks {
        transaction: Option<TransactionId>,
        key: BookmarkKey,
        /// The last that the client saw.
        version: u64,
        value: Bytes,
    } -> (u64, Bytes) {
        nature: |r| {
            // A reader's progress fits the reserve, and may be what frees the disk.
            let load = match r.version != 0 && r.value.len() <= 4096 {
                true => Load::Nothing,
                false => Load::Record(r.value.len()),
            };
            let joins = Joins::Indirectly(r.transaction);
            Nature::new(Effect::Changes, Waits::Never, joins, load)
        },
        rights: |r, need| {
            need(Right::Any(Permission::Subscribe))?;
            need(Right::Own(Owned::Bookmarks(&r.key)))
        },
        edit: |_, _| {},
    }

    struct ClearBookmarks(Name) -> i64 {
        nature: |_| Nature::plain(Effect::Changes),
        rights: |r, need| need(Right::Own(Owned::BookmarkStore(&r.0))),
        edit: |_, _| {},
    }

    struct AboutTopic(Name, TopicCall) -> TopicStep {
        nature: |r| {
            Nature::plain(match r.1 {
                TopicCall::Count { .. } => Effect::Reads,
                TopicCall::Purge { .. } | TopicCall::Delete { .. } => Effect::Changes,
            })
        },
        // The patterns of `administer` name queues, so only the lone `*` covers a topic.
        rights: |_, need| need(Right::Administer),
        edit: |_, _| {},
    }

    struct ListTopics { after: Option<u32> } -> Vec<TopicEntry> {
        nature: |_| Nature::plain(Effect::Reads),
        // It shows only what the caller may use.
        rights: |_, _| Ok(()),
        edit: |_, _| {},
    }
}
