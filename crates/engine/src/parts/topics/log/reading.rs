//! Reading the log for one reader, a page at a time.

use atmiq_proto::model::{Result, Serial};

use super::{Context, Log, PRESENT};
use crate::parts::topics::{Entry, Interest, PageLimit, TopicId};

/// A pattern that covers more topics with news reads the whole log, and not each of them.
const MAX_MERGED: usize = 8;

/// So does one that would have to be tried against more than this.
const MAX_TRIED: usize = 1024;

/// A page has at least this much, so that a reader gets on in a turn that others have spent.
const SMALLEST_PAGE: PageLimit = PageLimit {
    rows: 64,
    bytes: 64 << 10,
};

pub struct Page<T> {
    pub items: Vec<T>,
    /// It has all that there is up to here.
    pub through: Serial,
}

impl Log {
    /// How far a reader can get: to the end of what is durable, unless something is withheld.
    pub fn end_for(&self, interest: &Interest) -> Serial {
        (self.holds.position_for(interest).unwrap_or(PRESENT)).min(self.durable_head)
    }

    /// The next page of these topics together, in order. `read` gives one topic's.
    pub fn merged_page<T>(
        &self,
        topics: impl IntoIterator<Item = TopicId>,
        after: Serial,
        mut read: impl FnMut(TopicId, Serial) -> Result<Vec<T>>,
        serial_of: impl Fn(&T) -> Serial,
    ) -> Result<Page<T>> {
        let (mut items, mut through) = (Vec::new(), self.durable_head);
        for topic in topics.into_iter().map(|id| self.topics.get(id)) {
            let after = after.max(topic.trimmed_through);
            if topic.head > after {
                let page = read(topic.id, after)?;
                let last = page.last().map(&serial_of);
                through = through.min(last.filter(|&last| last < topic.head).unwrap_or(through));
                items.extend(page);
            }
        }
        items.retain(|item| serial_of(item) <= through);
        items.sort_by_key(serial_of);
        Ok(Page { items, through })
    }
}

impl Context<'_> {
    /// As much as the turn has left for reading, and for doing something with it.
    pub fn page_limit(&self) -> PageLimit {
        let (budget, least, most) = (&self.core.budget, SMALLEST_PAGE, PageLimit::LARGEST);
        PageLimit {
            rows: (budget.rows_left() / 2).clamp(least.rows, most.rows),
            bytes: (budget.bytes_left() / 2).clamp(least.bytes, most.bytes),
        }
    }

    /// The next page that `interest` could want and may read.
    pub fn page(&mut self, interest: &Interest, after: Serial) -> Result<Page<Entry>> {
        let (end, mut limit) = (self.log.end_for(interest), self.page_limit());
        if after >= end {
            let (items, through) = (Vec::new(), after);
            return Ok(Page { items, through });
        }
        let mut page = if let Some(topics) = self.topics_with_news(interest, after) {
            let count = topics.len().max(1);
            (limit.rows, limit.bytes) = (limit.rows / count, limit.bytes / count as u64);
            let read = |id, after| self.source.entries(Some(id), after, limit);
            (self.log).merged_page(topics, after, read, |entry| entry.serial)?
        } else {
            let items = self.source.entries(None, after, limit)?;
            let through = items.last().map_or(end, |last| last.serial);
            Page { items, through }
        };
        page.through = page.through.min(end);
        page.items.retain(|entry| entry.serial <= end);
        Ok(page)
    }

    /// Gives `None` if they are too many.
    fn topics_with_news(&self, interest: &Interest, after: Serial) -> Option<Vec<TopicId>> {
        let mut found = Vec::new();
        for (tried, topic) in self.log.topics.written_since(interest, after).enumerate() {
            self.core.budget.step(1);
            found.extend(interest.covers(&topic.name).then_some(topic.id));
            if found.len() > MAX_MERGED || tried > MAX_TRIED {
                return None;
            }
        }
        Some(found)
    }
}
