//! A publisher's name and a bookmark store belong to the account that first used them.

use atmiq_proto::{
    model::{Account, Name, Result},
    wire::BookmarkKey,
};

use crate::{config::Rights, core::Core};

impl Core {
    pub(crate) fn check_publisher_name(&self, rights: &Rights, name: &Name) -> Result<()> {
        let topics = &self.topics;
        let recorded = topics.publishers.get(name).map(|record| &record.account);
        let holder = topics
            .logged_on
            .get(name)
            .and_then(|session| topics.streams.get(session));
        let holder = holder.map(|stream| stream.caller.rights.account());
        let mut owners = recorded.into_iter().chain(holder);
        owners
            .try_for_each(|owner| rights.check_owner(owner, format_args!("the client name {name}")))
    }

    /// That of the subscription or, for a new one, of another in its store.
    pub(super) fn bookmarks_owner(&self, key: &BookmarkKey) -> Option<&Account> {
        let all = &self.topics.bookmarks;
        let neighbours = [all.range(key..).next(), all.range(..key).next_back()];
        let mut records = neighbours.into_iter().flatten().map(|(_, record)| record);
        let record = records.find(|record| record.key.0 == key.0)?;
        Some(&record.account)
    }

    pub(crate) fn check_bookmarks_owner(&self, rights: &Rights, key: &BookmarkKey) -> Result<()> {
        let owner = self.bookmarks_owner(key);
        owner.map_or(Ok(()), |owner| check_store_owner(rights, owner, &key.0))
    }

    /// There can be several, if they began the store in transactions at the same time.
    pub(crate) fn check_store_owners(&self, rights: &Rights, store: &Name) -> Result<()> {
        let records = self.topics.bookmarks.values();
        let mut own = records.filter(|record| record.key.0 == *store);
        own.try_for_each(|record| check_store_owner(rights, &record.account, store))
    }
}

fn check_store_owner(rights: &Rights, owner: &Account, store: &Name) -> Result<()> {
    rights.check_owner(owner, format_args!("the bookmark store {store}"))
}
