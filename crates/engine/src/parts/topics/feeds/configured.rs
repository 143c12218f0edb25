//! The feeds that the configuration names.
//!
//! They have no records, so no number of them costs a reload or a start a write. One that is not
//! behind has had all there is, just like one that is new, and one that is has a position by name.

use std::{collections::VecDeque, sync::Arc};

use atmiq_proto::model::{Name, Result, Serial};

use super::{Feeds, new_record, positions::room_for_all};
use crate::{
    config::{FeedTotals, Reload, Rights},
    core::{Core, Share},
    parts::topics::{FeedId, Interest, Log},
    record::StateRecord,
};

/// To put a feed in the indexes, or to hold one to the rules.
const STEPS_PER_FEED: usize = 4;

/// What has yet to follow the configuration in force.
#[derive(Default)]
pub(super) struct Unrevised {
    names: VecDeque<Vec<Name>>,
    /// The first feed whose maker's rights may be out of date.
    rights_from: Option<Serial>,
}

impl Feeds {
    /// Refuses a configuration whose feeds there is no room for, in memory or on disk.
    pub fn check_reload(core: &mut Core, reload: &Reload) -> Result<()> {
        let [now, then] = reload.feed_totals.map(
            |FeedTotals {
                 count,
                 name_bytes,
                 footprint,
             }| {
                (
                    Interest::footprint_of_all(count, footprint),
                    room_for_all(count, name_bytes),
                )
            },
        );
        // Against the new budget, which may have been raised for them.
        let raised = (reload.config.max_memory).saturating_sub(core.config.max_memory) as usize;
        Share::check(core, then.0.saturating_sub(now.0).saturating_sub(raised))?;
        core.check_disk_room(then.1.saturating_sub(now.1))
    }

    pub fn start(&mut self, core: &mut Core, log: &mut Log) {
        self.resume(core);
        self.all
            .values_mut()
            .for_each(|feed| feed.revise_rights(core));
        for name in Arc::clone(&core.config).subscriptions.keys() {
            self.follow_configuration(core, log, name, true);
        }
    }

    pub fn reload(
        &mut self,
        core: &mut Core,
        log: &mut Log,
        changed: Vec<Name>,
        changes_rights: bool,
    ) {
        self.unrevised.names.push_back(changed);
        if changes_rights {
            self.unrevised.rights_from = Some(Serial(0));
        }
        self.revise(core, log);
    }

    pub fn is_reloading(&self) -> bool {
        self.unrevised.rights_from.is_some() || !self.unrevised.names.is_empty()
    }

    /// Does a turn's worth of a reload. Each feed changes between two entries, and keeps its place.
    pub fn revise(&mut self, core: &mut Core, log: &mut Log) {
        while self.is_reloading() {
            if let Some(first) = self.unrevised.rights_from.take() {
                if let Some((handle, feed)) = self.all.range_mut(first..).next() {
                    feed.revise_rights(core);
                    self.unrevised.rights_from = Some(Serial(handle.0 + 1));
                }
            } else if let Some(name) = self.unrevised.names[0].pop() {
                self.follow_configuration(core, log, &name, false);
            } else {
                self.unrevised.names.pop_front();
            }
            core.budget.step(STEPS_PER_FEED);
            if !self.is_reloading() {
                self.schedule.retry_all_soon(core.now.tick);
            } else if core.should_yield() {
                return;
            }
        }
    }

    fn follow_configuration(
        &mut self,
        core: &mut Core,
        log: &mut Log,
        name: &Name,
        is_start: bool,
    ) {
        let Some(config) = core.config.subscriptions.get(name).cloned() else {
            if let Some(handle) = self.configured.remove(name) {
                self.remove(core, log, handle);
            }
            return;
        };
        let handle = *(self.configured.entry(name.clone())).or_insert_with(|| core.new_serial());
        let interest = Interest::new(core, config.selector, Rights::UNLIMITED);
        let mut record = new_record(handle, config.feed, None);
        record.name = Some(name.clone());
        // A start cannot tell a new one from one that has had all there is.
        let withheld = log.holds.position_for(&interest).filter(|_| !is_start);
        self.put(core, withheld, record, interest);
    }

    /// Gives the stored feeds their positions, and forgets those of feeds that are gone.
    fn resume(&mut self, core: &mut Core) {
        // Each frees more room than its position takes.
        for record in std::mem::take(&mut self.outdated) {
            self.positions.set(record.id(), record.behind);
            core.delete_state(StateRecord::Feed(record).key());
        }
        for id in Vec::from_iter(self.positions.feeds().cloned()) {
            match &id {
                FeedId::Configured(name) if core.config.subscriptions.contains_key(name) => {}
                FeedId::Made(handle) if let Some(feed) = self.all.get_mut(handle) => {
                    feed.read_through = self.positions.get(&id);
                    self.refile(*handle);
                }
                _ => self.positions.set(id, None),
            }
        }
    }
}
