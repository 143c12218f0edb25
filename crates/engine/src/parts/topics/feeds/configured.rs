//! The feeds that the configuration names.
//!
//! They have no records, so no number of them costs a reload or a start a write. One that is not
//! behind has had all there is, just like one that is new, and one that is has a position by name.

use std::{collections::BTreeMap, sync::Arc};

use atmiq_proto::model::{Name, Result, Serial};

use super::{Feeds, RunningFeed, new_record, positions::room_for};
use crate::{
    config::{Config, Rights},
    core::{Core, Share},
    parts::topics::{FeedId, FeedRecord, Interest, Log},
    record::StateRecord,
};

impl Feeds {
    /// Refuses a configuration whose feeds there is no room for, in memory or on disk.
    pub fn check_config(core: &mut Core, config: &Config) -> Result<()> {
        let needs = |config: &Config| {
            let feeds = config.subscriptions.iter();
            feeds.fold((0, 0), |(memory, disk), (name, feed)| {
                let footprint = Interest::footprint(&feed.selector);
                (memory + footprint, disk + room_for(Some(name)))
            })
        };
        let (now, then) = (needs(&core.config), needs(config));
        // Against the new budget, which may have been raised for them.
        let raised = config.max_memory.saturating_sub(core.config.max_memory) as usize;
        Share::check(core, then.0.saturating_sub(now.0).saturating_sub(raised))?;
        core.check_disk_room(then.1.saturating_sub(now.1))
    }

    pub fn configure(&mut self, core: &mut Core, log: &mut Log, is_start: bool) {
        if is_start {
            self.resume(core);
        }
        for feed in self.all.values_mut() {
            feed.revise_rights(core);
        }
        let named = |(&handle, feed): (_, &RunningFeed)| Some((feed.record.name.clone()?, handle));
        let mut handles: BTreeMap<Name, Serial> = self.all.iter().filter_map(named).collect();
        for (name, config) in &Arc::clone(&core.config).subscriptions {
            let handle = handles.remove(name).unwrap_or_else(|| core.new_serial());
            let (selector, filter) = (config.selector.clone(), config.feed.filter.as_ref());
            let interest = Interest::new(core, selector, filter, Rights::UNLIMITED);
            match self.all.get_mut(&handle) {
                // It lets go of what the old configuration compiled.
                Some(feed) if feed.record.feed == config.feed => {
                    feed.interest = interest;
                    self.audience.add(&feed.interest, handle);
                    if feed.is_live {
                        self.live.add(&feed.interest, handle);
                    }
                }
                _ => {
                    let mut record = new_record(handle, config.feed.clone(), None);
                    record.name = Some(name.clone());
                    // A start cannot tell a new one from one that has had all there is.
                    let withheld = log.holds.position_for(&interest).filter(|_| !is_start);
                    self.put(core, withheld, record, interest);
                }
            }
        }
        for handle in handles.into_values() {
            self.remove(core, log, handle);
        }
        self.schedule.retry_all_soon(core.now.tick);
    }

    /// Gives the stored feeds their positions, and forgets those of feeds that are gone.
    fn resume(&mut self, core: &mut Core) {
        for record in std::mem::take(&mut self.outdated) {
            self.positions.set(record.id(), record.behind);
            match record.name {
                Some(_) => core.delete_state(StateRecord::Feed(record).key()),
                None => core.put_state(StateRecord::Feed(FeedRecord {
                    behind: None,
                    ..record
                })),
            }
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
