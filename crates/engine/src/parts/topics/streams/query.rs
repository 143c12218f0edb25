//! Which of a scan's records a query sends, and in what order.

use std::collections::BTreeSet;

use atmiq_proto::{
    format::record::{Ordering, SortKey},
    model::{ErrorKind, Query, Result, Serial, invalid},
};

use super::scan::{Scan, read_by_serial};
use crate::{
    core::{Core, Share},
    parts::topics::{Context, Entry, Interest},
};

/// For the sort keys of one ordered query.
const MAX_SORT_BYTES: usize = 64 << 20;

/// A query in progress. If it is ordered, it collects sort keys first and reads the bodies after.
pub(super) struct Selection {
    pub scan: Scan,
    ordering: Option<Ordering>,
    ranked: BTreeSet<(SortKey, Serial)>,
    /// For `ranked`.
    memory: Share,
    to_skip: usize,
    to_send: usize,
}

impl Selection {
    pub fn open(cx: &mut Context, interest: &Interest, query: Query) -> Result<Self> {
        if query.skip_n > 0 && query.top_n.is_none() {
            return Err(invalid("skip_n needs top_n"));
        }
        Ok(Self {
            ordering: query.order_by.as_deref().map(Ordering::parse).transpose()?,
            scan: Scan::open(cx, interest, query.keys)?,
            ranked: BTreeSet::new(),
            memory: Share::default(),
            to_skip: query.skip_n.try_into().unwrap_or(usize::MAX),
            to_send: (query.top_n.and_then(|n| n.try_into().ok())).unwrap_or(usize::MAX),
        })
    }

    pub fn is_over(&self) -> bool {
        self.scan.is_over() && self.ranked.is_empty()
    }

    /// The next records to send.
    pub fn step(&mut self, cx: &mut Context, interest: &Interest) -> Result<Vec<Entry>> {
        let mut page = Vec::new();
        if self.scan.is_over() {
            let skipped = self.to_skip.min(cx.core.budget.rows_left());
            (0..skipped).for_each(|_| drop(self.ranked.pop_first()));
            cx.core.budget.step(skipped);
            self.to_skip -= skipped;
            if self.to_skip == 0 {
                let ranked = std::iter::from_fn(|| self.ranked.pop_first());
                page = read_by_serial(cx, ranked.map(|(_, serial)| serial))?;
            }
        } else if self.ordering.is_some() {
            let found = self.scan.step(cx, interest)?;
            self.rank(cx.core, &found)?;
        } else {
            page = self.scan.step(cx, interest)?;
            let skipped = self.to_skip.min(page.len());
            page.drain(..skipped);
            page.truncate(self.to_send);
            self.to_skip -= skipped;
            self.to_send -= page.len();
        }
        self.scan.stats.records_returned += page.len() as u64;
        Ok(page)
    }

    fn rank(&mut self, core: &mut Core, found: &[Entry]) -> Result<()> {
        let weight = |key: &SortKey| key.size() + size_of::<(SortKey, Serial)>();
        let mut bytes = self.memory.bytes();
        for (record, ordering) in found.iter().zip(self.ordering.iter().cycle()) {
            core.budget.scan(record.data.len());
            let key = ordering.key_of(&record.document());
            bytes += weight(&key);
            self.ranked.insert((key, record.serial));
            if self.ranked.len() > self.to_skip.saturating_add(self.to_send) {
                bytes -= self.ranked.pop_last().map_or(0, |(key, _)| weight(&key));
            }
        }
        if bytes > MAX_SORT_BYTES {
            return Err(ErrorKind::Full
                .because("too many records to sort; narrow the filter or give top_n"));
        }
        self.memory.resize(core, bytes)
    }
}
