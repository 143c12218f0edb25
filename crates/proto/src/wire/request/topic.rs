//! Topics, their feeds, and bookmark stores.

use bytes::Bytes;

use super::*;
use crate::{
    model::{Command, Publication},
    wire::{
        BookmarkKey, Feed, FeedTarget, Numbered, Owned, StreamReply, TopicCall, TopicEntry,
        TopicStep,
    },
};

family! {
    /// Only [`Stream`] needs a logon.
    TopicRequest in Request::Topic {
        Stream, Post, AddFeed, RemoveFeed, LoadBookmarks, SaveBookmarks, ClearBookmarks, AboutTopic,
        ListTopics,
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stream {
    /// First on a stream. Without a name, nothing is remembered of its publishes.
    Logon(Option<Name>),
    /// A logon with a publish store that has this id.
    LogonWithStore(Name, u64),
    Commands(Vec<Numbered>),
    Fetch {
        wait: bool,
    },
}

impl Call for Stream {
    type Reply = StreamReply;

    fn nature(&self) -> Nature<'_> {
        let (waits, load) = match *self {
            Self::Logon(_) | Self::LogonWithStore(..) => (Waits::Never, Load::Nothing),
            Self::Commands(_) => (Waits::Never, Load::Metered),
            Self::Fetch { wait } => (Waits::for_event_if(wait), Load::Nothing),
        };
        Nature::new(Effect::Changes, waits, Joins::Nothing, load)
    }

    fn authorize(&self, need: Guard) -> Result<()> {
        match self {
            Self::Logon(Some(name)) | Self::LogonWithStore(name, _) => {
                need(Right::Own(Owned::Publisher(name)))
            }
            Self::Logon(None) | Self::Fetch { .. } => Ok(()),
            // Each has a verdict of its own, from the handler.
            Self::Commands(_) => Ok(()),
        }
    }

    fn edit(&mut self, edit: Edit) {
        let Self::Commands(commands) = self else {
            return;
        };
        for numbered in commands {
            if let Command::Consume { queue, .. } = &mut numbered.command {
                edit_queue(edit, queue, []);
            }
        }
    }
}

/// A publish that needs no stream, and may belong to a transaction.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Post {
    pub transaction: Option<TransactionId>,
    pub publication: Publication,
    /// A topic that is not configured keeps an event only while it is needed.
    pub is_event: bool,
}

impl Call for Post {
    /// How many deliveries it leads to.
    type Reply = i64;

    fn nature(&self) -> Nature<'_> {
        let joins = Joins::Indirectly(self.transaction);
        Nature::new(Effect::Changes, Waits::Never, joins, Load::Metered)
    }

    fn authorize(&self, need: Guard) -> Result<()> {
        let topic = self.publication.topic.as_str();
        need(Right::Named(Permission::Publish, topic))
    }

    fn edit(&mut self, _: Edit) {}
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AddFeed(pub Feed);

impl Call for AddFeed {
    /// Its handle.
    type Reply = i64;

    fn nature(&self) -> Nature<'_> {
        Nature::new(
            Effect::Changes,
            Waits::Never,
            Joins::Nothing,
            Load::DEFINITION,
        )
    }

    fn authorize(&self, need: Guard) -> Result<()> {
        need(Right::Feed(&self.0))
    }

    fn edit(&mut self, edit: Edit) {
        match &mut self.0.target {
            FeedTarget::Queue(queue, new) => edit_queue(edit, queue, [&mut new.content]),
            FeedTarget::Service { .. } => {}
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RemoveFeed(pub i64);

impl Call for RemoveFeed {
    type Reply = i64;

    fn nature(&self) -> Nature<'_> {
        Nature::plain(Effect::Changes)
    }

    fn authorize(&self, need: Guard) -> Result<()> {
        need(Right::Administer).or_else(|_| need(Right::Own(Owned::Feed(self.0))))
    }

    fn edit(&mut self, _: Edit) {}
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LoadBookmarks(pub BookmarkKey);

impl Call for LoadBookmarks {
    /// The version, and the value.
    type Reply = (u64, Bytes);

    fn nature(&self) -> Nature<'_> {
        Nature::plain(Effect::Reads)
    }

    fn authorize(&self, need: Guard) -> Result<()> {
        need(Right::Any(Permission::Subscribe))?;
        need(Right::Own(Owned::Bookmarks(&self.0)))
    }

    fn edit(&mut self, _: Edit) {}
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SaveBookmarks {
    pub transaction: Option<TransactionId>,
    pub key: BookmarkKey,
    /// The last that the client saw.
    pub version: u64,
    pub value: Bytes,
}

impl Call for SaveBookmarks {
    /// The new version, and no value.
    type Reply = (u64, Bytes);

    fn nature(&self) -> Nature<'_> {
        // A reader's progress fits the reserve, and may be what frees the disk.
        let load = match self.version != 0 && self.value.len() <= 4096 {
            true => Load::Nothing,
            false => Load::Record(self.value.len()),
        };
        let joins = Joins::Indirectly(self.transaction);
        Nature::new(Effect::Changes, Waits::Never, joins, load)
    }

    fn authorize(&self, need: Guard) -> Result<()> {
        need(Right::Any(Permission::Subscribe))?;
        need(Right::Own(Owned::Bookmarks(&self.key)))
    }

    fn edit(&mut self, _: Edit) {}
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClearBookmarks(pub Name);

impl Call for ClearBookmarks {
    type Reply = i64;

    fn nature(&self) -> Nature<'_> {
        Nature::plain(Effect::Changes)
    }

    fn authorize(&self, need: Guard) -> Result<()> {
        need(Right::Own(Owned::BookmarkStore(&self.0)))
    }

    fn edit(&mut self, _: Edit) {}
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AboutTopic(pub Name, pub TopicCall);

impl Call for AboutTopic {
    type Reply = TopicStep;

    fn nature(&self) -> Nature<'_> {
        Nature::plain(match self.1 {
            TopicCall::Count { .. } => Effect::Reads,
            TopicCall::Purge { .. } | TopicCall::Delete { .. } => Effect::Changes,
        })
    }

    /// The patterns of `administer` name queues, so only the lone `*` covers a topic.
    fn authorize(&self, need: Guard) -> Result<()> {
        need(Right::Administer)
    }

    fn edit(&mut self, _: Edit) {}
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ListTopics {
    pub after: Option<u32>,
}

impl Call for ListTopics {
    type Reply = Vec<TopicEntry>;

    fn nature(&self) -> Nature<'_> {
        Nature::plain(Effect::Reads)
    }

    /// It shows only what the caller may use.
    fn authorize(&self, _: Guard) -> Result<()> {
        Ok(())
    }

    fn edit(&mut self, _: Edit) {}
}
