//! The stored positions of the feeds that are behind.
//!
//! One publish may leave every feed behind, and its commit must say so. So positions are kept apart
//! from definitions, many to a row, and each feed has room on disk for its own at all times.

use std::collections::{BTreeMap, BTreeSet};

use atmiq_proto::model::{Name, Serial};

use crate::{
    core::Core,
    hash::HashMap,
    parts::topics::{FeedId, PositionsRecord},
    record::StateRecord,
};

const PAGE_LEN: usize = 64;

/// The JSON of a position, without its feed's name, and its part of a row's overhead.
const POSITION_LEN: usize = 64;

/// What a feed's position may take on disk.
pub(super) fn room_for(name: Option<&Name>) -> u64 {
    room_for_all(1, name.map_or(0, |name| name.as_str().len()))
}

pub(super) fn room_for_all(count: usize, name_bytes: usize) -> u64 {
    2 * (count * POSITION_LEN + name_bytes) as u64
}

#[derive(Default)]
pub(super) struct Positions {
    pages: BTreeMap<u32, BTreeMap<FeedId, Serial>>,
    page_of: HashMap<FeedId, u32>,
    /// The page that newcomers join while it has room.
    filling: u32,
    changed: BTreeSet<u32>,
}

impl Positions {
    pub fn restore(&mut self, PositionsRecord { page, behind }: PositionsRecord) {
        (self.page_of).extend(behind.iter().map(|(feed, _)| (feed.clone(), page)));
        self.pages.insert(page, behind.into_iter().collect());
    }

    pub fn feeds(&self) -> impl Iterator<Item = &FeedId> {
        self.pages.values().flat_map(BTreeMap::keys)
    }

    pub fn get(&self, feed: &FeedId) -> Option<Serial> {
        self.pages[self.page_of.get(feed)?].get(feed).copied()
    }

    pub fn set(&mut self, feed: FeedId, position: Option<Serial>) {
        if self.get(&feed) == position {
            return;
        }
        let number = (self.page_of.remove(&feed)).unwrap_or_else(|| self.page_with_room());
        let page = self.pages.entry(number).or_default();
        if let Some(position) = position {
            self.page_of.insert(feed.clone(), number);
            page.insert(feed, position);
        } else {
            page.remove(&feed);
        }
        self.changed.insert(number);
    }

    pub fn store(&mut self, core: &mut Core) {
        for page in std::mem::take(&mut self.changed) {
            let behind = Vec::from_iter(self.pages[&page].clone());
            if behind.is_empty() {
                self.pages.remove(&page);
                core.delete_state(PositionsRecord::key(page));
            } else {
                core.put_state(StateRecord::Positions(PositionsRecord { page, behind }));
            }
        }
    }

    fn page_with_room(&mut self) -> u32 {
        let has_room = |page: &u32| self.pages.get(page).is_none_or(|it| it.len() < PAGE_LEN);
        let mut pages = [self.filling].into_iter().chain(0..);
        self.filling = pages.find(has_room).expect("not all can be full");
        self.filling
    }
}
